//! The real workers, clients and policies on many simulated cores, each with a clock of its own.
//!
//! ```text
//! point ─▶ cluster: step the core whose clock is furthest behind, and charge it for what it did
//!            ├─ generator ─▶ Polled ◀─┐
//!            ├─ generator ─▶ Polled ◀─┼─ fabric ─▶ workers
//! costs ─▶   └─ ...                   ┘
//! ```
//!
//! Only the costs are a model. `docs/simulation.md` says where they come from, what they leave out,
//! and how close the results come to real runs.

mod cluster;
mod costs;
mod fabric;
mod fit;
mod generator;
mod meter;
mod point;

pub use cluster::run;
pub use costs::Costs;
pub use fit::CALIBRATION;
pub use meter::Outcome;
pub use point::Point;

/// Why there is no result.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The point or the costs are outside what can be simulated.
    #[error("cannot simulate that: {0}")]
    Invalid(String),
    /// The real runs do not give the costs.
    #[error("cannot fit the simulator's costs: {0}")]
    Unfit(String),
    /// A call failed or gave a wrong answer.
    #[error("a simulated run failed: {0}")]
    Failed(String),
}
