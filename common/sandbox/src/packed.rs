//! Libraries packed together on huge pages.
//!
//! The system's loader gives each library small pages of its own. With a thousand of them, a call
//! spends most of its time waiting for the page tables. A library imports nothing and has no writable
//! data, so it can be moved after loading, if the addresses that the loader filled in move with it.

use std::ops::Range;
use std::ptr;

use object::read::elf::{ElfFile64, ProgramHeader};
use object::{Endianness, Object, ObjectSection, RelocationFlags, elf};
use parking_lot::Mutex;
use splinter_txn::Ranges;

use crate::arch::RELATIVE_RELOCATION;

const HUGE_PAGE_BYTES: usize = 2 << 20;

/// The address space for all of them. Only the huge pages that hold any take memory.
const REGION_BYTES: usize = 1 << 30;

/// Libraries begin at any cache line, so that their hot parts do not compete for the same few sets.
const ALIGN: usize = 64;

/// A longer one would gain little, and leave large gaps.
const IMAGE_BYTES_MAX: usize = HUGE_PAGE_BYTES / 2;

/// What is free in the region, once that has been mapped.
static FREE: Mutex<Option<Ranges>> = Mutex::new(None);

/// A copy of a loaded library, which can be run in its place.
pub(crate) struct Packed(Range<usize>);

impl Packed {
    /// Copies a library, unless it is of an unusual kind or the system refuses.
    ///
    /// # Safety
    ///
    /// `object` has been loaded at `base`, and stays loaded during this call.
    pub(crate) unsafe fn new(object: &[u8], base: usize) -> Option<Self> {
        let Layout { segments, addresses } = Layout::of(object)?;
        let len = segments.iter().map(|segment| segment.end).max()?.next_multiple_of(ALIGN);
        (len <= IMAGE_BYTES_MAX).then_some(())?;
        let mut free = FREE.lock();
        if free.is_none() {
            *free = map_region();
        }
        let start = free.as_mut()?.take(len)?;
        // Its neighbours may be running, and a huge page has one protection for all its parts.
        let pages = pages_of(&(start..start + len));
        let is_copied = protect(&pages, libc::PROT_READ | libc::PROT_EXEC | libc::PROT_WRITE) && {
            let at = ptr::with_exposed_provenance_mut::<u8>;
            // SAFETY: the loader has mapped these segments, and the copy is writable and ours alone.
            // Each address lies in one of them.
            unsafe {
                for Range { start: offset, end } in segments {
                    at(start + offset).copy_from_nonoverlapping(at(base + offset), end - offset);
                }
                for address in addresses.into_iter().map(|it| at(start + it).cast::<usize>()) {
                    address.write_unaligned(
                        address.read_unaligned().wrapping_sub(base).wrapping_add(start),
                    );
                }
            }
            protect(&pages, libc::PROT_READ | libc::PROT_EXEC)
        };
        drop(free);
        Some(Self(start..start + len)).filter(|_| is_copied)
    }

    /// Its counterpart of the loaded library's base address.
    pub(crate) fn base(&self) -> usize {
        self.0.start
    }
}

impl Drop for Packed {
    fn drop(&mut self) {
        let mut free = FREE.lock();
        let gap = free.as_mut().expect("it lies in the region").insert(self.0.clone());
        let pages = pages_of(&self.0);
        let start = gap.start.max(pages.start).next_multiple_of(HUGE_PAGE_BYTES);
        let len = (gap.end.min(pages.end) & !(HUGE_PAGE_BYTES - 1)).saturating_sub(start);
        // SAFETY: these pages are free, and stay so while the lock is held.
        unsafe { libc::madvise(ptr::with_exposed_provenance_mut(start), len, libc::MADV_DONTNEED) };
    }
}

/// The parts of a library in memory, as offsets from its base.
struct Layout {
    segments: Vec<Range<usize>>,
    /// Where the loader has written addresses within the library.
    addresses: Vec<usize>,
}

impl Layout {
    fn of(object: &[u8]) -> Option<Self> {
        let file = ElfFile64::<Endianness>::parse(object).ok()?;
        let endian = file.endian();
        // Both its alignment and its relocations are known only from its sections.
        (file.sections().map(|section| section.align()).max()? <= ALIGN as u64).then_some(())?;
        let has_compact_relocations =
            |it: &elf::SectionHeader64<_>| it.sh_type.get(endian) == elf::SHT_RELR;
        (!file.elf_section_table().iter().any(has_compact_relocations)).then_some(())?;
        let loaded =
            file.elf_program_headers().iter().filter(|it| it.p_type(endian) == elf::PT_LOAD);
        let span = |it: &elf::ProgramHeader64<_>| {
            it.p_vaddr(endian) as usize..(it.p_vaddr(endian) + it.p_memsz(endian)) as usize
        };
        let segments: Vec<_> = loaded.map(span).collect();
        let addresses = file.dynamic_relocations()?.map(|(offset, relocation)| {
            let offset = offset as usize;
            let is_inside = segments.iter().any(|it| it.start <= offset && offset + 8 <= it.end);
            let is_relative =
                relocation.flags() == RelocationFlags::Elf { r_type: RELATIVE_RELOCATION };
            (is_inside && is_relative).then_some(offset)
        });
        Some(Self { addresses: addresses.collect::<Option<_>>()?, segments })
    }
}

/// The huge pages that a range touches.
fn pages_of(range: &Range<usize>) -> Range<usize> {
    range.start & !(HUGE_PAGE_BYTES - 1)..range.end.next_multiple_of(HUGE_PAGE_BYTES)
}

fn map_region() -> Option<Ranges> {
    let (len, flags) = (
        REGION_BYTES + HUGE_PAGE_BYTES,
        libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE,
    );
    // SAFETY: a new anonymous mapping disturbs nothing.
    let mapping = unsafe { libc::mmap(ptr::null_mut(), len, libc::PROT_NONE, flags, -1, 0) };
    (mapping != libc::MAP_FAILED).then_some(())?;
    // SAFETY: it is only advice.
    unsafe { libc::madvise(mapping, len, libc::MADV_HUGEPAGE) };
    let (start, mut free) =
        (mapping.expose_provenance().next_multiple_of(HUGE_PAGE_BYTES), Ranges::default());
    free.insert(start..start + REGION_BYTES);
    Some(free)
}

fn protect(pages: &Range<usize>, access: libc::c_int) -> bool {
    // SAFETY: the pages lie in the region, and stay readable and executable.
    unsafe {
        libc::mprotect(ptr::with_exposed_provenance_mut(pages.start), pages.len(), access) == 0
    }
}
