//! Why a CSV file was refused, in words that are safe to print.

use std::io;

use splinter_text_file as text_file;

/// Why a CSV file could not be read. Rows are numbered as the file's lines are, and columns from 1.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ReadError {
    /// The file could not be read to its end.
    #[error("cannot read the file: {0}")]
    Io(io::Error),
    /// The file is not text, or has a line that is too long.
    #[error("{0}")]
    NotText(String),
    /// The columns that were asked for are not there, or cannot be told apart.
    #[error("{0}")]
    Columns(String),
    /// A row does not fit the header.
    #[error("row {row}: {problem}")]
    #[non_exhaustive]
    Row {
        /// The row.
        row: u64,
        /// What is wrong with it.
        problem: String,
    },
    /// A cell is not what its column needs.
    #[error("row {row}, column {column} (\"{name}\"): {problem}")]
    #[non_exhaustive]
    Cell {
        /// Its row.
        row: u64,
        /// Its column.
        column: usize,
        /// The beginning of the column's name, with control characters escaped.
        name: String,
        /// What is wrong with it.
        problem: String,
    },
    /// There is nothing to work on.
    #[error("the file has no rows of data")]
    NoRows,
}

impl ReadError {
    /// A function and not a `From`, which would make the internal type a part of this API.
    pub(super) fn from_text(error: text_file::Error) -> Self {
        match error {
            text_file::Error::Open(cause) | text_file::Error::Io { cause, .. } => Self::Io(cause),
            other => Self::NotText(other.to_string()),
        }
    }

    pub(super) fn from_csv(error: csv::Error) -> Self {
        match error.into_kind() {
            csv::ErrorKind::Io(cause) => cause.downcast().map_or_else(Self::Io, Self::from_text),
            _ => unreachable!("the text is UTF-8, and rows may have any length"),
        }
    }
}
