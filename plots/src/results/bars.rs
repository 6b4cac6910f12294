//! Figures that compare placements side by side.

use std::collections::HashMap;

use super::case::{Case, Comparison, in_order};
use super::measure::{CPU, Measure, ON_CLIENT, P50, P99, P999, PLACES, THROUGHPUT};
use super::paging::paged;
use crate::{Axis, Figure, Kind, Panel, Point, Series, Unit};

pub(super) fn figures(comparison: &Comparison) -> Vec<Figure> {
    let figure = |id, title, caption, measures: &[Measure]| {
        let panels = measures.iter().map(|measure| by_placement(comparison, *measure));
        paged([comparison.workload(), id, title], caption, panels)
    };
    let places = paged(
        [comparison.workload(), "places", "where calls ran"],
        "The share of completed calls that ran on the server, that began there and were pushed \
         back, and that began on the client.",
        [places(comparison)],
    );
    let figures = [
        figure("throughput", "throughput", "Calls that ended well in each second.", &[THROUGHPUT]),
        figure("latency", "latency", "Latency includes retries.", &[P50, P99, P999]),
        places,
        figure("cpu", "CPU time per call", "Each process's time, spinning included.", &CPU),
    ];
    figures.concat()
}

fn by_placement(comparison: &Comparison, measure: Measure) -> Panel {
    let facets = comparison.facets(&comparison.varied);
    let cases: Vec<_> = facets.iter().flat_map(|(_, cases)| cases.iter().copied()).collect();
    let labelled =
        facets.iter().flat_map(|(label, cases)| cases.iter().map(move |it| (it.settings(), label)));
    let labels: HashMap<_, _> = labelled.collect();
    let series = comparison.series(&cases, |case| {
        let category =
            if facets.len() == 1 { comparison.name(case) } else { labels[case.settings()].clone() };
        [Point::bar(category, case.values(measure.of))]
    });
    measure.panel(Kind::Bars, Axis::categories(""), series)
}

fn places(comparison: &Comparison) -> Panel {
    let facets = comparison.facets(&comparison.varied);
    let series = PLACES.map(|(measure, style)| {
        let bar = |label: &str, case: &Case| {
            let name = comparison.name(case);
            let category = if label.is_empty() { name } else { format!("{name}: {label}") };
            Point::bar(category, case.values(measure.of)).simulated(case.first().simulated)
        };
        let bars = facets.iter().flat_map(|(label, cases)| cases.iter().map(|it| bar(label, it)));
        Series::new(measure.label, bars).styled(style)
    });
    let share = Axis::linear("Share of calls", Unit::Percent);
    Panel::new(Kind::StackedBars, Axis::categories(""), share, series)
}

/// A row of panels for each combination of settings, if there are several functions.
pub(super) fn by_function(comparison: &Comparison) -> Vec<Figure> {
    let names = comparison.runs().flat_map(|run| run.functions()).map(|it| it.function.as_str());
    if in_order(names).len() < 2 {
        return Vec::new();
    }
    let facets = comparison.facets(&comparison.varied);
    let panels = facets.iter().flat_map(|(label, cases)| {
        [THROUGHPUT, P50, P99, ON_CLIENT].map(|measure| {
            let series = comparison.series(cases, |case| function_bars(case, measure));
            measure.panel(Kind::Bars, Axis::categories(""), series).titled(label)
        })
    });
    let caption = "Each function's share of the work, its latency, and where its calls ran.";
    paged([comparison.workload(), "functions", "by function"], caption, panels)
}

fn function_bars(case: &Case, measure: Measure) -> Vec<Point> {
    let rows = || case.0.iter().flat_map(|run| run.functions());
    let bar = |name: &str| {
        let own = rows().filter(|row| row.function == name);
        Point::bar(name, own.filter_map(|row| (measure.of)(&row.metrics)))
    };
    in_order(rows().map(|row| row.function.as_str())).into_iter().map(bar).collect()
}
