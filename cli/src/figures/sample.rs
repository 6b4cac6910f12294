//! What figures use of a saved run, real or simulated. It leaves the bulky histograms on the disk.

use serde::Deserialize;
use serde_json::Value;
use splinter_workloads::Interval;

#[derive(Deserialize)]
pub(super) struct Sample {
    #[serde(flatten)]
    pub(super) total: Calls,
    pub(super) request_ns: Option<f64>,
    pub(super) invocation_ns: Option<f64>,
    pub(super) shift_ms: Option<f64>,
    #[serde(default)]
    pub(super) params: Value,
    #[serde(default)]
    pub(super) by_function: Vec<Row>,
    #[serde(default)]
    pub(super) timeline: Vec<Interval>,
}

#[derive(Deserialize)]
pub(super) struct Row {
    pub(super) function: String,
    #[serde(flatten)]
    pub(super) calls: Calls,
}

#[derive(Deserialize)]
pub(super) struct Calls {
    pub(super) ops_per_s: f64,
    p50_us: Option<f64>,
    p99_us: Option<f64>,
    pub(super) on_server: u64,
    pub(super) on_client: u64,
    #[serde(default)]
    aborts: u64,
    #[serde(default)]
    pub(super) errors: u64,
}

/// Takes one number from a sample. It is not finite if it was not measured.
pub(super) type Metric = fn(&Sample) -> f64;

pub(super) fn percent(part: u64, whole: u64) -> f64 {
    100.0 * part as f64 / whole as f64
}

impl Calls {
    pub(super) fn completed(&self) -> u64 {
        self.on_server + self.on_client
    }
}

impl Sample {
    pub(super) fn ops_per_s(&self) -> f64 {
        self.total.ops_per_s
    }

    pub(super) fn p50_us(&self) -> f64 {
        self.total.p50_us.unwrap_or(f64::NAN)
    }

    pub(super) fn p99_us(&self) -> f64 {
        self.total.p99_us.unwrap_or(f64::NAN)
    }

    pub(super) fn on_client_percent(&self) -> f64 {
        percent(self.total.on_client, self.total.completed())
    }

    /// The share of attempts that ended in a conflict.
    pub(super) fn aborted_percent(&self) -> f64 {
        percent(self.total.aborts, self.total.aborts + self.total.completed())
    }
}
