//! A store's tables by name. One appears at its first put. An unordered one is removed some time
//! after it has become empty, and an ordered one lasts until it is dropped.

use std::sync::Arc;

use hashbrown::HashMap;
use splinter_txn::{TABLE_NAME_BYTES_MAX, same};
use splinter_wire::{ErrorKind, Failure, Version};

use crate::image::Image;
use crate::index::Index;
use crate::quota::Quota;
use crate::sync::atomic::Ordering::{Acquire, SeqCst};
use crate::sync::epoch::{self, Atomic, Guard, Owned};
use crate::sync::{Mutex, MutexGuard};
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
    /// The dropped tables whose records are yet to be freed.
    pub(crate) dropping: Vec<Arc<Table>>,
    /// A table is about to be dropped, and commits must wait for that change to end.
    pub(crate) is_frozen: bool,
    /// The images that are being read, which commits must tell of the records that they displace.
    pub(crate) images: Vec<Arc<Image>>,
    /// Values may be on the disk, so commits must wait for memory and count where records are.
    pub(crate) spills: bool,
    /// None of that is so, and no table is ordered.
    pub(crate) is_plain: bool,
}

impl TableMap {
    /// The table of this name, with that name.
    #[inline(always)]
    pub(crate) fn get(&self, name: &[u8]) -> Option<(&[u8], &Table)> {
        if self.by_name.len() > UNHASHED_MAX {
            return self.by_name.get_key_value(name).map(|(name, table)| (&**name, &**table));
        }
        // `find` would not be inlined.
        for (known, table) in &self.by_name {
            if same(known, name) {
                return Some((known, table));
            }
        }
        None
    }
}

pub(crate) struct Tables {
    /// Replaced whole when a table is added, ordered or dropped.
    current: Atomic<TableMap>,
    changing: Mutex<()>,
}

impl Tables {
    pub(crate) fn new() -> Self {
        Self {
            current: Atomic::new(TableMap { is_plain: true, ..TableMap::default() }),
            changing: Mutex::new(()),
        }
    }

    #[inline]
    pub(crate) fn current<'g>(&'g self, guard: &'g Guard) -> &'g TableMap {
        // SAFETY: it is never null, and a map that is replaced outlives the guard.
        unsafe { self.current.load(SeqCst, guard).deref() }
    }

    /// Passes if a tenant with these tables can have another.
    pub(crate) fn check_room(map: &TableMap) -> Result<(), Failure> {
        if map.by_name.len() + map.dropping.len() < TABLES_MAX {
            return Ok(());
        }
        let message = format!(
            "a tenant can have at most {TABLES_MAX} tables that are ordered or have records"
        );
        Err(Failure::new(ErrorKind::Limit, message))
    }

    /// Waits for any change to end, and keeps others from beginning.
    pub(crate) fn change<'g>(&'g self, guard: &'g Guard) -> Change<'g> {
        let _changing = self.changing.lock();
        Change { map: self.current(guard), tables: self, guard, _changing }
    }

    /// Adds a table that is missing, if `charge` passes on those that there are.
    pub(crate) fn add_if<'g>(
        &'g self,
        name: &[u8],
        guard: &'g Guard,
        charge: impl FnOnce(&TableMap) -> Result<(), Failure>,
    ) -> Result<&'g Table, Failure> {
        let change = self.change(guard);
        if !change.map.by_name.contains_key(name) {
            charge(change.map)?;
            change
                .publish(|map| _ = map.by_name.insert(name.into(), Table::new(map.dropped).into()));
        }
        Ok(&self.current(guard).by_name[name])
    }

    /// Removes a table that is unordered or dropped, if it is empty and has shrunk to its least size.
    /// Tells whether it did.
    pub(crate) fn remove_if_empty(&self, table: &Table, quota: &Quota, guard: &Guard) -> bool {
        let (change, is_other) =
            (self.change(guard), |it: &Arc<Table>| !std::ptr::eq(&**it, table));
        let lasts = table.is_ordered() && table.dropped_at().is_none();
        !lasts
            && !table.is_closed()
            && table.close_if_empty(guard, |deleted| {
                change.publish(|map| {
                    map.by_name.retain(|_, it| is_other(it));
                    map.dropping.retain(is_other);
                    map.dropped = map.dropped.max(deleted);
                });
                quota.refund(TABLE_BYTES as i64);
            })
    }
}

/// The sole right to change a store's tables.
pub(crate) struct Change<'g> {
    /// The tables as they were when it began. Each step below starts again from these.
    pub(crate) map: &'g TableMap,
    tables: &'g Tables,
    guard: &'g Guard,
    _changing: MutexGuard<'g, ()>,
}

impl<'g> Change<'g> {
    /// Makes a table ordered as of this version, and adds it if it is missing.
    pub(crate) fn order(&self, name: &[u8], version: Version, quota: &Quota) -> &'g Table {
        // The index is there before the next map is, and no commit may go past it meanwhile.
        self.freeze();
        self.publish(|map| {
            let is_old = map.by_name.contains_key(name);
            quota.insist(if is_old { 0 } else { TABLE_BYTES as i64 });
            let table =
                map.by_name.entry(name.into()).or_insert_with(|| Table::new(map.dropped).into());
            table.add_index(|| Index::new(version.max(map.dropped), is_old));
        });
        &self.tables.current(self.guard).by_name[name]
    }

    /// Keeps commits from being logged, until the next step.
    pub(crate) fn freeze(&self) {
        self.publish(|map| map.is_frozen = true);
    }

    pub(crate) fn thaw(&self) {
        self.publish(|_| ());
    }

    /// Drops a table, with its records, at this version.
    pub(crate) fn unlist(&self, name: &[u8], version: Version) {
        self.publish(|map| {
            map.dropping.extend(map.by_name.remove(name).inspect(|it| it.mark_dropped(version)));
            map.dropped = map.dropped.max(version);
        });
    }

    pub(crate) fn publish(&self, change: impl FnOnce(&mut TableMap)) {
        let mut map = self.map.clone();
        change(&mut map);
        let has_order = map.by_name.values().any(|table| table.is_ordered());
        map.is_plain = !has_order
            && !map.is_frozen
            && !map.spills
            && map.dropping.is_empty()
            && map.images.is_empty();
        let replaced = self.tables.current.swap(Owned::new(map), SeqCst, self.guard);
        // SAFETY: it can no longer be reached.
        unsafe { self.guard.defer_destroy(replaced) };
        // It keeps its tables alive, so any thread must be able to free it.
        self.guard.flush();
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
