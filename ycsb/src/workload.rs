//! What a benchmark, a test or a simulation needs to know about a workload.

use splinter_client::{Completion, Polled};

use crate::{Process, Result, Target};

/// The source of a workload's choices. It gives the same sequence on every platform.
pub type Random = rand::rngs::Xoshiro256PlusPlus;

/// Data, a stream of operations on it, and an independent computation of what they must give.
///
/// Several clients may drive one workload at once, each with a ledger of its own. The methods that
/// run for each operation neither wait nor read a clock.
///
/// The [`phases`](crate::phases) may be in different processes, each of which makes the workload
/// from the same options:
///
/// | phase | calls |
/// | --- | --- |
/// | load | `set_up` |
/// | run | `attach`, and then the methods for each operation |
/// | verify | `attach`, and then `check_state` with the ledgers of every run |
pub trait Workload: Sync {
    /// One operation, with all that is needed to check its answer.
    type Operation: Copy;
    /// What one client has been told about its writes. For separate phases it must also be a serde
    /// type that JSON can hold.
    type Ledger: Send;

    /// The name on the command line and in results.
    fn name(&self) -> &'static str;

    /// The parameters, as a JSON object. Some are known only after set-up.
    fn params(&self) -> serde_json::Value;

    /// The parameters that decide the data, and so must be the same in every phase.
    fn data_params(&self) -> &[&'static str] {
        &["keys"]
    }

    /// The names under which its operations are reported.
    fn functions(&self) -> &[&'static str];

    /// How many operations this many client threads keep in flight in a closed loop, unless told.
    /// It is enough to keep both sides busy, and few enough that each ends soon after it starts.
    fn usual_in_flight(&self, _clients: usize) -> usize {
        crate::USUAL_IN_FLIGHT
    }

    /// Installs the functions and writes the data.
    fn set_up(&mut self, target: &Target) -> Result<()>;

    /// Takes the place of [`Workload::set_up`] where another process has done that, and had the
    /// parameters `loaded` afterwards. It writes nothing.
    ///
    /// From here on, whatever the workload creates takes its id from [`Process::unique`].
    fn attach(&mut self, _loaded: &serde_json::Value, _process: Process) -> Result<()> {
        Ok(())
    }

    /// The ledger of a client that has made no call.
    fn new_ledger(&self) -> Self::Ledger;

    /// Opens whatever further sessions a client needs, before its clock starts.
    fn open_sessions(&self, _ledger: &mut Self::Ledger, _client: &mut Polled) -> Result<()> {
        Ok(())
    }

    /// Tells a client that its window is half over, and returns whether that changes its calls.
    fn shift(&self, _ledger: &mut Self::Ledger) -> bool {
        false
    }

    /// Chooses a client's next operation.
    fn next(&self, ledger: &mut Self::Ledger, random: &mut Random) -> Self::Operation;

    /// The index in [`Workload::functions`] under which an operation is reported.
    fn function_of(&self, _operation: &Self::Operation) -> usize {
        0
    }

    /// Submits an operation's first request.
    fn submit(&self, operation: &Self::Operation, tag: u64, client: &mut Polled);

    /// Sees each of an operation's requests end. It either submits exactly one more, with the
    /// completion's tag, and returns true; or it returns false, and the same completion goes to
    /// [`Workload::check_answer`]. The requests are timed and counted as one operation.
    fn follow_up(
        &self,
        _ledger: &mut Self::Ledger,
        _operation: &mut Self::Operation,
        _completion: &Completion,
        _client: &mut Polled,
    ) -> bool {
        false
    }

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
