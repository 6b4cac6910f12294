//! The options of `serve` that are no settings. Each comes from a flag, a variable or the file.

use std::env;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use clap::{Args, ValueEnum};
use splinter_console::Usage;

use super::cluster::Joining;
use super::logging::{Format, Verbosity};
use super::values::{address, path};

#[derive(Args, Clone, Default)]
pub(super) struct Options {
    /// The address to listen on: loopback, unless there is an admin token. Port 0 is any free one
    /// [default: 127.0.0.1:7450]
    #[arg(long, value_name = "ADDR")]
    pub(super) listen: Option<String>,
    /// Also offer a datagram channel. The first worker has this UDP port and each other the next; port
    /// 0 is any free ones. With --dpdk, the IP address is the device's
    #[arg(long, value_name = "ADDR")]
    pub(super) udp: Option<String>,
    /// Also take Redis clients, on this address
    #[arg(long, value_name = "ADDR")]
    pub(super) resp: Option<String>,
    /// Serve /metrics, /healthz and /readyz on this address, over plain HTTP
    #[arg(long, value_name = "ADDR")]
    pub(super) metrics: Option<String>,
    /// A file with a secret that, as a bearer token, shows the names in /metrics and does nothing
    /// else
    #[arg(long, value_name = "FILE")]
    pub(super) metrics_token_file: Option<PathBuf>,
    /// Where the log and the snapshots are kept. It is made if it is missing
    /// [default: ./splinter-data]
    #[arg(long, value_name = "DIR")]
    pub(super) data_dir: Option<PathBuf>,
    /// Keep data in memory only, and lose it when the server stops
    #[arg(long, conflicts_with = "data_dir", num_args = 0, default_missing_value = "true")]
    pub(super) in_memory: Option<bool>,
    /// A file with the operator's secret, which outranks SPLINTER_ADMIN_TOKEN. With neither, the
    /// server is open
    #[arg(long, value_name = "FILE")]
    pub(super) admin_token_file: Option<PathBuf>,
    /// Serve TLS only, with this certificate chain in PEM, the server's own certificate first. It
    /// is read again when it changes
    #[arg(long, value_name = "FILE")]
    tls_cert: Option<PathBuf>,
    /// The certificate's private key, in PEM
    #[arg(long, value_name = "FILE")]
    tls_key: Option<PathBuf>,
    /// Let tokens and data cross the network in the clear: listen beyond loopback without TLS, or
    /// reach an etcd there by http://
    #[arg(long, num_args = 0, default_missing_value = "true")]
    pub(super) plaintext: Option<bool>,
    /// How the log is written to standard error [default: text]
    #[arg(long, value_name = "FORMAT")]
    pub(super) log_format: Option<Format>,
    /// The least that is logged [default: info]
    #[arg(long, value_name = "LEVEL")]
    pub(super) log_level: Option<Verbosity>,
    #[command(flatten)]
    pub(super) cluster: Joining,
}

fn choice<T: ValueEnum>(word: &OsStr) -> Result<T, String> {
    T::from_str(&word.to_string_lossy(), true).map_err(|_| {
        let all = T::value_variants().iter().filter_map(T::to_possible_value);
        let names: Vec<_> = all.map(|value| value.get_name().to_owned()).collect();
        format!("must be one of {}, not {word:?}", names.join(", "))
    })
}

fn switch(word: &OsStr) -> Result<bool, String> {
    match word.to_ascii_lowercase().to_str() {
        Some("true" | "on" | "1") => Ok(true),
        Some("false" | "off" | "0") => Ok(false),
        _ => Err(format!("must be true or false, not {word:?}")),
    }
}

impl Options {
    const NAMES: [&str; 13] = [
        "listen",
        "udp",
        "resp",
        "metrics",
        "metrics-token-file",
        "data-dir",
        "in-memory",
        "admin-token-file",
        "tls-cert",
        "tls-key",
        "plaintext",
        "log-format",
        "log-level",
    ];

    pub(super) fn names() -> impl Iterator<Item = &'static str> {
        Self::NAMES.into_iter().chain(Joining::NAMES)
    }

    /// Sets one of [`Options::names`]. A relative path is taken to be in `folder`.
    pub(super) fn set(&mut self, name: &str, word: &OsStr, folder: &Path) -> Result<(), String> {
        let path = || path(word, folder);
        match name {
            "listen" => self.listen = Some(address(word)?),
            "udp" => self.udp = Some(address(word)?),
            "resp" => self.resp = Some(address(word)?),
            "metrics" => self.metrics = Some(address(word)?),
            "metrics-token-file" => self.metrics_token_file = Some(path()?),
            "data-dir" => self.data_dir = Some(path()?),
            "in-memory" => self.in_memory = Some(switch(word)?),
            "admin-token-file" => self.admin_token_file = Some(path()?),
            "tls-cert" => self.tls_cert = Some(path()?),
            "tls-key" => self.tls_key = Some(path()?),
            "plaintext" => self.plaintext = Some(switch(word)?),
            "log-format" => self.log_format = Some(choice(word)?),
            "log-level" => self.log_level = Some(choice(word)?),
            _ => self.cluster.set(name, word, folder)?,
        }
        match (self.in_memory, &self.data_dir) {
            (Some(true), Some(_)) => Err("conflicts: choose data-dir or in-memory".into()),
            _ => Ok(()),
        }
    }

    /// Those that variables such as `SPLINTER_DATA_DIR` give.
    pub(super) fn from_environment() -> Result<Self, Usage> {
        let mut options = Self::default();
        for name in Self::names() {
            let variable = format!("SPLINTER_{}", name.replace('-', "_").to_uppercase());
            // A path that failed to be expanded must not leave the server unprotected.
            let may_be_empty = !name.starts_with("admin-") && !name.starts_with("tls-");
            if let Some(word) = env::var_os(&variable).filter(|it| !(it.is_empty() && may_be_empty))
            {
                let set = options.set(name, &word, Path::new(""));
                set.map_err(|why| Usage(format!("{variable} {why}")))?;
            }
        }
        Ok(options)
    }

    /// These, and the lower ones where these say nothing.
    pub(super) fn or(self, lower: Self) -> Self {
        Self {
            listen: self.listen.or(lower.listen),
            udp: self.udp.or(lower.udp),
            resp: self.resp.or(lower.resp),
            metrics: self.metrics.or(lower.metrics),
            metrics_token_file: self.metrics_token_file.or(lower.metrics_token_file),
            in_memory: self.in_memory.or(lower.in_memory.filter(|_| self.data_dir.is_none())),
            data_dir: self.data_dir.or(lower.data_dir),
            admin_token_file: self.admin_token_file.or(lower.admin_token_file),
            tls_cert: self.tls_cert.or(lower.tls_cert),
            tls_key: self.tls_key.or(lower.tls_key),
            plaintext: self.plaintext.or(lower.plaintext),
            log_format: self.log_format.or(lower.log_format),
            log_level: self.log_level.or(lower.log_level),
            cluster: self.cluster.or(lower.cluster),
        }
    }

    /// The certificate chain and its key.
    pub(super) fn tls_files(&self) -> Result<Option<[PathBuf; 2]>, Usage> {
        match (self.tls_cert.clone(), self.tls_key.clone()) {
            (Some(chain), Some(key)) => Ok(Some([chain, key])),
            (None, None) => Ok(None),
            _ => Err(Usage("TLS takes both --tls-cert and --tls-key".into())),
        }
    }
}
