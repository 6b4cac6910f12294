//! The client's datagram channel: asking for one on each connection, and its port.

use std::net::SocketAddr;

use splinter_net::datagram::{Endpoint, Port};
use splinter_net::{Stream, StreamChannel};
use splinter_txn::Clock;
use splinter_wire::channel::{self, Channel, Parameters};
use splinter_wire::reply::Reply;
use splinter_wire::request::{Close, Control, Hello, OpenChannel, Resume};
use splinter_wire::{CallId, Hints, Message, Outbox, Route, SessionId};

/// The id of the ping for a silent server, which no operation has.
pub(super) const PROBE: CallId = CallId(u64::MAX - 1);

/// The id of the request for a channel, which no operation has.
pub(super) const ASKING: CallId = CallId(u64::MAX - 2);

/// What is assumed of a port that does not know its MTU. The server's is usually the lower.
const MTU_MAX: usize = *channel::MTUS.end();

/// A path may pass probes and not traffic, and each death costs a pause. So the time on TCP after
/// one doubles, between these.
const RETRY_MIN_NS: u64 = 250_000_000;
const RETRY_MAX_NS: u64 = 60_000_000_000;

/// While operations wait, a datagram leaves at least this often. A server stops sending replies
/// again after an outage, until it next hears from its client.
const KEEP_ALIVE_NS: u64 = 500_000_000;

/// This many probes take over a second.
const PROBES_TO_WARN: u32 = 9;

/// What concerns the connection or its sessions goes in order, and a command may be its last word.
/// The ping for a silent server tests the link, since a channel finds its own death.
fn may_take(route: Route, kind: u8) -> bool {
    route.call != PROBE
        && ![Hello::KIND, Resume::KIND, Close::KIND, Control::KIND, OpenChannel::KIND]
            .contains(&kind)
}

/// A port, and the name of its network.
pub(crate) struct DatagramPort {
    pub(super) port: Box<dyn Port>,
    pub(super) network: &'static str,
    pub(super) is_readable: bool,
    /// How many channels have died, and when the next may be tried.
    deaths: u32,
    retry_ns: u64,
    has_warned: bool,
    /// When a datagram last left.
    sent_ns: u64,
}

impl DatagramPort {
    pub(crate) fn new(port: Box<dyn Port>, network: &'static str) -> Self {
        let (deaths, retry_ns, sent_ns) = (0, 0, 0);
        Self { port, network, is_readable: false, deaths, retry_ns, has_warned: false, sent_ns }
    }

    /// When a datagram must next leave, if operations are waiting.
    pub(super) fn keep_alive_ns(&self) -> u64 {
        self.sent_ns + KEEP_ALIVE_NS
    }

    /// Asks a connection for its channel, once its first session is open.
    pub(super) fn ask_for_channel(&self, session: SessionId, outbox: &mut Outbox) {
        let mtu = self.port.mtu().unwrap_or(MTU_MAX).min(MTU_MAX) as u32;
        outbox.push(Route { session, call: ASKING, step: 0 }, &OpenChannel { mtu }, Hints::NONE);
    }

    /// Takes the server's answer. Without a channel, everything goes on over TCP.
    pub(super) fn handle_offer(&self, reply: Reply<'_>, stream: &mut Stream) {
        let offer = match reply {
            Reply::ChannelOffer(offer) if channel::MTUS.contains(&(offer.mtu as usize)) => offer,
            Reply::Failure(failure) => return tracing::warn!("staying on TCP: {failure}"),
            _ => return,
        };
        let (None, Ok(mut address)) = (&stream.channel, offer.address.parse::<SocketAddr>()) else {
            return;
        };
        if let Some(host) = stream.link().peer().filter(|_| address.ip().is_unspecified()) {
            address.set_ip(host);
        }
        let datagram_bytes = channel::datagram_bytes(offer.mtu as usize);
        let mut channel =
            Channel::client(&Parameters { id: offer.id, secret: offer.secret, datagram_bytes });
        channel.probe_at(self.retry_ns);
        let server = Endpoint { address, hardware: None };
        stream.channel = Some(StreamChannel::new(channel, Some(server), may_take));
    }

    /// Gives the channel the datagrams that have come, or that come while it `lingers`. Returns the
    /// time, if it has read the clock for one.
    #[inline]
    pub(super) fn receive(
        &mut self,
        mut channel: Option<&mut StreamChannel>,
        lingers: bool,
        clock: &Clock,
    ) -> Option<u64> {
        if !self.is_readable && self.port.descriptor().is_some() {
            return None;
        }
        let mut now_ns = None;
        let take = &mut |from: &Endpoint, datagram: &mut [u8]| {
            let now_ns = *now_ns.get_or_insert_with(|| clock.now_ns());
            channel.iter_mut().for_each(|it| _ = it.handle_datagram(now_ns, from, datagram));
        };
        self.is_readable = if lingers { self.port.linger(take) } else { self.port.receive(take) };
        now_ns
    }

    /// Sends what the channel has ready, and tells whether it is still alive.
    #[inline]
    pub(super) fn transmit(
        &mut self,
        channel: &mut StreamChannel,
        has_pending: bool,
        now_ns: u64,
    ) -> bool {
        if now_ns >= self.keep_alive_ns() && channel.machine.is_open() && has_pending {
            channel.machine.send_probe();
        }
        channel.transmit(now_ns, &mut *self.port);
        if channel.machine.take_counts().sent > 0 {
            self.port.flush();
            self.sent_ns = now_ns;
        }
        if channel.machine.probes() == PROBES_TO_WARN
            && !std::mem::replace(&mut self.has_warned, true)
        {
            tracing::warn!(
                "staying on TCP while no datagram gets through; check the firewall, and the server's setting `mtu`"
            );
        }
        if channel.machine.is_dead() {
            self.retry_ns = now_ns + (RETRY_MIN_NS << self.deaths.min(16)).min(RETRY_MAX_NS);
            self.deaths = self.deaths.saturating_add(1);
            tracing::warn!("the datagram channel has gone silent; going on over TCP");
        }
        !channel.machine.is_dead()
    }
}
