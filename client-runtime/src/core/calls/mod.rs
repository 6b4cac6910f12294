//! A call's way between the server and this client. It keeps one id throughout.
//!
//! ```text
//! Queued ─▶ AtServer ─pushback─▶ (AwaitingCode) ─▶ Running ◀─▶ Fetching
//!    ▲                                               │  ▲
//!    └──── whatever cannot be finished here ◀── Committing ─conflict─▶ BackingOff
//! ```
//!
//! A call that waits for a change goes from `AtServer` to `WaitingAtServer`, or from `Running` to
//! `Watching` and back.

mod here;
mod requests;
mod waiting;

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use rand::RngExt;
use splinter_placement::{Policy, policy};
use splinter_txn::{KeyHasher, extend};
use splinter_wire::request::Backlog;
use splinter_wire::{CallId, ErrorKind, Hints, Limit, Placement, Reply, Route};

use super::advice::{AdviceCache, Start};
use super::code::{CodePolicy, Extensions};
use super::copies::Copies;
use super::explanations::Explanations;
use super::io::Io;
use super::job::{ClientLoad, Jobs};
use super::output::call_output;
use super::pending::{CallStage, Invocation, Pending, Purpose, SubmitOptions, Work};
use crate::outcome::{Bytes, Output};
use crate::{Error, Place, Report, Result};

/// After this many conflicts a call goes to the server, which can reserve keys for it.
const LOCAL_ABORTS_MAX: u64 = 4;

/// The longest wait after a first conflict. It doubles with each further one.
const BACKOFF_NS: u64 = 50_000;

/// After this many, a fetch asks for its values whether or not they have been sent before.
const LACKS_TO_INSIST: u8 = 32;

/// Two names of 64 bytes and a dot are the longest that can be installed.
const FUNCTION_NAME_BYTES_MAX: usize = 512;

/// What takes calls from one stage to the next.
pub(super) struct Calls {
    /// How many are at the server, and those that wait for room among them.
    pub(super) at_server: u64,
    queued: VecDeque<CallId>,
    /// How many wait for a change, there or here.
    pub(super) waiting: usize,
    /// How many of the former are [unadvised](Invocation::is_unadvised).
    pub(super) unadvised_at_server: u64,
    /// Those that wait after a conflict, each with the time at which it tries again.
    backoffs: BinaryHeap<Reverse<(u64, CallId)>>,
    advice_cache: AdviceCache,
    pub(super) extensions: Extensions,
    pub(super) copies: Copies,
    pub(super) jobs: Jobs,
    pub(super) explanations: Explanations,
    /// The server's time at this clock's zero.
    pub(super) server_epoch_us: u64,
}

impl Calls {
    pub(super) fn new(policy: CodePolicy, hasher: KeyHasher) -> Self {
        Self {
            at_server: 0,
            waiting: 0,
            unadvised_at_server: 0,
            queued: VecDeque::new(),
            backoffs: BinaryHeap::new(),
            advice_cache: AdviceCache::default(),
            extensions: Extensions::new(policy),
            copies: Copies::default(),
            jobs: Jobs::new(hasher),
            explanations: Explanations::default(),
            server_epoch_us: 0,
        }
    }

    /// When the next backoff ends.
    pub(super) fn wake_ns(&self) -> Option<u64> {
        self.backoffs.peek().map(|Reverse((end_ns, _))| *end_ns)
    }

    /// Submits a call.
    #[inline]
    pub(super) fn invoke<T>(
        &mut self,
        options: SubmitOptions,
        (function, arguments): (&str, &[u8]),
        purpose: Option<Box<Purpose>>,
        tag: T,
        io: &mut Io<T>,
    ) {
        if let Err(limit) = io.rules.limits.check(Limit::ArgumentBytes, arguments.len()) {
            return io.operations.refuse(Some(tag), Error::refusal(io.rules.limits.refusal(limit)));
        }
        if function.len() > FUNCTION_NAME_BYTES_MAX {
            let error = Error::new(ErrorKind::NotFound, "no function has so long a name");
            return io.operations.refuse(Some(tag), error);
        }
        let mut placement = options.placement;
        if placement != Placement::Server && !self.extensions.runs_any() {
            self.explanations.note_no_code(self.extensions.mismatch());
            placement = Placement::Server;
        }
        let (request, name_len, report) = (Bytes::new(), function.len(), Report::default());
        let is_subscription = matches!(purpose.as_deref(), Some(Purpose::Subscription(_)));
        let call = Invocation {
            purpose,
            was_woken: false,
            timeout_ns: options.timeout_ns(),
            request,
            name_len,
            placement,
            server_ns: 0,
            submitted_ns: io.now_ns,
            report,
            stage: CallStage::Queued,
        };
        let Some(mut pending) = io.admit(options, Some(tag), Work::Call(call)) else { return };
        self.explanations.note_submitted(pending.route.call);
        let request = &mut pending.call().request;
        extend(request, function.as_bytes());
        extend(request, arguments);
        match policy(placement) {
            _ if is_subscription => self.wait(pending, CallStage::WaitingAtServer, io),
            Some(policy) if !self.advice_cache.is_empty() => {
                self.start_as_advised(pending, policy, io)
            }
            None if placement == Placement::Client => {
                self.explanations.note_started(
                    pending.route.call,
                    "its placement is `client`",
                    [None; 2],
                );
                self.start_here(pending, Place::Client, io);
            }
            _ => self.start_on_server(pending, io),
        }
    }

    fn start_as_advised<T>(
        &mut self,
        mut pending: Box<Pending<T>>,
        policy: &dyn Policy,
        io: &mut Io<T>,
    ) {
        let (session, load) = (pending.route.session, self.load(io));
        let call = pending.call();
        match self.advice_cache.choose(
            policy,
            session,
            call.function(),
            load,
            io.round_trip_ns,
            io.now_ns,
        ) {
            // Calls that wait for their code are in no backlog, so nothing would stop more joining.
            Start::Here if self.extensions.is_coming(session, call.names().0) => {}
            Start::Here => {
                let why =
                    "its function is habitually in class C, and the server had the longer queue";
                let queues_ns = [self.advice_cache.server_ns(), load.backlog_ns].map(Some);
                self.explanations.note_started(pending.route.call, why, queues_ns);
                return self.start_here(pending, Place::Client, io);
            }
            Start::OnServer(server_ns) => call.server_ns = server_ns,
        }
        self.start_on_server(pending, io);
    }

    #[inline]
    fn start_on_server<T>(&mut self, mut pending: Box<Pending<T>>, io: &mut Io<T>) {
        if self.at_server < io.rules.limits[Limit::CallsInFlight] && self.queued.is_empty() {
            return self.send_invoke(pending, io);
        }
        pending.call().stage = CallStage::Queued;
        self.queued.push_back(pending.route.call);
        io.operations.keep(pending);
    }

    /// Sends the calls for which the server's window now has room.
    pub(super) fn send_queued<T>(&mut self, io: &mut Io<T>) {
        while self.at_server < io.rules.limits[Limit::CallsInFlight] {
            let Some(call) = self.queued.pop_front() else { break };
            if let Some(pending) = io.operations.take(call) {
                self.send_invoke(pending, io);
            }
        }
    }

    #[inline]
    fn send_invoke<T>(&mut self, mut pending: Box<Pending<T>>, io: &mut Io<T>) {
        let call = pending.call();
        call.report.place = Place::Server;
        self.at_server += 1;
        self.unadvised_at_server += u64::from(call.is_unadvised());
        self.advice_cache.sent_ns += u64::from(call.server_ns);
        self.ask(pending, CallStage::AtServer, io);
    }

    /// Takes a call to a stage in which it waits for the server.
    #[inline]
    fn ask<T>(&mut self, mut pending: Box<Pending<T>>, stage: CallStage, io: &mut Io<T>) {
        (pending.route.step, pending.sends) = (pending.route.step.wrapping_add(1), 0);
        pending.call().stage = stage;
        self.transmit(pending, io);
    }

    /// Sends a call to the server for good.
    fn return_to_server<T>(&mut self, mut pending: Box<Pending<T>>, io: &mut Io<T>) {
        self.explanations
            .add("the client could not or may not finish it, and sent it to the server");
        pending.call().placement = Placement::Server;
        self.start_on_server(pending, io);
    }

    #[inline(always)]
    pub(super) fn handle_reply<T>(
        &mut self,
        mut pending: Box<Pending<T>>,
        reply: Reply<'_>,
        hints: Hints,
        io: &mut Io<T>,
    ) {
        let session = pending.route.session;
        let call = pending.call();
        call.report.aborts = call.report.aborts.max(hints.aborts);
        match (std::mem::replace(&mut call.stage, CallStage::Running), reply) {
            (stage @ (CallStage::AtServer | CallStage::WaitingAtServer), reply) => {
                match stage {
                    CallStage::AtServer => self.count_return(call),
                    _ => self.waiting -= 1,
                }
                if let Some(advice) = hints.advice {
                    self.advice_cache.take(session, call.function(), advice, io.now_ns);
                }
                match reply {
                    Reply::Pushback(pushback) => self.take_over(pending, pushback, hints, io),
                    reply => self.finish(pending, call_output(reply), io),
                }
            }
            (CallStage::Watching(job), reply) => self.end_watch(pending, job, reply, io),
            (CallStage::Fetching(job), Reply::Fetched(fetched)) => {
                self.supply(pending, job, fetched.records, io)
            }
            (CallStage::Committing(job), Reply::Done(_)) => self.finish_here(pending, job, io),
            (CallStage::Fetching(job) | CallStage::Committing(job), Reply::Stale(_)) => {
                self.extensions.forget(pending.route.session, &job.function.library);
                self.jobs.recycle(job);
                self.retry(pending, io);
            }
            (CallStage::Committing(job), Reply::Conflict(_)) => {
                self.explanations.add("its attempt on the client ended in a conflict");
                self.advice_cache.note_conflict(session, call.function());
                self.jobs.recycle(job);
                self.retry(pending, io);
            }
            (CallStage::Committing(job), reply) => {
                self.jobs.recycle(job);
                self.finish(pending, call_output(reply), io);
            }
            (CallStage::Fetching(job), _) => {
                self.jobs.recycle(job);
                self.return_to_server(pending, io);
            }
            // Nothing was asked in the other stages.
            (stage, _) => {
                pending.call().stage = stage;
                io.operations.keep(pending);
            }
        }
    }

    /// A call is no longer at the server.
    #[inline]
    fn count_return(&mut self, call: &Invocation) {
        self.at_server -= 1;
        self.unadvised_at_server -= u64::from(call.is_unadvised());
        self.advice_cache.sent_ns -= u64::from(call.server_ns);
    }

    /// Whether a driver that has nothing to do is waiting for calls that it could run.
    #[inline]
    pub(super) fn expects_jobs(&self) -> bool {
        self.jobs.has_backlog() || self.advice_cache.sent_ns > 0
    }

    /// Tries again after an attempt here came to nothing.
    fn retry<T>(&mut self, mut pending: Box<Pending<T>>, io: &mut Io<T>) {
        let id = pending.route.call;
        let call = pending.call();
        call.report.aborts += 1;
        if call.report.aborts >= LOCAL_ABORTS_MAX {
            return self.return_to_server(pending, io);
        }
        if call.placement != Placement::Client {
            return self.start_on_server(pending, io);
        }
        let wait_ns = io.random.random_range(0..BACKOFF_NS << (call.report.aborts - 1));
        call.stage = CallStage::BackingOff;
        self.backoffs.push(Reverse((io.now_ns + wait_ns, id)));
        io.operations.keep(pending);
    }

    pub(super) fn end_backoffs<T>(&mut self, io: &mut Io<T>) {
        while let Some(&Reverse((end_ns, call))) = self.backoffs.peek()
            && end_ns <= io.now_ns
        {
            self.backoffs.pop();
            self.resume_waiting(call, true, io);
        }
    }

    #[inline(always)]
    fn finish<T>(&mut self, mut pending: Box<Pending<T>>, output: Result<Output>, io: &mut Io<T>) {
        let report = pending.call().report;
        io.operations.finish(pending, report, output);
    }

    /// Ends a call in whatever stage it is.
    pub(super) fn end_call<T>(
        &mut self,
        tag: Option<T>,
        call: Invocation,
        output: Result<Output>,
        io: &mut Io<T>,
    ) {
        match call.stage {
            CallStage::AtServer => self.count_return(&call),
            CallStage::WaitingAtServer => self.waiting -= 1,
            CallStage::Watching(job) => {
                self.waiting -= 1;
                self.jobs.recycle(job);
            }
            CallStage::Fetching(job) | CallStage::Committing(job) => self.jobs.recycle(job),
            _ => {}
        }
        io.operations.complete(tag, call.report, output);
    }

    /// Tells the server how busy this client is, if that has changed.
    pub(super) fn report_backlog<T>(&mut self, io: &mut Io<T>) {
        let (load, round_trip_ns) = (self.load(io), io.round_trip_ns);
        if round_trip_ns != u64::MAX
            && let Some(outbox) = io.connection.trusted_outbox()
            && let Some(received_ns) = self.jobs.news(load, round_trip_ns)
        {
            let backlog = Backlog { backlog_ns: load.backlog_ns, received_ns, round_trip_ns };
            let route = Route { call: self.jobs.next_report(), ..Route::default() };
            let hints = Hints { slowness_percent: load.slowness_percent, ..Hints::NONE };
            outbox.push(route, &backlog, hints);
        }
    }

    #[inline]
    fn load<T>(&self, io: &Io<T>) -> ClientLoad {
        self.jobs.load(self.extensions.threads(), io.now_ns)
    }
}
