//! The rows of data under a file's header.

use std::io::Read;

use super::ReadError;
use super::header::{Column, Header, LINES_SEARCHED};
use super::number::counted;
use super::records::{Record, Records, Text};

pub(super) struct Table<'a> {
    header: Header,
    records: Records<'a>,
    record: Record,
    /// The first empty row under the header, and the same once data has followed it.
    empty_row: Option<u64>,
    inner_empty_row: Option<u64>,
    repeated_headers: usize,
}

impl<'a> Table<'a> {
    /// Opens a file, and finds the column of each wanted name.
    pub(super) fn open(
        source: impl Read + 'a,
        wanted: &[&str],
    ) -> Result<(Self, Vec<Column>), ReadError> {
        let text = Text::open(source, LINES_SEARCHED)?;
        let header = Header::find(&text, wanted)?;
        let columns = header.columns(wanted)?;
        let records = Records::new(text, header.separator);
        let record = Record::default();
        let table = Self {
            header,
            records,
            record,
            empty_row: None,
            inner_empty_row: None,
            repeated_headers: 0,
        };
        Ok((table, columns))
    }

    pub(super) fn next_record(&mut self) -> Result<Option<&Record>, ReadError> {
        loop {
            let line_after_last = self.record.next_row;
            if !self.records.read(&mut self.record)? {
                return Ok(None);
            }
            if self.record.row <= self.header.names.row {
                continue;
            }
            if self.record.row > line_after_last || self.record.filled_len() == 0 {
                self.empty_row.get_or_insert(line_after_last);
            }
            if self.header.is_repeated_by(&self.record) {
                self.repeated_headers += 1;
            } else if self.record.filled_len() > 0 {
                self.inner_empty_row = self.inner_empty_row.or(self.empty_row);
                self.header.check_width(&self.record)?;
                return Ok(Some(&self.record));
            }
        }
    }

    /// Where decimal commas are written, cells are rarely set apart by commas.
    pub(super) fn points_are_usual(&self) -> bool {
        self.header.separator == b',' || self.header.names.len() == 1
    }

    /// What was passed over, since it shifts a prediction's line against its row.
    pub(super) fn notes(&self) -> Vec<String> {
        let (header, repeats) = (self.header.names.row, self.repeated_headers);
        let notes = [
            (header > 1)
                .then(|| format!("row {header} is the header, and those above are skipped")),
            self.inner_empty_row.map(|row| format!("empty rows are skipped, from row {row} on")),
            (repeats > 0).then(|| format!("{} skipped", counted(repeats, "repeated header"))),
        ];
        notes.into_iter().flatten().collect()
    }
}
