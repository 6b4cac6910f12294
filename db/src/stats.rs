//! Adding up what the workers have counted.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::sync::Arc;
use std::sync::LazyLock;
use std::sync::atomic::Ordering::Relaxed;

use splinter_wire::Rights;
use splinter_wire::control::{
    self, Activity, FunctionStats, Overview, PortStats, ServerStats, Stats, TableStats, WorkerStats,
};

use crate::extension::Extension;
use crate::node::Node;
use crate::profile::{FunctionProfile, Gauge, WorkerProfile};
use crate::registry::Identity;
use crate::tenant::Tenant;

/// How many functions an overview has at most.
const OVERVIEW_FUNCTIONS_MAX: usize = 4096;

pub(crate) fn gather(node: &Node, identity: &Identity) -> Stats {
    let tenant = &identity.tenant;
    let (sessions, kept_answers) = tenant.ledgers.count();
    let slow_calls = tenant.slow_calls.lock().latest.iter().cloned().collect();
    Stats {
        sessions,
        kept_answers,
        waiting: waiting(tenant),
        server: identity.rights.allow(Rights::OPERATE).then(|| server(node)),
        tenant: summary(tenant),
        tables: tables(tenant),
        functions: functions(tenant).filter(has_been_called).collect(),
        activity: activity(tenant),
        kept: kept([tenant]),
        slow_calls,
    }
}

pub(crate) fn overview(node: &Node) -> Overview {
    let tenants: Vec<_> = node.registry.read().tenants().cloned().collect();
    let (mut sum, mut called) = (Activity::default(), Vec::new());
    for tenant in &tenants {
        sum = sum.combined(&activity(tenant), u64::wrapping_add);
        called.extend(
            functions(tenant).filter(has_been_called).map(|it| (tenant.name.to_string(), it)),
        );
    }
    called.sort_by_key(|(_, function)| Reverse(function.on_server + function.on_client));
    called.truncate(OVERVIEW_FUNCTIONS_MAX);
    Overview { server: server(node), activity: sum, functions: called }
}

pub(crate) fn waiting(tenant: &Tenant) -> control::Waiting {
    let counts = &tenant.waiting;
    let subscriptions = counts.subscriptions.used() as u64;
    control::Waiting {
        calls: (counts.all.used() as u64).saturating_sub(subscriptions),
        subscriptions,
        bytes: counts.bytes.used() as u64,
        wakeups: tenant.profiles().map(|profile| profile.wakeups.get()).sum(),
    }
}

pub(crate) fn activity(tenant: &Tenant) -> Activity {
    let own = Activity {
        slow_calls: tenant.slow_calls.lock().count,
        misses: tenant.store.cold.misses.load(Relaxed),
        disk_reads: tenant.store.cold.reads.load(Relaxed),
        ..Activity::default()
    };
    let of_threads = tenant.profiles().map(|profile| Activity {
        requests: profile.requests.get(),
        serving_ns: profile.serving_ns.get(),
        latencies: profile.latencies.each_ref().map(Gauge::get),
        on_client: profile.on_client.get(),
        client_ns: profile.client_ns.get(),
        queued_ns: profile.queued_ns.get(),
        running_ns: profile.running_ns.get(),
        retrying_ns: profile.retrying_ns.get(),
        synced_replies: profile.synced_replies.get(),
        syncing_ns: profile.syncing_ns.get(),
        ..Activity::default()
    });
    of_threads.fold(own, |sum, activity| sum.combined(&activity, u64::wrapping_add))
}

/// Why the heavy calls of these tenants stayed on the server, with their counts.
pub(crate) fn kept<'a>(
    tenants: impl IntoIterator<Item = &'a Arc<Tenant>>,
) -> BTreeMap<String, u64> {
    let mut sums = BTreeMap::new();
    let profiles = tenants.into_iter().flat_map(|tenant| tenant.profiles());
    for (why, calls) in profiles.flat_map(|profile| profile.kept.lock().clone()) {
        *sums.entry(why.into()).or_default() += calls;
    }
    sums
}

/// Every function of a tenant, in an order that only installing and removing change.
pub(crate) fn functions(tenant: &Tenant) -> impl Iterator<Item = FunctionStats> {
    tenant.extensions().into_iter().flat_map(|extension| functions_of(&extension))
}

pub(crate) fn has_been_called(it: &FunctionStats) -> bool {
    it.on_server + it.on_client + it.pushed_back + it.aborts + it.slow_lane > 0
}

pub(crate) fn summary(tenant: &Tenant) -> control::Tenant {
    control::Tenant {
        name: tenant.name.to_string(),
        used_bytes: tenant.store.quota.used(),
        memory_bytes: tenant.store.spills().then(|| tenant.store.quota.resident()),
        disk_bytes: tenant.store.spills().then(|| tenant.store.quota.on_disk()),
        quota_bytes: tenant.store.quota.limit(),
        records: tables(tenant).iter().map(|table| table.records).sum(),
        extensions: (tenant.extensions().len() + tenant.unloadable().len()) as u64,
        ..control::Tenant::default()
    }
}

fn tables(tenant: &Tenant) -> Vec<TableStats> {
    let guard = crossbeam_epoch::pin();
    let mut tables = Vec::new();
    for (name, table) in tenant.store.tables(&guard) {
        tables.push(TableStats {
            name: String::from_utf8_lossy(name).into(),
            records: table.len(&guard) as u64,
            is_ordered: table.is_ordered(),
            indexed_records: table.indexed_len(),
        });
    }
    tables.sort_by(|left, right| left.name.cmp(&right.name));
    tables
}

fn functions_of(extension: &Extension) -> Vec<FunctionStats> {
    let manifest = extension.manifest();
    let all = (0..).zip(&manifest.functions).map(|(number, signature)| {
        let profiles = extension.profiles(number);
        let sum = |gauge: fn(&FunctionProfile) -> &Gauge| {
            profiles.clone().map(|it| gauge(it).get()).fold(0, u64::wrapping_add)
        };
        let total_compute_ns = sum(|it| &it.total_compute_ns);
        let (on_server, on_client) = (sum(|it| &it.on_server), sum(|it| &it.on_client));
        FunctionStats {
            function: format!("{}.{}", manifest.name, signature.name),
            on_server,
            on_client,
            pushed_back: sum(|profile| &profile.pushed_back),
            aborts: sum(|profile| &profile.aborts),
            errors: sum(|profile| &profile.errors),
            escalated: sum(|profile| &profile.escalated),
            slow_lane: sum(|profile| &profile.slow_lane),
            compute_ns: total_compute_ns / (on_server + on_client).max(1),
            total_compute_ns,
            records: (on_server + on_client > 0)
                .then(|| sum(|profile| &profile.records) as f64 / (on_server + on_client) as f64),
        }
    });
    all.collect()
}

pub(crate) fn server(node: &Node) -> ServerStats {
    let settings = node.settings.lock().stats();
    ServerStats {
        version: env!("CARGO_PKG_VERSION").into(),
        build: build().map(Into::into),
        settings,
        uptime_s: node.clock.now_ns() as f64 / 1e9,
        cpu_ns: splinter_txn::process_cpu_ns(),
        durability: match node.files() {
            None => "memory",
            Some(journal) if journal.is_loose() => "periodic",
            Some(_) => "sync",
        }
        .into(),
        disk: node.files().map(|journal| journal.stats()),
        group: node.cluster.as_ref().map(|cluster| cluster.stats()),
        used_bytes: node.memory.used(),
        spill: node.spill.stats(),
        overload_k: node.tuning.k(),
        batch_size: node.tuning.batch() as u64,
        pushback: node.tuning.pushes_back(),
        connections: node.connections.used() as u64,
        tenants: node.registry.read().tenants().len() as u64,
        workers: (0..node.workers().len()).map(|index| worker(node, index)).collect(),
    }
}

fn worker(node: &Node, index: usize) -> WorkerStats {
    let profile: &WorkerProfile = &node.threads[index].profile;
    WorkerStats {
        port: node.ports.get(index).map(|(transport, address)| PortStats {
            transport: (*transport).into(),
            address: address.to_string(),
            request_ns: profile.channel_request_ns.measured(),
            received: profile.datagrams_received.get(),
            refused: profile.datagrams_refused.get(),
            sent: profile.datagrams_sent.get(),
            resent: profile.datagrams_resent.get(),
        }),
        requests: profile.requests.get(),
        calls: profile.calls.get(),
        pushed_back: profile.pushed_back.get(),
        stolen: profile.stolen.get(),
        passes: profile.passes.get(),
        overloaded_passes: profile.overloaded_passes.get(),
        busy_ns: profile.busy_ns.get(),
        request_ns: profile.request_ns.measured(),
        invocation_ns: profile.invocation_ns.measured(),
    }
}

/// Tells this executable from other builds of the same version, if it can be read.
///
/// The linker's build id lies near the start. Hashing all of the file would disturb a benchmark.
pub fn build() -> Option<&'static str> {
    static BUILD: LazyLock<Option<String>> = LazyLock::new(|| {
        let executable = File::open("/proc/self/exe").ok()?;
        let mut hasher = blake3::Hasher::new();
        hasher.update(&executable.metadata().ok()?.len().to_le_bytes());
        Some(
            hasher.update_reader(executable.take(256 << 10)).ok()?.finalize().to_hex()[..16].into(),
        )
    });
    BUILD.as_deref()
}
