//! Finds the header and the separator together: the header is the first row that has the wanted
//! names when it is split by one of the separators.

use std::cmp::Reverse;

use splinter_text_file::excerpt;

use super::records::{Record, Records, Text};
use super::{ReadError, number};

/// How far down the header may be.
pub(super) const LINES_SEARCHED: u64 = 100;

/// A file of one column gets the first, so that a comma in it is a part of a number.
const SEPARATORS: [u8; 4] = *b";\t,|";

const NAMES_SHOWN_MAX: usize = 12;

/// A column that was asked for.
#[derive(Clone)]
pub(super) struct Column {
    pub(super) index: usize,
    name: String,
}

impl Column {
    pub(super) fn refuse(&self, row: u64, problem: String) -> ReadError {
        ReadError::Cell { row, column: self.index + 1, name: excerpt(&self.name), problem }
    }
}

pub(super) struct Header {
    pub(super) separator: u8,
    pub(super) names: Record,
    /// Whether the row seems to be data, so that the file has no header unless this one fits.
    is_data: bool,
}

impl Header {
    /// The row that has the most of `wanted`. If it has none, it is the widest, and one of
    /// names before one of data.
    pub(super) fn find(text: &Text<'_>, wanted: &[&str]) -> Result<Self, ReadError> {
        let wanted: Vec<_> = wanted.iter().map(|name| folded(name)).collect();
        let mut best = None;
        for separator in SEPARATORS {
            let (mut records, mut names) =
                (Records::new(text.start(), separator), Record::default());
            let mut data_width = 0;
            // An open quote may only mean that the start ends within a cell.
            while let Ok(true) = records.read(&mut names) {
                let cells: Vec<_> = names.cells().map(folded).collect();
                let found = wanted.iter().filter(|name| cells.contains(name));
                let is_data = !found.clone().any(|name| !is_value(name))
                    && cells.iter().any(|cell| is_value(cell));
                // A name can be a number, but no header lies among the rows of data.
                let found = if is_data && data_width >= names.len() { 0 } else { found.count() };
                let width = if is_data { names.len() } else { names.filled_len() };
                data_width = data_width.max(if is_data { width } else { 0 });
                let shape = if found == 0 { (!is_data && width > 1, width) } else { (true, 0) };
                let rank = (found, shape, Reverse(names.row), width);
                if width > 0 && best.as_ref().is_none_or(|(best, _)| rank > *best) {
                    best = Some((rank, Self { separator, names: names.clone(), is_data }));
                }
            }
        }
        best.map(|(_, header)| header).ok_or(ReadError::NoRows)
    }

    /// The column of each name, all of them different.
    pub(super) fn columns(&self, wanted: &[&str]) -> Result<Vec<Column>, ReadError> {
        if wanted.iter().any(|name| name.trim().is_empty()) {
            return Err(ReadError::Columns("one of the names that are asked for is empty".into()));
        }
        let missing: Vec<_> = wanted.iter().filter(|name| self.places(name).is_empty()).collect();
        if !missing.is_empty() {
            return Err(self.lacks(&listed(missing.into_iter().copied())));
        }
        let mut columns: Vec<Column> = Vec::new();
        for name in wanted {
            let column = self.column(name)?;
            if columns.iter().any(|earlier| earlier.index == column.index) {
                return Err(ReadError::Columns(format!(
                    "the column \"{}\" is asked for twice, as a feature, label or group",
                    excerpt(name)
                )));
            }
            columns.push(column);
        }
        Ok(columns)
    }

    fn column(&self, name: &str) -> Result<Column, ReadError> {
        match self.places(name)[..] {
            [first, second, ..] => Err(ReadError::Columns(format!(
                "row {}: columns {} and {} are both named \"{}\"; rename or remove one",
                self.names.row,
                first + 1,
                second + 1,
                excerpt(name)
            ))),
            [index] => Ok(Column { index, name: self.names.cell(index).into() }),
            [] => Err(self.lacks(&listed([name].into_iter()))),
        }
    }

    /// The columns of exactly this name, or else those that differ from it only in case.
    fn places(&self, name: &str) -> Vec<usize> {
        let named = |is_same: &dyn Fn(&str) -> bool| -> Vec<usize> {
            let cells = self.names.cells().enumerate();
            cells.filter(|(_, cell)| is_same(cell)).map(|(at, _)| at).collect()
        };
        let exact = named(&|cell| cell == name.trim());
        if exact.is_empty() { named(&|cell| folded(cell) == folded(name)) } else { exact }
    }

    fn lacks(&self, missing: &str) -> ReadError {
        let present = listed(self.names.cells().filter(|name| !name.is_empty()));
        if self.is_data {
            return ReadError::Columns(format!(
                "no column is named {missing}; the file has no header, and row {} has {present}; \
                 add a first line that names the columns",
                self.names.row
            ));
        }
        let is_garbled = self.names.cells().any(|name| name.contains(char::REPLACEMENT_CHARACTER));
        let hint = if is_garbled { "; the file is not in UTF-8, so save it as that" } else { "" };
        ReadError::Columns(format!(
            "no column is named {missing}; the header, in row {}, has {present}{hint}",
            self.names.row
        ))
    }

    /// Whether a row is the header again, as it is where files were joined.
    pub(super) fn is_repeated_by(&self, record: &Record) -> bool {
        record.cells().eq(self.names.cells())
    }

    /// A row with a cell too many or too few would put its values under the wrong names.
    pub(super) fn check_width(&self, record: &Record) -> Result<(), ReadError> {
        let (cells, hint) = if record.len() < self.names.filled_len() {
            (record.len(), "")
        } else if record.filled_len() > self.names.len() {
            (record.filled_len(), "; put a cell in quotes if it has the separator in it")
        } else {
            return Ok(());
        };
        let (first, names) = (excerpt(record.cell(0)), self.names.len());
        let problem = format!(
            "the header has {names} columns, and this row, which begins \"{first}\", has {cells}{hint}"
        );
        Err(ReadError::Row { row: record.row, problem })
    }
}

fn is_value(cell: &str) -> bool {
    number::is_number(cell) || (!cell.is_empty() && number::is_missing(cell))
}

fn folded(name: &str) -> String {
    name.trim().to_lowercase()
}

fn listed<'a>(names: impl Iterator<Item = &'a str>) -> String {
    let mut shown: Vec<_> = names.map(|name| format!("\"{}\"", excerpt(name))).collect();
    let more = shown.split_off(shown.len().min(NAMES_SHOWN_MAX)).len();
    if more == 0 { shown.join(", ") } else { format!("{} and {more} more", shown.join(", ")) }
}
