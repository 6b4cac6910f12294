//! The server's counts in Prometheus's text format.

use std::collections::BTreeMap;
use std::fmt::{Display, Write};

use splinter_wire::control::{
    self, Activity, DiskStats, FunctionStats, GroupStats, LATENCY_BUCKETS, ServerRole, ServerStats,
    SpillStats, WorkerStats, latency_bound_ns,
};

use super::Detail;
use crate::node::Node;
use crate::stats;

/// The oldest tenants have labels of their own, and so have the first functions of each. The
/// choice does not depend on load, so the sum of the rest only grows.
const TENANTS_MAX: usize = 100;
const FUNCTIONS_MAX: usize = 64;
const NAME_CHARS_MAX: usize = 160;

/// Stands for the rest. No tenant or function can have this name.
const OTHER: &str = "(other)";

type Labels<'a> = &'a [(&'a str, &'a str)];

/// The lines of each family, which must stand together.
#[derive(Default)]
struct Exposition(BTreeMap<&'static str, String>);

fn seconds(time_ns: u64) -> f64 {
    time_ns as f64 / 1e9
}

impl Exposition {
    /// Adds a sample to a counter if its name ends in `_total`, and otherwise to a gauge.
    fn add(&mut self, name: &'static str, help: &str, labels: Labels<'_>, value: impl Display) {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        sample(self.family(name, kind, help), name, labels, value);
    }

    fn family(&mut self, name: &'static str, kind: &str, help: &str) -> &mut String {
        let head = || format!("# HELP splinter_{name} {help}\n# TYPE splinter_{name} {kind}\n");
        self.0.entry(name).or_insert_with(head)
    }
}

fn sample(out: &mut String, name: &str, labels: Labels<'_>, value: impl Display) {
    let labels = labels.iter().map(|(label, text)| format!("{label}=\"{}\"", escaped(text)));
    let labels = Some(labels.collect::<Vec<_>>().join(",")).filter(|it| !it.is_empty());
    let labels = labels.map(|labels| format!("{{{labels}}}")).unwrap_or_default();
    writeln!(out, "splinter_{name}{labels} {value}").expect("a string takes any text");
}

fn escaped(text: &str) -> String {
    let text = text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
    text.replace(char::is_control, "\u{fffd}")
}

pub(super) fn render(node: Option<&Node>, is_ready: bool, detail: Detail) -> String {
    let mut out = Exposition::default();
    out.add("build_info", "The release.", &[("version", env!("CARGO_PKG_VERSION"))], 1);
    out.add("ready", "Whether /readyz passes.", &[], u8::from(is_ready));
    if let Some(node) = node {
        server(&mut out, &stats::server(node));
        tenants(&mut out, node, if detail == Detail::Names { TENANTS_MAX } else { 0 });
    }
    let note = "# Tenants and functions are named only for the token of --metrics-token-file.\n";
    (detail == Detail::Sums).then(|| note.into()).into_iter().chain(out.0.into_values()).collect()
}

fn group(out: &mut Exposition, group: &GroupStats) {
    for role in ServerRole::ALL {
        let labels = [("group", &*group.name), ("role", role.name())];
        out.add("role", "The server's part in its group.", &labels, u8::from(role == group.role));
    }
    out.add("epoch", "A number that rises with each new primary of its group.", &[], group.epoch);
    if let Some(copies) = group.copies {
        out.add("copies", "The servers of its group that are in sync.", &[], copies);
    }
    let help = "How far it is behind its primary, or its slowest standby behind it.";
    out.add("replication_lag_bytes", help, &[], group.lag_bytes);
    out.add(
        "failovers_total",
        "How often it has taken over from a failed primary.",
        &[],
        group.failovers,
    );
    out.add("moves_total", "The tenants that have moved here.", &[], group.moves);
}

fn server(out: &mut Exposition, server: &ServerStats) {
    out.add("uptime_seconds", "How long the server has run.", &[], server.uptime_s);
    out.add("cpu_seconds_total", "The CPU time of the process.", &[], seconds(server.cpu_ns));
    out.add("used_bytes", "What all tenants hold, wherever it is.", &[], server.used_bytes);
    server.group.iter().for_each(|it| group(out, it));
    out.add("overload_k", "The overload parameter k.", &[], server.overload_k);
    out.add("connections", "Open connections.", &[], server.connections);
    out.add("tenants", "Tenants.", &[], server.tenants);
    server.disk.iter().for_each(|stats| disk(out, stats));
    server.spill.iter().for_each(|stats| spill(out, stats));
    for (index, stats) in server.workers.iter().enumerate() {
        worker(out, &[("worker", &index.to_string())], stats);
    }
}

fn disk(out: &mut Exposition, disk: &DiskStats) {
    out.add("log_bytes", "The size of the logs.", &[], disk.log_bytes);
    out.add("snapshot_bytes", "The size of the snapshot.", &[], disk.snapshot_bytes);
    out.add("snapshots_total", "Snapshots finished.", &[], disk.snapshots);
    out.add("syncs_total", "Syncs of the log.", &[], disk.syncs);
    out.add("sync_seconds_total", "Time writing and syncing the log.", &[], seconds(disk.sync_ns));
    let is_troubled = u8::from(disk.trouble.is_some());
    out.add("disk_trouble", "Whether the log or a snapshot cannot be written.", &[], is_troubled);
}

fn spill(out: &mut Exposition, spill: &SpillStats) {
    for (name, help, value) in [
        ("memory_bytes", "The memory that all tenants take.", spill.memory_bytes),
        ("disk_bytes", "Their keys and values that are on the disk.", spill.disk_bytes),
        ("segment_bytes", "The size of the files that hold those.", spill.segment_bytes),
        ("evicted_bytes_total", "Bytes written to free memory.", spill.evicted_bytes),
        ("compacted_bytes_total", "Bytes copied to free the disk.", spill.compacted_bytes),
        ("spill_trouble", "Whether no value can leave memory.", spill.trouble.is_some().into()),
    ] {
        out.add(name, help, &[], value);
    }
}

fn worker(out: &mut Exposition, labels: Labels<'_>, worker: &WorkerStats) {
    out.add("worker_busy_seconds_total", "Time spent working.", labels, seconds(worker.busy_ns));
    for (name, help, count) in [
        ("worker_requests_total", "Requests of every kind.", worker.requests),
        ("worker_calls_total", "Calls finished.", worker.calls),
        ("worker_pushbacks_total", "Calls pushed back.", worker.pushed_back),
        ("worker_passes_total", "Passes over the ready tasks.", worker.passes),
        ("worker_overloaded_passes_total", "Passes under overload.", worker.overloaded_passes),
    ] {
        out.add(name, help, labels, count);
    }
    for (name, help, cost_ns) in [
        ("worker_request_cost_seconds", "D, the cost of one request.", worker.request_ns),
        ("worker_invocation_cost_seconds", "I, the further cost of a call.", worker.invocation_ns),
    ] {
        cost_ns.into_iter().for_each(|cost_ns| out.add(name, help, labels, seconds(cost_ns)));
    }
}

/// Gives the `named` oldest tenants labels of their own.
fn tenants(out: &mut Exposition, node: &Node, named: usize) {
    let all: Vec<_> = node.registry.read().oldest_first().cloned().collect();
    let (named, rest) = all.split_at(all.len().min(named));
    for each in named {
        tenant(out, &stats::summary(each), &stats::activity(each));
        functions(out, &each.name, stats::functions(each), FUNCTIONS_MAX);
        kept(out, &each.name, &stats::kept([each]));
        waiting(out, &each.name, &[stats::waiting(each)]);
    }
    let summaries = rest.iter().map(|each| (stats::summary(each), stats::activity(each)));
    let sums = summaries.reduce(|(mut sum, activities), (summary, activity)| {
        sum.used_bytes += summary.used_bytes;
        sum.records += summary.records;
        sum.memory_bytes = sum.memory_bytes.zip(summary.memory_bytes).map(|(a, b)| a + b);
        sum.disk_bytes = sum.disk_bytes.zip(summary.disk_bytes).map(|(a, b)| a + b);
        (sum, activities.combined(&activity, u64::wrapping_add))
    });
    if let Some((sum, activity)) = sums {
        tenant(out, &control::Tenant { name: OTHER.into(), quota_bytes: None, ..sum }, &activity);
        functions(out, OTHER, rest.iter().flat_map(|each| stats::functions(each)), 0);
        kept(out, OTHER, &stats::kept(rest));
        waiting(out, OTHER, &Vec::from_iter(rest.iter().map(|each| stats::waiting(each))));
    }
}

fn waiting(out: &mut Exposition, tenant: &str, counts: &[control::Waiting]) {
    let mut add = |name, help, count: fn(&control::Waiting) -> u64| {
        out.add(name, help, &[("tenant", tenant)], counts.iter().map(count).sum::<u64>());
    };
    add("tenant_waiting_calls", "Calls that wait for a change.", |it| it.calls);
    add("tenant_subscriptions", "Subscribers that wait for a result.", |it| it.subscriptions);
    add("tenant_wakeups_total", "Runs of either after a wait.", |it| it.wakeups);
}

/// The reasons are the server's own, so there are few.
fn kept(out: &mut Exposition, tenant: &str, reasons: &BTreeMap<String, u64>) {
    for (reason, calls) in reasons {
        let help = "Heavy calls that were not pushed back, by the reason.";
        out.add("tenant_kept_calls_total", help, &[("tenant", tenant), ("reason", reason)], calls);
    }
}

fn tenant(out: &mut Exposition, tenant: &control::Tenant, activity: &Activity) {
    let label = ("tenant", &*tenant.name);
    for (name, help, value) in [
        ("tenant_used_bytes", "What a tenant holds, wherever it is.", Some(tenant.used_bytes)),
        ("tenant_memory_bytes", "The memory that it takes.", tenant.memory_bytes),
        ("tenant_disk_bytes", "Its keys and values that are on the disk.", tenant.disk_bytes),
        (
            "tenant_misses_total",
            "Requests that waited for the disk.",
            tenant.disk_bytes.and(Some(activity.misses)),
        ),
        (
            "tenant_disk_reads_total",
            "Values asked of the disk.",
            tenant.disk_bytes.and(Some(activity.disk_reads)),
        ),
        ("tenant_quota_bytes", "The most that it may.", tenant.quota_bytes),
        ("tenant_records", "Records.", Some(tenant.records)),
        ("tenant_requests_total", "Requests of every kind.", Some(activity.requests)),
        (
            "tenant_synced_replies_total",
            "Replies that waited for the log.",
            Some(activity.synced_replies),
        ),
        ("tenant_slow_calls_total", "Calls of slow-call-ms or more.", Some(activity.slow_calls)),
    ] {
        value.into_iter().for_each(|value| out.add(name, help, &[label], value));
    }
    let Activity { serving_ns, queued_ns, running_ns, retrying_ns, syncing_ns, .. } = *activity;
    for (phase, time_ns) in [
        ("serving", serving_ns),
        ("client", activity.client_ns),
        ("queued", queued_ns),
        ("running", running_ns),
        ("retrying", retrying_ns),
        ("syncing", syncing_ns),
    ] {
        let help = "Where the time of a tenant's requests went.";
        out.add("tenant_time_seconds_total", help, &[label, ("phase", phase)], seconds(time_ns));
    }
    let help = "Calls, wherever they ended, from submission to commit.";
    let (lines, mut below) = (out.family("call_duration_seconds", "histogram", help), 0);
    for (bucket, count) in activity.latencies.iter().enumerate() {
        below += count;
        let is_last = bucket == LATENCY_BUCKETS - 1;
        let bound =
            if is_last { "+Inf".into() } else { seconds(latency_bound_ns(bucket)).to_string() };
        sample(lines, "call_duration_seconds_bucket", &[label, ("le", &bound)], below);
    }
    sample(
        lines,
        "call_duration_seconds_sum",
        &[label],
        seconds(
            [queued_ns, running_ns, retrying_ns]
                .into_iter()
                .fold(activity.client_ns, u64::wrapping_add),
        ),
    );
    sample(lines, "call_duration_seconds_count", &[label], below);
}

/// Gives the first `named` functions labels of their own.
fn functions(
    out: &mut Exposition,
    tenant: &str,
    all: impl Iterator<Item = FunctionStats>,
    named: usize,
) {
    let mut rest = FunctionStats { function: OTHER.into(), ..FunctionStats::default() };
    for (index, each) in all.enumerate() {
        if index < named && each.function.chars().count() <= NAME_CHARS_MAX {
            function(out, tenant, &each);
            continue;
        }
        rest.on_server += each.on_server;
        rest.on_client += each.on_client;
        rest.pushed_back += each.pushed_back;
        rest.aborts += each.aborts;
        rest.errors += each.errors;
        rest.total_compute_ns = rest.total_compute_ns.wrapping_add(each.total_compute_ns);
    }
    function(out, tenant, &rest);
}

fn function(out: &mut Exposition, tenant: &str, function: &FunctionStats) {
    if !stats::has_been_called(function) {
        return;
    }
    let labels @ [tenant, name] = [("tenant", tenant), ("function", &*function.function)];
    for (place, calls) in [("server", function.on_server), ("client", function.on_client)] {
        let help = "Calls, by where they ended.";
        out.add("function_calls_total", help, &[tenant, name, ("place", place)], calls);
    }
    out.add("function_pushbacks_total", "Calls pushed back.", &labels, function.pushed_back);
    out.add("function_aborts_total", "Attempts lost to a conflict.", &labels, function.aborts);
    out.add("function_errors_total", "Calls that ended in an error.", &labels, function.errors);
    let (help, total) = ("The compute time of all calls.", seconds(function.total_compute_ns));
    out.add("function_time_seconds_total", help, &labels, total);
    if function.compute_ns > 0 {
        let help = "c, the mean compute time of a call.";
        out.add("function_compute_seconds", help, &labels, seconds(function.compute_ns));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_text_breaks_out_of_its_label() {
        let mut line = String::new();
        sample(&mut line, "x", &[("a", "\"} 1\nb\\\x1b")], 2);
        assert_eq!(line, "splinter_x{a=\"\\\"} 1\\nb\\\\\u{fffd}\"} 2\n");
    }

    #[test]
    fn functions_past_the_bound_are_summed() {
        let called = |number| FunctionStats {
            function: format!("a.f{number}"),
            on_server: 3,
            ..FunctionStats::default()
        };
        let mut out = Exposition::default();
        functions(&mut out, "t", (0..1000).map(called), 2);
        let lines: Vec<_> =
            out.0["function_calls_total"].lines().filter(|it| it.contains("\"server\"")).collect();
        assert_eq!(lines.len(), 3);
        assert!(lines[2].ends_with("function=\"(other)\",place=\"server\"} 2994"), "{lines:?}");
    }
}
