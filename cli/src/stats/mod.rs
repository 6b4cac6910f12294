//! `stats`: what the server and the tenant have done, with the terms of the pushback rule.

mod spent;

use std::io;

use anyhow::Result;
use indicatif::BinaryBytes;
use splinter_console::control::{ask, unexpected};
use splinter_console::text::{UNMEASURED, counted, measured_time, printable, time};
use splinter_console::{Common, output};
use splinter_wire::control::{
    Answer, Command, DiskStats, FunctionStats, ServerStats, SpillStats, Stats, WorkerStats,
};

use crate::tenant;

pub(crate) fn run(common: &Common) -> Result<()> {
    let Answer::Stats(stats) = ask(&common.connect_to_either()?, Command::Stats)? else {
        return Err(unexpected());
    };
    if common.json {
        return Ok(output::json(&stats)?);
    }
    if let Some(server) = stats.server.as_ref().filter(|_| common.tenant.is_none()) {
        print_server(server)?;
    }
    if stats.tenant.name == splinter_wire::NO_TENANT {
        return Ok(output::line(
            "this server is in a cluster; --tenant NAME shows a tenant, wherever it is",
        )?);
    }
    print_tenant(&stats)?;
    if !stats.functions.is_empty() {
        print_functions(&stats.functions)?;
    }
    Ok(spent::print(&stats)?)
}

fn print_disk(disk: &DiskStats) -> io::Result<()> {
    let each = measured_time(disk.sync_ns.checked_div(disk.syncs));
    output::line(format_args!(
        "disk: snapshot of {}, log of {}; {} of {each} each, {}{}",
        counted(disk.snapshot_bytes, "byte"),
        counted(disk.log_bytes, "byte"),
        counted(disk.syncs, "sync"),
        counted(disk.snapshots, "snapshot"),
        if disk.is_snapshotting { " and one under way" } else { "" },
    ))?;
    disk.trouble.as_deref().map_or(Ok(()), |trouble| output::line(printable(trouble)))
}

fn print_spill(spill: &SpillStats) -> io::Result<()> {
    output::line(format_args!(
        "spilling: {} in memory, {} on disk in segments of {}; {} evicted, {} compacted",
        BinaryBytes(spill.memory_bytes),
        BinaryBytes(spill.disk_bytes),
        BinaryBytes(spill.segment_bytes),
        BinaryBytes(spill.evicted_bytes),
        BinaryBytes(spill.compacted_bytes),
    ))?;
    spill.trouble.as_deref().map_or(Ok(()), |trouble| output::line(printable(trouble)))
}

fn print_server(server: &ServerStats) -> io::Result<()> {
    let ServerStats { version, uptime_s, durability, overload_k, batch_size, .. } = server;
    output::line(printable(&format!(
        "server {version}: up {uptime_s:.0} s, {} of CPU, durability {durability}, {}, {}",
        time(server.cpu_ns),
        counted(server.tenants, "tenant"),
        counted(server.connections, "connection"),
    )))?;
    let pushback = if server.pushback { "on" } else { "off" };
    output::line(format_args!(
        "placement: k = {overload_k}, batch size {batch_size}, pushback {pushback}"
    ))?;
    if let Some(group) = &server.group {
        output::line(printable(&format!("cluster: {}", crate::cluster::describe_group(group))))?;
    }
    server.disk.as_ref().map_or(Ok(()), print_disk)?;
    server.spill.as_ref().map_or(Ok(()), print_spill)?;
    output::line("")?;
    let row = |(index, worker): (usize, &WorkerStats)| {
        [
            index.to_string(),
            worker.requests.to_string(),
            worker.calls.to_string(),
            worker.pushed_back.to_string(),
            worker.stolen.to_string(),
            format!(
                "{:.0}% of {}",
                100.0 * worker.overloaded_passes as f64 / worker.passes.max(1) as f64,
                worker.passes
            ),
            time(worker.busy_ns),
            measured_time(worker.request_ns),
            measured_time(worker.invocation_ns),
        ]
    };
    output::table(
        [
            "worker",
            "requests",
            "calls",
            "pushed back",
            "stolen",
            "overloaded passes",
            "busy",
            "D",
            "I",
        ],
        server.workers.iter().enumerate().map(row),
    )?;
    output::line("D: the cost of serving one request. I: the further cost of an invocation.\n")?;
    print_ports(&server.workers)
}

fn print_ports(workers: &[WorkerStats]) -> io::Result<()> {
    let row = |(index, worker): (usize, &WorkerStats)| {
        let port = worker.port.as_ref()?;
        Some([
            index.to_string(),
            format!("{} {}", port.transport, port.address),
            measured_time(port.request_ns),
            measured_time(worker.request_ns),
            port.received.to_string(),
            port.refused.to_string(),
            port.sent.to_string(),
            port.resent.to_string(),
        ])
    };
    let rows: Vec<_> = workers.iter().enumerate().filter_map(row).collect();
    if rows.is_empty() {
        return Ok(());
    }
    let headings = ["worker", "port", "D", "D on TCP", "received", "refused", "sent", "resent"];
    output::table(headings, rows)?;
    output::line(
        "The counts are of datagrams. refused: malformed, forged, replayed or for no channel.\n",
    )
}

fn print_tenant(Stats { tenant, tables, waiting, activity, .. }: &Stats) -> io::Result<()> {
    output::line(format_args!(
        "tenant {}: {}, {}, {}",
        printable(&tenant.name),
        counted(tenant.records, "record"),
        counted(tenant.extensions, "extension"),
        tenant::memory(tenant),
    ))?;
    if let Some((memory_bytes, disk_bytes)) = tenant.memory_bytes.zip(tenant.disk_bytes) {
        output::line(format_args!(
            "{} in memory and {} on disk; hit rate {:.1}%, with {} for {}",
            BinaryBytes(memory_bytes),
            BinaryBytes(disk_bytes),
            100.0 * activity.hit_rate(),
            counted(activity.disk_reads, "disk read"),
            counted(activity.misses, "request"),
        ))?;
    }
    if *waiting != Default::default() {
        output::line(format_args!(
            "waiting: {} and {}, in {}; {} so far",
            counted(waiting.calls, "call"),
            counted(waiting.subscriptions, "subscription"),
            counted(waiting.bytes, "byte"),
            counted(waiting.wakeups, "wake-up"),
        ))?;
    }
    if tables.is_empty() {
        return Ok(());
    }
    output::line("")?;
    let rows = tables.iter().map(|table| [table.name.clone(), table.records.to_string()]);
    output::table(["table", "records"], rows)
}

fn print_functions(functions: &[FunctionStats]) -> io::Result<()> {
    let row = |function: &FunctionStats| {
        [
            function.function.clone(),
            time(function.compute_ns),
            function.records.map_or(UNMEASURED.into(), |records| format!("{records:.1}")),
            function.on_server.to_string(),
            function.on_client.to_string(),
            function.pushed_back.to_string(),
            function.aborts.to_string(),
            function.errors.to_string(),
            function.escalated.to_string(),
            function.slow_lane.to_string(),
        ]
    };
    output::line("")?;
    output::table(
        [
            "function",
            "c",
            "n",
            "on server",
            "on client",
            "pushed back",
            "aborts",
            "errors",
            "escalated",
            "slow lane",
        ],
        functions.iter().map(row),
    )?;
    output::line(
        "c: the mean compute time of a call. n: the records that it accesses.\n\
         escalated: lost so often that it reserved its keys. slow lane: ran long without an await.",
    )
}
