//! A worker's part of a snapshot, or of a copy for a standby: encoding the tenants' records, a bounded slice at a time.
//!
//! A thread of its own would take a busy worker's core for milliseconds at a stretch.

use std::sync::{Arc, Weak};

use crossbeam_channel::{Receiver, Sender};
use splinter_log::BLOCK_HEADER_BYTES;
use splinter_log::entry::{self, Records, Stub, Stubs};
use splinter_store::{Segments, Store, Walk, Whole, stored};
use splinter_txn::{NEVER, Record, RecordRef};
use splinter_wire::{Failure, Items, Version};

use super::Journal;
use crate::mail::Mail;
use crate::node::Node;
use crate::tenant::Tenant;

/// A slice ends with the record that takes it past this size.
const SLICE_BYTES: usize = 256 << 10;

/// How many blocks may wait for their reader.
const BLOCKS_MAX: usize = 16;

/// Records after room for a block's header, with a version up to which the log had been cut before
/// any of them was read. None follows the last.
type Batch = Result<Option<(Version, Vec<u8>)>, Failure>;

/// What a scan is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// A value that is on the disk is only pointed to.
    Snapshot,
    /// It is read, and the scan fails if it cannot be.
    Copy,
}

/// What a scan gives. Dropping it ends the scan.
pub(crate) struct Scanned {
    blocks: Receiver<Batch>,
    _wanted: Arc<()>,
}

impl Scanned {
    /// Nothing, if the scan has yet to get that far.
    pub(crate) fn next(&self) -> Option<Batch> {
        self.blocks.try_recv().ok()
    }
}

/// A walk over every table that the tenants had once it had begun.
pub(crate) struct Scan {
    node: Weak<Node>,
    journal: Arc<Journal>,
    spill: Arc<splinter_store::Spill>,
    purpose: Purpose,
    blocks: Sender<Batch>,
    /// Lives for as long as the scan is wanted.
    wanted: Weak<()>,
    /// Wakes the reader.
    wake: fn(&Node),
    /// The version that goes with the block.
    read_after: Version,
    block: Vec<u8>,
    block_bytes: usize,
    tenants: Vec<Arc<Tenant>>,
    /// The place in the last of those tenants.
    walk: Option<Walk>,
    /// What the last segment had beyond a slice, and where the next one begins.
    left_over: Vec<Record>,
    next: Option<u64>,
    /// A slice that waits for the disk.
    reading: Vec<Whole>,
}

/// A record that is on the disk, as a snapshot has it.
fn stub<'a>(record: RecordRef<'a>, segments: &Segments) -> Option<Stub<'a>> {
    let place = record.place()?;
    segments.note_named(&place.file);
    Some(Stub {
        version: record.version().0,
        key: record.key(),
        expiry_ms: Some(record.expiry_ms()).filter(|&expiry_ms| expiry_ms != NEVER),
        segment: place.file.number,
        offset: place.offset.into(),
        len: record.value_len() as u64,
        checksum: place.checksum.into(),
    })
}

impl Purpose {
    /// How many of the records make a slice.
    fn slice_len<'a>(self, records: impl Iterator<Item = RecordRef<'a>>) -> usize {
        let mut bytes = 0;
        let fits = |record: &RecordRef<'_>| {
            let size = if self == Self::Copy { record.plain_size() } else { record.size() };
            bytes += size;
            bytes - size < SLICE_BYTES
        };
        records.take_while(fits).count()
    }

    /// Encodes a slice of a table, or else begins to read it from the disk and gives that.
    fn put(
        self,
        (store, table, slice): (&Store, &[u8], &[RecordRef<'_>]),
        segments: &Segments,
        block: &mut Vec<u8>,
    ) -> Vec<Whole> {
        if self == Self::Copy && slice.iter().any(|record| record.is_stub()) {
            return slice.iter().map(|record| store.begin_reading(record.hold())).collect();
        }
        let is_whole = |record: &RecordRef<'_>| self == Self::Copy || record.place().is_none();
        let records = Items(slice.iter().copied().filter(is_whole).map(stored));
        entry::put(Version(0), &Records { tenant: store.tenant, table, records }, block);
        if !slice.iter().all(is_whole) {
            let stubs = Items(slice.iter().filter_map(|&record| stub(record, segments)));
            entry::put(Version(0), &Stubs { tenant: store.tenant, table, stubs }, block);
        }
        Vec::new()
    }
}

impl Scan {
    /// Has a worker scan the tenants, and call `wake` after each block.
    pub(crate) fn begin(
        node: &Arc<Node>,
        tenants: Vec<Arc<Tenant>>,
        purpose: Purpose,
        wake: fn(&Node),
    ) -> Scanned {
        let journal = node.journal.clone().expect("only a log is begun with a scan");
        let ((sender, blocks), wanted) = (crossbeam_channel::bounded(BLOCKS_MAX), Arc::new(()));
        let scan = Self {
            node: Arc::downgrade(node),
            block_bytes: SLICE_BYTES.min(journal.ahead_bytes as usize),
            journal,
            spill: node.spill.clone(),
            purpose,
            blocks: sender,
            wanted: Arc::downgrade(&wanted),
            wake,
            read_after: Version(0),
            block: vec![0; BLOCK_HEADER_BYTES],
            tenants,
            walk: None,
            left_over: Vec::new(),
            next: None,
            reading: Vec::new(),
        };
        node.workers()[0].mailbox.send(Mail::Scan(Box::new(scan)));
        Scanned { blocks, _wanted: wanted }
    }

    /// Whether the reader or the disk has yet to catch up.
    pub(crate) fn must_wait(&self) -> bool {
        (self.blocks.is_full() || !self.reading.iter().rev().all(Whole::is_ready))
            && self.wanted.strong_count() > 0
    }

    /// Does one slice, and tells whether there are more.
    pub(crate) fn step(&mut self) -> bool {
        if self.wanted.strong_count() == 0 {
            return false;
        }
        let batch = if !self.tenants.is_empty() && self.block.len() < self.block_bytes {
            let Err(failure) = self.encode() else { return true };
            Err(failure)
        } else {
            Ok((self.block.len() > BLOCK_HEADER_BYTES).then(|| {
                let mut fresh = Vec::with_capacity(2 * self.block_bytes);
                fresh.resize(BLOCK_HEADER_BYTES, 0);
                (self.read_after, std::mem::replace(&mut self.block, fresh))
            }))
        };
        let has_block = matches!(batch, Ok(Some(_)));
        // It is refused only if the scan has been given up.
        let is_taken = self.blocks.try_send(batch).is_ok();
        self.node.upgrade().inspect(|node| (self.wake)(node));
        is_taken && has_block
    }

    fn encode(&mut self) -> Result<(), Failure> {
        let (tenant, guard) = (self.tenants.last().expect("one is left"), crossbeam_epoch::pin());
        let walk = self.walk.get_or_insert_with(|| tenant.store.walk(&guard));
        let Some((name, table, cursor)) = walk.place() else {
            (self.walk, _) = (None, self.tenants.pop());
            return Ok(());
        };
        if self.left_over.is_empty() && self.reading.is_empty() {
            if self.block.len() == BLOCK_HEADER_BYTES {
                self.read_after = Version(self.journal.tail().end().version);
            }
            // A standby may have been sent the drop already.
            if tenant.store.has_dropped(table, &guard) {
                walk.advance(None);
                return Ok(());
            }
        }
        let (purpose, segments) = (self.purpose, &self.spill.segments);
        let mut put = |slice: &[RecordRef<'_>]| {
            purpose.put((&tenant.store, name, slice), segments, &mut self.block)
        };
        self.reading = if !self.reading.is_empty() {
            let records = self.reading.iter().map(Whole::record).collect::<Result<Vec<_>, _>>();
            put(&records.map_err(|why| {
                let place = format!("the table \"{}\" of {:?}", name.escape_ascii(), tenant.name);
                Failure::new(why.kind, format!("in {place}, {why}"))
            })?)
        } else if self.left_over.is_empty() {
            let records;
            (records, self.next) = table.segment_records(cursor, &guard);
            let (slice, rest) = records.split_at(purpose.slice_len(records.iter().copied()));
            self.left_over.extend(rest.iter().map(|record| record.hold()));
            put(slice)
        } else {
            let len = purpose.slice_len(self.left_over.iter().rev().map(Record::get));
            let slice = self.left_over.split_off(self.left_over.len() - len);
            put(&slice.iter().map(Record::get).collect::<Vec<_>>())
        };
        if self.left_over.is_empty() && self.reading.is_empty() {
            walk.advance(self.next);
        }
        Ok(())
    }
}
