//! The one way in which a store changes: optimistic commit, in the manner of Silo.
//!
//! Latch the buckets of the writes in the order of their addresses, check that nothing read has
//! changed or is latched by another, log, install, release. Calls on the server, commits from
//! clients, plain writes and expiry all come through here.

mod ordered;
mod spilling;
mod terms;
mod tries;
mod validation;

use smallvec::SmallVec;
use splinter_log::entry::{self, Answer, Receipt, Row};
use splinter_txn::{AccessSet, Entry, NEVER, Observed, RecordRef, Update};
use splinter_wire::{Items, Version};

use self::ordered::Indexes;
pub(crate) use self::terms::CommitOptions;
pub use self::terms::{Committed, PendingReceipt, Refusal};
pub use self::validation::highest_read;
use crate::bucket::{Bucket, Latch, Place};
use crate::context::{CommitLog, Context, Unlogged};
use crate::index::INDEX_BYTES;
use crate::not_yet::NotYet;
use crate::store::Store;
use crate::sync::atomic::Ordering::Relaxed;
use crate::sync::epoch::Guard;
use crate::table::Table;
use crate::tables::TableMap;

/// What a record counts against the quota beside its own allocation: its share of a bucket.
const SLOT_BYTES: i64 = 24;

/// A commit with more writes than this makes room for them first.
const UNPLANNED_WRITES_MAX: usize = 128;

/// What the latched writes would do.
#[derive(Default)]
struct Effects {
    /// The highest version that they supersede.
    superseded: Version,
    /// The net change in the tenant's size.
    growth_bytes: i64,
    /// How many live records they delete.
    removed: u64,
    /// How many records they put that will expire.
    expiring: u64,
}

/// Why a try at committing must be repeated, or cannot be.
enum CommitError {
    /// A bucket or a table that it had located has been superseded.
    Outdated,
    /// Another writer holds the bucket of something that it read.
    Contended,
    /// It is past a limit, which a sweep may mend. It needs these bytes, or else a table.
    NoRoom(Refusal, Option<i64>),
    Refused(Refusal),
}

impl From<NotYet> for CommitError {
    fn from(not_yet: NotYet) -> Self {
        Self::Refused(Refusal::NotYet(not_yet))
    }
}

/// A key whose bucket is to be latched.
struct Target<'g> {
    entry: usize,
    table: &'g Table,
    bucket: &'g Bucket,
    latch: usize,
    place: Place<'g>,
    /// A delete that finds nothing leaves no version behind, so a later put may get a lower one.
    /// It must therefore stay out of the log, which is replayed by version.
    is_changed: bool,
}

/// One try at a commit.
struct Commit<'a, 'g> {
    store: &'g Store,
    accesses: &'a mut AccessSet,
    guard: &'g Guard,
    table_map: &'g TableMap,
    latches_reads: bool,
    /// By their numbers in the access set.
    tables: SmallVec<[Option<&'g Table>; 4]>,
    targets: SmallVec<[Target<'g>; 4]>,
    latches: SmallVec<[Latch<'g>; 4]>,
}

/// What a record counts against the quota.
#[inline]
pub(crate) fn footprint(record: Option<RecordRef<'_>>) -> i64 {
    record.map_or(0, |record| record.plain_size() as i64 + SLOT_BYTES)
}

impl<'a, 'g> Commit<'a, 'g> {
    #[inline]
    fn new(
        store: &'g Store,
        accesses: &'a mut AccessSet,
        latches_reads: bool,
        guard: &'g Guard,
    ) -> Self {
        let table_map = store.tables.current(guard);
        let mut tables = SmallVec::new();
        for number in 0..accesses.table_count() as u32 {
            tables.push(table_map.get(accesses.table_name(number)).map(|(_, table)| table));
        }
        Self {
            store,
            accesses,
            guard,
            table_map,
            latches_reads,
            tables,
            targets: SmallVec::new(),
            latches: SmallVec::new(),
        }
    }

    #[inline(never)]
    fn attempt_with_order(
        &mut self,
        options: &CommitOptions<'_>,
        context: &mut Context<impl CommitLog>,
    ) -> Result<Committed, CommitError> {
        self.check_kinds(options)?;
        self.attempt(Some(&mut Indexes::default()), options, context)
    }

    /// Without room for `indexes`, the store is plain and the transaction uses no order.
    #[inline(always)]
    fn attempt(
        &mut self,
        mut indexes: Option<&mut Indexes<'g>>,
        options: &CommitOptions<'_>,
        context: &mut Context<impl CommitLog>,
    ) -> Result<Committed, CommitError> {
        if self.accesses.write_count() == 0 {
            let read = match indexes {
                Some(_) => self.validate_alone(options),
                None => self.validate(true, options),
            };
            return Ok(Committed::read_only(read?));
        }
        if self.tables.iter().any(Option::is_none) {
            self.add_tables(options, context)?;
        }
        if self.accesses.write_count() > UNPLANNED_WRITES_MAX {
            self.make_room();
        }
        self.latch()?;
        if let Some(indexes) = &mut indexes {
            self.latch_indexes(indexes)?;
        }
        let written = self.accesses.entries().iter().filter(|entry| entry.is_written());
        let keys = written.map(|it| {
            self.store.written(self.accesses.table_name(it.table), self.accesses.key(it), it.hash)
        });
        // This comes before the check of its reserved reads, or two commits could each overrule
        // the other unseen.
        self.store.reservations.admit(keys, options.turn)?;
        let mut seen = Version(0);
        if let Some(indexes) = &mut indexes {
            seen = self.validate_ranges(indexes, options)?.max(indexes.highest());
        }
        let read = self.validate(indexes.is_none(), options)?;
        let Effects { superseded, growth_bytes, removed, expiring } = self.effects(context.now_ms);
        let index_bytes = indexes.as_ref().map_or(0, |indexes| self.index_bytes(indexes));
        let (growth_bytes, seen) = (growth_bytes + index_bytes, seen.max(read).max(superseded));
        let failed = |failure| Refusal::Failed(failure, seen);
        // A write that may not fit waits for the rest of its tenant, and is then judged exactly.
        if self.store.is_arriving() && !self.store.arrival.will_fit(growth_bytes, &self.store.quota)
        {
            return Err(self.store.arrival.not_yet().into());
        }
        let spills = indexes.is_some() && self.table_map.spills;
        if spills {
            self.await_memory(growth_bytes, seen)?;
        }
        let charged = self.store.quota.charge(growth_bytes);
        charged.map_err(|failure| CommitError::NoRoom(failed(failure), Some(growth_bytes)))?;
        if self.store.is_arriving() {
            self.settle_deletes();
        }
        let version = match self.log(seen, options.receipt, removed, context) {
            Ok(version) => version,
            Err(unlogged) => {
                self.go_on_without_log(unlogged, seen, growth_bytes, options).map(|()| seen)?
            }
        };
        // A watch that begins after this waits for the latches, and then sees the writes itself.
        let watched = self.store.watches.tables();
        if let Some(indexes) = indexes {
            if !self.table_map.images.is_empty() {
                self.tell_images();
            }
            if spills {
                self.count_residence();
            }
            self.install_in_indexes(indexes, version, index_bytes);
        }
        self.install(version, context);
        if watched != 0 {
            self.wake_watches(watched);
        }
        if expiring > 0 {
            self.store.pay_for_expiring(expiring, context, self.guard);
        }
        Ok(Committed { version, removed, has_written: true })
    }

    /// Tells the watches of the writes, which have been installed.
    #[inline(never)]
    fn wake_watches(&self, watched: u64) {
        let changed = self.targets.iter().filter(|target| target.is_changed);
        let entries = changed.map(|target| &self.accesses.entries()[target.entry]);
        let keys = entries.map(|it| (self.accesses.table_name(it.table), self.accesses.key(it)));
        self.store.note_writes(watched, keys);
    }

    /// Passes if the writes are to be installed although the log has not taken them.
    #[cold]
    fn go_on_without_log(
        &self,
        unlogged: Unlogged,
        seen: Version,
        charged_bytes: i64,
        options: &CommitOptions<'_>,
    ) -> Result<(), CommitError> {
        let error = match unlogged {
            // Reads must go on when the disk does not. Recovery finds the record expired again,
            // and its own version is above all that were deleted from its bucket before it came.
            Unlogged::Failed(_) if options.is_expiry => return Ok(()),
            Unlogged::Fenced if self.store.is_open() => CommitError::Outdated,
            unlogged => CommitError::Refused(self.store.refusal(unlogged, seen)),
        };
        self.store.quota.refund(charged_bytes);
        Err(error)
    }

    /// Shows each image the records that the latched writes are about to displace.
    #[cold]
    fn tell_images(&self) {
        for target in self.targets.iter().filter(|target| target.is_changed) {
            let entry = &self.accesses.entries()[target.entry];
            let name = self.accesses.table_name(entry.table);
            if let Some(old) = self.latches[target.latch].found_at(target.place).record() {
                let images = self.table_map.images.iter();
                images.for_each(|image| image.note_displaced(name, target.table, entry.hash, old));
            }
        }
    }

    /// Keeps what is about to be deleted from being pulled again. That comes before the log, so
    /// that no snapshot lacks both, and does no harm if the commit fails: each key is resolved.
    #[cold]
    fn settle_deletes(&self) {
        let entries = self.accesses.entries().iter();
        for entry in entries.filter(|entry| matches!(entry.update(), Update::Delete)) {
            let (table, key) = (self.accesses.table_name(entry.table), self.accesses.key(entry));
            self.store.arrival.note_deleted(table, key, &self.store.quota);
        }
    }

    /// Appends the writes, which are latched and not yet installed, and returns their version.
    #[inline(always)]
    fn log(
        &self,
        seen: Version,
        receipt: Option<PendingReceipt<'_>>,
        removed: u64,
        context: &mut Context<impl CommitLog>,
    ) -> Result<Version, Unlogged> {
        let after = receipt.map_or(seen, |receipt| seen.max(receipt.after));
        let receipt = receipt.map(|PendingReceipt { session, call, result, .. }| Receipt {
            session,
            call,
            answer: result.map_or(Answer::Done(removed), Answer::Returned),
        });
        let writes = self.targets.iter().filter(|target| target.is_changed).map(|target| {
            let entry = &self.accesses.entries()[target.entry];
            let (record, key) = (entry.update().record(), self.accesses.key(entry));
            let expiry_ms =
                record.map(RecordRef::expiry_ms).filter(|&expiry_ms| expiry_ms != NEVER);
            let row = Row { key, value: record.map(RecordRef::value), expiry_ms };
            entry::Write { table: self.accesses.table_name(entry.table), row }
        });
        let entry = entry::Commit { tenant: self.store.tenant, receipt, writes: Items(writes) };
        // A table is dropped above every entry that was taken while it was listed.
        let is_open = || self.store.is_open() && self.has_current_tables();
        context.log.append_if(after.max(self.store.floor()), &entry, is_open)
    }

    /// Adds the first table that a put needs, and then has the commit start again.
    #[cold]
    fn add_tables(
        &self,
        options: &CommitOptions<'_>,
        context: &mut Context<impl CommitLog>,
    ) -> Result<(), CommitError> {
        let is_put = |entry: &&Entry| matches!(entry.update(), Update::Put(_));
        let mut puts = self.accesses.entries().iter().filter(is_put);
        let Some(entry) = puts.find(|entry| self.tables[entry.table as usize].is_none()) else {
            return Ok(());
        };
        let (name, seen) = (self.accesses.table_name(entry.table), self.validate_alone(options)?);
        if self.accesses.is_ordered(entry.table) {
            return Err(self.add_ordered_table(name, seen, context));
        }
        let added = self.store.add_table(name, self.guard);
        Err(added.map_or_else(
            |failure| CommitError::NoRoom(Refusal::Failed(failure, seen), None),
            |()| CommitError::Outdated,
        ))
    }

    /// What the writes would add to the tenant's size, as things stand. `on_new` sees each new key.
    #[cold]
    fn planned_growth(&self, mut on_new: impl FnMut(&Entry)) -> i64 {
        let mut growth_bytes = 0;
        for entry in self.accesses.entries().iter().filter(|entry| entry.is_written()) {
            let (old, new) = (self.find(entry).record(), entry.update().record());
            let keys = i64::from(new.is_some()) - i64::from(old.is_some());
            let is_ordered = self.accesses.is_ordered(entry.table);
            growth_bytes +=
                footprint(new) - footprint(old) + i64::from(is_ordered) * keys * INDEX_BYTES;
            if keys > 0 {
                on_new(entry);
            }
        }
        growth_bytes
    }

    /// Grows the tables before a large commit, whose new keys would otherwise form long chains.
    #[cold]
    fn make_room(&self) {
        let mut new_hashes = vec![Vec::new(); self.tables.len()];
        let growth_bytes = self.planned_growth(|new| new_hashes[new.table as usize].push(new.hash));
        // A commit that is about to be refused must not leave larger tables behind.
        if !self.store.quota.has_room_for(growth_bytes) {
            return;
        }
        for (table, mut hashes) in self.tables.iter().zip(new_hashes) {
            hashes.sort_unstable();
            table.inspect(|table| table.make_room(&hashes, &self.store.hasher, self.guard));
        }
    }

    /// The table of an entry that is to be latched.
    #[inline(always)]
    fn target_table(&self, entry: &Entry) -> Option<&'g Table> {
        self.tables[entry.table as usize].filter(|_| self.latches_reads || entry.is_written())
    }

    #[inline(always)]
    fn latch(&mut self) -> Result<(), CommitError> {
        for (number, entry) in self.accesses.entries().iter().enumerate() {
            if let Some(table) = self.target_table(entry) {
                let bucket = table.bucket(entry.hash, self.guard);
                if !matches!(entry.observed(), Observed::Lent(_)) {
                    splinter_txn::prefetch(bucket);
                }
                self.targets.push(Target {
                    entry: number,
                    table,
                    bucket,
                    latch: 0,
                    place: Place::default(),
                    is_changed: false,
                });
            }
        }
        match &mut self.targets[..] {
            [one, other] if one.bucket.latch_order() > other.bucket.latch_order() => {
                std::mem::swap(one, other)
            }
            [] | [_] | [_, _] => {}
            many => many.sort_unstable_by_key(|target| target.bucket.latch_order()),
        }
        for target in &mut self.targets {
            if !self.latches.last().is_some_and(|latch| std::ptr::eq(latch.bucket(), target.bucket))
            {
                let Some(latch) = target.bucket.latch() else { return Err(CommitError::Outdated) };
                self.latches.push(latch);
            }
            let entry = &self.accesses.entries()[target.entry];
            target.latch = self.latches.len() - 1;
            let latch = &self.latches[target.latch];
            target.place = match latch.place_of(entry.observed()) {
                Some(place) => place,
                None => latch.locate(entry.hash, self.accesses.key(entry)),
            };
        }
        if self.has_current_tables() { Ok(()) } else { Err(CommitError::Outdated) }
    }

    /// Whether no table has been added, ordered or dropped since the commit began. No latch shows that.
    #[inline(always)]
    fn has_current_tables(&self) -> bool {
        std::ptr::eq(self.table_map, self.store.tables.current(self.guard))
    }

    #[inline(always)]
    fn effects(&mut self, now_ms: u64) -> Effects {
        let mut effects = Effects::default();
        if self.tables.iter().any(Option::is_none) {
            // A delete from a missing table shows that table's last deletes.
            effects.superseded = self.table_map.dropped;
        }
        for target in &mut self.targets {
            let entry = &self.accesses.entries()[target.entry];
            let new = match entry.update() {
                Update::Nothing => continue,
                Update::Put(record) => Some(record.get()),
                Update::Delete => None,
            };
            let old = self.latches[target.latch].found_at(target.place);
            let was_live = old.record().is_some_and(|old| old.expiry_ms() > now_ms);
            target.is_changed = new.or(old.record()).is_some();
            effects.superseded = effects.superseded.max(old.version());
            effects.growth_bytes += footprint(new) - footprint(old.record());
            effects.removed += u64::from(was_live && new.is_none());
            effects.expiring += u64::from(new.is_some_and(|new| new.expiry_ms() != NEVER));
        }
        effects
    }

    /// Makes the writes visible, all at once.
    #[inline(always)]
    fn install(&mut self, version: Version, context: &mut Context<impl CommitLog>) {
        let mut full: SmallVec<[(&Table, u64); 2]> = SmallVec::new();
        for target in &self.targets {
            let update = self.accesses.take_update(target.entry);
            let entry = &self.accesses.entries()[target.entry];
            let latch = &mut self.latches[target.latch];
            // An overwrite does without this cache miss. The latch keeps the segment in place.
            let segment = || target.table.segment(entry.hash, self.guard);
            match update {
                Update::Nothing => {}
                Update::Put(record) => {
                    record.get().stamp(version);
                    let expiry_ms = record.get().expiry_ms();
                    // SAFETY: the latch located the key, and an access set has each key once.
                    if let Some(old) = unsafe { latch.put_at(target.place, entry.hash, record) } {
                        context.retired.push(old);
                    } else {
                        segment().counts().records.fetch_add(1, Relaxed);
                        full.extend(segment().is_full().then_some((target.table, entry.hash)));
                    }
                    if expiry_ms != NEVER {
                        self.store.sweeps.note_expiry(segment().counts(), expiry_ms);
                    }
                }
                Update::Delete => {
                    if let Some(old) = latch.delete(entry.hash, self.accesses.key(entry), version) {
                        segment().count_removal();
                        context.retired.push(old);
                        if segment().is_sparse() {
                            self.store.sweeps.note_due(0);
                        }
                    }
                }
            }
        }
        self.latches.clear();
        for (table, hash) in full {
            table.grow(hash, &self.store.hasher, self.guard);
        }
    }
}
