//! The operations that a client makes, and what their answers must be.

use splinter_client::Polled;

use crate::{Connection, Result};

/// The source of a workload's choices. It gives the same sequence on every platform.
pub type Random = rand::rngs::Xoshiro256PlusPlus;

/// A stream of operations, and an independent computation of what they must give.
///
/// A [`Generator`](crate::Generator) drives one, whether in a benchmark, a fault test or the
/// simulator. Several may drive the same one at once, each with a tracker of its own. These methods
/// neither wait nor read a clock.
pub trait Workload<C: Connection = Polled> {
    /// One operation, with all that is needed to check its answer.
    type Operation;
    /// What one client has been told about its writes.
    type Tracker;

    /// Chooses a client's next operation.
    fn next(&self, tracker: &mut Self::Tracker, random: &mut Random) -> Self::Operation;

    /// Submits an operation's first request.
    fn submit(&self, operation: &Self::Operation, tag: u64, client: &mut C);

    /// Sees each of an operation's requests end. It either submits exactly one more, with the
    /// completion's tag, and returns true; or it returns false, and the same completion goes to
    /// [`Workload::check_answer`]. The requests are timed and counted as one operation.
    fn follow_up(
        &self,
        _tracker: &mut Self::Tracker,
        _operation: &mut Self::Operation,
        _completion: &C::Completion,
        _client: &mut C,
    ) -> bool {
        false
    }

    /// Checks an answer and notes its effect in the tracker. Every operation comes here once, also
    /// if it failed.
    fn check_answer(
        &self,
        tracker: &mut Self::Tracker,
        operation: &Self::Operation,
        completion: &C::Completion,
    ) -> Result<()>;
}
