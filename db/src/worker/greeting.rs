//! The requests that concern a connection rather than a tenant: hello, and sessions.

use rand::Rng;
use splinter_sandbox::{ABIS, TARGET};
use splinter_storage::entry::SessionName;
use splinter_wire::reply::{Done, Opened, Welcome};
use splinter_wire::request::{Hello, MAGIC, Open, Resume};
use splinter_wire::{Envelope, ErrorKind, Failure, Hints, PROTOCOL, Request, SessionId, Version};

use super::Worker;
use super::connection::{Conversation, Session, Stage};
use super::outlet::Recipient;
use crate::ledger::Lease;
use crate::settings::Key;

impl Worker {
    /// Handles a message from a connection that has not authenticated. An error closes it.
    pub(super) fn greet(
        &mut self,
        conversation: &mut Conversation,
        to: Recipient<'_>,
        envelope: &Envelope<'_>,
    ) -> Result<(), Failure> {
        match (conversation.stage, Request::decode(envelope)?.0) {
            (Stage::New, Request::Hello(hello)) if hello.magic == MAGIC => {
                self.welcome(conversation, to, hello)
            }
            // A Redis client stays connected while it is told to authenticate.
            (_, Request::Ping(_)) if conversation.is_resp => {
                self.outlet.tell(to, &Done { removed: 0 });
                Ok(())
            }
            (_, Request::Open(open)) if conversation.is_resp => {
                let opened = self.open(conversation, to, open, None);
                opened.unwrap_or_else(|failure| self.outlet.tell(to, &failure));
                Ok(())
            }
            (Stage::Greeted, Request::Open(open)) => self.open(conversation, to, open, None),
            (Stage::Greeted, Request::Resume(resume)) => {
                self.resume_session(conversation, to, resume)
            }
            _ => Err(Failure::new(
                ErrorKind::Invalid,
                "a connection must say hello and then open a session",
            )),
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
        conversation.stage = Stage::Greeted;
        conversation.runs_code = hello.target == TARGET && hello.abis & ABIS == ABIS;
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
    ) -> Result<(), Failure> {
        self.open(conversation, to, Open { tenant, token }, Some(key))
    }

    /// Opens a session. With a key it is a lasting one: that one, unless it is lost.
    pub(super) fn open(
        &mut self,
        conversation: &mut Conversation,
        to: Recipient<'_>,
        open: Open<'_>,
        key: Option<u64>,
    ) -> Result<(), Failure> {
        if open.tenant.len() + open.token.len() > 1024
            || conversation.sessions.contains_key(&to.route.session)
        {
            let message =
                "the session is open already, or its tenant's name or its token is too long";
            return Err(Failure::new(ErrorKind::Invalid, message));
        }
        let identity = self.node.registry.read().authenticate(open.tenant, open.token)?;
        // The operator must be able to get in and deal with a tenant that has used them all up.
        let is_operator = identity.rights.allow(splinter_wire::Rights::OPERATE);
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
        let lease = key.map(|key| {
            tenant.ledgers.resume(key).unwrap_or_else(|| {
                let key = self.node.random.lock().next_u64().max(1);
                // As many again as may be open can wait to be resumed.
                let name = SessionName { tenant: tenant.id(), key };
                tenant.ledgers.open(name, 2 * limit, &mut self.context.log)
            })
        });
        let opened = Opened {
            key: lease.as_ref().map_or(0, Lease::key),
            tenant: &identity.tenant.name,
            history: identity.tenant.history,
            rights: identity.rights,
        };
        self.outlet.send(to, Version(0), &opened, Hints { now_us: self.unix_us, ..Hints::NONE });
        conversation
            .sessions
            .insert(to.route.session, Session::new(identity, lease, conversation.runs_code, share));
        (conversation.stage, conversation.newest) = (Stage::Trusted, to.route.session);
        Ok(())
    }

    pub(super) fn close_session(&mut self, conversation: &mut Conversation, id: SessionId) {
        let Some(session) = conversation.sessions.get(&id) else { return };
        if let Some(lease) = &session.lease {
            session.identity.tenant.ledgers.close(lease, &mut self.context.log);
        }
        conversation.end_sessions(|other, _| other == id);
    }
}
