//! Dropping a table. It leaves the store at one instant, and sweeps then free its records.

use splinter_log::entry::Dropped;
use splinter_txn::Record;
use splinter_wire::{ErrorKind, Failure, Version};

use crate::cold::Residence;
use crate::commit::{Committed, Refusal, footprint};
use crate::context::{CommitLog, Context};
use crate::store::Store;
use crate::sync::epoch::{self, Guard};
use crate::table::{Segment, Table};

impl Store {
    /// Drops a table, unless it is missing or, without `force`, has records.
    ///
    /// `highest` must give a version that is no lower than that of any entry which a log has taken.
    pub fn drop_table(
        &self,
        name: &[u8],
        force: bool,
        highest: impl FnOnce() -> Version,
        context: &mut Context<impl CommitLog>,
        guard: &Guard,
    ) -> Result<Committed, Refusal> {
        if self.is_arriving() {
            return Err(Refusal::NotYet(self.arrival.not_yet()));
        }
        let change = self.tables.change(guard);
        let refuse = |kind, what: &str| {
            let message = format!("the table {:?} {what}", String::from_utf8_lossy(name));
            Err(Refusal::Failed(Failure::new(kind, message), change.map.dropped))
        };
        let Some((_, table)) = change.map.get(name) else {
            return refuse(ErrorKind::NotFound, "does not exist");
        };
        // No commit is logged from here on, so the entry comes after every write to the table.
        change.freeze();
        let logged = if !force && table.has_records(guard) {
            refuse(ErrorKind::NeedsForce, "has records; use --force to destroy them")
        } else {
            let entry = Dropped { tenant: self.tenant, table: name };
            let logged =
                context.log.append_if(highest().max(self.floor()), &entry, || self.is_open());
            let committed = |version| Committed {
                version,
                removed: table.len(guard) as u64,
                has_written: true,
            };
            logged.map(committed).map_err(|unlogged| self.refusal(unlogged, Version(0)))
        };
        match &logged {
            // Calls that have reserved its keys do not validate them.
            Ok(it) => self.reservations.overrule_all(|| change.unlist(name, it.version)),
            Err(_) => change.thaw(),
        }
        self.sweeps.note_due(0);
        self.watches.note_drop(self.table_id(name));
        logged
    }

    /// Drops a table, as a primary says, and leaves its records to the sweeps.
    pub fn follow_drop(&self, name: &[u8], version: Version) {
        let guard = &epoch::pin();
        let change = self.tables.change(guard);
        if change.map.get(name).is_some() {
            change.unlist(name, version);
            self.sweeps.note_due(0);
        }
    }

    /// Whether one of its tables has been dropped. A drop that has been logged is waited for.
    pub fn has_dropped(&self, table: &Table, guard: &Guard) -> bool {
        let _change = self.tables.change(guard);
        table.dropped_at().is_some()
    }

    /// Drops a table, as the files say, and frees its records at once. Nobody else uses the store.
    pub fn load_drop(&self, name: &[u8], version: Version) {
        let guard = &epoch::pin();
        let Some(table) = self.table(name, guard) else { return };
        self.tables.change(guard).unlist(name, version);
        for segment in table.segments(guard) {
            self.empty_segment(table, segment, version, &mut Vec::new());
        }
        table.shrink_fully(&self.hasher, guard);
        self.tables.remove_if_empty(table, &self.quota, guard);
    }

    /// Deletes the records of a dropped table's segment, and returns how many.
    pub(crate) fn empty_segment(
        &self,
        table: &Table,
        segment: &Segment,
        version: Version,
        retired: &mut Vec<Record>,
    ) -> u64 {
        let (before, mut growth_bytes) = (retired.len(), 0);
        let mut residence = Residence::default();
        segment.warm();
        for mut latch in segment.buckets().iter().filter_map(|bucket| bucket.latch()) {
            for record in latch.bucket().records() {
                // SAFETY: the bucket is latched, and loses the record next.
                growth_bytes += unsafe { table.set_in_index(record.key(), None, version) };
                growth_bytes -= footprint(Some(record));
                residence.replace(Some(record), None);
                retired.extend(latch.delete(self.hasher.hash(record.key()), record.key(), version));
                segment.count_removal();
            }
        }
        self.quota.insist(growth_bytes);
        self.quota.shift(residence);
        (retired.len() - before) as u64
    }
}
