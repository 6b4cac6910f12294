//! Memory from the kernel, which gets it back as soon as more than a little of it is free.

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
        let (mut state, start) = (self.0.lock(), piece.addr().get());
        state.resident.insert(start..start + len);
        state.used_bytes -= len;
        while state.resident.bytes() > RESIDENT_BYTES + state.used_bytes / 16 {
            // The shortest is the least likely to be of use.
            let range = state.resident.remove_shortest(0).expect("some are resident");
            let (whole, region) = state.region_of(range.start);
            if !std::mem::replace(&mut region.has_gaps, true) {
                advise(whole.clone(), libc::MADV_NOHUGEPAGE);
            }
            MutexGuard::unlocked(&mut state, || advise(range.clone(), libc::MADV_DONTNEED));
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

    fn take_discarded(&mut self, len: usize) -> Option<usize> {
        let address = self.discarded.take(len).or_else(|| {
            self.map_region()?;
            self.discarded.take(len)
        })?;
        let (whole, _) = self.region_of(address);
        if !self.discarded.has_any_in(whole.clone())
            && std::mem::take(&mut self.region_of(address).1.has_gaps)
        {
            advise(whole, libc::MADV_HUGEPAGE);
        }
        Some(address)
    }

    /// Maps a region, and asks for huge pages. A lookup among millions of records would otherwise
    /// wait for the page tables as long as for its record.
    fn map_region(&mut self) -> Option<()> {
        let access = libc::PROT_READ | libc::PROT_WRITE;
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        // SAFETY: a new anonymous mapping disturbs nothing.
        let mapping = unsafe { libc::mmap(ptr::null_mut(), MAPPING_BYTES, access, flags, -1, 0) };
        let mapping = (mapping != libc::MAP_FAILED).then(|| mapping.expose_provenance())?;
        let start = mapping.next_multiple_of(HUGE_PAGE_BYTES);
        let small_bytes = if self.regions.is_empty() { self.modest_bytes } else { 0 };
        advise(start + small_bytes..start + REGION_BYTES, libc::MADV_HUGEPAGE);
        self.regions.insert(start, Region { mapping, has_gaps: false });
        self.discarded.insert(start..start + REGION_BYTES);
        Some(())
    }

    fn unmap_region(&mut self, start: usize) {
        let Region { mapping, .. } = self.regions.remove(&start).expect("it is ours");
        self.discarded.remove(start);
        // SAFETY: all of it is free, and no longer listed.
        unsafe { libc::munmap(ptr::with_exposed_provenance_mut(mapping), MAPPING_BYTES) };
    }
}

/// A kernel without huge pages refuses advice about them harmlessly.
fn advise(range: Range<usize>, advice: libc::c_int) {
    // SAFETY: the range lies in one of a pool's regions, and only free memory is discarded.
    unsafe { libc::madvise(ptr::with_exposed_provenance_mut(range.start), range.len(), advice) };
}

#[cfg(test)]
mod tests {
    use super::*;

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
