//! Reading requests, fairly over connections and tenants, and a batch at a time.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use crossbeam_epoch::Guard;
use splinter_txn::Chore;
use splinter_wire::request::Invoke;
use splinter_wire::{
    Envelope, ErrorKind, Failure, FrameError, Inbox, Message, Position, Request, Version,
};

use super::Worker;
use super::batch::{self, Batch, Item};
use super::connection::{ConnectionStage, Conversation, Peer, Session};
use super::operations::Halt;
use super::outlet::Recipient;
use crate::node::Role;

/// How long one connection, and all of them together, are read from in one step.
const CONNECTION_NS: u64 = 25_000;
const ALL_CONNECTIONS_NS: u64 = 100_000;

/// Why a connection's turn ended.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Pause {
    /// It has no whole frame.
    Drained,
    /// It has had its time, or its tenant has, or its tenant has no room.
    Later,
    /// It has too much unsent, or awaits a reply. What ends that puts it back in the list.
    Blocked,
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
        if self.outlet.to_read.is_empty() {
            return false;
        }
        self.tick();
        let (end_ns, guard) = (self.now_ns + ALL_CONNECTIONS_NS, crossbeam_epoch::pin());
        let mut tally = Tally { time_ns: poll_ns, ..Tally::default() };
        for _ in 0..self.outlet.to_read.len() {
            let Some(slot) = self.outlet.to_read.pop_front() else { break };
            self.outlet.connections[slot].is_to_read = false;
            match self.serve_connection(slot, &mut tally, &guard) {
                Ok(Pause::Trusted) if self.role == Role::Greeter => self.hand_over(slot),
                Ok(Pause::Blocked) => {}
                Ok(Pause::Drained) if !self.outlet.connections[slot].stream.is_readable() => {}
                Ok(_) => {
                    self.outlet.connections[slot].is_to_read = true;
                    self.outlet.to_read.push_back(slot);
                }
                Err(reason) => self.close(slot, reason),
            }
            if self.now_ns >= end_ns {
                break;
            }
        }
        self.dispatch_cost.record(tally.time_ns, tally.requests);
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
            ConnectionStage::New | ConnectionStage::Greeted => {
                self.serve_greeting(&mut conversation, &mut reading)
            }
            ConnectionStage::Trusted | ConnectionStage::Lapsed => {
                self.serve_requests(&mut conversation, &mut reading, guard)
            }
        };
        let Reading { position, requests, .. } = reading;
        let (connection, unread) = (&mut self.outlet.connections[slot], inbox.unread());
        inbox.consume(position);
        connection.read_bytes += unread - inbox.unread();
        if stage != conversation.stage && conversation.stage == ConnectionStage::Trusted {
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
        while conversation.stage != ConnectionStage::Trusted {
            let mut after = reading.position;
            let Some(envelope) = reading.inbox.next(&mut after).map_err(unreadable)? else {
                return Ok(Pause::Drained);
            };
            let to = Recipient { peer: reading.peer, route: envelope.route };
            match self.greet(conversation, to, &envelope) {
                Ok(()) => reading.position = after,
                Err(Halt::Failed(failure, _)) => return Err(Some(failure)),
                Err(Halt::NotYet | Halt::NoRoom) => return Ok(Pause::Later),
            }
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
            let before = reading.requests;
            let mut pause = self.serve_batch(conversation, reading, guard);
            if pause.is_none() && reading.requests == before {
                let mut after = reading.position;
                pause = match reading.inbox.next(&mut after).map_err(unreadable)? {
                    Some(envelope) => {
                        self.change_sessions(conversation, (envelope, after), reading)
                    }
                    None => Some(Pause::Drained),
                };
            }
            if let Some(pause) = pause {
                return Ok(pause);
            }
        }
        Ok(Pause::Later)
    }

    #[inline]
    fn serve_batch(
        &mut self,
        conversation: &Conversation,
        reading: &mut Reading<'_>,
        guard: &Guard,
    ) -> Option<Pause> {
        // A batch that is turned away would be read in vain, on each of a tenant's connections.
        let mut after = reading.position;
        let first = reading.inbox.next(&mut after).ok()??;
        let payer = Payer::of(conversation, conversation.sessions.get(&first.route.session));
        if payer.flow.is_some_and(|flow| !self.flows.may_serve(flow)) {
            return Some(Pause::Later);
        }
        let mut batch = Batch::new();
        batch::read(&mut batch, (reading.inbox, reading.position), conversation, guard);
        let session_of = |item: &Item<'_>| item.envelope.route.session;
        batch.chunk_by(|left, right| session_of(left) == session_of(right)).find_map(|run| {
            let payer = Payer::of(conversation, run[0].session);
            let (began_ns, before) = (self.now_ns, reading.requests);
            let pause = self.serve_for(payer, reading, |worker, reading| {
                run.iter()
                    .find_map(|item| worker.serve_item(conversation, item, reading, guard).err())
            });
            if let Some(session) = run[0].session {
                let profile = session.identity.tenant.profile(self.index);
                let requests = (reading.requests - before) as u64;
                profile.requests.add(requests);
                self.thread().profile.requests.add(requests);
                profile.serving_ns.add(self.now_ns.saturating_sub(began_ns));
            }
            pause
        })
    }

    /// Serves requests of one session if it is their payer's turn, and charges it for them.
    #[inline(always)]
    fn serve_for(
        &mut self,
        Payer { flow, is_own }: Payer,
        reading: &mut Reading<'_>,
        serve: impl FnOnce(&mut Self, &mut Reading<'_>) -> Option<Pause>,
    ) -> Option<Pause> {
        if flow.is_some_and(|flow| !self.flows.may_serve(flow)) {
            return Some(Pause::Later);
        }
        let before = reading.requests;
        let pause = serve(self, reading);
        if is_own {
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

    #[inline(always)]
    fn serve_item(
        &mut self,
        conversation: &Conversation,
        item: &Item<'_>,
        reading: &mut Reading<'_>,
        guard: &Guard,
    ) -> Result<(), Pause> {
        let (Item { envelope, session, get, .. }, to) = (item, reading.recipient(&item.envelope)?);
        let served = match (session, get) {
            (Some(session), Some((get, probe))) => self.finish_get(session, to, *get, probe, guard),
            (Some(session), _) if envelope.kind == Invoke::KIND => {
                self.invoke(session, to, envelope)
            }
            _ => self.serve_message(conversation, *session, to, envelope, guard),
        };
        if let Err(halt) = served {
            self.handle_halt(conversation, item, to, halt)?;
        }
        reading.move_to(item.after);
        Ok(())
    }

    #[cold]
    fn handle_halt(
        &mut self,
        conversation: &Conversation,
        Item { envelope, session, .. }: &Item<'_>,
        to: Recipient<'_>,
        halt: Halt,
    ) -> Result<(), Pause> {
        match (halt, session) {
            (Halt::Failed(failure, shown), _) => {
                self.refuse_request(conversation, to, envelope.kind, (failure, shown))
            }
            (Halt::NotYet, Some(session)) if self.flows.has_room(session.identity.tenant.index) => {
                self.park_request(session, to, envelope)
            }
            (Halt::NotYet | Halt::NoRoom, _) => return Err(Pause::Later),
        }
        Ok(())
    }

    #[inline(never)]
    fn serve_message(
        &mut self,
        conversation: &Conversation,
        session: Option<&Session>,
        to: Recipient<'_>,
        envelope: &Envelope<'_>,
        guard: &Guard,
    ) -> Result<(), Halt> {
        let session = || session.ok_or_else(|| conversation.ending());
        match Request::decode(envelope)? {
            (Request::Ack(ack), _) => self.acknowledge(conversation, ack)?,
            (Request::Backlog(report), hints) => {
                to.peer.take_report((report, hints), to.route.call)
            }
            (Request::OpenChannel(asked), _) => self.offer_channel(to, asked)?,
            (Request::Unknown(_), _) if to.peer.is_resp => {
                self.serve_words(session()?, (to, envelope), None, guard)?
            }
            request => self.serve(session()?, to, request, None, guard)?,
        }
        Ok(())
    }

    /// Serves a request that no batch takes.
    fn change_sessions(
        &mut self,
        conversation: &mut Conversation,
        (envelope, after): (Envelope<'_>, Position),
        reading: &mut Reading<'_>,
    ) -> Option<Pause> {
        let payer = Payer::of(conversation, conversation.sessions.get(&envelope.route.session));
        self.serve_for(payer, reading, |worker, reading| {
            let to = match reading.recipient(&envelope) {
                Ok(to) => to,
                Err(pause) => return Some(pause),
            };
            let changed = match Request::decode(&envelope) {
                Ok((Request::Open(open), _)) => worker.open(conversation, to, open, None),
                Ok((Request::Resume(resume), _)) => worker.resume_session(conversation, to, resume),
                Ok((Request::Close(_), _)) => {
                    worker.close_session(conversation, to.route.session);
                    Ok(())
                }
                Ok(_) => unreachable!("a batch takes every other kind"),
                Err(malformed) => Err(malformed.into()),
            };
            if let Err(Halt::Failed(failure, _)) = changed {
                worker.refuse_request(conversation, to, envelope.kind, (failure, Version(0)));
            }
            reading.move_to(after);
            None
        })
    }
}

/// The flow that is charged for a request.
#[derive(Clone, Copy)]
struct Payer {
    flow: Option<usize>,
    is_own: bool,
}

impl Payer {
    /// What belongs to no session is paid for by a tenant that uses the connection.
    #[inline]
    fn of(conversation: &Conversation, session: Option<&Session>) -> Self {
        let tenant = session.map(|it| &*it.identity.tenant).or_else(|| conversation.tenant());
        Self { flow: tenant.map(|tenant| tenant.index), is_own: session.is_some() }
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

impl<'a> Reading<'a> {
    /// Where a request's reply goes, unless the connection is not ready for another.
    #[inline(always)]
    fn recipient(&self, envelope: &Envelope<'_>) -> Result<Recipient<'a>, Pause> {
        match self.peer.is_congested.load(Relaxed) || self.peer.is_awaiting.load(Acquire) {
            true => Err(Pause::Blocked),
            false => Ok(Recipient { peer: self.peer, route: envelope.route }),
        }
    }

    #[inline(always)]
    fn move_to(&mut self, after: Position) {
        (self.position, self.requests) = (after, self.requests + 1);
    }
}
