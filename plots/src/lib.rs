//! Turns benchmark results into figures.
//!
//! A [`Figure`] is data alone. [`Report::write`] draws a set of them into a folder, and
//! [`Report::from_files`] chooses the set for saved results and traces.
//!
//! ```
//! use splinter_plots::{Axis, Figure, Kind, Panel, Point, Report, Series, Unit};
//!
//! let server = Series::new("server", [Point::at(0.0, [910e3, 905e3]), Point::at(2e3, [310e3])]);
//! let x = Axis::linear("Compute per call", Unit::Nanoseconds);
//! let y = Axis::linear("Throughput", Unit::PerSecond);
//! let panel = Panel::new(Kind::Lines, x, y, [server]).titled("2 reads");
//! let figure = Figure::new("compute", "Throughput against compute", [panel]);
//! let report = Report::new("Pushback", serde_json::json!({"cores": 2}), [figure]);
//!
//! let folder = tempfile::tempdir()?;
//! report.write(folder.path())?;
//! assert!(folder.path().join("compute.csv").exists());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod choice;
mod convert;
mod draw;
mod figure;
mod folder;
mod numbers;
mod page;
mod paper;
mod results;
mod table;
mod text;

use std::io;
use std::path::PathBuf;

pub use crate::convert::Format;
pub use crate::figure::{Axis, Figure, Kind, Mark, Panel, Point, Scale, Series, Spread, Unit};
pub use crate::folder::{Options, Report, Written, WrittenFigure};
pub use crate::paper::{Paper, Width};
pub use crate::results::labels;

/// The version of the files that are written, and the newest that is read.
const SCHEMA: u32 = 1;

/// Why no figures were made.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A file could not be read, or holds no results, trace or figure.
    #[error("{}: {cause}", path.display())]
    Read {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        cause: String,
    },
    /// The files together are past a limit.
    #[error("there are {count} {what}; the limit is {limit}, so plot fewer files at once")]
    TooMany {
        /// What was counted.
        what: &'static str,
        /// How many there are.
        count: usize,
        /// How many there may be.
        limit: usize,
    },
    /// The options cannot be met.
    #[error("{0}")]
    Options(String),
    /// A picture could not be turned into PDF or PNG.
    #[error("cannot make {}: {cause}", path.display())]
    Convert {
        /// The file that it was for.
        path: PathBuf,
        /// What went wrong.
        cause: String,
    },
    /// A file that something else made has the name of one that would be written.
    #[error("{} is not a file that splinter drew; move it, or name another folder", .0.display())]
    InTheWay(PathBuf),
    /// The folder or a file in it could not be written.
    #[error("cannot write to {}: {cause}", path.display())]
    Write {
        /// The folder or file.
        path: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
}
