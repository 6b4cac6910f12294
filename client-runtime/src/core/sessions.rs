//! Sessions: opening them on each link, and sending again what they had in flight.
//!
//! The server keeps a session's answers across connections and restarts, so an operation can be
//! sent again and still take effect once. If the server has lost the session, nobody can tell
//! whether a write that was sent took effect, and it ends with that error.

use hashbrown::HashMap;
use splinter_wire::reply::Opened;
use splinter_wire::request::{Close, Resume};
use splinter_wire::{
    CallId, ErrorKind, Hints, HistoryId, Outbox, Placement, Rights, Route, SessionId,
};

use super::{Core, SubmitOptions, Work};
use crate::builder::CONNECT_TIMEOUT;
use crate::outcome::Output;
use crate::{Error, Report};

/// The id of every request to open a session, which no operation has.
pub(super) const OPENING: CallId = CallId(u64::MAX);

/// Where a session stands on the present link.
#[derive(Clone, Copy, PartialEq, Eq)]
enum SessionStatus {
    Unasked,
    Asked,
    Open,
}

pub(super) struct Session {
    tenant: Box<str>,
    token: Box<str>,
    /// The server's name for it, or 0 until it has been opened.
    key: u64,
    pub(super) history: HistoryId,
    pub(super) rights: Rights,
    status: SessionStatus,
}

#[derive(Default)]
pub(super) struct Sessions {
    all: HashMap<SessionId, Session>,
    last: SessionId,
    /// How many are not open. While none is, sending needs no lookup.
    unopened: usize,
    /// The first that was asked for on this link. The server closes a link whose first is refused.
    first_asked: Option<SessionId>,
    /// The link is in the clear, and the server has yet to answer. It may be one that wants TLS,
    /// so no token is sent until it has.
    withholds_tokens: bool,
}

impl Sessions {
    pub(super) fn get(&self, id: SessionId) -> Option<&Session> {
        self.all.get(&id)
    }

    pub(super) fn is_single(&self) -> bool {
        self.all.len() == 1
    }

    pub(super) fn lose_link(&mut self) {
        self.all.values_mut().for_each(|session| session.status = SessionStatus::Unasked);
        (self.unopened, self.first_asked) = (self.all.len(), None);
    }

    pub(super) fn first_asked(&self) -> Option<SessionId> {
        self.first_asked
    }

    /// Whether requests can be sent in a session. If not, this asks for it to be opened.
    #[inline]
    pub(super) fn ensure_open(&mut self, id: SessionId, outbox: &mut Outbox) -> bool {
        self.unopened == 0 || self.ask(id, outbox)
    }

    #[cold]
    fn ask(&mut self, id: SessionId, outbox: &mut Outbox) -> bool {
        // The server refuses what is sent in a session that it does not know.
        let Some(session) = self.all.get_mut(&id) else { return true };
        if session.status == SessionStatus::Unasked && !self.withholds_tokens {
            let resume =
                Resume { tenant: &session.tenant, token: &session.token, key: session.key };
            outbox.push(Route { session: id, call: OPENING, step: 0 }, &resume, Hints::NONE);
            session.status = SessionStatus::Asked;
            self.first_asked.get_or_insert(id);
        }
        session.status == SessionStatus::Open
    }
}

impl<T> Core<T> {
    /// Opens a session, which completes with its id.
    pub(crate) fn open(&mut self, tenant: &str, token: &str, tag: T) {
        if tenant.len() + token.len() > 1024 {
            let error =
                Error::new(ErrorKind::Invalid, "the tenant's name or the token is too long");
            return self.refuse(Some(tag), error);
        }
        self.sessions.last.0 += 1;
        let (session, timeout) = (self.sessions.last, Some(CONNECT_TIMEOUT));
        let options = SubmitOptions { session, placement: Placement::Server, timeout };
        let Some(pending) = self.admit(options, Some(tag), Work::Open) else { return };
        let (history, rights, status) =
            (HistoryId::default(), Rights::NONE, SessionStatus::Unasked);
        let state =
            Session { tenant: tenant.into(), token: token.into(), key: 0, history, rights, status };
        self.sessions.all.insert(session, state);
        self.sessions.unopened += 1;
        self.transmit(pending);
    }

    pub(crate) fn close(&mut self, id: SessionId) {
        let Some(session) = self.sessions.all.remove(&id) else { return };
        self.sessions.unopened -= usize::from(session.status != SessionStatus::Open);
        self.give_up(&Error::new(ErrorKind::Cancelled, "the session was closed"), |it| {
            it.route.session == id
        });
        self.extensions.forget_session(id);
        if let Some(outbox) =
            self.connection.outbox().filter(|_| session.status != SessionStatus::Unasked)
        {
            outbox.push(Route { session: id, ..Route::default() }, &Close {}, Hints::NONE);
        }
    }

    /// Spares the server from keeping the sessions until they expire, if the link takes that now.
    pub(crate) fn close_all(&mut self) {
        (1..=self.sessions.last.0).for_each(|id| self.close(SessionId(id)));
        self.flush();
    }

    /// Asks a new link for the sessions that have work. The others follow when they next do.
    pub(super) fn reopen_sessions(&mut self) {
        let is_private = self.connection.stream.as_ref().is_some_and(|it| it.link().is_private());
        self.sessions.withholds_tokens = !is_private && !self.connection.is_welcome;
        let mut ids: Vec<_> = self.pending.values().map(|pending| pending.route.session).collect();
        ids.sort_unstable_by_key(|id| id.0);
        let outbox = self.connection.outbox().expect("there is a new link");
        for id in ids {
            self.sessions.ensure_open(id, outbox);
        }
    }

    pub(super) fn handle_opened(&mut self, id: SessionId, opened: Opened<'_>) {
        let asked = self.sessions.all.get_mut(&id).filter(|it| it.status == SessionStatus::Asked);
        let Some(session) = asked else { return };
        let is_lost = std::mem::replace(&mut session.key, opened.key) != opened.key;
        (session.history, session.rights) = (opened.history, opened.rights);
        session.status = SessionStatus::Open;
        self.sessions.unopened -= 1;
        if self.connection.trusted_by.is_none() {
            self.ask_for_channel(id);
        }
        self.connection.trust(id, self.can_dial);
        self.acks.repeat();
        if is_lost {
            let message = "the connection was lost, and the server no longer has the session";
            let error = Error::new(ErrorKind::Disconnected, message);
            self.give_up(&error, |it| it.route.session == id && it.may_have_taken_effect());
        }
        for pending in self.extract(|pending| pending.route.session == id) {
            match pending.work {
                Work::Open => self.complete(pending.tag, Report::default(), Ok(Output::Opened(id))),
                _ => self.transmit(pending),
            }
        }
    }

    /// Ends the operations of a session that the server will not open. A later one asks again.
    pub(super) fn handle_refused(&mut self, id: SessionId, error: &Error) {
        let asked = self.sessions.all.get_mut(&id).filter(|it| it.status == SessionStatus::Asked);
        if let Some(session) = asked {
            session.status = SessionStatus::Unasked;
            self.give_up(error, |pending| pending.route.session == id);
        }
    }
}
