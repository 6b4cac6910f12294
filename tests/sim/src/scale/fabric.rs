//! The cores' clocks and the connections between them, which charge for their use.
//!
//! One virtual time shows the clock of whichever core is stepping. Bytes carry the time at which
//! they arrive, so no core reads them early, however far ahead their sender's clock is.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read};
use std::net::{IpAddr, Ipv4Addr};
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use parking_lot::Mutex;
use splinter_net::{Carrier, Link, Readiness, Received};
use splinter_txn::{Clock, VirtualTime};
use splinter_wire::Request;

use super::Costs;
use crate::MICROSECOND;
use crate::network::NEVER;
use crate::tap::Parser;

/// A core that spins is stepped this often in vain, and from then on only when something arrives
/// or after the interval.
const SPINS_MAX: u32 = 3;
const SPIN_INTERVAL_NS: u64 = 10 * MICROSECOND;

/// One direction of a connection. It has no bound, since the calls in flight have one.
#[derive(Default)]
struct Pipe {
    bytes: VecDeque<u8>,
    /// When each write arrives, and how much of it is unread.
    writes: VecDeque<(u64, usize)>,
    reader: Option<usize>,
}

impl Pipe {
    fn arrival_ns(&self) -> u64 {
        self.writes.front().map_or(NEVER, |(due_ns, _)| *due_ns)
    }
}

#[derive(Default)]
struct Core {
    /// The pipes that it reads, each with its owner's number for the link.
    pipes: Vec<(usize, usize)>,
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
    /// The two directions of a connection are neighbours.
    pipes: Vec<Pipe>,
    cores: Vec<Core>,
}

/// The cores and their connections. Clones share them.
#[derive(Clone)]
pub(super) struct Fabric {
    state: Arc<Mutex<State>>,
    pub(super) time: Arc<VirtualTime>,
    pub(super) clock: Clock,
    pub(super) costs: Costs,
}

impl Fabric {
    pub(super) fn new(costs: Costs) -> Self {
        let time = Arc::new(VirtualTime::default());
        Self { state: Arc::default(), clock: Clock::showing(time.clone()), time, costs }
    }

    /// Adds a core, and returns its carrier. Cores are numbered from 0.
    pub(super) fn add_core(&self) -> Box<dyn Carrier> {
        let cores = &mut self.state.lock().cores;
        cores.push(Core::default());
        Box::new(Poller { fabric: self.clone(), core: cores.len() - 1 })
    }

    /// The client's and the server's end of a new connection.
    pub(super) fn connect(&self) -> [Box<dyn Link>; 2] {
        let pipes = &mut self.state.lock().pipes;
        [Some(Parser::new()), None].map(|requests| {
            pipes.push(Pipe::default());
            Box::new(End { fabric: self.clone(), pipe: pipes.len() - 1, requests }) as _
        })
    }

    /// Sets when a core first steps. One that is to stand still gets `NEVER`.
    pub(super) fn start(&self, core: usize, time_ns: u64) {
        let core = &mut self.state.lock().cores[core];
        (core.free_ns, core.due_ns) = (time_ns, time_ns);
    }

    /// Has a core step now, or as soon as it is free.
    pub(super) fn wake(&self, core: usize) {
        self.state.lock().cores[core].wake(self.clock.now_ns());
    }

    /// Shows the time of the core that is due first, and returns it, unless all sleep for good.
    pub(super) fn begin_step(&self) -> Option<usize> {
        let cores = &mut self.state.lock().cores;
        let (number, core) = cores.iter_mut().enumerate().min_by_key(|(_, core)| core.due_ns)?;
        core.vain_poll = None;
        self.time.set(core.due_ns);
        (core.due_ns != NEVER).then_some(number)
    }

    /// Decides when the core that has just stepped is due again.
    pub(super) fn end_step(&self, core: usize) {
        let (State { pipes, cores }, now_ns) = (&mut *self.state.lock(), self.clock.now_ns());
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
        let arrivals = core.pipes.iter().map(|(pipe, _)| pipes[*pipe].arrival_ns());
        core.wake(arrivals.min().unwrap_or(NEVER));
    }

    /// How long each core has worked.
    pub(super) fn busy_ns(&self) -> Vec<u64> {
        self.state.lock().cores.iter().map(|core| core.busy_ns).collect()
    }
}

/// A core's carrier. It cannot block, so it notes the wait for [`Fabric::end_step`].
struct Poller {
    fabric: Fabric,
    core: usize,
}

/// All that a carrier can learn of a link is its peer, so that address names the pipe.
fn pipe_of(link: &dyn Link) -> usize {
    let Some(IpAddr::V4(address)) = link.peer() else { unreachable!("the link is the fabric's") };
    address.to_bits() as usize
}

impl Carrier for Poller {
    fn attach(&mut self, number: usize, link: &dyn Link) -> io::Result<()> {
        let (state, pipe) = (&mut *self.fabric.state.lock(), pipe_of(link));
        state.pipes[pipe].reader = Some(self.core);
        state.cores[self.core].pipes.push((pipe, number));
        Ok(())
    }

    fn detach(&mut self, _: usize, link: &dyn Link) {
        let (state, pipe) = (&mut *self.fabric.state.lock(), pipe_of(link));
        state.pipes[pipe].reader = None;
        state.cores[self.core].pipes.retain(|(other, _)| *other != pipe);
    }

    fn poll(&mut self, wait: Option<Duration>, ready: &mut dyn FnMut(usize, Readiness)) {
        let Fabric { state, time, clock, costs } = &self.fabric;
        let (State { pipes, cores }, now_ns) = (&mut *state.lock(), clock.now_ns());
        let (core, mut has_found) = (&mut cores[self.core], false);
        for (_, number) in core.pipes.iter().filter(|it| pipes[it.0].arrival_ns() <= now_ns) {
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

/// One end of a connection.
struct End {
    fabric: Fabric,
    /// The pipe that it reads.
    pipe: usize,
    /// A client's end reads what it sends, to charge for the requests of calls that run there.
    requests: Option<Parser>,
}

impl Link for End {
    fn receive(&mut self, buffer: &mut [u8]) -> io::Result<Received> {
        let Fabric { state, time, clock, costs } = &self.fabric;
        let (pipe, now_ns) = (&mut state.lock().pipes[self.pipe], clock.now_ns());
        time.advance(costs.receive_ns);
        let mut len = 0;
        while len < buffer.len() && pipe.arrival_ns() <= now_ns {
            let unread = &mut pipe.writes[0].1;
            let taken = (*unread).min(buffer.len() - len);
            (*unread, len) = (*unread - taken, len + taken);
            pipe.writes.pop_front_if(|(_, unread)| *unread == 0);
        }
        if len == 0 {
            return Err(ErrorKind::WouldBlock.into());
        }
        pipe.bytes.read_exact(&mut buffer[..len])?;
        Ok(Received { len, more: len == buffer.len() })
    }

    fn send(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let Fabric { state, time, clock, costs } = &self.fabric;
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
        let (State { pipes, cores }, due_ns) =
            (&mut *state.lock(), clock.now_ns() + costs.delay_ns);
        let pipe = &mut pipes[self.pipe ^ 1];
        pipe.bytes.extend(bytes);
        pipe.writes.push_back((due_ns, bytes.len()));
        if let Some(reader) = pipe.reader {
            cores[reader].wake(due_ns);
        }
        Ok(bytes.len())
    }

    fn is_private(&self) -> bool {
        true
    }

    fn peer(&self) -> Option<IpAddr> {
        Some(Ipv4Addr::from_bits(self.pipe as u32).into())
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        None
    }
}
