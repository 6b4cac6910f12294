//! The two kinds of work that can wait: a task, and a request that is not a call.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use splinter_store::{Fetches, Intent, NotYet, Store, Ticket};
use splinter_wire::{Envelope, Route};

use crate::registry::Identity;
use crate::session::{Peer, Recipient};
use crate::task::Task;
use crate::worker::waiters::Waiting;

/// A request that has had no effect, and is to be served again.
pub(in crate::worker) struct ParkedRequest {
    pub(in crate::worker) peer: Arc<Peer>,
    pub(in crate::worker) identity: Identity,
    route: Route,
    kind: u8,
    body: Box<[u8]>,
    arrived_ns: u64,
    pub(in crate::worker) ticket: Option<Ticket>,
    fetches: Fetches,
}

impl ParkedRequest {
    pub(in crate::worker) fn new(
        to: Recipient<'_>,
        identity: Identity,
        envelope: &Envelope<'_>,
        arrived_ns: u64,
    ) -> Self {
        let (peer, route, kind, body) = (to.peer.clone(), to.route, envelope.kind, envelope.body);
        Self {
            peer,
            identity,
            route,
            kind,
            body: body.into(),
            arrived_ns,
            ticket: None,
            fetches: Fetches::default(),
        }
    }

    pub(in crate::worker) fn envelope(&self) -> Envelope<'_> {
        Envelope { route: self.route, kind: self.kind, body: &self.body }
    }
}

pub(super) enum Parked {
    Task(Task),
    Request(ParkedRequest),
}

impl Parked {
    /// Its tenant's flow, and what it counts against that.
    pub(super) fn charge(&self) -> (usize, isize) {
        match self {
            Self::Task(Task { head, call, .. }) => {
                let fetched_bytes = head.held.as_ref().map_or(0, |held| held.fetches.bytes());
                (head.flow(), (call.bytes() + fetched_bytes) as isize)
            }
            Self::Request(ParkedRequest { identity, body, fetches, .. }) => {
                (identity.tenant.index, (size_of::<Self>() + body.len() + fetches.bytes()) as isize)
            }
        }
    }

    pub(super) fn store(&self) -> &Store {
        match self {
            Self::Task(task) => &task.head.binding.tenant().store,
            Self::Request(request) => &request.identity.tenant.store,
        }
    }

    /// Gives it a ticket if it must wait for a turn. With that, later work cannot keep it waiting
    /// for ever. Nor can eviction, since it keeps the values that it has waited for.
    pub(super) fn prepare_for(&mut self, not_yet: &NotYet) {
        match (self, not_yet) {
            (work, NotYet::Disk(awaited)) => {
                let kept = match work {
                    Self::Task(task) => &mut task.head.held.get_or_insert_default().fetches,
                    Self::Request(request) => &mut request.fetches,
                };
                let is_first = kept.bytes() == 0;
                kept.extend(awaited);
                work.store().cold.misses.fetch_add(is_first.into(), Relaxed);
            }
            (Self::Task(task), NotYet::Turn) => task.escalate(),
            (Self::Task(_), NotYet::Until(_)) => {}
            (Self::Request(ParkedRequest { identity, arrived_ns, ticket, .. }), not_yet) => {
                let store = &identity.tenant.store;
                if matches!(not_yet, NotYet::Turn) {
                    ticket.get_or_insert_with(|| store.ticket(*arrived_ns, Intent::Write));
                } else if store.is_arriving() {
                    // What waits for records to arrive must not keep others from those that have.
                    *ticket = None;
                }
            }
        }
    }
}

impl Waiting for Parked {
    fn ticket(&self) -> Option<&Ticket> {
        match self {
            Self::Task(task) => task.escalation.as_ref().map(|escalation| &escalation.ticket),
            Self::Request(request) => request.ticket.as_ref(),
        }
    }

    fn is_abandoned(&self) -> bool {
        match self {
            Self::Task(task) => task.head.is_unwanted(),
            Self::Request(it) => it.peer.is_closed.load(Relaxed) || !it.identity.is_valid(),
        }
    }
}
