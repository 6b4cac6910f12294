//! A record: one counted allocation, which never changes once it is shared.
//!
//! ```text
//! version: 8  expiry: 6  key length: 2  value length: 4  holders: 4  key  padding  value
//! ```

use std::alloc::{self, Layout};
use std::marker::PhantomData;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering, fence};

use splinter_api::abi::VALUE_ALIGN;
use splinter_wire::Version;

/// The expiry of a record that does not expire; any later time means the same.
pub const NEVER: u64 = (1 << 48) - 1;

#[repr(C)]
struct Header {
    /// Set by the commit that shares the record. It is atomic only to be set through a reference.
    version: AtomicU64,
    /// The expiry in milliseconds since the Unix epoch, above the key's length.
    expiry_and_key_len: u64,
    value_len: u32,
    holders: AtomicU32,
}

#[inline]
fn value_offset(key_len: usize) -> usize {
    (size_of::<Header>() + key_len).next_multiple_of(VALUE_ALIGN)
}

#[inline]
fn layout(key_len: usize, value_len: usize) -> Layout {
    let layout = Layout::from_size_align(value_offset(key_len) + value_len, VALUE_ALIGN);
    layout.expect("both lengths fit their fields")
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
        unsafe { self.0.as_ref() }
    }

    #[inline]
    fn key_len(self) -> usize {
        usize::from(self.header().expiry_and_key_len as u16)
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
        self.header().expiry_and_key_len >> 16
    }

    /// Its key.
    #[inline]
    pub fn key(self) -> &'a [u8] {
        // SAFETY: the key follows the header, and was written when the record was made.
        unsafe { std::slice::from_raw_parts(self.at_offset(size_of::<Header>()), self.key_len()) }
    }

    /// Its value, aligned to eight bytes.
    #[inline]
    pub fn value(self) -> &'a [u8] {
        let start = self.at_offset(value_offset(self.key_len()));
        // SAFETY: the value was written or zeroed when the record was made.
        unsafe { std::slice::from_raw_parts(start, self.header().value_len as usize) }
    }

    /// The size of its allocation.
    #[inline]
    pub fn size(self) -> usize {
        value_offset(self.key_len()) + self.header().value_len as usize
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
    #[inline]
    pub fn new(key: &[u8], value: &[u8], expiry_ms: u64) -> Self {
        // SAFETY: the value is written before the record is used.
        unsafe {
            let mut record = Self::without_value(key, value.len(), expiry_ms);
            record.value_start().copy_from_nonoverlapping(value.as_ptr(), value.len());
            record
        }
    }

    /// A record whose value is `len` zeroes.
    pub(crate) fn zeroed(key: &[u8], len: usize) -> Self {
        // SAFETY: the value is written before the record is used.
        unsafe {
            let mut record = Self::without_value(key, len, NEVER);
            record.value_start().write_bytes(0, len);
            record
        }
    }

    #[inline]
    unsafe fn without_value(key: &[u8], value_len: usize, expiry_ms: u64) -> Self {
        let key_len = u16::try_from(key.len()).expect("the limit on keys fits 16 bits");
        let header = Header {
            version: AtomicU64::new(0),
            expiry_and_key_len: expiry_ms.clamp(1, NEVER) << 16 | u64::from(key_len),
            value_len: u32::try_from(value_len).expect("the limit on values fits 32 bits"),
            holders: AtomicU32::new(1),
        };
        let layout = layout(key.len(), value_len);
        // SAFETY: the layout is not empty, and has room for the header and the key.
        unsafe {
            let Some(start) = NonNull::new(crate::spares::alloc(layout).cast::<Header>()) else {
                alloc::handle_alloc_error(layout)
            };
            start.write(header);
            start.add(1).cast::<u8>().as_ptr().copy_from_nonoverlapping(key.as_ptr(), key.len());
            Self(RecordRef(start, PhantomData))
        }
    }

    /// Where the value starts. It may be written only until the record is first read.
    #[inline]
    pub(crate) fn value_start(&mut self) -> *mut u8 {
        self.0.at_offset(value_offset(self.0.key_len()))
    }

    /// Sets the expiry of a record that has never been shared.
    pub(crate) fn set_expiry(&mut self, expiry_ms: u64) {
        assert_eq!(self.0.header().holders.load(Ordering::Acquire), 1);
        let packed = expiry_ms.clamp(1, NEVER) << 16 | self.0.key_len() as u64;
        // SAFETY: this is the only holder, and it is borrowed exclusively.
        unsafe { (*self.0.0.as_ptr()).expiry_and_key_len = packed };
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
        if self.0.header().holders.fetch_sub(1, Ordering::Release) == 1 {
            fence(Ordering::Acquire);
            let layout = layout(self.0.key_len(), self.0.header().value_len as usize);
            // SAFETY: this was the last holder, and the record was allocated with this layout.
            unsafe { crate::spares::dealloc(self.0.0.as_ptr().cast(), layout) };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_aligned_and_whole_behind_keys_of_any_length() {
        for key_len in 0..20 {
            let key = vec![7; key_len];
            let record = Record::new(&key, b"value", 12);
            let held = record.get().hold();
            drop(record);
            let view = held.get();
            assert_eq!((view.key(), view.value(), view.expiry_ms()), (&key[..], &b"value"[..], 12));
            assert_eq!(view.value().as_ptr().addr() % VALUE_ALIGN, 0);
        }
    }

    #[test]
    fn an_expiry_too_far_away_is_never() {
        assert_eq!(Record::new(b"k", b"", u64::MAX).get().expiry_ms(), NEVER);
    }
}
