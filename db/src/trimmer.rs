//! Giving memory that the tenants no longer use back to the system.
//!
//! A page of records is freed only when it is empty, so after many deletes the trimmer moves the
//! records off the emptiest pages. It is no step machine, because the pages belong to the whole
//! process, and what it does must not change how a simulation runs.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use splinter_txn::{RecordRef, memory, thread_cpu_ns};

use crate::durable::Context;
use crate::durable::Log;
use crate::mail::Mail;
use crate::node::Node;
use splinter_store::Stores;

/// How often it looks at the pages. No worker can fill much more than 50 MiB in this time.
const PERIOD: Duration = Duration::from_millis(50);

/// The allocator gives memory back by itself only while it is in use. So it is told to after each
/// span of this length in which all workers together were busy for less than a tenth of it.
const QUIET_SPAN: Duration = Duration::from_secs(1);

/// Long calls may hold the records that keep pages in use. After a compaction that found nothing
/// to move, the next waits for this many times that one's CPU time.
const REST_FACTOR: u32 = 10;

pub(crate) struct Trimmer {
    node: Arc<Node>,
    /// Has the process's allocator give back what it keeps for the calling thread.
    trim_allocator: fn(),
    context: Context,
}

impl Trimmer {
    pub(crate) fn new(node: Arc<Node>, trim_allocator: fn()) -> Self {
        Self { node, trim_allocator, context: Context::new(Log::default()) }
    }

    pub(crate) fn run(mut self, is_stopping: &AtomicBool) {
        let (mut span, mut rest_until) = ((Instant::now(), self.busy()), Instant::now());
        // A server that spills stays at its limit, so what it wastes comes on top of that.
        let waste_part = if self.node.spill.is_on() { 16 } else { 4 };
        while !is_stopping.load(Relaxed) {
            // Epochs advance only when someone asks, and on an idle server nobody else may.
            crossbeam_epoch::pin().flush();
            self.context.collect_garbage();
            if Instant::now() >= rest_until && memory::is_fragmented(waste_part) {
                let began_ns = thread_cpu_ns();
                self.on_every_thread(memory::release_spares);
                if !self.compact(is_stopping) {
                    let cost = Duration::from_nanos(thread_cpu_ns() - began_ns);
                    rest_until = Instant::now() + REST_FACTOR * cost;
                }
            }
            if span.0.elapsed() >= QUIET_SPAN {
                if self.busy() - span.1 < QUIET_SPAN / 10 {
                    self.on_every_thread(memory::release_spares);
                    self.on_every_thread(self.trim_allocator);
                }
                span = (Instant::now(), self.busy());
            }
            thread::park_timeout(PERIOD);
        }
    }

    fn busy(&self) -> Duration {
        Duration::from_nanos(self.node.busy_ns())
    }

    fn on_every_thread(&self, trim: fn()) {
        self.node.threads.iter().for_each(|thread| thread.mailbox.send(Mail::Trim(trim)));
        trim();
    }

    /// Passes over all records, and tells whether it moved any.
    fn compact(&mut self, is_stopping: &AtomicBool) -> bool {
        let (context, has_moved) = (&mut self.context, Cell::new(false));
        let copy = |record: RecordRef<'_>| record.relocate().inspect(|_| has_moved.set(true));
        self.node.each(&mut |store| {
            let mut walk = store.walk(&crossbeam_epoch::pin());
            while !is_stopping.load(Relaxed)
                && store.relocate(&mut walk, copy, context, &crossbeam_epoch::pin())
            {
                context.reclaim();
            }
        });
        context.collect_garbage();
        has_moved.get()
    }
}
