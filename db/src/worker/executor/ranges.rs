//! Giving a task the ranges that it wants.
//!
//! Ranges are not looked up with the batch. A count conflicts with most writes to its table, so a task
//! goes straight on from its range, and if it then ends it commits before any other runs. Its cache
//! misses then overlap with no other task's, so what its writes need is prefetched in the rounds before.

use crossbeam_epoch::Guard;
use splinter_api::query::Query;
use splinter_store::{RangeRead, Refusal};
use splinter_txn::{ChargedWork, Observed};
use splinter_wire::{Limit, Version};

use super::lookups::Lookups;
use crate::task::{Escalation, State, Task};
use crate::worker::scheduler::Flows;
use crate::worker::thread::ThreadState;

/// Takes the next step of prefetching a task's writes, and tells whether there was one.
#[inline]
pub(super) fn warm_writes(task: &mut Task, guard: &Guard) -> bool {
    let accesses = task.call.accesses();
    let is_due = task.warmings < 2 && accesses.write_count() > 0;
    if is_due {
        task.head.binding.tenant().store.warm_writes(accesses, task.warmings == 0, guard);
        task.warmings += 1;
    }
    is_due
}

/// Reads what a running task wants first, if that is a range. Tells whether it was.
pub(super) fn read_wanted(
    Task { head, call, escalation, state, .. }: &mut Task,
    thread: &mut ThreadState,
    flows: &mut Flows,
    guard: &Guard,
) -> bool {
    let (accesses, is_running) = (call.accesses(), matches!(state, State::Running | State::Paused));
    let Some((number, entry)) = accesses.wanted().next().filter(|it| is_running && it.1.is_range())
    else {
        return false;
    };
    let (store, turn) = (&head.binding.tenant().store, Escalation::turn(escalation));
    let query = Query::decode(accesses.key(entry)).expect("the sandbox has checked it");
    let read = RangeRead { may_write: head.may_write(), ..query.into() };
    let table = accesses.table_name(entry.table);
    // A function can ask for many ranges before it awaits any.
    let limits = &thread.limits;
    let fits = limits.check(Limit::TransactionBytes, accesses.bytes());
    let fits = fits.map_err(|_| Refusal::Failed(limits.long_range(), Version(0)));
    match fits.and_then(|()| store.range(table, read, turn, &mut thread.store, guard)) {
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

/// Gives a writer that has just read a range the records that it wants, so that it can go on. Tells
/// whether it wanted any.
pub(super) fn look_up_wanted(task: &mut Task, thread: &mut ThreadState, guard: &Guard) -> bool {
    let is_waiting =
        matches!(task.state, State::Running) && !task.call.accesses().unsettled().is_empty();
    if !is_waiting || !task.head.may_write() {
        return false;
    }
    let mut lookups = Lookups::new(guard);
    lookups.add(task);
    // SAFETY: nothing is lent.
    let count = unsafe { lookups.finish(&mut thread.store, None) };
    thread.clock.charge(ChargedWork::Lookup, count);
    count > 0
}
