//! Logistic regression by Newton's method, on standardised features.
//!
//! It minimises the sum of the rows' log losses plus `l2 / 2` times the squares of the weights,
//! without the bias. That is strictly convex, so there is one answer.

use super::TrainProgress;
use crate::model::{Body, Term, sigmoid};

const STEPS_MAX: u32 = 100;
const HALVINGS_MAX: i32 = 40;

/// A step that lowers the loss by less than this share of it is the last.
const TOLERANCE: f64 = 1e-12;

/// Keeps a Newton step finite where rounding leaves no curvature.
const PIVOT_MIN: f64 = 1e-12;

pub(super) fn fit(
    mut columns: Vec<Vec<f64>>,
    labels: &[bool],
    l2: f64,
    progress: &mut dyn FnMut(TrainProgress),
) -> Body {
    let scales: Vec<_> = columns.iter_mut().map(|column| standardise(column)).collect();
    let mut penalties = vec![l2; columns.len()];
    // The bias is the weight of a last feature that is always 1.
    columns.push(vec![1.0; labels.len()]);
    penalties.push(0.0);

    let mut weights = Problem { columns, labels, penalties }.minimise(progress);
    let bias = weights.pop().expect("the bias has a weight");
    let term = |(weight, (mean, deviation))| Term { mean, weight: weight / deviation };
    Body::Linear { bias, terms: weights.into_iter().zip(scales).map(term).collect() }
}

/// Gives a column the mean 0 and the deviation 1, and returns those that it had.
fn standardise(column: &mut [f64]) -> (f64, f64) {
    // Measured from the first value, a constant column is exactly 0 and not rounding noise.
    let (first, len) = (column[0], column.len() as f64);
    let mean = first + column.iter().map(|value| value - first).sum::<f64>() / len;
    column.iter_mut().for_each(|value| *value -= mean);
    let deviation = (dot(column, column) / len).sqrt();
    let deviation = if deviation > 0.0 { deviation } else { 1.0 };
    column.iter_mut().for_each(|value| *value /= deviation);
    (mean, deviation)
}

struct Problem<'a> {
    columns: Vec<Vec<f64>>,
    labels: &'a [bool],
    penalties: Vec<f64>,
}

impl Problem<'_> {
    fn minimise(&self, progress: &mut dyn FnMut(TrainProgress)) -> Vec<f64> {
        let mut weights = vec![0.0; self.columns.len()];
        let mut loss = self.loss(&weights);
        for done in 1..=STEPS_MAX {
            let step = self.newton_step(&weights);
            let shortened = |halvings| {
                let length = 0.5_f64.powi(halvings);
                let moved: Vec<_> =
                    weights.iter().zip(&step).map(|(w, s)| w - length * s).collect();
                (self.loss(&moved), moved)
            };
            let better = (0..HALVINGS_MAX).map(shortened).find(|(lower, _)| *lower <= loss);
            let Some((lower, moved)) = better else { break };
            let has_settled = loss - lower <= TOLERANCE * loss;
            (loss, weights) = (lower, moved);
            progress(TrainProgress { done, total: None });
            if has_settled {
                break;
            }
        }
        weights
    }

    fn log_odds(&self, weights: &[f64]) -> Vec<f64> {
        let mut sums = vec![0.0; self.labels.len()];
        for (column, weight) in self.columns.iter().zip(weights) {
            sums.iter_mut().zip(column).for_each(|(sum, value)| *sum += weight * value);
        }
        sums
    }

    fn loss(&self, weights: &[f64]) -> f64 {
        let of_row = |(log_odds, &positive): (f64, &bool)| {
            let wrong = if positive { -log_odds } else { log_odds };
            wrong.max(0.0) + libm::log1p(libm::exp(-wrong.abs()))
        };
        let penalty: f64 = weights.iter().zip(&self.penalties).map(|(w, l2)| l2 * w * w).sum();
        self.log_odds(weights).into_iter().zip(self.labels).map(of_row).sum::<f64>() + penalty / 2.0
    }

    /// The gradient, divided by the Hessian.
    fn newton_step(&self, weights: &[f64]) -> Vec<f64> {
        let chances: Vec<_> = self.log_odds(weights).into_iter().map(sigmoid).collect();
        let errors: Vec<_> =
            chances.iter().zip(self.labels).map(|(p, &y)| p - f64::from(y)).collect();
        let (mut gradient, mut hessian) = (Vec::new(), Vec::new());
        for (at, column) in self.columns.iter().enumerate() {
            gradient.push(dot(column, &errors) + self.penalties[at] * weights[at]);
            let scaled: Vec<_> =
                column.iter().zip(&chances).map(|(x, p)| x * p * (1.0 - p)).collect();
            let mut row: Vec<_> = self.columns[..=at].iter().map(|x| dot(x, &scaled)).collect();
            row[at] += self.penalties[at];
            hessian.push(row);
        }
        solve(hessian, gradient)
    }
}

/// Solves `A x = b` by Cholesky's method, from the lower triangle of a positive definite `A`.
fn solve(mut lower: Vec<Vec<f64>>, mut b: Vec<f64>) -> Vec<f64> {
    for i in 0..b.len() {
        for j in 0..=i {
            let rest = lower[i][j] - dot(&lower[i][..j], &lower[j][..j]);
            lower[i][j] = if i == j { rest.max(PIVOT_MIN).sqrt() } else { rest / lower[j][j] };
        }
        b[i] = (b[i] - dot(&lower[i][..i], &b[..i])) / lower[i][i];
    }
    for i in (0..b.len()).rev() {
        let known: f64 = (i + 1..b.len()).map(|j| lower[j][i] * b[j]).sum();
        b[i] = (b[i] - known) / lower[i][i];
    }
    b
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}
