//! A server with eight times as much data as memory, beside one with enough, the bare disk and RocksDB.
//! `docs/performance.md` gives the method.

mod rocksdb;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use serde_json::Value;
use splinter_client::{Client, Placement};
use splinter_speed::table;
use splinter_workloads::{
    Benchmark, LargeValues, Plan, Policy, Popularity, Run, ServerProcess, Target, cores, isolated,
};

use self::rocksdb::RocksDb;

/// The reads that a server has at its disk at once, and so those of fio and of RocksDB.
const DEPTH: usize = 32;
const IN_FLIGHT: usize = 256;

/// The hot gets of the open loops whose latency is compared.
const HOT_PER_S: f64 = 20_000.0;

/// Measures a build of Splinter with one worker. It needs fio.
#[derive(Parser)]
struct Options {
    /// A build of splinter
    splinter: PathBuf,
    /// A folder on the disk to measure
    #[arg(long)]
    scratch: PathBuf,
    /// The limit on memory, in MiB
    #[arg(long, default_value_t = 256, value_parser = clap::value_parser!(u64).range(16..=1 << 20))]
    memory_mib: u64,
    /// RocksDB's shared library [default: it is left out]
    #[arg(long)]
    rocksdb: Option<PathBuf>,
    /// The length of each window, and of the warm-up before it
    #[arg(long, default_value_t = 4000)]
    window_ms: u64,
    #[arg(long, default_value_t = 3)]
    repeats: usize,
}

struct Server {
    _process: ServerProcess,
    target: Target,
    workload: LargeValues,
    window: Duration,
}

impl Server {
    fn start(options: &Options, data_dir: Option<&Path>, keys: u64) -> Result<Self> {
        let mut command =
            ServerProcess::command(isolated(&options.splinter), "127.0.0.1:0", 1, data_dir);
        if data_dir.is_some() {
            let limits = [("max-memory-bytes", 1), ("spill-bytes", 32)];
            command.args(
                limits.map(|(key, times)| format!("--set={key}={}MiB", times * options.memory_mib)),
            );
            command.arg("--set=sync-window-ms=1000");
        }
        let process = ServerProcess::start(command.stderr(Stdio::null()), &cores::allowed()?)?;
        let (target, mut workload) =
            (Target::new(Client::builder(), &process.address), LargeValues::new(keys));
        workload.set_up(&target)?;
        Ok(Self {
            _process: process,
            target,
            workload,
            window: Duration::from_millis(options.window_ms),
        })
    }

    fn run(
        &self,
        (popularity, write_percent): (Popularity, u32),
        rate: Option<f64>,
        seed: u64,
    ) -> Result<Run> {
        let mut workload = self.workload.clone();
        (workload.popularity, workload.write_percent) = (popularity, write_percent);
        let plan = Plan::new(Policy::Placed(Placement::Server), self.window);
        let plan =
            Plan { warm_up: self.window, in_flight: IN_FLIGHT, clients: 1, rate, seed, ..plan };
        let run = splinter_workloads::run(&mut workload, &self.target, &plan)?;
        ensure!(run.failure.is_none() && run.total.errors == 0, "a run failed: {:?}", run.failure);
        Ok(run)
    }
}

/// The random reads a second that fio gets of 4 KiB each, past the system's cache.
fn fio(file: &Path, bytes: u64, window_ms: u64) -> Result<f64> {
    let mut command = Command::new("fio");
    command.args([
        "--name=cold",
        "--rw=randread",
        "--bs=4k",
        "--direct=1",
        "--ioengine=libaio",
        "--time_based",
    ]);
    command.args([
        format!("--iodepth={DEPTH}"),
        format!("--size={bytes}"),
        format!("--runtime={window_ms}ms"),
    ]);
    let output = command
        .args(["--output-format=json", "--filename"])
        .arg(file)
        .output()
        .context("cannot run fio")?;
    let report: Value = serde_json::from_slice(&output.stdout).context("fio has failed")?;
    report["jobs"][0]["read"]["iops"].as_f64().context("fio gave no rate")
}

/// For each row, ours and the other's in every round.
type Rows = BTreeMap<(usize, &'static str, &'static str), Vec<[f64; 2]>>;

fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

fn main() -> Result<()> {
    let (options, mut rows) = (&Options::parse(), Rows::new());
    let (scratch, memory_bytes) =
        (tempfile::tempdir_in(&options.scratch)?, options.memory_mib << 20);
    let keys = 8 * memory_bytes / LargeValues::VALUE_BYTES as u64;
    let (hot, uniform) = ((Popularity::Among(keys / 64), 0), (Popularity::Uniform, 0));
    let spilling = Server::start(options, Some(&scratch.path().join("splinter")), keys)?;
    let in_memory = Server::start(options, None, keys)?;
    let open =
        |library| RocksDb::load(library, &scratch.path().join("rocksdb"), memory_bytes, keys);
    let rocksdb = options.rocksdb.as_deref().map(open).transpose()?;
    for round in 0..options.repeats as u64 {
        let (mut number, seed) = (0, 10 * round);
        let mut add = |what, other, pair| {
            number += 1;
            rows.entry((number, what, other)).or_default().push(pair);
        };
        let [own, other] = [&spilling, &in_memory].map(|it| it.run(hot, None, seed));
        add(
            "gets a second of a hot set",
            "in memory",
            [own?.total.ops_per_s(), other?.total.ops_per_s()],
        );
        let alone = spilling.run(hot, Some(HOT_PER_S), seed)?;
        let beside = spilling.run(
            (Popularity::MostlyAmong(keys / 64), 0),
            Some(1.5 * HOT_PER_S),
            seed + 1,
        )?;
        let p99s = [beside, alone]
            .map(|run| run.by_function[0].tally.latency_us(0.99).unwrap_or(f64::NAN));
        add("its p99 beside cold gets, in µs", "alone", p99s);
        let own = spilling.run(uniform, None, seed + 2)?.total.ops_per_s();
        add(
            "uniform gets a second",
            "fio",
            [own, fio(&scratch.path().join("fio"), 8 * memory_bytes, options.window_ms)?],
        );
        for (what, write_percent) in [("YCSB B a second", 5), ("YCSB C a second", 0)] {
            let Some(rocksdb) = &rocksdb else { break };
            let (mut workload, seed) =
                (spilling.workload.clone(), seed + 3 + u64::from(write_percent));
            (workload.popularity, workload.write_percent) = (Popularity::Zipfian, write_percent);
            let own =
                spilling.run((Popularity::Zipfian, write_percent), None, seed)?.total.ops_per_s();
            add(what, "RocksDB", [own, rocksdb.run(&workload, DEPTH, spilling.window, seed)?]);
        }
    }
    let row = |((_, what, other), pairs): (&(usize, &str, &str), &Vec<[f64; 2]>)| {
        let [own, others] =
            [0, 1].map(|side| format!("{:.0}", median(pairs.iter().map(|it| it[side]))));
        let ratios =
            Vec::from_iter(pairs.iter().map(|[own, others]| format!("{:.2}", own / others)));
        [what.to_string(), own, other.to_string(), others, ratios.join(" ")]
    };
    println!(
        "{}",
        table(["", "Splinter", "beside", "which has", "ratio in each round"], rows.iter().map(row))
    );
    Ok(())
}
