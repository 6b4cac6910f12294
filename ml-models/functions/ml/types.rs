//! The values and limits that the functions and their callers share. Both compile this file.

use alloc::string::String;
use alloc::vec::Vec;
use core::fmt;

use serde::{Deserialize, Serialize};

/// The most features that a model has.
pub const FEATURES_MAX: usize = 1_024;
/// The most splits between a tree's root and a leaf.
pub const DEPTH_MAX: u32 = 64;

/// The error code for a model or a point that is not stored.
pub const CODE_ABSENT: u32 = 1;
/// The error code for a point that does not fit the model, or a model of another kind.
pub const CODE_MISFIT: u32 = 2;
/// The error code for a record that is damaged or in another format.
pub const CODE_UNREADABLE: u32 = 3;
/// The error code for a model that is not the one whose fingerprint the caller gave.
pub const CODE_REPLACED: u32 = 4;

/// A kind of classifier.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Kind {
    /// Logistic regression.
    Lr,
    /// One decision tree.
    Tree,
    /// A random forest.
    Forest,
}

impl Kind {
    /// Every kind, cheapest first.
    pub const ALL: &[Self] = &[Self::Lr, Self::Tree, Self::Forest];

    /// `lr`, `tree` or `forest`.
    pub fn name(self) -> &'static str {
        &self.function()["ml.".len()..]
    }

    /// The function that classifies stored points with this kind of model. It takes
    /// `(model: &str, ids: &[u64])` and returns a `Vec<f64>`.
    pub fn function(self) -> &'static str {
        match self {
            Self::Lr => "ml.lr",
            Self::Tree => "ml.tree",
            Self::Forest => "ml.forest",
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.name())
    }
}

/// What is kept about a model beside its record.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Description {
    /// The name that it is stored under.
    pub name: String,
    /// Its kind.
    pub kind: Kind,
    /// The names of a point's values, in order.
    pub features: Vec<String>,
    /// The name of what it predicts.
    pub label: String,
    /// The value of the label whose probability it gives.
    pub positive: String,
    /// How many rows it was trained on.
    pub training_rows: u64,
    /// Its AUC on rows that it was not trained on, if that was measured.
    pub auc: Option<f64>,
    /// The size of its record.
    pub bytes: u64,
    /// Tells it from any other model that is stored under the same name.
    pub fingerprint: u64,
}
