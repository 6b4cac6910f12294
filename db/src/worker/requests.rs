//! Reading requests, fairly over connections and tenants, and a batch at a time.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use crossbeam_epoch::Guard;
use smallvec::SmallVec;
use splinter_sandbox::Chore;
use splinter_wire::request::{self, Address};
use splinter_wire::{Envelope, ErrorKind, Failure, FrameError, Inbox, Message, Position, Request};

use super::Worker;
use super::connection::{Conversation, Peer, Stage};
use super::operations::Halt;
use super::outlet::Recipient;
use crate::node::Role;
use crate::registry::ended_session;
use crate::store::{Probe, Store};

/// How long one connection, and all of them together, are read from in one step.
const CONNECTION_NS: u64 = 25_000;
const ALL_CONNECTIONS_NS: u64 = 100_000;

/// How many requests are read at once.
const BATCH: usize = 32;

/// How many keys of a batch are prefetched; the processor cannot have many more on their way.
const PREFETCHED_MAX: usize = 2 * BATCH;

/// Why a connection's turn ended.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Pause {
    /// It has no whole frame.
    Drained,
    /// It has had its time, or its tenant has, or its tenant has no room.
    Later,
    /// It has too much unsent. Flushing puts it back in the list.
    Congested,
    /// It has just authenticated.
    Trusted,
}

/// The reason to give, if the client can still be told.
type Closing = Option<Failure>;

fn unreadable(error: FrameError) -> Closing {
    let kind = if error == FrameError::Misshapen { ErrorKind::Invalid } else { ErrorKind::Limit };
    Some(Failure::new(kind, error))
}

impl Worker {
    /// Serves the connections that have requests. Tells whether anything was read.
    pub(super) fn serve_connections(&mut self, poll_ns: u64) -> bool {
        if self.to_read.is_empty() {
            return false;
        }
        self.tick();
        let (end_ns, guard) = (self.now_ns + ALL_CONNECTIONS_NS, crossbeam_epoch::pin());
        let mut tally = Tally { time_ns: poll_ns, ..Tally::default() };
        for _ in 0..self.to_read.len() {
            let Some(slot) = self.to_read.pop_front() else { break };
            self.outlet.connections[slot].is_to_read = false;
            match self.serve_connection(slot, &mut tally, &guard) {
                Ok(Pause::Trusted) if self.role == Role::Door => self.hand_over(slot),
                Ok(Pause::Congested) => {}
                Ok(Pause::Drained) if !self.outlet.connections[slot].stream.is_readable() => {}
                Ok(_) => {
                    self.outlet.connections[slot].is_to_read = true;
                    self.to_read.push_back(slot);
                }
                Err(reason) => self.close(slot, reason),
            }
            if self.now_ns >= end_ns {
                break;
            }
        }
        self.dispatch_cost.record(tally.time_ns, tally.requests);
        self.post().profile.requests.add(tally.requests as u64);
        tally.requests > 0 || tally.has_received
    }

    fn serve_connection(
        &mut self,
        slot: usize,
        tally: &mut Tally,
        guard: &Guard,
    ) -> Result<Pause, Closing> {
        let inbox = &self.outlet.connections[slot].stream.inbox;
        if inbox.next(&mut inbox.position()).map_err(unreadable)?.is_none() {
            tally.has_received |= self.receive(slot)?;
        }
        // Requests borrow from the inbox while their handlers change the rest of the worker.
        let connection = &mut self.outlet.connections[slot];
        let mut inbox = std::mem::replace(&mut connection.stream.inbox, Inbox::new(0));
        let mut conversation = std::mem::take(&mut connection.conversation);
        let (peer, began_ns, stage) = (connection.peer.clone(), self.now_ns, conversation.stage);
        let mut reading =
            Reading { inbox: &inbox, position: inbox.position(), peer: &peer, requests: 0 };
        let pause = match stage {
            Stage::New | Stage::Greeted => self.serve_greeting(&mut conversation, &mut reading),
            Stage::Trusted | Stage::Lapsed => {
                self.serve_requests(&mut conversation, &mut reading, guard)
            }
        };
        let Reading { position, requests, .. } = reading;
        let (connection, unread) = (&mut self.outlet.connections[slot], inbox.unread());
        inbox.consume(position);
        connection.read_bytes += unread - inbox.unread();
        if stage != conversation.stage && conversation.stage == Stage::Trusted {
            inbox.allow(self.rules.limits.frame_bytes());
            connection.awaited_ns = None;
        }
        (connection.stream.inbox, connection.conversation) = (inbox, conversation);
        connection.requests += requests;
        self.lapse_if_unused(slot);
        tally.requests += requests;
        tally.time_ns += self.now_ns.saturating_sub(began_ns);
        if pause.as_ref().is_ok_and(|pause| *pause == Pause::Drained) {
            self.await_rest(slot)?;
        }
        pause
    }

    fn serve_greeting(
        &mut self,
        conversation: &mut Conversation,
        reading: &mut Reading<'_>,
    ) -> Result<Pause, Closing> {
        while conversation.stage != Stage::Trusted {
            let Some(envelope) = reading.inbox.next(&mut reading.position).map_err(unreadable)?
            else {
                return Ok(Pause::Drained);
            };
            self.greet(
                conversation,
                Recipient { peer: reading.peer, route: envelope.route },
                &envelope,
            )?;
        }
        Ok(Pause::Trusted)
    }

    fn serve_requests(
        &mut self,
        conversation: &mut Conversation,
        reading: &mut Reading<'_>,
        guard: &Guard,
    ) -> Result<Pause, Closing> {
        let end_ns = self.now_ns + CONNECTION_NS;
        while self.now_ns < end_ns {
            let mut batch: SmallVec<[(Envelope<'_>, Position); BATCH]> = SmallVec::new();
            let mut position = reading.position;
            while batch.len() < BATCH {
                match reading.inbox.next(&mut position) {
                    Ok(Some(envelope)) => batch.push((envelope, position)),
                    Err(error) if batch.is_empty() => return Err(unreadable(error)),
                    _ => break,
                }
            }
            if batch.is_empty() {
                return Ok(Pause::Drained);
            }
            prefetch(conversation, &batch, guard);
            for run in batch.chunk_by(|left, right| left.0.route.session == right.0.route.session) {
                if let Some(pause) = self.serve_run(conversation, run, reading, guard) {
                    return Ok(pause);
                }
            }
        }
        Ok(Pause::Later)
    }

    /// Serves requests of one session, and charges its tenant for them.
    #[inline]
    fn serve_run(
        &mut self,
        conversation: &mut Conversation,
        run: &[(Envelope<'_>, Position)],
        reading: &mut Reading<'_>,
        guard: &Guard,
    ) -> Option<Pause> {
        let session = conversation.sessions.get(&run[0].0.route.session);
        let flow = session.map(|session| session.identity.tenant.index);
        // What belongs to no session is paid for by a tenant that uses the connection.
        let flow = flow.or_else(|| conversation.tenant().map(|tenant| tenant.index));
        let (before, session_was_open) = (reading.requests, session.is_some());
        if flow.is_some_and(|flow| !self.flows.may_serve(flow)) {
            return Some(Pause::Later);
        }
        let pause = run.iter().find_map(|(envelope, after)| {
            if reading.peer.is_congested.load(Relaxed) {
                return Some(Pause::Congested);
            }
            let to = Recipient { peer: reading.peer, route: envelope.route };
            match self.serve_message(conversation, to, envelope, guard) {
                Err(Halt::NoRoom) => return Some(Pause::Later),
                Err(Halt::NotYet) if !flow.is_some_and(|flow| self.flows.has_room(flow)) => {
                    return Some(Pause::Later);
                }
                Err(Halt::NotYet) => {
                    self.park_request(&conversation.sessions[&to.route.session], to, envelope)
                }
                Err(Halt::Failed(failure, shown)) => {
                    self.refuse_request(conversation, to, envelope.kind, (failure, shown))
                }
                Ok(()) => {}
            }
            (reading.position, reading.requests) = (*after, reading.requests + 1);
            None
        });
        if session_was_open {
            self.outlet.connections[reading.peer.slot].last_read =
                flow.map(|flow| (flow, self.now_ns));
        }
        self.rules.clock.charge(Chore::Request, reading.requests - before);
        let time_ns = self.tick();
        if let Some(flow) = flow.filter(|_| reading.requests > before) {
            self.flows.charge(flow, time_ns);
        }
        pause
    }

    #[inline]
    fn serve_message(
        &mut self,
        conversation: &mut Conversation,
        to: Recipient<'_>,
        envelope: &Envelope<'_>,
        guard: &Guard,
    ) -> Result<(), Halt> {
        match Request::decode(envelope).map_err(Failure::from)? {
            (Request::Open(open), _) => self.open(conversation, to, open, None)?,
            (Request::Resume(resume), _) => self.resume_session(conversation, to, resume)?,
            (Request::Close(_), _) => self.close_session(conversation, to.route.session),
            (Request::Ack(ack), _) => self.acknowledge(conversation, ack)?,
            (Request::Backlog(report), hints) => {
                to.peer.take_report((report, hints), to.route.call)
            }
            (Request::OpenLane(asked), _) => self.offer_lane(to, asked)?,
            (request, hints) => {
                let session =
                    conversation.sessions.get_mut(&to.route.session).ok_or_else(ended_session)?;
                self.serve(session, to, (request, hints), None, guard)?;
            }
        }
        Ok(())
    }
}

/// What a step has read.
#[derive(Default)]
struct Tally {
    requests: usize,
    /// The time that it took, without the carrier's.
    time_ns: u64,
    has_received: bool,
}

/// How far a connection's turn has got.
struct Reading<'a> {
    inbox: &'a Inbox,
    position: Position,
    peer: &'a Arc<Peer>,
    requests: usize,
}

/// Starts to load the buckets, and then the records, that a batch is about to touch.
#[inline]
fn prefetch(conversation: &Conversation, batch: &[(Envelope<'_>, Position)], guard: &Guard) {
    if batch.len() == 1 {
        return;
    }
    let mut probes: SmallVec<[Probe<'_>; PREFETCHED_MAX]> = SmallVec::new();
    for (envelope, _) in batch.iter().filter(|(envelope, _)| envelope.kind != request::Invoke::KIND)
    {
        let Some(session) = conversation.sessions.get(&envelope.route.session) else { continue };
        let store: &Store = &session.identity.tenant.store;
        let room = PREFETCHED_MAX - probes.len();
        let probe = |address: Address<'_>| store.probe(address.table, address.key, guard);
        match Request::decode(envelope) {
            Ok((Request::Get(get), _)) if room > 0 => {
                probes.push(probe(Address::new(get.table, get.key)))
            }
            Ok((Request::Fetch(fetch), _)) => {
                probes.extend(fetch.wants.flatten().take(room).map(|want| probe(want.address)))
            }
            Ok((Request::Write(write), _)) => {
                probes
                    .extend(write.changes.flatten().take(room).map(|change| probe(change.address)));
            }
            Ok((Request::Commit(commit), _)) => {
                probes.extend(commit.reads.flatten().take(room).map(|stamp| probe(stamp.address)));
            }
            _ => {}
        }
    }
    probes.iter_mut().for_each(|probe| probe.advance(3));
}
