//! Running a call on this client: its code, its records, and what follows each slice.

use rand::RngExt;
use splinter_sandbox::{Attempt, Step};
use splinter_wire::control::Command;
use splinter_wire::reply::{Pushback, Read, Seen};
use splinter_wire::request::{Finished, TableKind, patience_ns};
use splinter_wire::{CallId, Hints, Limit, List, Placement, Rights, Route, SessionId};

use crate::core::code::{Availability, NextStep};
use crate::core::copies::Copies;
use crate::core::io::Io;
use crate::core::job::Job;
use crate::core::pending::{CallStage, Encoded, Pending, SubmitOptions, Work};
use crate::outcome::{Bytes, Output};
use crate::requests::ControlRequest;
use crate::{Error, Place, Result};

use super::{Calls, LACKS_TO_INSIST};

impl Calls {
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
    pub(in crate::core) fn handle_code<T>(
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

    /// Begins a fresh attempt here, if this client may and can run the function.
    pub(super) fn start_here<T>(
        &mut self,
        mut pending: Box<Pending<T>>,
        place: Place,
        io: &mut Io<T>,
    ) {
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
    pub(super) fn resume_waiting<T>(&mut self, call: CallId, can_run_here: bool, io: &mut Io<T>) {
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

    /// Restarts a pushed-back call on the records that the server has read for it.
    pub(super) fn take_over<'a, T>(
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

    pub(super) fn supply<'a, T>(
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

    /// Takes back a job that has run for a slice.
    pub(in crate::core) fn handle_ran<T>(&mut self, mut job: Box<Job>, step: Step, io: &mut Io<T>) {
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

    pub(super) fn finish_here<T>(
        &mut self,
        pending: Box<Pending<T>>,
        job: Box<Job>,
        io: &mut Io<T>,
    ) {
        self.explanations.note_ended(job.id, &job.call);
        let output = match job.call.outcome().expect("the job has ended") {
            Ok(result) => Ok(Output::Returned(Bytes::from_slice(result))),
            Err(failure) => Err(Error::refusal(failure.clone())),
        };
        self.jobs.recycle(job);
        self.finish(pending, output, io);
    }
}
