//! What is particular to native code: finding the table of host functions, and using its memory.

mod runtime;

use alloc::string::ToString;
use core::fmt;

use super::store::{Store, name};
use crate::abi::{self, Host, Range};
use crate::{Error, Table};

/// The host of the running call.
#[inline(always)]
pub(super) fn host() -> &'static Host {
    let marker = core::mem::MaybeUninit::<u8>::uninit();
    let region = marker.as_ptr().addr() & !(abi::REGION_BYTES - 1);
    // SAFETY: guest code runs only on a stack inside a region, whose table outlives the call.
    // Every region of a process holds the same table, so a call may move between threads.
    unsafe { &*core::ptr::with_exposed_provenance(region + abi::HOST_OFFSET) }
}

/// Defines the way to the host for the functions that came with one version of the ABI.
///
/// The linker keeps the static only if it keeps a caller, so its section tells the compiler
/// whether the library needs that version. The names are [`abi::VERSION_SECTIONS`].
macro_rules! host_of_version {
    ($name:ident, $section:literal) => {
        #[inline(always)]
        pub(super) fn $name() -> &'static Host {
            #[unsafe(link_section = $section)]
            static USED: u8 = 1;
            // SAFETY: the static is readable. The read is volatile so that it is not optimised away.
            unsafe { (&raw const USED).read_volatile() };
            host()
        }
    };
}
host_of_version!(host_of_version_2, ".splinter_abi_2");
host_of_version!(host_of_version_3, ".splinter_abi_3");

/// Ends the call with a failure.
pub(super) fn end(status: u32, code: u32, payload: &[u8]) -> ! {
    // SAFETY: the range is a live slice.
    unsafe { (host().fail)(status, code, Range::of(payload)) }
}

/// A value that the host keeps in place until the call ends.
#[derive(Clone)]
pub(crate) struct Value(Range);

impl Value {
    pub(super) const EMPTY: Self = Self(Range::of(&[]));

    /// Where the host puts another.
    #[inline(always)]
    pub(super) fn slot(&mut self) -> *mut Range {
        &raw mut self.0
    }

    #[inline]
    pub(crate) fn bytes(&self) -> &[u8] {
        // SAFETY: a guest has no statics, so no `Value` outlives its call.
        unsafe { self.0.bytes() }
    }

    /// Some of its own bytes, as a value.
    #[inline]
    pub(crate) fn part(&self, part: &[u8]) -> Self {
        Self(Range::of(part))
    }

    /// Tells the host what is behind an error about this value.
    pub(crate) fn blame(&self, error: Error, why: &dyn fmt::Display) -> Error {
        let (said, why) = (Range::of(error.message().as_bytes()), why.to_string());
        // SAFETY: the ranges are live slices.
        unsafe { (host_of_version_3().blame)(self.0, said, Range::of(why.as_bytes())) };
        error
    }
}

/// The value of a record that the host has made and nobody else sees yet.
pub(crate) struct Draft {
    number: u32,
    start: *mut u8,
    len: usize,
}

impl Draft {
    #[inline]
    pub(crate) fn bytes(&self) -> &[u8] {
        // SAFETY: the host zeroed these bytes and leaves them alone until `put_draft`.
        unsafe { core::slice::from_raw_parts(self.start, self.len) }
    }

    #[inline]
    pub(crate) fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `bytes`, and a draft cannot be cloned.
        unsafe { core::slice::from_raw_parts_mut(self.start, self.len) }
    }
}

impl Store {
    pub(crate) fn draft(&self, table: Table<'_>, key: &[u8], len: usize) -> Draft {
        let mut start = core::ptr::null_mut();
        // SAFETY: the ranges are live slices, and `start` is writable.
        let number = unsafe { (host().draft)(name(table), Range::of(key), len, &raw mut start) };
        Draft { number, start, len }
    }

    pub(crate) fn put_draft(&self, draft: Draft, ttl_ms: u64) {
        // SAFETY: the draft is consumed, so the guest cannot change the record afterwards.
        unsafe { (host().put_draft)(draft.number, ttl_ms) }
    }
}
