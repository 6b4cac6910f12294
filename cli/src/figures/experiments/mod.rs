//! The figures. Each is a caption, and a function that makes its panels from a [`Lab`]'s samples.
//!
//! Which jobs a function asks for must not depend on the samples. A caption says what is shown and
//! how it was measured, and asserts no result.

mod adaptation;
mod applications;
mod compute;
mod extensions;
mod moving;
mod simulated;

use splinter_client::Placement;
use splinter_plots::{Axis, Kind, Panel, Point, Series, Unit};

use super::job::{Job, Trial, Work};
use super::lab::Lab;
use super::sample::Metric;

#[derive(Clone, Copy)]
pub(super) struct Experiment {
    /// On the command line, and of its files.
    pub(super) name: &'static str,
    pub(super) title: &'static str,
    pub(super) caption: &'static str,
    pub(super) panels: fn(&Lab) -> Vec<Panel>,
}

pub(super) const ALL: [&Experiment; 22] = [
    &compute::CROSSOVER,
    &compute::READS,
    &compute::SPREAD,
    &compute::POSITION,
    &compute::LATENCY,
    &applications::CLASSIFIERS,
    &applications::LOGINS,
    &applications::MIX,
    &compute::SHIPPING,
    &compute::ABORTS,
    &extensions::OVERHEAD,
    &extensions::TENANTS,
    &extensions::ENDLESS,
    &extensions::POWER,
    &extensions::TAO,
    &adaptation::OVERLOAD_K,
    &adaptation::MAP,
    &adaptation::SHIFT,
    &moving::MOVE,
    &simulated::WITH_PAPERS_COSTS,
    &simulated::WITH_OWN_COSTS,
    &simulated::CHECK,
];

const PLACEMENTS: [Placement; 4] =
    [Placement::Server, Placement::Client, Placement::Asfp, Placement::Auto];
const ADAPTIVE: [Placement; 2] = [Placement::Asfp, Placement::Auto];

/// The calls in flight of each client thread where calls may be heavy. More would make a queue that
/// takes much of a window to settle.
const DEPTH: usize = 256;

/// The compute of a call, wherever that is varied. One grid lets figures share their runs.
fn computes_ns(lab: &Lab) -> &'static [u64] {
    lab.effort().pick(
        &[0, 1_000, 4_000, 16_000, 64_000],
        &[0, 1_000, 2_000, 4_000, 8_000, 16_000, 32_000, 64_000, 128_000],
    )
}

fn at_depth(lab: &Lab, work: Work, placement: Placement) -> Trial {
    Trial { depth: Some(DEPTH), ..lab.trial(work, placement) }
}

fn chase(lab: &Lab, reads: u32, compute_ns: u64, placement: Placement) -> Trial {
    at_depth(lab, Work::chase(reads, compute_ns), placement)
}

/// A series with a point for each compute.
fn over_compute<J: Into<Job>>(
    lab: &Lab,
    name: impl ToString,
    metric: Metric,
    job: impl Fn(u64) -> J,
) -> Series {
    let point = |&compute_ns: &u64| lab.point(compute_ns as f64, job(compute_ns), metric);
    Series::new(name.to_string(), computes_ns(lab).iter().map(point))
}

fn against_compute(y: Axis, series: impl IntoIterator<Item = Series>) -> Panel {
    Panel::new(Kind::Lines, compute_axis(), y, series)
}

/// A panel of rates, each over that of the first series at the same point and in the same repeat.
/// This shows differences that an axis over several orders of magnitude hides.
fn relative(mut panel: Panel) -> Panel {
    let base = panel.series[0].clone();
    for series in &mut panel.series {
        for (Point { y, .. }, base) in series.points.iter_mut().zip(&base.points) {
            let ratios = y.iter().zip(&base.y).map(|(rate, base)| rate / base);
            *y = ratios.filter(|ratio| ratio.is_finite()).collect();
        }
    }
    Panel { y: Axis::linear(format!("Throughput against {}", base.name), Unit::Ratio), ..panel }
}

fn compute_axis() -> Axis {
    Axis::log("Compute per call", Unit::Nanoseconds)
}

fn throughput() -> Axis {
    Axis::linear("Throughput", Unit::PerSecond)
}

/// For sweeps whose rates span orders of magnitude.
fn log_throughput() -> Axis {
    Axis::log("Throughput", Unit::PerSecond)
}

fn latency(label: &str) -> Axis {
    Axis::log(label, Unit::Microseconds)
}

fn on_client() -> Axis {
    Axis::linear("Calls that ended on the client", Unit::Percent)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::bench::Machine;
    use crate::figures::effort::{Effort, Setting};
    use crate::figures::job::Sides;

    #[test]
    fn every_panel_of_the_crossover_has_each_series_of_its_legend() {
        let (machine, sides) = (Machine::describe(2), Sides { workers: Some(1), clients: 1 });
        let setting = Setting { effort: Effort::Quick, machine, sides, server: None };
        let panels = (compute::CROSSOVER.panels)(&Lab::without_samples(&setting));
        let names = |panel: &Panel| Vec::from_iter(panel.series.iter().map(|it| it.name.clone()));
        assert!(panels.iter().all(|panel| names(panel) == names(&panels[0])));
    }

    #[test]
    fn a_relative_rate_is_over_the_first_series_in_the_same_repeat() {
        let series = [("server", [2.0, 0.0, 5.0]), ("auto", [4.0, 1.0, 15.0])]
            .map(|(name, rates)| Series::new(name, [Point::at(0.0, rates)]));
        let panel = relative(against_compute(throughput(), series));
        let ratios: Vec<_> = panel.series.iter().map(|it| it.points[0].y.clone()).collect();
        assert_eq!(ratios, [[1.0, 1.0], [2.0, 3.0]]);
    }
}
