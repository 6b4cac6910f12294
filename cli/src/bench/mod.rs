//! `splinter bench` and `splinter demo`: a workload under each placement, checked and measured.
//!
//! `splinter-workloads` makes the load. This module finds it a server and cores, and prints.

mod cores;
mod demo;
mod graph;
mod neighbours;
mod options;
mod results;
mod rig;
mod scratch;
mod server;
mod table;
mod tenants;

use std::process::ExitCode;

use anyhow::{Result, bail};
use splinter_workloads::{Bank, Chase, ChaseOptions, Mix, Run, Workload};

pub(crate) use self::demo::demo;
pub(crate) use self::options::{BenchArgs, DemoArgs};
use self::options::{LoadArgs, WorkloadArgs};
use self::results::Results;
use self::rig::Rig;
use self::table::{grouped, latency, share, time};
use crate::exit::Usage;
use crate::{Common, output};

const CHASE_KEYS: usize = 1_000_000;
const BANK_KEYS: usize = 100_000;

/// Runs `splinter bench`.
pub(crate) fn bench(common: &Common, args: BenchArgs) -> Result<ExitCode> {
    let BenchArgs { workload, keys, load } = args;
    rig::check_options(common, &load)?;
    match workload {
        WorkloadArgs::Chase { reads, compute_ns, no_yield, tenants, tenant_skew } => {
            let keys = keys.unwrap_or(CHASE_KEYS) as u64;
            let options = ChaseOptions { keys, reads, compute_ns, yielding: !no_yield };
            if tenants.is_empty() {
                measure(common, &load, Chase::new(options))
            } else {
                tenants::measure(common, &load, options, &tenants, tenant_skew)
            }
        }
        WorkloadArgs::Neighbours => neighbours::measure(common, load, keys),
        WorkloadArgs::Bank => measure(common, &load, Bank::new(keys.unwrap_or(BANK_KEYS))),
        WorkloadArgs::Tao { graph, suggest, writes } => {
            if graph.is_some() && keys.is_some() {
                bail!(Usage("--keys sizes a generated graph; leave it out with --graph".into()));
            }
            let mut mix = Mix::TAO;
            (mix.suggest_percent, mix.write_percent) = (suggest, writes);
            measure(common, &load, graph::workload(graph.as_deref(), keys, mix, load.seed)?)
        }
    }
}

fn measure(common: &Common, load: &LoadArgs, mut workload: impl Workload) -> Result<ExitCode> {
    let rig = Rig::new(common, load)?;
    output::note(format_args!("setting {} up", workload.name()));
    rig.set_up(&mut workload)?;
    let results = rig.measure(&mut workload)?;
    results.publish(common.json, load.out.as_deref(), &summary(&results, load.repeats))
}

fn summary(results: &Results, repeats: u32) -> String {
    let header = [
        "\nplacement",
        "\ncalls/s",
        "\np50",
        "\np99",
        "ran on\nserver",
        "pushed\nback",
        "\naborts",
        "server\nCPU/op",
        "client\nCPU/op",
    ];
    let mut text = table::render(header, results.runs.iter().map(row));
    if repeats > 1 {
        let medians = results.median_rates().into_iter();
        let rows = medians.map(|(placement, rate)| [placement.into(), grouped(rate)]);
        text = text + "\n\n" + &table::render(["placement", "median calls/s"], rows);
    }
    format!("{text}\n\n{}", results.verdict())
}

fn row(run: &Run) -> [String; 9] {
    let total = &run.total;
    [
        run.placement.clone(),
        grouped(total.ops_per_s()),
        latency(total, 0.5),
        latency(total, 0.99),
        share(total.on_server, total),
        share(total.pushed_back, total),
        grouped(total.aborts as f64),
        time(run.server_cpu_ns_per_op),
        time(run.client_cpu_ns_per_op),
    ]
}
