//! The store against a model, and against threads that race each other.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use splinter_sandbox::{AccessSet, NEVER, Observed, Update};

use super::*;

fn hasher() -> KeyHasher {
    KeyHasher::new([3, 4])
}

fn new_store() -> Store {
    Store::new(TenantId(1), hasher(), Arc::default())
}

struct User<'a> {
    store: &'a Store,
    context: Context,
}

impl<'a> User<'a> {
    fn new(store: &'a Store) -> Self {
        Self { store, context: Context::new(Log::default()) }
    }

    fn get(&mut self, set: &mut AccessSet, key: u64, turn: Option<Turn<'_>>) -> Option<u64> {
        let (guard, key) = (crossbeam_epoch::pin(), key.to_be_bytes());
        let probe = self.store.probe(b"t", &key, &guard);
        let found =
            self.store.read(&probe, (|| b"t", &key), turn, &mut self.context, &guard).unwrap();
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
        let result =
            self.store.commit(set, (turn, None), &mut self.context, &crossbeam_epoch::pin());
        self.context.reclaim();
        result.map(|committed| committed.removed)
    }

    fn write(&mut self, key: u64, value: Option<u64>, expiry_ms: u64) -> Result<u64, Refusal> {
        let mut set = empty();
        buffer(&mut set, key, value, expiry_ms);
        self.commit(&mut set, None)
    }

    fn page(&mut self, cursor: u64) -> (Vec<u64>, Option<u64>) {
        let guard = crossbeam_epoch::pin();
        let page = self.store.scan(b"t", cursor, &mut self.context, &guard).unwrap();
        let key = |record: &splinter_sandbox::RecordRef<'_>| {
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
    let (mut user, mut set, ticket) = (User::new(&store), empty(), store.ticket(0));
    assert_eq!(user.get(&mut set, 1, ticket.turn()), None);
    assert_eq!(user.write(1, Some(5), NEVER), Err(Refusal::NotYet));
    assert_eq!(user.write(2, Some(5), NEVER), Ok(0));
    buffer(&mut set, 1, Some(6), NEVER);
    assert_eq!(user.commit(&mut set, ticket.turn()), Ok(0));
    drop(ticket);
    assert_eq!(user.write(1, None, NEVER), Ok(1));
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
    (0..6000)
        .for_each(|key| _ = user.write(key, Some(0), [10, 20, NEVER][key as usize % 3]).unwrap());
    assert!(store.claim_sweeping() && !store.claim_sweeping());
    let guard = crossbeam_epoch::pin();
    for (due_ms, left) in [(10, 4000), (20, 2000)] {
        assert_eq!(store.next_sweep_ms(), Some(due_ms));
        user.context.now_ms = due_ms;
        let mut sweep = store.begin_sweep(&guard);
        while store.sweep(&mut sweep, &mut user.context, &guard) {}
        assert_eq!(store.table(b"t", &guard).unwrap().len(&guard), left);
    }
    assert_eq!(store.next_sweep_ms(), None);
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
fn racing_transfers_keep_their_total_for_every_reader_while_the_table_grows() {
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
        let mut user = User::new(&store);
        let totals: Vec<u64> = (6..40_000)
            .filter_map(|key| {
                let mut set = empty();
                let total = (0..6).filter_map(|key| user.get(&mut set, key, None)).sum();
                let total = user.commit(&mut set, None).is_ok().then_some(total);
                user.write(key, Some(0), NEVER).map_or(Some(u64::MAX), |_| total)
            })
            .collect();
        done.store(true, Relaxed);
        assert!(!totals.is_empty() && totals.iter().all(|&total| total == 3));
    });
}
