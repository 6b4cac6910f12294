//! Commands that are off the data path, and their answers. Both travel as JSON.

use serde::{Deserialize, Serialize};
use splinter_artifact::{Manifest, Source};

use crate::Rights;
pub use crate::cluster::*;
pub use crate::decision::{Decision, Placed};
pub use crate::stats::*;

/// What a session can ask of the server's control thread.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "command", rename_all = "snake_case")]
#[expect(missing_docs, reason = "each variant's line covers its fields")]
pub enum Command {
    /// Answered by `Stats`.
    Stats,
    /// Answered by `Overview`.
    Overview,
    /// One setting, or all. Answered by `Settings`.
    GetConfig { key: Option<String> },
    /// Sets a setting, or unsets it if there is no value. Answered by `Settings`.
    SetConfig { key: String, value: Option<String> },
    /// Compiles `source` or, without one, takes the attached artifact. Answered by `Installed`.
    Install { source: Option<Source>, replace: Replace },
    /// One extension, or all. Answered by `Extensions`.
    ListExtensions { name: Option<String> },
    /// Answered by `Done`, with the extension's artifact attached. A session that may not install
    /// gets the copy for clients, which has neither source nor server-only code.
    FetchExtension { name: String },
    /// Answered by `Done`.
    RemoveExtension { name: String },
    /// An extension's kept revisions, the installed one first. Answered by `Revisions`.
    ExtensionHistory { name: String },
    /// Installs the revision `to` again, or else the last but one. Answered by `Installed`.
    RollBack { name: String, to: Option<u64>, replace: Replace },
    /// Answered by `Token`: the new tenant's first.
    AddTenant { name: String },
    /// Answered by `Tenants`.
    ListTenants,
    /// Answered by `Done`. A tenant that has data is removed only with `force`.
    RemoveTenant { name: String, force: bool },
    /// Sets a tenant's memory quota, or returns it to the default. Answered by `Tenants`.
    SetQuota { name: String, bytes: Option<u64> },
    /// Adds a token to the session's tenant. Answered by `Token`.
    AddToken { rights: Rights, label: String },
    /// Answered by `Tokens`.
    ListTokens,
    /// Answered by `Done`.
    RevokeToken { id: String },
    /// Begins a backup or, with the `id` of one, reads on at `offset`. Answered by `Backup`, with
    /// some of its bytes attached.
    Backup { id: Option<u64>, offset: u64 },
    /// Begins an export of the session's tenant or, with the `id` of one, reads on at `offset`.
    /// Answered by `Export`, with the file's next bytes attached, or none after the last.
    Export { id: Option<u64>, offset: u64 },
    /// The servers, and one tenant or all. Answered by `Cluster`.
    ClusterStatus { tenant: Option<String> },
    /// Begins a move, unless the tenant is there or on its way. Answered by `Done`.
    MoveTenant { name: String, server: String },
    /// Has a server begin, or cease, to give its tenants away. Answered by `Done`.
    DrainServer { server: String, drains: bool },
    /// Forgets a server that has stopped and, with `force`, its tenants. Answered by `Done`.
    RemoveServer { server: String, force: bool },
    /// Makes a standby its group's primary. With `force` it need not be in sync.
    Promote { server: String, force: bool },
    /// From one server of a cluster to another. Answered by `Peer`.
    Peer { request: serde_json::Value },
    /// A command from a later release.
    #[serde(other)]
    Unknown,
}

impl Command {
    /// Whether it can change anything.
    pub fn writes(&self) -> bool {
        !matches!(
            self,
            Self::Stats
                | Self::Overview
                | Self::GetConfig { .. }
                | Self::ListExtensions { .. }
                | Self::FetchExtension { .. }
                | Self::ExtensionHistory { .. }
                | Self::ListTenants
                | Self::ListTokens
                | Self::Backup { .. }
                | Self::Export { .. }
                | Self::ClusterStatus { .. }
                | Self::Peer { .. }
        )
    }
}

/// What to do when an extension of the same name is installed already.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Replace {
    /// Keep the installed one.
    Never,
    /// Replace it, unless that would break its callers.
    #[default]
    IfCompatible,
    /// Replace it whatever its callers expect.
    Always,
}

/// The answer to a [`Command`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "answer", rename_all = "snake_case")]
#[expect(missing_docs, reason = "each variant is named by the command that it answers")]
#[expect(clippy::large_enum_variant, reason = "answers are few, and none is kept")]
pub enum Answer {
    Done,
    Stats(Stats),
    Overview(Overview),
    Settings { settings: Vec<Setting> },
    Installed { extension: Extension, changed: bool },
    Extensions { extensions: Vec<Extension> },
    Revisions { revisions: Vec<Revision> },
    Tenants { tenants: Vec<Tenant> },
    Token { token: Token, secret: String },
    Tokens { tokens: Vec<Token> },
    Backup { id: u64, bytes: u64 },
    Export { id: u64, records: u64, expected_records: u64 },
    Cluster(ClusterStatus),
    Peer { said: serde_json::Value },
}

/// One of the server's settings.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Setting {
    /// Its name.
    pub key: String,
    /// The value in force.
    pub value: String,
    /// Where that value came from: `flag`, `environment`, `config set`, `file` or `default`.
    pub source: String,
    /// What the setting does.
    pub about: String,
    /// What will hold after a restart, if that differs.
    pub note: Option<String>,
}

/// An installed extension.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Extension {
    /// The hash of its artifact, in hexadecimal.
    pub hash: String,
    /// The size of its artifact.
    pub bytes: u64,
    /// Why the server cannot load it. Then only its name and its size are given.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trouble: Option<String>,
    /// Its name and its functions.
    #[serde(flatten)]
    pub manifest: Manifest,
}

/// An extension as it was installed at one time.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Revision {
    /// Counts the installations under its name, from 1.
    pub revision: u64,
    /// When it was installed, in seconds since the Unix epoch, if that was recorded.
    pub installed_s: Option<u64>,
    /// What was installed.
    pub extension: Extension,
}

/// A tenant and what it holds.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tenant {
    /// Its name.
    pub name: String,
    /// The memory that its records, tables and code take, or would with no value on the disk.
    pub used_bytes: u64,
    /// If its server spills, the memory that they do take.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub memory_bytes: Option<u64>,
    /// If its server spills, its keys and values that are on the disk.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub disk_bytes: Option<u64>,
    /// The most that they may take, if there is a limit.
    pub quota_bytes: Option<u64>,
    /// The number of its records.
    pub records: u64,
    /// The number of its extensions.
    pub extensions: u64,
    /// In a cluster's list, its owner.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub server: Option<String>,
    /// That has not answered, so the counts are 0.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_unreachable: bool,
}

/// A token, without its secret.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Token {
    /// Its public id.
    pub id: String,
    /// The tenant that it belongs to.
    pub tenant: String,
    /// What it may do.
    pub rights: Rights,
    /// Whatever its maker wrote to recognise it by.
    pub label: String,
    /// When it was made, in seconds since the Unix epoch.
    pub created_s: u64,
}

impl Command {
    /// The form in which it travels.
    pub fn to_json(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("a command is plain data")
    }

    /// Reads that form.
    pub fn from_json(json: &[u8]) -> serde_json::Result<Self> {
        serde_json::from_slice(json)
    }
}

impl Answer {
    /// The form in which it travels.
    pub fn to_json(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("an answer is plain data")
    }

    /// Reads that form.
    pub fn from_json(json: &[u8]) -> serde_json::Result<Self> {
        serde_json::from_slice(json)
    }
}
