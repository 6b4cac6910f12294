//! One client core's closed loop, which goes as that of `splinter bench` does.

use std::time::Duration;

use rand::rngs::SmallRng;
use rand::{Rng, RngExt};
use splinter_client::{Builder, Completion, Place, Placement, Polled};
use splinter_net::Link;

use super::fabric::Fabric;
use super::meter::Meter;
use super::{Error, Point};

/// The extension `scale`.
pub(super) const EXTENSION: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/scale.splinter"));

/// Few keys will do, since a lookup's cache misses are charged and need not happen.
const KEYS: u64 = 1024;
const VALUE_BYTES: usize = 100;

/// Longer than the longest queue that a point can have.
const TIMEOUT: Duration = Duration::from_secs(3600);

/// The links make one cycle through all the keys.
fn successor(key: u64) -> u64 {
    (5 * key + 1) % KEYS
}

#[derive(Clone, Copy, Default)]
struct Flight {
    key: u64,
    start_ns: u64,
}

pub(super) struct Generator {
    polled: Polled,
    fabric: Fabric,
    point: Point,
    random: SmallRng,
    split_credit: f64,
    /// Indexed by tag.
    flights: Vec<Flight>,
    free_tags: Vec<usize>,
}

fn failed(error: splinter_client::Error) -> Error {
    Error::Failed(error.to_string())
}

impl Generator {
    /// A client on a new core.
    pub(super) fn new(
        (point, number): (Point, usize),
        fabric: Fabric,
        link: Box<dyn Link>,
        mut random: SmallRng,
    ) -> Result<Self, Error> {
        let builder = Builder::default().compute_threads(1).timeout(TIMEOUT).embed(EXTENSION);
        let (clock, in_flight) = (fabric.clock.clone(), point.in_flight_of(number));
        let polled = builder.polled_over(link, fabric.add_core(), clock, random.next_u64());
        Ok(Self {
            polled: polled.map_err(failed)?,
            fabric,
            point,
            split_credit: random.random_range(0.0..100.0),
            random,
            flights: vec![Flight::default(); in_flight],
            free_tags: (0..in_flight).collect(),
        })
    }

    pub(super) fn submit_records(&mut self) {
        for key in 0..KEYS {
            let mut value = [0; VALUE_BYTES];
            value[..8].copy_from_slice(&successor(key).to_be_bytes());
            self.polled.put(0, "chase", key, value);
        }
    }

    /// Polls during set-up, and tells whether the session is open and all has been answered.
    pub(super) fn settle(&mut self) -> Result<bool, Error> {
        self.polled.poll(None);
        while let Some(completion) = self.polled.next_completion() {
            completion.status().map_err(failed)?;
        }
        Ok(self.polled.is_open().map_err(failed)? && self.polled.in_flight() == 0)
    }

    /// Polls once, and replaces the calls that have ended.
    pub(super) fn step(&mut self, meter: &mut Meter) -> Result<(), Error> {
        self.polled.poll(None);
        let now_ns = self.fabric.clock.now_ns();
        // If the whole window were replaced in one go, the two sides would take turns to idle.
        for _ in 0..self.flights.len().div_ceil(2) {
            let Some(completion) = self.polled.next_completion() else { break };
            let flight = self.finish(&completion)?;
            meter.record(completion.report.place, flight.start_ns, now_ns);
        }
        while let Some(tag) = self.free_tags.pop() {
            let key = self.random.random_range(0..KEYS);
            self.flights[tag] = Flight { key, start_ns: now_ns };
            let placement = self.point.policy.place(&mut self.split_credit);
            self.invoke(tag, key, placement);
        }
        Ok(())
    }

    /// When each call in flight began.
    pub(super) fn starts_ns(&self) -> impl Iterator<Item = u64> {
        self.flights.iter().map(|flight| flight.start_ns)
    }

    fn invoke(&mut self, tag: usize, key: u64, placement: Placement) {
        let arguments = (key, self.point.reads, self.point.grains(), self.point.yielding);
        self.polled.set_placement(placement);
        self.polled.invoke(tag as u64, "scale.chase", arguments);
        self.fabric.time.advance(self.fabric.costs.client_call_ns);
    }

    /// Checks a call's answer, and frees its tag.
    fn finish(&mut self, completion: &Completion) -> Result<Flight, Error> {
        let flight = self.flights[completion.tag as usize];
        self.free_tags.push(completion.tag as usize);
        if completion.report.place != Place::Server {
            self.fabric.time.advance(self.fabric.costs.client_invocation_ns);
        }
        let last_key = (0..self.point.reads).fold(flight.key, |key, _| successor(key));
        let (answer, right) =
            (completion.result::<u64>().map_err(failed)?, last_key + self.point.grains());
        if answer != right {
            let key = flight.key;
            return Err(Error::Failed(format!(
                "the call from key {key} gave {answer}, not {right}"
            )));
        }
        Ok(flight)
    }
}
