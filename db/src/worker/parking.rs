//! Work that cannot go on yet, and is tried again from time to time.
//!
//! The store may answer "not yet" to any lookup or commit. Parked work counts against its
//! tenant's budget.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use splinter_wire::{Envelope, Request, Route};

use super::Worker;
use super::connection::{Peer, Session};
use super::operations::Halt;
use super::outlet::Recipient;
use super::running::is_unwanted;
use super::task::{Need, Task};
use crate::store::{Intent, Ticket};

/// The time between tries, which grows with what is parked so that trying costs a small share.
const RETRY_NS: u64 = 20_000;
const RETRY_PER_ITEM_NS: u64 = 1_000;
const RETRY_REST_FACTOR: u64 = 4;
/// Less than the log's refusal lasts when the disk is full, so that a write hears of it.
const RETRY_REST_MAX_NS: u64 = 50_000_000;

/// A plain operation. It has a ticket, so it gets through at the latest when its turn comes.
struct Operation {
    peer: Arc<Peer>,
    route: Route,
    kind: u8,
    body: Box<[u8]>,
    flow: usize,
    ticket: Ticket,
}

impl Operation {
    fn bytes(&self) -> isize {
        (size_of::<Self>() + self.body.len()) as isize
    }
}

#[derive(Default)]
pub(super) struct Parking {
    calls: Vec<Task>,
    operations: Vec<Operation>,
    tried_ns: u64,
}

impl Parking {
    pub(super) fn retry_ns(&self) -> Option<u64> {
        let items = (self.calls.len() + self.operations.len()) as u64;
        (items > 0).then(|| self.tried_ns + RETRY_NS + items * RETRY_PER_ITEM_NS)
    }

    /// Has the next step try again, because a turn has just ended.
    pub(super) fn hurry(&mut self) {
        self.tried_ns = 0;
    }
}

impl Worker {
    /// Parks a task that holds its records.
    pub(super) fn park(&mut self, task: Task) {
        self.flows.count_parked(task.head.flow(), task.call.bytes() as isize);
        self.parking.calls.push(task);
    }

    pub(super) fn park_request(
        &mut self,
        session: &Session,
        to: Recipient<'_>,
        envelope: &Envelope<'_>,
    ) {
        let tenant = &session.identity.tenant;
        to.peer.await_reply();
        let operation = Operation {
            peer: to.peer.clone(),
            route: to.route,
            kind: envelope.kind,
            body: envelope.body.into(),
            flow: tenant.index,
            ticket: tenant.store.ticket(self.now_ns, Intent::Write),
        };
        self.flows.count_parked(operation.flow, operation.bytes());
        self.parking.operations.push(operation);
    }

    /// Tries what is parked, if it is time. Tells whether anything got through.
    pub(super) fn retry_parked(&mut self) -> bool {
        if self.parking.retry_ns().is_none_or(|retry_ns| self.now_ns < retry_ns) {
            return false;
        }
        self.parking.tried_ns = self.now_ns;
        let mut operations = std::mem::take(&mut self.parking.operations);
        let before = operations.len();
        operations.retain(|operation| {
            let is_over = self.retry(operation);
            if is_over {
                self.flows.count_parked(operation.flow, -operation.bytes());
            }
            !is_over
        });
        let any_over = operations.len() < before;
        self.parking.operations = operations;
        if !any_over && before > 0 {
            // A long write is copied at each try, and the log may refuse it for a while.
            let time_ns = self.tick();
            self.parking.tried_ns =
                self.now_ns + (RETRY_REST_FACTOR * time_ns).min(RETRY_REST_MAX_NS);
        }
        for mut task in self.parking.calls.extract_if(.., |task| may_go_on(task)) {
            // Its keys are reserved from now on, so a slow lane must run it before any new call.
            task.is_reserved |= task.need == Need::Start && task.ticket.is_some();
            self.flows.count_parked(task.head.flow(), -(task.call.bytes() as isize));
            // It may have the turn, and everyone behind it is waiting.
            self.flows.push_task(task, true);
        }
        any_over
    }

    /// Serves a parked operation again, and tells whether it is over.
    fn retry(&mut self, operation: &Operation) -> bool {
        let Operation { peer, route, kind, body, ticket, .. } = operation;
        if peer.is_closed.load(Relaxed) {
            return true;
        }
        let Some(turn) = ticket.turn_to_go_on() else { return false };
        let to = Recipient { peer, route: *route };
        let conversation = std::mem::take(&mut self.outlet.connections[peer.slot].conversation);
        let (envelope, guard) =
            (Envelope { route: *route, kind: *kind, body }, &crossbeam_epoch::pin());
        let request = Request::decode(&envelope).expect("it was decoded before");
        let served = match conversation.sessions.get(&route.session) {
            // A session of the same number may since have been opened for another tenant.
            Some(session) if session.identity.tenant.store.issued(ticket) => {
                // What waits for records to arrive must not keep others from those that have.
                let turn = (!session.identity.tenant.store.is_arriving()).then_some(turn);
                match request {
                    (Request::Unknown(_), _) => {
                        self.serve_words(session, (to, &envelope), turn, guard)
                    }
                    request => self.serve(session, to, request, turn, guard),
                }
            }
            _ => Err(conversation.ending().into()),
        };
        let is_over = !matches!(served, Err(Halt::NotYet | Halt::NoRoom));
        if let Err(Halt::Failed(failure, shown)) = served {
            self.refuse_request(&conversation, to, *kind, (failure, shown));
        }
        self.outlet.connections[peer.slot].conversation = conversation;
        is_over
    }
}

/// Whether it is worth giving a parked task another try.
fn may_go_on(task: &Task) -> bool {
    is_unwanted(task) || task.ticket.as_ref().is_none_or(|ticket| ticket.turn_to_go_on().is_some())
}
