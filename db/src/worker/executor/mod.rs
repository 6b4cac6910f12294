//! The executor: it runs the calls that the scheduler chooses, and sends each on from there, to its
//! commit, back to a queue, to its client or to a slow lane.

mod advice;
mod commit;
mod explanation;
mod lookups;
mod pushback;
mod quick;
mod ranges;
mod returning;
mod runner;
mod scripts;
mod watching;

use crossbeam_epoch::Guard;
use smallvec::SmallVec;
use splinter_sandbox::Attempt;
use splinter_store::Refusal;
use splinter_txn::ChargedWork;
use splinter_wire::{ErrorKind, Failure, Hints, Rights, Version};

use self::advice::Advisor;
use self::explanation::{explain, send_trace};
use self::pushback::Queue;
pub(super) use self::quick::{QuickCall, SinceClock, is_quick};
use self::returning::Returning;
use self::runner::{LONG_STRETCH_NS, Runner, WORKER_RUN_NS_MAX};
use super::accounts::count_call;
use super::io::Io;
use super::once::{Caller, Ending};
use super::scheduler::{SLICE_NS, Scheduler, prolong_turn};
use super::thread::ThreadState;
use crate::mail::Mail;
use crate::settings::BATCH_MAX;
use crate::task::{Arrival, Head, State, Task, Work};

/// A batch that has taken this long is broken off, and what is left of it queues like old tasks.
const BATCH_NS: u64 = 200_000;

/// After this many conflicts a call runs with reservations, and can lose only to an older one.
const ABORTS_TO_ESCALATE: u64 = 4;

/// How many of a tenant's calls the slow lanes take, and how many bytes of their arguments.
const LANE_CALLS_MAX: usize = 4096;
const LANE_BYTES_MAX: usize = 64 << 20;

pub(super) struct Executor {
    runner: Runner,
    advisor: Advisor,
    /// The tasks that are running interleaved. It is empty between steps, as the next is.
    batch: Vec<Task>,
    /// Tasks that have just outlasted their first slice.
    newly_long: Vec<Task>,
    /// The time that this step has spent sending replies early, which is part of dispatch.
    sending_ns: u64,
    returning: Option<Returning>,
    /// The time that this step has spent on quick calls.
    quick_ns: u64,
    /// The part of I that the quick calls in the batch have cost so far.
    starting_ns: u64,
}

impl Executor {
    pub(super) fn new(thread: &ThreadState) -> Self {
        let (advisor, batch, newly_long) = Default::default();
        Self {
            runner: Runner::new(thread),
            advisor,
            batch,
            newly_long,
            sending_ns: 0,
            returning: None,
            quick_ns: 0,
            starting_ns: 0,
        }
    }

    /// Starts new calls and continues old ones. Returns the time that took, if there were any.
    pub(super) fn run_calls(&mut self, io: &mut Io, scheduler: &mut Scheduler) -> Option<u64> {
        if scheduler.flows.calls() == 0 {
            if !io.connections.table.has_requests() {
                self.returning = None;
            }
            return None;
        }
        if scheduler.flows.tasks > 0 {
            self.end_passes(io, scheduler);
        }
        self.flush_before_stretch(io, scheduler);
        let (began_ns, mut batch) = (io.thread.now_ns, std::mem::take(&mut self.batch));
        self.sending_ns = 0;
        // On a slow lane the next call may take seconds, and a call with a turn has writers waiting.
        let is_urgent =
            !io.thread.is_worker() && scheduler.flows.all_tasks().any(Task::holds_reservations);
        let mut ran_any = !is_urgent && self.run_new_calls(&mut batch, io, scheduler);
        if scheduler.flows.tasks > 0 {
            self.flush_before_stretch(io, scheduler);
        }
        let end_ns = io.thread.now_ns + SLICE_NS;
        // The count ends the loop where the clock is virtual and calls are charged nothing.
        for _ in 0..BATCH_MAX {
            let Some(task) = scheduler.next_task(is_urgent, &io.thread) else { break };
            ran_any = true;
            let (flow, turn_began_ns) = (task.head.flow(), io.thread.now_ns);
            batch.push(task);
            let spent_ns = self.run(&mut batch, turn_began_ns + 2 * SLICE_NS, io, scheduler);
            // Beside a very short turn, switching tasks is no small cost.
            scheduler.flows.charge(flow, io.thread.now_ns.saturating_sub(turn_began_ns + spent_ns));
            self.place_newly_long(None, io, scheduler);
            if io.thread.now_ns >= end_ns {
                break;
            }
        }
        self.batch = batch;
        ran_any.then(|| io.thread.now_ns.saturating_sub(began_ns + self.sending_ns))
    }

    /// Runs up to B new calls for their first slice, and measures I. Tells whether there were any.
    #[inline]
    fn run_new_calls(
        &mut self,
        batch: &mut Vec<Task>,
        io: &mut Io,
        scheduler: &mut Scheduler,
    ) -> bool {
        let began_ns = io.thread.now_ns;
        let congested = scheduler.admit(
            &io.thread,
            #[inline(always)]
            |arrival| batch.push(self.runner.new_task(arrival, &io.thread)),
        );
        let (calls, has_held_back) = (batch.len(), !congested.is_empty());
        congested.into_iter().for_each(|arrival| io.connections.table.hold_back(arrival));
        if calls == 0 {
            return has_held_back;
        }
        batch.iter_mut().for_each(|task| escalate_if_losing(task, &io.thread));
        io.thread.clock.charge(ChargedWork::Invocation, calls);
        let returning = self.returning.take().filter(|it| it.is_recent(began_ns));
        self.runner.is_alone = calls + scheduler.flows.calls() == 1
            && returning.is_none()
            && !io.connections.table.has_requests();
        let spent_ns = self.run(batch, began_ns + BATCH_NS, io, scheduler);
        self.runner.is_alone = false;
        let overhead_ns = io.thread.now_ns.saturating_sub(began_ns + spent_ns + self.sending_ns);
        io.thread.record_invocations(overhead_ns, calls);
        self.place_newly_long(returning, io, scheduler);
        true
    }

    /// Sends the replies that wait, if the next call may well not yield.
    #[inline]
    fn flush_before_stretch(&mut self, io: &mut Io, scheduler: &mut Scheduler) {
        if io.thread.now_ns < self.runner.expects_stretch_until_ns {
            self.sending_ns += io.flush(&mut scheduler.flows);
        }
    }

    /// Runs the tasks until each has ended or used up its slice, or until `end_ns`, and leaves
    /// the batch empty. Returns the time that went to their compute and their lookups.
    fn run(
        &mut self,
        batch: &mut Vec<Task>,
        end_ns: u64,
        io: &mut Io,
        scheduler: &mut Scheduler,
    ) -> u64 {
        // Records are lent to tasks while this is held. A slow lane may not hold it for a whole
        // slice, so there they are counted at once.
        let lending = io.thread.is_worker().then(crossbeam_epoch::pin);
        let mut spent_ns = 0;
        io.thread.tick();
        while !batch.is_empty() {
            let (thread, flows) = (&mut io.thread, &mut scheduler.flows);
            // SAFETY: `settle` clears each call or has it hold its records, before `lending` ends.
            spent_ns +=
                unsafe { self.runner.round(batch, end_ns, lending.as_ref(), thread, flows) };
            let is_late = io.thread.now_ns >= end_ns;
            let stays = |task: &Task| matches!(task.state, State::Running) && !is_late;
            if !batch.iter().all(stays) {
                let guard = crossbeam_epoch::pin();
                for task in batch.extract_if(.., |task| !stays(task)) {
                    self.settle(task, io, scheduler, &guard);
                }
                io.thread.tick();
            }
        }
        scheduler.flows.charge_deferred();
        spent_ns
    }

    /// Sends a task that leaves the batch to wherever it goes next.
    #[inline]
    fn settle(&mut self, mut task: Task, io: &mut Io, scheduler: &mut Scheduler, guard: &Guard) {
        if matches!(task.state, State::Ended) {
            let flow = task.head.flow();
            if let Some(records) = self.finish(task, io, scheduler, guard) {
                let ThreadState { invocation_cost, lookup_cost, .. } = &io.thread;
                scheduler
                    .flows
                    .charge_later(flow, invocation_cost.ns() + records * lookup_cost.ns());
            }
            return;
        }
        if task.head.is_unwanted() {
            if let Err(failure) = task.head.binding.identity.require(Rights::NONE) {
                refuse(&task.head, failure, Version(0), io);
            }
            return self.runner.recycle(task);
        }
        task.call.hold();
        match std::mem::replace(&mut task.state, State::Running) {
            State::Watching => self.send_to_watchers(task, None, io),
            State::Blocked(not_yet) => scheduler.park_task(task, not_yet),
            State::Queued(not_yet) => {
                scheduler.park_task(Task { state: State::Starting, ..task }, not_yet)
            }
            State::Overran(lane) => self.move_to_lane(task, lane, io, scheduler),
            State::SliceOver | State::Paused => {
                task.head.expected_ns = pushback::expected_left_ns(&task, &io.thread);
                prolong_turn(&mut task, &io.thread);
                match std::mem::replace(&mut task.is_long, true) {
                    true => scheduler.flows.continue_turn_or_queue(task),
                    false => self.newly_long.push(task),
                }
            }
            // A script may have any number of calls, so it lets others run between them.
            state if task.head.script.is_some() => {
                scheduler.flows.push_task(Task { state, ..task }, false)
            }
            // The batch ran out of time before this task had had its slice.
            state if task.is_long => scheduler.flows.continue_turn_or_queue(Task { state, ..task }),
            state => scheduler.flows.push_broken_off(Task { state, ..task }),
        }
    }

    /// Commits and answers a call that has ended, or else has it try again. If it has been counted,
    /// returns how many records it accessed.
    #[inline(always)]
    fn finish(
        &mut self,
        mut task: Task,
        io: &mut Io,
        scheduler: &mut Scheduler,
        guard: &Guard,
    ) -> Option<u64> {
        if task.head.script.is_some() {
            task = self.advance_script(task, io, scheduler, guard)?;
        }
        let records = task.records();
        if u64::from(task.stretch_ns) > LONG_STRETCH_NS && scheduler.flows.calls() == 0 {
            // This looks before the reply leaves, so what it finds is not that caller's next call.
            let (flow, time_ns, ended_ns) =
                (task.head.flow(), task.stretch_ns.into(), io.thread.now_ns);
            let has_kept_waiting = io.connections.finds_requests(ended_ns);
            self.returning = has_kept_waiting.then_some(Returning { flow, time_ns, ended_ns });
        }
        if task.head.inquiry.is_some() {
            explain(&task, io, &scheduler.flows);
            send_trace(&mut task, io);
        }
        if task.head.waiting.as_ref().is_some_and(|waiting| waiting.is_subscription())
            && matches!(task.call.outcome(), Some(Ok(_)))
        {
            self.publish(task, io, scheduler, guard);
            return Some(records);
        }
        let advice = self.advisor.advice(&task.head, &io.thread, scheduler);
        let hints = Hints { advice, ..task.head.hints() };
        io.replies.may_delay = task.is_long;
        let ending = commit::commit((&mut task).into(), &hints, io, &mut scheduler.flows, guard);
        io.replies.may_delay = false;
        if task.head.waiting.is_some() {
            // Its caller has waited longer than the writer who woke it.
            io.connections.table.flush_first(&task.head.binding.peer);
        }
        if self.runner.is_alone {
            // Nothing else is waiting, so the reply is sent before the statistics are updated.
            self.sending_ns += io.flush(&mut scheduler.flows);
        }
        let is_error = match ending {
            Ok((Ending::Answered, is_error)) => is_error,
            Ok((Ending::Duplicate, _)) => {
                self.runner.recycle(task);
                return None;
            }
            Err(Refusal::Failed(failure, shown)) => {
                refuse(&task.head, failure, shown, io);
                true
            }
            Err(Refusal::Conflict) => {
                retry(task, &io.thread, scheduler);
                return None;
            }
            Err(Refusal::NotYet(not_yet)) => {
                task.call.hold();
                scheduler.park_task(task, not_yet);
                return None;
            }
        };
        if task.head.script.is_none() {
            count_call(&io.thread, &task, records, is_error);
        }
        self.runner.recycle(task);
        Some(records)
    }

    /// Takes a script beyond its call that has ended, and gives its task back if that is to commit.
    #[cold]
    fn advance_script(
        &mut self,
        mut task: Task,
        io: &mut Io,
        scheduler: &mut Scheduler,
        guard: &Guard,
    ) -> Option<Task> {
        task.state = self.runner.continue_script(&mut task, &mut io.thread);
        scheduler.flows.charge_later(task.head.flow(), io.thread.tick());
        if matches!(task.state, State::Ended) {
            return Some(task);
        }
        self.settle(task, io, scheduler, guard);
        None
    }

    /// Queues or pushes back the tasks that have just outlasted their first slice. They are the
    /// youngest, so moving them wastes the least.
    #[inline]
    fn place_newly_long(
        &mut self,
        returning: Option<Returning>,
        io: &mut Io,
        scheduler: &mut Scheduler,
    ) {
        while let Some(task) = self.newly_long.pop() {
            let undecided = self.newly_long.iter().chain([&task]).map(|it| &it.head);
            let calls = scheduler.flows.calls()
                + undecided.clone().count()
                + usize::from(returning.is_some());
            let own = undecided.filter(|head| head.flow == task.head.flow);
            let own_ns = own.map(|head| head.expected_ns as i64).sum();
            let queued_ns = scheduler.flows.queue_ns(task.head.flow(), own_ns, 0);
            let server_ns =
                queued_ns + returning.map_or(0, |it| it.adds_ns(task.head.flow(), queued_ns));
            match pushback::decide(
                &task,
                Queue { calls, server_ns, pass: None },
                &io.thread,
                scheduler,
            ) {
                Some(client_ns) => self.push_back(task, client_ns, io, scheduler),
                None => scheduler.flows.continue_turn_or_queue(task),
            }
        }
    }

    /// Ends the pass of each tenant whose tasks have all had their turn, and begins its next. In
    /// between, it pushes back what each task's policy says to.
    fn end_passes(&mut self, io: &mut Io, scheduler: &mut Scheduler) {
        let (batch, k) = (io.thread.node.tuning.batch(), io.thread.node.tuning.k());
        let mut must_send = false;
        for flow in scheduler.flows.begin_step(batch, k) {
            let pass = scheduler.flows.pass_of(flow, batch);
            if io.thread.is_worker() {
                must_send |= scheduler.flows.tasks_of(flow).next().is_some_and(Task::takes_turns);
                for (task, client_ns) in pushback::take_at_end_of(pass, flow, &io.thread, scheduler)
                {
                    self.push_back(task, client_ns, io, scheduler);
                }
            }
            scheduler.begin_pass(flow, pass, &io.thread);
        }
        // Algorithm 1 dispatches between two passes, so that clients have work during the next.
        if must_send {
            io.flush(&mut scheduler.flows);
        }
    }

    /// Sends a task's read set to its client, where it should take `client_ns`, and forgets it.
    fn push_back(&mut self, task: Task, client_ns: u64, io: &mut Io, scheduler: &mut Scheduler) {
        explain(&task, io, &scheduler.flows);
        let advice = self.advisor.advice(&task.head, &io.thread, scheduler);
        pushback::send_read_set(
            &task,
            Hints { compute_ns: client_ns, advice, ..task.head.hints() },
            io,
        );
        task.head.binding.profile(io.thread.index).pushed_back.add(1);
        io.thread.profile().pushed_back.add(1);
        scheduler.was_overloaded = true;
        self.runner.recycle(task);
    }

    /// Restarts a call that does not yield where it keeps nobody waiting: on its client, if its
    /// tenant has a queue on the slow lanes and its policy says so, and otherwise on a lane.
    fn move_to_lane(
        &mut self,
        mut task: Task,
        lane: usize,
        io: &mut Io,
        scheduler: &mut Scheduler,
    ) {
        let binding = task.head.binding.clone();
        let (tenant, profiles) = (binding.tenant(), binding.extension.profiles(binding.function));
        task.call.restart(self.runner.fresh_attempt(&io.thread));
        let usual_ns = profiles.map(|profile| profile.compute_ns.get()).max();
        task.head.expected_ns = usual_ns.unwrap_or(0).max(WORKER_RUN_NS_MAX);
        let is_new = task.head.held.as_ref().is_none_or(|held| held.lane_share.is_none());
        let calls = tenant.slow_lane_calls.used() + usize::from(is_new);
        let queue = Queue { calls, server_ns: calls as u64 * task.head.expected_ns, pass: None };
        if let Some(client_ns) = pushback::decide(&task, queue, &io.thread, scheduler) {
            return self.push_back(task, client_ns, io, scheduler);
        }
        let arguments = SmallVec::from_slice(task.call.arguments());
        let held = task.head.held.get_or_insert_default();
        if is_new {
            let place = tenant.slow_lane_calls.take(1, LANE_CALLS_MAX);
            let bytes = tenant.slow_lane_bytes.take(arguments.len(), LANE_BYTES_MAX);
            held.lane_share = place.zip(bytes);
        }
        if held.lane_share.is_none() {
            let message =
                "too many of the tenant's calls that do not yield are waiting for the slow lane";
            refuse(&task.head, Failure::new(ErrorKind::Overloaded, message), Version(0), io);
            return self.runner.recycle(task);
        }
        binding.profile(io.thread.index).slow_lane.add(is_new.into());
        let arrival = Work::Arrival(Arrival { head: task.head, arguments });
        io.thread.node.lane(lane).mailbox.send(Mail::Calls(vec![arrival]));
    }
}

fn refuse(head: &Head, failure: Failure, shown: Version, io: &mut Io) {
    Caller::of(&head.binding, head.route).refuse(io, failure, shown, head.hints());
}

/// Starts a call again after a conflict.
///
/// The first retry runs next and alone, since it has usually lost to another task of its own
/// batch. Later ones back off by waiting behind the tenant's other tasks.
fn retry(mut task: Task, thread: &ThreadState, scheduler: &mut Scheduler) {
    task.head.aborts += 1;
    task.head.binding.profile(thread.index).aborts.add(1);
    escalate_if_losing(&mut task, thread);
    if let Some(escalation) = &mut task.escalation {
        task.head.binding.tenant().store.queue_for(task.call.accesses(), &escalation.ticket);
        escalation.covers_all_reads = false;
    }
    task.call.restart(Attempt::default());
    (task.state, task.is_long) = (State::Starting, false);
    match task.head.aborts {
        1 => scheduler.flows.push_broken_off(task),
        _ => scheduler.flows.push_task(task, false),
    }
}

#[inline]
fn escalate_if_losing(task: &mut Task, thread: &ThreadState) {
    if task.head.aborts >= ABORTS_TO_ESCALATE && task.escalation.is_none() {
        task.head.binding.profile(thread.index).escalated.add(1);
        task.escalate();
    }
}

#[cfg(test)]
mod tests {
    use splinter_wire::Version;

    use crate::worker::fixture::Fixture;

    #[test]
    fn calls_of_one_batch_that_conflict_are_run_again_until_each_has_taken_effect_once() {
        let mut fixture = Fixture::new();
        (0..3).for_each(|_| fixture.send_increment());
        fixture.read_requests();
        fixture.run_calls();
        assert_eq!(fixture.replies(), ["returned [1]", "returned [2]", "returned [3]"]);
        let extension = fixture.tenant().extension("kv").unwrap();
        assert_eq!(
            extension.profile(extension.function("increment").unwrap().0, 0).aborts.get(),
            2
        );
    }

    #[test]
    fn a_call_that_waits_for_a_move_takes_no_ticket() {
        let mut fixture = Fixture::new();
        let store = &fixture.tenant().store;
        store.begin_arrival(Version(0), 0);
        fixture.send_increment();
        fixture.read_requests();
        fixture.run_calls();
        assert!(fixture.replies().is_empty() && !fixture.has_mail());
        store.end_arrival();
        fixture.worker.read_mail();
        let task = fixture.worker.scheduler.flows.all_tasks().next().unwrap();
        assert!(task.escalation.is_none());
        fixture.run_calls();
        assert_eq!(fixture.replies(), ["returned [1]"]);
    }
}
