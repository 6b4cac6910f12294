//! The client's datagram channel: asking for one on each connection, and its port.

use std::net::SocketAddr;
use std::os::fd::BorrowedFd;

use splinter_net::StreamChannel;
use splinter_net::datagram::{Endpoint, Port};
use splinter_wire::channel::{self, Channel, Parameters};
use splinter_wire::reply::Reply;
use splinter_wire::request::{Close, Control, Hello, OpenChannel, Resume};
use splinter_wire::{CallId, Hints, Message, Route, SessionId};

use super::Core;
use super::connection::PROBE;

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
const NUDGE_NS: u64 = 500_000_000;

/// This many probes take over a second.
const PROBES_TO_WARN: u32 = 9;

/// A port, and the name of its network.
pub(crate) struct DatagramPort {
    pub(crate) port: Box<dyn Port>,
    pub(crate) network: &'static str,
    pub(crate) is_readable: bool,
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
}

/// What concerns the connection or its sessions goes in order, and a command may be its last word.
/// The ping for a silent server tests the link, since a channel finds its own death.
fn may_take(route: Route, kind: u8) -> bool {
    route.call != PROBE
        && ![Hello::KIND, Resume::KIND, Close::KIND, Control::KIND, OpenChannel::KIND]
            .contains(&kind)
}

impl<T> Core<T> {
    /// What carries short messages at present.
    pub(crate) fn transport(&self) -> &'static str {
        let is_open = self.channel().is_some_and(Channel::is_open);
        self.datagram_port
            .as_ref()
            .filter(|_| is_open)
            .map_or("tcp", |datagram_port| datagram_port.network)
    }

    pub(super) fn channel(&self) -> Option<&Channel> {
        Some(&self.connection.stream.as_ref()?.channel.as_ref()?.machine)
    }

    fn awaits_datagrams(&self) -> bool {
        self.channel().is_some_and(Channel::is_open) && !self.pending.is_empty()
    }

    /// When the channel next has something to send.
    pub(super) fn channel_wake_ns(&self) -> Option<u64> {
        let nudge_ns =
            self.awaits_datagrams().then_some(self.datagram_port.as_ref()?.sent_ns + NUDGE_NS);
        nudge_ns.into_iter().chain(self.channel()?.wake_ns()).min()
    }

    /// The port's descriptor, for the driver to watch.
    pub(crate) fn port_descriptor(&self) -> Option<BorrowedFd<'_>> {
        self.datagram_port.as_ref()?.port.descriptor()
    }

    /// The time, if an answer may come that nothing will announce, so the driver must not sleep.
    #[inline]
    pub(crate) fn polling_at_ns(&self) -> Option<u64> {
        let is_polled = self
            .datagram_port
            .as_ref()
            .is_some_and(|datagram_port| datagram_port.port.descriptor().is_none());
        (is_polled && self.rules.clock.is_real() && self.awaits_datagrams()).then_some(self.now_ns)
    }

    /// Asks a connection for its channel, once its first session is open.
    pub(super) fn ask_for_channel(&mut self, session: SessionId) {
        if let Some((datagram_port, outbox)) =
            self.datagram_port.as_ref().zip(self.connection.outbox())
        {
            let mtu = datagram_port.port.mtu().unwrap_or(MTU_MAX).min(MTU_MAX) as u32;
            outbox.push(
                Route { session, call: ASKING, step: 0 },
                &OpenChannel { mtu },
                Hints::NONE,
            );
        }
    }

    /// Takes the server's answer. Without a channel, everything goes on over TCP.
    pub(super) fn handle_channel_offer(&mut self, reply: Reply<'_>) {
        let offer = match reply {
            Reply::ChannelOffer(offer) if channel::MTUS.contains(&(offer.mtu as usize)) => offer,
            Reply::Failure(failure) => return tracing::warn!("staying on TCP: {failure}"),
            _ => return,
        };
        let stream = self.connection.stream.as_mut().filter(|stream| stream.channel.is_none());
        let Some((stream, mut address)) = stream.zip(offer.address.parse::<SocketAddr>().ok())
        else {
            return;
        };
        if let Some(host) = stream.link().peer().filter(|_| address.ip().is_unspecified()) {
            address.set_ip(host);
        }
        let parameters = Parameters {
            id: offer.id,
            secret: offer.secret,
            datagram_bytes: channel::datagram_bytes(offer.mtu as usize),
        };
        let server = Endpoint { address, hardware: None };
        let mut channel = Channel::client(&parameters);
        channel.probe_at(
            self.datagram_port.as_ref().map_or(0, |datagram_port| datagram_port.retry_ns),
        );
        stream.channel = Some(StreamChannel::new(channel, Some(server), may_take));
    }

    /// Gives the channel the datagrams that have come, or that come while it `lingers`. Tells whether
    /// it has read the clock for one.
    #[inline]
    pub(super) fn receive_datagrams(&mut self, lingers: bool) -> bool {
        let Some(datagram_port) = self
            .datagram_port
            .as_mut()
            .filter(|it| it.is_readable || it.port.descriptor().is_none())
        else {
            return false;
        };
        let mut channel =
            self.connection.stream.as_mut().and_then(|stream| stream.channel.as_mut());
        let (clock, mut now_ns) = (&self.rules.clock, None);
        let take = &mut |from: &Endpoint, datagram: &mut [u8]| {
            let now_ns = *now_ns.get_or_insert_with(|| clock.now_ns());
            channel
                .iter_mut()
                .for_each(|channel| _ = channel.handle_datagram(now_ns, from, datagram));
        };
        datagram_port.is_readable = if lingers {
            datagram_port.port.linger(take)
        } else {
            datagram_port.port.receive(take)
        };
        now_ns.inspect(|now_ns| self.now_ns = *now_ns).is_some()
    }

    /// Sends what the channel has ready, and gives the connection up if the channel has died.
    #[inline]
    pub(super) fn transmit_datagrams(&mut self) {
        let channel = self.connection.stream.as_mut().and_then(|stream| stream.channel.as_mut());
        let Some((channel, datagram_port)) = channel.zip(self.datagram_port.as_mut()) else {
            return;
        };
        if self.now_ns >= datagram_port.sent_ns + NUDGE_NS
            && channel.machine.is_open()
            && !self.pending.is_empty()
        {
            channel.machine.nudge();
        }
        channel.transmit(self.now_ns, &mut *datagram_port.port);
        if channel.machine.take_counts().sent > 0 {
            datagram_port.port.flush();
            datagram_port.sent_ns = self.now_ns;
        }
        if channel.machine.probes() == PROBES_TO_WARN
            && !std::mem::replace(&mut datagram_port.has_warned, true)
        {
            tracing::warn!(
                "staying on TCP while no datagram gets through; check the firewall, and the server's setting `mtu`"
            );
        }
        if channel.machine.is_dead() {
            datagram_port.retry_ns =
                self.now_ns + (RETRY_MIN_NS << datagram_port.deaths.min(16)).min(RETRY_MAX_NS);
            datagram_port.deaths = datagram_port.deaths.saturating_add(1);
            tracing::warn!("the datagram channel has gone silent; going on over TCP");
            self.lose_connection("its datagram channel has gone silent");
        }
    }
}
