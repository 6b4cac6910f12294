//! Splinter's files: logs, snapshots and backups.
//!
//! ```text
//! data directory = the newest snapshot, the logs from its number on, and how long they are
//! file           = header  block…
//! block          = checksums  entry…
//! ```
//!
//! `docs/files.md` gives the formats. This crate is internal to Splinter, and its API may change
//! in any release.

pub mod backup;
mod block;
mod disk;
pub mod entry;
mod error;
mod file;
pub mod mark;
pub mod memory;
mod removal;
pub mod repair;
mod replay;
mod reserve;

pub use disk::{Directory, Disk, DiskFile};
pub use entry::Entry;
pub use error::Error;
pub use file::{FORMAT, Kind, Name, Writer};
pub use replay::{Contents, Extent, TornTail, replay};
pub use reserve::{Reserve, is_out_of_space};

/// What a block takes beside its entries.
pub const BLOCK_HEADER_BYTES: usize = block::HEADER_BYTES;
