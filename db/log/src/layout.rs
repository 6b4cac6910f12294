//! The layout of a data directory: its format version, its files' names, and positions in them.

use std::fmt;

/// The version of the files that this release writes, and the highest that it reads.
pub const FORMAT: u32 = 4;

/// Ends the name of a file that is not complete, and that nothing depends on.
pub(crate) const UNFINISHED: &str = ".tmp";

/// A file of this name is in a data directory for as long as a restore into it is unfinished.
pub(crate) const RESTORING: &str = "restoring";

/// What a file is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    /// All that a server held, at some time after the log of its number began.
    Snapshot,
    /// Changes, in the order in which they took effect.
    Log,
    /// A snapshot and its logs in one file.
    Backup,
    /// One tenant, for another server.
    Export,
    /// Values that have left memory.
    Segment,
}

impl Kind {
    pub(crate) fn word(self) -> &'static str {
        match self {
            Self::Snapshot => "snapshot",
            Self::Log => "log",
            Self::Backup => "backup",
            Self::Export => "export",
            Self::Segment => "segment",
        }
    }

    pub(crate) fn tag(self) -> &'static [u8; 4] {
        match self {
            Self::Snapshot => b"snap",
            Self::Log => b"log ",
            Self::Backup => b"back",
            Self::Export => b"expo",
            Self::Segment => b"segm",
        }
    }
}

/// The name of a file in a data directory, such as `log-0000000007`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Name {
    /// What it is.
    pub kind: Kind,
    /// Counts from 1.
    pub number: u64,
}

impl Name {
    /// A log's name.
    pub const fn log(number: u64) -> Self {
        Self { kind: Kind::Log, number }
    }

    /// A snapshot's name.
    pub const fn snapshot(number: u64) -> Self {
        Self { kind: Kind::Snapshot, number }
    }

    /// A segment's name.
    pub const fn segment(number: u64) -> Self {
        Self { kind: Kind::Segment, number }
    }

    /// The name that `text` is, if it is a log's or a snapshot's.
    pub fn parse(text: &str) -> Option<Self> {
        Self::parse_any(text).filter(|name| name.kind != Kind::Segment)
    }

    /// The same for a segment.
    pub fn parse_segment(text: &str) -> Option<Self> {
        Self::parse_any(text).filter(|name| name.kind == Kind::Segment)
    }

    pub(crate) fn parse_any(text: &str) -> Option<Self> {
        let number: u32 = text.rsplit_once('-')?.1.parse().ok()?;
        let names = [Self::log, Self::snapshot, Self::segment].map(|name| name(number.into()));
        names.into_iter().find(|name| name.to_string() == text)
    }

    /// What a file will be called once it is complete.
    pub fn stem(text: &str) -> &str {
        text.strip_suffix(UNFINISHED).unwrap_or(text)
    }

    /// What the file is called until it is complete.
    pub fn unfinished(self) -> String {
        format!("{self}{UNFINISHED}")
    }
}

impl fmt::Display for Name {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}-{:010}", self.kind.word(), self.number)
    }
}

/// The place before all that any log holds.
pub(crate) const START: Extent = Extent { name: Name::log(1), len: 0 };

/// A file, and where its good blocks end. Those of logs are in the order of their writing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Extent {
    /// The file.
    pub name: Name,
    /// The end of its last good block.
    pub len: u64,
}
