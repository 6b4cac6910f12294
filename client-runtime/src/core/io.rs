//! The parts of the core that anything needs which sends a request.

use rand::rngs::SmallRng;
use splinter_net::Stream;
use splinter_sandbox::Rules;
use splinter_wire::{Hints, HistoryId, Limit, Message, Outbox, Route, SessionId};

use super::connection::Connection;
use super::operations::Operations;
use super::pending::{Encoded, Pending, SubmitOptions, Work};
use super::sessions::Sessions;

pub(super) struct Io<T> {
    pub(super) connection: Connection,
    pub(super) sessions: Sessions,
    pub(super) operations: Operations<T>,
    /// The clock, and the server's limits.
    pub(super) rules: Rules,
    pub(super) random: SmallRng,
    /// The last reading of the clock.
    pub(super) now_ns: u64,
    /// The shortest time in which a request has been answered.
    pub(super) round_trip_ns: u64,
    /// For encoding a request.
    pub(super) scratch: Vec<u8>,
}

impl<T> Io<T> {
    /// Gives an operation its id and its deadline, or ends it at once.
    #[inline(always)]
    pub(super) fn admit(
        &mut self,
        options: SubmitOptions,
        tag: Option<T>,
        work: Work,
    ) -> Option<Box<Pending<T>>> {
        if self.operations.is_empty() {
            self.connection.expect_life(self.now_ns);
        }
        let unsent_bytes = self.connection.link.stream.as_ref().map_or(0, Stream::unsent_bytes);
        self.operations.admit(options, tag, work, unsent_bytes, self.now_ns)
    }

    /// Where a session's requests go, if it is open on a link. If not, this asks for it to be opened.
    #[inline]
    pub(super) fn outbox(&mut self, session: SessionId) -> Option<&mut Outbox> {
        let outbox = self.connection.outbox()?;
        self.sessions.ensure_open(session, outbox).then_some(outbox)
    }

    /// Sends the request of an operation that is not a call, if its session is open, and keeps it.
    #[inline]
    pub(super) fn transmit(&mut self, mut pending: Box<Pending<T>>) {
        let request = match &pending.work {
            Work::Plain(request, _) => Some(request),
            Work::Code(code) => Some(&code.1),
            Work::Call(_) | Work::Open => None,
        };
        if let (Some(outbox), Some(Encoded { kind, body })) =
            (self.outbox(pending.route.session), request)
        {
            outbox.push_with(pending.route, *kind, |out| out.extend_from_slice(body));
            pending.note_sent(self.now_ns);
        }
        self.operations.keep(pending);
    }

    /// Sends a message, if a session has been opened on the link.
    #[inline]
    pub(super) fn send(&mut self, route: Route, message: &impl Message, hints: Hints) {
        if let Some(outbox) = self.connection.trusted_outbox() {
            outbox.push(route, message, hints);
        }
    }

    /// The history in which the server now answers a session.
    pub(super) fn history_of(&self, session: SessionId) -> HistoryId {
        self.sessions.get(session).map(|session| session.history).unwrap_or_default()
    }

    #[inline]
    pub(super) fn is_within(&self, limit: Limit, size: usize) -> bool {
        self.rules.limits.check(limit, size).is_ok()
    }

    /// Counts the answer to a request that was sent then.
    #[inline]
    pub(super) fn note_round_trip(&mut self, sent_ns: u64) {
        self.round_trip_ns = self.round_trip_ns.min(self.now_ns.saturating_sub(sent_ns));
    }

    /// Asks a new link for the sessions that have work. The others follow when they next do.
    pub(super) fn reopen_sessions(&mut self) {
        let link = &self.connection.link;
        let is_private = link.stream.as_ref().is_some_and(|it| it.link().is_private());
        self.sessions.withholds_tokens = !is_private && !link.is_welcome;
        let mut ids: Vec<_> = self.operations.iter().map(|pending| pending.route.session).collect();
        ids.sort_unstable_by_key(|id| id.0);
        ids.into_iter().for_each(|id| _ = self.outbox(id));
    }
}
