//! What a commit does beside the rest, if it or its store has ordered tables.
//!
//! It latches the indexes of all that it writes or has read ranges of, so every range is checked at
//! one instant. Each write to an ordered table has a version above all earlier ones in that table. So
//! a range is unchanged if it has as many keys as it had, and none that is newer than it was.

use smallvec::SmallVec;
use splinter_api::query::Query;
use splinter_txn::RangeCheck;
use splinter_wire::Version;

use super::{Commit, CommitError, CommitOptions, Refusal};
use crate::context::{CommitLog, Context};
use crate::index::{INDEX_BYTES, Index};
use crate::sync::{RwLockReadGuard, RwLockWriteGuard};
use crate::tables::TABLE_BYTES;
use crate::tree::{Tree, Unsound};

/// The indexes that a commit has latched, each with the number of its table.
#[derive(Default)]
pub(super) struct Indexes<'g> {
    written: SmallVec<[(u32, RwLockWriteGuard<'g, Tree>); 2]>,
    read: SmallVec<[(u32, RwLockReadGuard<'g, Tree>); 2]>,
}

impl Indexes<'_> {
    fn tree(&self, table: u32) -> Option<&Tree> {
        let written = self.written.iter().find(|it| it.0 == table).map(|it| &*it.1);
        written.or_else(|| self.read.iter().find(|it| it.0 == table).map(|it| &*it.1))
    }

    /// The version that the writes must be above.
    pub(super) fn highest(&self) -> Version {
        self.written.iter().map(|(_, tree)| tree.highest()).max().unwrap_or_default()
    }
}

impl<'g> Commit<'_, 'g> {
    /// Passes if the store takes commits, and each table that must be ordered is so or is missing.
    pub(super) fn check_kinds(&self, options: &CommitOptions<'_>) -> Result<(), CommitError> {
        let Self { store, accesses, guard, .. } = self;
        if self.table_map.is_frozen {
            drop(store.tables.change(guard));
            return Err(CommitError::Outdated);
        }
        if accesses.has_ranges() && store.is_arriving() {
            return Err(store.arrival.not_yet().into());
        }
        for (number, table) in (0..).zip(&self.tables).filter(|it| accesses.is_ordered(it.0)) {
            if table.map_or(store.is_arriving(), |table| !table.is_ordered()) {
                return Err(match store.ordered_table(accesses.table_name(number), guard) {
                    Ok(_) => CommitError::Outdated,
                    Err(Refusal::Failed(failure, _)) => CommitError::Refused(Refusal::Failed(
                        failure,
                        self.validate_alone(options)?,
                    )),
                    Err(refusal) => CommitError::Refused(refusal),
                });
            }
        }
        Ok(())
    }

    /// Adds an ordered table that a put needs.
    pub(super) fn add_ordered_table(
        &self,
        name: &[u8],
        seen: Version,
        context: &mut Context<impl CommitLog>,
    ) -> CommitError {
        // It would outlast a commit that was then refused.
        let bytes = self.planned_growth(|_| ()) + TABLE_BYTES as i64;
        if let Err(failure) = self.store.quota.check(bytes) {
            return CommitError::NoRoom(Refusal::Failed(failure, seen), Some(bytes));
        }
        match self.store.begin_order(name, context, self.guard) {
            Ok(_) => CommitError::Outdated,
            Err(Refusal::Failed(failure, _)) => {
                CommitError::NoRoom(Refusal::Failed(failure, seen), None)
            }
            Err(refusal) => CommitError::Refused(refusal),
        }
    }

    /// Latches the indexes of its targets and of its ranges. It waits for no bucket from here on.
    pub(super) fn latch_indexes(&self, indexes: &mut Indexes<'g>) -> Result<(), CommitError> {
        let entries = self.targets.iter().map(|target| &self.accesses.entries()[target.entry]);
        let written = entries.filter(|entry| entry.is_written()).map(|entry| (entry.table, true));
        let mut wanted: SmallVec<[(&'g Index, u32, bool); 4]> = SmallVec::new();
        for (table, writes) in written.chain(self.accesses.ranges().map(|it| (it.0, false))) {
            let index = self.tables[table as usize].and_then(|table| table.index());
            if let Some(index) = index.filter(|_| wanted.iter().all(|it| it.1 != table)) {
                wanted.push((index, table, writes));
            }
        }
        wanted.sort_unstable_by_key(|(_, table, _)| self.accesses.table_name(*table));
        for (index, table, writes) in wanted {
            match writes {
                true => indexes.written.push((table, index.tree.write())),
                false => indexes.read.push((table, index.tree.read())),
            }
        }
        if self.has_current_tables() { Ok(()) } else { Err(CommitError::Outdated) }
    }

    /// Checks every range, and returns the highest version that they show. The indexes that it only
    /// reads are let go: what is read of single keys must hold until later, and so holds now.
    pub(super) fn validate_ranges(
        &self,
        indexes: &mut Indexes<'_>,
        options: &CommitOptions<'_>,
    ) -> Result<Version, CommitError> {
        let mut highest = Version(0);
        for (number, (table, version)) in self.accesses.ranges().enumerate() {
            let Some(now_ms) = options.reads_as_of_ms else { break };
            // A tree that was rebuilt since a client read it has forgotten what was deleted.
            let tree = indexes.tree(table);
            let shown = match options.is_own
                && tree.is_some_and(|it| it.is_unchanged_since(version, now_ms))
            {
                true => Some(version),
                false => self.check_range(tree, self.accesses.range_check(number), now_ms),
            };
            let Some(shown) = shown else { return Err(CommitError::Refused(Refusal::Conflict)) };
            highest = highest.max(shown);
        }
        indexes.read.clear();
        Ok(highest)
    }

    /// The version that a range shows, if it holds.
    fn check_range(
        &self,
        tree: Option<&Tree>,
        check: RangeCheck<'_>,
        now_ms: u64,
    ) -> Option<Version> {
        let RangeCheck { table, query, newest } = check;
        let Some(table) = self.tables[table as usize] else {
            return (query.skip == 0).then_some(self.table_map.dropped);
        };
        let (tree, count) =
            (tree.filter(|_| table.index().is_some_and(Index::is_complete))?, query.skip);
        let found = tree.read(
            &Query { skip: count.saturating_add(1), limit: 0, ..query },
            Unsound { expired_by_ms: now_ms, newer_than: newest },
            self.accesses.write_count() == 0,
        );
        (found.unsound.is_empty() && found.skipped == count).then_some(found.highest)
    }

    /// What the latched writes would add to the tenant's size by their places in the indexes.
    pub(super) fn index_bytes(&self, indexes: &Indexes<'_>) -> i64 {
        let growths = self.targets.iter().filter(|target| target.is_changed).map(|target| {
            let entry = &self.accesses.entries()[target.entry];
            let was = self.latches[target.latch].found_at(target.place).record().is_some();
            let growth = i64::from(entry.update().record().is_some()) - i64::from(was);
            if indexes.tree(entry.table).is_some() { growth } else { 0 }
        });
        growths.sum::<i64>() * INDEX_BYTES
    }

    /// Makes the writes visible in their indexes, and lets those go. The buckets are still latched.
    pub(super) fn install_in_indexes(
        &self,
        indexes: &mut Indexes<'_>,
        version: Version,
        charged_bytes: i64,
    ) {
        indexes
            .written
            .iter_mut()
            .for_each(|(_, it)| it.has_unversioned |= version <= it.highest());
        let mut growth = 0;
        for target in self.targets.iter().filter(|target| target.is_changed) {
            let entry = &self.accesses.entries()[target.entry];
            let Some((_, tree)) = indexes.written.iter_mut().find(|it| it.0 == entry.table) else {
                continue;
            };
            let record = entry.update().record();
            record.inspect(|record| record.stamp(version));
            // SAFETY: the record goes into its bucket next, and whoever takes it out sets its key again.
            growth += unsafe { tree.set(self.accesses.key(entry), record, version) };
        }
        indexes.written.clear();
        // An index that is being built may have lacked some of the old records.
        self.store.quota.insist(growth * INDEX_BYTES - charged_bytes);
    }
}
