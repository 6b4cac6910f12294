//! Prints simulated points as Markdown tables, alone or beside real runs.

use std::fs::File;
use std::io::BufReader;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::{Args, Parser};
use serde::Deserialize;
use splinter_scale::{CALIBRATION, Costs, Outcome, Point};
use splinter_workloads::{Policy, Run};

/// Runs Splinter's real workers, clients and policies on simulated cores.
#[derive(Parser)]
enum Command {
    /// Simulate `chase` under each placement.
    Table(Table),
    /// Fit the costs to the calibration runs, and simulate each other run beside its real figures.
    Check {
        /// Files from `splinter bench chase --out`; run-scripts/scale.sh makes them.
        #[arg(required = true)]
        runs: Vec<PathBuf>,
    },
}

#[derive(Args)]
struct Table {
    /// Fit the costs to these files from `splinter bench chase --out` [default: the ASFP paper's].
    runs: Vec<PathBuf>,
    /// The dependent gets of each call.
    #[arg(long, value_delimiter = ',', default_value = "2")]
    reads: Vec<u32>,
    /// Its compute.
    #[arg(long, value_delimiter = ',', default_value = "0,1000,2500,10000,100000,1000000")]
    compute_ns: Vec<u64>,
    /// The compute does not offer to yield.
    #[arg(long)]
    no_yield: bool,
    /// The most compute between two offers.
    #[arg(long, default_value_t = Point::PAPER.yield_ns)]
    yield_ns: u64,
    /// A pushback carries no records.
    #[arg(long)]
    no_ship_reads: bool,
    /// Print all the figures of these placements, in place of each one's rate and the best split's.
    #[arg(long, value_delimiter = ',')]
    placement: Vec<Policy>,
    /// The server's cores.
    #[arg(long, default_value_t = Point::PAPER.workers)]
    workers: usize,
    /// The clients' cores.
    #[arg(long, default_value_t = Point::PAPER.clients)]
    clients: usize,
    /// The calls in flight over all clients.
    #[arg(long, default_value_t = Point::PAPER.in_flight)]
    in_flight: usize,
    /// The larger, the sooner calls are pushed back.
    #[arg(long, default_value_t = Point::PAPER.overload_k)]
    overload_k: f64,
    /// Make the warm-up and the window this many times as long.
    #[arg(long, default_value_t = 1)]
    length: u32,
    /// Decides the keys, and when each client starts.
    #[arg(long, default_value_t = 1)]
    seed: u64,
}

fn main() -> Result<()> {
    match Command::parse() {
        Command::Table(table) => table.print(),
        Command::Check { runs } => check(&read_all(&runs)?),
    }
}

fn read_all(files: &[PathBuf]) -> Result<Vec<Run>> {
    let runs = files.iter().map(|it| read(it).with_context(|| format!("in {}", it.display())));
    Ok(runs.collect::<Result<Vec<_>>>()?.concat())
}

fn read(file: &Path) -> Result<Vec<Run>> {
    #[derive(Deserialize)]
    struct Saved {
        runs: Vec<Run>,
    }
    let text = BufReader::new(splinter_text_file::decode(File::open(file)?)?);
    Ok(serde_json::from_reader::<_, Saved>(text)?.runs)
}

fn print_head(costs: &Costs, columns: &str) {
    println!("{costs:?}\n\n| {columns} |\n|{}", " --- |".repeat(columns.split('|').count()));
}

fn percent_on_server(on_server: u64, on_client: u64) -> f64 {
    100.0 * on_server as f64 / (on_server + on_client) as f64
}

impl Table {
    fn print(&self) -> Result<()> {
        let costs =
            if self.runs.is_empty() { Costs::PAPER } else { Costs::fit(&read_all(&self.runs)?)? };
        let Self { workers, clients, in_flight, overload_k, length, seed, .. } = *self;
        println!(
            "Simulated: {workers} + {clients} cores, {in_flight} calls in flight, thousands of calls/s"
        );
        let columns = match self.placement.is_empty() {
            true => "`server` | `client` | `asfp` | `auto` | Best split | `auto` against it",
            false => {
                "Placement | Rate | p50 µs | p99 µs | Longest µs | On server | Pushed back | Server busy | Clients busy | D | I"
            }
        };
        print_head(&costs, &format!("Reads | Compute µs | {columns}"));
        let yielding = !self.no_yield;
        let base = Point {
            workers,
            clients,
            in_flight,
            overload_k,
            length,
            seed,
            yielding,
            yield_ns: self.yield_ns,
            ships_reads: !self.no_ship_reads,
            ..Point::PAPER
        };
        for &reads in &self.reads {
            for &compute_ns in &self.compute_ns {
                let simulate = |policy| {
                    splinter_scale::run(&Point { reads, compute_ns, policy, ..base }, &costs)
                };
                let shape = format!("{reads} | {}", compute_ns as f64 / 1e3);
                if self.placement.is_empty() {
                    println!("| {shape} | {} |", rates(|it| Ok(simulate(it)?.ops_per_s / 1e3))?);
                }
                for &policy in &self.placement {
                    println!("| {shape} | `{policy}` | {} |", figures(&simulate(policy)?));
                }
            }
        }
        Ok(())
    }
}

fn rates(rate_of: impl Fn(Policy) -> Result<f64>) -> Result<String> {
    let placed = |name: &str| rate_of(name.parse().map_err(anyhow::Error::msg)?);
    let [server, client, asfp, auto] =
        [placed("server")?, placed("client")?, placed("asfp")?, placed("auto")?];
    let mut best = if server > client { (server, 100) } else { (client, 0) };
    for percent in (10..100).step_by(10) {
        let rate = rate_of(Policy::Split(percent.into()))?;
        best = if rate > best.0 { (rate, percent) } else { best };
    }
    let ((rate, percent), ratio) = (best, auto / best.0);
    Ok(format!(
        "{server:.1} | {client:.1} | {asfp:.1} | {auto:.1} | {rate:.1} at {percent}% | {ratio:.2}"
    ))
}

fn figures(outcome: &Outcome) -> String {
    let Outcome { ops_per_s, p50_us, p99_us, on_server, on_client, pushed_back, .. } = *outcome;
    let percents = [
        percent_on_server(on_server, on_client),
        100.0 * pushed_back as f64 / (on_server + on_client) as f64,
        100.0 * outcome.server_busy,
        100.0 * outcome.client_busy,
    ];
    let percents = percents.map(|it| format!("{it:.0}%")).join(" | ");
    let costs = [outcome.request_ns, outcome.invocation_ns];
    let costs = costs.map(|it| it.map_or(String::new(), |it| format!("{it} ns"))).join(" | ");
    format!(
        "{:.1} | {p50_us:.0} | {p99_us:.0} | {:.0} | {percents} | {costs}",
        ops_per_s / 1e3,
        outcome.longest_us
    )
}

/// The point that a real run made, if that can be simulated.
fn point_of(run: &Run) -> Option<Point> {
    let point = Point {
        workers: run.workers?,
        clients: run.clients,
        in_flight: run.in_flight,
        reads: run.params["reads"].as_u64()?.try_into().ok()?,
        compute_ns: run.params["compute_ns"].as_u64()?,
        yielding: run.params["yield"].as_bool()?,
        policy: run.placement.parse().ok()?,
        overload_k: run.overload_k?,
        ..Point::PAPER
    };
    point.describes(run).then_some(point)
}

fn check(runs: &[Run]) -> Result<()> {
    let (costs, mut points) = (Costs::fit(runs)?, Vec::new());
    for point in runs.iter().filter_map(point_of) {
        if !CALIBRATION.contains(&point) && !points.contains(&point) {
            points.push(point);
        }
    }
    ensure!(!points.is_empty(), "every run of `chase` in those files was used for the fit");
    println!("Simulated against the median of the real runs, in thousands of calls/s");
    let columns = "Reads | Compute µs | In flight | Placement | Real (range) | Simulated | Error";
    print_head(&costs, &format!("{columns} | p50 error | p99 error | On server: real, simulated"));
    let errors = points.iter().map(|point| compare(point, &costs, runs));
    let errors = errors.collect::<Result<Vec<_>>>()?;
    for (figure, name) in ["rate", "p50", "p99"].into_iter().enumerate() {
        let mut sizes: Vec<_> = errors.iter().map(|errors| errors[figure].abs()).collect();
        sizes.sort_by(f64::total_cmp);
        let (median, worst) = (sizes[sizes.len() / 2], sizes[sizes.len() - 1]);
        println!("error in the {name}: {median:.0}% at the median point, {worst:.0}% at the worst");
    }
    Ok(())
}

/// Prints a row, and returns the errors of the rate, the p50 and the p99 in percent.
fn compare(point: &Point, costs: &Costs, runs: &[Run]) -> Result<[f64; 3]> {
    let repeats = runs.iter().filter(|run| point_of(run) == Some(*point));
    let mut real: Vec<_> = repeats.map(|run| &run.total).collect();
    real.sort_by(|left, right| left.ops_per_s().total_cmp(&right.ops_per_s()));
    let [least, median, most] = [0, real.len() / 2, real.len() - 1].map(|place| real[place]);
    let outcome = splinter_scale::run(point, costs)?;
    let latency_us = |quantile| median.latency_us(quantile).context("a real run has no calls");
    let errors = [
        outcome.ops_per_s / median.ops_per_s(),
        outcome.p50_us / latency_us(0.5)?,
        outcome.p99_us / latency_us(0.99)?,
    ];
    let errors = errors.map(|ratio| 100.0 * (ratio - 1.0));
    let [low, rate, high] = [least, median, most].map(|tally| tally.ops_per_s() / 1e3);
    println!(
        "| {} | {} | {} | `{}` | {rate:.1} ({low:.1} to {high:.1}) | {:.1} | {} | {:.0}%, {:.0}% |",
        point.reads,
        point.compute_ns as f64 / 1e3,
        point.in_flight,
        point.policy,
        outcome.ops_per_s / 1e3,
        errors.map(|error| format!("{error:+.0}%")).join(" | "),
        percent_on_server(median.on_server, median.on_client),
        percent_on_server(outcome.on_server, outcome.on_client),
    );
    Ok(errors)
}
