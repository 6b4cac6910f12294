//! Figures with lines against the setting that was swept.

use super::case::{Case, Facet, Sweep};
use super::measure::{Measure, ON_CLIENT, P50, P99, THROUGHPUT, scale_for};
use super::paging::paged;
use super::setting;
use crate::{Axis, Figure, Kind, Point};

/// The settings that raise the load, and so trace latency against throughput.
const LOADS: [&str; 2] = ["offered_rate", "in_flight"];

pub(super) fn figures(sweep: &Sweep) -> Vec<Figure> {
    let (Sweep { setting: swept, comparison }, facets) = (sweep, facets(sweep));
    let values = comparison.cases.iter().filter_map(|case| case.number(swept));
    let (x, word) = (setting::axis(swept, scale_for(values)), setting::word(swept));
    let panels = |measures: &[Measure], x: &Axis, point: &dyn Fn(&Case, Measure) -> Point| {
        let mut panels = Vec::new();
        for (label, cases) in &facets {
            for &measure in measures {
                let series = comparison.series(cases, |case| [point(case, measure)]);
                panels.push(measure.panel(Kind::Lines, x.clone(), series).titled(label));
            }
        }
        panels
    };
    let against_setting = |id: &str, title: &str, caption, measures: &[Measure]| {
        let point = |case: &Case, it: Measure| Point::both(case.number(swept), case.values(it.of));
        let (id, title) = (format!("{id}-by-{word}"), format!("{title} against {word}"));
        paged([comparison.workload(), &id, &title], caption, panels(measures, &x, &point))
    };
    let mut figures = [
        against_setting(
            "throughput",
            "throughput",
            "Calls that ended well in each second.",
            &[THROUGHPUT],
        ),
        against_setting("latency", "latency", "Latency includes retries.", &[P50, P99]),
        against_setting("places", "where calls ran", "Pushed back, or begun there.", &[ON_CLIENT]),
    ]
    .concat();
    if LOADS.contains(swept) {
        let x = Axis::linear(THROUGHPUT.label, THROUGHPUT.unit);
        let point =
            |case: &Case, it: Measure| Point::both(case.values(THROUGHPUT.of), case.values(it.of));
        figures.extend(paged(
            [comparison.workload(), "latency-by-throughput", "latency against throughput"],
            &format!("Each line joins its points in the order of rising {word}."),
            panels(&[P50, P99], &x, &point),
        ));
    }
    figures
}

/// One for each combination of the other settings, with its cases in rising order.
fn facets<'a, 'b>(Sweep { setting, comparison }: &'b Sweep<'a>) -> Vec<Facet<'a, 'b>> {
    let others: Vec<_> = comparison.varied.iter().copied().filter(|it| it != setting).collect();
    let mut facets = comparison.facets(&others);
    let number = |case: &Case| case.number(setting).expect("a sweep's cases have a number");
    for (_, cases) in &mut facets {
        cases.sort_by(|one, other| number(one).total_cmp(&number(other)));
    }
    facets
}
