//! Taking a call in.

use std::cell::Cell;
use std::sync::Arc;

use splinter_placement::{Verdict, policy};
use splinter_wire::request::Invoke;
use splinter_wire::{Envelope, Hints, Limit, Placement, Rights};

use super::unanswered::Unanswered;
use crate::session::{Binding, Recipient, Session};
use crate::task::{Head, Inquiry};
use crate::worker::accounts::AGE_NS_MAX;
use crate::worker::io::Io;
use crate::worker::once::Caller;
use crate::worker::scheduler::Flows;

/// Queues the call that a request asks for, unless it has been answered before.
#[inline(always)]
pub(super) fn take_in(
    io: &mut Io,
    flows: &mut Flows,
    session: &Session,
    to: Recipient<'_>,
    envelope: &Envelope<'_>,
) -> Result<(), Unanswered> {
    let (invoke, hints) = envelope.decode::<Invoke<'_>>()?;
    session.identity.require(Rights::INVOKE)?;
    if (Caller { to, lease: session.lease.as_ref() }).is_repeat(io) {
        return Ok(());
    }
    queue(io, flows, to, session.bind(invoke.function, to.peer)?, invoke, hints)
}

#[inline(always)]
pub(super) fn queue(
    Io { thread, .. }: &Io,
    flows: &mut Flows,
    to: Recipient<'_>,
    binding: Arc<Binding>,
    invoke: Invoke<'_>,
    hints: Hints,
) -> Result<(), Unanswered> {
    thread.check(Limit::ArgumentBytes, invoke.arguments.len())?;
    let flow = binding.tenant().index;
    if !flows.has_room(flow) {
        return Err(Unanswered::Deferred);
    }
    to.peer.await_reply();
    let pushes_back = thread.node.tuning.pushes_back();
    let may_move = binding.why_fixed.is_none() && pushes_back;
    let placement = if may_move { invoke.placement } else { Placement::Server };
    let head = Head {
        flow: flow as u32,
        route: to.route,
        placement,
        follows_algorithm_1: policy(placement).is_some_and(|policy| policy.follows_algorithm_1()),
        aborts: hints.aborts.min(u32::MAX.into()),
        arrived_ns: thread.now_ns,
        client_ns: hints.age_ns.min(AGE_NS_MAX),
        expected_ns: binding.profile(thread.index).compute_ns.get(),
        lane_share: None,
        inquiry: (hints.explain || hints.trace)
            .then(|| inquiry(&binding, invoke.placement, pushes_back, hints.trace)),
        binding,
    };
    flows.push_new(head, invoke.arguments);
    Ok(())
}

/// Why a call stays on the server, until its policy is asked.
#[cold]
fn inquiry(
    binding: &Binding,
    asked: Placement,
    pushes_back: bool,
    is_for_trace: bool,
) -> Box<Inquiry> {
    let short = "it ended within its first slice, or without an await at which to move it";
    let verdict = Verdict::Stays(binding.why_unmovable(asked, pushes_back).unwrap_or(short));
    Box::new(Inquiry { is_for_trace, verdict: Cell::new(verdict), grounds: Cell::new(None) })
}
