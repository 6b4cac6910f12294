//! Splinter's files: logs, snapshots, segments, backups and exports.
//!
//! ```text
//! data directory = the newest snapshot and its segments, the logs from its number on, and how long they are
//! file           = header  block…
//! block          = checksums  entry…
//! ```
//!
//! `docs/files.md` gives the formats. This crate is internal to Splinter, and its API may change
//! in any release.

pub mod backup;
mod block;
#[cfg(target_os = "linux")]
mod directory;
mod disk;
pub mod entry;
mod error;
pub mod export;
mod file;
mod layout;
pub mod mark;
pub mod memory;
#[cfg(target_os = "linux")]
mod overlapped;
#[cfg(not(target_os = "linux"))]
mod read_only;
#[cfg(target_os = "linux")]
mod removal;
pub mod repair;
mod replay;
mod reserve;
pub mod segment;
#[cfg(target_os = "linux")]
mod uncached;
mod void;

pub use block::BLOCK_HEADER_BYTES;
#[cfg(target_os = "linux")]
pub use directory::Directory;
pub use disk::{Disk, DiskFile};
pub use entry::Entry;
pub use error::Error;
pub use file::Writer;
pub use layout::{Extent, FORMAT, Kind, Name};
#[cfg(target_os = "linux")]
pub use overlapped::Overlapped;
pub use replay::{Contents, TornTail, replay, replay_with_fields};
pub use reserve::{Reserve, is_out_of_space};
pub use void::Void;
