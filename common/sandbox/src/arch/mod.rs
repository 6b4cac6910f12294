//! Everything that is particular to a processor. The file for each has the same items.

#[cfg(not(all(any(target_arch = "x86_64", target_arch = "aarch64"), target_os = "linux")))]
compile_error!("functions run on x86-64 Linux and on aarch64 Linux");

#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
mod processor;

pub use processor::TARGET;
pub(crate) use processor::{
    PAGE_BYTES_MAX, TRAP, enter, escape, escape_after_signal, program_counter, stack_pointer,
};

/// Where a switch to the guest's stack goes, and how to come back.
#[repr(C)]
pub(crate) struct Switch {
    pub(crate) host_stack: usize,
    pub(crate) guest_stack: usize,
}
