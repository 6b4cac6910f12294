//! One tenant's tables, which all workers read and write at once.
//!
//! A [`Store`] changes only through its [commit](Store::commit). A lookup or a commit never waits
//! for more than a latch: if it cannot be answered now, it fails with a [`NotYet`], which says what
//! to wait for.
//!
//! Records are reclaimed by epochs. A worker pins one for a step, and a call that outlasts the
//! step takes a count on each record that it has read, so it holds back nothing else.
//!
//! This crate is internal to Splinter, and its API may change in any release.

mod arrival;
mod bucket;
mod buckets;
mod cold;
mod commit;
mod compaction;
mod context;
mod departure;
mod dropping;
mod expiry;
mod image;
#[cfg(all(test, not(loom)))]
mod image_tests;
mod index;
#[cfg(all(test, loom))]
mod interleavings;
mod load;
#[cfg(loom)]
#[allow(dead_code, unreachable_pub, reason = "the checks use the rest")]
mod model;
mod not_yet;
#[cfg(all(test, not(loom)))]
mod ordered_tests;
mod pulled;
mod quota;
mod range;
mod read;
mod reservations;
mod scan;
mod store;
mod sweeps;
mod sync;
mod table;
mod tables;
#[cfg(test)]
mod test_log;
#[cfg(all(test, not(loom)))]
mod tests;
mod tree;
mod walk;
mod watches;

pub use arrival::{ArrivingKeys, TableKey};
pub use bucket::Found;
pub use cold::{Cold, DiskReads, Fetches, Segments, Spill, Spiller, Surroundings, Usage, Whole};
pub use commit::{Committed, PendingReceipt, Refusal, highest_read};
pub use context::{CommitLog, Context, Stores, Unlogged};
pub use image::{Image, ImageRecord, ImageTable};
pub use not_yet::NotYet;
pub use quota::Quota;
pub use range::{PAGE_BYTES, RangeRead, Selected};
pub use read::{LastTable, Prefetched, Probe};
pub use reservations::{Intent, Ticket, Turn};
pub use scan::Page;
pub use store::Store;
pub use table::Table;
pub use tables::check_table_name;
pub use walk::{Walk, stored};
pub use watches::{ReadSet, Watch};
