//! The trials, series and axes that several figures have in common.

use splinter_client::Placement;
use splinter_plots::{Axis, Kind, Panel, Point, Series, Unit};

use crate::job::{Job, Trial, Work};
use crate::lab::Lab;
use crate::sample::Metric;

pub(super) const PLACEMENTS: [Placement; 4] =
    [Placement::Server, Placement::Client, Placement::Asfp, Placement::Auto];
pub(super) const ADAPTIVE: [Placement; 2] = [Placement::Asfp, Placement::Auto];

/// The calls in flight of each client thread where calls may be heavy. More would make a queue that
/// takes much of a window to settle.
pub(super) const DEPTH: usize = 256;

/// The compute of a call, wherever that is varied. One grid lets figures share their runs.
pub(super) fn computes_ns(lab: &Lab) -> &'static [u64] {
    lab.effort().pick(
        &[0, 500, 2_000, 16_000, 64_000],
        &[0, 250, 500, 1_000, 2_000, 4_000, 8_000, 16_000, 64_000],
    )
}

pub(super) fn at_depth(lab: &Lab, work: Work, placement: Placement) -> Trial {
    Trial { depth: Some(DEPTH), ..lab.trial(work, placement) }
}

pub(super) fn chase(lab: &Lab, reads: u32, compute_ns: u64, placement: Placement) -> Trial {
    at_depth(lab, Work::chase(reads, compute_ns), placement)
}

/// A series with a point for each compute.
pub(super) fn over_compute<J: Into<Job>>(
    lab: &Lab,
    name: impl ToString,
    metric: Metric,
    job: impl Fn(u64) -> J,
) -> Series {
    let point = |&compute_ns: &u64| lab.point(compute_ns as f64, job(compute_ns), metric);
    Series::new(name.to_string(), computes_ns(lab).iter().map(point))
}

pub(super) fn against_compute(y: Axis, series: impl IntoIterator<Item = Series>) -> Panel {
    Panel::new(Kind::Lines, compute_axis(), y, series)
}

/// A panel of rates, each over that of the first series at the same point and in the same repeat.
/// This shows differences that an axis over several orders of magnitude hides.
pub(super) fn relative(mut panel: Panel) -> Panel {
    let base = panel.series[0].clone();
    for series in &mut panel.series {
        for (Point { y, .. }, base) in series.points.iter_mut().zip(&base.points) {
            let ratios = y.iter().zip(&base.y).map(|(rate, base)| rate / base);
            *y = ratios.filter(|ratio| ratio.is_finite()).collect();
        }
    }
    Panel { y: Axis::linear(format!("Throughput against {}", base.name), Unit::Ratio), ..panel }
}

pub(super) fn compute_axis() -> Axis {
    Axis::log("Compute per call", Unit::Nanoseconds)
}

pub(super) fn throughput() -> Axis {
    Axis::linear("Throughput", Unit::PerSecond)
}

/// For sweeps whose rates span orders of magnitude.
pub(super) fn log_throughput() -> Axis {
    Axis::log("Throughput", Unit::PerSecond)
}

pub(super) fn latency(label: &str) -> Axis {
    Axis::log(label, Unit::Microseconds)
}

pub(super) fn on_client() -> Axis {
    Axis::linear("Calls that ended on the client", Unit::Percent)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_relative_rate_is_over_the_first_series_in_the_same_repeat() {
        let series = [("server", [2.0, 0.0, 5.0]), ("auto", [4.0, 1.0, 15.0])]
            .map(|(name, rates)| Series::new(name, [Point::at(0.0, rates)]));
        let panel = relative(against_compute(throughput(), series));
        let ratios: Vec<_> = panel.series.iter().map(|it| it.points[0].y.clone()).collect();
        assert_eq!(ratios, [[1.0, 1.0], [2.0, 3.0]]);
    }
}
