//! The store against a model, and against threads that race each other.

use std::collections::BTreeMap;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{self, Waker};

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use splinter_log::entry::{Row, Stored, TenantId};
use splinter_txn::{AccessSet, KeyHasher, NEVER, Observed, Record, RecordRef, Update};
use splinter_wire::Version;

use crate::tables::TABLE_BYTES;
use crate::test_log::Log;
use crate::*;

fn hasher() -> KeyHasher {
    KeyHasher::new([3, 4])
}

fn new_store() -> Store {
    Store::new(TenantId(1), hasher(), Arc::default())
}

struct User<'a> {
    store: &'a Store,
    context: Context<Log>,
}

impl<'a> User<'a> {
    fn new(store: &'a Store) -> Self {
        Self { store, context: Context::new(Log::default()) }
    }

    fn get(&mut self, set: &mut AccessSet, key: u64, turn: Option<Turn<'_>>) -> Option<u64> {
        let (guard, key) = (crossbeam_epoch::pin(), key.to_be_bytes());
        let probe = self.store.probe(b"t", &key, &guard);
        let found =
            self.store.read(&probe, || b"t", &key, turn, &mut self.context, &guard).unwrap();
        let entry = set.touch(b"t", &key);
        set.observe(
            entry,
            found
                .record()
                .map_or(Observed::Absent(found.version()), |record| Observed::Held(record.hold())),
        );
        found.record().map(|record| u64::from_be_bytes(record.value().try_into().unwrap()))
    }

    fn commit(&mut self, set: &mut AccessSet, turn: Option<Turn<'_>>) -> Result<u64, Refusal> {
        let result = self.store.commit(set, turn, None, &mut self.context, &crossbeam_epoch::pin());
        self.context.reclaim();
        result.map(|committed| committed.removed)
    }

    fn write(&mut self, key: u64, value: Option<u64>, expiry_ms: u64) -> Result<u64, Refusal> {
        let mut set = empty();
        buffer(&mut set, key, value, expiry_ms);
        self.commit(&mut set, None)
    }

    /// Sweeps as a worker would until nothing is due, and returns when something next is.
    fn sweep(&mut self) -> Option<u64> {
        self.store.claim_sweeping();
        loop {
            let next_ms = self.store.sweep(&mut self.context, &crossbeam_epoch::pin());
            self.context.reclaim();
            if next_ms != Some(self.context.now_ms) {
                return next_ms;
            }
        }
    }

    /// The same once the rest after the last sweep is over.
    fn sweep_later(&mut self) {
        self.context.now_ms += 1000;
        self.sweep();
    }

    fn buckets(&self) -> usize {
        let guard = &crossbeam_epoch::pin();
        let segments = self.store.table(b"t", guard).into_iter().flat_map(|it| it.segments(guard));
        segments.map(|segment| segment.buckets().len()).sum()
    }

    fn page(&mut self, cursor: u64) -> (Vec<u64>, Option<u64>) {
        let guard = crossbeam_epoch::pin();
        let page = self.store.scan(b"t", cursor, None, &mut self.context, &guard).unwrap();
        let key = |record: &splinter_txn::RecordRef<'_>| {
            u64::from_be_bytes(record.key().try_into().unwrap())
        };
        (page.records.iter().map(key).collect(), page.next)
    }
}

fn empty() -> AccessSet {
    AccessSet::new(hasher())
}

fn buffer(set: &mut AccessSet, key: u64, value: Option<u64>, expiry_ms: u64) {
    let key = key.to_be_bytes();
    let entry = set.touch(b"t", &key);
    let put = |value: u64| Update::Put(Record::new(&key, &value.to_be_bytes(), expiry_ms));
    set.write(entry, value.map_or(Update::Delete, put));
}

#[test]
fn it_agrees_with_a_map_through_growth_and_gives_all_its_quota_back() {
    let store = new_store();
    let (mut user, mut model) = (User::new(&store), BTreeMap::new());
    let mut random = SmallRng::seed_from_u64(1);
    for _ in 0..60_000 {
        let (key, value) = (random.random_range(0..20_000), random.random());
        if random.random_ratio(3, 4) {
            user.write(key, Some(value), NEVER).unwrap();
            model.insert(key, value);
        } else {
            assert_eq!(user.write(key, None, NEVER), Ok(model.remove(&key).is_some().into()));
        }
    }
    let guard = crossbeam_epoch::pin();
    assert_eq!(store.table(b"t", &guard).unwrap().len(&guard), model.len());
    for key in 0..20_000 {
        assert_eq!(user.get(&mut empty(), key, None), model.get(&key).copied());
        user.write(key, None, NEVER).unwrap();
    }
    assert_eq!(store.quota.used(), TABLE_BYTES);
}

#[test]
fn a_key_that_came_and_went_is_noticed_even_after_the_table_has_split() {
    let store = new_store();
    let mut user = User::new(&store);
    let (mut before, mut after) = (empty(), empty());
    assert_eq!(user.get(&mut before, 0, None), None);
    user.write(0, Some(1), NEVER).unwrap();
    user.write(0, None, NEVER).unwrap();
    assert_eq!(user.get(&mut after, 0, None), None);
    (1..10_000).for_each(|key| _ = user.write(key, Some(key), NEVER).unwrap());
    assert_eq!(user.commit(&mut before, None), Err(Refusal::Conflict));
    assert_eq!(user.commit(&mut after, None), Ok(0), "growth alone is no conflict");
}

#[test]
fn a_key_rewritten_by_a_thread_that_is_behind_gets_a_new_version() {
    let store = new_store();
    let mut reader = empty();
    User::new(&store).write(0, Some(1), NEVER).unwrap();
    User::new(&store).get(&mut reader, 0, None);
    User::new(&store).write(0, None, NEVER).unwrap();
    User::new(&store).write(0, Some(1), NEVER).unwrap();
    assert_eq!(User::new(&store).commit(&mut reader, None), Err(Refusal::Conflict));
}

#[test]
fn a_scan_shows_each_lasting_key_once_while_the_table_grows() {
    let store = new_store();
    let mut user = User::new(&store);
    (0..3000).for_each(|key| _ = user.write(key, Some(key), NEVER).unwrap());
    let (mut seen, mut cursor, mut fresh) = (Vec::new(), Some(0), 3000..20_000);
    while let Some(position) = cursor {
        let (keys, next) = user.page(position);
        seen.extend(keys);
        cursor = next;
        fresh.by_ref().take(4000).for_each(|key| _ = user.write(key, Some(key), NEVER).unwrap());
    }
    seen.sort_unstable();
    assert!(seen.windows(2).all(|pair| pair[0] < pair[1]));
    assert_eq!(seen[..3000], (0..3000).collect::<Vec<_>>());
}

#[test]
fn a_reserved_key_can_be_written_only_by_the_holder_of_the_turn() {
    let store = new_store();
    let (mut user, mut set, ticket) = (User::new(&store), empty(), store.ticket(0, Intent::Write));
    assert_eq!(user.get(&mut set, 1, ticket.turn()), None);
    assert_eq!(user.write(1, Some(5), NEVER), Err(Refusal::NotYet(NotYet::Turn)));
    assert_eq!(user.write(2, Some(5), NEVER), Ok(0));
    buffer(&mut set, 1, Some(6), NEVER);
    assert_eq!(user.commit(&mut set, ticket.turn()), Ok(0));
    drop(ticket);
    assert_eq!(user.write(1, None, NEVER), Ok(1));
}

#[test]
fn a_reader_of_a_key_that_has_not_come_is_woken_by_its_pull_and_a_scan_by_the_end() {
    let store = new_store();
    let (mut user, guard) = (User::new(&store), &crossbeam_epoch::pin());
    let has_come = |not_yet: &mut Refusal| match not_yet {
        Refusal::NotYet(NotYet::Until(event)) => {
            Pin::new(event).poll(&mut task::Context::from_waker(Waker::noop())).is_ready()
        }
        _ => panic!("it should need no ticket"),
    };
    store.begin_arrival(Version(0), 0);
    let probe = store.probe(b"t", b"k", guard);
    let mut read = || store.read_version(probe, b"t", b"k", None, &mut user.context, guard).err();
    let mut waiting = read().unwrap();
    let wanted = store.arrival.take_wanted(1, Waker::noop());
    assert!(!has_come(&mut waiting));
    store.arrival.note_lacking(&wanted[0]);
    store.arrival.forget_wanted(&wanted);
    assert!(has_come(&mut waiting) && read().is_none());

    let mut waiting = store.scan(b"t", 0, None, &mut user.context, guard).err().unwrap();
    assert!(!has_come(&mut waiting));
    store.end_arrival();
    assert!(has_come(&mut waiting) && has_come(&mut store.arrival.not_yet().into()));
}

#[test]
fn a_record_that_one_thread_saw_expire_is_absent_for_one_whose_clock_is_behind() {
    let store = new_store();
    let (mut ahead, mut behind, mut earlier) = (User::new(&store), User::new(&store), empty());
    (ahead.context.now_ms, behind.context.now_ms) = (100, 99);
    behind.write(1, Some(1), 100).unwrap();
    assert_eq!(behind.get(&mut earlier, 1, None), Some(1));
    assert_eq!(ahead.commit(&mut earlier, None), Err(Refusal::Conflict));
    assert_eq!(ahead.get(&mut empty(), 1, None), None);
    assert_eq!(behind.get(&mut empty(), 1, None), None);
}

#[test]
fn a_sweep_frees_what_has_expired_and_comes_back_for_the_rest() {
    let store = new_store();
    let mut user = User::new(&store);
    let expiry_ms = |key| [1000, 2000, NEVER][key as usize % 3];
    (0..6000).for_each(|key| _ = user.write(key, Some(0), expiry_ms(key)).unwrap());
    assert!(store.claim_sweeping() && !store.claim_sweeping());
    let guard = crossbeam_epoch::pin();
    for (now_ms, left, next_ms) in [
        (900, 6000, Some(1000)),
        (1000, 4000, Some(1100)),
        (1100, 4000, Some(2000)),
        (2000, 2000, Some(2100)),
    ] {
        user.context.now_ms = now_ms;
        assert_eq!(user.sweep(), next_ms);
        assert_eq!(store.table(b"t", &guard).unwrap().len(&guard), left);
    }
    user.sweep_later();
    user.context.now_ms += 1000;
    assert_eq!(user.sweep(), None);
}

#[test]
fn writers_alone_keep_expired_records_few_at_any_rate() {
    const LIVE: u64 = 20_000;
    for writes_per_ms in [10, 1000, LIVE / 2] {
        let store = new_store();
        let (mut user, ttl_ms) = (User::new(&store), LIVE / writes_per_ms);
        let most = (0..10 * LIVE).map(|key| {
            user.context.now_ms = key / writes_per_ms;
            user.write(key, Some(0), user.context.now_ms + ttl_ms).unwrap();
            store.quota.used()
        });
        let (most, each) = (most.max().unwrap(), record_bytes(1));
        assert!(most < LIVE * each * 7 / 4, "{} records at {writes_per_ms}", most / each);
    }
}

#[test]
fn a_sweep_that_a_writer_leaves_unfinished_gets_a_sweeper() {
    let store = new_store();
    let mut user = User::new(&store);
    (0..100_000).for_each(|key| _ = user.write(key, Some(0), NEVER).unwrap());
    while let Some(next_ms) = user.sweep() {
        user.context.now_ms = next_ms;
    }
    // The commit that adds a table begins a sweep, and pays for one step through the large table.
    let mut set = empty();
    for key in (0..128_u64).map(u64::to_be_bytes) {
        let entry = set.touch(b"a", &key);
        set.write(entry, Update::Put(Record::new(&key, b"", user.context.now_ms + 1)));
    }
    user.commit(&mut set, None).unwrap();
    assert!(store.claim_sweeping());
}

/// What one of these tests' records counts.
fn record_bytes(expiry_ms: u64) -> u64 {
    commit::footprint(Some(Record::new(&[0; 8], &[0; 8], expiry_ms).get())) as u64
}

#[test]
fn a_write_is_refused_only_when_live_records_fill_the_quota() {
    const LIVE: u64 = 3000;
    let store = new_store();
    store.quota.set_limit(TABLE_BYTES + LIVE * record_bytes(1));
    let mut user = User::new(&store);
    for key in 0..3 * LIVE {
        user.context.now_ms = key;
        user.write(key, Some(0), key + LIVE).unwrap();
    }
    assert!(matches!(user.write(u64::MAX, Some(0), NEVER), Err(Refusal::Failed(..))));
}

#[test]
fn a_table_shrinks_with_its_records_and_goes_with_the_last() {
    let store = new_store();
    let mut user = User::new(&store);
    (0..50_000).for_each(|key| _ = user.write(key, Some(key), NEVER).unwrap());
    for kept in [5000, 500, 5, 0] {
        (kept..50_000).for_each(|key| _ = user.write(key, None, NEVER).unwrap());
        (0..10).for_each(|_| user.sweep_later());
        assert!(user.buckets() <= (2 * kept as usize), "{} for {kept}", user.buckets());
        assert!((0..kept).all(|key| user.get(&mut empty(), key, None) == Some(key)));
    }
    assert_eq!(store.quota.used(), 0);
}

#[test]
fn a_key_that_came_and_went_is_noticed_after_its_table_has_shrunk_or_gone() {
    for lasting in [0, 1] {
        let store = new_store();
        let (mut user, mut early) = (User::new(&store), empty());
        (0..lasting).for_each(|key| _ = user.write(key, Some(0), NEVER).unwrap());
        assert_eq!(user.get(&mut early, 7, None), None);
        (1..5000).for_each(|key| _ = user.write(key, Some(0), NEVER).unwrap());
        (1..5000).for_each(|key| _ = user.write(key, None, NEVER).unwrap());
        let mut late = empty();
        user.get(&mut late, 7, None);
        (0..10).for_each(|_| user.sweep_later());
        assert_eq!(user.buckets(), 8 * lasting as usize);
        assert_eq!(user.commit(&mut early, None), Err(Refusal::Conflict));
        // A reply that shows the key absent must still wait for its delete to be durable.
        let mut last = empty();
        user.get(&mut last, 7, None);
        assert!(highest_read(&last) >= highest_read(&late));
    }
}

#[test]
fn a_scan_shows_each_lasting_key_once_while_the_table_shrinks() {
    let store = new_store();
    let mut user = User::new(&store);
    (0..40_000).for_each(|key| _ = user.write(key, Some(key), NEVER).unwrap());
    let (mut seen, mut cursor, mut doomed) = (Vec::new(), Some(0), 3000..40_000);
    while let Some(position) = cursor {
        let (keys, next) = user.page(position);
        seen.extend(keys);
        cursor = next;
        doomed.by_ref().take(6000).for_each(|key| _ = user.write(key, None, NEVER).unwrap());
        user.sweep_later();
    }
    assert!(user.buckets() < 4000);
    seen.sort_unstable();
    assert!(seen.windows(2).all(|pair| pair[0] < pair[1]));
    assert_eq!(seen[..3000], (0..3000).collect::<Vec<_>>());
}

/// Moves every record, as compaction moves some.
fn relocate_all(user: &mut User<'_>) {
    let copy = |record: RecordRef<'_>| {
        let copy = Record::new(record.key(), record.value(), record.expiry_ms());
        copy.get().stamp(record.version());
        Some(copy)
    };
    let mut walk = user.store.walk(&crossbeam_epoch::pin());
    while user.store.relocate(&mut walk, copy, &mut user.context, &crossbeam_epoch::pin()) {
        user.context.reclaim();
    }
}

#[test]
fn moving_a_record_in_memory_is_no_conflict() {
    let store = new_store();
    let (mut user, mut reader) = (User::new(&store), empty());
    user.write(1, Some(5), NEVER).unwrap();
    user.get(&mut reader, 1, None);
    relocate_all(&mut user);
    let mut later = empty();
    assert_eq!(user.get(&mut later, 1, None), Some(5));
    let address = |set: &AccessSet| set.entries()[0].observed().record().unwrap().address();
    assert_ne!(address(&reader), address(&later));
    assert_eq!(user.commit(&mut reader, None), Ok(0));
}

/// Moves a unit from one key to another, deleting keys that reach zero.
fn transfer(user: &mut User<'_>, from: u64, to: u64) -> Result<u64, Refusal> {
    let mut set = empty();
    if let (Some(balance), other) = (user.get(&mut set, from, None), user.get(&mut set, to, None)) {
        buffer(&mut set, from, Some(balance - 1).filter(|&left| left > 0), NEVER);
        buffer(&mut set, to, Some(other.unwrap_or(0) + 1), NEVER);
    }
    user.commit(&mut set, None)
}

#[test]
fn racing_transfers_keep_their_total_for_every_reader_while_the_table_changes_shape() {
    let (store, done) = (new_store(), AtomicBool::new(false));
    (0..3).for_each(|key| _ = User::new(&store).write(key, Some(1), NEVER).unwrap());
    std::thread::scope(|scope| {
        for seed in 0..3 {
            let (store, done) = (&store, &done);
            scope.spawn(move || {
                let (mut user, mut random) = (User::new(store), SmallRng::seed_from_u64(seed));
                while !done.load(Relaxed) {
                    let from = random.random_range(0..6);
                    let _ = transfer(&mut user, from, (from + random.random_range(1..6)) % 6);
                }
            });
        }
        scope.spawn(|| {
            let mut user = User::new(&store);
            while !done.load(Relaxed) {
                user.sweep_later();
                relocate_all(&mut user);
            }
        });
        let mut user = User::new(&store);
        let totals: Vec<u64> = [Some(0), None]
            .into_iter()
            .flat_map(|value| (6..30_000).map(move |key| (key, value)))
            .filter_map(|(key, value)| {
                let mut set = empty();
                let total = (0..6).filter_map(|key| user.get(&mut set, key, None)).sum();
                let total = user.commit(&mut set, None).is_ok().then_some(total);
                user.write(key, value, NEVER).map_or(Some(u64::MAX), |_| total)
            })
            .collect();
        done.store(true, Relaxed);
        assert!(!totals.is_empty() && totals.iter().all(|&total| total == 3));
    });
}

#[test]
fn a_record_that_its_source_cannot_read_is_done_with_only_once_it_has_expired_or_has_a_later_version()
 {
    let (store, guard) =
        (Store::new(TenantId(1), hasher(), Arc::default()), &crossbeam_epoch::pin());
    let stored =
        |version, value| Stored { version, row: Row { key: b"k", value, expiry_ms: Some(100) } };
    let is_done = |version, now_ms| {
        store.check_replaced((b"t", &[stored(version, None)]), now_ms, guard).is_ok()
    };
    store.begin_arrival(Version(9), 0);
    assert_eq!([is_done(5, 99), is_done(5, 100)], [false, true]);
    store.receive(b"t", &[stored(5, Some(b"v"))], guard).unwrap();
    assert_eq!([is_done(5, 99), is_done(4, 99)], [false, true]);
}
