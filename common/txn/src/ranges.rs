//! A set of free address ranges, in which neighbours are joined.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

pub(crate) struct Ranges {
    /// The end of each, by its start.
    ends: BTreeMap<usize, usize>,
    /// The length and the start of each.
    by_len: BTreeSet<(usize, usize)>,
    bytes: usize,
}

impl Ranges {
    pub(crate) const fn new() -> Self {
        Self { ends: BTreeMap::new(), by_len: BTreeSet::new(), bytes: 0 }
    }

    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    /// Adds a range, and returns it as joined with its neighbours.
    pub(crate) fn insert(&mut self, Range { mut start, mut end }: Range<usize>) -> Range<usize> {
        let before = self.ends.range(..start).next_back();
        if let Some((&earlier, _)) = before.filter(|&(_, &earlier_end)| earlier_end == start) {
            start = self.remove(earlier).start;
        }
        if self.ends.contains_key(&end) {
            end = self.remove(end).end;
        }
        self.ends.insert(start, end);
        self.by_len.insert((end - start, start));
        self.bytes += end - start;
        start..end
    }

    /// Removes the range that begins at `start`.
    pub(crate) fn remove(&mut self, start: usize) -> Range<usize> {
        let end = self.ends.remove(&start).expect("a range begins there");
        self.by_len.remove(&(end - start, start));
        self.bytes -= end - start;
        start..end
    }

    /// Removes the shortest range that has at least `len` bytes.
    pub(crate) fn remove_shortest(&mut self, len: usize) -> Option<Range<usize>> {
        let &(_, start) = self.by_len.range((len, 0)..).next()?;
        Some(self.remove(start))
    }

    /// Cuts `len` bytes from the range that fits best, and returns their address.
    pub(crate) fn take(&mut self, len: usize) -> Option<usize> {
        let range = self.remove_shortest(len)?;
        if range.len() > len {
            self.insert(range.start + len..range.end);
        }
        Some(range.start)
    }

    pub(crate) fn has_any_in(&self, starts: Range<usize>) -> bool {
        self.ends.range(starts).next().is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neighbours_are_joined_and_the_best_fit_is_cut() {
        let mut ranges = Ranges::new();
        assert_eq!(
            [0..10, 20..24, 30..40, 10..12].map(|range| ranges.insert(range)),
            [0..10, 20..24, 30..40, 0..12]
        );
        assert_eq!([3, 11, 11].map(|len| ranges.take(len)), [Some(20), Some(0), None]);
        assert_eq!(ranges.insert(24..30), 23..40);
        assert_eq!(ranges.bytes(), 18);
    }
}
