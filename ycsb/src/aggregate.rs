//! Sums the records that another record lists: a get and a multiget, with next to no computation.

use rand::RngExt;
use splinter_client::{Completion, Polled};

use crate::error::expect;
use crate::{Benchmark, Random, Result, Target, Workload};

const FUNCTION: &str = "aggregate.sum";
const POWER: &str = "aggregate.power";
const LISTS: &str = "lists";
const VALUES: &str = "values";
const VALUE_BYTES: usize = 100;
/// Amounts are this small so that no list's sum overflows.
const AMOUNT_BITS: u32 = 32;

/// Calls that each add up a uniformly random list, whose records lie anywhere in the table.
#[derive(Debug)]
pub struct Aggregate {
    keys: u64,
    records: u32,
    exponent: Option<u32>,
}

impl Aggregate {
    /// `keys` records, and lists of `records` that have as many entries between them. Neither
    /// number is 0.
    pub fn new(keys: u64, records: u32) -> Self {
        assert!(keys > 0 && records > 0, "a list needs a record");
        Self { keys, records, exponent: None }
    }

    /// Has later calls raise their sum to a power, with a multiplication for each step.
    pub fn raise_to(&mut self, exponent: u32) {
        self.exponent = Some(exponent);
    }

    #[inline]
    fn lists(&self) -> u64 {
        self.keys.div_ceil(self.records.into())
    }

    #[inline]
    fn listed(&self, list: u64) -> impl Iterator<Item = u64> {
        let entries = list * u64::from(self.records)..(list + 1) * u64::from(self.records);
        entries.map(|entry| ((u128::from(scatter(entry)) * u128::from(self.keys)) >> 64) as u64)
    }

    fn list_record(&self, list: u64) -> Vec<u8> {
        self.listed(list).flat_map(u64::to_be_bytes).collect()
    }
}

impl Workload for Aggregate {
    /// The list.
    type Operation = u64;
    type Tracker = ();

    #[inline]
    fn next(&self, (): &mut (), random: &mut Random) -> u64 {
        random.random_range(0..self.lists())
    }

    #[inline]
    fn submit(&self, list: &u64, tag: u64, client: &mut Polled) {
        match self.exponent {
            None => client.invoke(tag, FUNCTION, (list,)),
            Some(exponent) => client.invoke(tag, POWER, (list, exponent)),
        }
    }

    #[inline]
    fn check_answer(&self, (): &mut (), &list: &u64, completion: &Completion) -> Result<()> {
        let sum: u64 = self.listed(list).map(amount).sum();
        let expected = self.exponent.map_or(sum, |exponent| (sum | 1).wrapping_pow(exponent));
        expect(
            format_args!("{} of list {list}", self.functions()[0]),
            completion.result(),
            expected,
        )
    }
}

impl Benchmark for Aggregate {
    fn name(&self) -> &'static str {
        "aggregate"
    }

    fn params(&self) -> serde_json::Value {
        serde_json::json!({
            "keys": self.keys, "records": self.records, "lists": self.lists(),
            "value_bytes": VALUE_BYTES, "exponent": self.exponent,
        })
    }

    fn data_params(&self) -> &[&'static str] {
        &["keys", "records"]
    }

    fn functions(&self) -> &[&'static str] {
        if self.exponent.is_some() { &[POWER] } else { &[FUNCTION] }
    }

    fn set_up(&mut self, target: &Target) -> Result<()> {
        target.claim(self.name(), &[LISTS, VALUES])?;
        target.install("aggregate", splinter_ext::AGGREGATE)?;
        target.fill(VALUES, 0..self.keys, value_record)?;
        target.fill(LISTS, 0..self.lists(), |list| self.list_record(list))
    }

    fn new_tracker(&self) {}

    fn check_state(&mut self, target: &Target, _: Vec<()>) -> Result<()> {
        target.read_back(LISTS, 0..self.lists(), |key, value| {
            expect(format_args!("key {key} of table {LISTS}"), Ok(value), &self.list_record(key))
        })?;
        target.read_back(VALUES, 0..self.keys, |key, value| {
            expect(format_args!("key {key} of table {VALUES}"), Ok(value), &value_record(key))
        })
    }
}

fn value_record(key: u64) -> [u8; VALUE_BYTES] {
    let mut value = [key as u8; VALUE_BYTES];
    value[..8].copy_from_slice(&amount(key).to_be_bytes());
    value
}

#[inline]
fn amount(key: u64) -> u64 {
    scatter(!key) >> (u64::BITS - AMOUNT_BITS)
}

/// Spreads neighbouring numbers over all 64 bits, with no common stride for a prefetcher to find.
#[inline]
pub(crate) fn scatter(number: u64) -> u64 {
    const ODD: u64 = 0x9e37_79b9_7f4a_7c15;
    let product = number.wrapping_add(1).wrapping_mul(ODD);
    (product ^ product >> 32).wrapping_mul(ODD)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn the_lists_reach_as_many_records_as_random_ones_would() {
        let workload = Aggregate::new(100_000, 4);
        let listed = (0..workload.lists()).flat_map(|list| workload.listed(list));
        let listed: BTreeSet<_> = listed.collect();
        // As many draws as keys miss 1/e of them.
        assert!(listed.len().abs_diff(63_212) < 1_000, "{}", listed.len());
        assert!(listed.last() < Some(&100_000));
    }
}
