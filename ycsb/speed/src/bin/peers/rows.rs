//! What is compared.

use clap::ValueEnum;
use serde::Serialize;
use splinter_speed::data::{Data, Shape, Work};
use splinter_speed::jobs::Step;

use crate::contender::{Load, Sample};
use crate::server::Kind;

const NEIGHBOURS: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Row {
    /// Resident bytes for each record, with keys of 8 bytes
    Memory,
    /// Pipelined gets
    Get,
    /// A function with 4 dependent gets, against Lua
    Lua,
    /// The same against a native module
    Module,
    /// The median latency of a get, with one in flight
    Latency,
    /// The p99 of such a get, beside 8 clients whose calls burn 200 µs half the time
    Neighbours,
    /// The same, with calls that never yield
    RigidNeighbours,
    /// Transfers between two keys, against Lua
    Transfer,
    /// Pipelined puts, each synced before its reply
    SyncedPut,
    /// Transfers, each synced before its reply, against Lua
    SyncedTransfer,
    /// Resident bytes for each record, with keys of 16 bytes
    MemoryLongKeys,
    /// Resident bytes for each entry of an ordered table, against a sorted set
    MemorySorted,
    /// Its 10 highest entries, against ZRANGE
    Top,
    /// 100 of its entries from a random score up, against ZRANGE
    Range,
    /// Resident bytes for each player of a leaderboard, which also has a table of scores
    MemoryBoard,
    /// A function that changes a score and returns its rank, against Lua
    Rank,
    /// Jobs that are each pushed, taken and finished, against the same queue in Lua
    Queue,
    /// The median time from a put to the reply of the worker that it wakes, against BLPOP
    Wake,
}

impl Row {
    /// The data that it needs, and whether that is on disk. Rows that agree share their servers.
    pub(crate) fn stage(self) -> (Shape, bool) {
        match self {
            Self::Transfer => (Shape::Accounts, false),
            Self::SyncedPut => (Shape::Links, true),
            Self::SyncedTransfer => (Shape::Accounts, true),
            Self::MemoryLongKeys => (Shape::Named, false),
            Self::MemorySorted | Self::Top | Self::Range => (Shape::Sorted, false),
            Self::MemoryBoard | Self::Rank => (Shape::Board, false),
            Self::Queue | Self::Wake => (Shape::Jobs, false),
            _ => (Shape::Links, false),
        }
    }

    /// The bytes of the keys and values that each of its operations syncs, if they do.
    pub(crate) fn synced_bytes(self) -> Option<usize> {
        let (shape, is_synced) = self.stage();
        let (data, records) =
            (Data { shape, keys: 2 }, if self == Self::SyncedTransfer { 2 } else { 1 });
        let record_bytes = data.key(0, &mut [0; _]).len() + data.value(0, 0, &mut [0; _]).len();
        is_synced.then_some(records * record_bytes)
    }

    /// Tarantool is compared only where its Lua is.
    pub(crate) fn includes(self, kind: Kind) -> bool {
        kind != Kind::Tarantool || matches!(self, Self::Lua | Self::Transfer | Self::SyncedTransfer)
    }

    pub(crate) fn name(self) -> String {
        self.to_possible_value().expect("no row is hidden").get_name().into()
    }

    pub(crate) fn burns(self) -> bool {
        matches!(self, Self::Neighbours | Self::RigidNeighbours)
    }

    /// Its connections in one repeat; none if it is not timed.
    pub(crate) fn loads(
        self,
        [connections, depth]: [usize; 2],
        repeat: u64,
        rounds: u64,
    ) -> Vec<Load> {
        let pipelined = |work| vec![(work, depth); connections];
        let burn = Work::Burn { rounds, yielding: self == Self::Neighbours };
        match self {
            Self::Memory | Self::MemoryLongKeys | Self::MemorySorted | Self::MemoryBoard => {
                Vec::new()
            }
            Self::Get => pipelined(Work::Get),
            Self::Lua => pipelined(Work::Chase(4)),
            Self::Module => pipelined(Work::NativeChase(4)),
            Self::Transfer | Self::SyncedTransfer => pipelined(Work::Transfer),
            Self::SyncedPut => pipelined(Work::Put(repeat as i64 + 1)),
            Self::Top => pipelined(Work::Top(10)),
            Self::Range => pipelined(Work::Page(100)),
            Self::Rank => pipelined(Work::Score),
            Self::Queue => pipelined(Work::Job(Step::Push)),
            Self::Wake => vec![(Work::Job(Step::Await), 1), (Work::Job(Step::Offer), 1)],
            Self::Latency => vec![(Work::Get, 1)],
            Self::Neighbours | Self::RigidNeighbours => {
                [vec![(Work::Get, 1)], vec![(burn, 1); NEIGHBOURS]].concat()
            }
        }
    }

    /// The unit of its figure. Only of a rate is more better.
    pub(crate) fn unit(self) -> &'static str {
        match self {
            Self::Memory | Self::MemoryLongKeys | Self::MemorySorted | Self::MemoryBoard => "bytes",
            Self::Latency | Self::Wake | Self::Neighbours | Self::RigidNeighbours => "µs",
            _ => RATE,
        }
    }

    pub(crate) fn figure(self, sample: &Sample) -> f64 {
        let latency = if self.burns() { sample.p99_us } else { sample.p50_us };
        latency.filter(|_| self.unit() != RATE).unwrap_or(sample.ops_per_s)
    }

    /// How many times better the one figure is than the other.
    pub(crate) fn advantage(self, one: f64, other: f64) -> f64 {
        if self.unit() == RATE { one / other } else { other / one }
    }
}

const RATE: &str = "ops/s";
