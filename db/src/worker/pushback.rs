//! Moving calls off a worker: back to their clients, or to a slow lane.

use smallvec::SmallVec;
use splinter_wire::reply::{Content, Pushback, Read, Seen};
use splinter_wire::{ErrorKind, Failure, Hints, Items, Limit, Placement, Version};

use super::task::{Arrival, Task, Work};
use super::{Mail, WORKER_PATIENCE_NS, Worker};
use crate::placement::{self, Costs, Pass, Queues};
use crate::store::highest_read;

/// How many of a tenant's calls the slow lanes take, and how many bytes of their arguments.
const LANE_CALLS_MAX: usize = 4096;
const LANE_BYTES_MAX: usize = 64 << 20;

impl Worker {
    /// The compute that a task which has outlasted its first slice is expected to need still.
    pub(super) fn expected_left_ns(&self, task: &Task) -> u64 {
        let usual_ns = task.head.binding.profile(self.index).long_compute_ns.get();
        // One that is overdue, or has no history, is taken to be half done.
        usual_ns.checked_sub(task.call.compute_ns()).unwrap_or(task.call.compute_ns())
    }

    /// What the whole call would take on its client.
    fn cost_on_client_ns(&self, task: &Task) -> u64 {
        let on_server_ns = task.call.compute_ns() + task.head.expected_ns;
        task.head.binding.client_ns.measured().unwrap_or(on_server_ns).max(task.call.compute_ns())
    }

    /// Whether a task may be pushed back, and is in class C.
    fn is_better_moved(&self, task: &Task) -> bool {
        let costs = Costs {
            request_ns: task.head.binding.peer.request_ns.get(),
            invocation_ns: self.post().profile.invocation_ns.get(),
        };
        let (accesses, compute_ns) = (task.call.accesses(), task.call.compute_ns());
        let may_move = task.is_long
            && task.ticket.is_none()
            && self.rules.limits.check(Limit::TransactionBytes, accesses.bytes()).is_ok();
        may_move
            && match task.head.placement {
                Placement::Asfp => !placement::is_worth_keeping(compute_ns, task.records(), costs),
                Placement::Auto => {
                    let lookup_ns = self.scheduler.lookup_cost.ns();
                    !placement::is_worth_keeping(compute_ns, task.call.waits(), costs)
                        && placement::is_worth_shipping(
                            task.head.expected_ns,
                            task.records(),
                            lookup_ns,
                        )
                }
                _ => false,
            }
    }

    /// Whether `auto` would move a task out of a queue of `calls` calls that need `server_ns`.
    fn auto_sheds(&self, task: &Task, calls: usize, server_ns: u64) -> bool {
        let binding = &task.head.binding;
        let queues = Queues {
            calls,
            server_ns,
            client_ns: binding.peer.load_ns(),
            call_on_client_ns: self.cost_on_client_ns(task),
            round_trip_ns: binding.peer.round_trip_ns.get(),
        };
        let usual_ns = binding.profile(self.index).long_compute_ns.measured();
        task.head.placement == Placement::Auto
            && placement::is_less_than_half_done(task.call.compute_ns(), usual_ns)
            && placement::should_shed(queues, self.node.overload_k())
    }

    /// Queues or pushes back the tasks that have just outlasted their first slice. They are the
    /// youngest, so moving them wastes the least.
    pub(super) fn place_newly_long(&mut self) {
        let newly_long = &self.scheduler.newly_long;
        let mut undecided_ns: u64 = newly_long.iter().map(|task| task.head.expected_ns).sum();
        while let Some(task) = self.scheduler.newly_long.pop() {
            let calls =
                self.flows.arrivals + self.flows.tasks + self.scheduler.newly_long.len() + 1;
            let server_ns = self.flows.backlog_ns + undecided_ns;
            undecided_ns -= task.head.expected_ns;
            if self.is_better_moved(&task) && self.auto_sheds(&task, calls, server_ns) {
                let expected_ns = self.promise(&task);
                self.push_back(task, expected_ns);
            } else {
                self.flows.push_task(task, false);
            }
        }
    }

    /// Ends a pass: pushes back what each task's policy says to. Tells whether the trigger fired.
    pub(super) fn shed(&mut self, mut pass: Pass) -> bool {
        let is_old = |task: &Task| task.pass < self.scheduler.pass_number;
        pass.old_tasks = self.flows.all_tasks().filter(|task| is_old(task)).count();
        let is_overloaded = placement::is_overloaded(pass, self.node.overload_k());

        let movable =
            self.flows.all_tasks().enumerate().filter(|(_, task)| self.is_better_moved(task));
        let mut movable: Vec<_> = movable.collect();
        movable.sort_unstable_by_key(|(_, task)| std::cmp::Reverse(task.head.arrived_ns));
        let (mut calls, mut server_ns) =
            (self.flows.arrivals + self.flows.tasks, self.flows.backlog_ns);
        let mut chosen = Vec::new();
        for (place, task) in movable {
            let by_asfp = task.head.placement == Placement::Asfp && is_overloaded && is_old(task);
            if by_asfp || self.auto_sheds(task, calls, server_ns) {
                chosen.push((place, self.promise(task)));
                (calls, server_ns) = (calls - 1, server_ns - task.head.expected_ns);
            }
        }
        if !chosen.is_empty() {
            chosen.sort_unstable();
            let (mut places, mut next) = (0.., chosen.iter().peekable());
            let tasks = self.flows.extract_tasks(|_| {
                let place = places.next();
                next.next_if(|(chosen, _)| Some(*chosen) == place).is_some()
            });
            for (task, (_, expected_ns)) in tasks.into_iter().zip(chosen) {
                self.push_back(task, expected_ns);
            }
        }
        is_overloaded
    }

    /// Counts a task as on its way to its client, and returns what it is expected to take there.
    fn promise(&self, task: &Task) -> u64 {
        let expected_ns = self.cost_on_client_ns(task);
        task.head.binding.peer.count_pushback(expected_ns);
        expected_ns
    }

    /// Sends a task's read set to its client, and forgets the task.
    fn push_back(&mut self, task: Task, expected_ns: u64) {
        self.send_read_set(&task, expected_ns);
        task.head.binding.profile(self.index).pushed_back.add(1);
        self.post().profile.pushed_back.add(1);
        self.scheduler.has_shed = true;
        self.recycle(task);
    }

    fn send_read_set(&mut self, task: &Task, expected_ns: u64) {
        let (binding, accesses, attempt) =
            (&task.head.binding, task.call.accesses(), task.call.attempt());
        let reads = accesses.entries().iter().filter_map(|entry| {
            let (version, _) = entry.observed().stamp()?;
            let record = entry.observed().record();
            let content =
                record.map_or(Content::Absent, |it| binding.peer.content(it, || entry.hash));
            Some(Read { address: accesses.address(entry), seen: Seen { version, content } })
        });
        let pushback = Pushback {
            hash: binding.extension.library.artifact().hash().0,
            history: binding.tenant().history,
            now_us: attempt.now_us,
            seed: attempt.seed,
            reads: Items(reads),
        };
        let hints = Hints { compute_ns: expected_ns, ..task.head.hints() };
        self.outlet.send(task.head.recipient(), highest_read(accesses), &pushback, hints);
    }

    /// Restarts a call that does not yield where it keeps nobody waiting: on its client, if its
    /// tenant has a queue on the slow lanes and `auto` says so, and otherwise on a lane.
    pub(super) fn move_to_lane(&mut self, mut task: Task, lane: usize) {
        let binding = task.head.binding.clone();
        let (tenant, profile) = (binding.tenant(), binding.profile(self.index));
        task.call.restart(self.fresh_attempt());
        let usual_ns = binding
            .extension
            .profiles(binding.function)
            .map(|profile| profile.compute_ns.get())
            .max();
        task.head.expected_ns = usual_ns.unwrap_or(0).max(WORKER_PATIENCE_NS);
        let is_new = task.head.lane_share.is_none();
        let calls = tenant.slow_lane_calls.used() + usize::from(is_new);
        if task.ticket.is_none()
            && self.auto_sheds(&task, calls, calls as u64 * task.head.expected_ns)
        {
            let expected_ns = self.promise(&task);
            return self.push_back(task, expected_ns);
        }
        let arguments = SmallVec::from_slice(task.call.arguments());
        if is_new {
            let place = tenant.slow_lane_calls.take(1, LANE_CALLS_MAX);
            let bytes = tenant.slow_lane_bytes.take(arguments.len(), LANE_BYTES_MAX);
            task.head.lane_share = place.zip(bytes).map(Box::new);
        }
        if task.head.lane_share.is_none() {
            let message =
                "too many of the tenant's calls that do not yield are waiting for the slow lane";
            self.refuse_call(&task.head, Failure::new(ErrorKind::Overloaded, message), Version(0));
            return self.recycle(task);
        }
        profile.slow_lane.add(is_new.into());
        let arrival = Arrival { head: task.head, arguments };
        self.node.lane(lane).mailbox.send(Mail::Calls(vec![Work::Arrival(arrival)]));
    }
}
