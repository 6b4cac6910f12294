//! Dependent reads and then a timed loop: the workload that sets n and c apart.

mod varied;

use std::ops::Range;

use rand::RngExt;
use serde::{Deserialize, Serialize};
use splinter_client::{Completion, Polled};

pub use self::varied::Varied;
use crate::compute::{FUNCTION, Loop, Pace, ROUND};
use crate::error::expect;
use crate::{Benchmark, Error, Process, Random, Result, Target, Workload};

pub(crate) const TABLE: &str = "chase";
const VALUE_BYTES: usize = 100;

/// About how often the loop offers to yield, unless it is told otherwise.
pub const YIELD_NS: u64 = 250;

/// The shape of each call.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ChaseOptions {
    /// The records, at least one.
    pub keys: u64,
    /// The dependent gets.
    pub reads: u32,
    /// How long the loop after them takes on the server.
    pub compute_ns: u64,
    /// Whether the loop offers to yield.
    pub yielding: bool,
    /// The compute between two offers, if it is not about [`YIELD_NS`].
    pub yield_ns: Option<u64>,
    /// Calls of the same function whose arguments ask for another loop.
    pub heavy: Option<Heavy>,
    /// What `compute_ns` becomes half-way through the window.
    pub shift_compute_ns: Option<u64>,
}

impl ChaseOptions {
    /// Calls that are all alike, and yield.
    pub fn new(keys: u64, reads: u32, compute_ns: u64) -> Self {
        Self {
            keys,
            reads,
            compute_ns,
            yielding: true,
            yield_ns: None,
            heavy: None,
            shift_compute_ns: None,
        }
    }

    /// The time of each [`Class`]'s loop, if there are such calls.
    fn times_ns(&self) -> [Option<u64>; 3] {
        [Some(self.compute_ns), self.heavy.map(|it| it.compute_ns), self.shift_compute_ns]
    }
}

/// A share of the calls, drawn at random, with a loop of their own.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Heavy {
    /// Their share of all calls.
    pub percent: f64,
    /// How long their loop takes on the server.
    pub compute_ns: u64,
}

/// Which loop a call has, and so which row of the results.
#[derive(Clone, Copy, Debug)]
pub enum Class {
    Usual,
    Heavy,
    Shifted,
}

/// For each [`Class`], its row and the parameter that records its calibration.
const ROWS: [&str; 3] = [FUNCTION, "chase.run:heavy", "chase.run:shifted"];
const ROUNDS_PARAMS: [&str; 3] = ["rounds", "heavy_rounds", "shift_rounds"];

/// Marks a client whose window is half over.
#[derive(Debug, Serialize, Deserialize)]
pub struct Shifted;

/// Calls that follow links from a uniformly random key, and then compute.
#[derive(Debug)]
pub struct Chase {
    options: ChaseOptions,
    ring: Ring,
    /// One for each [`Class`].
    loops: [Loop; 3],
    rounds_per_yield: Option<u64>,
    pace: Pace,
}

impl Chase {
    /// The workload, not yet calibrated.
    pub fn new(options: ChaseOptions) -> Self {
        let ring = Ring::new(0..options.keys);
        Self {
            options,
            ring,
            loops: [Loop::of(0); 3],
            rounds_per_yield: None,
            pace: Pace::default(),
        }
    }

    /// Gives later runs other calls on the same data, with the same calibration.
    pub fn reshape(&mut self, options: ChaseOptions, target: &Target) -> Result<()> {
        assert_eq!(options.keys, self.options.keys, "the keys decide the data");
        self.options = options;
        self.calibrate(target)
    }

    /// One of `count` equal parts of the keys, linked only within that part.
    pub(crate) fn part(&self, index: usize, count: usize) -> Ring {
        let bound = |index: usize| self.options.keys * index as u64 / count as u64;
        Ring::new(bound(index)..bound(index + 1))
    }

    /// Finds the lengths of loop that take the chosen times.
    pub(crate) fn calibrate(&mut self, target: &Target) -> Result<()> {
        for (class, time_ns) in self.options.times_ns().into_iter().enumerate() {
            self.loops[class] = self.pace.loop_of(time_ns.unwrap_or(0), target)?;
        }
        let every = self.options.yield_ns.map(|time_ns| self.pace.loop_of(time_ns, target));
        self.rounds_per_yield = every.transpose()?.map(|it| it.rounds);
        Ok(())
    }

    /// Checks the answer to a call that started within `ring`.
    #[inline]
    pub(crate) fn check_in(
        &self,
        ring: &Ring,
        (start, class): (u64, Class),
        completion: &Completion,
    ) -> Result<()> {
        let last = ring.follow(start, self.options.reads);
        let expected = self.loops[class as usize].apply(last);
        expect(format_args!("{FUNCTION} from key {start}"), completion.result(), expected)
    }
}

impl Workload for Chase {
    /// The key to start from, and the loop.
    type Operation = (u64, Class);
    type Tracker = Option<Shifted>;

    #[inline]
    fn next(&self, shifted: &mut Option<Shifted>, random: &mut Random) -> (u64, Class) {
        let class = match self.options.heavy {
            Some(heavy) if random.random_bool(heavy.percent / 100.0) => Class::Heavy,
            _ if shifted.is_some() => Class::Shifted,
            _ => Class::Usual,
        };
        (self.ring.any_key(random), class)
    }

    #[inline]
    fn submit(&self, &(start, class): &(u64, Class), tag: u64, client: &mut Polled) {
        let ChaseOptions { reads, yielding, .. } = self.options;
        let rounds = self.loops[class as usize].rounds;
        match self.rounds_per_yield {
            Some(every) => client.invoke(tag, FUNCTION, (start, reads, rounds, yielding, every)),
            None => client.invoke(tag, FUNCTION, (start, reads, rounds, yielding)),
        }
    }

    #[inline]
    fn check_answer(
        &self,
        _: &mut Option<Shifted>,
        &call: &(u64, Class),
        completion: &Completion,
    ) -> Result<()> {
        self.check_in(&self.ring, call, completion)
    }
}

impl Benchmark for Chase {
    fn name(&self) -> &'static str {
        "chase"
    }

    fn params(&self) -> serde_json::Value {
        let ChaseOptions { keys, reads, compute_ns, yielding, yield_ns, heavy, shift_compute_ns } =
            self.options;
        let mut params = serde_json::json!({
            "keys": keys, "value_bytes": VALUE_BYTES, "reads": reads, "compute_ns": compute_ns,
            "yield": yielding,
        });
        if let Some(yield_ns) = yield_ns {
            params["yield_ns"] = yield_ns.into();
            params["yield_rounds"] = self.rounds_per_yield.into();
        }
        if let Some(Heavy { percent, compute_ns }) = heavy {
            params["heavy_percent"] = percent.into();
            params["heavy_compute_ns"] = compute_ns.into();
        }
        if let Some(compute_ns) = shift_compute_ns {
            params["shift_compute_ns"] = compute_ns.into();
        }
        for (class, _) in self.options.times_ns().iter().enumerate().filter(|it| it.1.is_some()) {
            params[ROUNDS_PARAMS[class]] = self.loops[class].rounds.into();
        }
        params
    }

    fn data_params(&self) -> &[&'static str] {
        &["keys", "compute_ns", "heavy_compute_ns", "shift_compute_ns", "yield_ns"]
    }

    fn functions(&self) -> &[&'static str] {
        &ROWS
    }

    fn set_up(&mut self, target: &Target) -> Result<()> {
        target.claim(self.name(), &[TABLE])?;
        target.install("chase", splinter_ext::CHASE)?;
        self.ring.fill(target)?;
        self.calibrate(target)
    }

    /// Every process takes the load's calibration, so that all ask for the same work.
    fn attach(&mut self, loaded: &serde_json::Value, _: Process, _: &Target) -> Result<()> {
        self.rounds_per_yield = loaded["yield_rounds"].as_u64();
        let uncalibrated = || Error::Unfit("the load did not record its calibration".into());
        for (class, _) in self.options.times_ns().iter().enumerate().filter(|it| it.1.is_some()) {
            let rounds = loaded[ROUNDS_PARAMS[class]].as_u64().ok_or_else(uncalibrated)?;
            self.loops[class] = Loop::of(rounds);
        }
        Ok(())
    }

    fn new_tracker(&self) -> Option<Shifted> {
        None
    }

    fn shift(&self, shifted: &mut Option<Shifted>) -> bool {
        *shifted = self.options.shift_compute_ns.map(|_| Shifted);
        shifted.is_some()
    }

    #[inline]
    fn function_of(&self, &(_, class): &(u64, Class)) -> usize {
        class as usize
    }

    fn check_state(&mut self, target: &Target, _: Vec<Option<Shifted>>) -> Result<()> {
        self.ring.check(target)
    }
}

/// Records whose links form one cycle through them all.
#[derive(Debug)]
pub(crate) struct Ring {
    keys: Range<u64>,
}

impl Ring {
    fn new(keys: Range<u64>) -> Self {
        assert!(!keys.is_empty(), "a chase needs a key to start from");
        Self { keys }
    }

    pub(crate) fn fill(&self, target: &Target) -> Result<()> {
        target.fill(TABLE, self.keys.clone(), |key| self.value_of(key))
    }

    pub(crate) fn check(&self, target: &Target) -> Result<()> {
        target.read_back(TABLE, self.keys.clone(), |key, value| self.check_record(key, value))
    }

    #[inline]
    pub(crate) fn check_record(&self, key: u64, value: &[u8]) -> Result<()> {
        expect(format_args!("key {key} of table {TABLE}"), Ok(value), &self.value_of(key))
    }

    #[inline]
    fn follow(&self, start: u64, links: u32) -> u64 {
        (0..links).fold(start, |key, _| self.link_of(key))
    }

    #[inline]
    pub(crate) fn any_key(&self, random: &mut Random) -> u64 {
        random.random_range(self.keys.clone())
    }

    #[inline]
    fn link_of(&self, key: u64) -> u64 {
        let Range { start, end } = self.keys;
        start + successor(key - start, end - start)
    }

    fn value_of(&self, key: u64) -> [u8; VALUE_BYTES] {
        let mut value = [key as u8; VALUE_BYTES];
        value[..8].copy_from_slice(&self.link_of(key).to_be_bytes());
        value
    }
}

/// The key that `key` links to. The generator has a full period modulo any power of two, and
/// skipping what lies past the last key leaves one cycle through all the keys.
#[inline]
fn successor(mut key: u64, keys: u64) -> u64 {
    let mask = keys.next_power_of_two() - 1;
    loop {
        key = ROUND.apply(key) & mask;
        if key < keys {
            return key;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn the_links_form_one_cycle_through_every_key() {
        for keys in [1, 2, 3, 64, 65, 1000] {
            let walk = std::iter::successors(Some(0), |&key| Some(successor(key, keys)));
            let visited: BTreeSet<_> = walk.skip(1).take(keys as usize).collect();
            assert!(visited.into_iter().eq(0..keys), "{keys} keys");
        }
    }

    #[test]
    fn links_are_far_and_have_no_common_stride() {
        let keys = 1_000_000;
        let walk = std::iter::successors(Some(0), |&key| Some(successor(key, keys)));
        let strides: BTreeSet<_> =
            walk.take(1000).map(|key| key.abs_diff(successor(key, keys))).collect();
        assert!(strides.range(1000..).count() > 980);
    }
}
