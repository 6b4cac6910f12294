//! What training reports to its caller: progress, or an error.

use splinter_text_file::excerpt;

use crate::FEATURES_MAX;

/// Beyond this, sums of squares could overflow.
pub(super) const MAGNITUDE_MAX: f64 = 1e100;

/// Why no model was trained.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum TrainError {
    /// A setting is out of its range.
    #[error("{setting} must be {allowed}")]
    #[non_exhaustive]
    Setting {
        /// Which one, in words.
        setting: &'static str,
        /// Its range.
        allowed: String,
    },
    /// There are more than [`FEATURES_MAX`] features.
    #[error("a model takes at most {FEATURES_MAX} features")]
    TooManyFeatures,
    /// The rows are all of one class, or there are none.
    #[error("the {rows} rows to train on do not have both classes")]
    #[non_exhaustive]
    OneClass {
        /// How many there are.
        rows: usize,
    },
    /// A feature is missing in every row.
    #[error("the feature \"{}\" is empty in every row to train on", excerpt(.0))]
    EmptyFeature(String),
    /// A feature has a value too large to compute with.
    #[error("the feature \"{}\" has a value beyond {MAGNITUDE_MAX:e}", excerpt(.0))]
    HugeValue(String),
}

/// How far training has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TrainProgress {
    /// The trees that are grown, or the steps of a regression that are taken.
    pub done: u32,
    /// How many there will be. A regression cannot tell.
    pub total: Option<u32>,
}
