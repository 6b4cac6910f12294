//! A worker's datagram port, and the channels of its connections.
//!
//! A channel belongs to a connection, and so to the worker that serves it. Whatever arrives on it
//! joins that connection's requests, and idle workers take calls over as they do any others.

use std::cell::Cell;
use std::net::SocketAddr;
use std::time::Duration;

use rand::{Rng, RngExt};
use splinter_net::StreamChannel;
use splinter_net::datagram::{Endpoint, Port};
use splinter_wire::channel::{self, Channel, Parameters};
use splinter_wire::reply::ChannelOffer;
use splinter_wire::request::OpenChannel;
use splinter_wire::{CallId, ErrorKind, Failure};

use super::Worker;
use super::connection::Connection;
use super::outlet::Recipient;
use crate::settings::Key;

/// The carrier's number for the port, which no connection has.
pub(crate) const PORT: usize = usize::MAX - 1;

/// While a port is being polled, the carrier, which costs a system call, is asked this often.
const CARRIER_INTERVAL_NS: u64 = 50_000;

/// A worker that polls lets others have its core once it has been idle for the first of these. After
/// the second it polls only between naps.
const YIELD_AFTER_NS: u64 = 100_000;
const NAP_AFTER_NS: u64 = 1_000_000_000;
const NAP: Duration = Duration::from_millis(1);

pub(super) struct DatagramPort {
    port: Box<dyn Port>,
    address: SocketAddr,
    /// The port has no descriptor to wait on.
    is_polled: bool,
    pub(super) is_readable: bool,
    carrier_ns: u64,
    /// The connections whose channels may have a time set, and a time before all of those.
    timed: Vec<usize>,
    pub(super) wake_ns: Option<u64>,
    /// The connections that datagrams have just come from or gone to, which share the port's time.
    sharers: Vec<usize>,
}

impl DatagramPort {
    pub(super) fn new(port: Box<dyn Port>) -> Self {
        let (address, is_polled) = (port.address(), port.descriptor().is_none());
        let (timed, sharers) = Default::default();
        Self {
            port,
            address,
            is_polled,
            is_readable: true,
            carrier_ns: 0,
            timed,
            wake_ns: None,
            sharers,
        }
    }

    /// Sends what a connection's channel has ready: at once if it `is_alone`, and otherwise with the
    /// other datagrams of this step.
    #[inline]
    pub(super) fn transmit(
        &mut self,
        slot: usize,
        connection: &mut Connection,
        now_ns: u64,
        is_alone: bool,
    ) -> channel::Counts {
        let Some(channel) = &mut connection.stream.channel else {
            return channel::Counts::default();
        };
        channel.transmit(now_ns, &mut *self.port);
        let counts = channel.machine.take_counts();
        match counts.sent {
            0 => {}
            _ if is_alone => self.port.flush(),
            _ => self.sharers.push(slot),
        }
        self.watch_time(slot, connection);
        counts
    }

    #[inline]
    fn watch_time(&mut self, slot: usize, connection: &mut Connection) {
        if let Some(wake_ns) =
            connection.stream.channel.as_ref().and_then(|channel| channel.machine.wake_ns())
        {
            self.wake_ns = Some(self.wake_ns.map_or(wake_ns, |other_ns| other_ns.min(wake_ns)));
            if !std::mem::replace(&mut connection.is_timed, true) {
                self.timed.push(slot);
            }
        }
    }

    pub(super) fn forget(&mut self, slot: usize) {
        self.timed.retain(|&other| other != slot);
        self.sharers.retain(|&other| other != slot);
    }
}

impl Worker {
    /// Gives a connection a channel on this worker's port.
    pub(super) fn offer_channel(
        &mut self,
        to: Recipient<'_>,
        asked: OpenChannel,
    ) -> Result<(), Failure> {
        let Some(datagram_port) = &self.datagram_port else {
            let message = "the server has no datagram channel; start it with --udp or --dpdk";
            return Err(Failure::new(ErrorKind::Unsupported, message));
        };
        let own_mtu =
            self.node.setting(Key::Mtu).min(datagram_port.port.mtu().unwrap_or(usize::MAX));
        let (mtu, stream) =
            (own_mtu.min(asked.mtu as usize), &mut self.outlet.connections[to.peer.slot].stream);
        if stream.channel.is_some() || !channel::MTUS.contains(&mtu) {
            let message = "the connection has a channel already, or the MTU is too small for one";
            return Err(Failure::new(ErrorKind::Invalid, message));
        }
        let mut random = self.node.random.lock();
        let id = u64::from(random.next_u32()) << 32 | to.peer.slot as u64;
        let parameters = Parameters {
            id,
            secret: random.random(),
            datagram_bytes: channel::datagram_bytes(mtu),
        };
        // Word that the connection is closing must go the way that the closing does.
        let may_take = |route: splinter_wire::Route, _| route.call != CallId(0);
        stream.channel = Some(StreamChannel::new(
            Channel::server(&parameters, random.next_u32()),
            None,
            may_take,
        ));
        let address = datagram_port.address.to_string();
        self.outlet.tell(
            to,
            &ChannelOffer { id, secret: parameters.secret, mtu: mtu as u32, address: &address },
        );
        Ok(())
    }

    /// For a port that must be polled, does the carrier's part of a poll, and tells whether so.
    #[inline]
    pub(super) fn poll_sparingly(&mut self, is_idle: bool) -> bool {
        let Some(datagram_port) =
            self.datagram_port.as_mut().filter(|datagram_port| datagram_port.is_polled)
        else {
            return false;
        };
        let idle_ns = self.now_ns.saturating_sub(self.busy_at_ns);
        if is_idle && idle_ns >= NAP_AFTER_NS {
            self.context.collect_garbage();
            self.poll_carrier(Some(NAP));
        } else if self.now_ns >= datagram_port.carrier_ns || !self.rules.clock.is_real() {
            datagram_port.carrier_ns = self.now_ns + CARRIER_INTERVAL_NS;
            self.poll_carrier(Some(Duration::ZERO));
        } else if is_idle && idle_ns >= YIELD_AFTER_NS {
            self.context.collect_garbage();
            std::thread::yield_now();
        } else {
            return true;
        }
        self.tick();
        true
    }

    /// Gives the channels their datagrams and their time. Tells whether a genuine datagram came.
    #[inline]
    pub(super) fn receive_datagrams(&mut self) -> bool {
        let may_spin = self.is_idle && self.rules.clock.is_real();
        let Self { datagram_port: Some(datagram_port), outlet, now_ns, .. } = self else {
            return false;
        };
        if datagram_port.wake_ns.take_if(|wake_ns| *wake_ns <= *now_ns).is_some() {
            for slot in std::mem::take(&mut datagram_port.timed) {
                let connection = &mut outlet.connections[slot];
                connection.is_timed = false;
                match connection
                    .stream
                    .channel
                    .as_ref()
                    .is_some_and(|channel| channel.is_due(*now_ns))
                {
                    true => outlet.flush_soon(slot),
                    false => datagram_port.watch_time(slot, connection),
                }
            }
        }
        if !(datagram_port.is_readable || datagram_port.is_polled) {
            return false;
        }
        let DatagramPort { port, sharers, is_polled, is_readable, .. } = datagram_port;
        let (strays, has_come) = (Cell::new(0), Cell::new(false));
        let mut take = |from: &Endpoint, datagram: &mut [u8]| {
            has_come.set(true);
            let slot = channel::channel_of(datagram).map_or(usize::MAX, |id| id as u32 as usize);
            let channel =
                outlet.connections.get_mut(slot).and_then(|it| it.stream.channel.as_mut());
            if !channel.is_some_and(|channel| channel.handle_datagram(*now_ns, from, datagram)) {
                return strays.set(strays.get() + 1);
            }
            sharers.push(slot);
            if outlet.connections[slot].stream.is_readable() {
                outlet.read_soon(slot);
            }
            // Its receipt may have opened the window, and it may be owed one.
            outlet.flush_soon(slot);
        };
        let lingers = *is_polled && may_spin;
        *is_readable = if lingers { port.linger(&mut take) } else { port.receive(&mut take) };
        let received = sharers.len() as u64;
        if lingers {
            // The time was nobody's but the wait's.
            sharers.clear();
        } else if has_come.get() {
            self.share_port_time();
        }
        if has_come.get() {
            self.thread().profile.datagrams_received.add(received);
            self.thread().profile.datagrams_refused.add(strays.get());
        }
        received > 0
    }

    /// Leaves every reply to TCP, which delivers it even after the process has gone.
    pub(super) fn fold_channels(&mut self) {
        let with_channels =
            self.outlet.connections.iter().filter(|(_, it)| it.stream.channel.is_some());
        for slot in with_channels.map(|(slot, _)| slot).collect::<Vec<_>>() {
            self.outlet.connections[slot].stream.fold_channel();
            self.outlet.flush_soon(slot);
        }
    }

    /// Sends the datagrams of this step together.
    #[inline]
    pub(super) fn flush_port(&mut self) {
        if let Some(datagram_port) =
            self.datagram_port.as_mut().filter(|datagram_port| !datagram_port.sharers.is_empty())
        {
            datagram_port.port.flush();
            self.share_port_time();
        }
    }

    /// Counts the time since the last tick as the carrier's, for those who used the port.
    fn share_port_time(&mut self) {
        let time_ns = self.tick();
        let datagram_port = self.datagram_port.as_mut().expect("the port has been used");
        let mut sharers = std::mem::take(&mut datagram_port.sharers);
        let each_ns = time_ns / sharers.len().max(1) as u64;
        sharers.drain(..).for_each(|slot| self.charge_carrier_for(slot, each_ns));
        self.datagram_port.as_mut().expect("it is still there").sharers = sharers;
    }
}
