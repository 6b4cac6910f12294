//! A module's allocator. That of `std` would make the memory grow in every call, and an instance whose
//! memory has grown cannot be used again.
//!
//! Blocks are cut from the top of the heap, and reused through a free list for each size. There are four
//! sizes to each doubling, and the block at the top grows and shrinks in place.

use core::alloc::{GlobalAlloc, Layout};
use core::arch::wasm32::{memory_grow, memory_size};
use core::cell::Cell;
use core::ptr;

const UNIT_BYTES: usize = 16;
const PAGE_BYTES: usize = 64 << 10;

unsafe extern "C" {
    /// The linker puts it after the stack and the data.
    static mut __heap_base: u8;
}

struct CallHeap {
    top: Cell<*mut u8>,
    /// For each size up to 2 GiB, the first free block, which holds the address of the next.
    free: [Cell<*mut u8>; 104],
}

// SAFETY: a module has one thread.
unsafe impl Sync for CallHeap {}

#[global_allocator]
static HEAP: CallHeap = CallHeap {
    top: Cell::new(&raw mut __heap_base),
    free: [const { Cell::new(ptr::null_mut()) }; _],
};

/// The free list for a block of this size, and the size of that list's blocks.
#[inline]
fn class_of(size: usize) -> (usize, usize) {
    let last = (size - 1) / UNIT_BYTES;
    let shift = (last | 4).ilog2() as usize - 2;
    (4 * shift + (last >> shift), (((last >> shift) + 1) << shift) * UNIT_BYTES)
}

impl CallHeap {
    /// Has the top block begin at `start`. The host ends a call whose memory may not grow so far.
    #[inline]
    fn set_top(&self, start: *mut u8, size: usize) -> *mut u8 {
        let pages = start.addr().saturating_add(size).div_ceil(PAGE_BYTES);
        let lacking = pages.saturating_sub(memory_size::<0>());
        if lacking > 0
            && (memory_grow::<0>(lacking) == usize::MAX || pages > usize::MAX / PAGE_BYTES)
        {
            return ptr::null_mut();
        }
        self.top.set(start.wrapping_add(size));
        start
    }
}

// SAFETY: a block is either below the top and given out once, or on one list.
unsafe impl GlobalAlloc for CallHeap {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let ((class, size), mask) = (class_of(layout.size()), layout.align().max(UNIT_BYTES) - 1);
        let reused = self.free[class].get();
        if reused.is_null() || reused.addr() & mask != 0 {
            return self
                .set_top(self.top.get().map_addr(|top| top.saturating_add(mask) & !mask), size);
        }
        // SAFETY: `dealloc` wrote the next address into this free block.
        self.free[class].set(unsafe { reused.cast::<*mut u8>().read() });
        reused
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        let (class, size) = class_of(layout.size());
        if block.wrapping_add(size) == self.top.get() {
            return self.top.set(block);
        }
        // SAFETY: every block has room for an address, and is aligned for one.
        unsafe { block.cast::<*mut u8>().write(self.free[class].replace(block)) };
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_len: usize) -> *mut u8 {
        let [size, new_size] = [layout.size(), new_len].map(|len| class_of(len).1);
        if size == new_size {
            return block;
        }
        if block.wrapping_add(size) == self.top.get() {
            return self.set_top(block, new_size);
        }
        // SAFETY: the caller's promise, and the two blocks are apart.
        unsafe {
            let new = self.alloc(Layout::from_size_align_unchecked(new_len, layout.align()));
            if !new.is_null() {
                new.copy_from_nonoverlapping(block, layout.size().min(new_len));
                self.dealloc(block, layout);
            }
            new
        }
    }
}
