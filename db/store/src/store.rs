//! The parts of a store, and what all of its operations need of them.

use std::sync::Arc;

use splinter_log::entry::TenantId;
use splinter_txn::{AccessSet, KeyHasher};
use splinter_wire::Failure;

use crate::arrival::ArrivingKeys;
use crate::bucket::Found;
use crate::cold::Cold;
use crate::quota::Quota;
use crate::reservations::{Intent, KeyId, Reservations, Ticket, Written};
use crate::sweeps::Sweeps;
use crate::sync::atomic::AtomicU64;
use crate::sync::epoch::Guard;
use crate::sync::{Backoff, Mutex};
use crate::table::Table;
use crate::tables::{TABLE_BYTES, TableMap, Tables};
use crate::walk::Walk;
use crate::watches::Watches;

/// One tenant's records.
pub struct Store {
    /// Whose they are.
    pub tenant: TenantId,
    /// How much memory the tenant holds, and may.
    pub quota: Quota,
    /// What has yet to come, while the tenant is moving here.
    pub arrival: ArrivingKeys,
    /// What it needs to keep values on the disk.
    pub cold: Cold,
    pub(crate) hasher: KeyHasher,
    pub(crate) tables: Tables,
    pub(crate) reservations: Arc<Reservations>,
    pub(crate) watches: Arc<Watches>,
    pub(crate) sweeps: Sweeps,
    pub(crate) view: AtomicU64,
    /// What requests are told while the store is fenced.
    pub(crate) fence_message: Mutex<String>,
    pub(crate) floor: AtomicU64,
}

impl Store {
    /// An empty store, which counts against the server's `memory` too.
    pub fn new(tenant: TenantId, hasher: KeyHasher, memory: Arc<Quota>) -> Self {
        Self {
            tenant,
            quota: Quota::within(memory),
            arrival: ArrivingKeys::default(),
            cold: Cold::default(),
            hasher,
            tables: Tables::new(),
            reservations: Arc::default(),
            watches: Arc::default(),
            sweeps: Sweeps::new(),
            view: AtomicU64::new(1),
            fence_message: Mutex::default(),
            floor: AtomicU64::new(0),
        }
    }

    /// The table of this name, if it has one.
    #[inline]
    pub fn table<'g>(&'g self, name: &[u8], guard: &'g Guard) -> Option<&'g Table> {
        self.tables.current(guard).get(name).map(|(_, table)| table)
    }

    /// Every table, with its name.
    pub fn tables<'g>(&'g self, guard: &'g Guard) -> impl Iterator<Item = (&'g [u8], &'g Table)> {
        self.tables.current(guard).by_name.iter().map(|(name, table)| (&**name, &**table))
    }

    /// A number that changes, while the guard lasts, whenever a table is added or dropped.
    #[inline]
    pub fn tables_stamp(&self, guard: &Guard) -> usize {
        std::ptr::from_ref(self.tables.current(guard)).addr()
    }

    /// Begins a walk over the tables that it has now.
    pub fn walk(&self, guard: &Guard) -> Walk {
        Walk::new(self.tables.current(guard), &[])
    }

    /// Adds a table that is missing, if the tenant's limits allow.
    #[cold]
    pub(crate) fn add_table(&self, name: &[u8], guard: &Guard) -> Result<(), Failure> {
        self.tables.add_if(name, guard, |map| {
            Tables::check_room(map)?;
            self.quota.charge(TABLE_BYTES as i64)
        })?;
        // It stays empty if its first commit fails.
        self.sweeps.note_due(0);
        Ok(())
    }

    /// A table, added whatever the limits if it is missing, for what was accepted before.
    pub(crate) fn insist_on_table<'g>(&'g self, name: &[u8], guard: &'g Guard) -> &'g Table {
        self.table(name, guard).unwrap_or_else(|| {
            let added = self.tables.add_if(name, guard, |_| {
                self.quota.insist(TABLE_BYTES as i64);
                Ok(())
            });
            self.sweeps.note_due(0);
            added.expect("nothing refuses it")
        })
    }

    /// Looks a key up, waiting out any latch, and any change to the shape of its table.
    pub(crate) fn find<'g>(
        &'g self,
        table: &[u8],
        hash: u64,
        key: &[u8],
        guard: &'g Guard,
    ) -> Found<'g> {
        let backoff = Backoff::new();
        loop {
            let TableMap { by_name, dropped, .. } = self.tables.current(guard);
            let Some(table) = by_name.get(table) else { return Found::Absent(*dropped) };
            match table.bucket(hash, guard).look(hash, key) {
                Ok(found) => return found,
                Err(_) => backoff.snooze(),
            }
        }
    }

    pub(crate) fn key_id(&self, table: &[u8], key_hash: u64) -> KeyId {
        KeyId(key_hash ^ self.table_id(table).0.rotate_left(32))
    }

    /// What is reserved for ranges of a table.
    pub(crate) fn table_id(&self, table: &[u8]) -> KeyId {
        KeyId(self.hasher.hash(table))
    }

    pub(crate) fn written<'a>(&self, table: &[u8], key: &'a [u8], hash: u64) -> Written<'a> {
        Written { id: self.key_id(table, hash), table: self.table_id(table), key }
    }

    /// A place in the queues for reservations, for work that arrived at `arrived_ns`.
    pub fn ticket(&self, arrived_ns: u64, intent: Intent) -> Ticket {
        self.reservations.ticket(arrived_ns, intent)
    }

    /// Queues a ticket at the keys of an attempt that has lost, which the next is likely to use.
    pub fn queue_for(&self, accesses: &AccessSet, ticket: &Ticket) {
        ticket.queue_at(accesses.entries().iter().map(|entry| {
            let (table, is_range) = (accesses.table_name(entry.table), entry.is_range());
            let writes = entry.is_written() || (is_range && accesses.write_count() > 0);
            let id = if is_range { self.table_id(table) } else { self.key_id(table, entry.hash) };
            (id, if writes { Intent::Write } else { Intent::Read })
        }));
    }

    /// Whether a ticket is for this store.
    pub fn issued(&self, ticket: &Ticket) -> bool {
        Arc::ptr_eq(&self.reservations, &ticket.reservations)
    }
}
