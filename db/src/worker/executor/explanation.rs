//! Telling a caller that has asked why its call ran where it did, or what it did.

use std::time::Duration;

use splinter_placement::Verdict;
use splinter_store::highest_read;
use splinter_wire::Hints;
use splinter_wire::control::{Decision, Placed};
use splinter_wire::reply::{Explanation, Traced};

use crate::task::{Inquiry, Task};
use crate::worker::io::Io;
use crate::worker::scheduler::Flows;

/// Sends the explanation, if there is to be one, ahead of the call's answer or its pushback.
#[inline(always)]
pub(super) fn explain(task: &Task, io: &mut Io, flows: &Flows) {
    if let Some(inquiry) = &task.head.inquiry {
        send(task, inquiry, io, flows);
    }
}

#[cold]
fn send(task: &Task, inquiry: &Inquiry, io: &mut Io, flows: &Flows) {
    if !inquiry.wants_words && !inquiry.wants_json {
        return;
    }
    let (thread, binding) = (&io.thread, &*task.head.binding);
    let (costs, [server_ns, client_ns]) = inquiry.grounds.get().unwrap_or_else(|| {
        (thread.costs(binding), [flows.queue_ns(task.head.flow(), 0, 0), binding.peer.load_ns()])
    });
    let (verdict, did, why) = match inquiry.verdict.get() {
        Verdict::Moves(why) => (Placed::PushedBack, "pushed it back", why),
        Verdict::Stays(why) if thread.is_worker() => (Placed::Kept, "ran it", why),
        Verdict::Stays(why) => {
            (Placed::Kept, "ran it on a slow lane, as it does not yield, and kept it", why)
        }
    };
    let (c_ns, n, k) = (task.call.compute_ns(), task.records(), thread.node.tuning.k());
    let measured = |time_ns: u64| (time_ns > 0).then_some(time_ns);
    let text = if inquiry.wants_json {
        let decision = Decision {
            c_ns: Some(c_ns),
            n: Some(n),
            d_ns: measured(costs.request_ns),
            i_ns: measured(costs.invocation_ns),
            k: Some(k),
            server_queue_ns: Some(server_ns),
            client_queue_ns: Some(client_ns),
            verdict,
            reason: why.into(),
            client_c_ns: None,
        };
        serde_json::to_string(&decision).expect("it is plain data")
    } else {
        let [c, d, i] = [c_ns, costs.request_ns, costs.invocation_ns].map(|ns| {
            measured(ns).map_or("-".into(), |ns| format!("{:.1?}", Duration::from_nanos(ns)))
        });
        format!("the server {did} because {why}; c = {c}, n = {n}, D = {d}, I = {i}, k = {k}")
    };
    let shown = highest_read(task.call.accesses());
    io.send(task.head.recipient(), shown, &Explanation { text: &text }, Hints::NONE);
}

/// Sends the trace of an attempt that has ended, if it has one, and drops the writes of a dry run.
#[cold]
pub(super) fn send_trace(Task { head, call, .. }: &mut Task, io: &mut Io) {
    if let Some(trace) = call.take_trace(&io.thread.clock) {
        let trace = &serde_json::to_vec(&trace).expect("it is plain data");
        io.send(head.recipient(), highest_read(call.accesses()), &Traced { trace }, Hints::NONE);
    }
    if head.inquiry.as_ref().is_some_and(|inquiry| inquiry.is_dry_run) {
        call.to_commit(true).0.drop_writes();
    }
}
