//! What a server needs of etcd: to follow some keys, and to compare and swap them.

use std::task::Waker;

/// A key within the cluster's prefix, as a revision left it.
#[derive(Clone, Debug)]
pub struct Item {
    /// The key.
    pub key: String,
    /// None if it was deleted.
    pub value: Option<Vec<u8>>,
    /// The revision.
    pub revision: i64,
}

/// Writes that take effect together, unless some key has changed.
#[derive(Clone, Debug, Default)]
pub struct Swap {
    /// Keys, each with the revision that last wrote it, or 0 if it must be absent.
    pub conditions: Vec<(String, i64)>,
    /// Keys, each with its new value, or none to delete it.
    pub writes: Vec<(String, Option<Vec<u8>>)>,
}

/// What became of a [`Swap`].
#[derive(Clone, Debug)]
pub enum Swapped {
    /// It made this revision.
    Done(i64),
    /// A condition did not hold.
    Conflict,
    /// It had no effect, for this reason.
    Refused(String),
    /// It may have had its effect, or may yet.
    Unknown(String),
}

/// What etcd has to say.
#[derive(Clone, Debug)]
pub enum News {
    /// Every key, as of a revision. It comes first, and again after each trouble.
    All(i64, Vec<Item>),
    /// What whole revisions have changed since, in order.
    Changed(Vec<Item>),
    /// Why changes are not being heard of.
    Trouble(String),
    /// The outcome of the swap with this number.
    Swapped(u64, Swapped),
}

/// A way to etcd that never blocks.
pub trait Etcd: Send {
    /// Begins to follow the keys, and wakes `waker` whenever there is news.
    fn start(&mut self, waker: Waker) -> std::io::Result<()>;

    /// Submits a swap.
    fn swap(&mut self, number: u64, swap: Swap);

    /// The next news.
    fn poll(&mut self) -> Option<News>;
}
