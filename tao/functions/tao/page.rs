//! The result of a query, encoded straight from the records that hold it.

use core::ops::Range;

use serde::ser::{Error as _, Serialize, SerializeSeq, Serializer};
use splinter_api::prelude::*;

use super::chunk::ChunkView;

/// Associations, newest first. A caller receives a list of `[id2, time, data]`, which decodes as
/// `Vec<Assoc>`; field names would be most of the reply.
#[derive(Debug, Default)]
pub struct Page(Vec<Run>);

/// Neighbouring entries of one leaf.
#[derive(Debug)]
struct Run {
    record: ReadBuf,
    leaf_offset: usize,
    indices: Range<usize>,
}

impl Page {
    /// Appends the entries at `indices` of the leaf that starts at `leaf_offset` in `record`.
    #[inline]
    pub(super) fn push(&mut self, record: ReadBuf, leaf_offset: usize, indices: Range<u64>) {
        let indices = indices.start as usize..indices.end as usize;
        self.0.push(Run { record, leaf_offset, indices });
    }
}

impl Serialize for Page {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let len = self.0.iter().map(|run| run.indices.len()).sum();
        let mut assocs = serializer.serialize_seq(Some(len))?;
        for run in &self.0 {
            let leaf =
                ChunkView::parse(&run.record[run.leaf_offset..]).map_err(S::Error::custom)?;
            for (slot, data) in leaf.entries(run.indices.clone()) {
                assocs.serialize_element(&(slot.target, slot.time, Bytes(data)))?;
            }
        }
        assocs.end()
    }
}

/// Bytes that are encoded with one copy; serde hands a plain slice over a byte at a time.
pub(super) struct Bytes<'a>(pub(super) &'a [u8]);

impl Serialize for Bytes<'_> {
    #[inline]
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(self.0)
    }
}
