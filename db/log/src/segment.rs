//! A segment: a file of the values that have left memory.
//!
//! Its blocks hold [`Records`], as a snapshot's do. A snapshot's [`Stub`] points straight at a value's bytes.

use std::collections::BTreeMap;
use std::io;

use splinter_wire::Malformed;

use crate::entry::{self, Records, Stored, Stub, TenantId};
use crate::file::{HEADER_BYTES, Source};
use crate::{BLOCK_HEADER_BYTES, Disk, Entry, Error, Name};

/// A value of this length, or longer, stays in memory.
pub const VALUE_BYTES_END: u64 = 1 << 28;

/// The checksum of a value, which its stub keeps.
pub fn checksum(value: &[u8]) -> u32 {
    crc32fast::hash(value)
}

/// Some records of one table.
pub struct Run<'a> {
    /// Their tenant.
    pub tenant: TenantId,
    /// Their table.
    pub table: &'a [u8],
    /// Each, with its value and that value's offset in the file.
    pub records: Vec<(Stored<'a>, &'a [u8], u32)>,
}

/// The records in the entries of the block that begins at `offset`.
pub fn runs(entries: &[u8], offset: u64) -> Result<Vec<Run<'_>>, Malformed> {
    let start = offset + BLOCK_HEADER_BYTES as u64;
    let run = |bytes| {
        let Entry::Records(Records { tenant, table, records }) = Entry::decode(bytes)? else {
            return Err(Malformed);
        };
        let records = records.map(|stored| {
            let (stored, value) = (stored?, stored?.row.value.ok_or(Malformed)?);
            let offset = start + (value.as_ptr().addr() - entries.as_ptr().addr()) as u64;
            Ok((stored, value, offset.try_into().map_err(|_| Malformed)?))
        });
        Ok(Run { tenant, table, records: records.collect::<Result<_, Malformed>>()? })
    };
    entry::each(entries).map(|entry| run(entry?.1)).collect()
}

/// Reads a segment from its start.
pub struct Reader {
    source: Source,
    offset: u64,
}

impl Reader {
    /// Opens the segment of this number.
    pub fn open(disk: &dyn Disk, number: u64) -> Result<Self, Error> {
        match Source::open(disk, Name::segment(number)) {
            Err(Error::Io { path, cause }) if cause.kind() == io::ErrorKind::NotFound => {
                Err(Error::Missing { path })
            }
            source => Ok(Self { source: source?, offset: HEADER_BYTES }),
        }
    }

    /// Reads the next block's entries, and gives its offset. There is none after the last good block.
    fn next_block(&mut self, entries: &mut Vec<u8>) -> Result<Option<u64>, Error> {
        let end = self.source.block(self.offset, u64::MAX, entries)?;
        Ok(end.map(|end| std::mem::replace(&mut self.offset, end)))
    }

    /// Reads the next block into `entries`, and gives its records. There are none at the end of the file.
    pub fn next_runs<'a>(
        &mut self,
        entries: &'a mut Vec<u8>,
    ) -> Result<Option<Vec<Run<'a>>>, Error> {
        let runs = match self.next_block(entries)? {
            Some(offset) => runs(entries, offset).ok(),
            None if self.offset >= self.source.size => return Ok(None),
            None => None,
        };
        let what = "a block is cut short or fails its checksum";
        runs.map(Some).ok_or_else(|| self.source.damage(self.offset, what))
    }

    /// Passes if a stub's value is whole.
    pub(crate) fn check(&self, stub: &Stub<'_>) -> Result<(), Error> {
        let mut value = vec![0; stub.len as usize];
        self.source.file.read(stub.offset, &mut value).map_err(Error::at(&self.source.path))?;
        let is_whole = u64::from(checksum(&value)) == stub.checksum;
        is_whole.then_some(()).ok_or_else(|| self.source.damage(stub.offset, BAD_VALUE))
    }
}

/// What is said of a value that is not as it was written.
pub const BAD_VALUE: &str = "a value fails its checksum";

/// The segments that a snapshot names, each with the end of the last value that it needs.
#[derive(Clone, Debug, Default)]
pub struct Named(pub(crate) BTreeMap<u64, u64>);

impl Named {
    pub(crate) fn add(&mut self, stub: &Stub<'_>) -> Result<(), Malformed> {
        let fits = [stub.segment, stub.offset, stub.checksum].iter().all(|it| it >> 32 == 0);
        if !fits || !(1..VALUE_BYTES_END).contains(&stub.len) {
            return Err(Malformed);
        }
        let end = self.0.entry(stub.segment).or_default();
        *end = (stub.offset + stub.len).max(*end);
        Ok(())
    }

    /// Reads them all, and gives those that have a bad block before the end of what is needed.
    pub(crate) fn damaged(&self, disk: &dyn Disk) -> Result<BTreeMap<u64, Reader>, Error> {
        let (mut damaged, mut entries) = (BTreeMap::new(), Vec::new());
        for (&number, &end) in &self.0 {
            let mut reader = Reader::open(disk, number)?;
            while reader.offset < end && reader.next_block(&mut entries)?.is_some() {}
            damaged.extend((reader.offset < end).then_some((number, reader)));
        }
        Ok(damaged)
    }
}
