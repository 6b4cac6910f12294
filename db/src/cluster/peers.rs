//! The cluster agent's connections to other servers.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_channel::oneshot;
use splinter_net::{Carrier, Stream};
use splinter_wire::request::{Hello, Introduce, MAGIC, Open};
use splinter_wire::{
    CallId, Envelope, ErrorKind, Failure, Hints, Message, Outbox, PROTOCOL, Reply, Route, SessionId,
};

use super::group::{FOR_LOG, LogLink};
use super::handshake;
use super::links::Dial;

/// A server that owes an answer and sends nothing for this long is dialled anew.
const SILENCE_NS: u64 = 3_000_000_000;

const GREETING_BYTES_MAX: usize = 4096;

/// A tenant's kept answers come in one frame.
const FRAME_BYTES_MAX: usize = 2 << 30;

/// What a call waits for has a connection of its own, so that it is never behind a bulk of pages.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Urgency {
    Urgent,
    Bulk,
    /// It is to become a standby's link.
    Log,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Destination {
    pub(super) name: String,
    pub(super) address: String,
    pub(super) urgency: Urgency,
}

impl Destination {
    pub(super) fn unreachable(&self, cause: impl std::fmt::Display) -> Failure {
        let Self { name, address, .. } = self;
        Failure::new(
            ErrorKind::Unreachable,
            format!("the server at {address}, of the group {name:?}, does not answer: {cause}"),
        )
    }
}

/// A reply that is no failure.
pub(super) struct PeerReply(u8, Vec<u8>);

impl PeerReply {
    pub(super) fn reply(&self) -> Result<Reply<'_>, Failure> {
        Ok(Reply::decode(&Envelope { route: Route::default(), kind: self.0, body: &self.1 })?.0)
    }
}

type Answer = Result<PeerReply, Failure>;

fn route(call: u64) -> Route {
    Route { session: SessionId(1), call: CallId(call), step: 0 }
}

/// The calls of the handshake. Requests have the higher ones.
const INTRODUCTION: u64 = 1;
const OPENING: u64 = 2;

struct PeerConnection {
    number: usize,
    urgency: Urgency,
    stream: Stream,
    secret: [u8; 32],
    /// This end's challenge, until the other has answered it.
    challenge: Option<[u8; 32]>,
    /// Requests, until the session is open.
    held: Option<Outbox>,
    last_call: u64,
    waiting: BTreeMap<u64, oneshot::Sender<Answer>>,
    heard_ns: u64,
}

impl PeerConnection {
    fn exchange(&mut self, server: &str, now_ns: u64) -> Result<(), String> {
        while self.stream.is_readable() {
            if self.stream.receive().map_err(|error| error.to_string())? > 0 {
                self.heard_ns = now_ns;
            }
            let mut position = self.stream.inbox.position();
            while let Some(envelope) =
                self.stream.inbox.next(&mut position).map_err(|it| it.to_string())?
            {
                let (call, said) =
                    (envelope.route.call.0, PeerReply(envelope.kind, envelope.body.into()));
                self.take(call, said, server)?;
            }
            self.stream.inbox.consume(position);
        }
        self.stream.flush().map_err(|error| error.to_string())?;
        match self.deadline_ns().is_some_and(|deadline_ns| deadline_ns <= now_ns) {
            true => Err("it is silent".into()),
            false => Ok(()),
        }
    }

    fn take(&mut self, call: u64, said: PeerReply, server: &str) -> Result<(), String> {
        match (said.reply().map_err(|failure| failure.to_string())?, call, self.challenge) {
            (Reply::Failure(failure), ..=OPENING, _) => return Err(failure.to_string()),
            (Reply::Proof(proof), INTRODUCTION, Some(challenge)) => {
                let [expected, password] =
                    handshake::answers(&self.secret, server, [challenge, proof.nonce]);
                if expected != proof.proof {
                    return Err("what listens there is not that server of this cluster".into());
                }
                self.challenge = None;
                self.stream.outbox.push(
                    route(OPENING),
                    &Open {
                        tenant: if self.urgency == Urgency::Log { FOR_LOG } else { "" },
                        token: &password.to_hex(),
                    },
                    Hints::NONE,
                );
            }
            (Reply::Opened(_), OPENING, None) => {
                self.stream.inbox.allow(FRAME_BYTES_MAX);
                self.stream.outbox.append(self.held.take().unwrap_or_default());
            }
            (_, ..=OPENING, _) => {}
            _ if self.held.is_some() => return Err("it has not shown who it is".into()),
            (reply, ..) => {
                let failure =
                    if let Reply::Failure(failure) = reply { Some(failure) } else { None };
                // Whoever asked may have ceased to wait.
                drop(
                    self.waiting
                        .remove(&call)
                        .map(|asker| asker.send(failure.map_or(Ok(said), Err))),
                );
            }
        }
        Ok(())
    }

    fn fail(&mut self, failure: &Failure) {
        for asker in std::mem::take(&mut self.waiting).into_values() {
            drop(asker.send(Err(failure.clone())));
        }
    }

    fn deadline_ns(&self) -> Option<u64> {
        (!self.waiting.is_empty()).then_some(self.heard_ns + SILENCE_NS)
    }
}

pub(super) struct Peers {
    carrier: Box<dyn Carrier>,
    dial: Dial,
    lines: BTreeMap<Destination, PeerConnection>,
    log_links: BTreeMap<usize, LogLink>,
    last_number: usize,
}

impl Peers {
    pub(super) fn new(carrier: Box<dyn Carrier>, dial: Dial) -> Self {
        Self { carrier, dial, lines: BTreeMap::new(), log_links: BTreeMap::new(), last_number: 0 }
    }

    /// Queues a request. `keys` gives the cluster's secret and a challenge, for a new connection.
    pub(super) fn ask(
        &mut self,
        to: &Destination,
        request: &impl Message,
        now_ns: u64,
        keys: impl FnOnce() -> [[u8; 32]; 2],
    ) -> Result<oneshot::Receiver<Answer>, Failure> {
        if !self.lines.contains_key(to) {
            let line = self.open(to, keys()).map_err(|error| to.unreachable(error))?;
            self.lines.insert(to.clone(), line);
        }
        let (line, (sender, receiver)) =
            (self.lines.get_mut(to).expect("it is there"), oneshot::channel());
        if line.waiting.is_empty() {
            line.heard_ns = now_ns;
        }
        line.last_call += 1;
        line.waiting.insert(line.last_call, sender);
        line.held.as_mut().unwrap_or(&mut line.stream.outbox).push(
            route(line.last_call),
            request,
            Hints::NONE,
        );
        Ok(receiver)
    }

    fn open(
        &mut self,
        to: &Destination,
        [secret, nonce]: [[u8; 32]; 2],
    ) -> std::io::Result<PeerConnection> {
        let mut stream = Stream::new((self.dial)(&to.address)?, GREETING_BYTES_MAX);
        self.last_number += 1;
        self.carrier.attach(self.last_number, stream.link())?;
        let hello = Hello {
            magic: MAGIC,
            oldest: PROTOCOL,
            newest: PROTOCOL,
            capabilities: 0,
            abis: 0,
            target: "",
        };
        stream.outbox.push(Route::default(), &hello, Hints::NONE);
        stream.outbox.push(route(INTRODUCTION), &Introduce { nonce }, Hints::NONE);
        Ok(PeerConnection {
            number: self.last_number,
            urgency: to.urgency,
            stream,
            secret,
            challenge: Some(nonce),
            held: Some(Outbox::default()),
            last_call: OPENING,
            waiting: BTreeMap::new(),
            heard_ns: 0,
        })
    }

    /// Has the next request go on a new connection, since a machine that restarts closes none.
    pub(super) fn hang_up(&mut self, to: &Destination) {
        let Some(mut line) = self.lines.remove(to) else { return };
        self.carrier.detach(line.number, line.stream.link());
        line.fail(&to.unreachable("it is silent"));
    }

    /// Makes a link of a connection on which this server has asked for the log.
    pub(super) fn take_for_log(&mut self, to: &Destination, now_ns: u64) -> Option<LogLink> {
        let PeerConnection { number, stream, .. } = self.lines.remove(to)?;
        Some(self.log_links.entry(number).or_insert(LogLink::new(stream, now_ns)).clone())
    }

    /// The same for one on which a standby has.
    pub(super) fn adopt_for_log(&mut self, stream: Stream, now_ns: u64) -> Option<LogLink> {
        self.last_number += 1;
        self.carrier.attach(self.last_number, stream.link()).ok()?;
        Some(self.log_links.entry(self.last_number).or_insert(LogLink::new(stream, now_ns)).clone())
    }

    /// Waits for a connection, for the waker, or until `wake_ns`.
    pub(super) fn wait(&mut self, wake_ns: Option<u64>, now_ns: u64) {
        let wake_ns =
            self.lines.values().filter_map(PeerConnection::deadline_ns).chain(wake_ns).min();
        let wait = wake_ns.map(|wake_ns| Duration::from_nanos(wake_ns.saturating_sub(now_ns)));
        self.carrier.poll(wait, &mut |number, news| {
            self.lines
                .values_mut()
                .filter(|it| it.number == number)
                .for_each(|it| it.stream.handle(news));
            self.log_links.get(&number).inspect(|link| link.handle(news));
        });
    }

    /// Reads and sends what it can.
    pub(super) fn exchange(&mut self, now_ns: u64) {
        self.log_links.retain(|&number, link| {
            link.flush();
            !link.close_if_unused(|stream| self.carrier.detach(number, stream.link()))
        });
        self.lines.retain(|to, line| {
            let Err(cause) = line.exchange(&to.name, now_ns) else { return true };
            self.carrier.detach(line.number, line.stream.link());
            line.fail(&to.unreachable(&cause));
            false
        });
    }
}
