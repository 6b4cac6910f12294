//! Changes to the counted B+tree that holds a list's older entries.
//!
//! Every chunk but the root is at least a quarter full, so the tree's height and its number of
//! records follow the length of the list down as well as up.

use splinter_api::prelude::*;

use super::chunk::{CHUNK_BYTES_MAX, Chunk, ChunkView, Stamp};
use super::list::{CHUNKS, Head, ListId, NO_ROOT};

/// Well below the halves that a split leaves, so that adds and deletes at one spot do not split
/// and join by turns.
const CHUNK_BYTES_MIN: usize = CHUNK_BYTES_MAX / 4;

/// A chunk and its number.
type Node = (u64, Chunk);

pub(super) struct Tree<'db> {
    db: &'db Db,
    list: ListId,
    /// Held until `save`, so that a batch writes each chunk once.
    changed: BTreeMap<u64, Chunk>,
}

impl<'db> Tree<'db> {
    pub(super) fn new(db: &'db Db, list: ListId) -> Self {
        Self { db, list, changed: BTreeMap::new() }
    }

    /// Applies `change` to the leaf where `stamp` belongs, and restores the tree above it. The
    /// leaf may be left empty, or so long that it has to be split once.
    pub(super) async fn edit(
        &mut self,
        head: &mut Head,
        stamp: Stamp,
        change: impl FnOnce(&mut Chunk) -> Result<()>,
    ) -> Result<()> {
        let mut node = match head.root {
            NO_ROOT => (head.next_serial(), Chunk::default()),
            root => self.take(root).await?,
        };
        // A child leaves its parent on the way down, and is entered afresh on the way up.
        let mut path = Vec::new();
        while !node.1.view().is_leaf() {
            let index = node.1.view().search(stamp).min(node.1.len() - 1);
            let child = self.take(node.1.remove_at(index)).await?;
            path.push((core::mem::replace(&mut node, child), index));
        }
        change(&mut node.1)?;
        while let Some((mut parent, index)) = path.pop() {
            if node.1.size_bytes() < CHUNK_BYTES_MIN {
                node = self.join_sibling(node, &mut parent.1, index).await?;
            }
            self.enter(head, node, &mut parent.1);
            node = parent;
        }
        self.set_root(head, node)
    }

    pub(super) async fn save(self) -> Result<()> {
        for (number, chunk) in self.changed {
            self.db.put(CHUNKS, self.list.key_of(number), chunk.encode(&[]))?;
            self.db.yield_now().await;
        }
        Ok(())
    }

    async fn take(&mut self, number: u64) -> Result<Node> {
        let chunk = match self.changed.remove(&number) {
            Some(chunk) => chunk,
            None => ChunkView::parse(&self.list.read_chunk(self.db, number).await?)?.to_chunk(),
        };
        Ok((number, chunk))
    }

    /// Joins `node`, which stood at `index` in `parent`, with a neighbour that it takes from there.
    async fn join_sibling(&mut self, node: Node, parent: &mut Chunk, index: usize) -> Result<Node> {
        let (mut newer, older) = match index.checked_sub(1) {
            Some(before) => (self.take(parent.remove_at(before)).await?, node),
            None => (node, self.take(parent.remove_at(0)).await?),
        };
        newer.1.append(&older.1);
        self.db.delete(CHUNKS, self.list.key_of(older.0))?;
        Ok(newer)
    }

    /// Enters a chunk in `parent`, as two if it is too long.
    fn enter(&mut self, head: &mut Head, (number, mut chunk): Node, parent: &mut Chunk) {
        if chunk.size_bytes() > CHUNK_BYTES_MAX {
            let (number, older) = (head.next_serial(), chunk.split_off(chunk.size_bytes() / 2));
            parent.insert_child(number, &older);
            self.changed.insert(number, older);
        }
        parent.insert_child(number, &chunk);
        self.changed.insert(number, chunk);
    }

    /// Makes a chunk the root, with a level more or less if its length calls for that.
    fn set_root(&mut self, head: &mut Head, (number, chunk): Node) -> Result<()> {
        if chunk.size_bytes() > CHUNK_BYTES_MAX {
            let mut root = Chunk::above(&chunk);
            self.enter(head, (number, chunk), &mut root);
            head.root = head.next_serial();
            self.changed.insert(head.root, root);
            return Ok(());
        }
        head.root = match chunk.view().slots {
            [] => NO_ROOT,
            [only_child] if !chunk.view().is_leaf() => only_child.target,
            _ => number,
        };
        if head.root == number {
            self.changed.insert(number, chunk);
            return Ok(());
        }
        self.db.delete(CHUNKS, self.list.key_of(number))
    }
}
