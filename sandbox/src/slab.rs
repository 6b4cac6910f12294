//! Blocks of one size, cut from pages with nothing between them.
//!
//! General allocators round a record of 132 bytes up to 160, because their sizes grow in steps of
//! a quarter. A page whose blocks are all free goes back to the pool, for blocks of any size.

use std::ptr::{self, NonNull};

use crate::pages::PAGE_BYTES;

/// The start of a page. Blocks follow on the next cache line.
#[repr(C, align(64))]
struct Head {
    /// The first free block, which holds the address of the next.
    free: *mut u8,
    /// The offset from which no block has ever been given out.
    uncut: usize,
    used: usize,
    /// Its index among the open pages, unless it is full.
    place: Option<usize>,
}

pub(crate) struct Slab {
    block_bytes: usize,
    /// The pages that have room.
    open: Vec<NonNull<Head>>,
}

// SAFETY: the heads and the free blocks of its pages are reached only through the slab.
unsafe impl Send for Slab {}

impl Slab {
    /// For blocks whose size is a multiple of eight, and far below a page.
    pub(crate) const fn new(block_bytes: usize) -> Self {
        Self { block_bytes, open: Vec::new() }
    }

    /// A block, unless it needs another page.
    #[inline]
    pub(crate) fn take(&mut self) -> Option<*mut u8> {
        let page = *self.open.last()?;
        // SAFETY: an open page has a head, and either a free block or uncut room for one.
        unsafe {
            let head = &mut *page.as_ptr();
            let mut block = head.free;
            if block.is_null() {
                block = page.as_ptr().cast::<u8>().add(head.uncut);
                head.uncut += self.block_bytes;
            } else {
                head.free = block.cast::<*mut u8>().read();
            }
            head.used += 1;
            if head.free.is_null() && head.uncut + self.block_bytes > PAGE_BYTES {
                head.place = None;
                self.open.pop();
            }
            Some(block)
        }
    }

    /// Gives it a page.
    ///
    /// # Safety
    ///
    /// The page came from the pool, and is unused.
    pub(crate) unsafe fn add(&mut self, page: NonNull<u8>) {
        let place = Some(self.open.len());
        let head = Head { free: ptr::null_mut(), uncut: size_of::<Head>(), used: 0, place };
        // SAFETY: the caller's promise. A page is aligned to its size.
        unsafe { page.cast().write(head) };
        self.open.push(page.cast());
    }

    /// Takes a block back. If that empties its page, the page is the caller's to give to the pool.
    ///
    /// # Safety
    ///
    /// The block came from this slab, and is no longer used.
    #[inline]
    pub(crate) unsafe fn give(&mut self, block: *mut u8) -> Option<NonNull<u8>> {
        // SAFETY: the caller's promise. A page is aligned to its size, and begins with its head.
        unsafe {
            let page = NonNull::new_unchecked(block.map_addr(|it| it & !(PAGE_BYTES - 1))).cast();
            let head: &mut Head = &mut *page.as_ptr();
            block.cast::<*mut u8>().write(std::mem::replace(&mut head.free, block));
            head.used -= 1;
            let place = *head.place.get_or_insert_with(|| {
                self.open.push(page);
                self.open.len() - 1
            });
            if head.used > 0 {
                return None;
            }
            self.open.swap_remove(place);
            if let Some(moved) = self.open.get(place) {
                (*moved.as_ptr()).place = Some(place);
            }
            Some(page.cast())
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::pages;

    #[test]
    fn blocks_keep_their_bytes_and_every_emptied_page_is_given_up_once() {
        for size in [16, 136, 1016] {
            let (mut slab, mut blocks, mut held) = (Slab::new(size), Vec::new(), BTreeSet::new());
            let mut most_pages = 0;
            // It grows while it churns, and then shrinks to nothing.
            for step in 0..60_000_usize {
                if step < 30_000 && step % 3 != 2 {
                    let block = slab.take().unwrap_or_else(|| {
                        // SAFETY: the page is new.
                        unsafe { slab.add(pages::take().unwrap()) };
                        slab.take().unwrap()
                    });
                    // SAFETY: the block has this size.
                    unsafe { block.write_bytes(step as u8, size) };
                    blocks.push((block, step as u8));
                    held.insert(block.addr() / PAGE_BYTES);
                } else if !blocks.is_empty() {
                    let (block, byte) = blocks.swap_remove(step * 7919 % blocks.len());
                    // SAFETY: the block is this slab's, and has left the list.
                    unsafe {
                        assert_eq!(std::slice::from_raw_parts(block, size), vec![byte; size]);
                        if let Some(page) = slab.give(block) {
                            assert!(held.remove(&(page.addr().get() / PAGE_BYTES)));
                            pages::give(page);
                        }
                    }
                }
                most_pages = most_pages.max(held.len());
            }
            assert!(held.is_empty() && slab.open.is_empty());
            assert_eq!(most_pages, 10_001_usize.div_ceil((PAGE_BYTES - size_of::<Head>()) / size));
        }
    }
}
