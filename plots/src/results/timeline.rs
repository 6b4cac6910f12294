//! How runs changed while they went on.

use super::case::{Case, Comparison};
use super::measure::{Measure, ON_CLIENT, P99, THROUGHPUT};
use super::paging::paged;
use crate::{Axis, Figure, Kind, Mark, Point, Unit};

/// A row of panels for each combination of settings.
pub(super) fn figures(comparison: &Comparison) -> Vec<Figure> {
    let facets = comparison.facets(&comparison.varied);
    let panels = facets.iter().flat_map(|(label, cases)| {
        [THROUGHPUT, P99, ON_CLIENT].map(|measure| {
            let series = comparison.series(cases, |case| points(case, measure));
            let x = Axis::linear("Time in the window", Unit::Seconds);
            let mut panel = measure.panel(Kind::Timeline, x, series).titled(label);
            let shift = |ms| Mark { x: ms / 1e3, label: "the workload changes".into() };
            panel.marks.extend(cases[0].first().shift_ms.0.map(shift));
            panel
        })
    });
    let caption =
        "Each point is at the start of an interval, and counts the calls that ended in it.";
    paged([comparison.workload(), "timeline", "timeline"], caption, panels)
}

/// The intervals' length is a setting, so the repeats' intervals correspond.
fn points(case: &Case, measure: Measure) -> Vec<Point> {
    let point = |(at, start_ms): (usize, f64)| {
        let intervals = case.0.iter().filter_map(|run| run.intervals().get(at));
        Point::at(start_ms / 1e3, intervals.filter_map(|it| (measure.of)(&it.metrics)))
    };
    case.first().intervals().iter().map(|it| it.start_ms).enumerate().map(point).collect()
}
