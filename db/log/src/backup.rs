//! A backup: a data directory's files as far as they were durable at one instant, in one file.
//!
//! ```text
//! header  a block that lists each file's name and length  the files, end to end
//! ```

use std::io;
use std::sync::Arc;

use splinter_wire::{Items, List, Malformed, Put, Reader, Version};

use crate::entry::{self, Promise, Restored};
use crate::file::{self, HEADER_BYTES, Header, Source};
use crate::layout::RESTORING;
use crate::mark::{Mark, MarkFile};
use crate::replay::{Until, replay_until};
use crate::{
    BLOCK_HEADER_BYTES, Contents, Disk, DiskFile, Entry, Error, Extent, FORMAT, Kind, Name, Writer,
};

const NAME: Name = Name { kind: Kind::Backup, number: 0 };
const COPY_BYTES: u64 = 1 << 20;

/// A backup that is being taken. It holds its files open, so compaction can go on meanwhile.
pub struct Outgoing {
    head: Vec<u8>,
    parts: Vec<(Box<dyn DiskFile>, u64)>,
}

impl Outgoing {
    /// Opens the files.
    pub fn open(disk: &dyn Disk, files: &[Extent]) -> io::Result<Self> {
        let mut block = vec![0; BLOCK_HEADER_BYTES];
        let names: Vec<_> = files.iter().map(|file| file.name.to_string()).collect();
        Items(names.iter().map(String::as_str)).put(&mut block);
        Items(files.iter().map(|file| file.len)).put(&mut block);
        file::frame(&mut block, 0, HEADER_BYTES, 0)?;
        let header = Header { format: FORMAT, name: NAME, salt: 0, previous_len: 0 };
        let head = [header.encode(), block].concat();
        let open =
            |name| disk.open(name).map_err(|it| io::Error::new(it.kind(), format!("{name}: {it}")));
        let parts = names.iter().zip(files).map(|(name, file)| Ok((open(name)?, file.len)));
        Ok(Self { head, parts: parts.collect::<io::Result<_>>()? })
    }

    /// The length of the whole backup.
    pub fn size(&self) -> u64 {
        self.head.len() as u64 + self.parts.iter().map(|(_, len)| len).sum::<u64>()
    }

    /// Some of the bytes from `offset` on: at most `most`, and none only at the end.
    pub fn read(&self, offset: u64, most: u64) -> io::Result<Vec<u8>> {
        let Some(mut offset) = offset.checked_sub(self.head.len() as u64) else {
            return Ok(self.head[offset as usize..].iter().take(most as usize).copied().collect());
        };
        for (file, len) in &self.parts {
            if offset < *len {
                let mut bytes = vec![0; most.min(len - offset) as usize];
                return file.read(offset, &mut bytes).map(|()| bytes);
            }
            offset -= len;
        }
        Ok(Vec::new())
    }
}

/// A backup file, which reads as the directory that it holds.
pub struct Backup {
    path: String,
    parts: Vec<(String, Part)>,
}

#[derive(Clone)]
struct Part {
    file: Arc<dyn DiskFile>,
    start: u64,
    len: u64,
}

impl Backup {
    /// Reads the list of files. Messages call the backup `path`.
    pub fn open(file: Box<dyn DiskFile>, path: &str) -> Result<Self, Error> {
        let (source, mut block) = (Source::over(file, NAME, path.into())?, Vec::new());
        let unlisted = || source.damage(HEADER_BYTES, "its list of files is unreadable");
        let mut start = source.block(HEADER_BYTES, u64::MAX, &mut block)?.ok_or_else(unlisted)?;
        let listed = list(&block).map_err(|_| unlisted())?;
        let size = listed.iter().fold(start, |size, (_, len)| size.saturating_add(*len));
        if size != source.size {
            let what = format!("it has {} bytes, and should have {size}", source.size);
            return Err(source.damage(size.min(source.size), what));
        }
        let file: Arc<dyn DiskFile> = source.file.into();
        let parts = listed.into_iter().map(|(name, len)| {
            start += len;
            (name.to_string(), Part { file: file.clone(), start: start - len, len })
        });
        Ok(Self { path: path.into(), parts: parts.collect() })
    }

    /// Reads and checks every entry.
    pub fn check(&self) -> Result<Contents, Error> {
        let checked = replay_until(self, Until::End, |_, entry| {
            decode_lists(entry).map_err(|_| "an entry is malformed".into())
        });
        let checked = checked.and_then(|contents| self.check_values(&contents).map(|()| contents));
        let contents = checked.map_err(|error| self.locate(error))?;
        // A backup holds only what was synced, so not even its last log may have a tail.
        let extents = self.parts.iter().zip(&contents.files);
        let short = extents.into_iter().find(|((_, part), extent)| part.len != extent.len);
        let files = self.parts.iter().filter(|(name, _)| Name::parse(name).is_some()).count();
        let offset = match short {
            None if contents.files.len() == files => return Ok(contents),
            None => HEADER_BYTES,
            Some(((_, part), extent)) => part.start + extent.len,
        };
        Err(Error::Damaged {
            path: self.path.clone(),
            offset,
            what: "a block is unreadable".into(),
        })
    }

    /// A damaged block of a segment does no harm if no value that the snapshot needs is among the damage.
    fn check_values(&self, contents: &Contents) -> Result<(), Error> {
        let (damaged, mut checked) = (contents.segments.damaged(self)?, Ok(()));
        if !damaged.is_empty() {
            replay_until(self, Until::End, |_, entry| {
                let Entry::Stubs(stubs) = entry else { return Ok(()) };
                for stub in stubs.stubs.flatten() {
                    if let Some(segment) = damaged.get(&stub.segment).filter(|_| checked.is_ok()) {
                        checked = segment.check(&stub);
                    }
                }
                Ok(())
            })?;
        }
        checked
    }

    /// Turns a place in one of the files into a place in the backup.
    fn locate(&self, error: Error) -> Error {
        let Error::Damaged { path, offset, what } = error else { return error };
        let part = self.parts.iter().find(|(name, _)| self.path(name) == path);
        let offset = offset + part.map_or(0, |(_, part)| part.start);
        Error::Damaged { path: self.path.clone(), offset, what }
    }

    /// Checks the backup, and only then opens a disk that holds no data and fills it.
    pub fn restore<D: Disk>(&self, open: impl FnOnce() -> Result<D, Error>) -> Result<(), Error> {
        let Contents { files, version, .. } = self.check()?;
        let disk = &open()?;
        let failed = || Error::at(disk.path(""));
        let mut there = disk.list().map_err(failed())?;
        let is_retry = there.iter().any(|name| name == RESTORING);
        there.retain(|name| Name::parse_any(name).is_some());
        if !there.is_empty() && !is_retry {
            return Err(Error::NotEmpty { path: disk.path("") });
        }
        disk.create(RESTORING).and_then(|_| disk.sync()).map_err(failed())?;
        there.iter().try_for_each(|name| disk.remove(name)).map_err(failed())?;
        for (name, part) in &self.parts {
            disk.create(name).and_then(|to| part.copy(&*to)).map_err(Error::at(disk.path(name)))?;
        }
        // Clients may have seen what came after the backup, so the next start begins new histories.
        let last = files.last().expect("a backup lists a file");
        let (mut log, mut block) =
            (Writer::reopen(disk, last.name, last.len)?, vec![0; BLOCK_HEADER_BYTES]);
        entry::put(Version(version.0 + 1), &Promise { is_loose: true }, &mut block);
        entry::put(Version(version.0 + 1), &Restored {}, &mut block);
        log.append(&mut block).and_then(|()| log.sync()).map_err(failed())?;
        MarkFile::create(disk, Mark { end: log.extent(), catalog: log.extent() })
            .and_then(|_| disk.remove(RESTORING))
            .and_then(|()| disk.sync())
            .map_err(failed())
    }
}

fn list(block: &[u8]) -> Result<Vec<(Name, u64)>, Malformed> {
    let mut reader = Reader(block);
    let (names, lens): (List<'_, &str>, List<'_, u64>) = (reader.field()?, reader.field()?);
    let files =
        names.zip(lens).map(|(name, len)| Ok((Name::parse_any(name?).ok_or(Malformed)?, len?)));
    let files: Vec<_> = files.collect::<Result<_, _>>()?;
    let is_orderly = !files.is_empty() && files.is_sorted_by(|left, right| left.0 < right.0);
    if is_orderly { Ok(files) } else { Err(Malformed) }
}

fn decode_lists(entry: Entry<'_>) -> Result<(), Malformed> {
    match entry {
        Entry::Commit(mut commit) => commit.writes.try_for_each(|item| item.map(drop)),
        Entry::Records(mut records) => records.records.try_for_each(|item| item.map(drop)),
        Entry::Acknowledged(mut calls) => calls.except.try_for_each(|item| item.map(drop)),
        _ => Ok(()),
    }
}

impl Part {
    fn copy(&self, to: &dyn DiskFile) -> io::Result<()> {
        let mut bytes = Vec::new();
        for offset in (0..self.len).step_by(COPY_BYTES as usize) {
            bytes.resize(COPY_BYTES.min(self.len - offset) as usize, 0);
            self.read(offset, &mut bytes)?;
            to.write(offset, &bytes)?;
        }
        to.sync()
    }
}

fn read_only<T>() -> io::Result<T> {
    Err(io::ErrorKind::ReadOnlyFilesystem.into())
}

impl Disk for Backup {
    fn path(&self, name: &str) -> String {
        format!("{name} in {}", self.path)
    }

    fn list(&self) -> io::Result<Vec<String>> {
        Ok(self.parts.iter().map(|(name, _)| name.clone()).collect())
    }

    fn open(&self, name: &str) -> io::Result<Box<dyn DiskFile>> {
        let (_, part) = self.parts.iter().find(|it| it.0 == name).ok_or(io::ErrorKind::NotFound)?;
        Ok(Box::new(part.clone()))
    }

    fn create(&self, _: &str) -> io::Result<Box<dyn DiskFile>> {
        read_only()
    }

    fn rename(&self, _: &str, _: &str) -> io::Result<()> {
        read_only()
    }

    fn remove(&self, _: &str) -> io::Result<()> {
        read_only()
    }

    fn sync(&self) -> io::Result<()> {
        read_only()
    }
}

impl DiskFile for Part {
    fn size(&self) -> io::Result<u64> {
        Ok(self.len)
    }

    fn read(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.file.read(self.start + offset, buffer)
    }

    fn write(&self, _: u64, _: &[u8]) -> io::Result<()> {
        read_only()
    }

    fn reserve(&self, _: u64) -> io::Result<()> {
        read_only()
    }

    fn truncate(&self, _: u64) -> io::Result<()> {
        read_only()
    }

    fn sync(&self) -> io::Result<()> {
        read_only()
    }
}
