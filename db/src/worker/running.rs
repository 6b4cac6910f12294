//! Running a batch of tasks interleaved, and what becomes of each.
//!
//! A round resumes every task until it wants a record, and then has those records looked up.

use std::sync::atomic::Ordering::Relaxed;

use crossbeam_epoch::Guard;
use rand::Rng;
use splinter_sandbox::{Attempt, Background, Step, in_background};
use splinter_txn::Chore;
use splinter_wire::{Hints, Placement, Rights, Version};

use super::Worker;
use super::lookups::Lookups;
use super::once::{Ending, Verdict};
use super::task::{Head, Need, Task};
use crate::node::Role;
use crate::store::{Intent, Refusal, Ticket};

/// After this many conflicts a call runs with reservations, and can lose only to an older one.
const ABORTS_TO_ESCALATE: u64 = 4;

impl Worker {
    /// Runs the tasks until each has ended or used up its slice, or until `end_ns`, and leaves
    /// the batch empty. Returns the time that went to their compute and their lookups.
    pub(super) fn run(&mut self, batch: &mut Vec<Task>, end_ns: u64) -> u64 {
        // Records are lent to tasks while this is held. A slow lane may not hold it for a whole
        // slice, so there they are counted at once.
        let lending = (self.role == Role::Worker).then(crossbeam_epoch::pin);
        let mut spent_ns = 0;
        self.tick();
        while !batch.is_empty() {
            spent_ns += self.round(batch, end_ns, lending.as_ref());
            let is_late = self.now_ns >= end_ns;
            let stays = |task: &Task| task.need == Need::Resume && !task.is_blocked && !is_late;
            if !batch.iter().all(stays) {
                let guard = crossbeam_epoch::pin();
                for task in batch.extract_if(.., |task| !stays(task)) {
                    self.settle(task, &guard);
                }
                self.tick();
            }
        }
        self.flows.settle_tab();
        spent_ns
    }

    /// Resumes each task that can run, and looks up what they then want. Returns the time taken.
    #[inline(never)]
    fn round(&mut self, batch: &mut [Task], end_ns: u64, lending: Option<&Guard>) -> u64 {
        let began_ns = self.now_ns;
        if lending.is_none() {
            batch.iter_mut().for_each(|task| self.advance_in_background(task));
        }
        let guard = &crossbeam_epoch::pin();
        let mut lookups = Lookups::new(guard);
        let mut rest = batch;
        while let Some(task) = rest.split_off_first_mut() {
            rest.first().inspect(|next| next.call.warm());
            if lending.is_some() {
                self.advance(task);
            }
            if matches!(task.need, Need::Resume | Need::Pause) && !task.is_blocked {
                lookups.add(task);
            }
            if self.now_ns >= end_ns {
                break;
            }
        }
        // SAFETY: `run` keeps `lending` pinned until `settle` has either cleared each call or had
        // it hold its records.
        let count = unsafe { lookups.finish(&mut self.context, lending) };
        if count > 0 {
            self.rules.clock.charge(Chore::Lookup, count);
            let time_ns = self.tick();
            self.scheduler.lookup_cost.record(time_ns, count);
        }
        self.now_ns.saturating_sub(began_ns)
    }

    #[cold]
    fn advance_in_background(&mut self, task: &mut Task) {
        let (node, peer) = (self.node.clone(), task.head.binding.peer.clone());
        let background =
            Background { is_unwanted: &peer.is_closed, foreground_ns: &|| node.busy_ns() };
        in_background(&background, || self.advance(task));
    }

    /// Runs a task until it wants a record, unless it cannot run now.
    #[inline(always)]
    fn advance(&mut self, task: &mut Task) {
        if task.need == Need::Start {
            self.begin_attempt(task);
        }
        if task.need == Need::Resume && !task.is_blocked {
            self.resume(task);
        }
    }

    #[inline(always)]
    fn begin_attempt(&mut self, task: &mut Task) {
        let binding = &task.head.binding;
        if is_unwanted(task) {
            task.need = Need::Slice;
            return;
        }
        let detour = binding.extension.detour(binding.function, self.now_ns);
        if let Some(lane) = detour.filter(|&lane| lane >= self.next_lane()) {
            task.need = Need::Lane(lane);
            return;
        }
        task.is_reserved = task.ticket.as_ref().is_some_and(|ticket| ticket.turn().is_some());
        task.is_blocked = task.ticket.is_some() && !task.is_reserved;
        if !task.is_blocked {
            task.began_ns = task.began_ns.min(self.now_ns);
            task.retrying_ns = self.now_ns - task.began_ns;
            task.call.restart(self.fresh_attempt());
            (task.need, task.slice_end_ns) = (Need::Resume, self.first_slice_ns(task));
            task.pause_at = self.pause_at(&task.head);
        }
    }

    #[inline]
    pub(super) fn fresh_attempt(&mut self) -> Attempt {
        Attempt { now_us: self.unix_us, seed: self.random.next_u64() }
    }

    /// The slow lane for calls that overrun this thread's patience.
    fn next_lane(&self) -> usize {
        if let Role::Lane(lane) = self.role { lane + 1 } else { 0 }
    }

    #[inline(always)]
    fn resume(&mut self, task: &mut Task) {
        let Task { head, call, .. } = task;
        let (binding, began_ns) = (&head.binding, self.now_ns);
        let slice_ns = task.slice_end_ns.saturating_sub(call.compute_ns());
        let was_waiting = !call.accesses().unsettled().is_empty();
        let step = call.resume(&binding.extension.library, &self.rules, slice_ns, &mut self.now_ns);
        let time_ns = self.now_ns.saturating_sub(began_ns);
        self.flows.run_up(head.flow(), time_ns);
        task.need = match step {
            Step::Waiting
                if call.waits() == u64::from(task.pause_at) && !task.is_long && !was_waiting =>
            {
                Need::Pause
            }
            // One that was only asking again has made no headway, so its slice cannot be over.
            Step::Waiting if call.compute_ns() < task.slice_end_ns || was_waiting => Need::Resume,
            Step::Waiting | Step::Yielded => Need::Slice,
            Step::Ended => Need::Commit,
            Step::Abandoned if binding.peer.is_closed.load(Relaxed) => Need::Slice,
            Step::Abandoned => {
                binding.extension.note_overrun(binding.function, self.next_lane(), self.now_ns);
                Need::Lane(self.next_lane())
            }
        };
        self.note_stretch(task, time_ns);
    }

    /// Sends a task that leaves the batch to wherever it goes next.
    #[inline]
    fn settle(&mut self, mut task: Task, guard: &Guard) {
        if task.need == Need::Commit {
            return self.commit(task, guard);
        }
        if is_unwanted(&task) {
            if let Err(failure) = task.head.binding.identity.require(Rights::NONE) {
                self.refuse_call(&task.head, failure, Version(0));
            }
            return self.recycle(task);
        }
        task.call.hold();
        match task.need {
            _ if task.is_blocked => self.block(task),
            Need::Lane(lane) => self.move_to_lane(task, lane),
            Need::Slice | Need::Pause => {
                task.need = Need::Resume;
                task.head.expected_ns = self.expected_left_ns(&task);
                match std::mem::replace(&mut task.is_long, true) {
                    true => self.flows.push_task(task, false),
                    false => self.scheduler.newly_long.push(task),
                }
            }
            // The batch ran out of time before this task had had its slice.
            _ if task.is_long => self.flows.push_task(task, false),
            _ => self.flows.push_broken_off(task),
        }
    }

    /// Parks a task that holds its records.
    fn block(&mut self, mut task: Task) {
        task.is_blocked = false;
        if task.need == Need::Pause {
            task.need = Need::Resume;
        }
        self.park(task);
    }

    #[inline]
    fn commit(&mut self, mut task: Task, guard: &Guard) {
        let records = task.records();
        task.head.last_verdict.iter().for_each(|last_verdict| self.explain(&task, last_verdict));
        let hints = Hints { advice: self.advice(&task.head), ..task.head.hints() };
        self.outlet.is_patient = task.is_long;
        let Task { head, call, ticket, is_reserved, .. } = &mut task;
        let (identity, turn) = (&head.binding.identity, ticket.as_deref().and_then(Ticket::turn));
        let (store, (accesses, mut outcome)) = (&identity.tenant.store, call.to_commit());
        let translated;
        if let (true, Ok(result)) = (head.binding.peer.is_resp, outcome) {
            translated = self.translate_result((&head.binding, head.recipient()), result);
            outcome = translated.as_deref().inspect_err(|_| accesses.drop_writes());
        }
        let (has_writes, mut is_error) = (accesses.write_count() > 0, outcome.is_err());
        let caller = (head.recipient(), head.binding.lease_to_write());
        let ending = self.conclude(
            caller,
            (Verdict::Call(outcome), &hints),
            #[inline(always)]
            |worker, receipt| {
                identity
                    .require(Rights::NONE)
                    .map_err(|ended| Refusal::Failed(ended, Version(0)))?;
                // A turn that came in the middle of the attempt does not cover the earlier reads.
                if turn.is_some() && !*is_reserved {
                    return store.commit(accesses, (turn, receipt), &mut worker.context, guard);
                }
                store.commit_own(accesses, (turn, receipt), &mut worker.context, guard)
            },
        );
        self.outlet.is_patient = false;
        if self.scheduler.is_alone {
            self.scheduler.sending_ns += self.flush();
        }
        if has_writes {
            self.adopt_sweeping(&identity.tenant);
        }
        match ending {
            Ok(Ending::Answered) => {}
            Ok(Ending::Duplicate) => return self.recycle(task),
            Err(Refusal::Failed(failure, version)) => {
                self.refuse_call(head, failure, version);
                is_error = true;
            }
            Err(Refusal::Conflict) => return self.retry_task(task),
            Err(Refusal::NotYet) => {
                task.call.hold();
                // With a ticket, later reservations cannot keep it waiting for ever.
                task.ticket.get_or_insert_with(|| new_ticket(&task.head));
                return self.block(task);
            }
        }
        self.count_answer(&task, records, is_error);
        self.recycle(task);
    }

    #[inline(always)]
    fn count_answer(&mut self, task: &Task, records: u64, is_error: bool) {
        let Task { head, call, .. } = task;
        let profile = head.binding.profile(self.index);
        profile.errors.add(is_error.into());
        profile.on_server.add(1);
        profile.records.add(records);
        profile.count_compute(call.compute_ns(), task.is_long);
        if head.placement != Placement::Server {
            self.learn_from(task, records);
        }
        self.thread().profile.calls.add(1);
        self.account_call(task);
        let each_ns = self.thread().profile.invocation_ns.get();
        self.flows.run_up(head.flow(), each_ns + records * self.scheduler.lookup_cost.ns());
    }

    /// Starts a call again after a conflict.
    ///
    /// The first retry runs next and alone, since the usual rival is another task of its own
    /// batch. Later ones back off by waiting behind the tenant's other tasks.
    fn retry_task(&mut self, mut task: Task) {
        task.head.aborts += 1;
        task.head.binding.profile(self.index).aborts.add(1);
        self.escalate_if_losing(&mut task);
        if let Some(ticket) = &task.ticket {
            task.head.binding.tenant().store.queue_for(task.call.accesses(), ticket);
        }
        task.call.restart(Attempt::default());
        (task.need, task.is_long, task.is_reserved) = (Need::Start, false, false);
        match task.head.aborts {
            1 => self.flows.push_broken_off(task),
            _ => self.flows.push_task(task, false),
        }
    }

    #[inline]
    pub(super) fn escalate_if_losing(&self, task: &mut Task) {
        if task.head.aborts >= ABORTS_TO_ESCALATE && task.ticket.is_none() {
            task.head.binding.profile(self.index).escalated.add(1);
            task.ticket = Some(new_ticket(&task.head));
        }
    }
}

#[cold]
fn new_ticket(Head { binding, arrived_ns, .. }: &Head) -> Box<Ticket> {
    let intent = if binding.is_read_only { Intent::Read } else { Intent::Write };
    Box::new(binding.tenant().store.ticket(*arrived_ns, intent))
}

/// Whether nobody waits for the answer, or the caller has lost the right to call.
#[inline]
pub(super) fn is_unwanted(task: &Task) -> bool {
    let binding = &task.head.binding;
    binding.peer.is_closed.load(Relaxed)
        || !binding.identity.is_valid()
        || binding.lease.as_ref().is_some_and(|lease| lease.is_over(task.head.route.call))
}
