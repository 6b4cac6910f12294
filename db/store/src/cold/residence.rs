//! Counting where records are, and changing one's form.

use std::sync::atomic::Ordering::SeqCst;

use splinter_log::segment::VALUE_BYTES_END;
use splinter_txn::{Record, RecordRef};

use crate::store::Store;
use crate::sync::epoch::{self, Guard};
use crate::table::Table;

/// A shorter value stays in memory, since its stub would save next to nothing.
const VALUE_BYTES_MIN: usize = 64;

#[inline]
fn may_spill(record: RecordRef<'_>) -> bool {
    (VALUE_BYTES_MIN..VALUE_BYTES_END as usize).contains(&record.value_len())
}

/// The memory that a record's stub would save, if it can become one.
#[inline]
pub(super) fn spillable_bytes(record: RecordRef<'_>) -> u64 {
    if may_spill(record) { (record.size() - record.stub_size()) as u64 } else { 0 }
}

/// A change in where a store's records are.
#[derive(Clone, Copy, Default)]
pub(crate) struct Residence {
    /// What they count against the quota beyond the memory that they take.
    pub(crate) saved_bytes: i64,
    /// The memory that would be freed if all values left it.
    pub(crate) spillable_bytes: i64,
    /// The keys and values that are on the disk.
    pub(crate) disk_bytes: i64,
}

impl Residence {
    /// Counts a slot's change of record, here and in their segments.
    #[inline]
    pub(crate) fn replace(&mut self, old: Option<RecordRef<'_>>, new: Option<RecordRef<'_>>) {
        // In this order, so that a segment which both point into never looks dead.
        new.into_iter().for_each(|new| self.count(new, 1));
        old.into_iter().for_each(|old| self.count(old, -1));
    }

    #[inline]
    fn count(&mut self, record: RecordRef<'_>, sign: i64) {
        self.spillable_bytes += sign * spillable_bytes(record) as i64;
        if let Some(place) = record.place() {
            let bytes = sign * (record.key().len() + record.value_len()) as i64;
            place.file.live_bytes.fetch_add(bytes as u64, SeqCst);
            self.disk_bytes += bytes;
            self.saved_bytes += sign * (record.plain_size() as i64 - record.size() as i64);
        }
    }
}

impl Store {
    /// About how much memory it would take with all its values on the disk. The first records of a table
    /// in the order of their hashes stand for the rest.
    pub fn unspillable_bytes(&self, guard: &Guard) -> u64 {
        let spillable = self.tables(guard).map(|(_, table)| {
            let (records, _) = table.segment_records(0, guard);
            let saved = records
                .iter()
                .filter(|it| may_spill(**it))
                .map(|it| it.plain_size() - it.stub_size());
            (saved.sum::<usize>() / records.len().max(1) * table.len(guard)) as u64
        });
        self.quota.used().saturating_sub(spillable.sum())
    }

    /// Gives a key's record another form, if `change` makes one of it. That is told whether the record
    /// is idle. Returns the memory that this has freed.
    pub(crate) fn exchange(
        &self,
        (table, key): (&Table, &[u8]),
        change: impl FnOnce(RecordRef<'_>, bool) -> Option<Record>,
        retired: &mut Vec<Record>,
        guard: &Guard,
    ) -> Option<i64> {
        let hash = self.hasher.hash(key);
        let mut latch = loop {
            match table.bucket(hash, guard).latch() {
                Some(latch) => break latch,
                None if table.is_closed() => return None,
                // It is now spinning until the table has grown, which loom must be told.
                #[cfg(loom)]
                None => loom::thread::yield_now(),
                #[cfg(not(loom))]
                None => {}
            }
        };
        let place = latch.locate(hash, key);
        let old = latch.found_at(place).record()?;
        let (new, mut residence) = (change(old, place.is_idle())?, Residence::default());
        residence.replace(Some(old), Some(new.get()));
        // SAFETY: the bucket is latched, and gets the record next.
        self.quota.insist(unsafe { table.set_in_index(key, Some(new.get()), old.version()) });
        // SAFETY: the latch has just located the key.
        retired.push(unsafe { latch.exchange_at(place, new) });
        self.quota.shift(residence);
        Some(residence.saved_bytes)
    }
}

impl Drop for Store {
    /// Its tables may be freed much later, and its segments need not wait for that.
    fn drop(&mut self) {
        if self.quota.on_disk() == 0 {
            return;
        }
        let guard = &epoch::pin();
        let map = self.tables.current(guard);
        let segments = map.by_name.values().chain(&map.dropping).flat_map(|it| it.segments(guard));
        for record in segments.flat_map(|segment| segment.records()) {
            Residence::default().replace(Some(record), None);
        }
    }
}
