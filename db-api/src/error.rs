//! The error that a function returns.

use alloc::boxed::Box;
use alloc::string::{String, ToString};
use core::fmt;

/// What a function returns.
pub type Result<T, E = Error> = core::result::Result<T, E>;

/// Why a function gave up. Nothing that the call wrote takes effect.
///
/// `?` makes one from any error or text, and [`Error::with_code`] makes one that a caller can
/// tell apart without reading the message.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error(Box<Details>);

#[derive(Clone, Debug, PartialEq, Eq)]
struct Details {
    code: Option<u32>,
    message: String,
}

impl Error {
    /// An error with a message alone.
    #[cold]
    pub fn new(message: impl fmt::Display) -> Self {
        Self(Box::new(Details { code: None, message: message.to_string() }))
    }

    /// An error that carries the application's own code to the caller.
    #[cold]
    pub fn with_code(code: u32, message: impl fmt::Display) -> Self {
        Self(Box::new(Details { code: Some(code), message: message.to_string() }))
    }

    /// The application's code, if the error has one.
    pub fn code(&self) -> Option<u32> {
        self.0.code
    }

    /// The message.
    pub fn message(&self) -> &str {
        &self.0.message
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.message())
    }
}

// `Error` must not implement `core::error::Error`, or this would overlap with `From<T> for T`.
impl<E: Into<Box<dyn core::error::Error>>> From<E> for Error {
    #[cold]
    fn from(error: E) -> Self {
        Self::new(error.into())
    }
}
