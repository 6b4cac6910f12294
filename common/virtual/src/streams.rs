//! Streams between clients and one server, in virtual time. It knows nothing of their messages.
//!
//! As with TCP, what arrives is always a prefix of what was sent, however late and in whatever
//! parts.

use std::collections::{BTreeMap, VecDeque};
use std::io::{self, ErrorKind, Read};
use std::os::fd::BorrowedFd;
use std::sync::Arc;

use parking_lot::Mutex;
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::IteratorRandom;
use rand::{RngExt, SeedableRng};
use splinter_net::{Link, Received};
use splinter_txn::Clock;

use crate::NEVER;

const CLIENT: usize = 0;
const SERVER: usize = 1;

/// How a network behaves between faults.
#[derive(Clone, Copy, Debug)]
pub struct Conditions {
    /// The least time that bytes take to cross.
    pub latency_ns_min: u64,
    /// The most.
    pub latency_ns_max: u64,
    /// The chance that what is left of a send is split again.
    pub split_chance: f64,
    /// How many bytes can be on their way in one direction.
    pub buffer_bytes: usize,
}

/// How often things have happened on a network.
#[derive(Clone, Copy, Debug, Default)]
pub struct Traffic {
    /// Sends and reads that moved bytes, or found the end of a stream.
    pub moves: u64,
    /// Reads from a connection that its client had closed.
    pub late_reads: u64,
    /// Sends that arrive in parts.
    pub split_sends: u64,
    /// Sends that a full buffer cut short.
    pub short_sends: u64,
}

/// What a client finds at the server's address.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Presence {
    /// A server.
    Listening,
    /// A machine with no server.
    Refusing,
    /// Nothing that answers.
    Silent,
}

/// One end of a connection, and what is on its way there.
#[derive(Default)]
struct Side {
    /// Each with its time of arrival, before which those behind it cannot arrive either.
    segments: VecDeque<(u64, VecDeque<u8>)>,
    /// Nothing arrives before this.
    held_until_ns: u64,
    /// Whatever is sent here from now on is lost.
    is_cut_off: bool,
    /// When the stream ends, behind its last segment.
    end_ns: Option<u64>,
    /// When this end learns that the connection is broken.
    reset_ns: Option<u64>,
    is_closed: bool,
}

impl Side {
    fn bytes(&self) -> usize {
        self.segments.iter().map(|(_, bytes)| bytes.len()).sum()
    }

    /// When the next segment, or else the end, arrives.
    fn arrival_ns(&self) -> Option<u64> {
        let next_ns = self.segments.front().map(|(due_ns, _)| *due_ns).or(self.end_ns);
        next_ns.map(|next_ns| next_ns.max(self.held_until_ns))
    }

    fn is_usable(&self) -> bool {
        !self.is_closed && self.reset_ns.is_none()
    }

    fn check(&self, now_ns: u64) -> io::Result<()> {
        let is_reset = self.reset_ns.is_some_and(|reset_ns| reset_ns <= now_ns);
        if is_reset { Err(ErrorKind::ConnectionReset.into()) } else { Ok(()) }
    }

    /// Loses all that is on its way beyond some byte, and all that follows.
    fn cut_off(&mut self, random: &mut Xoshiro256PlusPlus) {
        self.segments.truncate(random.random_range(0..=self.segments.len()));
        if let Some((_, last)) = self.segments.back_mut() {
            last.truncate(random.random_range(1..=last.len()));
        }
        (self.is_cut_off, self.end_ns) = (true, None);
    }
}

struct State {
    conditions: Conditions,
    random: Xoshiro256PlusPlus,
    connections: BTreeMap<u64, [Side; 2]>,
    last_id: u64,
    /// The connections that the server has yet to accept.
    backlog: Vec<u64>,
    presence: Presence,
    partitioned_until_ns: u64,
    traffic: Traffic,
    /// Whether a sender learns at once that the other end has gone, and fills the buffer of one that
    /// is only cut off. Otherwise what it sends there is lost.
    is_prompt: bool,
}

impl State {
    fn close(&mut self, id: u64, side: usize, now_ns: u64) {
        let Some(sides) = self.connections.get_mut(&id) else { return };
        sides[side] = Side { is_closed: true, is_cut_off: true, ..Side::default() };
        let other = &mut sides[1 - side];
        if other.is_closed {
            self.connections.remove(&id);
        } else if !other.is_cut_off {
            other.end_ns = Some(now_ns + self.conditions.latency_ns_max);
        }
    }
}

/// The connections to one server. Clones share them.
#[derive(Clone)]
pub struct Streams {
    state: Arc<Mutex<State>>,
    clock: Clock,
}

/// One end of a connection, which closes when it is dropped.
pub struct End {
    network: Streams,
    id: u64,
    side: usize,
}

/// Names an [`End`] that someone else owns.
#[derive(Clone, Copy, Debug)]
pub struct EndId(u64, usize);

impl End {
    /// Its name.
    pub fn id(&self) -> EndId {
        EndId(self.id, self.side)
    }
}

impl Streams {
    /// A network on which nothing listens yet. `random` decides latencies, splits and losses.
    pub fn new(conditions: Conditions, random: Xoshiro256PlusPlus, clock: Clock) -> Self {
        let state = State {
            conditions,
            random,
            connections: BTreeMap::new(),
            last_id: 0,
            backlog: Vec::new(),
            presence: Presence::Refusing,
            partitioned_until_ns: 0,
            traffic: Traffic::default(),
            is_prompt: false,
        };
        Self { state: Arc::new(Mutex::new(state)), clock }
    }

    /// The same with no latency, on which bytes arrive as they were sent.
    pub fn perfect(clock: Clock) -> Self {
        let conditions = Conditions {
            latency_ns_min: 0,
            latency_ns_max: 0,
            split_chance: 0.0,
            buffer_bytes: 256 << 10,
        };
        let streams = Self::new(conditions, Xoshiro256PlusPlus::seed_from_u64(0), clock);
        streams.state.lock().is_prompt = true;
        streams
    }

    /// The client's and the server's end of a new connection, whether or not anything listens.
    pub fn connect(&self) -> [End; 2] {
        let state = &mut *self.state.lock();
        state.last_id += 1;
        state.connections.insert(state.last_id, Default::default());
        [CLIENT, SERVER].map(|side| End { network: self.clone(), id: state.last_id, side })
    }

    /// When the oldest bytes that an end has not read arrive, or the end of its stream.
    pub fn arrival_ns(&self, EndId(id, side): EndId) -> u64 {
        let connections = &self.state.lock().connections;
        connections.get(&id).and_then(|sides| sides[side].arrival_ns()).unwrap_or(NEVER)
    }

    /// Begins a connection, and returns the client's end.
    pub fn dial(&self) -> io::Result<Box<dyn Link>> {
        let state = &mut *self.state.lock();
        let held_until_ns = state.partitioned_until_ns;
        let mut sides = [CLIENT, SERVER].map(|_| Side { held_until_ns, ..Side::default() });
        state.last_id += 1;
        match state.presence {
            Presence::Listening => state.backlog.push(state.last_id),
            Presence::Refusing => return Err(ErrorKind::ConnectionRefused.into()),
            Presence::Silent => (sides[SERVER].is_closed, sides[SERVER].is_cut_off) = (true, true),
        }
        state.connections.insert(state.last_id, sides);
        Ok(Box::new(End { network: self.clone(), id: state.last_id, side: CLIENT }))
    }

    /// The server's ends of the new connections.
    pub fn accept(&self) -> impl Iterator<Item = Box<dyn Link>> {
        let ids = std::mem::take(&mut self.state.lock().backlog);
        ids.into_iter().map(|id| Box::new(End { network: self.clone(), id, side: SERVER }) as _)
    }

    /// Says what is at the server's address. If that is no server, its connections close, and a
    /// silent one tells nobody. A machine that comes back resets those that it has forgotten.
    pub fn set_presence(&self, presence: Presence) {
        let (state, now_ns) = (&mut *self.state.lock(), self.clock.now_ns());
        state.presence = presence;
        state.backlog.clear();
        for id in state.connections.keys().copied().collect::<Vec<_>>() {
            let client = &mut state.connections.get_mut(&id).expect("it was listed")[CLIENT];
            match presence {
                Presence::Silent => client.cut_off(&mut state.random),
                Presence::Listening if state.random.random_bool(0.8) => {
                    client.reset_ns = Some(now_ns + state.conditions.latency_ns_max);
                }
                Presence::Listening | Presence::Refusing => {}
            }
            state.close(id, SERVER, now_ns);
        }
    }

    /// Does something to a connection that works, if there is one, and tells whether there is.
    fn strike(&self, strike: impl FnOnce(&mut [Side; 2], &mut Xoshiro256PlusPlus)) -> bool {
        let State { connections, random, .. } = &mut *self.state.lock();
        let whole = connections.values_mut().filter(|it| it.iter().all(|side| !side.is_cut_off));
        whole.choose(random).map(|sides| strike(sides, random)).is_some()
    }

    /// Breaks a connection. The client and the server learn of it at these times.
    pub fn sever(&self, notice_ns: [u64; 2]) -> bool {
        self.strike(|sides, random| {
            for (side, notice_ns) in sides.iter_mut().zip(notice_ns) {
                side.cut_off(random);
                side.reset_ns = Some(notice_ns);
            }
        })
    }

    /// Has a client lose a connection, and what it sends until then arrive at a later time.
    pub fn delay_past_reset(&self, reset_ns: u64, arrival_ns: u64) -> bool {
        self.strike(|[client, server], random| {
            client.cut_off(random);
            (client.reset_ns, server.held_until_ns) = (Some(reset_ns), arrival_ns);
        })
    }

    /// Has every client lose its connection now. The server still gets what was sent, and then
    /// either the end of the stream or silence.
    pub fn reset_clients(&self, is_server_told: bool) {
        let (state, now_ns) = (&mut *self.state.lock(), self.clock.now_ns());
        for [client, server] in state.connections.values_mut().filter(|it| it[CLIENT].is_usable()) {
            (client.reset_ns, client.is_cut_off, server.is_cut_off) = (Some(now_ns), true, true);
            server.end_ns = is_server_told.then_some(now_ns);
        }
    }

    /// Whether a client has a connection that it has neither closed nor lost.
    pub fn has_client(&self) -> bool {
        self.state.lock().connections.values().any(|sides| sides[CLIENT].is_usable())
    }

    /// Holds back what the server says on the present connections, until then.
    pub fn hold_replies(&self, until_ns: u64) {
        let connections = &mut self.state.lock().connections;
        connections.values_mut().for_each(|sides| sides[CLIENT].held_until_ns = until_ns);
    }

    /// Whether that is so for a connection that a client can use.
    pub fn holds_replies(&self) -> bool {
        let (state, now_ns) = (self.state.lock(), self.clock.now_ns());
        let mut clients = state.connections.values().map(|sides| &sides[CLIENT]);
        clients.any(|client| client.is_usable() && client.held_until_ns > now_ns)
    }

    /// Holds everything back until then.
    pub fn partition(&self, until_ns: u64) {
        let mut state = self.state.lock();
        state.partitioned_until_ns = until_ns;
        for side in state.connections.values_mut().flatten() {
            side.held_until_ns = side.held_until_ns.max(until_ns);
        }
    }

    /// Lets go of all that is held back. Broken connections stay broken.
    pub fn heal(&self) {
        let mut state = self.state.lock();
        state.partitioned_until_ns = 0;
        state.connections.values_mut().flatten().for_each(|side| side.held_until_ns = 0);
    }

    /// What has happened so far.
    pub fn traffic(&self) -> Traffic {
        self.state.lock().traffic
    }

    /// When something next arrives that has not already.
    pub fn wake_ns(&self) -> u64 {
        let (state, now_ns) = (self.state.lock(), self.clock.now_ns());
        let sides = state.connections.values().flatten();
        let times = sides.flat_map(|side| [side.arrival_ns(), side.reset_ns]).flatten();
        times.filter(|time_ns| *time_ns > now_ns).min().unwrap_or(NEVER)
    }
}

impl Link for End {
    fn receive(&mut self, buffer: &mut [u8]) -> io::Result<Received> {
        let Streams { state, clock } = &self.network;
        let (state, now_ns) = (&mut *state.lock(), clock.now_ns());
        let sides = state.connections.get_mut(&self.id).ok_or(ErrorKind::NotConnected)?;
        let (is_abandoned, side) = (sides[CLIENT].is_closed, &mut sides[self.side]);
        side.check(now_ns)?;
        let has_arrived = |side: &Side| side.arrival_ns().is_some_and(|due_ns| due_ns <= now_ns);
        if !has_arrived(side) {
            return Err(ErrorKind::WouldBlock.into());
        }
        let mut len = 0;
        while len < buffer.len()
            && has_arrived(side)
            && let Some((_, segment)) = side.segments.front_mut()
        {
            len += segment.read(&mut buffer[len..])?;
            side.segments.pop_front_if(|(_, segment)| segment.is_empty());
        }
        state.traffic.moves += 1;
        state.traffic.late_reads += u64::from(is_abandoned && len > 0);
        Ok(Received { len, more: has_arrived(side) })
    }

    fn send(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let Streams { state, clock } = &self.network;
        let (State { connections, random, conditions, traffic, is_prompt, .. }, now_ns) =
            (&mut *state.lock(), clock.now_ns());
        let sides = connections.get_mut(&self.id).ok_or(ErrorKind::NotConnected)?;
        sides[self.side].check(now_ns)?;
        if *is_prompt && sides[self.side].end_ns.is_some() {
            return Err(ErrorKind::BrokenPipe.into());
        }
        let far = &mut sides[1 - self.side];
        if far.is_cut_off && !*is_prompt {
            return Ok(bytes.len());
        }
        let len = bytes.len().min(conditions.buffer_bytes - far.bytes());
        if len == 0 {
            return Err(ErrorKind::WouldBlock.into());
        }
        let (mut rest, segments_before) = (&bytes[..len], far.segments.len());
        while !rest.is_empty() {
            let is_split = random.random_bool(conditions.split_chance);
            let part_len = if is_split { random.random_range(1..=rest.len()) } else { rest.len() };
            let part = rest.split_off(..part_len).expect("it is that long");
            let due_ns =
                now_ns + random.random_range(conditions.latency_ns_min..=conditions.latency_ns_max);
            far.segments.push_back((due_ns, part.to_vec().into()));
        }
        traffic.moves += 1;
        traffic.split_sends += u64::from(far.segments.len() > segments_before + 1);
        traffic.short_sends += u64::from(len < bytes.len());
        Ok(len)
    }

    fn is_private(&self) -> bool {
        true
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        None
    }
}

impl Drop for End {
    fn drop(&mut self) {
        self.network.state.lock().close(self.id, self.side, self.network.clock.now_ns());
    }
}
