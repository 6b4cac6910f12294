//! The file `synced`, which records a lower bound on the length of the log. Without it, a log that
//! has lost its end would look complete.
//!
//! ```text
//! slot = "splinter" "sync" format: u32  end: 16  catalog: 16  checksum: u32
//! ```
//!
//! It has two slots, which are overwritten in turn, so a write that is torn spoils only one.

use std::io;

use splinter_wire::{Malformed, Reader};

use crate::layout::START;
use crate::{Disk, DiskFile, Error, Extent, Name};

/// The file's name.
pub const NAME: &str = "synced";
pub(crate) const UNFINISHED: &str = "synced.tmp";

/// The format version that introduced this file. A directory with any file of that format must have
/// it.
pub(crate) const SINCE_FORMAT: u32 = 2;

const TAG: &[u8; 12] = b"splintersync";

/// Each slot has a sector of its own.
const SLOT_BYTES: usize = 512;
const FIELD_BYTES: usize = 48;

/// How far the logs are known to have been synced.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Mark {
    /// The last log, and a length that it has had.
    pub end: Extent,
    /// Every change to the catalog that has taken effect lies before this place.
    pub catalog: Extent,
}

impl Mark {
    /// That of a directory whose first log is about to be made.
    pub const NEW: Self = Self { end: START, catalog: START };

    fn encode(self) -> Vec<u8> {
        let mut bytes = [&TAG[..], &SINCE_FORMAT.to_le_bytes()].concat();
        for Extent { name, len } in [self.end, self.catalog] {
            bytes.extend([name.number, len].into_iter().flat_map(u64::to_le_bytes));
        }
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        bytes.resize(SLOT_BYTES, 0);
        bytes
    }

    fn decode(slot: &[u8]) -> Result<Self, Malformed> {
        let mut reader = Reader(&slot[TAG.len() + 4..FIELD_BYTES]);
        let mut place = || {
            let name = Name::log(u64::from_le_bytes(reader.field()?));
            Ok(Extent { name, len: u64::from_le_bytes(reader.field()?) })
        };
        let mark = Self { end: place()?, catalog: place()? };
        if mark.encode() == slot { Ok(mark) } else { Err(Malformed) }
    }

    /// What a directory's file says, if it has one.
    pub(crate) fn read(disk: &dyn Disk) -> Result<Option<Self>, Error> {
        let path = disk.path(NAME);
        let file = match disk.open(NAME) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            opened => opened.map_err(Error::at(&path))?,
        };
        let [first, second] = slots(&*file).map_err(Error::at(&path))?;
        let what = "it no longer says how long the log should be".into();
        first.max(second).map(Some).ok_or(Error::Damaged { path, offset: 0, what })
    }
}

fn slots(file: &dyn DiskFile) -> io::Result<[Option<Mark>; 2]> {
    let mut bytes = [0; 2 * SLOT_BYTES];
    if file.size()? == bytes.len() as u64 {
        file.read(0, &mut bytes)?;
    }
    let (first, second) = bytes.split_at(SLOT_BYTES);
    Ok([first, second].map(|slot| Mark::decode(slot).ok()))
}

/// Moves a directory's mark forward.
pub struct MarkFile {
    file: Box<dyn DiskFile>,
    /// The slot that is not known to hold the latest durable mark.
    spare_slot: usize,
}

impl MarkFile {
    /// Creates or replaces the file atomically. This is the only way to move a mark back.
    pub fn create(disk: &dyn Disk, mark: Mark) -> io::Result<Self> {
        let file = disk.create(UNFINISHED)?;
        file.write(0, &mark.encode().repeat(2))?;
        file.sync()?;
        disk.rename(UNFINISHED, NAME)?;
        disk.sync()?;
        Ok(Self { file, spare_slot: 0 })
    }

    /// Goes on with the file that is there, which takes no more room on the disk.
    pub fn open(disk: &dyn Disk) -> io::Result<Self> {
        let file = disk.open(NAME)?;
        // What a killed process wrote may be in memory only.
        file.sync()?;
        let [first, second] = slots(&*file)?;
        Ok(Self { file, spare_slot: usize::from(first > second) })
    }

    /// Makes a later mark durable.
    pub fn write(&mut self, mark: Mark) -> io::Result<()> {
        self.file.write((self.spare_slot * SLOT_BYTES) as u64, &mark.encode())?;
        self.file.sync()?;
        self.spare_slot = 1 - self.spare_slot;
        Ok(())
    }
}
