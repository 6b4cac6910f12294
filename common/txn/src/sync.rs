//! The atomics and the memory of records. Under `cfg(loom)` these are models, so that loom can
//! check the code that ships.

#[cfg(not(loom))]
pub use std::sync::atomic;

#[cfg(not(loom))]
pub(crate) use crate::memory;
#[cfg(loom)]
pub use crate::model::{atomic, memory, memory::order_of, memory::read};

/// A number by which to order things that threads share: the address.
#[cfg(not(loom))]
#[inline(always)]
pub fn order_of<T>(shared: &T) -> usize {
    std::ptr::from_ref(shared).addr()
}

/// Looks at shared memory, which the model checks to be alive.
///
/// # Safety
///
/// `pointer` is valid for `'a`.
#[cfg(not(loom))]
#[inline(always)]
pub(crate) unsafe fn read<'a, T>(pointer: *const T) -> &'a T {
    // SAFETY: the caller's promise.
    unsafe { &*pointer }
}
