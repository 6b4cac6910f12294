//! The kinds of thread that run a worker.

/// The slow lanes. Each allows a call about seven times as long without yielding as the one before,
/// the last up to the limit on CPU time. So a call waits only behind stretches of its own order.
pub(crate) const LANES: usize = 3;

/// What a thread that runs a [`Worker`](crate::worker::Worker) is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    /// Serves connections and runs calls.
    Worker,
    /// Runs calls that do not yield.
    Lane(usize),
    /// Greets new connections, and hands each to a worker once it has authenticated.
    Greeter,
}
