//! The store under loom, which tries every schedule with a few preemptions, and the stale values
//! that the orderings allow. `run-scripts/interleavings.sh` runs these, and `LOOM_MAX_PREEMPTIONS`
//! searches deeper.
//!
//! Each scenario also checks that every record, segment and
//! directory is published before it is read, and freed once, after its last reader.

mod buckets;
mod commits;
mod growth;
mod ranges;
mod reclamation;
mod search;
mod watches;

use std::sync::Arc;

use splinter_api::query::{Page, Query};
use splinter_log::entry::TenantId;
use splinter_txn::{AccessSet, KeyHasher, NEVER, Observed, Record, Update};

use self::search::spawn;
use crate::model::epoch::{Guard, pin};
use crate::test_log::Log;
use crate::{Context, RangeRead, Refusal, Store, Turn};

const TABLE: &[u8] = b"t";

/// The one key that is in another table.
const ELSEWHERE: u8 = u8::MAX;

fn table_of(key: u8) -> &'static [u8] {
    if key == ELSEWHERE { b"u" } else { TABLE }
}

fn hasher() -> KeyHasher {
    KeyHasher::new([3, 4])
}

/// Two keys in different buckets.
fn keys_apart() -> (u8, u8) {
    let bucket = |key: u8| hasher().hash(&[key]) & 1;
    (0, (1..ELSEWHERE).find(|&key| bucket(key) != bucket(0)).unwrap())
}

fn store_with(records: &[(u8, u8)]) -> Arc<Store> {
    let store = Arc::new(Store::new(TenantId(1), hasher(), Arc::default()));
    records.iter().for_each(|&(key, value)| write(&store, key, Some(value)).unwrap());
    store
}

/// Runs two threads.
fn race<S: Send + Sync + 'static, A: Send + 'static, B>(
    shared: &Arc<S>,
    first: impl FnOnce(&S) -> A + Send + 'static,
    second: impl FnOnce(&S) -> B,
) -> (A, B) {
    let theirs = shared.clone();
    let first = spawn(move || first(&theirs));
    let second = second(shared);
    (first.join().unwrap(), second)
}

/// A transaction that uses the store as a worker does.
struct Transaction<'a> {
    store: &'a Store,
    turn: Option<Turn<'a>>,
    accesses: AccessSet,
    context: Context<Log>,
    guard: Guard,
}

impl<'a> Transaction<'a> {
    fn begin(store: &'a Store) -> Self {
        let (accesses, context) = (AccessSet::new(hasher()), Context::new(Log::default()));
        Self { store, turn: None, accesses, context, guard: pin() }
    }

    fn get(&mut self, key: u8) -> Option<u8> {
        let Self { store, turn, accesses, context, guard } = self;
        let mut probe = store.probe(table_of(key), &[key], guard);
        probe.advance(1);
        let found = store.read(&probe, || table_of(key), &[key], *turn, context, guard).unwrap();
        // SAFETY: the guard outlives the accesses, or `pause` takes counts first.
        let lent = found.record().map(|record| unsafe { probe.lend(record) });
        let entry = accesses.touch(table_of(key), &[key]);
        accesses.observe(entry, lent.unwrap_or(Observed::Absent(found.version())));
        found.record().map(|record| record.value()[0])
    }

    /// The keys of the ordered table.
    fn keys(&mut self) -> Result<Vec<u8>, Refusal> {
        let Self { store, turn, accesses, context, guard } = self;
        let answer = store
            .range(
                TABLE,
                RangeRead { may_write: true, ..Query::ALL.into() },
                *turn,
                context,
                guard,
            )?
            .to_record();
        let keys =
            Page::decode(answer.get().value()).unwrap().rows.map(|(key, _)| key[0]).collect();
        let entry = accesses.want_range(TABLE, &Query::ALL.encode());
        accesses.observe_range(entry, answer);
        Ok(keys)
    }

    fn set(&mut self, key: u8, value: Option<u8>) {
        let put = |value| Update::Put(Record::new(&[key], &[value], NEVER));
        let entry = self.accesses.touch(table_of(key), &[key]);
        self.accesses.write(entry, value.map_or(Update::Delete, put));
    }

    /// Lets go of the epoch, as a call that outlasts its step does.
    fn pause(&mut self) {
        self.accesses.hold();
        self.guard = pin();
    }

    fn commit(mut self) -> Result<(), Refusal> {
        let Self { store, turn, accesses, context, guard } = &mut self;
        store.commit_own(accesses, *turn, None, context, guard).map(drop)
    }
}

fn read(store: &Store, key: u8) -> Option<u8> {
    Transaction::begin(store).get(key)
}

fn write(store: &Store, key: u8, value: Option<u8>) -> Result<(), Refusal> {
    let mut transaction = Transaction::begin(store);
    transaction.set(key, value);
    transaction.commit()
}

/// Adds one to a key, which counts as 0 if it is absent, and tells whether that committed.
fn increment(store: &Store, key: u8) -> bool {
    let mut transaction = Transaction::begin(store);
    let value = transaction.get(key).unwrap_or(0);
    transaction.set(key, Some(value + 1));
    transaction.commit().is_ok()
}
