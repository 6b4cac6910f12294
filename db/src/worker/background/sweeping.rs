//! Advancing tenants' sweeps in the background, one step of one sweep at a time.
//!
//! A tenant is swept by the worker that first gave its sweeps something to do.

use std::sync::Weak;

use crate::tenant::Tenant;
use crate::worker::scheduler::Flows;
use crate::worker::thread::ThreadState;

/// The time before the first look at a tenant, and the most between looks. Other workers may bring
/// an expiry forward without telling.
const FIRST_REST_MS: u64 = 100;
const REST_MAX_MS: u64 = 1000;

/// The tenants that this worker sweeps, each with the time of its next look. The soonest is last.
#[derive(Default)]
pub(in crate::worker) struct SweptTenants(Vec<(u64, Weak<Tenant>)>);

impl SweptTenants {
    pub(in crate::worker) fn add(&mut self, tenant: Weak<Tenant>, now_ns: u64) {
        self.queue(tenant, now_ns, FIRST_REST_MS);
    }

    fn queue(&mut self, tenant: Weak<Tenant>, now_ns: u64, rest_ms: u64) {
        let wake_ns = now_ns + rest_ms.min(REST_MAX_MS) * 1_000_000;
        let place = self.0.partition_point(|(other_ns, _)| *other_ns > wake_ns);
        self.0.insert(place, (wake_ns, tenant));
    }

    pub(super) fn wake_ns(&self) -> Option<u64> {
        self.0.last().map(|(wake_ns, _)| *wake_ns)
    }

    /// Takes one step of a sweep that is due, and tells whether there was one.
    #[inline]
    pub(in crate::worker) fn step(&mut self, thread: &mut ThreadState, flows: &mut Flows) -> bool {
        let Some((_, weak)) = self.0.pop_if(|(wake_ns, _)| *wake_ns <= thread.now_ns) else {
            return false;
        };
        let Some(tenant) = weak.upgrade() else { return true };
        if !tenant.store.is_open() && !thread.node.is_following() {
            self.queue(weak, thread.now_ns, REST_MAX_MS);
            return true;
        }
        thread.tick();
        let next_ms = tenant.store.sweep(&mut thread.store, &crossbeam_epoch::pin());
        let time_ns = thread.tick();
        if let Some(rest_ms) = next_ms.map(|next_ms| next_ms.saturating_sub(thread.store.now_ms)) {
            if rest_ms == 0 {
                flows.charge(tenant.index, time_ns);
            }
            self.queue(weak, thread.now_ns, rest_ms);
        }
        true
    }
}
