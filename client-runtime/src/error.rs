//! The one error of the client.

use std::fmt;

use splinter_wire::{ErrorKind, Failure};

/// What the client's operations return.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why an operation failed, and whether it may have taken effect all the same.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{failure}{}", if *.outcome_unknown { "; it may or may not have taken effect" } else { "" })]
pub struct Error {
    failure: Failure,
    outcome_unknown: bool,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        Self::refusal(Failure::new(kind, message))
    }

    pub(crate) fn refusal(failure: Failure) -> Self {
        Self { failure, outcome_unknown: false }
    }

    pub(crate) fn with_outcome_unknown(self, outcome_unknown: bool) -> Self {
        Self { outcome_unknown, ..self }
    }

    /// The server answered with something that the request does not call for.
    pub(crate) fn unexpected_reply() -> Self {
        Self::new(ErrorKind::Other, "the server's reply makes no sense").with_outcome_unknown(true)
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
        self.outcome_unknown || self.kind() == ErrorKind::BadResult
    }
}
