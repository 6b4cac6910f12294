//! Each thread's spare blocks for records, in front of the process's allocator.
//!
//! Overwrites free records that lie all over memory. Giving each back would touch its page's
//! bookkeeping, and the next record would get a block that is not in the cache; this one still is.

use std::alloc::{self, Layout};
use std::cell::RefCell;

const STEP: usize = 16;
const CLASSES: usize = 64;

/// What a thread keeps of each size.
const CLASS_BYTES_MAX: usize = 64 << 10;

struct Spares([Vec<*mut u8>; CLASSES]);

thread_local! {
    static SPARES: RefCell<Spares> = const { RefCell::new(Spares([const { Vec::new() }; CLASSES])) };
}

/// A block's class, if it is short enough to have one, and the layout that it really has.
#[inline]
fn rounded(layout: Layout) -> (usize, Layout) {
    let class = layout.size().div_ceil(STEP);
    (class, if class < CLASSES { layout_of(class) } else { layout })
}

#[inline]
fn layout_of(class: usize) -> Layout {
    Layout::from_size_align(class * STEP, splinter_api::abi::VALUE_ALIGN).expect("it is small")
}

/// Runs `action` on a class's list, unless there is none or the thread is ending.
#[inline]
fn with<T>(class: usize, action: impl FnOnce(&mut Vec<*mut u8>) -> Option<T>) -> Option<T> {
    SPARES.try_with(|spares| action(spares.borrow_mut().0.get_mut(class)?)).ok()?
}

/// As [`alloc::alloc`], for a layout that is aligned as a value is.
#[inline]
pub(crate) unsafe fn alloc(layout: Layout) -> *mut u8 {
    let (class, layout) = rounded(layout);
    // SAFETY: the caller's promise.
    with(class, Vec::pop).unwrap_or_else(|| unsafe { alloc::alloc(layout) })
}

/// As [`alloc::dealloc`], for a block from [`alloc()`].
#[inline]
pub(crate) unsafe fn dealloc(block: *mut u8, layout: Layout) {
    let (class, layout) = rounded(layout);
    let keep = |list: &mut Vec<_>| {
        (list.len() * layout.size() < CLASS_BYTES_MAX).then(|| list.push(block))
    };
    if with(class, keep).is_none() {
        // SAFETY: the caller's promise.
        unsafe { alloc::dealloc(block, layout) }
    }
}

impl Drop for Spares {
    fn drop(&mut self) {
        for (class, list) in self.0.iter().enumerate() {
            // SAFETY: each was allocated with its class's layout, and nobody else has it.
            list.iter().for_each(|&block| unsafe { alloc::dealloc(block, layout_of(class)) });
        }
    }
}
