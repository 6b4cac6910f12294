//! `bench failover`: what standbys cost a primary, and what clients see when another takes over.

use std::path::Path;
use std::process::ExitCode;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use pollster::block_on;
use serde::{Deserialize, Serialize};
use splinter_client::Client;
use splinter_console::control::ask;
use splinter_console::moves::status;
use splinter_console::{Common, output};
use splinter_wire::NO_TENANT;
use splinter_wire::control::{Command, ServerRole};
use splinter_workloads::cores::{self, CoreSet, Cores, Division};
use splinter_workloads::{
    Benchmark, Interval, KeyValue, Plan, Run, Target, USUAL_IN_FLIGHT, run_with_progress,
};

use crate::disk::ScratchDisk;
use crate::options::LoadArgs;
use crate::pair::{check_options, start_etcd};
use crate::results::{Machine, Results};
use crate::server::OwnServer;
use crate::table::{self, grouped, time};
use crate::watch;

const KEYS: usize = 2_000_000;
const TENANT: &str = "bench";

/// The window of the run with changes of primary, and when in it they come.
const LENGTH: Duration = Duration::from_secs(5);
const PROMOTION: Duration = Duration::from_secs(1);
const KILL: Duration = Duration::from_secs(2);
const INTERVAL: Duration = Duration::from_millis(25);

/// The run with no standby is never longer than this.
const ALONE_MAX: Duration = Duration::from_secs(10);
const JOINING_MAX: Duration = Duration::from_secs(3600);

/// What a run showed of a group. It is the `failover` among the run's parameters.
#[derive(Serialize, Deserialize)]
pub struct Failover {
    /// From the start of the first standby until it was in sync, with no load.
    pub copy_ms: f64,
    /// The primary's CPU time for an operation with no standby, and with two.
    pub cpu_ns_per_op: [Option<f64>; 2],
    /// The same for the operations in a second.
    pub ops_per_s: [f64; 2],
    /// How often the primary changed in the run with two standbys and no fault.
    pub false_failovers: u64,
    /// When a standby was promoted, and when that one was killed, from the start of the window.
    pub promoted_ms: f64,
    /// The latter.
    pub killed_ms: f64,
    /// The longest time without an answer after each of the two.
    pub gaps_ms: [f64; 2],
}

/// How to start a group of three.
pub struct Trio<'a> {
    /// The cores, of which each server and the clients get a quarter or, with fewer than four, share all.
    pub allowed: &'a [usize],
    /// Each server's workers and the client threads, unless those are one for each core.
    pub threads: (Option<usize>, Option<usize>),
    /// Where the servers' data directories are made, unless they keep their data in memory.
    pub data_dir: Option<&'a Path>,
    /// The servers' settings, each as `KEY=VALUE`.
    pub settings: &'a [String],
}

impl Trio<'_> {
    fn cores(&self, part: usize) -> Vec<usize> {
        let quarter = self.allowed.len() / 4;
        if quarter == 0 { self.allowed } else { &self.allowed[part * quarter..][..quarter] }
            .to_vec()
    }

    /// The client threads.
    pub fn clients(&self) -> usize {
        self.threads.1.unwrap_or((self.allowed.len() / 4).max(1))
    }

    fn start(
        &self,
        number: usize,
        etcd: &str,
        disk: Option<&ScratchDisk>,
    ) -> Result<(OwnServer, String)> {
        let name = ["a", "b", "c"][number];
        let mut options = vec!["--etcd", etcd, "--node", name, "--group", "a"];
        options.extend(self.settings.iter().flat_map(|setting| ["--set", setting]));
        let workers = self.threads.0.unwrap_or((self.allowed.len() / 4).max(1));
        let (server_cores, client_cores) = (self.cores(number), self.cores(3));
        let division = Division { workers, clients: self.clients(), server_cores, client_cores };
        OwnServer::start(&division, disk.map(|it| it.path().join(name)).as_deref(), &options)
    }

    /// Runs the plan on one server and then with two standbys. Then, under the same load, it promotes one
    /// of those and kills it. The last is the run that it gives.
    pub fn measure(&self, mut workload: KeyValue, plan: &Plan) -> Result<Run> {
        let (_etcd, url) = start_etcd(self.allowed)?;
        let disk = self.data_dir.map(ScratchDisk::within).transpose()?;
        let (_first, address) = self.start(0, &url, disk.as_ref())?;
        CoreSet::new(&self.cores(3)).pin().context("cannot pin the client to its cores")?;
        let operator = &block_on(Client::builder().tenant(NO_TENANT).connect(&address))?;
        ask(operator, Command::AddTenant { name: TENANT.into() })?;
        let target = &Target::new(Client::builder().tenant(TENANT), address);
        workload.set_up(target).context("cannot load the tenant")?;
        let mut steady = |length| {
            run_with_progress(&mut workload, target, &Plan { length, ..*plan }, &mut |_, _| {})
        };
        let alone = steady(plan.length.min(ALONE_MAX))?;

        let began = Instant::now();
        let (second, _) = self.start(1, &url, disk.as_ref())?;
        await_standbys(operator, 1)?;
        let copy_ms = began.elapsed().as_secs_f64() * 1e3;
        let _third = self.start(2, &url, disk.as_ref())?;
        let epoch = await_standbys(operator, 2)?;
        let replicated = steady(plan.length)?;
        let false_failovers = await_standbys(operator, 2)? - epoch;

        let plan = &Plan { length: LENGTH, timeline: Some(INTERVAL), ..*plan };
        let (mut second, mut times_ms) = (Some(second), [None; 2]);
        let mut run = thread::scope(|scope| {
            let mut promotion = None;
            let run = run_with_progress(&mut workload, target, plan, &mut |time, _| {
                let Some(time) = time.checked_sub(plan.warm_up) else { return };
                let promote =
                    || ask(operator, Command::Promote { server: "b".into(), force: false });
                if time >= PROMOTION && promotion.is_none() {
                    (promotion, times_ms[0]) =
                        (Some(scope.spawn(promote)), Some(time.as_secs_f64() * 1e3));
                } else if time >= KILL && second.take().is_some() {
                    times_ms[1] = Some(time.as_secs_f64() * 1e3);
                }
            })?;
            promotion.map(|it| it.join().expect("it does not panic")).transpose()?;
            anyhow::Ok(run)
        })?;
        let [Some(promoted_ms), Some(killed_ms)] = times_ms else {
            bail!("the load ended too soon")
        };
        let step_ms = INTERVAL.as_secs_f64() * 1e3;
        let gap_ms = |(from_ms, to_ms): (f64, f64)| {
            let is_within = |it: &&Interval| (from_ms..to_ms).contains(&(it.start_ms + step_ms));
            run.timeline.iter().filter(is_within).map(|it| it.gap_us / 1e3).fold(0.0, f64::max)
        };
        if run.timeline.last().is_none_or(|last| last.ended == 0) {
            bail!("no server had taken over when the load ended");
        }
        let failover = Failover {
            copy_ms,
            cpu_ns_per_op: [alone.server_cpu_ns_per_op, replicated.server_cpu_ns_per_op],
            ops_per_s: [&alone, &replicated].map(|it| it.total.completed() as f64 / it.seconds),
            false_failovers,
            promoted_ms,
            killed_ms,
            gaps_ms: [(promoted_ms, killed_ms), (killed_ms, f64::INFINITY)].map(gap_ms),
        };
        (run.workload, run.params["failover"]) =
            ("failover".into(), serde_json::to_value(failover)?);
        run.failure = run.failure.or(alone.failure).or(replicated.failure);
        // These were read from one server at the start, and from another at the end.
        (run.server_cpu_ns_per_op, run.server_busy, run.bottleneck) = (None, None, None);
        Ok(run)
    }
}

/// Waits until so many are in sync, and gives the epoch.
fn await_standbys(operator: &Client, count: usize) -> Result<u64> {
    let began = Instant::now();
    while began.elapsed() < JOINING_MAX {
        let servers = status(operator, None)?.servers;
        if servers.iter().filter(|it| it.role == ServerRole::Standby).count() == count {
            return Ok(servers[0].epoch);
        }
        thread::sleep(Duration::from_millis(10));
    }
    bail!("the standbys did not catch up")
}

impl Failover {
    /// Reads it from the parameters of a run.
    pub fn among(params: &serde_json::Value) -> Option<Self> {
        Self::deserialize(&params["failover"]).ok()
    }
}

pub(crate) fn measure(
    common: &Common,
    mut load: LoadArgs,
    keys: Option<usize>,
    writes: f64,
) -> Result<ExitCode> {
    check_options(common, &mut load, "failover")?;
    let (allowed, keys) =
        (cores::allowed().context("cannot tell which cores may be used")?, keys.unwrap_or(KEYS));
    let (threads, data_dir) = ((load.workers, load.clients), load.data_dir.as_deref());
    let trio = Trio { allowed: &allowed, threads, data_dir, settings: &load.settings };
    if allowed.len() < 4 {
        output::note(
            "note: with fewer than four cores, the three servers and the client share them",
        );
    }
    let (steps, mut runs) =
        (load.repeated(&load.round(1, trio.clients(), USUAL_IN_FLIGHT)), Vec::new());
    for (step, number) in steps.iter().zip(1..) {
        let run = runs.push_mut(trio.measure(KeyValue::new(keys as u64, writes), &step.plan)?);
        run.build = splinter_server::build().map(Into::into);
        run.label.clone_from(&load.label);
        watch::note_end(run, "failover", number, steps.len());
    }
    let mut server = Vec::from_iter((0..3).flat_map(|number| trio.cores(number)));
    server.truncate(allowed.len());
    let (machine, cores) =
        (Machine::describe(allowed.len()), Cores { server: Some(server), client: trio.cores(3) });
    let results = Results { machine, cores, runs, sources: Vec::new(), trackers: None, disk: None };
    let text = format!("{}\n\n{}", summary(&results.runs, keys as f64), results.verdict());
    results.publish(common.json, &load, &text)
}

fn summary(runs: &[Run], records: f64) -> String {
    let header = [
        "copy\nrecords/s",
        "calls/s\nalone",
        "calls/s\nwith two",
        "CPU/call\nalone",
        "CPU/call\nwith two",
        "false\nfailovers",
        "gap at a\npromotion",
        "gap at\na kill",
    ];
    let row = |run: &Run| {
        let it = Failover::among(&run.params)?;
        let ([alone, replicated], [cpu, replicated_cpu]) =
            (it.ops_per_s.map(grouped), it.cpu_ns_per_op.map(time));
        let [promotion, kill] = it.gaps_ms.map(|gap_ms| time(Some(gap_ms * 1e6)));
        let (copy, false_failovers) =
            (grouped(records * 1e3 / it.copy_ms), it.false_failovers.to_string());
        Some((
            "tcp",
            [copy, alone, replicated, cpu, replicated_cpu, false_failovers, promotion, kill],
        ))
    };
    table::render_with_transports(header, runs.iter().filter_map(row))
}
