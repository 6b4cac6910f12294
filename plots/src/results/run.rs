//! A run as the files have it. Other tools write them too, so nearly every field may be absent.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use serde::Deserialize;
use serde::de::Error as _;
use serde_json::Value;

use super::check::{NUMBER_MAX, check_names, too_large, typed};
use super::histogram::Tail;
use super::setting::{self, Settings};

const FUNCTIONS_MAX: usize = 100;

/// The fields that are known to be no settings, and so may differ between repeats.
const OUTCOMES: &str = "workload placement params simulated verified failure first_error \
    completed on_server on_client pushed_back aborts errors ended_in_window window_ns ops_per_s \
    p50_us p99_us p999_us histogram server_cpu_ns_per_op client_cpu_ns_per_op \
    client_wait_ns_per_op server_busy client_busy bottleneck request_ns invocation_ns seed repeat \
    by_function timeline application_busy capacity_share";

#[derive(Deserialize)]
#[serde(expecting = "an object")]
pub(super) struct Run {
    pub(super) workload: String,
    pub(super) placement: String,
    #[serde(default)]
    pub(super) simulated: bool,
    pub(super) verified: Option<bool>,
    pub(super) failure: Option<String>,
    pub(super) bottleneck: Option<String>,
    #[serde(default)]
    pub(super) shift_ms: Amount,
    by_function: Option<Vec<Function>>,
    timeline: Option<Vec<Interval>>,
    #[serde(skip)]
    pub(super) total: Metrics,
    #[serde(skip)]
    pub(super) tail: Tail,
    #[serde(skip)]
    pub(super) settings: Settings,
    /// The fields that this release does not know.
    #[serde(skip)]
    pub(super) unknown: BTreeMap<String, Value>,
    /// The same for two copies of one run.
    #[serde(skip)]
    pub(super) fingerprint: u64,
}

#[derive(Deserialize)]
pub(super) struct Function {
    pub(super) function: String,
    #[serde(skip)]
    pub(super) metrics: Metrics,
}

#[derive(Deserialize)]
pub(super) struct Interval {
    pub(super) start_ms: f64,
    #[serde(skip)]
    pub(super) metrics: Metrics,
}

/// The measurements of a run, or of one function or interval in it.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Metrics {
    pub(super) on_server: Amount,
    pub(super) on_client: Amount,
    pub(super) pushed_back: Amount,
    pub(super) errors: Amount,
    pub(super) ops_per_s: Amount,
    pub(super) p50_us: Amount,
    pub(super) p99_us: Amount,
    pub(super) p999_us: Amount,
    pub(super) server_cpu_ns_per_op: Amount,
    pub(super) client_cpu_ns_per_op: Amount,
}

/// A number that is not negative, or `None` if it was not measured.
#[derive(Clone, Copy, Default)]
pub(super) struct Amount(pub(super) Option<f64>);

impl<'de> Deserialize<'de> for Amount {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Option::<f64>::deserialize(deserializer)? {
            Some(number) if number < 0.0 => Err(D::Error::custom(format!("{number} is negative"))),
            Some(number) if number > NUMBER_MAX => Err(D::Error::custom(too_large(number))),
            number => Ok(Self(number)),
        }
    }
}

impl Run {
    pub(super) fn read(json: &Value) -> Result<Self, String> {
        let fields = json.as_object().ok_or("it must be an object")?;
        let mut run: Self = typed(json)?;
        if !fields.contains_key("ops_per_s") {
            return Err("missing field `ops_per_s`".into());
        }
        if run.functions().len() > FUNCTIONS_MAX {
            return Err(format!("it has more than {FUNCTIONS_MAX} functions, the limit"));
        }
        check_names([&run.workload, &run.placement])?;
        check_names(run.functions().iter().map(|row| &row.function))?;
        run.total = Metrics::read(json)?;
        for (at, interval) in run.timeline.iter_mut().flatten().enumerate() {
            let metrics = Metrics::read(&json["timeline"][at]);
            interval.metrics = metrics.map_err(|cause| format!("timeline[{at}]: {cause}"))?;
        }
        for (at, row) in run.by_function.iter_mut().flatten().enumerate() {
            let metrics = Metrics::read(&json["by_function"][at]);
            row.metrics = metrics.map_err(|cause| format!("by_function[{at}]: {cause}"))?;
        }
        run.tail = Tail::read(&json["histogram"]).map_err(|cause| format!("histogram: {cause}"))?;
        run.settings = setting::of(json)?;
        let is_known =
            |name: &str| OUTCOMES.split(' ').chain(setting::OF_A_RUN).any(|known| known == name);
        let unknown = fields.iter().filter(|(name, _)| !is_known(name));
        run.unknown = unknown.map(|(name, value)| (name.clone(), value.clone())).collect();
        let mut hasher = DefaultHasher::new();
        json.hash(&mut hasher);
        run.fingerprint = hasher.finish();
        Ok(run)
    }

    pub(super) fn intervals(&self) -> &[Interval] {
        self.timeline.as_deref().unwrap_or_default()
    }

    pub(super) fn functions(&self) -> &[Function] {
        self.by_function.as_deref().unwrap_or_default()
    }
}

impl Metrics {
    fn read(json: &Value) -> Result<Self, String> {
        let metrics: Self = typed(json)?;
        match (metrics.pushed_back.0, metrics.on_client.0) {
            (Some(part), Some(whole)) if part > whole => {
                Err("`pushed_back` exceeds `on_client`, of which it is a part".into())
            }
            _ => Ok(metrics),
        }
    }
}
