//! Holds the final state of a core workload against what its clients were told.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde::{Deserialize, Serialize};

use super::history::{History, STALE, Stamp};
use super::record::Fields;
use super::table::Table;
use crate::{Error, Process, Result, Target};

/// What one client has been told about its writes.
///
/// It knows records by *index*: the loaded ones, and then those that its own process inserted.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Observations {
    pub(super) process: Process,
    pub(super) history: History,
    /// 1 if every write replaces all the fields.
    pub(super) cells_per_record: u32,
    /// The index after its last insert, or 0.
    pub(super) inserts_end: u64,
    /// The indices of its inserts that were not acknowledged.
    pub(super) failed_inserts: Vec<u64>,
}

impl Observations {
    #[inline]
    pub(super) fn cell(&self, index: u64, field: u32) -> usize {
        let within = field.min(self.cells_per_record - 1);
        index as usize * self.cells_per_record as usize + within as usize
    }
}

/// The number of the record that a process knows by `index`. No two processes insert the same one.
#[inline]
pub(super) fn number_of(index: u64, loaded: u64, process: Process) -> u64 {
    index.checked_sub(loaded).map_or(index, |serial| loaded + process.unique(serial))
}

/// What the store is known to hold.
#[derive(Debug, Default)]
pub(super) struct Audit {
    /// For each process, the index after its last insert.
    inserts_ends: BTreeMap<Process, u64>,
    failed_inserts: BTreeSet<(Process, u64)>,
    /// By record number and field, what the last check found, unless that was the first value.
    settled: HashMap<(u64, u32), Stamp>,
}

impl Audit {
    /// Reads every record, and judges each field by these witnesses and the last check. It
    /// returns how many records it found.
    pub(super) fn check(
        &mut self,
        target: &Target,
        (table, fields, loaded): (&Table, &Fields, u64),
        witnesses: &[Observations],
    ) -> Result<u64> {
        let mut found = 0;
        for Observations { process, inserts_end, failed_inserts, .. } in witnesses {
            let end = self.inserts_ends.entry(*process).or_default();
            *end = (*end).max(*inserts_end);
            self.failed_inserts.extend(failed_inserts.iter().map(|&index| (*process, index)));
        }
        let inserted =
            self.inserts_ends.iter().map(|(&process, &end)| (Some(process), loaded..end));
        for (inserter, indices) in std::iter::once((None, 0..loaded)).chain(inserted) {
            let knows_them =
                |it: &&Observations| inserter.is_none_or(|process| it.process == process);
            let concerned: Vec<_> = witnesses.iter().filter(knows_them).collect();
            let process = inserter.unwrap_or(Process::ONLY);
            let number_of = |index| number_of(index, loaded, process);
            table.read_back(target, indices, number_of, |index, record| {
                let number = number_of(index);
                found += u64::from(record.is_some());
                let verdict = match record {
                    Some(record) => {
                        fields.check(table.keys.id(number), None, record, |field, stamp| {
                            let before = match stamp {
                                Stamp::FIRST => self.settled.remove(&(number, field)),
                                _ => self.settled.insert((number, field), stamp),
                            };
                            judge(&concerned, index, field, before.unwrap_or(Stamp::FIRST), stamp)
                        })
                    }
                    None if self.failed_inserts.contains(&(process, index)) => Ok(()),
                    None => Err("is missing".into()),
                };
                verdict.map_err(|fault| mismatch(table, number, &fault))
            })?;
        }
        Ok(found)
    }
}

/// Passes if the witnesses' writes can have taken a field from `before` to `after`.
fn judge(
    witnesses: &[&Observations],
    index: u64,
    field: u32,
    before: Stamp,
    after: Stamp,
) -> Result<(), &'static str> {
    let (mut is_theirs, mut is_written) = (false, false);
    for witness in witnesses {
        let cell = witness.cell(index, field);
        witness.history.judge(cell, after)?;
        is_theirs |= witness.history.writer == after.writer;
        is_written |= witness.history.has_written(cell);
    }
    match (is_theirs, is_written) {
        (true, _) => Ok(()),
        (false, false) if after == before => Ok(()),
        (false, false) => Err("another value than before, although nobody wrote it"),
        (false, true) => Err(STALE),
    }
}

#[cold]
pub(super) fn mismatch(table: &Table, number: u64, fault: &str) -> Error {
    Error::Mismatch(format!("the record {} {fault}", table.keys.text_of(number)))
}
