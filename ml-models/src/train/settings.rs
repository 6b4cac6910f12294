//! The hyper-parameters.

use super::TrainError;
use crate::{DEPTH_MAX, Kind};

const TREES_MAX: u32 = 10_000;

/// How to train. Start from [`Settings::new`], and change what should differ.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Settings {
    /// The kind of model.
    pub kind: Kind,
    /// For logistic regression, the weight of the L2 penalty on standardised features: 1.
    pub l2: f64,
    /// The most splits from a root to a leaf: 8 for a tree, and 14 for a forest.
    pub depth: u32,
    /// The fewest rows in a leaf: 20 for a tree, and 5 for a forest.
    pub leaf_rows: u32,
    /// The number of trees in a forest: 30.
    pub trees: u32,
    /// How many features a forest tries for each split. `None` is the square root of their number.
    pub split_features: Option<u32>,
    /// Decides every random choice: 0.
    pub seed: u64,
}

impl Settings {
    /// The defaults for a kind of model.
    pub fn new(kind: Kind) -> Self {
        // Thirty full trees of depth 14 still fit the default limit for a value.
        let (depth, leaf_rows) = if kind == Kind::Forest { (14, 5) } else { (8, 20) };
        Self { kind, l2: 1.0, depth, leaf_rows, trees: 30, split_features: None, seed: 0 }
    }

    pub(super) fn check(&self, features: usize) -> Result<(), TrainError> {
        let within = |setting, value: u32, max: u32| match value {
            _ if (1..=max).contains(&value) => Ok(()),
            _ => Err(TrainError::Setting { setting, allowed: format!("from 1 to {max}") }),
        };
        within("the depth", self.depth, DEPTH_MAX)?;
        within("the number of rows in a leaf", self.leaf_rows, u32::MAX)?;
        within("the number of trees", self.trees, TREES_MAX)?;
        let tried = self.split_features.unwrap_or(1);
        within("the number of features for a split", tried, features as u32)?;
        if !(self.l2 > 0.0 && self.l2.is_finite()) {
            return Err(TrainError::Setting {
                setting: "the L2 penalty",
                allowed: "above 0".into(),
            });
        }
        Ok(())
    }
}
