//! The simulated cores: their clocks, and what each is charged for using the network.
//!
//! One virtual time shows the clock of whichever core is stepping. Bytes carry the time at which
//! they arrive, so no core reads them early, however far ahead their sender's clock is.

use std::io;
use std::net::{IpAddr, Ipv4Addr};
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use parking_lot::Mutex;
use rand::SeedableRng;
use splinter_net::{Carrier, Link, Readiness, Received};
use splinter_txn::{Clock, VirtualTime};
use splinter_virtual::{Conditions, End, EndId, MICROSECOND, NEVER, Parser, Streams};
use splinter_wire::Request;
use splinter_workloads::Random;

use crate::Costs;

/// A core that spins is stepped this often in vain, and from then on only when something arrives
/// or after the interval.
const SPINS_MAX: u32 = 3;
const SPIN_INTERVAL_NS: u64 = 10 * MICROSECOND;

/// One end of a connection.
struct Socket {
    end: EndId,
    /// The core that reads it.
    reader: Option<usize>,
}

#[derive(Default)]
struct Core {
    /// The sockets that it reads, each with its owner's number for the link.
    sockets: Vec<(usize, usize)>,
    /// When its last step ended, and when its next begins.
    free_ns: u64,
    due_ns: u64,
    /// The time of its steps that did more than poll.
    busy_ns: u64,
    /// If this step's poll found nothing: when that ended, and how long it would have waited.
    vain_poll: Option<(u64, Option<Duration>)>,
    spins: u32,
}

impl Core {
    fn wake(&mut self, time_ns: u64) {
        self.due_ns = self.due_ns.min(time_ns.max(self.free_ns));
    }
}

#[derive(Default)]
struct State {
    /// The two ends of a connection are neighbours.
    sockets: Vec<Socket>,
    cores: Vec<Core>,
}

/// The cores and their connections. Clones share them.
#[derive(Clone)]
pub(crate) struct Cores {
    state: Arc<Mutex<State>>,
    network: Streams,
    pub(crate) time: Arc<VirtualTime>,
    pub(crate) clock: Clock,
    pub(crate) costs: Costs,
}

impl Cores {
    pub(crate) fn new(costs: Costs) -> Self {
        let time = Arc::new(VirtualTime::default());
        let clock = Clock::showing(time.clone());
        // The buffers need no bound, since the calls in flight have one.
        let conditions = Conditions {
            latency_ns_min: costs.delay_ns,
            latency_ns_max: costs.delay_ns,
            split_chance: 0.0,
            buffer_bytes: usize::MAX,
        };
        let network = Streams::new(conditions, Random::seed_from_u64(0), clock.clone());
        Self { state: Arc::default(), network, clock, time, costs }
    }

    /// Adds a core, and returns its carrier. Cores are numbered from 0.
    pub(crate) fn add_core(&self) -> Box<dyn Carrier> {
        let cores = &mut self.state.lock().cores;
        cores.push(Core::default());
        Box::new(Poller { cores: self.clone(), core: cores.len() - 1 })
    }

    /// The client's and the server's end of a new connection.
    pub(crate) fn connect(&self) -> [Box<dyn Link>; 2] {
        let (sockets, [near, far]) = (&mut self.state.lock().sockets, self.network.connect());
        [(near, Some(Parser::default())), (far, None)].map(|(end, requests)| {
            sockets.push(Socket { end: end.id(), reader: None });
            Box::new(ChargedLink { end, cores: self.clone(), socket: sockets.len() - 1, requests })
                as _
        })
    }

    /// Sets when a core first steps. One that is to stand still gets `NEVER`.
    pub(crate) fn start(&self, core: usize, time_ns: u64) {
        let core = &mut self.state.lock().cores[core];
        (core.free_ns, core.due_ns) = (time_ns, time_ns);
    }

    /// Has a core step now, or as soon as it is free.
    pub(crate) fn wake(&self, core: usize) {
        self.state.lock().cores[core].wake(self.clock.now_ns());
    }

    /// Shows the time of the core that is due first, and returns it, unless all sleep for good.
    pub(crate) fn begin_step(&self) -> Option<usize> {
        let cores = &mut self.state.lock().cores;
        let (number, core) = cores.iter_mut().enumerate().min_by_key(|(_, core)| core.due_ns)?;
        core.vain_poll = None;
        self.time.set(core.due_ns);
        (core.due_ns != NEVER).then_some(number)
    }

    /// Decides when the core that has just stepped is due again.
    pub(crate) fn end_step(&self, core: usize) {
        let (State { sockets, cores }, now_ns) = (&mut *self.state.lock(), self.clock.now_ns());
        let core = &mut cores[core];
        let began_ns = std::mem::replace(&mut core.due_ns, now_ns);
        core.free_ns = now_ns;
        let Some((_, wait)) = core.vain_poll.filter(|(ended_ns, _)| *ended_ns == now_ns) else {
            core.busy_ns += now_ns - began_ns;
            core.spins = 0;
            return;
        };
        core.busy_ns += (now_ns - began_ns).saturating_sub(self.costs.poll_ns);
        core.spins += 1;
        core.due_ns = match wait {
            Some(Duration::ZERO) if core.spins < SPINS_MAX => return,
            Some(Duration::ZERO) => now_ns + SPIN_INTERVAL_NS,
            Some(wait) => now_ns + wait.as_nanos() as u64,
            None => NEVER,
        };
        let arrivals =
            core.sockets.iter().map(|(socket, _)| self.network.arrival_ns(sockets[*socket].end));
        core.wake(arrivals.min().unwrap_or(NEVER));
    }

    /// How long each core has worked.
    pub(crate) fn busy_ns(&self) -> Vec<u64> {
        self.state.lock().cores.iter().map(|core| core.busy_ns).collect()
    }
}

/// A core's carrier. It cannot block, so it notes the wait for [`Cores::end_step`].
struct Poller {
    cores: Cores,
    core: usize,
}

/// All that a carrier can learn of a link is its peer, so that address names the socket.
fn socket_of(link: &dyn Link) -> usize {
    let Some(IpAddr::V4(address)) = link.peer() else {
        unreachable!("the link is a simulated core's")
    };
    address.to_bits() as usize
}

impl Carrier for Poller {
    fn attach(&mut self, number: usize, link: &dyn Link) -> io::Result<()> {
        let (state, socket) = (&mut *self.cores.state.lock(), socket_of(link));
        state.sockets[socket].reader = Some(self.core);
        state.cores[self.core].sockets.push((socket, number));
        Ok(())
    }

    fn detach(&mut self, _: usize, link: &dyn Link) {
        let (state, socket) = (&mut *self.cores.state.lock(), socket_of(link));
        state.sockets[socket].reader = None;
        state.cores[self.core].sockets.retain(|(other, _)| *other != socket);
    }

    fn poll(&mut self, wait: Option<Duration>, ready: &mut dyn FnMut(usize, Readiness)) {
        let Cores { state, network, time, clock, costs } = &self.cores;
        let (State { sockets, cores }, now_ns) = (&mut *state.lock(), clock.now_ns());
        let (core, mut has_found) = (&mut cores[self.core], false);
        for (_, number) in
            core.sockets.iter().filter(|it| network.arrival_ns(sockets[it.0].end) <= now_ns)
        {
            ready(*number, Readiness { readable: true, writable: true, ending: false });
            has_found = true;
        }
        // A poll that sleeps is paid for when it returns, which here is in the core's next step.
        if has_found || wait == Some(Duration::ZERO) {
            time.advance(costs.poll_ns);
        }
        core.vain_poll = (!has_found).then(|| (clock.now_ns(), wait));
    }

    fn waker(&self) -> Waker {
        Waker::noop().clone()
    }
}

/// One end of a connection, which charges the core that uses it.
struct ChargedLink {
    end: End,
    cores: Cores,
    socket: usize,
    /// A client's end reads what it sends, to charge for the requests of calls that run there.
    requests: Option<Parser>,
}

impl Link for ChargedLink {
    fn receive(&mut self, buffer: &mut [u8]) -> io::Result<Received> {
        let received = self.end.receive(buffer);
        self.cores.time.advance(self.cores.costs.receive_ns);
        // As with a real socket, only a full buffer suggests that there is more.
        received.map(|Received { len, .. }| Received { len, more: len == buffer.len() })
    }

    fn send(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let Cores { state, time, clock, costs, .. } = &self.cores;
        if let Some(requests) = &mut self.requests {
            requests.feed(bytes, |envelope| {
                let (request, _) = Request::decode(envelope).expect("requests are well formed");
                if matches!(request, Request::Fetch(_) | Request::Commit(_) | Request::Finished(_))
                {
                    time.advance(costs.client_request_ns);
                }
            });
        }
        time.advance(costs.send_ns);
        let State { sockets, cores } = &mut *state.lock();
        if let Some(reader) = sockets[self.socket ^ 1].reader {
            cores[reader].wake(clock.now_ns() + costs.delay_ns);
        }
        self.end.send(bytes)
    }

    fn is_private(&self) -> bool {
        true
    }

    fn peer(&self) -> Option<IpAddr> {
        Some(Ipv4Addr::from_bits(self.socket as u32).into())
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        None
    }
}
