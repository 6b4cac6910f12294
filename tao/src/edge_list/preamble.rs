//! What precedes the first edge: titles, a header, and the banners of KONECT and Matrix Market.
//!
//! Skipping a mistyped edge as a heading would lose it in silence. So headings are only collected,
//! and judged together once the first edge shows what the data looks like.

use splinter_text_file::{Line, excerpt};

use super::cells::{self, Cells};
use super::error::{ReadError, Refuse};
use super::layout::{Layout, named_ends};
use super::number;

const HEADINGS_MAX: usize = 16;

const EXPECTED_EDGE: &str =
    "two ids (whole numbers from 0 to 2^64 - 1); if this line is a heading, begin it with #";

/// The size line of a Matrix Market file.
pub(super) struct MatrixSize {
    pub(super) line: Line<'static>,
    pub(super) entries: u64,
}

#[derive(Default)]
pub(super) struct Preamble {
    headings: Vec<Line<'static>>,
    /// SNAP names its columns in the last comment.
    last_comment: String,
    is_matrix: bool,
    is_konect: bool,
    pub(super) matrix_size: Option<MatrixSize>,
    pub(super) is_symmetric: bool,
}

impl Preamble {
    pub(super) fn handle_comment(&mut self, line: &Line<'_>) -> Result<(), ReadError> {
        self.last_comment = line.content().trim_start_matches(['#', '%']).trim().to_owned();
        let lowercase = self.last_comment.to_lowercase();
        let words: Vec<_> = lowercase.split_whitespace().collect();
        match words[..] {
            _ if !line.content().starts_with('%') => {}
            ["matrixmarket", _, "coordinate", ..] => {
                self.is_matrix = true;
                self.is_symmetric = words.get(4).is_some_and(|&kind| kind != "general");
            }
            ["matrixmarket", _, "array", ..] => {
                return Err(line.refuse("a Matrix Market file in coordinate format"));
            }
            [kind @ ("sym" | "asym" | "bip"), _] => {
                self.is_symmetric = kind == "sym";
                self.is_konect = true;
            }
            _ => {}
        }
        Ok(())
    }

    /// Takes a line that is neither blank nor a comment. Returns the layout at the first edge.
    pub(super) fn handle_line(
        &mut self,
        line: &Line<'_>,
        cells: &[&str],
    ) -> Result<Option<Layout>, ReadError> {
        if self.is_matrix && self.matrix_size.is_none() {
            let numbers: Option<Vec<u64>> = cells.iter().map(|cell| number::id(cell)).collect();
            let Some(&[_, _, entries]) = numbers.as_deref() else {
                return Err(line.refuse("the size of the matrix: rows, columns and entries"));
            };
            self.matrix_size = Some(MatrixSize { line: line.to_static(), entries });
            return Ok(None);
        }
        let has_ids = |(from, to): (usize, usize)| {
            [from, to]
                .iter()
                .all(|&at| cells.get(at).is_some_and(|cell| number::id(cell).is_some()))
        };
        let named = self.header().and_then(|(_, names)| named_ends(&names));
        if has_ids((0, 1)) || named.is_some_and(has_ids) {
            self.check_headings(cells.len())?;
            return self.layout(line, cells.len()).map(Some);
        }
        self.headings.push(line.to_static());
        if self.headings.len() > HEADINGS_MAX || line.content().contains(is_binary) {
            return Err(self.without_edges());
        }
        Ok(None)
    }

    /// Whether a banner or a header shows that the next line is an edge.
    pub(super) fn announces_edges(&self) -> bool {
        self.is_matrix || self.is_konect || self.header().is_some()
    }

    /// Whether a line repeats the header, as it does where files were joined.
    pub(super) fn is_header(&self, cells: &[&str]) -> bool {
        self.header().is_some_and(|(_, names)| names[..] == *cells)
    }

    pub(super) fn notes(&self) -> impl Iterator<Item = String> {
        self.headings.iter().map(|line| {
            format!("line {} is taken as a heading: \"{}\"", line.number, excerpt(line.content()))
        })
    }

    /// The error for a file in which no edge is found: its first line that was meant to be one.
    pub(super) fn without_edges(&self) -> ReadError {
        let rest = self.below_named_header().unwrap_or(&self.headings);
        let has_number = |line: &&Line<'_>| resembles_edge(&cells::split(line.content()), 2);
        match rest.iter().find(has_number).or(rest.first()) {
            Some(line) => line.refuse(EXPECTED_EDGE),
            None => ReadError::NoEdges,
        }
    }

    /// The last heading, if it can be a row of names.
    fn header(&self) -> Option<(&Line<'static>, Cells<'_>)> {
        let line = self.headings.last()?;
        let names = cells::split(line.content());
        let all_names = names.len() >= 2 && !names.iter().any(|name| number::begins_like_one(name));
        all_names.then_some((line, names))
    }

    /// The headings that follow a header which names both ends. Only edges belong there.
    fn below_named_header(&self) -> Option<&[Line<'static>]> {
        let names_ends = |line: &Line<'_>| {
            let names = cells::split(line.content());
            // In a title such as "Calls from staff to clients", those words are no names.
            named_ends(&names).is_some_and(|(from, to)| from.abs_diff(to) == 1)
        };
        Some(&self.headings[self.headings.iter().rposition(names_ends)? + 1..])
    }

    fn check_headings(&self, columns: usize) -> Result<(), ReadError> {
        if let Some([line, ..]) = self.below_named_header() {
            return Err(line.refuse(EXPECTED_EDGE));
        }
        let has_header = self.header().is_some();
        for line in &self.headings {
            // No edge stands above a header, so a title there may hold a year or a date.
            let is_title = has_header && has_word(line.content());
            if !is_title && resembles_edge(&cells::split(line.content()), columns) {
                return Err(line.refuse(EXPECTED_EDGE));
            }
        }
        Ok(())
    }

    fn layout(&self, first: &Line<'_>, columns: usize) -> Result<Layout, ReadError> {
        let by_position = |known: &[&str]| {
            let names: Cells<'_> = (0..columns).map(|at| *known.get(at).unwrap_or(&"")).collect();
            Layout::new(&names, first).expect("the ids come first")
        };
        match self.header() {
            _ if self.is_matrix => Ok(by_position(&["source", "target", "value", "value"])),
            Some((line, names)) if names.len() == columns => {
                Layout::new(&names, first).ok_or_else(|| {
                    line.refuse(
                        "the ids in the first two columns, or in columns named source and target",
                    )
                })
            }
            // The extra column may be row numbers in front as well as times behind.
            Some((line, names)) if names.len() < columns && named_ends(&names).is_some() => {
                Err(line.refuse(format!("a name for each of the {columns} columns below")))
            }
            _ if self.is_konect => Ok(by_position(&["source", "target", "weight", "time"])),
            _ => {
                let names = cells::split(&self.last_comment);
                let is_header =
                    names.len() == columns && matches!(named_ends(&names), Some((0, 1) | (1, 0)));
                let named = is_header.then(|| Layout::new(&names, first)).flatten();
                Ok(named.unwrap_or_else(|| by_position(&[])))
            }
        }
    }
}

/// Whether a line could be a mistyped edge of a file with so many columns.
fn resembles_edge(cells: &[&str], columns: usize) -> bool {
    let numbers_among = |len| cells.iter().take(len).any(|cell| number::begins_like_one(cell));
    let lone_number = matches!(cells, [cell] if cell.contains(char::is_numeric) && !has_word(cell));
    numbers_among(2) || (cells.len() == columns && numbers_among(columns)) || lone_number
}

fn has_word(text: &str) -> bool {
    text.split(|c: char| !c.is_alphabetic()).any(|letters| letters.chars().count() >= 3)
}

fn is_binary(character: char) -> bool {
    character.is_control() && character != '\t'
}
