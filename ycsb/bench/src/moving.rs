//! `bench move`: a tenant moves between two servers, with no load and then under plain operations.

use std::process::ExitCode;

use anyhow::{Context, Result};
use splinter_console::{Common, output};
use splinter_workloads::{Run, USUAL_IN_FLIGHT, cores};

use crate::options::LoadArgs;
use crate::pair::{Moves, Pair, check_options};
use crate::results::{Machine, Results};
use crate::table::{self, grouped, time};
use crate::watch;

const KEYS: usize = 5_000_000;

pub(crate) fn measure(
    common: &Common,
    mut load: LoadArgs,
    keys: Option<usize>,
    writes: f64,
) -> Result<ExitCode> {
    check_options(common, &mut load, "move")?;
    let (allowed, keys) =
        (cores::allowed().context("cannot tell which cores may be used")?, keys.unwrap_or(KEYS));
    let pair = Pair::start(
        &allowed,
        (load.workers, load.clients),
        load.data_dir.as_deref(),
        &load.settings,
    )?;
    if allowed.len() < 3 {
        output::note("note: with fewer than three cores, both servers and the client share them");
    }
    output::note(format_args!(
        "started etcd and two servers; loading {} records",
        grouped(keys as f64)
    ));
    let (mut workload, mut runs) = (pair.load(keys as u64, writes)?, Vec::new());
    let steps = load.repeated(&load.round(1, pair.clients, USUAL_IN_FLIGHT));
    for (step, number) in steps.iter().zip(1..) {
        let run = runs.push_mut(pair.measure(&mut workload, &step.plan)?);
        run.build = splinter_server::build().map(Into::into);
        run.label.clone_from(&load.label);
        watch::note_end(run, "move", number, steps.len());
        if run.failure.is_some() {
            break;
        }
    }
    let (machine, cores) = (Machine::describe(allowed.len()), pair.cores.clone());
    let results = Results { machine, cores, runs, sources: Vec::new(), trackers: None, disk: None };
    let text = format!("{}\n\n{}", summary(&results.runs, keys as f64), results.verdict());
    results.publish(common.json, &load, &text)
}

fn summary(runs: &[Run], records: f64) -> String {
    let header = [
        "idle move\nrecords/s",
        "loaded move\nrecords/s",
        "calls/s\nbefore",
        "calls/s\nduring",
        "longest gap\nduring",
        "longest gap\notherwise",
    ];
    let row = |run: &Run| {
        let Moves { idle_ms, began_ms, ended_ms, gap_ms, other_gap_ms } =
            Moves::among(&run.params)?;
        let rate = |from_ms: f64, to_ms: f64| {
            let within = run.timeline.iter().filter(|it| (from_ms..to_ms).contains(&it.start_ms));
            grouped(
                within.clone().map(|it| it.ops_per_s).sum::<f64>() / within.count().max(1) as f64,
            )
        };
        let [idle, loaded] =
            [idle_ms, ended_ms - began_ms].map(|time_ms| grouped(records * 1e3 / time_ms));
        let [gap, other_gap] = [gap_ms, other_gap_ms].map(|gap_ms| time(Some(gap_ms * 1e6)));
        Some(("tcp", [idle, loaded, rate(0.0, began_ms), rate(began_ms, ended_ms), gap, other_gap]))
    };
    table::render_with_transports(header, runs.iter().filter_map(row))
}
