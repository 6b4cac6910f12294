//! What a workload needs besides its operations, to be measured on a real server.

use splinter_client::Polled;

use crate::{Process, Result, Target, USUAL_IN_FLIGHT, Workload};

/// A workload that loads its own data, names its results, and checks the final state.
///
/// The [`phases`](crate::phases) may be in different processes, each of which makes the workload
/// from the same options. Its tracker must then be a serde type that JSON can hold.
///
/// | phase | calls |
/// | --- | --- |
/// | load | `set_up` |
/// | run | `attach`, and then the methods of [`Workload`] |
/// | verify | `attach`, and then `check_state` with the trackers of every run |
pub trait Benchmark: Workload<Tracker: Send> + Sync {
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

    /// The index in [`Benchmark::functions`] under which an operation is reported.
    fn function_of(&self, _operation: &Self::Operation) -> usize {
        0
    }

    /// How many operations this many client threads keep in flight in a closed loop, by default.
    /// It is enough to keep both sides busy, and few enough that each ends soon after it starts.
    fn usual_in_flight(&self, _clients: usize) -> usize {
        USUAL_IN_FLIGHT
    }

    /// Whether its answers or its final state are checked at all.
    fn has_checks(&self) -> bool {
        true
    }

    /// Installs the functions and writes the data.
    fn set_up(&mut self, target: &Target) -> Result<()>;

    /// Takes the place of [`Benchmark::set_up`] where another process has done that, and had the
    /// parameters `loaded` afterwards. It writes nothing.
    ///
    /// From here on, whatever the workload creates takes its id from [`Process::unique`].
    fn attach(
        &mut self,
        _loaded: &serde_json::Value,
        _process: Process,
        _target: &Target,
    ) -> Result<()> {
        Ok(())
    }

    /// The tracker of a client that has made no call.
    fn new_tracker(&self) -> Self::Tracker;

    /// Opens whatever further sessions a client needs, before its clock starts.
    fn open_sessions(
        &self,
        _tracker: &mut Self::Tracker,
        _client: &mut Polled,
        _target: &Target,
    ) -> Result<()> {
        Ok(())
    }

    /// Tells a client that its window is half over, and returns whether that changes its calls.
    fn shift(&self, _tracker: &mut Self::Tracker) -> bool {
        false
    }

    /// Checks the store against these trackers and all earlier ones, with no call in flight.
    fn check_state(&mut self, target: &Target, trackers: Vec<Self::Tracker>) -> Result<()>;
}
