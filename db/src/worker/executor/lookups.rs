//! The lookups of one round of a batch, staged so that their cache misses overlap.
//!
//! The first two stages of a task's first lookup only prefetch, and are issued between the
//! switches to later tasks. A burst of them would stall on the processor's few page walkers.

use arrayvec::ArrayVec;
use crossbeam_epoch::Guard;
use splinter_sandbox::Call;
use splinter_store::{Found, LastTable, Probe, Refusal, Store, Turn};
use splinter_txn::Observed;

use crate::durable::Context;
use crate::settings::BATCH_MAX;
use crate::task::{Escalation, State, Task};

/// How many records are looked up in a round. A task that misses out gets the rest in the next.
const LOOKUPS_MAX: usize = BATCH_MAX;

/// A bucket has arrived once this many more tasks have run.
const LAG: usize = 6;

/// How many cache lines of a record are prefetched: its key, and the start of its value.
const LINES: usize = 2;

/// A task that waits for records.
struct Asker<'g> {
    store: &'g Store,
    call: &'g mut Call,
    turn: Option<Turn<'g>>,
    state: &'g mut State,
}

/// A record that is wanted: the asker's place, and the entry's number in its access set.
struct Lookup<'g> {
    asker: usize,
    number: usize,
    probe: Probe<'g>,
}

pub(super) struct Lookups<'g> {
    guard: &'g Guard,
    tables: LastTable<'g>,
    askers: ArrayVec<Asker<'g>, BATCH_MAX>,
    lookups: ArrayVec<Lookup<'g>, LOOKUPS_MAX>,
}

/// Deals with a record that a task cannot have now. Tells whether the task should ask for no more.
#[cold]
fn stop(refusal: Refusal, call: &mut Call, state: &mut State) -> bool {
    match (refusal, &mut *state) {
        (_, State::Ended) => {}
        (Refusal::NotYet(not_yet), State::Blocked(awaited)) => awaited.add(not_yet),
        (Refusal::NotYet(not_yet), _) => *state = State::Blocked(not_yet),
        (Refusal::Failed(failure, _), _) => {
            call.fail(failure);
            *state = State::Ended;
        }
        (Refusal::Conflict, _) => unreachable!("only a commit finds a conflict"),
    }
    matches!(state, State::Blocked(awaited) if awaited.is_enough())
}

impl<'g> Lookups<'g> {
    #[inline(always)]
    pub(super) fn new(guard: &'g Guard) -> Self {
        Self {
            guard,
            tables: LastTable::default(),
            askers: ArrayVec::new(),
            lookups: ArrayVec::new(),
        }
    }

    /// Begins the first lookup of a task that has just asked for records.
    #[inline(always)]
    pub(super) fn add(&mut self, Task { head, call, escalation, state, .. }: &'g mut Task) {
        let (first, turn) = (call.accesses().unsettled().start, Escalation::turn(escalation));
        self.askers.push(Asker { store: &head.binding.tenant().store, call, turn, state });
        self.begin(self.askers.len() - 1, first);
        if let Some(arrived) = self.lookups.len().checked_sub(LAG + 1) {
            self.lookups[arrived].probe.advance(LINES);
        }
    }

    #[inline(always)]
    fn begin(&mut self, asker: usize, number: usize) {
        let Asker { store, call, .. } = &self.askers[asker];
        let entry = &call.accesses().entries()[number];
        if matches!(entry.observed(), Observed::Wanted) {
            let table =
                self.tables.find(store, call.accesses().table_name(entry.table), self.guard);
            self.lookups.push(Lookup {
                asker,
                number,
                probe: Probe::begin(table, entry.hash, self.guard),
            });
        }
    }

    /// Gives the tasks their records, and returns how many. With `lending` they are only lent.
    ///
    /// # Safety
    ///
    /// `lending` must stay pinned until each call has been cleared or holds its records.
    #[inline(always)]
    pub(super) unsafe fn finish(
        &mut self,
        context: &mut Context,
        lending: Option<&Guard>,
    ) -> usize {
        let advanced = self.lookups.len().saturating_sub(LAG);
        for asker in 0..self.askers.len() {
            let further = self.askers[asker].call.accesses().unsettled().skip(1);
            further
                .take(self.lookups.remaining_capacity())
                .for_each(|number| self.begin(asker, number));
        }
        self.lookups[advanced..].iter_mut().for_each(|lookup| lookup.probe.advance(LINES));
        self.lookups[..advanced].iter().for_each(|lookup| lookup.probe.advance_further(LINES));
        for Lookup { asker, number, probe } in &self.lookups {
            let Asker { store, call, turn, state } = &mut self.askers[*asker];
            let (accesses, entry) = (call.accesses(), &call.accesses().entries()[*number]);
            let (table, key) = (|| accesses.table_name(entry.table), accesses.key(entry));
            match store.read(probe, table, key, *turn, context, self.guard) {
                Ok(Found::Present(record)) if lending.is_some() => {
                    // SAFETY: the caller's promise.
                    let lent = unsafe { probe.lend(record) };
                    call.observe(*number, lent);
                }
                Ok(Found::Present(record)) => call.observe(*number, Observed::Held(record.hold())),
                Ok(Found::Absent(version)) => call.observe(*number, Observed::Absent(version)),
                Err(refusal) => {
                    if stop(refusal, call, state) {
                        break;
                    }
                }
            }
        }
        self.lookups.len()
    }
}
