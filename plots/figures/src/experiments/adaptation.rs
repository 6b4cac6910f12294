//! How the adaptive placements decide: with k, with a call's shape, and after a change.

use std::collections::BTreeMap;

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
    caption: "Each run has calls with n dependent gets and c of compute, with 256 in flight for each \
        client thread. The upper panels have a cell for each n and c. They show no threshold, because \
        D depends on how many requests travel together, and so differs from run to run. The lower \
        panels sort the same runs by (c + D + I) / D, rounded down to a power of two, with the D and \
        I that the server had measured at the end of that run. A call is in class C if that is at \
        least n, so in the cells on and above the line. Under asfp such a call still stays if the \
        server is not overloaded, or if it ends before it offers to yield.",
    panels: |lab| {
        [ADAPTIVE.map(|it| map_by_time(lab, it)), ADAPTIVE.map(|it| map_by_requests(lab, it))]
            .concat()
    },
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

fn map_reads(lab: &Lab) -> &'static [u32] {
    lab.effort().pick(&[1, 4, 16, 64], &[1, 2, 4, 8, 16, 32, 64])
}

/// The gets and the compute of each of the map's loads, with its repeats.
fn map_runs<'a>(lab: &'a Lab, placement: Placement) -> Vec<(u32, u64, &'a [Sample])> {
    let computes_ns = computes_ns(lab).iter().filter(|&&compute_ns| compute_ns > 0);
    let shapes = map_reads(lab).iter().flat_map(|&n| computes_ns.clone().map(move |&c| (n, c)));
    shapes.map(|(n, c)| (n, c, lab.samples(chase(lab, n, c, placement)))).collect()
}

fn map_panel(placement: Placement, y: Axis, series: impl IntoIterator<Item = Series>) -> Panel {
    let x = Axis::log("Dependent gets per call, n", Unit::None);
    Panel::new(Kind::Map, x, y, series).titled(placement.to_string())
}

fn map_by_time(lab: &Lab, placement: Placement) -> Panel {
    let cells = map_runs(lab, placement).into_iter().map(|(reads, compute_ns, repeats)| {
        Point::cell(reads.into(), compute_ns as f64, repeats.iter().map(Sample::on_client_percent))
    });
    map_panel(placement, compute_axis(), [Series::new("calls", cells)])
}

fn map_by_requests(lab: &Lab, placement: Placement) -> Panel {
    let (mut shares, mut requests_ns) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
    for (reads, compute_ns, repeats) in map_runs(lab, placement) {
        for sample in repeats {
            let Some((d_ns, i_ns)) = sample.request_ns.zip(sample.invocation_ns) else { continue };
            let row = whole_requests(compute_ns as f64, d_ns, i_ns);
            shares.entry((reads, row)).or_default().push(sample.on_client_percent());
            requests_ns.push(d_ns);
        }
    }
    lab.note(match Spread::of(&requests_ns) {
        Some(Spread { median, min, max }) => format!(
            "Under {placement}, D was {median:.0} ns in the median run, and from {min:.0} to {max:.0} ns."
        ),
        None => format!("Under {placement}, the server did not tell its D and I."),
    });
    let cells =
        shares.into_iter().map(|((n, row), shares)| Point::cell(n.into(), row as f64, shares));
    let threshold = map_reads(lab).iter().map(|&n| Point::at(n.into(), [n.into()]));
    let series = [
        Series::new("calls", cells),
        Series::new("class C begins: c = nD − (D + I)", threshold).styled("model"),
    ];
    map_panel(placement, Axis::log("(c + D + I) / D, rounded down", Unit::None), series)
}

/// The server's time for a call in units of D, rounded down to a power of two.
fn whole_requests(c_ns: f64, d_ns: f64, i_ns: f64) -> u64 {
    1 << (((c_ns + d_ns + i_ns) / d_ns) as u64).max(1).ilog2()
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_run_is_in_the_row_of_n_from_the_threshold_of_its_own_d() {
        for (n, d_ns) in [(2_u32, 100.0), (8, 100.0), (8, 4_000.0)] {
            let threshold_ns = f64::from(n - 1) * d_ns - 30.0;
            let rows =
                [-1.0, 0.0].map(|more_ns| whole_requests(threshold_ns + more_ns, d_ns, 30.0));
            assert_eq!(rows, [n / 2, n].map(u64::from));
        }
    }
}
