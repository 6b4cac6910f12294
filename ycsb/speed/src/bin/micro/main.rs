//! Microbenchmarks. Every case runs once in each round, so that noise falls on all alike.

mod parts;
mod whole;

use anyhow::Result;
use clap::Parser;
use splinter_speed::{Spread, table};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Times Splinter's server, its client and their parts, with no network.
#[derive(Parser)]
struct Options {
    /// Only the cases whose names contain one of these
    filters: Vec<String>,
    /// The usual number of records; other cases have a thousandth, and ten times as many
    #[arg(long, default_value_t = 1_000_000, value_parser = 2_000..=100_000_000)]
    keys: i64,
    /// Operations of each case in a round
    #[arg(long, default_value_t = 100_000, value_parser = 1..)]
    operations: i64,
    /// Rounds
    #[arg(long, default_value_t = 21, value_parser = 1..)]
    repeats: i64,
}

/// The nanoseconds that one operation took, and took its client if it has one.
type Sample = (f64, Option<f64>);

/// Runs this many operations.
type Run = Box<dyn FnMut(u64) -> Result<Sample>>;

/// A case is set up only if it is wanted.
struct Case {
    name: &'static str,
    set_up: Box<dyn FnOnce() -> Result<Run>>,
}

/// A figure of two cases in the same round.
type Comparison = (&'static str, [&'static str; 2], fn(f64, f64) -> f64);

const COMPARISONS: [Comparison; 8] = [
    ("ns that a call with 1 get costs beyond a get", ["call, 1 get", "get"], |a, b| a - b),
    ("a get among 10 times the keys, against a get", ["get, 10 times the keys", "get"], |a, b| {
        a / b
    }),
    ("a get in an ordered table, against a get", ["get, ordered", "get"], |a, b| a / b),
    (
        "a rank among 10 times the keys, against a rank",
        ["rank, 10 times the keys", "rank"],
        |a, b| a / b,
    ),
    ("rate of 1,024 tenants, against 8", ["call, 8 tenants", "call, 1,024 tenants"], |a, b| a / b),
    (
        "the same, if they have the same code",
        ["call, 8 tenants", "call, 1,024 tenants with the same code"],
        |a, b| a / b,
    ),
    ("rate of two workers, against one", ["get", "get, two workers"], |a, b| 2.0 * a / b),
    ("rate of two servers, against one", ["get", "get, two servers"], |a, b| 2.0 * a / b),
];

fn main() -> Result<()> {
    let Options { filters, keys, operations, repeats } = Options::parse();
    let is_wanted = |it: &Case| filters.is_empty() || filters.iter().any(|f| it.name.contains(f));
    let mut cases = Vec::new();
    for case in whole::cases(keys as u64).into_iter().chain(parts::cases()).filter(is_wanted) {
        cases.push((case.name, (case.set_up)()?, Vec::<Sample>::new()));
    }
    anyhow::ensure!(!cases.is_empty(), "no case has such a name");
    for _ in 0..repeats {
        for (_, run, samples) in &mut cases {
            // The other cases have pushed this one out of the caches.
            run(operations as u64 / 4 + 1)?;
            samples.push(run(operations as u64)?);
        }
    }

    let rows = cases.iter().map(|(name, _, samples)| {
        let [median, range] = Spread::of(samples.iter().map(|it| it.0)).cells(0);
        let client: Option<Vec<_>> = samples.iter().map(|it| it.1).collect();
        let [client, client_range] = client.map(|it| Spread::of(it).cells(0)).unwrap_or_default();
        [name.to_string(), median, range, client, client_range]
    });
    println!("{}\n", table(["case", "median ns", "range", "its client", "range"], rows));
    let samples = |name| cases.iter().find(|case| case.0 == name).map(|case| &case.2);
    let rows = COMPARISONS.iter().filter_map(|(name, [left, right], compare)| {
        let pairs = samples(*left)?.iter().zip(samples(*right)?);
        let [median, range] = Spread::of(pairs.map(|(a, b)| compare(a.0, b.0))).cells(2);
        Some([name.to_string(), median, range])
    });
    println!("{}", table(["in each round", "median", "range"], rows));
    Ok(())
}
