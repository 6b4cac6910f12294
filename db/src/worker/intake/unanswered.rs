//! Why a request did not get the answer that it asked for.

use splinter_store::{NotYet, Refusal};
use splinter_wire::{Failure, Malformed, Version};

/// In each case the request has had no effect.
pub(crate) enum Unanswered {
    /// It is refused, by something that holds as of this version.
    Refused(Failure, Version),
    /// It is to be parked, and served again after this.
    Blocked(NotYet),
    /// It is to be left unread for now, and so are the requests behind it.
    Deferred,
}

impl From<Failure> for Unanswered {
    fn from(failure: Failure) -> Self {
        Self::Refused(failure, Version(0))
    }
}

impl From<Malformed> for Unanswered {
    fn from(error: Malformed) -> Self {
        Failure::from(error).into()
    }
}

impl From<NotYet> for Unanswered {
    fn from(not_yet: NotYet) -> Self {
        Self::Blocked(not_yet)
    }
}

impl From<Refusal> for Unanswered {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::Failed(failure, version) => Self::Refused(failure, version),
            Refusal::Conflict => Self::Blocked(NotYet::Turn),
            Refusal::NotYet(not_yet) => Self::Blocked(not_yet),
        }
    }
}
