//! The snapshotter: the step machine that writes a snapshot, and removes what that supersedes.
//!
//! Nothing stops for a snapshot, so it shows no one instant. It shows at least all that the older
//! logs hold, and counts only once its own log covers the rest.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use crossbeam_channel::Receiver;
use rand::Rng;
use splinter_log::entry::{self, Body, Commit, End, Promise, Row, Write};
use splinter_log::{BLOCK_HEADER_BYTES, Disk, Extent, Name, Writer};
use splinter_wire::{Items, Version};

use super::{Journal, Scan};
use crate::catalog::{Attachment, Change, Changes};
use crate::mail::Mail;
use crate::node::Node;
use crate::revisions::Revisions;
use crate::tenant::Tenant;

/// How many blocks may wait for the disk.
const BLOCKS_MAX: usize = 16;

/// A sync of the log can wait for other files' unsynced data, so there is never much of that.
const UNSYNCED_BYTES_MAX: u64 = 4 << 20;

const RETRY_NS: u64 = 10_000_000_000;
const RECHECK_NS: u64 = 1_000_000;

enum SnapshotStage {
    Idle,
    /// A change that an older log may hold is about to be applied to the catalog.
    AwaitingCatalog(u64),
    Scanning(Writer, (Receiver<Option<Vec<u8>>>, Arc<()>)),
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

/// Gathers entries into blocks of a moderate size.
struct Blocks<'a>(&'a mut Writer, Vec<u8>, &'a Journal);

impl<'a> Blocks<'a> {
    fn of(file: &'a mut Writer, journal: &'a Journal) -> Self {
        Self(file, vec![0; BLOCK_HEADER_BYTES], journal)
    }

    fn put(&mut self, version: Version, body: &impl Body) -> io::Result<()> {
        entry::put(version, body, &mut self.1);
        if self.1.len() < 1 << 20 { Ok(()) } else { self.flush() }
    }

    fn flush(&mut self) -> io::Result<()> {
        append(self.2, self.0, &mut self.1)?;
        self.1.truncate(BLOCK_HEADER_BYTES);
        Ok(())
    }
}

/// The snapshot takes the room that the reserve has held for it, a block at a time.
fn append(journal: &Journal, file: &mut Writer, block: &mut [u8]) -> io::Result<()> {
    let bytes = block.len() as u64;
    journal.reserve.release(bytes);
    journal.snapshot_written_bytes.store(file.end() + bytes, SeqCst);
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
            SnapshotStage::Scanning(mut file, blocks) => match blocks.0.try_recv() {
                Ok(Some(mut block)) => {
                    append(&self.journal, &mut file, &mut block)?;
                    (SnapshotStage::Scanning(file, blocks), Some(now_ns))
                }
                Ok(None) => {
                    let highest = self.journal.highest();
                    self.journal.hurry();
                    (SnapshotStage::AwaitingLog(file, highest), Some(now_ns))
                }
                Err(_) => (SnapshotStage::Scanning(file, blocks), None),
            },
            SnapshotStage::AwaitingLog(file, version)
                if self.journal.durability().durable < version =>
            {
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
        let mut blocks = Blocks::of(&mut file, &self.journal);
        blocks.put(Version(0), &Promise { is_loose: self.journal.is_loose() })?;
        blocks.put(Version(0), &catalog_of_server(&self.node).entry())?;
        let tenants: Vec<_> = self.node.registry.read().tenants().cloned().collect();
        for tenant in &tenants {
            // First, or the tenant might be written as arriving with none of its deleted keys.
            let deleted = tenant.store.arrival.deleted();
            for changes in catalog_of_tenant(&self.node, tenant) {
                blocks.put(Version(0), &changes.entry())?;
            }
            for place in deleted {
                let (table, key) = place.parts();
                let delete = Write { table, row: Row { key, value: None, expiry_ms: None } };
                let writes = Items(std::iter::once(delete));
                blocks.put(Version(0), &Commit { tenant: tenant.id(), receipt: None, writes })?;
            }
            for ledger in tenant.ledgers.all() {
                ledger.describe(&mut blocks.1);
                if blocks.1.len() >= 1 << 20 {
                    blocks.flush()?;
                }
            }
        }
        blocks.flush()?;
        let (sender, receiver) = crossbeam_channel::bounded(BLOCKS_MAX);
        let wanted = Arc::new(());
        let scan = Scan::new(self.journal.clone(), tenants, (sender, Arc::downgrade(&wanted)));
        self.node.workers()[0].mailbox.send(Mail::Scan(Box::new(scan)));
        Ok(SnapshotStage::Scanning(file, (receiver, wanted)))
    }

    fn finish(&self, mut file: Writer, version: Version) -> io::Result<()> {
        let log_len = self.journal.files.lock().extents.last().expect("there is a log").len;
        let mut blocks = Blocks::of(&mut file, &self.journal);
        entry::put(version, &End { log_len }, &mut blocks.1);
        blocks.flush()?;
        file.publish(&*self.disk)?;
        let (name, mut files) = (file.name(), self.journal.files.lock());
        let old: Vec<_> =
            files.extents.extract_if(.., |old| old.name.number < name.number).collect();
        files.extents.insert(0, Extent { name, len: file.end() });
        drop(files);
        for Extent { name, .. } in old {
            if let Err(error) = self.disk.remove(&name.to_string()) {
                tracing::warn!("cannot remove {}: {error}", self.disk.path(&name.to_string()));
            }
        }
        let mut files = self.journal.files.lock();
        (files.wanted_snapshot, files.is_pressing) = (None, false);
        files.live_bytes_at_snapshot = files.live_bytes_at_snapshot.max(self.node.memory.used());
        files.counts.snapshots += 1;
        self.restore_reserve();
        tracing::debug!(bytes = file.end(), "wrote {name}");
        Ok(())
    }

    /// Drops the snapshot that is being written, if there is one.
    pub(crate) fn give_up(&mut self) {
        self.stage = SnapshotStage::Idle;
        let mut files = self.journal.files.lock();
        files.is_pressing = false;
        let unfinished = files.wanted_snapshot.map(|number| Name::snapshot(number).unfinished());
        drop(files);
        // It may never have been made, and recovery removes one that stays.
        drop(unfinished.map(|name| self.disk.remove(&name)));
        self.restore_reserve();
    }

    /// Has the log writer hold room back for the next snapshot.
    fn restore_reserve(&self) {
        self.journal.snapshot_written_bytes.store(0, SeqCst);
        self.journal.is_reserve_stale.store(true, SeqCst);
        self.journal.writer.unpark();
    }
}

/// The changes that make the stored settings, and the server's place in a cluster.
fn catalog_of_server(node: &Node) -> Changes {
    let change = |(key, value): (&str, f64)| Change::Setting {
        key: key.into(),
        value: Some(value.to_string()),
    };
    let mut changes: Vec<_> = node.settings.lock().stored().map(change).collect();
    changes.extend(node.cluster.as_ref().and_then(|it| it.membership()).map(Change::Membership));
    Changes::new(&changes, Attachment::None)
}

/// The changes that make a tenant, its tokens, the kinds of its tables and its extensions.
fn catalog_of_tenant(node: &Node, tenant: &Tenant) -> impl Iterator<Item = Changes> + use<> {
    let mut own = vec![Change::Tenant(tenant.head())];
    own.extend(node.registry.read().tokens(tenant).cloned().map(Change::Token));
    let id = tenant.id().0;
    let ids = node.registry.read().revoked.of(id);
    own.extend((!ids.is_empty()).then_some(Change::Revoked { tenant: id, ids }));
    own.extend(Change::ordering(tenant.id(), tenant.store.ordered_tables()));
    let install = move |(name, revisions): (String, Revisions)| {
        revisions.into_steps().map(move |(revision, artifact)| {
            Changes::new(
                &[Change::Extension { tenant: id, name: name.clone(), revision }],
                artifact,
            )
        })
    };
    std::iter::once(Changes::new(&own, Attachment::None))
        .chain(tenant.all_revisions().into_iter().flat_map(install))
}
