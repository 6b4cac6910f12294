//! A worker's datagram port, and the channels of its connections.
//!
//! A channel belongs to a connection, and so to the worker that serves it. Whatever arrives on it
//! joins that connection's requests, and idle workers take calls over as they do any others.

use std::cell::Cell;
use std::net::SocketAddr;

use rand::{Rng, RngExt};
use splinter_net::StreamChannel;
use splinter_net::datagram::{Endpoint, Port};
use splinter_wire::channel::{self, Channel, Parameters};
use splinter_wire::request::OpenChannel;
use splinter_wire::{CallId, ErrorKind, Failure, Route};

use super::connection::Connection;
use super::table::ConnectionTable;
use crate::node::Node;
use crate::settings::Key;
use crate::worker::scheduler::Flows;
use crate::worker::thread::ThreadState;

/// The carrier's number for the port, which no connection has.
pub(crate) const PORT: usize = usize::MAX - 1;

/// While a port is being polled, the carrier, which costs a system call, is asked this often.
const CARRIER_INTERVAL_NS: u64 = 50_000;

pub(in crate::worker) struct DatagramPort {
    port: Box<dyn Port>,
    pub(in crate::worker) address: SocketAddr,
    /// The port has no descriptor to wait on.
    pub(super) is_polled: bool,
    pub(super) is_readable: bool,
    /// When the carrier is next asked, if the port is polled.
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

    pub(super) fn is_carriers_turn(&mut self, now_ns: u64) -> bool {
        let is_due = now_ns >= self.carrier_ns;
        if is_due {
            self.carrier_ns = now_ns + CARRIER_INTERVAL_NS;
        }
        is_due
    }

    /// Gives a connection a channel. Returns its parameters and its MTU.
    pub(in crate::worker) fn open_channel(
        &self,
        connection: &mut Connection,
        asked: OpenChannel,
        node: &Node,
    ) -> Result<(Parameters, usize), Failure> {
        let own_mtu = node.setting(Key::Mtu).min(self.port.mtu().unwrap_or(usize::MAX));
        let mtu = own_mtu.min(asked.mtu as usize);
        if connection.stream.channel.is_some() || !channel::MTUS.contains(&mtu) {
            let message = "the connection has a channel already, or the MTU is too small for one";
            return Err(Failure::new(ErrorKind::Invalid, message));
        }
        let mut random = node.random.lock();
        let parameters = Parameters {
            id: u64::from(random.next_u32()) << 32 | connection.peer.slot as u64,
            secret: random.random(),
            datagram_bytes: channel::datagram_bytes(mtu),
        };
        // A notice that the connection is closing must go over TCP, ahead of the closing itself.
        let may_take = |route: Route, _| route.call != CallId(0);
        let channel = Channel::server(&parameters, random.next_u32());
        connection.stream.channel = Some(StreamChannel::new(channel, None, may_take));
        Ok((parameters, mtu))
    }

    /// Sends what a connection's channel has ready: at once if it `is_alone`, and otherwise with the
    /// other datagrams of this step. Returns how many bytes count as the connection's progress.
    #[inline]
    pub(super) fn transmit(
        &mut self,
        slot: usize,
        connection: &mut Connection,
        is_alone: bool,
        thread: &ThreadState,
    ) -> Result<usize, Failure> {
        let unsent = connection.stream.unsent_bytes();
        let Some(channel) = &mut connection.stream.channel else { return Ok(0) };
        channel.transmit(thread.now_ns, &mut *self.port);
        let counts = channel.machine.take_counts();
        match counts.sent {
            0 => {}
            _ if is_alone => self.port.flush(),
            _ => self.sharers.push(slot),
        }
        if channel.machine.is_dead() {
            let message =
                "the server closed the connection, whose datagram channel lets nothing through";
            return Err(Failure::new(ErrorKind::Disconnected, message));
        }
        self.watch_time(slot, connection);
        thread.profile().datagrams_sent.add(counts.sent);
        thread.profile().datagrams_resent.add(counts.resent);
        // A channel that moves must not hide a link that is stuck.
        let stream = &connection.stream;
        Ok(if stream.has_unsent() { 0 } else { unsent - stream.unsent_bytes() })
    }

    /// Sends the datagrams of this step together.
    #[inline]
    pub(super) fn flush(
        &mut self,
        table: &mut ConnectionTable,
        thread: &mut ThreadState,
        flows: &mut Flows,
    ) {
        if !self.sharers.is_empty() {
            self.port.flush();
            self.share_time(thread.tick(), table, flows);
        }
    }

    /// Gives the channels their datagrams and their time. Tells whether a genuine datagram came.
    #[inline]
    pub(super) fn receive(
        &mut self,
        table: &mut ConnectionTable,
        thread: &mut ThreadState,
        flows: &mut Flows,
    ) -> bool {
        let now_ns = thread.now_ns;
        if self.wake_ns.take_if(|wake_ns| *wake_ns <= now_ns).is_some() {
            self.flush_due_channels(table, now_ns);
        }
        if !(self.is_readable || self.is_polled) {
            return false;
        }
        let (strays, has_come) = (Cell::new(0), Cell::new(false));
        let mut take = |from: &Endpoint, datagram: &mut [u8]| {
            has_come.set(true);
            let slot = channel::channel_of(datagram).map_or(usize::MAX, |id| id as u32 as usize);
            let channel = table.slots.get_mut(slot).and_then(|it| it.stream.channel.as_mut());
            if !channel.is_some_and(|channel| channel.handle_datagram(now_ns, from, datagram)) {
                return strays.set(strays.get() + 1);
            }
            self.sharers.push(slot);
            if table[slot].stream.is_readable() {
                table.read_soon(slot);
            }
            // The datagram may have opened the window, and it may need an acknowledgement.
            table.flush_soon(slot);
        };
        let lingers = self.is_polled && thread.is_idle && thread.clock.is_real();
        self.is_readable =
            if lingers { self.port.linger(&mut take) } else { self.port.receive(&mut take) };
        let received = self.sharers.len() as u64;
        if lingers {
            // The time was spent waiting, so nobody is charged for it.
            self.sharers.clear();
        } else if has_come.get() {
            self.share_time(thread.tick(), table, flows);
        }
        if has_come.get() {
            thread.profile().datagrams_received.add(received);
            thread.profile().datagrams_refused.add(strays.get());
        }
        received > 0
    }

    fn flush_due_channels(&mut self, table: &mut ConnectionTable, now_ns: u64) {
        for slot in std::mem::take(&mut self.timed) {
            let connection = &mut table[slot];
            connection.is_timed = false;
            match connection.stream.channel.as_ref().is_some_and(|it| it.is_due(now_ns)) {
                true => table.flush_soon(slot),
                false => self.watch_time(slot, connection),
            }
        }
    }

    /// Charges the port's time in equal parts to the connections that used it.
    fn share_time(&mut self, time_ns: u64, table: &mut ConnectionTable, flows: &mut Flows) {
        let each_ns = time_ns / self.sharers.len().max(1) as u64;
        self.sharers.drain(..).for_each(|slot| table[slot].charge_carrier(each_ns, flows));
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
