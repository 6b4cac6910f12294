//! Writes and reads back a whole table of records with YCSB's key names.

use super::extension::{EXTENSION, NAME};
use super::keys::KeyNames;
use crate::target::CLAIMS;
use crate::{Result, Target};

const BATCH_LEN_MAX: usize = 1024;
const BATCH_BYTES: usize = 1 << 20;

/// Where a workload's records are.
#[derive(Debug)]
pub(super) struct Table {
    pub(super) name: String,
    pub(super) keys: KeyNames,
    /// The size of the largest record, which decides how many travel together.
    pub(super) record_len_max: usize,
    /// Whether the workload scans. Only then does it pay for an ordered table.
    pub(super) needs_order: bool,
}

impl Table {
    /// Replaces what an earlier run left with records numbered from 0.
    pub(super) fn load<V: AsRef<[u8]>>(
        &self,
        target: &Target,
        records: u64,
        value_of: impl Fn(u64) -> V,
    ) -> Result<()> {
        // The table is the user's choice, so a claim on one must not extend to the next.
        target.claim(&format!("{NAME}:{}", self.name), &[&self.name])?;
        let client = target.blocking()?;
        client.delete(CLAIMS, NAME)?;
        if self.needs_order {
            client.order_table(&self.name)?;
        } else if self.is_ordered(target)? {
            client.drop_table(&self.name, false)?;
        }
        for batch in self.batches(0..records) {
            let keys: Vec<_> = batch.iter().map(|&number| self.keys.of(number)).collect();
            let pairs = keys.iter().zip(batch).map(|(key, number)| (&key[..], value_of(number)));
            client.multiput(&self.name, &pairs.collect::<Vec<_>>())?;
        }
        Ok(())
    }

    pub(super) fn is_ordered(&self, target: &Target) -> Result<bool> {
        Ok(target.blocking()?.tables()?.iter().any(|it| it.name == self.name && it.is_ordered))
    }

    /// Reads the record that `number_of` gives for each index.
    pub(super) fn read_back(
        &self,
        target: &Target,
        indices: impl Iterator<Item = u64>,
        number_of: impl Fn(u64) -> u64,
        mut check: impl FnMut(u64, Option<&[u8]>) -> Result<()>,
    ) -> Result<()> {
        let client = target.blocking()?;
        for batch in self.batches(indices) {
            let keys: Vec<_> = batch.iter().map(|&index| self.keys.of(number_of(index))).collect();
            let keys: Vec<_> = keys.iter().map(|key| &key[..]).collect();
            let mut values = client.multiget(&self.name, &keys)?.into_iter();
            batch
                .into_iter()
                .try_for_each(|index| check(index, values.next().flatten().as_deref()))?;
        }
        Ok(())
    }

    fn batches(&self, mut numbers: impl Iterator<Item = u64>) -> impl Iterator<Item = Vec<u64>> {
        let len = (BATCH_BYTES / self.record_len_max).clamp(1, BATCH_LEN_MAX);
        std::iter::from_fn(move || {
            Some(numbers.by_ref().take(len).collect::<Vec<_>>()).filter(|batch| !batch.is_empty())
        })
    }
}

/// Installs the functions that all the workloads share.
pub(super) fn install(target: &Target) -> Result<()> {
    target.install(NAME, EXTENSION)
}
