//! The memory of records: each thread's spare blocks, in front of the slabs that all share.
//!
//! Overwrites free records that lie all over memory. Giving each back would touch its page's
//! bookkeeping, and the next record would get a block that is not in the cache; this one still is.

use std::alloc::{self, Layout};
use std::cell::RefCell;

use parking_lot::{Mutex, MutexGuard};
use splinter_api::abi::VALUE_ALIGN;

use crate::pages;
use crate::slab::Slab;

/// Class `n` has blocks of `n` steps. Longer records are left to the process's allocator.
const STEP: usize = VALUE_ALIGN;
const CLASSES: usize = 129;

/// Longer blocks come in coarse steps, because each size in use can pin pages that are nearly empty.
const FINE_BYTES_MAX: usize = 256;
const COARSE_STEP: usize = 64;

/// What a thread keeps of each size, and what it takes from a slab or gives back at once.
const CLASS_BYTES_MAX: usize = 64 << 10;
const LOT_BYTES: usize = 4 << 10;

static SLABS: [Mutex<Slab>; CLASSES] = {
    let mut slabs = [const { Mutex::new(Slab::new(0)) }; CLASSES];
    let mut class = 0;
    while class < CLASSES {
        let slab = Mutex::new(Slab::new(class * STEP));
        std::mem::forget(std::mem::replace(&mut slabs[class], slab));
        class += 1;
    }
    slabs
};

struct Spares([Vec<*mut u8>; CLASSES]);

thread_local! {
    static SPARES: RefCell<Spares> = const { RefCell::new(Spares([const { Vec::new() }; CLASSES])) };
}

#[inline]
fn class_of(layout: Layout) -> usize {
    match layout.size() {
        size @ ..=FINE_BYTES_MAX => size.div_ceil(STEP),
        size => size.next_multiple_of(COARSE_STEP) / STEP,
    }
}

/// Runs `action` on a class's list, unless the thread is ending.
#[inline]
fn with<T>(class: usize, action: impl FnOnce(&mut Vec<*mut u8>) -> T) -> Option<T> {
    SPARES.try_with(|spares| action(&mut spares.borrow_mut().0[class])).ok()
}

/// As [`alloc::alloc`], for a layout that is aligned as a value is.
#[inline]
pub(crate) unsafe fn alloc(layout: Layout) -> *mut u8 {
    let class = class_of(layout);
    if class >= CLASSES {
        // SAFETY: the caller's promise.
        return unsafe { alloc::alloc(layout) };
    }
    let block = with(class, |list| list.pop().or_else(|| take(class, Some(list))));
    block.unwrap_or_else(|| take(class, None)).unwrap_or_default()
}

/// A block from the slab, and a lot more for a list.
#[cold]
fn take(class: usize, list: Option<&mut Vec<*mut u8>>) -> Option<*mut u8> {
    let mut slab = SLABS[class].lock();
    let block = slab.take().or_else(|| {
        let page = MutexGuard::unlocked(&mut slab, pages::take)?;
        // SAFETY: the page is new.
        unsafe { slab.add(page) };
        slab.take()
    });
    if let Some(list) = list {
        list.extend(std::iter::from_fn(|| slab.take()).take(LOT_BYTES / (class * STEP)));
    }
    block
}

/// As [`alloc::dealloc`], for a block from [`alloc()`].
#[inline]
pub(crate) unsafe fn dealloc(block: *mut u8, layout: Layout) {
    let class = class_of(layout);
    // SAFETY: the caller's promise, which holds for every block in a list too.
    unsafe {
        if class >= CLASSES {
            return alloc::dealloc(block, layout);
        }
        let keep = |list: &mut Vec<_>| {
            list.push(block);
            if list.len() * class * STEP > CLASS_BYTES_MAX {
                // The oldest go, or the same few would keep their pages for ever.
                give_back(class, list.drain(..LOT_BYTES / (class * STEP)));
            }
        };
        with(class, keep).unwrap_or_else(|| give_back(class, [block]));
    }
}

/// # Safety
///
/// The blocks are of this class, and nobody else has them.
#[cold]
unsafe fn give_back(class: usize, blocks: impl IntoIterator<Item = *mut u8>) {
    let mut slab = SLABS[class].lock();
    // SAFETY: the caller's promise.
    let emptied: Vec<_> = blocks.into_iter().filter_map(|it| unsafe { slab.give(it) }).collect();
    drop(slab);
    // SAFETY: the slab has given them up.
    emptied.into_iter().for_each(|page| unsafe { pages::give(page) });
}

impl Drop for Spares {
    fn drop(&mut self) {
        for (class, list) in self.0.iter_mut().enumerate().filter(|(_, list)| !list.is_empty()) {
            // SAFETY: a list holds free blocks of its class.
            unsafe { give_back(class, list.drain(..)) };
        }
    }
}
