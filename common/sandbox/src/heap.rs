//! A call's heap. The host owns it, so it is freed whole however the call ends.
//!
//! Small blocks are cut from chunks and reused through a free list for each size; large ones go
//! to the process's allocator and back. What counts against the limit depends only on the
//! sequence of requests, so a call runs out at the same point wherever it runs.

use std::alloc::{self, Layout};
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use hashbrown::HashMap;

const SMALL_ALIGN: usize = 16;
const SMALL_MAX: usize = 4096;
const CLASSES: usize = (SMALL_MAX / SMALL_ALIGN).ilog2() as usize + 1;

/// The chunk that is kept from call to call, and those that are not.
const FIRST_CHUNK: usize = 4096;
const LATER_CHUNK: usize = 32 << 10;

/// What keeping track of a large block costs.
const LARGE_OVERHEAD: usize = 64;

struct Block(NonNull<u8>, Layout);

impl Block {
    fn new(size: usize, align: usize) -> Option<Self> {
        let layout = Layout::from_size_align(size.max(1), align).ok()?;
        // SAFETY: the layout is not empty.
        NonNull::new(unsafe { alloc::alloc(layout) }).map(|start| Self(start, layout))
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        // SAFETY: the block was allocated with this layout.
        unsafe { alloc::dealloc(self.0.as_ptr(), self.1) }
    }
}

pub(crate) struct Heap {
    /// The unused end of the newest chunk.
    next: *mut u8,
    left: usize,
    /// For each size, the first free block, which holds the address of the next.
    free: [*mut u8; CLASSES],
    bytes: usize,
    /// Where the kept chunk begins, within the block that holds it.
    start: *mut u8,
    _first: Block,
    /// Later chunks and large blocks, by address.
    blocks: HashMap<usize, Block>,
}

// SAFETY: the heap owns all that it points to.
unsafe impl Send for Heap {}

#[inline]
fn class_of(size: usize, align: usize) -> Option<usize> {
    let is_small = size <= SMALL_MAX && align <= SMALL_ALIGN;
    is_small
        .then(|| (usize::BITS - (size.saturating_sub(1) / SMALL_ALIGN).leading_zeros()) as usize)
}

fn charge(size: usize, align: usize) -> usize {
    size.saturating_add(align).saturating_add(LARGE_OVERHEAD)
}

impl Heap {
    pub(crate) fn new() -> Self {
        // Allocators align blocks of this size to it, so the heaps of a batch would all compete
        // for the same few sets of the cache. Each starts at another offset instead.
        static HEAPS: AtomicUsize = AtomicUsize::new(0);
        let offset = HEAPS.fetch_add(1, Relaxed) * 7 * 64 % FIRST_CHUNK;
        let first = Block::new(2 * FIRST_CHUNK, SMALL_ALIGN).expect("the process is out of memory");
        let start = first.0.as_ptr().wrapping_add(offset);
        Self {
            start,
            next: start,
            left: FIRST_CHUNK,
            free: [ptr::null_mut(); CLASSES],
            bytes: FIRST_CHUNK,
            _first: first,
            blocks: HashMap::new(),
        }
    }

    /// Frees every block.
    #[inline]
    pub(crate) fn clear(&mut self) {
        (self.next, self.left, self.bytes) = (self.start, FIRST_CHUNK, FIRST_CHUNK);
        self.free = [ptr::null_mut(); CLASSES];
        if self.blocks.capacity() > 0 {
            self.blocks = HashMap::new();
        }
    }

    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    /// Has so many bytes count as its own, which a module's call holds elsewhere.
    #[cfg(modules)]
    pub(crate) fn set_outside(&mut self, bytes: usize) {
        self.bytes = FIRST_CHUNK + bytes;
    }

    /// A new block, unless the heap would then be larger than `limit`.
    #[inline]
    pub(crate) fn allocate(&mut self, size: usize, align: usize, limit: usize) -> Option<*mut u8> {
        let Some(class) = class_of(size, align) else { return self.add_block(size, align, limit) };
        let reused = self.free[class];
        if !reused.is_null() {
            // SAFETY: `release` wrote the next address into this free block.
            self.free[class] = unsafe { reused.cast::<*mut u8>().read() };
            return Some(reused);
        }
        let size = SMALL_ALIGN << class;
        if self.left < size {
            self.next = self.add_block(LATER_CHUNK, SMALL_ALIGN, limit)?;
            self.left = LATER_CHUNK;
        }
        let block = self.next;
        (self.next, self.left) = (block.wrapping_add(size), self.left - size);
        Some(block)
    }

    fn add_block(&mut self, size: usize, align: usize, limit: usize) -> Option<*mut u8> {
        let bytes = self.bytes.checked_add(charge(size, align)).filter(|&bytes| bytes <= limit)?;
        let block = Block::new(size, align)?;
        let start = block.0.as_ptr();
        self.blocks.insert(start.addr(), block);
        self.bytes = bytes;
        Some(start)
    }

    /// Frees a block.
    ///
    /// # Safety
    ///
    /// `allocate` gave the block out for this size and alignment, and it is no longer used.
    #[inline]
    pub(crate) unsafe fn release(&mut self, block: *mut u8, size: usize, align: usize) {
        if let Some(class) = class_of(size, align) {
            // SAFETY: a small block is large enough, and aligned, for an address.
            unsafe { block.cast::<*mut u8>().write(self.free[class]) };
            self.free[class] = block;
        } else if self.blocks.remove(&block.addr()).is_some() {
            self.bytes -= charge(size, align);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIMIT: usize = 1 << 20;

    #[test]
    fn allocating_and_freeing_in_a_loop_never_runs_out() {
        let mut heap = Heap::new();
        for size in [1, 16, 17, 4096, 4097, 500_000].into_iter().cycle().take(6000) {
            let block = heap.allocate(size, 8, LIMIT).unwrap();
            // SAFETY: the block was just allocated so.
            unsafe { heap.release(block, size, 8) };
        }
    }

    #[test]
    fn blocks_are_aligned_and_apart_until_the_limit() {
        let mut heap = Heap::new();
        let mut requests = [(1, 1), (24, 8), (100, 16), (64, 64), (5000, 8)].into_iter().cycle();
        let mut blocks: Vec<_> = std::iter::from_fn(|| {
            let (size, align) = requests.next()?;
            let start = heap.allocate(size, align, LIMIT)?.addr();
            assert_eq!(start % align, 0);
            Some(start..start + size)
        })
        .collect();
        assert!((LIMIT * 3 / 4..=LIMIT).contains(&blocks.iter().map(|block| block.len()).sum()));
        blocks.sort_by_key(|block| block.start);
        assert!(blocks.windows(2).all(|pair| pair[0].end <= pair[1].start));
        assert_eq!(heap.allocate(usize::MAX, 8, LIMIT), None);
    }
}
