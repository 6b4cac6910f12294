//! Each thread's guarded stack, which all its calls share.
//!
//! ```text
//! low ─▶ no access │ reserve for host functions │ the call's stack │ Host table ◀─ high
//! ```
//!
//! A suspended call keeps nothing on the stack, since its state is a future in its heap.

use std::cell::RefCell;
use std::{io, ptr};

use splinter_api::abi::{self, HOST_OFFSET, REGION_BYTES};

use crate::arch::PAGE_BYTES_MAX;
use crate::guard::{self, Guard};
use crate::host::HOST;
use crate::signals::ThreadSignals;

/// The stack that a host function may use, allocator included, once the guest has used its own.
const HOST_RESERVE: usize = 128 << 10;

thread_local! {
    static RESOURCES: RefCell<Option<(Region, ThreadSignals)>> = const { RefCell::new(None) };
}

/// Makes sure that the thread has a stack of this size, and a watchdog.
#[inline]
pub(crate) fn prepare(guard: &Guard, stack_bytes: usize) -> io::Result<()> {
    if guard.stack_bytes() == stack_bytes { Ok(()) } else { set_up(guard, stack_bytes) }
}

#[cold]
fn set_up(guard: &Guard, stack_bytes: usize) -> io::Result<()> {
    let replace = |resources: &RefCell<_>| {
        resources.take();
        let (region, signals) = (Region::new(stack_bytes)?, ThreadSignals::new()?);
        guard.attach(region.start, stack_bytes, signals.yield_timer.0);
        resources.replace(Some((region, signals)));
        Ok(())
    };
    RESOURCES.try_with(replace).map_err(io::Error::other)?
}

/// An aligned region with a stack and the host's table at its top.
pub(crate) struct Region {
    pub(crate) start: usize,
    mapping: *mut libc::c_void,
}

impl Region {
    /// Twice the size, so that an aligned region lies somewhere inside.
    const MAPPED: usize = 2 * REGION_BYTES;

    pub(crate) fn new(stack_bytes: usize) -> io::Result<Self> {
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        // SAFETY: a new anonymous mapping disturbs nothing.
        let mapping =
            unsafe { libc::mmap(ptr::null_mut(), Self::MAPPED, libc::PROT_NONE, flags, -1, 0) };
        if mapping == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        let start = mapping.expose_provenance().next_multiple_of(REGION_BYTES);
        let region = Self { start, mapping };
        let usable = (HOST_OFFSET - stack_bytes - HOST_RESERVE) & !(PAGE_BYTES_MAX - 1);
        let access = libc::PROT_READ | libc::PROT_WRITE;
        // SAFETY: the range and the table lie inside the mapping.
        unsafe {
            if libc::mprotect(mapping.with_addr(start + usable), REGION_BYTES - usable, access) != 0
            {
                return Err(io::Error::last_os_error());
            }
            mapping.with_addr(start + HOST_OFFSET).cast::<abi::Host>().write(HOST);
        }
        Ok(region)
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        guard::with(Guard::detach);
        // SAFETY: no guest is running, and the next one gets a new region.
        unsafe { libc::munmap(self.mapping, Self::MAPPED) };
    }
}
