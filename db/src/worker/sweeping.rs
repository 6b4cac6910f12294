//! Freeing expired records that nobody asks for, a segment in each step.
//!
//! A tenant is swept by the worker that first wrote an expiring record for it.

use std::sync::{Arc, Weak};

use super::Worker;
use crate::store::Walk;
use crate::tenant::Tenant;

/// The least and the most time between looks at a tenant. Other workers may bring an expiry
/// forward without telling.
const REST_MIN_NS: u64 = 100_000_000;
const REST_MAX_NS: u64 = 1_000_000_000;

/// After a sweep the tenant rests for this many times as long as the sweep worked.
const REST_FACTOR: u64 = 20;

pub(super) struct Sweeper {
    tenant: Weak<Tenant>,
    sweep: Option<Walk>,
    worked_ns: u64,
    wake_ns: u64,
}

impl Sweeper {
    pub(super) fn wake_ns(&self) -> u64 {
        self.wake_ns
    }
}

impl Worker {
    /// Becomes the tenant's sweeper, if it has come to need one.
    #[inline]
    pub(super) fn adopt_sweeping(&mut self, tenant: &Arc<Tenant>) {
        if tenant.store.claim_sweeping() {
            let wake_ns = self.now_ns + REST_MIN_NS;
            self.queue_sweeper(Sweeper {
                tenant: Arc::downgrade(tenant),
                sweep: None,
                worked_ns: 0,
                wake_ns,
            });
        }
    }

    /// Keeps the sweepers sorted, with the one to wake first at the end.
    fn queue_sweeper(&mut self, sweeper: Sweeper) {
        let place = self.sweepers.partition_point(|other| other.wake_ns > sweeper.wake_ns);
        self.sweepers.insert(place, sweeper);
    }

    /// Takes one step of a sweep that is due, and tells whether there was one.
    pub(super) fn sweep(&mut self) -> bool {
        let now_ns = self.now_ns;
        let Some(mut sweeper) = self.sweepers.pop_if(|sweeper| sweeper.wake_ns <= now_ns) else {
            return false;
        };
        let Some(tenant) = sweeper.tenant.upgrade() else { return true };
        if !tenant.store.is_open() {
            sweeper.wake_ns = now_ns + REST_MAX_NS;
            self.queue_sweeper(sweeper);
            return true;
        }
        let guard = crossbeam_epoch::pin();
        self.tick();
        let rest_ns = if let Some(sweep) = &mut sweeper.sweep {
            let has_more = tenant.store.sweep(sweep, &mut self.context, &guard);
            let time_ns = self.tick();
            self.flows.charge(tenant.index, time_ns);
            sweeper.worked_ns += time_ns;
            let is_over = sweeper.sweep.take_if(|_| !has_more).is_some();
            if is_over {
                REST_MIN_NS.max(REST_FACTOR * std::mem::take(&mut sweeper.worked_ns))
            } else {
                0
            }
        } else {
            let Some(due_ms) = tenant.store.next_sweep_ms() else { return true };
            let rest_ms = due_ms.saturating_sub(self.context.now_ms);
            sweeper.sweep = (rest_ms == 0).then(|| tenant.store.begin_sweep(&guard));
            rest_ms.saturating_mul(1_000_000).min(REST_MAX_NS)
        };
        sweeper.wake_ns = self.now_ns + rest_ns;
        self.queue_sweeper(sweeper);
        true
    }
}
