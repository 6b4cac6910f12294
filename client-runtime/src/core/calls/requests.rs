//! The request that a call sends in each of its stages.

use splinter_placement::policy;
use splinter_wire::request::{
    Commit, DEFAULT_TIMEOUT_NS, Fetch, Invoke, Subscribe, Trace, Wait, Want, patience_ns,
};
use splinter_wire::{Hints, Items, Placement, Route, Version};

use crate::core::io::Io;
use crate::core::pending::{CallStage, Invocation, Pending, Purpose};

use super::{Calls, LACKS_TO_INSIST};

impl Calls {
    /// Sends the request that a call's stage waits on, if it has one and its session is open.
    #[inline]
    pub(in crate::core) fn transmit<T>(&mut self, mut pending: Box<Pending<T>>, io: &mut Io<T>) {
        if io.outbox(pending.route.session).is_some()
            && self.send_request(pending.route, pending.call(), io)
        {
            pending.note_sent(io.now_ns);
        }
        io.operations.keep(pending);
    }

    #[inline]
    fn send_request<T>(&mut self, route: Route, call: &mut Invocation, io: &mut Io<T>) -> bool {
        let (function, arguments) = call.request.split_at(call.name_len);
        let age_ns = io.now_ns.saturating_sub(call.submitted_ns);
        match &mut call.stage {
            CallStage::AtServer | CallStage::WaitingAtServer => {
                let refused = self.extensions.has_refusals()
                    && self.extensions.is_refused(route.session, call.names().0, io.now_ns);
                if refused && call.placement != Placement::Server {
                    self.explanations
                        .add("the client asked for the server, since it cannot load the code");
                }
                let may_move = policy(call.placement).is_some() && !refused;
                let placement = if may_move { call.placement } else { Placement::Server };
                let (aborts, explain) = (call.report.aborts, self.explanations.are_wanted());
                let trace = self.explanations.trace_of(route.call).is_some();
                let timeout_ns =
                    if call.timeout_ns == DEFAULT_TIMEOUT_NS { 0 } else { call.timeout_ns };
                let hints = Hints { aborts, explain, trace, age_ns, timeout_ns, ..Hints::NONE };
                let invoke = Invoke { placement, function, arguments };
                match call.purpose.as_deref() {
                    None => io.send(route, &invoke, hints),
                    Some(purpose) => send_for(purpose, route, invoke, hints, io),
                }
            }
            CallStage::Fetching(job) => {
                let (accesses, history) = (job.call.accesses(), io.history_of(route.session));
                let with_copy =
                    |(number, entry)| (number, self.copies.find(history, accesses.address(entry)));
                job.asked = accesses.wanted().map(with_copy).collect();
                let insisted = (job.lacks >= LACKS_TO_INSIST).then_some(Version(0));
                let wants = Items(job.asked.iter().map(|(number, copy)| Want {
                    address: accesses.address(&accesses.entries()[*number]),
                    kept: insisted.or(copy.as_ref().map(|it| it.get().version())),
                }));
                io.send(route, &Fetch { code: job.function.code(function), wants }, Hints::NONE);
            }
            CallStage::Committing(job) => {
                let (code, accesses) = (job.function.code(function), job.call.accesses());
                let (reads, changes) = (Items(accesses.stamps()), Items(accesses.changes()));
                let commit = Commit { code, history: job.history, reads, changes };
                io.send(route, &commit, job.spent(age_ns, call.was_woken));
            }
            CallStage::Watching(job) => {
                let longest_us = job.call.longest_us().expect("it has called `wait`");
                let end_ns = longest_us.saturating_mul(1000).min(patience_ns(call.timeout_ns));
                let wait = Wait {
                    code: job.function.code(function),
                    history: job.history,
                    longest_us: end_ns.div_ceil(1000),
                    wake_at_us: job.call.wake_at_us(),
                    reads: Items(job.call.accesses().stamps()),
                };
                io.send(route, &wait, Hints { age_ns, ..Hints::NONE });
            }
            CallStage::Queued
            | CallStage::AwaitingCode
            | CallStage::Running
            | CallStage::BackingOff => return false,
        }
        true
    }
}

/// Sends the request for a call that is not a plain one.
#[cold]
fn send_for<T>(purpose: &Purpose, route: Route, call: Invoke<'_>, hints: Hints, io: &mut Io<T>) {
    let Invoke { function, arguments, .. } = call;
    match *purpose {
        Purpose::Subscription(seen) => {
            io.send(route, &Subscribe { function, arguments, seen }, Hints::NONE)
        }
        Purpose::Trace { is_dry_run } => io.send(route, &Trace { call, is_dry_run }, hints),
    }
}
