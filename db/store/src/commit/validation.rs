//! Checking that the keys which a transaction has read are as it found them.

use splinter_txn::{AccessSet, Entry, Observed};
use splinter_wire::Version;

use super::ordered::Indexes;
use super::{Commit, CommitError, CommitOptions, Refusal};
use crate::bucket::{Found, Slot, Unsettled};
use crate::reservations::Turn;

/// The highest version among the reads.
#[inline]
pub fn highest_read(accesses: &AccessSet) -> Version {
    let stamps = accesses.entries().iter().filter_map(|entry| entry.observed().stamp());
    stamps.map(|(version, _)| version).fold(accesses.highest_in_ranges(), Version::max)
}

/// Whether what was found is what the entry read, and has not expired since.
#[inline]
fn still_holds(stamp: (Version, bool), found: Found<'_>, now_ms: u64) -> bool {
    let record = found.record();
    stamp == (found.version(), record.is_some())
        && record.is_none_or(|record| record.expiry_ms() > now_ms)
}

/// A lent record's version, if it is still in the slot where it was found, which spares a lookup.
/// A table that is being dropped keeps its records in their slots for a while.
#[inline(always)]
fn plainly_current(entry: &Entry, now_ms: u64) -> Option<Version> {
    let Observed::Lent(lent) = entry.observed() else { return None };
    // SAFETY: a record is lent only while the epoch that reached its slot is pinned.
    let record = unsafe { Slot::at(lent.place()) }?.record()?;
    let is_current = record.address() == lent.record().address() && record.expiry_ms() > now_ms;
    is_current.then(|| record.version())
}

/// The highest version among the reads, if that holds of each.
#[inline(always)]
pub(super) fn highest_if_plainly_current(accesses: &AccessSet, now_ms: u64) -> Option<Version> {
    let mut highest = Version(0);
    for entry in accesses.entries() {
        highest = highest.max(plainly_current(entry, now_ms)?);
    }
    Some(highest)
}

impl<'g> Commit<'_, 'g> {
    /// Checks every read while no bucket is latched, and returns the highest version among them.
    pub(super) fn validate_alone(
        &self,
        options: &CommitOptions<'_>,
    ) -> Result<Version, CommitError> {
        let indexes = &mut Indexes::default();
        self.latch_indexes(indexes)?;
        let ranges = self.validate_ranges(indexes, options)?;
        Ok(ranges.max(self.validate(false, options)?))
    }

    /// Checks every read of a key, and returns the highest version among them.
    #[inline(always)]
    pub(super) fn validate(
        &self,
        is_plain: bool,
        options: &CommitOptions<'_>,
    ) -> Result<Version, CommitError> {
        let (entries, conflict) =
            (self.accesses.entries(), || CommitError::Refused(Refusal::Conflict));
        let Some(now_ms) = options.reads_as_of_ms else {
            let holds = !options.turn.is_some_and(Turn::was_overruled);
            return holds.then(|| highest_read(self.accesses)).ok_or_else(conflict);
        };
        let mut highest = Version(0);
        for target in &self.targets {
            let Some(stamp) = entries[target.entry].observed().stamp() else { continue };
            if !still_holds(stamp, self.latches[target.latch].found_at(target.place), now_ms) {
                return Err(conflict());
            }
            highest = highest.max(stamp.0);
        }
        let is_latched = |entry| !self.targets.is_empty() && self.target_table(entry).is_some();
        for entry in entries.iter().filter(|entry| !is_latched(entry)) {
            let Some(stamp) = entry.observed().stamp() else { continue };
            let is_dropping = !is_plain && !self.table_map.dropping.is_empty();
            if (is_dropping || plainly_current(entry, now_ms).is_none())
                && !still_holds(stamp, self.look_again(entry)?, now_ms)
            {
                return Err(conflict());
            }
            highest = highest.max(stamp.0);
        }
        Ok(highest)
    }

    /// The caller holds no latch.
    pub(super) fn find(&self, entry: &Entry) -> Found<'g> {
        let (table, key) = (self.accesses.table_name(entry.table), self.accesses.key(entry));
        self.store.find(table, entry.hash, key, self.guard)
    }

    #[inline]
    fn look_again(&self, entry: &Entry) -> Result<Found<'g>, CommitError> {
        let (hash, key) = (entry.hash, self.accesses.key(entry));
        let Some(table) = self.tables[entry.table as usize] else {
            return Ok(Found::Absent(self.table_map.dropped));
        };
        let bucket = table.bucket(hash, self.guard);
        if self.latches.is_empty() {
            return Ok(bucket.look(hash, key).unwrap_or_else(|_| self.find(entry)));
        }
        match self
            .latches
            .binary_search_by_key(&bucket.latch_order(), |latch| latch.bucket().latch_order())
        {
            Ok(own) => Ok(self.latches[own].found_at(self.latches[own].locate(hash, key))),
            Err(_) => bucket.look(hash, key).map_err(|unsettled| match unsettled {
                Unsettled::Latched => CommitError::Contended,
                Unsettled::Moved => CommitError::Outdated,
            }),
        }
    }
}
