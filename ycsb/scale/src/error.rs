//! Why a point cannot be simulated.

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
