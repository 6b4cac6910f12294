//! One client core: the load generator of `splinter bench`, in a closed loop of `chase` calls.

use std::time::Duration;

use rand::{Rng, RngExt};
use splinter_client::{Builder, Completion, Place, Polled};
use splinter_net::Link;
use splinter_workloads::{Generator, Random, Workload};

use crate::cores::Cores;
use crate::meter::Meter;
use crate::{Error, Point};

/// The extension `scale`.
pub(crate) const EXTENSION: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/scale.splinter"));

/// Few keys will do, since a lookup's cache misses are charged and need not happen.
const KEYS: u64 = 1024;
const VALUE_BYTES: usize = 100;

/// Longer than the longest queue that a point can have.
const TIMEOUT: Duration = Duration::from_secs(3600);

/// The links make one cycle through all the keys.
fn successor(key: u64) -> u64 {
    (5 * key + 1) % KEYS
}

/// Calls of the extension `scale`, which charge their client for making them.
struct Chase {
    cores: Cores,
    point: Point,
}

impl Workload for Chase {
    /// The key to start from.
    type Operation = u64;
    type Tracker = ();

    fn next(&self, (): &mut (), random: &mut Random) -> u64 {
        random.random_range(0..KEYS)
    }

    fn submit(&self, key: &u64, tag: u64, client: &mut Polled) {
        let Self { cores, point } = self;
        client.invoke(tag, "scale.chase", (key, point.reads, point.grains(), point.yielding));
        cores.time.advance(cores.costs.client_call_ns);
    }

    fn check_answer(
        &self,
        (): &mut (),
        &key: &u64,
        end: &Completion,
    ) -> splinter_workloads::Result<()> {
        if end.report.place != Place::Server {
            self.cores.time.advance(self.cores.costs.client_invocation_ns);
        }
        let right = (0..self.point.reads).fold(key, |key, _| successor(key)) + self.point.grains();
        match end.result::<u64>()? {
            answer if answer == right => Ok(()),
            answer => Err(splinter_workloads::Error::Mismatch(format!(
                "the call from key {key} gave {answer}, not {right}"
            ))),
        }
    }
}

pub(crate) struct Client {
    workload: Chase,
    generator: Generator<Chase>,
    random: Random,
}

fn failed(error: impl ToString) -> Error {
    Error::Failed(error.to_string())
}

impl Client {
    /// A client on a new core.
    pub(crate) fn new(
        (point, number): (Point, usize),
        cores: Cores,
        link: Box<dyn Link>,
        mut random: Random,
    ) -> Result<Self, Error> {
        let builder = Builder::default().compute_threads(1).timeout(TIMEOUT).embed(EXTENSION);
        let (clock, in_flight) = (cores.clock.clone(), point.in_flight_of(number));
        let polled = builder.polled_over(link, cores.add_core(), clock, random.next_u64());
        let generator = Generator::new(vec![polled.map_err(failed)?], (), in_flight)
            .with_policy(point.policy, random.random_range(0.0..100.0));
        Ok(Self { workload: Chase { cores, point }, generator, random })
    }

    pub(crate) fn submit_records(&mut self) {
        for key in 0..KEYS {
            let mut value = [0; VALUE_BYTES];
            value[..8].copy_from_slice(&successor(key).to_be_bytes());
            self.generator.connection().put(0, "chase", key, value);
        }
    }

    /// Polls during set-up, and tells whether the session is open and all has been answered.
    pub(crate) fn settle(&mut self) -> Result<bool, Error> {
        let polled = self.generator.connection();
        polled.poll(None);
        while let Some(completion) = polled.next_completion() {
            completion.status().map_err(failed)?;
        }
        Ok(polled.is_open().map_err(failed)? && polled.in_flight() == 0)
    }

    /// Polls once, and replaces the calls that have ended.
    pub(crate) fn step(&mut self, meter: &mut Meter) -> Result<(), Error> {
        self.generator.poll(None);
        let now_ns = self.workload.cores.clock.now_ns();
        for ended in self.generator.ended(&self.workload) {
            ended.verdict.map_err(failed)?;
            meter.record(ended.completion.report.place, ended.start.due_ns, now_ns);
        }
        self.generator.fill(&self.workload, &mut self.random, now_ns);
        Ok(())
    }

    /// When each call in flight began.
    pub(crate) fn starts_ns(&self) -> impl Iterator<Item = u64> {
        self.generator.starts().map(|start| start.due_ns)
    }
}
