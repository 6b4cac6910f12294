//! The real scheduler and policies at the ASFP paper's size, in virtual time, and a check of that.

use splinter_client::Placement;
use splinter_plots::{Axis, Panel};
use splinter_scale::Point;
use splinter_workloads::Policy;

use super::shared::{DEPTH, PLACEMENTS, against_compute, log_throughput, on_client, over_compute};
use crate::job::CostsOf;
use crate::job::{Job, Trial};
use crate::lab::{Experiment, Lab};
use crate::sample::Metric;
use crate::sample::Sample;

pub(super) const WITH_PAPERS_COSTS: Experiment = Experiment {
    name: "simulated-paper-costs",
    title: "8 server and 32 client cores, with the ASFP paper's costs",
    caption: "The real workers, clients and policies, on simulated cores with 32 calls in flight for \
        each client. Each call makes dependent gets and then computes. The server's costs follow \
        from four rates that the paper states; the clients' costs and the network's delay are \
        assumed. Caches and contention between cores are not modelled. Repeats differ in their seed.",
    panels: |lab| at_scale(lab, CostsOf::Paper),
};

pub(super) const WITH_OWN_COSTS: Experiment = Experiment {
    name: "simulated-own-costs",
    title: "8 server and 32 client cores, with this machine's costs",
    caption: "The real workers, clients and policies, on simulated cores with 32 calls in flight for \
        each client. Each call makes dependent gets and then computes. The costs are fitted to six \
        real runs on one server core and one client core, none of them under an adaptive placement. \
        Caches and contention between cores are not modelled. Repeats differ in their seed.",
    panels: |lab| at_scale(lab, CostsOf::ThisMachine),
};

pub(super) const CHECK: Experiment = Experiment {
    name: "simulator-check",
    title: "The simulator against real runs, on 1 + 1 cores",
    caption: "Each call makes two dependent gets and then computes, with 256 calls in flight. The \
        simulator's costs are fitted to six other real runs, none of which is shown.",
    panels: |lab| PLACEMENTS.map(|placement| check(lab, placement)).into(),
};

pub(super) fn paper_point(reads: u32, compute_ns: u64, placement: Placement) -> Point {
    Point { reads, compute_ns, policy: Policy::Placed(placement), ..Point::PAPER }
}

fn at_scale(lab: &Lab, costs: CostsOf) -> Vec<Panel> {
    let series = |reads, metric: Metric| {
        PLACEMENTS.map(|placement| {
            over_compute(lab, placement, metric, |compute_ns| Job::Simulated {
                point: paper_point(reads, compute_ns, placement),
                costs,
            })
        })
    };
    let panels = |y: Axis, metric: Metric| {
        [2, 4].map(|reads| {
            against_compute(y.clone(), series(reads, metric)).titled(format!("{reads} gets"))
        })
    };
    note_costs(lab, costs);
    [panels(log_throughput(), Sample::ops_per_s), panels(on_client(), Sample::on_client_percent)]
        .concat()
}

fn note_costs(lab: &Lab, costs: CostsOf) {
    if let Some(sample) = lab.samples(Job::Simulated { point: Point::PAPER, costs }).first() {
        let source = match costs {
            CostsOf::Paper => "From the paper's rates",
            CostsOf::ThisMachine => "By a fit to real runs",
        };
        let [request, invocation, lookup] =
            ["request_ns", "invocation_ns", "lookup_ns"].map(|name| &sample.params["costs"][name]);
        lab.note(format!(
            "{source}, a worker is charged {request} ns for a request, {invocation} ns more for an \
             invocation, and {lookup} ns for a lookup."
        ));
    }
}

fn check(lab: &Lab, placement: Placement) -> Panel {
    let (policy, name) = (Policy::Placed(placement), placement.to_string());
    let alone = Point { workers: 1, clients: 1, in_flight: DEPTH, policy, ..Point::PAPER };
    let real = over_compute(lab, &name, Sample::ops_per_s, |compute_ns| {
        Trial::like(&Point { compute_ns, ..alone })
    });
    let simulated = over_compute(lab, "simulator", Sample::ops_per_s, |compute_ns| {
        Job::Simulated { point: Point { compute_ns, ..alone }, costs: CostsOf::ThisMachine }
    });
    against_compute(log_throughput(), [real, simulated.styled("model")]).titled(name)
}
