//! Counts by id, in a hash table that yields while it grows. `alloc` has no hash table, and its
//! B-tree would add a logarithm to every edge.

use splinter_api::prelude::*;

const CELLS_MIN: usize = 256;

/// About a microsecond of work on cells.
pub(super) const CELLS_PER_YIELD: usize = 256;

/// A cell is free while its count is zero.
#[derive(Clone, Copy, Default)]
pub(super) struct Cell {
    pub(super) id: u64,
    pub(super) count: i64,
}

/// Linear probing over a power of two of cells, at most half of them in use.
pub(super) struct Tally {
    cells: Vec<Cell>,
    used: usize,
    /// Keeps a graph from being built so that its ids collide.
    seed: u64,
}

impl Tally {
    pub(super) fn new(seed: u64) -> Self {
        Self { cells: Vec::new(), used: 0, seed }
    }

    /// Every cell, free ones too, in an order that depends on the seed.
    pub(super) fn cells(&self) -> &[Cell] {
        &self.cells
    }

    /// Makes room for `more` new ids.
    pub(super) async fn reserve(&mut self, db: &Db, more: usize) {
        let needed = 2 * (self.used + more);
        if needed <= self.cells.len() {
            return;
        }
        let len = needed.next_power_of_two().max(CELLS_MIN);
        let old = core::mem::replace(&mut self.cells, Vec::with_capacity(len));
        while self.cells.len() < len {
            self.cells.resize(len.min(self.cells.len() + CELLS_PER_YIELD), Cell::default());
            db.yield_now().await;
        }
        self.used = 0;
        for cells in old.chunks(CELLS_PER_YIELD) {
            for cell in cells.iter().filter(|cell| cell.count != 0) {
                self.add(cell.id, cell.count);
            }
            db.yield_now().await;
        }
    }

    /// Adds to the count of `id`, which must not come back to zero. Room has been reserved.
    #[inline]
    pub(super) fn add(&mut self, id: u64, amount: i64) {
        let mask = self.cells.len() - 1;
        let mut index = self.hash(id) & mask;
        while self.cells[index].count != 0 && self.cells[index].id != id {
            index = (index + 1) & mask;
        }
        let cell = &mut self.cells[index];
        self.used += usize::from(cell.count == 0);
        *cell = Cell { id, count: cell.count + amount };
    }

    /// Two rounds of multiplying and folding; one leaves runs of ids in clusters.
    #[inline]
    fn hash(&self, id: u64) -> usize {
        let fold = |value: u64| {
            let product = u128::from(value) * 0x9e37_79b9_7f4a_7c15;
            (product >> u64::BITS) as u64 ^ product as u64
        };
        fold(fold(id ^ self.seed)) as usize
    }
}
