//! Commands that are off the data path, and their answers. Both travel as JSON.

use serde::{Deserialize, Serialize};
use splinter_artifact::{Manifest, Source};

use crate::Rights;

/// What a session can ask of the server's control thread.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "command", rename_all = "snake_case")]
#[expect(missing_docs, reason = "each variant's line covers its fields")]
pub enum Command {
    /// Answered by `Stats`.
    Stats,
    /// One setting, or all. Answered by `Settings`.
    GetConfig { key: Option<String> },
    /// Sets a setting, or unsets it if there is no value. Answered by `Settings`.
    SetConfig { key: String, value: Option<String> },
    /// Compiles `source` or, without one, takes the attached artifact. Answered by `Installed`.
    Install { source: Option<Source>, replace: Replace },
    /// One extension, or all. Answered by `Extensions`.
    ListExtensions { name: Option<String> },
    /// Answered by `Done`, with the extension's artifact attached.
    FetchExtension { name: String },
    /// Answered by `Done`.
    RemoveExtension { name: String },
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
                | Self::GetConfig { .. }
                | Self::ListExtensions { .. }
                | Self::FetchExtension { .. }
                | Self::ListTenants
                | Self::ListTokens
                | Self::Backup { .. }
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
#[expect(clippy::large_enum_variant, reason = "answers are few, and never kept")]
pub enum Answer {
    Done,
    Stats(Stats),
    Settings { settings: Vec<Setting> },
    Installed { extension: Extension, changed: bool },
    Extensions { extensions: Vec<Extension> },
    Tenants { tenants: Vec<Tenant> },
    Token { token: Token, secret: String },
    Tokens { tokens: Vec<Token> },
    Backup { id: u64, bytes: u64 },
}

/// One of the server's settings.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Setting {
    /// Its name.
    pub key: String,
    /// The value in force.
    pub value: String,
    /// Where that value came from: `flag`, `environment`, `config set` or `default`.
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
    /// Its name and its functions.
    #[serde(flatten)]
    pub manifest: Manifest,
}

/// A tenant and what it holds.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tenant {
    /// Its name.
    pub name: String,
    /// The memory that its records, tables and code take.
    pub used_bytes: u64,
    /// The most that they may take, if there is a limit.
    pub quota_bytes: Option<u64>,
    /// The number of its records.
    pub records: u64,
    /// The number of its extensions.
    pub extensions: u64,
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

/// What the server has done since it started.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stats {
    /// The server as a whole; only the operator sees this.
    pub server: Option<ServerStats>,
    /// The session's tenant.
    pub tenant: Tenant,
    /// Its lasting sessions, with or without a connection.
    pub sessions: u64,
    /// The answers that those keep until they are acknowledged.
    pub kept_answers: u64,
    /// Its tables.
    pub tables: Vec<TableStats>,
    /// Its functions that have been called.
    pub functions: Vec<FunctionStats>,
}

/// The server as a whole.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ServerStats {
    /// Its release.
    pub version: String,
    /// How long it has run.
    pub uptime_s: f64,
    /// The CPU time that its process has used.
    pub cpu_ns: u64,
    /// How it keeps data: `memory`, `sync` (before each reply) or `periodic`.
    pub durability: String,
    /// Its data directory, if it has one.
    pub disk: Option<DiskStats>,
    /// The memory that all tenants' records, tables and code take.
    pub used_bytes: u64,
    /// The overload parameter in force.
    pub overload_k: f64,
    /// B, the most new calls that a worker takes at once.
    pub batch_size: u64,
    /// Whether calls may leave the server.
    pub pushback: bool,
    /// Its open connections.
    pub connections: u64,
    /// Its tenants.
    pub tenants: u64,
    /// Its workers.
    pub workers: Vec<WorkerStats>,
}

/// A server's data directory.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct DiskStats {
    /// The size of the snapshot.
    pub snapshot_bytes: u64,
    /// The size of the logs.
    pub log_bytes: u64,
    /// The syncs of the log since the server started.
    pub syncs: u64,
    /// The time that writing and syncing the log has taken.
    pub sync_ns: u64,
    /// The snapshots finished since the server started.
    pub snapshots: u64,
    /// Whether one is being taken.
    pub is_snapshotting: bool,
    /// The records that recovery read.
    pub recovered_records: u64,
    /// The time that it took.
    pub recovery_ns: u64,
    /// Why writes are refused, if they are.
    pub trouble: Option<String>,
}

/// One worker.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct WorkerStats {
    /// The requests that it has read.
    pub requests: u64,
    /// The calls that it has finished.
    pub calls: u64,
    /// The calls that it has pushed back.
    pub pushed_back: u64,
    /// The calls that it took over from other workers.
    pub stolen: u64,
    /// Its passes over the ready tasks.
    pub passes: u64,
    /// The passes in which it was overloaded.
    pub overloaded_passes: u64,
    /// The time that it spent working, as opposed to spinning or sleeping.
    pub busy_ns: u64,
    /// D, the recent cost of serving one request over TCP, once measured.
    pub request_ns: Option<u64>,
    /// Its datagram port, if it has one.
    pub port: Option<PortStats>,
    /// I, the recent further cost of an invocation, once measured.
    pub invocation_ns: Option<u64>,
}

/// One worker's datagram port.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PortStats {
    /// `udp` or `dpdk`.
    pub transport: String,
    /// Its IP address and port.
    pub address: String,
    /// D for a connection whose lane is open, once measured.
    pub request_ns: Option<u64>,
    /// The genuine datagrams that it has received.
    pub received: u64,
    /// The others: malformed, forged, replayed, or for no lane.
    pub refused: u64,
    /// The datagrams that it has sent.
    pub sent: u64,
    /// Those of them that carried frames again.
    pub resent: u64,
}

/// One table.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TableStats {
    /// Its name.
    pub name: String,
    /// The number of its records.
    pub records: u64,
}

/// One function, since this version of its extension was installed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct FunctionStats {
    /// `extension.function`.
    pub function: String,
    /// The calls that ended on the server.
    pub on_server: u64,
    /// The calls that ended on a client.
    pub on_client: u64,
    /// The calls that were pushed back.
    pub pushed_back: u64,
    /// The attempts that ended in a conflict.
    pub aborts: u64,
    /// The calls that ended in an error on the server.
    pub errors: u64,
    /// The calls that lost so often that they ran with reservations.
    pub escalated: u64,
    /// The calls that ran on the slow lane.
    pub slow_lane: u64,
    /// c, the recent compute time of a call.
    pub compute_ns: u64,
    /// n, the mean number of records that a call accessed, once one has ended.
    pub records: Option<f64>,
}
