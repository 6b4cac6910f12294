//! The lines of one screen.

use std::collections::VecDeque;

use indicatif::BinaryBytes;
use splinter_console::output::aligned;
use splinter_console::text::{UNMEASURED, counted, measured_time, printable, time};

use super::rates::{FunctionRates, Look, Rates, SpillRates, WorkerRates};

const BARS: [char; 9] = [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];

/// What a chart's name and present value take of a line, and a function's figures.
const CHART_MARGIN: usize = 20;
const FUNCTION_FIGURES: usize = 52;

/// How many intervals a chart can show.
const HISTORY_MAX: usize = 512;

/// One interval, as the charts show it.
struct Point {
    k: Option<f64>,
    calls_per_s: f64,
    on_client_share: f64,
    p99_ns: f64,
}

#[derive(Default)]
pub(super) struct View {
    history: VecDeque<Point>,
    rates: Option<Rates>,
}

fn rate(per_s: f64) -> String {
    match per_s {
        ..1e4 => format!("{per_s:.0}"),
        ..1e6 => format!("{:.0}k", per_s / 1e3),
        _ => format!("{:.2}M", per_s / 1e6),
    }
}

fn percent(share: f64) -> String {
    format!("{:.0}%", 100.0 * share)
}

fn below(bound_ns: Option<u64>) -> String {
    bound_ns.map_or(UNMEASURED.into(), |bound_ns| format!("<{}", time(bound_ns)))
}

fn clipped(text: &str, chars_max: usize) -> String {
    match text.chars().count() > chars_max {
        true => text.chars().take(chars_max.saturating_sub(1)).chain(['…']).collect(),
        false => text.into(),
    }
}

/// A table of at most `lines_max` lines, the last of which counts the rows that do not fit.
fn table<const N: usize>(
    headings: [&str; N],
    rows: impl ExactSizeIterator<Item = [String; N]>,
    lines_max: usize,
) -> Vec<String> {
    let all = rows.len();
    let shown = if all < lines_max { all } else { lines_max.saturating_sub(2) };
    let mut lines: Vec<_> = aligned(headings, rows.take(shown)).lines().map(String::from).collect();
    lines.extend((shown < all).then(|| format!("and {} more", all - shown)));
    lines
}

impl View {
    pub(super) fn add(&mut self, rates: Rates) {
        if self.history.len() == HISTORY_MAX {
            self.history.pop_front();
        }
        self.history.push_back(Point {
            k: rates.overload_k,
            calls_per_s: rates.calls_per_s,
            on_client_share: rates.on_client_share,
            p99_ns: rates.p99_below_ns.unwrap_or(0) as f64,
        });
        self.rates = Some(rates);
    }

    /// At most `height` lines of at most `width` characters.
    pub(super) fn lines(
        &self,
        address: &str,
        look: &Look,
        [width, height]: [usize; 2],
    ) -> Vec<String> {
        let mut lines = vec![title(address, look)];
        if let Some(rates) = &self.rates {
            lines.push(summary(look, rates));
            lines.extend(rates.spill.as_ref().map(spill));
            lines.push(String::new());
            if self.history.len() > 1 {
                lines.extend(self.charts(rates, width.saturating_sub(CHART_MARGIN)));
                lines.push(String::new());
            }
            if !rates.workers.is_empty() {
                lines.extend(workers(&rates.workers, height.saturating_sub(lines.len()) / 3));
                lines.push(String::new());
            }
            let room = [width, height.saturating_sub(lines.len())];
            lines.extend(functions(&rates.functions, look.tenant.is_none(), room));
        }
        lines.iter().take(height).map(|line| clipped(&printable(line), width)).collect()
    }

    fn charts(&self, rates: &Rates, width: usize) -> Vec<String> {
        let points = self.history.range(self.history.len().saturating_sub(width)..);
        let chart = |name: &str, now: String, of: fn(&Point) -> f64, least_top: f64| {
            let top = points.clone().map(of).fold(least_top, f64::max);
            let bar = |point| BARS[(of(point) / top * 8.0).ceil() as usize];
            format!("{name:<10}{now:>9} {}", points.clone().map(bar).collect::<String>())
        };
        let mut charts = vec![
            chart("calls/s", rate(rates.calls_per_s), |it| it.calls_per_s, 1.0),
            chart("on client", percent(rates.on_client_share), |it| it.on_client_share, 1.0),
            chart("p99", below(rates.p99_below_ns), |it| it.p99_ns, 1.0),
        ];
        let k = |k: f64| {
            chart("k", clipped(&k.to_string(), 9), |it| it.k.unwrap_or(0.0), f64::MIN_POSITIVE)
        };
        charts.extend(rates.overload_k.map(k));
        charts
    }
}

fn title(address: &str, look: &Look) -> String {
    let mut parts = vec![format!("splinter at {address}")];
    parts.extend(look.tenant.as_ref().map(|tenant| format!("tenant {tenant}")));
    if let Some(server) = &look.server {
        let uptime_s = server.uptime_s as u64;
        parts.push(format!(
            "up {}:{:02}:{:02}",
            uptime_s / 3600,
            uptime_s / 60 % 60,
            uptime_s % 60
        ));
        parts.extend(server.group.as_ref().map(crate::cluster::describe_group));
        parts.extend(look.tenant.is_none().then(|| counted(server.tenants, "tenant")));
        parts.push(counted(server.connections, "connection"));
    }
    parts.join(", ")
}

fn summary(look: &Look, rates: &Rates) -> String {
    let mut parts = Vec::new();
    if let Some(server) = &look.server {
        let off = if server.pushback { "" } else { " (pushback is off)" };
        parts.push(format!("k = {}{off}", clipped(&server.overload_k.to_string(), 12)));
    }
    parts.push(format!("{} requests/s", rate(rates.requests_per_s)));
    parts.push(format!(
        "calls p50 {} p99 {}",
        below(rates.p50_below_ns),
        below(rates.p99_below_ns)
    ));
    parts.extend(rates.mean_sync_wait_ns.map(|wait_ns| format!("sync {}", time(wait_ns))));
    parts.join("   ")
}

fn spill(spill: &SpillRates) -> String {
    format!(
        "hit rate {:.1}%   {} disk reads/s   {} in memory   {} on disk",
        100.0 * spill.hit_rate,
        rate(spill.disk_reads_per_s),
        BinaryBytes(spill.memory_bytes),
        BinaryBytes(spill.disk_bytes),
    )
}

fn workers(workers: &[WorkerRates], lines_max: usize) -> Vec<String> {
    let mut busiest = Vec::from_iter(workers.iter().enumerate());
    if busiest.len() >= lines_max {
        busiest.sort_by(|(_, left), (_, right)| right.busy_share.total_cmp(&left.busy_share));
    }
    let rows = busiest.into_iter().map(|(index, worker)| {
        [
            index.to_string(),
            percent(worker.busy_share),
            percent(worker.overloaded_share),
            rate(worker.requests_per_s),
            rate(worker.pushed_back_per_s),
            measured_time(worker.request_ns),
            measured_time(worker.invocation_ns),
        ]
    });
    table(["worker", "busy", "overloaded", "requests/s", "pushbacks/s", "D", "I"], rows, lines_max)
}

fn functions(
    all: &[FunctionRates],
    names_tenants: bool,
    [width, lines_max]: [usize; 2],
) -> Vec<String> {
    let rows = all.iter().map(|it| {
        let tenant = if names_tenants {
            format!("{}/", clipped(&it.tenant, width / 8))
        } else {
            String::new()
        };
        [
            clipped(&(tenant + &it.function), width.saturating_sub(FUNCTION_FIGURES).max(8)),
            rate(it.calls_per_s),
            percent(1.0 - it.on_client_share),
            percent(it.on_client_share),
            percent(it.pushed_back_share),
            time(it.compute_ns),
            it.records.map_or(UNMEASURED.into(), |records| format!("{records:.1}")),
        ]
    });
    table(["function", "calls/s", "server", "client", "pushed", "c", "n"], rows, lines_max)
}
