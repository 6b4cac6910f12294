//! A worker's part of a snapshot, or of a copy for a standby: encoding the tenants' records, a bounded slice at a time.
//!
//! A thread of its own would take a busy worker's core for milliseconds at a stretch.

use std::sync::{Arc, Weak};

use crossbeam_channel::{Receiver, Sender};
use splinter_log::BLOCK_HEADER_BYTES;
use splinter_log::entry::{self, Records, Row, Stored};
use splinter_txn::{NEVER, Record, RecordRef};
use splinter_wire::{Items, Version};

use super::Journal;
use crate::mail::Mail;
use crate::node::Node;
use crate::tenant::Tenant;
use splinter_store::Walk;

/// A slice ends with the record that takes it past this size.
const SLICE_BYTES: usize = 256 << 10;

/// How many blocks may wait for their reader.
const BLOCKS_MAX: usize = 16;

/// Records after room for a block's header, with a version up to which the log had been cut before
/// any of them was read. None follows the last.
type Batch = Option<(Version, Vec<u8>)>;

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
    /// Has a worker scan the tenants, and call `wake` after each block.
    pub(crate) fn begin(node: &Arc<Node>, tenants: Vec<Arc<Tenant>>, wake: fn(&Node)) -> Scanned {
        let journal = node.journal.clone().expect("only a log is begun with a scan");
        let ((sender, blocks), wanted) = (crossbeam_channel::bounded(BLOCKS_MAX), Arc::new(()));
        let scan = Self {
            node: Arc::downgrade(node),
            block_bytes: SLICE_BYTES.min(journal.ahead_bytes as usize),
            journal,
            blocks: sender,
            wanted: Arc::downgrade(&wanted),
            wake,
            read_after: Version(0),
            block: vec![0; BLOCK_HEADER_BYTES],
            tenants,
            walk: None,
            left_over: Vec::new(),
            next: None,
        };
        node.workers()[0].mailbox.send(Mail::Scan(Box::new(scan)));
        Scanned { blocks, _wanted: wanted }
    }

    /// Whether the reader has yet to catch up.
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
            (self.read_after, std::mem::replace(&mut self.block, fresh))
        });
        // It is refused only if the scan has been given up.
        let is_taken = self.blocks.try_send(block).is_ok();
        self.node.upgrade().inspect(|node| (self.wake)(node));
        is_taken && has_block
    }

    fn encode(&mut self) {
        let (tenant, guard) = (self.tenants.last().expect("one is left"), crossbeam_epoch::pin());
        let walk = self.walk.get_or_insert_with(|| tenant.store.walk(&guard));
        let Some((name, table, cursor)) = walk.place() else {
            (self.walk, _) = (None, self.tenants.pop());
            return;
        };
        if self.left_over.is_empty() {
            if self.block.len() == BLOCK_HEADER_BYTES {
                self.read_after = Version(self.journal.tail().end().version);
            }
            // A standby may have been sent the drop already.
            if tenant.store.has_dropped(table, &guard) {
                return walk.advance(None);
            }
        }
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
