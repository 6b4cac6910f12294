//! Asking a call's policy whether to push it back, and sending its read set to its client.

use splinter_placement::{Call, Load, Pass, Verdict, policy};
use splinter_store::highest_read;
use splinter_txn::Observed;
use splinter_wire::reply::{Content, Pushback, Read, Seen};
use splinter_wire::{Hints, Items, Limit};

use crate::task::Task;
use crate::worker::io::Io;
use crate::worker::scheduler::Scheduler;
use crate::worker::thread::ThreadState;

/// The queue that a task would leave.
#[derive(Clone, Copy)]
pub(super) struct Queue {
    pub(super) calls: usize,
    /// S: the time that those calls need.
    pub(super) server_ns: u64,
    /// The pass that has just ended, if one has.
    pub(super) pass: Option<Pass>,
}

/// The compute that a task which has outlasted its first slice is expected to need still.
pub(super) fn expected_left_ns(task: &Task, thread: &ThreadState) -> u64 {
    let usual_ns = task.head.binding.profile(thread.index).long_compute_ns.get();
    // One that is overdue, or has no history, is taken to be half done.
    usual_ns.checked_sub(task.call.compute_ns()).unwrap_or(task.call.compute_ns())
}

/// What the whole call would take on its client.
fn cost_on_client_ns(Task { head, call, .. }: &Task) -> u64 {
    let on_server_ns = call.compute_ns() + head.expected_ns;
    head.binding.history.client_ns.measured().unwrap_or(on_server_ns).max(call.compute_ns())
}

/// Asks a task's policy whether to move it. If so, it counts as on its way to its client, and this
/// returns what it is expected to take there.
pub(super) fn decide(
    task: &Task,
    queue: Queue,
    thread: &ThreadState,
    scheduler: &Scheduler,
) -> Option<u64> {
    let (Task { head, call, .. }, binding) = (task, &*task.head.binding);
    let (policy, client_ns) = (policy(head.placement)?, cost_on_client_ns(task));
    let verdict = if task.escalation.is_some() {
        Verdict::Stays("it has had to wait its turn for keys that others want")
    } else if thread.limits.check(Limit::TransactionBytes, call.accesses().bytes()).is_err() {
        Verdict::Stays("it has read too much to ship")
    } else if call.accesses().uses_order()
        && !binding.tenant().store.has_kinds_of(call.accesses(), &crossbeam_epoch::pin())
    {
        Verdict::Stays("a table that it takes to be ordered is not")
    } else {
        let call = Call {
            compute_ns: call.compute_ns(),
            records: task.records(),
            waits: call.waits(),
            has_all_records: binding.history.waits.measured() == Some(call.waits()),
            left_ns: head.expected_ns,
            usual_ns: binding.profile(thread.index).long_compute_ns.measured(),
            on_client_ns: binding.peer.time_for(client_ns),
            aborts: head.aborts,
        };
        let (k, Queue { calls, server_ns, pass }) = (thread.node.tuning.k(), queue);
        let load = Load {
            k,
            saturation: scheduler.pressure.saturation((k / 2.0 * server_ns as f64) as u64),
            calls,
            server_ns,
            client_ns: binding.peer.load_ns(),
            round_trip_ns: binding.peer.round_trip_ns.get(),
            pass,
        };
        let costs = thread.costs(binding);
        head.inquiry
            .iter()
            .for_each(|it| it.grounds.set(Some((costs, [server_ns, load.client_ns]))));
        policy.place(&call, costs, &load)
    };
    head.inquiry.iter().for_each(|inquiry| inquiry.verdict.set(verdict));
    if let Verdict::Stays(why) = verdict {
        task.why_kept.set(Some(why));
        return None;
    }
    binding.peer.count_pushback(client_ns);
    Some(client_ns)
}

/// Takes a tenant's tasks that are to move at the end of its pass out of their queue, each with what it is
/// expected to take on its client. The youngest are asked about first.
pub(super) fn take_at_end_of(
    pass: Pass,
    flow: usize,
    thread: &ThreadState,
    scheduler: &mut Scheduler,
) -> Vec<(Task, u64)> {
    let flows = &scheduler.flows;
    let may_move = |task: &Task| task.is_long && policy(task.head.placement).is_some();
    let mut movable: Vec<_> =
        flows.tasks_of(flow).enumerate().filter(|(_, it)| may_move(it)).collect();
    movable.sort_unstable_by_key(|(_, task)| std::cmp::Reverse(task.head.arrived_ns));
    let (mut chosen, mut moved_ns) = (Vec::new(), 0);
    for (place, task) in movable {
        let server_ns = flows.queue_ns(flow, -moved_ns, 0);
        let queue = Queue { calls: flows.calls() - chosen.len(), server_ns, pass: Some(pass) };
        if let Some(client_ns) = decide(task, queue, thread, scheduler) {
            chosen.push((place, client_ns));
            moved_ns += task.head.expected_ns as i64;
        }
    }
    if chosen.is_empty() {
        return Vec::new();
    }
    chosen.sort_unstable();
    let (mut places, mut next) = (0.., chosen.iter().peekable());
    let tasks = scheduler.flows.extract_tasks_of(flow, |_| {
        let place = places.next();
        next.next_if(|(chosen, _)| Some(*chosen) == place).is_some()
    });
    tasks.into_iter().zip(chosen).map(|(task, (_, client_ns))| (task, client_ns)).collect()
}

pub(super) fn send_read_set(task: &Task, hints: Hints, io: &mut Io) {
    let (binding, accesses, attempt) =
        (&task.head.binding, task.call.accesses(), task.call.attempt());
    let shipped = if io.thread.node.tuning.ships_reads() { accesses.entries() } else { &[] };
    let reads = shipped.iter().filter_map(|entry| {
        let (version, content) = match entry.observed() {
            Observed::Page(answer) => {
                (answer.get().version(), Content::Value(answer.get().value()))
            }
            read => {
                let content = |record| binding.content(record, || entry.hash);
                (read.stamp()?.0, read.record().map_or(Content::Absent, content))
            }
        };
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
    io.send(task.head.recipient(), highest_read(accesses), &pushback, hints);
}
