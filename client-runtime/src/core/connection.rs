//! The connection: noticing that it is lost, and asking the driver for another.
//!
//! The core dials only while an operation waits, so an idle client costs a dead server nothing.

use rand::{Rng, RngExt};
use splinter_net::{Descriptor, Link, Readiness, Stream, StreamChannel};
use splinter_sandbox::{ABIS, HAS_MODULES, TARGET};
use splinter_txn::Clock;
use splinter_wire::channel::Channel;
use splinter_wire::request::{Hello, MAGIC, Ping};
use splinter_wire::{ErrorKind, Hints, Outbox, PROTOCOL, Reply, Route, SessionId};

use super::channel::{DatagramPort, PROBE};
use super::roaming::Roaming;
use crate::Error;
use crate::dialer::{LINK, PORT};
use splinter_wire::RUNS_MODULES;

/// The wait before the second try at a connection. It doubles with each further one.
const BACKOFF_MIN_NS: u64 = 4_000_000;
const BACKOFF_MAX_NS: u64 = 1_000_000_000;

/// While operations wait, a server that has been silent for this long is pinged. If it then stays
/// silent for the second time, the connection is taken for lost.
const PROBE_AFTER_NS: u64 = 2_000_000_000;
const PROBE_TIMEOUT_NS: u64 = 8_000_000_000;

/// The same if another server may have taken over. They double while no operation is answered.
const CLUSTER_PROBE_NS: [u64; 2] = [500_000_000, 750_000_000];

/// The client's way to its server, over one link after another.
pub(crate) struct Connection {
    /// The driver can replace a link that is lost.
    pub(super) can_dial: bool,
    /// A lost link is replaced: the driver can dial, and a session has been opened.
    pub(super) is_renewable: bool,
    pub(super) roaming: Roaming,
    port: Option<DatagramPort>,
    pub(super) link: LinkState,
    /// The links that have come to nothing since an operation was last answered, and why the last did.
    failures: u32,
    cause: String,
    /// Those of them that fell silent.
    silences: u32,
    dial_ns: u64,
}

/// What holds for the present link only.
#[derive(Default)]
pub(super) struct LinkState {
    pub(super) stream: Option<Stream>,
    pub(super) greeted_ns: u64,
    pub(super) is_welcome: bool,
    /// A session that has been opened on this link. Until one has, the server takes nothing else.
    pub(super) trusted_by: Option<SessionId>,
    /// When the server last showed life, whether it has been pinged since, and when to look again.
    heard_ns: u64,
    is_probed: bool,
    check_ns: Option<u64>,
}

impl LinkState {
    fn channel_mut(&mut self) -> Option<&mut StreamChannel> {
        self.stream.as_mut()?.channel.as_deref_mut()
    }
}

impl Connection {
    pub(crate) fn new(can_dial: bool, port: Option<DatagramPort>) -> Self {
        let (roaming, link, cause) = Default::default();
        Self {
            can_dial,
            is_renewable: false,
            roaming,
            port,
            link,
            failures: 0,
            cause,
            silences: 0,
            dial_ns: 0,
        }
    }

    /// Which server to dial, unless it is the first.
    pub(crate) fn address(&self) -> Option<&str> {
        self.roaming.address.as_deref()
    }

    pub(crate) fn is_in_cluster(&self) -> bool {
        self.roaming.is_in_cluster
    }

    /// What carries short messages at present.
    pub(crate) fn transport(&self) -> &'static str {
        self.port.as_ref().filter(|_| self.has_open_channel()).map_or("tcp", |port| port.network)
    }

    pub(crate) fn link_descriptor(&self) -> Option<Descriptor<'_>> {
        self.link.stream.as_ref()?.link().descriptor()
    }

    /// The datagram port's descriptor, for the driver to watch.
    pub(crate) fn port_descriptor(&self) -> Option<Descriptor<'_>> {
        self.port.as_ref()?.port.descriptor()
    }

    /// Whether there may be more to read without the carrier saying so.
    #[inline]
    pub(crate) fn is_readable(&self) -> bool {
        self.link.stream.as_ref().is_some_and(Stream::is_readable)
            || self.port.as_ref().is_some_and(|port| port.is_readable)
    }

    #[inline]
    pub(super) fn handle_readiness(&mut self, number: usize, readiness: Readiness) {
        match (number, &mut self.link.stream, &mut self.port) {
            (LINK, Some(stream), _) => stream.handle(readiness),
            (PORT, _, Some(port)) => port.is_readable = true,
            _ => {}
        }
    }

    #[inline]
    pub(super) fn outbox(&mut self) -> Option<&mut Outbox> {
        self.link.stream.as_mut().map(|stream| &mut stream.outbox)
    }

    #[inline]
    pub(super) fn trusted_outbox(&mut self) -> Option<&mut Outbox> {
        self.link.trusted_by.and(self.outbox())
    }

    #[inline]
    fn channel(&self) -> Option<&Channel> {
        Some(&self.link.stream.as_ref()?.channel.as_ref()?.machine)
    }

    #[inline]
    pub(super) fn has_open_channel(&self) -> bool {
        self.channel().is_some_and(Channel::is_open)
    }

    /// Whether an answer may come that no descriptor will announce.
    #[inline]
    pub(super) fn is_polled(&self) -> bool {
        self.port.is_some() && self.port_descriptor().is_none() && self.has_open_channel()
    }

    /// When to dial, if operations are waiting and there is no link.
    #[inline]
    pub(super) fn dial_ns(&self) -> Option<u64> {
        self.link.stream.is_none().then_some(self.dial_ns)
    }

    /// When it next needs looking after.
    pub(super) fn wake_ns(&self, has_pending: bool) -> Option<u64> {
        let port = self.port.as_ref().filter(|_| has_pending && self.has_open_channel());
        let times = [
            self.dial_ns().filter(|_| has_pending),
            self.link.check_ns,
            port.map(DatagramPort::keep_alive_ns),
            self.channel().and_then(Channel::wake_ns),
        ];
        times.into_iter().flatten().min()
    }

    /// Takes a new link, which may still be connecting, and says hello on it.
    pub(super) fn begin(&mut self, link: Box<dyn Link>, frame_bytes: usize, now_ns: u64) {
        let (mut stream, oldest, newest) = (Stream::new(link, frame_bytes), PROTOCOL, PROTOCOL);
        let hello = Hello {
            magic: MAGIC,
            oldest,
            newest,
            capabilities: if HAS_MODULES { RUNS_MODULES } else { 0 },
            abis: ABIS,
            target: TARGET,
        };
        stream.outbox.push(Route::default(), &hello, Hints::NONE);
        (self.link.stream, self.link.greeted_ns) = (Some(stream), now_ns);
        self.expect_life(now_ns);
    }

    /// A session has been opened. After the link's first, the client asks for a datagram channel.
    pub(super) fn trust(&mut self, session: SessionId) {
        if let (None, Some(port), Some(stream)) =
            (self.link.trusted_by.replace(session), &self.port, &mut self.link.stream)
        {
            port.ask_for_channel(session, &mut stream.outbox);
        }
        self.is_renewable = self.can_dial;
    }

    pub(super) fn handle_channel_offer(&mut self, reply: Reply<'_>) {
        if let (Some(port), Some(stream)) = (&self.port, &mut self.link.stream) {
            port.handle_offer(reply, stream);
        }
    }

    /// Takes in the datagrams that have come. Returns the time, if it has read the clock for one.
    #[inline]
    pub(super) fn receive_datagrams(&mut self, lingers: bool, clock: &Clock) -> Option<u64> {
        self.port.as_mut()?.receive(self.link.channel_mut(), lingers, clock)
    }

    /// Sends what the channel has ready. Fails if it has died.
    #[inline]
    pub(super) fn transmit_datagrams(
        &mut self,
        has_pending: bool,
        now_ns: u64,
    ) -> Result<(), Error> {
        let Some((port, channel)) = self.port.as_mut().zip(self.link.channel_mut()) else {
            return Ok(());
        };
        match port.transmit(channel, has_pending, now_ns) {
            true => Ok(()),
            false => Err(self.loss("its datagram channel has gone silent")),
        }
    }

    #[inline]
    pub(super) fn note_answer(&mut self) {
        (self.failures, self.silences) = (0, 0);
    }

    /// When a silent server is pinged, and how long it then has.
    fn probe_ns(&self) -> [u64; 2] {
        let usual = [PROBE_AFTER_NS, PROBE_TIMEOUT_NS];
        // The next server tried may be the same one.
        let longer = |place: usize| {
            (CLUSTER_PROBE_NS[place] << (self.silences / 2).min(4)).min(usual[place])
        };
        if self.roaming.has_standbys { [0, 1].map(longer) } else { usual }
    }

    /// Counts silence from now.
    #[inline]
    pub(super) fn expect_life(&mut self, now_ns: u64) {
        (self.link.heard_ns, self.link.is_probed) = (now_ns, false);
        if self.is_renewable && self.link.check_ns.is_none() {
            self.link.check_ns = Some(now_ns + self.probe_ns()[0]);
        }
    }

    /// Pings a silent server while operations wait. Fails if it stays silent.
    #[inline]
    pub(super) fn check_life(&mut self, has_pending: bool, now_ns: u64) -> Result<(), Error> {
        if self.link.check_ns.take_if(|check_ns| *check_ns <= now_ns).is_none() {
            return Ok(());
        }
        let ([after_ns, timeout_ns], link) = (self.probe_ns(), &mut self.link);
        let Some(stream) = link.stream.as_mut().filter(|_| has_pending) else { return Ok(()) };
        if link.is_probed {
            self.silences = self.silences.saturating_add(1);
            return Err(self.loss("the server has stopped answering"));
        }
        let probe_ns = link.heard_ns + after_ns;
        link.is_probed = now_ns >= probe_ns;
        link.check_ns = Some(if link.is_probed { now_ns + timeout_ns } else { probe_ns });
        if let Some(session) = link.trusted_by.filter(|_| link.is_probed) {
            stream.outbox.push(Route { session, call: PROBE, step: 0 }, &Ping {}, Hints::NONE);
        }
        Ok(())
    }

    /// The error for a link that has been lost.
    #[cold]
    pub(super) fn loss(&self, cause: impl std::fmt::Display) -> Error {
        if self.link.is_welcome {
            let message = format!("the connection to the server was lost: {cause}");
            return Error::new(ErrorKind::Disconnected, message);
        }
        let message = match self.is_renewable {
            true => format!("the server cannot be reached: {cause}"),
            false => format!(
                "no Splinter server answered: {cause}. Check the address, and that both ends use TLS or neither"
            ),
        };
        Error::new(ErrorKind::Unreachable, message)
    }

    /// The error for an operation whose time has run out.
    pub(super) fn timeout(&self) -> Error {
        let message = match self.link.trusted_by {
            Some(_) => return Error::new(ErrorKind::Timeout, "no answer came in the time allowed"),
            None if self.is_renewable => &format!("{}; the time allowed ran out", self.cause),
            None => "the other end does not answer as a Splinter server",
        };
        Error::new(ErrorKind::Unreachable, message)
    }

    /// Lets the link go, and decides whom to dial next and when.
    pub(super) fn end(&mut self, error: &Error, now_ns: u64, random: &mut impl Rng) {
        let link = std::mem::take(&mut self.link);
        let is_worth_retrying = !(link.is_probed && self.roaming.has_standbys);
        let is_referred = self.roaming.move_on(link.trusted_by.is_some() && is_worth_retrying);
        let longest_ns = (BACKOFF_MIN_NS << self.failures.min(16) >> 1).min(BACKOFF_MAX_NS);
        // Clients that lost the same server must not all come back at one instant.
        let waits = self.failures > 0 && !is_referred;
        let wait_ns = if waits { random.random_range(longest_ns / 2..longest_ns) } else { 0 };
        self.failures = self.failures.saturating_add((!is_referred).into());
        (self.cause, self.dial_ns) = (error.message().into(), now_ns + wait_ns);
    }
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;
    use rand::rngs::SmallRng;
    use splinter_net::memory::MemoryLink;

    use super::*;

    #[test]
    fn a_silent_server_is_pinged_and_then_given_up() {
        let (mut connection, (link, _server)) = (Connection::new(true, None), MemoryLink::pair());
        connection.begin(Box::new(link), 1024, 0);
        connection.trust(SessionId(1));
        connection.expect_life(0);
        let hello_bytes = connection.outbox().unwrap().pending().len();
        assert!(connection.check_life(true, PROBE_AFTER_NS).is_ok());
        assert!(connection.outbox().unwrap().pending().len() > hello_bytes);
        let lost_ns = PROBE_AFTER_NS + PROBE_TIMEOUT_NS;
        assert_eq!(connection.wake_ns(true), Some(lost_ns));
        assert!(connection.check_life(true, lost_ns).is_err());
    }

    #[test]
    fn the_wait_before_dialling_grows_to_a_bound_and_an_answer_ends_it() {
        let (mut connection, random) =
            (Connection::new(true, None), &mut SmallRng::seed_from_u64(1));
        let mut lose = |connection: &mut Connection| {
            connection.end(&connection.loss("reset"), 0, random);
            connection.dial_ns().unwrap()
        };
        let waits_ns: Vec<_> = (0..40).map(|_| lose(&mut connection)).collect();
        assert!(waits_ns[0] == 0 && waits_ns[..9].is_sorted());
        assert!((BACKOFF_MAX_NS / 2..BACKOFF_MAX_NS).contains(&waits_ns[39]));
        connection.note_answer();
        assert_eq!(lose(&mut connection), 0);
    }
}
