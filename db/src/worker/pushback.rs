//! Moving calls off a worker: back to their clients, or to a slow lane.

use hashbrown::HashMap;
use smallvec::SmallVec;
use splinter_placement::{Call, Load, Pass, Verdict, is_overloaded, policy};
use splinter_wire::reply::{Content, Pushback, Read, Seen};
use splinter_wire::{ErrorKind, Failure, Hints, Items, Limit, Version};

use super::task::{Arrival, Task, Work};
use super::{Mail, WORKER_PATIENCE_NS, Worker};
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
        task.head
            .binding
            .history
            .client_ns
            .measured()
            .unwrap_or(on_server_ns)
            .max(task.call.compute_ns())
    }

    /// Whether a task's policy would move it out of a queue of `calls` calls that need `server_ns`.
    fn moves(&self, task: &Task, (calls, server_ns): (usize, u64), pass: Option<Pass>) -> bool {
        let Some(policy) = policy(task.head.placement) else { return false };
        let (binding, bytes) = (&task.head.binding, task.call.accesses().bytes());
        let verdict = if task.ticket.is_some() {
            Verdict::Stays("it has had to wait its turn for keys that others want")
        } else if self.rules.limits.check(Limit::TransactionBytes, bytes).is_err() {
            Verdict::Stays("it has read too much to ship")
        } else {
            let call = Call {
                compute_ns: task.call.compute_ns(),
                records: task.records(),
                waits: task.call.waits(),
                has_all_records: binding.history.waits.measured() == Some(task.call.waits()),
                left_ns: task.head.expected_ns,
                usual_ns: binding.profile(self.index).long_compute_ns.measured(),
                on_client_ns: binding.peer.time_for(self.cost_on_client_ns(task)),
                aborts: task.head.aborts,
                is_old: task.pass < self.scheduler.pass_number,
            };
            let k = self.node.tuning.k();
            let load = Load {
                k,
                saturation: self.pressure.saturation((k / 2.0 * server_ns as f64) as u64),
                calls,
                server_ns,
                client_ns: binding.peer.load_ns(),
                round_trip_ns: binding.peer.round_trip_ns.get(),
                pass,
            };
            policy.place(&call, self.costs(binding), &load)
        };
        task.head.last_verdict.iter().for_each(|last_verdict| last_verdict.set(verdict));
        if let Verdict::Stays(why) = verdict {
            task.why_kept.set(Some(why));
        }
        matches!(verdict, Verdict::Moves(_))
    }

    /// Queues or pushes back the tasks that have just outlasted their first slice. They are the
    /// youngest, so moving them wastes the least.
    pub(super) fn place_newly_long(&mut self) {
        while let Some(task) = self.scheduler.newly_long.pop() {
            let undecided = self.scheduler.newly_long.iter().chain([&task]).map(|it| &it.head);
            let calls = self.flows.arrivals + self.flows.tasks + undecided.clone().count();
            let own = undecided.filter(|head| head.flow == task.head.flow);
            let own_ns = own.map(|head| head.expected_ns as i64).sum();
            let server_ns = self.flows.queue_ns(task.head.flow(), own_ns, 0);
            if self.moves(&task, (calls, server_ns), None) {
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

        let may_move = |task: &Task| task.is_long && policy(task.head.placement).is_some();
        let movable = self.flows.all_tasks().enumerate().filter(|(_, task)| may_move(task));
        let mut movable: Vec<_> = movable.collect();
        movable.sort_unstable_by_key(|(_, task)| std::cmp::Reverse(task.head.arrived_ns));
        let (mut chosen, mut moved_ns) = (Vec::new(), HashMap::<usize, i64>::new());
        for (place, task) in movable {
            let calls = self.flows.arrivals + self.flows.tasks - chosen.len();
            let flow = task.head.flow();
            let server_ns = self.flows.queue_ns(flow, -moved_ns.get(&flow).unwrap_or(&0), 0);
            if self.moves(task, (calls, server_ns), Some(pass)) {
                chosen.push((place, self.promise(task)));
                *moved_ns.entry(flow).or_default() += task.head.expected_ns as i64;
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
        is_overloaded(pass, self.node.tuning.k())
    }

    /// Counts a task as on its way to its client, and returns what it is expected to take there.
    fn promise(&self, task: &Task) -> u64 {
        let expected_ns = self.cost_on_client_ns(task);
        task.head.binding.peer.count_pushback(expected_ns);
        expected_ns
    }

    /// Sends a task's read set to its client, and forgets the task.
    fn push_back(&mut self, task: Task, expected_ns: u64) {
        task.head.last_verdict.iter().for_each(|last_verdict| self.explain(&task, last_verdict));
        let advice = self.advice(&task.head);
        self.send_read_set(&task, Hints { compute_ns: expected_ns, advice, ..task.head.hints() });
        task.head.binding.profile(self.index).pushed_back.add(1);
        self.thread().profile.pushed_back.add(1);
        self.scheduler.has_shed = true;
        self.recycle(task);
    }

    fn send_read_set(&mut self, task: &Task, hints: Hints) {
        let (binding, accesses, attempt) =
            (&task.head.binding, task.call.accesses(), task.call.attempt());
        let shipped = if self.node.tuning.ships_reads() { accesses.entries() } else { &[] };
        let reads = shipped.iter().filter_map(|entry| {
            let (version, _) = entry.observed().stamp()?;
            let record = entry.observed().record();
            let content = record.map_or(Content::Absent, |it| binding.content(it, || entry.hash));
            Some(Read { address: accesses.address(entry), seen: Seen { version, content } })
        });
        let hash = binding.extension.library.artifact().client_hash();
        let pushback = Pushback {
            hash: hash.expect("a call may move only if clients have its code").0,
            history: binding.tenant().history(),
            now_us: attempt.now_us,
            seed: attempt.seed,
            reads: Items(reads),
        };
        self.outlet.send(task.head.recipient(), highest_read(accesses), &pushback, hints);
    }

    /// Restarts a call that does not yield where it keeps nobody waiting: on its client, if its
    /// tenant has a queue on the slow lanes and its policy says so, and otherwise on a lane.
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
        if self.moves(&task, (calls, calls as u64 * task.head.expected_ns), None) {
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
