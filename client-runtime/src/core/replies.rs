//! Reading replies, and giving each to the operation that waits for it.

use splinter_wire::reply::{Returned, Value, Welcome};
use splinter_wire::{
    CallId, Envelope, ErrorKind, Failure, Hints, Inbox, Malformed, Message, PROTOCOL, Reply,
};

use super::channel::ASKING;
use super::sessions::OPENING;
use super::{Core, Pending, Work};
use crate::outcome::Output;
use crate::requests::Effect;
use crate::{Error, Report, Result};

impl<T> Core<T> {
    /// Reads the clock, the link and the port, at which it may linger, and handles the replies that
    /// are then whole.
    pub(crate) fn receive(&mut self, lingers: bool) {
        if !self.receive_datagrams(lingers) {
            self.tick();
        }
        let Some(stream) = self.connection.stream.as_mut().filter(|it| it.is_readable()) else {
            return;
        };
        match stream.receive() {
            Err(error) => return self.lose_connection(error),
            Ok(0) => return,
            Ok(_) => {}
        }
        // Replies borrow from the inbox while their handlers change the rest of the core.
        let mut inbox = std::mem::replace(&mut stream.inbox, Inbox::new(0));
        let mut position = inbox.position();
        self.connection.expect_life(self.now_ns);
        while self.connection.stream.is_some() {
            match inbox.next(&mut position) {
                Ok(None) => break,
                Ok(Some(envelope)) => {
                    self.handle_reply(&envelope)
                        .unwrap_or_else(|error| self.lose_connection(error));
                }
                Err(error) => self.lose_connection(error),
            }
        }
        if let Some(stream) = &mut self.connection.stream {
            inbox.consume(position);
            inbox.allow(self.rules.limits.frame_bytes());
            stream.inbox = inbox;
        }
    }

    #[inline]
    fn handle_reply(&mut self, envelope: &Envelope<'_>) -> Result<(), Malformed> {
        // For the commonest kinds, what follows is compiled with the kind known.
        match envelope.kind {
            Value::KIND => {
                let (value, hints) = envelope.decode()?;
                self.handle_decoded(envelope, Reply::Value(value), hints);
            }
            Returned::KIND => {
                let (returned, hints) = envelope.decode()?;
                self.handle_decoded(envelope, Reply::Returned(returned), hints);
            }
            _ => {
                let (reply, hints) = Reply::decode(envelope)?;
                self.handle_decoded(envelope, reply, hints);
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn handle_decoded(&mut self, envelope: &Envelope<'_>, reply: Reply<'_>, hints: Hints) {
        if hints.now_us != 0 {
            self.server_epoch_us = hints.now_us.saturating_sub(self.now_ns / 1000);
        }
        if matches!(reply, Reply::Pushback(_)) {
            // The server counts it as on its way, whether or not anyone still waits for it.
            self.jobs.count_pushback(hints.compute_ns);
        }
        let route = envelope.route;
        match (route.call, reply) {
            (CallId(0), notice) => self.handle_notice(notice),
            (_, Reply::Explanation(explanation)) => self.explain(explanation.text),
            (ASKING, reply) => self.handle_channel_offer(reply),
            (OPENING, Reply::Opened(opened)) => self.handle_opened(route.session, opened),
            (OPENING, Reply::Failure(failure)) => {
                self.handle_refused(route.session, &Error::refusal(failure))
            }
            (call, reply) => match self.pending.remove(&call) {
                Some(pending) if pending.route == route => {
                    if matches!(pending.work, Work::Call(_) | Work::Plain(_, Effect::Once)) {
                        self.acks.note_answer(call, envelope.body.len(), self.now_ns);
                    }
                    self.note_round_trip(pending.sent_ns);
                    self.connection.note_answer();
                    self.dispatch(pending, reply, hints);
                }
                Some(pending) => self.keep(pending),
                // An operation that has been given up is no longer here.
                None => {}
            },
        }
    }

    #[inline(always)]
    fn dispatch(&mut self, pending: Box<Pending<T>>, reply: Reply<'_>, hints: Hints) {
        if let Reply::Failure(failure @ Failure { kind: ErrorKind::Moved, .. }) = &reply
            && self.can_follow()
        {
            return self.follow(pending, failure);
        }
        if let Reply::Failure(failure) = &reply
            && let Some(error) = inconclusive(failure, pending.sends)
        {
            return self.fail(*pending, &error);
        }
        match &pending.work {
            Work::Call(_) => self.handle_call_reply(pending, reply, hints),
            Work::Code(code) => {
                self.code_arrived(pending.route.session, &code.0, plain_output(reply))
            }
            Work::Plain(request, _) => {
                self.request_bytes -= request.body.len();
                self.conclude(pending, Report::default(), plain_output(reply));
            }
            Work::Open => self.keep(pending),
        }
    }

    /// Keeps an operation whose tenant has left, and opens the session anew to be told where to.
    #[cold]
    fn follow(&mut self, mut pending: Box<Pending<T>>, failure: &Failure) {
        pending.sends = pending.sends.saturating_sub(1);
        self.keep(pending);
        self.drop_link(&Error::refusal(failure.clone()));
    }

    #[inline]
    fn note_round_trip(&mut self, sent_ns: u64) {
        self.round_trip_ns = self.round_trip_ns.min(self.now_ns.saturating_sub(sent_ns));
    }

    /// Handles a message about the connection as a whole.
    fn handle_notice(&mut self, notice: Reply<'_>) {
        let error = match notice {
            Reply::Welcome(Welcome { protocol: PROTOCOL, limits, abis, .. }) => {
                (self.connection.is_welcome, self.rules.limits) = (true, limits);
                self.copies.meet(abis);
                self.reopen_sessions();
                // Under full load, this may be the only reply that has not waited in a queue.
                return self.note_round_trip(self.connection.greeted_ns);
            }
            Reply::Welcome(Welcome { protocol, .. }) => {
                let message = format!("the server chose version {protocol} of the protocol");
                Error::new(ErrorKind::Unsupported, message)
            }
            Reply::Map(map) => return self.roaming.learn(map),
            Reply::Failure(failure) if failure.kind == ErrorKind::Moved && self.can_follow() => {
                self.connection.is_renewable = true;
                return self.drop_link(&Error::refusal(failure));
            }
            Reply::Failure(failure) => Error::refusal(failure),
            _ => return,
        };
        let is_greeting = self.connection.is_welcome && self.connection.trusted_by.is_none();
        let refused = self.sessions.first_asked().filter(|_| is_greeting);
        self.drop_link(&error);
        // Anything else would only be refused again on the next link.
        if !matches!(error.kind(), ErrorKind::Overloaded | ErrorKind::Disconnected) {
            self.give_up(&error, |it| refused.is_none_or(|session| it.route.session == session));
        }
    }
}

/// The error for a failure that does not say what became of a request sent `sends` times.
#[cold]
fn inconclusive(failure: &Failure, sends: u8) -> Option<Error> {
    match failure.kind {
        ErrorKind::OutcomeUnknown => Some(Error::new(ErrorKind::Storage, &failure.message)),
        // The session ended before the server had looked for an answer to the earlier copy.
        ErrorKind::Unauthenticated | ErrorKind::Moved if sends > 1 => {
            Some(Error::refusal(failure.clone()))
        }
        _ => None,
    }
}

#[inline(always)]
fn plain_output(reply: Reply<'_>) -> Result<Output> {
    let owned = |value: Option<&[u8]>| value.map(<[u8]>::to_vec);
    let output = match reply {
        Reply::Failure(failure) => return Err(Error::refusal(failure)),
        Reply::Done(done) => Some(Output::Done { removed: done.removed }),
        Reply::Value(reply) => Some(Output::Value(owned(reply.value))),
        Reply::Values(reply) => reply
            .values
            .map(|value| value.ok().map(owned))
            .collect::<Option<_>>()
            .map(Output::Values),
        Reply::Page(page) => {
            let pairs =
                page.pairs.map(|pair| pair.ok().map(|pair| (pair.key.into(), pair.value.into())));
            pairs
                .collect::<Option<_>>()
                .map(|pairs| Output::Page { next: page.next.map(|next| (next, page.order)), pairs })
        }
        Reply::Control(reply) => serde_json::from_slice(reply.answer)
            .ok()
            .map(|answer| Output::Answer(answer, reply.attachment.to_vec())),
        _ => None,
    };
    output.ok_or_else(Error::unexpected_reply)
}
