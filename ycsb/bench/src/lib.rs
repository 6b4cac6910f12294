//! `splinter bench` and `splinter demo`: a workload under each placement, checked and measured.
//!
//! `splinter-workloads` makes the load. This crate finds it a server and cores, and prints.

mod applications;
mod call;
mod checks;
mod cluster;
mod compare;
mod demo;
mod disk;
mod endpoint;
mod failover;
mod graph;
mod measure;
mod moving;
mod neighbours;
mod noise;
mod options;
mod pair;
mod phases;
mod results;
mod saved;
mod scratch;
mod series;
mod server;
mod spread;
mod summary;
mod table;
mod tenants;
mod testbed;
mod trace;
mod tuning;
mod watch;
mod ycsb;

use std::process::ExitCode;

use anyhow::{Result, bail};
use splinter_console::Common;
use splinter_console::Usage;
use splinter_workloads::{
    Aggregate, Bank, Chase, ChaseOptions, KeyValue, Leaderboard, LeaderboardOptions, Queue, TaoMix,
};

pub use self::cluster::{ClusterOptions, OwnCluster, etcd_program};
pub use self::demo::demo;
pub use self::failover::Failover;
use self::measure::{measure, sweep};
pub use self::options::{BenchArgs, DemoArgs, OPEN_LOOP_IN_FLIGHT, count};
use self::options::{LoadArgs, MixArgs, Shares, WorkloadArgs};
pub use self::pair::{Moves, Pair};
pub use self::results::Machine;
pub use self::scratch::ScratchTenant;
pub use self::server::OwnServer;

const KV_KEYS: usize = 1_000_000;
const CHASE_KEYS: usize = 1_000_000;
const AGGREGATE_KEYS: usize = 1_200_000;
const BANK_KEYS: usize = 100_000;
const LEADERBOARD_KEYS: usize = 100_000;
const QUEUE_KEYS: usize = 10_000;

/// Runs `splinter bench`.
pub fn bench(common: &Common, args: BenchArgs) -> Result<ExitCode> {
    let BenchArgs { mut workload, keys, mut load } = args;
    checks::check_options(common, &load)?;
    if let WorkloadArgs::Ml { data, .. } | WorkloadArgs::Mix(MixArgs { data, .. }) = &mut workload
        && data.data.is_some()
    {
        data.label_column = data.label_column.take().or_else(|| load.label.take());
    }
    match workload {
        WorkloadArgs::Call(args) => call::measure(common, &load, &args),
        WorkloadArgs::Compare { before, after } => compare::compare(common, [&before, &after]),
        WorkloadArgs::Kv { writes } => {
            load.without_placement("kv")?;
            measure(common, &load, || Ok(KeyValue::new(keys.unwrap_or(KV_KEYS) as u64, writes)))
        }
        WorkloadArgs::Chase {
            reads,
            compute_ns,
            no_yield,
            yield_ns,
            heavy,
            shift_compute_ns,
            tenants,
            tenant_skew,
        } => {
            let keys = keys.unwrap_or(CHASE_KEYS) as u64;
            let yielding = !no_yield;
            let options = ChaseOptions {
                keys,
                reads: reads[0],
                compute_ns: compute_ns[0],
                yielding,
                yield_ns,
                heavy,
                shift_compute_ns,
            };
            match (&tenants[..], reads.len() * compute_ns.len()) {
                ([], _) => chase(common, &load, options, &reads, &compute_ns),
                (_, 1) => tenants::measure(common, &load, options, &tenants, tenant_skew),
                _ => bail!(Usage(
                    "--tenants takes one number for each of --reads and --compute-ns".into()
                )),
            }
        }
        WorkloadArgs::Merge { files } => phases::merge(common, &load, &files),
        WorkloadArgs::Ycsb(args) => ycsb::measure(common, load, keys, &args),
        WorkloadArgs::Failover { writes } => failover::measure(common, load, keys, writes),
        WorkloadArgs::Move { writes } => moving::measure(common, load, keys, writes),
        WorkloadArgs::Neighbours => neighbours::measure(common, load, keys),
        WorkloadArgs::Bank => measure(common, &load, || Ok(Bank::new(keys.unwrap_or(BANK_KEYS)))),
        WorkloadArgs::Leaderboard { writes: write_percent, tops: top_percent, rows } => {
            let players = keys.unwrap_or(LEADERBOARD_KEYS);
            let options = LeaderboardOptions { players, write_percent, top_percent, rows };
            measure(common, &load, || Ok(Leaderboard::new(options)))
        }
        WorkloadArgs::Queue => {
            measure(common, &load, || Ok(Queue::new(keys.unwrap_or(QUEUE_KEYS) as u64)))
        }
        WorkloadArgs::Aggregate { records } => {
            let keys = keys.unwrap_or(AGGREGATE_KEYS) as u64;
            measure(common, &load, || Ok(Aggregate::new(keys, records)))
        }
        WorkloadArgs::Ml { model, data } => {
            if data.data.is_some() && keys.is_some() {
                bail!(Usage("--keys sizes generated rows; leave it out with --data".into()));
            }
            measure(common, &load, || applications::ml(&data, &[(model, 1.0)], keys, load.seed))
        }
        WorkloadArgs::Mix(args) => {
            measure(common, &load, || applications::mix(&args, keys, load.seed))
        }
        WorkloadArgs::Auth(args) => measure(common, &load, || Ok(applications::auth(&args, keys))),
        WorkloadArgs::Tao { mix, graph, suggest, writes } => {
            if graph.is_some() && keys.is_some() {
                bail!(Usage("--keys sizes a generated graph; leave it out with --graph".into()));
            }
            let mut mix = match mix {
                Shares::Published => TaoMix::PUBLISHED,
                Shares::Splinter => TaoMix::SPLINTER,
            };
            mix.suggest_percent = suggest;
            mix.write_percent = writes.unwrap_or(mix.write_percent);
            measure(common, &load, || graph::workload(graph.as_deref(), keys, mix, load.seed))
        }
    }
}

/// Measures `chase` with each combination of reads and compute.
fn chase(
    common: &Common,
    load: &LoadArgs,
    first: ChaseOptions,
    all_reads: &[u32],
    times_ns: &[u64],
) -> Result<ExitCode> {
    let count = all_reads.len() * times_ns.len();
    checks::check_series(load, count)?;
    checks::check_list("reads", all_reads)?;
    checks::check_list("compute-ns", times_ns)?;
    let variant = |reads, compute_ns| {
        let name = (count > 1).then(|| format!("reads {reads}, compute {compute_ns} ns"));
        (name, ChaseOptions { reads, compute_ns, ..first })
    };
    let variants =
        all_reads.iter().flat_map(|&reads| times_ns.iter().map(move |&it| variant(reads, it)));
    let copies = testbed::copies(common, load, || Ok(Chase::new(first)))?;
    sweep(common, load, copies, &Vec::from_iter(variants), Chase::reshape)
}
