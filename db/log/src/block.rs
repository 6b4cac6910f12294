//! A block: entries that are checked, and so survive, together.
//!
//! ```text
//! mark: 4  length: u32  synced: u64  checksum of the entries: u32  checksum of the header: u32
//! ```
//!
//! `synced` is how much of the file was durable when the block was written. It tells damage from a
//! write that a crash tore: an unreadable place is damage if a later block says it was synced.

use splinter_wire::{Malformed, Reader};

/// What a block takes beside its entries.
pub const BLOCK_HEADER_BYTES: usize = 24;
pub(crate) const MARK: [u8; 4] = *b"\xb1\x0c\x4b\x01";

#[derive(Clone, Copy, Debug)]
pub(crate) struct Header {
    pub(crate) len: u32,
    pub(crate) synced: u64,
    pub(crate) checksum: u32,
}

/// Covers the file's secret salt and the block's place, so that neither a stored value nor a block
/// from elsewhere passes for a header.
fn header_checksum(fields: &[u8], salt: u64, offset: u64) -> [u8; 4] {
    let mut hasher = crc32fast::Hasher::new();
    [&salt.to_le_bytes(), &offset.to_le_bytes(), fields].iter().for_each(|it| hasher.update(it));
    hasher.finalize().to_le_bytes()
}

impl Header {
    pub(crate) fn encode(self, salt: u64, offset: u64) -> [u8; BLOCK_HEADER_BYTES] {
        let mut bytes = [0; BLOCK_HEADER_BYTES];
        bytes[..4].copy_from_slice(&MARK);
        bytes[4..8].copy_from_slice(&self.len.to_le_bytes());
        bytes[8..16].copy_from_slice(&self.synced.to_le_bytes());
        bytes[16..20].copy_from_slice(&self.checksum.to_le_bytes());
        let header_checksum = header_checksum(&bytes[..20], salt, offset);
        bytes[20..].copy_from_slice(&header_checksum);
        bytes
    }

    /// The header at the start of `bytes`, which lie at `offset` in their file.
    pub(crate) fn decode(bytes: &[u8], salt: u64, offset: u64) -> Result<Self, Malformed> {
        let mut reader = Reader(bytes);
        let is_marked = reader.field::<[u8; 4]>()? == MARK;
        let header = Self {
            len: u32::from_le_bytes(reader.field()?),
            synced: u64::from_le_bytes(reader.field()?),
            checksum: u32::from_le_bytes(reader.field()?),
        };
        let found: [u8; 4] = reader.field()?;
        let is_whole = is_marked && found == header_checksum(&bytes[..20], salt, offset);
        if is_whole { Ok(header) } else { Err(Malformed) }
    }
}
