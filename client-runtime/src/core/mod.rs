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
mod explanations;
mod io;
mod job;
mod operations;
mod output;
mod pace;
mod pending;
mod rest;
mod roaming;
mod sessions;

use std::time::Duration;

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use splinter_net::{Link, Readiness, Stream};
use splinter_sandbox::{Rules, Step};
use splinter_txn::{Clock, KeyHasher};
use splinter_wire::reply::{Opened, Returned, Value, Welcome};
use splinter_wire::{
    CallId, Envelope, ErrorKind, Hints, Inbox, Limits, Malformed, Message, PROTOCOL, Placement,
    Reply, SessionId,
};

use self::acks::Acks;
use self::calls::Calls;
use self::channel::ASKING;
pub(crate) use self::channel::DatagramPort;
pub(crate) use self::code::CodePolicy;
pub(crate) use self::connection::Connection;
use self::explanations::Explanations;
use self::io::Io;
use self::job::Job;
use self::operations::Operations;
use self::output::{inconclusive, plain_output};
use self::pending::{Encoded, Pending, Work};
pub(crate) use self::pending::{Purpose, SubmitOptions};
use self::sessions::{OPENING, Sessions};
use crate::outcome::{Bytes, Output};
use crate::requests::{Effect, Plain};
use crate::{Completion, Error, Report, Result};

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

/// What a driver does for it: time, links and jobs.
impl<T> Core<T> {
    /// Reads the clock. Operations count their time from the last reading.
    #[inline]
    pub(crate) fn tick(&mut self) -> u64 {
        self.io.now_ns = self.io.rules.clock.now_ns();
        self.io.now_ns
    }

    /// Takes a reading of the clock that the driver has made.
    #[inline]
    pub(crate) fn set_time(&mut self, now_ns: u64) {
        self.io.now_ns = now_ns;
    }

    /// When `handle_time` or `flush` next has something to do.
    pub(crate) fn wake_ns(&self) -> u64 {
        let Io { connection, operations, .. } = &self.io;
        let ack_ns = connection.link.trusted_by.map(|_| self.acks.due_ns());
        let times = [self.calls.wake_ns(), connection.wake_ns(!operations.is_empty()), ack_ns];
        times.into_iter().flatten().fold(operations.expiry_ns, u64::min)
    }

    /// How long a driver may sleep.
    pub(crate) fn time_to_wake(&self) -> Option<Duration> {
        let wake_ns = Some(self.wake_ns()).filter(|&wake_ns| wake_ns != u64::MAX)?;
        Some(Duration::from_nanos(wake_ns.saturating_sub(self.io.now_ns)))
    }

    /// The time, if an answer may come that nothing will announce, so the driver must not sleep.
    #[inline]
    pub(crate) fn polling_at_ns(&self) -> Option<u64> {
        let Io { connection, operations, rules, now_ns, .. } = &self.io;
        (connection.is_polled() && rules.clock.is_real() && !operations.is_empty())
            .then_some(*now_ns)
    }

    /// Ends operations that are out of time, and retries calls whose backoff is over.
    pub(crate) fn handle_time(&mut self) {
        self.calls.end_backoffs(&mut self.io);
        let (has_pending, now_ns) = (!self.io.operations.is_empty(), self.io.now_ns);
        if let Err(error) = self.io.connection.check_life(has_pending, now_ns) {
            self.drop_link(&error);
        }
        if now_ns >= self.io.operations.expiry_ns {
            let error = self.io.connection.timeout();
            self.io.operations.take_expired(now_ns).for_each(|pending| self.fail(*pending, &error));
        }
    }

    #[inline]
    pub(crate) fn connection(&self) -> &Connection {
        &self.io.connection
    }

    /// Whether the driver should dial now, and give the outcome to [`Core::handle_dialed`].
    pub(crate) fn wants_link(&self) -> bool {
        let Io { connection, operations, now_ns, .. } = &self.io;
        connection.dial_ns().is_some_and(|dial_ns| dial_ns <= *now_ns) && !operations.is_empty()
    }

    /// Takes a new link, which may still be connecting.
    pub(crate) fn handle_dialed(&mut self, link: std::io::Result<Box<dyn Link>>) {
        let link = match link {
            Ok(link) => link,
            Err(error) => return self.lose_link(error),
        };
        self.calls.extensions.handle_link(&*link);
        self.calls.jobs.forget_reports();
        self.io.connection.begin(link, self.io.rules.limits.frame_bytes(), self.io.now_ns);
        self.io.reopen_sessions();
    }

    pub(crate) fn handle_readiness(&mut self, number: usize, readiness: Readiness) {
        self.io.connection.handle_readiness(number, readiness);
    }

    /// Sends what is waiting, as far as the link takes it.
    pub(crate) fn flush(&mut self) {
        self.calls.send_queued(&mut self.io);
        let Io { connection, operations, now_ns, .. } = &mut self.io;
        if self.acks.is_due(operations.len(), *now_ns)
            && let Some(outbox) = connection.trusted_outbox()
        {
            self.acks.send(
                operations.iter().map(|pending| pending.route.call),
                self.calls.waiting,
                outbox,
            );
        }
        if connection.link.stream.as_ref().is_some_and(Stream::has_unsent) {
            self.calls.report_backlog(&mut self.io);
            self.flush_stream();
        }
        let Io { connection, operations, now_ns, .. } = &mut self.io;
        if let Err(error) = connection.transmit_datagrams(!operations.is_empty(), *now_ns) {
            self.drop_link(&error);
        }
    }

    fn flush_stream(&mut self) {
        let stream = self.io.connection.link.stream.as_mut().expect("it has something to send");
        match stream.flush() {
            // A server that takes more of a long request is alive.
            Ok(1..) if stream.has_unsent() => self.io.connection.expect_life(self.io.now_ns),
            Ok(_) => {}
            Err(error) => {
                // What the server sent before it closed may be answers, or its reason.
                stream.handle(Readiness { readable: true, writable: false, ending: true });
                while self.io.connection.link.stream.as_ref().is_some_and(Stream::is_readable) {
                    self.receive(false);
                }
                if self.io.connection.link.stream.is_some() {
                    self.lose_link(error);
                }
            }
        }
    }

    /// Reads the clock, the link and the port, at which it may linger, and handles the replies that
    /// are then whole.
    pub(crate) fn receive(&mut self, lingers: bool) {
        let Io { connection, rules, now_ns, .. } = &mut self.io;
        let received_ns = connection.receive_datagrams(lingers, &rules.clock);
        *now_ns = received_ns.unwrap_or_else(|| rules.clock.now_ns());
        let Some(stream) = connection.link.stream.as_mut().filter(|it| it.is_readable()) else {
            return;
        };
        match stream.receive() {
            Err(error) => return self.lose_link(error),
            Ok(0) => return,
            Ok(_) => {}
        }
        // Replies borrow from the inbox while their handlers change the rest of the core.
        let mut inbox = std::mem::replace(&mut stream.inbox, Inbox::new(0));
        let mut position = inbox.position();
        connection.expect_life(*now_ns);
        while self.io.connection.link.stream.is_some() {
            match inbox.next(&mut position) {
                Ok(None) => break,
                Ok(Some(envelope)) => {
                    self.handle_envelope(&envelope).unwrap_or_else(|error| self.lose_link(error))
                }
                Err(error) => self.lose_link(error),
            }
        }
        if let Some(stream) = &mut self.io.connection.link.stream {
            inbox.consume(position);
            inbox.allow(self.io.rules.limits.frame_bytes());
            stream.inbox = inbox;
        }
    }

    /// The limits and the clock with which jobs run. They change only with a new link.
    pub(crate) fn rules(&self) -> &Rules {
        &self.io.rules
    }

    #[inline]
    pub(crate) fn has_jobs(&self) -> bool {
        self.calls.jobs.has_ready()
    }

    #[inline]
    pub(crate) fn has_calls_at_server(&self) -> bool {
        self.calls.at_server > 0
    }

    /// Whether a call is at the server that its policy has no reason to think heavy.
    #[inline]
    pub(crate) fn may_get_quick_answer(&self) -> bool {
        self.calls.unadvised_at_server > 0
    }

    /// The next job to run. The driver gives it back to [`Core::handle_ran`].
    pub(crate) fn take_job(&mut self) -> Option<Box<Job>> {
        self.calls.jobs.pop(|job| self.io.operations.contains(job.id))
    }

    /// Takes back a job that has run for a slice.
    pub(crate) fn handle_ran(&mut self, job: Box<Job>, step: Step) {
        self.calls.handle_ran(job, step, &mut self.io);
    }

    /// A driver has nothing to do. That counts only while it waits for calls that it could run.
    #[inline]
    pub(crate) fn begin_rest(&mut self) {
        if self.calls.expects_jobs() {
            let now_ns = self.tick();
            self.calls.jobs.rest.begin(now_ns);
        }
    }

    /// It has found something to do.
    #[inline]
    pub(crate) fn end_rest(&mut self) {
        self.calls.jobs.rest.end(self.io.now_ns);
    }
}

/// What the server says, and what follows when it is lost.
impl<T> Core<T> {
    #[inline]
    fn handle_envelope(&mut self, envelope: &Envelope<'_>) -> Result<(), Malformed> {
        // For the commonest kinds, what follows is compiled with the kind known.
        match envelope.kind {
            Value::KIND => {
                let (value, hints) = envelope.decode()?;
                self.handle_reply(envelope, Reply::Value(value), hints);
            }
            Returned::KIND => {
                let (returned, hints) = envelope.decode()?;
                self.handle_reply(envelope, Reply::Returned(returned), hints);
            }
            _ => {
                let (reply, hints) = Reply::decode(envelope)?;
                self.handle_reply(envelope, reply, hints);
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn handle_reply(&mut self, envelope: &Envelope<'_>, reply: Reply<'_>, hints: Hints) {
        let Self { io, calls, acks } = self;
        if hints.now_us != 0 {
            calls.server_epoch_us = hints.now_us.saturating_sub(io.now_ns / 1000);
        }
        if matches!(reply, Reply::Pushback(_)) {
            // The server counts it as on its way, whether or not anyone still waits for it.
            calls.jobs.count_pushback(hints.compute_ns);
        }
        let route = envelope.route;
        match (route.call, reply) {
            (CallId(0), Reply::Map(map)) => io.connection.roaming.learn(map, hints.has_standbys),
            (CallId(0), notice) => self.handle_notice(notice),
            (call, Reply::Explanation(it)) => {
                calls.explanations.note_told(call, it.text, calls.extensions.mismatch())
            }
            (_, Reply::Traced(it)) => {
                calls.explanations.last_trace = serde_json::from_slice(it.trace).ok()
            }
            (ASKING, reply) => io.connection.handle_channel_offer(reply),
            (OPENING, Reply::Opened(opened)) => self.handle_opened(route.session, opened),
            (OPENING, Reply::Failure(failure)) => {
                if io.sessions.handle_refused(route.session) {
                    self.give_up(&Error::refusal(failure), |it| it.route.session == route.session);
                }
            }
            (call, reply) => match io.operations.take(call) {
                Some(pending) if pending.route == route => {
                    if matches!(pending.work, Work::Call(_) | Work::Plain(_, Effect::Once)) {
                        acks.note_answer(call, envelope.body.len(), io.now_ns);
                    }
                    io.note_round_trip(pending.sent_ns);
                    io.connection.note_answer();
                    self.handle_answer(pending, reply, hints);
                }
                Some(pending) => io.operations.keep(pending),
                // An operation that has been given up is no longer here.
                None => {}
            },
        }
    }

    /// Gives an operation the reply that it waits for.
    #[inline(always)]
    fn handle_answer(&mut self, mut pending: Box<Pending<T>>, reply: Reply<'_>, hints: Hints) {
        if let Reply::Failure(failure) = &reply {
            if failure.kind == ErrorKind::Moved && self.can_follow() {
                // Its tenant has left. Opening the session anew will tell where to.
                pending.sends = pending.sends.saturating_sub(1);
                self.io.operations.keep(pending);
                return self.drop_link(&Error::refusal(failure.clone()));
            }
            if let Some(error) = inconclusive(failure, pending.sends) {
                return self.fail(*pending, &error);
            }
        }
        let Self { io, calls, .. } = self;
        match &pending.work {
            Work::Call(_) => calls.handle_reply(pending, reply, hints, io),
            Work::Code(code) => {
                calls.handle_code(pending.route.session, &code.0, plain_output(reply), io)
            }
            Work::Plain(request, _) => {
                io.operations.request_bytes -= request.body.len();
                io.operations.finish(pending, Report::default(), plain_output(reply));
            }
            Work::Open => io.operations.keep(pending),
        }
    }

    /// Whether it would follow its tenant to another server. With several it could not.
    fn can_follow(&self) -> bool {
        self.io.connection.can_dial && self.io.sessions.is_single()
    }

    /// Handles a message about the connection as a whole.
    fn handle_notice(&mut self, notice: Reply<'_>) {
        let error = match notice {
            Reply::Welcome(Welcome { protocol: PROTOCOL, limits, abis, target, .. }) => {
                (self.io.connection.link.is_welcome, self.io.rules.limits) = (true, limits);
                self.calls.copies.handle_welcome(abis);
                self.calls.extensions.handle_welcome(target);
                self.io.reopen_sessions();
                // Under full load, this may be the only reply that has not waited in a queue.
                return self.io.note_round_trip(self.io.connection.link.greeted_ns);
            }
            Reply::Welcome(Welcome { protocol, .. }) => {
                let message = format!("the server chose version {protocol} of the protocol");
                Error::new(ErrorKind::Unsupported, message)
            }
            Reply::Waiting(it) => return self.calls.note_waiting(it.call, &mut self.io),
            Reply::Failure(failure) if failure.kind == ErrorKind::Moved && self.can_follow() => {
                self.io.connection.is_renewable = true;
                return self.drop_link(&Error::refusal(failure));
            }
            Reply::Failure(failure) => Error::refusal(failure),
            _ => return,
        };
        let link = &self.io.connection.link;
        let is_greeting = link.is_welcome && link.trusted_by.is_none();
        let refused = self.io.sessions.first_asked().filter(|_| is_greeting);
        self.drop_link(&error);
        // Anything else would only be refused again on the next link.
        if !matches!(error.kind(), ErrorKind::Overloaded | ErrorKind::Disconnected) {
            self.give_up(&error, |it| refused.is_none_or(|session| it.route.session == session));
        }
    }

    /// Sends what a session that has just opened has pending, again if it was sent on an earlier link.
    fn handle_opened(&mut self, id: SessionId, opened: Opened<'_>) {
        let Some(is_new) = self.io.sessions.handle_opened(id, opened) else { return };
        self.io.connection.trust(id);
        self.acks.repeat();
        if is_new {
            let message = "the connection was lost, and the server no longer has the session";
            let error = Error::new(ErrorKind::Disconnected, message);
            self.give_up(&error, |it| it.route.session == id && it.may_have_taken_effect());
        }
        let Self { io, calls, .. } = self;
        for pending in io.operations.take_all(|pending| pending.route.session == id) {
            match pending.work {
                Work::Open => {
                    io.operations.finish(pending, Report::default(), Ok(Output::Opened(id)))
                }
                Work::Call(_) => calls.transmit(pending, io),
                Work::Plain(..) | Work::Code(_) => io.transmit(pending),
            }
        }
    }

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
