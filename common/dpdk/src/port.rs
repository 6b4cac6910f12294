//! One UDP port on a device. A datagram that uses its own queue costs no system call and no
//! allocation, and one lock in each direction.

use std::net::{IpAddr, Ipv4Addr, SocketAddr, SocketAddrV4, UdpSocket};
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};
use std::{io, mem};

use splinter_net::datagram::{Endpoint, Port};

use crate::eal;
use crate::ethdev::{Buffer, Burst, Flow};
use crate::frame::{
    self, ARP_LEN, Checksums, Frame, HEADERS_LEN, Hardware, Host, PACKET_HEADERS_LEN, Route,
};
use crate::mailbox::Batch;
use crate::neighbours;
use crate::shared::{Binding, Shared};
use crate::shim::BURST_LEN;

/// One poll in this many reads every queue, because a queue's own ports may be busy or idle.
const SWEEP_INTERVAL: u32 = 64;
/// This many polls of an empty queue take about a microsecond.
const LINGERING_POLLS: u32 = 128;
/// How many datagrams use a resolved address before the device's table is consulted again.
const HOP_USES: u32 = 16;
/// How many datagrams may wait for ARP, and for how long.
const UNRESOLVED_MAX: usize = 64;
const UNRESOLVED_WAIT: Duration = Duration::from_secs(1);

struct Unresolved {
    to: SocketAddrV4,
    datagram: Vec<u8>,
    since: Instant,
}

pub(crate) struct DevicePort {
    /// It precedes `shared` so that its buffers are dropped before their pool.
    outgoing: Burst,
    outgoing_queue: usize,
    shared: Arc<Shared>,
    binding: Binding,
    flow: Option<Flow>,
    /// The kernel's socket at the same address, if it shares the device.
    socket: Option<UdpSocket>,
    mail: Batch,
    polls: u32,
    /// The last hop that was resolved, and its remaining uses.
    hop: Option<(Host, u32)>,
    unresolved: Vec<Unresolved>,
}

impl DevicePort {
    pub(crate) fn new(
        shared: Arc<Shared>,
        binding: Binding,
        socket: Option<UdpSocket>,
    ) -> io::Result<Self> {
        let ethdev = &shared.ethdev;
        let needs_rule = ethdev.is_shared || ethdev.queue_count() > 1 && !ethdev.has_joined_queues;
        let port = Self {
            outgoing: Burst::new(),
            outgoing_queue: binding.queue,
            flow: needs_rule
                .then(|| ethdev.steer(shared.host.ip, binding.number, binding.queue))
                .flatten(),
            socket,
            shared,
            binding,
            mail: Batch::default(),
            polls: 0,
            hop: None,
            unresolved: Vec::new(),
        };
        if port.shared.ethdev.is_shared && port.flow.is_none() {
            let address = port.address();
            return Err(io::Error::other(format!(
                "the device shares its port with the kernel and refuses a rule for {address}, so \
                 it would get no datagram; check that its driver allows flow rules"
            )));
        }
        Ok(port)
    }

    fn all_queues(&self) -> u64 {
        u64::MAX >> (64 - self.shared.ethdev.queue_count())
    }

    /// The queues to read in this poll, a bit each.
    fn queues_to_poll(&mut self) -> u64 {
        self.polls = self.polls.wrapping_add(1);
        let (own, ethdev) = (1 << self.binding.queue, &self.shared.ethdev);
        if self.polls.is_multiple_of(SWEEP_INTERVAL) || !self.unresolved.is_empty() {
            self.all_queues()
        } else if self.flow.is_some() || ethdev.has_joined_queues {
            own
        } else {
            own | self.shared.vacant_queues.load(Relaxed)
        }
    }

    /// Reads the mailbox and these queues, and tells whether more may be waiting.
    fn read(&mut self, mut queues: u64, take: &mut dyn FnMut(&Endpoint, &mut [u8])) -> bool {
        eal::register_thread();
        self.binding.mailbox.collect(&mut self.mail, take);
        let mut more = false;
        while queues != 0 {
            more |= self.read_queue(queues.trailing_zeros() as usize, 1, take) == BURST_LEN;
            queues &= queues - 1;
        }
        if !self.unresolved.is_empty() {
            self.retry_unresolved();
        }
        more
    }

    /// Handles one burst, and returns its length.
    #[inline]
    fn read_queue(
        &self,
        queue: usize,
        polls: u32,
        take: &mut dyn FnMut(&Endpoint, &mut [u8]),
    ) -> usize {
        let mut burst = Burst::new();
        self.shared.ethdev.receive(queue, &mut burst, polls);
        burst.iter_mut().for_each(|buffer| self.handle(buffer, queue, take));
        burst.len()
    }

    fn handle(
        &self,
        buffer: &mut Buffer,
        queue: usize,
        take: &mut dyn FnMut(&Endpoint, &mut [u8]),
    ) {
        let (shared, is_checked) = (&*self.shared, buffer.is_checked());
        let bytes = buffer.bytes();
        match frame::parse(bytes, &shared.host, is_checked, shared.ethdev.unfinished) {
            Some(Frame::Datagram { from, hardware, port, payload }) => {
                let from = Endpoint { address: from.into(), hardware: Some(hardware) };
                if port == self.binding.number {
                    take(&from, &mut bytes[payload]);
                } else {
                    shared.forward(port, &from, &bytes[payload]);
                }
            }
            Some(Frame::ArpRequest(asker)) => {
                self.send_arp(queue, frame::arp_reply(&shared.host, &asker))
            }
            Some(Frame::ArpReply(host)) => shared.neighbours.lock().learn(host.ip, host.hardware),
            None => {}
        }
    }

    fn send_arp(&self, queue: usize, frame: [u8; ARP_LEN]) {
        if let Some(mut buffer) = self.shared.ethdev.allocate(ARP_LEN) {
            buffer.bytes().copy_from_slice(&frame);
            self.shared.ethdev.send(queue, &mut Burst::from_iter([buffer]));
        }
    }

    fn queue_towards(&self, to: SocketAddrV4) -> usize {
        self.shared.queue_by_number(to.port()).unwrap_or(self.binding.queue)
    }

    /// The hardware address of the next hop towards `to`, which is asked for if need be.
    fn resolve(&mut self, to: SocketAddrV4) -> Option<Hardware> {
        let ip = self.shared.options.next_hop(*to.ip());
        if let Some((host, uses @ 1..)) = &mut self.hop
            && host.ip == ip
        {
            *uses -= 1;
            return Some(host.hardware);
        }
        let (hardware, must_ask) = self.shared.neighbours.lock().look_up(ip, Instant::now());
        if must_ask && let Some(socket) = &self.socket {
            if let Some(hardware) = neighbours::ask_kernel(socket, ip) {
                self.shared.neighbours.lock().learn(ip, hardware);
            }
        } else if must_ask {
            self.send_arp(self.queue_towards(to), frame::arp_request(&self.shared.host, ip));
        }
        // An address that is being renewed is looked up again for the next datagram.
        self.hop = hardware.filter(|_| !must_ask).map(|hardware| (Host { ip, hardware }, HOP_USES));
        hardware
    }

    /// Sends the datagrams whose next hop has answered, and drops those that waited too long.
    #[cold]
    fn retry_unresolved(&mut self) {
        let mut unresolved = mem::take(&mut self.unresolved);
        unresolved.retain(|Unresolved { to, datagram, since }| {
            let sent = self.resolve(*to).map(|hardware| self.enqueue(*to, hardware, datagram));
            sent.is_none() && since.elapsed() < UNRESOLVED_WAIT
        });
        self.unresolved = unresolved;
        self.flush();
    }

    fn enqueue(&mut self, to: SocketAddrV4, hardware: Hardware, datagram: &[u8]) {
        let queue = self.queue_towards(to);
        if self.outgoing.is_full() || queue != self.outgoing_queue {
            self.flush();
            self.outgoing_queue = queue;
        }
        let ethdev = &self.shared.ethdev;
        let Some(mut buffer) = ethdev.allocate(HEADERS_LEN + datagram.len()) else { return };
        if ethdev.checksums == Checksums::Offloaded {
            buffer.leave_checksums_to_device();
        }
        let route = Route { host: self.shared.host, port: self.binding.number, to, hardware };
        frame::write_datagram(buffer.bytes(), &route, datagram, ethdev.checksums);
        self.outgoing.push(buffer);
    }
}

fn ipv4(address: SocketAddr) -> Option<Ipv4Addr> {
    match address.ip().to_canonical() {
        IpAddr::V4(ip) => Some(ip).filter(|ip| frame::is_unicast(*ip)),
        IpAddr::V6(_) => None,
    }
}

impl Port for DevicePort {
    fn address(&self) -> SocketAddr {
        (self.shared.host.ip, self.binding.number).into()
    }

    fn mtu(&self) -> Option<usize> {
        Some(self.shared.options.mtu.into())
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        None
    }

    fn receive(&mut self, take: &mut dyn FnMut(&Endpoint, &mut [u8])) -> bool {
        let queues = self.queues_to_poll();
        self.read(queues, take)
    }

    fn linger(&mut self, take: &mut dyn FnMut(&Endpoint, &mut [u8])) -> bool {
        eal::register_thread();
        match self.read_queue(self.binding.queue, LINGERING_POLLS, take) {
            0 => self.read(self.all_queues() & !(1 << self.binding.queue), take),
            count => self.read(0, take) || count == BURST_LEN,
        }
    }

    fn send(&mut self, to: &Endpoint, datagram: &[u8]) {
        eal::register_thread();
        let Some(ip) = ipv4(to.address) else { return };
        if PACKET_HEADERS_LEN + datagram.len() > self.shared.options.mtu.into() {
            return;
        }
        let address = SocketAddrV4::new(ip, to.address.port());
        if ip == self.shared.host.ip {
            let from = Endpoint { address: self.address(), hardware: None };
            self.shared.forward(address.port(), &from, datagram);
        } else if let Some(hardware) = to.hardware.or_else(|| self.resolve(address)) {
            self.enqueue(address, hardware, datagram);
        } else if self.unresolved.len() < UNRESOLVED_MAX {
            let (datagram, since) = (datagram.to_vec(), Instant::now());
            self.unresolved.push(Unresolved { to: address, datagram, since });
        }
    }

    fn flush(&mut self) {
        if !self.outgoing.is_empty() {
            self.shared.ethdev.send(self.outgoing_queue, &mut self.outgoing);
        }
    }
}

impl Drop for DevicePort {
    fn drop(&mut self) {
        if let Some(flow) = self.flow.take() {
            self.shared.ethdev.unsteer(flow);
        }
        self.shared.release(&self.binding);
    }
}
