//! Figures of the distribution of latency.

use super::case::{Case, Comparison};
use super::histogram::{WHOLE, shares};
use super::paging::paged;
use crate::{Axis, Figure, Kind, Panel, Point, Unit};

/// A panel for each combination of settings.
pub(super) fn figures(comparison: &Comparison) -> Vec<Figure> {
    let panels = comparison.facets(&comparison.varied).into_iter().map(|(label, cases)| {
        let x = Axis::log("Latency", Unit::Microseconds);
        let y = Axis::log("Calls that took longer", Unit::Percent);
        let mut series = comparison.series(&cases, points);
        series.retain(|series| !series.points.is_empty());
        Panel::new(Kind::Distribution, x, y, series).titled(label)
    });
    let caption = "The share of calls that took longer than a given time, from each run's \
                   histogram. A line ends where less than one call is left.";
    paged([comparison.workload(), "tail", "distribution of latency"], caption, panels)
}

fn points(case: &Case) -> Vec<Point> {
    let tails: Vec<_> = case.0.iter().map(|run| &run.tail.0).filter(|it| !it.is_empty()).collect();
    let len = tails.iter().map(|tail| tail.len()).min().unwrap_or(0);
    let point = |(at, share): (usize, u64)| {
        Point::both(tails.iter().map(|tail| tail[at]), [100.0 * share as f64 / WHOLE as f64])
    };
    shares().take(len).enumerate().map(point).collect()
}
