//! An inner node, which splits and merges its children.

use arrayvec::ArrayVec;
use splinter_txn::prefetch;

use super::{Child, Fences, Node, head, split_place};

pub(super) const CAPACITY: usize = if cfg!(test) { 8 } else { 32 };

/// What a search needs comes first.
#[derive(Default)]
#[repr(C)]
pub(super) struct Inner {
    prefix_len: usize,
    /// Those of the separators, and then the greatest there can be.
    heads: [u64; CAPACITY],
    children: ArrayVec<Child, CAPACITY>,
    /// Each is the upper fence of the child at its place, and the lower fence of the next.
    separators: ArrayVec<Box<[u8]>, CAPACITY>,
}

/// The fences of the child at `place`.
#[inline]
fn fences_of<'a>(place: usize, separators: &'a [Box<[u8]>], outer: Fences<'a>) -> Fences<'a> {
    Fences {
        low: place.checked_sub(1).map_or(outer.low, |before| &separators[before]),
        high: separators.get(place).map(|it| &**it).or(outer.high),
    }
}

impl Inner {
    pub(super) fn above(child: Child) -> Box<Self> {
        let (heads, children) = ([u64::MAX; CAPACITY], ArrayVec::from_iter([child]));
        Box::new(Self { heads, children, ..Self::default() })
    }

    #[inline]
    pub(super) fn children(&self) -> &[Child] {
        &self.children
    }

    /// Starts to load its heads, so that a search does not wait for one line after another.
    #[inline(always)]
    pub(super) fn warm(&self) {
        let start = std::ptr::from_ref(self).cast::<u8>();
        let offsets = (0..size_of_val(&self.heads) + 64).step_by(64);
        offsets.for_each(|offset| prefetch(start.wrapping_add(offset)));
    }

    pub(super) fn take_only_child(&mut self) -> Option<Child> {
        if self.children.len() == 1 { self.children.pop() } else { None }
    }

    /// The place of the child to which a key belongs.
    #[inline(always)]
    pub(super) fn place_of(&self, key: &[u8]) -> usize {
        let head = head(key, self.prefix_len);
        // A search that does not depend on the number of heads is unrolled, and has no branch.
        let halves = (0..CAPACITY.ilog2()).rev().map(|power| 1 << power);
        let start = halves.fold(0, |start, half| {
            std::hint::select_unpredictable(
                self.heads[start + half - 1] < head,
                start + half,
                start,
            )
        });
        if self.heads[start] == head { self.place_among_ties(start, key) } else { start }
    }

    #[inline(never)]
    fn place_among_ties(&self, start: usize, key: &[u8]) -> usize {
        let heads = &self.heads[start..self.separators.len()];
        let ties = heads.iter().take_while(|&&other| other == self.heads[start]).count();
        start + self.separators[start..start + ties].partition_point(|it| **it <= *key)
    }

    #[inline(always)]
    pub(super) fn child_of(&mut self, key: &[u8]) -> &mut Child {
        let place = self.place_of(key);
        &mut self.children[place]
    }

    /// Splits and merges the nodes below it on the way to a key, from the bottom up.
    pub(super) fn rebalance(&mut self, fences: Fences<'_>, key: &[u8]) {
        let place = self.place_of(key);
        let node = &mut self.children[place].node;
        if let Node::Inner(inner) = node {
            inner.rebalance(fences_of(place, &self.separators, fences), key);
        }
        if node.is_full() {
            self.split(place, fences, key);
        } else if node.is_sparse() {
            self.merge(place, fences);
        }
    }

    #[cold]
    pub(super) fn split(&mut self, place: usize, fences: Fences<'_>, key: &[u8]) {
        let lower = &mut self.children[place];
        let (separator, upper) = lower.node.split_off(key);
        (lower.count, lower.expiry_ms) = (lower.node.count(), lower.node.expiry_ms());
        let upper = Child::of(upper, lower.highest);
        self.heads.copy_within(place..CAPACITY - 1, place + 1);
        self.heads[place] = head(&separator, self.prefix_len);
        self.separators.insert(place, separator);
        self.children.insert(place + 1, upper);
        for place in [place, place + 1] {
            self.children[place].node.set_fences(fences_of(place, &self.separators, fences));
        }
    }

    /// Merges a sparse child with its smaller neighbour, unless they would soon split again.
    #[cold]
    fn merge(&mut self, place: usize, fences: Fences<'_>) {
        let (len, capacity) = self.children[place].node.fill();
        let len_of = |place: usize| Some((self.children.get(place)?.node.fill().0, place));
        let neighbours = [place.wrapping_sub(1), place + 1].into_iter().filter_map(len_of);
        let most = if len <= 1 { capacity - 1 } else { capacity * 3 / 4 };
        let Some((_, other)) = neighbours.min().filter(|(other, _)| len + other <= most) else {
            return;
        };
        let place = place.min(other);
        self.heads.copy_within(place + 1.., place);
        let (separator, upper) = (self.separators.remove(place), self.children.remove(place + 1));
        let lower = &mut self.children[place];
        lower.count += upper.count;
        lower.highest = lower.highest.max(upper.highest);
        lower.expiry_ms = lower.expiry_ms.min(upper.expiry_ms);
        lower.node.append(separator, upper.node);
        lower.node.set_fences(fences_of(place, &self.separators, fences));
    }

    pub(super) fn split_off(&mut self, key: &[u8]) -> (Box<[u8]>, Box<Self>) {
        let len = self.children.len();
        let place = split_place(len, self.place_of(key) + 2 >= len);
        let (separators, children) =
            (self.separators.drain(place..).collect(), self.children.drain(place..).collect());
        let separator = self.separators.pop().expect("the lower part has several children");
        (separator, Box::new(Self { separators, children, ..Self::default() }))
    }

    pub(super) fn append(&mut self, separator: Box<[u8]>, upper: Self) {
        self.separators.push(separator);
        self.separators.extend(upper.separators);
        self.children.extend(upper.children);
    }

    pub(super) fn set_prefix_len(&mut self, prefix_len: usize) {
        self.prefix_len = prefix_len;
        let head_at = |place: usize| self.separators.get(place).map(|it| head(it, prefix_len));
        self.heads = std::array::from_fn(|place| head_at(place).unwrap_or(u64::MAX));
    }
}
