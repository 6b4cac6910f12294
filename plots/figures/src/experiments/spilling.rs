//! A server that has more data than memory.

use splinter_client::Placement;
use splinter_plots::{Axis, Kind, Panel, Series, Unit};
use splinter_workloads::Popularity;

use super::shared::log_throughput;
use crate::job::{Trial, Work};
use crate::lab::Experiment;
use crate::sample::Sample;

pub(super) const SPILL: Experiment = Experiment {
    name: "spill",
    title: "Throughput against the share of the data that fits in memory",
    caption: "Plain gets of 1 KiB values, with 128 in flight for each client thread, from a server that \
        spills to the system's temporary folder. The share is max-memory-bytes over what the records \
        count. Each run follows a warm-up in which records move in and out of memory, and every answer \
        is checked.",
    panels: |lab| {
        let series = |(name, popularity)| {
            let point = |memory_percent: u32| {
                let trial =
                    lab.trial(Work::Spill { memory_percent, popularity }, Placement::Server);
                lab.point(
                    memory_percent.into(),
                    Trial { depth: Some(128), ..trial },
                    Sample::ops_per_s,
                )
            };
            Series::new(name, [120, 75, 50, 25, 12].map(point).into_iter().rev())
        };
        let series =
            [("Zipfian", Popularity::Zipfian), ("uniform", Popularity::Uniform)].map(series);
        let x = Axis::linear("Memory as a share of the data", Unit::Percent);
        vec![Panel::new(Kind::Lines, x, log_throughput(), series)]
    },
};
