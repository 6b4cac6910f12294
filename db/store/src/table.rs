//! A hash table that all workers share, and that grows and shrinks in bounded steps.
//!
//! ```text
//! the hash's top bits ─▶ directory ─▶ segment; its lowest bits ─▶ bucket ─▶ record
//! ```
//!
//! This is extendible hashing. A full segment doubles until it has 256 buckets, and from then on
//! splits in two, so no step touches more than about a thousand records. Shrinking undoes those
//! steps. Segments cover ranges of hashes, so a place in that order is a cursor that survives both,
//! though after a merge it may lie in the middle of a segment.

use std::sync::OnceLock;

use splinter_txn::{KeyHasher, NEVER, Record, RecordRef, prefetch};
use splinter_wire::Version;

use crate::bucket::{Bucket, Latch, Unsettled};
use crate::buckets::Buckets;
use crate::index::Index;
use crate::sync::Backoff;
use crate::sync::Mutex;
use crate::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use crate::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use crate::sync::epoch::{self, Atomic, Guard, Owned, Shared};

/// Under loom, segments are small enough to double and split within a few steps.
const BUCKETS_MIN: usize = if cfg!(loom) { 2 } else { 8 };
const BUCKETS_MAX: usize = if cfg!(loom) { 4 } else { 256 };

/// A segment is full at this many records a bucket, where about one record in 25 has overflowed.
const LOAD_MAX: usize = 4;

/// It is sparse at this many records for every four buckets, and in half as many is far from full.
const LOAD_OF_FOUR_MIN: usize = 5;

/// Keys whose hashes share this many top bits stay in one segment, so the directory is bounded.
const DEPTH_MAX: u32 = 24;

pub(crate) struct Segment {
    buckets: Buckets,
    /// How many top bits its keys' hashes share.
    depth: u32,
    counts: crossbeam_utils::CachePadded<Counts>,
}

/// What writers change, kept off the cache line that every lookup reads.
pub(crate) struct Counts {
    pub(crate) records: AtomicUsize,
    /// No record of the segment expires before this.
    pub(crate) expiry_ms: AtomicU64,
}

impl Segment {
    fn new(depth: u32, buckets: Buckets) -> Self {
        let counts = Counts { records: AtomicUsize::new(0), expiry_ms: AtomicU64::new(NEVER) };
        Self { buckets, depth, counts: counts.into() }
    }

    /// An empty segment that remembers what was deleted from those that it replaces.
    fn heir(olds: &[&Self], depth: u32, len: usize) -> Self {
        let inherit = |index: usize| {
            let sources = olds
                .iter()
                .flat_map(|old| old.buckets[index & (old.buckets.len() - 1)..].iter().step_by(len));
            Bucket::with_deleted(sources.map(Bucket::deleted).max().unwrap_or_default())
        };
        Self::new(depth, Buckets::new(len, inherit))
    }

    #[inline]
    pub(crate) fn bucket(&self, hash: u64) -> &Bucket {
        &self.buckets[hash as usize & (self.buckets.len() - 1)]
    }

    fn shortcut(&self) -> usize {
        self.buckets.as_ptr().expose_provenance() | self.buckets.len().ilog2() as usize
    }

    pub(crate) fn buckets(&self) -> &[Bucket] {
        &self.buckets
    }

    #[inline]
    pub(crate) fn counts(&self) -> &Counts {
        &self.counts
    }

    /// The caller holds the latch of the bucket that has lost the record.
    #[inline]
    pub(crate) fn count_removal(&self) {
        // Sequential consistency, here and in `is_sparse`: a sweep that is beginning sees this
        // removal, or else the remover sees that it must ask for another sweep.
        self.counts.records.fetch_sub(1, SeqCst);
    }

    #[inline]
    pub(crate) fn is_full(&self) -> bool {
        self.must_grow_for(0)
    }

    #[inline]
    fn must_grow_for(&self, more: usize) -> bool {
        self.counts.records.load(Relaxed) + more > LOAD_MAX * self.buckets.len()
            && self.depth < DEPTH_MAX
    }

    /// Whether it could do with fewer buckets or, at the least size, with none.
    #[inline]
    pub(crate) fn is_sparse(&self) -> bool {
        let (records, len) = (self.counts.records.load(SeqCst), self.buckets.len());
        records == 0 || (len > BUCKETS_MIN && 4 * records <= LOAD_OF_FOUR_MIN * len)
    }

    pub(crate) fn is_whole_table(&self) -> bool {
        self.depth == 0
    }

    /// The caller holds its table's `resizing`.
    fn latch_all(&self) -> impl Iterator<Item = Latch<'_>> {
        self.buckets.iter().map(|bucket| bucket.latch().expect("only the resizer moves buckets"))
    }

    /// The first hash beyond the segment that covers `hash`, unless it is the last segment.
    pub(crate) fn end(&self, hash: u64) -> Option<u64> {
        (hash | u64::MAX >> self.depth).checked_add(1)
    }

    /// Its records, already on their way into the cache.
    pub(crate) fn records(&self) -> Vec<RecordRef<'_>> {
        let records = self.buckets.iter().flat_map(Bucket::records);
        records.inspect(|record| prefetch(record.address() as *const u8)).collect()
    }

    /// Starts to load what an insert or a delete changes of it.
    #[inline]
    pub(crate) fn warm_counts(&self) {
        prefetch(self.counts());
        prefetch(&raw const self.buckets);
    }

    /// Starts to load its records. They may have been freed, so nothing is read of them.
    pub(crate) fn warm(&self) {
        self.buckets
            .iter()
            .flat_map(Bucket::records)
            .for_each(|it| prefetch(it.address() as *const u8));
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

    /// The same segments at another depth, which is no less than any of theirs.
    fn with_depth(&self, depth: u32) -> Self {
        let places = (0..1_usize << depth).map(|index| index << self.depth >> depth);
        let shortcut = |place: usize| AtomicUsize::new(self.shortcuts[place].load(Relaxed));
        Self {
            depth,
            segments: places.clone().map(|place| self.segments[place].clone()).collect(),
            shortcuts: places.map(shortcut).collect(),
        }
    }
}

/// One table's records.
pub struct Table {
    directory: Atomic<Directory>,
    /// Held while a segment is replaced. Reads and writes never wait for it. It has the number of
    /// segments that are as deep as the directory.
    resizing: Mutex<usize>,
    /// It is empty for good, and its buckets send everyone back to the store's map of tables.
    is_closed: AtomicBool,
    /// The version at which it was dropped with its records, or 0.
    dropped_at: AtomicU64,
    index: OnceLock<Box<Index>>,
}

impl Table {
    /// A table whose keys are all absent as of this version.
    pub(crate) fn new(deleted: Version) -> Self {
        let first = Segment::new(0, Buckets::new(BUCKETS_MIN, |_| Bucket::with_deleted(deleted)));
        let shortcuts = Box::new([AtomicUsize::new(first.shortcut())]);
        let directory = Directory { depth: 0, segments: Box::new([Atomic::new(first)]), shortcuts };
        let (resizing, is_closed) = (Mutex::new(1), AtomicBool::new(false));
        let (dropped_at, index) = (AtomicU64::new(0), OnceLock::new());
        Self { directory: Atomic::new(directory), resizing, is_closed, dropped_at, index }
    }

    #[inline]
    pub(crate) fn index(&self) -> Option<&Index> {
        self.index.get().map(|index| &**index)
    }

    /// Gives it an index, unless it has one.
    pub(crate) fn add_index(&self, make: impl FnOnce() -> Index) {
        self.index.get_or_init(|| Box::new(make()));
    }

    pub(crate) fn dropped_at(&self) -> Option<Version> {
        Some(Version(self.dropped_at.load(SeqCst))).filter(|version| version.0 > 0)
    }

    pub(crate) fn mark_dropped(&self, version: Version) {
        self.dropped_at.store(version.0, SeqCst);
        self.index().inspect(|index| _ = index.settled.notify(usize::MAX));
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.is_closed.load(SeqCst)
    }

    #[inline]
    pub(crate) fn segment<'g>(&'g self, hash: u64, guard: &'g Guard) -> &'g Segment {
        // SAFETY: neither pointer is ever null, and what they replace outlives the guard.
        unsafe {
            let directory = self.directory.load(Acquire, guard).deref();
            directory.segments[directory.index(hash)].load(Acquire, guard).deref()
        }
    }

    #[inline(always)]
    pub(crate) fn bucket<'g>(&'g self, hash: u64, guard: &'g Guard) -> &'g Bucket {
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
    pub(crate) fn settled_segment<'g>(&'g self, hash: u64, guard: &'g Guard) -> &'g Segment {
        'again: loop {
            let segment = self.segment(hash, guard);
            for bucket in segment.buckets() {
                let backoff = Backoff::new();
                while let Err(unsettled) = bucket.settled() {
                    match unsettled {
                        Unsettled::Latched => backoff.snooze(),
                        Unsettled::Moved if self.is_closed() => return self.segment(hash, guard),
                        Unsettled::Moved => continue 'again,
                    }
                }
            }
            return segment;
        }
    }

    /// The records of the segment of `hash`, and the hash at which the next segment begins.
    pub fn segment_records<'g>(
        &'g self,
        hash: u64,
        guard: &'g Guard,
    ) -> (Vec<RecordRef<'g>>, Option<u64>) {
        let segment = self.settled_segment(hash, guard);
        (segment.records(), segment.end(hash))
    }

    /// The segments in the order of their hashes.
    pub(crate) fn segments<'g>(&'g self, guard: &'g Guard) -> impl Iterator<Item = &'g Segment> {
        let mut next = Some(0);
        std::iter::from_fn(move || {
            let segment = self.segment(next?, guard);
            next = segment.end(next?);
            Some(segment)
        })
    }

    /// How many records it has, counting those that have expired and are not yet swept.
    pub fn len(&self, guard: &Guard) -> usize {
        // A merge behind the count would have some records counted twice.
        let _resizing = self.resizing.lock();
        self.segments(guard).map(|segment| segment.counts.records.load(Relaxed)).sum()
    }

    /// Whether it has any, once every write that began before this call is in it.
    pub(crate) fn has_records(&self, guard: &Guard) -> bool {
        let mut next = Some(0);
        while let Some(hash) = next {
            let segment = self.settled_segment(hash, guard);
            if segment.counts.records.load(Relaxed) > 0 {
                return true;
            }
            next = segment.end(hash);
        }
        false
    }

    /// Replaces the segment of `hash` if it is full. The caller holds no latch.
    #[cold]
    pub(crate) fn grow(&self, hash: u64, hasher: &KeyHasher, guard: &Guard) {
        // Whoever is resizing the table now will be followed by the next writer to find it full.
        let Some(mut deepest) = self.resizing.try_lock() else { return };
        let old = self.segment(hash, guard);
        if old.is_full() {
            self.replace(hash, &[old], Resize::Grow, &mut deepest, hasher, guard);
        }
    }

    /// Grows the table to take new keys with these sorted hashes. The caller holds no latch.
    pub(crate) fn make_room(&self, mut hashes: &[u64], hasher: &KeyHasher, guard: &Guard) {
        let mut deepest = self.resizing.lock();
        while let Some(&first) = hashes.first().filter(|_| !self.is_closed()) {
            let segment = self.segment(first, guard);
            let more =
                hashes.partition_point(|&hash| segment.end(first).is_none_or(|end| hash < end));
            if segment.must_grow_for(more) {
                self.replace(first, &[segment], Resize::Grow, &mut deepest, hasher, guard);
            } else {
                hashes = &hashes[more..];
            }
        }
    }

    /// Halves the segment of `hash`, or merges it with the other half of its range, if they are
    /// sparse. Tells whether it did. The caller holds no latch.
    pub(crate) fn shrink(&self, hash: u64, hasher: &KeyHasher, guard: &Guard) -> bool {
        let mut deepest = self.resizing.lock();
        let old = self.segment(hash, guard);
        let olds = match old.depth {
            0 => vec![old],
            depth => vec![old, self.segment(hash ^ 1 << (64 - depth), guard)],
        };
        let shrinks = old.buckets.len() > BUCKETS_MIN
            && !self.is_closed()
            && olds.iter().all(|it| it.depth == old.depth && it.is_sparse());
        if shrinks {
            self.replace(hash, &olds, Resize::Shrink, &mut deepest, hasher, guard);
        }
        shrinks
    }

    /// Shrinks every segment as far as it can.
    pub(crate) fn shrink_fully(&self, hasher: &KeyHasher, guard: &Guard) {
        let mut next = Some(0);
        while let Some(hash) = next {
            while self.shrink(hash, hasher, guard) {}
            next = self.segment(hash, guard).end(hash);
        }
    }

    /// Closes a table that is one empty segment, once `unlist` has made it unreachable. That is
    /// given the highest version deleted from it. Tells whether it did.
    pub(crate) fn close_if_empty(&self, guard: &Guard, unlist: impl FnOnce(Version)) -> bool {
        let _resizing = self.resizing.lock();
        let segment = self.segment(0, guard);
        let latches: Vec<_> = segment.latch_all().collect();
        if !segment.is_whole_table() || segment.counts.records.load(Relaxed) > 0 {
            return false;
        }
        unlist(segment.buckets.iter().map(Bucket::deleted).max().unwrap_or_default());
        self.is_closed.store(true, SeqCst);
        latches.into_iter().for_each(Latch::mark_moved);
        true
    }

    /// Gives the records of a segment, or of two that are to merge, twice or half as many buckets.
    fn replace(
        &self,
        hash: u64,
        olds: &[&Segment],
        resize: Resize,
        deepest: &mut usize,
        hasher: &KeyHasher,
        guard: &Guard,
    ) {
        // Commits latch in the order of addresses too.
        let mut olds = olds.to_vec();
        olds.sort_unstable_by_key(|old| old.buckets[0].latch_order());
        let latches: Vec<_> = olds.iter().flat_map(|old| old.latch_all()).collect();
        let (depth, len) = (olds[0].depth, olds[0].buckets.len());
        let heir = |depth, len| Segment::heir(&olds, depth, len);
        let heirs = match resize {
            Resize::Grow if len == BUCKETS_MAX => vec![heir(depth + 1, len), heir(depth + 1, len)],
            Resize::Grow => vec![heir(depth, 2 * len)],
            Resize::Shrink if depth > 0 => vec![heir(depth - 1, len)],
            Resize::Shrink => vec![heir(depth, len / 2)],
        };
        for record in olds.iter().flat_map(|old| old.records()) {
            let hash = hasher.hash(record.key());
            heirs[(hash << depth >> 63) as usize % heirs.len()].adopt(hash, record);
        }
        self.publish(hash, depth, heirs, deepest, guard);
        latches.into_iter().for_each(Latch::mark_moved);
        for old in olds {
            // SAFETY: the directory no longer leads to it.
            unsafe { guard.defer_destroy(Shared::from(std::ptr::from_ref(old))) };
        }
    }

    /// Has the directory lead to `heirs`, in place of the segments of `old_depth` around `hash`.
    fn publish(
        &self,
        hash: u64,
        old_depth: u32,
        heirs: Vec<Segment>,
        deepest: &mut usize,
        guard: &Guard,
    ) {
        // SAFETY: it is never null, and only the resizer replaces it.
        let mut directory = unsafe { self.directory.load(Acquire, guard).deref() };
        let depth = heirs[0].depth;
        if depth > directory.depth {
            (directory, *deepest) = (self.replace_directory(directory.with_depth(depth), guard), 0);
        }
        let share = 1 << (directory.depth - depth);
        let first = directory.index(hash) & !(share * heirs.len() - 1);
        for (start, heir) in (first..).step_by(share).zip(heirs) {
            let (shortcut, heir) = (heir.shortcut(), Owned::new(heir).into_shared(guard));
            for place in start..start + share {
                directory.segments[place].store(heir, SeqCst);
                directory.shortcuts[place].store(shortcut, SeqCst);
            }
        }
        if depth > old_depth && depth == directory.depth {
            *deepest += 2;
        } else if depth < old_depth && old_depth == directory.depth {
            *deepest -= 2;
        }
        if *deepest == 0 {
            self.replace_directory(directory.with_depth(depth), guard);
            *deepest = self.segments(guard).filter(|segment| segment.depth == depth).count();
        }
    }

    fn replace_directory<'g>(&self, new: Directory, guard: &'g Guard) -> &'g Directory {
        let (old, new) = (self.directory.load(Acquire, guard), Owned::new(new).into_shared(guard));
        self.directory.store(new, Release);
        // SAFETY: the old one can no longer be reached, and the new one was just made.
        unsafe {
            guard.defer_destroy(old);
            new.deref()
        }
    }
}

#[derive(Clone, Copy)]
enum Resize {
    Grow,
    Shrink,
}

impl Drop for Table {
    fn drop(&mut self) {
        // SAFETY: nobody else can reach the table, and each current segment holds one count of
        // each of its records.
        unsafe {
            let guard = epoch::unprotected();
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
