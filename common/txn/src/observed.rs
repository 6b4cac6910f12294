//! What a transaction has read of one key, or one range.

use splinter_wire::Version;

use crate::{Record, RecordRef};

/// What a transaction knows of a key's state before its own writes.
#[derive(Default)]
pub enum Observed {
    /// It has not read the key.
    #[default]
    Nothing,
    /// It has asked, and has had no answer yet.
    Wanted,
    /// The same of a range.
    WantedPage,
    /// The key was absent, and this was the highest version deleted near it.
    Absent(Version),
    /// The key had this version; the value is with the client that read it.
    Stamped(Version),
    /// The key had this record, which the owner of the set keeps alive.
    Lent(Lent),
    /// The key had this record.
    Held(Record),
    /// The range had the page that is this record's value.
    Page(Record),
}

/// A record that is borrowed without a count.
pub struct Lent(RecordRef<'static>, usize);

impl Lent {
    /// The record.
    #[inline]
    pub fn record(&self) -> RecordRef<'_> {
        self.0
    }

    /// The lender's note of where it found the record.
    #[inline]
    pub fn place(&self) -> usize {
        self.1
    }
}

impl Observed {
    /// Borrows `record`, which was found at `place`, without touching its count.
    ///
    /// # Safety
    ///
    /// The record must stay alive until the set that takes this is cleared or dropped, or
    /// [`AccessSet::hold`](crate::AccessSet::hold) is called on it.
    #[inline]
    pub unsafe fn lent(record: RecordRef<'_>, place: usize) -> Self {
        // SAFETY: the caller's promise.
        Self::Lent(Lent(unsafe { RecordRef::at(record.address()) }, place))
    }

    /// A read of which only the version is known.
    #[inline]
    pub fn of_stamp(version: Version, present: bool) -> Self {
        if present { Self::Stamped(version) } else { Self::Absent(version) }
    }

    /// Whether it waits for an answer.
    #[inline(always)]
    pub fn is_wanted(&self) -> bool {
        matches!(self, Self::Wanted | Self::WantedPage)
    }

    /// The record that was read, if it is at hand.
    #[inline]
    pub fn record(&self) -> Option<RecordRef<'_>> {
        match self {
            Self::Lent(lent) => Some(lent.0),
            Self::Held(record) => Some(record.get()),
            _ => None,
        }
    }

    /// The version that was read and whether the key was there, if it has been read.
    #[inline]
    pub fn stamp(&self) -> Option<(Version, bool)> {
        match *self {
            Self::Absent(version) => Some((version, false)),
            Self::Stamped(version) => Some((version, true)),
            _ => self.record().map(|record| (record.version(), true)),
        }
    }
}
