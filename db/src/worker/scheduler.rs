//! Choosing what runs in a step, and keeping count of the pass.

use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;

use splinter_placement::{PAUSED_NS_MIN, Pass, policy};
use splinter_sandbox::{Attempt, Call};
use splinter_txn::{Chore, KeyHasher};

use super::Worker;
use super::task::{Arrival, Need, Task, Work};
use crate::node::Role;
use crate::profile::Cost;
use crate::tuning::BATCH_MAX;

/// The bounds on a first slice, which is otherwise about the cost of a pushback. A call that ends
/// within it is never moved, and the lower bound keeps a few cache misses from changing that.
pub(super) const FIRST_SLICE_MIN_NS: u64 = 4_000;
const FIRST_SLICE_MAX_NS: u64 = 20_000;

/// The longest slice, and so about the longest that a request waits behind a call that yields.
const SLICE_NS: u64 = 25_000;

/// Beside a stretch of this length, one more send costs little.
const LONG_STRETCH_NS: u64 = 4 * SLICE_NS;

/// A batch that has taken this long is broken off, and what is left of it queues like old tasks.
const BATCH_NS: u64 = 200_000;

const SPARE_CALLS_MAX: usize = BATCH_MAX;

#[derive(Default)]
pub(super) struct Scheduler {
    /// The tasks that are running interleaved. It is empty between steps, as the next is.
    batch: Vec<Task>,
    /// Tasks that have just outlasted their first slice.
    pub(super) newly_long: Vec<Task>,
    #[expect(clippy::vec_box, reason = "a call moves between this list and a task")]
    spare: Vec<Box<Call>>,
    /// I, and the cost of looking one record up for a call.
    pub(super) invocation_cost: Cost,
    pub(super) lookup_cost: Cost,
    pub(super) pass_number: u64,
    pass: Pass,
    /// How many more slices the pass has.
    slices_left: usize,
    /// A call has been pushed back during it.
    pub(super) has_shed: bool,
    /// The worker has only the running call, so it sends the reply before updating statistics.
    pub(super) is_alone: bool,
    pub(super) sending_ns: u64,
    /// Until then, since a call has just run for long without yielding, the next may do so too.
    wary_until_ns: u64,
    /// A wrapping count of the replies that could have carried advice.
    pub(super) habitual_replies: u32,
}

impl Scheduler {
    #[inline(always)]
    fn add_task(
        &mut self,
        Arrival { head, arguments }: Arrival,
        hasher: &KeyHasher,
        batch: &mut Vec<Task>,
    ) {
        let mut call = self.spare.pop().unwrap_or_else(|| Box::new(Call::new(hasher.clone())));
        let (library, function) = (&head.binding.extension.library, head.binding.function);
        library.warm();
        // The attempt gets its time and its seed when it begins to run.
        call.start(library, function, &arguments, Attempt::default());
        batch.push(Task {
            head,
            call,
            need: Need::Start,
            is_blocked: false,
            slice_end_ns: 0,
            pause_at: 0,
            stretch_ns: 0,
            is_long: false,
            pass: self.pass_number,
            ticket: None,
            is_reserved: false,
            began_ns: u64::MAX,
            retrying_ns: 0,
            why_kept: Cell::new(None),
        });
    }
}

/// Whether a task's slices may depend on its function's history.
#[inline]
fn goes_by_history(task: &Task) -> bool {
    policy(task.head.placement).is_none_or(|policy| policy.uses_habits())
}

impl Worker {
    /// Starts new calls and continues old ones. Returns the time that took, if there were any.
    pub(super) fn run_calls(&mut self) -> Option<u64> {
        if self.flows.arrivals + self.flows.tasks == 0 {
            return None;
        }
        self.flush_before_stretch();
        let (mut began_ns, mut batch) = (self.now_ns, std::mem::take(&mut self.scheduler.batch));
        // On a slow lane the next call may take seconds, and a call with a turn has writers waiting.
        let is_urgent =
            self.role != Role::Worker && self.flows.all_tasks().any(|task| task.is_reserved);
        let mut ran_any = !is_urgent && self.admit(&mut batch);
        if !batch.is_empty() {
            self.scheduler.is_alone = batch.len() + self.flows.arrivals + self.flows.tasks == 1
                && self.outlet.to_read.is_empty();
            let (calls, spent_ns) = (batch.len(), self.run(&mut batch, began_ns + BATCH_NS));
            self.scheduler.is_alone = false;
            // Sending is part of dispatch.
            began_ns += std::mem::take(&mut self.scheduler.sending_ns);
            self.scheduler.pass.new_tasks += calls;
            self.scheduler
                .invocation_cost
                .record(self.now_ns.saturating_sub(began_ns + spent_ns), calls);
            self.thread().profile.invocation_ns.set(self.scheduler.invocation_cost.ns());
            self.place_newly_long();
        }
        if self.flows.tasks > 0 {
            began_ns += self.flush_before_stretch();
        }
        let end_ns = self.now_ns + SLICE_NS;
        // The count ends the loop where the clock is virtual and calls are charged nothing.
        for _ in 0..BATCH_MAX {
            let task = if is_urgent { self.flows.take_reserved() } else { self.flows.take_task() };
            let Some(mut task) = task else { break };
            ran_any = true;
            self.scheduler.slices_left = self.scheduler.slices_left.saturating_sub(1);
            if task.is_long {
                // Where no history is used, slices grow, so that a call of a few microseconds
                // still meets the end of a pass.
                let spent_ns = task.call.compute_ns();
                let least_ns = if goes_by_history(&task) { SLICE_NS } else { FIRST_SLICE_MIN_NS };
                task.slice_end_ns = spent_ns + spent_ns.clamp(least_ns, SLICE_NS);
            }
            batch.push(task);
            self.run(&mut batch, self.now_ns + 2 * SLICE_NS);
            self.place_newly_long();
            if self.now_ns >= end_ns {
                break;
            }
        }
        self.scheduler.batch = batch;
        ran_any.then(|| self.now_ns.saturating_sub(began_ns))
    }

    /// Sends what waits, if the next call may well not yield. Returns the time taken.
    #[inline]
    fn flush_before_stretch(&mut self) -> u64 {
        if self.now_ns < self.scheduler.wary_until_ns { self.flush() } else { 0 }
    }

    /// Notes how long a call has run at one go.
    #[inline(always)]
    pub(super) fn note_stretch(&mut self, task: &mut Task, time_ns: u64) {
        task.stretch_ns = task.stretch_ns.max(time_ns as u32);
        if time_ns > LONG_STRETCH_NS {
            self.scheduler.wary_until_ns = self.now_ns + 2 * time_ns;
        }
    }

    /// Turns up to B arrivals into tasks, and tells whether any arrival was dealt with.
    #[inline]
    fn admit(&mut self, batch: &mut Vec<Task>) -> bool {
        // On a slow lane one call may take seconds, and its tenant must pay before the next.
        let most = if self.role == Role::Worker { self.node.tuning.batch() } else { 1 };
        let mut congested = Vec::new();
        self.flows.take_arrivals(
            most,
            #[inline(always)]
            |arrival| {
                let peer = &arrival.head.binding.peer;
                if peer.is_congested.load(Relaxed)
                    && peer.owner == self.index
                    && !peer.is_closed.load(Relaxed)
                {
                    congested.push(arrival);
                } else {
                    self.scheduler.add_task(arrival, &self.node.hasher, batch);
                }
            },
        );
        let any = batch.len() + congested.len() > 0;
        congested.into_iter().for_each(|arrival| self.hold_back(arrival));
        batch.iter_mut().for_each(|task| self.escalate_if_losing(task));
        self.rules.clock.charge(Chore::Invocation, batch.len());
        any
    }

    /// The length of a task's first slice.
    #[inline]
    pub(super) fn first_slice_ns(&self, task: &Task) -> u64 {
        let pushback_ns =
            2 * task.head.binding.peer.request_ns.get() + self.thread().profile.invocation_ns.get();
        // A call that is too short to be worth moving is not worth interrupting either.
        let usual_ns = task.head.expected_ns;
        let is_short =
            (FIRST_SLICE_MIN_NS / 2..PAUSED_NS_MIN).contains(&usual_ns) && goes_by_history(task);
        let least_ns = if is_short { 2 * usual_ns } else { FIRST_SLICE_MIN_NS };
        pushback_ns.max(least_ns).min(FIRST_SLICE_MAX_NS)
    }

    /// Frees what a task holds, and keeps its call for another.
    #[inline(always)]
    pub(super) fn recycle(&mut self, Task { mut call, ticket, .. }: Task) {
        if ticket.is_some() {
            self.parking.hurry();
        }
        if self.scheduler.spare.len() < SPARE_CALLS_MAX {
            call.clear();
            self.scheduler.spare.push(call);
        }
    }

    /// Queues a call that another thread has handed over.
    pub(super) fn take_over(&mut self, mut work: Work) {
        if let Work::Task(task) = &mut work {
            task.pass = self.scheduler.pass_number;
        }
        self.flows.push(work);
    }

    /// Adds a step to the pass, and ends the pass if every old task has had its slice.
    pub(super) fn account_step(&mut self, task_ns: u64, dispatch_ns: u64) {
        let scheduler = &mut self.scheduler;
        scheduler.pass.task_ns += task_ns;
        scheduler.pass.dispatch_ns += dispatch_ns;
        if scheduler.slices_left > 0 && self.flows.tasks > 0 {
            return;
        }
        let mut pass = std::mem::take(&mut scheduler.pass);
        (pass.batch, pass.new_tasks) =
            (self.node.tuning.batch(), pass.new_tasks + self.flows.arrivals);
        let has_fired = self.flows.tasks > 0 && self.role == Role::Worker && self.shed(pass);
        let has_standing_queue =
            self.flows.arrivals + self.flows.tasks >= 2 && self.pressure.share() > 0.0;
        let is_overloaded = has_fired || has_standing_queue;
        let profile = &self.thread().profile;
        profile.passes.add(1);
        profile.overloaded_passes.add((is_overloaded || self.scheduler.has_shed).into());
        self.scheduler.has_shed = false;
        self.scheduler.pass_number += 1;
        self.scheduler.slices_left = self.flows.tasks;
    }
}
