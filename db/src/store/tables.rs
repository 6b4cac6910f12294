//! A store's tables by name. One appears at its first put, and is dropped some time after it has
//! become empty.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use crossbeam_epoch::{Guard, Owned};
use hashbrown::HashMap;
use splinter_txn::TABLE_NAME_BYTES_MAX;
use splinter_wire::{ErrorKind, Failure, Version};

use super::{Store, Table};

/// Adding a table copies the map of them, which this keeps cheap.
const TABLES_MAX: usize = 1024;

/// What a table counts against the quota beside its records.
pub(super) const TABLE_BYTES: u64 = 1024;

/// It never changes once it is shared.
#[derive(Clone, Default)]
pub(super) struct Tables {
    pub(super) by_name: HashMap<Box<[u8]>, Arc<Table>>,
    /// The highest version deleted from any table that has been dropped. A key of a missing table
    /// is absent as of this version, so one that came and went with its table is noticed.
    pub(super) dropped: Version,
}

impl Store {
    #[inline]
    pub(super) fn table_map<'g>(&'g self, guard: &'g Guard) -> &'g Tables {
        // SAFETY: it is never null, and a map that is replaced outlives the guard.
        unsafe { self.tables.load(SeqCst, guard).deref() }
    }

    #[inline]
    pub(crate) fn table<'g>(&'g self, name: &[u8], guard: &'g Guard) -> Option<&'g Table> {
        self.table_map(guard).by_name.get(name).map(Arc::as_ref)
    }

    pub(crate) fn tables<'g>(
        &'g self,
        guard: &'g Guard,
    ) -> impl Iterator<Item = (&'g [u8], &'g Table)> {
        self.table_map(guard).by_name.iter().map(|(name, table)| (&**name, &**table))
    }

    #[cold]
    pub(super) fn add_table(&self, name: &[u8], guard: &Guard) -> Result<(), Failure> {
        let charge = |tables| {
            if tables >= TABLES_MAX {
                let message = format!("a tenant can have at most {TABLES_MAX} tables with records");
                return Err(Failure::new(ErrorKind::Limit, message));
            }
            self.quota.charge(TABLE_BYTES as i64)
        };
        self.add_table_if(name, guard, charge).map(drop)
    }

    /// A table, added whatever the limits if it is missing, for what was accepted before.
    pub(super) fn insist_on_table<'g>(&'g self, name: &[u8], guard: &'g Guard) -> &'g Table {
        self.table(name, guard).unwrap_or_else(|| {
            let charge = |_| {
                self.quota.insist(TABLE_BYTES as i64);
                Ok(())
            };
            self.add_table_if(name, guard, charge).expect("nothing refuses it")
        })
    }

    /// Adds a table that is missing, if `charge` passes on the number that there are.
    fn add_table_if<'g>(
        &'g self,
        name: &[u8],
        guard: &'g Guard,
        charge: impl FnOnce(usize) -> Result<(), Failure>,
    ) -> Result<&'g Table, Failure> {
        let _changing = self.changing_tables.lock();
        let current = self.table_map(guard);
        if !current.by_name.contains_key(name) {
            charge(current.by_name.len())?;
            let mut tables = current.clone();
            tables.by_name.insert(name.into(), Arc::new(Table::new(current.dropped)));
            self.replace_tables(tables, guard);
            // It stays empty if its first commit fails.
            self.sweeps.note_due(0);
        }
        Ok(self.table(name, guard).expect("the lock keeps it there"))
    }

    /// Drops a table if it is empty and has shrunk to its least size. Tells whether it did.
    pub(super) fn drop_if_empty(&self, name: &[u8], guard: &Guard) -> bool {
        let _changing = self.changing_tables.lock();
        self.table(name, guard).is_some_and(|table| {
            table.close_if_empty(guard, |deleted| {
                let mut tables = self.table_map(guard).clone();
                tables.by_name.remove(name);
                tables.dropped = tables.dropped.max(deleted);
                self.replace_tables(tables, guard);
                self.quota.refund(TABLE_BYTES as i64);
            })
        })
    }

    /// The caller holds `changing_tables`.
    fn replace_tables(&self, tables: Tables, guard: &Guard) {
        let replaced = self.tables.swap(Owned::new(tables), SeqCst, guard);
        // SAFETY: it can no longer be reached.
        unsafe { guard.defer_destroy(replaced) };
        // It keeps its tables alive, so any thread must be able to free it.
        guard.flush();
    }
}

/// Refuses a name that no table can have.
#[inline]
pub(crate) fn check_table_name(name: &[u8]) -> Result<(), Failure> {
    if (1..=TABLE_NAME_BYTES_MAX).contains(&name.len()) {
        return Ok(());
    }
    let message = format!("a table's name must have 1 to {TABLE_NAME_BYTES_MAX} bytes");
    Err(Failure::new(ErrorKind::Invalid, message))
}
