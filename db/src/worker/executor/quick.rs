//! Quick calls, which run straight from their batch of requests.
//!
//! For a function that usually computes for less than queueing it would cost, the queue is skipped.
//! Its likely records have been prefetched with the batch, so it mostly ends at one go. A call that
//! does anything else becomes a task at that point, and goes on like any other.

use crossbeam_epoch::Guard;
use splinter_placement::policy;
use splinter_sandbox::Step;
use splinter_store::{Found, Prefetched};
use splinter_txn::{AccessSet, ChargedWork, Observed};
use splinter_wire::Hints;

use super::runner::LONG_STRETCH_NS;
use super::{BATCH_NS, Executor, commit};
use crate::task::{Head, State, Task};
use crate::worker::accounts::{QuickTimes, count_error, count_quick_call};
use crate::worker::io::Io;
use crate::worker::once::Ending;
use crate::worker::scheduler::{FIRST_SLICE_MIN_NS, Scheduler, first_slice_ns};
use crate::worker::taken::Taken;
use crate::worker::thread::ThreadState;

/// One in this many calls of a quick function becomes a task in any case. Only those are timed apart
/// from their neighbours, and measure I.
const SAMPLING_INTERVAL: u64 = 16;

/// Committing and answering a call with more bytes than this takes long enough to be timed.
const UNTIMED_BYTES_MAX: usize = 4096;

/// Whether a call may skip the queue. One that its policy may move is judged by that queue.
#[inline(always)]
pub(in crate::worker) fn is_quick(
    Taken { binding, asked, .. }: &Taken,
    thread: &ThreadState,
) -> bool {
    // An ordered connection has one call at a time, so for it a queue has nothing to choose from.
    let is_ordered = binding.peer.protocol.is_ordered;
    let most_ns = if is_ordered { LONG_STRETCH_NS } else { FIRST_SLICE_MIN_NS / 2 };
    let history = &binding.history;
    (1..most_ns).contains(&binding.profile(thread.index).compute_ns.get())
        && policy(*asked).is_none_or(|policy| {
            !policy.follows_algorithm_1()
                && !history.habit().is_formed()
                && history.is_advised.get() == 0
        })
        && binding.extension.slow_lane(binding.function, thread.now_ns).is_none()
}

/// A quick call that has been taken in.
pub(in crate::worker) struct QuickCall<'a, 'g> {
    pub(in crate::worker) taken: Taken,
    pub(in crate::worker) arguments: &'a [u8],
    pub(in crate::worker) prefetched: &'a [Prefetched<'g>],
    pub(in crate::worker) arrived_ns: u64,
    pub(in crate::worker) since_clock: SinceClock,
}

/// What has been done since the clock was last read. One reading serves for each call of a series.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::worker) enum SinceClock {
    Nothing,
    /// A small call has been committed and answered.
    Ending,
    More,
}

impl Executor {
    /// Runs a call until it ends, or wants a record that has not been prefetched.
    ///
    /// All its time is charged to its tenant: here, or by whoever reads the clock next.
    ///
    /// # Safety
    ///
    /// `guard` must stay pinned until [`Executor::end_quick_calls`], since records are only lent.
    #[inline(always)]
    pub(in crate::worker) unsafe fn run_quick<'g>(
        &mut self,
        QuickCall { taken, arguments, prefetched, arrived_ns, since_clock }: QuickCall<'_, 'g>,
        io: &mut Io,
        scheduler: &mut Scheduler,
        guard: &'g Guard,
    ) -> SinceClock {
        let binding = &*taken.binding;
        let (thread, flows, flow) = (&mut io.thread, &mut scheduler.flows, binding.tenant().index);
        let profile = binding.profile(thread.index);
        let is_sampled = profile.on_server.get().is_multiple_of(SAMPLING_INTERVAL);
        let attempt = self.runner.fresh_attempt(thread);
        let mut call = self.runner.new_call(binding, arguments, attempt, thread);
        if is_sampled || since_clock == SinceClock::More {
            flows.charge_later(flow, thread.tick());
        }

        let (began_ns, usual_ns) = (thread.now_ns, profile.compute_ns.get());
        let slice_ns = first_slice_ns(binding, usual_ns, false, thread);
        let (store, now_ms) = (&binding.tenant().store, thread.store.now_ms);
        let read = &mut |accesses: &AccessSet, number: usize| {
            let entry = &accesses.entries()[number];
            let table = || accesses.table_name(entry.table);
            let probe = prefetched.iter().find_map(|it| it.probe_for(table, entry.hash))?;
            let found = store.peek(probe, accesses.key(entry), now_ms)?;
            Some(match found {
                // SAFETY: the caller's promise.
                Found::Present(record) => unsafe { probe.lend(record) },
                Found::Absent(version) => Observed::Absent(version),
            })
        };
        let (library, rules) = (&binding.extension.library, &self.runner.rules);
        let step = call.resume_with(Some(read), library, rules, slice_ns, &mut thread.now_ns);
        let time_ns = thread.now_ns.saturating_sub(began_ns);
        // Virtual time charges for the lookups here, since they are neither compute nor part of I.
        let lookups_ns = thread.clock.charge(ChargedWork::Lookup, call.accesses().read_count());
        thread.now_ns += lookups_ns;
        flows.charge_later(flow, time_ns + lookups_ns);
        self.quick_ns += time_ns + lookups_ns;

        let is_usual =
            time_ns < FIRST_SLICE_MIN_NS.max(2 * usual_ns).min(thread.node.tuning.slow_call_ns());
        if step == Step::Ended && is_usual && !is_sampled {
            let (accesses, result) = (call.accesses(), call.outcome().and_then(Result::ok));
            let records = (accesses.read_count() + accesses.write_count()) as u64;
            let is_small = accesses.bytes() + result.map_or(0, <[u8]>::len) <= UNTIMED_BYTES_MAX;
            let ended = commit::Ended {
                binding,
                route: taken.route,
                call: &mut call,
                escalation: None,
                answer: None,
            };
            // A commit that is refused has no effect. The task repeats it, and deals with that.
            if let Ok((ending, is_error)) = commit::commit(ended, &Hints::NONE, io, flows, guard) {
                io.thread.clock.charge(ChargedWork::Invocation, 1);
                if ending == Ending::Answered {
                    let (total_ns, client_ns) =
                        (io.thread.now_ns.saturating_sub(arrived_ns), taken.client_ns());
                    // Its time may include the ending of the call before it.
                    let is_shared = since_clock == SinceClock::Ending;
                    let ending_ns = if is_shared { io.thread.invocation_cost.ns() } else { 0 };
                    let compute_ns = time_ns - ending_ns.min(time_ns / 2);
                    let times = QuickTimes { compute_ns, total_ns, client_ns };
                    count_quick_call(&io.thread, binding, times, records);
                    if is_error {
                        count_error(&io.thread, binding, &call);
                    }
                }
                self.runner.recycle_call(call);
                if !is_small {
                    self.time_overhead(flow, io, scheduler);
                    return SinceClock::Nothing;
                }
                // Each ending but the last of a series is timed with the next call.
                if since_clock != SinceClock::Ending {
                    self.quick_ns += io.thread.invocation_cost.ns();
                }
                return SinceClock::Ending;
            }
        }
        let head = Head { arrived_ns, ..taken.into_head(&Hints::NONE, &io.thread) };
        let mut task = Task { began_ns, slice_end_ns: slice_ns, ..Task::new(head, call) };
        task.state = self.runner.state_after(step, time_ns, &mut task, &io.thread);
        self.continue_as_task(task, io, scheduler, guard);
        SinceClock::Nothing
    }

    #[inline(never)]
    fn continue_as_task(
        &mut self,
        task: Task,
        io: &mut Io,
        scheduler: &mut Scheduler,
        guard: &Guard,
    ) {
        let (flow, is_ordered) = (task.head.flow(), task.head.binding.peer.protocol.is_ordered);
        io.thread.clock.charge(ChargedWork::Invocation, 1);
        if matches!(task.state, State::Ended) {
            self.finish(task, io, scheduler, guard);
            let overhead_ns = self.time_overhead(flow, io, scheduler);
            return io.thread.record_invocations(overhead_ns, 1);
        }
        self.batch.push(task);
        self.starting_ns += self.time_overhead(flow, io, scheduler);
        if is_ordered || self.batch.len() >= io.thread.node.tuning.batch() {
            self.run_started(io, scheduler);
        }
    }

    /// Reads the clock, and charges the time since the last reading to a call.
    fn time_overhead(&mut self, flow: usize, io: &mut Io, scheduler: &mut Scheduler) -> u64 {
        let overhead_ns = io.thread.tick();
        scheduler.flows.charge_later(flow, overhead_ns);
        self.quick_ns += overhead_ns;
        overhead_ns
    }

    /// Runs those that have not ended, interleaved.
    fn run_started(&mut self, io: &mut Io, scheduler: &mut Scheduler) {
        let (began_ns, mut batch) = (io.thread.now_ns, std::mem::take(&mut self.batch));
        let calls = batch.len();
        let spent_ns = self.run(&mut batch, began_ns + BATCH_NS, io, scheduler);
        self.batch = batch;
        let overhead_ns = io.thread.now_ns.saturating_sub(began_ns + spent_ns);
        io.thread.record_invocations(std::mem::take(&mut self.starting_ns) + overhead_ns, calls);
        self.place_newly_long(None, io, scheduler);
        self.quick_ns += io.thread.now_ns.saturating_sub(began_ns);
    }

    /// The time that this step's quick calls have taken so far.
    #[inline]
    pub(in crate::worker) fn quick_ns(&self) -> u64 {
        self.quick_ns
    }

    /// Runs what is left of them, and returns the time that they all took.
    #[inline]
    pub(in crate::worker) fn end_quick_calls(
        &mut self,
        io: &mut Io,
        scheduler: &mut Scheduler,
    ) -> u64 {
        if !self.batch.is_empty() {
            self.run_started(io, scheduler);
        }
        std::mem::take(&mut self.quick_ns)
    }
}

#[cfg(test)]
mod tests {
    use splinter_store::Intent;
    use splinter_wire::Version;

    use crate::worker::fixture::Fixture;

    /// One whose function has been called once, and so is known to be quick.
    fn fixture() -> Fixture {
        let mut fixture = Fixture::new();
        fixture.send_increment();
        fixture.worker.step();
        assert_eq!(fixture.replies(), ["returned [1]"]);
        fixture
    }

    #[test]
    fn quick_calls_end_as_they_are_read_and_are_all_counted() {
        let mut fixture = fixture();
        (0..20).for_each(|_| fixture.send_increment());
        fixture.read_requests();
        let sums: Vec<_> = (2..=21).map(|sum| format!("returned [{sum}]")).collect();
        assert_eq!(fixture.replies(), sums);
        let tenant = fixture.tenant();
        let extension = tenant.extension("kv").unwrap();
        let profile = extension.profile(extension.function("increment").unwrap().0, 0);
        assert_eq!(
            [&profile.on_server, &profile.records, &profile.aborts].map(|it| it.get()),
            [21, 42, 0]
        );
        assert_eq!(tenant.profile(0).latencies.iter().map(|it| it.get()).sum::<u64>(), 21);
    }

    #[test]
    fn calls_that_are_not_sampled_undo_what_a_long_one_did_to_the_profile() {
        let mut fixture = fixture();
        let extension = fixture.tenant().extension("kv").unwrap();
        let profile = extension.profile(extension.function("increment").unwrap().0, 0);
        profile.compute_ns.set(1900);
        (0..14).for_each(|_| fixture.send_increment());
        fixture.read_requests();
        assert!(profile.compute_ns.get() < 950);
    }

    #[test]
    fn a_quick_call_waits_for_a_reservation_on_its_key() {
        let mut fixture = fixture();
        let (store, guard) = (&fixture.tenant().store, &crossbeam_epoch::pin());
        let (ticket, probe) = (store.ticket(0, Intent::Write), store.probe(b"t", b"k", guard));
        let context = &mut fixture.worker.io.thread.store;
        store.read(&probe, || b"t", b"k", ticket.turn(), context, guard).unwrap();
        fixture.send_increment();
        (0..4).for_each(|_| fixture.worker.step());
        assert!(fixture.replies().is_empty());
        drop(ticket);
        (0..2).for_each(|_| fixture.worker.step());
        assert_eq!(fixture.replies(), ["returned [2]"]);
    }

    #[test]
    fn a_quick_call_does_not_take_a_key_that_has_yet_to_arrive_for_absent() {
        let mut fixture = fixture();
        let get = |fixture: &mut Fixture| {
            // ["t", b"other"] in CBOR.
            fixture.send_call(b"kv.get", b"\x82\x61t\x45other");
            (0..4).for_each(|_| fixture.worker.step());
            fixture.replies()
        };
        assert_eq!([get(&mut fixture), get(&mut fixture)], [["returned [246]"]; 2]);
        fixture.tenant().store.begin_arrival(Version(0), 0);
        assert!(get(&mut fixture).is_empty());
    }
}
