//! Sweeps, which walk a store a segment at a time to delete expired records, free dropped tables,
//! shrink tables, and remove the empty ones. The same worker builds indexes.
//!
//! A store has one sweep at a time, which any thread may advance. A worker does so in the
//! background. Writers of expiring records do so in proportion to their writes, so that no rate of
//! writes outruns it. A commit that finds no room does so before it is refused.
//!
//! Workers' clocks differ a little, so a record that one of them has reported absent must really
//! be gone. Expiry is therefore a delete, made by whoever first notices that the time is up.

use splinter_txn::{AccessSet, NEVER, Observed, RecordRef, Update};

use crate::commit::{CommitOptions, Refusal};
use crate::context::{CommitLog, Context};
use crate::not_yet::NotYet;
use crate::reservations::Turn;
use crate::store::Store;
use crate::sweeps::{Progress, Sweeps};
use crate::sync::atomic::Ordering::{Relaxed, SeqCst};
use crate::sync::epoch::Guard;
use crate::table::Segment;
use crate::walk::Walk;

/// A sweep's effort is counted in looks: a record is one, and a segment is this many more.
const LOOKS_PER_SEGMENT: u64 = 16;

/// A step ends once it has made this many looks, or has swept a segment.
const LOOKS_PER_STEP: u64 = 4096;

/// The write of an expiring record pays for this many looks. At most about a third as many
/// records as are live are then waiting to be swept.
const LOOKS_PER_WRITE: u64 = 4;

/// Writers pay after this many writes, unless another thread is sweeping. After the second
/// number they wait for that thread.
const WRITES_PER_PAYMENT: u64 = 128;
const WRITES_PER_WAIT: u64 = 1 << 16;

/// The rest between sweeps in the background, which is long enough for the looks that free nothing
/// to take a few percent of a worker.
const REST_MS_MIN: u64 = 100;
const LOOKS_PER_REST_MS: u64 = 2500;

/// How many records one commit deletes.
const EXPIRIES_PER_COMMIT: usize = 32;

impl Store {
    /// Deletes records whose time is up. It is a conflict if any has been replaced.
    #[cold]
    pub(crate) fn expire(
        &self,
        table: &[u8],
        records: &[RecordRef<'_>],
        turn: Option<Turn<'_>>,
        context: &mut Context<impl CommitLog>,
        guard: &Guard,
    ) -> Result<Result<(), Replaced>, NotYet> {
        let mut accesses = AccessSet::new(self.hasher.clone());
        for record in records {
            let entry = accesses.touch(table, record.key());
            accesses.observe(entry, Observed::Stamped(record.version()));
            accesses.write(entry, Update::Delete);
        }
        // As of a time before any expiry, a read holds unless the record has been replaced.
        let options = CommitOptions {
            reads_as_of_ms: Some(0),
            turn,
            receipt: None,
            is_expiry: true,
            is_own: false,
        };
        match self.commit_with(&mut accesses, &options, context, guard) {
            Ok(_) => Ok(Ok(())),
            Err(Refusal::Conflict) => Ok(Err(Replaced)),
            Err(Refusal::NotYet(not_yet)) => Err(not_yet),
            // The store has been fenced. A turn comes at once, and the caller then finds that out.
            Err(Refusal::Failed(..)) => Err(NotYet::Turn),
        }
    }

    /// Makes the caller the store's sweeper, if it needs one and has none.
    #[inline]
    pub fn claim_sweeping(&self) -> bool {
        let Sweeps { due_ms, is_under_way, has_sweeper, .. } = &self.sweeps;
        (due_ms.load(SeqCst) != NEVER || is_under_way.load(SeqCst))
            && !has_sweeper.load(SeqCst)
            && !has_sweeper.swap(true, SeqCst)
    }

    /// Takes a step for the sweeper if one is due, and returns the time of the next. With none to
    /// come, the caller is no longer the sweeper.
    pub fn sweep(&self, context: &mut Context<impl CommitLog>, guard: &Guard) -> Option<u64> {
        let (sweeps, now_ms) = (&self.sweeps, context.now_ms);
        if self.extend_any_index(guard) {
            return Some(now_ms);
        }
        let Some(mut progress) = sweeps.progress.try_lock() else { return Some(now_ms + 1) };
        if progress.walk.is_none() && progress.rest_ms.contains(&now_ms) {
            return Some(progress.rest_ms.end);
        }
        match self.sweep_step(&mut progress, context, guard) {
            Ok(true) => return Some(now_ms),
            Err(_) => return Some(now_ms + 1),
            Ok(false) => {}
        }
        if sweeps.due_ms.load(SeqCst) == NEVER {
            sweeps.has_sweeper.store(false, SeqCst);
            // A writer may have noted something while this thread still had the job.
            if !self.claim_sweeping() {
                return None;
            }
        }
        Some(sweeps.due_ms.load(SeqCst))
    }

    /// Sweeps as much as this many writes of expiring records call for.
    pub(crate) fn pay_for_expiring(
        &self,
        writes: u64,
        context: &mut Context<impl CommitLog>,
        guard: &Guard,
    ) {
        let total = self.sweeps.expiring_writes.fetch_add(writes, Relaxed) + writes;
        let has_passed = |period: u64| total % period < writes;
        let progress = match (has_passed(WRITES_PER_PAYMENT), has_passed(WRITES_PER_WAIT)) {
            (_, true) => Some(self.sweeps.progress.lock()),
            (true, _) => self.sweeps.progress.try_lock(),
            _ => None,
        };
        let Some(mut progress) = progress else { return };
        while progress.paid_writes < total {
            if !matches!(self.sweep_step(&mut progress, context, guard), Ok(true)) {
                progress.paid_writes = total;
            }
        }
    }

    /// Sweeps until `is_enough`, or until all that was due is gone. Tells whether anything was due.
    #[cold]
    pub(crate) fn sweep_until(
        &self,
        is_enough: &dyn Fn() -> bool,
        context: &mut Context<impl CommitLog>,
        guard: &Guard,
    ) -> Result<bool, NotYet> {
        let (mut progress, mut was_due) = (self.sweeps.progress.lock(), false);
        // A sweep that is under way may have passed records which have expired since.
        let mut sweeps_left = 1 + usize::from(progress.walk.is_some());
        while sweeps_left > 0 && !is_enough() && self.sweep_step(&mut progress, context, guard)? {
            sweeps_left -= usize::from(progress.walk.is_none());
            was_due = true;
        }
        Ok(was_due || is_enough())
    }

    /// Advances the sweep, or begins one if it is due. Tells whether it did either.
    fn sweep_step(
        &self,
        progress: &mut Progress,
        context: &mut Context<impl CommitLog>,
        guard: &Guard,
    ) -> Result<bool, NotYet> {
        let is_due = self.sweeps.due_ms.load(SeqCst) <= context.now_ms;
        if progress.walk.is_none() && !is_due {
            return Ok(false);
        }
        let walk = progress.walk.get_or_insert_with(|| {
            self.sweeps.is_under_way.store(true, SeqCst);
            self.sweeps.due_ms.store(NEVER, SeqCst);
            let writes = self.sweeps.expiring_writes.load(Relaxed);
            progress.paid_writes = progress.paid_writes.min(writes);
            let map = self.tables.current(guard);
            Walk::new(map, &map.dropping)
        });
        let (mut looks, mut expired) = (0, 0);
        while let Some((name, table, cursor)) = walk.place().filter(|_| looks < LOOKS_PER_STEP) {
            let mut segment = table.segment(cursor, guard);
            let dropped_at = table.dropped_at();
            // Expiry is a commit, so a fenced store is only tidied.
            let has_expired = segment.counts().expiry_ms.load(SeqCst) <= context.now_ms;
            let has_due = dropped_at.is_some() || (has_expired && self.is_open());
            looks += LOOKS_PER_SEGMENT;
            if has_due {
                segment = table.settled_segment(cursor, guard);
                looks += segment.counts().records.load(Relaxed) as u64;
                let removed = match dropped_at {
                    Some(version) => {
                        Ok(self.empty_segment(table, segment, version, &mut context.retired))
                    }
                    None => self.expire_segment(name, segment, context, guard)?,
                };
                let Ok(count) = removed else { break };
                expired = count;
            }
            if segment.is_sparse() && table.shrink(cursor, &self.hasher, guard) {
                // What it has become may be sparse too, or have records that are due.
                context.has_deferred = true;
                break;
            }
            self.sweeps.note_due(segment.counts().expiry_ms.load(SeqCst));
            if segment.counts().records.load(Relaxed) == 0 && segment.is_whole_table() {
                // Pulled records go straight into tables, so those must stay for now.
                if self.is_arriving() {
                    self.sweeps.note_due(context.now_ms + 1000);
                } else if self.tables.remove_if_empty(table, &self.quota, guard) {
                    context.has_deferred = true;
                    looks += self.tables.current(guard).by_name.len() as u64;
                }
            }
            // It may have been dropped, or ordered, when this walk was half way through it.
            let is_unbuilt = table.index().is_some_and(|index| !index.is_complete());
            if segment.end(cursor).is_none()
                && (dropped_at.is_some() || is_unbuilt)
                && !table.is_closed()
            {
                self.sweeps.note_due(0);
            }
            walk.advance(segment.end(cursor));
            if has_due {
                break;
            }
        }
        progress.wasted_looks += looks.saturating_sub(expired);
        progress.paid_writes += looks / LOOKS_PER_WRITE;
        if progress.walk.take_if(|walk| walk.place().is_none()).is_some() {
            self.sweeps.is_under_way.store(false, SeqCst);
            let wasted = std::mem::take(&mut progress.wasted_looks);
            let rest_ms = REST_MS_MIN.max(wasted / LOOKS_PER_REST_MS);
            progress.rest_ms = context.now_ms..context.now_ms + rest_ms;
            progress.paid_writes += wasted / LOOKS_PER_WRITE;
        }
        Ok(true)
    }

    /// Deletes a segment's expired records, but for reserved ones, and returns how many.
    fn expire_segment(
        &self,
        table: &[u8],
        segment: &Segment,
        context: &mut Context<impl CommitLog>,
        guard: &Guard,
    ) -> Result<Result<u64, Replaced>, NotYet> {
        // Cleared first, so that what a writer notes from here on is kept.
        let was_due_ms = segment.counts().expiry_ms.swap(NEVER, SeqCst);
        let (mut records, mut soonest_ms) = (segment.records(), NEVER);
        records.retain(|record| {
            let key = || self.written(table, record.key(), self.hasher.hash(record.key()));
            let goes = record.expiry_ms() <= context.now_ms
                && !self.reservations.cover_any(std::iter::once_with(key));
            soonest_ms = soonest_ms.min(if goes { NEVER } else { record.expiry_ms() });
            goes
        });
        let mut outcomes = records
            .chunks(EXPIRIES_PER_COMMIT)
            .map(|records| self.expire(table, records, None, context, guard));
        let outcome = outcomes.find(|outcome| !matches!(outcome, Ok(Ok(()))));
        let soonest_ms = if outcome.is_some() { was_due_ms } else { soonest_ms };
        self.sweeps.note_expiry(segment.counts(), soonest_ms);
        Ok(outcome.unwrap_or(Ok(Ok(())))?.map(|()| records.len() as u64))
    }
}

/// A record that had expired was replaced before it could be deleted.
pub(crate) struct Replaced;
