//! The state that the UDP ports of one device share, with the table that binds each to a queue.

use std::io;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crossbeam_utils::CachePadded;
use foldhash::HashMap;
use parking_lot::{Mutex, RwLock};
use splinter_net::datagram::Endpoint;

use crate::Options;
use crate::ethdev::Ethdev;
use crate::frame::Host;
use crate::mailbox::Mailbox;
use crate::neighbours::Neighbours;

const FREE_PORTS: RangeInclusive<u16> = 49152..=65535;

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

/// A port's number, with the queue and the mailbox that it reads.
pub(crate) struct Binding {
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
    pub(crate) fn new(ethdev: Ethdev, options: Options) -> Self {
        let table = Table {
            mailboxes: HashMap::default(),
            ports_by_queue: vec![0; ethdev.queue_count()],
            next_free: *FREE_PORTS.start(),
        };
        Self {
            host: Host { ip: options.ip, hardware: ethdev.hardware },
            vacant_queues: AtomicU64::new(table.vacant_queues()),
            table: RwLock::new(table).into(),
            neighbours: Mutex::default().into(),
            ethdev,
            options,
        }
    }

    /// Where queues are joined, a port's number tells its queue, and so the sender can steer.
    pub(crate) fn queue_by_number(&self, number: u16) -> Option<usize> {
        self.ethdev.has_joined_queues.then(|| usize::from(number) % self.ethdev.queue_count())
    }

    /// Binds a port number, or any free one for 0. The port gets the queue with the fewest ports,
    /// unless its number determines the queue.
    pub(crate) fn bind(&self, number: u16) -> io::Result<Binding> {
        let mut table = self.table.write();
        let counts = &table.ports_by_queue;
        let least_used = (0..counts.len()).min_by_key(|&queue| counts[queue]).unwrap_or(0);
        let suits = |number| self.queue_by_number(number).is_none_or(|queue| queue == least_used);
        let number = match number {
            0 => table.free_number(suits),
            _ => Some(number).filter(|number| !table.mailboxes.contains_key(number)),
        };
        let number = number.ok_or(io::ErrorKind::AddrInUse)?;
        let queue = self.queue_by_number(number).unwrap_or(least_used);
        let mailbox = Arc::<Mailbox>::default();
        table.mailboxes.insert(number, mailbox.clone());
        table.ports_by_queue[queue] += 1;
        self.vacant_queues.store(table.vacant_queues(), Relaxed);
        Ok(Binding { number, queue, mailbox })
    }

    pub(crate) fn release(&self, binding: &Binding) {
        let mut table = self.table.write();
        table.mailboxes.remove(&binding.number);
        table.ports_by_queue[binding.queue] -= 1;
        self.vacant_queues.store(table.vacant_queues(), Relaxed);
    }

    /// Leaves a datagram for the port with this number, if it is open.
    pub(crate) fn forward(&self, number: u16, from: &Endpoint, datagram: &[u8]) {
        if let Some(mailbox) = self.table.read().mailboxes.get(&number) {
            mailbox.post(from, datagram);
        }
    }
}
