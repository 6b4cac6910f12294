//! Ordered and dropped tables, against a model and against threads that race each other.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crossbeam_epoch::pin;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use splinter_api::query::{Page, Query};
use splinter_log::entry::TenantId;
use splinter_txn::{AccessSet, KeyHasher, NEVER, Observed, Record, Update};
use splinter_wire::Version;

use crate::index::INDEX_BYTES;
use crate::test_log::Log;
use crate::*;

fn empty() -> AccessSet {
    AccessSet::new(KeyHasher::new([3, 4]))
}

fn new_store() -> Store {
    Store::new(TenantId(1), KeyHasher::new([3, 4]), Arc::default())
}

struct User<'a>(&'a Store, Context<Log>);

impl<'a> User<'a> {
    fn new(store: &'a Store) -> Self {
        Self(store, Context::new(Log::default()))
    }

    fn commit(
        &mut self,
        set: &mut AccessSet,
        writes: &[(u32, Option<u64>)],
    ) -> Result<(), Refusal> {
        for (key, expiry_ms) in writes.iter().map(|(key, it)| (key.to_be_bytes(), it)) {
            let (entry, put) =
                (set.touch(b"t", &key), |it| Update::Put(Record::new(&key, b"", it)));
            set.write(entry, expiry_ms.map_or(Update::Delete, put));
        }
        let committed = self.0.commit_own(set, None, None, &mut self.1, &pin());
        self.1.reclaim();
        committed.map(drop)
    }

    fn fill(&mut self, keys: std::ops::Range<u32>, expiry_ms: u64) {
        self.commit(&mut empty(), &Vec::from_iter(keys.map(|key| (key, Some(expiry_ms))))).unwrap();
    }

    /// How many keys a query skips, and the ones that follow.
    fn read(&mut self, set: &mut AccessSet, query: &Query<'_>) -> Result<(u64, Vec<u32>), Refusal> {
        let answer = self
            .0
            .range(
                b"t",
                RangeRead { query: query.borrowed(), bytes_max: 1 << 30, may_write: true },
                None,
                &mut self.1,
                &pin(),
            )?
            .to_record();
        let Page { skipped, rows, .. } = Page::decode(answer.get().value()).unwrap();
        let keys = rows.map(|(key, _)| u32::from_be_bytes(key.try_into().unwrap())).collect();
        let entry = set.want_range(b"t", &query.encode());
        set.observe_range(entry, answer);
        Ok((skipped, keys))
    }

    fn order(&mut self) -> bool {
        self.0.order_table(b"t", &mut self.1, &pin()).is_ok()
    }

    fn drop_table(&mut self) -> Result<u64, Refusal> {
        let dropped = self.0.drop_table(b"t", true, || Version(1 << 40), &mut self.1, &pin());
        dropped.map(|it| it.removed)
    }

    fn sweep(&mut self) {
        self.0.claim_sweeping();
        while let Some(next_ms) = self.0.sweep(&mut self.1, &pin()) {
            self.1.now_ms = next_ms;
        }
    }
}

#[test]
fn an_index_that_is_built_under_writes_has_every_key_and_is_charged_for_each() {
    let (store, random) = (new_store(), &mut SmallRng::seed_from_u64(1));
    let (mut user, mut model) = (User::new(&store), BTreeSet::from_iter(0..5000));
    user.fill(0..5000, NEVER);
    let record_bytes = (store.quota.used() - tables::TABLE_BYTES) / 5000;
    let mut steps = 0;
    while !user.order() {
        assert!(matches!(user.read(&mut empty(), &Query::ALL), Err(Refusal::NotYet(_))));
        for _ in 0..500 {
            let (key, is_put) = (random.random_range(0..20_000), random.random_bool(0.7));
            user.commit(&mut empty(), &[(key, is_put.then_some(NEVER))]).unwrap();
            _ = if is_put { model.insert(key) } else { model.remove(&key) };
        }
        steps += 1;
    }
    assert!(steps > 3);
    assert_eq!(user.read(&mut empty(), &Query::ALL).unwrap().1, Vec::from_iter(model.clone()));
    let bytes = model.len() as u64 * (record_bytes + INDEX_BYTES as u64);
    assert_eq!(store.quota.used(), tables::TABLE_BYTES + bytes);
}

#[test]
fn threads_that_keep_a_count_never_pass_it_while_records_move_in_memory() {
    let (store, is_over) = (new_store(), AtomicBool::new(false));
    assert!(User::new(&store).order());
    let keep_count = |seed| {
        let (mut user, random) = (User::new(&store), &mut SmallRng::seed_from_u64(seed));
        for _ in 0..4000 {
            let set = &mut empty();
            let count = user.read(set, &Query::ALL.counting()).unwrap().0;
            assert!(count <= 50);
            let first = user.read(set, &Query { limit: 1, ..Query::ALL }).unwrap().1;
            let write = if count < 50 { (random.random(), Some(NEVER)) } else { (first[0], None) };
            assert!(matches!(user.commit(set, &[write]), Ok(()) | Err(Refusal::Conflict)));
        }
    };
    std::thread::scope(|scope| {
        let writers = [1, 2, 3].map(|seed| scope.spawn(move || keep_count(seed)));
        scope.spawn(|| {
            let context = &mut Context::new(Log::default());
            let copy = |old: splinter_txn::RecordRef<'_>| {
                Some(Record::new(old.key(), b"", NEVER)).inspect(|it| it.get().stamp(old.version()))
            };
            while !is_over.load(Relaxed) {
                store.relocate(&mut store.walk(&pin()), copy, context, &pin());
                context.reclaim();
            }
        });
        let ends = writers.map(|writer| writer.join());
        is_over.store(true, Relaxed);
        assert!(ends.iter().all(Result::is_ok));
    });
}

#[test]
fn a_count_over_very_many_expired_records_deletes_them_in_bounded_steps() {
    let store = new_store();
    let mut user = User::new(&store);
    assert!(user.order());
    user.fill(0..1000, 5);
    user.fill(1000..1010, NEVER);
    user.1.now_ms = 5;
    let counts = std::iter::repeat_with(|| user.read(&mut empty(), &Query::ALL.counting()));
    let (tries, count) = counts.enumerate().find(|(_, count)| count.is_ok()).unwrap();
    assert!(tries > 3 && count.unwrap().0 == 10);
}

#[test]
fn an_ordered_table_lasts_while_empty_and_a_dropped_one_gives_all_its_quota_back() {
    for is_ordered in [false, true] {
        let store = new_store();
        let mut user = User::new(&store);
        if is_ordered {
            assert!(user.order());
            user.sweep();
            assert!(store.table(b"t", &pin()).is_some());
        }
        user.fill(0..5000, NEVER);
        assert_eq!(user.drop_table(), Ok(5000));
        assert!(store.table(b"t", &pin()).is_none() && store.quota.used() > 5000);
        user.sweep();
        assert!(store.quota.used() == 0 && store.tables.current(&pin()).is_plain);
    }
}

#[test]
fn a_write_that_needs_the_room_of_a_dropped_table_gets_it() {
    let store = new_store();
    let mut user = User::new(&store);
    user.fill(0..5000, NEVER);
    store.quota.set_limit(store.quota.used() + 2000);
    user.drop_table().unwrap();
    user.fill(0..5000, NEVER);
}

#[test]
fn records_that_are_still_in_the_slots_of_a_dropped_table_do_not_pass_validation() {
    let (store, guard) = (new_store(), &pin());
    let mut user = User::new(&store);
    user.fill(0..2, NEVER);
    let set = &mut empty();
    for key in [0_u32, 1].map(u32::to_be_bytes) {
        let mut probe = store.probe(b"t", &key, guard);
        probe.advance(1);
        let record = store.peek(&probe, &key, 0).unwrap().record().unwrap();
        // SAFETY: the guard outlives the set.
        let lent: Observed = unsafe { probe.lend(record) };
        let entry = set.touch(b"t", &key);
        set.observe(entry, lent);
    }
    user.drop_table().unwrap();
    assert_eq!(user.commit(set, &[]), Err(Refusal::Conflict));
}

#[test]
fn a_turn_does_not_read_a_table_that_was_dropped_after_its_lookup_began() {
    let (store, guard, key) = (new_store(), &pin(), 0_u32.to_be_bytes());
    let mut user = User::new(&store);
    user.fill(0..1, NEVER);
    let (probe, stamp) = (store.probe(b"t", &key, guard), store.tables_stamp(guard));
    user.drop_table().unwrap();
    let ticket = store.ticket(0, Intent::Read);
    let found = store.read(&probe, || b"t", &key, ticket.turn(), &mut user.1, guard).unwrap();
    assert!(found.record().is_none() && store.tables_stamp(guard) != stamp);
}

#[test]
fn a_replaced_row_is_noticed_whichever_thread_has_the_slower_clock() {
    let store = new_store();
    let (mut fast, mut slow) = (User::new(&store), User::new(&store));
    assert!(fast.order());
    (0..50).for_each(|_| fast.fill(1..2, NEVER));
    slow.fill(2..3, NEVER);
    let set = &mut empty();
    fast.read(set, &Query::ALL).unwrap();
    User::new(&store).commit(&mut empty(), &[(2, None), (3, Some(NEVER))]).unwrap();
    assert_eq!(fast.commit(set, &[(9, Some(NEVER))]), Err(Refusal::Conflict));
}

#[test]
fn no_record_expires_between_two_reads_of_one_turn() {
    let (store, guard, key) = (new_store(), &pin(), 1_u32.to_be_bytes());
    let mut user = User::new(&store);
    assert!(user.order());
    user.fill(1..2, 5);
    let ticket = store.ticket(0, Intent::Read);
    let mut finds_at = |now_ms| {
        let (turn, probe, context) = (ticket.turn(), store.probe(b"t", &key, guard), &mut user.1);
        context.now_ms = now_ms;
        let page = store.range(b"t", Query::ALL.into(), turn, context, guard).unwrap().to_record();
        let found = store.read(&probe, || b"t", &key, turn, context, guard).unwrap();
        (Page::decode(page.get().value()).unwrap().rows.len(), found.record().is_some())
    };
    assert_eq!([4, 5].map(&mut finds_at), [(1, true); 2]);
    store.queue_for(&empty(), &ticket);
    assert_eq!(finds_at(5), (0, false));
}
