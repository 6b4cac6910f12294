//! What a transaction is made of, on the server and on the client: records, the set of reads and
//! writes, and the clock.
//!
//! It runs no function, so it needs neither signals nor a particular processor.
//! This crate is internal to Splinter, and its API may change in any release.

mod access;
mod bytes;
mod clock;
mod hasher;
pub mod memory;
#[cfg(loom)]
mod model;
mod observed;
mod pages;
mod place;
mod ranges;
mod record;
mod slab;
pub mod sync;

pub use access::{AccessSet, Entry, RangeCheck, Update};
pub use bytes::{extend, same};
pub use clock::{ChargedWork, Clock, VirtualTime, process_cpu_ns, thread_cpu_ns};
pub use hasher::KeyHasher;
pub use observed::Observed;
pub use place::{Place, ReadAt, SegmentFile};
pub use record::{NEVER, Record, RecordRef};
pub use splinter_api::abi::{TABLE_NAME_BYTES_MAX, expiry_ms};

/// Starts to bring the cache line at `address` in, where stable Rust can. Any address will do.
#[inline(always)]
pub fn prefetch<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a prefetch never faults, and changes nothing that a program can see.
    unsafe {
        std::arch::asm!(
            "prfm pldl1keep, [{}]",
            in(reg) address.addr(),
            options(nomem, nostack, preserves_flags),
        );
    }
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    let _ = address;
}
