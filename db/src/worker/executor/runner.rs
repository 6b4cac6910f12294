//! Running functions: a round resumes each task of a batch until it wants a record, and then has
//! all those records looked up together.

use std::sync::atomic::Ordering::Relaxed;

use crossbeam_epoch::Guard;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use splinter_sandbox::{Attempt, Background, Call, Rules, Step, in_background};
use splinter_store::NotYet;
use splinter_txn::ChargedWork;

use super::advice::pause_at;
use super::lookups::Lookups;
use super::ranges;
use crate::role::{LANES, Role};
use crate::session::Binding;
use crate::settings::BATCH_MAX;
use crate::task::{Arrival, Head, State, Task};
use crate::worker::scheduler::{Flows, SLICE_NS, first_slice_ns, yield_at_ns};
use crate::worker::thread::ThreadState;

/// How much CPU time a call may use without yielding, on a worker and on each slow lane.
pub(super) const WORKER_RUN_NS_MAX: u64 = 2_000_000;
const LANE_RUN_NS_MAX: [u64; LANES] = [100_000_000, 700_000_000, u64::MAX];

/// Beside a call that runs for this long without yielding, one more send costs little.
pub(super) const LONG_STRETCH_NS: u64 = 4 * SLICE_NS;

const SPARE_CALLS_MAX: usize = BATCH_MAX;

pub(super) struct Runner {
    pub(super) rules: Rules,
    random: SmallRng,
    /// The slow lane for calls that run too long for this thread.
    next_lane: usize,
    #[expect(clippy::vec_box, reason = "a call moves between this list and a task")]
    spare: Vec<Box<Call>>,
    /// The worker has nothing to do but the running call.
    pub(super) is_alone: bool,
    /// Until then, since a call has just run for long without yielding, the next may do so too.
    pub(super) expects_stretch_until_ns: u64,
}

impl Runner {
    pub(super) fn new(thread: &ThreadState) -> Self {
        let (run_ns_max, next_lane) = match thread.role {
            Role::Lane(lane) => (LANE_RUN_NS_MAX[lane], lane + 1),
            Role::Worker | Role::Greeter => (WORKER_RUN_NS_MAX, 0),
        };
        Self {
            rules: Rules {
                limits: thread.limits,
                clock: thread.clock.clone(),
                run_ns_max,
                is_background: next_lane > 0,
            },
            random: SmallRng::from_rng(&mut *thread.node.random.lock()),
            next_lane,
            spare: Vec::new(),
            is_alone: false,
            expects_stretch_until_ns: 0,
        }
    }

    #[inline(always)]
    pub(super) fn new_call(
        &mut self,
        binding: &Binding,
        arguments: &[u8],
        attempt: Attempt,
        thread: &ThreadState,
    ) -> Box<Call> {
        let new_call = || Box::new(Call::new(thread.node.hasher.clone()));
        let mut call = self.spare.pop().unwrap_or_else(new_call);
        call.start(&binding.extension.library, binding.function, arguments, attempt);
        call
    }

    #[inline(always)]
    pub(super) fn new_task(
        &mut self,
        Arrival { head, arguments }: Arrival,
        thread: &ThreadState,
    ) -> Task {
        head.binding.extension.library.warm();
        // The attempt gets its time and its seed when it begins to run.
        let call = self.new_call(&head.binding, &arguments, Attempt::default(), thread);
        Task::new(head, call)
    }

    /// Frees what a task holds, and keeps its call for another.
    #[inline(always)]
    pub(super) fn recycle(&mut self, task: Task) {
        self.recycle_call(task.call);
    }

    #[inline(always)]
    pub(super) fn recycle_call(&mut self, mut call: Box<Call>) {
        if self.spare.len() < SPARE_CALLS_MAX {
            call.clear();
            self.spare.push(call);
        }
    }

    #[inline]
    pub(super) fn fresh_attempt(&mut self, thread: &ThreadState) -> Attempt {
        Attempt { now_us: thread.unix_us, seed: self.random.next_u64() }
    }

    /// Resumes each task that can run, and looks up what they then want. Returns the time taken.
    ///
    /// # Safety
    ///
    /// With `lending`, records are only lent to the tasks. It must then stay pinned until each call
    /// has been cleared or holds its records.
    #[inline(never)]
    pub(super) unsafe fn round(
        &mut self,
        batch: &mut [Task],
        end_ns: u64,
        lending: Option<&Guard>,
        thread: &mut ThreadState,
        flows: &mut Flows,
    ) -> u64 {
        let began_ns = thread.now_ns;
        if lending.is_none() {
            batch.iter_mut().for_each(|task| self.advance_in_background(task, thread, flows));
        }
        let guard = &crossbeam_epoch::pin();
        let mut lookups = Lookups::new(guard);
        let mut rest = batch;
        while let Some(task) = rest.split_off_first_mut() {
            rest.first().inspect(|next| next.call.warm());
            if lending.is_some() {
                self.advance(task, thread, flows);
            }
            if matches!(task.state, State::Running | State::Paused) {
                if !task.call.accesses().uses_order() {
                    lookups.add(task);
                } else if self.read_ranges(task, lending.map(|_| end_ns), thread, flows, guard) {
                    break;
                } else if matches!(task.state, State::Running | State::Paused) {
                    lookups.add(task);
                }
            }
            if thread.now_ns >= end_ns {
                break;
            }
        }
        // SAFETY: the caller's promise.
        let count = unsafe { lookups.finish(&mut thread.store, lending) };
        if count > 0 {
            thread.clock.charge(ChargedWork::Lookup, count);
            let time_ns = thread.tick();
            thread.lookup_cost.record(time_ns, count);
        }
        thread.now_ns.saturating_sub(began_ns)
    }

    /// Reads the ranges that a task wants, and lets it go on from each until `end_ns`, if there is one.
    /// Tells whether it has ended with ranges that its commit must check.
    #[inline(never)]
    fn read_ranges(
        &mut self,
        task: &mut Task,
        end_ns: Option<u64>,
        thread: &mut ThreadState,
        flows: &mut Flows,
        guard: &Guard,
    ) -> bool {
        if ranges::warm_writes(task, guard) {
            return false;
        }
        let mut has_range = false;
        while (ranges::read_wanted(task, thread, flows, guard)
            || (has_range && ranges::look_up_wanted(task, thread, guard)))
            && end_ns.is_some_and(|end_ns| thread.now_ns < end_ns)
        {
            has_range = true;
            self.advance(task, thread, flows);
        }
        matches!(task.state, State::Ended) && task.records() > 1
    }

    #[cold]
    fn advance_in_background(
        &mut self,
        task: &mut Task,
        thread: &mut ThreadState,
        flows: &mut Flows,
    ) {
        let (node, peer) = (thread.node.clone(), task.head.binding.peer.clone());
        let background =
            Background { is_unwanted: &peer.is_closed, foreground_ns: &|| node.busy_ns() };
        in_background(&background, || self.advance(task, thread, flows));
    }

    /// Runs a task until it wants a record, unless it cannot run now.
    #[inline(always)]
    fn advance(&mut self, task: &mut Task, thread: &mut ThreadState, flows: &mut Flows) {
        if matches!(task.state, State::Starting) {
            let state = self.begin_attempt(task, thread);
            // What it replaces holds nothing, here and below.
            std::mem::forget(std::mem::replace(&mut task.state, state));
        }
        if matches!(task.state, State::Running) && task.call.accesses().unsettled().is_empty() {
            let state = self.resume(task, thread, flows);
            std::mem::forget(std::mem::replace(&mut task.state, state));
        }
    }

    #[inline(always)]
    fn begin_attempt(&mut self, task: &mut Task, thread: &mut ThreadState) -> State {
        let binding = &task.head.binding;
        if task.head.is_unwanted() {
            return State::SliceOver;
        }
        if let Some(lane) = self.lane_for(binding, thread) {
            return State::Overran(lane);
        }
        if let Some(escalation) = &mut task.escalation {
            escalation.covers_all_reads = escalation.ticket.turn().is_some();
            if !escalation.covers_all_reads {
                return State::Queued(NotYet::Turn);
            }
        }
        task.began_ns = task.began_ns.min(thread.now_ns);
        task.retrying_ns = thread.now_ns - task.began_ns;
        task.call.restart(self.fresh_attempt(thread));
        if let Some(waiting) = &task.head.waiting {
            task.call.set_age_us(waiting.age_us(thread.now_ns));
        }
        if task.head.inquiry.as_ref().is_some_and(|inquiry| inquiry.wants_trace) {
            task.call.begin_trace(thread.now_ns);
        }
        let Head { binding, expected_ns, follows_algorithm_1, .. } = &task.head;
        task.slice_end_ns = first_slice_ns(binding, *expected_ns, *follows_algorithm_1, thread);
        task.turn_end_ns = 0;
        task.pause_at = if self.is_alone { 0 } else { pause_at(&task.head, thread) };
        if task.head.script.is_some() { self.begin_script(task, thread) } else { State::Running }
    }

    /// The slow lane on which a function is to run instead of on this thread, if there is one.
    #[inline(always)]
    pub(super) fn lane_for(&self, binding: &Binding, thread: &ThreadState) -> Option<usize> {
        let lane = binding.extension.slow_lane(binding.function, thread.now_ns);
        lane.filter(|&lane| lane >= self.next_lane)
    }

    #[inline(always)]
    fn resume(&mut self, task: &mut Task, thread: &mut ThreadState, flows: &mut Flows) -> State {
        let slice_ns = yield_at_ns(task, thread).saturating_sub(task.call.compute_ns());
        let (library, began_ns) = (&task.head.binding.extension.library, thread.now_ns);
        let step = task.call.resume(library, &self.rules, slice_ns, &mut thread.now_ns);
        let time_ns = thread.now_ns.saturating_sub(began_ns);
        flows.charge_later(task.head.flow(), time_ns);
        self.state_after(step, time_ns, task, thread)
    }

    /// Where a task stands that has just run for `time_ns`.
    #[inline(always)]
    pub(super) fn state_after(
        &mut self,
        step: Step,
        time_ns: u64,
        task: &mut Task,
        thread: &ThreadState,
    ) -> State {
        let (binding, call) = (&task.head.binding, &task.call);
        task.stretch_ns = task.stretch_ns.max(time_ns as u32);
        if time_ns > LONG_STRETCH_NS {
            self.expects_stretch_until_ns = thread.now_ns + 2 * time_ns;
        }
        match step {
            Step::Waiting if call.waits() == u64::from(task.pause_at) && !task.is_long => {
                State::Paused
            }
            Step::Waiting if call.compute_ns() < task.slice_end_ns => State::Running,
            Step::Waiting | Step::Yielded => State::SliceOver,
            Step::Ended => State::Ended,
            Step::Watching => State::Watching,
            Step::Abandoned if binding.peer.is_closed.load(Relaxed) => State::SliceOver,
            Step::Abandoned => {
                binding.extension.note_overrun(binding.function, self.next_lane, thread.now_ns);
                State::Overran(self.next_lane)
            }
        }
    }
}
