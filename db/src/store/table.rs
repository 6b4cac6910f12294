//! A hash table that all workers share, and that grows in bounded steps.
//!
//! ```text
//! the hash's top bits ─▶ directory ─▶ segment; its lowest bits ─▶ bucket ─▶ record
//! ```
//!
//! This is extendible hashing. A full segment doubles until it has 256 buckets, and from then on
//! splits in two, so no step touches more than about a thousand records. Segments cover ranges of
//! hashes, so a place in that order is a cursor that survives any growth.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU64, AtomicUsize};

use crossbeam_epoch::{Atomic, Guard, Owned, Shared};
use crossbeam_utils::Backoff;
use parking_lot::Mutex;
use splinter_sandbox::{KeyHasher, NEVER, Record, RecordRef, prefetch};

use super::bucket::{Bucket, Found, Latch, Unsettled};
use super::buckets::Buckets;

const BUCKETS_MIN: usize = 8;
const BUCKETS_MAX: usize = 256;

/// A segment is full at this many records a bucket, where about one record in 25 has overflowed.
const LOAD_MAX: usize = 4;

/// Keys whose hashes share this many top bits stay in one segment, so the directory is bounded.
const DEPTH_MAX: u32 = 24;

pub(super) struct Segment {
    buckets: Buckets,
    /// How many top bits its keys' hashes share.
    depth: u32,
    counts: crossbeam_utils::CachePadded<Counts>,
}

/// What writers change, kept off the cache line that every lookup reads.
pub(super) struct Counts {
    pub(super) records: AtomicUsize,
    /// No record of the segment expires before this.
    pub(super) expiry_ms: AtomicU64,
}

impl Segment {
    fn new(depth: u32, buckets: Buckets) -> Self {
        let counts = Counts { records: AtomicUsize::new(0), expiry_ms: AtomicU64::new(NEVER) };
        Self { buckets, depth, counts: counts.into() }
    }

    /// An empty segment that remembers what was deleted from this one.
    fn heir(&self, depth: u32, len: usize) -> Self {
        let inherit = |index| Bucket::with_deleted(self.bucket(index as u64).deleted());
        Self::new(depth, Buckets::new(len, inherit))
    }

    #[inline]
    pub(super) fn bucket(&self, hash: u64) -> &Bucket {
        &self.buckets[hash as usize & (self.buckets.len() - 1)]
    }

    fn shortcut(&self) -> usize {
        self.buckets.as_ptr().expose_provenance() | self.buckets.len().ilog2() as usize
    }

    pub(super) fn buckets(&self) -> &[Bucket] {
        &self.buckets
    }

    #[inline]
    pub(super) fn counts(&self) -> &Counts {
        &self.counts
    }

    #[inline]
    pub(super) fn is_full(&self) -> bool {
        self.must_grow_for(0)
    }

    #[inline]
    fn must_grow_for(&self, more: usize) -> bool {
        self.counts.records.load(Relaxed) + more > LOAD_MAX * self.buckets.len()
            && self.depth < DEPTH_MAX
    }

    /// The first hash beyond the segment that covers `hash`, unless it is the last segment.
    pub(super) fn end(&self, hash: u64) -> Option<u64> {
        (hash | u64::MAX >> self.depth).checked_add(1)
    }

    /// Its records, already on their way into the cache.
    pub(super) fn records(&self) -> Vec<RecordRef<'_>> {
        let records = self.buckets.iter().flat_map(Bucket::records);
        records.inspect(|record| prefetch(record.address() as *const u8)).collect()
    }

    fn adopt(&self, hash: u64, record: RecordRef<'_>) {
        self.bucket(hash).place(hash, record.address());
        let Counts { records, expiry_ms } = &*self.counts;
        records.store(records.load(Relaxed) + 1, Relaxed);
        expiry_ms.store(expiry_ms.load(Relaxed).min(record.expiry_ms()), Relaxed);
    }
}

/// A segment for each value of a hash's top `depth` bits. Neighbours may share one.
struct Directory {
    depth: u32,
    segments: Box<[Atomic<Segment>]>,
    /// For each, the address of its buckets with the logarithm of their number in the low bits,
    /// which spares a lookup the cache miss on the segment itself.
    shortcuts: Box<[AtomicUsize]>,
}

impl Directory {
    #[inline]
    fn index(&self, hash: u64) -> usize {
        // In two steps, because a shift by 64 is not defined.
        (hash >> 1 >> (63 - self.depth)) as usize
    }

    fn doubled(&self) -> Self {
        let twice = self.segments.iter().flat_map(|segment| [segment.clone(), segment.clone()]);
        let shortcuts = self.shortcuts.iter().flat_map(|shortcut| [shortcut.load(Relaxed); 2]);
        Self {
            depth: self.depth + 1,
            segments: twice.collect(),
            shortcuts: shortcuts.map(AtomicUsize::new).collect(),
        }
    }
}

pub(crate) struct Table {
    directory: Atomic<Directory>,
    /// Held while a segment is replaced. Reads and writes never wait for it.
    growing: Mutex<()>,
}

impl Table {
    pub(super) fn new() -> Self {
        let first = Segment::new(0, Buckets::new(BUCKETS_MIN, |_| Bucket::default()));
        let shortcuts = Box::new([AtomicUsize::new(first.shortcut())]);
        let directory = Directory { depth: 0, segments: Box::new([Atomic::new(first)]), shortcuts };
        Self { directory: Atomic::new(directory), growing: Mutex::new(()) }
    }

    #[inline]
    pub(super) fn segment<'g>(&'g self, hash: u64, guard: &'g Guard) -> &'g Segment {
        // SAFETY: neither pointer is ever null, and what they replace outlives the guard.
        unsafe {
            let directory = self.directory.load(Acquire, guard).deref();
            directory.segments[directory.index(hash)].load(Acquire, guard).deref()
        }
    }

    #[inline(always)]
    pub(super) fn bucket<'g>(&'g self, hash: u64, guard: &'g Guard) -> &'g Bucket {
        const LOW_BITS: usize = align_of::<Bucket>() - 1;
        // SAFETY: as in `segment`, and the index is masked by the number of buckets.
        unsafe {
            let directory = self.directory.load(Acquire, guard).deref();
            let shortcut = directory.shortcuts[directory.index(hash)].load(Acquire);
            let buckets = std::ptr::with_exposed_provenance::<Bucket>(shortcut & !LOW_BITS);
            &*buckets.add(hash as usize & ((1 << (shortcut & LOW_BITS)) - 1))
        }
    }

    /// The segment of `hash`, once every write that began before this call is in it.
    ///
    /// Only then may its records be walked. A segment that is being replaced still points to
    /// records that writers of its heirs may have retired before this guard was pinned.
    pub(super) fn settled_segment<'g>(&'g self, hash: u64, guard: &'g Guard) -> &'g Segment {
        'again: loop {
            let segment = self.segment(hash, guard);
            for bucket in segment.buckets() {
                let backoff = Backoff::new();
                while let Err(unsettled) = bucket.settled() {
                    if unsettled == Unsettled::Moved {
                        continue 'again;
                    }
                    backoff.snooze();
                }
            }
            return segment;
        }
    }

    /// The records of the segment of `hash`, and the hash at which the next segment begins.
    pub(crate) fn segment_records<'g>(
        &'g self,
        hash: u64,
        guard: &'g Guard,
    ) -> (Vec<RecordRef<'g>>, Option<u64>) {
        let segment = self.settled_segment(hash, guard);
        (segment.records(), segment.end(hash))
    }

    /// The segments in the order of their hashes.
    pub(super) fn segments<'g>(&'g self, guard: &'g Guard) -> impl Iterator<Item = &'g Segment> {
        let mut next = Some(0);
        std::iter::from_fn(move || {
            let segment = self.segment(next?, guard);
            next = segment.end(next?);
            Some(segment)
        })
    }

    pub(crate) fn len(&self, guard: &Guard) -> usize {
        self.segments(guard).map(|segment| segment.counts.records.load(Relaxed)).sum()
    }

    /// Looks a key up, waiting out any latch.
    #[inline]
    pub(super) fn find<'g>(&'g self, hash: u64, key: &[u8], guard: &'g Guard) -> Found<'g> {
        let backoff = Backoff::new();
        loop {
            match self.bucket(hash, guard).look(hash, key) {
                Ok(found) => return found,
                Err(_) => backoff.snooze(),
            }
        }
    }

    /// Replaces the segment of `hash` if it is full. The caller holds no latch.
    #[cold]
    pub(super) fn grow(&self, hash: u64, hasher: &KeyHasher, guard: &Guard) {
        // Whoever is growing the table now will be followed by the next writer to find it full.
        let Some(_growing) = self.growing.try_lock() else { return };
        let old = self.segment(hash, guard);
        if old.is_full() {
            self.replace(hash, old, hasher, guard);
        }
    }

    /// Grows the table to take new keys with these sorted hashes. The caller holds no latch.
    pub(super) fn make_room(&self, mut hashes: &[u64], hasher: &KeyHasher, guard: &Guard) {
        let _growing = self.growing.lock();
        while let Some(&first) = hashes.first() {
            let segment = self.segment(first, guard);
            let more =
                hashes.partition_point(|&hash| segment.end(first).is_none_or(|end| hash < end));
            if segment.must_grow_for(more) {
                self.replace(first, segment, hasher, guard);
            } else {
                hashes = &hashes[more..];
            }
        }
    }

    /// Doubles or splits a segment. The caller holds `growing`.
    fn replace(&self, hash: u64, old: &Segment, hasher: &KeyHasher, guard: &Guard) {
        let latch = |bucket| Bucket::latch(bucket).expect("only the grower moves buckets");
        let latches: Vec<Latch<'_>> = old.buckets.iter().map(latch).collect();
        let heirs = match old.buckets.len() {
            BUCKETS_MAX => [(); 2].map(|()| old.heir(old.depth + 1, BUCKETS_MAX)).into(),
            len => vec![old.heir(old.depth, 2 * len)],
        };
        for record in old.records() {
            let hash = hasher.hash(record.key());
            heirs[(hash << old.depth >> 63) as usize % heirs.len()].adopt(hash, record);
        }
        self.publish(hash, old, heirs, guard);
        latches.into_iter().for_each(Latch::mark_moved);
        // SAFETY: the directory no longer leads to it.
        unsafe { guard.defer_destroy(Shared::from(std::ptr::from_ref(old))) };
    }

    fn publish(&self, hash: u64, old: &Segment, heirs: Vec<Segment>, guard: &Guard) {
        let current = self.directory.load(Acquire, guard);
        // SAFETY: it is never null, and only the grower replaces it.
        let mut directory = unsafe { current.deref() };
        if heirs[0].depth > directory.depth {
            let doubled = Owned::new(directory.doubled()).into_shared(guard);
            self.directory.store(doubled, Release);
            // SAFETY: the old one can no longer be reached, and the new one was just made.
            unsafe {
                guard.defer_destroy(current);
                directory = doubled.deref();
            }
        }
        let span = 1 << (directory.depth - old.depth);
        let (first, share) = (directory.index(hash) & !(span - 1), span / heirs.len());
        for (start, heir) in (first..).step_by(share).zip(heirs) {
            let (shortcut, heir) = (heir.shortcut(), Owned::new(heir).into_shared(guard));
            for place in start..start + share {
                directory.segments[place].store(heir, SeqCst);
                directory.shortcuts[place].store(shortcut, SeqCst);
            }
        }
    }
}

impl Drop for Table {
    fn drop(&mut self) {
        // SAFETY: nobody else can reach the table, and each current segment holds one count of
        // each of its records.
        unsafe {
            let guard = crossbeam_epoch::unprotected();
            let segments: Vec<_> = self.segments(guard).map(std::ptr::from_ref).collect();
            for segment in segments {
                let segment = Shared::from(segment).into_owned();
                for record in segment.records() {
                    drop(Record::from_address(record.address()));
                }
            }
            drop(self.directory.load(Relaxed, guard).into_owned());
        }
    }
}
