//! What one thread brings to any store: the time, its end of the log, and its garbage.

use std::sync::Arc;

use event_listener::EventListener;
use splinter_log::entry::{Body, TenantId};
use splinter_txn::Record;
use splinter_wire::{Failure, Version};

use crate::store::Store;
use crate::sync::epoch;

/// One thread's end of the log.
pub trait CommitLog {
    /// Takes an entry and gives it a version above `seen`, if `is_open` holds at that instant.
    fn append_if(
        &mut self,
        seen: Version,
        body: &impl Body,
        is_open: impl FnOnce() -> bool,
    ) -> Result<Version, Unlogged>;
}

/// Why an entry was not taken.
#[derive(Debug)]
pub enum Unlogged {
    /// The log is making room. It is worth asking again after this event.
    NotYet(EventListener),
    /// The log takes no entries.
    Failed(Failure),
    /// `is_open` did not hold.
    Fenced,
}

/// Every store of a server, for whoever makes room in its memory.
pub trait Stores: Send + Sync {
    /// Shows each to `visit`.
    fn each(&self, visit: &mut dyn FnMut(&Store));

    /// Shows it that of one tenant, if there is one.
    fn with(&self, tenant: TenantId, visit: &mut dyn FnMut(&Store));
}

/// What one thread needs to use any store.
pub struct Context<L> {
    /// The time by which records expire, in milliseconds since the Unix epoch.
    pub now_ms: u64,
    /// Where its commits are logged.
    pub log: L,
    /// The stores that it may sweep when the server's memory is full.
    pub neighbours: Option<Arc<dyn Stores>>,
    /// Records that have left their tables, and that other threads may still be reading.
    pub(crate) retired: Vec<Record>,
    /// It has left parts of tables to be freed in the same way.
    pub(crate) has_deferred: bool,
    /// Each batch of them that has not been freed holds a count of this.
    unfreed: Arc<()>,
}

impl<L> Context<L> {
    /// A context at time 0, with no neighbours.
    pub fn new(log: L) -> Self {
        let (neighbours, retired, unfreed) = Default::default();
        Self { now_ms: 0, log, neighbours, retired, has_deferred: false, unfreed }
    }

    /// Has the retired records freed once no thread can see them.
    pub fn reclaim(&mut self) {
        if std::mem::take(&mut self.has_deferred) || !self.retired.is_empty() {
            let (guard, batch) =
                (epoch::pin(), (std::mem::take(&mut self.retired), self.unfreed.clone()));
            guard.defer(move || drop(batch));
            guard.flush();
        }
    }

    /// Epochs advance only when someone asks, so an idle thread must until this is false.
    pub fn has_garbage(&self) -> bool {
        Arc::strong_count(&self.unfreed) > 1
    }

    /// Asks for the epochs that would free what it has retired.
    pub fn collect_garbage(&self) {
        /// Retired records are freed two epochs later.
        const EPOCHS_TO_RECLAIM: usize = 3;

        if self.has_garbage() {
            (0..EPOCHS_TO_RECLAIM).for_each(|_| epoch::pin().flush());
        }
    }
}

impl<L> Drop for Context<L> {
    fn drop(&mut self) {
        self.reclaim();
    }
}
