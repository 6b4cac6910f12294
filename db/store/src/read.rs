//! Looking records up.

use splinter_txn::{Observed, RecordRef, prefetch, same};

use crate::bucket::{Bucket, Found, Slot};
use crate::commit::Refusal;
use crate::context::{CommitLog, Context};
use crate::reservations::Turn;
use crate::store::Store;
use crate::sync::epoch::Guard;
use crate::table::Table;

/// A lookup that has begun. It has three stages, so that a batch of them miss the cache together.
#[derive(Clone, Copy)]
pub struct Probe<'g> {
    hash: u64,
    bucket: Option<&'g Bucket>,
    slot: Option<Slot<'g>>,
}

impl<'g> Probe<'g> {
    /// Starts to load the bucket.
    #[inline(always)]
    pub fn begin(table: Option<&'g Table>, hash: u64, guard: &'g Guard) -> Self {
        let bucket = table.map(|table| table.bucket(hash, guard));
        Self { hash, bucket: bucket.inspect(|bucket| prefetch(*bucket)), slot: None }
    }

    /// Starts to load the first `lines` cache lines of the record.
    #[inline(always)]
    pub fn advance(&mut self, lines: usize) {
        self.slot = self.bucket.and_then(|bucket| bucket.likely_slot(self.hash, lines));
    }

    /// Starts to load a record that the second stage did not find, because its bucket was full.
    #[inline(always)]
    pub fn advance_further(&self, lines: usize) {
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
    pub unsafe fn lend(&self, record: RecordRef<'g>) -> Observed {
        // SAFETY: the caller's promise.
        unsafe { Observed::lent(record, self.slot.map_or(0, Slot::address)) }
    }

    /// The record, if it is where the second stage expected it, is live and has its value.
    #[inline(always)]
    fn hit(&self, key: &[u8], now_ms: u64) -> Option<RecordRef<'g>> {
        let record = self.slot?.record()?;
        record.answers(key, now_ms).then_some(record)
    }
}

/// A lookup that has begun for a key which may be asked for soon.
#[derive(Clone, Copy)]
pub struct Prefetched<'g> {
    table: &'g [u8],
    /// The lookup.
    pub probe: Probe<'g>,
}

impl<'g> Prefetched<'g> {
    /// The lookup, if it serves for a key with this hash in this table.
    #[inline(always)]
    pub fn probe_for<'a>(&self, table: impl FnOnce() -> &'a [u8], hash: u64) -> Option<&Probe<'g>> {
        (self.probe.hash == hash && same(self.table, table())).then_some(&self.probe)
    }
}

/// Finds tables by name, and remembers the last, since a batch mostly asks for one.
#[derive(Default)]
pub struct LastTable<'g>(Option<(&'g Store, &'g [u8], &'g Table)>);

impl<'g> LastTable<'g> {
    /// The store's table of this name, if it has one.
    #[inline(always)]
    pub fn find(&mut self, store: &'g Store, name: &[u8], guard: &'g Guard) -> Option<&'g Table> {
        if !self.0.is_some_and(|(last, named, _)| std::ptr::eq(last, store) && same(named, name)) {
            self.0 =
                store.tables.current(guard).get(name).map(|(name, table)| (store, name, table));
        }
        self.0.map(|(_, _, table)| table)
    }

    /// Begins a lookup, if the store has the table.
    #[inline(always)]
    pub fn prefetch(
        &mut self,
        store: &'g Store,
        table: &[u8],
        key: &[u8],
        guard: &'g Guard,
    ) -> Option<Prefetched<'g>> {
        let probe = store.probe_in(self.find(store, table, guard)?, key, guard);
        self.0.map(|(_, table, _)| Prefetched { table, probe })
    }
}

impl Store {
    /// Begins a lookup by name.
    #[inline]
    pub fn probe<'g>(&'g self, table: &[u8], key: &[u8], guard: &'g Guard) -> Probe<'g> {
        Probe::begin(self.table(table, guard), self.hasher.hash(key), guard)
    }

    /// Begins a lookup in one of its tables.
    #[inline(always)]
    pub fn probe_in<'g>(&self, table: &'g Table, key: &[u8], guard: &'g Guard) -> Probe<'g> {
        Probe::begin(Some(table), self.hasher.hash(key), guard)
    }

    /// Ends a lookup. With a turn, the key stays as it is found until the turn is over.
    #[inline(always)]
    pub fn read<'g, 'a>(
        &'g self,
        probe: &Probe<'g>,
        table: impl FnOnce() -> &'a [u8],
        key: &[u8],
        turn: Option<Turn<'_>>,
        context: &mut Context<impl CommitLog>,
        guard: &'g Guard,
    ) -> Result<Found<'g>, Refusal> {
        match probe.hit(key, context.now_ms) {
            Some(record) if turn.is_none() => Ok(Found::Present(record)),
            _ => self.read_slowly(*probe, table(), key, turn, context, guard),
        }
    }

    /// Ends a lookup whose record is absent, expired, idle, a stub, not where it was expected, or to be
    /// reserved.
    fn read_slowly<'g>(
        &'g self,
        probe: Probe<'g>,
        table: &[u8],
        key: &[u8],
        turn: Option<Turn<'_>>,
        context: &mut Context<impl CommitLog>,
        guard: &'g Guard,
    ) -> Result<Found<'g>, Refusal> {
        let found = self.read_version(probe, table, key, turn, context, guard)?;
        let (Found::Present(record), Some(spill)) = (found, self.spill()) else { return Ok(found) };
        let used = (self.table(table, guard), record);
        self.use_record(spill, used, &mut context.retired, guard).map(Found::Present)
    }

    /// Ends a lookup, unless that would mean waiting or changing anything.
    #[inline(always)]
    pub fn peek<'g>(&self, probe: &Probe<'g>, key: &[u8], now_ms: u64) -> Option<Found<'g>> {
        let is_live = |found: &Found<'_>| found.record().is_none_or(|it| it.expiry_ms() > now_ms);
        match probe.hit(key, now_ms) {
            Some(record) => Some(Found::Present(record)),
            None if self.is_arriving() => None,
            None => {
                let found = probe.bucket?.look(probe.hash, key).ok().filter(is_live)?;
                if let (Some(record), Some(_)) = (found.record(), self.spill()) {
                    (!record.is_stub()).then_some(probe.bucket?)?.note_use(probe.hash, key);
                }
                Some(found)
            }
        }
    }

    /// Ends a lookup that needs no value. It may find a stub.
    #[inline]
    pub fn read_version<'g>(
        &'g self,
        probe: Probe<'g>,
        table: &[u8],
        key: &[u8],
        turn: Option<Turn<'_>>,
        context: &mut Context<impl CommitLog>,
        guard: &'g Guard,
    ) -> Result<Found<'g>, Refusal> {
        if self.is_arriving() {
            self.resolve(table, key, guard)?;
        }
        if let Some(turn) = turn {
            turn.reserve(self.key_id(table, probe.hash))?;
        }
        let now_ms = turn.map_or(context.now_ms, |turn| turn.time_ms(context.now_ms));
        // The probe's table may have been dropped before the turn came.
        let bucket = probe.bucket.filter(|_| turn.is_none());
        loop {
            let found = bucket.and_then(|bucket| bucket.look(probe.hash, key).ok());
            match found.unwrap_or_else(|| self.find(table, probe.hash, key, guard)) {
                Found::Present(record) if record.expiry_ms() <= now_ms => {
                    _ = self.expire(table, &[record], turn, context, guard)?;
                }
                found => return Ok(found),
            }
        }
    }
}
