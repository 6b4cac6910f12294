//! Why a workload could not be set up, run or verified.

use std::fmt::{Debug, Display};

use splinter_client::ErrorKind;

/// What this crate's operations return.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failed check, or something that kept a check from being made.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// The store differs from the independent computation.
    #[error("{0}")]
    Mismatch(String),
    /// The workload cannot run in this tenant or on this server.
    #[error("{0}")]
    Unfit(String),
    /// The user has described a workload that cannot be run anywhere.
    #[error("{0}")]
    Misuse(String),
    /// An operation got no answer from its function.
    #[error(transparent)]
    Client(#[from] splinter_client::Error),
}

impl Error {
    /// Sorts the error of a call that should have succeeded. What the function itself said is a
    /// wrong answer, whereas a timeout or a refusal for lack of room is no answer at all.
    #[cold]
    pub(crate) fn of_call(what: impl Display, error: splinter_client::Error) -> Self {
        match error.kind() {
            ErrorKind::Function | ErrorKind::Panic | ErrorKind::BadResult => {
                Self::Mismatch(format!("{what} failed: {error}"))
            }
            _ => Self::Client(error),
        }
    }

    #[cold]
    pub(crate) fn differs(what: impl Display, found: impl Debug, expected: impl Debug) -> Self {
        Self::Mismatch(format!("{what} gave {found:?}; expected {expected:?}"))
    }
}

/// Passes if a call gave what was expected.
#[inline]
pub(crate) fn expect<T: PartialEq + Debug>(
    what: impl Display,
    answer: splinter_client::Result<T>,
    expected: T,
) -> Result<()> {
    match answer {
        Ok(found) if found == expected => Ok(()),
        Ok(found) => Err(Error::differs(what, found, expected)),
        Err(error) => Err(Error::of_call(what, error)),
    }
}
