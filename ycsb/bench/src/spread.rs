//! How much a figure varies between the repeats of a run.

use std::collections::HashMap;

use serde::Serialize;
use splinter_workloads::Run;

/// The repeats of one run.
#[derive(Serialize)]
pub(crate) struct Repeats<'a> {
    pub(crate) placement: &'a str,
    pub(crate) transport: &'a str,
    /// Their positions among all the runs.
    pub(crate) runs: Vec<usize>,
    pub(crate) ops_per_s: Spread,
    pub(crate) p50_us: Option<Spread>,
    pub(crate) p99_us: Option<Spread>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub(crate) struct Spread {
    pub(crate) median: f64,
    pub(crate) min: f64,
    pub(crate) max: f64,
    /// That of a sample, so one figure has none.
    pub(crate) standard_deviation: Option<f64>,
}

/// For each run, the settings that tell it from the others, but for its placement and transport.
pub(crate) fn labels(runs: &[Run]) -> Vec<String> {
    splinter_plots::labels(&Vec::from_iter(runs.iter().map(|run| serde_json::json!(run))))
}

impl<'a> Repeats<'a> {
    /// One for each run that repeats no earlier one, in their order.
    pub(crate) fn among(runs: &'a [Run]) -> Vec<Self> {
        let (mut sets, mut latest) = (Vec::<Vec<usize>>::new(), HashMap::new());
        for (at, (run, label)) in runs.iter().zip(labels(runs)).enumerate() {
            let set = latest.entry((&run.placement, &run.transport, label)).or_insert(sets.len());
            if run.repeat == 0 || *set == sets.len() {
                *set = sets.len();
                sets.push(Vec::new());
            }
            sets[*set].push(at);
        }
        sets.into_iter().map(|places| Self::of(places, runs)).collect()
    }

    fn of(places: Vec<usize>, runs: &'a [Run]) -> Self {
        let first = &runs[places[0]];
        let spread = |figure: fn(&Run) -> Option<f64>| {
            Spread::of(places.iter().filter_map(|&at| figure(&runs[at])).collect())
        };
        Self {
            placement: &first.placement,
            transport: &first.transport,
            ops_per_s: spread(|run| Some(run.total.ops_per_s())).expect("the first is among them"),
            p50_us: spread(|run| run.total.latency_us(0.5)),
            p99_us: spread(|run| run.total.latency_us(0.99)),
            runs: places,
        }
    }
}

impl Spread {
    fn of(mut figures: Vec<f64>) -> Option<Self> {
        figures.sort_by(f64::total_cmp);
        let (min, max, len) = (*figures.first()?, *figures.last()?, figures.len());
        let mean = figures.iter().sum::<f64>() / len as f64;
        let squares: f64 = figures.iter().map(|figure| (figure - mean).powi(2)).sum();
        Some(Self {
            median: figures[(len - 1) / 2].midpoint(figures[len / 2]),
            min,
            max,
            standard_deviation: (len > 1).then(|| (squares / (len - 1) as f64).sqrt()),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_spread_has_the_textbook_figures() {
        let spread = |median, min, max, standard_deviation| {
            Some(Spread { median, min, max, standard_deviation })
        };
        assert_eq!(Spread::of(vec![5.0, 1.0, 3.0]), spread(3.0, 1.0, 5.0, Some(2.0)));
        assert_eq!(Spread::of(vec![1.0, 1.0, 9.0, 1.0]), spread(1.0, 1.0, 9.0, Some(4.0)));
        assert_eq!(Spread::of(vec![7.0]), spread(7.0, 7.0, 7.0, None));
        assert_eq!(Spread::of(vec![1.0, 2.0]).unwrap().median, 1.5);
        assert_eq!(Spread::of(Vec::new()), None);
    }
}
