//! Committing a call that has ended, and answering it.

use crossbeam_epoch::Guard;
use splinter_sandbox::Call;
use splinter_store::{Committed, PendingReceipt, Refusal, Turn};
use splinter_txn::AccessSet;
use splinter_wire::{Hints, Rights, Route, Version};

use crate::durable::Context;
use crate::registry::Identity;
use crate::script::Script;
use crate::session::Binding;
use crate::task::{Escalation, Task};
use crate::worker::io::Io;
use crate::worker::once::{Answer, Caller, Ending};
use crate::worker::scheduler::Flows;

/// Encoding a longer result is charged to its tenant by the clock.
const UNTIMED_RESULT_BYTES_MAX: usize = 32;

/// A call that has ended, whether or not it is a task.
pub(super) struct Ended<'a> {
    pub(super) binding: &'a Binding,
    pub(super) route: Route,
    pub(super) call: &'a mut Call,
    pub(super) escalation: Option<&'a Escalation>,
    /// That of a script, which stands in for its last call's result.
    pub(super) answer: Option<&'a [u8]>,
}

impl<'a> From<&'a mut Task> for Ended<'a> {
    #[inline(always)]
    fn from(Task { head, call, escalation, .. }: &'a mut Task) -> Self {
        let (escalation, answer) =
            (escalation.as_deref(), head.script.as_deref().and_then(Script::answer));
        Self { binding: &head.binding, route: head.route, call, escalation, answer }
    }
}

/// Validates the call's reads, installs its writes and sends its answer, unless it has one already.
/// Also tells whether that answer is an error.
#[inline(always)]
pub(super) fn commit(
    Ended { binding, route, call, escalation, answer }: Ended<'_>,
    hints: &Hints,
    io: &mut Io,
    flows: &mut Flows,
    guard: &Guard,
) -> Result<(Ending, bool), Refusal> {
    let (identity, escalated) = (&binding.identity, turn_of(escalation));
    let (accesses, mut outcome) = match answer {
        Some(answer) => (call.accesses_at_rest(), Ok(answer)),
        None => call.to_commit(identity.rights.allow(Rights::READ)),
    };
    let encoded;
    if let (Some(encode), Ok(result), None) = (binding.peer.protocol.encode_result, outcome, answer)
    {
        encoded = encode(result, binding.signature(), route, &io.thread.limits);
        if result.len() > UNTIMED_RESULT_BYTES_MAX {
            flows.charge_later(identity.tenant.index, io.thread.tick());
        }
        outcome = encoded.as_deref().inspect_err(|_| accesses.drop_writes());
    }
    let (has_writes, is_error) = (accesses.write_count() > 0, outcome.is_err());
    let ending = Caller::of(binding, route).commit_and_answer(
        io,
        Answer::Call(outcome),
        hints,
        #[inline(always)]
        |context, receipt| commit_sets(identity, accesses, escalated, receipt, context, guard),
    );
    if has_writes {
        io.thread.start_sweeping(&identity.tenant);
    }
    Ok((ending?, is_error))
}

/// Validates the reads of a call that has no writes, and returns the version that they show.
pub(super) fn validate(task: &mut Task, io: &mut Io, guard: &Guard) -> Result<Version, Refusal> {
    let Ended { binding, call, escalation, .. } = task.into();
    let (accesses, context) = (call.to_commit(false).0, &mut io.thread.store);
    Ok(commit_sets(&binding.identity, accesses, turn_of(escalation), None, context, guard)?.version)
}

/// A call's turn, if it has one, and whether it has had that since its attempt began.
#[inline(always)]
fn turn_of(escalation: Option<&Escalation>) -> (Option<Turn<'_>>, bool) {
    let holds_reservations = escalation.is_some_and(|it| it.covers_all_reads);
    (escalation.and_then(|it| it.ticket.turn()), holds_reservations)
}

#[inline(always)]
fn commit_sets(
    identity: &Identity,
    accesses: &mut AccessSet,
    (turn, holds_reservations): (Option<Turn<'_>>, bool),
    receipt: Option<PendingReceipt<'_>>,
    context: &mut Context,
    guard: &Guard,
) -> Result<Committed, Refusal> {
    identity.require(Rights::NONE)?;
    let store = &identity.tenant.store;
    // A turn that came in the middle of the attempt does not cover the earlier reads.
    if turn.is_some() && !holds_reservations {
        return store.commit(accesses, turn, receipt, context, guard);
    }
    store.commit_own(accesses, turn, receipt, context, guard)
}
