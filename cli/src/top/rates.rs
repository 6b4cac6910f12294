//! What a server did between two looks at its counts.

use std::collections::HashMap;
use std::time::Instant;

use anyhow::Result;
use serde::Serialize;
use splinter_client::Client;
use splinter_console::control::{ask, unexpected};
use splinter_wire::control::{Activity, Answer, Command, FunctionStats, ServerStats, WorkerStats};

/// The counts at one moment.
pub(super) struct Look {
    at: Instant,
    /// Only the operator sees this.
    pub(super) server: Option<ServerStats>,
    /// None if it covers all tenants.
    pub(super) tenant: Option<String>,
    /// If the server spills, the bytes in memory and on disk.
    residence: Option<(u64, u64)>,
    activity: Activity,
    functions: Vec<(String, FunctionStats)>,
}

impl Look {
    pub(super) fn take(client: &Client, at_all_tenants: bool) -> Result<Self> {
        let answer = ask(client, if at_all_tenants { Command::Overview } else { Command::Stats })?;
        let residence = match &answer {
            Answer::Overview(it) => {
                it.server.spill.as_ref().map(|it| (it.memory_bytes, it.disk_bytes))
            }
            Answer::Stats(it) => it.tenant.memory_bytes.zip(it.tenant.disk_bytes),
            _ => None,
        };
        let (server, tenant, activity, functions) = match answer {
            Answer::Overview(it) => (Some(it.server), None, it.activity, it.functions),
            Answer::Stats(it) => {
                let named = it.functions.into_iter().map(|each| (it.tenant.name.clone(), each));
                let functions = named.collect();
                (it.server, Some(it.tenant.name), it.activity, functions)
            }
            _ => return Err(unexpected()),
        };
        Ok(Self { at: Instant::now(), server, tenant, residence, activity, functions })
    }

    fn workers(&self) -> impl Iterator<Item = &WorkerStats> {
        self.server.iter().flat_map(|server| &server.workers)
    }
}

/// One interval. Shares are from 0 to 1, and latencies are those of calls wherever they ended.
#[derive(Serialize)]
pub(super) struct Rates {
    pub(super) overload_k: Option<f64>,
    pub(super) requests_per_s: f64,
    pub(super) calls_per_s: f64,
    pub(super) on_client_share: f64,
    pub(super) p50_below_ns: Option<u64>,
    pub(super) p99_below_ns: Option<u64>,
    pub(super) mean_sync_wait_ns: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) spill: Option<SpillRates>,
    pub(super) workers: Vec<WorkerRates>,
    /// The busiest is first.
    pub(super) functions: Vec<FunctionRates>,
}

#[derive(Serialize)]
pub(super) struct SpillRates {
    pub(super) hit_rate: f64,
    pub(super) disk_reads_per_s: f64,
    pub(super) memory_bytes: u64,
    pub(super) disk_bytes: u64,
}

#[derive(Serialize)]
pub(super) struct WorkerRates {
    pub(super) busy_share: f64,
    pub(super) overloaded_share: f64,
    pub(super) requests_per_s: f64,
    pub(super) pushed_back_per_s: f64,
    pub(super) request_ns: Option<u64>,
    pub(super) invocation_ns: Option<u64>,
}

#[derive(Serialize)]
pub(super) struct FunctionRates {
    pub(super) tenant: String,
    pub(super) function: String,
    pub(super) calls_per_s: f64,
    pub(super) on_client_share: f64,
    pub(super) pushed_back_share: f64,
    pub(super) compute_ns: u64,
    pub(super) records: Option<f64>,
}

/// A count falls when its server restarts, or its tenant or extension is replaced.
fn growth(before: u64, after: u64) -> f64 {
    after.saturating_sub(before) as f64
}

fn share(part: f64, whole: f64) -> f64 {
    if whole > 0.0 { (part / whole).min(1.0) } else { 0.0 }
}

impl Rates {
    pub(super) fn between(before: &Look, after: &Look) -> Self {
        let seconds = (after.at - before.at).as_secs_f64().max(1e-3);
        let activity = after.activity.combined(&before.activity, u64::saturating_sub);
        let functions = functions(before, after, seconds);
        let sum = |of: fn(&FunctionRates) -> f64| functions.iter().map(of).fold(0.0, |a, b| a + b);
        let calls_per_s = sum(|it| it.calls_per_s);
        let workers = before.workers().zip(after.workers()).map(|(old, new)| WorkerRates {
            busy_share: share(growth(old.busy_ns, new.busy_ns), seconds * 1e9),
            overloaded_share: share(
                growth(old.overloaded_passes, new.overloaded_passes),
                growth(old.passes, new.passes),
            ),
            requests_per_s: growth(old.requests, new.requests) / seconds,
            pushed_back_per_s: growth(old.pushed_back, new.pushed_back) / seconds,
            request_ns: new.request_ns,
            invocation_ns: new.invocation_ns,
        });
        Self {
            overload_k: after.server.as_ref().map(|server| server.overload_k),
            requests_per_s: activity.requests as f64 / seconds,
            calls_per_s,
            on_client_share: share(sum(|it| it.calls_per_s * it.on_client_share), calls_per_s),
            p50_below_ns: activity.latency_ns(0.5),
            p99_below_ns: activity.latency_ns(0.99),
            mean_sync_wait_ns: activity.syncing_ns.checked_div(activity.synced_replies),
            spill: after.residence.map(|(memory_bytes, disk_bytes)| SpillRates {
                hit_rate: activity.hit_rate(),
                disk_reads_per_s: activity.disk_reads as f64 / seconds,
                memory_bytes,
                disk_bytes,
            }),
            workers: workers.collect(),
            functions,
        }
    }
}

/// Those that had a call end in the interval, the busiest first.
fn functions(before: &Look, after: &Look, seconds: f64) -> Vec<FunctionRates> {
    let named = before.functions.iter().map(|(tenant, it)| ((tenant, &it.function), it));
    let (earlier, uncalled): (HashMap<_, _>, _) = (named.collect(), FunctionStats::default());
    let rates = after.functions.iter().map(|(tenant, new)| {
        let old = earlier.get(&(tenant, &new.function)).copied().unwrap_or(&uncalled);
        let on_client = growth(old.on_client, new.on_client);
        let calls = growth(old.on_server, new.on_server) + on_client;
        FunctionRates {
            tenant: tenant.clone(),
            function: new.function.clone(),
            calls_per_s: calls / seconds,
            on_client_share: share(on_client, calls),
            pushed_back_share: share(growth(old.pushed_back, new.pushed_back), calls),
            compute_ns: match growth(old.total_compute_ns, new.total_compute_ns) {
                total_ns if total_ns > 0.0 && calls > 0.0 => (total_ns / calls) as u64,
                _ => new.compute_ns,
            },
            records: new.records,
        }
    });
    let mut rates: Vec<_> = rates.filter(|it| it.calls_per_s > 0.0).collect();
    rates.sort_by(|left, right| right.calls_per_s.total_cmp(&left.calls_per_s));
    rates
}
