//! Regions from the process's allocator, which gets them back only whole. These systems run neither
//! servers nor functions, so they hold next to no records.

use std::alloc::{self, Layout};
use std::ops::Range;
use std::ptr::NonNull;

/// Nothing is discarded, so pieces may share the system's pages in any way.
pub(super) fn page_bytes() -> usize {
    1
}

/// The pool aligns its regions by itself.
fn layout(len: usize) -> Layout {
    Layout::array::<u8>(len.max(1)).expect("a region is smaller than the address space")
}

pub(super) fn map(len: usize) -> Option<NonNull<u8>> {
    // SAFETY: the layout is not empty.
    NonNull::new(unsafe { alloc::alloc(layout(len)) })
}

/// # Safety
///
/// The mapping came from [`map`] with this length, and is no longer used.
pub(super) unsafe fn unmap(mapping: *mut u8, len: usize) {
    // SAFETY: the caller's promise.
    unsafe { alloc::dealloc(mapping, layout(len)) };
}

pub(super) fn want_huge_pages(_: Range<usize>, _: bool) {}

/// # Safety
///
/// The range is unused, as it must be on Linux.
pub(super) unsafe fn discard(_: Range<usize>) {}
