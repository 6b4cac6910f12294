//! The one way in which a store changes: optimistic commit, in the manner of Silo.
//!
//! Latch the buckets of the writes in the order of their addresses, check that nothing read has
//! changed or is latched by another, log, install, release. Calls on the server, commits from
//! clients, plain writes and expiry all come through here.

use std::sync::atomic::Ordering::Relaxed;

use crossbeam_epoch::Guard;
use smallvec::SmallVec;
use splinter_sandbox::{AccessSet, Entry, NEVER, Observed, RecordRef, Update};
use splinter_wire::{Failure, Version};

use super::bucket::{Bucket, Latch, Slot, Unsettled};
use super::table::Segment;
use super::{Context, Found, Store, Table, Tables, Turn};

/// What a record counts against the quota beside its own allocation: its share of a bucket.
const SLOT_BYTES: i64 = 24;

/// A commit with more writes than this makes room for them first.
const UNPLANNED_WRITES_MAX: usize = 128;

/// A transaction took effect, or had no writes and saw a consistent state.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Committed {
    /// The highest version that it read or wrote. Its reply must wait until that is durable.
    pub(crate) version: Version,
    /// How many records it deleted that had not expired.
    pub(crate) removed: u64,
}

/// Why nothing was written.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Refusal {
    /// Something that it read has changed.
    Conflict,
    /// It should ask again later, with the same sets.
    NotYet,
    /// Its reads hold, as of this version, but its writes cannot be taken.
    Failed(Failure, Version),
}

/// Why a try at committing must be repeated, or cannot be.
enum Setback {
    /// A bucket or a table that it had located has been superseded.
    Outdated,
    /// Another writer holds the bucket of something that it read.
    Contended,
    Refused(Refusal),
}

/// A key whose bucket is to be latched.
struct Target<'g> {
    entry: usize,
    table: &'g Table,
    segment: &'g Segment,
    bucket: &'g Bucket,
    latch: usize,
}

/// One try at a commit.
struct Commit<'a, 'g> {
    store: &'g Store,
    accesses: &'a mut AccessSet,
    guard: &'g Guard,
    table_map: &'g Tables,
    /// By their numbers in the access set.
    tables: SmallVec<[Option<&'g Table>; 4]>,
    targets: SmallVec<[Target<'g>; 4]>,
    latches: SmallVec<[Latch<'g>; 4]>,
}

fn address(bucket: &Bucket) -> usize {
    std::ptr::from_ref(bucket).addr()
}

fn footprint(record: Option<RecordRef<'_>>) -> i64 {
    record.map_or(0, |record| record.size() as i64 + SLOT_BYTES)
}

/// The highest version among the reads.
#[inline]
pub(crate) fn highest_read(accesses: &AccessSet) -> Version {
    let stamps = accesses.entries().iter().filter_map(|entry| entry.observed().stamp());
    stamps.map(|(version, _)| version).max().unwrap_or_default()
}

/// Whether what was found is what the entry read, and has not expired since.
#[inline]
fn still_holds(stamp: (Version, bool), found: Found<'_>, now_ms: u64) -> bool {
    let record = found.record();
    stamp == (found.version(), record.is_some())
        && record.is_none_or(|record| record.expiry_ms() > now_ms)
}

/// Whether a lent record is still in the slot where it was found, which spares a lookup.
#[inline(always)]
fn is_plainly_current(entry: &Entry, now_ms: u64) -> bool {
    let Observed::Lent(lent) = entry.observed() else { return false };
    // SAFETY: a record is lent only while the epoch that reached its slot is pinned.
    let current = unsafe { Slot::at(lent.place()) }.and_then(Slot::record);
    current.is_some_and(|record| {
        record.address() == lent.record().address() && record.expiry_ms() > now_ms
    })
}

impl Store {
    /// Commits a transaction that made its reads on this server, and none before it began.
    ///
    /// With a turn its reads were reserved, so they hold without being checked.
    #[inline]
    pub(crate) fn commit_own(
        &self,
        accesses: &mut AccessSet,
        turn: Option<Turn<'_>>,
        context: &mut Context,
        guard: &Guard,
    ) -> Result<Committed, Refusal> {
        // A single read waited out its latch, so it is a transaction by itself.
        if accesses.write_count() == 0 && (accesses.read_count() <= 1 || turn.is_some()) {
            return Ok(Committed { version: highest_read(accesses), removed: 0 });
        }
        let is_current = |entry| is_plainly_current(entry, context.now_ms);
        if accesses.write_count() == 0 && accesses.entries().iter().all(is_current) {
            return Ok(Committed { version: highest_read(accesses), removed: 0 });
        }
        let reads_as_of_ms = turn.is_none().then_some(context.now_ms);
        self.commit_with(accesses, reads_as_of_ms, turn, context, guard)
    }

    /// Commits a transaction whose reads may be of any age.
    #[inline]
    pub(crate) fn commit(
        &self,
        accesses: &mut AccessSet,
        turn: Option<Turn<'_>>,
        context: &mut Context,
        guard: &Guard,
    ) -> Result<Committed, Refusal> {
        self.commit_with(accesses, Some(context.now_ms), turn, context, guard)
    }

    /// Commits, if the reads hold and have not expired by `reads_as_of_ms`.
    pub(super) fn commit_with(
        &self,
        accesses: &mut AccessSet,
        reads_as_of_ms: Option<u64>,
        turn: Option<Turn<'_>>,
        context: &mut Context,
        guard: &Guard,
    ) -> Result<Committed, Refusal> {
        // Waiting for another's latch while holding one could deadlock. So a commit that meets one
        // lets go, and latches its reads too, which puts every wait in the one order.
        let mut latch_reads = false;
        loop {
            let mut commit = Commit::new(self, accesses, guard);
            match commit.attempt(latch_reads, reads_as_of_ms, turn, context) {
                Ok(committed) => return Ok(committed),
                Err(Setback::Outdated) => {}
                Err(Setback::Contended) => latch_reads = true,
                Err(Setback::Refused(refusal)) => return Err(refusal),
            }
        }
    }
}

impl<'a, 'g> Commit<'a, 'g> {
    #[inline]
    fn new(store: &'g Store, accesses: &'a mut AccessSet, guard: &'g Guard) -> Self {
        let table_map = store.table_map(guard);
        let mut tables = SmallVec::new();
        for number in 0..accesses.table_count() as u32 {
            tables.push(table_map.get(accesses.table_name(number)).map(|table| &**table));
        }
        Self {
            store,
            accesses,
            guard,
            table_map,
            tables,
            targets: SmallVec::new(),
            latches: SmallVec::new(),
        }
    }

    #[inline]
    fn attempt(
        &mut self,
        latch_reads: bool,
        reads_as_of_ms: Option<u64>,
        turn: Option<Turn<'_>>,
        context: &mut Context,
    ) -> Result<Committed, Setback> {
        if self.accesses.write_count() == 0 {
            return Ok(Committed { version: self.validate(reads_as_of_ms)?, removed: 0 });
        }
        if self.tables.iter().any(Option::is_none) {
            self.add_tables(reads_as_of_ms)?;
        }
        if self.accesses.write_count() > UNPLANNED_WRITES_MAX {
            self.make_room();
        }
        self.latch(latch_reads)?;
        let written = self.accesses.entries().iter().filter(|entry| entry.is_written());
        if turn.is_none() && self.store.reservations.cover_any(written.map(|entry| entry.hash)) {
            return Err(Setback::Refused(Refusal::NotYet));
        }
        let read = self.validate(reads_as_of_ms)?;
        let (overwritten, growth_bytes) = self.survey();
        let seen = read.max(overwritten);
        let failed = |failure| Setback::Refused(Refusal::Failed(failure, seen));
        self.store.quota.charge(growth_bytes).map_err(failed)?;
        let logged = context.log.append(&self.store.tenant, seen, self.accesses);
        let version =
            logged.inspect_err(|_| self.store.quota.refund(growth_bytes)).map_err(failed)?;
        Ok(Committed { version, removed: self.install(version, context) })
    }

    /// Adds the first table that a put needs, and then has the commit start again.
    #[cold]
    fn add_tables(&self, reads_as_of_ms: Option<u64>) -> Result<(), Setback> {
        let is_put = |entry: &&Entry| matches!(entry.update(), Update::Put(_));
        let mut puts = self.accesses.entries().iter().filter(is_put);
        let Some(entry) = puts.find(|entry| self.tables[entry.table as usize].is_none()) else {
            return Ok(());
        };
        let seen = self.validate(reads_as_of_ms)?;
        let added = self.store.add_table(self.accesses.table_name(entry.table), self.guard);
        Err(added.map_or_else(
            |failure| Setback::Refused(Refusal::Failed(failure, seen)),
            |()| Setback::Outdated,
        ))
    }

    /// Grows the tables before a large commit, whose new keys would otherwise form long chains.
    #[cold]
    fn make_room(&self) {
        let (mut new_hashes, mut growth_bytes) = (vec![Vec::new(); self.tables.len()], 0);
        for entry in self.accesses.entries().iter().filter(|entry| entry.is_written()) {
            let Some(table) = self.tables[entry.table as usize] else { continue };
            let old = table.find(entry.hash, self.accesses.key(entry), self.guard).record();
            growth_bytes -= footprint(old);
            if let Update::Put(record) = entry.update() {
                growth_bytes += footprint(Some(record.get()));
                new_hashes[entry.table as usize].extend(old.is_none().then_some(entry.hash));
            }
        }
        // A commit that is about to be refused must not leave larger tables behind.
        if !self.store.quota.has_room_for(growth_bytes) {
            return;
        }
        for (table, mut hashes) in self.tables.iter().zip(new_hashes) {
            hashes.sort_unstable();
            table.inspect(|table| table.make_room(&hashes, &self.store.hasher, self.guard));
        }
    }

    #[inline]
    fn latch(&mut self, latch_reads: bool) -> Result<(), Setback> {
        for (number, entry) in self.accesses.entries().iter().enumerate() {
            if let Some(table) = self.tables[entry.table as usize]
                && (latch_reads || entry.is_written())
            {
                let segment = table.segment(entry.hash, self.guard);
                let bucket = segment.bucket(entry.hash);
                splinter_sandbox::prefetch(bucket);
                self.targets.push(Target { entry: number, table, segment, bucket, latch: 0 });
            }
        }
        self.targets.sort_unstable_by_key(|target| address(target.bucket));
        for target in &mut self.targets {
            if !self.latches.last().is_some_and(|latch| std::ptr::eq(latch.bucket(), target.bucket))
            {
                self.latches.push(target.bucket.latch().ok_or(Setback::Outdated)?);
            }
            target.latch = self.latches.len() - 1;
        }
        // A table that was missing has no latch, so it must be missing still.
        let is_complete = self.tables.iter().all(Option::is_some);
        let is_current =
            is_complete || std::ptr::eq(self.table_map, self.store.table_map(self.guard));
        if is_current { Ok(()) } else { Err(Setback::Outdated) }
    }

    /// Checks every read, and returns the highest version among them.
    #[inline]
    fn validate(&self, reads_as_of_ms: Option<u64>) -> Result<Version, Setback> {
        let Some(now_ms) = reads_as_of_ms else { return Ok(highest_read(self.accesses)) };
        let mut highest = Version(0);
        for entry in self.accesses.entries() {
            let Some(stamp) = entry.observed().stamp() else { continue };
            if !is_plainly_current(entry, now_ms)
                && !still_holds(stamp, self.look_again(entry)?, now_ms)
            {
                return Err(Setback::Refused(Refusal::Conflict));
            }
            highest = highest.max(stamp.0);
        }
        Ok(highest)
    }

    #[inline]
    fn look_again(&self, entry: &Entry) -> Result<Found<'g>, Setback> {
        let (hash, key) = (entry.hash, self.accesses.key(entry));
        let Some(table) = self.tables[entry.table as usize] else {
            return Ok(Found::Absent(Version(0)));
        };
        if self.latches.is_empty() {
            return Ok(table.find(hash, key, self.guard));
        }
        let bucket = table.bucket(hash, self.guard);
        match self.latches.binary_search_by_key(&address(bucket), |latch| address(latch.bucket())) {
            Ok(own) => Ok(self.latches[own].look(hash, key)),
            Err(_) => bucket.look(hash, key).map_err(|unsettled| match unsettled {
                Unsettled::Latched => Setback::Contended,
                Unsettled::Moved => Setback::Outdated,
            }),
        }
    }

    /// The highest version that the writes supersede, and the net change in the tenant's size.
    #[inline]
    fn survey(&self) -> (Version, i64) {
        let (mut highest, mut growth_bytes) = (Version(0), 0);
        for target in &self.targets {
            let entry = &self.accesses.entries()[target.entry];
            let new = match entry.update() {
                Update::Nothing => continue,
                Update::Put(record) => Some(record.get()),
                Update::Delete => None,
            };
            let old = self.latches[target.latch].look(entry.hash, self.accesses.key(entry));
            highest = highest.max(old.version());
            growth_bytes += footprint(new) - footprint(old.record());
        }
        (highest, growth_bytes)
    }

    /// Makes the writes visible, all at once, and returns how many live records were deleted.
    #[inline]
    fn install(&mut self, version: Version, context: &mut Context) -> u64 {
        let mut removed = 0;
        let mut full: SmallVec<[(&Table, u64); 2]> = SmallVec::new();
        for target in &self.targets {
            let update = self.accesses.take_update(target.entry);
            let entry = &self.accesses.entries()[target.entry];
            let (latch, counts) = (&mut self.latches[target.latch], target.segment.counts());
            match update {
                Update::Nothing => {}
                Update::Put(record) => {
                    record.get().stamp(version);
                    let expiry_ms = record.get().expiry_ms();
                    if let Some(old) = latch.put(entry.hash, record) {
                        context.retired.push(old);
                    } else {
                        counts.records.fetch_add(1, Relaxed);
                        full.extend(target.segment.is_full().then_some((target.table, entry.hash)));
                    }
                    if expiry_ms != NEVER {
                        self.store.expiries.note(counts, expiry_ms);
                    }
                }
                Update::Delete => {
                    if let Some(old) = latch.delete(entry.hash, self.accesses.key(entry), version) {
                        counts.records.fetch_sub(1, Relaxed);
                        removed += u64::from(old.get().expiry_ms() > context.now_ms);
                        context.retired.push(old);
                    }
                }
            }
        }
        self.latches.clear();
        for (table, hash) in full {
            table.grow(hash, &self.store.hasher, self.guard);
        }
        removed
    }
}
