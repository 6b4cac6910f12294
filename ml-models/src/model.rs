//! A trained model in memory. It scores with its own structures and not with the record, so it can
//! check the functions' answers.

use crate::{Dataset, Kind, auc};

/// A trained classifier, from [`Model::train`].
#[derive(Clone, Debug, PartialEq)]
pub struct Model {
    pub(crate) kind: Kind,
    pub(crate) features: Vec<String>,
    pub(crate) label: String,
    pub(crate) positive: String,
    pub(crate) training_rows: u64,
    pub(crate) auc: Option<f64>,
    pub(crate) medians: Vec<f64>,
    pub(crate) body: Body,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Body {
    Linear { bias: f64, terms: Vec<Term> },
    Trees(Vec<Node>),
}

/// A feature's part in the log odds. Its mean is taken off first, which keeps the precision of a
/// feature that is large and varies little.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Term {
    pub(crate) mean: f64,
    pub(crate) weight: f64,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Node {
    Leaf { probability: f64 },
    Split { feature: usize, threshold: f64, left: Box<Node>, right: Box<Node> },
}

impl Model {
    /// Its kind.
    pub fn kind(&self) -> Kind {
        self.kind
    }

    /// The probability that `point` is positive: bit for bit what the functions answer.
    ///
    /// # Panics
    ///
    /// Unless the point has one value for each feature.
    pub fn probability(&self, point: &[f64]) -> f64 {
        assert_eq!(point.len(), self.medians.len(), "a point has one value for each feature");
        let value = |feature: usize| match point[feature] {
            value if value.is_finite() => value,
            _ => self.medians[feature],
        };
        match &self.body {
            Body::Linear { bias, terms } => {
                let parts =
                    (0..).zip(terms).map(|(at, term)| (value(at) - term.mean) * term.weight);
                sigmoid(parts.fold(*bias, |sum, part| sum + part))
            }
            Body::Trees(trees) => {
                trees.iter().map(|tree| tree.probability(&value)).sum::<f64>() / trees.len() as f64
            }
        }
    }

    /// Measures the AUC on rows that it was not trained on, and keeps it for its description.
    /// It is `None` unless they have both classes.
    ///
    /// # Panics
    ///
    /// If the rows have other features than the model.
    pub fn evaluate(&mut self, held_out: &Dataset) -> Option<f64> {
        assert_eq!(held_out.rows().features(), self.features, "the rows have the model's features");
        let scores = held_out.rows().iter().map(|row| self.probability(row));
        self.auc = auc(scores.zip(held_out.labels().iter().copied()));
        self.auc
    }
}

impl Node {
    fn probability(&self, value: &impl Fn(usize) -> f64) -> f64 {
        match self {
            Self::Leaf { probability } => *probability,
            Self::Split { feature, threshold, left, right } => {
                if value(*feature) <= *threshold { left } else { right }.probability(value)
            }
        }
    }
}

/// With the functions' `exp`: the system's may round the last bit otherwise.
pub(crate) fn sigmoid(log_odds: f64) -> f64 {
    1.0 / (1.0 + libm::exp(-log_odds))
}
