//! Reads CSV as people save it.
//!
//! ```text
//! bytes ─▶ lines ─▶ records ─▶ header ─▶ table ─▶ features, labels
//! ```

mod error;
mod features;
mod header;
mod labels;
mod number;
mod records;
mod table;

use std::cell::Cell;
use std::io::Read;

use splinter_text_file::Counted;

pub use self::error::ReadError;
use self::features::Features;
use self::header::Column;
use self::labels::Labels;
pub use self::number::Decimal;
use self::records::Record;
use self::table::Table;
use crate::{Dataset, Rows};

const ROWS_PER_REPORT: u64 = 1 << 12;

/// How far reading has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ReadProgress {
    /// The bytes taken from the source, before decompression: compare with the file's size.
    pub bytes: u64,
    /// The rows of data found in them.
    pub rows: u64,
}

/// What was read from a file.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Parsed<T> {
    /// The rows.
    pub data: T,
    /// What the user should be told, such as which rows were skipped. Each is one line of text.
    pub notes: Vec<String>,
}

/// Reads columns by name from plain or gzipped CSV.
///
/// ```
/// let text = "Report\r\n\r\nTemp;Site;Failed\r\n31,5;Oslo;no\r\n48;Lima;yes\r\n";
/// let csv = splinter_ml::Csv::new(["temp"]);
/// let data = csv.read_dataset(text.as_bytes(), "failed", |_| {})?.data;
/// assert_eq!((data.rows().row(0), data.labels()), (&[31.5][..], &[false, true][..]));
/// # Ok::<(), splinter_ml::ReadError>(())
/// ```
#[derive(Clone, Debug)]
pub struct Csv {
    features: Vec<String>,
    decimal: Option<Decimal>,
    group: Option<String>,
    positive: Option<String>,
}

impl Csv {
    /// A reader of the columns that have these names.
    pub fn new(features: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let features = features.into_iter().map(|name| name.as_ref().trim().into()).collect();
        Self { features, decimal: None, group: None, positive: None }
    }

    /// Says what the decimal mark is, in place of working it out.
    #[must_use]
    pub fn decimal(self, decimal: Option<Decimal>) -> Self {
        Self { decimal, ..self }
    }

    /// Names the column that gives a data set its [groups](Dataset::with_groups).
    #[must_use]
    pub fn group(self, column: Option<&str>) -> Self {
        Self { group: column.map(Into::into), ..self }
    }

    /// Says which of the label's two values is positive. Otherwise it is the larger number, or the
    /// one that says yes.
    #[must_use]
    pub fn positive(self, value: Option<&str>) -> Self {
        Self { positive: value.map(Into::into), ..self }
    }

    /// Reads the features of every row. `progress` is called every few thousand rows.
    pub fn read_rows(
        &self,
        source: impl Read,
        progress: impl FnMut(ReadProgress),
    ) -> Result<Parsed<Rows>, ReadError> {
        let bytes = Cell::new(0);
        let (table, columns) = self.open(Counted::new(source, &bytes), &[])?;
        self.gather(table, columns, reporter(&bytes, progress), |_| Ok(true))
    }

    /// Reads the features and the label of every row. One that has no label, or no group where
    /// groups are asked for, is left out.
    pub fn read_dataset(
        &self,
        source: impl Read,
        label: &str,
        progress: impl FnMut(ReadProgress),
    ) -> Result<Parsed<Dataset>, ReadError> {
        let bytes = Cell::new(0);
        let others: Vec<_> = [label].into_iter().chain(self.group.as_deref()).collect();
        let (table, mut columns) = self.open(Counted::new(source, &bytes), &others)?;
        let others = columns.split_off(self.features.len());
        let (mut labels, mut groups) = (Labels::new(others[0].clone()), Vec::new());
        let mut left_out = Vec::new();
        let keep = |record: &Record| {
            let label = record.cell(others[0].index);
            let group = others.get(1).map(|column| record.cell(column.index));
            if number::is_missing(label) || group == Some("") {
                left_out.push((record.row, &others[usize::from(!number::is_missing(label))]));
                return Ok(false);
            }
            groups.extend(group.map(String::from));
            labels.push(label, record.row).map(|()| true)
        };
        let Parsed { data: rows, mut notes } =
            self.gather(table, columns, reporter(&bytes, progress), keep)?;
        if let Some(&(row, column)) = left_out.first() {
            if rows.is_empty() {
                return Err(column.refuse(row, "it is empty, and no row below is whole".into()));
            }
            let rows = number::counted(left_out.len(), "row");
            notes.push(format!("{rows} without a label or group left out, from row {row} on"));
        }
        let (labels, positive) = labels.finish(self.positive.as_deref())?;
        let data = Dataset::new(rows, labels).with_label(label.trim(), positive);
        Ok(Parsed {
            data: if self.group.is_some() { data.with_groups(groups) } else { data },
            notes,
        })
    }

    /// Finds the features' columns, and then the others.
    fn open<'a>(
        &self,
        source: impl Read + 'a,
        others: &[&str],
    ) -> Result<(Table<'a>, Vec<Column>), ReadError> {
        if self.features.is_empty() {
            return Err(ReadError::Columns("no feature is asked for".into()));
        }
        let features = self.features.iter().map(String::as_str);
        Table::open(source, &features.chain(others.iter().copied()).collect::<Vec<_>>())
    }

    /// The features of the rows that `keep` accepts.
    fn gather(
        &self,
        mut table: Table<'_>,
        columns: Vec<Column>,
        mut count_row: impl FnMut(),
        mut keep: impl FnMut(&Record) -> Result<bool, ReadError>,
    ) -> Result<Parsed<Rows>, ReadError> {
        let mut features = Features::new(columns, self.decimal);
        while let Some(record) = table.next_record()? {
            if keep(record)? {
                features.push(record)?;
            }
            count_row();
        }
        let mut notes = table.notes();
        let data = features.finish(&self.features, table.points_are_usual(), &mut notes)?;
        Ok(Parsed { data, notes })
    }
}

/// Counts rows, and now and then tells `progress`.
fn reporter(bytes: &Cell<u64>, mut progress: impl FnMut(ReadProgress)) -> impl FnMut() {
    let mut rows = 0;
    move || {
        rows += 1;
        if rows % ROWS_PER_REPORT == 0 {
            progress(ReadProgress { bytes: bytes.get(), rows });
        }
    }
}
