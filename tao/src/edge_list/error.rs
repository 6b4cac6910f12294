//! Why an edge list was refused, in words that are safe to print.

use std::io;

const EXCERPT_CHARS_MAX: usize = 60;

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
    /// The file is packed in a way other than gzip.
    #[error("this is a {format} file; unpack it, or save it as text, and load the edge list")]
    #[non_exhaustive]
    Packed {
        /// The name of its format.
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
    /// There is nothing but blank lines, comments and headings.
    #[error("the file has no edges; expected lines of two ids, such as \"1 2\"")]
    NoEdges,
}

/// The beginning of `text`, with whatever a terminal would act on or hide escaped.
pub(super) fn excerpt(text: &str) -> String {
    let mut shown = String::new();
    for (index, character) in text.chars().enumerate() {
        match character {
            _ if index == EXCERPT_CHARS_MAX => return shown + "...",
            '"' | '\'' => shown.push(character),
            _ => shown.extend(character.escape_debug()),
        }
    }
    shown
}
