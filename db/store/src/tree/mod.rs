//! A B+tree of a table's records, in the order of their keys. One thread changes it at a time.
//!
//! ```text
//! inner node:  separators between children, and for each child its count, highest version and
//!              earliest expiry, so that a read passes over a whole child at a glance
//! leaf:        the records' addresses
//! ```
//!
//! All keys that can belong to a node begin as its two fences do. A node keeps a few of the bytes
//! that follow, called the head, beside each key. So a search rarely has to look at a key itself.

mod inner;
mod leaf;
mod read;
#[cfg(all(test, not(loom)))]
mod tests;

use splinter_txn::{NEVER, RecordRef, prefetch};
use splinter_wire::Version;

use self::inner::Inner;
use self::leaf::Leaf;
pub(crate) use self::read::{Reading, Unsound};

/// It only points to its records. Whoever changes it sees to it that they outlive their places here.
pub(crate) struct Tree {
    root: Child,
    /// No key was deleted above this version before the tree saw all of its table's writes.
    floor: Version,
    /// Some write has had no version of its own, as an expiry has when the log takes no entries.
    pub(crate) has_unversioned: bool,
}

/// A node, with what its parent knows of it.
struct Child {
    count: u64,
    /// No key between its fences has been written or deleted above this version.
    highest: Version,
    expiry_ms: u64,
    node: Node,
}

enum Node {
    Leaf(Box<Leaf>),
    Inner(Box<Inner>),
}

/// A node's keys are from `low` up to, but not including, `high`.
#[derive(Clone, Copy, Default)]
struct Fences<'a> {
    low: &'a [u8],
    high: Option<&'a [u8]>,
}

impl Fences<'_> {
    fn prefix_len(self) -> usize {
        shared_len(self.low, self.high.unwrap_or_default())
    }
}

fn shared_len(left: &[u8], right: &[u8]) -> usize {
    left.iter().zip(right).take_while(|(left, right)| left == right).count()
}

/// The eight bytes after a key's prefix. A lesser head means a lesser key.
#[inline]
fn head(key: &[u8], prefix_len: usize) -> u64 {
    let rest = &key[prefix_len..];
    match rest.first_chunk() {
        Some(bytes) => u64::from_be_bytes(*bytes),
        None => {
            rest.iter().zip(1..).map(|(&byte, place)| u64::from(byte) << (64 - 8 * place)).sum()
        }
    }
}

/// Where to split a full node. One that is being filled in order is left fuller.
fn split_place(len: usize, has_grown_at_end: bool) -> usize {
    if has_grown_at_end { len * 3 / 4 } else { len / 2 }
}

impl Tree {
    pub(crate) fn new(floor: Version) -> Self {
        Self {
            root: Child::of(Node::Leaf(Box::default()), Version(0)),
            floor,
            has_unversioned: false,
        }
    }

    pub(crate) fn len(&self) -> u64 {
        self.root.count
    }

    /// No key of the table has been written or deleted above this version.
    pub(crate) fn highest(&self) -> Version {
        self.root.highest.max(self.floor)
    }

    pub(crate) fn raise_floor(&mut self, deleted: Version) {
        self.floor = self.floor.max(deleted);
    }

    /// Starts to load the leaf of a key, and its neighbours' counts.
    pub(crate) fn warm(&self, key: &[u8]) {
        let (mut node, mut siblings) = (&self.root.node, &[][..]);
        loop {
            match node {
                Node::Leaf(leaf) => break leaf.warm(),
                Node::Inner(inner) => {
                    inner.warm();
                    siblings = inner.children();
                    node = &siblings[inner.place_of(key)].node;
                }
            }
        }
        siblings.iter().for_each(|child| prefetch(&raw const child.count));
    }

    /// Whether nothing has been written since this version, and nothing has expired.
    pub(crate) fn is_unchanged_since(&self, version: Version, now_ms: u64) -> bool {
        self.highest() == version && !self.has_unversioned && self.root.expiry_ms > now_ms
    }

    /// Gives a key a record, or none, at this version. Returns the change in the number of keys.
    ///
    /// # Safety
    ///
    /// The record has that key. It stays alive until the key is set again, or the tree is no longer used.
    pub(crate) unsafe fn set(
        &mut self,
        key: &[u8],
        record: Option<RecordRef<'_>>,
        version: Version,
    ) -> i64 {
        let (old, is_unbalanced) = self.root.set(key, record, version);
        if is_unbalanced {
            self.rebalance(key);
        }
        i64::from(record.is_some()) - i64::from(old.is_some())
    }

    /// Splits and merges the nodes on the way to a key.
    #[cold]
    fn rebalance(&mut self, key: &[u8]) {
        if let Node::Inner(inner) = &mut self.root.node {
            inner.rebalance(Fences::default(), key);
        }
        if self.root.node.is_full() {
            let (highest, empty) = (self.root.highest, Self::new(Version(0)).root);
            let mut inner = Inner::above(std::mem::replace(&mut self.root, empty));
            inner.split(0, Fences::default(), key);
            self.root = Child::of(Node::Inner(inner), highest);
        } else if let Node::Inner(inner) = &mut self.root.node
            && let Some(only) = inner.take_only_child()
        {
            self.root = only;
        }
    }
}

impl Child {
    fn of(node: Node, highest: Version) -> Self {
        Self { count: node.count(), highest, expiry_ms: node.expiry_ms(), node }
    }

    /// Returns the expiry of the record that the key had, if it had one, and whether its leaf is now
    /// full or sparse.
    fn set(
        &mut self,
        key: &[u8],
        record: Option<RecordRef<'_>>,
        version: Version,
    ) -> (Option<u64>, bool) {
        let (old, is_unbalanced) = match &mut self.node {
            Node::Leaf(leaf) => {
                let old = leaf.set(key, record);
                (old, self.node.is_full() || (record.is_none() && self.node.is_sparse()))
            }
            Node::Inner(inner) => inner.child_of(key).set(key, record, version),
        };
        self.count = self.count + u64::from(record.is_some()) - u64::from(old.is_some());
        self.highest = self.highest.max(version);
        self.expiry_ms = match old {
            Some(old) if old == self.expiry_ms && old != NEVER => self.node.expiry_ms(),
            _ => self.expiry_ms.min(record.map_or(NEVER, RecordRef::expiry_ms)),
        };
        (old, is_unbalanced)
    }
}

impl Node {
    /// How many records or children it has, and how many make it full.
    #[inline]
    fn fill(&self) -> (usize, usize) {
        match self {
            Self::Leaf(leaf) => (leaf.len(), leaf::CAPACITY),
            Self::Inner(inner) => (inner.children().len(), inner::CAPACITY),
        }
    }

    #[inline]
    fn is_full(&self) -> bool {
        let (len, capacity) = self.fill();
        len == capacity
    }

    #[inline]
    fn is_sparse(&self) -> bool {
        let (len, capacity) = self.fill();
        len <= capacity / 4
    }

    fn count(&self) -> u64 {
        match self {
            Self::Leaf(leaf) => leaf.len() as u64,
            Self::Inner(inner) => inner.children().iter().map(|child| child.count).sum(),
        }
    }

    fn expiry_ms(&self) -> u64 {
        let earliest = match self {
            Self::Leaf(leaf) => leaf.records(0..leaf.len()).map(RecordRef::expiry_ms).min(),
            Self::Inner(inner) => inner.children().iter().map(|child| child.expiry_ms).min(),
        };
        earliest.unwrap_or(NEVER)
    }

    /// Takes its upper part out, after a change at `key`. Returns that with the key between them.
    /// Both parts must then be given their fences.
    fn split_off(&mut self, key: &[u8]) -> (Box<[u8]>, Self) {
        match self {
            Self::Leaf(leaf) => {
                let (separator, upper) = leaf.split_off(key);
                (separator, Self::Leaf(upper))
            }
            Self::Inner(inner) => {
                let (separator, upper) = inner.split_off(key);
                (separator, Self::Inner(upper))
            }
        }
    }

    /// Takes in the next node of its level. It must then be given its fences.
    fn append(&mut self, separator: Box<[u8]>, upper: Self) {
        match (self, upper) {
            (Self::Leaf(leaf), Self::Leaf(upper)) => leaf.append(&upper),
            (Self::Inner(inner), Self::Inner(upper)) => inner.append(separator, *upper),
            _ => unreachable!("all leaves are equally deep"),
        }
    }

    fn set_fences(&mut self, fences: Fences<'_>) {
        match self {
            Self::Leaf(leaf) => leaf.set_prefix_len(fences.prefix_len()),
            Self::Inner(inner) => inner.set_prefix_len(fences.prefix_len()),
        }
    }
}
