//! Gathers the features' values, and works out the file's decimal mark.
//!
//! `1,234` and `1.234` can each be read in two ways. The other numbers in the column decide, or else
//! those in the other features. Failing that, a file whose cells are set apart by commas is taken
//! to have decimal points, and anything else is refused.

use splinter_text_file::excerpt;

use super::ReadError;
use super::header::Column;
use super::number::{self, Decimal, counted};
use super::records::Record;
use crate::Rows;

/// The decimal marks that some number could not be read without.
#[derive(Clone, Copy, Default, PartialEq)]
struct MarksSeen {
    point: bool,
    comma: bool,
}

/// A cell that can be read in two ways.
struct AmbiguousCell {
    row: u64,
    text: String,
}

struct Feature {
    column: Column,
    /// With an ambiguous cell read as if it had a decimal point.
    values: Vec<f64>,
    /// The other reading of each ambiguous cell, with its index.
    with_comma: Vec<(usize, f64)>,
    /// The first ambiguous cell that has a point in it, and the first that has a comma.
    ambiguous_cells: [Option<AmbiguousCell>; 2],
    seen: MarksSeen,
}

pub(super) struct Features {
    features: Vec<Feature>,
    decimal: Option<Decimal>,
}

impl Features {
    pub(super) fn new(columns: Vec<Column>, decimal: Option<Decimal>) -> Self {
        let feature = |column| Feature {
            column,
            values: Vec::new(),
            with_comma: Vec::new(),
            ambiguous_cells: [None, None],
            seen: MarksSeen::default(),
        };
        Self { features: columns.into_iter().map(feature).collect(), decimal }
    }

    pub(super) fn push(&mut self, record: &Record) -> Result<(), ReadError> {
        self.features.iter_mut().try_for_each(|feature| feature.push(record, self.decimal))
    }

    /// The rows, under the names that were asked for. `points_are_usual` says whether `1.234` has a
    /// decimal point when nothing else tells.
    pub(super) fn finish(
        mut self,
        names: &[String],
        points_are_usual: bool,
        notes: &mut Vec<String>,
    ) -> Result<Rows, ReadError> {
        let in_file = MarksSeen {
            point: self.features.iter().any(|feature| feature.seen.point),
            comma: self.features.iter().any(|feature| feature.seen.comma),
        };
        for feature in &mut self.features {
            notes.extend(feature.settle(in_file, points_are_usual)?);
        }
        let (mut rows, mut row, mut missing) = (Rows::new(names), Vec::new(), 0);
        for index in 0..self.features[0].values.len() {
            row.clear();
            row.extend(self.features.iter().map(|feature| feature.values[index]));
            missing += row.iter().filter(|value| value.is_nan()).count();
            rows.push(&row);
        }
        if missing > 0 {
            let cells = counted(missing, "empty cell");
            notes.push(format!("{cells}: a feature's median in training stands in for each"));
        }
        Ok(rows)
    }
}

impl Feature {
    fn push(&mut self, record: &Record, decimal: Option<Decimal>) -> Result<(), ReadError> {
        let cell = record.cell(self.column.index);
        let value = match decimal {
            _ if number::is_missing(cell) => Some(f64::NAN),
            Some(decimal) => decimal.read(cell),
            None => self.read_both_ways(cell, record.row),
        };
        let Some(value) = value.or_else(|| number::truth(cell)) else {
            let kind = match decimal {
                Some(Decimal::Point) => " with a decimal point",
                Some(Decimal::Comma) => " with a decimal comma",
                None => "",
            };
            let problem = format!("\"{}\" is not a number{kind}", excerpt(cell));
            return Err(self.column.refuse(record.row, problem));
        };
        self.values.push(value);
        Ok(())
    }

    fn read_both_ways(&mut self, cell: &str, row: u64) -> Option<f64> {
        let (point, comma) = (Decimal::Point.read(cell), Decimal::Comma.read(cell));
        match (point, comma) {
            (Some(_), None) => self.seen.point = true,
            (None, Some(_)) => self.seen.comma = true,
            (Some(point), Some(comma)) if point != comma => {
                self.with_comma.push((self.values.len(), comma));
                let first = &mut self.ambiguous_cells[usize::from(cell.contains(','))];
                first.get_or_insert_with(|| AmbiguousCell { row, text: cell.into() });
            }
            _ => {}
        }
        point.or(comma)
    }

    /// Decides the ambiguous cells. One stray number can cause the mark in all of them to be read
    /// as a thousands separator, so that reading gets a note.
    fn settle(
        &mut self,
        in_file: MarksSeen,
        points_are_usual: bool,
    ) -> Result<Option<String>, ReadError> {
        let seen = if self.seen == MarksSeen::default() { in_file } else { self.seen };
        let [has_point, has_comma] = &self.ambiguous_cells;
        let cell = match (seen.point, seen.comma) {
            (true, false) => None,
            (false, true) => {
                self.with_comma.iter().for_each(|&(index, value)| self.values[index] = value);
                None
            }
            (false, false) if points_are_usual => has_comma.as_ref(),
            _ => has_point.iter().chain(has_comma).min_by_key(|cell| cell.row),
        };
        let Some(AmbiguousCell { row, text }) = cell else {
            let (thousands, mark) =
                if seen.comma { (has_point, "comma") } else { (has_comma, "point") };
            return Ok(thousands.as_ref().map(|AmbiguousCell { row, text }| {
                let (column, whole) = (self.column.index + 1, text.replace([',', '.'], ""));
                format!(
                    "row {row}, column {column}: \"{text}\" is read as {whole}, since other numbers have a decimal {mark}"
                )
            }));
        };
        let (fraction, whole) = (text.replace(',', "."), text.replace([',', '.'], ""));
        let problem = format!(
            "\"{text}\" could be {fraction} or {whole}; give --decimal point or --decimal comma"
        );
        Err(self.column.refuse(*row, problem))
    }
}
