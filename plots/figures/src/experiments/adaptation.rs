//! How the adaptive placements decide: with k, with a call's shape, and after a change.

use splinter_client::Placement::{self, Client, Server};
use splinter_plots::{Axis, Kind, Panel, Point, Series, Spread, Unit};
use splinter_workloads::Interval;

use super::shared::{
    ADAPTIVE, PLACEMENTS, at_depth, chase, compute_axis, computes_ns, latency, log_throughput,
    on_client, throughput,
};
use crate::job::{Trial, Work};
use crate::lab::{Experiment, Lab};
use crate::sample::Metric;
use crate::sample::{Sample, percent};

pub(super) const OVERLOAD_K: Experiment = Experiment {
    name: "overload-k",
    title: "Throughput and tail latency against k",
    caption: "The server's setting overload-k is varied: the larger it is, the sooner calls leave \
        the server. There are 256 calls in flight for each client thread. The level lines are server \
        and client, which k does not touch. The mix is that of ASFP figure 12.",
    panels: |lab| {
        let works =
            [(Work::chase(2, 64_000), "2 gets and 64 µs"), (Work::Mix, "TAO, tree and forest")];
        let panels = |y: Axis, metric: Metric| {
            works
                .each_ref()
                .map(|(work, title)| against_k(lab, work, y.clone(), metric).titled(*title))
        };
        [
            panels(throughput(), Sample::ops_per_s),
            panels(latency("99th percentile"), Sample::p99_us),
        ]
        .concat()
    },
};

pub(super) const MAP: Experiment = Experiment {
    name: "map",
    title: "Where calls ran, by their gets and their compute",
    caption: "Each cell is a run of calls with n dependent gets and c of compute, with 256 in flight \
        for each client thread. The curve is the threshold c = nD − (D + I), above which a call \
        costs the server less if it runs on the client. D and I are the medians, over a panel's \
        runs, of what the server itself had measured at the end of each. D depends on how many \
        requests travel together, so each cell's own threshold differs. Under asfp, a call above \
        it still stays if the server is not overloaded, or if it ends within its first slice.",
    panels: |lab| ADAPTIVE.map(|placement| map(lab, placement)).into(),
};

pub(super) const SHIFT: Experiment = Experiment {
    name: "shift",
    title: "Across a shift in the workload",
    caption: "Each call makes two dependent gets and then computes, with 256 calls in flight for \
        each client thread. Half-way through a window of five times the usual length, the same \
        function's compute changes. Each point has the calls that ended within 25 ms.",
    panels: |lab| {
        let panels = |shift_ns| {
            [
                timeline(lab, shift_ns, log_throughput(), |interval| interval.ops_per_s),
                timeline(lab, shift_ns, on_client(), |it| percent(it.on_client, it.ended)),
                timeline(lab, shift_ns, latency("99th percentile"), |it| {
                    it.p99_us.unwrap_or(f64::NAN)
                }),
            ]
        };
        [(1_000, 64_000), (64_000, 1_000)].map(panels).concat()
    },
};

fn against_k(lab: &Lab, work: &Work, y: Axis, metric: Metric) -> Panel {
    let ks: &[f64] = lab
        .effort()
        .pick(&[0.5, 1.0, 2.0, 8.0, 32.0], &[0.25, 0.5, 1.0, 2.0, 4.0, 8.0, 16.0, 32.0]);
    let trial = |placement| at_depth(lab, work.clone(), placement);
    let fixed = [Server, Client].map(|placement| {
        let ends = [ks[0], ks[ks.len() - 1]].map(|k| lab.point(k, trial(placement), metric));
        Series::new(placement.to_string(), ends)
    });
    let adaptive = ADAPTIVE.map(|placement| {
        let point =
            |&k: &f64| lab.point(k, Trial { overload_k: Some(k), ..trial(placement) }, metric);
        Series::new(placement.to_string(), ks.iter().map(point))
    });
    Panel::new(Kind::Lines, Axis::log("k", Unit::None), y, [fixed, adaptive].concat())
}

fn map(lab: &Lab, placement: Placement) -> Panel {
    let reads: &[u32] = lab.effort().pick(&[1, 4, 16, 64], &[1, 2, 4, 8, 16, 32, 64]);
    let (mut cells, mut samples) = (Vec::new(), Vec::new());
    for &reads in reads {
        for &compute_ns in computes_ns(lab).iter().filter(|&&compute_ns| compute_ns > 0) {
            let repeats = lab.samples(chase(lab, reads, compute_ns, placement));
            let shares = repeats.iter().map(Sample::on_client_percent);
            cells.push(Point::cell(reads.into(), compute_ns as f64, shares));
            samples.extend(repeats);
        }
    }
    let spread = |cost_ns: fn(&Sample) -> Option<f64>| {
        Spread::of(&Vec::from_iter(samples.iter().copied().filter_map(cost_ns)))
    };
    let mut series = vec![Series::new("calls", cells)];
    match spread(|it| it.request_ns).zip(spread(|it| it.invocation_ns)) {
        Some((Spread { median: d_ns, min, max }, Spread { median: i_ns, .. })) => {
            lab.note(format!("Under {placement}, D was {d_ns:.0} ns (from {min:.0} to {max:.0} over the runs) and I \
                 was {i_ns:.0} ns."));
            let threshold = (1..=reads[reads.len() - 1]).map(f64::from);
            let threshold =
                threshold.map(|n| (n, n * d_ns - (d_ns + i_ns))).filter(|it| it.1 > 0.0);
            let points = threshold.map(|(n, c_ns)| Point::at(n, [c_ns]));
            series.push(Series::new("c = nD − (D + I)", points).styled("model"));
        }
        None => lab.note(format!("Under {placement}, the server did not tell its D and I.")),
    }
    let x = Axis::log("Dependent gets per call, n", Unit::None);
    Panel::new(Kind::Map, x, compute_axis(), series).titled(placement.to_string())
}

fn timeline(lab: &Lab, (from_ns, to_ns): (u64, u64), y: Axis, of: fn(&Interval) -> f64) -> Panel {
    let work = Work::Chase { reads: 2, compute_ns: from_ns, shift_compute_ns: Some(to_ns) };
    let samples = PLACEMENTS.map(|placement| {
        let trial = at_depth(lab, work.clone(), placement);
        lab.samples(Trial { windows: 5, timeline_ms: Some(25), ..trial })
    });
    let series = PLACEMENTS.into_iter().zip(samples).map(|(placement, repeats)| {
        let intervals = repeats.first().into_iter().flat_map(|it| it.timeline.iter().enumerate());
        let points = intervals.map(|(index, interval)| {
            let values = repeats.iter().filter_map(|sample| sample.timeline.get(index));
            Point::at(interval.start_ms / 1e3, values.map(of))
        });
        Series::new(placement.to_string(), points)
    });
    let panel = Panel::new(Kind::Timeline, Axis::linear("Time", Unit::Seconds), y, series);
    let panel = panel.titled(format!("From {} µs to {} µs", from_ns / 1_000, to_ns / 1_000));
    match samples[0].first().and_then(|sample| sample.shift_ms) {
        Some(shift_ms) => panel.marked(shift_ms / 1e3, "shift"),
        None => panel,
    }
}
