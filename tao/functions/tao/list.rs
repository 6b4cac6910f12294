//! How an association list is stored, and how it is read.
//!
//! ```text
//! tao.lists    | head: format, count, root | front: the newest entries |
//!                                      │
//! tao.chunks                        branch         a counted B+tree of the older entries;
//!                                 ┌────┼────┐      a short list has none
//!                               leaf  leaf  leaf
//! ```
//!
//! Most queries and most adds concern the newest entries. Those lie in the head record, so their
//! cost does not depend on the length of the list.

use core::ops::Range;

use bytemuck::{Pod, Zeroable};
use splinter_api::prelude::*;

use super::chunk::{ChunkView, Stamp};
use super::errors::damaged;
use super::page::Page;
use super::types::CODE_UNREADABLE;

pub(super) const LISTS: Table = Table::new("tao.lists");
pub(super) const CHUNKS: Table = Table::new("tao.chunks");

/// The version of the layout of a head, its chunks and its links.
const FORMAT: u64 = 1;

/// The root of a list that fits in its head.
pub(super) const NO_ROOT: u64 = 0;

/// A multiget cannot yield while it asks for its keys, so a longer one is made in parts.
pub(super) const MULTIGET_LEN_MAX: usize = 1_024;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct ListId {
    pub(super) id1: u64,
    pub(super) atype: u32,
}

impl ListId {
    pub(super) fn key(self) -> [u8; 12] {
        let mut key = [0; 12];
        key[..8].copy_from_slice(&self.id1.to_be_bytes());
        key[8..].copy_from_slice(&self.atype.to_be_bytes());
        key
    }

    /// The key of one of the list's chunks, by its number, or of one of its links, by its `id2`.
    pub(super) fn key_of(self, part: u64) -> [u8; 20] {
        let mut key = [0; 20];
        key[..12].copy_from_slice(&self.key());
        key[12..].copy_from_slice(&part.to_be_bytes());
        key
    }

    pub(super) async fn read_chunk(self, db: &Db, number: u64) -> Result<ReadBuf> {
        db.get(CHUNKS, self.key_of(number)).await?.ok_or_else(damaged)
    }
}

/// What precedes the front in a head record.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Head {
    format: u64,
    pub(super) count: u64,
    pub(super) root: u64,
    last_serial: u64,
}

impl Head {
    pub(super) const EMPTY: Self = Self { format: FORMAT, count: 0, root: NO_ROOT, last_serial: 0 };

    /// A number that no entry or chunk of this list has had.
    pub(super) fn next_serial(&mut self) -> u64 {
        self.last_serial += 1;
        self.last_serial
    }
}

/// A list that has at least one association.
pub(super) struct List {
    id: ListId,
    pub(super) head: Head,
    record: ReadBuf,
}

impl List {
    #[inline]
    pub(super) async fn open(db: &Db, id: ListId) -> Result<Option<Self>> {
        db.get(LISTS, id.key()).await?.map(|record| Self::parse(id, record)).transpose()
    }

    #[inline]
    pub(super) fn parse(id: ListId, record: ReadBuf) -> Result<Self> {
        let head = record.get(..size_of::<Head>()).ok_or_else(damaged)?;
        let head: Head = bytemuck::pod_read_unaligned(head);
        if head.format != FORMAT {
            let found = head.format;
            let message = format!("the list is in format {found}; this tao reads format {FORMAT}");
            return Err(Error::with_code(CODE_UNREADABLE, message));
        }
        Ok(Self { id, head, record })
    }

    #[inline]
    pub(super) fn front(&self) -> Result<ChunkView<'_>> {
        ChunkView::parse(&self.record[size_of::<Head>()..])
    }

    /// The associations at those of `positions` that the list has.
    pub(super) async fn page(self, db: &Db, positions: Range<u64>) -> Result<Page> {
        let front_len = self.front()?.slots.len() as u64;
        let mut page = Page::default();
        if let Some(indices) = overlap(&positions, 0..front_len) {
            page.push(self.record, size_of::<Head>(), indices);
        }
        let Some(in_tree) = overlap(&positions, front_len..self.head.count) else {
            return Ok(page);
        };
        // The chunks of one level, each with the positions within it that are wanted.
        let mut level = vec![(self.head.root, in_tree)];
        while !level.is_empty() {
            let keys = level.iter().map(|(number, _)| self.id.key_of(*number));
            let records = db.multiget(CHUNKS, keys).await?;
            for (record, (_, wanted)) in records.into_iter().zip(core::mem::take(&mut level)) {
                let record = record.ok_or_else(damaged)?;
                let chunk = ChunkView::parse(&record)?;
                if chunk.is_leaf() {
                    page.push(record, 0, wanted);
                    continue;
                }
                let mut start = 0;
                for (number, count) in chunk.children() {
                    level.extend(overlap(&wanted, start..start + count).map(|part| (number, part)));
                    start += count;
                }
                db.yield_now().await;
            }
        }
        Ok(page)
    }

    pub(super) async fn count_newer_than(&self, db: &Db, time: u64) -> Result<u64> {
        let stamp = Stamp { time, ..Stamp::NEWEST };
        let front = self.front()?;
        let mut count = front.search(stamp) as u64;
        if count < front.slots.len() as u64 || self.head.root == NO_ROOT {
            return Ok(count);
        }
        let mut number = self.head.root;
        loop {
            let record = self.id.read_chunk(db, number).await?;
            let chunk = ChunkView::parse(&record)?;
            let index = chunk.search(stamp);
            count += chunk.count_of_first(index);
            match chunk.slots.get(index) {
                Some(child) if !chunk.is_leaf() => number = child.target,
                _ => return Ok(count),
            }
        }
    }
}

/// The part of `wanted` that lies in `span`, counted from the start of `span`.
fn overlap(wanted: &Range<u64>, span: Range<u64>) -> Option<Range<u64>> {
    let (start, end) = (wanted.start.max(span.start), wanted.end.min(span.end));
    (start < end).then(|| start - span.start..end - span.start)
}
