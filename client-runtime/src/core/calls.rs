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

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use rand::RngExt;
use splinter_placement::{Policy, policy};
use splinter_sandbox::{Attempt, Step};
use splinter_txn::{KeyHasher, extend};
use splinter_wire::control::Command;
use splinter_wire::reply::{Pushback, Read, Seen};
use splinter_wire::request::{
    Backlog, Commit, DEFAULT_TIMEOUT_NS, Fetch, Finished, Invoke, Subscribe, TableKind, Trace,
    Wait, Want, patience_ns,
};
use splinter_wire::{
    CallId, ErrorKind, Hints, Items, Limit, List, Placement, Reply, Rights, Route, SessionId,
    Version,
};

use super::advice::{AdviceCache, Start};
use super::code::{Availability, CodePolicy, Extensions, NextStep};
use super::copies::Copies;
use super::explanations::Explanations;
use super::io::Io;
use super::job::{ClientLoad, Job, Jobs};
use super::output::call_output;
use super::pending::{CallStage, Encoded, Invocation, Pending, Purpose, SubmitOptions, Work};
use crate::outcome::{Bytes, Output};
use crate::requests::ControlRequest;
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
            self.explanations
                .add("the client asked for the server, since it has no code and may fetch none");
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

    /// The same for a stage in which it waits for a change.
    fn wait<T>(&mut self, pending: Box<Pending<T>>, stage: CallStage, io: &mut Io<T>) {
        self.waiting += 1;
        self.ask(pending, stage, io);
    }

    /// Takes the server's word that a call has begun to wait there.
    pub(super) fn note_waiting<T>(&mut self, id: CallId, io: &mut Io<T>) {
        let Some(mut pending) = io.operations.take(id) else { return };
        if let Work::Call(call @ Invocation { stage: CallStage::AtServer, .. }) = &mut pending.work
        {
            self.count_return(call);
            (call.stage, self.waiting) = (CallStage::WaitingAtServer, self.waiting + 1);
        }
        io.operations.keep(pending);
    }

    /// Sends the request that a call's stage waits on, if it has one and its session is open.
    #[inline]
    pub(super) fn transmit<T>(&mut self, mut pending: Box<Pending<T>>, io: &mut Io<T>) {
        if io.outbox(pending.route.session).is_some()
            && self.send_request(pending.route, pending.call(), io)
        {
            pending.note_sent(io.now_ns);
        }
        io.operations.keep(pending);
    }

    #[inline]
    fn send_request<T>(&mut self, route: Route, call: &mut Invocation, io: &mut Io<T>) -> bool {
        let (function, arguments) = call.request.split_at(call.name_len);
        let age_ns = io.now_ns.saturating_sub(call.submitted_ns);
        match &mut call.stage {
            CallStage::AtServer | CallStage::WaitingAtServer => {
                let refused = self.extensions.has_refusals()
                    && self.extensions.is_refused(route.session, call.names().0, io.now_ns);
                if refused && call.placement != Placement::Server {
                    self.explanations
                        .add("the client asked for the server, since it cannot load the code");
                }
                let may_move = policy(call.placement).is_some() && !refused;
                let placement = if may_move { call.placement } else { Placement::Server };
                let (aborts, explain) = (call.report.aborts, self.explanations.are_wanted());
                let trace = self.explanations.trace_of(route.call).is_some();
                let timeout_ns =
                    if call.timeout_ns == DEFAULT_TIMEOUT_NS { 0 } else { call.timeout_ns };
                let hints = Hints { aborts, explain, trace, age_ns, timeout_ns, ..Hints::NONE };
                let invoke = Invoke { placement, function, arguments };
                match call.purpose.as_deref() {
                    None => io.send(route, &invoke, hints),
                    Some(purpose) => send_for(purpose, route, invoke, hints, io),
                }
            }
            CallStage::Fetching(job) => {
                let (accesses, history) = (job.call.accesses(), io.history_of(route.session));
                let with_copy =
                    |(number, entry)| (number, self.copies.find(history, accesses.address(entry)));
                job.asked = accesses.wanted().map(with_copy).collect();
                let insisted = (job.lacks >= LACKS_TO_INSIST).then_some(Version(0));
                let wants = Items(job.asked.iter().map(|(number, copy)| Want {
                    address: accesses.address(&accesses.entries()[*number]),
                    kept: insisted.or(copy.as_ref().map(|it| it.get().version())),
                }));
                io.send(route, &Fetch { code: job.function.code(function), wants }, Hints::NONE);
            }
            CallStage::Committing(job) => {
                let (code, accesses) = (job.function.code(function), job.call.accesses());
                let (reads, changes) = (Items(accesses.stamps()), Items(accesses.changes()));
                let commit = Commit { code, history: job.history, reads, changes };
                io.send(route, &commit, job.spent(age_ns, call.was_woken));
            }
            CallStage::Watching(job) => {
                let longest_us = job.call.longest_us().expect("it has called `wait`");
                let end_ns = longest_us.saturating_mul(1000).min(patience_ns(call.timeout_ns));
                let wait = Wait {
                    code: job.function.code(function),
                    history: job.history,
                    left_us: end_ns.saturating_sub(age_ns).div_ceil(1000),
                    wake_at_us: job.call.wake_at_us(),
                    reads: Items(job.call.accesses().stamps()),
                };
                io.send(route, &wait, Hints::NONE);
            }
            CallStage::Queued
            | CallStage::AwaitingCode
            | CallStage::Running
            | CallStage::BackingOff => return false,
        }
        true
    }

    fn ask_for_code<T>(
        &mut self,
        session: SessionId,
        name: &str,
        command: &Command,
        io: &mut Io<T>,
    ) {
        let options = SubmitOptions { session, placement: Placement::Server, timeout: None };
        let request = Encoded::of(&ControlRequest::new(command, &[]), &mut io.scratch);
        match io.admit(options, None, Work::Code(Box::new((name.into(), request)))) {
            Some(pending) => io.transmit(pending),
            None => self.handle_code(session, name, Err(Error::unexpected_reply()), io),
        }
    }

    /// Takes the answer to a question about an extension's code.
    pub(super) fn handle_code<T>(
        &mut self,
        session: SessionId,
        name: &str,
        output: Result<Output>,
        io: &mut Io<T>,
    ) {
        match self.extensions.handle_answer(session, name, output, io.now_ns) {
            NextStep::Ask(command) => self.ask_for_code(session, name, &command, io),
            NextStep::Resume { calls, has_come } => {
                calls.into_iter().for_each(|call| self.resume_waiting(call, has_come, io))
            }
        }
    }

    /// Sends a call to the server for good.
    fn return_to_server<T>(&mut self, mut pending: Box<Pending<T>>, io: &mut Io<T>) {
        self.explanations
            .add("the client could not or may not finish it, and sent it to the server");
        pending.call().placement = Placement::Server;
        self.start_on_server(pending, io);
    }

    /// Begins a fresh attempt here, if this client may and can run the function.
    fn start_here<T>(&mut self, mut pending: Box<Pending<T>>, place: Place, io: &mut Io<T>) {
        let (Route { session, call: id, .. }, history) =
            (pending.route, io.history_of(pending.route.session));
        let call = pending.call();
        call.report.place = place;
        let rights = io.sessions.get(session).map_or(Rights::NONE, |session| session.rights);
        if !rights.allow(Rights::to_run_on_client(true)) {
            return self.return_to_server(pending, io);
        }
        let (extension, function) = call.names();
        match self.extensions.find(session, extension, io.now_ns) {
            Availability::Loaded(code) => {
                let Some(function) = code.runnable(function, rights) else {
                    return self.return_to_server(pending, io);
                };
                let now_us = self.server_epoch_us + io.now_ns / 1000;
                let attempt = Attempt { now_us, seed: io.random.random() };
                let job = self.jobs.start(id, function, call.arguments(), attempt, history);
                self.run(pending, job, io);
            }
            Availability::Refused => self.return_to_server(pending, io),
            Availability::Unknown => {
                let extension = Box::<str>::from(extension);
                call.stage = CallStage::AwaitingCode;
                io.operations.keep(pending);
                if let Some(command) = self.extensions.await_code(session, &extension, id) {
                    self.ask_for_code(session, &extension, &command, io);
                }
            }
        }
    }

    /// Goes on with a call that was waiting for its code, or for its backoff to end.
    fn resume_waiting<T>(&mut self, call: CallId, can_run_here: bool, io: &mut Io<T>) {
        let Some(mut pending) = io.operations.take(call) else { return };
        let place = pending.call().report.place;
        if can_run_here {
            self.start_here(pending, place, io)
        } else {
            self.return_to_server(pending, io)
        }
    }

    fn run<T>(&mut self, mut pending: Box<Pending<T>>, mut job: Box<Job>, io: &mut Io<T>) {
        let call = pending.call();
        if call.was_woken {
            let age_ns = io.now_ns.saturating_sub(call.submitted_ns);
            let is_near = age_ns >= patience_ns(call.timeout_ns);
            job.call.set_age_us(if is_near { u64::MAX } else { age_ns / 1000 });
        }
        if call.trace().is_some() {
            job.call.begin_trace(io.now_ns);
        }
        call.stage = CallStage::Running;
        io.operations.keep(pending);
        self.jobs.push_new(job, io.now_ns);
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

    /// Runs a call again that has waited here. A change that woke it is no conflict.
    #[cold]
    fn end_watch<T>(
        &mut self,
        mut pending: Box<Pending<T>>,
        job: Box<Job>,
        reply: Reply<'_>,
        io: &mut Io<T>,
    ) {
        self.waiting -= 1;
        if let Reply::Stale(_) = reply {
            self.extensions.forget(pending.route.session, &job.function.library);
        }
        self.jobs.recycle(job);
        let call = pending.call();
        match reply {
            Reply::Done(_) => {
                call.was_woken = true;
                let place = call.report.place;
                self.start_here(pending, place, io);
            }
            Reply::Conflict(_) | Reply::Stale(_) => self.retry(pending, io),
            reply => self.finish(pending, call_output(reply), io),
        }
    }

    /// A call is no longer at the server.
    #[inline]
    fn count_return(&mut self, call: &Invocation) {
        self.at_server -= 1;
        self.unadvised_at_server -= u64::from(call.is_unadvised());
        self.advice_cache.sent_ns -= u64::from(call.server_ns);
    }

    /// Restarts a pushed-back call on the records that the server has read for it.
    fn take_over<'a, T>(
        &mut self,
        mut pending: Box<Pending<T>>,
        pushback: Pushback<List<'a, Read<'a>>>,
        hints: Hints,
        io: &mut Io<T>,
    ) {
        let Route { session, call: id, .. } = pending.route;
        let call = pending.call();
        call.report.place = Place::PushedBack;
        let (extension, function) = call.names();
        let code = self.extensions.find_version(session, extension, pushback.hash);
        let Some(function) = code.and_then(|code| code.runnable(function, Rights::ALL)) else {
            // The read set is dropped while the code is fetched, but not its large values. They
            // are withheld from now on, and every call that waits would have to insist on its own.
            for Read { address, seen } in pushback.reads.map_while(|read| read.ok()) {
                if io.is_within(Limit::KeyBytes, address.key.len()) {
                    self.copies.observe(pushback.history, address, seen, |_| None);
                }
            }
            return self.start_here(pending, Place::PushedBack, io);
        };
        let attempt = Attempt { now_us: pushback.now_us, seed: pushback.seed };
        let mut job = self.jobs.start(id, function, call.arguments(), attempt, pushback.history);
        self.jobs.expect(&mut job, hints.compute_ns);
        // A traced call reads again, so that its trace has each read where it was made.
        let is_traced = call.trace().is_some();
        for read in pushback.reads.filter(|_| !is_traced) {
            let fits = |Read { address, .. }: &Read<'_>| {
                address.kind == TableKind::Range || io.is_within(Limit::KeyBytes, address.key.len())
            };
            let Some(Read { address, seen }) = read.ok().filter(fits) else {
                self.jobs.recycle(job);
                return self.return_to_server(pending, io);
            };
            // A record whose copy is gone is fetched when the function asks for it.
            let copy = |copies: &mut Copies| copies.find(pushback.history, address);
            if let Some(observed) = self.copies.observe(pushback.history, address, seen, copy) {
                job.call.observe_earlier(address, observed);
            }
        }
        self.run(pending, job, io);
    }

    fn supply<'a, T>(
        &mut self,
        pending: Box<Pending<T>>,
        mut job: Box<Job>,
        mut records: List<'a, Seen<'a>>,
        io: &mut Io<T>,
    ) {
        let history = io.history_of(pending.route.session);
        for (entry, copy) in std::mem::take(&mut job.asked) {
            let accesses = job.call.accesses();
            let address = accesses.address(&accesses.entries()[entry]);
            let Some(Ok(seen)) = records.next() else {
                self.jobs.recycle(job);
                return self.return_to_server(pending, io);
            };
            // The value may have come for another call since this one asked.
            let copy = copy.filter(|copy| copy.get().version() == seen.version);
            let copy = |copies: &mut Copies| copy.or_else(|| copies.find(history, address));
            if let Some(observed) = self.copies.observe(history, address, seen, copy) {
                job.call.observe_any(entry, observed);
            }
        }
        let is_lacking = job.call.accesses().wanted().next().is_some();
        // On a channel, word that a value was sent can overtake the value, so it gets one more chance,
        // and many while a long frame, which may be that value, is arriving.
        let is_arriving = io.connection.link.stream.as_ref().is_some_and(|it| it.is_set_aside());
        let step = match io.connection.has_open_channel() {
            true if is_arriving => 1,
            true => LACKS_TO_INSIST / 2,
            false => LACKS_TO_INSIST,
        };
        job.lacks = if is_lacking { job.lacks + step } else { 0 };
        if job.lacks >= LACKS_TO_INSIST + step {
            self.jobs.recycle(job);
            return self.return_to_server(pending, io);
        }
        if is_lacking {
            return self.ask(pending, CallStage::Fetching(job), io);
        }
        io.operations.keep(pending);
        self.jobs.push_begun(job, io.now_ns);
    }

    /// Whether a driver that has nothing to do is waiting for calls that it could run.
    #[inline]
    pub(super) fn expects_jobs(&self) -> bool {
        self.jobs.has_backlog() || self.advice_cache.sent_ns > 0
    }

    /// Takes back a job that has run for a slice.
    pub(super) fn handle_ran<T>(&mut self, mut job: Box<Job>, step: Step, io: &mut Io<T>) {
        self.jobs.account(&mut job, step, io.now_ns);
        if step == Step::Yielded {
            return self.jobs.push_yielded(job);
        }
        let Some(mut pending) = io.operations.take(job.id) else { return self.jobs.recycle(job) };
        let accesses = job.call.accesses();
        // The server's reads count against this limit sooner here, so the server is the judge.
        let is_too_large = !io.is_within(Limit::TransactionBytes, accesses.bytes());
        if is_too_large || step == Step::Abandoned {
            self.jobs.recycle(job);
            return self.return_to_server(pending, io);
        }
        if step == Step::Waiting {
            return self.ask(pending, CallStage::Fetching(job), io);
        }
        if step == Step::Watching {
            return self.wait(pending, CallStage::Watching(job), io);
        }
        if let Some(is_dry_run) = pending.call().trace() {
            self.explanations.last_trace = job.call.take_trace(&io.rules.clock);
            if is_dry_run {
                job.call.to_commit(true).0.drop_writes();
            }
        }
        let accesses = job.call.accesses();
        if accesses.write_count() > 0 || accesses.read_count() != 1 {
            return self.ask(pending, CallStage::Committing(job), io);
        }
        // One read, which the server served during this call, is a transaction by itself.
        let route = Route { step: pending.route.step.wrapping_add(1), ..pending.route };
        let call = pending.call();
        let age_ns = io.now_ns.saturating_sub(call.submitted_ns);
        if let Some(outbox) = io.outbox(route.session) {
            outbox.push(
                route,
                &Finished { code: job.function.code(call.function()) },
                job.spent(age_ns, call.was_woken),
            );
        }
        self.finish_here(pending, job, io);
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

    fn finish_here<T>(&mut self, pending: Box<Pending<T>>, job: Box<Job>, io: &mut Io<T>) {
        self.explanations.note_ended(job.id, &job.call);
        let output = match job.call.outcome().expect("the job has ended") {
            Ok(result) => Ok(Output::Returned(Bytes::from_slice(result))),
            Err(failure) => Err(Error::refusal(failure.clone())),
        };
        self.jobs.recycle(job);
        self.finish(pending, output, io);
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

/// Sends the request for a call that is not a plain one.
#[cold]
fn send_for<T>(purpose: &Purpose, route: Route, call: Invoke<'_>, hints: Hints, io: &mut Io<T>) {
    let Invoke { function, arguments, .. } = call;
    match *purpose {
        Purpose::Subscription(seen) => {
            io.send(route, &Subscribe { function, arguments, seen }, Hints::NONE)
        }
        Purpose::Trace { is_dry_run } => io.send(route, &Trace { call, is_dry_run }, hints),
    }
}
