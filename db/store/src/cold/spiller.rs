//! The spiller: the step machine that evicts cold values, and compacts the segments.
//!
//! Both append a block to the active segment, sync it, and only then point records at it.

use std::cmp::Reverse;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use splinter_log::entry::Stored;
use splinter_log::segment::{self, Run};
use splinter_log::{BLOCK_HEADER_BYTES, Name, Reserve, Writer, is_out_of_space};
use splinter_txn::{Place, Record, RecordRef, SegmentFile};
use splinter_wire::{ErrorKind, Failure};

use super::Spill;
use super::hand::Batch;
use super::segments::Usage;
use super::victim::Victim;
use crate::context::{Context, Stores};
use crate::sync::epoch;

/// A block is full at this size. Neither it nor a segment is more than a part of the limit on the disk.
const BLOCK_BYTES: u64 = 1 << 20;
const LIMIT_PART: u64 = 16;

/// Between these sizes a segment is full at a part of all of them, so that there are few files.
const SEGMENT_BYTES_MIN: u64 = 4 << 20;
const SEGMENT_BYTES_MAX: u64 = 1 << 30;
const SEGMENT_PART: u64 = 32;

/// How soon an idle spiller looks again, and how soon it writes again after an error.
const IDLE_NS: u64 = 100_000_000;

/// How long a segment is left alone that compaction has not emptied, or has found damaged.
const RECOMPACT_NS: u64 = 1_000_000_000;
const DAMAGED_NS: u64 = 600_000_000_000;

/// How long memory is kept free for a writer that has waited for it.
const PROMISE_NS: u64 = 100_000_000;

/// How long writers wait for compaction and a snapshot to make room on the disk.
const PATIENCE_NS: u64 = 5_000_000_000;

/// What a step is given.
#[derive(Clone, Copy)]
pub struct Surroundings<'a> {
    /// The server's stores.
    pub stores: &'a dyn Stores,
    /// The time.
    pub now_ns: u64,
    /// Room that lets one segment be compacted on a full disk. There is none during recovery, when no
    /// snapshot can be taken either.
    pub reserve: Option<&'a Reserve>,
    /// How much of that must be left for a snapshot, without which no compacted segment is freed.
    pub snapshot_bytes: u64,
    /// The log has found the disk full.
    pub is_disk_full: bool,
}

/// Evicts and compacts, a block at a time.
pub struct Spiller {
    spill: Arc<Spill>,
    context: Context<()>,
    salt: u64,
    active: Option<(Writer, Arc<SegmentFile>)>,
    victim: Option<Victim>,
    /// Nothing else will free any room, so compacting that may use the reserve.
    is_last_resort: bool,
    /// Until when the memory that a writer has waited for stays promised.
    promised_ns: u64,
    is_evicting: bool,
    /// The size of the segments at the last step.
    all_bytes: u64,
    /// The error of the last write, unless that succeeded, and when to write again.
    failure: Option<(io::Error, u64)>,
    /// Since when no record could be written.
    blocked_ns: Option<u64>,
}

impl Spiller {
    /// One whose segments have this salt.
    pub fn new(spill: Arc<Spill>, salt: u64) -> Self {
        let (active, victim, failure, blocked_ns) = Default::default();
        let context = Context::new(());
        Self {
            spill,
            context,
            salt,
            active,
            victim,
            is_last_resort: false,
            promised_ns: 0,
            is_evicting: false,
            all_bytes: 0,
            failure,
            blocked_ns,
        }
    }

    /// Writes up to two blocks. Returns when to step it again, even if nobody wakes it.
    pub fn step(&mut self, around: &Surroundings<'_>) -> u64 {
        let spill = self.spill.clone();
        if self.active.as_ref().is_some_and(|(_, file)| file.live_bytes.load(SeqCst) == 0) {
            self.seal();
        }
        spill.segments.remove_dead();
        if spill.segments.usage().all_bytes < self.all_bytes {
            // Some room has been freed, so it is worth trying afresh.
            (self.failure, self.blocked_ns) = (None, None);
        }
        let has_compacted = self.compact(around);
        let has_evicted = self.evict(around);
        let usage = spill.segments.usage();
        self.all_bytes = usage.all_bytes;
        // A snapshot writes about what memory holds.
        let worth_bytes = (spill.memory.resident() / 2).max(self.segment_bytes(usage));
        if usage.dead_bytes >= if self.is_pressed(usage, around) { 1 } else { worth_bytes } {
            spill.wants_snapshot.store(true, SeqCst);
        }
        self.context.reclaim();
        self.context.collect_garbage();
        spill.spiller_stepped.notify(usize::MAX);
        around.now_ns + if has_compacted || has_evicted { 0 } else { IDLE_NS }
    }

    fn limit_bytes(&self) -> u64 {
        self.spill.disk_bytes_max.load(Relaxed)
    }

    fn segment_bytes(&self, usage: Usage) -> u64 {
        let bytes = (usage.all_bytes / SEGMENT_PART).clamp(SEGMENT_BYTES_MIN, SEGMENT_BYTES_MAX);
        bytes.min(self.limit_bytes() / LIMIT_PART)
    }

    /// Whether any room that can be freed on the disk is wanted.
    fn is_pressed(&self, usage: Usage, around: &Surroundings<'_>) -> bool {
        usage.all_bytes > self.limit_bytes() / 16 * 13
            || around.is_disk_full
            || self.blocked_ns.is_some()
    }

    fn may_write(&self, now_ns: u64) -> bool {
        self.failure.as_ref().is_none_or(|(_, retry_ns)| *retry_ns <= now_ns)
    }

    fn seal(&mut self) {
        self.active = None;
        self.spill.segments.seal();
    }

    /// Evicts a batch if memory is short, and tells whether to go on at once.
    fn evict(&mut self, around: &Surroundings<'_>) -> bool {
        let (spill, now_ns) = (self.spill.clone(), around.now_ns);
        let waiting_bytes = spill.wanted_bytes.swap(0, SeqCst);
        if waiting_bytes >= spill.promised_bytes.load(Relaxed) || now_ns >= self.promised_ns {
            spill.promised_bytes.store(waiting_bytes, Relaxed);
            self.promised_ns = now_ns + PROMISE_NS;
        }
        let goal_bytes = spill.watermark(2).saturating_sub(spill.promised_bytes.load(Relaxed));
        let excess_bytes = spill.memory.resident().saturating_sub(goal_bytes);
        self.is_evicting |= waiting_bytes > 0 || spill.is_short_of_memory();
        self.is_evicting &= excess_bytes > 0;
        if !self.is_evicting {
            (self.blocked_ns, *spill.trouble.lock()) = (None, None);
            return false;
        }
        let (usage, limit_bytes) = (spill.segments.usage(), self.limit_bytes());
        let garbage_bytes = usage.all_bytes - usage.dead_bytes - usage.live_bytes;
        if self.victim.is_some() && garbage_bytes > usage.live_bytes + 4 * self.segment_bytes(usage)
        {
            return true;
        }
        // The last eighth is for compaction to copy a segment into.
        let live_room_bytes = (limit_bytes / 4 * 3).saturating_sub(usage.live_bytes);
        let room_bytes = live_room_bytes.min((limit_bytes / 8 * 7).saturating_sub(usage.all_bytes));
        let room_bytes = if self.may_write(now_ns) { room_bytes } else { 0 };
        let mut batch =
            Batch::new(excess_bytes, BLOCK_BYTES.min(limit_bytes / LIMIT_PART), room_bytes);
        let has_moved = self.gather(&mut batch, around, waiting_bytes > 0);
        let has_block = batch.block.len() > BLOCK_HEADER_BYTES;
        // A standby's store may have been replaced meanwhile, by one that has used the version again.
        let evicted =
            |current: RecordRef<'_>, is_idle, (stored, value): (&Stored<'_>, &[u8]), place| {
                let is_same = current.place().is_none()
                    && current.version().0 == stored.version
                    && current.value() == value;
                (is_same && is_idle).then(|| current.stub(place))
            };
        if has_block && self.write(&mut batch.block, None, around, evicted) {
            spill.evicted_bytes.fetch_add(batch.block.len() as u64, Relaxed);
            (self.blocked_ns, *spill.trouble.lock()) = (None, None);
            return true;
        }
        if has_block || batch.lacks_room {
            // Compaction learns only in the next step that room is wanted.
            let is_freeing = self.blocked_ns.is_none()
                || self.victim.is_some()
                || (usage.dead_bytes > 0 && around.reserve.is_some());
            let may_get_room = is_freeing && (has_block || room_bytes < live_room_bytes);
            let blocked_ns = *self.blocked_ns.get_or_insert(now_ns);
            let gives_up = !may_get_room || now_ns >= blocked_ns + PATIENCE_NS;
            *spill.trouble.lock() = gives_up.then(|| self.refusal());
        }
        has_moved && (self.blocked_ns.is_none() || batch.wanted_bytes < excess_bytes && !has_block)
    }

    /// Has the hands of the tenants that take the most memory, and any that are overdue, fill a batch.
    /// Tells whether there were any.
    fn gather(&mut self, batch: &mut Batch, around: &Surroundings<'_>, is_urgent: bool) -> bool {
        let (Surroundings { stores, now_ns, .. }, mut ranks) = (*around, Vec::new());
        stores.each(&mut |store| {
            ranks.extend(
                store.eviction_rank(now_ns, is_urgent).map(|rank| (Reverse(rank), store.tenant)),
            );
        });
        let most = ranks.iter().map(|(Reverse((_, bytes)), _)| *bytes).max().unwrap_or(0);
        ranks.retain(|(Reverse((is_overdue, bytes)), _)| *is_overdue || *bytes >= most - most / 8);
        ranks.sort_unstable();
        for (_, tenant) in &ranks {
            if !batch.is_full() {
                let retired = &mut self.context.retired;
                stores.with(*tenant, &mut |store| store.advance_hand(batch, now_ns, retired));
            }
        }
        !ranks.is_empty()
    }

    fn refusal(&self) -> Failure {
        let (kind, cause) = match &self.failure {
            Some((error, _)) if is_out_of_space(error) => {
                (ErrorKind::Storage, format!("its disk has no room for more data ({error})"))
            }
            Some((error, _)) => {
                (ErrorKind::Storage, format!("it cannot write to its disk ({error})"))
            }
            None => {
                let limit = self.limit_bytes();
                (
                    ErrorKind::Quota,
                    format!("it is at its limit of {limit} bytes on the disk (spill-bytes)"),
                )
            }
        };
        let message = format!(
            "the server's memory is full and {cause}, so nothing was written; writes go on once data is \
             deleted or the operator makes room"
        );
        Failure::new(kind, message)
    }

    /// Appends a block, and gives each of its keys the record that `change` makes of its present one, if
    /// any. Tells whether the block was written.
    fn write(
        &mut self,
        block: &mut [u8],
        reserve: Option<&Reserve>,
        around: &Surroundings<'_>,
        change: impl Fn(RecordRef<'_>, bool, (&Stored<'_>, &[u8]), Place) -> Option<Record>,
    ) -> bool {
        let appended = match reserve {
            Some(reserve) => reserve.spend(block.len() as u64, || self.append(block)),
            None => self.append(block),
        };
        let (file, offset) = match appended {
            Ok(appended) => appended,
            Err(error) => {
                if self.failure.is_none() {
                    tracing::error!(
                        "cannot write a segment in {}: {error}",
                        self.spill.segments.disk.path("")
                    );
                }
                self.failure = Some((error, around.now_ns + IDLE_NS));
                return false;
            }
        };
        self.failure = None;
        let runs =
            segment::runs(&block[BLOCK_HEADER_BYTES..], offset).expect("it was encoded here");
        let records = runs.iter().flat_map(|run| &run.records);
        let bytes =
            records.map(|(stored, value, _)| (stored.row.key.len() + value.len()) as u64).sum();
        self.spill.segments.note_written(file.number, offset + block.len() as u64, bytes);
        self.exchange_all(&runs, around.stores, |current, is_idle, &(stored, value, offset)| {
            let place = Place { file: file.clone(), offset, checksum: segment::checksum(value) };
            change(current, is_idle, (&stored, value), place)
        });
        true
    }

    /// Makes a block durable, and returns where it begins.
    fn append(&mut self, block: &mut [u8]) -> io::Result<(Arc<SegmentFile>, u64)> {
        let full_bytes = self.segment_bytes(self.spill.segments.usage());
        if self.active.as_ref().is_none_or(|(writer, _)| writer.end() >= full_bytes) {
            self.seal();
            self.active = Some(self.spill.segments.create(self.salt)?);
        }
        let (writer, file) = self.active.as_mut().expect("there is one now");
        let offset = writer.end();
        // What a failed sync has lost is written again, and no stub points there.
        writer.append(block).and_then(|()| writer.sync()).inspect_err(|_| drop(writer.trim()))?;
        Ok((file.clone(), offset))
    }

    fn exchange_all<'a>(
        &mut self,
        runs: &[Run<'a>],
        stores: &dyn Stores,
        change: impl Fn(RecordRef<'_>, bool, &(Stored<'a>, &'a [u8], u32)) -> Option<Record>,
    ) {
        for Run { tenant, table, records } in runs {
            stores.with(*tenant, &mut |store| {
                let guard = &epoch::pin();
                let Some(table) = store.table(table, guard) else { return };
                for record in records {
                    let change = |current: RecordRef<'_>, is_idle| change(current, is_idle, record);
                    store.exchange(
                        (table, record.0.row.key),
                        change,
                        &mut self.context.retired,
                        guard,
                    );
                }
            });
        }
    }

    /// Chooses the segment with the greatest share of garbage, if compaction is due.
    fn choose_victim(&mut self, around: &Surroundings<'_>) -> Option<Victim> {
        let (spill, now_ns) = (self.spill.clone(), around.now_ns);
        let (usage, candidates) =
            (spill.segments.usage(), spill.segments.compactable(now_ns, around.reserve.is_some()));
        let garbage_bytes: u64 =
            candidates.iter().map(|(_, live_bytes, bytes)| bytes - live_bytes).sum();
        let (file, live_bytes, bytes) = candidates
            .into_iter()
            .min_by_key(|(_, live_bytes, bytes)| (live_bytes << 16) / bytes.max(&1))?;
        let is_due = garbage_bytes > usage.live_bytes / 2 + 2 * self.segment_bytes(usage)
            || (self.is_pressed(usage, around) && bytes - live_bytes > bytes / 16);
        let has_room = usage.all_bytes + live_bytes <= self.limit_bytes()
            && !around.is_disk_full
            && self.failure.is_none();
        self.is_last_resort = usage.dead_bytes == 0;
        if !is_due || !(has_room || self.is_last_resort) {
            return None;
        }
        if self.active.as_ref().is_some_and(|(_, active)| Arc::ptr_eq(active, &file)) {
            self.seal();
        }
        Some(Victim::new(file, &*spill.segments.disk, around.stores))
    }

    /// Copies some of a victim's live records, and tells whether to go on at once.
    fn compact(&mut self, around: &Surroundings<'_>) -> bool {
        let Some(mut victim) = self.victim.take().or_else(|| self.choose_victim(around)) else {
            return false;
        };
        let spill = self.spill.clone();
        let rest = |victim: &Victim, time_ns| {
            spill.segments.rest(victim.file.number, around.now_ns + time_ns)
        };
        if victim.file.live_bytes.load(SeqCst) == 0 {
            return true;
        }
        let Some(mut block) = victim.next_block(around.stores) else {
            // What is left is unreadable, or of tables or tenants that are yet to be freed.
            rest(&victim, if victim.is_damaged() { DAMAGED_NS } else { RECOMPACT_NS });
            return true;
        };
        let moved = |current: RecordRef<'_>,
                     _,
                     (stored, value): (&Stored<'_>, &[u8]),
                     new: Place| {
            victim.holds(current, stored.version, new.checksum).then(|| match current.is_stub() {
                true => current.stub(new),
                false => current.with_value(value, Some(new)),
            })
        };
        let has_enough = |it: &&Reserve| it.bytes() >= around.snapshot_bytes + block.len() as u64;
        let reserve = around.reserve.filter(|_| self.is_last_resort).filter(has_enough);
        if block.len() > BLOCK_HEADER_BYTES && !self.write(&mut block, reserve, around, moved) {
            rest(&victim, IDLE_NS);
            return false;
        }
        spill.compacted_bytes.fetch_add((block.len() - BLOCK_HEADER_BYTES) as u64, Relaxed);
        self.victim = Some(victim);
        true
    }

    /// Brings every value back into memory, for a server that has just recovered and does not spill. It
    /// fails with the name of a segment that has an unreadable one.
    pub fn bring_all_back(&mut self, stores: &dyn Stores) -> Result<(), Name> {
        let spill = self.spill.clone();
        self.seal();
        for (file, ..) in spill.segments.compactable(u64::MAX, true) {
            let mut victim = Victim::new(file, &*spill.segments.disk, stores);
            while victim.file.live_bytes.load(SeqCst) > 0 {
                let block = victim.next_block(stores).ok_or(Name::segment(victim.file.number))?;
                let runs =
                    segment::runs(&block[BLOCK_HEADER_BYTES..], 0).expect("it was encoded here");
                self.exchange_all(&runs, stores, |current, _, &(stored, value, _)| {
                    let is_same = victim.holds(current, stored.version, segment::checksum(value));
                    is_same.then(|| current.with_value(value, None))
                });
                self.context.reclaim();
                self.context.collect_garbage();
            }
        }
        spill.wants_snapshot.store(spill.segments.usage().dead_bytes > 0, SeqCst);
        Ok(())
    }
}
