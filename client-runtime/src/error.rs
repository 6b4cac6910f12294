//! The one error of the client.

use std::{fmt, io};

use splinter_wire::{ErrorKind, Failure};

/// What the client's operations return.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why an operation failed, and whether it may have taken effect all the same.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{failure}")]
pub struct Error {
    failure: Failure,
    is_connection_refused: bool,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        Self::refusal(Failure::new(kind, message))
    }

    pub(crate) fn refusal(failure: Failure) -> Self {
        Self { failure, is_connection_refused: false }
    }

    /// No connection could be made to `address`.
    pub(crate) fn no_server(address: &str, cause: &io::Error) -> Self {
        Self {
            is_connection_refused: cause.kind() == io::ErrorKind::ConnectionRefused,
            ..Self::new(ErrorKind::Unreachable, format!("no server at {address}: {cause}"))
        }
    }

    /// The error for two addresses, neither of which answered.
    pub(crate) fn followed_by(&self, next: &Self) -> Self {
        Self {
            is_connection_refused: self.is_connection_refused || next.is_connection_refused,
            ..Self::new(ErrorKind::Unreachable, format!("{self}; {next}"))
        }
    }

    /// Whether nothing listens at an address, as when its server is about to start.
    #[doc(hidden)]
    pub fn is_connection_refused(&self) -> bool {
        self.is_connection_refused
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
