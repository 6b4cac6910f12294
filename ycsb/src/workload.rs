//! What a benchmark, a test or a simulation needs to know about a workload.

use splinter_client::{Completion, Polled};

use crate::{Result, Target};

/// The source of a workload's choices. It gives the same sequence on every platform.
pub type Random = rand::rngs::Xoshiro256PlusPlus;

/// Data, a stream of calls on it, and an independent computation of what they must give.
///
/// Several clients may drive one workload at once, each with a ledger of its own. The methods that
/// run for each call neither wait nor read a clock.
pub trait Workload: Sync {
    /// One call, with all that is needed to check its answer.
    type Operation: Copy;
    /// What one client has been told about its writes.
    type Ledger: Send;

    /// The name on the command line and in results.
    fn name(&self) -> &'static str;

    /// The parameters, as a JSON object. Some are known only after set-up.
    fn params(&self) -> serde_json::Value;

    /// The functions that it may call.
    fn functions(&self) -> &'static [&'static str];

    /// Installs the functions and writes the data.
    fn set_up(&mut self, target: &Target) -> Result<()>;

    /// The ledger of a client that has made no call.
    fn new_ledger(&self) -> Self::Ledger;

    /// Opens whatever further sessions a client needs, before its clock starts.
    fn open_sessions(&self, _ledger: &mut Self::Ledger, _client: &mut Polled) -> Result<()> {
        Ok(())
    }

    /// Chooses a client's next call.
    fn next(&self, ledger: &mut Self::Ledger, random: &mut Random) -> Self::Operation;

    /// The index in [`Workload::functions`] of the function that an operation calls.
    fn function_of(&self, _operation: &Self::Operation) -> usize {
        0
    }

    /// Submits an operation as one call.
    fn submit(&self, operation: &Self::Operation, tag: u64, client: &mut Polled);

    /// Checks an answer and enters its effect in the ledger. Every operation must come here once,
    /// also if it failed.
    fn check_answer(
        &self,
        ledger: &mut Self::Ledger,
        operation: &Self::Operation,
        completion: &Completion,
    ) -> Result<()>;

    /// Checks the store against these ledgers and all earlier ones, with no call in flight.
    fn check_state(&mut self, target: &Target, ledgers: Vec<Self::Ledger>) -> Result<()>;
}
