//! A chunk: a short run of entries, newest first. Lists are built of nothing else.
//!
//! ```text
//! | level, len | slot 0 | slot 1 | ... | data 0 | data 1 | ... |
//!    8 bytes     24 bytes each          0 to 255 bytes each
//! ```
//!
//! At level 0, a leaf, an entry is an association. Above, in a branch, it stands for a child
//! chunk: its stamp is the oldest below, its target the child's number, and its data the number
//! of associations below. So one way to split and join serves both.

use core::ops::Range;

use bytemuck::{Pod, Zeroable};
use splinter_api::prelude::*;

use super::errors::damaged;

/// The most bytes of entries in a stored chunk: 106 associations without data, or 80 children.
pub(super) const CHUNK_BYTES_MAX: usize = 2_560;

const COUNT_BYTES: usize = size_of::<u64>();

/// An entry's place in its list. The greater is the newer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Stamp {
    pub(super) time: u64,
    /// Rises with each add to the list, and so orders equal times. It has 56 bits.
    pub(super) serial: u64,
}

impl Stamp {
    pub(super) const NEWEST: Self = Self { time: u64::MAX, serial: u64::MAX };
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Header {
    level: u32,
    len: u32,
}

/// The part of an entry that has a fixed size.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Slot {
    pub(super) target: u64,
    pub(super) time: u64,
    serial_and_data_len: u64,
}

impl Slot {
    pub(super) fn stamp(&self) -> Stamp {
        Stamp { time: self.time, serial: self.serial_and_data_len >> u8::BITS }
    }

    fn data_len(&self) -> usize {
        usize::from(self.serial_and_data_len as u8)
    }
}

fn data_len(slots: &[Slot]) -> usize {
    slots.iter().map(Slot::data_len).sum()
}

/// A chunk read in place.
#[derive(Clone, Copy)]
pub(super) struct ChunkView<'a> {
    level: u32,
    pub(super) slots: &'a [Slot],
    data: &'a [u8],
}

impl<'a> ChunkView<'a> {
    #[inline]
    pub(super) fn parse(bytes: &'a [u8]) -> Result<Self> {
        let (header, rest) = bytes.split_at_checked(size_of::<Header>()).ok_or_else(damaged)?;
        let Header { level, len } = bytemuck::pod_read_unaligned(header);
        let slots_bytes = len as usize * size_of::<Slot>();
        let (slots, data) = rest.split_at_checked(slots_bytes).ok_or_else(damaged)?;
        let slots = bytemuck::try_cast_slice(slots).map_err(|_| damaged())?;
        Ok(Self { level, slots, data })
    }

    pub(super) fn is_leaf(self) -> bool {
        self.level == 0
    }

    /// The entries at `indices`, each with its data.
    #[inline]
    pub(super) fn entries(
        self,
        indices: Range<usize>,
    ) -> impl Iterator<Item = (&'a Slot, &'a [u8])> {
        let mut rest = &self.data[data_len(&self.slots[..indices.start])..];
        self.slots[indices].iter().map(move |slot| {
            let data;
            (data, rest) = rest.split_at(slot.data_len());
            (slot, data)
        })
    }

    /// For each child of a branch, its number and how many associations it holds.
    pub(super) fn children(self) -> impl Iterator<Item = (u64, u64)> {
        let (counts, _) = self.data.as_chunks::<COUNT_BYTES>();
        self.slots.iter().zip(counts).map(|(slot, count)| (slot.target, u64::from_le_bytes(*count)))
    }

    /// How many associations the first `len` entries stand for.
    pub(super) fn count_of_first(self, len: usize) -> u64 {
        match self.is_leaf() {
            true => len as u64,
            false => self.children().take(len).map(|(_, count)| count).sum(),
        }
    }

    /// The index of the first entry that is not newer than `stamp`.
    pub(super) fn search(self, stamp: Stamp) -> usize {
        self.slots.partition_point(|slot| slot.stamp() > stamp)
    }

    pub(super) fn to_chunk(self) -> Chunk {
        Chunk { level: self.level, slots: self.slots.to_vec(), data: self.data.to_vec() }
    }
}

/// A chunk that is being changed. The default is an empty leaf.
#[derive(Default)]
pub(super) struct Chunk {
    level: u32,
    slots: Vec<Slot>,
    data: Vec<u8>,
}

impl Chunk {
    /// An empty branch, one level above `child`.
    pub(super) fn above(child: &Self) -> Self {
        Self { level: child.level + 1, ..Self::default() }
    }

    pub(super) fn view(&self) -> ChunkView<'_> {
        ChunkView { level: self.level, slots: &self.slots, data: &self.data }
    }

    pub(super) fn len(&self) -> usize {
        self.slots.len()
    }

    pub(super) fn size_bytes(&self) -> usize {
        size_of_val(self.slots.as_slice()) + self.data.len()
    }

    /// The record that holds `prefix` and then this chunk.
    pub(super) fn encode(&self, prefix: &[u8]) -> Vec<u8> {
        let header = Header { level: self.level, len: self.len() as u32 };
        [prefix, bytemuck::bytes_of(&header), bytemuck::cast_slice(&self.slots), &self.data]
            .concat()
    }

    pub(super) fn insert(&mut self, stamp: Stamp, target: u64, data: &[u8]) {
        let len = u8::try_from(data.len()).expect("data is checked against its limit");
        let serial_and_data_len = stamp.serial << u8::BITS | u64::from(len);
        let index = self.view().search(stamp);
        let start = self.data_start(index);
        self.slots.insert(index, Slot { target, time: stamp.time, serial_and_data_len });
        self.data.splice(start..start, data.iter().copied());
    }

    /// Enters `child`, which is not empty, in this branch.
    pub(super) fn insert_child(&mut self, number: u64, child: &Self) {
        let oldest = child.slots.last().expect("an empty chunk is dropped").stamp();
        self.insert(oldest, number, &child.view().count_of_first(child.len()).to_le_bytes());
    }

    pub(super) fn remove(&mut self, stamp: Stamp) -> Result<()> {
        let index = self.view().search(stamp);
        self.slots.get(index).filter(|slot| slot.stamp() == stamp).ok_or_else(damaged)?;
        self.remove_at(index);
        Ok(())
    }

    /// Removes an entry, and returns its target.
    pub(super) fn remove_at(&mut self, index: usize) -> u64 {
        let start = self.data_start(index);
        let slot = self.slots.remove(index);
        self.data.drain(start..start + slot.data_len());
        slot.target
    }

    pub(super) fn append(&mut self, older: &Self) {
        self.slots.extend_from_slice(&older.slots);
        self.data.extend_from_slice(&older.data);
    }

    /// Keeps the fewest newest entries that fill `size_bytes`, and returns the rest.
    pub(super) fn split_off(&mut self, size_bytes: usize) -> Self {
        let (mut len, mut kept_bytes) = (0, 0);
        while kept_bytes < size_bytes && len < self.len() {
            kept_bytes += size_of::<Slot>() + self.slots[len].data_len();
            len += 1;
        }
        let data = self.data.split_off(self.data_start(len));
        Self { level: self.level, slots: self.slots.split_off(len), data }
    }

    fn data_start(&self, index: usize) -> usize {
        data_len(&self.slots[..index])
    }
}
