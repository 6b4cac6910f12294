//! Finding a store's cold records, by a clock.
//!
//! The hand goes round the store while memory is short. It marks each slot as idle, and takes the records
//! whose slots are idle still. A lookup's quick way does not match an idle slot, and its slow way takes
//! the mark off. So a reader writes once in a round at most, and a store that does not spill has no marks.

use splinter_log::BLOCK_HEADER_BYTES;
use splinter_log::entry::{self, Records};
use splinter_txn::{Record, RecordRef, prefetch};
use splinter_wire::{Items, Version};

use super::residence::spillable_bytes;
use crate::bucket::Bucket;
use crate::store::Store;
use crate::sync::epoch;
use crate::table::Table;
use crate::walk::{Walk, stored};

/// A tenant that has not had a round for so long gets one, however little memory it takes.
const OVERDUE_NS: u64 = 30_000_000_000;

/// After a round that found little, a hand rests this long for each slot beyond so many to a record.
const REST_NS_PER_SLOT: u64 = 200;
const SLOTS_PER_EVICTION: u64 = 64;

/// A batch ends after this many slots, whatever it has.
const SLOTS_MAX: u64 = 1 << 15;

/// What a record takes in a segment at most, beside its key and its value.
const ROW_BYTES: u64 = 32;

#[derive(Default)]
pub(super) struct Hand {
    walk: Option<Walk>,
    /// When its last round ended, and until when it rests.
    round_ns: u64,
    rest_ns: u64,
    /// What this round has passed, and taken.
    slots: u64,
    evictions: u64,
}

/// The records that one step evicts.
pub(super) struct Batch {
    /// Those that must be written first, after room for a block's header.
    pub(super) block: Vec<u8>,
    /// The memory that is still wanted.
    pub(super) wanted_bytes: u64,
    /// The block is full at this size, and the disk has room for this much.
    pub(super) full_bytes: u64,
    pub(super) room_bytes: u64,
    /// Some were passed over for lack of that room.
    pub(super) lacks_room: bool,
    pub(super) slots: u64,
}

impl Batch {
    pub(super) fn new(wanted_bytes: u64, full_bytes: u64, room_bytes: u64) -> Self {
        let block = vec![0; BLOCK_HEADER_BYTES];
        Self { block, wanted_bytes, full_bytes, room_bytes, lacks_room: false, slots: 0 }
    }

    pub(super) fn is_full(&self) -> bool {
        self.wanted_bytes == 0
            || self.block.len() as u64 >= self.full_bytes
            || self.slots >= SLOTS_MAX
    }
}

impl Store {
    /// Whether its hand is overdue, and how much memory it could free. Nothing, if that rests.
    pub(super) fn eviction_rank(&self, now_ns: u64, is_urgent: bool) -> Option<(bool, u64)> {
        let (hand, bytes) = (self.cold.hand.lock(), self.quota.spillable());
        (bytes > 0 && (is_urgent || now_ns >= hand.rest_ns))
            .then_some((now_ns >= hand.round_ns + OVERDUE_NS, bytes))
    }

    /// Moves the hand on until the batch is full, or to the end of its round.
    pub(super) fn advance_hand(&self, batch: &mut Batch, now_ns: u64, retired: &mut Vec<Record>) {
        let (hand, guard) = (&mut *self.cold.hand.lock(), &epoch::pin());
        let walk = hand.walk.get_or_insert_with(|| self.walk(guard));
        while let Some((name, table, cursor)) = walk.place() {
            if batch.is_full() {
                return;
            }
            let segment = table.settled_segment(cursor, guard);
            let idle = segment.buckets().iter().flat_map(Bucket::idle_records);
            let mut idle = Vec::from_iter(idle.inspect(|it| prefetch(it.address() as *const u8)));
            idle.retain(|&record| spillable_bytes(record) > 0 && table.dropped_at().is_none());
            let taken = self.take_idle((name, table), &idle, batch, retired);
            hand.evictions += taken as u64;
            if taken < idle.len() {
                return;
            }
            let slots = segment.buckets().iter().map(Bucket::mark_idle).sum::<u64>() + 1;
            (hand.slots, batch.slots) = (hand.slots + slots, batch.slots + slots);
            walk.advance(segment.end(cursor));
        }
        let wasted = hand.slots.saturating_sub(hand.evictions * SLOTS_PER_EVICTION);
        *hand = Hand {
            round_ns: now_ns,
            rest_ns: now_ns + wasted * REST_NS_PER_SLOT,
            ..Hand::default()
        };
    }

    /// Adds idle records to the batch, or evicts them at once if they are on the disk already. Returns how
    /// many it has dealt with.
    fn take_idle(
        &self,
        (name, table): (&[u8], &Table),
        idle: &[RecordRef<'_>],
        batch: &mut Batch,
        retired: &mut Vec<Record>,
    ) -> usize {
        let (mut rows, guard) = (Vec::new(), &epoch::pin());
        let mut block_bytes = (batch.block.len() + name.len()) as u64 + 2 * ROW_BYTES;
        let taken = idle.iter().take_while(|record| {
            if batch.wanted_bytes == 0 || (block_bytes >= batch.full_bytes && !rows.is_empty()) {
                return false;
            }
            let row_bytes = (record.key().len() + record.value_len()) as u64 + ROW_BYTES;
            if let Some(place) = record.place() {
                let still_idle = |current: RecordRef<'_>, is_idle: bool| {
                    (is_idle && current.address() == record.address())
                        .then(|| current.stub(place.clone()))
                };
                self.exchange((table, record.key()), still_idle, retired, guard);
            } else if block_bytes + row_bytes <= batch.room_bytes {
                block_bytes += row_bytes;
                rows.push(stored(**record));
            } else {
                batch.lacks_room = true;
                return true;
            }
            batch.wanted_bytes = batch.wanted_bytes.saturating_sub(spillable_bytes(**record));
            true
        });
        let taken = taken.count();
        if !rows.is_empty() {
            let records = Items(rows.iter().copied());
            entry::put(
                Version(0),
                &Records { tenant: self.tenant, table: name, records },
                &mut batch.block,
            );
        }
        taken
    }
}
