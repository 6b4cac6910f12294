//! Moving a tenant between two servers of a benchmark's own.

use std::thread;
use std::time::Instant;

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};
use splinter_console::moves::{move_and_wait, status};
use splinter_workloads::{Interval, KeyValue, Plan, Run, run_with_progress};

use crate::cluster::{ClusterOptions, NAMES, OwnCluster, TENANT};
use crate::server::OwnServer;

/// A run is made longer by this many idle moves, to leave time for one under load.
const SLOWDOWN: u32 = 8;

/// What a run showed of moves. It is the `move` among the run's parameters.
#[derive(Serialize, Deserialize)]
pub struct Moves {
    /// From the command until the source had dropped its copy, with no load.
    pub idle_ms: f64,
    /// When the move under load began, from the start of the window.
    pub began_ms: f64,
    /// When that move ended.
    pub ended_ms: f64,
    /// The longest time without an answer during it.
    pub gap_ms: f64,
    /// The same in the rest of the window.
    pub other_gap_ms: f64,
}

/// Two servers, each a group of its own.
pub struct Pair(pub OwnCluster);

impl Pair {
    /// How many there are.
    pub const SERVERS: usize = 2;

    /// Starts them.
    pub fn start(options: &ClusterOptions<'_>) -> Result<Self> {
        let mut cluster = OwnCluster::start(options, Self::SERVERS, None)?;
        cluster.add_server()?;
        Ok(Self(cluster))
    }

    /// Moves the tenant to the other server, and gives the times at which that began and ended.
    fn move_across(&self) -> Result<[Instant; 2]> {
        let is_on_first =
            status(&self.0.operator, Some(TENANT))?.tenants.iter().any(|it| it.server == NAMES[0]);
        let began = Instant::now();
        let moved = move_and_wait(&self.0.operator, TENANT, NAMES[usize::from(is_on_first)]);
        moved.inspect_err(|_| self.0.servers.iter().for_each(OwnServer::show_log))?;
        Ok([began, Instant::now()])
    }

    /// Moves the tenant with no load, and then back, beginning half-way through the plan's window.
    pub fn measure(&self, workload: &mut KeyValue, plan: &Plan) -> Result<Run> {
        let [began, ended] = self.move_across()?;
        let (idle, lead, length) = (
            ended - began,
            plan.warm_up + plan.length / 2,
            plan.length + SLOWDOWN * (ended - began),
        );
        let interval =
            plan.timeline.unwrap_or(plan.length / 60).max(length / (Interval::COUNT_MAX - 1));
        let plan = Plan { length, timeline: Some(interval), ..*plan };
        let (mut run, origin, [began, ended]) = thread::scope(|scope| {
            let (mut mover, mut origin) = (None, None);
            let run = run_with_progress(workload, &self.0.target, &plan, &mut |time, _| {
                origin.get_or_insert(Instant::now() - time + plan.warm_up);
                if time >= lead {
                    mover.get_or_insert_with(|| scope.spawn(|| self.move_across()));
                }
            })?;
            let (mover, origin) =
                mover.zip(origin).context("the run ended before its move; raise --seconds")?;
            anyhow::Ok((run, origin, mover.join().expect("it does not panic")?))
        })?;
        let [began_ms, ended_ms] = [began, ended].map(|time| (time - origin).as_secs_f64() * 1e3);
        let last_answer_ms =
            run.timeline.iter().rfind(|it| it.ended > 0).map_or(0.0, |it| it.start_ms);
        if ended_ms >= last_answer_ms {
            bail!("the load ended before the move did; raise --seconds");
        }
        let gap_ms = |during: bool| {
            let is_during = |it: &Interval| {
                it.start_ms + interval.as_secs_f64() * 1e3 >= began_ms
                    && it.start_ms - it.gap_us / 1e3 <= ended_ms
            };
            run.timeline
                .iter()
                .filter(|it| is_during(it) == during)
                .map(|it| it.gap_us / 1e3)
                .fold(0.0, f64::max)
        };
        let moves = Moves {
            idle_ms: idle.as_secs_f64() * 1e3,
            began_ms,
            ended_ms,
            gap_ms: gap_ms(true),
            other_gap_ms: gap_ms(false),
        };
        (run.workload, run.params["move"]) = ("move".into(), serde_json::to_value(moves)?);
        // These were read from one server at the start, and from the other at the end.
        (run.server_cpu_ns_per_op, run.server_busy, run.bottleneck) = (None, None, None);
        Ok(run)
    }
}

impl Moves {
    /// Reads it from the parameters of a run.
    pub fn among(params: &serde_json::Value) -> Option<Self> {
        Self::deserialize(&params["move"]).ok()
    }
}
