//! What a commit does beside the rest, if its store may have values on the disk.

use splinter_txn::RecordRef;
use splinter_wire::Version;

use super::{Commit, CommitError, Refusal};
use crate::cold::Residence;

impl Commit<'_, '_> {
    /// The record that each latched write displaces, and the one that it installs.
    fn changes(&self) -> impl Iterator<Item = (Option<RecordRef<'_>>, Option<RecordRef<'_>>)> {
        self.targets.iter().filter(|target| target.is_changed).map(|target| {
            let old = self.latches[target.latch].found_at(target.place).record();
            (old, self.accesses.entries()[target.entry].update().record())
        })
    }

    /// Passes if memory has room for the writes. A stub frees less of that than it counted for.
    #[inline(never)]
    pub(super) fn await_memory(&self, growth_bytes: i64, seen: Version) -> Result<(), CommitError> {
        let olds = self.changes().filter_map(|(old, _)| old);
        let saved_bytes: i64 = olds.map(|old| old.plain_size() as i64 - old.size() as i64).sum();
        match self.store.spill().map_or(Ok(()), |spill| spill.admit(growth_bytes + saved_bytes)) {
            Err(Refusal::Failed(failure, _)) => {
                Err(CommitError::NoRoom(Refusal::Failed(failure, seen), None))
            }
            admitted => admitted.map_err(CommitError::Refused),
        }
    }

    #[inline(never)]
    pub(super) fn count_residence(&self) {
        let mut residence = Residence::default();
        self.changes().for_each(|(old, new)| residence.replace(old, new));
        self.store.quota.shift(residence);
    }
}
