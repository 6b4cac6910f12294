//! What all of a worker's parts share: its clock, its end of the log, and the costs it has measured.

use std::sync::Arc;

use crossbeam_epoch::Guard;
use splinter_placement::Costs;
use splinter_store::{Store, Turn};
use splinter_txn::{AccessSet, Clock};
use splinter_wire::{Failure, Limit, Limits};

use super::client_calls::ClientCalls;
use crate::durable::{Context, Log};
use crate::mail::Mail;
use crate::node::{Node, ThreadHandle};
use crate::profile::{Cost, WorkerProfile};
use crate::role::Role;
use crate::script::View;
use crate::session::Binding;
use crate::tenant::Tenant;

/// How soon an idle worker looks again at something that waits for another thread.
pub(super) const RECHECK_NS: u64 = 1_000_000;

pub(crate) struct ThreadState {
    pub(crate) node: Arc<Node>,
    /// Its index among the node's threads.
    pub(super) index: usize,
    pub(super) role: Role,
    pub(super) clock: Clock,
    pub(super) limits: Limits,
    /// The last reading of the clock.
    pub(crate) now_ns: u64,
    /// The time of day at the start of the step.
    pub(crate) unix_us: u64,
    pub(crate) store: Context,
    /// The last step found nothing to do.
    pub(super) is_idle: bool,
    /// When the last step that had work ended.
    pub(super) busy_at_ns: u64,
    /// The part of D that is not the carrier's.
    pub(super) dispatch_cost: Cost,
    /// I.
    pub(super) invocation_cost: Cost,
    /// The cost of looking one record up for a call.
    pub(super) lookup_cost: Cost,
    pub(super) client_calls: ClientCalls,
}

impl ThreadState {
    pub(super) fn new(node: Arc<Node>, index: usize) -> Self {
        let role = node.role(index);
        let log = Log::new(node.journal.clone(), index, role != Role::Worker);
        let mut store = Context::new(log.showing(node.threads[index].last_version.clone()));
        store.neighbours = Some(node.clone());
        Self {
            index,
            role,
            clock: node.clock.clone(),
            limits: node.limits,
            now_ns: 0,
            unix_us: 0,
            store,
            is_idle: false,
            busy_at_ns: 0,
            dispatch_cost: Cost::default(),
            invocation_cost: Cost::default(),
            lookup_cost: Cost::default(),
            client_calls: ClientCalls::default(),
            node,
        }
    }

    #[inline]
    pub(super) fn is_worker(&self) -> bool {
        self.role == Role::Worker
    }

    #[inline]
    pub(super) fn handle(&self) -> &ThreadHandle {
        &self.node.threads[self.index]
    }

    #[inline]
    pub(super) fn profile(&self) -> &WorkerProfile {
        &self.handle().profile
    }

    /// Reads the clock, and returns the time since the last reading.
    #[inline]
    pub(super) fn tick(&mut self) -> u64 {
        let before_ns = std::mem::replace(&mut self.now_ns, self.clock.now_ns());
        self.now_ns.saturating_sub(before_ns)
    }

    #[inline]
    pub(super) fn read_time_of_day(&mut self) {
        self.unix_us = self.node.unix_us();
        self.store.now_ms = self.unix_us / 1000;
    }

    #[inline(always)]
    pub(crate) fn check(&self, limit: Limit, size: usize) -> Result<(), Failure> {
        self.limits.require(limit, size)
    }

    #[inline]
    pub(super) fn view<'a>(
        &'a mut self,
        accesses: &'a mut AccessSet,
        store: &'a Store,
        turn: Option<Turn<'a>>,
        guard: &'a Guard,
    ) -> View<'a> {
        let Self { store: context, limits, clock, unix_us, .. } = self;
        View { accesses, store, turn, context, guard, limits, clock, unix_us: *unix_us }
    }

    /// Measures I by what some calls took beyond their compute and their lookups.
    #[inline]
    pub(super) fn record_invocations(&mut self, overhead_ns: u64, calls: usize) {
        self.invocation_cost.record(overhead_ns, calls);
        self.profile().invocation_ns.set(self.invocation_cost.ns());
    }

    /// D, I and the costs of a record, for a call of this binding.
    #[inline]
    pub(super) fn costs(&self, binding: &Binding) -> Costs {
        // Only calls on clients measure these two, and high values would keep calls from going there.
        // So a few cold or large ones must not count for much.
        let (ClientCalls { fetch_cost, validation_cost, .. }, lookup_ns) =
            (&self.client_calls, self.lookup_cost.ns());
        Costs {
            request_ns: binding.peer.request_ns.get(),
            invocation_ns: self.invocation_cost.ns(),
            lookup_ns,
            fetch_ns: fetch_cost.ns().clamp(lookup_ns, 2 * lookup_ns),
            validation_ns: validation_cost.ns().min(lookup_ns),
        }
    }

    /// Has a worker sweep the tenant's store, if that has come to need it and none does.
    #[inline]
    pub(super) fn start_sweeping(&self, tenant: &Arc<Tenant>) {
        if tenant.store.claim_sweeping() {
            // A slow lane may not take another step for seconds.
            let worker = if self.is_worker() { self.index } else { 0 };
            self.node.threads[worker].mailbox.send(Mail::Sweep(Arc::downgrade(tenant)));
        }
    }
}
