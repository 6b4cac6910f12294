//! What every thread may know of a connection, and where a reply goes.

use std::net::IpAddr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, OnceLock};

use splinter_artifact::Signature;
use splinter_wire::request::{Backlog, DEFAULT_TIMEOUT_NS};
use splinter_wire::{CallId, Failure, Hints, Limits, Route};

use crate::profile::Gauge;

/// A wire connection with this much unsent is not read from, and its calls are not started.
pub(crate) const CONGESTED_BYTES: usize = 1 << 20;

/// How many of the large records that were sent to a client are remembered.
const SHIPPED_MAX: usize = 1024;

/// Turns a call's result into the reply that its client expects.
pub(crate) type EncodeResult = fn(&[u8], &Signature, Route, &Limits) -> Result<Vec<u8>, Failure>;

/// How a connection is to be served. The port that accepts it decides.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Protocol {
    /// The client says hello, is told the cluster's map, and has one try at its first session.
    /// Without a handshake it stays connected while it is told to authenticate.
    pub(crate) has_handshake: bool,
    /// Its requests take effect, and are answered, in the order in which they were sent.
    pub(crate) is_ordered: bool,
    /// It may send kinds of request that the wire does not have.
    pub(crate) has_private_requests: bool,
    /// With this much unsent it is not read from, and its calls are not started.
    pub(crate) congested_bytes: usize,
    /// The timeout of a call that states none.
    pub(crate) timeout_ns: u64,
    /// Why its calls always run on the server, if they do.
    pub(crate) why_fixed: Option<&'static str>,
    /// It runs before the commit, so a call whose reply cannot be made has no effect.
    pub(crate) encode_result: Option<EncodeResult>,
}

impl Protocol {
    pub(crate) const WIRE: Self = Self {
        has_handshake: true,
        is_ordered: false,
        has_private_requests: false,
        congested_bytes: CONGESTED_BYTES,
        timeout_ns: DEFAULT_TIMEOUT_NS,
        why_fixed: None,
        encode_result: None,
    };
}

impl Default for Protocol {
    fn default() -> Self {
        Self::WIRE
    }
}

/// Where a reply goes.
#[derive(Clone, Copy)]
pub(crate) struct Recipient<'a> {
    pub(crate) peer: &'a Arc<Peer>,
    pub(crate) route: Route,
}

/// What any thread may know of a connection.
#[derive(Debug, Default)]
pub(crate) struct Peer {
    /// The index of the thread that serves it, and its number there.
    pub(crate) owner: usize,
    pub(crate) slot: usize,
    /// Where it comes from, if that is a network.
    pub(crate) address: Option<IpAddr>,
    pub(crate) protocol: Protocol,
    /// Its requests are ordered, and one is under way. No more are served until that is answered.
    pub(crate) is_awaiting: AtomicBool,
    pub(crate) is_closed: AtomicBool,
    /// Its client will send no more, and has probably gone.
    pub(crate) is_ending: AtomicBool,
    pub(crate) is_congested: AtomicBool,
    /// Another connection has resumed one of its sessions.
    pub(crate) is_fenced: AtomicBool,
    /// The size of its replies that wait at a gate.
    pub(crate) held_bytes: AtomicUsize,
    /// Fingerprints of the large records that have lately been sent to it.
    shipped: OnceLock<Box<[AtomicU64; SHIPPED_MAX]>>,
    /// D, which depends on how well this client batches.
    pub(crate) request_ns: Gauge,
    pub(crate) round_trip_ns: Gauge,
    backlog_ns: Gauge,
    slowness_percent: Gauge,
    /// The wrapping sums of the expected compute of the calls pushed back to it, and of those that
    /// its last report included.
    pushed_ns: AtomicU64,
    reported_ns: Gauge,
    last_report: Gauge,
}

impl Peer {
    pub(crate) fn new(
        owner: usize,
        slot: usize,
        protocol: Protocol,
        address: Option<IpAddr>,
    ) -> Self {
        Self { owner, slot, protocol, address, ..Self::default() }
    }

    /// Notes that a request has been taken in and not answered.
    #[inline]
    pub(crate) fn await_reply(&self) {
        if self.protocol.is_ordered {
            self.is_awaiting.store(true, Relaxed);
        }
    }

    pub(crate) fn take_report(&self, report: Backlog, hints: Hints, CallId(number): CallId) {
        if number < self.last_report.get() {
            return;
        }
        self.last_report.set(number);
        self.backlog_ns.set(report.backlog_ns);
        self.slowness_percent.set(hints.slowness_percent.into());
        self.reported_ns.set(report.received_ns);
        self.round_trip_ns.set(report.round_trip_ns);
    }

    pub(crate) fn count_pushback(&self, expected_ns: u64) {
        self.pushed_ns.fetch_add(expected_ns, Relaxed);
    }

    /// Notes that a record is being sent, and tells whether it was lately sent before.
    pub(super) fn ship(&self, fingerprint: u64) -> bool {
        let shipped = self.shipped.get_or_init(|| Box::new([const { AtomicU64::new(0) }; _]));
        shipped[(fingerprint >> 32) as usize % SHIPPED_MAX].swap(fingerprint, Relaxed)
            == fingerprint
    }

    /// C: the client's reported backlog, and the pushbacks on their way to it.
    pub(crate) fn load_ns(&self) -> u64 {
        let on_their_way_ns = self.pushed_ns.load(Relaxed).wrapping_sub(self.reported_ns.get());
        self.backlog_ns.get().saturating_add(self.time_for(on_their_way_ns))
    }

    /// How long the client takes for this much compute, beside all else that it does.
    pub(crate) fn time_for(&self, compute_ns: u64) -> u64 {
        compute_ns.saturating_mul(self.slowness_percent.get().max(100)) / 100
    }
}
