//! Reading replies, and giving each to the operation that waits for it.

use splinter_wire::reply::Welcome;
use splinter_wire::{CallId, Envelope, ErrorKind, Hints, Inbox, Malformed, PROTOCOL, Reply};

use super::{Core, Pending, Session, Work};
use crate::outcome::Output;
use crate::{Error, Report, Result};

impl<T> Core<T> {
    /// Reads from the link once, and handles the replies that are then whole.
    pub(crate) fn receive(&mut self) {
        if !self.is_readable() {
            return;
        }
        if let Err(error) = self.stream.receive() {
            return self.lose_connection(error);
        }
        self.tick();
        // Replies borrow from the inbox while their handlers change the rest of the core.
        let mut inbox = std::mem::replace(&mut self.stream.inbox, Inbox::new(0));
        let mut position = inbox.position();
        while self.broken.is_none() {
            match inbox.next(&mut position) {
                Ok(None) => break,
                Ok(Some(envelope)) => {
                    self.handle_reply(&envelope)
                        .unwrap_or_else(|error| self.lose_connection(error));
                }
                Err(error) => self.lose_connection(error),
            }
        }
        inbox.consume(position);
        inbox.allow(self.rules.limits.frame_bytes());
        self.stream.inbox = inbox;
    }

    #[inline]
    fn handle_reply(&mut self, envelope: &Envelope<'_>) -> Result<(), Malformed> {
        let (reply, hints) = Reply::decode(envelope)?;
        if hints.now_us != 0 {
            self.server_epoch_us = hints.now_us.saturating_sub(self.now_ns / 1000);
        }
        if matches!(reply, Reply::Pushback(_)) {
            // The server counts it as on its way, whether or not anyone still waits for it.
            self.jobs.count_pushback(hints.compute_ns);
        }
        if envelope.route.call == CallId(0) {
            self.handle_notice(reply);
            return Ok(());
        }
        // An operation that has timed out is no longer here.
        let Some(pending) = self.pending.remove(&envelope.route.call) else { return Ok(()) };
        if pending.route != envelope.route {
            self.keep(pending);
            return Ok(());
        }
        self.round_trip_ns = self.round_trip_ns.min(self.now_ns.saturating_sub(pending.sent_ns));
        self.dispatch(pending, reply, hints);
        Ok(())
    }

    #[inline]
    fn dispatch(&mut self, pending: Pending<T>, reply: Reply<'_>, hints: Hints) {
        let session = pending.route.session;
        match (&pending.work, reply) {
            (Work::Call(_), reply) => self.handle_call_reply(pending, reply, hints),
            (Work::Code(name), reply) => self.code_arrived(session, name, plain_output(reply)),
            (Work::Open, Reply::Opened(opened)) => {
                let state = Session { history: opened.history, rights: opened.rights };
                self.sessions.insert(session, state);
                self.complete(pending.tag, Report::default(), Ok(Output::Opened(session)));
            }
            (_, reply) => self.complete(pending.tag, Report::default(), plain_output(reply)),
        }
    }

    /// Handles a message about the connection as a whole.
    fn handle_notice(&mut self, notice: Reply<'_>) {
        match notice {
            Reply::Welcome(Welcome { protocol: PROTOCOL, limits, .. }) => {
                self.is_welcome = true;
                self.rules.limits = limits;
            }
            Reply::Welcome(Welcome { protocol, .. }) => {
                let message = format!("the server chose version {protocol} of the protocol");
                self.break_off(&Error::new(ErrorKind::Unsupported, message));
            }
            Reply::Failure(failure) => self.break_off(&Error::refusal(failure)),
            _ => {}
        }
    }
}

#[inline]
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
            pairs.collect::<Option<_>>().map(|pairs| Output::Page { next: page.next, pairs })
        }
        Reply::Control(reply) => serde_json::from_slice(reply.answer)
            .ok()
            .map(|answer| Output::Answer(answer, reply.attachment.to_vec())),
        _ => None,
    };
    output.ok_or_else(Error::unexpected_reply)
}
