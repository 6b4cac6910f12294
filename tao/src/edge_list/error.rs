//! Why an edge list was refused, in words that are safe to print.

use std::io;

use splinter_text_file::{self as text_file, LINE_BYTES_MAX, Line, excerpt};

/// Why an edge list could not be read.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ReadError {
    /// The file could not be opened, or its first bytes read.
    #[error("cannot read the file: {0}")]
    Open(io::Error),
    /// Reading failed part of the way, as it does for a gzip file that is cut short.
    #[error("line {line}: cannot read any further: {cause}")]
    #[non_exhaustive]
    Io {
        /// The line that was being read, from 1.
        line: u64,
        /// What went wrong.
        cause: io::Error,
    },
    /// The file is not text, as when it is packed in a way other than gzip.
    #[error("this is a {format} file; unpack it, or save it as text in UTF-8")]
    #[non_exhaustive]
    Packed {
        /// What kind of file it is.
        format: &'static str,
    },
    /// A line is not what it should be.
    #[error("line {line}: cannot read \"{text}\": expected {expected}")]
    #[non_exhaustive]
    Line {
        /// Its number, from 1.
        line: u64,
        /// Its beginning, with control characters escaped.
        text: String,
        /// What should have been there.
        expected: String,
    },
    /// The column that was asked for as the time is not there, or holds ids.
    #[error("{0}")]
    TimeColumn(String),
    /// There is nothing but blank lines, comments and headings.
    #[error("the file has no edges; expected lines of two ids, such as \"1 2\"")]
    NoEdges,
}

impl ReadError {
    /// A function and not a `From`, which would make the internal type a part of this API.
    pub(super) fn from_text(error: text_file::Error) -> Self {
        match error {
            text_file::Error::Open(cause) => Self::Open(cause),
            text_file::Error::NotText => Self::Packed { format: "binary" },
            text_file::Error::Io { line, cause } => Self::Io { line, cause },
            text_file::Error::LineTooLong { line, text } => {
                let expected = format!("a line of at most {LINE_BYTES_MAX} bytes");
                Self::Line { line, text, expected }
            }
        }
    }
}

/// Makes the error for a line that is not what it should be.
pub(super) trait Refuse {
    fn refuse(&self, expected: impl Into<String>) -> ReadError;
}

impl Refuse for Line<'_> {
    fn refuse(&self, expected: impl Into<String>) -> ReadError {
        ReadError::Line { line: self.number, text: excerpt(&self.text), expected: expected.into() }
    }
}
