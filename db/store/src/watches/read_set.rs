//! What a call has read, in the form in which it is watched.

use splinter_api::query::Query;
use splinter_txn::{AccessSet, NEVER, RangeCheck};
use splinter_wire::Version;

use crate::store::Store;
use crate::sync::epoch::Guard;
use crate::tree::Unsound;

/// What watching a key or a range takes, beside its bytes.
const READ_BYTES: usize = 512;

/// Some keys, and how many of them were there. All reads that agree in this share a queue.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Condition {
    pub(super) table: Box<[u8]>,
    pub(super) keys: Keys,
    present: u64,
    /// Their records were read, and not only counted.
    has_records: bool,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Keys {
    One(Box<[u8]>),
    /// From the first up to, but not including, the second.
    Range(Box<[u8]>, Option<Box<[u8]>>),
}

impl Keys {
    /// What all of them begin with.
    pub(super) fn prefix(&self) -> &[u8] {
        match self {
            Self::One(key) => key,
            Self::Range(low, high) => {
                let pairs = low.iter().zip(high.as_deref().unwrap_or_default());
                &low[..pairs.take_while(|(low, high)| low == high).count()]
            }
        }
    }

    pub(super) fn least(&self) -> &[u8] {
        let (Self::One(least) | Self::Range(least, _)) = self;
        least
    }

    pub(super) fn contain(&self, key: &[u8]) -> bool {
        match self {
            Self::One(one) => **one == *key,
            Self::Range(low, high) => {
                **low <= *key && high.as_deref().is_none_or(|high| key < high)
            }
        }
    }

    fn bytes(&self) -> usize {
        match self {
            Self::One(key) => key.len(),
            Self::Range(low, high) => low.len() + high.as_deref().map_or(0, <[u8]>::len),
        }
    }
}

/// The reads of an attempt, without their values. Keys that have come and gone since do not count as
/// a change to them, as they would for a commit.
pub struct ReadSet(pub(super) Vec<(Condition, Version)>);

impl ReadSet {
    /// What a transaction has read.
    pub fn of(accesses: &AccessSet) -> Self {
        let read = |table: u32, keys: Keys, present: u64, newest: Option<Version>| {
            let (table, newest) =
                (accesses.table_name(table).into(), newest.filter(|_| present > 0));
            (
                Condition { table, keys, present, has_records: newest.is_some() },
                newest.unwrap_or_default(),
            )
        };
        let keys = accesses.entries().iter().filter_map(|entry| {
            let (version, is_present) = entry.observed().stamp()?;
            let key = Keys::One(accesses.key(entry).into());
            Some(read(entry.table, key, is_present.into(), Some(version)))
        });
        let ranges = (0..accesses.ranges().count()).map(|number| {
            let RangeCheck { table, query, newest } = accesses.range_check(number);
            read(
                table,
                Keys::Range(query.low.into(), query.high.map(Box::from)),
                query.skip,
                newest,
            )
        });
        let mut reads = Vec::from_iter(keys.chain(ranges));
        // Of two reads with one condition, the older says more.
        reads.sort_unstable();
        reads.dedup_by(|later, earlier| later.0 == earlier.0);
        Self(reads)
    }

    /// About how much memory watching it takes.
    pub fn bytes(&self) -> usize {
        self.0.iter().map(|(it, _)| READ_BYTES + it.table.len() + it.keys.bytes()).sum()
    }
}

impl Store {
    /// When a read will first expire, if it holds: its keys are as many, and none is newer than it.
    pub(super) fn holds_until_ms(
        &self,
        Condition { table, keys, present, has_records }: &Condition,
        newest: Version,
        now_ms: u64,
        guard: &Guard,
    ) -> Option<u64> {
        let (low, high) = match keys {
            Keys::Range(low, high) => (&**low, high.as_deref()),
            Keys::One(key) => {
                let record = self.find(table, self.hasher.hash(key), key, guard).record();
                return match record.filter(|record| record.expiry_ms() > now_ms) {
                    Some(it) => (*present == 1 && it.version() == newest).then(|| it.expiry_ms()),
                    None => (*present == 0).then_some(NEVER),
                };
            }
        };
        let Some(table) = self.table(table, guard) else { return (*present == 0).then_some(NEVER) };
        let tree = table.index().filter(|index| index.is_complete())?.tree.read();
        let bounds = Query { low: low.into(), high: high.map(Into::into), ..Query::ALL };
        let query = Query { skip: present.saturating_add(1), limit: 0, ..bounds };
        let unsound = Unsound { expired_by_ms: now_ms, newer_than: has_records.then_some(newest) };
        let found = tree.read(&query, unsound, false);
        let holds = found.unsound.is_empty() && found.skipped == *present;
        holds.then(|| tree.expiry_within(&query, now_ms))
    }
}
