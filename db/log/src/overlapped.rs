//! Reads of [uncached](crate::Disk::open_uncached) files that are under way together, on one thread.
//!
//! It uses Linux's own asynchronous I/O. Containers mostly forbid io_uring, and a thread for each read
//! takes the cores from the workers.

use std::os::fd::RawFd;
use std::{io, ptr};

use libc::c_long;

use crate::uncached::Pages;

/// Linux's `struct io_event`, which the `libc` crate lacks.
#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Event {
    data: u64,
    request: u64,
    result: i64,
    more: i64,
}

/// Up to some number of reads, each with a `T` that says what it is for.
pub struct Overlapped<T> {
    context: libc::c_ulong,
    slots: Vec<(Pages, Option<T>)>,
    free: Vec<usize>,
    unsubmitted: Vec<libc::iocb>,
}

impl<T> Overlapped<T> {
    /// It fails where the system has no such reads, or no more of them.
    pub fn new(depth: usize) -> io::Result<Self> {
        let mut context = 0;
        // SAFETY: the pointer is to a local of the right type.
        if unsafe { libc::syscall(libc::SYS_io_setup, depth, &raw mut context) } != 0 {
            return Err(io::Error::last_os_error());
        }
        let slots = Vec::from_iter((0..depth).map(|_| (Pages::default(), None)));
        Ok(Self { context, slots, free: Vec::from_iter(0..depth), unsubmitted: Vec::new() })
    }

    /// Whether it can take another.
    pub fn has_room(&self) -> bool {
        !self.free.is_empty()
    }

    /// Whether it has none.
    pub fn is_empty(&self) -> bool {
        self.free.len() == self.slots.len()
    }

    /// Adds a read, for which it must have room. `purpose` must keep the file open.
    pub fn push(&mut self, file: RawFd, offset: u64, len: usize, purpose: T) {
        let slot = self.free.pop().expect("it has room");
        let (pages, kept) = &mut self.slots[slot];
        let (start, buffer) = pages.cover(offset, len);
        // SAFETY: it is a struct of integers, in which zeroes ask for a plain read.
        let mut request: libc::iocb = unsafe { std::mem::zeroed() };
        (request.aio_data, request.aio_fildes) = (slot as u64, file as u32);
        (request.aio_buf, request.aio_nbytes) =
            (buffer.as_mut_ptr().expose_provenance() as u64, buffer.len() as u64);
        (request.aio_offset, *kept) = (start as i64, Some(purpose));
        self.unsubmitted.push(request);
    }

    /// Begins the new reads, and waits until some have ended. `end` gets each one's bytes, unless it failed.
    pub fn advance(&mut self, mut end: impl FnMut(T, Option<&[u8]>)) {
        let mut requests = std::mem::take(&mut self.unsubmitted);
        let pointers = Vec::from_iter(requests.iter_mut().map(ptr::from_mut));
        // SAFETY: each request's buffer stays in its slot until its event has come, or the context is destroyed.
        let begun = unsafe {
            libc::syscall(libc::SYS_io_submit, self.context, pointers.len(), pointers.as_ptr())
        };
        for request in &requests[begun.max(0) as usize..] {
            self.end(request.aio_data, -1, &mut end);
        }
        let mut events = [Event::default(); 64];
        let (least, no_timeout) = (c_long::from(!self.is_empty()), ptr::null::<libc::timespec>());
        // SAFETY: the array has room for so many.
        let count = unsafe {
            libc::syscall(
                libc::SYS_io_getevents,
                self.context,
                least,
                events.len(),
                events.as_mut_ptr(),
                no_timeout,
            )
        };
        events[..count.max(0) as usize]
            .iter()
            .for_each(|it| self.end(it.data, it.result, &mut end));
    }

    fn end(&mut self, slot: u64, read_bytes: i64, end: &mut impl FnMut(T, Option<&[u8]>)) {
        let (pages, purpose) = &mut self.slots[slot as usize];
        end(purpose.take().expect("it was under way"), pages.wanted(read_bytes.max(0) as usize));
        pages.shrink();
        self.free.push(slot as usize);
    }
}

impl<T> Drop for Overlapped<T> {
    fn drop(&mut self) {
        // SAFETY: it takes no pointers. It returns only once no read is under way.
        unsafe { libc::syscall(libc::SYS_io_destroy, self.context) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Directory, Disk};

    #[test]
    fn reads_at_any_offset_give_their_bytes_and_one_past_the_end_fails() {
        let folder = tempfile::tempdir().unwrap();
        let (disk, bytes) = (
            Directory::lock(folder.path()).unwrap(),
            Vec::from_iter((0..200_001).map(|it| (it % 251) as u8)),
        );
        disk.create("file").unwrap().write(0, &bytes).unwrap();
        let (file, mut ended) = (disk.open_uncached("file").unwrap(), 0);
        let ranges = [0..1, 4095..4097, 4096..8192, 5..150_000, 199_000..200_001, 199_000..200_002];
        for range in ranges.clone() {
            let mut buffer = vec![0; range.len()];
            assert_eq!(
                file.read(range.start as u64, &mut buffer).ok().map(|()| &*buffer),
                bytes.get(range)
            );
        }
        // An emulator may have no such reads, and a file system no way past its cache.
        let (Ok(mut reads), Some(descriptor)) = (Overlapped::new(8), file.descriptor()) else {
            return;
        };
        ranges
            .into_iter()
            .for_each(|range| reads.push(descriptor, range.start as u64, range.len(), range));
        while !reads.is_empty() {
            reads.advance(|range, read| {
                assert_eq!(read, bytes.get(range));
                ended += 1;
            });
        }
        assert_eq!(ended, 6);
    }
}
