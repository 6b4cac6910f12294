//! The memory of records and hash tables, which shrinks when they do.
//!
//! | size | comes from | goes back to the kernel |
//! | --- | --- | --- |
//! | under 16 KiB | a slab of its size class | when its page is empty, which compaction brings about |
//! | up to 1 MiB | a pool, in multiples of 4 KiB | when it is freed |
//! | more | the process's allocator | when that chooses |
//!
//! Each thread keeps spare blocks in front of the slabs. Overwrites free records that lie all over
//! memory. Giving each back would touch its page's bookkeeping, and the next record would get a
//! block that is not in the cache; a spare one still is.

use std::alloc::{self, Layout};
use std::cell::RefCell;
use std::ptr::NonNull;

use parking_lot::{Mutex, MutexGuard};
use splinter_api::abi::VALUE_ALIGN;

use crate::pages::Pool;
use crate::slab::{PAGE_BYTES, ROOM_BYTES, Slab};

/// Size classes grow in fine steps, then in coarse steps, and then by one block fewer to a page.
const FINE_STEP: usize = VALUE_ALIGN;
const FINE_BYTES_MAX: usize = 256;
const COARSE_STEP: usize = 64;
const COARSE_BYTES_MAX: usize = 1024;
const BLOCKS_PER_PAGE_MIN: usize = 4;

const LAST_FINE: usize = FINE_BYTES_MAX / FINE_STEP - 1;
const LAST_COARSE: usize = LAST_FINE + (COARSE_BYTES_MAX - FINE_BYTES_MAX) / COARSE_STEP;
const CLASSES: usize = LAST_COARSE + ROOM_BYTES / COARSE_BYTES_MAX - BLOCKS_PER_PAGE_MIN + 2;

const PIECE_STEP: usize = 4 << 10;
const PIECE_BYTES_MAX: usize = 1 << 20;

/// What a thread keeps of each size, and what it takes from a slab or gives back at once.
const CLASS_BYTES_MAX: usize = 64 << 10;
const LOT_BYTES: usize = 4 << 10;

/// Compaction is due when it would free this much, and some part of the slabs' pages.
const SURPLUS_BYTES_MIN: usize = 8 << 20;

/// Most clients need fewer pages than this. Pieces include hash tables, which every lookup visits.
static PAGES: Pool = Pool::new(4 << 20);
static PIECES: Pool = Pool::new(0);

static SLABS: [Mutex<Slab>; CLASSES] = {
    let mut slabs = [const { Mutex::new(Slab::new(0)) }; CLASSES];
    let mut class = 0;
    while class < CLASSES {
        let slab = Mutex::new(Slab::new(block_bytes(class)));
        std::mem::forget(std::mem::replace(&mut slabs[class], slab));
        class += 1;
    }
    slabs
};

struct Spares([Vec<*mut u8>; CLASSES]);

thread_local! {
    static SPARES: RefCell<Spares> = const { RefCell::new(Spares([const { Vec::new() }; CLASSES])) };
}

/// Where memory of some layout comes from.
enum Source {
    Slab { class: usize },
    Pool { len: usize },
    Allocator,
}

impl Source {
    #[inline(always)]
    fn of(layout: Layout) -> Self {
        const SLAB_BYTES_MAX: usize = ROOM_BYTES / BLOCKS_PER_PAGE_MIN;
        match layout.size().next_multiple_of(FINE_STEP) {
            ..=SLAB_BYTES_MAX if layout.align() > VALUE_ALIGN => Self::Allocator,
            size @ ..=SLAB_BYTES_MAX => Self::Slab { class: class_of(size) },
            size @ ..=PIECE_BYTES_MAX => Self::Pool { len: size.next_multiple_of(PIECE_STEP) },
            _ => Self::Allocator,
        }
    }
}

#[inline(always)]
fn class_of(size: usize) -> usize {
    match size {
        ..=FINE_BYTES_MAX => size / FINE_STEP - 1,
        size if size <= COARSE_BYTES_MAX => {
            LAST_FINE + (size - FINE_BYTES_MAX).div_ceil(COARSE_STEP)
        }
        _ => CLASSES - 1 - (ROOM_BYTES / size - BLOCKS_PER_PAGE_MIN),
    }
}

#[inline(always)]
const fn block_bytes(class: usize) -> usize {
    match class {
        ..=LAST_FINE => (class + 1) * FINE_STEP,
        class if class <= LAST_COARSE => FINE_BYTES_MAX + (class - LAST_FINE) * COARSE_STEP,
        _ => ROOM_BYTES / (CLASSES - 1 - class + BLOCKS_PER_PAGE_MIN) / FINE_STEP * FINE_STEP,
    }
}

/// Runs `action` on a class's list, unless the thread is ending.
#[inline]
fn with<T>(class: usize, action: impl FnOnce(&mut Vec<*mut u8>) -> T) -> Option<T> {
    SPARES.try_with(|spares| action(&mut spares.borrow_mut().0[class])).ok()
}

/// As [`alloc::alloc`].
///
/// # Safety
///
/// The layout is not empty, and is aligned to at most 4 KiB.
#[inline]
pub unsafe fn alloc(layout: Layout) -> *mut u8 {
    match Source::of(layout) {
        Source::Slab { class } => {
            let block = with(class, |list| list.pop().or_else(|| take(class, Some(list))));
            block.unwrap_or_else(|| take(class, None)).unwrap_or_default()
        }
        Source::Pool { len } => PIECES.take(len).map(NonNull::as_ptr).unwrap_or_default(),
        // SAFETY: the caller's promise.
        Source::Allocator => unsafe { alloc::alloc(layout) },
    }
}

/// A block from the slab, and a lot more for a list.
#[cold]
fn take(class: usize, list: Option<&mut Vec<*mut u8>>) -> Option<*mut u8> {
    let mut slab = SLABS[class].lock();
    let block = slab.take().or_else(|| {
        let page = MutexGuard::unlocked(&mut slab, || PAGES.take(PAGE_BYTES))?;
        // SAFETY: the page is new.
        unsafe { slab.add(page) };
        slab.take()
    });
    if let Some(list) = list {
        list.reserve(1);
        list.extend(std::iter::from_fn(|| slab.take()).take(LOT_BYTES / block_bytes(class)));
    }
    block
}

/// As [`alloc::dealloc`].
///
/// # Safety
///
/// The block came from [`alloc()`] with this layout, and is no longer used.
#[inline]
pub unsafe fn dealloc(block: *mut u8, layout: Layout) {
    // SAFETY: the caller's promise, which holds for every block in a list too.
    unsafe {
        let class = match Source::of(layout) {
            Source::Slab { class } => class,
            Source::Pool { len } => return PIECES.give(NonNull::new_unchecked(block), len),
            Source::Allocator => return alloc::dealloc(block, layout),
        };
        let keep = |list: &mut Vec<_>| {
            // A thread that has never taken such a block would keep this one for ever.
            if list.capacity() == 0 {
                return give_back(class, [block]);
            }
            list.push(block);
            if list.len() * block_bytes(class) > CLASS_BYTES_MAX {
                // The oldest go, or the same few would keep their pages for ever.
                give_back(class, list.drain(..LOT_BYTES.div_ceil(block_bytes(class))));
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
    emptied.into_iter().for_each(|page| unsafe { PAGES.give(page, PAGE_BYTES) });
}

impl Spares {
    fn release(&mut self) {
        for (class, list) in self.0.iter_mut().enumerate().filter(|(_, list)| !list.is_empty()) {
            // SAFETY: a list holds free blocks of its class.
            unsafe { give_back(class, list.drain(..)) };
        }
    }
}

impl Drop for Spares {
    fn drop(&mut self) {
        self.release();
    }
}

/// Gives back this thread's spare blocks, each of which may be all that keeps a page in use.
pub fn release_spares() {
    SPARES.with_borrow_mut(Spares::release);
}

/// Whether it is worth passing every record to [`relocate`](crate::RecordRef::relocate), if one page in
/// `part` may be wasted.
pub fn is_fragmented(part: usize) -> bool {
    let (pages, surplus) = SLABS
        .iter()
        .map(Mutex::lock)
        .fold((0, 0), |(pages, surplus), slab| (pages + slab.pages(), surplus + slab.surplus()));
    surplus > SURPLUS_BYTES_MIN / PAGE_BYTES + pages / part
}

/// A block to move this one to, if it is on a page that compaction is emptying.
///
/// # Safety
///
/// `block` came from [`alloc`] with this layout, and has not been freed.
pub(crate) unsafe fn replacement(block: *mut u8, layout: Layout) -> Option<*mut u8> {
    let Source::Slab { class } = Source::of(layout) else { return None };
    let mut slab = SLABS[class].lock();
    // SAFETY: a block of this size came from this slab.
    unsafe { slab.is_in_surplus(block) }.then(|| slab.take())?
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_size_has_the_smallest_class_that_holds_it() {
        for size in 16..=ROOM_BYTES / BLOCKS_PER_PAGE_MIN {
            let layout = Layout::from_size_align(size, VALUE_ALIGN).unwrap();
            let Source::Slab { class } = Source::of(layout) else { panic!("{size} has no slab") };
            assert!((block_bytes(class - 1) + 1..=block_bytes(class)).contains(&size), "{size}");
        }
    }
}
