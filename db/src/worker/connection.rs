//! A connection, its sessions, and the functions that each session has called.

use std::cell::RefCell;
use std::net::IpAddr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, OnceLock};

use hashbrown::HashMap;
use smallvec::SmallVec;
use splinter_artifact::Signature;
use splinter_net::Stream;
use splinter_txn::{NEVER, RecordRef, same};
use splinter_wire::reply::{Content, KEPT_VALUE_BYTES_MIN};
use splinter_wire::request::{Backlog, Code};
use splinter_wire::{CallId, ErrorKind, Failure, Hints, Rights, SessionId};

use super::habits::History;
use super::task::Arrival;
use crate::extension::Extension;
use crate::ledger::Lease;
use crate::profile::{Cost, FunctionProfile, Gauge};
use crate::registry::{Identity, ended_session};
use crate::tenant::{Share, Tenant};

/// A connection with this much unsent is not read from, and its calls are not started.
pub(super) const CONGESTED_BYTES: usize = 1 << 20;

/// The same for a Redis client, which may write a whole pipeline before it reads any reply.
const RESP_CONGESTED_BYTES: usize = 128 << 20;

const SHIPPED_MAX: usize = 1024;

/// The version of the function ABI since which a call can see when a record expires.
const EXPIRY_ABI: u32 = 2;

/// A bit for each version of the function ABI in which a client can run this server's libraries.
#[derive(Clone, Copy, Default)]
pub(super) struct Abis(pub(super) u64);

impl Abis {
    /// A host runs every version up to its newest.
    #[inline]
    fn include(self, version: u32) -> bool {
        self.0.unbounded_shr(version) != 0
    }
}

/// What any thread may know of a connection.
#[derive(Debug, Default)]
pub(crate) struct Peer {
    /// The index of the thread that serves it, and its number there.
    pub(crate) owner: usize,
    pub(super) slot: usize,
    /// Where it comes from, if that is a network.
    pub(crate) address: Option<IpAddr>,
    /// It came through the Redis port, so its requests take effect in their order.
    pub(super) is_resp: bool,
    /// One of those is under way, and no more are served until it has been answered.
    pub(super) is_awaiting: AtomicBool,
    pub(super) is_closed: AtomicBool,
    pub(super) is_congested: AtomicBool,
    /// Another connection has resumed one of its sessions.
    pub(super) is_fenced: AtomicBool,
    /// The size of its replies that wait at a gate.
    pub(super) held_bytes: AtomicUsize,
    /// Fingerprints of the large records that have lately been sent to it.
    shipped: OnceLock<Box<[AtomicU64; SHIPPED_MAX]>>,
    /// D, which depends on how well this client batches.
    pub(super) request_ns: Gauge,
    pub(super) round_trip_ns: Gauge,
    backlog_ns: Gauge,
    slowness_percent: Gauge,
    /// The wrapping sums of the expected compute of the calls pushed back to it, and of those that
    /// its last report included.
    pushed_ns: AtomicU64,
    reported_ns: Gauge,
    last_report: Gauge,
}

impl Peer {
    pub(super) fn new(owner: usize, slot: usize, is_resp: bool, address: Option<IpAddr>) -> Self {
        Self { owner, slot, is_resp, address, ..Self::default() }
    }

    #[inline]
    pub(super) fn congested_bytes(&self) -> usize {
        if self.is_resp { RESP_CONGESTED_BYTES } else { CONGESTED_BYTES }
    }

    /// Notes that a request has been taken in and not answered.
    #[inline]
    pub(super) fn await_reply(&self) {
        if self.is_resp {
            self.is_awaiting.store(true, Relaxed);
        }
    }

    pub(super) fn take_report(&self, (report, hints): (Backlog, Hints), CallId(number): CallId) {
        if number < self.last_report.get() {
            return;
        }
        self.last_report.set(number);
        self.backlog_ns.set(report.backlog_ns);
        self.slowness_percent.set(hints.slowness_percent.into());
        self.reported_ns.set(report.received_ns);
        self.round_trip_ns.set(report.round_trip_ns);
    }

    pub(super) fn count_pushback(&self, expected_ns: u64) {
        self.pushed_ns.fetch_add(expected_ns, Relaxed);
    }

    fn ship(&self, fingerprint: u64) -> bool {
        let shipped = self.shipped.get_or_init(|| Box::new([const { AtomicU64::new(0) }; _]));
        shipped[(fingerprint >> 32) as usize % SHIPPED_MAX].swap(fingerprint, Relaxed)
            == fingerprint
    }

    /// C: the client's reported backlog, and the pushbacks on their way to it.
    pub(super) fn load_ns(&self) -> u64 {
        let on_their_way_ns = self.pushed_ns.load(Relaxed).wrapping_sub(self.reported_ns.get());
        self.backlog_ns.get().saturating_add(self.time_for(on_their_way_ns))
    }

    /// How long the client takes for this much compute, beside all else that it does.
    pub(super) fn time_for(&self, compute_ns: u64) -> u64 {
        compute_ns.saturating_mul(self.slowness_percent.get().max(100)) / 100
    }
}

/// How far a connection has got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ConnectionStage {
    New,
    /// It has said hello.
    Greeted,
    /// It has opened a session.
    Trusted,
    /// All its sessions have ended. Its requests are refused until it opens another.
    Lapsed,
}

/// What a connection's requests can change.
pub(super) struct Conversation {
    pub(super) stage: ConnectionStage,
    pub(super) is_resp: bool,
    /// On an open server, the client is neither the server's own user nor root.
    pub(super) is_other_user: bool,
    pub(super) abis: Abis,
    pub(super) sessions: HashMap<SessionId, Session>,
    /// The last session to have been opened, among those that are open.
    pub(super) newest: SessionId,
    /// Why a session has ended, if its tenant has left.
    pub(super) farewell: Option<Box<Failure>>,
    /// What another server must present, once it has been challenged.
    pub(super) password: Option<Box<blake3::Hash>>,
    /// Since when its first session has waited for its tenant to be ready.
    pub(super) held_since_ns: Option<u64>,
}

impl Conversation {
    /// The tenant that pays for what the connection costs as a whole.
    pub(super) fn tenant(&self) -> Option<&Tenant> {
        self.sessions.get(&self.newest).map(|session| &*session.identity.tenant)
    }

    /// The answer to a request in a session that is not open.
    pub(super) fn ending(&self) -> Failure {
        self.farewell.as_deref().cloned().unwrap_or_else(ended_session)
    }

    /// Ends the sessions that `ends` picks.
    pub(super) fn end_sessions(&mut self, mut ends: impl FnMut(SessionId, &mut Session) -> bool) {
        self.sessions.retain(|id, session| !ends(*id, session));
        if !self.sessions.contains_key(&self.newest) {
            self.newest = self.sessions.keys().copied().max_by_key(|id| id.0).unwrap_or_default();
        }
    }
}

impl Default for Conversation {
    fn default() -> Self {
        let (sessions, newest, farewell, password, held_since_ns) = Default::default();
        Self {
            stage: ConnectionStage::New,
            is_resp: false,
            is_other_user: false,
            abis: Abis::default(),
            sessions,
            newest,
            farewell,
            password,
            held_since_ns,
        }
    }
}

/// A connection on its way to the thread that will serve it.
pub(crate) struct Handover {
    pub(super) stream: Stream,
    pub(super) conversation: Conversation,
    /// Its places among the server's connections and among its worker's.
    pub(super) shares: Vec<Share>,
}

impl Handover {
    pub(crate) fn new(stream: Stream, share: Share, is_resp: bool) -> Self {
        let stage = if is_resp { ConnectionStage::Greeted } else { ConnectionStage::New };
        let is_other_user = stream.link().is_other_user();
        let conversation =
            Conversation { stage, is_resp, is_other_user, ..Conversation::default() };
        Self { stream, conversation, shares: vec![share] }
    }
}

pub(super) struct Connection {
    pub(super) stream: Stream,
    pub(super) conversation: Conversation,
    pub(super) shares: Vec<Share>,
    pub(super) peer: Arc<Peer>,
    /// It is in the worker's list of connections to read, or to flush.
    pub(super) is_to_read: bool,
    pub(super) is_to_flush: bool,
    /// It is in the list of those whose channels may have a time set.
    pub(super) is_timed: bool,
    /// The flow of its last request, and when that was read.
    pub(super) last_read: Option<(usize, u64)>,
    /// When it was last flushed, and the replies written and the bytes of requests read since.
    pub(super) flushed_ns: u64,
    pub(super) unsent_replies: usize,
    pub(super) read_bytes: usize,
    /// One of those replies is to something other than a long call.
    pub(super) is_pressing: bool,
    /// Since when the client has owed bytes: its greeting, or the rest of a frame.
    pub(super) awaited_ns: Option<u64>,
    /// Since when it has taken none of the bytes that wait for it.
    pub(super) clogged_ns: Option<u64>,
    /// The memory of a long frame that is still arriving.
    pub(super) arriving: Option<Share>,
    /// The memory of its unsent replies, and of the calls that wait for those to be read.
    pub(super) leaving: Option<Share>,
    pub(super) held_back: Vec<Arrival>,
    pub(super) held_back_bytes: usize,
    /// The carrier's part of D, and the time and requests since that was last brought up to date.
    pub(super) carrier_cost: Cost,
    pub(super) carrier_ns: u64,
    pub(super) requests: usize,
}

impl Connection {
    pub(super) fn new(Handover { stream, conversation, shares }: Handover, peer: Peer) -> Self {
        Self {
            stream,
            conversation,
            shares,
            peer: Arc::new(peer),
            is_to_read: false,
            is_to_flush: false,
            is_timed: false,
            last_read: None,
            flushed_ns: 0,
            unsent_replies: 0,
            read_bytes: 0,
            is_pressing: false,
            awaited_ns: None,
            clogged_ns: None,
            arriving: None,
            leaving: None,
            held_back: Vec::new(),
            held_back_bytes: 0,
            carrier_cost: Cost::default(),
            carrier_ns: 0,
            requests: 0,
        }
    }
}

pub(super) struct Session {
    pub(super) identity: Identity,
    /// None if the session ends with its connection.
    pub(super) lease: Option<Lease>,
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

/// A function as one session calls it. Each call takes a count on this, which no other connection
/// shares, rather than on the tenant or the extension, which all workers do.
pub(super) struct Binding {
    pub(super) peer: Arc<Peer>,
    pub(super) identity: Identity,
    pub(super) lease: Option<Lease>,
    pub(super) extension: Arc<Extension>,
    pub(super) function: u32,
    pub(super) is_read_only: bool,
    /// Why its calls may not run on the client, if so.
    pub(super) why_fixed: Option<&'static str>,
    pub(super) history: History,
    abis: Abis,
}

impl Binding {
    #[inline]
    pub(super) fn tenant(&self) -> &Tenant {
        &self.identity.tenant
    }

    pub(super) fn signature(&self) -> &Signature {
        &self.extension.manifest().functions[self.function as usize]
    }

    #[inline]
    pub(super) fn profile(&self, thread: usize) -> &FunctionProfile {
        self.extension.profile(self.function, thread)
    }

    /// The ledger in which its calls are answered. Running a read-only one twice does no harm.
    #[inline]
    pub(super) fn lease_to_write(&self) -> Option<&Lease> {
        self.lease.as_ref().filter(|_| !self.is_read_only)
    }

    /// What to send of a record: a large value only if it has not been sent before. A wrong guess
    /// costs the client a fetch, since it takes only a copy of that very version.
    #[inline]
    pub(super) fn content<'a>(
        &self,
        record: RecordRef<'a>,
        key_hash: impl FnOnce() -> u64,
    ) -> Content<'a> {
        let fingerprint = || key_hash() ^ record.version().0.wrapping_mul(0x9e37_79b9_7f4a_7c15);
        if record.value().len() >= KEPT_VALUE_BYTES_MIN && self.peer.ship(fingerprint()) {
            return Content::Withheld;
        }
        self.whole_content(record)
    }

    /// A record's value and its expiry. That goes along even if this function cannot see it, since
    /// the client may keep the record for another that can.
    #[inline]
    pub(super) fn whole_content<'a>(&self, record: RecordRef<'a>) -> Content<'a> {
        let (value, expiry_ms) = (record.value(), record.expiry_ms());
        if expiry_ms != NEVER && self.abis.include(EXPIRY_ABI) {
            return Content::Expiring { value, expiry_ms };
        }
        Content::Value(value)
    }
}

impl Session {
    pub(super) fn new(identity: Identity, lease: Option<Lease>, abis: Abis, share: Share) -> Self {
        Self { identity, lease, abis, bindings: RefCell::default(), _share: share }
    }

    /// Forgets what it knew of extensions, if any has been installed or removed since.
    #[inline(always)]
    pub(super) fn refresh(&self) {
        let generation = self.identity.tenant.generation();
        if self.bindings.borrow().generation != generation {
            self.bindings.replace(Bindings { generation, ..Bindings::default() });
        }
    }

    /// The installed version of `extension.function`.
    #[inline(always)]
    pub(super) fn bind(&self, name: &[u8], peer: &Arc<Peer>) -> Result<Arc<Binding>, Failure> {
        self.refresh();
        let known = self.bindings.borrow();
        let latest = known.latest.as_ref().filter(|(named, _)| same(named, name)).map(|(_, it)| it);
        if let Some(binding) = latest.or_else(|| known.by_name.get(name)) {
            return Ok(binding.clone());
        }
        drop(known);
        self.bind_anew(name, peer)
    }

    #[cold]
    fn bind_anew(&self, name: &[u8], peer: &Arc<Peer>) -> Result<Arc<Binding>, Failure> {
        let text = String::from_utf8_lossy(&name[..name.len().min(512)]);
        let Some((extension, function)) = text.split_once('.') else {
            let message = format!("{text:?} names no function; write EXTENSION.FUNCTION");
            return Err(Failure::new(ErrorKind::NotFound, message));
        };
        let extension = self.identity.tenant.extension(extension)?;
        let (function, signature) = extension.function(function)?;
        let has_rights = self.identity.rights.allow(Rights::to_run_on_client(signature.read_only));
        let artifact = extension.library.artifact();
        let obstacles = [
            (peer.is_resp, "it came through the Redis port"),
            (signature.server_only, "the function is server-only"),
            (!has_rights, "the token may not do with plain operations what the function can"),
            (
                !self.abis.include(artifact.manifest().abi),
                "the client cannot load this server's code",
            ),
            (
                artifact.client_hash().is_none(),
                "its extension has server-only code and no build for clients; install it again",
            ),
        ];
        let why_fixed = obstacles.into_iter().find_map(|(holds, why)| holds.then_some(why));
        let (peer, identity, history) = (peer.clone(), self.identity.clone(), History::default());
        let (lease, is_read_only) = (self.lease.clone(), signature.read_only);
        let binding = Arc::new(Binding {
            peer,
            identity,
            lease,
            extension,
            function,
            is_read_only,
            why_fixed,
            history,
            abis: self.abis,
        });
        let mut known = self.bindings.borrow_mut();
        known.by_name.insert(name.into(), binding.clone());
        known.latest = Some((name.into(), binding.clone()));
        Ok(binding)
    }

    /// The binding for code that the client is running, if that is what is installed and the
    /// client may run it.
    #[inline]
    pub(super) fn bind_running(&self, code: Code<'_>, peer: &Arc<Peer>) -> Option<Arc<Binding>> {
        let is_installed = |binding: &Binding| {
            let artifact = binding.extension.library.artifact();
            artifact.hashes_for_clients().any(|hash| hash.0[..8] == code.hash)
        };
        self.bind(code.function, peer)
            .ok()
            .filter(|binding| binding.why_fixed.is_none() && is_installed(binding))
    }
}
