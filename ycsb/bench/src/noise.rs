//! What repeats say about a ratio, and about the noise in it.
//!
//! Noise in a benchmark is a factor, so all is worked out on logarithms, with Student's t.

use serde::Serialize;
use splinter_workloads::Run;
use statrs::distribution::{ContinuousCDF, StudentsT};

/// The chance that an interval misses the truth, for all those that are looked at together.
const RISK: f64 = 0.05;

/// A few repeats can agree by luck, and a single run shows no noise at all. So their spread is
/// pooled with a measure's usual one, as if that had this many degrees of freedom.
const USUAL_FREEDOM: f64 = 6.0;

/// A figure of a run that is compared.
pub(crate) struct Measure {
    /// Its field in results.
    pub(crate) field: &'static str,
    pub(crate) name: &'static str,
    pub(crate) of: fn(&Run) -> Option<f64>,
    pub(crate) is_better_higher: bool,
    /// The standard deviation of its logarithm among repeats, on a noisy machine.
    usual_spread: f64,
    /// The same among commands, which their repeats share and so cannot show.
    pub(crate) drift: f64,
}

pub(crate) const THROUGHPUT: Measure = Measure {
    field: "ops_per_s",
    name: "throughput",
    // A window in which no call ended counts as half a call, which has a logarithm.
    of: |run| Some(run.total.ops_per_s().max(0.5 / run.seconds)),
    is_better_higher: true,
    usual_spread: 0.04,
    drift: 0.04,
};

pub(crate) const P50: Measure = Measure {
    field: "p50_us",
    name: "p50",
    of: |run| run.total.latency_us(0.5),
    is_better_higher: false,
    usual_spread: 0.1,
    drift: 0.12,
};

pub(crate) const P99: Measure = Measure {
    field: "p99_us",
    name: "p99",
    of: |run| run.total.latency_us(0.99),
    is_better_higher: false,
    usual_spread: 0.2,
    drift: 0.1,
};

/// One measure's values in the repeats of a run. There is at least one.
pub(crate) struct Sample(Vec<f64>);

impl Sample {
    /// There is none unless every run has the measure.
    pub(crate) fn of<'a>(runs: impl Iterator<Item = &'a Run>, measure: &Measure) -> Option<Self> {
        Self::new(&runs.map(measure.of).collect::<Option<Vec<_>>>()?)
    }

    pub(crate) fn new(values: &[f64]) -> Option<Self> {
        let is_measured = !values.is_empty() && values.iter().all(|value| *value > 0.0);
        is_measured.then(|| Self(values.iter().map(|value| value.ln()).collect()))
    }

    fn mean(&self) -> f64 {
        self.0.iter().sum::<f64>() / self.0.len() as f64
    }

    /// The geometric mean.
    pub(crate) fn value(&self) -> f64 {
        self.mean().exp()
    }

    /// The least and the greatest.
    pub(crate) fn range(&self) -> [f64; 2] {
        [f64::min, f64::max].map(|end| self.0.iter().copied().fold(self.0[0], end).exp())
    }
}

/// How many times one figure is another, with its confidence interval.
#[derive(Clone, Copy, Debug, Serialize)]
pub(crate) struct Ratio {
    pub(crate) ratio: f64,
    pub(crate) low: f64,
    pub(crate) high: f64,
}

impl Ratio {
    pub(crate) fn is_different(&self) -> bool {
        self.low > 1.0 || self.high < 1.0
    }
}

/// The noise of some samples.
pub(crate) struct Noise {
    variance: f64,
    drift: f64,
    /// How many standard errors an interval reaches to either side.
    reach: f64,
}

impl Noise {
    /// That of samples from one command, of which so many ratios will be looked at.
    pub(crate) fn among(samples: &[&Sample], measure: &Measure, ratios: usize) -> Self {
        let (mut freedom, mut squares) =
            (USUAL_FREEDOM, USUAL_FREEDOM * measure.usual_spread.powi(2));
        for sample in samples {
            let mean = sample.mean();
            freedom += sample.0.len() as f64 - 1.0;
            squares += sample.0.iter().map(|log| (log - mean).powi(2)).sum::<f64>();
        }
        let t = StudentsT::new(0.0, 1.0, freedom).expect("the freedom is positive");
        let reach = t.inverse_cdf(1.0 - RISK / (2 * ratios.max(1)) as f64);
        Self { variance: squares / freedom, drift: 0.0, reach }
    }

    /// The same for samples from different commands.
    pub(crate) fn drifting_by(self, drift: f64) -> Self {
        Self { drift, ..self }
    }

    pub(crate) fn ratio(&self, figure: &Sample, base: &Sample) -> Ratio {
        let of_mean = |sample: &Sample| self.variance / sample.0.len() as f64 + self.drift.powi(2);
        let margin = self.reach * (of_mean(figure) + of_mean(base)).sqrt();
        let [low, ratio, high] =
            [-margin, 0.0, margin].map(|it| (figure.mean() - base.mean() + it).exp());
        Ratio { ratio, low, high }
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng};
    use rand_distr::Normal;
    use splinter_workloads::Random;

    use super::*;

    /// Of a thousand pairs of commands with the usual noise, how many are called different.
    fn called_different(repeats: usize, spread: f64, factor: f64) -> usize {
        let mut random = Random::seed_from_u64(1);
        let mut command = |mean: f64| {
            let mean = random.sample(Normal::new(mean, THROUGHPUT.drift).unwrap());
            Sample(
                (0..repeats).map(|_| random.sample(Normal::new(mean, spread).unwrap())).collect(),
            )
        };
        let differs = |_: &_| {
            let [before, after] = [0.0, factor.ln()].map(&mut command);
            let noise = Noise::among(&[&before, &after], &THROUGHPUT, 1);
            noise.drifting_by(THROUGHPUT.drift).ratio(&after, &before).is_different()
        };
        (0..1000).filter(differs).count()
    }

    #[test]
    fn equal_commands_are_seldom_called_different_and_a_half_always_is() {
        for (repeats, spread) in [(1, 0.04), (3, 0.04), (30, 0.01), (30, 0.2)] {
            assert!(called_different(repeats, spread, 1.0) <= 65, "{repeats}, {spread}");
            assert_eq!(called_different(repeats, spread, 0.5), 1000);
        }
    }

    #[test]
    fn an_interval_has_the_textbook_width() {
        // With the usual spread, there are 6 + 2 + 2 degrees of freedom, for which t is 2.228.
        let [base, figure] = [0.0, 1.0].map(|mean| Sample(vec![mean - 0.04, mean, mean + 0.04]));
        let found = Noise::among(&[&base, &figure], &THROUGHPUT, 1).ratio(&figure, &base);
        let margin = 2.228 * 0.04 * (2.0_f64 / 3.0).sqrt();
        assert!((found.low.ln() - (1.0 - margin)).abs() < 1e-4, "{found:?}");
    }
}
