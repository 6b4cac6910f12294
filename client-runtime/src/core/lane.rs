//! The client's datagram lane: asking for one on each connection, and its port.

use std::net::SocketAddr;
use std::os::fd::BorrowedFd;

use splinter_net::StreamLane;
use splinter_net::datagram::{Endpoint, Port};
use splinter_wire::lane::{self, Lane, Terms};
use splinter_wire::reply::Reply;
use splinter_wire::request::{Close, Control, Hello, OpenLane, Resume};
use splinter_wire::{CallId, Hints, Message, Route, SessionId};

use super::Core;
use super::connection::PROBE;

/// The id of the request for a lane, which no operation has.
pub(super) const ASKING: CallId = CallId(u64::MAX - 2);

/// What is assumed of a port that does not know its MTU. The server's is usually the lower.
const MTU_MAX: usize = *lane::MTUS.end();

/// A path may pass probes and not traffic, and each death costs a pause. So the time on TCP after
/// one doubles, between these.
const RETRY_MIN_NS: u64 = 250_000_000;
const RETRY_MAX_NS: u64 = 60_000_000_000;

/// While operations wait, a datagram leaves at least this often. A server stops sending replies
/// again after an outage, until it next hears from its client.
const NUDGE_NS: u64 = 500_000_000;

/// This many probes take over a second.
const PROBES_TO_WARN: u32 = 9;

/// A port, and the name of its network.
pub(crate) struct Dock {
    pub(crate) port: Box<dyn Port>,
    pub(crate) network: &'static str,
    pub(crate) is_readable: bool,
    /// How many lanes have died, and when the next may be tried.
    deaths: u32,
    retry_ns: u64,
    has_warned: bool,
    /// When a datagram last left.
    sent_ns: u64,
}

impl Dock {
    pub(crate) fn new(port: Box<dyn Port>, network: &'static str) -> Self {
        let (deaths, retry_ns, sent_ns) = (0, 0, 0);
        Self { port, network, is_readable: false, deaths, retry_ns, has_warned: false, sent_ns }
    }
}

/// What concerns the connection or its sessions goes in order, and a command may be its last word.
/// The ping for a silent server tests the link, since a lane finds its own death.
fn may_take(route: Route, kind: u8) -> bool {
    route.call != PROBE
        && ![Hello::KIND, Resume::KIND, Close::KIND, Control::KIND, OpenLane::KIND].contains(&kind)
}

impl<T> Core<T> {
    /// What carries short messages at present.
    pub(crate) fn transport(&self) -> &'static str {
        let is_open = self.lane().is_some_and(Lane::is_open);
        self.dock.as_ref().filter(|_| is_open).map_or("tcp", |dock| dock.network)
    }

    pub(super) fn lane(&self) -> Option<&Lane> {
        Some(&self.connection.stream.as_ref()?.lane.as_ref()?.machine)
    }

    fn awaits_datagrams(&self) -> bool {
        self.lane().is_some_and(Lane::is_open) && !self.pending.is_empty()
    }

    /// When the lane next has something to send.
    pub(super) fn lane_wake_ns(&self) -> Option<u64> {
        let nudge_ns = self.awaits_datagrams().then_some(self.dock.as_ref()?.sent_ns + NUDGE_NS);
        nudge_ns.into_iter().chain(self.lane()?.wake_ns()).min()
    }

    /// The port's descriptor, for the driver to watch.
    pub(crate) fn port_descriptor(&self) -> Option<BorrowedFd<'_>> {
        self.dock.as_ref()?.port.descriptor()
    }

    /// The time, if an answer may come that nothing will announce, so the driver must not sleep.
    #[inline]
    pub(crate) fn polling_at_ns(&self) -> Option<u64> {
        let is_polled = self.dock.as_ref().is_some_and(|dock| dock.port.descriptor().is_none());
        (is_polled && self.rules.clock.is_real() && self.awaits_datagrams()).then_some(self.now_ns)
    }

    /// Asks a connection for its lane, once its first session is open.
    pub(super) fn ask_for_lane(&mut self, session: SessionId) {
        if let Some((dock, outbox)) = self.dock.as_ref().zip(self.connection.outbox()) {
            let mtu = dock.port.mtu().unwrap_or(MTU_MAX).min(MTU_MAX) as u32;
            outbox.push(Route { session, call: ASKING, step: 0 }, &OpenLane { mtu }, Hints::NONE);
        }
    }

    /// Takes the server's answer. Without a lane, everything goes on over TCP.
    pub(super) fn handle_lane_offer(&mut self, reply: Reply<'_>) {
        let offer = match reply {
            Reply::LaneOffer(offer) if lane::MTUS.contains(&(offer.mtu as usize)) => offer,
            Reply::Failure(failure) => return tracing::warn!("staying on TCP: {failure}"),
            _ => return,
        };
        let stream = self.connection.stream.as_mut().filter(|stream| stream.lane.is_none());
        let Some((stream, mut address)) = stream.zip(offer.address.parse::<SocketAddr>().ok())
        else {
            return;
        };
        if let Some(host) = stream.link().peer().filter(|_| address.ip().is_unspecified()) {
            address.set_ip(host);
        }
        let terms = Terms {
            id: offer.id,
            secret: offer.secret,
            datagram_bytes: lane::datagram_bytes(offer.mtu as usize),
        };
        let server = Endpoint { address, hardware: None };
        let mut lane = Lane::client(&terms);
        lane.probe_at(self.dock.as_ref().map_or(0, |dock| dock.retry_ns));
        stream.lane = Some(StreamLane::new(lane, Some(server), may_take));
    }

    /// Gives the lane the datagrams that have come, or that come while it `lingers`. Tells whether
    /// it has read the clock for one.
    #[inline]
    pub(super) fn receive_datagrams(&mut self, lingers: bool) -> bool {
        let Some(dock) =
            self.dock.as_mut().filter(|it| it.is_readable || it.port.descriptor().is_none())
        else {
            return false;
        };
        let mut lane = self.connection.stream.as_mut().and_then(|stream| stream.lane.as_mut());
        let (clock, mut now_ns) = (&self.rules.clock, None);
        let take = &mut |from: &Endpoint, datagram: &mut [u8]| {
            let now_ns = *now_ns.get_or_insert_with(|| clock.now_ns());
            lane.iter_mut().for_each(|lane| _ = lane.handle_datagram(now_ns, from, datagram));
        };
        dock.is_readable = if lingers { dock.port.linger(take) } else { dock.port.receive(take) };
        now_ns.inspect(|now_ns| self.now_ns = *now_ns).is_some()
    }

    /// Sends what the lane has ready, and gives the connection up if the lane has died.
    #[inline]
    pub(super) fn transmit_datagrams(&mut self) {
        let lane = self.connection.stream.as_mut().and_then(|stream| stream.lane.as_mut());
        let Some((lane, dock)) = lane.zip(self.dock.as_mut()) else { return };
        if self.now_ns >= dock.sent_ns + NUDGE_NS
            && lane.machine.is_open()
            && !self.pending.is_empty()
        {
            lane.machine.nudge();
        }
        lane.transmit(self.now_ns, &mut *dock.port);
        if lane.machine.take_counts().sent > 0 {
            dock.port.flush();
            dock.sent_ns = self.now_ns;
        }
        if lane.machine.probes() == PROBES_TO_WARN && !std::mem::replace(&mut dock.has_warned, true)
        {
            tracing::warn!(
                "staying on TCP while no datagram gets through; check the firewall, and the server's setting `mtu`"
            );
        }
        if lane.machine.is_dead() {
            dock.retry_ns = self.now_ns + (RETRY_MIN_NS << dock.deaths.min(16)).min(RETRY_MAX_NS);
            dock.deaths = dock.deaths.saturating_add(1);
            tracing::warn!("the datagram lane has gone silent; going on over TCP");
            self.lose_connection("its datagram lane has gone silent");
        }
    }
}
