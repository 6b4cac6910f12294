//! A worker's part of a snapshot: encoding the tenants' records, a bounded slice at a time.
//!
//! A thread of its own would take a busy worker's core for milliseconds at a stretch.

use std::sync::{Arc, Weak};

use crossbeam_channel::Sender;
use splinter_log::BLOCK_HEADER_BYTES;
use splinter_log::entry::{self, Records, Row, Stored};
use splinter_txn::{NEVER, Record, RecordRef};
use splinter_wire::{Items, Version};

use super::Journal;
use crate::tenant::Tenant;
use splinter_store::Walk;

/// A slice ends with the record that takes it past this size.
const SLICE_BYTES: usize = 256 << 10;

/// A walk over every table that the tenants had once the snapshot's log had begun.
pub(crate) struct Scan {
    journal: Arc<Journal>,
    /// Takes each full block, and `None` after the last.
    blocks: Sender<Option<Vec<u8>>>,
    /// Lives for as long as the snapshot is wanted.
    wanted: Weak<()>,
    block: Vec<u8>,
    block_bytes: usize,
    tenants: Vec<Arc<Tenant>>,
    /// The place in the last of those tenants.
    walk: Option<Walk>,
    /// What the last segment had beyond a slice, and where the next one begins.
    left_over: Vec<Record>,
    next: Option<u64>,
}

pub(crate) fn stored(record: RecordRef<'_>) -> Stored<'_> {
    let expiry_ms = Some(record.expiry_ms()).filter(|&expiry_ms| expiry_ms != NEVER);
    let row = Row { key: record.key(), value: Some(record.value()), expiry_ms };
    Stored { version: record.version().0, row }
}

/// How many of the records make a slice.
fn slice_len<'a>(records: impl Iterator<Item = RecordRef<'a>>) -> usize {
    let mut bytes = 0;
    let fits = |record: &RecordRef<'_>| {
        bytes += record.size();
        bytes - record.size() < SLICE_BYTES
    };
    records.take_while(fits).count()
}

impl Scan {
    pub(super) fn new(
        journal: Arc<Journal>,
        tenants: Vec<Arc<Tenant>>,
        (blocks, wanted): (Sender<Option<Vec<u8>>>, Weak<()>),
    ) -> Self {
        let (block, left_over) = (vec![0; BLOCK_HEADER_BYTES], Vec::new());
        let block_bytes = SLICE_BYTES.min(journal.ahead_bytes as usize);
        Self {
            journal,
            blocks,
            wanted,
            block,
            block_bytes,
            tenants,
            walk: None,
            left_over,
            next: None,
        }
    }

    /// Whether the disk has yet to catch up.
    pub(crate) fn must_wait(&self) -> bool {
        self.blocks.is_full() && self.wanted.strong_count() > 0
    }

    /// Does one slice, and tells whether there are more.
    pub(crate) fn step(&mut self) -> bool {
        let has_block = self.block.len() > BLOCK_HEADER_BYTES;
        if !self.tenants.is_empty() && self.block.len() < self.block_bytes {
            self.encode();
            return true;
        }
        let block = has_block.then(|| {
            let mut fresh = Vec::with_capacity(2 * self.block_bytes);
            fresh.resize(BLOCK_HEADER_BYTES, 0);
            std::mem::replace(&mut self.block, fresh)
        });
        // It is refused only if the snapshot has been given up.
        let is_taken = self.blocks.try_send(block).is_ok();
        self.journal.snapshotter.unpark();
        is_taken && has_block
    }

    fn encode(&mut self) {
        let (tenant, guard) = (self.tenants.last().expect("one is left"), crossbeam_epoch::pin());
        let walk = self.walk.get_or_insert_with(|| tenant.store.walk(&guard));
        let Some((name, table, cursor)) = walk.place() else {
            (self.walk, _) = (None, self.tenants.pop());
            return;
        };
        let mut put = |slice: &[RecordRef<'_>]| {
            let records = Items(slice.iter().copied().map(stored));
            let entry = Records { tenant: tenant.id(), table: name, records };
            entry::put(Version(0), &entry, &mut self.block);
        };
        if self.left_over.is_empty() {
            let records;
            (records, self.next) = table.segment_records(cursor, &guard);
            let (slice, rest) = records.split_at(slice_len(records.iter().copied()));
            put(slice);
            self.left_over.extend(rest.iter().map(|record| record.hold()));
        } else {
            let len = slice_len(self.left_over.iter().rev().map(Record::get));
            let slice = self.left_over.split_off(self.left_over.len() - len);
            put(&slice.iter().map(Record::get).collect::<Vec<_>>());
        }
        if self.left_over.is_empty() {
            walk.advance(self.next);
        }
    }
}
