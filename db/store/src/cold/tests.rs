//! Stores that spill to a disk in memory, with the spiller and the reads stepped by hand.

use std::collections::BTreeMap;
use std::sync::Arc;

use crossbeam_epoch::pin;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use splinter_api::query::Query;
use splinter_log::entry::TenantId;
use splinter_log::memory::MemoryDisk;
use splinter_log::{Disk, Reserve};
use splinter_txn::{AccessSet, KeyHasher, NEVER, Record, Update};
use splinter_wire::{ErrorKind, Failure};

use crate::test_log::Log;
use crate::*;

const MIB: u64 = 1 << 20;

struct Rig {
    stores: Vec<Store>,
    disk: MemoryDisk,
    memory: Arc<Quota>,
    spill: Arc<Spill>,
    spiller: Spiller,
    reserve: Reserve,
    context: Context<Log>,
    now_ns: u64,
}

impl Stores for Vec<Store> {
    fn each(&self, visit: &mut dyn FnMut(&Store)) {
        self.iter().for_each(visit);
    }

    fn with(&self, tenant: TenantId, visit: &mut dyn FnMut(&Store)) {
        self.iter().filter(|store| store.tenant == tenant).for_each(visit);
    }
}

fn hasher() -> KeyHasher {
    KeyHasher::new([3, 4])
}

fn value_of(key: u64, len: usize) -> Vec<u8> {
    key.to_le_bytes().into_iter().cycle().take(len).collect()
}

impl Rig {
    /// Two tenants.
    fn new(memory_bytes: u64, disk_bytes: u64) -> Self {
        let (disk, memory) = (MemoryDisk::default(), Arc::<Quota>::default());
        let spill = Arc::new(Spill::new(Arc::new(disk.clone()), memory.clone()));
        spill.set_limits(memory_bytes, disk_bytes);
        let stores =
            Vec::from_iter([0, 1].map(|id| Store::new(TenantId(id), hasher(), memory.clone())));
        stores.iter().for_each(|store| store.spill_to(&spill));
        let (spiller, reserve) =
            (Spiller::new(spill.clone(), 5), Reserve::open(Arc::new(disk.clone())));
        Self {
            stores,
            disk,
            memory,
            spill,
            spiller,
            reserve,
            context: Context::new(Log::default()),
            now_ns: 0,
        }
    }

    /// Tells whether the spiller has more to do.
    fn step(&mut self) -> bool {
        let (stores, reserve) = (&self.stores, Some(&self.reserve));
        self.now_ns += 1_000_000;
        let (now_ns, snapshot_bytes) = (self.now_ns, self.memory.resident());
        let around = Surroundings { stores, now_ns, reserve, snapshot_bytes, is_disk_full: false };
        self.spiller.step(&around) == self.now_ns
    }

    fn settle(&mut self) {
        for _ in 0..5 {
            while self.step() {}
        }
    }

    fn write(&mut self, tenant: usize, key: u64, value: Option<&[u8]>) -> Result<(), Failure> {
        let (mut set, key) = (AccessSet::new(hasher()), key.to_be_bytes());
        let entry = set.touch(b"t", &key);
        set.write(
            entry,
            value.map_or(Update::Delete, |it| Update::Put(Record::new(&key, it, NEVER))),
        );
        loop {
            match self.stores[tenant].commit(&mut set, None, None, &mut self.context, &pin()) {
                Ok(_) => {
                    self.context.reclaim();
                    return Ok(());
                }
                Err(Refusal::Failed(failure, _)) => return Err(failure),
                Err(_) => _ = self.step(),
            }
        }
    }

    fn fill(&mut self, tenant: usize, keys: u64) {
        (0..keys).for_each(|key| self.write(tenant, key, Some(&value_of(key, 1000))).unwrap());
    }

    fn try_get(&mut self, tenant: usize, key: u64) -> Result<Option<Vec<u8>>, Refusal> {
        let (store, guard, key) = (&self.stores[tenant], &pin(), key.to_be_bytes());
        let mut probe = store.probe(b"t", &key, guard);
        probe.advance(0);
        let found = store.read(&probe, || b"t", &key, None, &mut self.context, guard)?;
        Ok(found.record().map(|record| record.value().into()))
    }

    /// The value, and whether it came from the disk.
    fn get(&mut self, tenant: usize, key: u64) -> Result<(Option<Vec<u8>>, bool), Failure> {
        let first = self.try_get(tenant, key);
        let has_missed = matches!(first, Err(Refusal::NotYet(NotYet::Disk(_))));
        while self.spill.reads.read_next() {}
        let found = if has_missed { self.try_get(tenant, key) } else { first };
        self.context.reclaim();
        match found {
            Err(Refusal::Failed(failure, _)) => Err(failure),
            found => Ok((found.unwrap(), has_missed)),
        }
    }

    /// Reads some keys while the spiller works, and counts the misses.
    fn misses(&mut self, tenant: usize, keys: impl Iterator<Item = u64>) -> usize {
        let has_missed = |&key: &u64| {
            let (value, has_missed) = self.get(tenant, key).unwrap();
            assert_eq!(value, Some(value_of(key, 1000)));
            if self.spill.is_short_of_memory() {
                self.step();
            }
            has_missed
        };
        keys.filter(has_missed).count()
    }

    fn a_cold_key(&mut self) -> u64 {
        (0..).find(|&key| self.try_get(0, key).is_err()).unwrap()
    }
}

#[test]
fn random_writes_and_reads_agree_with_a_model_within_both_limits() {
    let (mut rig, random) = (Rig::new(2 * MIB, 8 * MIB), &mut SmallRng::seed_from_u64(1));
    let mut model = BTreeMap::new();
    for turn in 0..30_000 {
        let (tenant, key) = (random.random_range(0..2), random.random_range(0..2500));
        match random.random_range(0..10) {
            0..4 => assert_eq!(rig.get(tenant, key).unwrap().0.as_ref(), model.get(&(tenant, key))),
            4 => {
                rig.write(tenant, key, None).unwrap();
                model.remove(&(tenant, key));
            }
            _ => {
                let value = value_of(turn, random.random_range(0..2000));
                rig.write(tenant, key, Some(&value)).unwrap();
                model.insert((tenant, key), value);
            }
        }
        assert!(rig.memory.resident() <= 2 * MIB && rig.disk.used() <= 8 * MIB);
    }
    assert!(rig.spill.stats().unwrap().compacted_bytes > 0 && rig.memory.used() > 4 * MIB);
    model.into_keys().for_each(|(tenant, key)| rig.write(tenant, key, None).unwrap());
    rig.settle();
    assert_eq!((rig.memory.on_disk(), rig.memory.spillable(), rig.disk.used()), (0, 0, 0));
    assert_eq!(rig.memory.resident(), rig.memory.used());
}

#[test]
fn a_quota_counts_the_same_wherever_the_values_are() {
    let [mut small, mut large] = [2, 64].map(|mib| Rig::new(mib * MIB, 64 * MIB));
    [&mut small, &mut large].into_iter().for_each(|rig| rig.fill(0, 4000));
    assert!(small.misses(0, (0..4000).chain(0..4000)) > 4000 && large.memory.on_disk() == 0);
    assert_eq!(small.stores[0].quota.used(), large.stores[0].quota.used());
}

#[test]
fn a_value_that_is_read_while_its_key_is_overwritten_is_neither_shown_nor_kept() {
    let mut rig = Rig::new(2 * MIB, 64 * MIB);
    rig.fill(0, 4000);
    let key = rig.a_cold_key();
    let _waiting = rig.try_get(0, key).unwrap_err();
    rig.write(0, key, Some(&[7; 500])).unwrap();
    while rig.try_get(0, key).is_ok() {
        rig.settle();
    }
    assert_eq!(rig.get(0, key), Ok((Some(vec![7; 500]), true)));
}

#[test]
fn reading_everything_once_puts_out_nobodys_hot_records() {
    let mut rig = Rig::new(16 * MIB, 256 * MIB);
    (0..2).for_each(|tenant| rig.fill(tenant, 30_000));
    for _ in 0..6 {
        (0..2).for_each(|tenant| _ = rig.misses(tenant, 0..2000));
    }
    assert!(rig.misses(0, 2000..30_000) > 20_000);
    assert!([0, 1].map(|tenant| rig.misses(tenant, 0..2000)).iter().all(|&misses| misses < 100));
}

#[test]
fn a_tenant_keeps_its_share_of_memory_beside_a_writer_and_loses_it_once_it_is_idle() {
    let mut rig = Rig::new(16 * MIB, 256 * MIB);
    rig.fill(0, 4000);
    rig.fill(1, 40_000);
    assert_eq!(rig.misses(0, 0..4000), 0);
    for _ in 0..2 {
        rig.now_ns += 60_000_000_000;
        rig.fill(1, 20_000);
    }
    assert!(rig.misses(0, 0..4000) > 3900);
}

#[test]
fn a_tenant_with_few_reads_does_not_wait_behind_one_with_many() {
    let mut rig = Rig::new(MIB, 64 * MIB);
    (0..2).for_each(|tenant| rig.fill(tenant, 2000));
    rig.settle();
    let _flood = Vec::from_iter((0..2000).map(|key| rig.try_get(0, key).unwrap_err()));
    (0..100).for_each(|_| assert!(rig.spill.reads.read_next()));
    let _waiting = rig.try_get(1, 0).unwrap_err();
    (0..2).for_each(|_| assert!(rig.spill.reads.read_next()));
    assert_eq!(rig.try_get(1, 0), Ok(Some(value_of(0, 1000))));
}

#[test]
fn the_misses_of_a_range_are_awaited_together() {
    let mut rig = Rig::new(MIB, 64 * MIB);
    rig.stores[0].order_table(b"t", &mut rig.context, &pin()).unwrap();
    rig.fill(0, 200);
    rig.settle();
    let mut read = || {
        rig.stores[0]
            .range(b"t", Query::ALL.into(), None, &mut rig.context, &pin())
            .map(|it| it.bytes())
    };
    let _waiting = read().unwrap_err();
    assert_eq!((0..).take_while(|_| rig.spill.reads.read_next()).count(), 200);
    assert!(read().unwrap() > 200_000);
}

#[test]
fn a_damaged_or_shortened_segment_gives_an_error_that_names_it_and_its_keys_can_be_deleted() {
    for is_shortened in [false, true] {
        let mut rig = Rig::new(MIB, 64 * MIB);
        rig.fill(0, 500);
        rig.settle();
        let file = rig.disk.open("segment-0000000001").unwrap();
        if is_shortened { file.truncate(200_000) } else { file.write(200_000, &[0xff; 3000]) }
            .unwrap();
        let mut failures = 0;
        for key in 0..500 {
            match rig.get(0, key) {
                Ok((value, _)) => assert_eq!(value, Some(value_of(key, 1000))),
                Err(Failure { kind, message, .. }) => {
                    assert!(
                        kind == ErrorKind::Storage && message.contains("segment-0000000001"),
                        "{message}"
                    );
                    failures += 1;
                }
            }
            rig.write(0, key, None).unwrap();
        }
        rig.settle();
        assert!(failures > 0 && rig.disk.used() == 0);
    }
}

#[test]
fn writes_are_refused_for_the_limit_that_is_reached_and_go_on_after_deletes() {
    let cases = [
        (4 * MIB, None, 1000, ErrorKind::Quota, "spill-bytes"),
        (64 * MIB, None, 10, ErrorKind::Quota, "cannot move to the disk"),
        (64 * MIB, Some(4 * MIB), 1000, ErrorKind::Storage, "no room"),
    ];
    for (disk_bytes, capacity, len, kind, cause) in cases {
        let mut rig = Rig::new(2 * MIB, disk_bytes);
        rig.reserve.hold(capacity.map_or(0, |_| 4 * MIB)).unwrap();
        rig.disk.set_capacity(capacity.map(|bytes| bytes + 4 * MIB));
        let refused =
            (0..).find_map(|key| Some((key, rig.write(0, key, Some(&value_of(key, len))).err()?)));
        let (count, failure) = refused.unwrap();
        assert!(failure.kind == kind && failure.message.contains(cause), "{failure}");
        (0..count).filter(|key| key % 4 > 0).for_each(|key| rig.write(0, key, None).unwrap());
        rig.now_ns += 1_000_000_000;
        rig.settle();
        (count..count + count / 2)
            .for_each(|key| rig.write(0, key, Some(&value_of(key, len))).unwrap());
        (0..count)
            .step_by(4)
            .for_each(|key| assert_eq!(rig.get(0, key).unwrap().0, Some(value_of(key, len))));
    }
}

#[test]
fn compaction_that_frees_nothing_leaves_the_reserve_enough_for_a_snapshot() {
    let mut rig = Rig::new(4 * MIB, 64 * MIB);
    rig.reserve.hold(5 * MIB).unwrap();
    rig.fill(0, 40_000);
    rig.settle();
    // A damaged value keeps each segment alive.
    for name in rig.disk.list().unwrap().iter().filter(|name| name.starts_with("segment-")) {
        rig.disk.open(name).unwrap().write(1000, &[0xff; 20_000]).unwrap();
    }
    rig.disk.set_capacity(Some(rig.disk.used()));
    (0..40_000).filter(|key| key % 4 > 0).for_each(|key| rig.write(0, key, None).unwrap());
    for _ in 0..50 {
        rig.now_ns += 1_000_000_000;
        rig.settle();
    }
    assert!(
        (rig.memory.resident()..5 * MIB).contains(&rig.reserve.bytes()),
        "{}",
        rig.reserve.bytes()
    );
}

#[test]
fn the_segments_of_a_dropped_table_and_of_a_removed_tenant_are_freed() {
    let mut rig = Rig::new(MIB, 64 * MIB);
    (0..2).for_each(|tenant| rig.fill(tenant, 1000));
    rig.stores.pop();
    rig.stores[0].load_drop(b"t", splinter_wire::Version(1 << 40));
    rig.settle();
    assert_eq!((rig.memory.used(), rig.memory.resident(), rig.disk.used()), (0, 0, 0));
}

#[test]
fn only_its_damaged_values_keep_a_segment_from_being_compacted() {
    let mut rig = Rig::new(MIB, 8 * MIB);
    rig.fill(0, 4000);
    rig.settle();
    rig.disk.open("segment-0000000001").unwrap().write(1000, &[0xff; 3000]).unwrap();
    let damaged = Vec::from_iter((0..4000).filter(|&key| rig.get(0, key).is_err()));
    let is_kept = |key: &u64| key.is_multiple_of(8) && !damaged.contains(key);
    (0..4000).filter(|key| !is_kept(key)).for_each(|key| rig.write(0, key, None).unwrap());
    // With a lower limit, all garbage is worth freeing.
    rig.spill.set_limits(MIB, MIB / 2);
    rig.settle();
    assert!(!damaged.is_empty() && rig.disk.open("segment-0000000001").is_err());
    rig.misses(0, (0..4000).filter(is_kept));
}

#[test]
fn a_large_write_gets_room_beside_small_ones_that_take_all_that_is_freed() {
    let mut rig = Rig::new(8 * MIB, 256 * MIB);
    let mut keys = 0..;
    let has_room = (0..50).any(|_| {
        while rig.spill.admit(1100).is_ok() {
            rig.write(1, keys.next().unwrap(), Some(&[0; 1000])).unwrap();
        }
        let has_room = rig.spill.admit(4 << 20).is_ok();
        rig.step();
        has_room || rig.spill.admit(4 << 20).is_ok()
    });
    assert!(has_room);
}

#[test]
fn what_a_store_would_keep_in_memory_is_known_before_it_spills() {
    let mut rig = Rig::new(64 * MIB, 64 * MIB);
    (0..20_000).for_each(|key| {
        rig.write(0, key, Some(&value_of(key, 10 + key as usize % 2 * 990))).unwrap()
    });
    let (estimate, exact) = (rig.stores[0].unspillable_bytes(&pin()), rig.memory.unspillable());
    assert!(estimate.abs_diff(exact) < rig.memory.used() / 8, "{estimate} and {exact}");
}
