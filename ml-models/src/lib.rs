//! Binary classifiers that are stored in Splinter and run as its functions.
//!
//! The functions themselves are an extension, in `functions/ml`. This library holds [`Ml`], their
//! typed client, and what comes before a call:
//!
//! ```text
//! Csv ─▶ Dataset ─▶ Model::train ─▶ Ml::put_model ─▶ Ml::classify, Ml::predict
//! ```

extern crate alloc;

mod auc;
mod client;
mod csv;
mod dataset;
mod encode;
#[path = "../functions/ml/format.rs"]
mod format;
mod model;
mod random;
#[doc(hidden)]
pub mod reference;
mod rows;
mod train;
#[path = "../functions/ml/types.rs"]
mod types;

pub use auc::auc;
pub use client::Ml;
pub use csv::{Csv, Decimal, Parsed, ReadError, ReadProgress};
pub use dataset::Dataset;
pub use model::Model;
pub use rows::Rows;
pub use train::{Settings, TrainError, TrainProgress};
pub use types::*;

/// The compiled extension `ml`, ready to install on a server.
pub const EXTENSION: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/ml.splinter"));
