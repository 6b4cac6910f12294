//! Where a record's value lies on a server's disk.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

/// Fills a buffer from an offset in a file.
pub type ReadAt = Box<dyn Fn(u64, &mut [u8]) -> io::Result<()> + Send + Sync>;

/// A file of values. It can be read for as long as any record points into it, even if it is removed.
pub struct SegmentFile {
    /// The number in its name.
    pub number: u64,
    /// Reads it.
    pub read: ReadAt,
    /// The descriptor that this keeps open, if reads of it can overlap.
    pub descriptor: Option<i32>,
    /// The keys and values of the records that point into it and are in a table.
    pub live_bytes: AtomicU64,
    /// Counts up to the last snapshot that has such a record, or is 0.
    pub named_by: AtomicU64,
}

/// A value's place.
#[derive(Clone)]
pub struct Place {
    /// Its file.
    pub file: Arc<SegmentFile>,
    /// Where it begins there.
    pub offset: u32,
    /// The CRC-32 of its bytes.
    pub checksum: u32,
}
