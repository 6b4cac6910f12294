//! A worker's queues: one flow for each tenant, served so that tenants share its time equally.
//!
//! Each flow is charged the time that its requests take. A flow that is past the horizon waits,
//! and the horizon moves only when no flow before it has anything to do. So a tenant gains nothing
//! by sending more, and one that asks for little is always served at once.

use std::collections::VecDeque;

use smallvec::SmallVec;
use splinter_placement::{Pass, is_overloaded, turn_ns};
use splinter_txn::extend;

use super::SLICE_NS;
use super::pass::{CurrentPass, Times};
use crate::task::{Arrival, Head, Task, Work};

/// How far the horizon moves beyond the flow that is furthest behind.
const QUANTUM_NS: u64 = 200_000;

/// With this much waiting, a tenant's further requests are left unread.
const WAITING_BYTES_MAX: usize = 64 << 20;

/// With this much held by its tasks, a tenant starts no more, and finishes them one at a time.
const TASK_BYTES_MAX: usize = 256 << 20;

#[derive(Default)]
struct Flow {
    arrivals: VecDeque<Arrival>,
    tasks: VecDeque<Task>,
    used_ns: u64,
    /// How many of both it has, and the compute that they are expected to need.
    calls: usize,
    backlog_ns: u64,
    /// How many of them follow Algorithm 1.
    algorithm_1_calls: usize,
    /// Held by arrivals and by parked work, and by tasks.
    waiting_bytes: usize,
    task_bytes: usize,
    /// A batch was broken off, and no old task has had a slice since. Until one has, a new batch
    /// would only bury the rest of that one.
    is_behind: bool,
    pass: CurrentPass,
    /// It is in [`Flows::changed`].
    is_changed: bool,
}

impl Flow {
    #[inline]
    fn may_start_calls(&mut self) -> bool {
        self.is_behind &= !self.tasks.is_empty();
        let is_due = match self.arrivals.front().is_some_and(|it| it.head.follows_algorithm_1) {
            true => self.pass.has_room(),
            false => !self.is_behind,
        };
        is_due && self.task_bytes < TASK_BYTES_MAX
    }

    /// The next call, unless it must wait for the next pass.
    #[inline(always)]
    fn take_arrival(&mut self) -> Option<Arrival> {
        if self.arrivals.front()?.head.follows_algorithm_1 {
            self.pass.has_room().then(|| self.pass.admit())?;
        }
        self.arrivals.pop_front()
    }

    fn has_task_due(&self) -> bool {
        self.tasks.front().is_some_and(|next| self.pass.is_due(next))
    }

    fn take_task(&mut self, batch: usize, k: f64) -> Option<Task> {
        // Only calls that could begin are a reason to hurry the pass.
        let waiting = if self.task_bytes < TASK_BYTES_MAX { self.arrivals.len() } else { 0 };
        // The tenant's calls of other placements get a slice a pass, and wait for no long turn in class C.
        let most_ns = if self.calls > self.algorithm_1_calls { SLICE_NS } else { u64::MAX };
        let turn_ns = turn_ns(self.tasks.len(), waiting, batch, k).min(most_ns);
        let mut task = self.tasks.pop_front()?;
        self.pass.run(&mut task, turn_ns);
        self.is_behind &= !task.is_long && task.head.script.is_none();
        Some(task)
    }
}

#[derive(Default)]
pub(crate) struct Flows {
    /// By the tenant's index.
    flows: Vec<Flow>,
    /// The flows that have arrivals, and those that have tasks, in the order of their turns.
    with_arrivals: VecDeque<usize>,
    with_tasks: VecDeque<usize>,
    /// The flows whose pass may have ended since the last step began.
    changed: Vec<usize>,
    horizon_ns: u64,
    /// The least used of the flows that were passed over since the horizon was last looked at.
    passed_over_ns: Option<u64>,
    /// A flow before the horizon has been served since then.
    has_served: bool,
    /// A flow, and the time that it has yet to be charged.
    deferred: (usize, u64),
    pub(crate) arrivals: usize,
    pub(crate) tasks: usize,
    /// The compute that all of them are expected to need, and how many flows have any.
    pub(crate) backlog_ns: u64,
    busy_flows: usize,
    times: Times,
}

impl Flows {
    #[inline]
    fn flow(&mut self, index: usize) -> &mut Flow {
        if index >= self.flows.len() {
            self.flows.resize_with(index + 1, Flow::default);
        }
        &mut self.flows[index]
    }

    #[inline]
    pub(crate) fn charge(&mut self, index: usize, time_ns: u64) {
        // A flow that was quiet has saved up at most one quantum.
        let floor_ns = self.horizon_ns.saturating_sub(QUANTUM_NS);
        let flow = self.flow(index);
        let used_ns = flow.used_ns;
        flow.used_ns = used_ns.max(floor_ns) + time_ns;
        // Work that costs nothing would never reach the horizon, and so must not hold it.
        self.has_served |= time_ns > 0 && used_ns <= self.horizon_ns;
    }

    /// Charges a flow by the next [`Flows::charge_deferred`]. A batch is mostly one tenant's.
    #[inline(always)]
    pub(crate) fn charge_later(&mut self, index: usize, time_ns: u64) {
        if self.deferred.0 != index {
            self.charge_deferred();
        }
        self.deferred = (index, self.deferred.1 + time_ns);
    }

    pub(crate) fn charge_deferred(&mut self) {
        if let (index, time_ns @ 1..) = std::mem::take(&mut self.deferred) {
            self.charge(index, time_ns);
        }
    }

    /// Charges for work that is done whether or not the flow may be served.
    pub(crate) fn charge_aside(&mut self, index: usize, time_ns: u64) {
        let has_served = self.has_served;
        self.charge(index, time_ns);
        self.has_served = has_served;
    }

    /// Whether a flow that has something to do may be served now.
    #[inline]
    pub(crate) fn may_serve(&mut self, index: usize) -> bool {
        let used_ns = self.flow(index).used_ns;
        if used_ns > self.horizon_ns {
            self.passed_over_ns =
                Some(self.passed_over_ns.map_or(used_ns, |least| least.min(used_ns)));
        }
        used_ns <= self.horizon_ns
    }

    /// Ends a step. Moves the horizon if all that there was to do lay beyond it, and says so.
    #[inline]
    pub(crate) fn end_step(&mut self) -> bool {
        let served_any = std::mem::take(&mut self.has_served);
        let least_ns = self.passed_over_ns.take().filter(|_| !served_any);
        let Some(least_ns) = least_ns else { return false };
        self.horizon_ns = least_ns + QUANTUM_NS;
        (0..self.with_tasks.len()).for_each(|place| self.note_change(self.with_tasks[place]));
        true
    }

    /// How many arrivals the flow has, unless they all came after `since_ns`.
    pub(crate) fn arrivals_if_since(&self, index: usize, since_ns: u64) -> usize {
        let arrivals = &self.flows[index].arrivals;
        let is_older = |arrival: &Arrival| arrival.head.arrived_ns <= since_ns;
        if arrivals.front().is_some_and(is_older) { arrivals.len() } else { 0 }
    }

    /// How many arrivals and tasks there are.
    #[inline]
    pub(crate) fn calls(&self) -> usize {
        self.arrivals + self.tasks
    }

    /// Whether the tenant's budget has room for another request that must be kept.
    #[inline]
    pub(crate) fn has_room(&mut self, index: usize) -> bool {
        self.flow(index).waiting_bytes < WAITING_BYTES_MAX
    }

    /// Whether it has room for another task.
    #[inline]
    pub(crate) fn has_room_for_task(&mut self, index: usize) -> bool {
        self.flow(index).task_bytes < TASK_BYTES_MAX
    }

    /// Counts work that is parked, or with a negative size no longer is.
    pub(crate) fn count_parked(&mut self, index: usize, bytes: isize) {
        let flow = self.flow(index);
        flow.waiting_bytes = flow.waiting_bytes.strict_add_signed(bytes);
    }

    pub(crate) fn push_arrival(&mut self, Arrival { head, arguments }: Arrival) {
        let len = arguments.len();
        self.place_for(head, len).arguments = arguments;
    }

    /// Queues a call that has just been read. Its arguments are copied once, to where they stay.
    #[inline(always)]
    pub(crate) fn push_new(&mut self, head: Head, arguments: &[u8]) {
        extend(&mut self.place_for(head, arguments.len()).arguments, arguments);
    }

    /// Queues an arrival, which must then be given arguments of this length.
    #[inline(always)]
    fn place_for(&mut self, head: Head, arguments_len: usize) -> &mut Arrival {
        let index = head.flow();
        self.arrivals += 1;
        if self.count_in(&head).arrivals.is_empty() {
            self.with_arrivals.push_back(index);
        }
        let flow = &mut self.flows[index];
        flow.waiting_bytes += size_of::<Arrival>() + arguments_len;
        flow.arrivals.push_back_mut(Arrival { head, arguments: SmallVec::new() })
    }

    /// Queues a task that holds all its records, behind its tenant's others unless it is `urgent`.
    pub(crate) fn push_task(&mut self, task: Task, urgent: bool) {
        let index = task.head.flow();
        self.tasks += 1;
        let flow = self.count_in(&task.head);
        flow.task_bytes += task.call.bytes();
        if urgent || flow.task_bytes > TASK_BYTES_MAX {
            flow.tasks.push_front(task);
        } else {
            flow.tasks.push_back(task);
        }
        if flow.tasks.len() == 1 {
            self.with_tasks.push_back(index);
        }
        self.note_change(index);
    }

    fn note_change(&mut self, index: usize) {
        if !std::mem::replace(&mut self.flows[index].is_changed, true) {
            self.changed.push(index);
        }
    }

    /// Queues what is left of a batch: a task that it had no time for, or that lost to another.
    pub(crate) fn push_broken_off(&mut self, task: Task) {
        let flow = self.flow(task.head.flow());
        flow.is_behind = true;
        flow.pass.add_turn();
        self.push_task(task, true);
    }

    /// Queues a task whose slice is over: first if its turn goes on, and otherwise last.
    pub(crate) fn continue_turn_or_queue(&mut self, task: Task) {
        let goes_on = task.is_in_mid_turn();
        self.push_task(task, goes_on);
    }

    #[inline]
    pub(super) fn add_time(&mut self, task_ns: u64, dispatch_ns: u64) {
        self.times.task_ns += task_ns;
        self.times.dispatch_ns += dispatch_ns;
    }

    /// Begins a step, once the connections have been read. Returns the flows whose tasks have all had
    /// their turn. One that may not be served has unread requests, so its pass goes on.
    pub(crate) fn begin_step(&mut self, batch: usize, k: f64) -> SmallVec<[usize; 4]> {
        let mut ended = SmallVec::new();
        while let Some(index) = self.changed.pop() {
            let is_overloaded = is_overloaded(self.pass_of(index, batch), k);
            let Flow { pass, tasks, is_changed, .. } = &mut self.flows[index];
            *is_changed = false;
            pass.begin_step(is_overloaded);
            if tasks.front().is_some_and(|next| pass.has_ended(next)) && self.may_serve(index) {
                ended.push(index);
            }
        }
        ended
    }

    /// A flow's pass so far, with the queues of all flows, since it is the worker that is overloaded.
    pub(crate) fn pass_of(&self, index: usize, batch: usize) -> Pass {
        let began = self.flows[index].pass.began;
        Pass {
            batch,
            task_ns: self.times.task_ns - began.task_ns,
            dispatch_ns: self.times.dispatch_ns - began.dispatch_ns,
            old_tasks: self.tasks,
            new_tasks: self.arrivals,
        }
    }

    #[inline]
    pub(super) fn begin_pass(&mut self, index: usize, room: usize) {
        let flow = &mut self.flows[index];
        flow.pass = CurrentPass::new(self.times, flow.tasks.len(), room);
    }

    #[inline(always)]
    fn count_in(&mut self, head: &Head) -> &mut Flow {
        self.backlog_ns += head.expected_ns;
        self.busy_flows += usize::from(self.flow(head.flow()).calls == 0);
        let flow = &mut self.flows[head.flow()];
        (flow.calls, flow.backlog_ns) = (flow.calls + 1, flow.backlog_ns + head.expected_ns);
        flow.algorithm_1_calls += usize::from(head.follows_algorithm_1);
        flow
    }

    #[inline(always)]
    fn count_out(&mut self, head: &Head) -> &mut Flow {
        let flow = &mut self.flows[head.flow()];
        (flow.calls, flow.backlog_ns) = (flow.calls - 1, flow.backlog_ns - head.expected_ns);
        flow.algorithm_1_calls -= usize::from(head.follows_algorithm_1);
        self.backlog_ns -= head.expected_ns;
        self.busy_flows -= usize::from(flow.calls == 0);
        flow
    }

    #[inline(always)]
    fn forget_arrival(&mut self, arrival: &Arrival) {
        self.arrivals -= 1;
        self.count_out(&arrival.head).waiting_bytes -= arrival.bytes();
    }

    fn forget_task(&mut self, task: &Task) {
        self.tasks -= 1;
        self.count_out(&task.head).task_bytes -= task.call.bytes();
    }

    /// S, as one tenant meets it: the time for its queued calls and `more_ns` of others of its
    /// own, if each call costs `each_ns` beyond its compute.
    ///
    /// Tenants share the worker equally, so however much a neighbour has queued, no more of it is
    /// done meanwhile than of the tenant's own.
    pub(crate) fn queue_ns(&self, index: usize, more_ns: i64, each_ns: u64) -> u64 {
        let flow = &self.flows[index];
        let queued_ns = flow.backlog_ns + flow.calls as u64 * each_ns;
        let all_ns = self.backlog_ns + self.calls() as u64 * each_ns;
        let own_ns = queued_ns.saturating_add_signed(more_ns);
        let neighbours = (self.busy_flows - usize::from(flow.calls > 0)) as u64;
        own_ns + (all_ns - queued_ns).min(own_ns.saturating_mul(neighbours))
    }

    /// Takes up to `most` arrivals, an equal number from each flow that may be served.
    #[inline(always)]
    pub(crate) fn take_arrivals(&mut self, most: usize, mut take: impl FnMut(Arrival)) {
        let share = (most / self.with_arrivals.len().max(1)).max(1);
        let (mut left, mut refused_in_a_row) = (most, 0);
        while left > 0 && refused_in_a_row < self.with_arrivals.len() {
            let index = self.with_arrivals.pop_front().expect("there are more flows than refusals");
            if self.flows[index].tasks.is_empty() {
                self.begin_pass(index, most);
            } else {
                self.note_change(index);
            }
            if self.flows[index].may_start_calls() && self.may_serve(index) {
                refused_in_a_row = 0;
                for _ in 0..share.min(left) {
                    let Some(arrival) = self.flows[index].take_arrival() else { break };
                    self.forget_arrival(&arrival);
                    take(arrival);
                    left -= 1;
                }
            } else {
                refused_in_a_row += 1;
            }
            if !self.flows[index].arrivals.is_empty() {
                self.with_arrivals.push_back(index);
            }
        }
    }

    /// The next task of the next flow that may be served.
    pub(crate) fn take_task(&mut self, batch: usize, k: f64) -> Option<Task> {
        for _ in 0..self.with_tasks.len() {
            let index = self.with_tasks.pop_front()?;
            let is_due = self.may_serve(index) && self.flows[index].has_task_due();
            let task = if is_due { self.flows[index].take_task(batch, k) } else { None };
            if !self.flows[index].tasks.is_empty() {
                self.with_tasks.push_back(index);
            }
            if let Some(task) = task {
                self.forget_task(&task);
                self.note_change(index);
                return Some(task);
            }
        }
        None
    }

    /// A task that holds reservations, whether or not its flow may be served.
    pub(crate) fn take_reserved(&mut self) -> Option<Task> {
        let mut is_found = false;
        self.extract_tasks(|task| {
            task.holds_reservations() && !std::mem::replace(&mut is_found, true)
        })
        .pop()
    }

    pub(crate) fn all_tasks(&self) -> impl Iterator<Item = &Task> {
        self.with_tasks.iter().flat_map(|&index| &self.flows[index].tasks)
    }

    pub(crate) fn tasks_of(&self, index: usize) -> impl Iterator<Item = &Task> {
        self.flows[index].tasks.iter()
    }

    fn extract_tasks(&mut self, mut pick: impl FnMut(&Task) -> bool) -> Vec<Task> {
        let flows = self.with_tasks.clone().into_iter();
        flows.flat_map(|index| self.extract_tasks_of(index, &mut pick)).collect()
    }

    /// Takes out a flow's tasks that `pick` picks. It sees them in the order of [`Flows::tasks_of`].
    pub(crate) fn extract_tasks_of(
        &mut self,
        index: usize,
        mut pick: impl FnMut(&Task) -> bool,
    ) -> Vec<Task> {
        let (Flow { tasks, pass, .. }, mut picked) = (&mut self.flows[index], Vec::new());
        for _ in 0..tasks.len() {
            let task = tasks.pop_front().expect("it has that many");
            if pick(&task) { picked.push(task) } else { tasks.push_back(task) }
        }
        pass.limit_turns(tasks.len());
        if tasks.is_empty() {
            self.with_tasks.retain(|&other| other != index);
        }
        self.note_change(index);
        picked.iter().for_each(|task| self.forget_task(task));
        picked
    }

    /// Takes out about half of the calls, and at most `most`, for another worker.
    pub(crate) fn split(&mut self, most: usize) -> Vec<Work> {
        let (mut seen, mut taken) = (0_usize, 0);
        let mut every_other = || {
            seen += 1;
            let take = seen.is_multiple_of(2) && taken < most;
            taken += usize::from(take);
            take
        };
        let mut work: Vec<_> =
            self.extract_tasks(|_| every_other()).into_iter().map(Work::Task).collect();
        for index in std::mem::take(&mut self.with_arrivals) {
            let count = (0..self.flows[index].arrivals.len().min(2 * most))
                .filter(|_| every_other())
                .count();
            let arrivals = &mut self.flows[index].arrivals;
            for arrival in arrivals.split_off(arrivals.len() - count) {
                self.forget_arrival(&arrival);
                work.push(Work::Arrival(arrival));
            }
            if !self.flows[index].arrivals.is_empty() {
                self.with_arrivals.push_back(index);
            }
        }
        work
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Serves flows that always have work, whose requests cost this much, and returns their time.
    fn shares<const N: usize>(flows: &mut Flows, costs_ns: [u64; N], steps: usize) -> [u64; N] {
        let mut used_ns = [0; N];
        for _ in 0..steps {
            for (index, cost_ns) in costs_ns.into_iter().enumerate() {
                if flows.may_serve(index) {
                    flows.charge(index, cost_ns);
                    used_ns[index] += cost_ns;
                }
            }
            flows.end_step();
        }
        used_ns
    }

    #[test]
    fn tenants_get_equal_time_whatever_their_requests_cost() {
        let [cheap_ns, dear_ns] = shares(&mut Flows::default(), [1_000, 100_000], 10_000);
        assert!(cheap_ns > 20 * QUANTUM_NS && cheap_ns.abs_diff(dear_ns) <= 2 * QUANTUM_NS);
    }

    #[test]
    fn a_quiet_tenant_is_served_at_once_but_has_saved_nothing_up() {
        let mut flows = Flows::default();
        shares(&mut flows, [50_000], 10_000);
        assert!(flows.may_serve(1));
        let [busy_ns, quiet_ns] = shares(&mut flows, [50_000, 50_000], 100);
        assert!(busy_ns.abs_diff(quiet_ns) <= 2 * QUANTUM_NS, "{busy_ns} and {quiet_ns}");
    }
}
