//! A file that is read past the system's cache.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;

use crate::DiskFile;

/// Such a read must begin and end at multiples of this, in the file and in memory.
const ALIGN: usize = 4096;

/// A buffer that has grown beyond this is given back.
const KEPT_BYTES_MAX: usize = 64 << 10;

/// It has been opened with `O_DIRECT`, and only to be read.
pub(crate) struct Uncached(pub(crate) File);

/// A buffer for the whole pages around some bytes of a file.
#[derive(Default)]
pub(crate) struct Pages {
    room: Vec<u8>,
    /// Where the first page is in that, and where those bytes are from there.
    start: usize,
    wanted: Range<usize>,
}

impl Pages {
    /// Gives the offset of the first page, and the place to read them into.
    pub(crate) fn cover(&mut self, offset: u64, len: usize) -> (u64, &mut [u8]) {
        let lead = offset as usize % ALIGN;
        let pages_len = (lead + len).next_multiple_of(ALIGN);
        self.room.resize(self.room.len().max(pages_len + ALIGN), 0);
        (self.start, self.wanted) =
            (self.room.as_ptr().addr().wrapping_neg() % ALIGN, lead..lead + len);
        (offset - lead as u64, &mut self.room[self.start..][..pages_len])
    }

    /// The bytes that were wanted, if they are among so many that have been read.
    pub(crate) fn wanted(&self, read_bytes: usize) -> Option<&[u8]> {
        self.room[self.start..][..read_bytes].get(self.wanted.clone())
    }

    pub(crate) fn shrink(&mut self) {
        if self.room.len() > KEPT_BYTES_MAX {
            self.room = Vec::new();
        }
    }
}

impl DiskFile for Uncached {
    fn size(&self) -> io::Result<u64> {
        self.0.size()
    }

    fn read(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        let mut pages = Pages::default();
        let (start, room) = pages.cover(offset, buffer.len());
        // A file gives less only at its end.
        let read_bytes = self.0.read_at(room, start)?;
        buffer.copy_from_slice(pages.wanted(read_bytes).ok_or(io::ErrorKind::UnexpectedEof)?);
        Ok(())
    }

    fn descriptor(&self) -> Option<i32> {
        Some(self.0.as_raw_fd())
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.0.write(offset, bytes)
    }

    fn reserve(&self, size: u64) -> io::Result<()> {
        self.0.reserve(size)
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        self.0.truncate(size)
    }

    fn sync(&self) -> io::Result<()> {
        self.0.sync()
    }
}
