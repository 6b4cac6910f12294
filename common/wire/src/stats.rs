//! What a server has counted, as commands report it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::control::Tenant;

/// How many buckets a histogram of latencies has.
pub const LATENCY_BUCKETS: usize = 25;

/// The bucket of a latency. Number `n` has those below 2ⁿ × 1,024 ns, and the last has the rest.
#[inline]
pub fn latency_bucket(time_ns: u64) -> usize {
    ((u64::BITS - (time_ns >> 10).leading_zeros()) as usize).min(LATENCY_BUCKETS - 1)
}

/// What the latencies in a bucket are below, unless it is the last.
pub fn latency_bound_ns(bucket: usize) -> u64 {
    1024 << bucket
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
    /// Its calls that are waiting for a change.
    #[serde(default)]
    pub waiting: Waiting,
    /// Its tables.
    pub tables: Vec<TableStats>,
    /// Its functions that have been called.
    pub functions: Vec<FunctionStats>,
    /// Where its time has gone.
    pub activity: Activity,
    /// How many heavy calls stayed on the server, for each reason.
    pub kept: BTreeMap<String, u64>,
    /// Its last slow calls, the newest first.
    pub slow_calls: Vec<SlowCall>,
}

/// The calls of a tenant that wait for something that they have read to change.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Waiting {
    /// Those that have called `wait`.
    pub calls: u64,
    /// The subscribers that have asked for their next result.
    pub subscriptions: u64,
    /// The memory that both count against the tenant's quota.
    pub bytes: u64,
    /// How often either has been run again.
    pub wakeups: u64,
}

/// What all tenants have done since the server started.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Overview {
    /// The server as a whole.
    pub server: ServerStats,
    /// The sum over its present tenants.
    pub activity: Activity,
    /// The functions with the most calls, each with its tenant.
    pub functions: Vec<(String, FunctionStats)>,
}

/// Where the time of one tenant, or of several, has gone. Times are sums.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Activity {
    /// The requests of every kind that were read in a session.
    pub requests: u64,
    /// Reading them, and serving those that are not calls.
    pub serving_ns: u64,
    /// All calls, wherever they ended, by [`latency_bucket`] of the four times below together.
    pub latencies: [u64; LATENCY_BUCKETS],
    /// Those of them that ended on a client.
    #[serde(default)]
    pub on_client: u64,
    /// By their clients' account: the whole of those calls, and the others until they were sent.
    #[serde(default)]
    pub client_ns: u64,
    /// The calls that ended on the server, waiting for a worker or for their records.
    pub queued_ns: u64,
    /// Their last attempts' own code.
    pub running_ns: u64,
    /// From the start of their first attempts to the start of their last.
    pub retrying_ns: u64,
    /// The replies of any kind that waited for the log.
    pub synced_replies: u64,
    /// That wait.
    pub syncing_ns: u64,
    /// The calls that took `slow-call-ms` or longer.
    pub slow_calls: u64,
    /// The requests that waited for a value from the disk.
    #[serde(default)]
    pub misses: u64,
    /// The values that were asked of the disk.
    #[serde(default)]
    pub disk_reads: u64,
}

impl Activity {
    /// The share of the requests that needed no value from the disk.
    pub fn hit_rate(&self) -> f64 {
        1.0 - (self.misses as f64 / self.requests.max(1) as f64).min(1.0)
    }

    /// The calls that ended on the server.
    pub fn calls(&self) -> u64 {
        self.all_calls().saturating_sub(self.on_client)
    }

    /// The calls that ended on the server or on a client.
    pub fn all_calls(&self) -> u64 {
        self.latencies.iter().sum()
    }

    /// What this share of the calls' latencies were below, to within a factor of two.
    pub fn latency_ns(&self, share: f64) -> Option<u64> {
        let (wanted, mut seen) = ((share * self.all_calls() as f64).ceil().max(1.0) as u64, 0);
        let is_enough = |count: &u64| {
            seen += count;
            seen >= wanted
        };
        self.latencies.iter().position(is_enough).map(latency_bound_ns)
    }

    /// Each count combined with the other's.
    pub fn combined(&self, other: &Self, combine: fn(u64, u64) -> u64) -> Self {
        Self {
            requests: combine(self.requests, other.requests),
            serving_ns: combine(self.serving_ns, other.serving_ns),
            latencies: std::array::from_fn(|at| combine(self.latencies[at], other.latencies[at])),
            on_client: combine(self.on_client, other.on_client),
            client_ns: combine(self.client_ns, other.client_ns),
            queued_ns: combine(self.queued_ns, other.queued_ns),
            running_ns: combine(self.running_ns, other.running_ns),
            retrying_ns: combine(self.retrying_ns, other.retrying_ns),
            synced_replies: combine(self.synced_replies, other.synced_replies),
            syncing_ns: combine(self.syncing_ns, other.syncing_ns),
            slow_calls: combine(self.slow_calls, other.slow_calls),
            misses: combine(self.misses, other.misses),
            disk_reads: combine(self.disk_reads, other.disk_reads),
        }
    }
}

/// A call that took `slow-call-ms` or longer. Its times are those of [`Activity`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SlowCall {
    /// `extension.function`.
    pub function: String,
    /// When it ended, in milliseconds since the Unix epoch.
    pub ended_ms: u64,
    /// How long it waited.
    pub queued_ns: u64,
    /// How long it computed.
    pub running_ns: u64,
    /// How long its lost attempts took.
    pub retrying_ns: u64,
    /// How many those were.
    pub aborts: u64,
    /// The records that it accessed.
    pub records: u64,
}

/// The server as a whole.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ServerStats {
    /// Its release.
    pub version: String,
    /// What tells its executable from others of that release.
    pub build: Option<String>,
    /// Its settings, by name.
    #[serde(default)]
    pub settings: BTreeMap<String, SettingStats>,
    /// How long it has run.
    pub uptime_s: f64,
    /// The CPU time that its process has used.
    pub cpu_ns: u64,
    /// How it keeps data: `memory`, `sync` (before each reply) or `periodic`.
    pub durability: String,
    /// Its data directory, if it has one.
    pub disk: Option<DiskStats>,
    /// Its place in a cluster, if it has one.
    #[serde(default)]
    pub group: Option<crate::cluster::GroupStats>,
    /// The memory that all tenants' records, tables and code take, or would with no value on the disk.
    pub used_bytes: u64,
    /// Where that is, if it spills.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub spill: Option<SpillStats>,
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

/// One setting.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SettingStats {
    /// The value in force.
    pub value: String,
    /// How often that has changed since the server started.
    pub changes: u64,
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

/// A server that keeps cold values on its disk.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SpillStats {
    /// The memory that all tenants take.
    pub memory_bytes: u64,
    /// Their keys and values that are on the disk. Some are in memory too.
    pub disk_bytes: u64,
    /// The size of the files that hold those.
    pub segment_bytes: u64,
    /// What has been written to them to free memory.
    pub evicted_bytes: u64,
    /// What has been copied between them to free the disk.
    pub compacted_bytes: u64,
    /// Why no more can be written, if none can.
    pub trouble: Option<String>,
}

/// One worker.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct WorkerStats {
    /// The requests that it has read in sessions. Acknowledgements and clients' reports do not
    /// count.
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
    /// D for a connection whose channel is open, once measured.
    pub request_ns: Option<u64>,
    /// The genuine datagrams that it has received.
    pub received: u64,
    /// The others: malformed, forged, replayed, or for no channel.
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
    /// The number of its records, with any that have expired and are not yet freed.
    pub records: u64,
    /// Whether it keeps its keys in order.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_ordered: bool,
    /// How many of its records are in its index, while that is being built.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub indexed_records: Option<u64>,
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
    /// The calls that ended in an error, on the server or on their clients.
    pub errors: u64,
    /// The calls that had so many conflicts that they ran with reservations.
    pub escalated: u64,
    /// The calls that ran on the slow lane.
    pub slow_lane: u64,
    /// c, the mean compute time of a call, wherever it ended.
    pub compute_ns: u64,
    /// The sum that c is the mean of.
    #[serde(default)]
    pub total_compute_ns: u64,
    /// n, the mean number of records that a call accessed, once one has ended.
    pub records: Option<f64>,
}
