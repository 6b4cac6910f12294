//! Records whose values are on the disk, in the manner of anti-caching.
//!
//! ```text
//! in memory only ──written to a segment──▶ stub ◀──dropped── in both places
//!                                           └──────read again──────▲
//! ```
//!
//! A *stub* has a record's key, version, expiry and place, and stands where the record stood. So
//! validation, order, expiry and blind writes need no disk. Each change of form keeps the version,
//! and no transaction can tell.
//!
//! A stub only ever points to bytes that have been synced. The log knows nothing of all this.

mod fetch;
mod hand;
mod reading;
mod residence;
mod segments;
mod spiller;
#[cfg(all(test, not(loom)))]
mod tests;
mod victim;

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, OnceLock};
use std::thread::Thread;

use event_listener::Event;
use parking_lot::Mutex;
use splinter_log::Disk;
use splinter_wire::control::SpillStats;
use splinter_wire::{ErrorKind, Failure};

pub use self::fetch::{DiskReads, Fetches, Whole};
use self::hand::Hand;
pub(crate) use self::residence::Residence;
pub use self::segments::{Segments, Usage};
pub use self::spiller::{Spiller, Surroundings};
use crate::commit::Refusal;
use crate::not_yet::NotYet;
use crate::quota::Quota;
use crate::store::Store;
use crate::sync::epoch;

/// Eviction keeps this part of the limit on memory free for writers, and at least so many bytes.
const SLACK_PART: u64 = 32;
const SLACK_BYTES_MIN: u64 = 1 << 20;

/// What all of a server's stores share to keep values on its disk.
pub struct Spill {
    /// The files.
    pub segments: Segments,
    /// The reads that wait for the disk.
    pub reads: Arc<DiskReads>,
    /// Only a snapshot can free some segments, and that has become worth its cost.
    pub wants_snapshot: AtomicBool,
    /// The thread that steps the [`Spiller`], if one does.
    pub spiller: OnceLock<Thread>,
    memory: Arc<Quota>,
    /// 0 stands for no limit on memory, and for no spilling.
    memory_bytes_max: AtomicU64,
    disk_bytes_max: AtomicU64,
    /// The most that a writer is waiting for.
    wanted_bytes: AtomicU64,
    /// The most that one has lately. Smaller writes leave that much, or they would take it again and again.
    promised_bytes: AtomicU64,
    /// Why no more can leave memory for now.
    trouble: Mutex<Option<Failure>>,
    spiller_stepped: Event,
    evicted_bytes: AtomicU64,
    compacted_bytes: AtomicU64,
}

/// A store's part in that.
#[derive(Default)]
pub struct Cold {
    /// The requests that have waited for the disk.
    pub misses: AtomicU64,
    /// The values that have been asked of it.
    pub reads: AtomicU64,
    spill: OnceLock<Arc<Spill>>,
    /// Where its next read stands in the disk's queue.
    read_rank: AtomicU64,
    hand: Mutex<Hand>,
}

impl Spill {
    /// One that is off, for the stores that count against `memory`.
    pub fn new(disk: Arc<dyn Disk>, memory: Arc<Quota>) -> Self {
        Self {
            segments: Segments::new(disk),
            reads: Arc::default(),
            wants_snapshot: AtomicBool::new(false),
            spiller: OnceLock::new(),
            memory,
            memory_bytes_max: AtomicU64::new(0),
            disk_bytes_max: AtomicU64::new(0),
            wanted_bytes: AtomicU64::new(0),
            promised_bytes: AtomicU64::new(0),
            trouble: Mutex::new(None),
            spiller_stepped: Event::new(),
            evicted_bytes: AtomicU64::new(0),
            compacted_bytes: AtomicU64::new(0),
        }
    }

    /// Sets the limits on memory and on the segments, and with them that on all the tenants' data.
    pub fn set_limits(&self, memory_bytes: u64, disk_bytes: u64) {
        self.memory_bytes_max.store(memory_bytes, Relaxed);
        self.disk_bytes_max.store(disk_bytes, Relaxed);
        self.memory.set_limit(Self::data_bytes_max(memory_bytes, disk_bytes));
    }

    /// The most that all tenants can hold under such limits, or 0 for no limit. The rest of the disk's
    /// is for what compaction has yet to free.
    pub fn data_bytes_max(memory_bytes: u64, disk_bytes: u64) -> u64 {
        if memory_bytes == 0 { 0 } else { memory_bytes + disk_bytes / 4 * 3 }
    }

    /// Whether values may leave memory.
    pub fn is_on(&self) -> bool {
        self.disk_bytes_max.load(Relaxed) > 0
    }

    /// The limit on memory, less so many times its slack.
    fn watermark(&self, slacks: u64) -> u64 {
        match self.memory_bytes_max.load(Relaxed) {
            0 => u64::MAX,
            limit => limit.saturating_sub(slacks * (limit / SLACK_PART).max(SLACK_BYTES_MIN)),
        }
    }

    /// Whether eviction should begin.
    pub fn is_short_of_memory(&self) -> bool {
        self.is_on() && self.memory.resident() > self.watermark(1)
    }

    /// Whether a value can be kept without another having to go.
    fn has_plenty(&self) -> bool {
        self.memory.resident() < self.watermark(3)
    }

    /// Passes if memory would have room for so much more once all values had left it.
    pub fn check_room(&self, bytes: i64) -> Result<(), Failure> {
        let (fixed_bytes, limit) = (self.memory.unspillable(), self.watermark(0));
        if bytes <= 0 || !self.is_on() || fixed_bytes + bytes as u64 <= limit {
            return Ok(());
        }
        let message = format!(
            "keys, short values and code take {fixed_bytes} bytes that cannot move to the disk, and \
             {bytes} more would go past the server's memory limit of {limit} (max-memory-bytes); \
             delete something, or have the limit raised"
        );
        Err(Failure::new(ErrorKind::Quota, message))
    }

    /// Passes if memory has room for so much more now. Otherwise it has room made.
    pub fn admit(&self, bytes: i64) -> Result<(), Refusal> {
        let after_bytes =
            self.memory.resident() + self.promised_bytes.load(Relaxed).max(bytes.max(0) as u64);
        if bytes <= 0 || !self.is_on() || after_bytes <= self.watermark(1) {
            return Ok(());
        }
        if after_bytes <= self.watermark(0) {
            self.wake();
            return Ok(());
        }
        self.check_room(bytes)?;
        let listener = self.spiller_stepped.listen();
        self.trouble.lock().clone().map_or(Ok(()), Err)?;
        self.wanted_bytes.fetch_max(bytes as u64, SeqCst);
        self.wake();
        Err(Refusal::NotYet(NotYet::Until(listener)))
    }

    fn wake(&self) {
        self.spiller.get().inspect(|thread| thread.unpark());
    }

    /// What it holds and has done, if it is on.
    pub fn stats(&self) -> Option<SpillStats> {
        self.is_on().then(|| SpillStats {
            memory_bytes: self.memory.resident(),
            disk_bytes: self.memory.on_disk(),
            segment_bytes: self.segments.usage().all_bytes,
            evicted_bytes: self.evicted_bytes.load(Relaxed),
            compacted_bytes: self.compacted_bytes.load(Relaxed),
            trouble: self.trouble.lock().as_ref().map(Failure::to_string),
        })
    }
}

impl Store {
    /// Lets its values leave memory, if spilling is on. Nothing may have been committed to it yet.
    pub fn spill_to(&self, spill: &Arc<Spill>) {
        if spill.is_on() && self.cold.spill.set(spill.clone()).is_ok() {
            self.tables.change(&epoch::pin()).publish(|map| map.spills = true);
        }
    }

    /// Whether they may.
    pub fn spills(&self) -> bool {
        self.spill().is_some()
    }

    #[inline]
    pub(crate) fn spill(&self) -> Option<&Spill> {
        self.cold.spill.get().map(|spill| &**spill)
    }
}
