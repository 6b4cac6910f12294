//! A record: one counted allocation, which never changes once it is shared.
//!
//! ```text
//! version: 8  holders: 4  lengths: 4  [annex: 8  [place: 16]]  key  padding  value
//! ```
//!
//! Only a record that expires, or whose lengths do not fit in the header together, has the annex. One
//! whose value is on a server's disk has the place too. A *stub* is such a record without its value.

use std::alloc::{self, Layout};
use std::marker::PhantomData;
use std::ptr::NonNull;

use splinter_api::abi::VALUE_ALIGN;
use splinter_wire::Version;

use crate::Place;
use crate::sync::atomic::{AtomicU32, AtomicU64, Ordering, fence};
use crate::sync::memory;

/// The expiry of a record that does not expire; any later time means the same.
pub const NEVER: u64 = (1 << 48) - 1;

#[repr(C)]
struct Header {
    /// Set by the commit that shares the record. It is atomic only to be set through a reference.
    version: AtomicU64,
    holders: AtomicU32,
    /// The value's length above a byte for the key's, or else [`HAS_ANNEX`] and the value's alone.
    lengths: u32,
}

const HAS_ANNEX: u32 = 1 << 31;

/// Lengths from these on stand for a record with a place and for a stub, above the value's length.
const HAS_PLACE: u32 = 0b1110 << 28;
const IS_STUB: u32 = 0b1111 << 28;

const PLACE_START: usize = size_of::<Header>() + size_of::<ExpiryField>();
const PLACE_END: usize = PLACE_START + size_of::<Place>();

/// The expiry in milliseconds since the Unix epoch, above two bytes for the key's length.
type ExpiryField = u64;

/// What the header and the annex say.
#[derive(Clone, Copy)]
struct Shape {
    key_start: usize,
    key_len: usize,
    value_len: usize,
    expiry_ms: u64,
}

impl Shape {
    #[inline(always)]
    fn new(key_len: usize, value_len: usize, expiry_ms: u64) -> Self {
        assert!(key_len < 1 << 16 && value_len < 3 << 29, "the limits keep both shorter");
        let is_plain = expiry_ms >= NEVER && key_len < 1 << 8 && value_len < 1 << 23;
        let key_start = size_of::<Header>() + if is_plain { 0 } else { size_of::<ExpiryField>() };
        Self { key_start, key_len, value_len, expiry_ms: expiry_ms.clamp(1, NEVER) }
    }

    #[inline(always)]
    fn packed(self) -> (u32, Option<ExpiryField>) {
        match self.key_start == size_of::<Header>() {
            true => ((self.value_len << 8 | self.key_len) as u32, None),
            false => {
                let annex = self.expiry_ms << 16 | self.key_len as u64;
                (HAS_ANNEX | self.value_len as u32, Some(annex))
            }
        }
    }

    #[inline(always)]
    fn value_start(self) -> usize {
        (self.key_start + self.key_len + VALUE_ALIGN - 1) & !(VALUE_ALIGN - 1)
    }

    #[inline(always)]
    fn layout(self) -> Layout {
        let layout = Layout::from_size_align(self.value_start() + self.value_len, VALUE_ALIGN);
        layout.expect("both lengths fit their fields")
    }
}

/// A record that something else keeps alive for `'a`.
#[derive(Clone, Copy)]
pub struct RecordRef<'a>(NonNull<Header>, PhantomData<&'a Header>);

// SAFETY: a shared record does not change, and its count is atomic.
unsafe impl Send for RecordRef<'_> {}
// SAFETY: as for `Send`.
unsafe impl Sync for RecordRef<'_> {}

impl<'a> RecordRef<'a> {
    /// The record at `address`.
    ///
    /// # Safety
    ///
    /// `address` came from [`RecordRef::address`], and the record stays alive for `'a`.
    #[inline]
    pub unsafe fn at(address: usize) -> Self {
        // SAFETY: the address of a record is not null.
        let header =
            unsafe { NonNull::new_unchecked(std::ptr::with_exposed_provenance_mut(address)) };
        Self(header, PhantomData)
    }

    /// Where the record is.
    #[inline]
    pub fn address(self) -> usize {
        self.0.as_ptr().expose_provenance()
    }

    #[inline]
    fn header(self) -> &'a Header {
        // SAFETY: the record is alive for `'a`.
        unsafe { crate::sync::read(self.0.as_ptr()) }
    }

    #[inline(always)]
    fn shape(self) -> Shape {
        let (lengths, end) = (self.header().lengths, size_of::<Header>());
        if lengths & HAS_ANNEX == 0 {
            let (key_len, value_len) = (usize::from(lengths as u8), lengths as usize >> 8);
            return Shape { key_start: end, key_len, value_len, expiry_ms: NEVER };
        }
        // SAFETY: the annex follows the header, and was written when the record was made.
        let annex = unsafe { self.at_offset(end).cast::<ExpiryField>().read() };
        let (key_start, value_len) = match lengths {
            ..HAS_PLACE => (PLACE_START, lengths & !HAS_ANNEX),
            HAS_PLACE..IS_STUB => (PLACE_END, lengths & !IS_STUB),
            IS_STUB.. => (PLACE_END, 0),
        };
        let (key_len, value_len) = (usize::from(annex as u16), value_len as usize);
        Shape { key_start, key_len, value_len, expiry_ms: annex >> 16 }
    }

    #[inline]
    fn at_offset(self, offset: usize) -> *mut u8 {
        self.0.as_ptr().cast::<u8>().wrapping_add(offset)
    }

    /// Its version.
    #[inline]
    pub fn version(self) -> Version {
        Version(self.header().version.load(Ordering::Relaxed))
    }

    /// Gives a record its version, before it is shared.
    #[inline]
    pub fn stamp(self, version: Version) {
        self.header().version.store(version.0, Ordering::Relaxed);
    }

    /// The first millisecond since the Unix epoch in which it is absent, or [`NEVER`]. It is
    /// never 0, so there is a time at which every record is live.
    #[inline]
    pub fn expiry_ms(self) -> u64 {
        self.shape().expiry_ms
    }

    /// Its key.
    #[inline]
    pub fn key(self) -> &'a [u8] {
        let Shape { key_start, key_len, .. } = self.shape();
        // SAFETY: the key was written when the record was made.
        unsafe { std::slice::from_raw_parts(self.at_offset(key_start), key_len) }
    }

    /// Its value, aligned to eight bytes. It must not be a stub.
    #[inline]
    pub fn value(self) -> &'a [u8] {
        debug_assert!(!self.is_stub(), "the value is on the disk");
        let shape = self.shape();
        // SAFETY: the value was written or zeroed when the record was made.
        unsafe { std::slice::from_raw_parts(self.at_offset(shape.value_start()), shape.value_len) }
    }

    /// Whether its value is only on the disk.
    #[inline(always)]
    pub fn is_stub(self) -> bool {
        self.header().lengths >= IS_STUB
    }

    /// Whether it has this key and its value, and is live at this time.
    #[inline(always)]
    pub fn answers(self, key: &[u8], now_ms: u64) -> bool {
        // Most have no annex, and for those the key is all that there is to check.
        if self.header().lengths & HAS_ANNEX == 0 {
            return crate::same(self.key(), key);
        }
        std::hint::cold_path();
        !self.is_stub() && self.expiry_ms() > now_ms && crate::same(self.key(), key)
    }

    /// Where its value is on the disk, if it is there.
    #[inline(always)]
    pub fn place(self) -> Option<&'a Place> {
        // SAFETY: such a record was made with a place there.
        (self.header().lengths >= HAS_PLACE)
            .then(|| unsafe { &*self.at_offset(PLACE_START).cast() })
    }

    /// The length of its value, wherever that is.
    #[inline(always)]
    pub fn value_len(self) -> usize {
        match self.header().lengths {
            lengths @ HAS_PLACE.. => (lengths & !IS_STUB) as usize,
            _ => self.shape().value_len,
        }
    }

    /// The size that its allocation would have if it had never been on the disk.
    #[inline(always)]
    pub fn plain_size(self) -> usize {
        #[cold]
        fn with_annex(record: RecordRef<'_>) -> usize {
            Shape::new(record.key().len(), record.value_len(), record.expiry_ms()).layout().size()
        }
        if self.header().lengths & HAS_ANNEX == 0 { self.size() } else { with_annex(self) }
    }

    /// The size of its stub.
    #[inline]
    pub fn stub_size(self) -> usize {
        Shape { key_start: PLACE_END, ..self.shape() }.value_start()
    }

    /// Its stub, for a value at this place.
    pub fn stub(self, place: Place) -> Record {
        let stub = Record::stub(self.key(), self.value_len(), self.expiry_ms(), place);
        stub.get().stamp(self.version());
        stub
    }

    /// The same record with its value, and with a place or without.
    pub fn with_value(self, value: &[u8], place: Option<Place>) -> Record {
        let (key, expiry_ms) = (self.key(), self.expiry_ms());
        let record = match place {
            Some(place) => Record::placed((key, value, expiry_ms), (HAS_PLACE, value.len()), place),
            None => Record::new(key, value, expiry_ms),
        };
        record.get().stamp(self.version());
        record
    }

    /// The size of its allocation.
    #[inline]
    pub fn size(self) -> usize {
        self.layout().size()
    }

    #[inline]
    pub(crate) fn layout(self) -> Layout {
        self.shape().layout()
    }

    /// A copy to replace it with, if it is on a page that compaction is emptying.
    pub fn relocate(self) -> Option<Record> {
        // SAFETY: the record is alive, and the new block is for the same layout.
        unsafe {
            let block = crate::memory::replacement(self.0.as_ptr().cast(), self.layout())?;
            Some(self.copy_to(block))
        }
    }

    /// A record of its own with the same version and contents.
    ///
    /// # Safety
    ///
    /// `block` was allocated for this record's layout, and is unused.
    unsafe fn copy_to(self, block: *mut u8) -> Record {
        let (version, holders) = (AtomicU64::new(self.version().0), AtomicU32::new(1));
        let rest = size_of::<Header>();
        // The copy has a count of its own on the file.
        std::mem::forget(self.place().cloned());
        // SAFETY: the caller's promise. All but the header is never written once it is shared.
        unsafe {
            block.cast::<Header>().write(Header {
                version,
                holders,
                lengths: self.header().lengths,
            });
            block.add(rest).copy_from_nonoverlapping(self.at_offset(rest), self.size() - rest);
            Record::from_address(block.expose_provenance())
        }
    }

    /// Keeps the record alive for as long as the result lives.
    #[inline]
    pub fn hold(self) -> Record {
        // Each holder takes memory of its own under a budget, so the count cannot overflow.
        self.header().holders.fetch_add(1, Ordering::Relaxed);
        Record(RecordRef(self.0, PhantomData))
    }
}

/// One count of a record.
pub struct Record(RecordRef<'static>);

impl Record {
    /// A record with a copy of `key` and `value`, whose lengths are within the limits.
    #[inline(always)]
    pub fn new(key: &[u8], value: &[u8], expiry_ms: u64) -> Self {
        // SAFETY: the value is written before the record is used.
        unsafe {
            let mut record = Self::without_value(key, value.len(), expiry_ms);
            record.value_start().copy_from_nonoverlapping(value.as_ptr(), value.len());
            record
        }
    }

    /// A record whose value is `len` zeroes.
    pub fn zeroed(key: &[u8], len: usize) -> Self {
        // SAFETY: the value is written before the record is used.
        unsafe {
            let mut record = Self::without_value(key, len, NEVER);
            record.value_start().write_bytes(0, len);
            record
        }
    }

    /// A stub for a value of this length.
    pub fn stub(key: &[u8], value_len: usize, expiry_ms: u64, place: Place) -> Self {
        Self::placed((key, &[], expiry_ms), (IS_STUB, value_len), place)
    }

    fn placed(
        (key, kept, expiry_ms): (&[u8], &[u8], u64),
        (form, value_len): (u32, usize),
        place: Place,
    ) -> Self {
        assert!(value_len <= !IS_STUB as usize, "a longer value stays in memory");
        let shape = Shape { key_start: PLACE_END, ..Shape::new(key.len(), kept.len(), expiry_ms) };
        // SAFETY: the shape has room for the place and for what is kept, and both are written here.
        unsafe {
            let mut record =
                Self::allocate(key, shape, (form | value_len as u32, shape.packed().1));
            record.0.at_offset(PLACE_START).cast::<Place>().write(place);
            record.value_start().copy_from_nonoverlapping(kept.as_ptr(), kept.len());
            record
        }
    }

    #[inline(always)]
    unsafe fn without_value(key: &[u8], value_len: usize, expiry_ms: u64) -> Self {
        let shape = Shape::new(key.len(), value_len, expiry_ms);
        // SAFETY: the caller's promise.
        unsafe { Self::allocate(key, shape, shape.packed()) }
    }

    #[inline(always)]
    unsafe fn allocate(
        key: &[u8],
        shape: Shape,
        (lengths, annex): (u32, Option<ExpiryField>),
    ) -> Self {
        let layout = shape.layout();
        // SAFETY: the layout is not empty, and has room for the header, any annex and the key.
        unsafe {
            let Some(start) = NonNull::new(memory::alloc(layout).cast::<Header>()) else {
                alloc::handle_alloc_error(layout)
            };
            start.write(Header { version: AtomicU64::new(0), holders: AtomicU32::new(1), lengths });
            annex.inspect(|&annex| start.add(1).cast::<ExpiryField>().write(annex));
            let record = RecordRef(start, PhantomData);
            record.at_offset(shape.key_start).copy_from_nonoverlapping(key.as_ptr(), key.len());
            Self(record)
        }
    }

    #[cold]
    unsafe fn free_with_place(&mut self) {
        // SAFETY: the caller is the last holder of a record that has a place.
        unsafe {
            self.0.at_offset(PLACE_START).cast::<Place>().drop_in_place();
            memory::dealloc(self.0.0.as_ptr().cast(), self.0.layout());
        }
    }

    /// Where the value starts. It may be written only until the record is first read.
    #[inline]
    pub fn value_start(&mut self) -> *mut u8 {
        self.0.at_offset(self.0.shape().value_start())
    }

    /// The same key and value with this expiry, which may take a copy.
    pub fn expiring(self, expiry_ms: u64) -> Self {
        match self.get() {
            record if record.expiry_ms() == expiry_ms.min(NEVER) => self,
            record => Self::new(record.key(), record.value(), expiry_ms),
        }
    }

    /// The record.
    #[inline]
    pub fn get(&self) -> RecordRef<'_> {
        self.0
    }

    /// Gives the count up to whoever keeps the address.
    #[inline]
    pub fn into_address(self) -> usize {
        std::mem::ManuallyDrop::new(self).0.address()
    }

    /// Takes back a count that [`Record::into_address`] gave up.
    ///
    /// # Safety
    ///
    /// Each count may be taken back once.
    #[inline]
    pub unsafe fn from_address(address: usize) -> Self {
        // SAFETY: the count keeps the record alive.
        Self(unsafe { RecordRef::at(address) })
    }
}

impl Drop for Record {
    #[inline]
    fn drop(&mut self) {
        // Nobody can take a count on a record that only this one keeps alive.
        let holders = &self.0.header().holders;
        if holders.load(Ordering::Relaxed) == 1 || holders.fetch_sub(1, Ordering::Release) == 1 {
            fence(Ordering::Acquire);
            let shape = self.0.shape();
            // SAFETY: this was the last holder, and the record was made with this shape.
            unsafe {
                if shape.key_start == PLACE_END {
                    return self.free_with_place();
                }
                memory::dealloc(self.0.0.as_ptr().cast(), shape.layout());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn records_are_whole_and_aligned_on_both_sides_of_every_limit_of_the_header() {
        let keys = (0..20).chain([255, 256, 65_535]).map(|key_len| (key_len, 5));
        let values = [0, 232, 233, 1000, 1001, 16_344, 16_345, (1 << 23) - 1, 1 << 23]
            .map(|value_len| (8, value_len));
        for (key_len, value_len) in keys.chain(values) {
            for expiry_ms in [12, NEVER - 1, NEVER] {
                let (key, value) = (vec![7; key_len], vec![9; value_len]);
                let record = Record::new(&key, &value, NEVER).expiring(expiry_ms);
                let held = record.get().hold();
                drop(record);
                let view = held.get();
                assert!((view.key(), view.value(), view.expiry_ms()) == (&key, &value, expiry_ms));
                assert_eq!(view.value().as_ptr().addr() % VALUE_ALIGN, 0);
            }
        }
    }

    #[test]
    fn a_record_keeps_all_but_its_value_through_each_form_and_lets_its_file_go() {
        let (read, (live_bytes, named_by)) = (Box::new(|_, _: &mut _| Ok(())), Default::default());
        let file = std::sync::Arc::new(crate::SegmentFile {
            number: 1,
            descriptor: None,
            read,
            live_bytes,
            named_by,
        });
        let place = || Place { file: file.clone(), offset: 7, checksum: 9 };
        for (key_len, expiry_ms) in [(0, NEVER), (5, 12), (300, NEVER)] {
            let (key, value) = (vec![7; key_len], [9; 100]);
            let plain = Record::new(&key, &value, expiry_ms);
            plain.get().stamp(Version(3));
            let stub = plain.get().stub(place());
            let [both, back] = [Some(place()), None].map(|it| stub.get().with_value(&value, it));
            for (form, is_stub, has_place) in
                [(stub, true, true), (both, false, true), (back, false, false)]
            {
                let form = form.get();
                assert_eq!(
                    (form.key(), form.expiry_ms(), form.version()),
                    (&*key, expiry_ms, Version(3))
                );
                assert_eq!((form.value_len(), form.plain_size()), (100, plain.get().size()));
                assert_eq!(
                    (form.is_stub(), form.place().map(|it| it.offset)),
                    (is_stub, has_place.then_some(7))
                );
                assert!(if is_stub {
                    form.size() == plain.get().stub_size()
                } else {
                    form.value() == value
                });
            }
        }
        assert_eq!(std::sync::Arc::strong_count(&file), 1);
    }

    #[test]
    fn an_expiry_too_far_away_is_never() {
        assert_eq!(Record::new(b"k", b"", u64::MAX).get().expiry_ms(), NEVER);
    }
}
