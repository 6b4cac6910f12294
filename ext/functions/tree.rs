//! An ordered map from `u64` to `u64`, as a B+ tree with one node in each record.
//!
//! Each step of a search depends on the one before, so a client that walked the tree itself would
//! pay a round trip for each level: the case of figure 1 in the Splinter paper (OSDI 2018).
//!
//! The table `tree` holds nodes by their `u64` ids, and the root is always node 0. A node is read
//! in place, as words in the machine's byte order:
//!
//! ```text
//! height  key value  key value  ...     a leaf has height 0
//! height  key child  key child  ...     each key but the first is the least under its child
//! ```

#![no_std]

use splinter_api::prelude::*;

const TREE: Table = Table::new("tree");
const ROOT: u64 = 0;

/// The record that holds the highest id in use. Its key is not as long as a node's.
const LAST_ID: &str = "last";

/// The most entries in a node. A split leaves at least half as many in each part.
const FANOUT: usize = 16;

/// A key, and its value or its child's id.
type Entry = [u64; 2];

/// Returns the value of `key`, if it has one.
#[read_only]
pub async fn find(db: &Db, key: u64) -> Result<Option<u64>> {
    let Some(mut node) = Node::root(db).await? else { return Ok(None) };
    while node.height > 0 {
        node = node.child(db, node.branch_for(key)).await?;
    }
    Ok(node.place_of(key).ok().map(|place| node.entries()[place][1]))
}

/// Sets the value of `key`, and returns the value that it had.
pub async fn insert(db: &Db, key: u64, value: u64) -> Result<Option<u64>> {
    let Some(mut node) = Node::root(db).await? else {
        return write(db, ROOT, 0, &[[key, value]]).map(|()| None);
    };
    let mut ancestors = Vec::new();
    while node.height > 0 {
        let branch = node.branch_for(key);
        let child = node.child(db, branch).await?;
        ancestors.push((core::mem::replace(&mut node, child), branch));
    }
    match node.place_of(key) {
        Ok(place) => {
            let mut entries = node.entries().to_vec();
            let old = core::mem::replace(&mut entries[place][1], value);
            write(db, node.id, 0, &entries).map(|()| Some(old))
        }
        Err(place) => {
            let mut sibling = node.add(db, place, [key, value]).await?;
            while let (Some(entry), Some((parent, branch))) = (sibling, ancestors.pop()) {
                sibling = parent.add(db, branch + 1, entry).await?;
            }
            Ok(None)
        }
    }
}

/// A stored node with at least one entry.
struct Node {
    id: u64,
    height: u64,
    record: ReadBuf,
}

impl Node {
    async fn root(db: &Db) -> Result<Option<Self>> {
        db.get(TREE, ROOT).await?.map(|record| Self::new(ROOT, record)).transpose()
    }

    async fn child(&self, db: &Db, branch: usize) -> Result<Self> {
        let [_, id] = self.entries()[branch];
        let child = Self::new(id, db.get(TREE, id).await?.ok_or_else(|| damaged(id))?)?;
        // Heights that fall also rule out a cycle.
        if child.height == self.height - 1 { Ok(child) } else { Err(damaged(id)) }
    }

    fn new(id: u64, record: ReadBuf) -> Result<Self> {
        match record.view_slice::<u64>() {
            Ok(&[height, _, _, ref rest @ ..]) if rest.len().is_multiple_of(2) => {
                Ok(Self { id, height, record })
            }
            _ => Err(damaged(id)),
        }
    }

    fn entries(&self) -> &[Entry] {
        bytemuck::cast_slice(&self.record[size_of::<u64>()..])
    }

    /// In an inner node, the entry whose child covers `key`.
    fn branch_for(&self, key: u64) -> usize {
        self.entries()[1..].partition_point(|&[least, _]| least <= key)
    }

    /// In a leaf, where `key` is, or else where it belongs.
    fn place_of(&self, key: u64) -> Result<usize, usize> {
        self.entries().binary_search_by_key(&key, |&[key, _]| key)
    }

    /// Adds an entry. If that splits the node, returns the entry that its parent must add.
    async fn add(&self, db: &Db, place: usize, entry: Entry) -> Result<Option<Entry>> {
        let (before, after) = self.entries().split_at(place);
        let entries = [before, &[entry], after].concat();
        if entries.len() <= FANOUT {
            return write(db, self.id, self.height, &entries).map(|()| None);
        }
        let (low, high) = entries.split_at(entries.len() / 2);
        let high = create(db, self.height, high).await?;
        if self.id != ROOT {
            return write(db, self.id, self.height, low).map(|()| Some(high));
        }
        // The root keeps its id, so that a search needs no read to learn where to start.
        let low = create(db, self.height, low).await?;
        write(db, ROOT, self.height + 1, &[low, high]).map(|()| None)
    }
}

/// Writes a new node, and returns the entry that leads to it.
async fn create(db: &Db, height: u64, entries: &[Entry]) -> Result<Entry> {
    let id = db.get_as(TREE, LAST_ID).await?.unwrap_or(ROOT) + 1;
    db.put_as(TREE, LAST_ID, &id)?;
    write(db, id, height, entries)?;
    Ok([entries[0][0], id])
}

fn write(db: &Db, id: u64, height: u64, entries: &[Entry]) -> Result<()> {
    let mut record = db.alloc(TREE, id, size_of::<u64>() + size_of_val(entries))?;
    let words = record.view_slice_mut::<u64>()?;
    words[0] = height;
    words[1..].copy_from_slice(entries.as_flattened());
    record.put()
}

fn damaged(id: u64) -> Error {
    Error::new(format_args!("node {id} of the tree is missing or damaged"))
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};
    use splinter_api::testing::TestDb;

    use super::*;

    /// The leaves' entries from left to right, having checked how full each node is.
    async fn walk(db: &Db) -> Result<Vec<Entry>> {
        let mut found = Vec::new();
        let mut waiting = Vec::from_iter(Node::root(db).await?);
        while let Some(node) = waiting.pop() {
            let len = node.entries().len();
            assert!(len <= FANOUT && (node.id == ROOT || len >= FANOUT / 2));
            if node.height == 0 {
                found.extend(node.entries());
                continue;
            }
            for branch in (0..len).rev() {
                waiting.push(node.child(db, branch).await?);
            }
        }
        Ok(found)
    }

    fn assert_behaves_as_a_map(keys: impl Iterator<Item = u64>) {
        let (store, mut model) = (TestDb::new(), BTreeMap::new());
        for (key, value) in keys.zip(0..) {
            let old = store.call(async |db| insert(db, key, value).await);
            assert_eq!(old, Ok(model.insert(key, value)));
        }
        for key in model.keys().flat_map(|&key| [key.wrapping_sub(1), key]) {
            assert_eq!(store.call(async |db| find(db, key).await), Ok(model.get(&key).copied()));
        }
        let entries = model.into_iter().map(Entry::from).collect();
        assert_eq!(store.call(walk), Ok(entries));
    }

    #[test]
    fn it_stays_balanced_and_ordered_whatever_the_order_of_keys() {
        let mut random = StdRng::seed_from_u64(1);
        assert_behaves_as_a_map(0..3000);
        assert_behaves_as_a_map((0..3000).map(|step| u64::MAX - 2 * step));
        assert_behaves_as_a_map((0..5000).map(|_| random.random_range(0..6000)));
    }

    #[test]
    fn an_empty_tree_has_no_keys() {
        assert_eq!(TestDb::new().call(async |db| find(db, 0).await), Ok(None));
    }

    #[test]
    fn a_damaged_tree_is_an_error_and_no_endless_search() {
        let with_root = |words: &[u64]| {
            TestDb::new().call(async |db| {
                db.put(TREE, ROOT, bytemuck::cast_slice::<_, u8>(words))?;
                find(db, 5).await
            })
        };
        assert_eq!(with_root(&[1, 0, ROOT]), Err(damaged(ROOT)));
        assert_eq!(with_root(&[1, 0, 9]), Err(damaged(9)));
        assert_eq!(with_root(&[0]), Err(damaged(ROOT)));
        assert_eq!(with_root(&[0, 5, 6, 7]), Err(damaged(ROOT)));
    }
}
