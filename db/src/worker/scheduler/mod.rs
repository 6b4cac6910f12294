//! The scheduler: it holds the work that is not running, and chooses what runs next.
//!
//! A tenant's pass is as many steps as it takes for each of its tasks to have had a turn. So no other
//! tenant and no plain request waits behind a pass, however long that is, and overload is still
//! judged pass by pass.

mod flows;
mod parked;
mod pass;

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use splinter_placement::{
    LONG_TURN_NS, PAUSED_NS_MIN, Pass, WorkerPressure, is_overloaded, threshold_ns,
};
use splinter_store::NotYet;

pub(crate) use self::flows::Flows;
use self::parked::Parked;
pub(super) use self::parked::ParkedRequest;
use super::thread::ThreadState;
use super::waiters::Waiters;
use crate::mail::{Mail, Mailbox};
use crate::session::Binding;
use crate::task::{Arrival, State, Task, Work};

/// The bounds on a first slice, which is otherwise about the cost of a pushback. The lower bound
/// keeps a few cache misses from making a call look long.
pub(super) const FIRST_SLICE_MIN_NS: u64 = 4_000;
const FIRST_SLICE_MAX_NS: u64 = 20_000;

/// The longest slice, and so about the longest that a request waits behind a call that yields.
pub(super) const SLICE_NS: u64 = 25_000;

/// A smaller backlog is gone before another worker has woken to take some of it.
const WORTH_SHARING_NS: u64 = 100_000;
const SHARED_CALLS_MAX: usize = 128;

pub(super) struct Scheduler {
    pub(super) flows: Flows,
    waiters: Waiters<Parked>,
    /// The requests that have waited, and can now be served again.
    woken_requests: VecDeque<ParkedRequest>,
    pub(super) pressure: WorkerPressure,
    /// Whether a pass has ended in this step, and whether the worker was overloaded in it.
    has_ended_pass: bool,
    pub(super) was_overloaded: bool,
}

/// The length of the first slice of a call that usually computes for `usual_ns`.
#[inline]
pub(super) fn first_slice_ns(
    binding: &Binding,
    usual_ns: u64,
    follows_algorithm_1: bool,
    thread: &ThreadState,
) -> u64 {
    let pushback_ns = 2 * binding.peer.request_ns.get() + thread.invocation_cost.ns();
    // A call that is too short to be worth moving is not worth interrupting either.
    let is_short =
        (FIRST_SLICE_MIN_NS / 2..PAUSED_NS_MIN).contains(&usual_ns) && !follows_algorithm_1;
    let least_ns = if is_short { 2 * usual_ns } else { FIRST_SLICE_MIN_NS };
    pushback_ns.max(least_ns).min(FIRST_SLICE_MAX_NS)
}

/// The compute from which a task takes up an offer to yield. At a get it yields only once its slice
/// is over, since in the ASFP paper a get on the server does not yield at all.
#[inline(always)]
pub(super) fn yield_at_ns(task: &Task, thread: &ThreadState) -> u64 {
    if !task.head.follows_algorithm_1 {
        return task.slice_end_ns;
    }
    let class_c_ns = threshold_ns(task.records(), thread.costs(&task.head.binding));
    class_c_ns.max(task.turn_end_ns).min(task.slice_end_ns)
}

/// Under Algorithm 1 a task does not yield while it is in class S, so its turn outlasts its slice.
pub(super) fn prolong_turn(task: &mut Task, thread: &ThreadState) {
    if task.head.follows_algorithm_1 {
        let class_c_ns = threshold_ns(task.records(), thread.costs(&task.head.binding));
        task.turn_end_ns = task.turn_end_ns.max(class_c_ns.min(LONG_TURN_NS));
    }
}

impl Scheduler {
    pub(super) fn new(mailbox: Arc<Mailbox>) -> Self {
        Self {
            flows: Flows::default(),
            waiters: Waiters::new(mailbox),
            woken_requests: VecDeque::new(),
            pressure: WorkerPressure::NONE,
            has_ended_pass: false,
            was_overloaded: false,
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.flows.calls() == 0 && self.waiters.is_empty() && self.woken_requests.is_empty()
    }

    /// When there will be something to do even if nothing arrives.
    pub(super) fn wake_ns(&self) -> Option<u64> {
        self.waiters.audit_ns()
    }

    /// Gives `start` up to B new calls. Returns those of the chosen that must not start yet, because
    /// their clients are behind with reading.
    #[inline(always)]
    pub(super) fn admit(
        &mut self,
        thread: &ThreadState,
        mut start: impl FnMut(Arrival),
    ) -> Vec<Arrival> {
        // On a slow lane one call may take seconds, and its tenant must pay before the next.
        let most = if thread.is_worker() { thread.node.tuning.batch() } else { 1 };
        let mut congested = Vec::new();
        self.flows.take_arrivals(
            most,
            #[inline(always)]
            |arrival| {
                let peer = &arrival.head.binding.peer;
                if peer.is_congested.load(Relaxed)
                    && peer.owner == thread.index
                    && !peer.is_closed.load(Relaxed)
                {
                    congested.push(arrival);
                } else {
                    start(arrival);
                }
            },
        );
        congested
    }

    /// The next older task, with its slice set. If `is_urgent`, it is one that holds reservations.
    pub(super) fn next_task(&mut self, is_urgent: bool, thread: &ThreadState) -> Option<Task> {
        let (flows, tuning) = (&mut self.flows, &thread.node.tuning);
        let mut task = if is_urgent {
            flows.take_reserved()
        } else {
            flows.take_task(tuning.batch(), tuning.k())
        }?;
        if task.is_long {
            task.slice_end_ns = task.call.compute_ns() + SLICE_NS;
        }
        Some(task)
    }

    /// Begins a tenant's next pass.
    pub(super) fn begin_pass(&mut self, flow: usize, last: Pass, thread: &ThreadState) {
        let k = thread.node.tuning.k();
        self.has_ended_pass = true;
        self.was_overloaded |= thread.is_worker() && is_overloaded(last, k);
        self.flows.begin_pass(flow, last.batch);
    }

    /// Counts a step that had work. For the statistics, one that leaves no task is a whole pass.
    #[inline]
    pub(super) fn add_step(&mut self, task_ns: u64, dispatch_ns: u64, thread: &ThreadState) {
        self.flows.add_time(task_ns, dispatch_ns);
        if std::mem::take(&mut self.has_ended_pass) || self.flows.tasks == 0 {
            let has_standing_queue = self.flows.calls() >= 2 && self.pressure.share() > 0.0;
            let was_overloaded = std::mem::take(&mut self.was_overloaded) || has_standing_queue;
            thread.profile().passes.add(1);
            thread.profile().overloaded_passes.add(was_overloaded.into());
        }
    }

    /// Says whether this worker wants calls, and gives half of a backlog to one that does.
    ///
    /// The idle worker only raises a flag and the busy one does the rest, so the queues need no
    /// locks, and the idle one can sleep until there is something for it.
    #[inline]
    pub(super) fn share_backlog(&mut self, thread: &ThreadState) {
        let (calls, wants_calls) = (self.flows.calls(), &thread.handle().wants_calls);
        if wants_calls.load(Relaxed) != (calls == 0) {
            wants_calls.store(calls == 0, Relaxed);
        }
        let backlog_ns = self.flows.backlog_ns + calls as u64 * thread.invocation_cost.ns();
        if !thread.is_worker() || calls < 2 || backlog_ns < WORTH_SHARING_NS {
            return;
        }
        let claim = |flag: &AtomicBool| flag.load(Relaxed) && flag.swap(false, Relaxed);
        if let Some(idle) = thread.node.workers().iter().find(|it| claim(&it.wants_calls)) {
            idle.mailbox.send(Mail::Calls(self.flows.split(SHARED_CALLS_MAX)));
        }
    }

    /// Queues a call that another thread has handed over.
    pub(super) fn take_over(&mut self, work: Work) {
        match work {
            Work::Arrival(arrival) => self.flows.push_arrival(arrival),
            Work::Task(task) => self.flows.push_task(Task { turn_end_ns: 0, ..task }, false),
        }
    }

    /// Sets a task aside until what it waits for has happened. It must hold its records.
    pub(super) fn park_task(&mut self, task: Task, not_yet: NotYet) {
        self.park(Parked::Task(task), not_yet);
    }

    pub(super) fn park_request(&mut self, request: ParkedRequest, not_yet: NotYet) {
        self.park(Parked::Request(request), not_yet);
    }

    /// Parked work counts against its tenant's budget.
    fn park(&mut self, mut work: Parked, not_yet: NotYet) {
        work.prepare_for(&not_yet);
        let (flow, bytes) = work.charge();
        self.flows.count_parked(flow, bytes);
        self.waiters.add(work, not_yet);
    }

    /// Queues the waiter with this number again, if it can go on.
    pub(super) fn wake(&mut self, waiter: usize) {
        if let Some(work) = self.waiters.take_woken(waiter) {
            self.unpark(work);
        }
    }

    /// Queues the waiters whose callers have gone, or must be refused, so that they end.
    pub(super) fn wake_abandoned(&mut self) {
        self.waiters.take_abandoned().into_iter().for_each(|work| self.unpark(work));
    }

    /// Does that if it is time to, and has those that wait for a move try again.
    #[inline]
    pub(super) fn audit_waiters(&mut self, now_ns: u64) {
        if self.waiters.begin_audit(now_ns) {
            self.wake_abandoned();
            self.waiters.iter().for_each(|work| work.store().arrival.retry_waiters());
        }
    }

    fn unpark(&mut self, work: Parked) {
        let (flow, bytes) = work.charge();
        self.flows.count_parked(flow, -bytes);
        match work {
            Parked::Request(request) => self.woken_requests.push_back(request),
            Parked::Task(mut task) => {
                // Its keys are reserved from now on, so a slow lane must run it before any new call.
                if let (State::Starting, Some(escalation)) = (&task.state, &mut task.escalation) {
                    escalation.covers_all_reads = true;
                }
                // It may have the turn, and everyone behind it is waiting.
                self.flows.push_task(task, true);
            }
        }
    }

    #[inline]
    pub(super) fn next_woken_request(&mut self) -> Option<ParkedRequest> {
        self.woken_requests.pop_front()
    }
}
