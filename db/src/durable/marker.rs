//! The marker: the step machine that records, outside the log, how far the log has been synced.
//!
//! It has a thread of its own, so no write of records waits for it. A change to the catalog does.

use std::io;
use std::sync::Arc;

use splinter_log::mark::{self, Mark};

use super::Journal;
use super::marking::CatalogChange;
use crate::node::Node;

/// How often the mark follows a log that grows.
const PERIOD_NS: u64 = 500_000_000;

impl Journal {
    /// Brings the mark up to date. `covers_catalog` says that the catalog has changed.
    pub(super) fn mark(&self, covers_catalog: bool) -> io::Result<()> {
        let mut marking = self.marking.lock();
        let end = *self.files.lock().extents.last().expect("there is a log");
        if covers_catalog {
            marking.catalog = end;
        }
        let mark = Mark { end, catalog: marking.catalog };
        if marking.written != Some(mark) {
            self.reserve.spend(0, || marking.write(mark))?;
            marking.written = Some(mark);
        }
        Ok(())
    }

    /// Has a durable change to the catalog marked. Gives nothing until that has been tried, and
    /// then whether it succeeded.
    pub(crate) fn mark_change(&self) -> Option<bool> {
        let mut change = self.catalog_change.lock();
        if let CatalogChange::Tried { is_marked } = *change {
            *change = CatalogChange::None;
            return Some(is_marked);
        }
        *change = CatalogChange::Waiting;
        self.marker.unpark();
        None
    }
}

pub(crate) struct Marker {
    node: Arc<Node>,
    journal: Arc<Journal>,
    due_ns: u64,
    is_failing: bool,
}

impl Marker {
    pub(crate) fn new(node: Arc<Node>) -> Self {
        let journal = node.journal.clone().expect("a server with a disk has a journal");
        Self { due_ns: node.clock.now_ns() + PERIOD_NS, node, journal, is_failing: false }
    }

    /// Returns when to step it again, even if nobody wakes it.
    pub(crate) fn step(&mut self) -> Option<u64> {
        let (journal, now_ns) = (&self.journal, self.node.clock.now_ns());
        let has_change = *journal.catalog_change.lock() == CatalogChange::Waiting;
        if has_change || now_ns >= self.due_ns {
            let marked = journal.mark(has_change);
            if !std::mem::replace(&mut self.is_failing, marked.is_err())
                && let Err(error) = &marked
            {
                let path = journal.marking.lock().disk.path(mark::NAME);
                tracing::error!("cannot write {path}: {error}");
            }
            if has_change {
                *journal.catalog_change.lock() = CatalogChange::Tried { is_marked: marked.is_ok() };
                self.node.wake_control();
            }
            self.due_ns = now_ns + PERIOD_NS;
        }
        Some(self.due_ns)
    }
}
