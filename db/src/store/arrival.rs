//! A store that serves while its records are still being pulled from another server.
//!
//! A key that is present needs nothing from the source. An absent one may only not have come yet,
//! unless it is settled: the source has said that it lacks the key, or it was deleted here. So a
//! pulled record is installed only if its key is neither present nor settled, and an absent key is
//! read or deleted only once it is settled. A put needs no pull.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::task::Waker;

use crossbeam_epoch::Guard;
use hashbrown::HashSet;
use splinter_log::entry::{Row, Stored};
use splinter_txn::{AccessSet, NEVER, Record, Update, prefetch};
use splinter_wire::Version;

use super::commit::footprint;
use super::{NotYet, Store, Table, check_table_name};

/// With this many keys waiting to be pulled, others are wanted only when they are tried again.
const WANTED_MAX: usize = 1 << 16;

/// What is remembered of keys that the source lacks. Reads must not use a tenant's quota up.
const LACKING_BYTES_MAX: usize = 8 << 20;

/// What a settled key takes beside its own bytes.
const MARK_BYTES: usize = 64;

/// A table's name and a key, in one allocation.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Place(Box<[u8]>);

impl Place {
    fn new(table: &[u8], key: &[u8]) -> Self {
        Self([&(table.len() as u16).to_le_bytes(), table, key].concat().into())
    }

    fn footprint(&self) -> usize {
        MARK_BYTES + self.0.len()
    }

    /// The table and the key.
    pub(crate) fn parts(&self) -> (&[u8], &[u8]) {
        let (len, rest) = self.0.split_first_chunk().expect("it was put there");
        rest.split_at(u16::from_le_bytes(*len).into())
    }
}

#[derive(Default)]
pub(super) struct Arrival {
    /// The keys that were deleted here, and what they count against the quota.
    deleted: HashSet<Place>,
    deleted_bytes: usize,
    /// Keys that the source lacks. One that is forgotten is only asked for again.
    lacking: HashSet<Place>,
    lacking_bytes: usize,
    wanted: HashSet<Place>,
    /// The wanted keys that nobody is pulling yet, and who would.
    unasked: Vec<Place>,
    puller: Option<Waker>,
}

impl Arrival {
    fn is_deleted(&self, table: &[u8], key: &[u8]) -> bool {
        !self.deleted.is_empty() && self.deleted.contains(&Place::new(table, key))
    }
}

impl Store {
    /// Has the store take an absent key for one that has not come, and write above `floor`. The
    /// tenant counted `bytes` at its source.
    pub(crate) fn begin_arrival(&self, floor: Version, bytes: u64) {
        self.floor.store(floor.0, SeqCst);
        self.arrival.lock().get_or_insert_default();
        self.awaited_bytes.store(bytes.saturating_sub(self.quota.used()), Relaxed);
        self.is_arriving.store(true, SeqCst);
    }

    /// Every record has come. One that comes again is ignored.
    pub(crate) fn end_arrival(&self) {
        if let Some(arrival) = self.arrival.lock().take() {
            self.quota.refund(arrival.deleted_bytes as i64);
        }
        self.is_arriving.store(false, SeqCst);
    }

    #[inline]
    pub(crate) fn is_arriving(&self) -> bool {
        self.is_arriving.load(SeqCst)
    }

    /// Whether a write that grows by this much fits beside the records that have yet to come.
    #[cold]
    pub(super) fn will_fit(&self, growth_bytes: i64) -> bool {
        growth_bytes <= 0
            || self.quota.has_room_for(growth_bytes + self.awaited_bytes.load(Relaxed) as i64)
    }

    /// Passes if the store alone can say what a key holds, which then stays so. Otherwise it has
    /// the key pulled.
    #[cold]
    pub(super) fn resolve(&self, table: &[u8], key: &[u8], guard: &Guard) -> Result<(), NotYet> {
        if self.find(table, self.hasher.hash(key), key, guard).record().is_some() {
            return Ok(());
        }
        let mut arrival = self.arrival.lock();
        let Some(arrival) = &mut *arrival else { return Ok(()) };
        let place = Place::new(table, key);
        if arrival.deleted.contains(&place) || arrival.lacking.contains(&place) {
            return Ok(());
        }
        if arrival.wanted.len() < WANTED_MAX && arrival.wanted.insert(place.clone()) {
            arrival.unasked.push(place);
            arrival.puller.take().into_iter().for_each(Waker::wake);
        }
        Err(NotYet)
    }

    /// The same for all that a commit validates or deletes.
    #[cold]
    pub(super) fn resolve_all(&self, accesses: &AccessSet, guard: &Guard) -> Result<(), NotYet> {
        let mut resolved = Ok(());
        for entry in accesses.entries() {
            if entry.observed().stamp().is_some() || matches!(entry.update(), Update::Delete) {
                let (table, key) = (accesses.table_name(entry.table), accesses.key(entry));
                resolved = self.resolve(table, key, guard).and(resolved);
            }
        }
        resolved
    }

    /// Notes that the source's record of a key no longer counts.
    #[cold]
    pub(super) fn note_deleted(&self, table: &[u8], key: &[u8]) {
        let (mut arrival, place) = (self.arrival.lock(), Place::new(table, key));
        let (Some(arrival), bytes) = (&mut *arrival, place.footprint()) else { return };
        if arrival.deleted.insert(place) {
            arrival.deleted_bytes += bytes;
            self.quota.insist(bytes as i64);
        }
    }

    /// Notes that the source has no record of a key.
    pub(crate) fn note_lacking(&self, place: &Place) {
        let Some(Arrival { lacking, lacking_bytes, .. }) = &mut *self.arrival.lock() else {
            return;
        };
        if *lacking_bytes > LACKING_BYTES_MAX {
            (*lacking, *lacking_bytes) = Default::default();
        }
        *lacking_bytes += place.footprint();
        lacking.insert(place.clone());
    }

    /// The keys that were deleted here, which a snapshot must keep.
    pub(crate) fn deleted(&self) -> Vec<Place> {
        let mut places: Vec<_> =
            self.arrival.lock().iter().flat_map(|it| &it.deleted).cloned().collect();
        places.sort_unstable();
        places
    }

    /// Takes up to `most` wanted keys to be pulled. If there are none, `puller` is told of the next.
    pub(crate) fn take_wanted(&self, most: usize, puller: &Waker) -> Vec<Place> {
        let mut arrival = self.arrival.lock();
        let Some(Arrival { unasked, puller: waiting, .. }) = &mut *arrival else {
            return Vec::new();
        };
        *waiting = unasked.is_empty().then(|| puller.clone());
        unasked.drain(..most.min(unasked.len())).collect()
    }

    /// Ends the pulling of some keys. Those that are not resolved by now can be wanted again.
    pub(crate) fn forget_wanted(&self, places: &[Place]) {
        let mut arrival = self.arrival.lock();
        let Some(Arrival { wanted, .. }) = &mut *arrival else { return };
        places.iter().for_each(|place| _ = wanted.remove(place));
    }

    /// Installs pulled records of one table, but for those that something newer has overtaken.
    pub(crate) fn receive(
        &self,
        name: &[u8],
        records: &[Stored<'_>],
        guard: &Guard,
    ) -> Result<(), String> {
        /// How many records ahead a bucket is prefetched.
        const LEAD: usize = 8;

        if records.is_empty() || !self.is_arriving() {
            return Ok(());
        }
        check_table_name(name).map_err(|failure| failure.to_string())?;
        let (table, mut growth_bytes) = (self.insist_on_table(name, guard), 0);
        let hashes: Vec<_> = records.iter().map(|it| self.hasher.hash(it.row.key)).collect();
        let received = records.iter().enumerate().try_for_each(|(place, record)| {
            hashes.get(place + LEAD).inspect(|&&later| prefetch(table.bucket(later, guard)));
            growth_bytes += self.receive_one((name, table), hashes[place], record, guard)?;
            Ok(())
        });
        self.quota.insist(growth_bytes);
        self.awaited_bytes.update(Relaxed, Relaxed, |it| it.saturating_sub(growth_bytes as u64));
        received
    }

    /// Returns what it has added to the tenant's size.
    #[inline]
    fn receive_one(
        &self,
        (name, table): (&[u8], &Table),
        hash: u64,
        &Stored { version, row: Row { key, value, expiry_ms } }: &Stored<'_>,
        guard: &Guard,
    ) -> Result<i64, String> {
        let is_sound = key.len() <= u16::MAX.into() && version >> 60 == 0;
        let value = value.filter(|_| is_sound).ok_or("a pulled record is out of range")?;
        let record = Record::new(key, value, expiry_ms.unwrap_or(NEVER));
        record.get().stamp(Version(version));
        let bytes = footprint(Some(record.get()));
        let mut latch = loop {
            if let Some(latch) = table.bucket(hash, guard).latch() {
                break latch;
            }
            // A table is dropped only after the arrival is over.
            if table.is_closed() {
                return Ok(0);
            }
        };
        let is_awaited = |arrival: &Arrival| !arrival.is_deleted(name, key);
        if latch.found_at(latch.locate(hash, key)).record().is_some()
            || !self.arrival.lock().as_ref().is_some_and(is_awaited)
        {
            return Ok(0);
        }
        latch.put(hash, record);
        let segment = table.segment(hash, guard);
        segment.counts().records.fetch_add(1, Relaxed);
        expiry_ms.inspect(|&expiry_ms| self.sweeps.note_expiry(segment.counts(), expiry_ms));
        drop(latch);
        if segment.is_full() {
            table.grow(hash, &self.hasher, guard);
        }
        Ok(bytes)
    }
}
