//! The course of a run: set up, work under faults, heal, and check.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Arc, LazyLock};

use rand::RngExt;
use splinter_artifact::Artifact;
use splinter_sandbox::Library;

use crate::history::{Operation, Request, mark_revocable};
use crate::host::Stop;
use crate::operator::Operator;
use crate::plan::ClientPlan;
use crate::violation::{Verdict, require, without_panic};
use crate::workloads::{State, Workload};
use crate::world::{Actor, World};
use crate::{Count, EXTENSION, MILLISECOND, Plan, Rule, Tally, Violation};

/// A key that no workload uses.
const SPARE_KEY: u32 = u32::MAX;

/// Longer than any sync window, and than the server remembers a full disk.
const DISK_QUIET_NS: u64 = 300 * MILLISECOND;

/// Also longer than a channel waits to resend a packet, which may hold a write that has timed out.
const RESEND_QUIET_NS: u64 = 700 * MILLISECOND;

/// Keeps the extension loaded, which spares each start of a server the system's loader.
pub(crate) static LIBRARY: LazyLock<Arc<Library>> = LazyLock::new(|| {
    let artifact = Artifact::parse(EXTENSION.to_vec()).expect("the build made an artifact");
    Library::load(artifact).expect("it was built for this machine")
});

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
    Run { verdict, history: world.history, trace: world.trace, tally: world.tally }
}

impl World {
    fn play(&mut self) -> Verdict {
        let mut workload = self.plan.workload.build(&mut self.random);
        self.set_up(&*workload)?;
        let first_snapshot = self.host.snapshot_number();
        self.work(&mut *workload)?;
        self.heal()?;
        self.run_until("every operation to end", |world| world.is_idle())?;
        self.tally.add(Count::Operations, self.history.len() as u64);
        self.tally.add(Count::Snapshots, self.host.snapshot_number() - first_snapshot);

        if self.plan.sync_window_ms > 0 {
            let window_ns = self.plan.sync_window_ms * MILLISECOND;
            let always_writes = |request: &Request| workload.always_writes(request);
            mark_revocable(&mut self.history, window_ns, &self.host.stops, always_writes);
            let revocable = self.history.iter().filter(|it| it.is_revocable);
            self.tally.add(Count::Unpromised, revocable.count() as u64);
        }
        self.settle(RESEND_QUIET_NS)?;
        let state = self.audit(&*workload)?;
        workload.check(&self.history, &state)?;
        self.check_causes(&*workload)?;

        self.settle(DISK_QUIET_NS)?;
        self.host.stop(Stop::PowerLoss);
        self.host.start()?;
        let later = self.audit(&*workload)?;
        require!(Durable, later == state, "a last power loss turned {state:?} into {later:?}");
        Ok(())
    }

    fn set_up(&mut self, workload: &dyn Workload) -> Verdict {
        self.host.start()?;
        self.host.parts().for_each(|part| self.add_thread(Actor::Server(part)));
        self.install()?;
        for plan in self.plan.clients.clone() {
            self.add_client(plan)?;
        }
        let puts = workload.set_up().into_iter().map(|(key, word)| Request::Put(key, word));
        self.ask_aside(puts)?;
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
    fn work(&mut self, workload: &mut dyn Workload) -> Verdict {
        self.run_until("the clients to get on", |world| {
            for number in 0..world.clients.len() {
                let client = &mut world.clients[number];
                if client.in_flight.len() < client.plan.depth {
                    let last = client.last.take().map(|id| &world.history[id]);
                    let request = workload.next(last, &mut world.random);
                    world.submit(number, request);
                    world.add_ballast(number);
                    world.tempt_fate();
                }
            }
            world.history.len() >= world.plan.operations
        })
    }

    fn add_ballast(&mut self, client: usize) {
        const ONE_IN: usize = 5;
        if self.plan.ballast_bytes > 0 && self.random.random_range(0..ONE_IN) == 0 {
            let bytes = self.random.random_range(0..2 * ONE_IN * self.plan.ballast_bytes);
            self.clients[client].put_ballast(bytes);
        }
    }

    /// Reads every key of the workload, and checks that the server takes a write.
    fn audit(&mut self, workload: &dyn Workload) -> Verdict<State> {
        let keys = workload.keys();
        let gets = keys.iter().map(|key| Request::Get(*key));
        let answers = self.ask_aside(gets.chain([Request::Put(SPARE_KEY, 1)]))?;
        Ok(keys.into_iter().zip(answers).collect())
    }

    /// Has a new client make requests that must succeed, and that stay out of the history.
    fn ask_aside(&mut self, requests: impl Iterator<Item = Request>) -> Verdict<Vec<Vec<u32>>> {
        let (client, first) = (self.add_client(ClientPlan::patient())?, self.history.len());
        requests.for_each(|request| self.submit(client, request));
        self.run_until("answers with no fault in the way", |world| world.is_idle())?;
        self.threads.retain(|thread| thread.actor != Actor::Client(client));
        self.clients.pop();
        let answer = |operation: Operation| match operation.answer() {
            Some(words) => Ok(words.to_vec()),
            None => Err(Rule::Live.broken(format!("with no fault in the way, {operation}"))),
        };
        self.history.split_off(first).into_iter().map(answer).collect()
    }
}
