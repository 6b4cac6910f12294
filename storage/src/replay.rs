//! Reading a data directory: the newest snapshot, and then its logs. Nothing is written.

use splinter_wire::Version;

use crate::file::{HEADER_BYTES, Source, Tail, UNFINISHED};
use crate::{Disk, Entry, Error, Kind, Name, backup, entry};

/// The store keeps flags beside a version, so a higher one than this was never given.
const VERSION_MAX: Version = Version(1 << 60);

/// A file, and where its good blocks end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Extent {
    /// The file.
    pub name: Name,
    /// The end of its last good block.
    pub len: u64,
}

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
#[derive(Clone, Debug, Default)]
pub struct Contents {
    /// The snapshot, if there is one, and then the logs in order. None in a new directory.
    pub files: Vec<Extent>,
    /// What follows the good blocks of the last log.
    pub torn_tail: Option<TornTail>,
    /// Files that a snapshot has superseded, or that were never finished.
    pub leftovers: Vec<String>,
    /// The highest version in any entry.
    pub version: Version,
}

/// Gives `apply` every entry in order. It refuses one that makes no sense by saying why.
pub fn replay(
    disk: &dyn Disk,
    apply: impl FnMut(Version, Entry<'_>) -> Result<(), String>,
) -> Result<Contents, Error> {
    let (names, leftovers) = survey(disk)?;
    // Every header first, so that a newer format is refused before any work is done.
    let sources = names.iter().map(|name| Source::open(disk, *name));
    let sources = sources.collect::<Result<Vec<_>, _>>()?;
    let mut replay = Replay { apply, block: Vec::new(), version: Version(0), covering_len: None };
    let mut contents = Contents { leftovers, ..Contents::default() };
    for (place, source) in sources.iter().enumerate() {
        let len = match (source.header.name.kind, sources.get(place + 1)) {
            (Kind::Snapshot, _) => replay.snapshot(source)?,
            (_, Some(next)) => replay.closed_log(source, next.header.previous_len)?,
            (_, None) => {
                let len = replay.log(source, u64::MAX)?;
                if replay.covering_len.is_some() {
                    let next = Name::log(source.header.name.number + 1);
                    return Err(Error::Missing { path: disk.path(&next.to_string()) });
                }
                contents.torn_tail = torn_tail(source, len)?;
                len
            }
        };
        contents.files.push(Extent { name: source.header.name, len });
    }
    Ok(Contents { version: replay.version, ..contents })
}

/// The files to read, in order, and the leftovers.
fn survey(disk: &dyn Disk) -> Result<(Vec<Name>, Vec<String>), Error> {
    let mut listed = disk.list().map_err(Error::at(disk.path("")))?;
    if listed.iter().any(|name| name == backup::RESTORING) {
        return Err(Error::HalfRestored { path: disk.path("") });
    }
    listed.sort();
    let mut names: Vec<_> = listed.iter().filter_map(|name| Name::parse(name)).collect();
    names.sort();
    let snapshot = names.iter().rfind(|name| name.kind == Kind::Snapshot);
    let first = snapshot.map_or(1, |name| name.number);
    names.retain(|name| name.number >= first);
    let logs: Vec<_> = names.iter().filter(|name| name.kind == Kind::Log).collect();
    let gap = (first..).zip(&logs).find(|(number, log)| log.number != *number);
    let missing = match gap {
        // Older logs go only once there is a snapshot to take their place.
        Some((1, log)) => Some(Name::snapshot(log.number)),
        Some((number, _)) => Some(Name::log(number)),
        None => (logs.is_empty() && !names.is_empty()).then_some(Name::log(first)),
    };
    if let Some(name) = missing {
        return Err(Error::Missing { path: disk.path(&name.to_string()) });
    }
    listed.retain(|name| match name.strip_suffix(UNFINISHED) {
        Some(stem) => Name::parse(stem).is_some(),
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
    version: Version,
    /// What a file's last entry asks of the log that follows it.
    covering_len: Option<u64>,
}

impl<F: FnMut(Version, Entry<'_>) -> Result<(), String>> Replay<F> {
    fn snapshot(&mut self, source: &Source) -> Result<u64, Error> {
        let len = self.blocks(source, source.size)?;
        let is_whole = len == source.size && self.covering_len.is_some();
        if is_whole { Ok(len) } else { Err(source.damage(len, BAD_BLOCK)) }
    }

    /// Reads a log that another follows, and that was therefore synced as far as `end`.
    fn closed_log(&mut self, source: &Source, end: u64) -> Result<u64, Error> {
        let len = self.log(source, end)?;
        if len == end && self.covering_len.is_none() {
            Ok(len)
        } else {
            Err(source.damage(len, BAD_BLOCK))
        }
    }

    fn log(&mut self, source: &Source, end: u64) -> Result<u64, Error> {
        let covering_len = self.covering_len.take().unwrap_or(0);
        let len = self.blocks(source, end)?;
        if len >= covering_len { Ok(len) } else { Err(source.damage(len, BAD_BLOCK)) }
    }

    /// Applies the good blocks before `end`, and returns where they stop.
    fn blocks(&mut self, source: &Source, end: u64) -> Result<u64, Error> {
        let mut offset = HEADER_BYTES;
        while let Some(next) = source.block(offset, end, &mut self.block)? {
            self.entries().map_err(|what| source.damage(offset, what))?;
            offset = next;
        }
        Ok(offset)
    }

    fn entries(&mut self) -> Result<(), String> {
        let malformed = |_| String::from("an entry is malformed");
        for (version, bytes) in entry::split(&self.block).map_err(malformed)? {
            let entry = Entry::decode(bytes).map_err(malformed)?;
            if version > VERSION_MAX || self.covering_len.is_some() {
                return Err("an entry is out of place".into());
            }
            if let Entry::End(end) = &entry {
                self.covering_len = Some(end.log_len);
            }
            self.version = self.version.max(version);
            (self.apply)(version, entry)?;
        }
        Ok(())
    }
}
