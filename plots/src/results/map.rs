//! The map of placement over two settings that were swept together.

use std::collections::HashSet;

use super::case::{Case, Comparison};
use super::measure::{ON_CLIENT, scale_for};
use super::paging::paged;
use super::setting;
use crate::{Figure, Kind, Panel, Point, Series};

/// Under these, where a call ends is known beforehand.
const FIXED_PLACEMENTS: [&str; 2] = ["server", "client"];

/// How many of the varied numbers are tried as axes, the foremost first.
const AXES_MAX: usize = 6;

/// A panel for each placement and each combination of the other settings. The axes are the pair of
/// settings that gives the most cells.
pub(super) fn figures(comparison: &Comparison) -> Vec<Figure> {
    let is_number = |name: &&str| {
        *name != "machine" && comparison.cases.iter().any(|case| case.number(name).is_some())
    };
    let names: Vec<_> =
        comparison.varied.iter().copied().filter(is_number).take(AXES_MAX).collect();
    let pairs = (0..names.len()).flat_map(|x| (0..x).map(move |y| [x, y]));
    let maps = pairs.map(|pair| panels(comparison, pair.map(|at| names[at])));
    let fullest = maps.rev().max_by_key(|panels| panels.iter().flat_map(Panel::points).count());
    let caption = "Each cell has the share of calls that ended on the client, whether they were \
                   pushed back or began there. It is the median of the repeats.";
    paged([comparison.workload(), "map", "map of placement"], caption, fullest.unwrap_or_default())
}

fn panels(comparison: &Comparison, axes: [&str; 2]) -> Vec<Panel> {
    let others: Vec<_> =
        comparison.varied.iter().copied().filter(|it| !axes.contains(it)).collect();
    let cell = |case: &Case| {
        let [x, y] = axes.map(|name| case.number(name));
        Some(Point::cell(x?, y?, case.values(ON_CLIENT.of)))
    };
    let mut panels = Vec::new();
    for (label, mut cases) in comparison.facets(&others) {
        cases.retain(|case| !FIXED_PLACEMENTS.contains(&case.first().placement.as_str()));
        for series in comparison.series(&cases, cell).into_iter().filter(is_grid) {
            let axis = |name, of: fn(&Point) -> &[f64]| {
                setting::axis(name, scale_for(series.points.iter().flat_map(of).copied()))
            };
            let (x, y) = (axis(axes[0], |it| &it.x), axis(axes[1], |it| &it.y));
            let title = format!("{}, {label}", series.name);
            let title = if label.is_empty() { series.name.clone() } else { title };
            panels.push(Panel::new(Kind::Map, x, y, [series]).titled(title));
        }
    }
    panels
}

/// Whether the cells fill most of a grid. They do not if one setting follows from the other, as
/// the rates of `--rate auto` do.
fn is_grid(series: &Series) -> bool {
    let count = |of: fn(&Point) -> &[f64]| {
        series.points.iter().flat_map(of).map(|it| it.to_bits()).collect::<HashSet<_>>().len()
    };
    let (columns, rows) = (count(|it| &it.x), count(|it| &it.y));
    series.is_cells() && columns.min(rows) >= 2 && 2 * series.points.len() > columns * rows
}
