//! Reading a data directory: the newest snapshot, and then its logs. Nothing is written.

use splinter_wire::Version;

use crate::file::{HEADER_BYTES, Source, Tail};
use crate::layout::{RESTORING, START, UNFINISHED};
use crate::mark::{self, Mark};
use crate::segment::Named;
use crate::{Disk, Entry, Error, Extent, Kind, Name, entry};

/// The store keeps flags beside a version, so a higher one than this was never given.
const VERSION_MAX: Version = Version(1 << 60);

/// The part of a write that a crash interrupted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TornTail {
    /// The log.
    pub path: String,
    /// Where it begins.
    pub offset: u64,
    /// How long it is.
    pub len: u64,
}

/// What a data directory turned out to hold.
#[derive(Clone, Debug)]
pub struct Contents {
    /// The snapshot, if there is one, and then the logs in order. None in a new directory.
    pub files: Vec<Extent>,
    /// What follows the good blocks of the last log.
    pub torn_tail: Option<TornTail>,
    /// Files that a snapshot has superseded, or that were never finished.
    pub leftovers: Vec<String>,
    /// The highest version in any entry.
    pub version: Version,
    /// Every change to the catalog that the logs hold lies before this place.
    pub catalog: Extent,
    /// How far the logs must reach to cover all that the snapshot shows.
    pub(crate) covering: Extent,
    pub(crate) segments: Named,
}

/// How far the logs are read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Until {
    /// To their end, which must not lie before the directory's mark.
    Mark,
    /// To their end, wherever that is. A backup has no mark, since it lists its files' lengths.
    End,
    /// No further than this place, without asking whether there should be more.
    Cut(Extent),
}

/// Gives `apply` every entry in order. It refuses one that makes no sense by saying why.
pub fn replay(
    disk: &dyn Disk,
    apply: impl FnMut(Version, Entry<'_>) -> Result<(), String>,
) -> Result<Contents, Error> {
    replay_until(disk, Until::Mark, apply)
}

/// The same, with the bytes that each entry was decoded from.
pub fn replay_with_fields(
    disk: &dyn Disk,
    apply: impl FnMut(Version, Entry<'_>, &[u8]) -> Result<(), String>,
) -> Result<Contents, Error> {
    read(disk, Until::Mark, apply)
}

pub(crate) fn replay_until(
    disk: &dyn Disk,
    until: Until,
    mut apply: impl FnMut(Version, Entry<'_>) -> Result<(), String>,
) -> Result<Contents, Error> {
    read(disk, until, |version, entry, _| apply(version, entry))
}

fn read(
    disk: &dyn Disk,
    until: Until,
    apply: impl FnMut(Version, Entry<'_>, &[u8]) -> Result<(), String>,
) -> Result<Contents, Error> {
    let cut = if let Until::Cut(cut) = until { Some(cut) } else { None };
    let (names, leftovers) = list_files(disk, cut)?;
    // Every header first, so that a newer format is refused before any work is done.
    let sources = names.iter().map(|name| Source::open(disk, *name));
    let sources = sources.collect::<Result<Vec<_>, _>>()?;
    let mark = if until == Until::Mark { read_mark(disk, &sources)? } else { Mark::NEW };
    let (files, version, catalog, covering) = (Vec::new(), Version(0), START, START);
    let (torn_tail, segments) = Default::default();
    let contents = Contents { files, torn_tail, leftovers, version, catalog, covering, segments };
    let mut replay = Replay { apply, block: Vec::new(), contents, end: None };
    for (place, source) in sources.iter().enumerate() {
        let name = source.header.name;
        let len = match (name.kind, sources.get(place + 1), cut) {
            (Kind::Snapshot, ..) => replay.snapshot(source)?,
            (_, Some(next), _) => replay.closed_log(source, next.header.previous_len)?,
            (_, None, Some(cut)) => replay.cut_log(source, cut)?,
            (_, None, None) => replay.last_log(disk, source)?,
        };
        if cut.is_none() {
            check_length(source, len, mark.end)?;
            check_length(source, len, replay.contents.covering)?;
        }
        replay.contents.files.push(Extent { name, len });
    }
    if mark.end != START && names.last().is_none_or(|last| *last < mark.end.name) {
        return Err(Error::Missing { path: disk.path(&mark.end.name.to_string()) });
    }
    // A change that only the snapshot holds is in no log that was read.
    replay.contents.catalog = replay.contents.catalog.max(mark.catalog);
    Ok(replay.contents)
}

fn read_mark(disk: &dyn Disk, sources: &[Source]) -> Result<Mark, Error> {
    let is_needed = sources.iter().any(|source| source.header.format >= mark::SINCE_FORMAT);
    let mark = Mark::read(disk)?.or((!is_needed).then_some(Mark::NEW));
    mark.ok_or_else(|| Error::Missing { path: disk.path(mark::NAME) })
}

/// Passes unless `synced` is a place in this file beyond `len`, where its good blocks end.
fn check_length(source: &Source, len: u64, synced: Extent) -> Result<(), Error> {
    match synced.len {
        _ if synced.name != source.header.name || synced.len <= len => Ok(()),
        u64::MAX => Err(source.damage(len, "a repair did not finish")),
        end => {
            let what = format!(
                "it was synced as far as byte {end}, and the last {} bytes of that are missing or \
                 unreadable",
                end - len
            );
            Err(source.damage(len, what))
        }
    }
}

/// The files to read, in order, and the leftovers.
fn list_files(disk: &dyn Disk, cut: Option<Extent>) -> Result<(Vec<Name>, Vec<String>), Error> {
    let mut listed = disk.list().map_err(Error::at(disk.path("")))?;
    if listed.iter().any(|name| name == RESTORING) {
        return Err(Error::HalfRestored { path: disk.path("") });
    }
    listed.sort();
    let mut names: Vec<_> = listed.iter().filter_map(|name| Name::parse(name)).collect();
    names.sort();
    let snapshot = names.iter().rfind(|name| name.kind == Kind::Snapshot);
    let first = snapshot.map_or(1, |name| name.number);
    names.retain(|&name| {
        name.number >= first && cut.is_none_or(|cut| Extent { name, len: 0 } < cut)
    });
    let logs: Vec<_> = names.iter().filter(|name| name.kind == Kind::Log).collect();
    let gap = (first..).zip(&logs).find(|(number, log)| log.number != *number);
    let missing = match gap {
        // Older logs go only once there is a snapshot to take their place.
        Some((1, log)) => Some(Name::snapshot(log.number)),
        Some((number, _)) => Some(Name::log(number)),
        None => (logs.is_empty() && !names.is_empty() && cut.is_none()).then_some(Name::log(first)),
    };
    if let Some(name) = missing {
        return Err(Error::Missing { path: disk.path(&name.to_string()) });
    }
    listed.retain(|name| match name.strip_suffix(UNFINISHED) {
        Some(stem) => Name::parse(stem).is_some() || stem == mark::NAME,
        None => Name::parse(name).is_some_and(|name| name.number < first),
    });
    Ok((names, listed))
}

fn torn_tail(log: &Source, len: u64) -> Result<Option<TornTail>, Error> {
    match log.tail(len)? {
        Tail::Synced => Err(log.damage(len, BAD_BLOCK)),
        Tail::Unsynced(0) => Ok(None),
        Tail::Unsynced(torn) => {
            Ok(Some(TornTail { path: log.path.clone(), offset: len, len: torn }))
        }
    }
}

const BAD_BLOCK: &str = "a block that was synced is cut short or fails its checksum";

struct Replay<F> {
    apply: F,
    block: Vec<u8>,
    contents: Contents,
    /// Where the block with this file's End begins, and what that asks of the log which follows.
    end: Option<(u64, u64)>,
}

impl<F: FnMut(Version, Entry<'_>, &[u8]) -> Result<(), String>> Replay<F> {
    fn snapshot(&mut self, source: &Source) -> Result<u64, Error> {
        let len = self.blocks(source, source.size)?;
        let end = self.end.take().filter(|_| len == source.size);
        let (_, log_len) = end.ok_or_else(|| source.damage(len, BAD_BLOCK))?;
        self.contents.covering =
            Extent { name: Name::log(source.header.name.number), len: log_len };
        Ok(len)
    }

    /// Reads a log that another follows, and that was therefore synced as far as `end`.
    fn closed_log(&mut self, source: &Source, end: u64) -> Result<u64, Error> {
        let len = self.blocks(source, end)?;
        if len == end && self.end.is_none() { Ok(len) } else { Err(source.damage(len, BAD_BLOCK)) }
    }

    fn last_log(&mut self, disk: &dyn Disk, source: &Source) -> Result<u64, Error> {
        let len = self.blocks(source, u64::MAX)?;
        if self.end.is_some() {
            let next = Name::log(source.header.name.number + 1);
            return Err(Error::Missing { path: disk.path(&next.to_string()) });
        }
        self.contents.torn_tail = torn_tail(source, len)?;
        Ok(len)
    }

    /// Reads a log that is to become the last one, and so must lose its End.
    fn cut_log(&mut self, source: &Source, cut: Extent) -> Result<u64, Error> {
        let len =
            self.blocks(source, if source.header.name == cut.name { cut.len } else { u64::MAX })?;
        Ok(self.end.map_or(len, |(offset, _)| offset))
    }

    /// Applies the good blocks before `end`, and returns where they stop.
    fn blocks(&mut self, source: &Source, end: u64) -> Result<u64, Error> {
        let (name, mut offset) = (source.header.name, HEADER_BYTES);
        while let Some(next) = source.block(offset, end, &mut self.block)? {
            self.entries(offset, Extent { name, len: next })
                .map_err(|what| source.damage(offset, what))?;
            offset = next;
        }
        Ok(offset)
    }

    fn entries(&mut self, offset: u64, block_end: Extent) -> Result<(), String> {
        let malformed = |_| String::from("an entry is malformed");
        for (version, bytes) in entry::split(&self.block).map_err(malformed)? {
            let entry = Entry::decode(bytes).map_err(malformed)?;
            let is_stray = matches!(entry, Entry::Stubs(_)) && block_end.name.kind == Kind::Log;
            if version > VERSION_MAX || self.end.is_some() || is_stray {
                return Err("an entry is out of place".into());
            }
            match &entry {
                Entry::End(end) => self.end = Some((offset, end.log_len)),
                Entry::Catalog(_) if block_end.name.kind == Kind::Log => {
                    self.contents.catalog = block_end;
                }
                Entry::Stubs(stubs) => {
                    let add = |stub: Result<_, _>| self.contents.segments.add(&stub?);
                    stubs.stubs.clone().try_for_each(add).map_err(malformed)?;
                }
                _ => {}
            }
            self.contents.version = self.contents.version.max(version);
            (self.apply)(version, entry, bytes)?;
        }
        Ok(())
    }
}
