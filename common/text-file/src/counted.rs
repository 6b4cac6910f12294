//! Counts bytes as they are read, to show progress through a file that may be compressed.

use std::cell::Cell;
use std::io::{self, Read};

/// A source that counts the bytes taken from it.
#[derive(Debug)]
pub struct Counted<'a, R> {
    source: R,
    bytes: &'a Cell<u64>,
}

impl<'a, R> Counted<'a, R> {
    /// Adds to `bytes` whatever is read from `source`.
    pub fn new(source: R, bytes: &'a Cell<u64>) -> Self {
        Self { source, bytes }
    }
}

impl<R: Read> Read for Counted<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = self.source.read(buffer)?;
        self.bytes.set(self.bytes.get() + len as u64);
        Ok(len)
    }
}
