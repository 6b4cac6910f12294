//! Finding the table of host functions, and ending a call through it.

use crate::abi::{self, Host, Range};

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
