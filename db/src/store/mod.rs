//! One tenant's tables, which all workers read and write at once.
//!
//! Records are reclaimed by epochs. A worker pins one for a step, and a call that outlasts the
//! step takes a count on each record that it has read, so it holds back nothing else.

mod arrival;
mod bucket;
mod buckets;
mod commit;
mod departure;
mod expiry;
mod load;
mod quota;
mod reservations;
mod scan;
mod table;
#[cfg(test)]
mod tests;
mod walk;

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};

use crossbeam_epoch::{Atomic, Guard, Owned};
use hashbrown::HashMap;
use parking_lot::Mutex;
use splinter_sandbox::{
    KeyHasher, Observed, Record, RecordRef, TABLE_NAME_BYTES_MAX, prefetch, same,
};
use splinter_storage::entry::TenantId;
use splinter_wire::{ErrorKind, Failure, Version};

use self::arrival::Arrival;
pub(crate) use self::arrival::Place;
pub(crate) use self::bucket::Found;
use self::bucket::{Bucket, Slot};
pub(crate) use self::commit::{Committed, Refusal, Voucher, highest_read};
use self::expiry::Expiries;
pub(crate) use self::quota::Quota;
use self::reservations::Reservations;
pub(crate) use self::reservations::{Ticket, Turn};
pub(crate) use self::table::Table;
pub(crate) use self::walk::Walk;
use crate::durable::Log;

/// Adding a table copies the map of them, which this keeps cheap.
const TABLES_MAX: usize = 1024;

/// What an empty table counts against the quota.
const TABLE_BYTES: u64 = 1024;

type Tables = HashMap<Box<[u8]>, Arc<Table>>;

/// The answer cannot be given now. The work that asked is parked, and asks again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct NotYet;

/// What one thread needs to use any store.
pub(crate) struct Context {
    /// The time by which records expire, in milliseconds since the Unix epoch.
    pub(crate) now_ms: u64,
    pub(crate) log: Log,
    /// Records that have left their tables, and that other threads may still be reading.
    retired: Vec<Record>,
    /// Each batch of them that has not been freed holds a count of this.
    unfreed: Arc<()>,
}

impl Context {
    pub(crate) fn new(log: Log) -> Self {
        Self { now_ms: 0, log, retired: Vec::new(), unfreed: Arc::default() }
    }

    /// Has the retired records freed once no thread can see them.
    pub(crate) fn reclaim(&mut self) {
        if !self.retired.is_empty() {
            let (guard, batch) =
                (crossbeam_epoch::pin(), (std::mem::take(&mut self.retired), self.unfreed.clone()));
            guard.defer(move || drop(batch));
            guard.flush();
        }
    }

    /// Epochs advance only when someone asks, so an idle thread must until this is false.
    pub(crate) fn has_garbage(&self) -> bool {
        Arc::strong_count(&self.unfreed) > 1
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        self.reclaim();
    }
}

/// A lookup that has begun. It has three stages, so that a batch of them miss the cache together.
#[derive(Clone, Copy)]
pub(crate) struct Probe<'g> {
    hash: u64,
    place: Option<(&'g Table, &'g Bucket)>,
    slot: Option<Slot<'g>>,
}

impl<'g> Probe<'g> {
    /// Starts to load the bucket.
    #[inline(always)]
    pub(crate) fn begin(table: Option<&'g Table>, hash: u64, guard: &'g Guard) -> Self {
        let place = table.map(|table| (table, table.bucket(hash, guard)));
        Self { hash, place: place.inspect(|(_, bucket)| prefetch(*bucket)), slot: None }
    }

    /// Starts to load the first `lines` cache lines of the record.
    #[inline(always)]
    pub(crate) fn advance(&mut self, lines: usize) {
        self.slot = self.place.and_then(|(_, bucket)| bucket.likely_slot(self.hash, lines));
    }

    /// Starts to load a record that the second stage did not find, because its bucket was full.
    #[inline(always)]
    pub(crate) fn advance_further(&self, lines: usize) {
        if let (Some((_, bucket)), None) = (self.place, self.slot) {
            bucket.prefetch_overflow(self.hash, lines);
        }
    }

    /// Lends a record that this probe found to a call, with its slot for a quick validation.
    ///
    /// # Safety
    ///
    /// The epoch must stay pinned for as long as [`Observed::lent`] demands.
    #[inline(always)]
    pub(crate) unsafe fn lend(&self, record: RecordRef<'g>) -> Observed {
        // SAFETY: the caller's promise.
        unsafe { Observed::lent(record, self.slot.map_or(0, Slot::address)) }
    }

    /// The record, if it is where the second stage expected it and is live.
    #[inline(always)]
    fn hit(&self, key: &[u8], now_ms: u64) -> Option<RecordRef<'g>> {
        self.slot?.record().filter(|record| same(record.key(), key) && record.expiry_ms() > now_ms)
    }

    #[inline]
    fn find(&self, key: &[u8], guard: &'g Guard) -> Found<'g> {
        let Some((table, bucket)) = self.place else { return Found::Absent(Version(0)) };
        bucket.look(self.hash, key).unwrap_or_else(|_| table.find(self.hash, key, guard))
    }
}

/// Finds tables by name, and remembers the last, since a batch mostly asks for one.
#[derive(Default)]
pub(crate) struct LastTable<'g>(Option<(&'g Store, &'g [u8], &'g Table)>);

impl<'g> LastTable<'g> {
    #[inline(always)]
    pub(crate) fn find(
        &mut self,
        store: &'g Store,
        name: &[u8],
        guard: &'g Guard,
    ) -> Option<&'g Table> {
        if !self.0.is_some_and(|(last, named, _)| std::ptr::eq(last, store) && same(named, name)) {
            let found = store.table_map(guard).get_key_value(name);
            self.0 = found.map(|(name, table)| (store, &**name, &**table));
        }
        self.0.map(|(_, _, table)| table)
    }
}

pub(crate) struct Store {
    pub(crate) tenant: TenantId,
    hasher: KeyHasher,
    /// Replaced whole when a table is added. No table is ever taken out.
    tables: Atomic<Tables>,
    adding_table: Mutex<()>,
    reservations: Arc<Reservations>,
    expiries: Expiries,
    pub(crate) quota: Quota,
    view: AtomicU64,
    farewell: Mutex<String>,
    floor: AtomicU64,
    is_arriving: AtomicBool,
    arrival: Mutex<Option<Arrival>>,
}

impl Store {
    pub(crate) fn new(tenant: TenantId, hasher: KeyHasher, memory: Arc<Quota>) -> Self {
        Self {
            tenant,
            hasher,
            tables: Atomic::new(Tables::new()),
            adding_table: Mutex::new(()),
            reservations: Arc::default(),
            expiries: Expiries::new(),
            quota: Quota::within(memory),
            view: AtomicU64::new(1),
            farewell: Mutex::default(),
            floor: AtomicU64::new(0),
            is_arriving: AtomicBool::new(false),
            arrival: Mutex::new(None),
        }
    }

    #[inline]
    fn table_map<'g>(&'g self, guard: &'g Guard) -> &'g Tables {
        // SAFETY: it is never null, and a map that is replaced outlives the guard.
        unsafe { self.tables.load(SeqCst, guard).deref() }
    }

    #[inline]
    pub(crate) fn table<'g>(&'g self, name: &[u8], guard: &'g Guard) -> Option<&'g Table> {
        self.table_map(guard).get(name).map(Arc::as_ref)
    }

    pub(crate) fn tables<'g>(
        &'g self,
        guard: &'g Guard,
    ) -> impl Iterator<Item = (&'g [u8], &'g Table)> {
        self.table_map(guard).iter().map(|(name, table)| (&**name, &**table))
    }

    #[cold]
    fn add_table(&self, name: &[u8], guard: &Guard) -> Result<(), Failure> {
        self.add_table_if(name, guard, |tables| {
            if tables >= TABLES_MAX {
                let message = format!("a tenant can have at most {TABLES_MAX} tables");
                return Err(Failure::new(ErrorKind::Limit, message));
            }
            self.quota.charge(TABLE_BYTES as i64)
        })
    }

    /// A table, added whatever the limits if it is missing, for what was accepted before.
    fn insist_on_table<'g>(&'g self, name: &[u8], guard: &'g Guard) -> &'g Table {
        self.table(name, guard).unwrap_or_else(|| {
            let charge = |_| {
                self.quota.insist(TABLE_BYTES as i64);
                Ok(())
            };
            self.add_table_if(name, guard, charge).expect("nothing refuses it");
            self.table(name, guard).expect("it is there")
        })
    }

    /// Adds a table that is missing, if `charge` passes on the number that there are.
    fn add_table_if(
        &self,
        name: &[u8],
        guard: &Guard,
        charge: impl FnOnce(usize) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        let _adding = self.adding_table.lock();
        let current = self.table_map(guard);
        if current.contains_key(name) {
            return Ok(());
        }
        charge(current.len())?;
        let mut tables = current.clone();
        tables.insert(name.into(), Arc::new(Table::new()));
        let replaced = self.tables.swap(Owned::new(tables), SeqCst, guard);
        // SAFETY: it can no longer be reached.
        unsafe { guard.defer_destroy(replaced) };
        Ok(())
    }

    /// Begins a lookup by name.
    #[inline]
    pub(crate) fn probe<'g>(&'g self, table: &[u8], key: &[u8], guard: &'g Guard) -> Probe<'g> {
        Probe::begin(self.table(table, guard), self.hasher.hash(key), guard)
    }

    /// Begins a lookup in one of its tables.
    #[inline(always)]
    pub(crate) fn probe_in<'g>(&self, table: &'g Table, key: &[u8], guard: &'g Guard) -> Probe<'g> {
        Probe::begin(Some(table), self.hasher.hash(key), guard)
    }

    /// Ends a lookup. With a turn, the key stays as it is found until the turn is over.
    #[inline(always)]
    pub(crate) fn read<'g, 'a>(
        &'g self,
        probe: &Probe<'g>,
        (table, key): (impl FnOnce() -> &'a [u8], &[u8]),
        turn: Option<Turn<'_>>,
        context: &mut Context,
        guard: &'g Guard,
    ) -> Result<Found<'g>, NotYet> {
        match probe.hit(key, context.now_ms) {
            Some(record) if turn.is_none() => Ok(Found::Present(record)),
            _ => self.read_with_care(*probe, (table(), key), turn, context, guard),
        }
    }

    fn read_with_care<'g>(
        &'g self,
        mut probe: Probe<'g>,
        (table, key): (&[u8], &[u8]),
        turn: Option<Turn<'_>>,
        context: &mut Context,
        guard: &'g Guard,
    ) -> Result<Found<'g>, NotYet> {
        if self.is_arriving() {
            self.resolve(table, key, guard)?;
        }
        turn.inspect(|turn| turn.reserve(probe.hash));
        if turn.is_some() || probe.place.is_none() {
            // The table may have appeared before the reservation took hold, or the key came.
            probe = self.probe(table, key, guard);
        }
        loop {
            match probe.find(key, guard) {
                Found::Present(record) if record.expiry_ms() <= context.now_ms => {
                    self.expire(table, record, turn, context, guard)?;
                }
                found => return Ok(found),
            }
        }
    }

    /// A place in the queue for reservations, for work that arrived at `arrived_ns`.
    pub(crate) fn ticket(&self, arrived_ns: u64) -> Ticket {
        self.reservations.ticket(arrived_ns)
    }

    /// A ticket of this store whose turn never comes.
    pub(crate) fn ticket_to_nothing(&self) -> Ticket {
        self.reservations.void_ticket()
    }

    /// Whether a ticket is for this store.
    pub(crate) fn issued(&self, ticket: &Ticket) -> bool {
        Arc::ptr_eq(&self.reservations, &ticket.reservations)
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        // SAFETY: nobody else can reach the store.
        drop(unsafe { self.tables.load(Acquire, crossbeam_epoch::unprotected()).into_owned() });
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
