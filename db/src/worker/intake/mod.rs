//! Intake: reading requests, fairly over connections and tenants, and a batch at a time.
//!
//! A call is queued for the scheduler, unless it is quick. Any other request is answered at once, or parked.

mod batch;
mod calls;
mod handshake;
mod operations;
mod private;
mod pulls;
mod unanswered;

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use crossbeam_epoch::Guard;
use splinter_store::{NotYet, Ticket, Turn};
use splinter_txn::{AccessSet, ChargedWork, KeyHasher};
use splinter_wire::request::{Commit, Invoke, Write};
use splinter_wire::{
    Envelope, ErrorKind, Failure, FrameError, Hints, Inbox, Message, Position, Request, Version,
};

use self::batch::{Batch, Item, Prepared, Shared};
pub(crate) use self::operations::Operation;
pub(crate) use self::private::{Preview, PrivateRequests};
pub(crate) use self::unanswered::Unanswered;
use super::connections::Closing;
use super::executor::{Executor, QuickCall};
use super::io::Io;
use super::once::Caller;
use super::scheduler::{Flows, ParkedRequest, Scheduler};
use super::taken::Taken;
use crate::role::Role;
use crate::session::{ConnectionStage, Peer, Recipient, Session, Sessions};

/// How long one connection, and all of them together, are read from in one step.
const CONNECTION_NS: u64 = 25_000;
const ALL_CONNECTIONS_NS: u64 = 100_000;

/// Why the reading of a connection has stopped.
enum Stop {
    /// It has no whole frame.
    Drained,
    /// It has had its time, or its tenant has, or its tenant has no room.
    Later,
    /// It has too much unsent, or awaits a reply. What ends that puts it back in the list.
    Blocked,
    /// It has just authenticated.
    Trusted,
    Close(Closing),
}

impl From<FrameError> for Stop {
    fn from(error: FrameError) -> Self {
        let is_misshapen = error == FrameError::Misshapen;
        let kind = if is_misshapen { ErrorKind::Invalid } else { ErrorKind::Limit };
        Self::Close(Some(Failure::new(kind, error)))
    }
}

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

/// A connection that is being read, and how far that has got.
struct Reading<'a> {
    io: &'a mut Io,
    scheduler: &'a mut Scheduler,
    executor: &'a mut Executor,
    guard: &'a Guard,
    peer: &'a Arc<Peer>,
    inbox: &'a Inbox,
    position: Position,
    requests: usize,
    began_ns: u64,
    /// Next to nothing has been done since the clock was last read, if `requests` is still this.
    is_clock_fresh_at: usize,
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
            is_clock_fresh_at: usize::MAX,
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
        let (mut batch, sessions) = (Batch::new(), &*sessions);
        let private = reading.peer.protocol.has_private_requests.then_some(self.private);
        let mut shared = Shared::new(translated, reading.guard);
        let (inbox, position, thread) = (reading.inbox, reading.position, &reading.io.thread);
        batch::read(&mut batch, inbox, position, sessions, private, thread, &mut shared);
        reading.is_clock_fresh_at = usize::MAX;
        let session_of = |item: &Item<'_>| item.envelope.route.session;
        for run in batch.chunk_by_mut(|left, right| session_of(left) == session_of(right)) {
            let payer = reading.payer(sessions, run[0].session)?;
            let (began_ns, before) = (reading.io.thread.now_ns, reading.requests);
            let quick_ns = reading.executor.quick_ns();
            let served = reading.charged_to(
                payer,
                #[inline(always)]
                |reading| {
                    for item in &mut *run {
                        self.serve(reading, sessions, &shared, item)?;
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
        shared: &Shared<'_>,
        item: &mut Item<'_>,
    ) -> Result<(), Stop> {
        let to = reading.recipient(&item.envelope)?;
        let Item { envelope, session, prepared, after } = item;
        let (io, guard) = (&mut *reading.io, reading.guard);
        let served = match (*session, &mut *prepared) {
            (Some(session), Prepared::Get(get, probe)) => {
                operations::finish_get(io, session, to, *get, probe, guard)
            }
            // A function that is usually quick need not be so each time.
            (_, Prepared::Call(_))
                if io.thread.now_ns >= reading.began_ns + ALL_CONNECTIONS_NS
                    && reading.requests > 0 =>
            {
                return Err(Stop::Later);
            }
            (Some(session), Prepared::Call(call)) => reading.call(session, to, call, shared),
            (session, _) => {
                let request = Incoming { sessions, session, to, envelope, turn: None };
                self.dispatch(request, io, &mut reading.scheduler.flows, guard)
            }
        };
        if let Err(unanswered) = served {
            reading.refuse_or_park(*session, to, envelope, unanswered)?;
        }
        reading.move_to(*after);
        Ok(())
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

/// The flow that is charged for some requests, if any is, and whether they are in its own session.
#[derive(Clone, Copy)]
struct Payer {
    flow: Option<usize>,
    is_own: bool,
}

impl<'a> Reading<'a> {
    /// Who pays for a session's requests, unless that tenant has had its share of the worker. What
    /// belongs to no session is paid for by a tenant that uses the connection.
    #[inline(always)]
    fn payer(&mut self, sessions: &Sessions, session: Option<&Session>) -> Result<Payer, Stop> {
        let tenant = session.map(|it| &*it.identity.tenant).or_else(|| sessions.tenant());
        let flow = tenant.map(|tenant| tenant.index);
        match flow.is_none_or(|flow| self.scheduler.flows.may_serve(flow)) {
            true => Ok(Payer { flow, is_own: session.is_some() }),
            false => Err(Stop::Later),
        }
    }

    /// Charges the time of the requests that `serve` serves.
    #[inline(always)]
    fn charged_to(
        &mut self,
        Payer { flow, is_own }: Payer,
        serve: impl FnOnce(&mut Self) -> Result<(), Stop>,
    ) -> Result<(), Stop> {
        let before = self.requests;
        let served = serve(self);
        let Io { connections, thread, .. } = &mut *self.io;
        if is_own {
            connections.table[self.peer.slot].last_read = flow.map(|flow| (flow, thread.now_ns));
        }
        thread.clock.charge(ChargedWork::Request, self.requests - before);
        let time_ns = thread.tick();
        self.is_clock_fresh_at = self.requests;
        if let Some(flow) = flow.filter(|_| self.requests > before) {
            self.scheduler.flows.charge_later(flow, time_ns);
            self.scheduler.flows.charge_deferred();
        }
        served
    }

    /// Runs a call if it is quick, and otherwise queues it.
    #[inline(never)]
    fn call(
        &mut self,
        session: &Session,
        to: Recipient<'_>,
        call: &mut batch::Call<'_>,
        shared: &Shared<'_>,
    ) -> Result<(), Unanswered> {
        let Self { io, scheduler, executor, guard, .. } = self;
        let (binding, arguments) = (call.binding.take(), shared.arguments(call));
        let bind = || Ok(binding.expect("a request is served once"));
        let Some(binding) = calls::admit(io, &mut scheduler.flows, session, to, arguments, bind)?
        else {
            return Ok(());
        };
        let has_room = scheduler.flows.has_room_for_task(binding.tenant().index);
        let taken = Taken { binding, route: to.route, asked: call.asked, age_ns: call.age_ns };
        let Some(prefetched) = shared.prefetched(call).filter(|_| has_room) else {
            scheduler.flows.push_new(taken.into_head(&Hints::NONE, &io.thread), arguments);
            return Ok(());
        };
        let is_clock_fresh = self.is_clock_fresh_at == self.requests;
        let call = QuickCall { taken, arguments, prefetched, is_clock_fresh };
        // SAFETY: `read_connections` ends the quick calls while it has the guard.
        if unsafe { executor.run_quick(call, io, scheduler, guard) } {
            self.is_clock_fresh_at = self.requests + 1;
        }
        Ok(())
    }

    /// Where a request's reply goes, unless the connection is not ready for another.
    #[inline(always)]
    fn recipient(&self, envelope: &Envelope<'_>) -> Result<Recipient<'a>, Stop> {
        match self.peer.is_congested.load(Relaxed) || self.peer.is_awaiting.load(Acquire) {
            true => Err(Stop::Blocked),
            false => Ok(Recipient { peer: self.peer, route: envelope.route }),
        }
    }

    #[inline(always)]
    fn move_to(&mut self, after: Position) {
        (self.position, self.requests) = (after, self.requests + 1);
    }

    /// Serves a request from a connection that has not authenticated. A failure closes it.
    fn greet(
        &mut self,
        sessions: &mut Sessions,
        envelope: &Envelope<'_>,
        after: Position,
    ) -> Result<(), Stop> {
        let to = Recipient { peer: self.peer, route: envelope.route };
        handshake::greet(self.io, sessions, to, envelope).map_err(
            |unanswered| match unanswered {
                Unanswered::Refused(failure, _) => Stop::Close(Some(failure)),
                Unanswered::Blocked(_) | Unanswered::Deferred => Stop::Later,
            },
        )?;
        self.position = after;
        if sessions.stage == ConnectionStage::Trusted { Err(Stop::Trusted) } else { Ok(()) }
    }

    fn change_sessions(
        &mut self,
        sessions: &mut Sessions,
        envelope: &Envelope<'_>,
        after: Position,
    ) -> Result<(), Stop> {
        let to = self.recipient(envelope)?;
        if let Err(unanswered) = handshake::change_sessions(self.io, sessions, to, envelope) {
            self.refuse_or_park(None, to, envelope, unanswered)?;
        }
        self.move_to(after);
        Ok(())
    }

    /// Fails if the request must be left unread instead.
    #[cold]
    fn refuse_or_park(
        &mut self,
        session: Option<&Session>,
        to: Recipient<'_>,
        envelope: &Envelope<'_>,
        unanswered: Unanswered,
    ) -> Result<(), Stop> {
        match (unanswered, session.map(|session| &session.identity)) {
            (Unanswered::Refused(failure, shown), _) => {
                refuse(self.io, session, to, envelope.kind, failure, shown)
            }
            (Unanswered::Blocked(not_yet), Some(identity))
                if self.scheduler.flows.has_room(identity.tenant.index) =>
            {
                to.peer.await_reply();
                let now_ns = self.io.thread.now_ns;
                let request = ParkedRequest::new(to, identity.clone(), envelope, now_ns);
                self.scheduler.park_request(request, not_yet);
            }
            (Unanswered::Blocked(_) | Unanswered::Deferred, _) => return Err(Stop::Later),
        }
        Ok(())
    }
}

/// Refuses a request of this kind. If it could have written, that is its call's one answer.
fn refuse(
    io: &mut Io,
    session: Option<&Session>,
    to: Recipient<'_>,
    kind: u8,
    failure: Failure,
    shown: Version,
) {
    let could_write = [Invoke::KIND, Write::<u64>::KIND, Commit::<u64, u64>::KIND].contains(&kind);
    let lease = session.filter(|_| could_write).and_then(|session| session.lease.as_ref());
    Caller { to, lease }.refuse(io, failure, shown, Hints::NONE);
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
