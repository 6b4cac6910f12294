//! The index of an ordered table: its tree, the one latch over that, and how it is built.
//!
//! Every insert changes the count at the root, so finer latches would not let writers run together.
//! A writer takes the latch after those of its buckets, and holds it from before its validation until
//! it has installed. A reader takes only this latch. So no reader or validator can miss an insert
//! that has been decided, and no placeholder is needed.

use event_listener::Event;
use splinter_log::entry::Ordered;
use splinter_txn::RecordRef;
use splinter_wire::{Failure, Version};

use crate::commit::Refusal;
use crate::context::{CommitLog, Context};
use crate::not_yet::NotYet;
use crate::store::Store;
use crate::sync::atomic::AtomicBool;
use crate::sync::atomic::Ordering::SeqCst;
use crate::sync::epoch::{self, Guard};
use crate::sync::{Mutex, RwLock};
use crate::table::Table;
use crate::tables::{TABLE_BYTES, Tables, check_table_name};
use crate::tree::Tree;

/// What a record of an ordered table counts against the quota for its share of the tree.
pub(crate) const INDEX_BYTES: i64 = 16;

pub(crate) struct Index {
    /// It has a record only while the table has, and the key's bucket is latched when either changes.
    pub(crate) tree: RwLock<Tree>,
    /// The hash from which the tree may lack records that are older than itself.
    unindexed: Mutex<Option<u64>>,
    is_complete: AtomicBool,
    /// It has become complete, or its table has been dropped.
    pub(crate) settled: Event,
}

impl Index {
    /// The index of a table that has had no records or, if `has_had_records`, one that is yet to be built.
    pub(crate) fn new(floor: Version, has_had_records: bool) -> Self {
        Self {
            tree: RwLock::new(Tree::new(floor)),
            unindexed: Mutex::new(has_had_records.then_some(0)),
            is_complete: AtomicBool::new(!has_had_records),
            settled: Event::new(),
        }
    }

    #[inline]
    pub(crate) fn is_complete(&self) -> bool {
        self.is_complete.load(SeqCst)
    }
}

impl Table {
    /// Whether it keeps its keys in order, or is about to.
    pub fn is_ordered(&self) -> bool {
        self.index().is_some()
    }

    /// How many of its records are in its index, while that is being built.
    pub fn indexed_len(&self) -> Option<u64> {
        self.index().filter(|index| !index.is_complete()).map(|index| index.tree.read().len())
    }

    /// Gives a key a record, or none, in the index if there is one. Returns what that adds to the
    /// tenant's size.
    ///
    /// # Safety
    ///
    /// The key's bucket is latched, and holds the same by the time it is released.
    #[inline]
    pub(crate) unsafe fn set_in_index(
        &self,
        key: &[u8],
        record: Option<RecordRef<'_>>,
        version: Version,
    ) -> i64 {
        // SAFETY: whoever takes the record out of its bucket sets its key again.
        let set = |index: &Index| unsafe { index.tree.write().set(key, record, version) };
        self.index().map_or(0, set) * INDEX_BYTES
    }

    /// Passes if its index has all its records, or never will.
    pub(crate) fn await_index(&self, index: &Index) -> Result<(), NotYet> {
        let is_settled = || index.is_complete() || self.dropped_at().is_some();
        if is_settled() {
            return Ok(());
        }
        let listener = index.settled.listen();
        if is_settled() { Ok(()) } else { Err(NotYet::Until(listener)) }
    }
}

impl Store {
    /// Makes a table ordered, and adds it if it is missing. It is worth asking again until all its
    /// records are indexed, and then this returns the version as of which that is so.
    pub fn order_table(
        &self,
        name: &[u8],
        context: &mut Context<impl CommitLog>,
        guard: &Guard,
    ) -> Result<Version, Refusal> {
        loop {
            let table = self.begin_order(name, context, guard)?;
            let index = table.index().expect("it has just been given one");
            // A small table need not wait for the sweeper.
            self.extend_index(table, guard);
            table.await_index(index).map_err(Refusal::NotYet)?;
            if table.dropped_at().is_none() {
                return Ok(index.tree.read().highest());
            }
        }
    }

    /// Logs that a table is ordered, and gives it an index, unless it has one.
    #[cold]
    pub(crate) fn begin_order<'g>(
        &'g self,
        name: &[u8],
        context: &mut Context<impl CommitLog>,
        guard: &'g Guard,
    ) -> Result<&'g Table, Refusal> {
        let failed = |failure: Failure| Refusal::Failed(failure, Version(0));
        check_table_name(name).map_err(failed)?;
        // A snapshot reads the kinds under this lock, so it has any that an older log has.
        let change = self.tables.change(guard);
        let bytes = match change.map.get(name) {
            Some((_, table)) if table.is_ordered() => return Ok(table),
            _ if self.is_arriving() => return Err(Refusal::NotYet(self.arrival.not_yet())),
            Some((_, table)) => table.len(guard) as i64 * INDEX_BYTES,
            None => Tables::check_room(change.map).map(|()| TABLE_BYTES as i64).map_err(failed)?,
        };
        self.quota.check(bytes).map_err(failed)?;
        let (entry, seen) =
            (Ordered { tenant: self.tenant, table: name }, change.map.dropped.max(self.floor()));
        let logged = context.log.append_if(seen, &entry, || self.is_open());
        let table = change.order(name, logged.map_err(|it| self.refusal(it, seen))?, &self.quota);
        self.sweeps.note_due(0);
        Ok(table)
    }

    /// Makes a table ordered that the files, or another server, say is so. Nobody else uses the store.
    pub fn load_order(&self, name: &[u8]) {
        let guard = &epoch::pin();
        let table = self.tables.change(guard).order(name, Version(0), &self.quota);
        while self.extend_index(table, guard) {}
    }

    /// Makes a table ordered, as a primary says, and leaves its index to the sweeper.
    pub fn follow_order(&self, name: &[u8], version: Version) {
        let guard = &epoch::pin();
        self.tables.change(guard).order(name, version, &self.quota);
        self.sweeps.note_due(0);
    }

    /// The names of its ordered tables, in order.
    pub fn ordered_tables(&self) -> Vec<Vec<u8>> {
        let guard = &epoch::pin();
        let tables = self.tables.change(guard).map.by_name.iter();
        let mut names: Vec<_> =
            tables.filter(|it| it.1.is_ordered()).map(|it| it.0.to_vec()).collect();
        names.sort_unstable();
        names
    }

    /// Indexes one more segment of a table whose index is being built, and tells whether there was any.
    pub(crate) fn extend_any_index(&self, guard: &Guard) -> bool {
        let map = self.tables.current(guard);
        let is_unbuilt = |(_, table): &(_, &std::sync::Arc<Table>)| {
            table.index().is_some_and(|index| !index.is_complete())
        };
        let unbuilt = map.by_name.iter().filter(is_unbuilt).min_by_key(|(name, _)| *name);
        unbuilt.inspect(|(_, table)| _ = self.extend_index(table, guard)).is_some()
    }

    /// Indexes one more segment of a table, and tells whether others are left.
    fn extend_index(&self, table: &Table, guard: &Guard) -> bool {
        let Some(index) = table.index().filter(|index| !index.is_complete()) else { return false };
        // Once the change that gave it the index is over, no writer can get through that is unaware of it.
        drop(self.tables.change(guard));
        let mut unindexed = index.unindexed.lock();
        let Some(hash) = *unindexed else { return false };
        let segment = table.segment(hash, guard);
        segment.warm();
        for bucket in segment.buckets() {
            let Some(_latch) = bucket.latch() else { return true };
            let mut tree = index.tree.write();
            tree.raise_floor(bucket.deleted());
            for record in bucket.records() {
                // SAFETY: the record is in its bucket, which is latched.
                let added = unsafe { tree.set(record.key(), Some(record), record.version()) };
                self.quota.insist(added * INDEX_BYTES);
            }
        }
        *unindexed = segment.end(hash);
        if unindexed.is_none() {
            index.is_complete.store(true, SeqCst);
            index.settled.notify(usize::MAX);
        }
        unindexed.is_some()
    }
}
