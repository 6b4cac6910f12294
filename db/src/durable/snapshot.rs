//! The snapshotter: the step machine that writes a snapshot, and removes what that supersedes.
//!
//! Nothing stops for a snapshot, so it shows no one instant. It shows at least all that the older
//! logs hold, and counts only once its own log covers the rest.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use rand::Rng;
use splinter_log::entry::{self, End, Promise};
use splinter_log::{BLOCK_HEADER_BYTES, Disk, Extent, Name, Writer};
use splinter_wire::Version;

use super::{Journal, Purpose, Scan, Scanned, describe};
use crate::node::Node;

/// A sync of the log can wait for other files' unsynced data, so there is never much of that.
const UNSYNCED_BYTES_MAX: u64 = 4 << 20;

const RETRY_NS: u64 = 10_000_000_000;
const RECHECK_NS: u64 = 1_000_000;

enum SnapshotStage {
    Idle,
    /// A change that an older log may hold is about to be applied to the catalog.
    AwaitingCatalog(u64),
    Scanning(Writer, Scanned),
    /// The log must reach this version.
    AwaitingLog(Writer, Version),
}

pub(crate) struct Snapshotter {
    node: Arc<Node>,
    journal: Arc<Journal>,
    disk: Arc<dyn Disk>,
    stage: SnapshotStage,
    retry_ns: u64,
}

/// The snapshot takes the room that the reserve has held for it, a block at a time.
fn append(journal: &Journal, file: &mut Writer, block: &mut [u8]) -> io::Result<()> {
    let bytes = block.len() as u64;
    *journal.snapshot_written_bytes.lock() = file.end() + bytes;
    journal.reserve.release(bytes);
    journal.reserve.spend(bytes, || file.append(block))?;
    if file.end() - file.synced() < UNSYNCED_BYTES_MAX { Ok(()) } else { file.sync() }
}

impl Snapshotter {
    pub(crate) fn new(node: Arc<Node>, disk: Arc<dyn Disk>) -> Self {
        let journal = node.journal.clone().expect("a server with a disk has a journal");
        Self { node, journal, disk, stage: SnapshotStage::Idle, retry_ns: 0 }
    }

    /// Writes about one block. Returns when to step it again, even if nobody wakes it.
    pub(crate) fn step(&mut self) -> Option<u64> {
        let name = Name::snapshot(self.journal.files.lock().wanted_snapshot?);
        if self.journal.durability().has_failed {
            self.give_up();
            return None;
        }
        let now_ns = self.node.clock.now_ns();
        self.advance(name, now_ns).unwrap_or_else(|error| {
            tracing::warn!("cannot write {}: {error}", self.disk.path(&name.to_string()));
            self.give_up();
            self.retry_ns = now_ns + RETRY_NS;
            Some(self.retry_ns)
        })
    }

    fn advance(&mut self, name: Name, now_ns: u64) -> io::Result<Option<u64>> {
        let catalog_steps = self.journal.catalog_steps.load(SeqCst);
        let wake_ns;
        (self.stage, wake_ns) = match std::mem::replace(&mut self.stage, SnapshotStage::Idle) {
            SnapshotStage::Idle if now_ns < self.retry_ns => {
                (SnapshotStage::Idle, Some(self.retry_ns))
            }
            SnapshotStage::Idle => (SnapshotStage::AwaitingCatalog(catalog_steps), Some(now_ns)),
            SnapshotStage::AwaitingCatalog(steps) if steps == catalog_steps && steps % 2 == 1 => {
                (SnapshotStage::AwaitingCatalog(steps), Some(now_ns + RECHECK_NS))
            }
            SnapshotStage::AwaitingCatalog(_) => (self.begin(name)?, None),
            SnapshotStage::Scanning(mut file, blocks) => {
                match blocks.next().transpose().map_err(io::Error::other)? {
                    Some(Some((_, mut block))) => {
                        append(&self.journal, &mut file, &mut block)?;
                        (SnapshotStage::Scanning(file, blocks), Some(now_ns))
                    }
                    Some(None) => {
                        let highest = self.journal.highest();
                        self.journal.hurry();
                        (SnapshotStage::AwaitingLog(file, highest), Some(now_ns))
                    }
                    None => (SnapshotStage::Scanning(file, blocks), None),
                }
            }
            SnapshotStage::AwaitingLog(file, version) if self.journal.synced() < version => {
                (SnapshotStage::AwaitingLog(file, version), None)
            }
            SnapshotStage::AwaitingLog(file, version) => {
                self.finish(file, version)?;
                (SnapshotStage::Idle, None)
            }
        };
        Ok(wake_ns)
    }

    /// Writes the catalog and the sessions, and has a worker scan the records.
    fn begin(&self, name: Name) -> io::Result<SnapshotStage> {
        let salt = self.node.random.lock().next_u64();
        let mut file =
            self.journal.reserve.spend(0, || Writer::create(&*self.disk, name, salt, 0))?;
        let mut block = vec![0; BLOCK_HEADER_BYTES];
        entry::put(Version(0), &Promise { is_loose: self.journal.is_loose() }, &mut block);
        if let Some(reign) = self.node.cluster.as_ref().map(|cluster| cluster.reign()) {
            entry::put(Version(0), &reign.changes().entry(), &mut block);
        }
        let mut flush = |block: &mut Vec<u8>| {
            append(&self.journal, &mut file, block).map(|()| block.truncate(BLOCK_HEADER_BYTES))
        };
        let tenants = describe(&self.node, &mut block, &mut flush)?;
        flush(&mut block)?;
        let wake = |node: &Node| node.journal.iter().for_each(|it| it.snapshotter.unpark());
        self.node.spill.segments.begin_snapshot();
        Ok(SnapshotStage::Scanning(file, Scan::begin(&self.node, tenants, Purpose::Snapshot, wake)))
    }

    fn finish(&self, mut file: Writer, version: Version) -> io::Result<()> {
        let log_len = self.journal.files.lock().extents.last().expect("there is a log").len;
        let mut block = vec![0; BLOCK_HEADER_BYTES];
        entry::put(version, &End { log_len }, &mut block);
        append(&self.journal, &mut file, &mut block)?;
        file.publish(&*self.disk)?;
        let (name, mut files) = (file.name(), self.journal.files.lock());
        let old: Vec<_> =
            files.extents.extract_if(.., |old| old.name.number < name.number).collect();
        files.extents.insert(0, Extent { name, len: file.end() });
        let segments = &self.node.spill.segments;
        segments.end_snapshot(true);
        files.segments = segments.extents();
        drop(files);
        self.keep_freed_room();
        for Extent { name, .. } in old {
            if let Err(error) = self.disk.remove(&name.to_string()) {
                tracing::warn!("cannot remove {}: {error}", self.disk.path(&name.to_string()));
            }
        }
        segments.remove_dead();
        // Whoever still needs one asks again.
        self.node.spill.wants_snapshot.store(false, SeqCst);
        let mut files = self.journal.files.lock();
        (files.wanted_snapshot, files.is_pressing) = (None, false);
        files.live_bytes_at_snapshot =
            files.live_bytes_at_snapshot.max(self.node.memory.resident());
        files.counts.snapshots += 1;
        self.restore_reserve();
        tracing::debug!(bytes = file.end(), "wrote {name}");
        Ok(())
    }

    /// Drops the snapshot that is being written, if there is one.
    pub(crate) fn give_up(&mut self) {
        self.stage = SnapshotStage::Idle;
        self.node.spill.segments.end_snapshot(false);
        let mut files = self.journal.files.lock();
        files.is_pressing = false;
        let unfinished = files.wanted_snapshot.map(|number| Name::snapshot(number).unfinished());
        drop(files);
        self.keep_freed_room();
        // It may never have been made, and recovery removes one that stays.
        drop(unfinished.map(|name| self.disk.remove(&name)));
        self.restore_reserve();
    }

    /// Keeps writes from getting the room of the files that are about to be removed.
    fn keep_freed_room(&self) {
        *self.journal.snapshot_written_bytes.lock() = 0;
    }

    /// Has the log writer hold room back for the next snapshot.
    fn restore_reserve(&self) {
        self.journal.is_reserve_stale.store(true, SeqCst);
        self.journal.writer.unpark();
    }
}
