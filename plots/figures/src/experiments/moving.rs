//! What clients see while their tenant moves to another server, or gets another primary.

use splinter_bench::{Failover, Moves};
use splinter_client::Placement;
use splinter_plots::{Axis, Kind, Panel, Point, Series, Unit};
use splinter_workloads::Interval;

use super::shared::{latency, throughput};
use crate::job::{Trial, Work};
use crate::lab::{Experiment, Lab};
use crate::sample::Sample;

pub(super) const MOVE: Experiment = Experiment {
    name: "move",
    title: "Through a live move",
    caption: "Plain gets and puts of uniformly random keys, in a closed loop, while their tenant moves \
        between two servers that share an etcd. The target owns the tenant from the start of the move, \
        and pulls the records that gets wait for ahead of the rest. Each point has the operations that \
        ended within 25 ms. Moves differ in length, so each repeat is a line of its own, and the marks \
        are those of the first.",
    panels: |lab| {
        let panels =
            |y: Axis, of| [5, 100].map(|write_percent| timeline(lab, write_percent, y.clone(), of));
        let p99: fn(&Interval) -> f64 = |it| it.p99_us.unwrap_or(f64::NAN);
        if let Some(sample) = lab.samples(trial(lab, 5)).first() {
            lab.note(format!(
                "The tenant has {} records. Each server and the client have a third of the cores, or share them if \
                 there are fewer than three.",
                sample.params["keys"]
            ));
        }
        [panels(throughput(), |it| it.ops_per_s), panels(latency("99th percentile"), p99)].concat()
    },
};

pub(super) const FAILOVER: Experiment = Experiment {
    name: "failover",
    title: "Through a planned change of primary, and a failover",
    caption: "Plain gets and puts of uniformly random keys, half of each, in a closed loop on a group of \
        three servers in memory. A standby is promoted, and a second later it is killed. Each point has \
        the operations that ended within 25 ms. Each repeat is a line of its own, and the marks are those \
        of the first.",
    panels: |lab| {
        let samples = lab.samples(lab.trial(Work::Failover, Placement::Server));
        let panel = lines(samples, throughput(), |it| it.ops_per_s);
        lab.note("Each server and the client have a quarter of the cores, or share them if there are fewer than four.".into());
        vec![match samples.first().and_then(|sample| Failover::among(&sample.params)) {
            Some(it) => {
                panel.marked(it.promoted_ms / 1e3, "promote").marked(it.killed_ms / 1e3, "kill")
            }
            None => panel,
        }]
    },
};

fn lines(samples: &[Sample], y: Axis, of: fn(&Interval) -> f64) -> Panel {
    let series = samples.iter().zip(1..).map(|(sample, number)| {
        let points = sample.timeline.iter().map(|it| Point::at(it.start_ms / 1e3, [of(it)]));
        Series::new(format!("repeat {number}"), points)
    });
    Panel::new(Kind::Timeline, Axis::linear("Time", Unit::Seconds), y, series)
}

fn trial(lab: &Lab, write_percent: u32) -> Trial {
    Trial {
        windows: 6,
        timeline_ms: Some(25),
        ..lab.trial(Work::Move { write_percent }, Placement::Server)
    }
}

fn timeline(lab: &Lab, write_percent: u32, y: Axis, of: fn(&Interval) -> f64) -> Panel {
    let samples = lab.samples(trial(lab, write_percent));
    let panel = lines(samples, y, of).titled(format!("{write_percent}% puts"));
    match samples.first().and_then(|sample| Moves::among(&sample.params)) {
        Some(moves) => {
            panel.marked(moves.began_ms / 1e3, "move").marked(moves.ended_ms / 1e3, "done")
        }
        None => panel,
    }
}
