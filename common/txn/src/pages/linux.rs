//! Mappings of the Linux kernel.

use std::ops::Range;
use std::ptr::{self, NonNull};

/// It is 4 KiB on x86-64, and 4, 16 or 64 KiB on aarch64.
pub(super) fn page_bytes() -> usize {
    // SAFETY: this takes no pointer, and every system has the setting.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

pub(super) fn map(len: usize) -> Option<NonNull<u8>> {
    let access = libc::PROT_READ | libc::PROT_WRITE;
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
    // SAFETY: a new anonymous mapping disturbs nothing.
    let mapping = unsafe { libc::mmap(ptr::null_mut(), len, access, flags, -1, 0) };
    NonNull::new(mapping.cast()).filter(|_| mapping != libc::MAP_FAILED)
}

/// # Safety
///
/// The mapping came from [`map`] with this length, and is no longer used.
pub(super) unsafe fn unmap(mapping: *mut u8, len: usize) {
    // SAFETY: the caller's promise.
    unsafe { libc::munmap(mapping.cast(), len) };
}

/// A kernel without huge pages refuses this harmlessly.
pub(super) fn want_huge_pages(range: Range<usize>, are_wanted: bool) {
    let advice = if are_wanted { libc::MADV_HUGEPAGE } else { libc::MADV_NOHUGEPAGE };
    // SAFETY: this advice changes no contents.
    unsafe { libc::madvise(ptr::with_exposed_provenance_mut(range.start), range.len(), advice) };
}

/// Gives memory back to the kernel, and leaves it mapped.
///
/// # Safety
///
/// The range is unused, and is whole pages of a mapping: the kernel would round its end up.
pub(super) unsafe fn discard(pages: Range<usize>) {
    let start = ptr::with_exposed_provenance_mut(pages.start);
    // SAFETY: the caller's promise.
    unsafe { libc::madvise(start, pages.len(), libc::MADV_DONTNEED) };
}
