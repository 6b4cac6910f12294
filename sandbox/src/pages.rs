//! The pages that records are cut from: aligned pieces of regions that the kernel maps.

use std::ptr::{self, NonNull};

use parking_lot::Mutex;

pub(crate) const PAGE_BYTES: usize = 64 << 10;

const HUGE_PAGE_BYTES: usize = 2 << 20;
const REGION_BYTES: usize = 64 << 20;

/// A process that holds less than this, as most clients do, gets no huge pages.
const MODEST_BYTES: usize = 2 * HUGE_PAGE_BYTES;

/// Beyond this many free pages, the kernel gets their memory back. It may fill the gap again
/// to make a huge page of their neighbours.
const RESIDENT_MAX: usize = 64;

/// Addresses of free pages. No region is ever unmapped.
struct Pool {
    resident: Vec<usize>,
    discarded: Vec<usize>,
    untouched: std::ops::Range<usize>,
}

static POOL: Mutex<Pool> =
    Mutex::new(Pool { resident: Vec::new(), discarded: Vec::new(), untouched: 0..0 });

/// A page, unless the process is out of memory.
pub(crate) fn take() -> Option<NonNull<u8>> {
    let mut pool = POOL.lock();
    let address = pool.resident.pop().or_else(|| pool.discarded.pop()).or_else(|| pool.cut())?;
    drop(pool);
    let page = NonNull::new(ptr::with_exposed_provenance_mut(address))?;
    // SAFETY: the page is mapped and unused. Its fault can be long, and comes while no lock is held.
    unsafe { page.write_volatile(0) };
    Some(page)
}

/// Takes a page back.
///
/// # Safety
///
/// It came from [`take`], and is no longer used.
pub(crate) unsafe fn give(page: NonNull<u8>) {
    let mut pool = POOL.lock();
    if pool.resident.len() < RESIDENT_MAX {
        return pool.resident.push(page.addr().get());
    }
    drop(pool);
    // SAFETY: the caller's promise.
    unsafe { libc::madvise(page.as_ptr().cast(), PAGE_BYTES, libc::MADV_DONTNEED) };
    POOL.lock().discarded.push(page.addr().get());
}

impl Pool {
    fn cut(&mut self) -> Option<usize> {
        if self.untouched.is_empty() {
            let start = map_region(if self.untouched.end == 0 { MODEST_BYTES } else { 0 })?;
            self.untouched = start..start + REGION_BYTES;
        }
        self.untouched.start += PAGE_BYTES;
        Some(self.untouched.start - PAGE_BYTES)
    }
}

/// Maps a region, and asks for huge pages behind its first `small_bytes`. A lookup among millions
/// of records would otherwise wait for the page tables as long as for its record.
fn map_region(small_bytes: usize) -> Option<usize> {
    let (len, access) = (REGION_BYTES + HUGE_PAGE_BYTES, libc::PROT_READ | libc::PROT_WRITE);
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
    // SAFETY: a new anonymous mapping disturbs nothing.
    let mapping = unsafe { libc::mmap(ptr::null_mut(), len, access, flags, -1, 0) };
    if mapping == libc::MAP_FAILED {
        return None;
    }
    let start = mapping.expose_provenance().next_multiple_of(HUGE_PAGE_BYTES);
    let huge = mapping.with_addr(start + small_bytes);
    // SAFETY: the range lies inside the mapping. A kernel without huge pages refuses harmlessly.
    unsafe { libc::madvise(huge, REGION_BYTES - small_bytes, libc::MADV_HUGEPAGE) };
    Some(start)
}
