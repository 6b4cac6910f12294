//! The client's core: its connection, sessions and operations, as a step machine.
//!
//! It has no thread and never waits. A driver dials for it, tells it when its link is ready, calls
//! `receive` and `flush`, runs the jobs that it hands out, and takes its completions.
//!
//! Each part owns its state. [`Core`] only gives each event to the parts that it concerns.

mod acks;
mod advice;
mod calls;
mod channel;
mod code;
mod connection;
mod copies;
mod driving;
mod explanations;
mod io;
mod job;
mod operations;
mod output;
mod pace;
mod pending;
mod replies;
mod rest;
mod roaming;
mod sessions;

use std::time::Duration;

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use splinter_net::Link;
use splinter_sandbox::Rules;
use splinter_txn::{Clock, KeyHasher};
use splinter_wire::{CallId, ErrorKind, Limits, Placement, SessionId};

use self::acks::Acks;
use self::calls::Calls;
pub(crate) use self::channel::DatagramPort;
pub(crate) use self::code::CodePolicy;
pub(crate) use self::connection::Connection;
use self::explanations::Explanations;
use self::io::Io;
use self::operations::Operations;
use self::pending::{Encoded, Pending, Work};
pub(crate) use self::pending::{Purpose, SubmitOptions};
use self::sessions::Sessions;
use crate::outcome::Bytes;
use crate::requests::Plain;
use crate::{Completion, Error};

/// How long a server has to accept a connection, and then a session.
pub(crate) const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// One connection. `T` is what a driver tags each operation with.
pub(crate) struct Core<T> {
    io: Io<T>,
    calls: Calls,
    acks: Acks,
}

/// What the application asks for.
impl<T> Core<T> {
    /// A core on its first link.
    pub(crate) fn new(
        connection: Connection,
        link: Box<dyn Link>,
        policy: CodePolicy,
        clock: Clock,
        seed: u64,
    ) -> Self {
        let (mut random, limits) = (SmallRng::seed_from_u64(seed), Limits::default());
        let calls = Calls::new(policy, KeyHasher::new(random.random()));
        let io = Io {
            connection,
            sessions: Sessions::default(),
            operations: Operations::new(),
            now_ns: clock.now_ns(),
            rules: Rules { limits, clock, run_ns_max: u64::MAX, is_background: false },
            random,
            round_trip_ns: u64::MAX,
            scratch: Vec::new(),
        };
        let mut core = Self { io, calls, acks: Acks::new() };
        core.handle_dialed(Ok(link));
        core
    }

    /// Gives it the addresses to try while the first is down.
    pub(crate) fn set_other_addresses(&mut self, others: Vec<Box<str>>) {
        self.io.connection.roaming.others = others;
    }

    pub(crate) fn explanations(&mut self) -> &mut Explanations {
        &mut self.calls.explanations
    }

    /// Opens a session, which completes with its id.
    pub(crate) fn open(&mut self, tenant: &str, token: &str, tag: T) {
        if tenant.len() + token.len() > 1024 {
            let message = "the tenant's name or the token is too long";
            return self.refuse(tag, Error::new(ErrorKind::Invalid, message));
        }
        let (session, timeout) = (self.io.sessions.next_id(), Some(CONNECT_TIMEOUT));
        let options = SubmitOptions { session, placement: Placement::Server, timeout };
        if let Some(pending) = self.io.admit(options, Some(tag), Work::Open) {
            self.io.sessions.add(tenant, token);
            self.io.transmit(pending);
        }
    }

    pub(crate) fn close(&mut self, id: SessionId) {
        if self.io.sessions.close(id, self.io.connection.outbox()) {
            let error = Error::new(ErrorKind::Cancelled, "the session was closed");
            self.give_up(&error, |pending| pending.route.session == id);
            self.calls.extensions.forget_session(id);
        }
    }

    /// Spares the server from keeping the sessions until they expire, if the link takes that now.
    pub(crate) fn close_all(&mut self) {
        (1..=self.io.sessions.last.0).for_each(|id| self.close(SessionId(id)));
        self.flush();
    }

    /// Submits a plain operation.
    #[inline]
    pub(crate) fn request<M: Plain>(&mut self, options: SubmitOptions, message: &M, tag: T) {
        if let Err(limit) = message.check(&self.io.rules.limits) {
            return self.refuse(tag, Error::refusal(self.io.rules.limits.refusal(limit)));
        }
        let work = Work::Plain(Encoded { kind: M::KIND, body: Bytes::new() }, message.effect());
        let Some(mut pending) = self.io.admit(options, Some(tag), work) else { return };
        if let Work::Plain(request, _) = &mut pending.work {
            request.encode(message, &mut self.io.scratch);
            self.io.operations.request_bytes += request.body.len();
        }
        self.io.transmit(pending);
    }

    /// Submits a call.
    #[inline]
    pub(crate) fn invoke(
        &mut self,
        options: SubmitOptions,
        function: &str,
        arguments: &[u8],
        tag: T,
    ) {
        self.calls.invoke(options, (function, arguments), None, tag, &mut self.io);
    }

    /// Submits a call that is traced, or asks for a subscription's next result.
    pub(crate) fn invoke_for(
        &mut self,
        purpose: Purpose,
        mut options: SubmitOptions,
        call: (&str, &[u8]),
        tag: T,
    ) {
        if let Purpose::Subscription(seen) = purpose {
            options.placement = Placement::Server;
            options.timeout = seen.map(|_| Duration::MAX).or(options.timeout);
        }
        self.calls.invoke(options, call, Some(Box::new(purpose)), tag, &mut self.io);
    }

    /// Ends an operation that cannot be submitted.
    pub(crate) fn refuse(&mut self, tag: T, error: Error) {
        self.io.operations.refuse(Some(tag), error);
    }

    /// Ends an operation, unless it has ended. The server drops it if it has not yet taken effect.
    pub(crate) fn cancel(&mut self, call: CallId) {
        if let Some(pending) = self.io.operations.take(call) {
            self.fail(*pending, &Error::new(ErrorKind::Cancelled, "the operation was cancelled"));
        }
    }

    /// The same for the operations whose tags `pick` picks.
    pub(crate) fn cancel_tagged(&mut self, pick: impl Fn(&T) -> bool) {
        let error = Error::new(ErrorKind::Cancelled, "the operation was cancelled");
        self.give_up(&error, |pending| pending.tag.as_ref().is_some_and(&pick));
    }

    #[inline]
    pub(crate) fn in_flight(&self) -> usize {
        self.io.operations.len()
    }

    /// How many of them are not waiting for a change.
    #[inline]
    pub(crate) fn under_way(&self) -> usize {
        self.in_flight() - self.calls.waiting
    }

    /// The id that the last operation to be admitted was given.
    pub(crate) fn last_call(&self) -> CallId {
        self.io.operations.last_call
    }

    #[inline]
    pub(crate) fn poll_completion(&mut self) -> Option<Completion<T>> {
        self.io.operations.completions.pop_front()
    }

    #[inline]
    pub(crate) fn has_completions(&self) -> bool {
        !self.io.operations.completions.is_empty()
    }
}

/// How operations end without an answer.
impl<T> Core<T> {
    fn lose_link(&mut self, cause: impl std::fmt::Display) {
        self.drop_link(&self.io.connection.loss(cause));
    }

    /// Lets the link go. Operations wait for another, if there can be one, and otherwise end.
    #[cold]
    fn drop_link(&mut self, error: &Error) {
        let Io { connection, sessions, operations, random, now_ns, .. } = &mut self.io;
        connection.end(error, *now_ns, random);
        sessions.lose_link();
        let is_renewable = connection.is_renewable;
        if !is_renewable {
            operations.broken = Some(error.clone());
        }
        self.give_up(error, |pending| !is_renewable || pending.is_unrepeatable());
    }

    fn give_up(&mut self, error: &Error, pick: impl Fn(&Pending<T>) -> bool) {
        self.io.operations.take_all(pick).for_each(|pending| self.fail(*pending, error));
    }

    /// Ends an operation that has had no answer.
    fn fail(&mut self, pending: Pending<T>, error: &Error) {
        let error =
            if pending.may_have_taken_effect() { error.hiding_outcome() } else { error.clone() };
        let Pending { tag, route, work, .. } = pending;
        self.acks.note_given_up(route.call);
        match work {
            Work::Call(call) => self.calls.end_call(tag, call, Err(error), &mut self.io),
            Work::Code(code) => {
                self.calls.handle_code(route.session, &code.0, Err(error), &mut self.io)
            }
            Work::Plain(request, _) => {
                self.io.operations.request_bytes -= request.body.len();
                self.io.operations.refuse(tag, error);
            }
            Work::Open => {
                self.close(route.session);
                self.io.operations.refuse(tag, error);
            }
        }
    }
}
