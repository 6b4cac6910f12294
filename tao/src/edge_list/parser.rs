//! Turns lines into edges, and puts the edges in order.

use splinter_text_file::Line;

use super::error::{ReadError, Refuse};
use super::layout::{Layout, TimeColumn};
use super::preamble::Preamble;
use super::{Edge, EdgeList, cells, number};

/// What spreadsheets leave in a cell that failed. It marks a broken edge, not a comment.
const SPREADSHEET_ERRORS: [&str; 7] =
    ["#DIV/0!", "#N/A", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!"];

#[derive(Default)]
pub(super) struct Parser {
    time_column: TimeColumn,
    preamble: Preamble,
    /// The first edge's line and numbers, if it could be the graph's size instead.
    possible_size: Option<(u64, Vec<u64>)>,
    /// Known from the first edge on.
    layout: Option<Layout>,
    /// Each with the fraction of its time, in billionths.
    edges: Vec<(Edge, u32)>,
}

impl Parser {
    pub(super) fn new(time_column: TimeColumn) -> Self {
        Self { time_column, ..Self::default() }
    }

    pub(super) fn edge_count(&self) -> u64 {
        self.edges.len() as u64
    }

    pub(super) fn handle_line(&mut self, line: &Line<'_>) -> Result<(), ReadError> {
        let content = line.content();
        if is_comment(content) {
            return match self.layout {
                None => self.preamble.handle_comment(line),
                Some(_) => Ok(()),
            };
        }
        let cells = cells::split(content);
        if cells.is_empty() {
            return Ok(());
        }
        if self.layout.is_none()
            && let Some(mut layout) = self.preamble.handle_line(line, &cells)?
        {
            layout.choose_time(&self.time_column, &cells)?;
            self.layout = Some(layout);
            if !self.preamble.announces_edges() {
                let numbers: Option<_> = cells.iter().map(|cell| number::id(cell)).collect();
                self.possible_size = numbers.map(|numbers| (line.number, numbers));
            }
        }
        let Some(layout) = &mut self.layout else { return Ok(()) };
        match layout.edge(line, &cells) {
            Ok(edge) => self.edges.push(edge),
            Err(_) if self.preamble.is_header(&cells) => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }

    pub(super) fn finish(mut self) -> Result<EdgeList, ReadError> {
        let Some(layout) = &self.layout else { return Err(self.preamble.without_edges()) };
        let found = self.edge_count();
        if let Some(size) = self.preamble.matrix_size.as_ref().filter(|size| size.entries != found)
        {
            return Err(size.line.refuse(format!("the number of entries that follow, {found}")));
        }
        if !layout.has_time() {
            // The column may have held Unix times at first.
            self.edges.iter_mut().for_each(|edge| (edge.0.time, edge.1) = (None, 0));
        }
        let columns = layout.note();
        let size = self.remove_size_line();
        let mut notes: Vec<_> = self.preamble.notes().chain(size).chain([columns]).collect();
        if self.edges.iter().any(|&(_, billionths)| billionths != 0) {
            notes.push("fractions of times decide the order, and whole parts are stored".into());
        }
        // The sort is stable, so of equal times the later line stays the newer.
        self.edges.sort_by_key(|&(edge, billionths)| (edge.time, billionths));
        let edges = self.edges.into_iter().map(|(edge, _)| edge).collect();
        Ok(EdgeList { edges, notes, declared_undirected: self.preamble.is_symmetric })
    }

    /// A matrix that has lost its banner still begins with its size. That line is removed if it can
    /// hardly be an edge, and gets a note also if it could be either.
    fn remove_size_line(&mut self) -> Option<String> {
        let (line, numbers) = self.possible_size.take()?;
        let (rows, columns, entries) = match numbers[..] {
            [rows, columns, entries] => (rows, columns, entries),
            [nodes, edges] => (nodes, nodes, edges),
            _ => return None,
        };
        let rest = &self.edges[1..];
        if rest.is_empty() || rest.iter().any(|(edge, _)| edge.from > rows || edge.to > columns) {
            return None;
        }
        let (is_square, found) = (numbers.len() == 3 && rows == columns, rest.len() as u64);
        if is_square && entries == found {
            self.edges.remove(0);
            return Some(format!(
                "line {line} is taken as the size of a matrix, and not as an edge"
            ));
        }
        (is_square || entries == found).then(|| {
            format!(
                "line {line} is taken as an edge, but could be a size that gives the number of \
                 edges as {entries}, with {found} below it; if it is, begin it with #"
            )
        })
    }
}

fn is_comment(content: &str) -> bool {
    // A spreadsheet quotes a comment that has a comma in it.
    let content = content.trim_start_matches('"');
    content.starts_with(['#', '%'])
        && !SPREADSHEET_ERRORS.iter().any(|&cell| content.starts_with(cell))
}
