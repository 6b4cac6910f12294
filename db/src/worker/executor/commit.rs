//! Committing a call that has ended, and answering it.

use crossbeam_epoch::Guard;
use splinter_store::Refusal;
use splinter_wire::{Hints, Rights, Version};

use crate::task::{Escalation, Task};
use crate::worker::io::Io;
use crate::worker::once::{Answer, Caller, Ending};
use crate::worker::scheduler::Flows;

/// Validates the call's reads, installs its writes and sends its answer, unless it has one already.
/// Also tells whether that answer is an error.
#[inline(always)]
pub(super) fn commit(
    task: &mut Task,
    hints: &Hints,
    io: &mut Io,
    flows: &mut Flows,
    guard: &Guard,
) -> Result<(Ending, bool), Refusal> {
    let holds_reservations = task.holds_reservations();
    let Task { head, call, escalation, is_long, .. } = task;
    let (binding, turn) = (&*head.binding, Escalation::turn(escalation));
    let (identity, (accesses, mut outcome)) = (&binding.identity, call.to_commit());
    let encoded;
    if let (Some(encode), Ok(result)) = (binding.peer.protocol.encode_result, outcome) {
        encoded = encode(result, binding.signature(), head.route, &io.thread.limits);
        flows.charge_later(head.flow(), io.thread.tick());
        outcome = encoded.as_deref().inspect_err(|_| accesses.drop_writes());
    }
    let (has_writes, is_error) = (accesses.write_count() > 0, outcome.is_err());
    io.replies.may_delay = *is_long;
    let ending = Caller::of(head).commit_and_answer(
        io,
        Answer::Call(outcome),
        hints,
        #[inline(always)]
        |context, receipt| {
            identity.require(Rights::NONE).map_err(|ended| Refusal::Failed(ended, Version(0)))?;
            let store = &identity.tenant.store;
            // A turn that came in the middle of the attempt does not cover the earlier reads.
            if turn.is_some() && !holds_reservations {
                return store.commit(accesses, turn, receipt, context, guard);
            }
            store.commit_own(accesses, turn, receipt, context, guard)
        },
    );
    io.replies.may_delay = false;
    if has_writes {
        io.thread.start_sweeping(&identity.tenant);
    }
    Ok((ending?, is_error))
}
