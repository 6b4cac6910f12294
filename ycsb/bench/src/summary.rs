//! The text that `splinter bench` prints: the runs, their functions, their spread and the checks.

use splinter_console::text::printable;
use splinter_workloads::{FunctionTally, Interval, Run};

use crate::results::Results;
use crate::spread::{self, Repeats, Spread};
use crate::table::{self, grouped, latency, share, time};
use crate::tuning;

const BAR_LEN_MAX: usize = 21;

pub(crate) fn of(results: &Results) -> String {
    let runs = &named(&results.runs);
    let mut parts = vec![each_run(runs)];
    if runs.iter().any(|run| run.by_function.len() > 1) {
        parts.push(each_function(runs));
    }
    if runs.iter().any(|run| !run.timeline.is_empty()) {
        parts.push(timelines(runs));
    }
    if runs.iter().any(|run| run.repeat > 0) {
        parts.push(spreads(runs));
    }
    parts.extend(curves(&results.runs));
    parts.push(results.verdict());
    parts.extend(results.disk.as_ref().map(ToString::to_string));
    let advice = tuning::recommend(&results.runs);
    let advice = Vec::from_iter(advice.iter().map(|it| it.sentence())).join("\n");
    parts.extend((!advice.is_empty()).then_some(advice));
    parts.join("\n\n")
}

/// For each closed loop that open ones have followed, their latency on the way up to its rate.
fn curves(runs: &[Run]) -> Vec<String> {
    let closed: Vec<_> = runs.iter().map(|run| Run { offered_rate: None, ..run.clone() }).collect();
    let (names, all) = (named(&closed), Repeats::among(runs));
    let rate_of = |it: &Repeats| runs[it.runs[0]].offered_rate;
    let curve = |capacity: &Repeats| {
        let name = &names[capacity.runs[0]].placement;
        let is_alike = |it: &&Repeats| {
            names[it.runs[0]].placement == *name && it.transport == capacity.transport
        };
        let points = all
            .iter()
            .filter(is_alike)
            .filter_map(|it| Some((rate_of(it)?, it, it.p50_us?, it.p99_us?)));
        let least_us = points.clone().map(|it| it.3.median).reduce(f64::min)?;
        let row = |(rate, it, p50_us, p99_us): (f64, &Repeats, Spread, Spread)| {
            let [p50, p99] = [p50_us, p99_us].map(|it| time(Some(it.median * 1e3)));
            let bar = "#"
                .repeat((1 + (2.0 * (p99_us.median / least_us).log2()) as usize).min(BAR_LEN_MAX));
            [grouped(rate), grouped(it.ops_per_s.median), p50, p99, format!("{bar:BAR_LEN_MAX$}")]
        };
        let table = table::render(
            ["offered", "calls/s", "p50", "p99", "p99: ## is a doubling"],
            points.map(row),
        );
        let transport = if capacity.transport == "tcp" {
            String::new()
        } else {
            format!(" on {}", capacity.transport)
        };
        Some(format!(
            "The capacity of {name}{transport} is {} calls/s.\n{table}",
            grouped(capacity.ops_per_s.median)
        ))
    };
    all.iter().filter(|it| rate_of(it).is_none()).filter_map(curve).collect()
}

/// The runs, each with what tells it from the others added to the name of its placement.
fn named(runs: &[Run]) -> Vec<Run> {
    let name = |(run, label): (&Run, String)| match &*label {
        "" => run.clone(),
        _ => Run { placement: format!("{}, {}", run.placement, printable(&label)), ..run.clone() },
    };
    runs.iter().zip(spread::labels(runs)).map(name).collect()
}

fn each_run(runs: &[Run]) -> String {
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
    let row = |run: &Run| {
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
    };
    table::render_with_transports(header, runs.iter().map(|run| (&*run.transport, row(run))))
}

fn each_function(runs: &[Run]) -> String {
    let header = [
        "\nfunction",
        "\nplacement",
        "\ncalls/s",
        "\np50",
        "\np99",
        "ran on\nserver",
        "pushed\nback",
    ];
    let row = |run: &Run, FunctionTally { function, tally }: &FunctionTally| {
        [
            printable(function),
            run.placement.clone(),
            grouped(tally.ops_per_s()),
            latency(tally, 0.5),
            latency(tally, 0.99),
            share(tally.on_server, tally),
            share(tally.pushed_back, tally),
        ]
    };
    let rows = runs
        .iter()
        .flat_map(|run| run.by_function.iter().map(move |it| (&*run.transport, row(run, it))));
    let mut rows: Vec<_> = rows.collect();
    // The sort is stable, so each function's placements stay in the order in which they ran.
    rows.sort_by(|one, other| one.1[0].cmp(&other.1[0]));
    table::render_with_transports(header, rows)
}

fn timelines(runs: &[Run]) -> String {
    let header =
        ["placement", "from ms", "calls/s", "p99", "on server", "on client", "pushed back"];
    let row = |run: &Run, interval: &Interval| {
        [
            run.placement.clone(),
            grouped(interval.start_ms),
            grouped(interval.ops_per_s),
            time(interval.p99_us.map(|p99_us| p99_us * 1e3)),
            grouped(interval.on_server as f64),
            grouped(interval.on_client as f64),
            grouped(interval.pushed_back as f64),
        ]
    };
    let rows = runs
        .iter()
        .flat_map(|run| run.timeline.iter().map(move |it| (&*run.transport, row(run, it))));
    table::render_with_transports(header, rows)
}

fn spreads(runs: &[Run]) -> String {
    let header = [
        "\nplacement",
        "\nruns",
        "median\ncalls/s",
        "\nlowest",
        "\nhighest",
        "standard\ndeviation",
        "lowest\np99",
        "highest\np99",
    ];
    let row = |repeats: Repeats| {
        let Spread { median, min, max, standard_deviation } = repeats.ops_per_s;
        [
            repeats.placement.into(),
            repeats.runs.len().to_string(),
            grouped(median),
            grouped(min),
            grouped(max),
            standard_deviation.map_or(table::UNMEASURED.into(), grouped),
            time(repeats.p99_us.map(|p99_us| p99_us.min * 1e3)),
            time(repeats.p99_us.map(|p99_us| p99_us.max * 1e3)),
        ]
    };
    let rows = Repeats::among(runs).into_iter().map(|it| (it.transport, row(it)));
    table::render_with_transports(header, rows)
}
