//! The requests that concern a connection rather than a tenant: hello, and sessions.

use rand::Rng;
use splinter_log::entry::SessionName;
use splinter_sandbox::{ABIS, TARGET};
use splinter_wire::reply::{Done, Map, Opened, Welcome};
use splinter_wire::request::{Hello, Introduce, MAGIC, Open, Resume};
use splinter_wire::{
    Envelope, ErrorKind, Failure, Hints, Items, NO_TENANT, PROTOCOL, Request, Rights, Route,
    SessionId, Version,
};

use super::Worker;
use super::connection::{Abis, ConnectionStage, Conversation, Session};
use super::operations::Halt;
use super::outlet::Recipient;
use crate::cluster::{self, Admission};
use crate::ledger::Lease;
use crate::listeners::OTHER_USER;
use crate::registry::Identity;
use crate::settings::Key;

/// How long a client is kept waiting for a tenant that is about to be ready here or elsewhere.
const HOLD_NS: u64 = 500_000_000;

impl Worker {
    /// Handles a message from a connection that has not authenticated. A failure closes it.
    pub(super) fn greet(
        &mut self,
        conversation: &mut Conversation,
        to: Recipient<'_>,
        envelope: &Envelope<'_>,
    ) -> Result<(), Halt> {
        match (conversation.stage, Request::decode(envelope)?.0) {
            (ConnectionStage::New, Request::Hello(hello)) if hello.magic == MAGIC => {
                Ok(self.welcome(conversation, to, hello)?)
            }
            // A Redis client stays connected while it is told to authenticate.
            (_, Request::Ping(_)) if conversation.is_resp => {
                self.outlet.tell(to, &Done { removed: 0 });
                Ok(())
            }
            (_, Request::Open(open)) if conversation.is_resp => {
                match self.open(conversation, to, open, None) {
                    Err(Halt::Failed(failure, _)) => self.outlet.tell(to, &failure),
                    opened => return opened,
                }
                Ok(())
            }
            (ConnectionStage::Greeted, Request::Introduce(Introduce { nonce })) => {
                let (proof, password) = cluster::challenge(&self.node, nonce)?;
                conversation.password = Some(Box::new(password));
                self.outlet.tell(to, &proof);
                Ok(())
            }
            (ConnectionStage::Greeted, Request::Open(open)) => {
                self.open(conversation, to, open, None)
            }
            (ConnectionStage::Greeted, Request::Resume(resume)) => {
                self.resume_session(conversation, to, resume)
            }
            _ => Err(Failure::new(
                ErrorKind::Invalid,
                "a connection must say hello and then open a session",
            )
            .into()),
        }
    }

    fn welcome(
        &mut self,
        conversation: &mut Conversation,
        to: Recipient<'_>,
        hello: Hello<'_>,
    ) -> Result<(), Failure> {
        let Hello { oldest, newest, .. } = hello;
        if !(oldest..=newest).contains(&PROTOCOL) {
            let message = format!(
                "the client speaks versions {oldest} to {newest} of the protocol, and the server {PROTOCOL}"
            );
            return Err(Failure::new(ErrorKind::Unsupported, message));
        }
        conversation.stage = ConnectionStage::Greeted;
        conversation.abis = Abis(if hello.target == TARGET { hello.abis } else { 0 });
        let limits = self.rules.limits;
        self.outlet.tell(
            to,
            &Welcome { protocol: PROTOCOL, capabilities: 0, abis: ABIS, target: TARGET, limits },
        );
        Ok(())
    }

    pub(super) fn resume_session(
        &mut self,
        conversation: &mut Conversation,
        to: Recipient<'_>,
        Resume { tenant, token, key }: Resume<'_>,
    ) -> Result<(), Halt> {
        self.open(conversation, to, Open { tenant, token }, Some(key))
    }

    /// Opens a session. With a key it is a lasting one: that one, unless it is lost.
    pub(super) fn open(
        &mut self,
        conversation: &mut Conversation,
        to: Recipient<'_>,
        open: Open<'_>,
        key: Option<u64>,
    ) -> Result<(), Halt> {
        if open.tenant.len() + open.token.len() > 1024
            || conversation.sessions.contains_key(&to.route.session)
        {
            let message =
                "the session is open already, or its tenant's name or its token is too long";
            return Err(Failure::new(ErrorKind::Invalid, message).into());
        }
        let identity = self.identify(conversation, to, open)?;
        // The operator must be able to get in and deal with a tenant that has used them all up.
        let is_operator = identity.rights.allow(Rights::OPERATE);
        let limit = self.node.setting(Key::TenantConnections);
        let share = identity
            .tenant
            .sessions
            .take(1, if is_operator { 1 << 20 } else { limit })
            .ok_or_else(|| {
                let message = format!(
                    "the tenant has its limit of {limit} sessions (max-tenant-connections)"
                );
                Failure::new(ErrorKind::Overloaded, message)
            })?;
        let tenant = &identity.tenant;
        let lease = key.filter(|_| &*tenant.name != NO_TENANT).map(|key| {
            tenant.ledgers.resume(key).unwrap_or_else(|| {
                let key = self.node.random.lock().next_u64().max(1);
                // As many again as may be open can wait to be resumed.
                let name = SessionName { tenant: tenant.id(), key };
                tenant.ledgers.open(name, 2 * limit, &mut self.context.log)
            })
        });
        // A session that began after its tenant was sealed would not be handed over.
        identity.require(Rights::NONE)?;
        let opened = Opened {
            key: lease.as_ref().map_or(0, Lease::key),
            tenant: &identity.tenant.name,
            history: identity.tenant.history(),
            rights: identity.rights,
        };
        self.outlet.send(to, Version(0), &opened, Hints { now_us: self.unix_us, ..Hints::NONE });
        conversation
            .sessions
            .insert(to.route.session, Session::new(identity, lease, conversation.abis, share));
        (conversation.stage, conversation.newest) = (ConnectionStage::Trusted, to.route.session);
        Ok(())
    }

    /// Finds out who opens a session. In a cluster it also tells a client the map.
    fn identify(
        &mut self,
        conversation: &mut Conversation,
        to: Recipient<'_>,
        open: Open<'_>,
    ) -> Result<Identity, Halt> {
        // The cluster's secret does not count as a token, since a local etcd may show it to anyone.
        if conversation.is_other_user && (open.token.is_empty() || conversation.password.is_some())
        {
            return Err(Failure::new(ErrorKind::Unauthenticated, OTHER_USER).into());
        }
        if let Some(password) = conversation.password.take() {
            return Ok(cluster::admit_peer(&self.node, &password, open.token)?);
        }
        let node = self.node.clone();
        let local = node.registry.read().authenticate(open.tenant, open.token);
        let Some(cluster) = &node.cluster else { return Ok(local?) };
        let Admission { outcome, owner, view, servers, is_imminent } =
            cluster.admit(&node, open, local);
        // A connection with sessions cannot wait, since their requests are behind this one.
        if is_imminent
            && conversation.stage == ConnectionStage::Greeted
            && self.now_ns < *conversation.held_since_ns.get_or_insert(self.now_ns) + HOLD_NS
        {
            return Err(Halt::NotYet);
        }
        let is_known = outcome.as_ref().err().is_none_or(|it| it.kind == ErrorKind::Moved);
        if is_known && !conversation.is_resp {
            let servers = Items(servers.iter().map(String::as_str));
            let to = Recipient { route: Route::default(), ..to };
            self.outlet.tell(to, &Map { owner: owner.as_deref(), view, servers });
        }
        Ok(outcome?)
    }

    pub(super) fn close_session(&mut self, conversation: &mut Conversation, id: SessionId) {
        let Some(session) = conversation.sessions.get(&id) else { return };
        if let Some(lease) = &session.lease {
            session.identity.tenant.ledgers.close(lease, &mut self.context.log);
        }
        conversation.end_sessions(|other, _| other == id);
    }
}
