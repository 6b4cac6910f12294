//! The log writer's care for disk space, which keeps a full disk from being full for good.
//!
//! Only a snapshot frees space, and it needs as much as the data takes before it frees any. So that
//! much is held back in the reserve, and a write gets room in the log only if the reserve can grow
//! by as much. Entries that only remove something have spare room in the log, which is refilled
//! from the reserve if need be.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use splinter_log::{BLOCK_HEADER_BYTES, Kind, Writer};
use splinter_wire::{ErrorKind, Failure};

use super::Journal;
use super::need::{Need, margin_bytes};
use crate::node::Node;

/// How long writes are refused after the disk had no room, before it is asked again.
pub(super) const FULL_NS: u64 = 100_000_000;

/// How often a disk that was full is asked again while nobody writes.
const SHORT_NS: u64 = 1_000_000_000;

/// How long room is set aside for a long entry, whose caller may have gone.
const GRANT_NS: u64 = 1_000_000_000;

/// The most spare room that is kept, beyond what an entry waits for.
const SPARE_BYTES_MAX: u64 = 32 << 10;

/// What a snapshot takes at most for a tenant, beside what that holds, and for a token.
const TENANT_BYTES: u64 = 1024;
const TOKEN_BYTES: u64 = 1024;

pub(super) struct Room {
    node: Arc<Node>,
    journal: Arc<Journal>,
    path: String,
    /// The space beyond the log's end that has been made room: untaken, taken, or charged for
    /// entries that are not yet written.
    pub(super) issued_bytes: u64,
    /// Something waits for room that only a snapshot can make.
    pub(super) wants_snapshot: bool,
    full_until_ns: Option<u64>,
    /// When to look again whether a disk that was full has plenty of room.
    short_until_ns: Option<u64>,
    grant_until_ns: Option<u64>,
}

/// How much a snapshot would take. A record takes less there than it counts in memory.
pub(super) fn snapshot_bytes(node: &Node) -> u64 {
    let registry = node.registry.read();
    let tenants = registry.tenants().map(|tenant| TENANT_BYTES + tenant.ledgers.bytes());
    node.memory.resident() + tenants.sum::<u64>() + registry.token_count() as u64 * TOKEN_BYTES
}

impl Room {
    /// Messages call the data directory `path`.
    pub(super) fn new(node: Arc<Node>, journal: Arc<Journal>, path: String) -> Self {
        Self {
            node,
            journal,
            path,
            issued_bytes: 0,
            wants_snapshot: false,
            full_until_ns: None,
            short_until_ns: None,
            grant_until_ns: None,
        }
    }

    /// When there is something to do, even if nobody writes.
    pub(super) fn wake_ns(&self) -> Option<u64> {
        [self.full_until_ns, self.grant_until_ns, self.short_until_ns].into_iter().flatten().min()
    }

    /// Reserves disk space ahead of the log, and lets the threads have it. While `is_ahead` of the
    /// snapshot they get no more. `can_rotate` says that a snapshot could begin now.
    pub(super) fn make(&mut self, log: &Writer, is_ahead: impl Fn() -> bool, can_rotate: bool) {
        let (journal, now_ns) = (self.journal.clone(), self.node.clock.now_ns());
        if self.full_until_ns.take_if(|until_ns| *until_ns <= now_ns).is_some() {
            *journal.trouble.lock() = None;
            journal.spare.refused_bytes.store(0, SeqCst);
        }
        if self.grant_until_ns.take_if(|until_ns| *until_ns <= now_ns).is_some() {
            journal.room_bytes.fetch_add(journal.granted_bytes.swap(0, SeqCst), SeqCst);
        }
        let is_stale = journal.is_reserve_stale.swap(false, SeqCst);
        self.refill_spare(log, can_rotate);
        let room = journal.room_bytes.load(SeqCst);
        let is_low = self.short_until_ns.map_or(room < journal.ahead_bytes / 2, |it| it <= now_ns);
        self.short_until_ns.iter_mut().filter(|_| is_low).for_each(|it| *it = now_ns + SHORT_NS);
        if (is_stale || is_low || journal.wanted_bytes.load(SeqCst) > 0) && !is_ahead() {
            self.refill(log, can_rotate);
        }
    }

    /// Makes sure of `more` in the log. One more block may be due for entries that are written.
    pub(super) fn extend(&self, log: &Writer, more: u64) -> io::Result<()> {
        log.reserve(self.issued_bytes + more + BLOCK_HEADER_BYTES as u64)
    }

    fn need(&self, log: &Writer) -> Need {
        let (snapshot_bytes, live_bytes) =
            (snapshot_bytes(&self.node), self.node.memory.resident());
        let segment_bytes = self.node.spill.segments.usage().largest_bytes;
        let files = self.journal.files.lock();
        let first_kept = files.wanted_snapshot.unwrap_or(u64::MAX);
        let old = files.extents.iter().filter(|file| file.name.number < first_kept);
        // There are no old files any more while a snapshot that has ended removes them.
        let is_under_way = files.wanted_snapshot.is_some() && old.clone().next().is_some();
        let new_log_bytes = if is_under_way { log.end() } else { 0 };
        Need {
            snapshot_bytes,
            segment_bytes,
            old_bytes: old.map(|file| file.len).sum(),
            new_log_bytes,
            removed_bytes: (files.live_bytes_at_snapshot + new_log_bytes)
                .saturating_sub(live_bytes),
        }
    }

    fn refill(&mut self, log: &Writer, can_rotate: bool) {
        let journal = self.journal.clone();
        let Journal { room_bytes, granted_bytes, wanted_bytes, ahead_bytes, .. } = &*journal;
        let (wanted, room) = (wanted_bytes.load(SeqCst), room_bytes.load(SeqCst));
        let is_long = wanted > ahead_bytes / 4;
        let least = wanted.saturating_sub(if is_long { granted_bytes.load(SeqCst) } else { room });
        let grant = if is_long { least } else { 0 };
        let need = self.need(log);
        // Under the lock, or the files that a snapshot frees would pass for room that it does not need.
        let written_bytes = journal.snapshot_written_bytes.lock();
        // Spare room adds nothing to a snapshot, but the next log needs it too.
        let spare_bytes = journal.spare.bytes.load(SeqCst).min(self.issued_bytes);
        let held_bytes = |more| {
            need.held_bytes(*written_bytes, self.issued_bytes - spare_bytes + more) + spare_bytes
        };
        let reserve = |more| {
            journal.reserve.hold(held_bytes(more))?;
            self.extend(log, more).map(|()| more)
        };
        let plenty = [1, 4, 16].into_iter().find_map(|part| {
            reserve(least.max(grant + (ahead_bytes / part).saturating_sub(room))).ok()
        });
        // It may have grown for a log that then could not. If the disk is too full for all of it, a
        // part still lets removals through.
        let made = plenty.map_or_else(|| reserve(least), Ok);
        let made = made.inspect_err(|_| journal.reserve.hold_up_to(held_bytes(0)));
        drop(written_bytes);
        journal.spare.is_open.store(plenty.is_none(), SeqCst);
        if plenty.is_some() && self.short_until_ns.take().is_some() {
            journal.files.lock().counts.trouble = None;
            tracing::info!("the disk has room again");
        }
        match made {
            Ok(more) => {
                self.issued_bytes += more;
                granted_bytes.fetch_add(grant, SeqCst);
                room_bytes.fetch_add(more - grant, SeqCst);
                if grant > 0 {
                    self.grant_until_ns = Some(self.node.clock.now_ns() + GRANT_NS);
                }
            }
            Err(_) if least == 0 => {}
            Err(_) if self.awaits_snapshot(can_rotate) => return,
            Err(error) => self.refuse_writes(&error, log),
        }
        // An entry that has asked meanwhile is dealt with in the next step.
        _ = wanted_bytes.compare_exchange(wanted, 0, SeqCst, SeqCst);
    }

    fn refill_spare(&mut self, log: &Writer, can_rotate: bool) {
        let journal = self.journal.clone();
        let (spare, wanted) =
            (journal.spare.bytes.load(SeqCst), journal.spare.wanted_bytes.load(SeqCst));
        let usual = SPARE_BYTES_MAX.min(journal.ahead_bytes);
        if wanted == 0 && spare >= usual / 2 {
            return;
        }
        let extend = |room: &Self, more| room.extend(log, more).map(|()| more);
        let (plenty, least) =
            ((wanted + usual).saturating_sub(spare), wanted.saturating_sub(spare));
        let mut made = extend(self, plenty);
        if made.is_err() {
            // What is left of the reserve must be enough for the snapshot.
            let (need, written_bytes) = (self.need(log), *journal.snapshot_written_bytes.lock());
            let needed_bytes = need.unwritten_bytes(written_bytes) + self.issued_bytes;
            if self.awaits_snapshot(can_rotate) && journal.reserve.bytes() < needed_bytes + plenty {
                return;
            }
            made = journal.reserve.spend(plenty, || extend(self, plenty));
        }
        match made.or_else(|_| extend(self, least)) {
            Ok(more) => {
                self.issued_bytes += more;
                journal.spare.bytes.fetch_add(more, SeqCst);
            }
            Err(_) if wanted == 0 => {}
            Err(error) => {
                journal.spare.refused_bytes.store(wanted, SeqCst);
                self.refuse_writes(&error, log);
            }
        }
        _ = journal.spare.wanted_bytes.compare_exchange(wanted, 0, SeqCst, SeqCst);
    }

    /// Whether a snapshot is about to make room, or has since the disk was asked. It asks for one if
    /// that would.
    fn awaits_snapshot(&mut self, can_rotate: bool) -> bool {
        let (snapshot_bytes, live_bytes) =
            (snapshot_bytes(&self.node), self.node.memory.resident());
        let dead_bytes = self.node.spill.segments.usage().dead_bytes;
        let files = self.journal.files.lock();
        if files.wanted_snapshot.is_some() {
            return files.is_pressing;
        }
        if self.journal.is_reserve_stale.load(SeqCst) {
            return true;
        }
        let log_bytes = files.bytes(Kind::Log);
        let excess_bytes = (log_bytes + files.bytes(Kind::Snapshot)).saturating_sub(snapshot_bytes);
        // Without this, an estimate that was too low would bring on one snapshot after another.
        let changed_bytes = log_bytes + files.live_bytes_at_snapshot.saturating_sub(live_bytes);
        self.wants_snapshot = can_rotate
            && excess_bytes.min(changed_bytes) + dead_bytes >= margin_bytes(snapshot_bytes) / 2;
        self.wants_snapshot
    }

    /// Refuses what finds no room, until the disk is next asked.
    pub(super) fn refuse_writes(&mut self, error: &io::Error, log: &Writer) {
        let message = format!(
            "the server's disk has no room for more data ({error}), so nothing was written; \
             writes go on once data is deleted or the operator frees some room"
        );
        let now_ns = self.node.clock.now_ns();
        if self.short_until_ns.replace(now_ns + SHORT_NS).is_none() {
            self.journal.files.lock().counts.trouble = Some(message.clone());
            tracing::error!("refusing writes: {}{} cannot grow: {error}", self.path, log.name());
        }
        *self.journal.trouble.lock() = Some(Failure::new(ErrorKind::Storage, message));
        self.full_until_ns = Some(now_ns + FULL_NS);
    }
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;
    use rand::rngs::StdRng;
    use splinter_log::Name;
    use splinter_log::memory::MemoryDisk;
    use splinter_net::memory::MemoryCarrier;
    use splinter_txn::Clock;

    use super::*;
    use crate::Config;
    use crate::assembly::Assembly;

    fn room_on_a_full_disk() -> (Room, Arc<Journal>, Writer) {
        let (disk, sources) = (MemoryDisk::default(), (Clock::real(), StdRng::seed_from_u64(0)));
        let parts = (Some(Arc::new(disk.clone()) as _), None);
        let carrier = || Ok(Box::new(MemoryCarrier::default()) as _);
        let Assembly { node, .. } =
            Assembly::new(Config::default(), sources, parts, carrier).unwrap();
        let journal = node.journal.clone().unwrap();
        let log = Writer::create(&disk, Name::log(2), 0, 0).unwrap();
        disk.set_capacity(Some(disk.used()));
        (Room::new(node, journal.clone(), String::new()), journal, log)
    }

    #[test]
    fn a_disk_is_asked_again_if_a_snapshot_has_ended_since_it_had_no_room() {
        let (mut room, journal, log) = room_on_a_full_disk();
        for has_ended in [true, false] {
            journal.wanted_bytes.store(1 << 30, SeqCst);
            let meanwhile = || {
                journal.is_reserve_stale.store(has_ended, SeqCst);
                false
            };
            room.make(&log, meanwhile, true);
            assert_eq!(journal.trouble.lock().is_none(), has_ended);
        }
    }

    #[test]
    fn an_entry_that_asks_for_room_while_the_disk_is_being_asked_is_not_forgotten() {
        let (mut room, journal, log) = room_on_a_full_disk();
        journal.room_bytes.store(0, SeqCst);
        // The log writer waits for this lock after it has read what is wanted.
        let written_bytes = journal.snapshot_written_bytes.lock();
        std::thread::scope(|scope| {
            scope.spawn(|| room.make(&log, || false, true));
            (0..1000).for_each(|_| std::thread::yield_now());
            journal.wanted_bytes.store(1 << 30, SeqCst);
            drop(written_bytes);
        });
        assert!(journal.wanted_bytes.load(SeqCst) > 0 || journal.refuses_writes());
    }
}
