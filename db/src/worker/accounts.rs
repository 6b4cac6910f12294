//! Accounting for where a call's time went, and for why it stayed on the server.

use splinter_wire::Hints;
use splinter_wire::control::SlowCall;

use super::Worker;
use super::connection::Binding;
use super::task::Task;

/// A call that never yields is taken to have been worth moving if it computes for this long.
const HEAVY_NS: u64 = 20_000;

/// The most that a client's word on a call's age counts for: an hour.
pub(super) const AGE_NS_MAX: u64 = 3_600_000_000_000;

impl Worker {
    /// Adds a call that has been answered to its tenant's statistics.
    #[inline(always)]
    pub(super) fn account_call(&self, task: &Task) {
        let total_ns = self.now_ns.saturating_sub(task.head.arrived_ns);
        let (running_ns, retrying_ns) = (task.call.compute_ns(), task.retrying_ns);
        let queued_ns = total_ns.saturating_sub(running_ns + retrying_ns);
        let profile = task.head.binding.tenant().profile(self.index);
        profile.queued_ns.add(queued_ns);
        profile.running_ns.add(running_ns);
        let client_ns = task.head.client_ns;
        if retrying_ns | client_ns != 0 {
            profile.retrying_ns.add(retrying_ns);
            profile.client_ns.add(client_ns);
        }
        profile.count_latency(total_ns + client_ns);
        if task.is_long || running_ns >= HEAVY_NS {
            profile.count_kept(self.why_kept(task));
        }
        if total_ns >= self.node.tuning.slow_call_ns() {
            self.report_slow(task, queued_ns);
        }
    }

    /// The same for a call that has ended on its client, which tells how long it took.
    pub(super) fn account_client_call(&self, binding: &Binding, hints: Hints) {
        let total_ns = hints.age_ns.max(hints.compute_ns).min(AGE_NS_MAX);
        let profile = binding.tenant().profile(self.index);
        profile.count_latency(total_ns);
        profile.on_client.add(1);
        profile.client_ns.add(total_ns);
    }

    fn why_kept(&self, task: &Task) -> &'static str {
        let fixed = self.why_unmovable(&task.head.binding, task.head.placement);
        fixed.or(task.why_kept.get()).unwrap_or("it had no await at which to move it")
    }

    #[cold]
    fn report_slow(&self, task: &Task, queued_ns: u64) {
        let binding = &task.head.binding;
        let call = SlowCall {
            function: format!("{}.{}", binding.extension.manifest().name, binding.signature().name),
            ended_ms: self.unix_us / 1000,
            queued_ns,
            running_ns: task.call.compute_ns(),
            retrying_ns: task.retrying_ns,
            aborts: task.head.aborts,
            records: task.records(),
        };
        binding.tenant().slow_calls.lock().add(&binding.tenant().name, call, self.now_ns);
    }
}
