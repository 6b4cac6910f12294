//! The Splinter paper's figures, on what functions cost and save against plain operations.

use splinter_client::Placement::{Auto, Client, Server};
use splinter_plots::{Axis, Kind, Panel, Point, Series, Unit};

use super::shared::{PLACEMENTS, at_depth, latency, log_throughput, relative, throughput};
use crate::job::{Trial, Work};
use crate::lab::{Experiment, Lab};
use crate::sample::Metric;
use crate::sample::Sample;

const CALLS_PER_S_BESIDE_LOOPS: f64 = 50_000.0;

pub(super) const OVERHEAD: Experiment = Experiment {
    name: "splinter-6",
    title: "YCSB-B with plain operations and with functions (Splinter figure 6)",
    caption: "95% gets and 5% puts of 100-byte records, under Zipfian keys. The load is an open \
        loop, at shares of the rate that the same series reached with 1,024 calls in flight; \
        latency runs from when a call was due. There is one tenant, where the paper had 1,024.",
    panels: |lab| {
        let trial = |is_plain| lab.trial(Work::YcsbB { is_plain }, Server);
        open_loops(lab, &[("plain", "plain", trial(true)), ("functions", "server", trial(false))])
    },
};

pub(super) const TENANTS: Experiment = Experiment {
    name: "splinter-8",
    title: "Throughput against the number of tenants (Splinter figure 8)",
    caption: "Each call reads one record, with a plain get or through its tenant's own library. The \
        same amount of data is divided among the tenants, which are chosen with a Zipfian skew of \
        0.1 and share each client's connection. The rate is that with 1,024 calls in flight. The \
        paper ran YCSB-B, gave each tenant its own million records, and took the rate at which the \
        median latency crossed 10 µs.",
    panels: |lab| {
        let counts: &[usize] = lab.effort().pick(&[1, 8, 64, 1024], &[1, 8, 32, 128, 512, 1024]);
        let series = |name, is_plain| {
            let point = |&count: &usize| {
                let trial = lab.trial(Work::Tenants { count, is_plain }, Server);
                lab.point(count as f64, trial, Sample::ops_per_s)
            };
            Series::new(name, counts.iter().map(point))
        };
        let series = [series("plain", true), series("functions", false).styled("server")];
        vec![Panel::new(Kind::Lines, Axis::log("Tenants", Unit::None), throughput(), series)]
    },
};

pub(super) const ENDLESS: Experiment = Experiment {
    name: "splinter-11",
    title: "Cheap calls beside endless ones that never yield (Splinter figure 11)",
    caption: "One tenant offers 50,000 calls a second, each of one get. Another starts endless loops \
        at a fixed rate, from before the warm-up; the ratio is of those that it did start. Each run \
        has a new server and four times the usual window. The paper offered 3 million calls a \
        second, and had a spare core for the offenders. Here they go to threads of low priority on \
        the workers' cores, and a function that has overrun twice goes there directly.",
    panels: |lab| {
        let series = |name, metric: Metric| {
            let point = |ratio: f64| {
                let calls_per_s = CALLS_PER_S_BESIDE_LOOPS;
                let work = Work::Endless { calls_per_s, loops_per_s: ratio * calls_per_s };
                let samples = lab.samples(Trial { windows: 4, ..lab.trial(work, Server) });
                Point::both(samples.iter().filter_map(loops_per_call), samples.iter().map(metric))
            };
            Series::new(name, [0.0, 1e-4, 1e-3, 1e-2].map(point))
        };
        let x = Axis::log("Endless calls for each cheap one", Unit::None);
        let latencies =
            [series("median", Sample::p50_us), series("99th percentile", Sample::p99_us)];
        vec![
            Panel::new(Kind::Lines, x.clone(), latency("Latency"), latencies),
            Panel::new(Kind::Lines, x, throughput(), [series("cheap calls", Sample::ops_per_s)]),
        ]
    },
};

pub(super) const POWER: Experiment = Experiment {
    name: "splinter-14",
    title: "Aggregation with more and more compute (Splinter figure 14)",
    caption: "Each call reads a list, sums the two records that it names, and raises the sum to a \
        power with that many 64-bit multiplications. There are 256 calls in flight for each client \
        thread, and one tenant. The paper's client-side series was written by hand; here the same \
        function runs on the client, and validates its reads.",
    panels: |lab| {
        let exponents: &[u32] = lab.effort().pick(
            &[0, 2_000, 20_000, 100_000],
            &[0, 1_000, 2_000, 5_000, 10_000, 20_000, 50_000, 100_000],
        );
        let series = PLACEMENTS.map(|placement| {
            let point = |&exponent: &u32| {
                let trial = at_depth(lab, Work::Power { exponent }, placement);
                lab.point(exponent.into(), trial, Sample::ops_per_s)
            };
            Series::new(placement.to_string(), exponents.iter().map(point))
        });
        let x = Axis::log("Multiplications per call", Unit::None);
        let rates = Panel::new(Kind::Lines, x, log_throughput(), series);
        vec![rates.clone(), relative(rates)]
    },
};

pub(super) const TAO: Experiment = Experiment {
    name: "splinter-15",
    title: "TAO's latency against its throughput (Splinter figure 15)",
    caption: "60% obj_get and 40% assoc_range, in one tenant, on a generated graph of 4,000 nodes. \
        The paper's Extension is server, and its Native is client, which here runs the same \
        functions on the client. Its Combined reads objects with plain gets. The load is an open \
        loop, at shares of the rate that the same series reached with 1,024 calls in flight.",
    panels: |lab| {
        let trial =
            |placement, has_plain_objects| lab.trial(Work::Tao { has_plain_objects }, placement);
        let series = [
            ("server", "server", trial(Server, false)),
            ("client", "client", trial(Client, false)),
            ("combined", "plain", trial(Server, true)),
            ("auto", "auto", trial(Auto, false)),
        ];
        open_loops(lab, &series)
    },
};

/// The median and the tail against the achieved rate, for each name, style and closed loop.
fn open_loops(lab: &Lab, series: &[(&str, &str, Trial)]) -> Vec<Panel> {
    let percents: &[u32] = lab.effort().pick(&[10, 40, 70, 95], &[10, 30, 50, 70, 85, 95]);
    let panel = |label, metric: Metric| {
        let series = series.iter().map(|(name, style, trial)| {
            let point = |&percent: &u32| {
                let samples =
                    lab.samples(Trial { offered_percent: Some(percent), ..trial.clone() });
                Point::both(samples.iter().map(Sample::ops_per_s), samples.iter().map(metric))
            };
            Series::new(*name, percents.iter().map(point)).styled(*style)
        });
        Panel::new(Kind::Lines, throughput(), latency(label), series)
    };
    vec![panel("Median latency", Sample::p50_us), panel("99th percentile", Sample::p99_us)]
}

fn loops_per_call(sample: &Sample) -> Option<f64> {
    let neighbour = &sample.params["neighbours"][0];
    Some(neighbour["started"].as_f64()? / neighbour["seconds"].as_f64()? / CALLS_PER_S_BESIDE_LOOPS)
}
