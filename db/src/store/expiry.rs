//! Expiry, which is a delete made by whoever first notices that a record's time is up.
//!
//! Workers' clocks differ a little, so a record that one of them has reported absent must really
//! be gone. Records that nobody asks for are found by a sweep, a segment at a time.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};

use crossbeam_epoch::Guard;
use splinter_sandbox::{AccessSet, NEVER, Observed, RecordRef, Update};

use super::commit::Terms;
use super::table::Counts;
use super::{Context, NotYet, Refusal, Store, Turn, Walk};

/// How many segments with nothing due one step of a sweep passes over.
const SKIPS_PER_STEP: usize = 256;

pub(super) struct Expiries {
    /// No record of the store expires before this, once the sweep in progress is over.
    due_ms: AtomicU64,
    has_sweeper: AtomicBool,
}

impl Expiries {
    pub(super) fn new() -> Self {
        Self { due_ms: AtomicU64::new(NEVER), has_sweeper: AtomicBool::new(false) }
    }

    /// Notes the expiry of a record that is already in its segment.
    pub(super) fn note(&self, segment: &Counts, expiry_ms: u64) {
        segment.expiry_ms.fetch_min(expiry_ms, SeqCst);
        if expiry_ms < self.due_ms.load(SeqCst) {
            self.due_ms.fetch_min(expiry_ms, SeqCst);
        }
    }
}

impl Store {
    /// Deletes a record whose time is up, unless it has been replaced.
    #[cold]
    pub(super) fn expire(
        &self,
        table: &[u8],
        record: RecordRef<'_>,
        turn: Option<Turn<'_>>,
        context: &mut Context,
        guard: &Guard,
    ) -> Result<(), NotYet> {
        let mut accesses = AccessSet::new(self.hasher.clone());
        let entry = accesses.touch(table, record.key());
        accesses.observe(entry, Observed::Stamped(record.version()));
        accesses.write(entry, Update::Delete);
        // As of a time before any expiry, the read holds unless the record has been replaced.
        let terms = Terms { reads_as_of_ms: Some(0), turn, voucher: None, is_expiry: true };
        match self.commit_with(&mut accesses, &terms, context, guard) {
            Ok(_) | Err(Refusal::Conflict) => Ok(()),
            Err(Refusal::NotYet | Refusal::Failed(..)) => Err(NotYet),
        }
    }

    /// Makes the caller the store's sweeper, if it needs one and has none.
    #[inline]
    pub(crate) fn claim_sweeping(&self) -> bool {
        let Expiries { due_ms, has_sweeper } = &self.expiries;
        due_ms.load(SeqCst) != NEVER && !has_sweeper.load(SeqCst) && !has_sweeper.swap(true, SeqCst)
    }

    /// When the sweeper should begin its next sweep. With none to come, it is no longer the sweeper.
    pub(crate) fn next_sweep_ms(&self) -> Option<u64> {
        if self.expiries.due_ms.load(SeqCst) == NEVER {
            self.expiries.has_sweeper.store(false, SeqCst);
            // A writer may have noted an expiry while this thread still had the job.
            if !self.claim_sweeping() {
                return None;
            }
        }
        Some(self.expiries.due_ms.load(SeqCst))
    }

    pub(crate) fn begin_sweep(&self, guard: &Guard) -> Walk {
        self.expiries.due_ms.store(NEVER, SeqCst);
        self.walk(guard)
    }

    /// Sweeps at most one segment, and tells whether the sweep has more to do.
    pub(crate) fn sweep(&self, sweep: &mut Walk, context: &mut Context, guard: &Guard) -> bool {
        for _ in 0..SKIPS_PER_STEP {
            let Some((name, table, cursor)) = sweep.place() else { return false };
            let mut segment = table.segment(cursor, guard);
            let mut soonest_ms = segment.counts().expiry_ms.load(SeqCst);
            let is_due = soonest_ms <= context.now_ms;
            if is_due {
                segment = table.settled_segment(cursor, guard);
                // Cleared first, so that what a writer notes during the walk is kept.
                segment.counts().expiry_ms.swap(NEVER, SeqCst);
                let now_ms = context.now_ms;
                let stays = |record: &RecordRef<'_>| {
                    record.expiry_ms() > now_ms
                        || self.expire(name, *record, None, context, guard).is_err()
                };
                let left = segment.records().into_iter().filter(stays);
                soonest_ms = left.map(RecordRef::expiry_ms).min().unwrap_or(NEVER);
            }
            if soonest_ms != NEVER {
                self.expiries.note(segment.counts(), soonest_ms);
            }
            sweep.advance(segment.end(cursor));
            if is_due {
                break;
            }
        }
        true
    }
}
