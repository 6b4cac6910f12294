//! What the core does with each thing that the server says.

use splinter_wire::reply::{Opened, Returned, Value, Welcome};
use splinter_wire::{
    CallId, Envelope, ErrorKind, Hints, Malformed, Message, PROTOCOL, Reply, SessionId,
};

use super::Core;
use super::channel::ASKING;
use super::output::{inconclusive, plain_output};
use super::pending::{Pending, Work};
use super::sessions::OPENING;
use crate::outcome::Output;
use crate::requests::Effect;
use crate::{Error, Report};

impl<T> Core<T> {
    #[inline]
    pub(super) fn handle_envelope(&mut self, envelope: &Envelope<'_>) -> Result<(), Malformed> {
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
}
