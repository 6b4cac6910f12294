//! Giving up the part of the logs that cannot be read, so that a server can start on the rest.

use std::io;

use splinter_wire::Version;

use crate::entry::{self, Catalog};
use crate::layout::START;
use crate::mark::{self, Mark, MarkFile};
use crate::replay::{Until, replay_until};
use crate::{
    BLOCK_HEADER_BYTES, Contents, Disk, Entry, Error, Extent, Kind, Name, Writer, is_out_of_space,
    reserve,
};

/// The most that is copied, or added to a log, at a time.
const STEP_BYTES: u64 = 1 << 20;

/// Ends the name of a file that holds what a repair has taken out of a log.
const SET_ASIDE: &str = ".lost";

/// A place that no log reaches.
const NOWHERE: Extent = Extent { name: Name::log(u64::MAX), len: u64::MAX };

/// What is wrong with a data directory, and what can be kept.
#[derive(Debug)]
pub struct Loss {
    /// Why no server starts on it.
    pub cause: Error,
    /// All from this place in the logs on is lost.
    pub from: Extent,
    /// How far the logs had been synced, if that is still known.
    pub until: Option<Extent>,
    /// Whether a change to the catalog may be among what is lost.
    pub may_include_catalog: bool,
    /// What is left.
    pub kept: Contents,
}

/// Where a repair has put the bytes that it cut off.
#[derive(Debug, Default)]
pub struct SetAside {
    /// The files that hold them.
    pub names: Vec<String>,
    /// The disk had no room for some.
    pub is_partial: bool,
}

impl Loss {
    /// Finds the loss, if there is one, and changes nothing. Fails if the snapshot is damaged,
    /// since the logs mean nothing without it.
    ///
    /// The files are read more than once. Each time `begin` makes a state, to which `apply` adds
    /// the entries. The state that is returned has those that are kept.
    pub fn find<S>(
        disk: &dyn Disk,
        begin: impl Fn() -> S,
        apply: impl Fn(&mut S, Version, Entry<'_>) -> Result<(), String>,
    ) -> Result<Option<(Self, S)>, Error> {
        let read = |until| {
            let mut state = begin();
            let apply = |version, entry: Entry<'_>| apply(&mut state, version, entry);
            replay_until(disk, until, apply).map(|kept| (kept, state))
        };
        let Err(cause) = read(Until::Mark).map(drop) else { return Ok(None) };
        let is_unmarked = path_of(&cause) == Some(&disk.path(mark::NAME));
        let Some(mut cut) = place_of(disk, &cause).or(is_unmarked.then_some(NOWHERE)) else {
            return Err(cause);
        };
        let (kept, state) = loop {
            match read(Until::Cut(cut)) {
                Ok(read) => break read,
                Err(error) => cut = place_of(disk, &error).filter(|it| *it < cut).ok_or(error)?,
            }
        };
        let last = kept.files.last().copied().unwrap_or(START);
        let from = match last.name.kind {
            Kind::Log => last,
            _ => Extent { name: Name::log(last.name.number), len: 0 },
        };
        let mark = Mark::read(disk).ok().flatten();
        let may_include_catalog = mark.is_none_or(|mark| from < mark.catalog);
        let until = mark.map(|mark| mark.end).filter(|end| from < *end && end.len < u64::MAX);
        Ok(Some((Self { cause, from, until, may_include_catalog, kept }, state)))
    }

    /// Whether the snapshot shows some of what the lost part of the log held.
    pub fn is_within_snapshot(&self) -> bool {
        self.from < self.kept.covering
    }

    /// Cuts the logs, and appends `entries` as one block.
    ///
    /// If it is interrupted no server starts, and it can be run again.
    pub fn accept(&self, disk: &dyn Disk, entries: &[u8], salt: u64) -> Result<SetAside, Error> {
        let (failed, from) = (|| Error::at(disk.path("")), self.from);
        let catalog = if self.may_include_catalog { NOWHERE } else { START };
        let unfinished = Mark { end: Extent { len: u64::MAX, ..from }, catalog };
        // A full disk must not stop it, and the next server makes another.
        drop(disk.remove(reserve::NAME));
        MarkFile::create(disk, unfinished).map_err(failed())?;
        let set_aside = self.set_aside(disk, salt).map_err(failed())?;
        let mut log = match from.len {
            0 => Writer::create(disk, from.name, salt, 0)
                .and_then(|mut log| log.publish(disk).map(|()| log))
                .map_err(failed())?,
            len => Writer::reopen(disk, from.name, len)?,
        };
        self.go_on(disk, &mut log, entries).map_err(failed())?;
        Ok(set_aside)
    }

    /// Keeps the bytes that are given up under names that recovery ignores.
    fn set_aside(&self, disk: &dyn Disk, salt: u64) -> io::Result<SetAside> {
        let mut logs: Vec<_> = disk.list()?.iter().filter_map(|name| Name::parse(name)).collect();
        logs.retain(|name| *name >= self.from.name);
        logs.sort();
        let mut set_aside = SetAside::default();
        for log in logs {
            let (old, new) = (log.to_string(), format!("{log}.{:08x}{SET_ASIDE}", salt as u32));
            let start = if log == self.from.name { self.from.len } else { 0 };
            let moved = match start {
                0 => disk.rename(&old, &new).map(|()| true),
                _ => copy_tail(disk, (&old, start), &new).inspect_err(|_| drop(disk.remove(&new))),
            };
            match moved {
                Ok(has_bytes) => set_aside.names.extend(has_bytes.then_some(new)),
                Err(error) if start > 0 && is_out_of_space(&error) => set_aside.is_partial = true,
                Err(error) => return Err(error),
            }
        }
        disk.sync().map(|()| set_aside)
    }

    fn go_on(&self, disk: &dyn Disk, log: &mut Writer, entries: &[u8]) -> io::Result<()> {
        log.append(&mut [&[0; BLOCK_HEADER_BYTES], entries].concat())?;
        // The snapshot requires its log to have a certain length, so the log is padded with empty
        // changes.
        while log.name() == self.kept.covering.name && log.end() < self.kept.covering.len {
            let padding = vec![0; STEP_BYTES.min(self.kept.covering.len - log.end()) as usize];
            let mut block = vec![0; BLOCK_HEADER_BYTES];
            entry::put(Version(0), &Catalog { changes: b"[]", attachment: &padding }, &mut block);
            log.append(&mut block)?;
        }
        log.sync()?;
        let end = log.extent();
        MarkFile::create(disk, Mark { end, catalog: end }).map(drop)
    }
}

/// Copies a file from an offset on, and tells whether there was anything.
fn copy_tail(disk: &dyn Disk, (old, start): (&str, u64), new: &str) -> io::Result<bool> {
    let old = disk.open(old)?;
    let size = old.size()?;
    if size <= start {
        return Ok(false);
    }
    let (new, mut bytes) = (disk.create(new)?, Vec::new());
    for offset in (start..size).step_by(STEP_BYTES as usize) {
        bytes.resize(STEP_BYTES.min(size - offset) as usize, 0);
        old.read(offset, &mut bytes)?;
        new.write(offset - start, &bytes)?;
    }
    new.sync().map(|()| true)
}

fn path_of(error: &Error) -> Option<&String> {
    match error {
        Error::Damaged { path, .. } | Error::Missing { path } => Some(path),
        _ => None,
    }
}

/// The place in the logs that an error is about.
fn place_of(disk: &dyn Disk, error: &Error) -> Option<Extent> {
    let name = Name::parse(path_of(error)?.strip_prefix(&disk.path(""))?)?;
    let len = if let Error::Damaged { offset, .. } = error { *offset } else { 0 };
    (name.kind == Kind::Log).then_some(Extent { name, len })
}
