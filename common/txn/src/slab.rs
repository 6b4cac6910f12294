//! Blocks of one size, cut from pages with nothing between them.
//!
//! General allocators round a record of 132 bytes up to 160, because their sizes grow in steps of
//! a quarter. A page whose blocks are all free goes back to the pool, for blocks of any size.
//!
//! Blocks are taken from the end of the list of pages that have room. If the free blocks add up
//! to n pages, the first n of that list are its surplus: all their blocks fit in the other pages,
//! so compaction empties them without needing more memory.

use std::ptr::{self, NonNull};

pub(crate) const PAGE_BYTES: usize = 64 << 10;

/// What a page has for blocks.
pub(crate) const ROOM_BYTES: usize = PAGE_BYTES - size_of::<Head>();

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
    pages: usize,
    free_blocks: usize,
}

// SAFETY: the heads and the free blocks of its pages are reached only through the slab.
unsafe impl Send for Slab {}

impl Slab {
    /// For blocks whose size is a multiple of eight, and far below a page.
    pub(crate) const fn new(block_bytes: usize) -> Self {
        Self { block_bytes, open: Vec::new(), pages: 0, free_blocks: 0 }
    }

    pub(crate) fn pages(&self) -> usize {
        self.pages
    }

    fn blocks_per_page(&self) -> usize {
        ROOM_BYTES / self.block_bytes
    }

    /// How many pages compaction could free.
    pub(crate) fn surplus(&self) -> usize {
        self.free_blocks / self.blocks_per_page()
    }

    /// Whether a block is on one of those pages.
    ///
    /// # Safety
    ///
    /// The block came from this slab, and has not been given back.
    pub(crate) unsafe fn is_in_surplus(&self, block: *mut u8) -> bool {
        // SAFETY: the caller's promise.
        unsafe { page_of(block).as_ref() }.place.is_some_and(|place| place < self.surplus())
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
            self.free_blocks -= 1;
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
        self.pages += 1;
        self.free_blocks += self.blocks_per_page();
    }

    /// Takes a block back. If that empties its page, the page is the caller's to give to the pool.
    ///
    /// # Safety
    ///
    /// The block came from this slab, and is no longer used.
    #[inline]
    pub(crate) unsafe fn give(&mut self, block: *mut u8) -> Option<NonNull<u8>> {
        let page = page_of(block);
        // SAFETY: the caller's promise.
        let head = unsafe {
            let head = &mut *page.as_ptr();
            block.cast::<*mut u8>().write(std::mem::replace(&mut head.free, block));
            head
        };
        head.used -= 1;
        self.free_blocks += 1;
        let place = *head.place.get_or_insert_with(|| {
            self.open.push(page);
            self.open.len() - 1
        });
        (head.used == 0).then(|| self.remove(place))
    }

    /// Removes an empty page. The other pages of the surplus stay in it, being partly emptied.
    fn remove(&mut self, place: usize) -> NonNull<u8> {
        let boundary = place.max(self.surplus() - 1);
        self.open.swap(place, boundary);
        let page = self.open.swap_remove(boundary);
        for place in [place, boundary] {
            if let Some(moved) = self.open.get(place) {
                // SAFETY: an open page has a head.
                unsafe { (*moved.as_ptr()).place = Some(place) };
            }
        }
        self.pages -= 1;
        self.free_blocks -= self.blocks_per_page();
        page.cast()
    }
}

/// A page is aligned to its size, and begins with its head.
#[inline]
fn page_of(block: *mut u8) -> NonNull<Head> {
    let start = block.map_addr(|address| address & !(PAGE_BYTES - 1));
    NonNull::new(start).expect("no page is at address 0").cast()
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::pages::Pool;

    static POOL: Pool = Pool::new(0);

    fn take(slab: &mut Slab) -> *mut u8 {
        slab.take().unwrap_or_else(|| {
            // SAFETY: the page is new.
            unsafe { slab.add(POOL.take(PAGE_BYTES).unwrap()) };
            slab.take().unwrap()
        })
    }

    #[test]
    fn one_pass_over_the_blocks_in_any_order_frees_the_surplus_and_needs_no_page() {
        for kept_of_ten in [1, 5, 7] {
            let mut slab = Slab::new(1016);
            let all = Vec::from_iter((0..20_000).map(|_| take(&mut slab)));
            let scattered = (0..all.len()).map(|number| (number, all[number * 7919 % all.len()]));
            let (kept, freed): (Vec<_>, _) = scattered.partition(|it| it.0 % 10 < kept_of_ten);
            // SAFETY: each block is this slab's, and is given back once.
            unsafe {
                freed.into_iter().for_each(|(_, block)| _ = slab.give(block));
                assert!(slab.surplus() > 90);
                for (_, block) in kept {
                    if slab.is_in_surplus(block) {
                        slab.take().unwrap();
                        slab.give(block);
                    }
                }
            }
            assert!(slab.surplus() <= 1, "{} pages are left over", slab.surplus());
        }
    }

    #[test]
    fn blocks_keep_their_bytes_and_every_emptied_page_is_given_up_once() {
        for size in [16, 136, 1016] {
            let (mut slab, mut blocks, mut held) = (Slab::new(size), Vec::new(), BTreeSet::new());
            let mut most_pages = 0;
            // It grows while it churns, and then shrinks to nothing.
            for step in 0..60_000_usize {
                if step < 30_000 && step % 3 != 2 {
                    let block = take(&mut slab);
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
                            POOL.give(page, PAGE_BYTES);
                        }
                    }
                }
                most_pages = most_pages.max(held.len());
            }
            assert!(held.is_empty() && slab.open.is_empty() && slab.free_blocks == 0);
            assert_eq!(most_pages, 10_001_usize.div_ceil(ROOM_BYTES / size));
        }
    }
}
