//! Reads edge lists as they are published.
//!
//! ```text
//! bytes ─▶ lines ─▶ cells ─▶ preamble, until the first edge ─▶ layout ─▶ edges
//! ```

mod cells;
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

pub use error::ReadError;
pub use layout::TimeColumn;
use parser::Parser;

const LINES_PER_REPORT: u64 = 1 << 14;

/// One line of an edge list.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Edge {
    /// The id that it leaves.
    pub from: u64,
    /// The id that it leads to.
    pub to: u64,
    /// The whole part of its time, if the file has times.
    pub time: Option<u64>,
}

/// How far reading has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ReadProgress {
    /// The bytes taken from the source, before decompression: compare with the file's size.
    pub bytes: u64,
    /// The edges found in them.
    pub edges: u64,
}

/// A whole edge list, checked and in memory.
///
/// ```
/// let text = "source,target,time\r\n1,2,200\r\n1,3,100\r\n";
/// let list = splinter_tao::EdgeList::read(text.as_bytes(), |_| {})?;
/// let oldest_first: Vec<u64> = list.edges().iter().map(|edge| edge.to).collect();
/// assert_eq!(oldest_first, [3, 2]);
/// # Ok::<(), splinter_tao::ReadError>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct EdgeList {
    edges: Vec<Edge>,
    notes: Vec<String>,
    declared_undirected: bool,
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

    /// The edges, oldest first: by time, fraction included, and then by line.
    pub fn edges(&self) -> &[Edge] {
        &self.edges
    }

    /// What the user should be told about how the file was read, such as how each column was taken
    /// and which lines are headings. Each is one line of text.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    /// Whether the file calls itself symmetric, as KONECT and Matrix Market files can. It then
    /// lists each edge once, and is meant to be loaded as undirected.
    pub fn declared_undirected(&self) -> bool {
        self.declared_undirected
    }
}

/// Edges without times from `(from, to)` pairs, oldest first.
impl FromIterator<(u64, u64)> for EdgeList {
    fn from_iter<I: IntoIterator<Item = (u64, u64)>>(pairs: I) -> Self {
        let edges = pairs.into_iter().map(|(from, to)| Edge { from, to, time: None }).collect();
        Self { edges, ..Self::default() }
    }
}
