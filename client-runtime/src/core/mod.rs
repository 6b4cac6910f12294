//! The client's core: one connection's sessions and operations, as a step machine.
//!
//! It has no thread and never waits. A driver tells it when its link is ready, calls `receive`
//! and `flush`, runs the jobs that it hands out, and takes its completions.

mod calls;
mod code;
mod job;
mod replies;

use std::collections::VecDeque;
use std::time::Duration;

use hashbrown::HashMap;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use splinter_net::{Link, Readiness, Stream};
use splinter_sandbox::{ABIS, Clock, KeyHasher, Rules, TARGET};
use splinter_wire::request::{Close, Hello, MAGIC, Open};
use splinter_wire::{
    CallId, ErrorKind, Hints, HistoryId, Limits, PROTOCOL, Placement, Rights, Route, SessionId,
};

use self::calls::{Invocation, Stage};
pub(crate) use self::code::CodePolicy;
use self::code::Extensions;
pub(crate) use self::job::Job;
use self::job::Jobs;
use crate::builder::CONNECT_TIMEOUT;
use crate::outcome::Output;
use crate::requests::Plain;
use crate::{Completion, Error, Report, Result};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);

/// Callers wait for their own operations, so these are reached only by dropping futures or by
/// submitting without polling.
const PENDING_MAX: usize = 1 << 20;
const UNSENT_BYTES_MAX: usize = 1 << 30;

/// Looking for expired operations visits them all, so it is done no more often than this.
const EXPIRY_INTERVAL_NS: u64 = 1_000_000;

/// The session, placement and timeout with which an operation is submitted.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Terms {
    pub(crate) session: SessionId,
    pub(crate) placement: Placement,
    pub(crate) timeout: Option<Duration>,
}

struct Session {
    history: HistoryId,
    rights: Rights,
}

/// An operation that has not ended.
struct Pending<T> {
    /// The core's own requests have no tag.
    tag: Option<T>,
    route: Route,
    sent_ns: u64,
    deadline_ns: u64,
    work: Work,
}

enum Work {
    Open,
    Plain {
        writes: bool,
    },
    /// Finding or fetching the code of the extension with this name.
    Code(Box<str>),
    Call(Invocation),
}

impl Work {
    fn may_have_taken_effect(&self) -> bool {
        match self {
            Self::Plain { writes } => *writes,
            Self::Call(call) => match &call.stage {
                Stage::AtServer => true,
                Stage::Committing(job) => job.call.accesses().write_count() > 0,
                _ => false,
            },
            Self::Open | Self::Code(_) => false,
        }
    }
}

/// One connection. `T` is what a driver tags each operation with.
pub(crate) struct Core<T> {
    stream: Stream,
    rules: Rules,
    random: SmallRng,
    now_ns: u64,
    /// Why nothing more can be sent.
    broken: Option<Error>,
    is_welcome: bool,
    sessions: HashMap<SessionId, Session>,
    last_session: SessionId,
    pending: HashMap<CallId, Pending<T>>,
    last_call: CallId,
    completions: VecDeque<Completion<T>>,
    /// No deadline and no end of a backoff comes before these.
    expiry_ns: u64,
    backoffs: std::collections::BinaryHeap<std::cmp::Reverse<(u64, CallId)>>,
    /// Calls at the server, and those that wait for room among them.
    at_server: u64,
    queued: VecDeque<CallId>,
    extensions: Extensions,
    jobs: Jobs,
    /// The server's time at this clock's zero.
    server_epoch_us: u64,
    round_trip_ns: u64,
}

impl<T> Core<T> {
    pub(crate) fn new(link: Box<dyn Link>, policy: CodePolicy, clock: Clock, seed: u64) -> Self {
        let mut random = SmallRng::seed_from_u64(seed);
        let limits = Limits::default();
        let mut stream = Stream::new(link, limits.frame_bytes());
        let hello = Hello {
            magic: MAGIC,
            oldest: PROTOCOL,
            newest: PROTOCOL,
            capabilities: 0,
            abis: ABIS,
            target: TARGET,
        };
        stream.outbox.push(Route::default(), &hello, Hints::NONE);
        Self {
            stream,
            now_ns: clock.now_ns(),
            rules: Rules { limits, clock, patience_ns: u64::MAX, is_background: false },
            jobs: Jobs::new(KeyHasher::new(random.random())),
            random,
            broken: None,
            is_welcome: false,
            sessions: HashMap::new(),
            last_session: SessionId(0),
            pending: HashMap::new(),
            last_call: CallId(0),
            completions: VecDeque::new(),
            expiry_ns: u64::MAX,
            backoffs: Default::default(),
            at_server: 0,
            queued: VecDeque::new(),
            extensions: Extensions::new(policy),
            server_epoch_us: 0,
            round_trip_ns: u64::MAX,
        }
    }

    /// Reads the clock. Operations count their time from the last reading.
    pub(crate) fn tick(&mut self) -> u64 {
        self.now_ns = self.rules.clock.now_ns();
        self.now_ns
    }

    /// The terms on which this connection's jobs run. They are final once a session is open.
    pub(crate) fn rules(&self) -> &Rules {
        &self.rules
    }

    pub(crate) fn in_flight(&self) -> usize {
        self.pending.len()
    }

    /// Opens a session, which completes with its id.
    pub(crate) fn open(&mut self, tenant: &str, token: &str, tag: T) {
        self.last_session.0 += 1;
        let (session, timeout) = (self.last_session, Some(CONNECT_TIMEOUT));
        let terms = Terms { session, placement: Placement::Server, timeout };
        if tenant.len() + token.len() > 1024 {
            let error =
                Error::new(ErrorKind::Invalid, "the tenant's name or the token is too long");
            return self.refuse(Some(tag), error);
        }
        if let Some(pending) = self.admit(terms, Some(tag), Work::Open) {
            self.stream.outbox.push(pending.route, &Open { tenant, token }, Hints::NONE);
            self.keep(pending);
        }
    }

    pub(crate) fn close(&mut self, session: SessionId) {
        self.sessions.remove(&session);
        self.extensions.forget_session(session);
        if self.broken.is_none() {
            self.stream.outbox.push(Route { session, ..Route::default() }, &Close {}, Hints::NONE);
        }
    }

    /// Submits a plain operation.
    #[inline]
    pub(crate) fn request<M: Plain>(&mut self, terms: Terms, message: &M, tag: T) {
        if let Err(limit) = message.check(&self.rules.limits) {
            return self.refuse(Some(tag), Error::refusal(self.rules.limits.refusal(limit)));
        }
        if let Some(pending) = self.admit(terms, Some(tag), Work::Plain { writes: M::WRITES }) {
            self.stream.outbox.push(pending.route, message, Hints::NONE);
            self.keep(pending);
        }
    }

    /// Gives an operation its id and its deadline, or ends it at once.
    #[inline]
    fn admit(&mut self, terms: Terms, tag: Option<T>, work: Work) -> Option<Pending<T>> {
        if let Some(error) = self.broken.clone() {
            self.refuse(tag, error);
            return None;
        }
        if self.pending.len() >= PENDING_MAX
            || self.stream.outbox.pending().len() > UNSENT_BYTES_MAX
        {
            self.refuse(tag, Error::new(ErrorKind::Overloaded, "too much is waiting to be sent"));
            return None;
        }
        self.last_call.0 += 1;
        let timeout_ns = terms.timeout.unwrap_or(DEFAULT_TIMEOUT).as_nanos();
        let deadline_ns = self.now_ns.saturating_add(timeout_ns.try_into().unwrap_or(u64::MAX));
        self.expiry_ns = self.expiry_ns.min(deadline_ns);
        let route = Route { session: terms.session, call: self.last_call, step: 0 };
        Some(Pending { tag, route, sent_ns: self.now_ns, deadline_ns, work })
    }

    #[inline]
    fn keep(&mut self, pending: Pending<T>) {
        self.pending.insert(pending.route.call, pending);
    }

    /// Ends an operation that was never sent.
    pub(crate) fn refuse(&mut self, tag: Option<T>, error: Error) {
        self.complete(tag, Report::default(), Err(error));
    }

    #[inline]
    fn complete(&mut self, tag: Option<T>, report: Report, output: Result<Output>) {
        if let Some(tag) = tag {
            self.completions.push_back(Completion { tag, report, output });
        }
    }

    #[inline]
    pub(crate) fn poll_completion(&mut self) -> Option<Completion<T>> {
        self.completions.pop_front()
    }

    pub(crate) fn has_completions(&self) -> bool {
        !self.completions.is_empty()
    }

    pub(crate) fn handle_readiness(&mut self, readiness: Readiness) {
        self.stream.handle(readiness);
    }

    /// Whether `receive` may have more to read without the carrier saying so.
    pub(crate) fn is_readable(&self) -> bool {
        self.broken.is_none() && self.stream.is_readable()
    }

    /// When `handle_time` next has something to do.
    pub(crate) fn wake_ns(&self) -> u64 {
        self.backoffs.peek().map_or(u64::MAX, |soonest| soonest.0.0).min(self.expiry_ns)
    }

    /// How long a driver may sleep.
    pub(crate) fn time_to_wake(&self) -> Option<Duration> {
        let wake_ns = self.wake_ns();
        (wake_ns != u64::MAX).then(|| Duration::from_nanos(wake_ns.saturating_sub(self.now_ns)))
    }

    /// Ends operations that are out of time, and retries calls whose backoff is over.
    pub(crate) fn handle_time(&mut self) {
        self.end_backoffs();
        if self.now_ns < self.expiry_ns {
            return;
        }
        let now_ns = self.now_ns;
        let expired = self.pending.extract_if(|_, pending| pending.deadline_ns <= now_ns).collect();
        let soonest_ns = self.pending.values().map(|pending| pending.deadline_ns).min();
        self.expiry_ns = soonest_ns.unwrap_or(u64::MAX).max(now_ns + EXPIRY_INTERVAL_NS);
        self.give_up(
            expired,
            &Error::new(ErrorKind::Timeout, "no answer came in the time allowed"),
        );
    }

    /// Sends what is waiting, as far as the link takes it.
    pub(crate) fn flush(&mut self) {
        if self.broken.is_some() {
            return;
        }
        self.send_queued();
        if self.stream.has_unsent() {
            self.report_backlog();
            if let Err(error) = self.stream.flush() {
                self.read_last_words();
                if self.broken.is_none() {
                    self.lose_connection(error);
                }
            }
        }
    }

    /// Reads what the server sent before it closed, which may be answers, or its reason.
    fn read_last_words(&mut self) {
        self.stream.handle(Readiness { readable: true, writable: false, ending: true });
        while self.is_readable() {
            self.receive();
        }
    }

    fn lose_connection(&mut self, cause: impl std::fmt::Display) {
        if !self.is_welcome {
            let message = format!(
                "no Splinter server answered: {cause}. Check the address, and that both ends use TLS or neither"
            );
            return self.break_off(&Error::new(ErrorKind::Unreachable, message));
        }
        let message = format!("the connection to the server was lost: {cause}");
        self.break_off(&Error::new(ErrorKind::Disconnected, message));
    }

    /// Ends every operation, and refuses later ones.
    pub(crate) fn break_off(&mut self, error: &Error) {
        self.broken = Some(error.clone());
        let all = self.pending.drain().collect();
        self.give_up(all, error);
    }

    fn give_up(&mut self, mut operations: Vec<(CallId, Pending<T>)>, error: &Error) {
        // The map's order is random, and a seeded run must be repeatable.
        operations.sort_unstable_by_key(|(call, _)| *call);
        for (_, Pending { tag, route, work, .. }) in operations {
            let error = error.clone().with_outcome_unknown(work.may_have_taken_effect());
            match work {
                Work::Call(call) => self.end_call(tag, call, Err(error)),
                Work::Code(name) => self.code_arrived(route.session, &name, Err(error)),
                Work::Open if !self.is_welcome && error.kind() == ErrorKind::Timeout => {
                    let message = "the other end does not answer as a Splinter server";
                    self.refuse(tag, Error::new(ErrorKind::Unreachable, message));
                }
                Work::Open | Work::Plain { .. } => self.refuse(tag, error),
            }
        }
    }
}
