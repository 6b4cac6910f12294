//! Acting on a function's habit: pausing its calls before they compute, and advising their client.

use splinter_placement::{Costs, PAUSED_NS_MIN, Sample, policy};
use splinter_wire::Advice;

use crate::task::Head;
use crate::worker::scheduler::Scheduler;
use crate::worker::thread::ThreadState;

/// Of the replies to calls that are too short to pause, one in this many carries advice.
const ADVICE_INTERVAL: u32 = 8;

/// What the call is likely to be like, if its function has a habit that its policy uses.
#[inline]
fn habitual(head: &Head, thread: &ThreadState) -> Option<(Sample, Costs)> {
    let binding = &*head.binding;
    let is_habitual = binding.history.habit().is_formed()
        && policy(head.placement).is_some_and(|policy| policy.uses_habits());
    is_habitual.then(|| {
        let compute_ns = binding.profile(thread.index).compute_ns.get();
        (binding.history.sample(compute_ns), thread.costs(binding))
    })
}

/// The wait after which a call is expected to compute for long, or 0. Stopping it there wastes
/// nothing if it is pushed back, and is the last chance to do that if it never yields.
#[inline]
pub(super) fn pause_at(head: &Head, thread: &ThreadState) -> u32 {
    match habitual(head, thread) {
        Some((usual, costs)) if usual.should_pause(costs) => usual.waits as u32,
        _ => 0,
    }
}

#[derive(Default)]
pub(super) struct Advisor {
    /// A wrapping count of the replies that could have carried advice.
    replies: u32,
}

impl Advisor {
    /// What the reply to a call should tell its client about starting the next ones.
    #[inline]
    pub(super) fn advice(
        &mut self,
        head: &Head,
        thread: &ThreadState,
        scheduler: &Scheduler,
    ) -> Option<Advice> {
        if let Some((usual, costs)) = habitual(head, thread)
            && usual.is_worth_starting_on_client(costs)
        {
            self.replies = self.replies.wrapping_add(1);
            let is_due =
                usual.compute_ns >= PAUSED_NS_MIN || self.replies.is_multiple_of(ADVICE_INTERVAL);
            return is_due.then(|| advise(head, usual, costs, thread, scheduler));
        }
        let is_advised = &head.binding.history.is_advised;
        is_advised.measured().map(|_| {
            is_advised.set(0);
            Advice::WITHDRAWN
        })
    }
}

fn advise(
    head: &Head,
    Sample { compute_ns, records, waits, .. }: Sample,
    costs: Costs,
    thread: &ThreadState,
    Scheduler { flows, pressure, .. }: &Scheduler,
) -> Advice {
    let history = &head.binding.history;
    history.is_advised.set(1);
    let each_ns = costs.request_ns + costs.invocation_ns;
    let server_ns = compute_ns + each_ns + records * costs.lookup_ns;
    let queue_ns = flows.queue_ns(head.flow(), server_ns as i64, each_ns) - server_ns;
    let small = |number: u64| u32::try_from(number).unwrap_or(u32::MAX);
    Advice {
        server_ns: small(server_ns),
        client_ns: small(history.client_ns.measured().unwrap_or(compute_ns)),
        requests: small(waits + u64::from(records != 1)),
        // A request waits for half a stretch on average, and never for a slow lane.
        delay_ns: if thread.is_worker() { small(history.stretch_ns.get() / 2) } else { 0 },
        queue_ns: small(queue_ns + thread.client_calls.delay_by(server_ns)),
        workers: if thread.is_worker() { thread.node.workers().len() as u32 } else { 1 },
        pressure_percent: (50.0 * thread.node.tuning.k() * pressure.share()) as u32,
    }
}
