//! The connection: noticing that it is lost, and asking the driver for another.
//!
//! The core dials only while an operation waits, so an idle client costs a dead server nothing.

use std::io;

use rand::RngExt;
use splinter_net::{Link, Readiness, Stream};
use splinter_sandbox::{ABIS, TARGET};
use splinter_wire::request::{Hello, MAGIC, Ping};
use splinter_wire::{CallId, ErrorKind, Hints, Outbox, PROTOCOL, Route, SessionId};

use super::Core;
use crate::Error;
use crate::dialer::{LINK, PORT};

/// The wait before the second try at a connection. It doubles with each further one.
const BACKOFF_MIN_NS: u64 = 4_000_000;
const BACKOFF_MAX_NS: u64 = 1_000_000_000;

/// While operations wait, a server that has been silent for this long is pinged. If it then stays
/// silent for the second time, the connection is taken for lost.
const PROBE_AFTER_NS: u64 = 2_000_000_000;
const PROBE_PATIENCE_NS: u64 = 8_000_000_000;

/// The id of that ping, which no operation has.
pub(super) const PROBE: CallId = CallId(u64::MAX - 1);

#[derive(Default)]
pub(super) struct Connection {
    pub(super) stream: Option<Stream>,
    pub(super) greeted_ns: u64,
    pub(super) is_welcome: bool,
    /// A session that has been opened on this link. Until one has, the server takes nothing else.
    pub(super) trusted_by: Option<SessionId>,
    /// Whether a lost link is replaced: the driver can dial, and a session has been opened.
    pub(super) is_renewable: bool,
    /// The links that have come to nothing since an operation was last answered, and why the last did.
    failures: u32,
    pub(super) cause: String,
    dial_ns: u64,
    /// When the server last showed life, whether it has been pinged since, and when to look again.
    heard_ns: u64,
    is_probed: bool,
    check_ns: Option<u64>,
}

impl Connection {
    #[inline]
    pub(super) fn outbox(&mut self) -> Option<&mut Outbox> {
        self.stream.as_mut().map(|stream| &mut stream.outbox)
    }

    #[inline]
    pub(super) fn trusted_outbox(&mut self) -> Option<&mut Outbox> {
        self.trusted_by.and(self.outbox())
    }

    pub(super) fn trust(&mut self, session: SessionId, can_dial: bool) {
        (self.trusted_by, self.is_renewable) = (Some(session), can_dial);
    }

    #[inline]
    pub(super) fn note_answer(&mut self) {
        self.failures = 0;
    }

    /// Counts silence from now.
    #[inline]
    pub(super) fn expect_life(&mut self, now_ns: u64) {
        (self.heard_ns, self.is_probed) = (now_ns, false);
        if self.is_renewable {
            self.check_ns.get_or_insert(now_ns + PROBE_AFTER_NS);
        }
    }
}

impl<T> Core<T> {
    /// Whether the driver should dial now, and give the outcome to [`Core::handle_dialed`].
    pub(crate) fn wants_link(&self) -> bool {
        self.dial_ns().is_some_and(|dial_ns| dial_ns <= self.now_ns)
    }

    /// Which server to dial, unless it is the first.
    pub(crate) fn address(&self) -> Option<&str> {
        self.roaming.address.as_deref()
    }

    pub(crate) fn is_in_cluster(&self) -> bool {
        self.roaming.is_in_cluster
    }

    /// Whether it would follow its tenant to another server. With several it could not.
    pub(super) fn can_follow(&self) -> bool {
        self.can_dial && self.sessions.is_single()
    }

    fn dial_ns(&self) -> Option<u64> {
        let is_wanted = self.connection.stream.is_none() && !self.pending.is_empty();
        is_wanted.then_some(self.connection.dial_ns)
    }

    /// When the connection next needs looking after.
    pub(super) fn connection_wake_ns(&self) -> u64 {
        let ack_ns = self.connection.trusted_by.map(|_| self.acks.due_ns());
        [self.dial_ns(), self.connection.check_ns, ack_ns, self.channel_wake_ns()]
            .into_iter()
            .flatten()
            .min()
            .unwrap_or(u64::MAX)
    }

    /// Takes a new link, which may still be connecting.
    pub(crate) fn handle_dialed(&mut self, link: io::Result<Box<dyn Link>>) {
        let link = match link {
            Ok(link) => link,
            Err(error) => return self.lose_connection(error),
        };
        self.extensions.meet(&*link);
        let mut stream = Stream::new(link, self.rules.limits.frame_bytes());
        let (oldest, newest) = (PROTOCOL, PROTOCOL);
        let hello =
            Hello { magic: MAGIC, oldest, newest, capabilities: 0, abis: ABIS, target: TARGET };
        stream.outbox.push(Route::default(), &hello, Hints::NONE);
        (self.connection.stream, self.connection.greeted_ns) = (Some(stream), self.now_ns);
        self.connection.expect_life(self.now_ns);
        self.jobs.forget_reports();
        self.reopen_sessions();
    }

    pub(crate) fn handle_readiness(&mut self, number: usize, readiness: Readiness) {
        match (number, &mut self.connection.stream, &mut self.datagram_port) {
            (LINK, Some(stream), _) => stream.handle(readiness),
            (PORT, _, Some(datagram_port)) => datagram_port.is_readable = true,
            _ => {}
        }
    }

    /// Whether `receive` may have more to read without the carrier saying so.
    pub(crate) fn is_readable(&self) -> bool {
        self.connection.stream.as_ref().is_some_and(Stream::is_readable)
            || self.datagram_port.as_ref().is_some_and(|datagram_port| datagram_port.is_readable)
    }

    /// Sends what is waiting, as far as the link takes it.
    pub(crate) fn flush(&mut self) {
        self.send_queued();
        self.acknowledge_if_due();
        if self.connection.stream.as_ref().is_some_and(Stream::has_unsent) {
            self.report_backlog();
            self.flush_stream();
        }
        self.transmit_datagrams();
    }

    fn flush_stream(&mut self) {
        let stream = self.connection.stream.as_mut().expect("it has something to send");
        match stream.flush() {
            // A server that takes more of a long request is alive.
            Ok(1..) if stream.has_unsent() => self.connection.expect_life(self.now_ns),
            Ok(_) => {}
            Err(error) => {
                // What the server sent before it closed may be answers, or its reason.
                stream.handle(Readiness { readable: true, writable: false, ending: true });
                while self.connection.stream.as_ref().is_some_and(Stream::is_readable) {
                    self.receive(false);
                }
                if self.connection.stream.is_some() {
                    self.lose_connection(error);
                }
            }
        }
    }

    /// Pings a silent server, and gives up on one that stays so.
    pub(super) fn check_life(&mut self) {
        let (connection, now_ns) = (&mut self.connection, self.now_ns);
        let is_due = connection.check_ns.take_if(|check_ns| *check_ns <= now_ns).is_some();
        if !is_due || self.pending.is_empty() || connection.stream.is_none() {
            return;
        }
        let probe_ns = connection.heard_ns + PROBE_AFTER_NS;
        if connection.is_probed {
            return self.lose_connection("the server has stopped answering");
        }
        connection.is_probed = now_ns >= probe_ns;
        connection.check_ns =
            Some(if connection.is_probed { now_ns + PROBE_PATIENCE_NS } else { probe_ns });
        if let Some(session) = connection.trusted_by.filter(|_| connection.is_probed) {
            let route = Route { session, call: PROBE, step: 0 };
            connection.outbox().expect("it has a link").push(route, &Ping {}, Hints::NONE);
        }
    }

    pub(super) fn lose_connection(&mut self, cause: impl std::fmt::Display) {
        let error = if self.connection.is_welcome {
            Error::new(
                ErrorKind::Disconnected,
                format!("the connection to the server was lost: {cause}"),
            )
        } else if self.connection.is_renewable {
            Error::new(ErrorKind::Unreachable, format!("the server cannot be reached: {cause}"))
        } else {
            let message = format!(
                "no Splinter server answered: {cause}. Check the address, and that both ends use TLS or neither"
            );
            Error::new(ErrorKind::Unreachable, message)
        };
        self.drop_link(&error);
    }

    /// Lets the link go. Operations wait for another, if there can be one, and otherwise end.
    pub(super) fn drop_link(&mut self, error: &Error) {
        let Connection { is_renewable, failures, trusted_by, .. } = self.connection;
        let is_referred = self.roaming.move_on(trusted_by.is_some());
        let longest_ns = (BACKOFF_MIN_NS << failures.min(16) >> 1).min(BACKOFF_MAX_NS);
        // Clients that lost the same server must not all come back at one instant.
        let wait_ns = if failures == 0 || is_referred {
            0
        } else {
            self.random.random_range(longest_ns / 2..longest_ns)
        };
        self.connection = Connection {
            is_renewable,
            failures: failures.saturating_add((!is_referred).into()),
            cause: error.message().into(),
            dial_ns: self.now_ns + wait_ns,
            ..Connection::default()
        };
        self.sessions.lose_link();
        if !is_renewable {
            self.broken = Some(error.clone());
        }
        self.give_up(error, |pending| !is_renewable || pending.is_unrepeatable());
    }
}
