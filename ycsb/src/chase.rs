//! Dependent reads and then a timed loop: the workload that sets n and c apart.

use std::ops::Range;
use std::time::{Duration, Instant};

use rand::RngExt;
use splinter_client::{Completion, Polled};

use crate::error::expect;
use crate::{Error, Process, Random, Result, Target, Workload};

pub(crate) const FUNCTION: &str = "chase.run";
const TABLE: &str = "chase";
const VALUE_BYTES: usize = 100;

/// One round of the function's loop.
const ROUND: Affine = Affine { scale: 6_364_136_223_846_793_005, shift: 1_442_695_040_888_963_407 };

/// Two lengths of loop whose difference is timed. Both are long enough for the caller to fall
/// asleep, and too short for the server to take the call for one that never yields.
const CALIBRATION_ROUNDS: [u64; 2] = [100_000, 500_000];
const CALIBRATION_SAMPLES: usize = 50;

/// The shape of each call.
#[derive(Clone, Copy, Debug)]
pub struct ChaseOptions {
    /// The records, at least one.
    pub keys: u64,
    /// The dependent gets.
    pub reads: u32,
    /// How long the loop after them takes on the server.
    pub compute_ns: u64,
    /// Whether the loop offers to yield.
    pub yielding: bool,
}

/// Calls that follow links from a uniformly random key, and then compute.
#[derive(Debug)]
pub struct Chase {
    options: ChaseOptions,
    first_key: u64,
    rounds: u64,
    whole_loop: Affine,
}

impl Chase {
    /// The workload, not yet calibrated.
    pub fn new(options: ChaseOptions) -> Self {
        assert!(options.keys > 0, "a chase needs a key to start from");
        Self { options, first_key: 0, rounds: 0, whole_loop: ROUND.repeated(0) }
    }

    /// The same calls on one of `count` equal parts of the keys, linked only within that part.
    pub(crate) fn part(&self, index: usize, count: usize) -> Self {
        let bound = |index: usize| self.options.keys * index as u64 / count as u64;
        let (first_key, keys) = (bound(index), bound(index + 1) - bound(index));
        assert!(keys > 0, "each part needs a key to start from");
        Self { options: ChaseOptions { keys, ..self.options }, first_key, ..*self }
    }

    /// Finds the length of loop that takes the chosen time, where the extension is installed.
    pub(crate) fn calibrate(&mut self, target: &Target) -> Result<()> {
        if self.options.compute_ns > 0 {
            self.rounds = (self.options.compute_ns as f64 / round_ns(target)?).round() as u64;
            self.whole_loop = ROUND.repeated(self.rounds);
        }
        Ok(())
    }

    pub(crate) fn fill(&self, target: &Target) -> Result<()> {
        target.fill(TABLE, self.keys(), |key| self.value_of(key))
    }

    fn keys(&self) -> Range<u64> {
        self.first_key..self.first_key + self.options.keys
    }

    #[inline]
    fn link_of(&self, key: u64) -> u64 {
        self.first_key + successor(key - self.first_key, self.options.keys)
    }

    fn value_of(&self, key: u64) -> [u8; VALUE_BYTES] {
        let mut value = [key as u8; VALUE_BYTES];
        value[..8].copy_from_slice(&self.link_of(key).to_be_bytes());
        value
    }
}

impl Workload for Chase {
    /// The key to start from.
    type Operation = u64;
    type Ledger = ();

    fn name(&self) -> &'static str {
        "chase"
    }

    fn params(&self) -> serde_json::Value {
        let ChaseOptions { keys, reads, compute_ns, yielding } = self.options;
        serde_json::json!({
            "keys": keys, "value_bytes": VALUE_BYTES, "reads": reads, "compute_ns": compute_ns,
            "rounds": self.rounds, "yield": yielding,
        })
    }

    fn data_params(&self) -> &[&'static str] {
        &["keys", "compute_ns"]
    }

    fn functions(&self) -> &[&'static str] {
        &[FUNCTION]
    }

    fn set_up(&mut self, target: &Target) -> Result<()> {
        target.claim(self.name(), &[TABLE])?;
        target.install("chase", splinter_ext::CHASE)?;
        self.fill(target)?;
        self.calibrate(target)
    }

    /// Every process takes the load's calibration, so that all ask for the same work.
    fn attach(&mut self, loaded: &serde_json::Value, _: Process) -> Result<()> {
        let uncalibrated = || Error::Unfit("the load did not record its calibration".into());
        self.rounds = loaded["rounds"].as_u64().ok_or_else(uncalibrated)?;
        self.whole_loop = ROUND.repeated(self.rounds);
        Ok(())
    }

    fn new_ledger(&self) {}

    #[inline]
    fn next(&self, (): &mut (), random: &mut Random) -> u64 {
        random.random_range(self.keys())
    }

    #[inline]
    fn submit(&self, start: &u64, tag: u64, client: &mut Polled) {
        let ChaseOptions { reads, yielding, .. } = self.options;
        client.invoke(tag, FUNCTION, (start, reads, self.rounds, yielding));
    }

    #[inline]
    fn check_answer(&self, (): &mut (), &start: &u64, completion: &Completion) -> Result<()> {
        let last = (0..self.options.reads).fold(start, |key, _| self.link_of(key));
        let expected = self.whole_loop.apply(last);
        expect(format_args!("{FUNCTION} from key {start}"), completion.result(), expected)
    }

    fn check_state(&mut self, target: &Target, _: Vec<()>) -> Result<()> {
        target.read_back(TABLE, self.keys(), |key, value| {
            expect(format_args!("key {key} of table {TABLE}"), Ok(value), &self.value_of(key))
        })
    }
}

/// The time of one round on the server. Noise only adds, so the fastest sample is the truest.
fn round_ns(target: &Target) -> Result<f64> {
    let client = target.blocking()?;
    let mut fastest = [Duration::MAX; 2];
    for _ in 0..CALIBRATION_SAMPLES {
        for (rounds, fastest) in CALIBRATION_ROUNDS.into_iter().zip(&mut fastest) {
            let start = Instant::now();
            let answer = client.invoke(FUNCTION, (0, 0, rounds, false));
            *fastest = start.elapsed().min(*fastest);
            expect(FUNCTION, answer, ROUND.repeated(rounds).apply(0))?;
        }
    }
    let extra = fastest[1].saturating_sub(fastest[0]);
    if extra.is_zero() {
        return Err(Error::Unfit("the server is too busy for the loop to be timed".into()));
    }
    Ok(extra.as_nanos() as f64 / (CALIBRATION_ROUNDS[1] - CALIBRATION_ROUNDS[0]) as f64)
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

/// `x ↦ scale · x + shift`, modulo 2⁶⁴.
#[derive(Clone, Copy, Debug)]
struct Affine {
    scale: u64,
    shift: u64,
}

impl Affine {
    #[inline]
    fn apply(self, x: u64) -> u64 {
        self.scale.wrapping_mul(x).wrapping_add(self.shift)
    }

    fn then(self, next: Self) -> Self {
        Self { scale: self.scale.wrapping_mul(next.scale), shift: next.apply(self.shift) }
    }

    fn repeated(self, times: u64) -> Self {
        (0..u64::BITS).rev().fold(Self { scale: 1, shift: 0 }, |map, bit| {
            let doubled = map.then(map);
            if times >> bit & 1 == 1 { doubled.then(self) } else { doubled }
        })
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

    #[test]
    fn a_jump_equals_its_rounds() {
        for rounds in [0, 1, 2, 7, 768, 12_345] {
            let stepped = (0..rounds).fold(42, |state, _| ROUND.apply(state));
            assert_eq!(ROUND.repeated(rounds).apply(42), stepped);
        }
    }
}
