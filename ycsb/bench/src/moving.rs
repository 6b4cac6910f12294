//! `bench move`: a tenant moves between two servers, with no load and then under plain operations.

use std::process::ExitCode;

use anyhow::Result;
use splinter_console::{Common, output};
use splinter_workloads::Run;

use crate::cluster::{ClusterOptions, check_options};
use crate::options::LoadArgs;
use crate::pair::{Moves, Pair};
use crate::table::{self, grouped, time};

const KEYS: usize = 5_000_000;

pub(crate) fn measure(
    common: &Common,
    mut load: LoadArgs,
    keys: Option<usize>,
    writes: f64,
) -> Result<ExitCode> {
    check_options(common, &mut load, "move")?;
    let (options, keys) = (ClusterOptions::of(&load, Pair::SERVERS)?, keys.unwrap_or(KEYS));
    let pair = Pair::start(&options)?;
    output::note(format_args!(
        "started etcd and two servers; loading {} records",
        grouped(keys as f64)
    ));
    let mut workload = pair.0.load(keys as u64, writes)?;
    let measure = |plan: &_| pair.measure(&mut workload, plan);
    options.report((common, &load, Pair::SERVERS), measure, |runs| summary(runs, keys as f64))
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
