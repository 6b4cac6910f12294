//! `bench failover`: what standbys cost a primary, and what clients see when another takes over.

use std::process::ExitCode;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};
use splinter_client::Client;
use splinter_console::Common;
use splinter_console::control::ask;
use splinter_console::moves::status;
use splinter_wire::control::{Command, ServerRole};
use splinter_workloads::{Interval, Plan, Run, run_with_progress};

use crate::cluster::{ClusterOptions, NAMES, OwnCluster, check_options};
use crate::options::LoadArgs;
use crate::table::{self, grouped, time};

const KEYS: usize = 2_000_000;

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

impl Failover {
    /// How many servers its group has.
    pub const SERVERS: usize = 3;

    /// Reads it from the parameters of a run.
    pub fn among(params: &serde_json::Value) -> Option<Self> {
        Self::deserialize(&params["failover"]).ok()
    }

    /// Runs the plan on one server and then with two standbys. Then, under the same load, it promotes one
    /// of those and kills it. The last is the run that it gives.
    pub fn measure(
        options: &ClusterOptions<'_>,
        (keys, writes): (u64, f64),
        plan: &Plan,
    ) -> Result<Run> {
        let mut cluster = OwnCluster::start(options, Self::SERVERS, Some(NAMES[0]))?;
        let mut workload = cluster.load(keys, writes)?;
        let (operator, target) = (&cluster.operator.clone(), &cluster.target.clone());
        let mut steady = |length| {
            run_with_progress(&mut workload, target, &Plan { length, ..*plan }, &mut |_, _| {})
        };
        let alone = steady(plan.length.min(ALONE_MAX))?;

        let began = Instant::now();
        cluster.add_server()?;
        await_standbys(operator, 1)?;
        let copy_ms = began.elapsed().as_secs_f64() * 1e3;
        cluster.add_server()?;
        let epoch = await_standbys(operator, 2)?;
        let replicated = steady(plan.length)?;
        let false_failovers = await_standbys(operator, 2)? - epoch;

        let plan = &Plan { length: LENGTH, timeline: Some(INTERVAL), ..*plan };
        let (mut second, mut times_ms) = (Some(cluster.servers.remove(1)), [None; 2]);
        let mut run = thread::scope(|scope| {
            let mut promotion = None;
            let run = run_with_progress(&mut workload, target, plan, &mut |time, _| {
                let Some(time) = time.checked_sub(plan.warm_up) else { return };
                let promote =
                    || ask(operator, Command::Promote { server: NAMES[1].into(), force: false });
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
        let failover = Self {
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

pub(crate) fn measure(
    common: &Common,
    mut load: LoadArgs,
    keys: Option<usize>,
    writes: f64,
) -> Result<ExitCode> {
    check_options(common, &mut load, "failover")?;
    let (options, keys) = (ClusterOptions::of(&load, Failover::SERVERS)?, keys.unwrap_or(KEYS));
    let measure = |plan: &_| Failover::measure(&options, (keys as u64, writes), plan);
    options.report((common, &load, Failover::SERVERS), measure, |runs| summary(runs, keys as f64))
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
