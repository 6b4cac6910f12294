//! Turns lines into edges, and puts the edges in order.

use splinter_text_file::Line;

use super::error::{ReadError, Refuse};
use super::layout::Layout;
use super::preamble::Preamble;
use super::{Edge, EdgeList, cells};

/// What spreadsheets leave in a cell that failed. It marks a broken edge, not a comment.
const SPREADSHEET_ERRORS: [&str; 7] =
    ["#DIV/0!", "#N/A", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!"];

#[derive(Default)]
pub(super) struct Parser {
    preamble: Preamble,
    /// Known from the first edge on.
    layout: Option<Layout>,
    /// Each with the fraction of its time, in billionths.
    edges: Vec<(Edge, u32)>,
}

impl Parser {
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
        if self.layout.is_none() {
            self.layout = self.preamble.handle_line(line, &cells)?;
        }
        let Some(layout) = &self.layout else { return Ok(()) };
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
        let mut notes: Vec<_> = self.preamble.notes().chain(layout.note()).collect();
        if self.edges.iter().any(|&(_, billionths)| billionths != 0) {
            notes.push("fractions of times decide the order, and whole parts are stored".into());
        }
        // The sort is stable, so of equal times the later line stays the newer.
        self.edges.sort_by_key(|&(edge, billionths)| (edge.time, billionths));
        let edges = self.edges.into_iter().map(|(edge, _)| edge).collect();
        Ok(EdgeList { edges, notes, declared_undirected: self.preamble.is_symmetric })
    }
}

fn is_comment(content: &str) -> bool {
    // A spreadsheet quotes a comment that has a comma in it.
    let content = content.trim_start_matches('"');
    content.starts_with(['#', '%'])
        && !SPREADSHEET_ERRORS.iter().any(|&cell| content.starts_with(cell))
}
