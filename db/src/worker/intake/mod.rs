//! Intake: reading requests, fairly over connections and tenants, and a batch at a time.
//!
//! A call is queued for the scheduler, unless it is quick. Any other request is answered at once, or parked.

mod batch;
mod calls;
mod handshake;
mod operations;
mod prefetches;
mod private;
mod pulls;
mod reading;
mod tables;
mod unanswered;
mod waits;

use std::sync::Arc;

use crossbeam_epoch::Guard;
use splinter_store::{NotYet, Ticket, Turn};
use splinter_txn::{AccessSet, KeyHasher};
use splinter_wire::{Envelope, Request};

use self::batch::{Batch, Item, Prepared};
pub(crate) use self::operations::Operation;
pub(crate) use self::private::{Preview, PrivateRequests};
use self::reading::{ALL_CONNECTIONS_NS, CONNECTION_NS, Calls, Reading, Stop, refuse};
pub(crate) use self::unanswered::Unanswered;
use super::executor::Executor;
use super::io::Io;
use super::scheduler::{Flows, ParkedRequest, Scheduler};
use crate::role::Role;
use crate::session::{ConnectionStage, Recipient, Session, Sessions};

pub(super) struct Intake {
    /// For plain operations, which need one only while they are being served.
    accesses: AccessSet,
    private: &'static dyn PrivateRequests,
    /// The arguments of the batch's calls that came as private requests.
    translated: Vec<u8>,
    /// The requests that this step has read, and the time that took without the carrier's.
    requests: usize,
    time_ns: u64,
}

impl Intake {
    pub(super) fn new(hasher: KeyHasher, private: &'static dyn PrivateRequests) -> Self {
        Self {
            accesses: AccessSet::new(hasher),
            private,
            translated: Vec::new(),
            requests: 0,
            time_ns: 0,
        }
    }

    /// Reads the connections that have requests. Tells whether anything was read, and the time that
    /// went to quick calls.
    pub(super) fn read_connections(
        &mut self,
        io: &mut Io,
        scheduler: &mut Scheduler,
        executor: &mut Executor,
        poll_ns: u64,
    ) -> (bool, u64) {
        if !io.connections.table.has_requests() {
            return (false, 0);
        }
        io.thread.tick();
        let (end_ns, guard) = (io.thread.now_ns + ALL_CONNECTIONS_NS, &crossbeam_epoch::pin());
        (self.requests, self.time_ns) = (0, poll_ns);
        let (mut has_received, store_ns) = (false, io.thread.client_calls.store_ns);
        for _ in 0..io.connections.table.readable_count() {
            let Some(slot) = io.connections.table.next_readable() else { break };
            let received = io.connections.receive(slot, &mut io.thread, &mut scheduler.flows);
            has_received |= matches!(received, Ok(true));
            let stop = match received {
                Err(reason) => Stop::Close(reason),
                Ok(_) => self.read(slot, io, scheduler, executor, guard),
            };
            let Io { connections, thread, .. } = io;
            match stop {
                Stop::Close(reason) => connections.close(slot, reason),
                Stop::Trusted if thread.role == Role::Greeter => {
                    connections.hand_over(slot, &thread.node)
                }
                Stop::Blocked => {}
                Stop::Drained if !connections.table[slot].stream.is_readable() => {}
                Stop::Drained | Stop::Later | Stop::Trusted => connections.table.read_soon(slot),
            }
            if thread.now_ns >= end_ns {
                break;
            }
        }
        let other_ns = io.thread.client_calls.store_ns - store_ns + executor.quick_ns();
        let dispatch_ns = self.time_ns.saturating_sub(other_ns);
        io.thread.dispatch_cost.record(dispatch_ns, self.requests);
        if self.requests > 0 {
            io.thread.client_calls.end_reading();
        }
        (self.requests > 0 || has_received, executor.end_quick_calls(io, scheduler))
    }

    /// Serves the requests in one connection's inbox, for as long as it may have the worker.
    fn read(
        &mut self,
        slot: usize,
        io: &mut Io,
        scheduler: &mut Scheduler,
        executor: &mut Executor,
        guard: &Guard,
    ) -> Stop {
        let (peer, began_ns) = (&io.connections.table[slot].peer.clone(), io.thread.now_ns);
        let (inbox, mut sessions) = io.connections.begin_reading(slot);
        let (was_trusted, position) =
            (sessions.stage == ConnectionStage::Trusted, inbox.position());
        let mut reading = Reading {
            io,
            scheduler,
            executor,
            guard,
            peer,
            inbox: &inbox,
            position,
            requests: 0,
            began_ns,
            since_clock: None,
        };
        let mut translated = std::mem::take(&mut self.translated);
        let stop = loop {
            if let Err(stop) = self.read_next(&mut reading, &mut sessions, &mut translated) {
                break stop;
            }
            if reading.io.thread.now_ns >= began_ns + CONNECTION_NS {
                break Stop::Later;
            }
        };
        let Reading { position, requests, .. } = reading;
        self.translated = translated;
        let Io { connections, thread, .. } = io;
        connections.end_reading(slot, (inbox, sessions), position, requests, thread.now_ns);
        if !was_trusted {
            connections.trust(slot, thread.limits.frame_bytes());
        }
        self.requests += requests;
        self.time_ns += thread.now_ns.saturating_sub(began_ns);
        match stop {
            Stop::Drained => {
                connections.await_rest(slot, thread.now_ns).map_or_else(Stop::Close, |()| stop)
            }
            _ => stop,
        }
    }

    /// Serves a batch of requests, or one that changes the connection's sessions.
    #[inline]
    fn read_next(
        &mut self,
        reading: &mut Reading<'_>,
        sessions: &mut Sessions,
        translated: &mut Vec<u8>,
    ) -> Result<(), Stop> {
        let mut after = reading.position;
        let first = reading.inbox.next(&mut after)?.ok_or(Stop::Drained)?;
        if matches!(sessions.stage, ConnectionStage::New | ConnectionStage::Greeted) {
            return reading.greet(sessions, &first, after);
        }
        // A batch that is turned away would be read in vain, on each of a tenant's connections.
        reading.recipient(&first)?;
        let payer = reading.payer(sessions, sessions.get(first.route.session))?;
        if batch::changes_sessions(first.kind) {
            return reading
                .charged_to(payer, |reading| reading.change_sessions(sessions, &first, after));
        }
        let has_room = payer.flow.is_some_and(|flow| reading.scheduler.flows.has_room(flow));
        let (mut batch, sessions) = (Batch::new(translated, has_room, reading.guard), &*sessions);
        let private = reading.peer.protocol.has_private_requests.then_some(self.private);
        let ordered =
            sessions.get(first.route.session).filter(|_| reading.peer.protocol.is_ordered);
        let store = ordered.map(|session| &session.identity.tenant.store);
        let tables = store.map(|store| (store, store.tables_stamp(reading.guard)));
        batch.read(reading.inbox, reading.position, sessions, private, &reading.io.thread);
        let Batch { items, calls, prefetches, translated, .. } = &mut batch;
        let calls = &mut Calls { calls: calls.drain(..), prefetches, translated, tables };
        reading.since_clock = None;
        let session_of = |item: &Item<'_>| item.envelope.route.session;
        for run in items.chunk_by(|left, right| session_of(left) == session_of(right)) {
            let payer = reading.payer(sessions, run[0].session)?;
            let (began_ns, before) = (reading.io.thread.now_ns, reading.requests);
            let quick_ns = reading.executor.quick_ns();
            let served = reading.charged_to(
                payer,
                #[inline(always)]
                |reading| {
                    for item in run {
                        self.serve(reading, sessions, calls, item)?;
                    }
                    Ok(())
                },
            );
            if let Some(session) = run[0].session {
                let (thread, requests) = (&reading.io.thread, (reading.requests - before) as u64);
                let profile = session.identity.tenant.profile(thread.index);
                profile.requests.add(requests);
                let quick_ns = reading.executor.quick_ns() - quick_ns;
                profile.serving_ns.add(thread.now_ns.saturating_sub(began_ns + quick_ns));
                thread.profile().requests.add(requests);
            }
            served?;
        }
        Ok(())
    }

    /// Serves one request of a batch. Gets and calls, which most requests are, go the short way.
    #[inline(always)]
    fn serve(
        &mut self,
        reading: &mut Reading<'_>,
        sessions: &Sessions,
        calls: &mut Calls<'_, '_>,
        item: &Item<'_>,
    ) -> Result<(), Stop> {
        let to = reading.recipient(&item.envelope)?;
        let Item { envelope, session, prepared, after } = item;
        let served = if let (Some(session), Prepared::Get(get, probe)) = (session, prepared) {
            operations::finish_get(reading.io, session, to, *get, probe, reading.guard)
        } else {
            // This is only so that the compiler inlines all of a get. The rest is never inlined.
            std::hint::cold_path();
            match (*session, prepared) {
                (_, Prepared::Call) if reading.is_overdue() => return Err(Stop::Later),
                (Some(session), Prepared::Call) => reading.call(session, to, calls),
                (session, _) => {
                    let request = Incoming { sessions, session, to, envelope, turn: None };
                    self.dispatch(request, reading.io, &mut reading.scheduler.flows, reading.guard)
                }
            }
        };
        if let Err(unanswered) = served {
            reading.refuse_or_park(*session, to, envelope, unanswered)?;
        }
        reading.move_to(*after);
        match matches!(prepared, Prepared::Get(..)) || calls.are_prefetches_current(reading.guard) {
            true => Ok(()),
            false => Err(Stop::Later),
        }
    }

    /// Serves any other request, whether it has just been read or has been parked.
    #[inline(never)]
    fn dispatch(
        &mut self,
        Incoming { sessions, session, to, envelope, turn }: Incoming<'_>,
        io: &mut Io,
        flows: &mut Flows,
        guard: &Guard,
    ) -> Result<(), Unanswered> {
        match Request::decode(envelope)? {
            (Request::Ack(ack), _) => Ok(handshake::acknowledge(io, sessions, ack)?),
            (Request::OpenChannel(asked), _) => Ok(handshake::offer_channel(io, to, asked)?),
            (Request::Backlog(report), hints) => {
                to.peer.take_report(report, hints, to.route.call);
                Ok(())
            }
            (request, hints) => {
                let (session, accesses) =
                    (session.ok_or_else(|| sessions.why_ended())?, &mut self.accesses);
                let mut operation = Operation { io, flows, accesses, session, to, turn, guard };
                let served = match request {
                    Request::Unknown(_) if to.peer.protocol.has_private_requests => {
                        self.private.serve(&mut operation, envelope)
                    }
                    request => operation.serve(request, hints),
                };
                self.accesses.clear();
                io.thread.start_sweeping(&session.identity.tenant);
                served
            }
        }
    }

    /// Serves the parked requests that have been woken. Tells whether there were any.
    #[inline]
    pub(super) fn serve_woken(&mut self, io: &mut Io, scheduler: &mut Scheduler) -> bool {
        let mut any = false;
        while let Some(request) = scheduler.next_woken_request() {
            if let Err(not_yet) = self.retry(&request, io, &mut scheduler.flows) {
                scheduler.park_request(request, not_yet);
            }
            any = true;
        }
        any
    }

    fn retry(
        &mut self,
        parked: &ParkedRequest,
        io: &mut Io,
        flows: &mut Flows,
    ) -> Result<(), NotYet> {
        let ParkedRequest { peer, identity, ticket, .. } = parked;
        let Some(connection) = io.connections.table.of(peer) else { return Ok(()) };
        let (sessions, envelope) = (std::mem::take(&mut connection.sessions), &parked.envelope());
        let to = Recipient { peer, route: envelope.route };
        // A session of the same number may since have been opened for another tenant.
        let is_same = |session: &&Session| Arc::ptr_eq(&session.identity.tenant, &identity.tenant);
        let session = sessions.get(to.route.session).filter(is_same);
        let turn = ticket.as_ref().and_then(Ticket::turn);
        let request = Incoming { sessions: &sessions, session, to, envelope, turn };
        let outcome = match self.dispatch(request, io, flows, &crossbeam_epoch::pin()) {
            Ok(()) => Ok(()),
            Err(Unanswered::Refused(failure, shown)) => {
                refuse(io, session, to, envelope.kind, failure, shown);
                Ok(())
            }
            Err(Unanswered::Blocked(not_yet)) => Err(not_yet),
            Err(Unanswered::Deferred) => {
                unreachable!("only calls are deferred, and none is parked so")
            }
        };
        io.connections.table[peer.slot].sessions = sessions;
        outcome
    }
}

/// A request, and whom it is from.
struct Incoming<'a> {
    sessions: &'a Sessions,
    session: Option<&'a Session>,
    to: Recipient<'a>,
    envelope: &'a Envelope<'a>,
    turn: Option<Turn<'a>>,
}

#[cfg(test)]
mod tests {
    use splinter_store::Intent;
    use splinter_wire::Version;
    use splinter_wire::request::Get;

    use crate::worker::fixture::Fixture;

    const GET: Get<'_> = Get { table: b"t", key: b"k" };

    #[test]
    fn a_get_is_answered_at_once_and_a_call_is_only_queued() {
        let mut fixture = Fixture::new();
        fixture.send_increment();
        fixture.send(&GET);
        fixture.read_requests();
        assert_eq!(fixture.worker.scheduler.flows.arrivals, 1);
        assert_eq!(fixture.replies(), ["absent"]);
    }

    #[test]
    fn a_get_that_waits_for_a_move_takes_no_ticket_and_its_record_wakes_it() {
        let mut fixture = Fixture::new();
        let store = &fixture.tenant().store;
        store.begin_arrival(Version(0), 0);
        fixture.send(&GET);
        fixture.read_requests();
        (0..4).for_each(|_| fixture.worker.step());
        assert!(fixture.replies().is_empty() && !fixture.has_mail());

        let wanted = store.arrival.take_wanted(1, std::task::Waker::noop());
        store.arrival.note_lacking(&wanted[0]);
        store.arrival.forget_wanted(&wanted);
        assert!(fixture.worker.read_mail());
        let scheduler = &mut fixture.worker.scheduler;
        assert!(scheduler.next_woken_request().unwrap().ticket.is_none());
    }

    #[test]
    fn a_write_that_waits_for_the_rest_of_a_move_goes_through_once_its_quota_is_raised() {
        let mut fixture = Fixture::new();
        let store = &fixture.tenant().store;
        store.quota.set_limit(1 << 20);
        store.begin_arrival(Version(0), 2 << 20);
        fixture.send_put();
        (0..4).for_each(|_| fixture.worker.step());
        assert!(fixture.replies().is_empty());
        store.quota.set_limit(4 << 20);
        fixture.time.advance(100_000_000);
        (0..4).for_each(|_| fixture.worker.step());
        assert_eq!(fixture.replies(), ["done"]);
    }

    #[test]
    fn a_write_to_a_reserved_key_is_answered_when_the_reservation_ends() {
        let mut fixture = Fixture::new();
        let (store, guard) = (&fixture.tenant().store, &crossbeam_epoch::pin());
        let (ticket, probe) = (store.ticket(0, Intent::Write), store.probe(b"t", b"k", guard));
        let context = &mut fixture.worker.io.thread.store;
        store.read(&probe, || b"t", b"k", ticket.turn(), context, guard).unwrap();
        fixture.send_put();
        (0..4).for_each(|_| fixture.worker.step());
        assert!(fixture.replies().is_empty() && !fixture.has_mail());
        drop(ticket);
        fixture.worker.step();
        assert_eq!(fixture.replies(), ["done"]);
    }
}
