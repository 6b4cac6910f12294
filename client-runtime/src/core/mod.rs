//! The client's core: its connection, sessions and operations, as a step machine.
//!
//! It has no thread and never waits. A driver dials for it, tells it when its link is ready, calls
//! `receive` and `flush`, runs the jobs that it hands out, and takes its completions.

mod acks;
mod advice;
mod calls;
mod channel;
mod code;
mod connection;
mod copies;
mod job;
mod pace;
mod pending;
mod replies;
mod rest;
mod roaming;
mod sessions;

use std::collections::VecDeque;
use std::time::Duration;

use hashbrown::HashMap;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use splinter_net::{Link, Stream};
use splinter_sandbox::Rules;
use splinter_txn::{Clock, KeyHasher};
use splinter_wire::{CallId, ErrorKind, Limits, Placement, Route, SessionId};

use self::acks::Acks;
use self::advice::AdviceCache;
pub(crate) use self::channel::DatagramPort;
pub(crate) use self::code::CodePolicy;
use self::code::Extensions;
use self::connection::Connection;
use self::copies::Copies;
pub(crate) use self::job::Job;
use self::job::Jobs;
use self::pending::{Encoded, Pending, Work};
use self::roaming::Roaming;
use self::sessions::Sessions;
use crate::outcome::{Bytes, Output};
use crate::requests::Plain;
use crate::{Completion, Error, Report, Result};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);

/// Callers wait for their own operations, so these are reached only by dropping futures or by
/// submitting without polling.
const PENDING_MAX: usize = 1 << 20;
const WAITING_BYTES_MAX: usize = 1 << 30;

const SPARE_MAX: usize = 4096;

/// Looking for expired operations visits them all, so it is done no more often than this.
const EXPIRY_INTERVAL_NS: u64 = 1_000_000;

/// The session, placement and timeout with which an operation is submitted.
#[derive(Clone, Copy, Debug)]
pub(crate) struct SubmitOptions {
    pub(crate) session: SessionId,
    pub(crate) placement: Placement,
    pub(crate) timeout: Option<Duration>,
}

/// One connection. `T` is what a driver tags each operation with.
pub(crate) struct Core<T> {
    connection: Connection,
    can_dial: bool,
    roaming: Roaming,
    datagram_port: Option<DatagramPort>,
    rules: Rules,
    random: SmallRng,
    now_ns: u64,
    /// Why nothing more can be sent.
    broken: Option<Error>,
    sessions: Sessions,
    pending: HashMap<CallId, Box<Pending<T>>>,
    /// The places of operations that have ended. An operation is too large to move at each step.
    spare: Vec<Box<Pending<T>>>,
    /// The size of the plain operations among them.
    request_bytes: usize,
    scratch: Vec<u8>,
    last_call: CallId,
    acks: Acks,
    completions: VecDeque<Completion<T>>,
    /// No deadline and no end of a backoff comes before these.
    expiry_ns: u64,
    backoffs: std::collections::BinaryHeap<std::cmp::Reverse<(u64, CallId)>>,
    /// Calls at the server, and those that wait for room among them.
    at_server: u64,
    queued: VecDeque<CallId>,
    extensions: Extensions,
    copies: Copies,
    jobs: Jobs,
    advice_cache: AdviceCache,
    /// Why calls ran where they did, while somebody wants to know.
    pub(crate) explanations: Option<Vec<String>>,
    /// The server's time at this clock's zero.
    server_epoch_us: u64,
    round_trip_ns: u64,
}

impl<T> Core<T> {
    /// Gives it the addresses to try while the first is down.
    pub(crate) fn set_other_addresses(&mut self, others: Vec<Box<str>>) {
        self.roaming.others = others;
    }

    /// A core on its first link. With `can_dial`, the driver replaces a link that is lost.
    pub(crate) fn new(
        (link, can_dial, datagram_port): (Box<dyn Link>, bool, Option<DatagramPort>),
        policy: CodePolicy,
        clock: Clock,
        seed: u64,
    ) -> Self {
        let (mut random, limits) = (SmallRng::seed_from_u64(seed), Limits::default());
        let mut core = Self {
            connection: Connection::default(),
            can_dial,
            roaming: Roaming::default(),
            datagram_port,
            now_ns: clock.now_ns(),
            rules: Rules { limits, clock, patience_ns: u64::MAX, is_background: false },
            jobs: Jobs::new(KeyHasher::new(random.random())),
            random,
            broken: None,
            sessions: Sessions::default(),
            pending: HashMap::new(),
            spare: Vec::new(),
            request_bytes: 0,
            scratch: Vec::new(),
            last_call: CallId(0),
            acks: Acks::new(),
            completions: VecDeque::new(),
            expiry_ns: u64::MAX,
            backoffs: Default::default(),
            at_server: 0,
            queued: VecDeque::new(),
            extensions: Extensions::new(policy),
            copies: Copies::default(),
            advice_cache: AdviceCache::default(),
            explanations: None,
            server_epoch_us: 0,
            round_trip_ns: u64::MAX,
        };
        core.handle_dialed(Ok(link));
        core
    }

    /// Reads the clock. Operations count their time from the last reading.
    pub(crate) fn tick(&mut self) -> u64 {
        self.now_ns = self.rules.clock.now_ns();
        self.now_ns
    }

    /// Takes a reading of the clock that the driver has made.
    #[inline]
    pub(crate) fn set_time(&mut self, now_ns: u64) {
        self.now_ns = now_ns;
    }

    /// Notes a step of a call's way, if somebody wants to know.
    #[inline]
    fn explain(&mut self, step: &str) {
        const STEPS_MAX: usize = 64;
        if let Some(steps) = self.explanations.as_mut().filter(|steps| steps.len() < STEPS_MAX) {
            steps.push(step.into());
        }
    }

    /// The terms on which jobs run. They change only with a new link.
    pub(crate) fn rules(&self) -> &Rules {
        &self.rules
    }

    pub(crate) fn in_flight(&self) -> usize {
        self.pending.len()
    }

    /// The id that the last operation to be admitted was given.
    pub(crate) fn last_call(&self) -> CallId {
        self.last_call
    }

    /// Submits a plain operation.
    #[inline]
    pub(crate) fn request<M: Plain>(&mut self, options: SubmitOptions, message: &M, tag: T) {
        if let Err(limit) = message.check(&self.rules.limits) {
            return self.refuse(Some(tag), Error::refusal(self.rules.limits.refusal(limit)));
        }
        let work = Work::Plain(Encoded { kind: M::KIND, body: Bytes::new() }, message.effect());
        let Some(mut pending) = self.admit(options, Some(tag), work) else { return };
        if let Work::Plain(request, _) = &mut pending.work {
            request.encode(message, &mut self.scratch);
            self.request_bytes += request.body.len();
        }
        self.transmit(pending);
    }

    /// Sends the request that an operation waits on, if its session is open, and keeps it.
    #[inline]
    fn transmit(&mut self, mut pending: Box<Pending<T>>) {
        let route = pending.route;
        if let Some(outbox) = self.connection.outbox()
            && self.sessions.ensure_open(route.session, outbox)
        {
            let mut send = |Encoded { kind, body }: &Encoded| {
                outbox.push_with(route, *kind, |out| out.extend_from_slice(body));
                true
            };
            let is_sent = match &mut pending.work {
                Work::Plain(request, _) => send(request),
                Work::Code(code) => send(&code.1),
                Work::Call(call) => self.send_step(route, call),
                Work::Open => false,
            };
            (pending.sends, pending.sent_ns) =
                (pending.sends.saturating_add(is_sent.into()), self.now_ns);
        }
        self.keep(pending);
    }

    /// Gives an operation its id and its deadline, or ends it at once.
    #[inline(always)]
    fn admit(
        &mut self,
        options: SubmitOptions,
        tag: Option<T>,
        work: Work,
    ) -> Option<Box<Pending<T>>> {
        if let Some(error) = &self.broken {
            self.refuse(tag, error.clone());
            return None;
        }
        let unsent_bytes = self.connection.stream.as_ref().map_or(0, Stream::unsent_bytes);
        if self.pending.len() >= PENDING_MAX
            || unsent_bytes.max(self.request_bytes) > WAITING_BYTES_MAX
        {
            self.refuse(tag, Error::new(ErrorKind::Overloaded, "too much is waiting to be sent"));
            return None;
        }
        if self.pending.is_empty() {
            self.connection.expect_life(self.now_ns);
        }
        self.last_call.0 += 1;
        let timeout_ns = options.timeout.unwrap_or(DEFAULT_TIMEOUT).as_nanos();
        let deadline_ns = self.now_ns.saturating_add(timeout_ns.try_into().unwrap_or(u64::MAX));
        self.expiry_ns = self.expiry_ns.min(deadline_ns);
        let route = Route { session: options.session, call: self.last_call, step: 0 };
        let mut place = self.spare.pop().unwrap_or_default();
        *place = Pending { tag, route, sends: 0, sent_ns: self.now_ns, deadline_ns, work };
        Some(place)
    }

    /// Ends an operation that has been answered.
    #[inline(always)]
    fn conclude(&mut self, mut pending: Box<Pending<T>>, report: Report, output: Result<Output>) {
        self.complete(pending.tag.take(), report, output);
        if self.spare.len() < SPARE_MAX {
            pending.work = Work::Open;
            self.spare.push(pending);
        }
    }

    #[inline]
    fn keep(&mut self, pending: Box<Pending<T>>) {
        self.pending.insert(pending.route.call, pending);
    }

    /// Ends an operation that was never sent.
    pub(crate) fn refuse(&mut self, tag: Option<T>, error: Error) {
        self.complete(tag, Report::default(), Err(error));
    }

    #[inline(always)]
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

    /// When `handle_time` next has something to do.
    pub(crate) fn wake_ns(&self) -> u64 {
        let backoff_ns = self.backoffs.peek().map_or(u64::MAX, |soonest| soonest.0.0);
        backoff_ns.min(self.expiry_ns).min(self.connection_wake_ns())
    }

    /// How long a driver may sleep.
    pub(crate) fn time_to_wake(&self) -> Option<Duration> {
        let wake_ns = self.wake_ns();
        (wake_ns != u64::MAX).then(|| Duration::from_nanos(wake_ns.saturating_sub(self.now_ns)))
    }

    /// Ends operations that are out of time, and retries calls whose backoff is over.
    pub(crate) fn handle_time(&mut self) {
        self.end_backoffs();
        self.check_life();
        if self.now_ns < self.expiry_ns {
            return;
        }
        let now_ns = self.now_ns;
        let error = match self.connection.trusted_by {
            Some(_) => Error::new(ErrorKind::Timeout, "no answer came in the time allowed"),
            None if self.connection.is_renewable => {
                let message = format!("{}; the time allowed ran out", self.connection.cause);
                Error::new(ErrorKind::Unreachable, message)
            }
            None => Error::new(
                ErrorKind::Unreachable,
                "the other end does not answer as a Splinter server",
            ),
        };
        self.give_up(&error, |pending| pending.deadline_ns <= now_ns);
        let soonest_ns = self.pending.values().map(|pending| pending.deadline_ns).min();
        self.expiry_ns = soonest_ns.unwrap_or(u64::MAX).max(now_ns + EXPIRY_INTERVAL_NS);
    }

    /// Ends an operation, unless it has ended. The server drops it if it has not yet taken effect.
    pub(crate) fn cancel(&mut self, call: CallId) {
        if let Some(pending) = self.pending.remove(&call) {
            self.fail(*pending, &Error::new(ErrorKind::Cancelled, "the operation was cancelled"));
        }
    }

    /// The operations whose tags `pick` picks, oldest first.
    pub(crate) fn find(&self, pick: impl Fn(&T) -> bool) -> Vec<CallId> {
        let picked =
            self.pending.values().filter(|pending| pending.tag.as_ref().is_some_and(&pick));
        let mut calls: Vec<_> = picked.map(|pending| pending.route.call).collect();
        calls.sort_unstable();
        calls
    }

    /// Takes out the operations that `pick` picks, oldest first.
    fn extract(
        &mut self,
        pick: impl Fn(&Pending<T>) -> bool,
    ) -> std::vec::IntoIter<Box<Pending<T>>> {
        let mut picked: Vec<_> =
            self.pending.extract_if(|_, it| pick(it)).map(|(_, it)| it).collect();
        // The map's order is random, and a seeded run must be repeatable.
        picked.sort_unstable_by_key(|pending| pending.route.call);
        picked.into_iter()
    }

    fn give_up(&mut self, error: &Error, pick: impl Fn(&Pending<T>) -> bool) {
        self.extract(pick).for_each(|pending| self.fail(*pending, error));
    }

    /// Ends an operation that has had no answer.
    fn fail(&mut self, pending: Pending<T>, error: &Error) {
        let error =
            if pending.may_have_taken_effect() { error.hiding_outcome() } else { error.clone() };
        let Pending { tag, route, work, .. } = pending;
        self.acks.note_given_up(route.call);
        match work {
            Work::Call(call) => self.end_call(tag, call, Err(error)),
            Work::Code(code) => self.code_arrived(route.session, &code.0, Err(error)),
            Work::Plain(request, _) => {
                self.request_bytes -= request.body.len();
                self.refuse(tag, error);
            }
            Work::Open => {
                self.close(route.session);
                self.refuse(tag, error);
            }
        }
    }
}
