//! One connection on its worker: when to flush it, what it holds, and whether it has stalled.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use splinter_net::Stream;
use splinter_wire::{ErrorKind, Failure};

use crate::allowance::Share;
use crate::mail::Handover;
use crate::profile::Cost;
use crate::registry::ended_session;
use crate::session::{ConnectionStage, Peer, Sessions};
use crate::task::Arrival;
use crate::worker::scheduler::Flows;

/// How long a client has to authenticate.
const GREETING_NS: u64 = 10_000_000_000;

/// How long a client may leave a frame half sent, or replies unread, without any progress.
const STALL_NS: u64 = 30_000_000_000;

/// How often connections that may stall are looked at.
pub(super) const AUDIT_INTERVAL_NS: u64 = 1_000_000_000;

/// A client with ordered requests may stop sending and still read, or may be gone, and TCP does not
/// tell which. Its requests are served until one has taken this long, which ends the connection.
const HALF_CLOSED_NS: u64 = 1_000_000_000;
pub(super) const HALF_CLOSED_AUDIT_INTERVAL_NS: u64 = 100_000_000;

/// While more are about to follow, a connection's replies wait for up to this long. A send costs
/// several microseconds, as much as a dozen calls.
const FLUSH_INTERVAL_NS: u64 = 300_000;

/// Replies to long calls wait for each other while the worker has this many tasks for each of them.
const TASKS_PER_WAITING_REPLY: usize = 8;

/// A buffer up to this size is not counted against its tenant. The limit on connections covers it.
pub(in crate::worker) const UNCOUNTED_BYTES: usize = 256 << 10;

pub(in crate::worker) struct Connection {
    pub(in crate::worker) stream: Stream,
    pub(in crate::worker) sessions: Sessions,
    pub(in crate::worker) peer: Arc<Peer>,
    pub(super) shares: Vec<Share>,
    /// It is in the table's list of connections to read, or to flush.
    pub(super) is_to_read: bool,
    pub(super) is_to_flush: bool,
    /// It is in the datagram port's list of those whose channels may have a time set.
    pub(super) is_timed: bool,
    /// The flow of its last request, and when that was read.
    pub(in crate::worker) last_read: Option<(usize, u64)>,
    pub(super) since_flush: SinceFlush,
    /// Since when the client has owed bytes: its greeting, or the rest of a frame.
    pub(super) awaited_ns: Option<u64>,
    /// Since when it has taken none of the bytes that wait for it.
    pub(super) clogged_ns: Option<u64>,
    /// The memory of a long frame that is still arriving.
    arriving: Option<Share>,
    /// The memory of its unsent replies, and of the calls that wait for those to be read.
    leaving: Option<Share>,
    held_back: Vec<Arrival>,
    held_back_bytes: usize,
    /// The carrier's part of D, and the time and requests since that was last brought up to date.
    carrier_cost: Cost,
    carrier_ns: u64,
    pub(super) requests: usize,
}

/// What has happened on a connection since it was last flushed.
#[derive(Default)]
pub(super) struct SinceFlush {
    pub(super) flushed_ns: u64,
    pub(super) replies: usize,
    pub(super) read_bytes: usize,
    /// One of those replies is to something other than a long call.
    pub(super) is_urgent: bool,
}

/// What an audit makes of a connection.
pub(super) enum Health {
    Fine,
    /// It is to be looked at again this much later.
    Doubtful(u64),
    /// It is to be closed, with this reason if the client may still be there.
    Dead(Option<Failure>),
}

impl Connection {
    pub(super) fn new(handover: Handover, owner: usize, slot: usize) -> Self {
        let Handover { stream, protocol, sessions, shares } = handover;
        Self {
            peer: Arc::new(Peer::new(owner, slot, protocol, stream.link().peer())),
            stream,
            sessions,
            shares,
            is_to_read: false,
            is_to_flush: false,
            is_timed: false,
            last_read: None,
            since_flush: SinceFlush::default(),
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

    #[inline]
    pub(super) fn is_trusted(&self) -> bool {
        self.sessions.stage == ConnectionStage::Trusted
    }

    /// Gives a connection that is left with no session as long as a new one to open another. Tells
    /// whether it was left so.
    #[inline]
    pub(super) fn lapse_if_unused(&mut self, now_ns: u64) -> bool {
        let is_unused = self.is_trusted() && self.sessions.is_empty();
        if is_unused {
            (self.sessions.stage, self.awaited_ns) = (ConnectionStage::Lapsed, Some(now_ns));
        }
        is_unused
    }

    /// Counts time as the carrier's, for D and for the tenant's share of the worker.
    pub(super) fn charge_carrier(&mut self, time_ns: u64, flows: &mut Flows) {
        self.carrier_ns += time_ns;
        let last = self.last_read.map(|(flow, _)| flow);
        if let Some(flow) = last.or_else(|| self.sessions.tenant().map(|tenant| tenant.index)) {
            flows.charge_aside(flow, time_ns);
        }
    }

    /// Brings D up to date and returns it, if there have been requests since the last time.
    pub(super) fn measure_request_cost(&mut self, dispatch_ns: u64) -> Option<u64> {
        let requests = Some(std::mem::take(&mut self.requests)).filter(|&count| count > 0)?;
        self.carrier_cost.record(std::mem::take(&mut self.carrier_ns), requests);
        Some(self.carrier_cost.ns() + dispatch_ns).inspect(|&it| self.peer.request_ns.set(it))
    }

    /// Whether more replies are about to follow, and those that it has can still wait for them.
    ///
    /// They leave once they are half of what the client has here, so it works on one half while the
    /// server works on the other. Long calls' replies also wait while many more are running.
    pub(super) fn should_delay_flush(&self, flows: &Flows, now_ns: u64) -> bool {
        let SinceFlush { flushed_ns, replies, read_bytes, is_urgent } = self.since_flush;
        let queued =
            self.last_read.map_or(0, |(flow, read_ns)| flows.arrivals_if_since(flow, read_ns));
        let is_less_than_half =
            replies < queued || (self.is_to_read && self.stream.inbox.unread() > read_bytes);
        let is_behind_many =
            !is_urgent && (1..flows.tasks / TASKS_PER_WAITING_REPLY).contains(&replies);
        (is_less_than_half || is_behind_many) && now_ns < flushed_ns + FLUSH_INTERVAL_NS
    }

    /// Keeps a call from starting while its client is behind with reading. It then takes no room
    /// from its tenant's other clients.
    pub(super) fn hold_back(&mut self, call: Arrival) {
        self.held_back_bytes += call.bytes();
        self.held_back.push(call);
    }

    /// Ends congestion if the client has caught up, and queues the calls that were held back. Tells
    /// whether it did.
    pub(super) fn end_congestion(&mut self, flows: &mut Flows) -> bool {
        let Peer { is_congested, held_bytes, protocol, .. } = &*self.peer;
        let has_caught_up = is_congested.load(Relaxed)
            && self.stream.unsent_bytes() + held_bytes.load(Relaxed) <= protocol.congested_bytes;
        if has_caught_up {
            is_congested.store(false, Relaxed);
            self.held_back_bytes = 0;
            std::mem::take(&mut self.held_back).into_iter().for_each(|it| flows.push_arrival(it));
        }
        has_caught_up
    }

    /// Counts the start of a frame against the tenant, and tells whether there is one.
    pub(super) fn account_arriving(&mut self) -> Result<bool, Failure> {
        let bytes = self.stream.unfinished_bytes();
        self.arriving = None;
        self.arriving = self.buffer_share(bytes)?;
        Ok(bytes > 0)
    }

    /// Counts what waits for the client against the tenant.
    pub(super) fn account_leaving(&mut self) -> Result<(), Failure> {
        let at_gate = self.peer.held_bytes.load(Relaxed);
        self.leaving = None;
        self.leaving =
            self.buffer_share(self.stream.output_bytes() + at_gate + self.held_back_bytes)?;
        Ok(())
    }

    fn buffer_share(&self, bytes: usize) -> Result<Option<Share>, Failure> {
        if bytes <= UNCOUNTED_BYTES {
            return Ok(None);
        }
        self.sessions.tenant().ok_or_else(ended_session)?.take_buffer(bytes).map(Some)
    }

    /// Whether its client has stalled, or seems to have gone and left a request running.
    pub(super) fn health(&self, now_ns: u64) -> Health {
        let is_half_closed = self.peer.protocol.is_ordered && self.stream.is_ending();
        let is_overdue = self.last_read.is_some_and(|(_, it)| now_ns >= it + HALF_CLOSED_NS);
        if is_half_closed && is_overdue && self.peer.is_awaiting.load(Relaxed) {
            return Health::Dead(None);
        }
        let allowed_ns = if self.is_trusted() { STALL_NS } else { GREETING_NS };
        match self.awaited_ns.into_iter().chain(self.clogged_ns).min() {
            Some(since_ns) if now_ns >= since_ns + allowed_ns => {
                let seconds = allowed_ns / 1_000_000_000;
                let message =
                    format!("the server closed the connection, which had stalled for {seconds} s");
                Health::Dead(Some(Failure::new(ErrorKind::Disconnected, message)))
            }
            _ if is_half_closed => Health::Doubtful(HALF_CLOSED_AUDIT_INTERVAL_NS),
            Some(_) => Health::Doubtful(AUDIT_INTERVAL_NS),
            None => Health::Fine,
        }
    }
}
