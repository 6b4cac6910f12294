//! Plain gets and puts of 1 KiB values, for servers that keep most of them on their disks.
//!
//! Each answer is checked against its key. Nothing is read back afterwards, since that would change
//! which records are in memory for the next run.

use rand::RngExt;
use splinter_client::{Completion, Polled};

use crate::aggregate::scatter;
use crate::ycsb::zipfian::{THETA, Zipfian};
use crate::{Benchmark, Error, Random, Result, Target, Workload};

const TABLE: &str = "cold";

/// As in YCSB, Zipfian ranks are drawn from this many, and then scattered over the keys.
const RANKS: u64 = 10_000_000_000;

/// How the keys are chosen.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Popularity {
    /// Uniformly from the first so many.
    Among(u64),
    /// The same, but one in three is from the others.
    MostlyAmong(u64),
    /// Uniformly from all.
    Uniform,
    /// With YCSB's skew.
    Zipfian,
}

/// Gets and puts in a chosen proportion.
#[derive(Clone, Debug)]
pub struct LargeValues {
    keys: u64,
    /// How the next run chooses its keys.
    pub popularity: Popularity,
    /// How many of its operations are puts.
    pub write_percent: u32,
    zipfian: Zipfian,
}

impl LargeValues {
    /// The length of each value.
    pub const VALUE_BYTES: usize = 1024;

    /// Uniform gets of `keys` records, which is not 0.
    pub fn new(keys: u64) -> Self {
        Self {
            keys,
            popularity: Popularity::Uniform,
            write_percent: 0,
            zipfian: Zipfian::new(RANKS, THETA),
        }
    }

    /// The value of a key, which does not compress.
    #[inline]
    pub fn value(key: u64) -> [u8; Self::VALUE_BYTES] {
        let (mut value, seed) = ([0; _], scatter(key));
        for (word, place) in value.as_chunks_mut().0.iter_mut().zip(1_u64..) {
            *word = seed.wrapping_mul(2 * place + 1).rotate_left(place as u32).to_le_bytes();
        }
        value
    }

    /// The next key, and whether it is to be written.
    #[inline]
    pub fn choose(&self, random: &mut Random) -> (u64, bool) {
        let key = match self.popularity {
            Popularity::MostlyAmong(keys) if random.random_ratio(1, 3) => {
                random.random_range(keys..self.keys)
            }
            Popularity::Among(keys) | Popularity::MostlyAmong(keys) => random.random_range(0..keys),
            Popularity::Uniform => random.random_range(0..self.keys),
            Popularity::Zipfian => scatter(self.zipfian.rank(random.random())) % self.keys,
        };
        (key, random.random_range(0..100) < self.write_percent)
    }
}

impl Workload for LargeValues {
    type Operation = (u64, bool);
    type Tracker = ();

    #[inline]
    fn next(&self, (): &mut (), random: &mut Random) -> (u64, bool) {
        self.choose(random)
    }

    #[inline]
    fn submit(&self, &(key, writes): &(u64, bool), tag: u64, client: &mut Polled) {
        if writes {
            client.put(tag, TABLE, key, Self::value(key))
        } else {
            client.get(tag, TABLE, key)
        }
    }

    #[inline]
    fn check_answer(
        &self,
        (): &mut (),
        &(key, writes): &(u64, bool),
        done: &Completion,
    ) -> Result<()> {
        if writes {
            return Ok(done.status()?);
        }
        let is_right = done.value()? == Some(&Self::value(key));
        is_right
            .then_some(())
            .ok_or_else(|| Error::Mismatch(format!("key {key} has a wrong value")))
    }
}

impl Benchmark for LargeValues {
    fn name(&self) -> &'static str {
        "cold"
    }

    fn params(&self) -> serde_json::Value {
        let Self { keys, popularity, write_percent, .. } = self;
        serde_json::json!({ "keys": keys, "popularity": popularity, "write_percent": write_percent })
    }

    fn functions(&self) -> &[&'static str] {
        &["get", "put", "other get"]
    }

    fn set_up(&mut self, target: &Target) -> Result<()> {
        target.claim(self.name(), &[TABLE])?;
        target.fill(TABLE, 0..self.keys, Self::value)
    }

    fn new_tracker(&self) {}

    fn function_of(&self, &(key, writes): &(u64, bool)) -> usize {
        match self.popularity {
            Popularity::MostlyAmong(keys) if key >= keys && !writes => 2,
            _ => writes.into(),
        }
    }

    fn check_state(&mut self, _: &Target, _: Vec<()>) -> Result<()> {
        Ok(())
    }
}
