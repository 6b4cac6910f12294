//! The options of `serve` that make it one server of a cluster.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Args;
use splinter_console::Usage;
use splinter_console::input;
use splinter_server::{ClusterOptions, EtcdOptions};

use super::values::{address, path};

const PREFIX: &str = "/splinter";

#[derive(Args, Clone, Default, PartialEq)]
pub(super) struct Joining {
    /// Join the cluster that this etcd holds. Commas part the URLs of several members
    #[arg(long, help_heading = "Cluster", value_name = "URL")]
    etcd: Option<String>,
    /// This server's name in the cluster
    #[arg(long, help_heading = "Cluster", value_name = "NAME")]
    node: Option<String>,
    /// The group whose data this server has a copy of [default: one named after this server]
    #[arg(long, help_heading = "Cluster", value_name = "NAME")]
    group: Option<String>,
    /// The address at which clients and other servers reach this one [default: that of --listen]
    #[arg(long, help_heading = "Cluster", value_name = "ADDR", value_parser = |word: &str| address(word.as_ref()))]
    advertise: Option<String>,
    /// What the cluster's keys in etcd begin with [default: /splinter]
    #[arg(long, help_heading = "Cluster", value_name = "PREFIX")]
    etcd_prefix: Option<String>,
    /// Trust only the authorities in this PEM file for etcd's certificate
    #[arg(long, help_heading = "Cluster", value_name = "FILE")]
    etcd_ca: Option<PathBuf>,
    /// A certificate chain to show etcd, in PEM
    #[arg(long, help_heading = "Cluster", value_name = "FILE")]
    etcd_cert: Option<PathBuf>,
    /// That certificate's private key, in PEM
    #[arg(long, help_heading = "Cluster", value_name = "FILE")]
    etcd_key: Option<PathBuf>,
    /// The user to be in etcd
    #[arg(long, help_heading = "Cluster", value_name = "NAME")]
    etcd_user: Option<String>,
    /// A file with that user's password
    #[arg(long, help_heading = "Cluster", value_name = "FILE")]
    etcd_password_file: Option<PathBuf>,
    /// Trust only the authorities in this PEM file for the other servers' certificates
    #[arg(long, help_heading = "Cluster", value_name = "FILE")]
    peer_ca: Option<PathBuf>,
}

fn both<A, B>(first: Option<A>, second: Option<B>, flags: &str) -> Result<Option<(A, B)>, Usage> {
    match first.is_some() == second.is_some() {
        true => Ok(first.zip(second)),
        false => Err(Usage(format!("{flags} go together; give both"))),
    }
}

fn password_in(file: &Path) -> Result<String, Usage> {
    input::check_private(file)?;
    let text = splinter_console::input::text_of(file)
        .map_err(|why| Usage(format!("cannot read {file:?}: {why}")))?;
    let password =
        Some(text.trim_end_matches('\n')).filter(|it| !it.is_empty() && !it.contains('\n'));
    password
        .map(String::from)
        .ok_or_else(|| Usage(format!("{file:?} must have one line, the password")))
}

impl Joining {
    pub(super) const NAMES: [&str; 11] = [
        "etcd",
        "node",
        "group",
        "advertise",
        "etcd-prefix",
        "etcd-ca",
        "etcd-cert",
        "etcd-key",
        "etcd-user",
        "etcd-password-file",
        "peer-ca",
    ];

    pub(super) fn set(&mut self, name: &str, word: &OsStr, folder: &Path) -> Result<(), String> {
        let text = || word.to_str().map(String::from).ok_or("must be UTF-8 text");
        match name {
            "etcd" => self.etcd = Some(text()?),
            "node" => self.node = Some(text()?),
            "group" => self.group = Some(text()?),
            "advertise" => self.advertise = Some(address(word)?),
            "etcd-prefix" => self.etcd_prefix = Some(text()?),
            "etcd-ca" => self.etcd_ca = Some(path(word, folder)?),
            "etcd-cert" => self.etcd_cert = Some(path(word, folder)?),
            "etcd-key" => self.etcd_key = Some(path(word, folder)?),
            "etcd-user" => self.etcd_user = Some(text()?),
            "etcd-password-file" => self.etcd_password_file = Some(path(word, folder)?),
            "peer-ca" => self.peer_ca = Some(path(word, folder)?),
            _ => unreachable!("{name} is no option"),
        }
        Ok(())
    }

    pub(super) fn or(self, lower: Self) -> Self {
        Self {
            etcd: self.etcd.or(lower.etcd),
            node: self.node.or(lower.node),
            group: self.group.or(lower.group),
            advertise: self.advertise.or(lower.advertise),
            etcd_prefix: self.etcd_prefix.or(lower.etcd_prefix),
            etcd_ca: self.etcd_ca.or(lower.etcd_ca),
            etcd_cert: self.etcd_cert.or(lower.etcd_cert),
            etcd_key: self.etcd_key.or(lower.etcd_key),
            etcd_user: self.etcd_user.or(lower.etcd_user),
            etcd_password_file: self.etcd_password_file.or(lower.etcd_password_file),
            peer_ca: self.peer_ca.or(lower.peer_ca),
        }
    }

    /// Reads the files that are named. None if the server is to be alone.
    pub(super) fn read(&self) -> Result<Option<ClusterOptions>> {
        let Some((urls, node)) = both(self.etcd.as_ref(), self.node.clone(), "--etcd and --node")?
        else {
            let stray = || Usage("the options for a cluster need --etcd and --node".into()).into();
            return if *self == Self::default() { Ok(None) } else { Err(stray()) };
        };
        let read = |file: &Option<PathBuf>| file.as_deref().map(input::read).transpose();
        let key = self.etcd_key.as_deref().map(input::read_secret).transpose()?;
        let identity = both(read(&self.etcd_cert)?, key, "--etcd-cert and --etcd-key")?;
        let password = self.etcd_password_file.as_deref().map(password_in).transpose()?;
        let login = both(self.etcd_user.clone(), password, "--etcd-user and --etcd-password-file")?;
        let etcd = EtcdOptions {
            urls: urls.split(',').map(|url| url.trim().into()).collect(),
            prefix: self.etcd_prefix.as_deref().unwrap_or(PREFIX).trim_end_matches('/').into(),
            authorities: read(&self.etcd_ca)?,
            identity: identity.map(Into::into),
            login: login.map(Into::into),
        };
        Ok(Some(ClusterOptions {
            node,
            group: self.group.clone(),
            advertise: self.advertise.clone(),
            peer_authorities: read(&self.peer_ca)?,
            etcd,
        }))
    }
}
