//! Backups that the operator is reading, a piece with each command.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use rand::Rng;
use splinter_log::Disk;
use splinter_log::backup::Outgoing;
use splinter_wire::control::Answer;
use splinter_wire::{ErrorKind, Failure};

use super::step::Step;
use crate::node::Node;
use crate::tenant::Tenant;

/// A piece fits in a frame under any limits, and does not hold the worker up that sends it.
const PIECE_BYTES: u64 = 512 << 10;

/// An open backup keeps disk space from being freed, so there are few and they do not last.
const BACKUPS_MAX: usize = 4;
const IDLE_NS: u64 = 60_000_000_000;

pub(super) struct Backups {
    disk: Option<Arc<dyn Disk>>,
    /// By id, each with the time at which it is given up.
    open: BTreeMap<u64, (Outgoing, u64)>,
    /// The snapshot of the last backup that had segments.
    last_snapshot: Option<splinter_log::Name>,
}

fn unreadable(error: std::io::Error) -> Failure {
    Failure::new(ErrorKind::Storage, format!("the server cannot read its files: {error}"))
}

impl Backups {
    pub(super) fn new(disk: Option<Arc<dyn Disk>>) -> Self {
        Self { disk, open: BTreeMap::new(), last_snapshot: None }
    }

    pub(super) fn read(
        &mut self,
        node: &Node,
        id: Option<u64>,
        offset: u64,
    ) -> Result<Step, Failure> {
        let id = id.map_or_else(|| self.begin(node), Ok)?;
        let Some((backup, until_ns)) = self.open.get_mut(&id) else {
            let message = "the server no longer has that backup open; begin another";
            return Err(Failure::new(ErrorKind::NotFound, message));
        };
        *until_ns = node.clock.now_ns() + IDLE_NS;
        let (piece, bytes) = (backup.read(offset, PIECE_BYTES).map_err(unreadable)?, backup.size());
        if piece.is_empty() {
            self.open.remove(&id);
        }
        Ok(Step::Answer(Answer::Backup { id, bytes }, piece))
    }

    fn begin(&mut self, node: &Node) -> Result<u64, Failure> {
        let Some((disk, journal)) = self.disk.as_ref().zip(node.files()) else {
            let message = "the server keeps its data in memory only, and a backup is made from the \
                           log; start it with a data directory";
            return Err(Failure::new(ErrorKind::Unsupported, message));
        };
        let is_partial =
            |tenant: &&Arc<Tenant>| tenant.ownership().is_some_and(|it| it.is_partial());
        if let Some(tenant) = node.registry.read().tenants().find(is_partial) {
            let message =
                format!("the tenant {:?} is still moving here; try again afterwards", tenant.name);
            return Err(Failure::new(ErrorKind::Overloaded, message));
        }
        if self.open.len() == BACKUPS_MAX {
            let message = format!("{BACKUPS_MAX} backups are being taken; try again in a minute");
            return Err(Failure::new(ErrorKind::Overloaded, message));
        }
        if node.is_following()
            && node.cluster.as_ref().is_some_and(|it| !it.is_current(node.clock.now_ns()))
        {
            let message = "this server is not in sync with a primary, so its data may be old; back up \
                           another, or promote this one";
            return Err(Failure::new(ErrorKind::Overloaded, message));
        }
        let was_whole = journal.is_whole();
        // Under the lock, so that compaction removes none of them first.
        let files = journal.files.lock();
        let backup = Outgoing::open(&**disk, &[&*files.extents, &files.segments].concat());
        let snapshot = (!files.segments.is_empty()).then_some(files.extents[0].name);
        drop(files);
        // The snapshot may point to damaged values that have since been replaced, and the next will not. Only
        // the client finds that out, so it shows here as a second backup of one snapshot.
        if snapshot.is_some() && std::mem::replace(&mut self.last_snapshot, snapshot) == snapshot {
            node.spill.wants_snapshot.store(true, SeqCst);
            journal.writer.unpark();
        }
        let backup = backup.map_err(unreadable)?;
        if !was_whole || !journal.is_whole() {
            let message = "this server is still copying its group; try again afterwards";
            return Err(Failure::new(ErrorKind::Overloaded, message));
        }
        let id = node.random.lock().next_u64() >> 11;
        self.open.insert(id, (backup, 0));
        Ok(id)
    }

    /// Gives up those that nobody reads, and returns when the next is due.
    pub(super) fn expire(&mut self, now_ns: u64) -> Option<u64> {
        self.open.retain(|_, (_, until_ns)| now_ns < *until_ns);
        self.open.values().map(|(_, until_ns)| *until_ns).min()
    }
}
