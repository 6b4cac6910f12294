//! Reads edge lists as they are published.
//!
//! ```text
//! bytes ─▶ lines ─▶ cells ─▶ preamble, until the first edge ─▶ layout ─▶ edges
//! ```

mod cells;
mod edges;
mod error;
mod layout;
mod number;
mod parser;
mod preamble;

use std::cell::Cell;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use splinter_text_file::{Counted, Lines};

pub use edges::{Edge, EdgeList};
pub use error::ReadError;
pub use layout::TimeColumn;
use parser::Parser;

const LINES_PER_REPORT: u64 = 1 << 14;

/// How far reading has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ReadProgress {
    /// The bytes taken from the source, before decompression: compare with the file's size.
    pub bytes: u64,
    /// The edges found in them.
    pub edges: u64,
}

impl EdgeList {
    /// Reads a file, as [`EdgeList::read`] does. An error does not repeat the path.
    pub fn open(
        path: impl AsRef<Path>,
        progress: impl FnMut(ReadProgress),
    ) -> Result<Self, ReadError> {
        Self::read(File::open(path).map_err(ReadError::Open)?, progress)
    }

    /// Reads plain or gzipped text to its end, or to the first line that cannot be read.
    /// `progress` is called every few thousand lines, and once at the end.
    pub fn read(source: impl Read, progress: impl FnMut(ReadProgress)) -> Result<Self, ReadError> {
        Self::read_with(source, TimeColumn::Detect, progress)
    }

    /// As [`EdgeList::read`], but is told which column holds the times.
    pub fn read_with(
        source: impl Read,
        time_column: TimeColumn,
        mut progress: impl FnMut(ReadProgress),
    ) -> Result<Self, ReadError> {
        let bytes = Cell::new(0);
        let mut lines = Lines::open(Counted::new(source, &bytes)).map_err(ReadError::from_text)?;
        let mut parser = Parser::new(time_column);
        while let Some(line) = lines.next_line().map_err(ReadError::from_text)? {
            parser.handle_line(&line)?;
            if line.number % LINES_PER_REPORT == 0 {
                progress(ReadProgress { bytes: bytes.get(), edges: parser.edge_count() });
            }
        }
        progress(ReadProgress { bytes: bytes.get(), edges: parser.edge_count() });
        parser.finish()
    }
}
