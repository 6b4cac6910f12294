//! What the threads that append to the log share with those that write files.

use std::io;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64, fence};
use std::sync::{Arc, OnceLock};
use std::thread::Thread;

use crossbeam_utils::CachePadded;
use event_listener::Event;
use parking_lot::Mutex;
use splinter_log::{Disk, Extent, Kind, Reserve, is_out_of_space};
use splinter_wire::control::DiskStats;
use splinter_wire::{Failure, Version};

use super::marking::{CatalogChange, Marking};
use super::shipping::{Cuts, Shipping};
use super::tail::Tail;
use crate::settings::{Key, Settings};

/// The most disk space that is kept reserved beyond the log's end. It also bounds the buffers.
const AHEAD_BYTES_MAX: u64 = 8 << 20;

/// The most of a group's log that a server keeps in memory, unless a standby needs more.
pub(super) const TAIL_BYTES_MAX: u64 = 32 << 20;

/// How far the log is durable, and so what may be shown to clients.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Durability {
    /// Every entry up to this version, by any thread, will survive a crash and a failover.
    pub(crate) durable: Version,
    /// Every standby that is in sync has the entries up to this one.
    pub(crate) replicated: Version,
    /// No later one ever will be known to.
    pub(crate) has_failed: bool,
}

/// Wakes the thread that drives a step machine, if a thread does.
#[derive(Default)]
pub(crate) struct Unparker(OnceLock<Thread>);

impl Unparker {
    pub(crate) fn attach(&self, thread: Thread) {
        self.0.set(thread).expect("a machine has one thread");
        // With the fence in `unpark`: a thread that has work for the machine sees this, or else
        // the machine's first step sees that work.
        fence(SeqCst);
    }

    pub(crate) fn unpark(&self) {
        if self.0.get().is_none() {
            fence(SeqCst);
        }
        self.0.get().inspect(|thread| thread.unpark());
    }
}

/// The entries that one thread has appended since the last cut.
#[derive(Default)]
pub(super) struct Buffer {
    pub(super) entries: Vec<u8>,
    /// The room that they were charged.
    pub(super) charged_bytes: u64,
    /// The next entry gets a version above this.
    pub(super) last: Version,
    pub(super) is_closed: bool,
    /// It takes only what a primary sends.
    pub(super) is_following: bool,
}

/// The state of the data directory.
#[derive(Default)]
pub(crate) struct Files {
    /// The snapshot and the logs, as far as they are durable.
    pub(crate) extents: Vec<Extent>,
    /// The segments that the snapshot needs.
    pub(crate) segments: Vec<Extent>,
    /// The number of the snapshot that is wanted.
    pub(super) wanted_snapshot: Option<u64>,
    /// Writes wait for that snapshot once its log is full. They do not wait for one that failed.
    pub(super) is_pressing: bool,
    /// How much memory the tenants took when the last snapshot was begun or finished, whichever is more.
    pub(super) live_bytes_at_snapshot: u64,
    pub(super) counts: DiskStats,
}

impl Files {
    pub(super) fn bytes(&self, kind: Kind) -> u64 {
        self.extents.iter().filter(|file| file.name.kind == kind).map(|file| file.len).sum()
    }
}

/// Reserved disk space for entries that only remove something.
#[derive(Default)]
pub(super) struct Spare {
    /// Other entries are refused or wait for lack of disk space, so these may use it.
    pub(super) is_open: AtomicBool,
    pub(super) bytes: AtomicU64,
    /// The longest such entry that waits for room.
    pub(super) wanted_bytes: AtomicU64,
    /// The shortest for which there is none for now, or 0.
    pub(super) refused_bytes: AtomicU64,
}

/// What the threads that append share with those that write files.
pub(crate) struct Journal {
    /// One for each worker thread, and then the control thread's.
    pub(super) buffers: Box<[CachePadded<Mutex<Buffer>>]>,
    /// How far a reply may run ahead of the last sync; 0 if it may not.
    pub(super) window_ns: u64,
    pub(super) snapshot_log_bytes: u64,
    pub(super) ahead_bytes: u64,
    pub(super) synced: CachePadded<AtomicU64>,
    pub(super) replicated: AtomicU64,
    pub(super) is_following: AtomicBool,
    pub(super) shipping: Mutex<Shipping>,
    /// Its disk keeps what is written. Otherwise the log is only for standbys.
    pub(crate) is_kept: bool,
    /// Until then replies need not wait.
    pub(super) lenient_until_ns: AtomicU64,
    pub(super) has_failed: AtomicBool,
    /// Reserved disk space that no thread has taken.
    pub(super) room_bytes: CachePadded<AtomicU64>,
    /// Reserved disk space for a long entry, which short ones would never leave it.
    pub(super) granted_bytes: AtomicU64,
    /// The longest entry that waits for room.
    pub(super) wanted_bytes: AtomicU64,
    pub(super) spare: Spare,
    pub(super) reserve: Reserve,
    /// How much has been written of an unfinished snapshot, for which the reserve need not last.
    pub(super) snapshot_written_bytes: Mutex<u64>,
    /// A snapshot has ended since the reserve was given its size.
    pub(super) is_reserve_stale: AtomicBool,
    pub(super) marking: Mutex<Marking>,
    pub(super) catalog_change: Mutex<CatalogChange>,
    /// Why there will be no more room for now.
    pub(super) trouble: Mutex<Option<Failure>>,
    pub(super) has_entries: CachePadded<AtomicBool>,
    /// Someone waits for a sync whatever the window.
    pub(super) is_urgent: AtomicBool,
    /// It is odd from before a change to the catalog, or a primary's block, is appended until it has been applied.
    pub(crate) catalog_steps: AtomicU64,
    pub(crate) files: Mutex<Files>,
    /// The log writer has taken a step, so an entry that found no room may now get some, or be refused.
    pub(super) writer_stepped: Event,
    pub(crate) writer: Unparker,
    pub(crate) snapshotter: Unparker,
    pub(crate) marker: Unparker,
}

impl Journal {
    /// A journal that goes on from `durable`, for this many appending threads.
    pub(super) fn new(
        (settings, threads): (&Settings, usize),
        (disk, reserve): (Arc<dyn Disk>, Reserve),
        (durable, catalog): (Version, Extent),
        files: Files,
        (tail, is_kept): (Tail, bool),
    ) -> Self {
        let buffer = |_| Mutex::new(Buffer { last: durable, ..Buffer::default() }).into();
        let snapshot_log_bytes = settings.get(Key::SnapshotLogBytes) as u64;
        let tail = tail.with_limit(TAIL_BYTES_MAX.min(snapshot_log_bytes / 2));
        Self {
            buffers: (0..threads).map(buffer).collect(),
            window_ns: settings.get(Key::SyncWindowMs) as u64 * 1_000_000,
            snapshot_log_bytes,
            ahead_bytes: AHEAD_BYTES_MAX.min(snapshot_log_bytes / 4),
            synced: AtomicU64::new(durable.0).into(),
            replicated: AtomicU64::new(u64::MAX),
            is_following: AtomicBool::new(false),
            shipping: Mutex::new(Shipping { cuts: Cuts::Private, tail, copied: Version(0) }),
            is_kept,
            lenient_until_ns: AtomicU64::new(0),
            has_failed: AtomicBool::new(false),
            room_bytes: CachePadded::default(),
            granted_bytes: AtomicU64::new(0),
            wanted_bytes: AtomicU64::new(0),
            spare: Spare::default(),
            reserve,
            snapshot_written_bytes: Mutex::new(0),
            is_reserve_stale: AtomicBool::new(true),
            marking: Mutex::new(Marking::new(disk, catalog)),
            catalog_change: Mutex::default(),
            trouble: Mutex::new(None),
            has_entries: CachePadded::default(),
            is_urgent: AtomicBool::new(false),
            catalog_steps: AtomicU64::new(0),
            files: Mutex::new(files),
            writer_stepped: Event::new(),
            writer: Unparker::default(),
            snapshotter: Unparker::default(),
            marker: Unparker::default(),
        }
    }

    #[inline]
    pub(crate) fn durability(&self) -> Durability {
        // In this order, so that nothing durable is taken for lost.
        let has_failed = self.has_failed.load(SeqCst);
        // And in this order, so that a standby which has just been added is not passed over.
        let (synced, replicated) = (self.synced(), Version(self.replicated.load(SeqCst)));
        Durability { durable: synced.min(replicated), replicated, has_failed }
    }

    /// Every entry up to this version is on this server's disk.
    #[inline]
    pub(crate) fn synced(&self) -> Version {
        Version(self.synced.load(SeqCst))
    }

    /// The highest version that has been given.
    pub(crate) fn highest(&self) -> Version {
        self.buffers.iter().map(|buffer| buffer.lock().last).max().unwrap_or_default()
    }

    /// Has everything that was appended written in due course.
    #[inline]
    pub(crate) fn submit(&self) {
        if !self.has_entries.swap(true, SeqCst) {
            self.writer.unpark();
        }
    }

    /// Has everything that was appended synced now, even where replies need not wait.
    pub(crate) fn hurry(&self) {
        self.is_urgent.store(true, SeqCst);
        self.writer.unpark();
    }

    pub(crate) fn has_failed(&self) -> bool {
        self.has_failed.load(SeqCst)
    }

    pub(crate) fn refuses_writes(&self) -> bool {
        self.trouble.lock().is_some()
    }

    /// Whether replies may run ahead of the log.
    pub(crate) fn is_loose(&self) -> bool {
        self.window_ns > 0
    }

    pub(crate) fn stats(&self) -> DiskStats {
        let trouble = self.trouble.lock().as_ref().map(Failure::to_string);
        let files = self.files.lock();
        DiskStats {
            snapshot_bytes: files.bytes(Kind::Snapshot),
            log_bytes: files.bytes(Kind::Log),
            is_snapshotting: files.wanted_snapshot.is_some(),
            trouble: trouble.or_else(|| files.counts.trouble.clone()),
            ..files.counts.clone()
        }
    }
}

/// For what the log can do without.
pub(super) fn unless_out_of_space(outcome: io::Result<()>) -> io::Result<()> {
    outcome.or_else(|error| if is_out_of_space(&error) { Ok(()) } else { Err(error) })
}
