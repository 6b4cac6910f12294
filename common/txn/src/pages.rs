//! Memory from the kernel, which gets it back as soon as more than a little of it is free.

#[cfg_attr(target_os = "linux", path = "pages/linux.rs")]
#[cfg_attr(not(target_os = "linux"), path = "pages/portable.rs")]
mod system;

use std::collections::BTreeMap;
use std::ops::Range;
use std::ptr::{self, NonNull};

use parking_lot::{Mutex, MutexGuard};

use crate::ranges::Ranges;

const HUGE_PAGE_BYTES: usize = 2 << 20;
const REGION_BYTES: usize = 64 << 20;

/// A region is mapped with room to align it. That also keeps any two regions from touching.
const MAPPING_BYTES: usize = REGION_BYTES + HUGE_PAGE_BYTES;

/// A pool keeps this much free memory resident, and a sixteenth of what is in use.
const RESIDENT_BYTES: usize = 4 << 20;

/// Cuts pieces from large regions. If all pieces have one size that is a power of two, each is
/// aligned to that size.
pub(crate) struct Pool(Mutex<State>);

struct State {
    /// By their first addresses.
    regions: BTreeMap<usize, Region>,
    /// The free memory that the process still holds, and that which it does not.
    resident: Ranges,
    discarded: Ranges,
    used_bytes: usize,
    modest_bytes: usize,
}

struct Region {
    mapping: usize,
    /// Parts of it have been discarded. It then gets no more huge pages, because the kernel would
    /// fill the gaps again to make them.
    has_gaps: bool,
}

impl Pool {
    /// A pool whose first `modest_bytes` get no huge pages, so that a light user holds little.
    pub(crate) const fn new(modest_bytes: usize) -> Self {
        Self(Mutex::new(State {
            regions: BTreeMap::new(),
            resident: Ranges::new(),
            discarded: Ranges::new(),
            used_bytes: 0,
            modest_bytes,
        }))
    }

    /// A piece whose length is a multiple of 4 KiB, unless the process is out of memory.
    pub(crate) fn take(&self, len: usize) -> Option<NonNull<u8>> {
        let mut state = self.0.lock();
        let address = state.resident.take(len).or_else(|| state.take_discarded(len))?;
        state.used_bytes += len;
        drop(state);
        let piece = NonNull::new(ptr::with_exposed_provenance_mut(address))?;
        // SAFETY: it is mapped and unused. Its fault can be long, and comes while no lock is held.
        unsafe { piece.write_volatile(0) };
        Some(piece)
    }

    /// Takes a piece back.
    ///
    /// # Safety
    ///
    /// It came from this pool with this length, and is no longer used.
    pub(crate) unsafe fn give(&self, piece: NonNull<u8>, len: usize) {
        // SAFETY: the caller's promise, and these are the system's pages.
        unsafe { self.give_with_pages_of(system::page_bytes(), piece, len) }
    }

    /// # Safety
    ///
    /// As for [`Pool::give`], and `page_bytes` is a multiple of the size of the system's pages.
    unsafe fn give_with_pages_of(&self, page_bytes: usize, piece: NonNull<u8>, len: usize) {
        let (mut state, start) = (self.0.lock(), piece.addr().get());
        state.resident.insert(start..start + len);
        state.used_bytes -= len;
        while state.resident.bytes() > RESIDENT_BYTES + state.used_bytes / 16 {
            // The shortest is the least likely to be of use.
            let range = state.resident.remove_shortest(0).expect("some are resident");
            let (whole, region) = state.region_of(range.start);
            if !std::mem::replace(&mut region.has_gaps, true) {
                system::want_huge_pages(whole.clone(), false);
            }
            let range = state.with_rest_of_pages(range, page_bytes);
            let pages =
                range.start.next_multiple_of(page_bytes)..range.end / page_bytes * page_bytes;
            if !pages.is_empty() {
                // SAFETY: these whole pages are free, and in no list from which they could be taken.
                MutexGuard::unlocked(&mut state, || unsafe { system::discard(pages) });
            }
            if state.discarded.insert(range) == whole {
                state.unmap_region(whole.start);
            }
        }
    }
}

impl State {
    fn region_of(&mut self, address: usize) -> (Range<usize>, &mut Region) {
        let (&start, region) = self.regions.range_mut(..=address).next_back().expect("it is ours");
        (start..start + REGION_BYTES, region)
    }

    /// Widens a free range by the discarded memory beside it in its first and last page, which it
    /// takes out of the list. Where pages are larger than 4 KiB, pieces share them, and a page can go
    /// back to the kernel only with the last of its pieces.
    fn with_rest_of_pages(&mut self, range: Range<usize>, page_bytes: usize) -> Range<usize> {
        let pages = range.start / page_bytes * page_bytes..range.end.next_multiple_of(page_bytes);
        if pages == range {
            return range;
        }
        let joined = self.discarded.insert(range);
        self.discarded.remove(joined.start);
        let wider = joined.start.max(pages.start)..joined.end.min(pages.end);
        for rest in [joined.start..wider.start, wider.end..joined.end] {
            if !rest.is_empty() {
                self.discarded.insert(rest);
            }
        }
        wider
    }

    fn take_discarded(&mut self, len: usize) -> Option<usize> {
        let address = self.discarded.take(len).or_else(|| {
            self.map_region()?;
            self.discarded.take(len)
        })?;
        let (whole, _) = self.region_of(address);
        if !self.discarded.has_any_in(whole.clone())
            && std::mem::take(&mut self.region_of(address).1.has_gaps)
        {
            system::want_huge_pages(whole, true);
        }
        Some(address)
    }

    /// Maps a region, and asks for huge pages. A lookup among millions of records would otherwise
    /// wait for the page tables as long as for its record.
    fn map_region(&mut self) -> Option<()> {
        let mapping = system::map(MAPPING_BYTES)?.as_ptr().expose_provenance();
        let start = mapping.next_multiple_of(HUGE_PAGE_BYTES);
        let small_bytes = if self.regions.is_empty() { self.modest_bytes } else { 0 };
        system::want_huge_pages(start + small_bytes..start + REGION_BYTES, true);
        self.regions.insert(start, Region { mapping, has_gaps: false });
        self.discarded.insert(start..start + REGION_BYTES);
        Some(())
    }

    fn unmap_region(&mut self, start: usize) {
        let Region { mapping, .. } = self.regions.remove(&start).expect("it is ours");
        self.discarded.remove(start);
        // SAFETY: all of it is free, and no longer listed.
        unsafe { system::unmap(ptr::with_exposed_provenance_mut(mapping), MAPPING_BYTES) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[cfg(target_os = "linux")]
    fn a_large_page_is_discarded_with_the_last_of_its_pieces_and_not_before() {
        const PAGE_BYTES: usize = 64 << 10;
        const LEN: usize = 20 << 10;
        let pool = Pool::new(0);
        let fill = |piece: NonNull<u8>| {
            // SAFETY: the piece has this length.
            unsafe { piece.write_bytes(1, LEN) };
            piece
        };
        let pieces = Vec::from_iter((0..2000).map(|_| fill(pool.take(LEN).unwrap())));
        // SAFETY: the region stays mapped, since the first piece is never given back.
        let is_filled =
            |address: usize| unsafe { *ptr::with_exposed_provenance::<u8>(address) == 1 };
        // No two neighbours follow each other, so most are discarded alone.
        for number in (1..2000).map(|turn| turn * 7 % 2000) {
            let start = pieces[number].addr().get();
            assert!((start..start + LEN).step_by(4096).all(is_filled));
            // SAFETY: each is given back once, with its length, and no system has larger pages.
            unsafe { pool.give_with_pages_of(PAGE_BYTES, pieces[number], LEN) };
        }
        let mut state = pool.0.lock();
        assert!(state.resident.bytes() <= RESIDENT_BYTES);
        let mut pages = 0;
        while let Some(range) = state.discarded.remove_shortest(0) {
            let whole =
                range.start.next_multiple_of(PAGE_BYTES)..range.end / PAGE_BYTES * PAGE_BYTES;
            pages += whole.len() / PAGE_BYTES;
            assert!(!whole.step_by(4096).any(is_filled));
        }
        assert!(pages > REGION_BYTES / PAGE_BYTES * 3 / 4, "{pages}");
    }

    #[test]
    fn pieces_keep_their_bytes_while_their_neighbours_are_discarded() {
        let pool = Pool::new(0);
        let take = |number: usize| {
            let len = (1 + number * 7919 % 40) << 12;
            let piece = pool.take(len).unwrap();
            for offset in [0, len - 1] {
                // SAFETY: the piece has this length.
                unsafe { piece.add(offset).write(number as u8) };
            }
            (piece, len, number as u8)
        };
        // SAFETY: each piece is given back once, with its length.
        let give = |(piece, len, byte): (NonNull<u8>, usize, u8)| unsafe {
            assert_eq!([0, len - 1].map(|offset| piece.add(offset).read()), [byte; 2]);
            pool.give(piece, len);
        };
        let mut pieces = Vec::from_iter((0..2000).map(take));
        pieces.extract_if(.., |(_, _, byte)| *byte % 5 > 0).for_each(give);
        assert_eq!(pool.0.lock().regions.len(), 3);
        pieces.extend((0..1000).map(take));
        assert_eq!(pool.0.lock().regions.len(), 3, "the gaps are used first");
        pieces.into_iter().for_each(give);
        let state = pool.0.lock();
        assert!(state.resident.bytes() <= RESIDENT_BYTES);
        assert_eq!(
            state.resident.bytes() + state.discarded.bytes(),
            state.regions.len() * REGION_BYTES
        );
    }
}
