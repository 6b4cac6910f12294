//! What a sweep of k recommends.

use serde::Serialize;
use splinter_console::text::printable;
use splinter_workloads::Run;

use crate::noise::{Measure, Noise, P99, Sample, THROUGHPUT};
use crate::spread::{self, Repeats};
use crate::table::{grouped, time};

const DEFAULT_K: f64 = 2.0;

/// The k for one measure, among runs that differ in nothing else.
#[derive(Serialize)]
pub(crate) struct Recommendation {
    placement: String,
    /// The other settings, if any of them were swept too.
    case: String,
    measure: &'static str,
    /// There is none if k makes no difference.
    k: Option<f64>,
    /// The measure's mean at that k, or at the one that would have been chosen, and its range.
    value: f64,
    min: f64,
    max: f64,
    /// The values of k that cannot be told from the best, which is among them.
    as_good: Vec<f64>,
    worse: Vec<f64>,
}

/// There are none unless k was swept.
pub(crate) fn recommend(runs: &[Run]) -> Vec<Recommendation> {
    let without_k: Vec<_> =
        runs.iter().map(|run| Run { overload_k: None, ..run.clone() }).collect();
    let (cases, all) = (spread::labels(&without_k), Repeats::among(runs));
    let key =
        |it: &Repeats<'_>| (it.placement.to_owned(), it.transport.to_owned(), &cases[it.runs[0]]);
    let mut keys: Vec<_> = all.iter().map(key).collect();
    keys.sort();
    keys.dedup();
    let mut recommendations = Vec::new();
    for wanted @ (placement, transport, case) in &keys {
        for measure in [&THROUGHPUT, &P99] {
            let sample = |it: &Repeats<'_>| {
                Some((
                    runs[it.runs[0]].overload_k?,
                    Sample::of(it.runs.iter().map(|&at| &runs[at]), measure)?,
                ))
            };
            let samples: Vec<_> =
                all.iter().filter(|it| key(it) == *wanted).filter_map(sample).collect();
            if samples.iter().any(|(k, _)| *k != samples[0].0) {
                let case =
                    [(transport != "tcp").then_some(transport), Some(*case)].into_iter().flatten();
                let case = case.filter(|it| !it.is_empty()).cloned().collect::<Vec<_>>().join(", ");
                recommendations.push(choose(placement, case, samples, measure));
            }
        }
    }
    recommendations
}

/// Of the values that are as good as the best, it takes the nearest to the default. The best itself
/// is partly luck, and would change from one sweep to the next.
fn choose(
    placement: &str,
    case: String,
    mut samples: Vec<(f64, Sample)>,
    measure: &Measure,
) -> Recommendation {
    samples.sort_by(|one, other| one.0.total_cmp(&other.0));
    let (all, sign) = (
        Vec::from_iter(samples.iter().map(|it| &it.1)),
        if measure.is_better_higher { 1.0 } else { -1.0 },
    );
    let noise = Noise::among(&all, measure, all.len() * (all.len() - 1) / 2);
    let best =
        all.iter().max_by(|one, other| (sign * one.value()).total_cmp(&(sign * other.value())));
    let (worse, as_good): (Vec<_>, Vec<_>) = samples
        .iter()
        .partition(|it| noise.ratio(&it.1, best.expect("there are samples")).is_different());
    let distance = |it: &(f64, Sample)| (it.0 / DEFAULT_K).ln().abs();
    let (k, sample) = as_good
        .iter()
        .min_by(|one, other| distance(one).total_cmp(&distance(other)))
        .expect("the best is");
    let [min, max] = sample.range();
    Recommendation {
        placement: placement.into(),
        case,
        measure: measure.field,
        k: (!worse.is_empty()).then_some(*k),
        value: sample.value(),
        min,
        max,
        as_good: as_good.iter().map(|it| it.0).collect(),
        worse: worse.iter().map(|it| it.0).collect(),
    }
}

impl Recommendation {
    pub(crate) fn sentence(&self) -> String {
        let list = |all: &[f64]| all.iter().map(f64::to_string).collect::<Vec<_>>().join(", ");
        let is_rate = self.measure == THROUGHPUT.field;
        let show = |value: f64| if is_rate { grouped(value) } else { time(Some(value * 1e3)) };
        let (name, unit) = if is_rate { (THROUGHPUT.name, " calls/s") } else { (P99.name, "") };
        let figure =
            format!("{}{unit} ({} to {})", show(self.value), show(self.min), show(self.max));
        let case =
            if self.case.is_empty() { String::new() } else { format!(" with {}", self.case) };
        let advice = match self.k {
            None => format!("k makes no difference that this noise can show: about {figure}."),
            Some(k) => {
                let others: Vec<_> = self.as_good.iter().copied().filter(|it| *it != k).collect();
                let as_good = if others.is_empty() {
                    String::new()
                } else {
                    format!(" As good: {}.", list(&others))
                };
                format!("use k = {k}: {figure}.{as_good} Worse: {}.", list(&self.worse))
            }
        };
        printable(&format!("For {name} under {}{case}, {advice}", self.placement))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn advice(measure: &Measure, values: [(f64, f64); 4]) -> String {
        let sample = |(k, it): (f64, f64)| (k, Sample::new(&[0.98 * it, it, 1.02 * it]).unwrap());
        choose("auto", String::new(), values.map(sample).into(), measure).sentence()
    }

    #[test]
    fn it_recommends_the_nearest_to_the_default_of_those_as_good_as_the_best() {
        let values = [(32.0, 1010.0), (0.5, 100.0), (2.0, 300.0), (8.0, 1000.0)];
        assert_eq!(
            advice(&THROUGHPUT, values),
            "For throughput under auto, use k = 8: 1,000 calls/s (980 to 1,020). As good: 32. Worse: 0.5, 2."
        );
        assert!(
            advice(&P99, values).contains("use k = 0.5: 100us (98.0us to 102us). Worse: 2, 8, 32.")
        );
    }

    #[test]
    fn differences_within_the_noise_give_no_recommendation() {
        let values = [(0.5, 1000.0), (2.0, 1030.0), (8.0, 990.0), (32.0, 1050.0)];
        assert!(advice(&THROUGHPUT, values).contains("k makes no difference"));
    }
}
