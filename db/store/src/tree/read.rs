//! The one walk over a tree, which counts, skips, gathers rows, and looks for unsound records.

use std::ops::{ControlFlow, Range};

use splinter_api::query::Query;
use splinter_txn::{NEVER, RecordRef};
use splinter_wire::Version;

use super::leaf::Leaf;
use super::{Child, Node, Tree};

/// Which records a read must not pass.
#[derive(Clone, Copy)]
pub(crate) struct Unsound {
    pub(crate) expired_by_ms: u64,
    pub(crate) newer_than: Option<Version>,
}

impl Unsound {
    #[inline(always)]
    fn covers(self, version: Version, expiry_ms: u64) -> bool {
        expiry_ms <= self.expired_by_ms || self.newer_than.is_some_and(|newest| version > newest)
    }
}

/// What a read found.
#[derive(Default)]
pub(crate) struct Reading<'t> {
    pub(crate) skipped: u64,
    pub(crate) rows: Vec<RecordRef<'t>>,
    /// No key that it passed has been written or deleted above this version.
    pub(crate) highest: Version,
    /// The first few unsound records that it met. If there are any, it went no further.
    pub(crate) unsound: Vec<RecordRef<'t>>,
}

struct Reader<'t> {
    is_reversed: bool,
    is_precise: bool,
    /// How many keys it has yet to skip, and to gather.
    skip: u64,
    limit: u64,
    unsound: Unsound,
    found: Reading<'t>,
}

/// The bounds that lie within a node.
type Bounds<'a> = (Option<&'a [u8]>, Option<&'a [u8]>);

impl Tree {
    /// Takes logarithmic time, beside that for its rows and for the leaves that may have unsound records.
    ///
    /// Unless it `is_precise`, it is quicker, and the version that it shows is the highest of all.
    pub(crate) fn read(
        &self,
        query: &Query<'_>,
        unsound: Unsound,
        is_precise: bool,
    ) -> Reading<'_> {
        let Query { is_reversed, skip, limit, .. } = *query;
        let rows = Vec::with_capacity(limit.min(self.len()).min(256) as usize);
        let found = Reading {
            highest: if is_precise { self.floor } else { self.highest() },
            rows,
            ..Reading::default()
        };
        let mut reader = Reader { is_reversed, is_precise, skip, limit, unsound, found };
        if !query.is_empty() {
            let low = Some(&*query.low).filter(|low| !low.is_empty());
            _ = reader.visit(&self.root, (low, query.high.as_deref()));
        }
        Reading { skipped: skip - reader.skip, ..reader.found }
    }
}

impl<'t> Reader<'t> {
    #[inline(always)]
    fn visit(&mut self, child: &'t Child, bounds: Bounds<'_>) -> ControlFlow<()> {
        match matches!(bounds, (None, None)) && self.pass(child.count, child) {
            true => ControlFlow::Continue(()),
            false => self.enter(child, bounds),
        }
    }

    /// Skips this many keys within a child without looking at them, if it may.
    #[inline(always)]
    fn pass(&mut self, count: u64, within: &Child) -> bool {
        let may = count <= self.skip && !self.unsound.covers(within.highest, within.expiry_ms);
        if may {
            self.skip -= count;
            self.found.highest = self.found.highest.max(within.highest);
        }
        may
    }

    fn enter(&mut self, child: &'t Child, (low, high): Bounds<'_>) -> ControlFlow<()> {
        let inner = match &child.node {
            Node::Leaf(leaf) => {
                leaf.warm();
                let start = low.map_or(0, |low| leaf.place_of(low));
                let end = high.map_or(leaf.len(), |high| leaf.place_of(high));
                return self.read_leaf(child, leaf, start..end);
            }
            Node::Inner(inner) => inner,
        };
        inner.warm();
        let start = low.map_or(0, |low| inner.place_of(low));
        let last = high.map_or(inner.children().len() - 1, |high| inner.place_of(high));
        let (lowest, between, highest) = match &inner.children()[start..=last] {
            [lowest, between @ .., highest] => {
                ((lowest, (low, None)), between, (highest, (None, high)))
            }
            only => return self.visit(&only[0], (low, high)),
        };
        let (near, far) = if self.is_reversed { (highest, lowest) } else { (lowest, highest) };
        self.visit(near.0, near.1)?;
        // A count passes them all, and what their parent knows mostly tells that it may.
        let count = || between.iter().map(|it| it.count).sum();
        if self.limit > 0 || self.is_precise || !self.pass(count(), child) {
            let mut between = between.iter();
            while let Some(child) =
                if self.is_reversed { between.next_back() } else { between.next() }
            {
                self.visit(child, (None, None))?;
            }
        }
        self.visit(far.0, far.1)
    }

    fn read_leaf(
        &mut self,
        child: &Child,
        leaf: &'t Leaf,
        within: Range<usize>,
    ) -> ControlFlow<()> {
        let skipped = self.skip.min(within.len() as u64) as usize;
        let passed = skipped + self.limit.min((within.len() - skipped) as u64) as usize;
        let places = |from: usize, to: usize| match self.is_reversed {
            true => within.end - to..within.end - from,
            false => within.start + from..within.start + to,
        };
        if self.unsound.covers(child.highest, child.expiry_ms) {
            let is_unsound = |it: &RecordRef<'_>| self.unsound.covers(it.version(), it.expiry_ms());
            self.found.unsound.extend(leaf.records(places(0, passed)).filter(is_unsound));
        }
        let rows = leaf.records(places(skipped, passed));
        if self.is_reversed {
            self.found.rows.extend(rows.rev())
        } else {
            self.found.rows.extend(rows)
        }
        self.found.highest = self.found.highest.max(child.highest);
        self.skip -= skipped as u64;
        self.limit -= (passed - skipped) as u64;
        match self.found.unsound.is_empty() && (self.skip > 0 || self.limit > 0) {
            true => ControlFlow::Continue(()),
            false => ControlFlow::Break(()),
        }
    }
}

impl Tree {
    /// No record within a query's bounds expires before this. It is exact unless it is after `now_ms`.
    pub(crate) fn expiry_within(&self, query: &Query<'_>, now_ms: u64) -> u64 {
        let low = Some(&*query.low).filter(|low| !low.is_empty());
        match query.is_empty() {
            true => NEVER,
            false => expiry_within(&self.root, (low, query.high.as_deref()), now_ms),
        }
    }
}

fn expiry_within(child: &Child, (low, high): Bounds<'_>, now_ms: u64) -> u64 {
    if child.expiry_ms == NEVER || (low.or(high).is_none() && child.expiry_ms > now_ms) {
        return child.expiry_ms;
    }
    let earliest = match &child.node {
        Node::Leaf(leaf) => {
            let start = low.map_or(0, |low| leaf.place_of(low));
            let end = high.map_or(leaf.len(), |high| leaf.place_of(high));
            leaf.records(start..end).map(RecordRef::expiry_ms).min()
        }
        Node::Inner(inner) => {
            let start = low.map_or(0, |low| inner.place_of(low));
            let last = high.map_or(inner.children().len() - 1, |high| inner.place_of(high));
            let bounds = |place| (low.filter(|_| place == start), high.filter(|_| place == last));
            (start..=last).map(|it| expiry_within(&inner.children()[it], bounds(it), now_ms)).min()
        }
    };
    earliest.unwrap_or(NEVER)
}
