//! Advancing tenants' sweeps in the background, one step of one sweep at a time.
//!
//! A tenant is swept by the worker that first gave its sweeps something to do.

use std::sync::{Arc, Weak};

use super::{Mail, Worker};
use crate::node::{Node, Role};
use crate::store::{Store, Stores};
use crate::tenant::Tenant;

/// The time before the first look at a tenant, and the most between looks. Other workers may bring
/// an expiry forward without telling.
const FIRST_REST_MS: u64 = 100;
const REST_MAX_MS: u64 = 1000;

pub(super) struct Sweeper {
    tenant: Weak<Tenant>,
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
            self.begin_sweeping(Arc::downgrade(tenant));
        }
    }

    #[cold]
    pub(super) fn begin_sweeping(&mut self, tenant: Weak<Tenant>) {
        match self.role {
            Role::Worker => self.queue_sweeper(tenant, FIRST_REST_MS),
            // A slow lane may not take another step for seconds.
            _ => self.node.workers()[0].mailbox.send(Mail::Sweep(tenant)),
        }
    }

    /// Keeps the sweepers sorted, with the one to wake first at the end.
    fn queue_sweeper(&mut self, tenant: Weak<Tenant>, rest_ms: u64) {
        let wake_ns = self.now_ns + rest_ms.min(REST_MAX_MS) * 1_000_000;
        let place = self.sweepers.partition_point(|other| other.wake_ns > wake_ns);
        self.sweepers.insert(place, Sweeper { tenant, wake_ns });
    }

    /// Takes one step of a sweep that is due, and tells whether there was one.
    pub(super) fn sweep(&mut self) -> bool {
        let now_ns = self.now_ns;
        let Some(sweeper) = self.sweepers.pop_if(|sweeper| sweeper.wake_ns <= now_ns) else {
            return false;
        };
        let Some(tenant) = sweeper.tenant.upgrade() else { return true };
        if !tenant.store.is_open() {
            self.queue_sweeper(sweeper.tenant, REST_MAX_MS);
            return true;
        }
        self.tick();
        let next_ms = tenant.store.sweep(&mut self.context, &crossbeam_epoch::pin());
        let time_ns = self.tick();
        if let Some(rest_ms) = next_ms.map(|next_ms| next_ms.saturating_sub(self.context.now_ms)) {
            if rest_ms == 0 {
                self.flows.charge(tenant.index, time_ns);
            }
            self.queue_sweeper(sweeper.tenant, rest_ms);
        }
        true
    }
}

impl Stores for Node {
    fn each(&self, visit: &mut dyn FnMut(&Store)) {
        let tenants: Vec<_> = self.registry.read().tenants().cloned().collect();
        tenants.iter().for_each(|tenant| visit(&tenant.store));
    }
}
