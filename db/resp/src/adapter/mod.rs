//! One Redis connection, as a state machine between its bytes and a worker's frames.
//!
//! Each command becomes exactly one request, and waits in a queue for the reply. For a command that
//! the adapter answers itself it sends a `Ping`, so that the command is scheduled and accounted for
//! like any other. A few commands are [dialogues](dialogue) of several requests.

mod commands;
mod dialogue;
mod multi;
mod replies;

use std::collections::VecDeque;

use splinter_wire::request::{Close, Open};
use splinter_wire::{
    CallId, Envelope, Hints, List, Malformed, Message, Outbox, Put, Reader, Rights, Route,
    SessionId,
};

use self::dialogue::Dialogue;
use self::multi::Multi;
use crate::arguments::{FewWords, is};
use crate::connection::{ClientInfo, ServerInfo};
use crate::local::Hello;
use crate::{Notation, Parser, Protocol};

/// The output buffer shrinks back to this after a long reply.
const OUTPUT_STEADY: usize = 256 << 10;

/// No more commands are read while the replies that the adapter has made itself are this long.
const PREPARED_BYTES_MAX: usize = 32 << 10;

/// A transaction up to this size may stay open for any time. A longer one is like a half-sent command.
const IDLE_MULTI_BYTES_MAX: usize = 64 << 10;

/// The request for an [`Operation`](crate::Operation): a list of its words. It is answered by
/// `Returned`, with a whole reply. Only an adapter sends it, so it is no part of the wire protocol.
#[derive(Clone, Copy, Debug)]
pub struct Words<L>(pub L);

impl<L: Put> Put for Words<L> {
    fn put(&self, out: &mut Vec<u8>) {
        self.0.put(out);
    }
}

impl<L: Put> Message for Words<L> {
    const KIND: u8 = 200;
}

impl<'a> Words<List<'a, &'a [u8]>> {
    /// The one in a message of this kind.
    #[inline]
    pub fn read(envelope: &Envelope<'a>) -> Result<Self, Malformed> {
        Reader(envelope.body).field().map(Self)
    }

    /// If the command is a call: its notation, whether it is `FCALL_RO`, and its arguments' words.
    #[inline]
    pub fn of_call(self) -> Option<(Notation, bool, FewWords<'a>)> {
        let mut words = self.0.flatten();
        let (notation, is_read_only) = kind_of_call(words.next()?)?;
        let mut arguments = FewWords::new();
        words
            .skip(if notation == Notation::Json { 1 } else { 2 })
            .for_each(|it| arguments.push(it));
        Some((notation, is_read_only, arguments))
    }

    /// The first argument, which mostly is a key, and whether the command is a call instead.
    #[inline]
    pub fn first_argument(self) -> (&'a [u8], bool) {
        let mut words = self.0.flatten();
        let is_call = words.next().and_then(kind_of_call).is_some();
        (words.next().unwrap_or_default(), is_call)
    }
}

#[inline(always)]
fn kind_of_call(name: &[u8]) -> Option<(Notation, bool)> {
    match name {
        _ if is(name, "fcall") => Some((Notation::Words, false)),
        _ if is(name, "fcall_ro") => Some((Notation::Words, true)),
        _ if is(name, "fcall_json") => Some((Notation::Json, false)),
        _ => None,
    }
}

/// A request that waits for its reply, or a reply that waits for earlier ones.
#[derive(Debug)]
enum ReplySlot {
    /// The reply is translated.
    Awaited(Protocol),
    /// The same, but `Done` counts what was removed.
    Removal,
    /// That of a transaction.
    Exec,
    /// That of dropping the table, which may not exist.
    Flush,
    /// It goes to the dialogue.
    Dialogue,
    /// This is the reply, unless the session has ended.
    Prepared(Box<[u8]>),
    /// This is the reply in any case.
    Fixed(Box<[u8]>),
    /// The first try at a session, which works on an open server. The client is told nothing.
    Probe,
    /// `AUTH`, or `HELLO` with credentials.
    Login(Option<Box<Hello>>),
    Answered(Box<[u8]>),
}

/// One connection.
#[derive(Debug)]
pub struct Adapter {
    parser: Parser,
    state: State,
}

/// All of an adapter but its input, from which a command borrows.
#[derive(Debug)]
struct State {
    server: ServerInfo,
    client: ClientInfo,
    requests: Outbox,
    slots: VecDeque<ReplySlot>,
    /// The call of the first slot.
    first_call: u64,
    /// The size of the replies in slots that have not been answered, and in those that have.
    prepared_bytes: usize,
    waiting_bytes: usize,
    output: Vec<u8>,
    output_sent: usize,
    session: Option<SessionId>,
    /// One that `RESET` has left. Its tenant pays for the connection until another has opened.
    left_session: Option<SessionId>,
    /// The error for a command while there is none.
    no_session: Box<str>,
    /// The last session that it has tried to open.
    last_session: SessionId,
    /// That has not been answered, and what follows depends on it.
    is_opening: bool,
    rights: Rights,
    /// No commands are read until it has ended.
    dialogue: Option<Box<Dialogue>>,
    commands_without_session: usize,
    multi: Multi,
    /// No more commands are read.
    has_ended: bool,
}

impl Adapter {
    /// A connection that has just been accepted.
    pub fn new(server: ServerInfo) -> Self {
        let mut state = State {
            server,
            client: ClientInfo::default(),
            requests: Outbox::default(),
            slots: VecDeque::new(),
            first_call: 1,
            prepared_bytes: 0,
            waiting_bytes: 0,
            output: Vec::new(),
            output_sent: 0,
            session: None,
            left_session: None,
            no_session: "NOAUTH Authentication required.".into(),
            last_session: SessionId(0),
            is_opening: false,
            rights: Rights::NONE,
            dialogue: None,
            commands_without_session: 0,
            multi: Multi::default(),
            has_ended: false,
        };
        state.open(Open { tenant: "", token: "" }, ReplySlot::Probe);
        Self { parser: Parser::default(), state }
    }

    /// Sets the reason that an unauthenticated client is given for having to authenticate.
    pub fn explain_no_session(&mut self, why: &str) {
        self.state.no_session = format!("NOAUTH {why}").into();
    }

    /// Whether it takes input now.
    #[inline]
    pub fn is_listening(&self) -> bool {
        let State { is_opening, ref dialogue, has_ended, prepared_bytes, .. } = self.state;
        !is_opening && dialogue.is_none() && !has_ended && prepared_bytes < PREPARED_BYTES_MAX
    }

    /// Room for input, while it is listening.
    pub fn spare(&mut self) -> &mut [u8] {
        self.parser.spare()
    }

    /// Takes the `len` bytes that were put into [`Adapter::spare`]. None means the input's end, after
    /// which the commands that were whole are still answered.
    pub fn handle_input(&mut self, len: usize) {
        self.parser.filled(len);
        self.state.has_ended |= len == 0;
        self.read_commands();
    }

    /// The frames for the worker.
    #[inline]
    pub fn requests(&mut self) -> &mut Outbox {
        &mut self.state.requests
    }

    /// Whether there are any.
    pub fn has_requests(&self) -> bool {
        !self.state.requests.pending().is_empty()
    }

    /// The bytes for the client.
    #[inline]
    pub fn output(&self) -> &[u8] {
        &self.state.output[self.state.output_sent..]
    }

    /// Records that the first `len` of them have left.
    pub fn sent(&mut self, len: usize) {
        let State { output, output_sent, .. } = &mut self.state;
        *output_sent += len;
        if *output_sent == output.len() {
            output.clear();
            output.shrink_to(OUTPUT_STEADY);
            *output_sent = 0;
        }
    }

    /// The memory of a command or a long transaction that is still arriving.
    pub fn unfinished_bytes(&self) -> usize {
        let transaction = Some(self.state.multi.bytes()).filter(|&it| it > IDLE_MULTI_BYTES_MAX);
        if self.is_listening() { self.parser.footprint() + transaction.unwrap_or(0) } else { 0 }
    }

    /// The size of the replies that have not left.
    pub fn unsent_bytes(&self) -> usize {
        let gathered = self.state.dialogue.as_deref().map_or(0, Dialogue::gathered_bytes);
        self.output().len() + self.state.waiting_bytes + gathered
    }

    /// The bytes of the output that have left, and take memory until the rest has.
    pub fn sent_bytes(&self) -> usize {
        self.state.output_sent
    }

    /// Whether every reply has been sent, and the connection can close.
    pub fn is_over(&self) -> bool {
        self.state.has_ended && self.state.slots.is_empty() && self.output().is_empty()
    }
}

impl State {
    #[inline(always)]
    fn route(&self, session: SessionId) -> Route {
        let call = CallId(self.first_call + self.slots.len() as u64);
        Route { session, call, step: self.client.protocol as u16 }
    }

    #[inline(always)]
    fn ask(&mut self, request: &impl Message, slot: ReplySlot) {
        self.requests.push(self.route(self.session.unwrap_or_default()), request, Hints::NONE);
        self.slots.push_back(slot);
    }

    fn close_session(&mut self) {
        if let Some(session) = self.session.take().or(self.left_session.take()) {
            self.requests.push(Route { session, ..Route::default() }, &Close {}, Hints::NONE);
        }
    }

    fn open(&mut self, open: Open<'_>, slot: ReplySlot) {
        self.last_session.0 = self.last_session.0.wrapping_add(1);
        self.requests.push(self.route(self.last_session), &open, Hints::NONE);
        self.slots.push_back(slot);
        self.is_opening = true;
    }
}
