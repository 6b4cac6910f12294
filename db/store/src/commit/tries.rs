//! A store's ways into a commit, which try it until it takes effect or is refused.

use splinter_txn::AccessSet;
use splinter_wire::Version;

use super::validation::{highest_if_plainly_current, highest_read};
use super::{Commit, CommitError, CommitOptions, Committed, PendingReceipt, Refusal};
use crate::context::{CommitLog, Context, Unlogged};
use crate::not_yet::NotYet;
use crate::reservations::Turn;
use crate::store::Store;
use crate::sync::epoch::Guard;
use crate::tables::TABLE_BYTES;

/// A commit that finds no room sweeps just enough this often, since others may take what it frees.
/// It then sweeps all that is due, once.
const PARTIAL_SWEEPS_MAX: usize = 2;

impl Store {
    /// Commits a transaction that made its reads on this server, and none before it began.
    ///
    /// With a turn its reads were reserved, so they hold unless it was overruled.
    #[inline(always)]
    pub fn commit_own(
        &self,
        accesses: &mut AccessSet,
        turn: Option<Turn<'_>>,
        receipt: Option<PendingReceipt<'_>>,
        context: &mut Context<impl CommitLog>,
        guard: &Guard,
    ) -> Result<Committed, Refusal> {
        if accesses.write_count() == 0 {
            // A single read waited out its latch, so it is a transaction by itself.
            let is_plain = !accesses.uses_order();
            if accesses.read_count() <= 1 && (is_plain || self.has_kinds_of(accesses, guard)) {
                return Ok(Committed::read_only(highest_read(accesses)));
            }
            if is_plain
                && self.tables.current(guard).dropping.is_empty()
                && let Some(highest) = highest_if_plainly_current(accesses, context.now_ms)
            {
                return Ok(Committed::read_only(highest));
            }
        }
        let reads_as_of_ms = turn.is_none().then_some(context.now_ms);
        let options =
            CommitOptions { reads_as_of_ms, turn, receipt, is_expiry: false, is_own: true };
        self.commit_with(accesses, &options, context, guard)
    }

    /// Commits a transaction whose reads may be of any age.
    #[inline(always)]
    pub fn commit(
        &self,
        accesses: &mut AccessSet,
        turn: Option<Turn<'_>>,
        receipt: Option<PendingReceipt<'_>>,
        context: &mut Context<impl CommitLog>,
        guard: &Guard,
    ) -> Result<Committed, Refusal> {
        let options = CommitOptions {
            reads_as_of_ms: Some(context.now_ms),
            turn,
            receipt,
            is_expiry: false,
            is_own: false,
        };
        self.commit_with(accesses, &options, context, guard)
    }

    pub(crate) fn commit_with(
        &self,
        accesses: &mut AccessSet,
        options: &CommitOptions<'_>,
        context: &mut Context<impl CommitLog>,
        guard: &Guard,
    ) -> Result<Committed, Refusal> {
        if self.is_arriving() {
            self.resolve_all(accesses, guard)?;
        }
        // Waiting for another's latch while holding one could deadlock. So a commit that meets one
        // lets go, and latches its reads too, which puts every wait in the one order.
        let (mut latch_reads, mut sweeps) = (false, 0);
        loop {
            let mut commit = Commit::new(self, accesses, latch_reads, guard);
            let attempt = match commit.table_map.is_plain && !commit.accesses.uses_order() {
                true => commit.attempt(None, options, context),
                false => commit.attempt_with_order(options, context),
            };
            drop(commit);
            match attempt {
                Ok(committed) => return Ok(committed),
                Err(CommitError::Outdated) => {}
                // It is now spinning until a table has grown, which loom must be told.
                #[cfg(loom)]
                Err(CommitError::Contended) if latch_reads => loom::thread::yield_now(),
                Err(CommitError::Contended) => latch_reads = true,
                Err(CommitError::NoRoom(refusal, _)) if sweeps > PARTIAL_SWEEPS_MAX => {
                    return Err(refusal);
                }
                Err(CommitError::NoRoom(refusal, bytes)) => {
                    let bytes = bytes.filter(|_| sweeps < PARTIAL_SWEEPS_MAX);
                    sweeps = if bytes.is_some() { sweeps + 1 } else { PARTIAL_SWEEPS_MAX + 1 };
                    if !self.sweep_for(bytes, context, guard).map_err(Refusal::NotYet)? {
                        return Err(refusal);
                    }
                }
                Err(CommitError::Refused(refusal)) => return Err(refusal),
            }
        }
    }

    /// The answer to a change whose entry the log has not taken. It was allowed as of `seen`.
    #[cold]
    pub(crate) fn refusal(&self, unlogged: Unlogged, seen: Version) -> Refusal {
        match unlogged {
            Unlogged::NotYet(listener) => Refusal::NotYet(NotYet::Until(listener)),
            Unlogged::Failed(failure) => Refusal::Failed(failure, seen),
            Unlogged::Fenced => Refusal::Failed(self.moved(), Version(0)),
        }
    }

    /// Sweeps until there is room for `bytes`, or without a number as far as is due. Tells whether
    /// the commit is worth another try.
    #[cold]
    fn sweep_for(
        &self,
        bytes: Option<i64>,
        context: &mut Context<impl CommitLog>,
        guard: &Guard,
    ) -> Result<bool, NotYet> {
        let has_room = || bytes.is_some_and(|bytes| self.quota.has_room_for(bytes));
        let mut has_swept = self.sweep_until(&has_room, context, guard);
        // Where only the server's limit is in the way, any tenant's expired records make room.
        let is_server_full = || self.quota.is_only_server_full(bytes.unwrap_or(TABLE_BYTES as i64));
        if let Some(neighbours) = context.neighbours.clone().filter(|_| is_server_full()) {
            neighbours.each(&mut |store| {
                if has_swept.is_ok() && !has_room() && !std::ptr::eq(store, self) {
                    let swept = store.sweep_until(&has_room, context, guard);
                    has_swept = swept.map(|swept| swept || matches!(has_swept, Ok(true)));
                }
            });
        }
        has_swept
    }
}
