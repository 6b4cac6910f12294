//! The requests that concern a connection rather than a tenant: hello, sessions, acknowledgements
//! and datagram channels.

use rand::Rng;
use splinter_log::entry::SessionName;
use splinter_sandbox::{ABIS, TARGET};
use splinter_wire::reply::{ChannelOffer, Done, Opened, Welcome};
use splinter_wire::request::{
    ACK_EXCEPTIONS_MAX, Ack, Hello, Introduce, MAGIC, Open, OpenChannel, Resume, WAITING_MAX,
};
use splinter_wire::{
    CallId, Envelope, ErrorKind, Failure, Hints, List, NO_TENANT, PROTOCOL, Request, Rights,
    Version,
};

use super::unanswered::Unanswered;
use crate::cluster::{self, Admission};
use crate::ledger::{Lease, Over};
use crate::registry::{Identity, OTHER_USER};
use crate::session::{Abis, ConnectionStage, Recipient, Session, Sessions};
use crate::settings::Key;
use crate::worker::io::Io;
use splinter_wire::RUNS_MODULES;

/// How long a client is kept waiting for a tenant that is about to be ready here or elsewhere.
const HOLD_NS: u64 = 500_000_000;

/// Serves a request from a connection that has not authenticated. A failure closes it.
pub(super) fn greet(
    io: &mut Io,
    sessions: &mut Sessions,
    to: Recipient<'_>,
    envelope: &Envelope<'_>,
) -> Result<(), Unanswered> {
    let may_try_again = !to.peer.protocol.has_handshake;
    match (sessions.stage, Request::decode(envelope)?.0) {
        (ConnectionStage::New, Request::Hello(hello)) if hello.magic == MAGIC => {
            welcome(io, sessions, to, hello)?
        }
        (_, Request::Ping(_)) if may_try_again => io.tell(to, &Done { removed: 0 }),
        (ConnectionStage::Greeted, Request::Introduce(Introduce { nonce })) => {
            let (proof, password) = cluster::challenge(&io.thread.node, nonce)?;
            sessions.password = Some(Box::new(password));
            io.tell(to, &proof);
        }
        (ConnectionStage::Greeted, Request::Open(_) | Request::Resume(_)) => {
            match change_sessions(io, sessions, to, envelope) {
                Err(Unanswered::Refused(failure, _)) if may_try_again => io.tell(to, &failure),
                opened => opened?,
            }
        }
        _ => {
            let message = "a connection must say hello and then open a session";
            return Err(Failure::new(ErrorKind::Invalid, message).into());
        }
    }
    Ok(())
}

/// Opens, resumes or closes a session.
pub(super) fn change_sessions(
    io: &mut Io,
    sessions: &mut Sessions,
    to: Recipient<'_>,
    envelope: &Envelope<'_>,
) -> Result<(), Unanswered> {
    match Request::decode(envelope)?.0 {
        Request::Open(request) => open(io, sessions, to, request, None),
        Request::Resume(Resume { tenant, token, key }) => {
            open(io, sessions, to, Open { tenant, token }, Some(key))
        }
        Request::Close(_) => {
            if let Some(Session { identity, lease: Some(lease), .. }) =
                &sessions.remove(to.route.session)
            {
                identity.tenant.ledgers.close(lease, &mut io.thread.store.log);
            }
            Ok(())
        }
        _ => unreachable!("a batch takes every other kind"),
    }
}

fn welcome(
    io: &mut Io,
    sessions: &mut Sessions,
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
    sessions.stage = ConnectionStage::Greeted;
    sessions.abis = Abis {
        native: if hello.target == TARGET { hello.abis } else { 0 },
        has_modules: hello.capabilities & RUNS_MODULES != 0,
    };
    let limits = io.thread.limits;
    io.tell(
        to,
        &Welcome { protocol: PROTOCOL, capabilities: 0, abis: ABIS, target: TARGET, limits },
    );
    Ok(())
}

/// Opens a session. With a key it is a lasting one: that one, unless it is lost.
fn open(
    io: &mut Io,
    sessions: &mut Sessions,
    to: Recipient<'_>,
    open: Open<'_>,
    key: Option<u64>,
) -> Result<(), Unanswered> {
    if open.tenant.len() + open.token.len() > 1024 || sessions.get(to.route.session).is_some() {
        let message = "the session is open already, or its tenant's name or its token is too long";
        return Err(Failure::new(ErrorKind::Invalid, message).into());
    }
    let identity = identify(io, sessions, to, open)?;
    // The operator must be able to get in and deal with a tenant that has used them all up.
    let is_operator = identity.rights.allow(Rights::OPERATE);
    let limit = io.thread.node.setting(Key::TenantConnections);
    let share = identity
        .tenant
        .sessions
        .take(1, if is_operator { 1 << 20 } else { limit })
        .ok_or_else(|| {
            let message =
                format!("the tenant has its limit of {limit} sessions (max-tenant-connections)");
            Failure::new(ErrorKind::Overloaded, message)
        })?;
    let tenant = &identity.tenant;
    let lease = key.filter(|_| &*tenant.name != NO_TENANT).map(|key| {
        tenant.ledgers.resume(key).unwrap_or_else(|| {
            let key = io.thread.node.random.lock().next_u64().max(1);
            // As many again as may be open can wait to be resumed.
            let name = SessionName { tenant: tenant.id(), key };
            tenant.ledgers.open(name, 2 * limit, &mut io.thread.store.log)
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
    io.send(to, Version(0), &opened, Hints { now_us: io.thread.unix_us, ..Hints::NONE });
    sessions.has_had_tenant |= &*identity.tenant.name != NO_TENANT;
    sessions.add(to.route.session, Session::new(identity, lease, sessions.abis, share));
    Ok(())
}

/// Finds out who opens a session. In a cluster it also tells a client the map.
fn identify(
    io: &mut Io,
    sessions: &mut Sessions,
    to: Recipient<'_>,
    open: Open<'_>,
) -> Result<Identity, Unanswered> {
    // The cluster's secret does not count as a token, since a local etcd may show it to anyone.
    if sessions.is_other_user && (open.token.is_empty() || sessions.password.is_some()) {
        return Err(Failure::new(ErrorKind::Unauthenticated, OTHER_USER).into());
    }
    if let Some(password) = sessions.password.take() {
        let identity = cluster::admit_peer(&io.thread.node, &password, open.token)?;
        sessions.is_standby = open.tenant == cluster::FOR_LOG;
        return Ok(identity);
    }
    let node = io.thread.node.clone();
    let local = node.registry.read().authenticate(open.tenant, open.token);
    let Some(cluster) = &node.cluster else { return Ok(local?) };
    let Admission { outcome, owner, view, addresses, is_imminent } =
        cluster.admit(&node, open, local);
    // A connection with sessions cannot wait, since their requests are behind this one.
    if is_imminent
        && sessions.stage == ConnectionStage::Greeted
        && io.thread.now_ns < *sessions.held_since_ns.get_or_insert(io.thread.now_ns) + HOLD_NS
    {
        return Err(Unanswered::Deferred);
    }
    let is_known = outcome.as_ref().err().is_none_or(|it| it.kind == ErrorKind::Moved);
    if is_known && to.peer.protocol.has_handshake {
        io.tell_map(to.peer, (owner.as_deref(), view), &addresses);
    }
    Ok(outcome?)
}

/// Takes a client's word on which of its connection's calls are over.
pub(super) fn acknowledge(
    io: &mut Io,
    sessions: &Sessions,
    ack: Ack<List<'_, CallId>>,
) -> Result<(), Failure> {
    let most = ACK_EXCEPTIONS_MAX + WAITING_MAX;
    let except = ack.except.take(most + 1).collect::<Result<Vec<_>, _>>()?;
    if except.len() > most || !except.is_sorted() {
        let message = format!("an Ack excepts at most {most} calls, in order");
        return Err(Failure::new(ErrorKind::Invalid, message));
    }
    let over = Over { below: ack.below, except: except.into() };
    let mut excepted = 0;
    for lease in sessions.iter().filter_map(|session| session.lease.as_ref()) {
        excepted += lease.acknowledge(&over, &mut io.thread.store.log);
        // Otherwise each session could add the whole list to the cost of one message.
        if excepted > ACK_EXCEPTIONS_MAX.max(over.except.len()) {
            let message = "the sessions of one connection must not share call numbers";
            return Err(Failure::new(ErrorKind::Invalid, message));
        }
    }
    Ok(())
}

/// Gives a connection a channel on this worker's port.
pub(super) fn offer_channel(
    io: &mut Io,
    to: Recipient<'_>,
    asked: OpenChannel,
) -> Result<(), Failure> {
    let Some(port) = &io.connections.port else {
        let message = "the server has no datagram channel; start it with --udp or --dpdk";
        return Err(Failure::new(ErrorKind::Unsupported, message));
    };
    let connection = &mut io.connections.table[to.peer.slot];
    let (parameters, mtu) = port.open_channel(connection, asked, &io.thread.node)?;
    let (id, secret, address) = (parameters.id, parameters.secret, &port.address.to_string());
    io.tell(to, &ChannelOffer { id, secret, mtu: mtu as u32, address });
    Ok(())
}
