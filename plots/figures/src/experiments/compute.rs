//! The ASFP paper's microbenchmarks, in which a call's compute varies.

use splinter_client::Placement::{self, Asfp, Server};
use splinter_plots::{Axis, Kind, Panel, Point, Series, Unit};
use splinter_scale as scale;
use splinter_workloads::{Policy, Varied};

use super::shared::{
    ADAPTIVE, DEPTH, PLACEMENTS, against_compute, at_depth, chase, latency, log_throughput,
    on_client, over_compute, relative,
};
use super::simulated;
use crate::job::{CostsOf, Job};
use crate::job::{Trial, Work};
use crate::lab::{Experiment, Lab};
use crate::sample::Metric;
use crate::sample::{Calls, Sample, percent};

pub(super) const CROSSOVER: Experiment = Experiment {
    name: "asfp-1",
    title: "Server against client as compute grows (ASFP figure 1)",
    caption: "Each call makes two dependent gets and then computes, with 256 calls in flight for \
        each client thread. Beside the placements is a fixed split, which sends every other call to \
        the server. The paper's line for a client that knows each call's cost is the higher of \
        server and client here. The paper had 32 client cores for 8 server cores, so its clients \
        had CPU to spare; with as many client cores as server cores, they have not.",
    panels: |lab| {
        let series = |metric: Metric| {
            let half = over_compute(lab, "split:50", metric, |compute_ns| Trial {
                policy: Policy::Split(50.0),
                ..chase(lab, 2, compute_ns, Server)
            });
            placements(lab, 2, metric).into_iter().chain([half])
        };
        let rates = against_compute(log_throughput(), series(Sample::ops_per_s));
        vec![
            rates.clone(),
            relative(rates),
            against_compute(on_client(), series(Sample::on_client_percent)),
        ]
    },
};

pub(super) const READS: Experiment = Experiment {
    name: "asfp-6",
    title: "Throughput against compute, for 2, 3 and 4 gets (ASFP figure 6)",
    caption: "Each call makes dependent gets and then computes, with 256 calls in flight for each \
        client thread. Compute is in time, not cycles: on the paper's machines a microsecond is \
        2,400 cycles.",
    panels: |lab| {
        let panel = |reads| {
            against_compute(log_throughput(), placements(lab, reads, Sample::ops_per_s))
                .titled(format!("{reads} gets"))
        };
        let rates = [2, 3, 4].map(panel);
        [rates.clone(), rates.map(relative)].concat()
    },
};

pub(super) const SPREAD: Experiment = Experiment {
    name: "asfp-7",
    title: "Which calls leave the server when their compute varies (ASFP figure 7)",
    caption: "Each call makes two dependent gets and then computes for a time drawn from a normal \
        distribution, in steps of 100 ns. As in the paper the mean is 625 ns, or 1,500 of its \
        cycles, and the deviation a third of that. One curve is all the calls, and the others are \
        those of them that ended on the client. The load is set by the calls in flight for each \
        client thread.",
    panels: |lab| [DEPTH, 64, 8].map(|depth| spread(lab, depth)).into(),
};

pub(super) const POSITION: Experiment = Experiment {
    name: "asfp-8",
    title: "Throughput when the compute comes between the gets (ASFP figure 8)",
    caption: "Each call makes four dependent gets, and computes before, between or after them, with \
        256 calls in flight for each client thread. A call that is pushed back fetches the records \
        that it has not yet read. The paper has the positions in one panel, as rates.",
    panels: |lab| [0, 2, 4].map(|reads_before| relative(position(lab, reads_before))).into(),
};

pub(super) const LATENCY: Experiment = Experiment {
    name: "asfp-9",
    title: "Latency against compute (ASFP figure 9)",
    caption: "Each call makes two dependent gets and then computes, with 256 calls in flight for \
        each client thread. As in the paper the loop is closed, so most of the latency is queueing. \
        The paper shows only the median.",
    panels: |lab| {
        vec![
            against_compute(latency("Median latency"), placements(lab, 2, Sample::p50_us)),
            against_compute(latency("99th percentile"), placements(lab, 2, Sample::p99_us)),
        ]
    },
};

pub(super) const SHIPPING: Experiment = Experiment {
    name: "asfp-13",
    title: "Pushback with and without the records that were read (ASFP figure 13)",
    caption: "Each call makes dependent gets and then computes. With the server's setting \
        ship-reads off, a pushback carries no records, and the client fetches them again. Calls \
        that auto starts on the client are never pushed back. The real runs have 256 calls in \
        flight for each client thread. The paper had two gets; eight make more to fetch. The last \
        panel is simulated, with the paper's 8 server and 32 client cores and its costs.",
    panels: |lab| {
        let real = |reads| {
            let trial = |placement, ships_reads, compute_ns| {
                Trial { ships_reads, ..chase(lab, reads, compute_ns, placement) }.into()
            };
            shipping(lab, trial).titled(format!("{reads} gets"))
        };
        let at_scale = shipping(lab, |placement, ships_reads, compute_ns| Job::Simulated {
            point: scale::Point { ships_reads, ..simulated::paper_point(2, compute_ns, placement) },
            costs: CostsOf::Paper,
        });
        vec![real(2), real(8), at_scale.titled("2 gets, 8 + 32 cores")]
    },
};

pub(super) const ABORTS: Experiment = Experiment {
    name: "asfp-14",
    title: "Aborts against compute in a closed economy (ASFP figure 14)",
    caption: "The closed economy of YCSB+T, on 10,000 accounts that are chosen uniformly, with 256 \
        calls in flight for each client thread. Half of the calls read a balance. The others read \
        two, compute, and move money between them. An aborted attempt is tried again. The paper \
        does not give its number of accounts, on which the level of the curves depends. With \
        ship-reads off, a pushed-back call reads afresh once its client gets to it.",
    panels: |lab| {
        let trial = |placement, compute_ns| at_depth(lab, Work::Economy { compute_ns }, placement);
        let series = |metric| {
            let fetching = over_compute(lab, "asfp, ship-reads off", metric, |compute_ns| Trial {
                ships_reads: false,
                ..trial(Asfp, compute_ns)
            });
            let placed = PLACEMENTS.map(|it| over_compute(lab, it, metric, |ns| trial(it, ns)));
            placed.into_iter().chain([fetching.styled("asfp")])
        };
        let aborted = Axis::linear("Attempts that aborted", Unit::Percent);
        vec![
            against_compute(aborted, series(Sample::aborted_percent)),
            against_compute(log_throughput(), series(Sample::ops_per_s)),
        ]
    },
};

fn placements(lab: &Lab, reads: u32, metric: Metric) -> [Series; 4] {
    PLACEMENTS.map(|placement| {
        over_compute(lab, placement, metric, |compute_ns| chase(lab, reads, compute_ns, placement))
    })
}

/// `job` takes a placement, whether pushbacks carry records, and the compute.
fn shipping(lab: &Lab, job: impl Fn(Placement, bool, u64) -> Job) -> Panel {
    let series = |placement: Placement, ships_reads| {
        let name = format!("{placement}{}", if ships_reads { "" } else { ", ship-reads off" });
        over_compute(lab, name, Sample::ops_per_s, |it| job(placement, ships_reads, it))
            .styled(placement.to_string())
    };
    let with = PLACEMENTS.map(|placement| series(placement, true));
    let without = ADAPTIVE.map(|placement| series(placement, false));
    relative(against_compute(log_throughput(), with.into_iter().chain(without)))
}

/// Four gets, with the compute after some of them.
pub(super) fn between_gets(reads_before: u32, compute_ns: u64) -> Work {
    match 4 - reads_before {
        0 => Work::chase(reads_before, compute_ns),
        reads_after => {
            Work::Varied { reads_before, reads_after, loops_ns: vec![(compute_ns, 1.0)] }
        }
    }
}

fn position(lab: &Lab, reads_before: u32) -> Panel {
    let series = PLACEMENTS.map(|placement| {
        over_compute(lab, placement, Sample::ops_per_s, |compute_ns| {
            at_depth(lab, between_gets(reads_before, compute_ns), placement)
        })
    });
    against_compute(log_throughput(), series).titled(format!("Compute after {reads_before} gets"))
}

fn spread_times_ns() -> impl Iterator<Item = u64> {
    (50..1_500).step_by(100)
}

/// Two gets, and compute with the distribution of the paper's figure 7.
pub(super) fn normally_spread() -> Work {
    const MEAN_NS: f64 = 625.0;
    const DEVIATION_NS: f64 = MEAN_NS / 3.0;
    let density = |time_ns: u64| (-((time_ns as f64 - MEAN_NS) / DEVIATION_NS).powi(2) / 2.0).exp();
    let loops_ns = spread_times_ns().map(|time_ns| (time_ns, density(time_ns))).collect();
    Work::Varied { reads_before: 2, reads_after: 0, loops_ns }
}

fn spread(lab: &Lab, depth: usize) -> Panel {
    let series = |name: String, placement, count: fn(&Calls) -> u64| {
        let samples =
            lab.samples(Trial { depth: Some(depth), ..lab.trial(normally_spread(), placement) });
        let point = |(index, time_ns): (usize, u64)| {
            let share = |sample: &Sample| {
                let row = sample.by_function.iter().find(|it| it.function == Varied::ROWS[index]);
                percent(row.map_or(0, |row| count(&row.calls)), sample.total.completed())
            };
            Point::at(time_ns as f64, samples.iter().map(share))
        };
        Series::new(name, spread_times_ns().enumerate().map(point))
    };
    let all = series("all calls".into(), Asfp, Calls::completed);
    let moved = ADAPTIVE.map(|placement| {
        let name = format!("on the client under {placement}");
        series(name, placement, |calls| calls.on_client).styled(placement.to_string())
    });
    let x = Axis::linear("Compute per call", Unit::Nanoseconds);
    let y = Axis::linear("Share of all calls", Unit::Percent);
    Panel::new(Kind::Lines, x, y, [all].into_iter().chain(moved))
        .titled(format!("{depth} in flight"))
        .marked(250.0, "the paper's least pushback")
}

#[cfg(test)]
mod tests {
    use splinter_bench::Machine;

    use super::*;
    use crate::effort::{Effort, Setting};
    use crate::job::Sides;

    #[test]
    fn every_panel_of_the_crossover_has_each_series_of_its_legend() {
        let (machine, sides) = (Machine::describe(2), Sides { workers: Some(1), clients: 1 });
        let setting = Setting { effort: Effort::Quick, machine, sides, server: None };
        let panels = (CROSSOVER.panels)(&Lab::without_samples(&setting));
        let names = |panel: &Panel| Vec::from_iter(panel.series.iter().map(|it| it.name.clone()));
        assert!(panels.iter().all(|panel| names(panel) == names(&panels[0])));
    }
}
