//! The course of a run: set up, work under faults, heal, and check.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::LazyLock;

use rand::RngExt;
use splinter_virtual::{MILLISECOND, Operator};

use super::{Actor, World};
use crate::extension::LIBRARY;
use crate::history::{Operation, Request, mark_revocable};
use crate::host::Stop;
use crate::models::State;
use crate::plan::ClientPlan;
use crate::recorder::WAKING_NS_MAX;
use crate::violation::{Verdict, require, without_panic};
use crate::{Count, EXTENSION, Plan, Tally, Violation};

/// A key that no workload uses.
const SPARE_KEY: u32 = u32::MAX;

/// Longer than any sync window, and than the server remembers a full disk.
const DISK_QUIET_NS: u64 = 300 * MILLISECOND;

/// Also longer than a channel waits to resend a packet, which may hold a write that has timed out.
const RESEND_QUIET_NS: u64 = 700 * MILLISECOND;

/// What came of a run.
#[derive(Debug)]
pub struct Run {
    /// The first broken promise, if there is one.
    pub verdict: Result<(), Violation>,
    /// What the workload's clients asked and were told.
    pub history: Vec<Operation>,
    /// The faults, each with its time in nanoseconds.
    pub trace: Vec<(u64, String)>,
    /// What was exercised.
    pub tally: Tally,
}

impl Run {
    /// A hash of the history, the faults and the counts, with all their times.
    pub fn digest(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        (&self.history, &self.trace, self.tally.to_string()).hash(&mut hasher);
        hasher.finish()
    }
}

/// Runs a plan to its end, or to the first broken promise.
pub fn simulate(plan: Plan) -> Run {
    LazyLock::force(&LIBRARY);
    let mut world = World::new(plan);
    let verdict = without_panic(|| world.play());
    let (traffic, tally) = (world.network.traffic(), world.tally);
    tally.add(Count::LateReads, traffic.late_reads);
    tally.add(Count::SplitSends, traffic.split_sends);
    tally.add(Count::ShortSends, traffic.short_sends);
    let datagrams = world.path.traffic();
    tally.add(Count::Datagrams, datagrams.sent);
    tally.add(Count::LostDatagrams, datagrams.lost);
    tally.add(Count::DoubledDatagrams, datagrams.doubled);
    tally.add(Count::ReorderedDatagrams, datagrams.reordered);
    Run { verdict, history: world.recorder.history, trace: world.trace, tally }
}

impl World {
    fn play(&mut self) -> Verdict {
        self.set_up()?;
        let first_snapshot = self.host.snapshot_number();
        self.work()?;
        self.heal()?;
        self.end_waits()?;
        self.run_until("every operation to end", |world| world.is_idle())?;
        self.tally.add(Count::Operations, self.recorder.history.len() as u64);
        self.tally.add(Count::Snapshots, self.host.snapshot_number() - first_snapshot);

        if self.plan.sync_window_ms > 0 {
            let window_ns = self.plan.sync_window_ms * MILLISECOND;
            let mut history = std::mem::take(&mut self.recorder.history);
            let always_writes = |request: &Request| self.recorder.model().always_writes(request);
            mark_revocable(&mut history, window_ns, &self.host.stops, always_writes);
            self.recorder.history = history;
            let revocable = self.recorder.history.iter().filter(|it| it.is_revocable);
            self.tally.add(Count::Unpromised, revocable.count() as u64);
        }
        self.settle(RESEND_QUIET_NS)?;
        let state = self.audit()?;
        self.recorder.check_effects(&state)?;
        self.check_causes()?;

        self.settle(DISK_QUIET_NS)?;
        self.host.stop(Stop::PowerLoss);
        self.host.start()?;
        let later = self.audit()?;
        require!(Durable, later == state, "a last power loss turned {state:?} into {later:?}");
        Ok(())
    }

    fn set_up(&mut self) -> Verdict {
        self.host.start()?;
        self.host.parts().for_each(|part| self.add_thread(Actor::Server(part)));
        self.install()?;
        for plan in self.plan.clients.clone() {
            self.add_client(plan)?;
        }
        self.ask_aside(self.recorder.set_up_requests())?;
        self.settle(DISK_QUIET_NS)
    }

    fn install(&mut self) -> Verdict {
        let link = self.network.dial().expect("the server is up");
        let mut installer = Operator::installing(link, "", EXTENSION);
        self.run_until("the extension to be installed", |_| {
            installer.step().map(|outcome| outcome.expect("there are no faults yet")).is_some()
        })
    }

    /// Keeps the clients busy until the last operation has been submitted.
    fn work(&mut self) -> Verdict {
        self.run_until("the clients to get on", |world| {
            for number in 0..world.clients.len() {
                let (recorder, random) = world.recorder();
                if let Some(id) = recorder.feed(number, random) {
                    world.note_deadline(id);
                    world.add_ballast(number);
                    world.schedule_faults();
                }
            }
            world.recorder.history.len() >= world.plan.operations
        })
    }

    fn end_waits(&mut self) -> Verdict {
        let (closing, end_ns) = (self.recorder.closing_requests(), self.now_ns() + WAKING_NS_MAX);
        if !closing.is_empty() {
            self.run_until("time to pass", |world| world.now_ns() >= end_ns)?;
            self.ask_aside(closing)?;
        }
        Ok(())
    }

    fn add_ballast(&mut self, client: usize) {
        const ONE_IN: usize = 5;
        if self.plan.ballast_bytes > 0 && self.random.random_range(0..ONE_IN) == 0 {
            let bytes = self.random.random_range(0..2 * ONE_IN * self.plan.ballast_bytes);
            self.recorder.put_ballast(client, bytes);
        }
    }

    /// Reads every key of the workload, and checks that the server takes a write.
    fn audit(&mut self) -> Verdict<State> {
        self.ask_aside([self.recorder.audit_requests(), vec![Request::Put(SPARE_KEY, 1)]].concat())
    }

    /// Has a new client make requests that must succeed, and that stay out of the history.
    fn ask_aside(&mut self, requests: Vec<Request>) -> Verdict<State> {
        let client = self.add_client(ClientPlan::patient())?;
        let (recorder, random) = self.recorder();
        let first = recorder.submit_aside(client, requests, random);
        (first..self.recorder.history.len()).for_each(|id| self.note_deadline(id));
        self.run_until("answers with no fault in the way", |world| world.is_idle())?;
        let state = self.recorder.take_aside(first);
        self.threads.retain(|thread| thread.actor != Actor::Client(client));
        self.recorder.remove_last_client();
        self.clients.pop();
        state
    }
}
