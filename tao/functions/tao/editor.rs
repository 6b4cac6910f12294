//! Changes to one list: its links, its front, and the border between the front and the tree.

use splinter_api::prelude::*;

use super::chunk::{CHUNK_BYTES_MAX, Chunk, Slot, Stamp};
use super::links::{self, Link};
use super::list::{Head, LISTS, List, ListId, NO_ROOT};
use super::tree::Tree;

/// A first page of 50 associations without data is always in the head record.
const FRONT_BYTES_MIN: usize = 50 * size_of::<Slot>();

/// Where a front is put when it leaves its bounds: far from both, so that the tree is seldom met.
const FRONT_BYTES_BALANCED: usize = FRONT_BYTES_MIN.midpoint(CHUNK_BYTES_MAX);

pub(super) struct Editor<'db> {
    db: &'db Db,
    id: ListId,
    head: Head,
    front: Chunk,
    tree: Tree<'db>,
}

impl<'db> Editor<'db> {
    pub(super) async fn open(db: &'db Db, id: ListId) -> Result<Self> {
        let (head, front) = match List::open(db, id).await? {
            Some(list) => (list.head, list.front()?.to_chunk()),
            None => (Head::EMPTY, Chunk::default()),
        };
        Ok(Self { db, id, head, front, tree: Tree::new(db, id) })
    }

    /// Adds an association that the list does not have.
    pub(super) async fn insert(&mut self, id2: u64, time: u64, data: &[u8]) -> Result<()> {
        let stamp = Stamp { time, serial: self.head.next_serial() };
        links::put(self.db, self.id, id2, stamp, data)?;
        self.head.count += 1;
        self.edit(stamp, |leaf| {
            leaf.insert(stamp, id2, data);
            Ok(())
        })
        .await
    }

    pub(super) async fn remove(&mut self, id2: u64, link: &Link) -> Result<()> {
        links::delete(self.db, self.id, id2)?;
        self.edit(link.stamp, |leaf| leaf.remove(link.stamp)).await?;
        self.head.count -= 1;
        Ok(())
    }

    pub(super) async fn save(self) -> Result<()> {
        self.tree.save().await?;
        if self.head.count == 0 {
            return self.db.delete(LISTS, self.id.key());
        }
        self.db.put(LISTS, self.id.key(), self.front.encode(bytemuck::bytes_of(&self.head)))
    }

    async fn edit(
        &mut self,
        stamp: Stamp,
        change: impl FnOnce(&mut Chunk) -> Result<()>,
    ) -> Result<()> {
        if self.head.root != NO_ROOT && self.front.view().search(stamp) == self.front.len() {
            return self.tree.edit(&mut self.head, stamp, change).await;
        }
        change(&mut self.front)?;
        while self.front_is_out_of_bounds() {
            let move_border = |newest_leaf: &mut Chunk| {
                self.front.append(newest_leaf);
                *newest_leaf = self.front.split_off(FRONT_BYTES_BALANCED);
                Ok(())
            };
            self.tree.edit(&mut self.head, Stamp::NEWEST, move_border).await?;
        }
        Ok(())
    }

    fn front_is_out_of_bounds(&self) -> bool {
        let size_bytes = self.front.size_bytes();
        size_bytes > CHUNK_BYTES_MAX || (size_bytes < FRONT_BYTES_MIN && self.head.root != NO_ROOT)
    }
}
