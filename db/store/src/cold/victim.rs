//! Finding the live records of a segment that is to be emptied.
//!
//! The segment is read from its start. Past a damaged block its records are found by their stubs instead,
//! so that only the damaged values keep it alive.

use std::sync::Arc;

use splinter_log::entry::{self, Records, Stored, TenantId};
use splinter_log::segment::{Reader, Run};
use splinter_log::{BLOCK_HEADER_BYTES, Disk, Error};
use splinter_txn::{Record, RecordRef, SegmentFile};
use splinter_wire::{Items, Version};

use super::fetch::read_whole;
use crate::context::Stores;
use crate::store::Store;
use crate::sync::epoch;
use crate::walk::{Walk, stored};

/// A search reads about this much in one step.
const SEARCH_BYTES: usize = 1 << 20;

pub(super) struct Victim {
    pub(super) file: Arc<SegmentFile>,
    way: Way,
}

enum Way {
    Reading(Reader),
    /// The tenants that are left, and the place in the last of them.
    Searching(Vec<TenantId>, Option<Walk>),
}

fn put<'a>(
    store: &Store,
    table: &[u8],
    records: impl Iterator<Item = Stored<'a>> + Clone,
    block: &mut Vec<u8>,
) {
    if records.clone().next().is_some() {
        entry::put(
            Version(0),
            &Records { tenant: store.tenant, table, records: Items(records) },
            block,
        );
    }
}

impl Way {
    fn after_damage(error: &Error, stores: &dyn Stores) -> Self {
        tracing::warn!("saving what is left of a segment: {error}");
        let mut tenants = Vec::new();
        stores.each(&mut |store| tenants.push(store.tenant));
        Self::Searching(tenants, None)
    }
}

impl Victim {
    pub(super) fn new(file: Arc<SegmentFile>, disk: &dyn Disk, stores: &dyn Stores) -> Self {
        let reader = Reader::open(disk, file.number);
        Self {
            file,
            way: reader.map_or_else(|error| Way::after_damage(&error, stores), Way::Reading),
        }
    }

    pub(super) fn is_damaged(&self) -> bool {
        matches!(self.way, Way::Searching(..))
    }

    /// Whether a record's value is in this segment, and is one that a block has at this version and checksum.
    pub(super) fn holds(&self, record: RecordRef<'_>, version: u64, checksum: u32) -> bool {
        let place = record.place().filter(|it| Arc::ptr_eq(&it.file, &self.file));
        place.is_some_and(|it| it.checksum == checksum) && record.version().0 == version
    }

    /// Some more of its live records, after room for a block's header. There are none at the end.
    pub(super) fn next_block(&mut self, stores: &dyn Stores) -> Option<Vec<u8>> {
        let (mut block, mut entries) = (vec![0; BLOCK_HEADER_BYTES], Vec::new());
        match &mut self.way {
            Way::Reading(reader) => match reader.next_runs(&mut entries) {
                Ok(runs) => runs?.iter().for_each(|run| {
                    stores.with(run.tenant, &mut |store| {
                        put_live(store, run, &self.file, &mut block)
                    });
                }),
                Err(error) => self.way = Way::after_damage(&error, stores),
            },
            Way::Searching(tenants, walk) => {
                let mut goes_on = false;
                stores.with(*tenants.last()?, &mut |store| {
                    goes_on = search(store, walk, &self.file, &mut block)
                });
                if !goes_on {
                    (*walk, _) = (None, tenants.pop());
                }
            }
        }
        Some(block)
    }
}

fn put_live(store: &Store, run: &Run<'_>, file: &Arc<SegmentFile>, block: &mut Vec<u8>) {
    let guard = &epoch::pin();
    let live = run.records.iter().filter(|(stored, _, offset)| {
        let place = store.export(run.table, stored.row.key, guard).and_then(RecordRef::place);
        place.is_some_and(|it| Arc::ptr_eq(&it.file, file) && it.offset == *offset)
    });
    put(store, run.table, Vec::from_iter(live.map(|it| it.0)).into_iter(), block);
}

/// Adds the readable records that are next in a walk and point into the file. Tells whether there is more.
fn search(
    store: &Store,
    walk: &mut Option<Walk>,
    file: &Arc<SegmentFile>,
    block: &mut Vec<u8>,
) -> bool {
    let guard = epoch::pin();
    let walk = walk.get_or_insert_with(|| store.walk(&guard));
    let Some((name, table, cursor)) = walk.place() else { return false };
    let (mut records, end) = table.segment_records(cursor, &guard);
    records.retain(|it| {
        table.dropped_at().is_none() && it.place().is_some_and(|it| Arc::ptr_eq(&it.file, file))
    });
    let mut records = Vec::from_iter(records.into_iter().map(RecordRef::hold));
    drop(guard);
    let (mut wholes, mut bytes) = (Vec::new(), 0);
    while let Some(record) = records.pop_if(|_| bytes < SEARCH_BYTES) {
        let whole =
            if record.get().is_stub() { read_whole(record.get()).ok() } else { Some(record) };
        wholes.extend(whole.inspect(|it| bytes += it.get().size()));
    }
    put(store, name, wholes.iter().map(Record::get).map(stored), block);
    // Those that have been moved by the next step are not met again.
    if records.is_empty() {
        walk.advance(end);
    }
    true
}
