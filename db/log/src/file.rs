//! One file: its header, and appending and reading its blocks.
//!
//! ```text
//! "splinter"  kind: 4  format: u32  number: u64  salt: u64  previous log's length: u64  checksum: u32
//! ```

use std::{fmt, io};

use splinter_wire::{Malformed, Reader};

use crate::{BLOCK_HEADER_BYTES, Disk, DiskFile, Error, Extent, FORMAT, Name, block};

pub(crate) const HEADER_BYTES: u64 = 44;
const MAGIC: &[u8; 8] = b"splinter";

/// How much is read at a time when looking through what follows the last good block.
const SEARCH_BYTES: u64 = 1 << 20;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Header {
    pub(crate) format: u32,
    pub(crate) name: Name,
    pub(crate) salt: u64,
    /// For a log, where the blocks of the log before it end.
    pub(crate) previous_len: u64,
}

impl Header {
    pub(crate) fn encode(self) -> Vec<u8> {
        let mut bytes = [&MAGIC[..], self.name.kind.tag(), &self.format.to_le_bytes()].concat();
        let numbers = [self.name.number, self.salt, self.previous_len];
        bytes.extend(numbers.iter().flat_map(|number| number.to_le_bytes()));
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        bytes
    }

    /// The format that a header claims, unless its checksum shows that to be damage, and the header
    /// if it is a whole one for this name.
    fn decode(bytes: &[u8], name: Name) -> Result<(u32, Option<Self>), Malformed> {
        let mut reader = Reader(bytes.strip_prefix(MAGIC).ok_or(Malformed)?);
        let (_kind, format): ([u8; 4], _) = (reader.field()?, u32::from_le_bytes(reader.field()?));
        let _number: [u8; 8] = reader.field()?;
        let salt = u64::from_le_bytes(reader.field()?);
        let previous_len = u64::from_le_bytes(reader.field()?);
        let mut known = (1..=FORMAT).map(|format| Self { format, name, salt, previous_len });
        let header = known.find(|header| header.encode().last_chunk::<4>() == bytes.last_chunk());
        Ok((header.map_or(format, |it| it.format), header.filter(|it| it.encode() == bytes)))
    }
}

/// A file whose header has been checked.
pub(crate) struct Source {
    pub(crate) file: Box<dyn DiskFile>,
    pub(crate) header: Header,
    pub(crate) size: u64,
    pub(crate) path: String,
}

/// What lies beyond a file's last good block.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Tail {
    /// This many bytes up to the last that is not zero, none of which is known to have been synced.
    Unsynced(u64),
    /// A block that was written after the unreadable place had been synced.
    Synced,
}

impl Source {
    pub(crate) fn open(disk: &dyn Disk, name: Name) -> Result<Self, Error> {
        let path = disk.path(&name.to_string());
        Self::over(disk.open(&name.to_string()).map_err(Error::at(&path))?, name, path)
    }

    pub(crate) fn over(file: Box<dyn DiskFile>, name: Name, path: String) -> Result<Self, Error> {
        let size = file.size().map_err(Error::at(&path))?;
        let mut bytes = vec![0; size.min(HEADER_BYTES) as usize];
        file.read(0, &mut bytes).map_err(Error::at(&path))?;
        let what = match Header::decode(&bytes, name) {
            Ok((_, Some(header))) => return Ok(Self { file, header, size, path }),
            Ok((format, None)) if format > FORMAT => return Err(Error::Newer { path, format }),
            _ => format!("it does not begin as a Splinter {} does", name.kind.word()),
        };
        Err(Error::Damaged { path, offset: 0, what })
    }

    pub(crate) fn damage(&self, offset: u64, what: impl fmt::Display) -> Error {
        Error::Damaged { path: self.path.clone(), offset, what: what.to_string() }
    }

    fn read(&self, offset: u64, len: u64, buffer: &mut Vec<u8>) -> Result<(), Error> {
        buffer.resize(len as usize, 0);
        self.file.read(offset, buffer).map_err(|cause| Error::at(&self.path)(cause))
    }

    /// Reads the entries of the block at `offset`, and returns where it ends, if it is whole and
    /// lies before `end`.
    pub(crate) fn block(
        &self,
        offset: u64,
        end: u64,
        entries: &mut Vec<u8>,
    ) -> Result<Option<u64>, Error> {
        let (start, end) = (offset + BLOCK_HEADER_BYTES as u64, end.min(self.size));
        let mut bytes = [0; BLOCK_HEADER_BYTES];
        if start > end {
            return Ok(None);
        }
        self.file.read(offset, &mut bytes).map_err(|cause| Error::at(&self.path)(cause))?;
        let header = block::Header::decode(&bytes, self.header.salt, offset).ok();
        let Some(header) = header.filter(|header| u64::from(header.len) <= end - start) else {
            return Ok(None);
        };
        self.read(start, header.len.into(), entries)?;
        Ok((crc32fast::hash(entries) == header.checksum).then(|| start + u64::from(header.len)))
    }

    /// Looks through what follows `good`, where the last good block ends.
    pub(crate) fn tail(&self, good: u64) -> Result<Tail, Error> {
        let (mut bytes, mut used) = (Vec::new(), good);
        for start in (good..self.size).step_by(SEARCH_BYTES as usize) {
            let len = (SEARCH_BYTES + BLOCK_HEADER_BYTES as u64).min(self.size - start);
            self.read(start, len, &mut bytes)?;
            let Some(last) = bytes.iter().rposition(|&byte| byte != 0) else { continue };
            used = start + last as u64 + 1;
            let shows_sync = |place: usize| {
                bytes[place] == block::MARK[0]
                    && block::Header::decode(
                        &bytes[place..],
                        self.header.salt,
                        start + place as u64,
                    )
                    .is_ok_and(|header| header.synced > good)
            };
            if (0..=last).any(shows_sync) {
                return Ok(Tail::Synced);
            }
        }
        Ok(Tail::Unsynced(used - good))
    }
}

/// Appends blocks to a file.
pub struct Writer {
    file: Box<dyn DiskFile>,
    header: Header,
    end: u64,
    synced: u64,
}

impl Writer {
    /// Begins a file under its unfinished name. For a log, `previous_len` is the last one's end.
    pub fn create(disk: &dyn Disk, name: Name, salt: u64, previous_len: u64) -> io::Result<Self> {
        let file = disk.create(&name.unfinished())?;
        let header = Header { format: FORMAT, name, salt, previous_len };
        file.write(0, &header.encode())?;
        Ok(Self { file, header, end: HEADER_BYTES, synced: 0 })
    }

    /// Goes on with a log whose good blocks end at `end`.
    ///
    /// What a killed process wrote may be in memory only, so all that is kept is synced first.
    pub fn reopen(disk: &dyn Disk, name: Name, end: u64) -> Result<Self, Error> {
        let Source { file, header, path, .. } = Source::open(disk, name)?;
        file.truncate(end).and_then(|()| file.sync()).map_err(Error::at(path))?;
        Ok(Self { file, header, end, synced: end })
    }

    /// Syncs the file, and gives it its name durably.
    pub fn publish(&mut self, disk: &dyn Disk) -> io::Result<()> {
        self.sync()?;
        disk.rename(&self.name().unfinished(), &self.name().to_string())?;
        disk.sync()
    }

    /// Its name.
    pub fn name(&self) -> Name {
        self.header.name
    }

    /// The format in which it was begun.
    pub fn format(&self) -> u32 {
        self.header.format
    }

    /// Where its blocks end.
    pub fn end(&self) -> u64 {
        self.end
    }

    /// How much of it is durable.
    pub fn synced(&self) -> u64 {
        self.synced
    }

    /// Its name, and how much of it is durable.
    pub fn extent(&self) -> Extent {
        Extent { name: self.name(), len: self.synced }
    }

    /// Writes a block. Its entries follow [`BLOCK_HEADER_BYTES`] bytes that this fills in.
    pub fn append(&mut self, block: &mut [u8]) -> io::Result<()> {
        frame(block, self.header.salt, self.end, self.synced)?;
        self.file.write(self.end, block)?;
        self.end += block.len() as u64;
        Ok(())
    }

    /// Makes the blocks durable.
    pub fn sync(&mut self) -> io::Result<()> {
        self.file.sync()?;
        self.synced = self.end;
        Ok(())
    }

    /// Makes sure of room on the disk for `bytes` more.
    pub fn reserve(&self, bytes: u64) -> io::Result<()> {
        self.file.reserve(self.end + bytes)
    }

    /// Has the next block take the place of those that were not synced.
    pub fn rewind(&mut self) {
        self.end = self.synced;
    }

    /// Gives back the room that was reserved, and whatever was not synced.
    pub fn trim(&mut self) -> io::Result<()> {
        self.rewind();
        self.file.truncate(self.end)
    }
}

/// Fills in the header of a block that is to lie at `offset`.
pub(crate) fn frame(block: &mut [u8], salt: u64, offset: u64, synced: u64) -> io::Result<()> {
    let (header, entries) = block.split_at_mut(BLOCK_HEADER_BYTES);
    let len = entries.len().try_into().map_err(|_| io::ErrorKind::FileTooLarge)?;
    let checksum = crc32fast::hash(entries);
    header.copy_from_slice(&block::Header { len, synced, checksum }.encode(salt, offset));
    Ok(())
}
