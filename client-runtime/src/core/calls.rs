//! A call's way between the server and this client. It keeps one id throughout.
//!
//! ```text
//! Queued ─▶ AtServer ─pushback─▶ (AwaitingCode) ─▶ Running ◀─▶ Fetching
//!    ▲                                               │  ▲
//!    └──── whatever cannot be finished here ◀── Committing ─conflict─▶ BackingOff
//! ```

use std::cmp::Reverse;

use rand::RngExt;
use splinter_placement::{Policy, policy};
use splinter_sandbox::{Attempt, Step};
use splinter_txn::extend;
use splinter_wire::channel::Channel;
use splinter_wire::reply::{Pushback, Read, Seen};
use splinter_wire::request::{Backlog, Commit, Fetch, Finished, Invoke, Want};
use splinter_wire::{
    CallId, ErrorKind, Hints, HistoryId, Items, Limit, List, Message, Placement, Reply, Rights,
    Route, Version,
};

use super::advice::Start;
use super::code::Availability;
use super::copies::Copies;
use super::job::Burden;
use super::{Core, Job, Pending, SubmitOptions, Work};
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

pub(super) enum CallStage {
    Queued,
    AtServer,
    AwaitingCode,
    /// Its job is in the ready queue, or with a driver.
    Running,
    Fetching(Box<Job>),
    Committing(Box<Job>),
    BackingOff,
}

pub(super) struct Invocation {
    /// The function's name, then the encoded arguments.
    request: Bytes,
    name_len: usize,
    placement: Placement,
    /// The time that it is expected to take at the server, if there is advice on that.
    server_ns: u32,
    submitted_ns: u64,
    report: Report,
    pub(super) stage: CallStage,
}

impl Invocation {
    fn function(&self) -> &[u8] {
        &self.request[..self.name_len]
    }

    fn arguments(&self) -> &[u8] {
        &self.request[self.name_len..]
    }

    /// The names of the extension and of the function within it.
    fn names(&self) -> (&str, &str) {
        let name = std::str::from_utf8(self.function()).expect("it was submitted as text");
        name.split_once('.').unwrap_or((name, ""))
    }
}

impl<T> Pending<T> {
    fn call(&mut self) -> &mut Invocation {
        match &mut self.work {
            Work::Call(call) => call,
            _ => unreachable!("only calls are placed"),
        }
    }
}

impl<T> Core<T> {
    /// Submits a call.
    #[inline]
    pub(crate) fn invoke(
        &mut self,
        options: SubmitOptions,
        function: &str,
        arguments: &[u8],
        tag: T,
    ) {
        if let Err(limit) = self.rules.limits.check(Limit::ArgumentBytes, arguments.len()) {
            return self.refuse(Some(tag), Error::refusal(self.rules.limits.refusal(limit)));
        }
        if function.len() > FUNCTION_NAME_BYTES_MAX {
            let error = Error::new(ErrorKind::NotFound, "no function has so long a name");
            return self.refuse(Some(tag), error);
        }
        let mut placement = options.placement;
        if placement != Placement::Server && !self.extensions.runs_any() {
            self.explain(
                "the client asked for the server, since it has no code and may fetch none",
            );
            placement = Placement::Server;
        }
        let (request, name_len, report) = (Bytes::new(), function.len(), Report::default());
        let call = Invocation {
            request,
            name_len,
            placement,
            server_ns: 0,
            submitted_ns: self.now_ns,
            report,
            stage: CallStage::Queued,
        };
        let Some(mut pending) = self.admit(options, Some(tag), Work::Call(call)) else { return };
        let request = &mut pending.call().request;
        extend(request, function.as_bytes());
        extend(request, arguments);
        match policy(placement) {
            Some(policy) if !self.advice_cache.is_empty() => self.start_as_advised(pending, policy),
            None if placement == Placement::Client => {
                self.explain("the client started it because its placement is `client`");
                self.start_here(pending, Place::Client);
            }
            _ => self.start_on_server(pending),
        }
    }

    fn start_as_advised(&mut self, mut pending: Box<Pending<T>>, policy: &dyn Policy) {
        let (session, own) = (pending.route.session, (self.burden(), self.round_trip_ns));
        let call = pending.call();
        match self.advice_cache.choose(policy, (session, call.function()), own, self.now_ns) {
            // Calls that wait for their code are in no backlog, so nothing would stop more joining.
            Start::Here if self.extensions.is_coming(session, call.names().0) => {}
            Start::Here => {
                self.explain("the client started it because its function is habitually in class C, and the server had the longer queue");
                return self.start_here(pending, Place::Client);
            }
            Start::OnServer(server_ns) => call.server_ns = server_ns,
        }
        self.start_on_server(pending);
    }

    #[inline]
    fn start_on_server(&mut self, mut pending: Box<Pending<T>>) {
        if self.at_server < self.rules.limits[Limit::CallsInFlight] && self.queued.is_empty() {
            return self.send_invoke(pending);
        }
        pending.call().stage = CallStage::Queued;
        self.queued.push_back(pending.route.call);
        self.keep(pending);
    }

    /// Sends the calls for which the server's window now has room.
    pub(super) fn send_queued(&mut self) {
        while self.at_server < self.rules.limits[Limit::CallsInFlight] {
            let Some(call) = self.queued.pop_front() else { break };
            if let Some(pending) = self.pending.remove(&call) {
                self.send_invoke(pending);
            }
        }
    }

    #[inline]
    fn send_invoke(&mut self, mut pending: Box<Pending<T>>) {
        let call = pending.call();
        call.report.place = Place::Server;
        self.at_server += 1;
        self.advice_cache.sent_ns += u64::from(call.server_ns);
        self.ask(pending, CallStage::AtServer);
    }

    /// Takes a call to a stage in which it waits for the server.
    #[inline]
    fn ask(&mut self, mut pending: Box<Pending<T>>, stage: CallStage) {
        (pending.route.step, pending.sends) = (pending.route.step.wrapping_add(1), 0);
        pending.call().stage = stage;
        self.transmit(pending);
    }

    /// Sends the request of a call's stage on the link, and tells whether that stage has one.
    #[inline]
    pub(super) fn send_step(&mut self, route: Route, call: &mut Invocation) -> bool {
        let (function, arguments) = call.request.split_at(call.name_len);
        let age_ns = self.now_ns.saturating_sub(call.submitted_ns);
        match &mut call.stage {
            CallStage::AtServer => {
                let refused = self.extensions.has_refusals()
                    && self.extensions.is_refused(route.session, call.names().0, self.now_ns);
                if refused && call.placement != Placement::Server {
                    self.explain("the client asked for the server, since it cannot load the code");
                }
                let may_move = policy(call.placement).is_some() && !refused;
                let placement = if may_move { call.placement } else { Placement::Server };
                let (aborts, explain) = (call.report.aborts, self.explanations.is_some());
                let hints = Hints { aborts, explain, age_ns, ..Hints::NONE };
                self.send(route, &Invoke { placement, function, arguments }, hints);
            }
            CallStage::Fetching(job) => {
                let (accesses, history) = (job.call.accesses(), self.history_of(route));
                let with_copy =
                    |(number, entry)| (number, self.copies.find(history, accesses.address(entry)));
                job.asked = accesses.wanted().map(with_copy).collect();
                let wants = job.asked.iter().map(|(number, copy)| Want {
                    address: accesses.address(&accesses.entries()[*number]),
                    kept: (job.lacks >= LACKS_TO_INSIST)
                        .then_some(Version(0))
                        .or(copy.as_ref().map(|it| it.get().version())),
                });
                self.send(
                    route,
                    &Fetch { code: job.function.code(function), wants: Items(wants) },
                    Hints::NONE,
                );
            }
            CallStage::Committing(job) => {
                let (code, accesses) = (job.function.code(function), job.call.accesses());
                let (reads, changes) = (Items(accesses.stamps()), Items(accesses.changes()));
                self.send(
                    route,
                    &Commit { code, history: job.history, reads, changes },
                    job.spent(age_ns),
                );
            }
            CallStage::Queued
            | CallStage::AwaitingCode
            | CallStage::Running
            | CallStage::BackingOff => {
                return false;
            }
        }
        true
    }

    /// The history in which the server now answers a call's session.
    fn history_of(&self, route: Route) -> HistoryId {
        self.sessions.get(route.session).map(|session| session.history).unwrap_or_default()
    }

    /// Sends a call to the server for good.
    fn return_to_server(&mut self, mut pending: Box<Pending<T>>) {
        self.explain("the client could not or may not finish it, and sent it to the server");
        pending.call().placement = Placement::Server;
        self.start_on_server(pending);
    }

    /// Begins a fresh attempt here, if this client may and can run the function.
    fn start_here(&mut self, mut pending: Box<Pending<T>>, place: Place) {
        let (Route { session, call: id, .. }, history) =
            (pending.route, self.history_of(pending.route));
        let call = pending.call();
        call.report.place = place;
        let rights = self.sessions.get(session).map_or(Rights::NONE, |session| session.rights);
        if !rights.allow(Rights::to_run_on_client(true)) {
            return self.return_to_server(pending);
        }
        let (extension, function) = call.names();
        match self.extensions.find(session, extension, self.now_ns) {
            Availability::Loaded(code) => {
                let Some(function) = code.runnable(function, rights) else {
                    return self.return_to_server(pending);
                };
                let now_us = self.server_epoch_us + self.now_ns / 1000;
                let attempt = Attempt { now_us, seed: self.random.random() };
                let job = self.jobs.start(id, function, call.arguments(), attempt, history);
                self.run(pending, job);
            }
            Availability::Refused => self.return_to_server(pending),
            Availability::Unknown => {
                let extension = Box::from(extension);
                call.stage = CallStage::AwaitingCode;
                self.keep(pending);
                self.await_code(session, extension, id);
            }
        }
    }

    /// Goes on with a call that was waiting for its code, or for its backoff to end.
    pub(super) fn resume_waiting(&mut self, call: CallId, can_run_here: bool) {
        let Some(mut pending) = self.pending.remove(&call) else { return };
        let place = pending.call().report.place;
        if can_run_here { self.start_here(pending, place) } else { self.return_to_server(pending) }
    }

    fn run(&mut self, mut pending: Box<Pending<T>>, job: Box<Job>) {
        pending.call().stage = CallStage::Running;
        self.keep(pending);
        self.jobs.push_new(job, self.now_ns);
    }

    #[inline(always)]
    pub(super) fn handle_call_reply(
        &mut self,
        mut pending: Box<Pending<T>>,
        reply: Reply<'_>,
        hints: Hints,
    ) {
        let session = pending.route.session;
        let call = pending.call();
        call.report.aborts = call.report.aborts.max(hints.aborts);
        match (std::mem::replace(&mut call.stage, CallStage::Running), reply) {
            (CallStage::AtServer, reply) => {
                self.count_return(call);
                if let Some(advice) = hints.advice {
                    self.advice_cache.take(session, call.function(), advice, self.now_ns);
                }
                match reply {
                    Reply::Pushback(pushback) => self.take_over(pending, pushback, hints),
                    reply => self.finish(pending, answer_of(reply)),
                }
            }
            (CallStage::Fetching(job), Reply::Fetched(fetched)) => {
                self.supply(pending, job, fetched.records)
            }
            (CallStage::Committing(job), Reply::Done(_)) => self.finish_here(pending, job),
            (CallStage::Fetching(job) | CallStage::Committing(job), Reply::Stale(_)) => {
                self.extensions.forget(pending.route.session, &job.function.library);
                self.jobs.recycle(job);
                self.retry(pending);
            }
            (CallStage::Committing(job), Reply::Conflict(_)) => {
                self.explain("its attempt on the client ended in a conflict");
                self.advice_cache.note_conflict(session, call.function());
                self.jobs.recycle(job);
                self.retry(pending);
            }
            (CallStage::Committing(job), reply) => {
                self.jobs.recycle(job);
                self.finish(pending, answer_of(reply));
            }
            (CallStage::Fetching(job), _) => {
                self.jobs.recycle(job);
                self.return_to_server(pending);
            }
            // Nothing was asked in the other stages.
            (stage, _) => {
                pending.call().stage = stage;
                self.keep(pending);
            }
        }
    }

    /// A call is no longer at the server.
    #[inline]
    fn count_return(&mut self, call: &Invocation) {
        self.at_server -= 1;
        self.advice_cache.sent_ns -= u64::from(call.server_ns);
    }

    /// Restarts a pushed-back call on the records that the server has read for it.
    fn take_over<'a>(
        &mut self,
        mut pending: Box<Pending<T>>,
        pushback: Pushback<List<'a, Read<'a>>>,
        hints: Hints,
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
                if self.rules.limits.check(Limit::KeyBytes, address.key.len()).is_ok() {
                    self.copies.observe((pushback.history, address), seen, |_| None);
                }
            }
            return self.start_here(pending, Place::PushedBack);
        };
        let attempt = Attempt { now_us: pushback.now_us, seed: pushback.seed };
        let mut job = self.jobs.start(id, function, call.arguments(), attempt, pushback.history);
        self.jobs.expect(&mut job, hints.compute_ns);
        for read in pushback.reads {
            let fits = |read: &Read<'_>| {
                self.rules.limits.check(Limit::KeyBytes, read.address.key.len()).is_ok()
            };
            let Some(Read { address, seen }) = read.ok().filter(fits) else {
                self.jobs.recycle(job);
                return self.return_to_server(pending);
            };
            // A record whose copy is gone is fetched when the function asks for it.
            let copy = |copies: &mut Copies| copies.find(pushback.history, address);
            if let Some(observed) = self.copies.observe((pushback.history, address), seen, copy) {
                job.call.observe_earlier(address, observed);
            }
        }
        self.run(pending, job);
    }

    fn supply<'a>(
        &mut self,
        pending: Box<Pending<T>>,
        mut job: Box<Job>,
        mut records: List<'a, Seen<'a>>,
    ) {
        let history = self.history_of(pending.route);
        for (entry, copy) in std::mem::take(&mut job.asked) {
            let accesses = job.call.accesses();
            let place = (history, accesses.address(&accesses.entries()[entry]));
            let Some(Ok(seen)) = records.next() else {
                self.jobs.recycle(job);
                return self.return_to_server(pending);
            };
            // The value may have come for another call since this one asked.
            let copy = copy.filter(|copy| copy.get().version() == seen.version);
            let copy = |copies: &mut Copies| copy.or_else(|| copies.find(place.0, place.1));
            if let Some(observed) = self.copies.observe(place, seen, copy) {
                job.call.observe(entry, observed);
            }
        }
        let is_lacking = job.call.accesses().wanted().next().is_some();
        // On a channel, word that a value was sent can overtake the value, so it gets one more chance,
        // and many while a long frame, which may be that value, is arriving.
        let is_arriving = self.connection.stream.as_ref().is_some_and(|it| it.is_set_aside());
        let step = match self.channel().is_some_and(Channel::is_open) {
            true if is_arriving => 1,
            true => LACKS_TO_INSIST / 2,
            false => LACKS_TO_INSIST,
        };
        job.lacks = if is_lacking { job.lacks + step } else { 0 };
        if job.lacks >= LACKS_TO_INSIST + step {
            self.jobs.recycle(job);
            return self.return_to_server(pending);
        }
        if is_lacking {
            return self.ask(pending, CallStage::Fetching(job));
        }
        self.keep(pending);
        self.jobs.push_begun(job, self.now_ns);
    }

    /// The next job to run. The driver gives it back to [`Core::handle_ran`].
    pub(crate) fn take_job(&mut self) -> Option<Box<Job>> {
        self.jobs.pop(|job| self.pending.contains_key(&job.id))
    }

    /// A driver has nothing to do. That counts only while it waits for calls that it could run.
    #[inline]
    pub(crate) fn begin_rest(&mut self) {
        if self.jobs.has_backlog() || self.advice_cache.sent_ns > 0 {
            let now_ns = self.tick();
            self.jobs.rest.begin(now_ns);
        }
    }

    /// It has found something.
    #[inline]
    pub(crate) fn end_rest(&mut self) {
        self.jobs.rest.end(self.now_ns);
    }

    pub(crate) fn has_jobs(&self) -> bool {
        self.jobs.has_ready()
    }

    /// Takes back a job that has run for a slice.
    pub(crate) fn handle_ran(&mut self, mut job: Box<Job>, step: Step) {
        self.jobs.account(&mut job, step, self.now_ns);
        if step == Step::Yielded {
            return self.jobs.push_yielded(job);
        }
        let Some(mut pending) = self.pending.remove(&job.id) else { return self.jobs.recycle(job) };
        let accesses = job.call.accesses();
        // The server's reads count against this limit sooner here, so the server is the judge.
        let is_too_large =
            self.rules.limits.check(Limit::TransactionBytes, accesses.bytes()).is_err();
        if is_too_large || step == Step::Abandoned {
            self.jobs.recycle(job);
            return self.return_to_server(pending);
        }
        if step == Step::Waiting {
            return self.ask(pending, CallStage::Fetching(job));
        }
        if accesses.write_count() > 0 || accesses.read_count() != 1 {
            return self.ask(pending, CallStage::Committing(job));
        }
        // One read, which the server served during this call, is a transaction by itself.
        let route = Route { step: pending.route.step.wrapping_add(1), ..pending.route };
        let age_ns = self.now_ns.saturating_sub(pending.call().submitted_ns);
        if let Some(outbox) = self.connection.outbox()
            && self.sessions.ensure_open(route.session, outbox)
        {
            outbox.push(
                route,
                &Finished { code: job.function.code(pending.call().function()) },
                job.spent(age_ns),
            );
        }
        self.finish_here(pending, job);
    }

    #[inline]
    fn send(&mut self, route: Route, message: &impl Message, hints: Hints) {
        if let Some(outbox) = self.connection.trusted_outbox() {
            outbox.push(route, message, hints);
        }
    }

    /// Tries again after an attempt here came to nothing.
    fn retry(&mut self, mut pending: Box<Pending<T>>) {
        let id = pending.route.call;
        let call = pending.call();
        call.report.aborts += 1;
        if call.report.aborts >= LOCAL_ABORTS_MAX {
            return self.return_to_server(pending);
        }
        if call.placement != Placement::Client {
            return self.start_on_server(pending);
        }
        let wait_ns = self.random.random_range(0..BACKOFF_NS << (call.report.aborts - 1));
        call.stage = CallStage::BackingOff;
        self.backoffs.push(Reverse((self.now_ns + wait_ns, id)));
        self.keep(pending);
    }

    pub(super) fn end_backoffs(&mut self) {
        while let Some(&Reverse((end_ns, call))) = self.backoffs.peek()
            && end_ns <= self.now_ns
        {
            self.backoffs.pop();
            self.resume_waiting(call, true);
        }
    }

    fn finish_here(&mut self, pending: Box<Pending<T>>, job: Box<Job>) {
        let output = match job.call.outcome().expect("the job has ended") {
            Ok(result) => Ok(Output::Returned(Bytes::from_slice(result))),
            Err(failure) => Err(Error::refusal(failure.clone())),
        };
        self.jobs.recycle(job);
        self.finish(pending, output);
    }

    #[inline(always)]
    fn finish(&mut self, mut pending: Box<Pending<T>>, output: Result<Output>) {
        let report = pending.call().report;
        self.conclude(pending, report, output);
    }

    /// Ends a call in whatever stage it is.
    pub(super) fn end_call(&mut self, tag: Option<T>, call: Invocation, output: Result<Output>) {
        match call.stage {
            CallStage::AtServer => self.count_return(&call),
            CallStage::Fetching(job) | CallStage::Committing(job) => self.jobs.recycle(job),
            _ => {}
        }
        self.complete(tag, call.report, output);
    }

    /// Tells the server how busy this client is, if that has changed.
    pub(super) fn report_backlog(&mut self) {
        let (burden, round_trip_ns) = (self.burden(), self.round_trip_ns);
        if round_trip_ns != u64::MAX
            && self.connection.trusted_by.is_some()
            && let Some(received_ns) = self.jobs.news(burden, round_trip_ns)
        {
            let backlog = Backlog { backlog_ns: burden.backlog_ns, received_ns, round_trip_ns };
            let route = Route { call: self.jobs.next_report(), ..Route::default() };
            let hints = Hints { slowness_percent: burden.slowness_percent, ..Hints::NONE };
            self.send(route, &backlog, hints);
        }
    }

    #[inline]
    fn burden(&self) -> Burden {
        self.jobs.burden(self.extensions.threads(), self.now_ns)
    }
}

/// The server's last word on a call.
#[inline(always)]
fn answer_of(reply: Reply<'_>) -> Result<Output> {
    match reply {
        Reply::Returned(returned) => Ok(Output::Returned(Bytes::from_slice(returned.result))),
        Reply::Failure(failure) => Err(Error::refusal(failure)),
        _ => Err(Error::unexpected_reply()),
    }
}
