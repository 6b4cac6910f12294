//! From lines to numbered rows of cells.

use std::io::{self, Cursor, Read};

use csv::{Reader, ReaderBuilder, StringRecord};
use splinter_text_file::Lines;

use super::ReadError;

/// A file's text with `\n` after every line, so that the CSV reader's count of lines is right.
pub(super) struct Text<'a> {
    lines: Option<Lines<'a>>,
    pending: Cursor<Vec<u8>>,
    has_ended: bool,
}

impl<'a> Text<'a> {
    /// Opens a file, and reads its first `count` lines ahead.
    pub(super) fn open(source: impl Read + 'a, count: u64) -> Result<Self, ReadError> {
        let mut lines = Lines::open(source).map_err(ReadError::from_text)?;
        let mut start = Vec::new();
        for _ in 0..count {
            append_line(&mut lines, &mut start).map_err(ReadError::from_text)?;
        }
        Ok(Self { lines: Some(lines), pending: Cursor::new(start), has_ended: false })
    }

    /// A copy of the lines that were read ahead.
    pub(super) fn start(&self) -> Self {
        Self { lines: None, pending: self.pending.clone(), has_ended: false }
    }
}

impl Read for Text<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut len = self.pending.read(buffer)?;
        if let (0, Some(lines)) = (len, &mut self.lines) {
            self.pending.set_position(0);
            self.pending.get_mut().clear();
            append_line(lines, self.pending.get_mut()).map_err(io::Error::other)?;
            len = self.pending.read(buffer)?;
        }
        self.has_ended = len == 0;
        Ok(len)
    }
}

fn append_line(lines: &mut Lines<'_>, text: &mut Vec<u8>) -> Result<(), splinter_text_file::Error> {
    if let Some(line) = lines.next_line()? {
        // Files that were joined have a byte-order mark at each seam.
        text.extend(line.text.trim_start_matches('\u{feff}').as_bytes());
        text.push(b'\n');
    }
    Ok(())
}

/// A row, and the line on which it begins.
#[derive(Clone, Default)]
pub(super) struct Record {
    pub(super) row: u64,
    /// The line after its last.
    pub(super) next_row: u64,
    cells: StringRecord,
}

impl Record {
    pub(super) fn len(&self) -> usize {
        self.cells.len()
    }

    /// The cells, without blanks around them.
    pub(super) fn cells(&self) -> impl Iterator<Item = &str> {
        self.cells.iter().map(tidy)
    }

    pub(super) fn cell(&self, index: usize) -> &str {
        self.cells.get(index).map_or("", tidy)
    }

    /// The number of cells up to the last that is not empty.
    pub(super) fn filled_len(&self) -> usize {
        (0..self.len()).rfind(|&index| !self.cell(index).is_empty()).map_or(0, |last| last + 1)
    }
}

/// The CSV reader leaves the quotes on a cell that has a space before it.
fn tidy(cell: &str) -> &str {
    let cell = cell.trim();
    cell.strip_prefix('"').and_then(|inside| inside.strip_suffix('"')).map_or(cell, str::trim)
}

pub(super) struct Records<'a> {
    reader: Reader<Text<'a>>,
}

impl<'a> Records<'a> {
    pub(super) fn new(text: Text<'a>, separator: u8) -> Self {
        let mut builder = ReaderBuilder::new();
        builder.delimiter(separator).has_headers(false).flexible(true);
        Self { reader: builder.from_reader(text) }
    }

    /// Reads the next row that is not a bare line ending, and tells whether there was one.
    pub(super) fn read(&mut self, record: &mut Record) -> Result<bool, ReadError> {
        if !self.reader.read_record(&mut record.cells).map_err(ReadError::from_csv)? {
            return Ok(false);
        }
        let breaks_inside = record.cells.as_slice().matches('\n').count() as u64;
        let next_line = self.reader.position().line();
        // Every line has its ending, so only an open quote takes a row to the end of the text.
        if self.reader.get_ref().has_ended {
            let problem = "a quote is opened and never closed".into();
            return Err(ReadError::Row { row: next_line - breaks_inside, problem });
        }
        (record.row, record.next_row) = (next_line - breaks_inside - 1, next_line);
        Ok(true)
    }
}
