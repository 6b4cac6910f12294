//! `splinter bench neighbours`: one tenant's latency, alone and beside tenants that misbehave.

use std::process::ExitCode;

use anyhow::{Result, bail};
use splinter_client::Placement;
use splinter_console::Common;
use splinter_console::Usage;
use splinter_workloads::{Case, NeighbourTally, Neighbourhood, Policy, Run, USUAL_IN_FLIGHT};

use crate::checks;
use crate::options::{LoadArgs, Rate, Transport};
use crate::table::{self, grouped, latency, time};
use crate::testbed::Testbed;

const KEYS: usize = 10_000;
/// Far below what a worker can do, and enough for a few calls beyond p99.9 in a short run.
const RATE: f64 = 2_000.0;

pub(crate) fn measure(
    common: &Common,
    mut load: LoadArgs,
    keys: Option<usize>,
) -> Result<ExitCode> {
    checks::require_own_server(common, "bench neighbours")?;
    checks::refuse_sweeps(&load, "bench neighbours")?;
    if load.clients.is_some() {
        bail!(Usage("--clients does not apply: each tenant has one client thread".into()));
    }
    if load.transports.len() > 1 || load.transports == [Transport::Dpdk] {
        bail!(Usage("bench neighbours takes one transport, tcp or udp".into()));
    }
    let flood_in_flight = load.in_flight.pop().unwrap_or(USUAL_IN_FLIGHT);
    let neighbourhood =
        Neighbourhood { keys: keys.unwrap_or(KEYS) as u64, flood_in_flight, loops_per_s: None };
    load.rate.resize(1, Rate::PerSecond(RATE));
    if load.placement.is_empty() {
        load.placement.push(Policy::Placed(Placement::Server));
    }
    let mut seen = Vec::new();
    let cases = Case::ALL.map(|case| (Some(case.name.into()), case));
    let results = Testbed::new(common, &load)?.compare(&cases, |testbed, case, &(mut plan)| {
        // A call that never yields outlives its connection, and would disturb the next case.
        if !seen.is_empty() {
            testbed.restart_server()?;
        }
        plan.clients = 1;
        let (run, neighbours) = testbed.drive(|target| neighbourhood.run(case, target, &plan))?;
        seen.push((case, neighbours));
        Ok(run)
    })?;
    let text = format!(
        "The well-behaved tenant:\n\n{}\n\nIts neighbours:\n\n{}\n\n{}",
        latencies(&results.runs, &seen),
        neighbours(&seen),
        results.verdict(),
    );
    results.publish(common.json, &load, &text)
}

/// A run's case, and what its neighbours got.
type Seen = (Case, Vec<NeighbourTally>);

fn latencies(runs: &[Run], seen: &[Seen]) -> String {
    let rows = runs.iter().zip(seen).map(|(run, (case, _))| {
        let (rate, wait) = (grouped(run.total.ops_per_s()), time(run.client_wait_ns_per_op));
        let [p50, p99, p999, max] = [0.5, 0.99, 0.999, 1.0].map(|it| latency(&run.total, it));
        (
            &*run.transport,
            [case.name.into(), run.placement.clone(), rate, p50, p99, p999, max, wait],
        )
    });
    let header = ["case", "placement", "calls/s", "p50", "p99", "p99.9", "max", "client wait"];
    table::render_with_transports(header, rows)
}

fn neighbours(seen: &[Seen]) -> String {
    let header = ["case", "neighbour", "in flight", "answers/s", "stopped", "refused", "timed out"];
    let row = |case: &Case, tally: &NeighbourTally| {
        [
            case.name.into(),
            <&str>::from(tally.neighbour).into(),
            grouped(tally.in_flight as f64),
            grouped(tally.answered as f64 / tally.seconds),
            grouped(tally.stopped as f64),
            grouped(tally.refused as f64),
            grouped(tally.timed_out as f64),
        ]
    };
    let rows = seen.iter().flat_map(|(case, all)| all.iter().map(move |tally| row(case, tally)));
    table::render(header, rows)
}
