//! A tenant moves back and forth under three workloads, while each party fails in each phase.
//!
//! The bank and the ring check themselves. The judge gets their histories, and that of the registers.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use rand::SeedableRng;
use serde_json::{Value, json};
use splinter_client::{Builder, Place, Replace};
use splinter_sim::Recorder;
use splinter_sim::history::{Operation, Outcome, Request};
use splinter_sim::models::Kind;
use splinter_txn::Clock;
use splinter_workloads::Random;

use super::switchboard::{Party, Phase};
use super::{Cluster, NAMES, assert_filled, builder, fill};
use crate::crashes::SETTINGS;
use crate::harness::{self, splinter, wait_until};
use crate::history::{Run, save};
use crate::site::REGISTERS_SOURCE;

pub(super) const TENANT: &str = "acme";

/// How long a pause or a cut lasts. The simulator has the long ones.
const FAULT_TIME: Duration = Duration::from_millis(150);

/// The judge takes a history in stretches of this many calls, with a survey between each two.
const STRETCH_CALLS: usize = 60;

#[derive(Clone, Copy, Debug)]
enum Fault {
    Kill,
    Pause,
    Cut,
}

impl Cluster {
    pub(super) fn signal(&self, party: Party, signal: i32) {
        let id = if let Party::Server(server) = party {
            self.server(server).id()
        } else {
            self.etcd.id()
        };
        // SAFETY: `kill` takes no pointers, and the id is that of a child not yet waited for.
        assert_eq!(unsafe { libc::kill(id.cast_signed(), signal) }, 0);
    }

    fn strike(&mut self, fault: Fault, party: Party) {
        match (fault, party) {
            (Fault::Kill, Party::Server(server)) => self.servers[server] = None,
            (Fault::Kill, Party::Etcd) => self.etcd.kill(),
            (Fault::Pause, _) => self.signal(party, libc::SIGSTOP),
            (Fault::Cut, _) => self.switchboard.set_cut(Some(party)),
        }
    }

    fn heal(&mut self, fault: Fault, party: Party) {
        match (fault, party) {
            (Fault::Kill, Party::Server(server)) => self.start_server(server),
            (Fault::Kill, Party::Etcd) => self.etcd.restart(),
            (Fault::Pause, _) => self.signal(party, libc::SIGCONT),
            (Fault::Cut, _) => self.switchboard.set_cut(None),
        }
    }

    /// Makes a move for each phase, fault and party, and lets every workload go on between two.
    fn move_under_faults(&mut self, progress: Progress<'_>) -> usize {
        let (mut source, mut moves) = (self.owner_of(TENANT), 0);
        for phase in
            [Phase::Offered, Phase::Sealed, Phase::Unclaimed, Phase::Pulling, Phase::Pulled]
        {
            for (fault, role) in [Fault::Kill, Fault::Pause, Fault::Cut]
                .into_iter()
                .flat_map(|it| [(it, 0), (it, 1), (it, 2)])
            {
                let target = (source + 1 + moves / 2 % 2) % NAMES.len();
                let (third, party) = (
                    3 - source - target,
                    [Party::Server(source), Party::Server(target), Party::Etcd][role],
                );
                self.switchboard.set_trap(Some(phase));
                self.begin_move(third, TENANT, target);
                self.switchboard.await_trap();
                if phase != Phase::Sealed {
                    await_progress(progress);
                }
                self.strike(fault, party);
                self.switchboard.set_trap(None);
                thread::sleep(FAULT_TIME);
                self.heal(fault, party);
                self.await_rest(third, TENANT, target);
                await_progress(progress);
                (source, moves) = (target, moves + 1);
            }
        }
        moves
    }
}

/// How far each workload has come.
pub(super) type Progress<'a> = &'a (dyn Fn() -> [u64; 3] + Sync);

pub(super) fn await_progress(progress: Progress<'_>) {
    let before = progress();
    wait_until("the workloads go on", || {
        progress().iter().zip(before).all(|(now, before)| *now >= before + 20)
    });
}

fn drain(recorder: &mut Recorder) {
    while recorder.in_flight() > 0 {
        recorder.poll(0, Some(Duration::from_millis(100)));
    }
}

/// Runs and checks a workload, and gives its history as `run-scripts/judge/calls.go` describes it.
fn exercise(
    kind: Kind,
    (builder, address): (&Builder, &str),
    progress: &AtomicU64,
    ends: impl Fn() -> bool,
) -> Vec<Value> {
    let client = builder.clone().connect_polled(address).unwrap();
    let random = &mut Random::seed_from_u64(1);
    let mut recorder = Recorder::new(kind, 100, Clock::real(), random);
    recorder.add_client(client, 0..=3000);
    let first = recorder.submit_aside(0, recorder.set_up_requests(), random);
    drain(&mut recorder);
    recorder.take_aside(first).unwrap();
    let mut surveys = Vec::new();
    loop {
        surveys.push(recorder.history.len());
        recorder.survey(random);
        drain(&mut recorder);
        if ends() {
            break;
        }
        while recorder.history.len() <= surveys[surveys.len() - 1] + STRETCH_CALLS {
            let before = recorder.history.len();
            recorder.feed(0, random);
            recorder
                .poll(0, Some(Duration::from_millis((recorder.history.len() == before).into())));
            progress.store((recorder.history.len() - recorder.in_flight()) as u64, SeqCst);
        }
        drain(&mut recorder);
    }
    let first = recorder.submit_aside(0, recorder.audit_requests(), random);
    drain(&mut recorder);
    let state = recorder.take_aside(first).unwrap();
    recorder.check(&state).unwrap();
    let places = [Place::Server, Place::Client, Place::PushedBack].map(|it| recorder.calls_at(it));
    println!("{kind:?}: {places:?} calls on the server, on the client and pushed back");
    assert!(places.iter().all(|calls| *calls > 0));
    let stretch = |ends: &[usize]| {
        Value::from_iter(recorder.history[ends[0]..=ends[1]].iter().map(described))
    };
    surveys.windows(2).map(stretch).collect()
}

fn described(Operation { request, outcome, began, ended, .. }: &Operation) -> Value {
    let Request::Call(function, words) = request else { unreachable!("these workloads only call") };
    let seen = if let Outcome::Answered(words) = outcome { Some(words) } else { None };
    json!({"function": function, "words": words, "seen": seen, "call": began.order, "return": ended.order})
}

/// Runs the three workloads until `faults` ends, and saves their histories under a name.
pub(super) fn record(
    name: &str,
    builder: &Builder,
    addresses: &[String; 3],
    faults: impl FnOnce(Progress<'_>) + Send,
) {
    let clients = addresses.each_ref().map(|it| builder.clone().connect_blocking(it).unwrap());
    let (folder, mut build) = (tempfile::tempdir().unwrap(), splinter());
    let artifact = folder.path().join("registers.splinter");
    harness::Outcome::of(build.args(["ext", "build", REGISTERS_SOURCE, "--out"]).arg(&artifact))
        .text();
    clients[0].install(&std::fs::read(artifact).unwrap(), Replace::Never).unwrap();
    clients[0].install(splinter_sim::EXTENSION, Replace::Never).unwrap();
    fill(&clients[0]);

    let (run, counts) = (Run::new(), <[AtomicU64; 2]>::default());
    run.order(&clients[0]);
    let (mut history, calls) = thread::scope(|scope| {
        let faults = scope
            .spawn(|| faults(&|| [run.begun(), counts[0].load(SeqCst), counts[1].load(SeqCst)]));
        let ends = || faults.is_finished();
        thread::scope(|scope| {
            let workloads = [(Kind::Bank, &counts[0]), (Kind::Ring, &counts[1])];
            let recorders = workloads.map(|(kind, count)| {
                scope.spawn(move || exercise(kind, (builder, &addresses[0]), count, ends))
            });
            (run.call_from(&clients, 8, ends), recorders.map(|it| it.join().unwrap()).concat())
        })
    });
    // A write that nobody read again must be there too.
    run.read_all(&clients[0], &mut history);
    assert_filled(&clients[0]);
    save(&format!("{name}.jsonl"), &history);
    save(&format!("{name}-calls.jsonl"), &calls);
}

#[test]
#[ignore = "run-scripts/judge/run runs it, and judges what it writes"]
fn record_for_the_judge() {
    let mut cluster =
        Cluster::start(&Vec::from_iter(SETTINGS.iter().flat_map(|setting| ["--set", setting])));
    cluster.run(0, "tenant add acme").text();
    let addresses = cluster.addresses.clone().map(|[address, _]| address);
    record("moves", &builder(TENANT), &addresses, |progress| {
        println!("{} moves, each with a fault", cluster.move_under_faults(progress));
        (0..NAMES.len()).for_each(|server| cluster.start_server(server));
    });
}
