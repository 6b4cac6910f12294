//! Sessions: opening them on each link, and knowing whether the server still has them.
//!
//! The server keeps a session's answers across connections and restarts, so an operation can be
//! sent again and still take effect once. If the server has lost the session, nobody can tell
//! whether a write that was sent took effect, and it ends with that error.

use hashbrown::HashMap;
use splinter_wire::reply::Opened;
use splinter_wire::request::{Close, Resume};
use splinter_wire::{CallId, Hints, HistoryId, Outbox, Rights, Route, SessionId};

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
    pub(super) last: SessionId,
    /// How many are not open. While none is, sending needs no lookup.
    unopened: usize,
    /// The first that was asked for on this link. The server closes a link whose first is refused.
    first_asked: Option<SessionId>,
    /// The link is in the clear, and the server has yet to answer. It may be one that wants TLS,
    /// so no token is sent until it has.
    pub(super) withholds_tokens: bool,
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

    /// The id that the next session will have.
    pub(super) fn next_id(&self) -> SessionId {
        SessionId(self.last.0 + 1)
    }

    pub(super) fn add(&mut self, tenant: &str, token: &str) {
        let (tenant, token, status) = (tenant.into(), token.into(), SessionStatus::Unasked);
        let (history, rights) = (HistoryId::default(), Rights::NONE);
        self.last = self.next_id();
        self.all.insert(self.last, Session { tenant, token, key: 0, history, rights, status });
        self.unopened += 1;
    }

    /// Forgets a session, and tells the server if it has been asked for. Tells whether there was one.
    pub(super) fn close(&mut self, id: SessionId, outbox: Option<&mut Outbox>) -> bool {
        let Some(Session { status, .. }) = self.all.remove(&id) else { return false };
        self.unopened -= usize::from(status != SessionStatus::Open);
        if let Some(outbox) = outbox.filter(|_| status != SessionStatus::Unasked) {
            outbox.push(Route { session: id, ..Route::default() }, &Close {}, Hints::NONE);
        }
        true
    }

    fn asked(&mut self, id: SessionId) -> Option<&mut Session> {
        self.all.get_mut(&id).filter(|session| session.status == SessionStatus::Asked)
    }

    /// Takes the server's answer, if it was asked. Tells whether the server has opened a new session,
    /// and so has none of the answers that it gave before.
    pub(super) fn handle_opened(&mut self, id: SessionId, opened: Opened<'_>) -> Option<bool> {
        let session = self.asked(id)?;
        let is_new = std::mem::replace(&mut session.key, opened.key) != opened.key;
        (session.history, session.rights) = (opened.history, opened.rights);
        session.status = SessionStatus::Open;
        self.unopened -= 1;
        Some(is_new)
    }

    /// Takes the server's refusal, and tells whether it was asked. A later operation asks again.
    pub(super) fn handle_refused(&mut self, id: SessionId) -> bool {
        self.asked(id).map(|session| session.status = SessionStatus::Unasked).is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ID: SessionId = SessionId(1);

    /// Asks for the session on a new link, and has the server answer with this key.
    fn reopen(sessions: &mut Sessions, key: u64) -> Option<bool> {
        sessions.lose_link();
        assert!(!sessions.ensure_open(ID, &mut Outbox::default()));
        let opened = Opened { key, tenant: "t", history: HistoryId(1), rights: Rights::ALL };
        sessions.handle_opened(ID, opened)
    }

    #[test]
    fn a_session_is_known_to_be_lost_when_the_server_gives_it_another_key() {
        let mut sessions = Sessions::default();
        sessions.add("t", "secret");
        let news = [7, 7, 8].map(|key| reopen(&mut sessions, key));
        assert_eq!(news, [Some(true), Some(false), Some(true)]);
        assert!(sessions.ensure_open(ID, &mut Outbox::default()));
    }

    #[test]
    fn a_token_that_is_withheld_is_not_sent() {
        let (mut sessions, mut outbox) = (Sessions::default(), Outbox::default());
        sessions.add("t", "secret");
        for withholds_tokens in [true, false] {
            sessions.withholds_tokens = withholds_tokens;
            sessions.ensure_open(ID, &mut outbox);
            assert_eq!(outbox.pending().is_empty(), withholds_tokens);
        }
    }
}
