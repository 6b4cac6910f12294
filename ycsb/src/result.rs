//! The result of a run, as `--json` prints it.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{Bottleneck, Interval, Tally, TracedCall};

/// The result of a run. What was not measured is `None`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Run {
    /// The workload's name.
    pub workload: String,
    /// The placement, or `split:P`.
    pub placement: String,
    /// What carried the calls: `tcp`, `udp` or `dpdk`.
    pub transport: String,
    /// What the user has called it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub label: Option<String>,
    /// The workload's parameters.
    pub params: serde_json::Value,
    /// Whether the time was virtual.
    pub simulated: bool,
    /// Whether answers and the final state were checked, and all were right.
    pub verified: bool,
    /// What a failed check found.
    pub failure: Option<String>,
    /// The first of the errors that were not wrong answers, such as a timeout.
    pub first_error: Option<String>,
    /// All the calls.
    #[serde(flatten)]
    pub total: Tally,
    /// The server process's CPU time for each call.
    pub server_cpu_ns_per_op: Option<f64>,
    /// This process's CPU time for each call, choosing and checking it included.
    pub client_cpu_ns_per_op: Option<f64>,
    /// The time for each call that the client threads were ready to run, but had no core.
    pub client_wait_ns_per_op: Option<f64>,
    /// The share of the window in which the server's workers neither spun nor slept.
    pub server_busy: Option<f64>,
    /// The share of it in which the busiest client thread ran or was ready to.
    pub client_busy: Option<f64>,
    /// The share of the client threads' time that the application's own work took, if it had any.
    pub application_busy: Option<f64>,
    /// The side that limited the rate, if either did.
    pub bottleneck: Option<Bottleneck>,
    /// How the server keeps data.
    pub durability: Option<String>,
    /// The server's overload parameter, unless it changed.
    pub overload_k: Option<f64>,
    /// Its other settings, but for `workers` and those that changed.
    #[serde(default)]
    pub server_settings: BTreeMap<String, serde_json::Value>,
    /// The settings that changed within the window, each with its first and last value.
    #[serde(default)]
    pub changed_settings: BTreeMap<String, [serde_json::Value; 2]>,
    /// What tells the server's executable from others.
    pub server_build: Option<String>,
    /// The same for the one that made the load.
    pub build: Option<String>,
    /// The host of a server that was not started for the run.
    pub server_host: Option<String>,
    /// Whether such a server was reached by TLS.
    pub tls: Option<bool>,
    /// D, the server's cost of one request, as its workers had it at the end of the window.
    pub request_ns: Option<f64>,
    /// I, its further cost of an invocation, likewise.
    pub invocation_ns: Option<f64>,
    /// The server's workers.
    pub workers: Option<usize>,
    /// The processes whose load this is.
    pub processes: usize,
    /// Their client threads.
    pub clients: usize,
    /// The connections of each.
    pub connections: usize,
    /// See [`Plan::in_flight`](crate::Plan::in_flight).
    pub in_flight: usize,
    /// See [`Plan::rate`](crate::Plan::rate).
    pub offered_rate: Option<f64>,
    /// That rate's share of the capacity, if it was derived from one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub capacity_share: Option<f64>,
    /// See [`Plan::application_percent`](crate::Plan::application_percent).
    #[serde(default)]
    pub application_percent: f64,
    /// See [`Plan::seed`](crate::Plan::seed).
    pub seed: u64,
    /// See [`Plan::repeat`](crate::Plan::repeat).
    pub repeat: u32,
    /// The length of the measured window.
    pub seconds: f64,
    /// The length of the warm-up.
    pub warm_up_seconds: f64,
    /// The functions that were called.
    pub by_function: Vec<FunctionTally>,
    /// When the workload changed, from the start of the window.
    pub shift_ms: Option<f64>,
    /// See [`Plan::timeline`](crate::Plan::timeline).
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub timeline: Vec<Interval>,
    /// See [`Plan::traces`](crate::Plan::traces).
    #[serde(skip)]
    pub trace: Arc<[TracedCall]>,
}

/// The calls of one function.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FunctionTally {
    /// `extension.function`.
    pub function: String,
    /// What became of them.
    #[serde(flatten)]
    pub tally: Tally,
}

impl Run {
    /// Whether an open loop ended fewer calls than chance in the arrivals can explain.
    pub fn fell_behind(&self) -> bool {
        let offered = self.offered_rate.unwrap_or(0.0) * self.seconds;
        (self.total.ended_in_window as f64) < 0.98 * offered - 4.0 * offered.sqrt()
    }

    /// An open loop that kept up has none, however busy its spinning made it look.
    pub(crate) fn find_bottleneck(&self) -> Option<Bottleneck> {
        let is_limited = self.offered_rate.is_none() || self.fell_behind();
        Bottleneck::between(self.client_busy, self.server_busy).filter(|_| is_limited)
    }
}
