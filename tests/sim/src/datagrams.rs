//! Datagrams between clients and one server, in virtual time: lost, doubled, late and out of order.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, SocketAddr};
use std::os::fd::BorrowedFd;
use std::sync::Arc;

use parking_lot::Mutex;
use rand::RngExt;
use splinter_net::datagram::{self, Endpoint, Port};
use splinter_txn::Clock;
use splinter_virtual::MILLISECOND;
use splinter_virtual::NEVER;
use splinter_wire::channel::{Side, datagram_bytes};
use splinter_workloads::Random;

use crate::eavesdropper::Eavesdropper;
use crate::{Count, Tally};

/// The first worker's port, which is the same after a restart.
pub(crate) const SERVER_ADDRESS: &str = "127.0.0.1:7450";

/// Clients have the ports from this one on.
const FIRST_CLIENT_PORT: u16 = 50_000;

const QUEUE_LEN_MAX: usize = 256;
const BATCH_LEN_MAX: usize = 16;

/// A straggler can outlast several retransmissions, and its connection.
const STRAGGLING_NS_MAX: u64 = 20 * MILLISECOND;

/// How datagrams fare between faults.
#[derive(Clone, Copy, Debug)]
pub(crate) struct DatagramConditions {
    pub(crate) mtu: usize,
    pub(crate) loss_chance: f64,
    pub(crate) doubling_chance: f64,
    pub(crate) straggling_chance: f64,
}

/// What is on its way to a port, by time of arrival and then order of sending, with its source.
type Queue = BTreeMap<(u64, u64), (u16, Vec<u8>)>;

struct State {
    conditions: DatagramConditions,
    latency_ns_max: u64,
    random: Random,
    queues: BTreeMap<u16, Queue>,
    next_client_port: u16,
    /// What clients, and what the server, send before these times is lost.
    dead_until_ns: [u64; 2],
    /// How often datagrams have been queued or read.
    moves: u64,
}

/// The path that datagrams take. Clones share it.
#[derive(Clone)]
pub(crate) struct Path {
    state: Arc<Mutex<State>>,
    pub(crate) eavesdropper: Eavesdropper,
    clock: Clock,
    tally: Tally,
}

/// A port, which closes when it is dropped.
struct Socket {
    path: Path,
    port: u16,
}

fn address_of(port: u16) -> SocketAddr {
    (Ipv4Addr::LOCALHOST, port).into()
}

impl Path {
    pub(crate) fn new(
        (conditions, latency_ns_max): (DatagramConditions, u64),
        random: Random,
        clock: Clock,
        tally: Tally,
    ) -> Self {
        let state = State {
            conditions,
            latency_ns_max,
            random,
            queues: BTreeMap::new(),
            next_client_port: FIRST_CLIENT_PORT,
            dead_until_ns: [0; 2],
            moves: 0,
        };
        let eavesdropper = Eavesdropper::default();
        Self { state: Arc::new(Mutex::new(state)), eavesdropper, clock, tally }
    }

    /// Loses all that these sides send until then.
    pub(crate) fn kill(&self, senders: &[Side], until_ns: u64) {
        let dead_until_ns = &mut self.state.lock().dead_until_ns;
        for &sender in senders {
            dead_until_ns[sender as usize] = until_ns.max(dead_until_ns[sender as usize]);
        }
    }

    pub(crate) fn revive(&self) {
        self.state.lock().dead_until_ns = [0; 2];
    }

    /// Whether it is dead at least one way.
    pub(crate) fn is_dead(&self) -> bool {
        self.state.lock().dead_until_ns.iter().any(|until_ns| self.clock.now_ns() < *until_ns)
    }

    pub(crate) fn moves(&self) -> u64 {
        self.state.lock().moves
    }

    /// When something next arrives that has not already.
    pub(crate) fn wake_ns(&self) -> u64 {
        let (state, later) = (self.state.lock(), (self.clock.now_ns() + 1, 0));
        let firsts = state.queues.values().filter_map(|queue| queue.range(later..).next());
        firsts.map(|((due_ns, _), _)| *due_ns).min().unwrap_or(NEVER)
    }
}

impl datagram::Network for Path {
    fn name(&self) -> &'static str {
        "simulated"
    }

    fn open(&self, address: SocketAddr) -> io::Result<Box<dyn Port>> {
        let (state, mut port) = (&mut *self.state.lock(), address.port());
        if port == 0 {
            port = state.next_client_port;
            state.next_client_port += 1;
        }
        if state.queues.contains_key(&port) {
            return Err(ErrorKind::AddrInUse.into());
        }
        state.queues.insert(port, Queue::new());
        Ok(Box::new(Socket { path: self.clone(), port }))
    }
}

impl Socket {
    /// The next datagram that has arrived, and its source.
    fn next(&self) -> Option<(u16, Vec<u8>)> {
        let (state, now_ns) = (&mut *self.path.state.lock(), self.path.clock.now_ns());
        let queue = state.queues.get_mut(&self.port).expect("the port is open");
        let first = queue.first_entry().filter(|first| first.key().0 <= now_ns)?;
        let ((_, order), (from, datagram)) = first.remove_entry();
        let has_overtaken = queue.iter().any(|(key, other)| other.0 == from && key.1 < order);
        self.path.tally.note_if(Count::ReorderedDatagrams, has_overtaken);
        state.moves += 1;
        Some((from, datagram))
    }
}

impl Port for Socket {
    fn address(&self) -> SocketAddr {
        address_of(self.port)
    }

    fn mtu(&self) -> Option<usize> {
        Some(self.path.state.lock().conditions.mtu)
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        None
    }

    fn receive(&mut self, take: &mut dyn FnMut(&Endpoint, &mut [u8])) -> bool {
        for _ in 0..BATCH_LEN_MAX {
            let Some((from, mut datagram)) = self.next() else { return false };
            take(&Endpoint { address: address_of(from), hardware: None }, &mut datagram);
        }
        true
    }

    fn send(&mut self, to: &Endpoint, datagram: &[u8]) {
        let Path { state, eavesdropper, clock, tally } = &self.path;
        let State { conditions, latency_ns_max, random, queues, dead_until_ns, moves, .. } =
            &mut *state.lock();
        assert!(datagram.len() <= datagram_bytes(conditions.mtu), "a datagram is past the MTU");
        let sender = if self.port < FIRST_CLIENT_PORT { Side::Server } else { Side::Client };
        tally.note(Count::Datagrams);
        tally.note_if(Count::ResentPackets, eavesdropper.is_resent(sender, datagram));
        let is_lost = clock.now_ns() < dead_until_ns[sender as usize]
            || random.random_bool(conditions.loss_chance);
        let queue = queues.get_mut(&to.address.port());
        let Some(queue) = queue.filter(|queue| !is_lost && queue.len() < QUEUE_LEN_MAX) else {
            return tally.note(Count::LostDatagrams);
        };
        let is_doubled = random.random_bool(conditions.doubling_chance);
        tally.note_if(Count::DoubledDatagrams, is_doubled);
        for _ in 0..=u8::from(is_doubled) {
            let straggles = random.random_bool(conditions.straggling_chance);
            let most_ns = if straggles { STRAGGLING_NS_MAX } else { *latency_ns_max };
            let due_ns = clock.now_ns() + random.random_range(0..=most_ns);
            *moves += 1;
            queue.insert((due_ns, *moves), (self.port, datagram.to_vec()));
        }
    }

    fn flush(&mut self) {}
}

impl Drop for Socket {
    fn drop(&mut self) {
        self.path.state.lock().queues.remove(&self.port);
    }
}
