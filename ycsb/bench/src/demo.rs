//! `splinter demo`: cheap and heavy calls on one social graph, under each placement.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use splinter_console::text::counted;
use splinter_console::{Common, output};
use splinter_workloads::{Run, SUGGEST_FRIENDS, SocialGraph, Tally, TaoMix};

use crate::checks;
use crate::graph;
use crate::options::{DemoArgs, Transport};
use crate::results::Results;
use crate::table::{self, grouped, latency, share};
use crate::testbed::{self, Testbed};

/// Runs `splinter demo`.
pub fn demo(common: &Common, args: DemoArgs) -> Result<ExitCode> {
    let DemoArgs { graph, suggest, load } = args;
    checks::refuse_phases(&load, "the demo")?;
    checks::refuse_sweeps(&load, "the demo")?;
    checks::check_options(common, &load)?;
    let mut mix = TaoMix::PROFILE;
    mix.suggest_percent = suggest;
    let mut copies =
        testbed::copies(common, &load, || graph::workload(graph.as_deref(), None, mix, load.seed))?;
    let mut testbed = Testbed::new(common, &load)?;
    output::note("loading the graph and checking every node's degree");
    testbed.set_up(&mut copies)?;
    let results = testbed.sweep(&mut copies, &[(None, ())], |_, (), _| Ok(()))?;
    let conclusion = conclusion(&results, &load.transports);
    let parts = [introduction(&copies[0], suggest), comparison(&results), conclusion];
    results.publish(common.json, &load, &parts.join("\n\n"))
}

fn introduction(workload: &SocialGraph, suggest_percent: f64) -> String {
    let largest = workload.largest_degrees().iter();
    let largest = largest.map(|(id, degree)| format!("node {id} has {degree}"));
    format!(
        "The store has the right degree for each of {}.\n\
         Most friends: {}.\n\
         Cheap calls read a count, a first page or an object.\n\
         Heavy calls, {suggest_percent}% of all, suggest friends of friends.",
        counted(workload.nodes() as u64, "node"),
        largest.collect::<Vec<_>>().join(", "),
    )
}

/// A run's cheap calls and its heavy ones.
fn by_weight(run: &Run) -> [Tally; 2] {
    let mut tallies = [(); 2].map(|()| Tally::new(Duration::from_secs_f64(run.seconds)));
    for row in &run.by_function {
        tallies[usize::from(row.function == SUGGEST_FRIENDS)].merge(&row.tally);
    }
    tallies
}

fn comparison(results: &Results) -> String {
    let header = [
        "\nplacement",
        "\ncalls/s",
        "\nkind",
        "\np50",
        "\np99",
        "ran on\nserver",
        "pushed\nback",
        "began on\nclient",
    ];
    let row = |[placement, rate]: [String; 2], kind: &str, tally: &Tally| {
        [
            placement,
            rate,
            kind.into(),
            latency(tally, 0.5),
            latency(tally, 0.99),
            share(tally.on_server, tally),
            share(tally.pushed_back, tally),
            share(tally.on_client - tally.pushed_back, tally),
        ]
    };
    let rows = results.runs.iter().flat_map(|run| {
        let [cheap, heavy] = by_weight(run);
        let totals = [run.placement.clone(), grouped(run.total.ops_per_s())];
        [row(totals, "cheap", &cheap), row(Default::default(), "heavy", &heavy)]
            .map(|row| (&*run.transport, row))
    });
    table::render_with_transports(header, rows)
}

fn conclusion(results: &Results, transports: &[Transport]) -> String {
    if !results.is_verified() {
        return "A check failed, so these figures mean nothing.".into();
    }
    let line = |transport: &Transport| {
        let (name, verdict) = (transport.name(), verdict(&results.median_rates(transport.name()))?);
        Some(if results.is_all_tcp() { verdict + "\n" } else { format!("{name}: {verdict}\n") })
    };
    let verdict: String = transports.iter().filter_map(line).collect();
    verdict + "Every answer and the final state matched an independent computation."
}

/// How `auto` did against the fixed placements, for better or worse.
fn verdict(rates: &[(&str, f64)]) -> Option<String> {
    let rate = |name| rates.iter().find(|it| it.0 == name && it.1 > 0.0).map(|it| it.1);
    let auto = rate("auto")?;
    let against = |name| Some(format!("{:.2}x that of {name}", auto / rate(name)?));
    let ratios: Vec<_> = ["server", "client"].into_iter().filter_map(against).collect();
    (!ratios.is_empty()).then(|| format!("Throughput under auto was {}.", ratios.join(" and ")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_verdict_follows_the_figures_also_when_auto_loses() {
        assert_eq!(
            verdict(&[("server", 200.0), ("client", 50.0), ("auto", 150.0)]).unwrap(),
            "Throughput under auto was 0.75x that of server and 3.00x that of client."
        );
        assert_eq!(verdict(&[("server", 0.0), ("auto", 1.0)]), None);
        assert_eq!(verdict(&[("server", 1.0), ("client", 1.0)]), None);
    }
}
