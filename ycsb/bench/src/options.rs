//! The options of `bench` and `demo`. A bad one is refused before anything starts.

use std::net::Ipv4Addr;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::RangedU64ValueParser;
use clap::{Args, Subcommand, ValueEnum, value_parser};
use splinter_auth::{COST_MAX, COST_MIN};
use splinter_client::Placement;
use splinter_console::Usage;
use splinter_console::dpdk::DeviceArgs;
use splinter_ml::Kind;
use splinter_server::Config;
use splinter_workloads::{Heavy, Interval, Policy, Process, Weights};

/// A server's default limit for one connection. Past it, calls would only wait in the client.
pub const OPEN_LOOP_IN_FLIGHT: usize = 4096;

const COMPUTE_NS_MAX: u64 = 1_000_000_000;

/// The options of `splinter bench`.
#[derive(Args)]
#[command(subcommand_value_name = "WORKLOAD", subcommand_help_heading = "Workloads")]
pub struct BenchArgs {
    #[command(subcommand)]
    pub(crate) workload: WorkloadArgs,
    /// How many records, accounts, players, jobs, nodes, points or users [default: kv and chase 1000000,
    /// aggregate 1200000, bank and leaderboard 100000, tao 4000, ml 20000, auth 128000, neighbours
    /// and queue 10000, move 5000000]
    #[arg(long, global = true, value_name = "N", value_parser = count(2..=1_000_000_000))]
    pub(crate) keys: Option<usize>,
    #[command(flatten)]
    pub(crate) load: LoadArgs,
}

#[derive(Subcommand)]
pub(crate) enum WorkloadArgs {
    /// Your own function, or a mix of them from a file
    Call(CallArgs),
    /// Plain gets and puts of 100-byte values, with no function
    Kv {
        /// The share of puts
        #[arg(long, value_name = "PERCENT", default_value_t = 50.0, value_parser = real(0.0..=100.0))]
        writes: f64,
    },
    /// Dependent gets, and then a loop that takes a chosen time
    Chase {
        /// The dependent gets in each call; a list sweeps
        #[arg(long, value_name = "N,...", default_value = "4", value_delimiter = ',')]
        #[arg(value_parser = value_parser!(u32).range(..=100_000))]
        reads: Vec<u32>,
        /// How long the loop takes, which is calibrated on the server; a list sweeps
        #[arg(long, value_name = "X,...", default_value = "0", value_delimiter = ',')]
        #[arg(value_parser = value_parser!(u64).range(..=COMPUTE_NS_MAX))]
        compute_ns: Vec<u64>,
        /// Never offer to yield within the loop
        #[arg(long)]
        no_yield: bool,
        /// Offer to yield after every X nanoseconds of the loop [default: about 250]
        #[arg(long, value_name = "X", conflicts_with = "no_yield")]
        #[arg(value_parser = value_parser!(u64).range(10..=COMPUTE_NS_MAX))]
        yield_ns: Option<u64>,
        /// Give this share of the calls a loop of NS nanoseconds instead, such as 5:1000000
        #[arg(long, value_name = "PERCENT:NS", value_parser = heavy, conflicts_with = "tenants")]
        heavy: Option<Heavy>,
        /// Change --compute-ns to this half-way through each window
        #[arg(long, value_name = "X", conflicts_with = "tenants")]
        #[arg(value_parser = value_parser!(u64).range(..=COMPUTE_NS_MAX))]
        shift_compute_ns: Option<u64>,
        /// Divide the keys among this many tenants, each with its own library; a list compares
        #[arg(long, value_name = "N,...", value_delimiter = ',', value_parser = count(1..=10_000))]
        tenants: Vec<usize>,
        /// The exponent of the Zipf distribution that picks each call's tenant; 0 is uniform
        #[arg(long, value_name = "THETA", default_value_t = 0.0, requires = "tenants")]
        #[arg(value_parser = real(0.0..=10.0))]
        tenant_skew: f64,
    },
    /// One tenant's latency beside others that loop forever or flood
    ///
    /// --placement [default: server] and --rate [default: 2000] are the measured tenant's, and
    /// --in-flight is the flooding tenant's.
    Neighbours,
    /// A tenant moves between two servers, idle and then under load; this needs `etcd` on the PATH
    ///
    /// Each run lasts --seconds and eight times as long as the idle move took.
    Move {
        /// The share of puts among the plain operations of the load
        #[arg(long, value_name = "PERCENT", default_value_t = 100.0, value_parser = real(0.0..=100.0))]
        writes: f64,
    },
    /// A server gains two standbys, hands over to one, and that is killed; this needs `etcd` on the PATH
    ///
    /// --seconds is the length of the run with two standbys and no fault.
    Failover {
        /// The share of puts among the plain operations of the load
        #[arg(long, value_name = "PERCENT", default_value_t = 100.0, value_parser = real(0.0..=100.0))]
        writes: f64,
    },
    /// Transfers between accounts; the fewer the keys, the more they conflict
    Bank,
    /// Scores, ranks and the best players of a board in an ordered table
    Leaderboard {
        /// The share of all calls that add points to a score, and return the new rank
        #[arg(long, value_name = "PERCENT", default_value_t = 20.0, value_parser = real(0.0..=100.0))]
        writes: f64,
        /// The share of the other calls that ask for the best players; the rest ask for a rank
        #[arg(long, value_name = "PERCENT", default_value_t = 50.0, value_parser = real(0.0..=100.0))]
        tops: f64,
        /// How many of the best players such a call asks for
        #[arg(long, value_name = "N", default_value_t = 10, value_parser = count(1..=10_000))]
        rows: usize,
    },
    /// Jobs that are each pushed, taken and finished, behind a standing backlog
    Queue,
    /// Sums of the records that another record lists
    Aggregate {
        /// The records in each list
        #[arg(long, value_name = "N", default_value_t = 4)]
        #[arg(value_parser = value_parser!(u32).range(1..=100_000))]
        records: u32,
    },
    /// A classifier that scores two stored points in each call
    Ml {
        /// The kind of model
        #[arg(long, value_name = "lr|tree|forest", default_value = "forest", value_parser = model)]
        model: Kind,
        #[command(flatten)]
        data: DataArgs,
    },
    /// TAO, classifiers and password checks at once, with figures for each function
    Mix(MixArgs),
    /// bcrypt password checks: right and wrong passwords, and unknown users
    Auth(CostArgs),
    /// TAO's operations on a social graph
    Tao {
        /// The shares of the operations
        #[arg(long, value_enum, default_value_t = Shares::Published)]
        mix: Shares,
        /// An edge list, taken as undirected [default: a generated graph]
        #[arg(long, value_name = "FILE")]
        graph: Option<PathBuf>,
        /// The share of all calls that ask for friend suggestions
        #[arg(long, value_name = "PERCENT", default_value_t = 0.0, value_parser = real(0.0..=100.0))]
        suggest: f64,
        /// The share of the other calls that write [default: the mix's]
        #[arg(long, value_name = "PERCENT", value_parser = real(0.0..=100.0))]
        writes: Option<f64>,
    },
    /// One of YCSB's core workloads, or the closed economy, from its property file
    Ycsb(YcsbArgs),
    /// Add up the results of processes that ran together; this needs no server
    Merge {
        /// What each process of --phase run saved with --out
        #[arg(value_name = "FILE", required = true)]
        files: Vec<PathBuf>,
    },
    /// Say whether two saved results differ by more than their noise; this needs no server
    Compare {
        /// What one benchmark saved with --out
        before: PathBuf,
        /// What the other saved
        after: PathBuf,
    },
}

/// The options of `splinter bench call`.
#[derive(Args)]
pub(crate) struct CallArgs {
    /// The function to measure
    #[arg(value_name = "EXTENSION.FUNCTION", required_unless_present = "workload")]
    pub(crate) function: Option<String>,
    /// Its arguments, as for `invoke`. {uniform:N}, {zipf:N} and {bytes:N} are drawn for each call
    #[arg(value_name = "ARG", allow_negative_numbers = true)]
    pub(crate) arguments: Vec<String>,
    /// Install this first: a crate's folder, a `.rs` file, or a file from `ext build`; repeatable
    #[arg(long = "ext", value_name = "DIR")]
    pub(crate) extensions: Vec<PathBuf>,
    /// A TOML file with a weighted mix of calls, their tenants, set-up calls and checks
    #[arg(long, value_name = "FILE", conflicts_with = "function")]
    pub(crate) workload: Option<PathBuf>,
    /// Give {NAME} in the arguments each of these values in turn; repeatable
    #[arg(long = "sweep", value_name = "NAME=V,...", value_parser = swept)]
    pub(crate) sweeps: Vec<Swept>,
}

#[derive(Clone)]
pub(crate) struct Swept {
    pub(crate) name: String,
    pub(crate) values: Vec<String>,
}

/// What an open loop offers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Rate {
    PerSecond(f64),
    Auto,
}

impl Rate {
    pub(crate) fn per_second(self) -> Option<f64> {
        if let Self::PerSecond(rate) = self { Some(rate) } else { None }
    }
}

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum Shares {
    /// What Facebook reported for TAO: eleven operations, of which 0.2% write
    Published,
    /// The Splinter paper's: 60% obj_get and 40% assoc_range
    Splinter,
}

#[derive(Args)]
pub(crate) struct MixArgs {
    /// The shares of the calls, for any of tao, lr, tree, forest and auth
    #[arg(long, value_name = "NAME=W,...", default_value_t = Weights::PAPER)]
    pub(crate) weights: Weights,
    /// An edge list, taken as undirected [default: a generated graph]
    #[arg(long, value_name = "FILE")]
    pub(crate) graph: Option<PathBuf>,
    /// Give each application a tenant of its own; with --server this takes the operator's token
    #[arg(long)]
    pub(crate) own_tenants: bool,
    #[command(flatten)]
    pub(crate) data: DataArgs,
    #[command(flatten)]
    pub(crate) cost: CostArgs,
}

/// The options of `splinter bench ycsb`.
#[derive(Args)]
pub(crate) struct YcsbArgs {
    /// The workload's properties, such as YCSB's workloada
    #[arg(long, short = 'P', value_name = "FILE")]
    pub(crate) workload: PathBuf,
    /// Set a property, whatever the file says; --keys sets recordcount
    #[arg(long = "property", short, value_name = "KEY=VALUE", value_parser = property)]
    pub(crate) properties: Vec<(String, String)>,
    /// Use gets, puts and range reads of whole records instead of functions
    #[arg(long)]
    pub(crate) plain: bool,
}

/// The rows that a classifier is trained on, and then scores.
#[derive(Args)]
pub(crate) struct DataArgs {
    /// A CSV file with a row for each point [default: generated rows]
    #[arg(long, value_name = "FILE")]
    pub(crate) data: Option<PathBuf>,
    /// The file's column to predict. Without this, --label names the column, as for `ml train`
    #[arg(long, value_name = "COLUMN", requires = "data")]
    pub(crate) label_column: Option<String>,
    /// Its columns to predict from [default: the ASFP paper's 25 SMART attributes]
    #[arg(long, value_name = "A,B,...", value_delimiter = ',', requires = "data")]
    pub(crate) features: Vec<String>,
}

#[derive(Args)]
pub(crate) struct CostArgs {
    /// bcrypt's cost; each step doubles the work
    #[arg(long, value_name = "N", default_value_t = COST_MIN)]
    #[arg(value_parser = value_parser!(u32).range(i64::from(COST_MIN)..=i64::from(COST_MAX)))]
    pub(crate) cost: u32,
}

/// The options of `splinter demo`.
#[derive(Args)]
pub struct DemoArgs {
    /// An edge list, taken as undirected [default: a generated graph]
    #[arg(long, value_name = "FILE")]
    pub(crate) graph: Option<PathBuf>,
    /// The share of all calls that ask for friend suggestions
    #[arg(long, value_name = "PERCENT", default_value_t = 20.0, value_parser = real(0.0..=100.0))]
    pub(crate) suggest: f64,
    #[command(flatten)]
    pub(crate) load: LoadArgs,
}

/// What to run, on what, and where the results go.
#[derive(Args)]
#[command(next_help_heading = "Load")]
pub(crate) struct LoadArgs {
    /// Each of auto, asfp, server, client, or split:P for P percent of calls on the server
    /// [default: server,client,asfp,auto; in a sweep of k, asfp,auto]
    #[arg(long, global = true, value_name = "P,...", value_delimiter = ',')]
    pub(crate) placement: Vec<Policy>,
    /// How long each run is measured
    #[arg(long, global = true, value_name = "S", default_value_t = 3.0)]
    #[arg(value_parser = real(0.01..=86_400.0))]
    pub(crate) seconds: f64,
    /// Seconds of load before each run is measured [default: a fifth of --seconds, up to 2]
    #[arg(long, global = true, value_name = "S", value_parser = real(0.0..=86_400.0))]
    pub(crate) warm_up: Option<f64>,
    /// Offer this many calls a second, whatever the answers, and time each from when it was due. A
    /// list sweeps, and `auto` finds the capacity and sweeps up to it
    #[arg(long, global = true, value_name = "R,...", value_delimiter = ',', value_parser = rate)]
    pub(crate) rate: Vec<Rate>,
    /// The calls in flight over all client threads; a list sweeps [default: 1024, or fewer if they
    /// are heavy; with a rate, at most 4096]
    #[arg(long, global = true, value_name = "N,...", value_delimiter = ',')]
    #[arg(value_parser = count(1..=1_000_000))]
    pub(crate) in_flight: Vec<usize>,
    /// How many times to go through the runs [default: 1; in a sweep of k, 5]
    #[arg(long, global = true, value_name = "N", value_parser = value_parser!(u32).range(1..=1000))]
    pub(crate) repeats: Option<u32>,
    /// Decides the calls, and any generated graph or rows
    #[arg(long, global = true, value_name = "N", default_value_t = 1)]
    pub(crate) seed: u64,
    /// The server's workers [default: half of the cores]
    #[arg(long, global = true, value_name = "N", value_parser = count(1..=256))]
    pub(crate) workers: Option<usize>,
    /// The client threads [default: half of the cores]
    #[arg(long, global = true, value_name = "N", value_parser = count(1..=256))]
    pub(crate) clients: Option<usize>,
    /// The connections of each client thread, which share its calls in flight
    #[arg(long, global = true, value_name = "N", default_value_t = 1, value_parser = count(1..=256))]
    pub(crate) connections: usize,
    /// The share of each client thread's time that goes to the application's own work
    #[arg(long, global = true, value_name = "PERCENT", default_value_t = 0.0)]
    #[arg(value_parser = real(0.0..=99.0))]
    pub(crate) client_busy: f64,
    /// Also record each interval of this length: its calls, where they ran, and their p99
    #[arg(long, global = true, value_name = "MS")]
    #[arg(value_parser = value_parser!(u64).range(1..=86_400_000))]
    pub(crate) timeline_ms: Option<u64>,
    /// The server's k: the larger, the sooner it pushes calls back. A list sweeps, and recommends one
    #[arg(long, global = true, value_name = "K,...", value_delimiter = ',', value_parser = positive)]
    pub(crate) overload_k: Vec<f64>,
    /// Keep the server's data in a scratch folder here, and end by killing and recovering it
    /// [default: in memory]
    #[arg(long, global = true, value_name = "DIR")]
    pub(crate) data_dir: Option<PathBuf>,
    /// Any other setting of the server, such as sync-window-ms=100; repeatable
    #[arg(long = "set", global = true, value_name = "KEY=VALUE", value_parser = server_setting)]
    pub(crate) settings: Vec<String>,
    /// What carries the calls; a list compares
    #[arg(long = "transport", global = true, value_name = "T,...", value_delimiter = ',')]
    #[arg(value_enum, default_value = "tcp")]
    pub(crate) transports: Vec<Transport>,
    /// Also write the results to this file, as JSON
    #[arg(long, global = true, value_name = "FILE")]
    pub(crate) out: Option<PathBuf>,
    /// Run the functions as WebAssembly, which is built here
    #[arg(long, global = true)]
    pub(crate) wasm: bool,
    /// A name for the results, which `bench compare` and `plot` show
    #[arg(long, global = true, value_name = "TEXT", value_parser = label)]
    pub(crate) label: Option<String>,
    /// Write a sample of the calls to this file as JSON lines, each with the decision that placed it
    #[arg(long, global = true, value_name = "FILE")]
    pub(crate) trace: Option<PathBuf>,
    #[command(flatten)]
    pub(crate) phases: PhaseArgs,
    #[command(flatten)]
    pub(crate) device: DeviceArgs,
    /// The address of the client's device, for --transport dpdk with --server
    #[arg(long, global = true, value_name = "IP", help_heading = "DPDK")]
    pub(crate) dpdk_ip: Option<Ipv4Addr>,
}

/// How several processes share a server.
#[derive(Args)]
#[command(next_help_heading = "Several load processes")]
pub(crate) struct PhaseArgs {
    /// Do only this part, in the --tenant of a --server
    #[arg(long, global = true, value_enum)]
    pub(crate) phase: Option<Phase>,
    /// Run as process I of N, which start each run together [default: 1/1]
    #[arg(long, global = true, value_name = "I/N")]
    pub(crate) process: Option<Process>,
    /// How long to wait for the other processes before each run [default: 120]
    #[arg(long, global = true, value_name = "S", value_parser = real(0.0..=86_400.0))]
    pub(crate) wait: Option<f64>,
    /// The files that every run phase since the load has saved, to verify
    #[arg(long, global = true, value_name = "FILE", num_args = 1..)]
    pub(crate) results: Vec<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(crate) enum Phase {
    /// Install the functions and write the data
    Load,
    /// Measure, check each answer, and save the results with --out
    Run,
    /// Check the store against all the --results, and merge them
    Verify,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(crate) enum Transport {
    /// The connection alone
    Tcp,
    /// A datagram channel on the kernel's UDP
    Udp,
    /// A datagram channel on DPDK: memif, or with --server the device of --dpdk
    Dpdk,
}

impl Transport {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Tcp => "tcp",
            Self::Udp => "udp",
            Self::Dpdk => "dpdk",
        }
    }
}

impl LoadArgs {
    /// Makes the one run a repeat that suits `what`, which calls no function.
    pub(crate) fn without_placement(&mut self, what: &str) -> Result<(), Usage> {
        let on_server = Policy::Placed(Placement::Server);
        if self.placement.iter().any(|&policy| policy != on_server) {
            return Err(Usage(format!("{what} has no functions to place; leave --placement out")));
        }
        if self.trace.is_some() || self.sweeps_k() {
            return Err(Usage(format!(
                "{what} has no functions to place, so nothing to trace or to tune"
            )));
        }
        self.placement = vec![on_server];
        Ok(())
    }

    /// Refuses a timeline that would take too much memory.
    pub(crate) fn check_timeline(&self) -> Result<(), Usage> {
        let (length, count_max) = (Duration::from_secs_f64(self.seconds), Interval::COUNT_MAX);
        match self.timeline_ms {
            Some(interval_ms) if Duration::from_millis(interval_ms) * count_max < length => {
                Err(Usage(format!(
                    "a timeline has at most {count_max} intervals; raise --timeline-ms or lower \
                     --seconds"
                )))
            }
            _ => Ok(()),
        }
    }
}

/// Parses a whole number in this range.
pub fn count(range: RangeInclusive<u64>) -> RangedU64ValueParser<usize> {
    range.into()
}

fn real(range: RangeInclusive<f64>) -> impl Fn(&str) -> Result<f64, String> + Clone {
    move |text| {
        let number = text.parse().ok().filter(|number| range.contains(number));
        number.ok_or_else(|| format!("expected a number from {} to {}", range.start(), range.end()))
    }
}

fn rate(text: &str) -> Result<Rate, String> {
    match text {
        "auto" => Ok(Rate::Auto),
        _ => real(0.01..=1e9)(text).map(Rate::PerSecond).map_err(|why| why + ", or auto"),
    }
}

fn label(text: &str) -> Result<String, &'static str> {
    let fits = (1..=200).contains(&text.chars().count());
    fits.then(|| text.into()).ok_or("a label has 1 to 200 characters")
}

fn swept(text: &str) -> Result<Swept, &'static str> {
    let is_name = |name: &str| {
        name.starts_with(|it: char| it.is_ascii_alphabetic())
            && name.chars().all(|it| it.is_ascii_alphanumeric() || it == '_')
    };
    let pair = text.split_once('=').filter(|(name, _)| is_name(name));
    let (name, values) = pair.ok_or("expected a name and its values, such as depth=1,2,4")?;
    Ok(Swept { name: name.into(), values: values.split(',').map(String::from).collect() })
}

fn heavy(text: &str) -> Result<Heavy, String> {
    let (percent, time) = text.split_once(':').ok_or("expected PERCENT:NS, such as 5:1000000")?;
    let compute_ns = time.parse().ok().filter(|&time_ns| time_ns <= COMPUTE_NS_MAX);
    Ok(Heavy {
        percent: real(0.0..=100.0)(percent)?,
        compute_ns: compute_ns.ok_or(format!("NS is a whole number up to {COMPUTE_NS_MAX}"))?,
    })
}

fn server_setting(text: &str) -> Result<String, String> {
    let (key, value) = text.split_once('=').ok_or("expected KEY=VALUE")?;
    Config::new().set(key, value).map(|_| text.into()).map_err(|error| error.to_string())
}

fn model(text: &str) -> Result<Kind, &'static str> {
    Kind::ALL.iter().copied().find(|kind| kind.name() == text).ok_or("use lr, tree or forest")
}

fn positive(text: &str) -> Result<f64, &'static str> {
    let number = text.parse().ok().filter(|&number: &f64| number > 0.0 && number.is_finite());
    number.ok_or("expected a number above 0")
}

fn property(text: &str) -> Result<(String, String), &'static str> {
    let pair = text.split_once('=').filter(|(name, _)| !name.trim().is_empty());
    let (name, value) = pair.ok_or("expected KEY=VALUE, such as recordcount=100000")?;
    Ok((name.into(), value.into()))
}
