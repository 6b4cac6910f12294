//! Datagrams between clients and one server, in virtual time: lost, doubled, late and out of order.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, SocketAddr};
use std::os::fd::BorrowedFd;
use std::sync::Arc;

use parking_lot::Mutex;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use splinter_net::datagram::{Datagrams, Endpoint, Network, Port};
use splinter_txn::Clock;
use splinter_wire::channel::{Side, datagram_bytes};

use crate::{MILLISECOND, NEVER};

/// Clients have the ports from this one on.
const FIRST_CLIENT_PORT: u16 = 50_000;

const QUEUE_LEN_MAX: usize = 256;
const BATCH_LEN_MAX: usize = 16;

/// A straggler can outlast several retransmissions, and its connection.
const STRAGGLING_NS_MAX: u64 = 20 * MILLISECOND;

/// How datagrams fare between faults.
#[derive(Clone, Copy, Debug)]
pub struct PathConditions {
    /// The largest IP packet.
    pub mtu: usize,
    /// The most time that a datagram takes, unless it straggles.
    pub latency_ns_max: u64,
    /// The chance that one is lost.
    pub loss_chance: f64,
    /// The chance that it arrives twice.
    pub doubling_chance: f64,
    /// The chance that it is very late.
    pub straggling_chance: f64,
}

/// How often things have happened on a path.
#[derive(Clone, Copy, Debug, Default)]
pub struct PathTraffic {
    /// Times that a datagram was queued or read.
    pub moves: u64,
    /// Datagrams that were sent.
    pub sent: u64,
    /// Those that were lost.
    pub lost: u64,
    /// Those that were doubled.
    pub doubled: u64,
    /// Those that overtook another.
    pub reordered: u64,
}

/// What is on its way to a port, by time of arrival and then order of sending, with its source.
type Queue = BTreeMap<(u64, u64), (u16, Vec<u8>)>;

struct State {
    conditions: PathConditions,
    random: Xoshiro256PlusPlus,
    queues: BTreeMap<u16, Queue>,
    next_client_port: u16,
    /// What clients, and what the server, send before these times is lost.
    dead_until_ns: [u64; 2],
    traffic: PathTraffic,
}

/// The path that datagrams take. Clones share it.
#[derive(Clone)]
pub struct Path {
    state: Arc<Mutex<State>>,
    clock: Clock,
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
    /// The address for a server's first worker, which it can have again after a restart.
    pub const SERVER_ADDRESS: &str = "127.0.0.1:7450";

    /// A path with no open port. `random` decides what becomes of each datagram.
    pub fn new(conditions: PathConditions, random: Xoshiro256PlusPlus, clock: Clock) -> Self {
        let state = State {
            conditions,
            random,
            queues: BTreeMap::new(),
            next_client_port: FIRST_CLIENT_PORT,
            dead_until_ns: [0; 2],
            traffic: PathTraffic::default(),
        };
        Self { state: Arc::new(Mutex::new(state)), clock }
    }

    /// The same with no latency, on which only a full queue loses datagrams.
    pub fn perfect(clock: Clock) -> Self {
        let conditions = PathConditions {
            mtu: 1500,
            latency_ns_max: 0,
            loss_chance: 0.0,
            doubling_chance: 0.0,
            straggling_chance: 0.0,
        };
        Self::new(conditions, Xoshiro256PlusPlus::seed_from_u64(0), clock)
    }

    /// What a server or a client is given to use it.
    pub fn datagrams(&self) -> Datagrams {
        Datagrams::over(self.clone())
    }

    /// Loses all that these sides send until then.
    pub fn kill(&self, senders: &[Side], until_ns: u64) {
        let dead_until_ns = &mut self.state.lock().dead_until_ns;
        for &sender in senders {
            dead_until_ns[sender as usize] = until_ns.max(dead_until_ns[sender as usize]);
        }
    }

    /// Ends such losses now.
    pub fn revive(&self) {
        self.state.lock().dead_until_ns = [0; 2];
    }

    /// Whether it is dead at least one way.
    pub fn is_dead(&self) -> bool {
        self.state.lock().dead_until_ns.iter().any(|until_ns| self.clock.now_ns() < *until_ns)
    }

    /// What has happened so far.
    pub fn traffic(&self) -> PathTraffic {
        self.state.lock().traffic
    }

    /// When something next arrives that has not already.
    pub fn wake_ns(&self) -> u64 {
        let (state, later) = (self.state.lock(), (self.clock.now_ns() + 1, 0));
        let firsts = state.queues.values().filter_map(|queue| queue.range(later..).next());
        firsts.map(|((due_ns, _), _)| *due_ns).min().unwrap_or(NEVER)
    }
}

impl Network for Path {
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
        state.traffic.reordered += u64::from(has_overtaken);
        state.traffic.moves += 1;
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
        let Path { state, clock } = &self.path;
        let State { conditions, random, queues, dead_until_ns, traffic, .. } = &mut *state.lock();
        assert!(datagram.len() <= datagram_bytes(conditions.mtu), "a datagram is past the MTU");
        let sender = if self.port < FIRST_CLIENT_PORT { Side::Server } else { Side::Client };
        traffic.sent += 1;
        let is_lost = clock.now_ns() < dead_until_ns[sender as usize]
            || random.random_bool(conditions.loss_chance);
        let queue = queues.get_mut(&to.address.port());
        let Some(queue) = queue.filter(|queue| !is_lost && queue.len() < QUEUE_LEN_MAX) else {
            traffic.lost += 1;
            return;
        };
        let is_doubled = random.random_bool(conditions.doubling_chance);
        traffic.doubled += u64::from(is_doubled);
        for _ in 0..=u8::from(is_doubled) {
            let straggles = random.random_bool(conditions.straggling_chance);
            let most_ns = if straggles { STRAGGLING_NS_MAX } else { conditions.latency_ns_max };
            let due_ns = clock.now_ns() + random.random_range(0..=most_ns);
            traffic.moves += 1;
            queue.insert((due_ns, traffic.moves), (self.port, datagram.to_vec()));
        }
    }

    fn flush(&mut self) {}
}

impl Drop for Socket {
    fn drop(&mut self) {
        self.path.state.lock().queues.remove(&self.port);
    }
}
