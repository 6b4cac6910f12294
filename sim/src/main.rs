//! Runs a range of seeds on every core, and says how to replay each that fails.

use std::num::NonZero;
use std::process::ExitCode;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::Instant;

use clap::Parser;
use splinter_sim::{Plan, Run, Tally, simulate};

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
}

fn main() -> ExitCode {
    let options = Options::parse();
    let has_passed = options.replay.map_or_else(|| sweep(&options), replay);
    if has_passed { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn replay(seed: u64) -> bool {
    let plan = Plan::of(seed);
    println!("{plan:?}");
    let run = simulate(plan);
    let digest = run.digest();
    let Run { verdict, history, trace: mut lines, tally } = run;
    lines.extend(history.iter().map(|it| (it.ended.time_ns, it.to_string())));
    lines.sort_by_key(|(time_ns, _)| *time_ns);
    lines.iter().for_each(|(time_ns, line)| println!("{:>10} us  {line}", time_ns / 1000));
    println!("{tally}digest {digest:016x}");
    match &verdict {
        Ok(()) => println!("seed {seed} passed"),
        Err(violation) => println!("seed {seed} failed: {violation}"),
    }
    verdict.is_ok()
}

fn sweep(options: &Options) -> bool {
    let (began, tally) = (Instant::now(), Tally::default());
    let [taken, passed, failed] = [0; 3].map(AtomicU64::new);
    let work = || {
        while failed.load(Relaxed) < options.max_failures.get()
            && let Some(offset) = Some(taken.fetch_add(1, Relaxed)).filter(|it| *it < options.seeds)
        {
            let seed = options.first.wrapping_add(offset);
            let run = simulate(Plan::of(seed));
            tally.absorb(&run.tally);
            if run.verdict.is_ok() { &passed } else { &failed }.fetch_add(1, Relaxed);
            if let Err(violation) = run.verdict {
                let command = format!("run-scripts/simulate.sh --replay {seed}");
                println!("seed {seed} failed: {violation}\n  replay it with: {command}");
            }
        }
    };
    let threads = options.threads.or(thread::available_parallelism().ok()).map_or(1, usize::from);
    thread::scope(|scope| (0..threads).for_each(|_| drop(scope.spawn(work))));
    let (passed, failed) = (passed.into_inner(), failed.into_inner());
    let seconds = began.elapsed().as_secs_f64();
    let rate = (passed + failed) as f64 / seconds;
    println!(
        "{tally}{passed} seeds passed and {failed} failed in {seconds:.1} s ({rate:.0} a second)"
    );
    failed == 0
}
