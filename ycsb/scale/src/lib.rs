//! The real workers, clients and policies on many simulated cores, each with a clock of its own.
//!
//! ```text
//! point ─▶ cluster: step the core whose clock is furthest behind, and charge it for what it did
//!            ├─ Generator ─▶ Polled ◀─┐
//!            ├─ Generator ─▶ Polled ◀─┼─ network ─▶ workers
//! costs ─▶   └─ ...                   ┘
//! ```
//!
//! Only the costs are a model. `docs/simulation.md` says where they come from, what they leave out,
//! and how close the results come to real runs.

mod client;
mod cluster;
mod cores;
mod costs;
mod error;
mod fit;
mod meter;
mod point;

pub use cluster::run;
pub use costs::Costs;
pub use error::Error;
pub use fit::CALIBRATION;
pub use meter::Outcome;
pub use point::Point;
