//! Runs a range of seeds on every core, and says how to replay each that fails.

use std::collections::BTreeMap;
use std::num::NonZero;
use std::process::ExitCode;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::Instant;

use clap::Parser;
use parking_lot::Mutex;
use splinter_sim::history::Operation;
use splinter_sim::{Plan, Run, Tally, Violation, cluster, simulate};

/// Simulates a Splinter server and its clients under faults.
#[derive(Parser)]
struct Options {
    /// The first seed.
    #[arg(long, default_value_t = 0)]
    first: u64,
    /// How many seeds to run.
    #[arg(long, default_value_t = 10_000)]
    seeds: u64,
    /// How many to run at once [default: one for each core].
    #[arg(long)]
    threads: Option<NonZero<usize>>,
    /// Begin no more seeds after this many have failed.
    #[arg(long, default_value = "10")]
    max_failures: NonZero<u64>,
    /// Run only this seed, and print its plan, its faults and its history.
    #[arg(long, value_name = "SEED", conflicts_with_all = ["first", "seeds"])]
    replay: Option<u64>,
    /// Run three servers and a model of etcd, which move a tenant.
    #[arg(long)]
    cluster: bool,
    /// Run groups with standbys and a model of etcd, which fail over.
    #[arg(long, conflicts_with = "cluster")]
    groups: bool,
    /// Take only every eighth seed, in which the servers spill.
    #[arg(long)]
    spilling: bool,
}

impl Options {
    /// The option for a run of several servers, and what runs its seeds.
    fn cluster(&self) -> Option<(&'static str, Simulation)> {
        let groups = self.groups.then_some((" --groups", cluster::simulate_groups as Simulation));
        groups.or(self.cluster.then_some((" --cluster", cluster::simulate)))
    }
}

type Simulation = fn(u64) -> cluster::Run;

fn main() -> ExitCode {
    let options = Options::parse();
    let has_passed = match options.replay {
        Some(seed) if let Some((_, simulate)) = options.cluster() => replay_cluster(seed, simulate),
        Some(seed) => replay(seed),
        None => sweep(&options),
    };
    if has_passed { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn replay(seed: u64) -> bool {
    let plan = Plan::of(seed);
    println!("{plan:?}");
    let run = simulate(plan);
    let digest = run.digest();
    let Run { verdict, history, trace, tally } = run;
    show(seed, (trace, &history), &format!("{tally}digest {digest:016x}\n"), &verdict)
}

fn replay_cluster(seed: u64, simulate: Simulation) -> bool {
    let cluster::Run { verdict, history, trace, counts } = simulate(seed);
    show(seed, (trace, &history), &listed(&counts), &verdict)
}

fn listed(counts: &BTreeMap<String, u64>) -> String {
    counts.iter().map(|(what, times)| format!("{times:>10}  {what}\n")).collect()
}

fn show(
    seed: u64,
    (mut lines, history): (Vec<(u64, String)>, &[Operation]),
    counts: &str,
    verdict: &Result<(), Violation>,
) -> bool {
    lines.extend(history.iter().map(|it| (it.ended.time_ns, it.to_string())));
    lines.sort_by_key(|(time_ns, _)| *time_ns);
    lines.iter().for_each(|(time_ns, line)| println!("{:>10} us  {line}", time_ns / 1000));
    print!("{counts}");
    match verdict {
        Ok(()) => println!("seed {seed} passed"),
        Err(violation) => println!("seed {seed} failed: {violation}"),
    }
    verdict.is_ok()
}

fn sweep(options: &Options) -> bool {
    let (began, tally) = (Instant::now(), Tally::default());
    let [taken, passed, failed] = [0; 3].map(AtomicU64::new);
    let counts = Mutex::new(BTreeMap::new());
    let run = |seed| {
        if let Some((_, simulate)) = options.cluster() {
            let run = simulate(seed);
            run.counts
                .into_iter()
                .for_each(|(what, times)| *counts.lock().entry(what).or_default() += times);
            return run.verdict;
        }
        let run = simulate(Plan::of(seed));
        tally.absorb(&run.tally);
        run.verdict
    };
    let work = || {
        while failed.load(Relaxed) < options.max_failures.get()
            && let Some(offset) = Some(taken.fetch_add(1, Relaxed)).filter(|it| *it < options.seeds)
        {
            let seed = options.first.wrapping_add(offset);
            let seed = if options.spilling { seed << 3 | 7 } else { seed };
            let verdict = run(seed);
            if verdict.is_ok() { &passed } else { &failed }.fetch_add(1, Relaxed);
            if let Err(violation) = verdict {
                let mode = options.cluster().map_or("", |(option, _)| option);
                let command = format!("run-scripts/simulate.sh{mode} --replay {seed}");
                println!("seed {seed} failed: {violation}\n  replay it with: {command}");
            }
        }
    };
    let threads = options.threads.or(thread::available_parallelism().ok()).map_or(1, usize::from);
    thread::scope(|scope| (0..threads).for_each(|_| drop(scope.spawn(work))));
    let (passed, failed) = (passed.into_inner(), failed.into_inner());
    let seconds = began.elapsed().as_secs_f64();
    let rate = (passed + failed) as f64 / seconds;
    let tally =
        if options.cluster().is_some() { listed(&counts.lock()) } else { tally.to_string() };
    println!(
        "{tally}{passed} seeds passed and {failed} failed in {seconds:.1} s ({rate:.0} a second)"
    );
    failed == 0
}
