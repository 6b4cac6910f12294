//! Counts of what runs exercised, without which passing would prove little.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

macro_rules! counts {
    ($($count:ident = $name:literal,)*) => {
        /// Something that is counted.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Count {
            $(#[doc = concat!("The ", $name, ".")] $count,)*
        }

        impl Count {
            /// Every count.
            pub const ALL: &[Self] = &[$(Self::$count),*];

            fn name(self) -> &'static str {
                [$($name),*][self as usize]
            }
        }
    };
}

counts! {
    Operations = "operations",
    OnServer = "calls that ended on the server",
    OnClient = "calls that ran on a client",
    PushedBack = "calls that were pushed back",
    PushedBackBare = "calls that were pushed back with `ship-reads` off",
    PushedBackSingly = "calls that were pushed back with a `batch-size` of 1",
    Advised = "calls that a client started on the server's advice",
    AdvisedAfterStop = "such calls after the server had stopped and started",
    Conflicts = "conflicts",
    AbsentReads = "absent reads in clients' commits",
    RangeReads = "ranges in clients' commits",
    Resends = "resent requests that could write",
    FunctionErrors = "errors from functions",
    StorageErrors = "refusals by a full or failed disk",
    Timeouts = "timeouts",
    Cancellations = "cancellations",
    UnknownOutcomes = "unknown outcomes",
    LostSessions = "unknown outcomes from a lost session",
    Unpromised = "answers within the sync window of a crash",
    Kills = "process crashes",
    PowerLosses = "power losses",
    CleanStops = "clean stops",
    CrashesInSnapshot = "crashes during a snapshot",
    CrashesInRecovery = "crashes during recovery",
    TornTails = "torn tails",
    Snapshots = "snapshots",
    ColdReads = "values that were read from the disk",
    Compactions = "blocks that compaction copied",
    CrashesInSpiller = "crashes during eviction or compaction",
    FailedSyncs = "spells of failing syncs",
    Resets = "connection resets",
    BlackHoles = "black holes",
    Partitions = "partitions",
    LateReads = "reads from a connection that its client had replaced",
    SplitSends = "sends that arrived in parts",
    ShortSends = "sends cut short by a full buffer",
    Stalls = "stalls",
    ChannelsOpened = "channels that opened",
    Datagrams = "datagrams",
    LostDatagrams = "datagrams that were lost",
    DoubledDatagrams = "datagrams that were doubled",
    ReorderedDatagrams = "datagrams that overtook another",
    ResentPackets = "packets that were resent",
    DeadPaths = "deaths of the datagram path",
    Fallbacks = "clients that lost a channel and were answered over TCP while the path was dead",
    Comebacks = "clients that then had a channel again",
}

/// The counts of a run, or of several. Clones share them.
#[derive(Clone, Debug)]
pub struct Tally(Arc<[AtomicU64]>);

impl Default for Tally {
    fn default() -> Self {
        Self(Count::ALL.iter().map(|_| AtomicU64::new(0)).collect())
    }
}

impl Tally {
    /// How often something happened.
    pub fn get(&self, count: Count) -> u64 {
        self.0[count as usize].load(Relaxed)
    }

    /// Adds the counts of another.
    pub fn absorb(&self, other: &Self) {
        Count::ALL.iter().for_each(|&count| self.add(count, other.get(count)));
    }

    pub(crate) fn add(&self, count: Count, times: u64) {
        self.0[count as usize].fetch_add(times, Relaxed);
    }

    pub(crate) fn note(&self, count: Count) {
        self.add(count, 1);
    }

    pub(crate) fn note_if(&self, count: Count, has_happened: bool) {
        self.add(count, has_happened.into());
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let line = |&count| writeln!(formatter, "{:>10}  {}", self.get(count), count.name());
        Count::ALL.iter().try_for_each(line)
    }
}
