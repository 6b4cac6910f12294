//! `splinter bench chase --tenants`: what it costs to divide the same work among more tenants.

use std::process::ExitCode;

use anyhow::Result;
use splinter_console::Usage;
use splinter_console::text::counted;
use splinter_console::{Common, output};
use splinter_workloads::{ChaseOptions, Run, TenantChase, run_with_progress};

use crate::checks;
use crate::options::LoadArgs;
use crate::results::Results;
use crate::spread::Repeats;
use crate::table::{self, grouped, latency, share, time};
use crate::testbed::{self, Testbed};
use crate::watch;

pub(crate) fn measure(
    common: &Common,
    load: &LoadArgs,
    options: ChaseOptions,
    counts: &[usize],
    skew: f64,
) -> Result<ExitCode> {
    checks::require_own_server(common, "--tenants")?;
    checks::refuse_sweeps(load, "--tenants")?;
    check_counts(counts, options.keys)?;
    let mut copies = testbed::copies(common, load, || Ok(TenantChase::new(options, counts, skew)))?;
    let mut testbed = Testbed::new(common, load)?;
    let tenants = |count: usize| counted(count as u64, "tenant");
    output::note(format_args!("setting chase up in {}", tenants(counts.iter().sum())));
    testbed.set_up(&mut copies)?;
    let variants: Vec<_> = counts.iter().map(|&count| (Some(tenants(count)), count)).collect();
    let results = testbed.compare(&variants, |testbed, count, plan| {
        let workload = testbed.pick(&mut copies);
        workload.select(count);
        testbed
            .drive(|target| run_with_progress(workload, target, plan, &mut watch::progress(plan)))
    })?;
    let mut parts = vec![each_run(&results), results.verdict()];
    if counts.len() > 1 || load.rounds() > 1 {
        parts.insert(1, ratios(&results, counts[0]));
    }
    results.publish(common.json, load, &parts.join("\n\n"))
}

fn check_counts(counts: &[usize], keys: u64) -> Result<(), Usage> {
    checks::check_list("tenants", counts)?;
    for &count in counts {
        if count as u64 > keys {
            return Err(Usage(format!(
                "{keys} keys cannot be divided among {count} tenants; raise --keys"
            )));
        }
    }
    Ok(())
}

fn each_run(results: &Results) -> String {
    let header = [
        "\nplacement",
        "\ntenants",
        "\ncalls/s",
        "\np50",
        "\np99",
        "ran on\nserver",
        "server\nCPU/op",
        "client\nCPU/op",
    ];
    let row = |run: &Run| {
        [
            run.placement.clone(),
            run.params["tenants"].to_string(),
            grouped(run.total.ops_per_s()),
            latency(&run.total, 0.5),
            latency(&run.total, 0.99),
            share(run.total.on_server, &run.total),
            time(run.server_cpu_ns_per_op),
            time(run.client_cpu_ns_per_op),
        ]
    };
    let rows = results.runs.iter().map(|run| (&*run.transport, row(run)));
    table::render_with_transports(header, rows)
}

/// Each count's median throughput, against the first count's under the same placement and transport.
fn ratios(results: &Results, first_count: usize) -> String {
    let all = Repeats::among(&results.runs);
    let row = |repeats: &Repeats| {
        let is_alike =
            |it: &&Repeats| (it.placement, it.transport) == (repeats.placement, repeats.transport);
        let base = all.iter().find(is_alike).unwrap_or(repeats);
        let rates = repeats.ops_per_s;
        [
            repeats.placement.into(),
            results.runs[repeats.runs[0]].params["tenants"].to_string(),
            grouped(rates.median),
            grouped(rates.min),
            grouped(rates.max),
            table::ratio(rates.median, base.ops_per_s.median),
        ]
    };
    let against = format!("against {first_count}");
    let header = ["placement", "tenants", "median calls/s", "lowest", "highest", &against];
    table::render_with_transports(header, all.iter().map(|it| (it.transport, row(it))))
}
