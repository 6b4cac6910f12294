//! When a store is next to be swept, and how far its sweep has come. `expiry.rs` does the sweeping.

use splinter_txn::NEVER;

use crate::sync::Mutex;
use crate::sync::atomic::Ordering::SeqCst;
use crate::sync::atomic::{AtomicBool, AtomicU64};
use crate::table::Counts;
use crate::walk::Walk;

pub(crate) struct Sweeps {
    /// A sweep would find nothing to do before this, once the one in progress is over.
    pub(crate) due_ms: AtomicU64,
    /// A writer may begin a sweep and leave the rest of it to the sweeper.
    pub(crate) is_under_way: AtomicBool,
    pub(crate) has_sweeper: AtomicBool,
    pub(crate) expiring_writes: AtomicU64,
    pub(crate) progress: Mutex<Progress>,
}

#[derive(Default)]
pub(crate) struct Progress {
    pub(crate) walk: Option<Walk>,
    /// The looks of this sweep that have freed nothing.
    pub(crate) wasted_looks: u64,
    /// The expiring writes that sweeps have made up for.
    pub(crate) paid_writes: u64,
    /// The rest after the last sweep. It has a start, because the time of day can go back.
    pub(crate) rest_ms: std::ops::Range<u64>,
}

impl Sweeps {
    pub(crate) fn new() -> Self {
        Self {
            due_ms: AtomicU64::new(NEVER),
            is_under_way: AtomicBool::new(false),
            has_sweeper: AtomicBool::new(false),
            expiring_writes: AtomicU64::new(0),
            progress: Mutex::default(),
        }
    }

    /// Notes the expiry of a record that is already in its segment.
    pub(crate) fn note_expiry(&self, segment: &Counts, expiry_ms: u64) {
        segment.expiry_ms.fetch_min(expiry_ms, SeqCst);
        self.note_due(expiry_ms);
    }

    /// Notes that a sweep at this time would have something to do.
    #[inline]
    pub(crate) fn note_due(&self, due_ms: u64) {
        if due_ms < self.due_ms.load(SeqCst) {
            self.due_ms.fetch_min(due_ms, SeqCst);
        }
    }
}
