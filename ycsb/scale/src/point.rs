//! What is simulated: the cores, the load and the server's settings.

use serde::{Serialize, Serializer};
use splinter_client::Placement;
use splinter_server::Config;
use splinter_virtual::MILLISECOND;
use splinter_workloads::{Policy, YIELD_NS};

use crate::Error;

/// Past 2 ms without a yield a worker's watchdog moves a call, and that runs on real time.
const UNYIELDING_NS_MAX: u64 = 2 * MILLISECOND;

/// A closed loop of `chase` calls.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Point {
    /// The server's cores.
    pub workers: usize,
    /// The clients' cores, each with one connection.
    pub clients: usize,
    /// The calls that all clients together keep in flight.
    pub in_flight: usize,
    /// The dependent gets of each call.
    pub reads: u32,
    /// Its compute after them.
    pub compute_ns: u64,
    /// Whether that offers to yield.
    pub yielding: bool,
    /// The most compute between two offers.
    pub yield_ns: u64,
    /// Where the calls run.
    #[serde(serialize_with = "as_text")]
    pub policy: Policy,
    /// The server's `overload-k`.
    pub overload_k: f64,
    /// Its `ship-reads`.
    pub ships_reads: bool,
    /// The warm-up and the window are this many times their least lengths.
    pub length: u32,
    /// Decides the keys, and when each client starts.
    pub seed: u64,
}

fn as_text<S: Serializer>(policy: &Policy, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(policy)
}

impl Point {
    /// The ASFP paper's set-up: 8 server cores, and 32 client cores with 32 calls in flight each.
    pub const PAPER: Self = Self {
        workers: 8,
        clients: 32,
        in_flight: 1024,
        reads: 2,
        compute_ns: 0,
        yielding: true,
        yield_ns: YIELD_NS,
        policy: Policy::Placed(Placement::Auto),
        overload_k: 2.0,
        ships_reads: true,
        length: 1,
        seed: 1,
    };

    /// The limits keep a run short, and its calls within their timeout.
    pub(crate) fn check(&self) -> Result<(), Error> {
        let compute_ns_max = if self.yielding { 10 * MILLISECOND } else { UNYIELDING_NS_MAX };
        let bounds = [
            ("workers", self.workers as u64, 1..=256),
            ("clients", self.clients as u64, 1..=256),
            ("calls in flight", self.in_flight as u64, self.clients as u64..=1 << 14),
            ("reads", self.reads.into(), 0..=256),
            ("nanoseconds of compute", self.compute_ns, 0..=compute_ns_max),
            ("nanoseconds between offers to yield", self.yield_ns, 10..=UNYIELDING_NS_MAX),
            ("length", self.length.into(), 1..=100),
        ];
        let Some((name, value, range)) = bounds.iter().find(|it| !it.2.contains(&it.1)) else {
            return Ok(());
        };
        let (least, most) = (range.start(), range.end());
        Err(Error::Invalid(format!("the {name} must be from {least} to {most}, not {value}")))
    }

    /// The equal parts in which a call's compute is charged.
    pub(crate) fn grains(&self) -> u64 {
        self.compute_ns.div_ceil(self.yield_ns)
    }

    pub(crate) fn in_flight_of(&self, client: usize) -> usize {
        self.in_flight / self.clients + usize::from(client < self.in_flight % self.clients)
    }

    pub(crate) fn config(&self) -> Result<Config, Error> {
        let settings = [
            ("workers", self.workers.to_string()),
            ("overload-k", self.overload_k.to_string()),
            ("ship-reads", self.ships_reads.to_string()),
            // The default depends on the machine.
            ("max-memory-bytes", "1GiB".into()),
        ];
        let set = |config: Config, (key, value): &(&str, String)| config.set(key, value);
        settings.iter().try_fold(Config::new(), set).map_err(|it| Error::Invalid(it.to_string()))
    }
}
