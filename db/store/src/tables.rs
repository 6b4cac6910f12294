//! A store's tables by name. One appears at its first put, and is dropped some time after it has
//! become empty.

use std::sync::Arc;

use hashbrown::HashMap;
use splinter_txn::{TABLE_NAME_BYTES_MAX, same};
use splinter_wire::{ErrorKind, Failure, Version};

use crate::quota::Quota;
use crate::sync::Mutex;
use crate::sync::atomic::Ordering::{Acquire, SeqCst};
use crate::sync::epoch::{self, Atomic, Guard, Owned};
use crate::table::Table;

/// Adding a table copies the map of them, which this keeps cheap.
const TABLES_MAX: usize = 1024;

/// Among this many tables, comparing names is quicker than hashing one.
const UNHASHED_MAX: usize = 3;

/// What a table counts against the quota beside its records.
pub(crate) const TABLE_BYTES: u64 = 1024;

/// The tables at one instant. It never changes once it is shared.
#[derive(Clone, Default)]
pub(crate) struct TableMap {
    pub(crate) by_name: HashMap<Box<[u8]>, Arc<Table>>,
    /// The highest version deleted from any table that has been dropped. A key of a missing table
    /// is absent as of this version, so one that came and went with its table is noticed.
    pub(crate) dropped: Version,
}

impl TableMap {
    /// The table of this name, with that name.
    #[inline(always)]
    pub(crate) fn get(&self, name: &[u8]) -> Option<(&[u8], &Table)> {
        let found = match self.by_name.len() <= UNHASHED_MAX {
            true => self.by_name.iter().find(|(known, _)| same(known, name)),
            false => self.by_name.get_key_value(name),
        };
        found.map(|(name, table)| (&**name, &**table))
    }
}

pub(crate) struct Tables {
    /// Replaced whole when a table is added or dropped.
    current: Atomic<TableMap>,
    changing: Mutex<()>,
}

impl Tables {
    pub(crate) fn new() -> Self {
        Self { current: Atomic::new(TableMap::default()), changing: Mutex::new(()) }
    }

    #[inline]
    pub(crate) fn current<'g>(&'g self, guard: &'g Guard) -> &'g TableMap {
        // SAFETY: it is never null, and a map that is replaced outlives the guard.
        unsafe { self.current.load(SeqCst, guard).deref() }
    }

    /// Passes if a tenant with this many tables can have another.
    pub(crate) fn check_room(count: usize) -> Result<(), Failure> {
        if count < TABLES_MAX {
            return Ok(());
        }
        let message = format!("a tenant can have at most {TABLES_MAX} tables with records");
        Err(Failure::new(ErrorKind::Limit, message))
    }

    /// Adds a table that is missing, if `charge` passes on the number that there are.
    pub(crate) fn add_if<'g>(
        &'g self,
        name: &[u8],
        guard: &'g Guard,
        charge: impl FnOnce(usize) -> Result<(), Failure>,
    ) -> Result<&'g Table, Failure> {
        let _changing = self.changing.lock();
        let current = self.current(guard);
        if !current.by_name.contains_key(name) {
            charge(current.by_name.len())?;
            let mut map = current.clone();
            map.by_name.insert(name.into(), Arc::new(Table::new(current.dropped)));
            self.replace(map, guard);
        }
        Ok(&self.current(guard).by_name[name])
    }

    /// Drops a table if it is empty and has shrunk to its least size. Tells whether it did.
    pub(crate) fn drop_if_empty(&self, name: &[u8], quota: &Quota, guard: &Guard) -> bool {
        let _changing = self.changing.lock();
        self.current(guard).by_name.get(name).is_some_and(|table| {
            table.close_if_empty(guard, |deleted| {
                let mut map = self.current(guard).clone();
                map.by_name.remove(name);
                map.dropped = map.dropped.max(deleted);
                self.replace(map, guard);
                quota.refund(TABLE_BYTES as i64);
            })
        })
    }

    /// The caller holds `changing`.
    fn replace(&self, map: TableMap, guard: &Guard) {
        let replaced = self.current.swap(Owned::new(map), SeqCst, guard);
        // SAFETY: it can no longer be reached.
        unsafe { guard.defer_destroy(replaced) };
        // It keeps its tables alive, so any thread must be able to free it.
        guard.flush();
    }
}

impl Drop for Tables {
    fn drop(&mut self) {
        // SAFETY: nobody else can reach them.
        drop(unsafe { self.current.load(Acquire, epoch::unprotected()).into_owned() });
    }
}

/// Refuses a name that no table can have.
#[inline]
pub fn check_table_name(name: &[u8]) -> Result<(), Failure> {
    if (1..=TABLE_NAME_BYTES_MAX).contains(&name.len()) {
        return Ok(());
    }
    let message = format!("a table's name must have 1 to {TABLE_NAME_BYTES_MAX} bytes");
    Err(Failure::new(ErrorKind::Invalid, message))
}
