//! Which pages of an instance's memory may have changed, with no help from the module.
//!
//! The memory is read-only but for a few runs of pages. A write elsewhere faults, and the signal handler
//! extends a run over it. The runs stay open for the next call, which mostly writes to the same pages.

use std::cell::Cell;
use std::ops::Range;
use std::{io, ptr};

use arrayvec::ArrayVec;

/// Each takes two of the process's mappings. A module mostly needs one for its stack and two for its heap.
const RUNS_MAX: usize = 3;

/// Offsets in the memory. An unused run is empty, and those come last.
type Runs = [(usize, usize); RUNS_MAX];

pub(crate) struct Pages {
    start: usize,
    /// The size of the memory before any growth. What it grows by is always writable.
    len: usize,
    page_bytes: usize,
    /// In order, and apart.
    runs: Cell<Runs>,
    /// The addresses of the module's machine code.
    pub(super) code: Range<usize>,
}

impl Pages {
    pub(crate) const ARE_TRACKED: bool = true;

    /// # Safety
    ///
    /// The memory is a mapping that outlives this, and is written only while this is being watched.
    pub(crate) unsafe fn new(memory: *mut u8, len: usize, code: Range<usize>) -> io::Result<Self> {
        // SAFETY: it takes no pointers.
        let page_bytes = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
        let pages = Self {
            start: memory.expose_provenance(),
            len,
            page_bytes,
            runs: Cell::default(),
            code,
        };
        pages.protect(0..len, libc::PROT_READ).map(|()| pages)
    }

    pub(crate) fn runs(&self) -> impl Iterator<Item = Range<usize>> + use<> {
        self.runs.get().into_iter().map(|(start, end)| start..end).take_while(|it| !it.is_empty())
    }

    pub(crate) fn open_bytes(&self) -> usize {
        self.runs.get().iter().map(|(start, end)| end - start).sum()
    }

    fn protect(&self, run: Range<usize>, access: libc::c_int) -> io::Result<()> {
        let start = ptr::with_exposed_provenance_mut(self.start + run.start);
        // SAFETY: the run lies in the memory.
        let status = unsafe { libc::mprotect(start, run.len(), access) };
        if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
    }

    /// In a signal handler: makes `address` writable, if it is in the memory and is not so yet.
    pub(super) fn open(&self, address: usize) -> bool {
        let offset = address.wrapping_sub(self.start);
        if offset >= self.len || self.runs().any(|run| run.contains(&offset)) {
            return false;
        }
        let page = offset - offset % self.page_bytes;
        self.runs.set(with_page(self.runs.get(), page..page + self.page_bytes, self.len));
        let access = libc::PROT_READ | libc::PROT_WRITE;
        let is_open = self.runs().all(|run| self.protect(run, access).is_ok());
        // The process is out of mappings. One run for it all takes none.
        is_open || {
            self.runs.set(std::array::from_fn(|run| (0, if run == 0 { self.len } else { 0 })));
            self.protect(0..self.len, access).is_ok()
        }
    }
}

/// The runs with one more page. A run that it adjoins grows by a quarter, so that a long one takes few faults.
fn with_page(runs: Runs, page: Range<usize>, len: usize) -> Runs {
    let mut runs = ArrayVec::<_, { RUNS_MAX + 1 }>::from_iter(
        runs.into_iter().filter(|(start, end)| start < end),
    );
    let ahead = |run: Option<&(usize, usize)>| {
        run.map_or(0, |(start, end)| (end - start) / 4 / page.len() * page.len())
    };
    let (below, above) =
        (runs.iter().find(|it| it.1 == page.start), runs.iter().find(|it| it.0 == page.end));
    let new = (page.start.saturating_sub(ahead(above)), len.min(page.end + ahead(below)));
    runs.push(new);
    runs.sort_unstable();
    loop {
        let gaps = runs.windows(2).map(|pair| pair[1].0.saturating_sub(pair[0].1));
        match gaps.enumerate().min_by_key(|(_, gap)| *gap) {
            Some((first, gap)) if gap == 0 || runs.len() > RUNS_MAX => {
                runs[first].1 = runs.remove(first + 1).1.max(runs[first].1);
            }
            _ => return std::array::from_fn(|run| runs.get(run).copied().unwrap_or_default()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_page_that_was_written_stays_in_a_run() {
        const PAGES: usize = 14;
        for choice in 0..PAGES.pow(5) {
            let written = [0, 1, 2, 3, 4].map(|place| choice / PAGES.pow(place) % PAGES);
            let runs = written
                .iter()
                .fold(Runs::default(), |runs, &it| with_page(runs, it..it + 1, PAGES));
            let used = Vec::from_iter(runs.into_iter().take_while(|(start, end)| start < end));
            assert!(
                written.iter().all(|page| used.iter().any(|it| (it.0..it.1).contains(page))),
                "{written:?}"
            );
            assert!(
                used.windows(2).all(|pair| pair[0].1 < pair[1].0)
                    && used.iter().all(|it| it.1 <= PAGES)
            );
        }
    }
}
