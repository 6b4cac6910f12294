//! Why a file could not be read as text, in words that are safe to print.

use std::io;

/// The longest line that [`Lines`](crate::Lines) reads.
pub const LINE_BYTES_MAX: usize = 64 * 1024;

const EXCERPT_CHARS_MAX: usize = 60;

/// Why a file could not be read as text. It is exhaustive, so that a reader with an error type of
/// its own has to give each case a place.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The first bytes could not be read.
    #[error("cannot read the file: {0}")]
    Open(io::Error),
    /// The file is binary, or in an encoding that is not read.
    #[error("this is not a text file in UTF-8; unpack it, or save it as that")]
    NotText,
    /// Reading failed part of the way, as it does for a gzip file that is cut short.
    #[error("line {line}: cannot read any further: {cause}")]
    Io {
        /// The line that was being read, from 1.
        line: u64,
        /// What went wrong.
        cause: io::Error,
    },
    /// A line is longer than [`LINE_BYTES_MAX`].
    #[error("line {line} is longer than {LINE_BYTES_MAX} bytes")]
    LineTooLong {
        /// Its number, from 1.
        line: u64,
        /// Its [`excerpt`].
        text: String,
    },
}

/// The beginning of `text`, with whatever a terminal would act on or hide escaped.
pub fn excerpt(text: &str) -> String {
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
