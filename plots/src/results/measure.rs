//! The quantities that figures show.

use super::run::Metrics;
use crate::{Axis, Kind, Panel, Scale, Series, Spread, Unit};

/// Values that span more than this factor get a logarithmic axis.
const LINEAR_SPAN_MAX: f64 = 30.0;

#[derive(Clone, Copy)]
pub(super) struct Measure {
    pub(super) label: &'static str,
    pub(super) unit: Unit,
    pub(super) of: fn(&Metrics) -> Option<f64>,
}

const fn measure(label: &'static str, unit: Unit, of: fn(&Metrics) -> Option<f64>) -> Measure {
    Measure { label, unit, of }
}

pub(super) const THROUGHPUT: Measure = measure("Throughput", Unit::PerSecond, |it| it.ops_per_s.0);
pub(super) const P50: Measure = measure("Median latency", Unit::Microseconds, |it| it.p50_us.0);
pub(super) const P99: Measure = measure("p99 latency", Unit::Microseconds, |it| it.p99_us.0);
pub(super) const P999: Measure = measure("p99.9 latency", Unit::Microseconds, |it| it.p999_us.0);
pub(super) const CPU: [Measure; 2] = [
    measure("Server CPU per call", Unit::Nanoseconds, |it| it.server_cpu_ns_per_op.0),
    measure("Client CPU per call", Unit::Nanoseconds, |it| it.client_cpu_ns_per_op.0),
];
pub(super) const ON_CLIENT: Measure =
    measure("Calls that ran on the client", Unit::Percent, |it| percent(it.on_client.0?, it));

/// Every completed call is in one of these. Each has its style.
pub(super) const PLACES: [(Measure, &str); 3] = [
    (measure("ran on the server", Unit::Percent, |it| percent(it.on_server.0?, it)), "server"),
    (measure("pushed back", Unit::Percent, |it| percent(it.pushed_back.0?, it)), "pushed back"),
    (measure("began on the client", Unit::Percent, began_on_client), "client"),
];

fn began_on_client(metrics: &Metrics) -> Option<f64> {
    percent(metrics.on_client.0? - metrics.pushed_back.0?, metrics)
}

fn percent(calls: f64, metrics: &Metrics) -> Option<f64> {
    let completed = metrics.on_server.0? + metrics.on_client.0?;
    (completed > 0.0).then(|| 100.0 * calls / completed)
}

pub(super) fn scale_for(values: impl Iterator<Item = f64>) -> Scale {
    match Spread::of(&values.filter(|value| *value > 0.0).collect::<Vec<_>>()) {
        Some(Spread { min, max, .. }) if max > LINEAR_SPAN_MAX * min => Scale::Log,
        _ => Scale::Linear,
    }
}

impl Measure {
    /// A panel of this quantity, on the scale that suits its values.
    pub(super) fn panel(self, kind: Kind, x: Axis, series: Vec<Series>) -> Panel {
        let mut panel = Panel::new(kind, x, Axis::linear(self.label, self.unit), series);
        if self.unit != Unit::Percent {
            panel.y.scale = scale_for(panel.points().flat_map(|point| point.y.iter().copied()));
        }
        panel
    }
}
