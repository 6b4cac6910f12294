//! A bucket: one cache line with a latch, the highest version deleted from it, and six records.
//!
//! Readers take no lock, and write nothing unless a record is idle. A writer holds the latch of the first bucket of a
//! chain, and a record never moves from one slot to another.

use std::ptr;

use splinter_txn::{Observed, Record, RecordRef, prefetch, same};
use splinter_wire::Version;

use crate::sync::Backoff;
use crate::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use crate::sync::atomic::{AtomicPtr, AtomicU64};

const LATCHED: u64 = 1;
/// The bucket's records have gone to a new segment, and it will never change again.
const MOVED: u64 = 2;
const DELETED_SHIFT: u32 = 2;

/// A slot is a record's address below [`IDLE`] and 15 bits of its key's hash, or 0.
pub(crate) const ADDRESS_MASK: u64 = (1 << 48) - 1;

/// The record has not been used since the hand of a store that spills passed it.
const IDLE: u64 = 1 << 48;

#[inline]
fn tag(hash: u64) -> u64 {
    // The lowest bits choose the bucket and the highest the segment, so these tell the most.
    (hash >> 8) << 49
}

/// What is known of a key.
#[derive(Clone, Copy)]
pub enum Found<'g> {
    /// The key has this record.
    Present(RecordRef<'g>),
    /// With the highest version deleted from its bucket, which shows a key that came and went.
    Absent(Version),
}

impl<'g> Found<'g> {
    /// The record, if the key has one.
    #[inline]
    pub fn record(self) -> Option<RecordRef<'g>> {
        match self {
            Self::Present(record) => Some(record),
            Self::Absent(_) => None,
        }
    }

    /// The version that a read of the key depends on.
    #[inline]
    pub fn version(self) -> Version {
        match self {
            Self::Present(record) => record.version(),
            Self::Absent(version) => version,
        }
    }
}

/// Why a bucket gave no answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Unsettled {
    Latched,
    Moved,
}

/// A bucket can be reached only through a pinned epoch, and a record is freed only after the
/// epochs that could see it. So a record lives as long as the reference to its bucket.
#[derive(Default)]
#[repr(C, align(64))]
pub(crate) struct Bucket {
    state: AtomicU64,
    slots: [AtomicU64; 6],
    overflow: AtomicPtr<Bucket>,
}

impl Bucket {
    /// Whoever latches several buckets does so in this order, which is that of their addresses.
    #[inline(always)]
    pub(crate) fn latch_order(&self) -> usize {
        splinter_txn::sync::order_of(self)
    }

    pub(crate) fn with_deleted(deleted: Version) -> Self {
        let bucket = Self::default();
        bucket.state.store(deleted.0 << DELETED_SHIFT, Relaxed);
        bucket
    }

    #[inline]
    fn chain(&self) -> impl Iterator<Item = &Self> {
        // SAFETY: an overflow bucket is freed only with the first of its chain.
        std::iter::successors(Some(self), |bucket| unsafe {
            bucket.overflow.load(Acquire).as_ref()
        })
    }

    #[inline]
    fn record_in(&self, slot: u64) -> Option<RecordRef<'_>> {
        // SAFETY: a slot that is not empty holds a record, which lives as the type's comment says.
        (slot != 0).then(|| unsafe { RecordRef::at((slot & ADDRESS_MASK) as usize) })
    }

    /// The slots whose tags match but for the `ignored` bits. A branch for each slot would be unpredictable.
    #[inline(always)]
    fn matches(&self, hash: u64, ignored: u64) -> impl Iterator<Item = &AtomicU64> {
        let is_match = |slot: &AtomicU64| slot.load(Acquire) & !ignored == tag(hash);
        let mut bits =
            self.slots.iter().rfold(0, |bits, slot| bits << 1 | u32::from(is_match(slot)));
        std::iter::from_fn(move || {
            let slot = self.slots.get(bits.trailing_zeros() as usize)?;
            bits &= bits - 1;
            Some(slot)
        })
    }

    #[inline(always)]
    fn search(&self, hash: u64, key: &[u8]) -> Option<(&AtomicU64, RecordRef<'_>)> {
        for bucket in self.chain() {
            for slot in bucket.matches(hash, ADDRESS_MASK | IDLE) {
                match self.record_in(slot.load(Acquire)) {
                    Some(record) if same(record.key(), key) => return Some((slot, record)),
                    _ => {}
                }
            }
        }
        None
    }

    /// The slot that probably has this hash, unless it is idle. Starts to load `lines` cache lines of its record.
    #[inline(always)]
    pub(crate) fn likely_slot(&self, hash: u64, lines: usize) -> Option<Slot<'_>> {
        let Some(slot) = self.matches(hash, ADDRESS_MASK).next() else {
            prefetch(self.overflow.load(Relaxed));
            return None;
        };
        let address = (slot.load(Relaxed) & ADDRESS_MASK) as usize;
        (0..lines).for_each(|line| prefetch(ptr::without_provenance::<u8>(address + 64 * line)));
        Some(Slot(slot))
    }

    /// Starts to load the record of a hash that is in the next bucket of the chain.
    #[cold]
    pub(crate) fn prefetch_overflow(&self, hash: u64, lines: usize) {
        self.chain().nth(1).inspect(|next| _ = next.likely_slot(hash, lines));
    }

    /// Looks a key up without the latch.
    #[inline(always)]
    pub(crate) fn look(&self, hash: u64, key: &[u8]) -> Result<Found<'_>, Unsettled> {
        let state = self.settled()?;
        if let Some((_, record)) = self.search(hash, key) {
            return Ok(Found::Present(record));
        }
        // The key may have been deleted during the search, by a version that `state` lacks.
        if self.settled()? != state {
            return Err(Unsettled::Latched);
        }
        Ok(Found::Absent(Version(state >> DELETED_SHIFT)))
    }

    /// The bucket's state, if no writer is at work on it.
    #[inline]
    pub(crate) fn settled(&self) -> Result<u64, Unsettled> {
        // Sequential consistency: of two writers that each read what the other has latched, at
        // least one must see the latch.
        match self.state.load(SeqCst) {
            state if state & (LATCHED | MOVED) == 0 => Ok(state),
            state if state & MOVED != 0 => Err(Unsettled::Moved),
            _ => Err(Unsettled::Latched),
        }
    }

    /// The highest version deleted from the bucket.
    pub(crate) fn deleted(&self) -> Version {
        Version(self.state.load(Acquire) >> DELETED_SHIFT)
    }

    /// The records of the chain. Each that is there throughout is seen.
    pub(crate) fn records(&self) -> impl Iterator<Item = RecordRef<'_>> {
        let slots = self.chain().flat_map(|bucket| &bucket.slots);
        slots.filter_map(|slot| self.record_in(slot.load(Acquire)))
    }

    /// The same of those that are idle.
    pub(crate) fn idle_records(&self) -> impl Iterator<Item = RecordRef<'_>> {
        let slots = self.chain().flat_map(|bucket| &bucket.slots).map(|slot| slot.load(Acquire));
        slots.filter(|slot| slot & IDLE != 0).filter_map(|slot| self.record_in(slot))
    }

    /// Marks the records of the chain as idle, and returns how many. It needs no latch.
    pub(crate) fn mark_idle(&self) -> u64 {
        let mark = |slot: &AtomicU64| {
            let content = slot.load(Relaxed);
            if content != 0 && content & IDLE == 0 {
                _ = slot.compare_exchange(content, content | IDLE, Relaxed, Relaxed);
            }
            u64::from(content != 0)
        };
        self.chain().flat_map(|bucket| &bucket.slots).map(mark).sum()
    }

    /// Takes that mark off a key's record, and tells whether it was there.
    pub(crate) fn note_use(&self, hash: u64, key: &[u8]) -> bool {
        self.search(hash, key).is_some_and(|(slot, _)| {
            slot.load(Relaxed) & IDLE != 0 && slot.fetch_and(!IDLE, Relaxed) & IDLE != 0
        })
    }

    /// Takes the latch, waiting for it if need be. Fails if the bucket has moved.
    #[inline]
    pub(crate) fn latch(&self) -> Option<Latch<'_>> {
        let backoff = Backoff::new();
        loop {
            match self.settled() {
                Ok(state) => {
                    if self.state.compare_exchange(state, state | LATCHED, SeqCst, Relaxed).is_ok()
                    {
                        return Some(Latch { bucket: self, state });
                    }
                }
                Err(Unsettled::Latched) => backoff.snooze(),
                Err(Unsettled::Moved) => return None,
            }
        }
    }

    /// Puts a record's address into a free slot. Only one thread may do so at a time.
    pub(crate) fn place(&self, hash: u64, address: usize) {
        assert!(address as u64 <= ADDRESS_MASK, "user addresses have at most 48 bits");
        let content = tag(hash) | address as u64;
        let mut slots = self.chain().flat_map(|bucket| &bucket.slots);
        if let Some(free) = slots.find(|slot| slot.load(Relaxed) == 0) {
            return free.store(content, Release);
        }
        let more = Box::new(Self::default());
        more.slots[0].store(content, Relaxed);
        let last = self.chain().last().expect("a chain has a first bucket");
        last.overflow.store(Box::into_raw(more), Release);
    }
}

impl Drop for Bucket {
    /// Frees the chain but not the records, which a newer segment may have taken over.
    fn drop(&mut self) {
        let mut next = std::mem::take(self.overflow.get_mut());
        while !next.is_null() {
            // SAFETY: it came from `Box::into_raw`, and only this chain points to it.
            let mut bucket = unsafe { Box::from_raw(next) };
            next = std::mem::take(bucket.overflow.get_mut());
        }
    }
}

/// A slot in the first bucket of a chain: a short cut to a key that was there a moment ago.
#[derive(Clone, Copy)]
pub(crate) struct Slot<'g>(&'g AtomicU64);

impl<'g> Slot<'g> {
    pub(crate) fn address(self) -> usize {
        ptr::from_ref(self.0).expose_provenance()
    }

    /// The slot at an address from [`Slot::address`], or none for 0.
    ///
    /// # Safety
    ///
    /// The epoch that reached the slot must be pinned for `'g`.
    #[inline]
    pub(crate) unsafe fn at(address: usize) -> Option<Self> {
        // SAFETY: the caller's promise.
        unsafe { ptr::with_exposed_provenance::<AtomicU64>(address).as_ref() }.map(Self)
    }

    /// The slot's record, if no writer is at work on its bucket. If not, only a lookup can tell.
    #[inline(always)]
    pub(crate) fn record(self) -> Option<RecordRef<'g>> {
        let start = self.address() & !(align_of::<Bucket>() - 1);
        // SAFETY: a bucket is as large as it is aligned, and its table has exposed its address.
        let bucket: &'g Bucket = unsafe { &*ptr::with_exposed_provenance(start) };
        bucket.settled().ok().and_then(|_| bucket.record_in(self.0.load(Acquire)))
    }
}

/// A key's slot and record in a latched bucket, unless it is absent.
#[derive(Clone, Copy, Default)]
pub(crate) struct Place<'g>(Option<(&'g AtomicU64, RecordRef<'g>)>);

impl Place<'_> {
    pub(crate) fn is_idle(self) -> bool {
        self.0.is_some_and(|(slot, _)| slot.load(Relaxed) & IDLE != 0)
    }
}

/// The right to change a bucket, until this is dropped.
pub(crate) struct Latch<'g> {
    bucket: &'g Bucket,
    /// The state that the bucket gets on release.
    state: u64,
}

impl<'g> Latch<'g> {
    #[inline]
    pub(crate) fn bucket(&self) -> &'g Bucket {
        self.bucket
    }

    /// Finds a key. The answer holds until the latch is released, or that key is changed.
    #[inline(always)]
    pub(crate) fn locate(&self, hash: u64, key: &[u8]) -> Place<'g> {
        Place(self.bucket.search(hash, key))
    }

    /// The same without a search, for a key whose record was lent and is still where it was found.
    #[inline(always)]
    pub(crate) fn place_of(&self, read: &Observed) -> Option<Place<'g>> {
        let Observed::Lent(lent) = read else { return None };
        let offset = lent.place().wrapping_sub(self.bucket.slots.as_ptr().addr());
        let slot = self.bucket.slots.get(offset / size_of::<AtomicU64>())?;
        let record = self.bucket.record_in(slot.load(Acquire))?;
        (record.address() == lent.record().address()).then_some(Place(Some((slot, record))))
    }

    #[inline(always)]
    pub(crate) fn found_at(&self, place: Place<'g>) -> Found<'g> {
        let absent = Found::Absent(Version(self.state >> DELETED_SHIFT));
        place.0.map_or(absent, |(_, record)| Found::Present(record))
    }

    /// Installs a record, and returns the one that it replaces, which readers may still see.
    #[inline]
    pub(crate) fn put(&mut self, hash: u64, record: Record) -> Option<Record> {
        // SAFETY: it has just been located.
        unsafe { self.put_at(self.locate(hash, record.get().key()), hash, record) }
    }

    /// The same without a search.
    ///
    /// # Safety
    ///
    /// This latch located the record's key at `place`, and has not changed that key since.
    #[inline(always)]
    pub(crate) unsafe fn put_at(
        &mut self,
        place: Place<'g>,
        hash: u64,
        record: Record,
    ) -> Option<Record> {
        let Some((slot, old)) = place.0 else {
            self.bucket.place(hash, record.into_address());
            return None;
        };
        slot.store(tag(hash) | record.into_address() as u64, Release);
        // SAFETY: the slot held a count, which it has now given up.
        Some(unsafe { Record::from_address(old.address()) })
    }

    /// The same for another form of the record that is there, which stays as idle as that was.
    ///
    /// # Safety
    ///
    /// As for [`Latch::put_at`].
    pub(crate) unsafe fn exchange_at(&mut self, place: Place<'g>, record: Record) -> Record {
        let (slot, old) = place.0.expect("the key has a record");
        slot.store(slot.load(Relaxed) & !ADDRESS_MASK | record.into_address() as u64, Release);
        // SAFETY: the slot held a count, which it has now given up.
        unsafe { Record::from_address(old.address()) }
    }

    /// Removes a record and returns it. Readers may still see it.
    #[inline]
    pub(crate) fn delete(&mut self, hash: u64, key: &[u8], version: Version) -> Option<Record> {
        let (slot, old) = self.bucket.search(hash, key)?;
        slot.store(0, Release);
        self.state = self.state.max(version.0 << DELETED_SHIFT);
        // SAFETY: the slot held a count, which it has now given up.
        Some(unsafe { Record::from_address(old.address()) })
    }

    /// Sends everyone who comes to this bucket back to the table's directory.
    pub(crate) fn mark_moved(mut self) {
        self.state |= MOVED;
    }
}

impl Drop for Latch<'_> {
    #[inline]
    fn drop(&mut self) {
        self.bucket.state.store(self.state, Release);
    }
}
