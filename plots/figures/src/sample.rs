//! What figures use of a saved run, real or simulated. It leaves the bulky histograms on the disk.

use serde::Deserialize;
use serde_json::Value;
use splinter_workloads::Interval;

#[derive(Deserialize)]
pub(crate) struct Sample {
    #[serde(flatten)]
    pub(crate) total: Calls,
    pub(crate) request_ns: Option<f64>,
    pub(crate) invocation_ns: Option<f64>,
    pub(crate) shift_ms: Option<f64>,
    #[serde(default)]
    pub(crate) params: Value,
    #[serde(default)]
    pub(crate) by_function: Vec<Row>,
    #[serde(default)]
    pub(crate) timeline: Vec<Interval>,
}

#[derive(Deserialize)]
pub(crate) struct Row {
    pub(crate) function: String,
    #[serde(flatten)]
    pub(crate) calls: Calls,
}

#[derive(Deserialize)]
pub(crate) struct Calls {
    pub(crate) ops_per_s: f64,
    p50_us: Option<f64>,
    p99_us: Option<f64>,
    pub(crate) on_server: u64,
    pub(crate) on_client: u64,
    #[serde(default)]
    aborts: u64,
    #[serde(default)]
    pub(crate) errors: u64,
}

/// Takes one number from a sample. It is not finite if it was not measured.
pub(crate) type Metric = fn(&Sample) -> f64;

pub(crate) fn percent(part: u64, whole: u64) -> f64 {
    100.0 * part as f64 / whole as f64
}

impl Calls {
    pub(crate) fn completed(&self) -> u64 {
        self.on_server + self.on_client
    }
}

impl Sample {
    pub(crate) fn ops_per_s(&self) -> f64 {
        self.total.ops_per_s
    }

    pub(crate) fn p50_us(&self) -> f64 {
        self.total.p50_us.unwrap_or(f64::NAN)
    }

    pub(crate) fn p99_us(&self) -> f64 {
        self.total.p99_us.unwrap_or(f64::NAN)
    }

    pub(crate) fn on_client_percent(&self) -> f64 {
        percent(self.total.on_client, self.total.completed())
    }

    /// The share of attempts that ended in a conflict.
    pub(crate) fn aborted_percent(&self) -> f64 {
        percent(self.total.aborts, self.total.aborts + self.total.completed())
    }
}
