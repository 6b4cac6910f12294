//! The one error of the client.

use std::fmt;

use splinter_wire::{ErrorKind, Failure};

/// What the client's operations return.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why an operation failed, and whether it may have taken effect all the same.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{failure}")]
pub struct Error {
    failure: Failure,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        Self::refusal(Failure::new(kind, message))
    }

    pub(crate) fn refusal(failure: Failure) -> Self {
        Self { failure }
    }

    /// The error for an operation that this befell after it had been sent.
    pub(crate) fn hiding_outcome(&self) -> Self {
        Self::new(
            ErrorKind::OutcomeUnknown,
            format!("{self}; the operation may or may not have taken effect"),
        )
    }

    /// The server answered with something that the request does not call for.
    pub(crate) fn unexpected_reply() -> Self {
        Self::new(ErrorKind::Other, "the server's reply makes no sense").hiding_outcome()
    }

    /// The kind of error.
    pub fn kind(&self) -> ErrorKind {
        self.failure.kind
    }

    /// What happened. For [`ErrorKind::Function`] this is the function's own message, unchanged.
    pub fn message(&self) -> &str {
        &self.failure.message
    }

    /// The code that the function gave its error, if it gave one.
    pub fn application_code(&self) -> Option<u32> {
        self.failure.code
    }

    /// If this is false, nothing was written and the operation can safely be repeated.
    pub fn may_have_taken_effect(&self) -> bool {
        matches!(self.kind(), ErrorKind::OutcomeUnknown | ErrorKind::BadResult)
    }
}
