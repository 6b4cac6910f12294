//! One tenant's tables, which all workers read and write at once.
//!
//! Records are reclaimed by epochs. A worker pins one for a step, and a call that outlasts the
//! step takes a count on each record that it has read, so it holds back nothing else.

mod arrival;
mod bucket;
mod buckets;
mod commit;
mod compaction;
mod departure;
mod load;
mod quota;
mod reservations;
mod scan;
mod sweep;
mod table;
mod tables;
#[cfg(test)]
mod tests;
mod walk;

use std::sync::Arc;
use std::sync::atomic::Ordering::Acquire;
use std::sync::atomic::{AtomicBool, AtomicU64};

use crossbeam_epoch::{Atomic, Guard};
use crossbeam_utils::Backoff;
use parking_lot::Mutex;
use splinter_log::entry::TenantId;
use splinter_txn::{AccessSet, KeyHasher, Observed, Record, RecordRef, prefetch, same};

use self::arrival::Arrival;
pub(crate) use self::arrival::Place;
pub(crate) use self::bucket::Found;
use self::bucket::{Bucket, Slot};
pub(crate) use self::commit::{Committed, PendingReceipt, Refusal, highest_read};
pub(crate) use self::quota::Quota;
pub(crate) use self::reservations::{Intent, Ticket, Turn};
use self::reservations::{KeyId, Reservations};
pub(crate) use self::sweep::Stores;
use self::sweep::Sweeps;
pub(crate) use self::table::Table;
use self::tables::Tables;
pub(crate) use self::tables::check_table_name;
pub(crate) use self::walk::Walk;
use crate::durable::Log;

/// The answer cannot be given now. The work that asked is parked, and asks again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct NotYet;

/// What one thread needs to use any store.
pub(crate) struct Context {
    /// The time by which records expire, in milliseconds since the Unix epoch.
    pub(crate) now_ms: u64,
    pub(crate) log: Log,
    pub(crate) neighbours: Option<Arc<dyn Stores>>,
    /// Records that have left their tables, and that other threads may still be reading.
    retired: Vec<Record>,
    /// It has left parts of tables to be freed in the same way.
    has_deferred: bool,
    /// Each batch of them that has not been freed holds a count of this.
    unfreed: Arc<()>,
}

impl Context {
    pub(crate) fn new(log: Log) -> Self {
        let (neighbours, retired, unfreed) = Default::default();
        Self { now_ms: 0, log, neighbours, retired, has_deferred: false, unfreed }
    }

    /// Has the retired records freed once no thread can see them.
    pub(crate) fn reclaim(&mut self) {
        if std::mem::take(&mut self.has_deferred) || !self.retired.is_empty() {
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

    /// Asks for the epochs that would free what it has retired.
    pub(crate) fn collect_garbage(&self) {
        /// Retired records are freed two epochs later.
        const EPOCHS_TO_RECLAIM: usize = 3;

        if self.has_garbage() {
            (0..EPOCHS_TO_RECLAIM).for_each(|_| crossbeam_epoch::pin().flush());
        }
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
    bucket: Option<&'g Bucket>,
    slot: Option<Slot<'g>>,
}

impl<'g> Probe<'g> {
    /// Starts to load the bucket.
    #[inline(always)]
    pub(crate) fn begin(table: Option<&'g Table>, hash: u64, guard: &'g Guard) -> Self {
        let bucket = table.map(|table| table.bucket(hash, guard));
        Self { hash, bucket: bucket.inspect(|bucket| prefetch(*bucket)), slot: None }
    }

    /// Starts to load the first `lines` cache lines of the record.
    #[inline(always)]
    pub(crate) fn advance(&mut self, lines: usize) {
        self.slot = self.bucket.and_then(|bucket| bucket.likely_slot(self.hash, lines));
    }

    /// Starts to load a record that the second stage did not find, because its bucket was full.
    #[inline(always)]
    pub(crate) fn advance_further(&self, lines: usize) {
        if let (Some(bucket), None) = (self.bucket, self.slot) {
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
            let found = store.table_map(guard).by_name.get_key_value(name);
            self.0 = found.map(|(name, table)| (store, &**name, &**table));
        }
        self.0.map(|(_, _, table)| table)
    }
}

pub(crate) struct Store {
    pub(crate) tenant: TenantId,
    hasher: KeyHasher,
    /// Replaced whole when a table is added or dropped.
    tables: Atomic<Tables>,
    changing_tables: Mutex<()>,
    reservations: Arc<Reservations>,
    sweeps: Sweeps,
    pub(crate) quota: Quota,
    view: AtomicU64,
    farewell: Mutex<String>,
    floor: AtomicU64,
    is_arriving: AtomicBool,
    arrival: Mutex<Option<Arrival>>,
    /// About how much has yet to arrive.
    awaited_bytes: AtomicU64,
}

impl Store {
    pub(crate) fn new(tenant: TenantId, hasher: KeyHasher, memory: Arc<Quota>) -> Self {
        Self {
            tenant,
            hasher,
            tables: Atomic::new(Tables::default()),
            changing_tables: Mutex::new(()),
            reservations: Arc::default(),
            sweeps: Sweeps::new(),
            quota: Quota::within(memory),
            view: AtomicU64::new(1),
            farewell: Mutex::default(),
            floor: AtomicU64::new(0),
            is_arriving: AtomicBool::new(false),
            arrival: Mutex::new(None),
            awaited_bytes: AtomicU64::new(0),
        }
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
        probe: Probe<'g>,
        (table, key): (&[u8], &[u8]),
        turn: Option<Turn<'_>>,
        context: &mut Context,
        guard: &'g Guard,
    ) -> Result<Found<'g>, NotYet> {
        if self.is_arriving() {
            self.resolve(table, key, guard)?;
        }
        if let Some(turn) = turn {
            turn.reserve(self.key_id(table, probe.hash))?;
        }
        loop {
            let found = probe.bucket.and_then(|bucket| bucket.look(probe.hash, key).ok());
            match found.unwrap_or_else(|| self.find(table, probe.hash, key, guard)) {
                Found::Present(record) if record.expiry_ms() <= context.now_ms => {
                    _ = self.expire(table, &[record], turn, context, guard)?;
                }
                found => return Ok(found),
            }
        }
    }

    /// Looks a key up, waiting out any latch, and any change to the shape of its table.
    fn find<'g>(&'g self, table: &[u8], hash: u64, key: &[u8], guard: &'g Guard) -> Found<'g> {
        let backoff = Backoff::new();
        loop {
            let Tables { by_name, dropped } = self.table_map(guard);
            let Some(table) = by_name.get(table) else { return Found::Absent(*dropped) };
            match table.bucket(hash, guard).look(hash, key) {
                Ok(found) => return found,
                Err(_) => backoff.snooze(),
            }
        }
    }

    fn key_id(&self, table: &[u8], key_hash: u64) -> KeyId {
        KeyId(key_hash ^ self.hasher.hash(table).rotate_left(32))
    }

    /// A place in the queues for reservations, for work that arrived at `arrived_ns`.
    pub(crate) fn ticket(&self, arrived_ns: u64, intent: Intent) -> Ticket {
        self.reservations.ticket(arrived_ns, intent)
    }

    /// Queues a ticket at the keys of an attempt that has lost, which the next is likely to use.
    pub(crate) fn queue_for(&self, accesses: &AccessSet, ticket: &Ticket) {
        ticket.queue_at(accesses.entries().iter().map(|entry| {
            let intent = if entry.is_written() { Intent::Write } else { Intent::Read };
            (self.key_id(accesses.table_name(entry.table), entry.hash), intent)
        }));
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
