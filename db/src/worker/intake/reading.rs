//! One connection's turn at being read: how far it has got, and who pays for it.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use crossbeam_epoch::Guard;
use splinter_store::Store;
use splinter_txn::ChargedWork;
use splinter_wire::request::{Commit, Invoke, Trace, Write};
use splinter_wire::{
    Envelope, ErrorKind, Failure, FrameError, Hints, Inbox, Message, Position, Version,
};

use super::batch::Call;
use super::prefetches::Prefetches;
use super::unanswered::Unanswered;
use super::{calls, handshake};
use crate::session::{ConnectionStage, Peer, Recipient, Session, Sessions};
use crate::worker::connections::Closing;
use crate::worker::executor::{Executor, QuickCall, SinceClock};
use crate::worker::io::Io;
use crate::worker::once::Caller;
use crate::worker::scheduler::{ParkedRequest, Scheduler};

/// How long one connection, and all of them together, are read from in one step.
pub(super) const CONNECTION_NS: u64 = 25_000;
pub(super) const ALL_CONNECTIONS_NS: u64 = 100_000;

/// Why the reading of a connection has stopped.
pub(super) enum Stop {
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

/// A connection that is being read, and how far that has got.
pub(super) struct Reading<'a> {
    pub(super) io: &'a mut Io,
    pub(super) scheduler: &'a mut Scheduler,
    pub(super) executor: &'a mut Executor,
    pub(super) guard: &'a Guard,
    pub(super) peer: &'a Arc<Peer>,
    pub(super) inbox: &'a Inbox,
    pub(super) position: Position,
    pub(super) requests: usize,
    pub(super) began_ns: u64,
    /// What has been done since the clock was last read, as long as `requests` is this number.
    pub(super) since_clock: Option<(usize, SinceClock)>,
}

/// A batch's calls that are still to be served, and what they refer to.
pub(super) struct Calls<'b, 'a> {
    pub(super) calls: arrayvec::Drain<'b, Call<'a>, { super::batch::LEN_MAX }>,
    pub(super) prefetches: &'b Prefetches<'a>,
    pub(super) translated: &'b [u8],
    /// For an ordered connection, its store, and the stamp of the tables in which they prefetch.
    pub(super) tables: Option<(&'a Store, usize)>,
}

impl Calls<'_, '_> {
    /// Once a request may have seen that a table was dropped, no later one may read that table.
    #[inline(always)]
    pub(super) fn are_prefetches_current(&self, guard: &Guard) -> bool {
        self.tables.is_none_or(|(store, stamp)| store.tables_stamp(guard) == stamp)
    }
}

/// The flow that is charged for some requests, if any is, and whether they are in its own session.
#[derive(Clone, Copy)]
pub(super) struct Payer {
    pub(super) flow: Option<usize>,
    is_own: bool,
}

impl<'a> Reading<'a> {
    /// Who pays for a session's requests, unless that tenant has had its share of the worker. What
    /// belongs to no session is paid for by a tenant that uses the connection.
    #[inline(always)]
    pub(super) fn payer(
        &mut self,
        sessions: &Sessions,
        session: Option<&Session>,
    ) -> Result<Payer, Stop> {
        let tenant = session.map(|it| &*it.identity.tenant).or_else(|| sessions.tenant());
        let flow = tenant.map(|tenant| tenant.index);
        match flow.is_none_or(|flow| self.scheduler.flows.may_serve(flow)) {
            true => Ok(Payer { flow, is_own: session.is_some() }),
            false => Err(Stop::Later),
        }
    }

    /// Charges the time of the requests that `serve` serves.
    #[inline(always)]
    pub(super) fn charged_to(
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
        self.since_clock = Some((self.requests, SinceClock::Nothing));
        if let Some(flow) = flow.filter(|_| self.requests > before) {
            self.scheduler.flows.charge_later(flow, time_ns);
            self.scheduler.flows.charge_deferred();
        }
        served
    }

    /// Whether its calls have had their time. A function that is usually quick need not always be.
    #[inline(always)]
    pub(super) fn is_overdue(&self) -> bool {
        self.io.thread.now_ns >= self.began_ns + ALL_CONNECTIONS_NS && self.requests > 0
    }

    /// Runs a batch's next call if it is quick, and otherwise queues it.
    #[inline(never)]
    pub(super) fn call(
        &mut self,
        session: &Session,
        to: Recipient<'_>,
        calls: &mut Calls<'_, '_>,
    ) -> Result<(), Unanswered> {
        let Self { io, scheduler, executor, guard, .. } = self;
        let Call { taken, arguments, prefetched } = calls.calls.next().expect("it was prepared");
        let (arguments, flows) = (arguments.bytes(calls.translated), &mut scheduler.flows);
        if calls::refuse_or_repeat(io, session, to)? {
            return Ok(());
        }
        calls::check_room(io, flows, session, arguments)?;
        let Some(places) =
            prefetched.filter(|_| flows.has_room_for_task(taken.binding.tenant().index))
        else {
            flows.push_new(taken.into_head(&Hints::NONE, &io.thread), arguments);
            return Ok(());
        };
        let since_clock = self.since_clock.filter(|(requests, _)| *requests == self.requests);
        let call = QuickCall {
            taken,
            arguments,
            prefetched: calls.prefetches.at(places),
            arrived_ns: self.began_ns,
            since_clock: since_clock.map_or(SinceClock::More, |(_, since)| since),
        };
        // SAFETY: `read_connections` ends the quick calls while it has the guard.
        let since = unsafe { executor.run_quick(call, io, scheduler, guard) };
        self.since_clock = Some((self.requests + 1, since));
        Ok(())
    }

    /// Where a request's reply goes, unless the connection is not ready for another.
    #[inline(always)]
    pub(super) fn recipient(&self, envelope: &Envelope<'_>) -> Result<Recipient<'a>, Stop> {
        match self.peer.is_congested.load(Relaxed) || self.peer.is_awaiting.load(Acquire) {
            true => Err(Stop::Blocked),
            false => Ok(Recipient { peer: self.peer, route: envelope.route }),
        }
    }

    #[inline(always)]
    pub(super) fn move_to(&mut self, after: Position) {
        (self.position, self.requests) = (after, self.requests + 1);
    }

    /// Serves a request from a connection that has not authenticated. A failure closes it.
    pub(super) fn greet(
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

    pub(super) fn change_sessions(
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
    pub(super) fn refuse_or_park(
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
pub(super) fn refuse(
    io: &mut Io,
    session: Option<&Session>,
    to: Recipient<'_>,
    kind: u8,
    failure: Failure,
    shown: Version,
) {
    let could_write =
        [Invoke::KIND, Trace::KIND, Write::<u64>::KIND, Commit::<u64, u64>::KIND].contains(&kind);
    let lease = session.filter(|_| could_write).and_then(|session| session.lease.as_ref());
    Caller { to, lease }.refuse(io, failure, shown, Hints::NONE);
}
