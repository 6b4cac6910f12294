//! Links: the index from an association's two ends to its place in its list.
//!
//! A link is a leaf of one entry, data included, so a point query never opens the list.

use core::ops::RangeInclusive;

use splinter_api::prelude::*;

use super::chunk::{Chunk, ChunkView, Stamp};
use super::errors::damaged;
use super::list::{ListId, MULTIGET_LEN_MAX};
use super::page::Page;

pub(super) const LINKS: Table = Table::new("tao.links");

pub(super) struct Link {
    pub(super) stamp: Stamp,
    record: ReadBuf,
}

impl Link {
    fn parse(record: ReadBuf) -> Result<Self> {
        let stamp = ChunkView::parse(&record)?.slots.first().ok_or_else(damaged)?.stamp();
        Ok(Self { stamp, record })
    }

    pub(super) fn data(&self) -> Result<&[u8]> {
        let (_, data) = ChunkView::parse(&self.record)?.entries(0..1).next().ok_or_else(damaged)?;
        Ok(data)
    }
}

pub(super) async fn get(db: &Db, list: ListId, id2: u64) -> Result<Option<Link>> {
    db.get(LINKS, list.key_of(id2)).await?.map(Link::parse).transpose()
}

pub(super) fn put(db: &Db, list: ListId, id2: u64, stamp: Stamp, data: &[u8]) -> Result<()> {
    let mut leaf = Chunk::default();
    leaf.insert(stamp, id2, data);
    db.put(LINKS, list.key_of(id2), leaf.encode(&[]))
}

pub(super) fn delete(db: &Db, list: ListId, id2: u64) -> Result<()> {
    db.delete(LINKS, list.key_of(id2))
}

/// The associations to any of `id2s` that lie within `times`: each once, newest first.
pub(super) async fn select(
    db: &Db,
    list: ListId,
    id2s: &[u64],
    times: RangeInclusive<u64>,
) -> Result<Page> {
    /// Few enough that a query for a handful of ids never reads the clock.
    const LINKS_PER_YIELD: usize = 32;

    // A map sorts a step at a time, which leaves room to yield.
    let mut found = BTreeMap::new();
    for id2s in id2s.chunks(MULTIGET_LEN_MAX) {
        let records = db.multiget(LINKS, id2s.iter().map(|&id2| list.key_of(id2))).await?;
        for (record, done) in records.into_iter().flatten().zip(1..) {
            let link = Link::parse(record)?;
            if times.contains(&link.stamp.time) {
                found.insert(link.stamp, link.record);
            }
            if done % LINKS_PER_YIELD == 0 {
                db.yield_now().await;
            }
        }
    }
    let mut page = Page::default();
    for (record, done) in found.into_values().rev().zip(1..) {
        page.push(record, 0, 0..1);
        if done % LINKS_PER_YIELD == 0 {
            db.yield_now().await;
        }
    }
    Ok(page)
}
