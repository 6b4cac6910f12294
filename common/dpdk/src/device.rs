//! A running device, and the table of its UDP ports.

use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;
use std::{fmt, io};

use crossbeam_utils::CachePadded;
use foldhash::HashMap;
use parking_lot::{Mutex, RwLock};
use splinter_net::datagram::{Datagrams, Endpoint, Network, Port};

use crate::ethdev::Ethdev;
use crate::frame::{Host, is_unicast};
use crate::mailbox::Mailbox;
use crate::neighbours::Neighbours;
use crate::port::DevicePort;
use crate::{Error, eal};

/// A set of queues is one 64-bit word.
const QUEUES: RangeInclusive<u16> = 1..=64;
const MTUS: RangeInclusive<u16> = 576..=9000;
const FREE_PORTS: RangeInclusive<u16> = 49152..=65535;

/// How to run a device.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// The device's own address. The kernel must have it too if it shares the port, as with mlx4
    /// and mlx5, and otherwise must not.
    pub ip: Ipv4Addr,
    /// The router for addresses outside the subnet. With none, every address is on the link.
    pub gateway: Option<Ipv4Addr>,
    /// The length of the subnet's prefix, 24 by default. It matters only with a gateway.
    pub prefix_len: u8,
    /// Which of DPDK's devices, counted from 0.
    pub port: u16,
    /// How many queue pairs, up to 64: one for each polling thread is best. The default is 1, and
    /// a device that has fewer uses what it has. One that needs a power of two gets that. Both ends
    /// of a memif need the same number.
    pub queues: u16,
    /// The largest IP packet, from 576 to 9,000 bytes; 1,500 by default.
    pub mtu: u16,
    /// How long to wait for the link, 10 s by default. A memif server does not wait.
    pub link_wait: Duration,
}

impl Options {
    /// The defaults, for a device with this address.
    pub fn new(ip: Ipv4Addr) -> Self {
        let link_wait = Duration::from_secs(10);
        Self { ip, gateway: None, prefix_len: 24, port: 0, queues: 1, mtu: 1500, link_wait }
    }

    fn check(&self) -> Result<(), Error> {
        let Self { ip, prefix_len, queues, mtu, .. } = *self;
        Err(Error::Options(if !is_unicast(ip) {
            format!("a device cannot have the address {ip}; give it one of its own")
        } else if prefix_len > 32 {
            format!("the prefix length is {prefix_len}, but must be at most 32")
        } else if !QUEUES.contains(&queues) {
            format!("there are {queues} queues, but must be from 1 to {}", QUEUES.end())
        } else if !MTUS.contains(&mtu) {
            format!("the MTU is {mtu}, but must be from {} to {}", MTUS.start(), MTUS.end())
        } else {
            return Ok(());
        }))
    }

    /// Whose hardware address a packet for `ip` is sent to.
    pub(crate) fn next_hop(&self, ip: Ipv4Addr) -> Ipv4Addr {
        let is_near = (ip.to_bits() ^ self.ip.to_bits()).leading_zeros() >= self.prefix_len.into();
        self.gateway.filter(|_| !is_near).unwrap_or(ip)
    }
}

/// A network card or virtual device that DPDK drives.
///
/// It closes, for the rest of the process, once it and all that was made from it are dropped.
///
/// ```no_run
/// use splinter_dpdk::{Device, Options};
///
/// let mut options = Options::new([10, 0, 0, 2].into());
/// options.queues = 4;
/// let datagrams = Device::start("-l 0 -a 0000:3b:00.0", options)?.datagrams();
/// # Ok::<(), splinter_dpdk::Error>(())
/// ```
#[derive(Clone)]
pub struct Device(Arc<Shared>);

impl Device {
    /// Starts DPDK with these EAL arguments, which white space separates, and then one device.
    ///
    /// DPDK starts once in a process: for a further device, pass the same arguments or none.
    pub fn start(eal_args: &str, options: Options) -> Result<Self, Error> {
        options.check()?;
        eal::start(eal_args)?;
        let ethdev = Ethdev::start(&options)?;
        let table = Table {
            mailboxes: HashMap::default(),
            ports_by_queue: vec![0; ethdev.queue_count()],
            next_free: *FREE_PORTS.start(),
        };
        Ok(Self(Arc::new(Shared {
            host: Host { ip: options.ip, hardware: ethdev.hardware },
            vacant_queues: AtomicU64::new(table.vacant_queues()),
            table: RwLock::new(table).into(),
            neighbours: Mutex::default().into(),
            ethdev,
            options,
        })))
    }

    /// The network to give to a server or a client.
    pub fn datagrams(&self) -> Datagrams {
        Datagrams::over(Dpdk(self.0.clone()))
    }

    /// Its IP address.
    pub fn ip(&self) -> Ipv4Addr {
        self.0.host.ip
    }

    /// The name of its driver, such as `net_memif`.
    pub fn driver(&self) -> &str {
        &self.0.ethdev.driver
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Device").field(&self.driver()).field(&self.ip()).finish()
    }
}

struct Dpdk(Arc<Shared>);

impl Network for Dpdk {
    fn name(&self) -> &'static str {
        "dpdk"
    }

    fn open(&self, address: SocketAddr) -> io::Result<Box<dyn Port>> {
        let Self(shared) = self;
        // The socket keeps the kernel from giving the number to a program that would get nothing.
        let bind = || UdpSocket::bind((shared.host.ip, address.port()));
        let socket = shared.ethdev.is_shared.then(bind).transpose()?;
        let number = socket.as_ref().map_or(Ok(address), UdpSocket::local_addr)?.port();
        Ok(Box::new(DevicePort::new(shared.clone(), shared.admit(number)?, socket)?))
    }
}

/// What the ports of one device share.
pub(crate) struct Shared {
    pub(crate) ethdev: Ethdev,
    pub(crate) options: Options,
    pub(crate) host: Host,
    pub(crate) neighbours: CachePadded<Mutex<Neighbours>>,
    /// The queues that belong to no port, a bit each.
    pub(crate) vacant_queues: AtomicU64,
    table: CachePadded<RwLock<Table>>,
}

/// A port's place on its device.
pub(crate) struct Seat {
    pub(crate) number: u16,
    pub(crate) queue: usize,
    pub(crate) mailbox: Arc<Mailbox>,
}

struct Table {
    mailboxes: HashMap<u16, Arc<Mailbox>>,
    ports_by_queue: Vec<usize>,
    /// Numbers are given in turn, so that a new port does not get a closed one's datagrams.
    next_free: u16,
}

impl Table {
    fn vacant_queues(&self) -> u64 {
        self.ports_by_queue.iter().rev().fold(0, |set, &ports| set << 1 | u64::from(ports == 0))
    }

    fn free_number(&mut self, suits: impl Fn(u16) -> bool) -> Option<u16> {
        let mut numbers = (self.next_free..=u16::MAX).chain(*FREE_PORTS.start()..self.next_free);
        let number =
            numbers.find(|number| suits(*number) && !self.mailboxes.contains_key(number))?;
        self.next_free = number.checked_add(1).unwrap_or(*FREE_PORTS.start());
        Some(number)
    }
}

impl Shared {
    /// Where queues are joined, a port's number tells its queue, and so the sender can steer.
    pub(crate) fn queue_by_number(&self, number: u16) -> Option<usize> {
        self.ethdev.has_joined_queues.then(|| usize::from(number) % self.ethdev.queue_count())
    }

    /// Seats a port, on the queue that has fewest unless its number decides. Number 0 is any.
    fn admit(&self, number: u16) -> io::Result<Seat> {
        let mut table = self.table.write();
        let counts = &table.ports_by_queue;
        let quietest = (0..counts.len()).min_by_key(|&queue| counts[queue]).unwrap_or(0);
        let suits = |number| self.queue_by_number(number).is_none_or(|queue| queue == quietest);
        let number = match number {
            0 => table.free_number(suits),
            _ => Some(number).filter(|number| !table.mailboxes.contains_key(number)),
        };
        let number = number.ok_or(io::ErrorKind::AddrInUse)?;
        let queue = self.queue_by_number(number).unwrap_or(quietest);
        let mailbox = Arc::<Mailbox>::default();
        table.mailboxes.insert(number, mailbox.clone());
        table.ports_by_queue[queue] += 1;
        self.vacant_queues.store(table.vacant_queues(), Relaxed);
        Ok(Seat { number, queue, mailbox })
    }

    pub(crate) fn release(&self, seat: &Seat) {
        let mut table = self.table.write();
        table.mailboxes.remove(&seat.number);
        table.ports_by_queue[seat.queue] -= 1;
        self.vacant_queues.store(table.vacant_queues(), Relaxed);
    }

    /// Leaves a datagram for the port with this number, if it is open.
    pub(crate) fn hand_over(&self, number: u16, from: &Endpoint, datagram: &[u8]) {
        if let Some(mailbox) = self.table.read().mailboxes.get(&number) {
            mailbox.post(from, datagram);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_addresses_outside_the_subnet_go_to_the_gateway() {
        let [near, far, gateway] = [[10, 0, 0, 255], [10, 0, 1, 0], [10, 0, 0, 1]].map(Into::into);
        let mut options = Options::new([10, 0, 0, 2].into());
        assert_eq!(options.next_hop(far), far);
        options.gateway = Some(gateway);
        assert_eq!([options.next_hop(near), options.next_hop(far)], [near, gateway]);
    }
}
