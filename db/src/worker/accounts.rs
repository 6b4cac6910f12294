//! Counting a call that has ended: for its function's history, and for its tenant's statistics.

use splinter_placement::Habit;
use splinter_sandbox::Call;
use splinter_wire::control::SlowCall;
use splinter_wire::{CallId, ErrorKind, Hints, Limit, Placement};

use super::scheduler::FIRST_SLICE_MIN_NS;
use super::thread::ThreadState;
use crate::session::Binding;
use crate::task::Task;

/// A call that never yields is taken to have been worth moving if it computes for this long.
const HEAVY_NS: u64 = 20_000;

/// A function's likely keys are learnt anew from one in this many of its calls.
const LEARNING_INTERVAL: u64 = 128;

/// The most that a client's word on a call's age counts for: an hour.
pub(super) const AGE_NS_MAX: u64 = 3_600_000_000_000;

/// Counts a call that has run here and has been answered.
#[inline(always)]
pub(super) fn count_call(thread: &ThreadState, task: &Task, records: u64, is_error: bool) {
    let (Task { head, call, .. }, binding) = (task, &*task.head.binding);
    let profile = binding.profile(thread.index);
    if is_error {
        count_error(thread, binding, call);
    }
    let earlier = profile.on_server.get();
    profile.on_server.set(earlier + 1);
    if earlier.is_multiple_of(LEARNING_INTERVAL) || !binding.likely_keys.have_been_learnt() {
        binding.likely_keys.learn(call.arguments(), call.accesses());
    }
    profile.records.add(records);
    profile.count_compute(call.compute_ns(), task.is_long);
    if head.placement != Placement::Server {
        let history = &binding.history;
        history.waits.set(call.waits());
        history.records.set(records);
        if history.learn(head.route.call, call.compute_ns(), thread.costs(binding))
            != Habit::default()
        {
            history.stretch_ns.blend(task.stretch_ns.into());
        }
    }
    thread.profile().calls.add(1);
    count_time(thread, task);
}

/// What a quick call took.
pub(super) struct QuickTimes {
    pub(super) compute_ns: u64,
    /// Since it arrived.
    pub(super) total_ns: u64,
    pub(super) client_ns: u64,
}

/// Counts a quick call that has ended at one go.
#[inline(always)]
pub(super) fn count_quick_call(
    thread: &ThreadState,
    binding: &Binding,
    QuickTimes { compute_ns, total_ns, client_ns }: QuickTimes,
    records: u64,
) {
    let profile = binding.profile(thread.index);
    profile.compute_ns.blend(compute_ns);
    profile.on_server.add(1);
    profile.records.add(records);
    profile.total_compute_ns.add(compute_ns);
    thread.profile().calls.add(1);
    let tenant = binding.tenant().profile(thread.index);
    tenant.running_ns.add(compute_ns);
    tenant.queued_ns.add(total_ns.saturating_sub(compute_ns));
    tenant.client_ns.add(client_ns);
    tenant.count_latency(total_ns + client_ns);
}

/// Counts a call that has been answered with an error. A panic is logged without its message, which
/// may hold a value.
#[cold]
pub(super) fn count_error(thread: &ThreadState, binding: &Binding, call: &Call) {
    binding.profile(thread.index).errors.add(1);
    let tenant = binding.tenant();
    if matches!(call.outcome(), Some(Err(failure)) if failure.kind == ErrorKind::Panic)
        && let Some(unlogged) = tenant.panic_lines.lock().admit(thread.now_ns)
    {
        let function = full_name(binding);
        tracing::warn!(tenant = &*tenant.name, function, unlogged, "a call panicked");
    }
}

/// Counts where the call's time went, and why it stayed here if it was heavy.
#[inline(always)]
fn count_time(thread: &ThreadState, task: &Task) {
    let total_ns = thread.now_ns.saturating_sub(task.head.arrived_ns);
    let (running_ns, retrying_ns) = (task.call.compute_ns(), task.retrying_ns);
    let queued_ns = total_ns.saturating_sub(running_ns + retrying_ns);
    let profile = task.head.binding.tenant().profile(thread.index);
    profile.queued_ns.add(queued_ns);
    profile.running_ns.add(running_ns);
    let client_ns = task.head.client_ns.min(AGE_NS_MAX);
    if retrying_ns | client_ns != 0 {
        profile.retrying_ns.add(retrying_ns);
        profile.client_ns.add(client_ns);
    }
    profile.count_latency(total_ns + client_ns);
    if task.is_long || running_ns >= HEAVY_NS {
        profile.count_kept(why_kept(thread, task));
    }
    if total_ns >= thread.node.tuning.slow_call_ns() {
        report_slow(thread, task, queued_ns);
    }
}

/// Counts a call that has ended on its client, which tells how long it took.
pub(super) fn count_client_call(
    thread: &ThreadState,
    binding: &Binding,
    call: CallId,
    records: u64,
    hints: Hints,
) {
    let total_ns = hints.age_ns.max(hints.compute_ns).min(AGE_NS_MAX);
    let tenant = binding.tenant().profile(thread.index);
    tenant.count_latency(total_ns);
    tenant.on_client.add(1);
    tenant.client_ns.add(total_ns);

    let profile = binding.profile(thread.index);
    profile.on_client.add(1);
    profile.errors.add(hints.has_failed.into());
    profile.records.add(records);
    let compute_ns = hints.compute_ns.min(thread.limits[Limit::CpuMs] * 1_000_000);
    if compute_ns > 0 {
        // After a shift in workload, calls end there long before any does here.
        profile.count_compute(compute_ns, compute_ns >= FIRST_SLICE_MIN_NS);
        binding.history.client_ns.blend(compute_ns);
        binding.history.learn(call, compute_ns, thread.costs(binding));
    }
}

fn why_kept(thread: &ThreadState, Task { head, why_kept, .. }: &Task) -> &'static str {
    let fixed = head.binding.why_unmovable(head.placement, thread.node.tuning.pushes_back());
    fixed.or(why_kept.get()).unwrap_or("it had no await at which to move it")
}

#[cold]
fn report_slow(thread: &ThreadState, task: &Task, queued_ns: u64) {
    let binding = &task.head.binding;
    let call = SlowCall {
        function: full_name(binding),
        ended_ms: thread.unix_us / 1000,
        queued_ns,
        running_ns: task.call.compute_ns(),
        retrying_ns: task.retrying_ns,
        aborts: task.head.aborts,
        records: task.records(),
    };
    binding.tenant().slow_calls.lock().add(&binding.tenant().name, call, thread.now_ns);
}

fn full_name(binding: &Binding) -> String {
    format!("{}.{}", binding.extension.manifest().name, binding.signature().name)
}
