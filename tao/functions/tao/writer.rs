//! Adds and removes associations of one type together with their inverses.

use alloc::collections::btree_map::Entry;

use splinter_api::prelude::*;

use super::editor::Editor;
use super::errors::check_limit;
use super::inverses;
use super::links::{self, LINKS, Link};
use super::list::{LISTS, ListId};
use super::types::{ASSOC_DATA_BYTES_MAX, NewAssoc};

/// An association's list and its `id2`.
type Ends = (ListId, u64);

pub(super) struct Writer<'db> {
    db: &'db Db,
    atype: u32,
    inverse: Option<u32>,
    /// Held until `save`, so that a batch writes each list once.
    changed: BTreeMap<ListId, Box<Editor<'db>>>,
}

impl<'db> Writer<'db> {
    pub(super) async fn open(db: &'db Db, atype: u32) -> Result<Self> {
        Ok(Self { db, atype, inverse: inverses::of(db, atype).await?, changed: BTreeMap::new() })
    }

    /// Asks ahead for what adding `assocs` reads first, which spares a client a round trip each.
    pub(super) async fn prefetch(&self, assocs: &[NewAssoc]) -> Result<()> {
        let all = assocs.iter().flat_map(|assoc| {
            let (forward, backward) = self.ends(assoc.id1, assoc.id2);
            core::iter::once(forward).chain(backward)
        });
        self.db.multiget(LINKS, all.clone().map(|(list, id2)| list.key_of(id2))).await?;
        self.db.yield_now().await;
        self.db.multiget(LISTS, all.map(|(list, _)| list.key())).await?;
        Ok(())
    }

    /// Returns whether the association is new.
    pub(super) async fn add(&mut self, id1: u64, id2: u64, time: u64, data: &[u8]) -> Result<bool> {
        check_limit(
            "the size in bytes of an association's data",
            data.len(),
            ASSOC_DATA_BYTES_MAX,
        )?;
        let (forward, backward) = self.ends(id1, id2);
        if let Some(backward) = backward {
            self.add_one(backward, time, data).await?;
        }
        self.add_one(forward, time, data).await
    }

    /// Returns the association, if it was there.
    pub(super) async fn remove(&mut self, id1: u64, id2: u64) -> Result<Option<Link>> {
        let (forward, backward) = self.ends(id1, id2);
        let removed = self.remove_one(forward).await?;
        if let (Some(_), Some(backward)) = (&removed, backward) {
            self.remove_one(backward).await?;
        }
        Ok(removed)
    }

    pub(super) async fn save(self) -> Result<()> {
        for editor in self.changed.into_values() {
            editor.save().await?;
            self.db.yield_now().await;
        }
        Ok(())
    }

    /// An association and its inverse. A self-loop of a type that is its own inverse is both.
    fn ends(&self, id1: u64, id2: u64) -> (Ends, Option<Ends>) {
        let forward = (ListId { id1, atype: self.atype }, id2);
        let backward = self.inverse.map(|atype| (ListId { id1: id2, atype }, id1));
        (forward, backward.filter(|&backward| backward != forward))
    }

    async fn add_one(&mut self, (list, id2): Ends, time: u64, data: &[u8]) -> Result<bool> {
        let old = self.remove_one((list, id2)).await?;
        self.editor(list).await?.insert(id2, time, data).await?;
        Ok(old.is_none())
    }

    async fn remove_one(&mut self, (list, id2): Ends) -> Result<Option<Link>> {
        let Some(link) = links::get(self.db, list, id2).await? else { return Ok(None) };
        self.editor(list).await?.remove(id2, &link).await?;
        Ok(Some(link))
    }

    async fn editor(&mut self, list: ListId) -> Result<&mut Editor<'db>> {
        Ok(match self.changed.entry(list) {
            Entry::Occupied(open) => open.into_mut(),
            Entry::Vacant(place) => place.insert(Box::new(Editor::open(self.db, list).await?)),
        })
    }
}
