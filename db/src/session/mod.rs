//! What the server knows of a client: its connection's sessions, and the functions that each calls.

mod binding;
mod history;
mod likely_keys;
mod peer;

use std::cell::RefCell;
use std::sync::Arc;

use hashbrown::HashMap;
use smallvec::SmallVec;
use splinter_txn::same;
use splinter_wire::request::Code;
use splinter_wire::{ErrorKind, Failure, Rights, SessionId};

pub(crate) use self::binding::{Abis, Binding};
pub(crate) use self::peer::{CONGESTED_BYTES, Peer, Protocol, Recipient};
use crate::allowance::Share;
use crate::ledger::Lease;
use crate::registry::{Identity, ended_session};
use crate::tenant::Tenant;

/// How far a connection has got.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum ConnectionStage {
    #[default]
    New,
    /// It has said hello.
    Greeted,
    /// It has opened a session.
    Trusted,
    /// All its sessions have ended. Its requests are refused until it opens another.
    Lapsed,
}

/// A connection's sessions, and the state of its handshake.
#[derive(Default)]
pub(crate) struct Sessions {
    pub(crate) stage: ConnectionStage,
    /// On an open server, the client is neither the server's own user nor root.
    pub(crate) is_other_user: bool,
    /// It has been served a tenant's data, which only a primary with a lease may send.
    pub(crate) has_had_tenant: bool,
    /// It is a standby's, which wants the log.
    pub(crate) is_standby: bool,
    pub(crate) abis: Abis,
    /// What another server must present, once it has been challenged.
    pub(crate) password: Option<Box<blake3::Hash>>,
    /// Since when its first session has waited for its tenant to be ready.
    pub(crate) held_since_ns: Option<u64>,
    open: HashMap<SessionId, Session>,
    /// The last session to have been opened, among those that are open.
    newest: SessionId,
    /// Why a session has ended, if its tenant has moved away.
    moved: Option<Box<Failure>>,
}

impl Sessions {
    #[inline]
    pub(crate) fn get(&self, id: SessionId) -> Option<&Session> {
        self.open.get(&id)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Session> {
        self.open.values()
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.open.is_empty()
    }

    /// The tenant that pays for what the connection costs as a whole.
    pub(crate) fn tenant(&self) -> Option<&Tenant> {
        self.get(self.newest).map(|session| &*session.identity.tenant)
    }

    /// The answer to a request in a session that is not open.
    pub(crate) fn why_ended(&self) -> Failure {
        self.moved.as_deref().cloned().unwrap_or_else(ended_session)
    }

    pub(crate) fn add(&mut self, id: SessionId, session: Session) {
        self.open.insert(id, session);
        (self.stage, self.newest) = (ConnectionStage::Trusted, id);
    }

    pub(crate) fn remove(&mut self, id: SessionId) -> Option<Session> {
        self.open.remove(&id).inspect(|_| self.find_newest())
    }

    /// Lets go of removed code, and ends the sessions of revoked tokens and departed tenants.
    pub(crate) fn purge(&mut self) {
        self.open.retain(|_, session| {
            session.refresh();
            let Err(failure) = session.identity.require(Rights::NONE) else { return true };
            if failure.kind == ErrorKind::Moved {
                self.moved = Some(Box::new(failure));
            }
            false
        });
        self.find_newest();
    }

    fn find_newest(&mut self) {
        if !self.open.contains_key(&self.newest) {
            self.newest = self.open.keys().copied().max_by_key(|id| id.0).unwrap_or_default();
        }
    }
}

pub(crate) struct Session {
    pub(crate) identity: Identity,
    /// None if the session ends with its connection.
    pub(crate) lease: Option<Lease>,
    abis: Abis,
    bindings: RefCell<Bindings>,
    _share: Share,
}

#[derive(Default)]
struct Bindings {
    /// The generation of the tenant's extensions in which they were made.
    generation: u64,
    by_name: HashMap<Box<[u8]>, Arc<Binding>>,
    /// The last one made, which is found without hashing. Many sessions call only one function.
    latest: Option<(SmallVec<[u8; 24]>, Arc<Binding>)>,
}

impl Session {
    pub(crate) fn new(identity: Identity, lease: Option<Lease>, abis: Abis, share: Share) -> Self {
        Self { identity, lease, abis, bindings: RefCell::default(), _share: share }
    }

    /// Forgets what it knew of extensions, if any has been installed or removed since.
    #[inline(always)]
    fn refresh(&self) {
        let generation = self.identity.tenant.generation();
        if self.bindings.borrow().generation != generation {
            self.bindings.replace(Bindings { generation, ..Bindings::default() });
        }
    }

    /// The installed version of `extension.function`.
    #[inline(always)]
    pub(crate) fn bind(&self, name: &[u8], peer: &Arc<Peer>) -> Result<Arc<Binding>, Failure> {
        self.bound(name).map_or_else(|| self.bind_anew(name, peer), Ok)
    }

    /// The same, if the session has called it before.
    #[inline(always)]
    pub(crate) fn bound(&self, name: &[u8]) -> Option<Arc<Binding>> {
        self.refresh();
        let known = self.bindings.borrow();
        match &known.latest {
            Some((named, binding)) if same(named, name) => Some(binding.clone()),
            _ => known.by_name.get(name).cloned(),
        }
    }

    #[cold]
    fn bind_anew(&self, name: &[u8], peer: &Arc<Peer>) -> Result<Arc<Binding>, Failure> {
        let text = String::from_utf8_lossy(&name[..name.len().min(512)]);
        let Some((extension, function)) = text.split_once('.') else {
            let message = format!("{text:?} names no function; write EXTENSION.FUNCTION");
            return Err(Failure::new(ErrorKind::NotFound, message));
        };
        let caller = (peer.clone(), self.identity.clone(), self.lease.clone());
        let binding = Arc::new(Binding::new(extension, function, caller, self.abis)?);
        let mut known = self.bindings.borrow_mut();
        known.by_name.insert(name.into(), binding.clone());
        known.latest = Some((name.into(), binding.clone()));
        Ok(binding)
    }

    /// The binding for code that the client is running, if that is what is installed and the
    /// client may run it.
    #[inline]
    pub(crate) fn bind_running(&self, code: Code<'_>, peer: &Arc<Peer>) -> Option<Arc<Binding>> {
        let is_installed = |binding: &Binding| {
            let artifact = binding.extension.library.artifact();
            artifact.hashes_for_clients().any(|hash| hash.0[..8] == code.hash)
        };
        self.bind(code.function, peer)
            .ok()
            .filter(|binding| binding.why_fixed.is_none() && is_installed(binding))
    }
}
