//! Driving the [spiller](Spiller): during recovery, and beside the log writer afterwards.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use splinter_log::{Disk, Kind, Name};
use splinter_store::{Refusal, Spiller, Surroundings};

use super::Recovered;
use crate::StartError;
use crate::node::Node;
use crate::settings::{Key, Settings};

/// Once recovery has found that nothing can leave memory, it loads this much before it asks again.
const RETRY_BYTES: u64 = 1 << 20;

/// Evicts as recovery loads. Where that cannot be done the records stay in memory, so none is lost.
pub(crate) struct RecoveryEvictor {
    spiller: Spiller,
    /// The snapshot has been loaded, so it is known which segments are strays.
    pub(super) is_past_snapshot: bool,
    has_removed_strays: bool,
    retry_bytes: u64,
}

impl RecoveryEvictor {
    pub(crate) fn new(disk: &dyn Disk, recovered: &Recovered) -> Self {
        let is_snapshot =
            |name: &String| Name::parse(name).is_some_and(|it| it.kind == Kind::Snapshot);
        Self {
            spiller: Spiller::new(recovered.spill.clone(), recovered.hasher.hash(b"segments")),
            is_past_snapshot: disk.list().is_ok_and(|names| !names.iter().any(is_snapshot)),
            has_removed_strays: false,
            retry_bytes: 0,
        }
    }

    #[inline]
    pub(super) fn make_room(&mut self, recovered: &Recovered, now_ns: impl Fn() -> u64) {
        while recovered.memory.resident() >= self.retry_bytes
            && let Err(refusal) = recovered.spill.admit(1)
        {
            if self.is_past_snapshot && !std::mem::replace(&mut self.has_removed_strays, true) {
                // It is tried again once all has been read.
                drop(recovered.spill.segments.remove_strays());
            }
            let around = Surroundings {
                stores: recovered,
                now_ns: now_ns(),
                reserve: None,
                snapshot_bytes: 0,
                is_disk_full: false,
            };
            self.spiller.step(&around);
            if !matches!(refusal, Refusal::NotYet(_)) {
                self.retry_bytes = recovered.memory.resident() + RETRY_BYTES;
            }
        }
    }

    /// Gives the spiller for a server that spills. One that does not gets all its values back.
    pub(crate) fn finish(
        mut self,
        recovered: &Recovered,
        settings: &Settings,
    ) -> Result<Option<Spiller>, StartError> {
        recovered.set_limits(settings);
        if recovered.spill.is_on() {
            return Ok(Some(self.spiller));
        }
        if recovered.memory.on_disk() > 0 {
            check_fits(recovered.memory.used(), settings.get(Key::MemoryBytes) as u64)
                .map_err(StartError::Setting)?;
        }
        self.spiller.bring_all_back(recovered).map(|()| None).map_err(|name| {
            StartError::Data(format!(
                "spill-bytes cannot be 0: some values in {name} are damaged or missing. Restore a backup, \
                 or start with spilling on, and delete or overwrite the records that cannot be read"
            ))
        })
    }
}

/// Passes if tenants that hold so much can do without the disk.
pub(crate) fn check_fits(used_bytes: u64, memory_bytes_max: u64) -> Result<(), String> {
    if memory_bytes_max == 0 || used_bytes <= memory_bytes_max {
        return Ok(());
    }
    Err(format!(
        "spill-bytes cannot be 0: the tenants hold {used_bytes} bytes, partly on the disk, and \
         max-memory-bytes is {memory_bytes_max}. Keep spilling, raise that limit, or delete data first"
    ))
}

/// The spiller of a running server.
pub(crate) struct Spilling {
    pub(crate) node: Arc<Node>,
    pub(crate) spiller: Spiller,
}

impl Spilling {
    /// Returns when to step it again, even if nobody wakes it.
    pub(crate) fn step(&mut self) -> u64 {
        let (node, journal) = (&*self.node, self.node.files().expect("only a disk takes values"));
        let is_disk_full = journal.files.lock().counts.trouble.is_some();
        let (now_ns, reserve) = (node.clock.now_ns(), Some(&journal.reserve));
        let snapshot_bytes = super::room::snapshot_bytes(node);
        let around = Surroundings { stores: node, now_ns, reserve, snapshot_bytes, is_disk_full };
        let wake_ns = self.spiller.step(&around);
        if node.spill.wants_snapshot.load(SeqCst) {
            journal.writer.unpark();
        }
        wake_ns
    }
}
