//! What a commit is given, and what it gives back.

use splinter_wire::{CallId, Failure, Version};

use crate::not_yet::NotYet;
use crate::reservations::Turn;

/// A transaction took effect, or had no writes and saw a consistent state.
#[derive(Clone, Copy, Debug)]
pub struct Committed {
    /// The highest version that it read or wrote. Its reply must wait until that is durable.
    pub version: Version,
    /// How many records it deleted that had not expired.
    pub removed: u64,
    /// Whether it had writes.
    pub has_written: bool,
}

impl Committed {
    #[inline]
    pub(super) fn read_only(version: Version) -> Self {
        Self { version, removed: 0, has_written: false }
    }
}

/// The answer that is to be logged with a commit's writes.
#[derive(Clone, Copy)]
pub struct PendingReceipt<'a> {
    /// The key of the caller's session.
    pub session: u64,
    /// The call that it answers.
    pub call: CallId,
    /// The version of the session's last entry.
    pub after: Version,
    /// A call's result. Without one, the answer is how many records were deleted.
    pub result: Option<&'a [u8]>,
}

/// How a commit is to be made.
#[derive(Clone, Copy)]
pub(crate) struct CommitOptions<'a> {
    /// The reads must hold, and not have expired by then. With none they were all reserved.
    pub(crate) reads_as_of_ms: Option<u64>,
    pub(crate) turn: Option<Turn<'a>>,
    pub(crate) receipt: Option<PendingReceipt<'a>>,
    pub(crate) is_expiry: bool,
    /// The reads were made from this very store.
    pub(crate) is_own: bool,
}

/// Why nothing was written.
#[derive(Debug)]
#[cfg_attr(test, derive(PartialEq))]
pub enum Refusal {
    /// Something that it read has changed.
    Conflict,
    /// It should ask again later, with the same sets.
    NotYet(NotYet),
    /// Its reads hold, as of this version, but its writes cannot be taken.
    Failed(Failure, Version),
}

impl From<NotYet> for Refusal {
    fn from(not_yet: NotYet) -> Self {
        Self::NotYet(not_yet)
    }
}

impl From<Failure> for Refusal {
    /// For a failure that depends on no record.
    fn from(failure: Failure) -> Self {
        Self::Failed(failure, Version(0))
    }
}
