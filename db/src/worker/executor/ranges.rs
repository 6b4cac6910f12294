//! Giving a task the ranges that it wants.
//!
//! Ranges are not looked up with the batch. A count conflicts with most writes to its table, so a task
//! goes straight on from its range, and if it then ends it commits before any other runs.

use crossbeam_epoch::Guard;
use splinter_api::query::Query;
use splinter_store::{PAGE_BYTES, Refusal};
use splinter_txn::{ChargedWork, Observed};
use splinter_wire::{Limit, Version};

use crate::task::{Escalation, State, Task};
use crate::worker::scheduler::Flows;
use crate::worker::thread::ThreadState;

/// Reads a range that a running task wants, unless it wants keys too. Tells whether there was one.
pub(super) fn read_wanted(
    Task { head, call, escalation, state, .. }: &mut Task,
    thread: &mut ThreadState,
    flows: &mut Flows,
    guard: &Guard,
) -> bool {
    if !matches!(state, State::Running | State::Paused) || !call.accesses().wants_only_ranges() {
        return false;
    }
    let (store, turn) = (&head.binding.tenant().store, Escalation::turn(escalation));
    let accesses = call.accesses();
    let (number, entry) = accesses.wanted().next().expect("it wants one");
    let query = Query::decode(accesses.key(entry)).expect("the sandbox has checked it");
    let table = accesses.table_name(entry.table);
    // A function can ask for many ranges before it awaits any.
    let limits = &thread.limits;
    let fits = limits.check(Limit::TransactionBytes, accesses.bytes());
    let fits = fits.map_err(|_| Refusal::Failed(limits.long_range(), Version(0)));
    match fits
        .and_then(|()| store.range(table, (&query, PAGE_BYTES), turn, &mut thread.store, guard))
    {
        Ok(selected) => call.observe_any(number, Observed::Held(selected.to_record())),
        Err(Refusal::NotYet(not_yet)) => *state = State::Blocked(not_yet),
        Err(Refusal::Failed(failure, _)) => {
            call.fail(failure);
            *state = State::Ended;
        }
        Err(Refusal::Conflict) => unreachable!("a range is read at one instant"),
    }
    thread.clock.charge(ChargedWork::Lookup, 1);
    flows.charge_later(head.flow(), thread.tick());
    true
}
