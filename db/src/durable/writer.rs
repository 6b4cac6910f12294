//! The log writer: the step machine that cuts, writes and syncs, and begins new logs.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use rand::Rng;
use splinter_log::entry::{self, End, Promise};
use splinter_log::{BLOCK_HEADER_BYTES, Disk, FORMAT, Kind, Name, Writer, is_out_of_space};
use splinter_wire::{ErrorKind, Failure, Version};

use super::journal::{Journal, unless_out_of_space};
use super::room::{FULL_NS, Room};
use crate::node::Node;

/// After this long without another block, an empty one says that the last was synced. Damage to
/// that one can then no longer pass for a torn write.
const VOUCH_AFTER_NS: u64 = 10_000_000;

/// The longest that a block waits for standbys to acknowledge the one before it.
const GATHERING_NS: u64 = 3_000_000;

/// How soon to try again after a new log could not be begun.
const ROTATION_RETRY_NS: u64 = 5_000_000_000;

/// A buffer that has grown beyond this is given back.
const BUFFER_BYTES_MAX: usize = 16 << 20;

pub(crate) struct LogWriter {
    node: Arc<Node>,
    journal: Arc<Journal>,
    disk: Arc<dyn Disk>,
    log: Writer,
    /// What has been cut and not yet written, and the room that was charged for it.
    block: Vec<u8>,
    charged_bytes: u64,
    /// What takes the place of each thread's entries at a cut.
    spares: Vec<Vec<u8>>,
    room: Room,
    /// The block found no room after all: its version, and when to write it again.
    unwritten: Option<(Version, u64)>,
    cut_ns: u64,
    /// The version of that cut, if it was for standbys too.
    shipped: Version,
    confirm_ns: Option<u64>,
    rotation_ns: u64,
}

impl LogWriter {
    pub(crate) fn new(node: Arc<Node>, disk: Arc<dyn Disk>, log: Writer) -> Self {
        let journal = node.journal.clone().expect("a server with a disk has a journal");
        let mut writer = Self {
            spares: vec![Vec::new(); journal.buffers.len()],
            room: Room::new(node.clone(), journal.clone(), disk.path("")),
            node,
            journal,
            disk,
            log,
            block: vec![0; BLOCK_HEADER_BYTES],
            charged_bytes: 0,
            unwritten: None,
            cut_ns: 0,
            shipped: Version(0),
            confirm_ns: None,
            rotation_ns: 0,
        };
        writer.make_room();
        writer
    }

    /// Syncs at most once. Returns when to step it again, even if nobody wakes it.
    pub(crate) fn step(&mut self) -> Option<u64> {
        if self.journal.durability().has_failed {
            return None;
        }
        let wake_ns = self.advance().unwrap_or_else(|error| {
            self.fail(&error);
            None
        });
        self.journal.writer_stepped.notify(usize::MAX);
        wake_ns
    }

    fn advance(&mut self) -> io::Result<Option<u64>> {
        self.write_what_is_due()?;
        if let Some((_, retry_ns)) = self.unwritten {
            return Ok(Some(retry_ns));
        }
        self.rotate_if_due()?;
        self.make_room();
        let sync_ns = self.has_unsynced().then(|| self.next_sync_ns());
        let is_to_ship = self.journal.has_entries.load(SeqCst) && self.journal.ships();
        let sync_ns = sync_ns.map(|it| if is_to_ship { it.min(self.next_cut_ns()) } else { it });
        let rotation_ns = self.room.wants_snapshot.then_some(self.rotation_ns);
        Ok([sync_ns, self.confirm_ns, rotation_ns, self.room.wake_ns()].into_iter().flatten().min())
    }

    fn has_unsynced(&self) -> bool {
        self.journal.has_entries.load(SeqCst) || self.block.len() > BLOCK_HEADER_BYTES
    }

    /// Syncing twice in a window leaves each sync half of it to finish in.
    fn next_sync_ns(&self) -> u64 {
        let lenient_until_ns = self.journal.lenient_until_ns.load(SeqCst);
        match self.journal.is_loose() {
            true => lenient_until_ns.saturating_sub(self.journal.window_ns / 2),
            false => self.next_cut_ns(),
        }
    }

    /// While standbys are busy with one block the next gathers, as it does during a sync.
    fn next_cut_ns(&self) -> u64 {
        let is_awaited = self.journal.durability().replicated < self.shipped;
        if is_awaited { self.cut_ns + GATHERING_NS } else { 0 }
    }

    fn write_what_is_due(&mut self) -> io::Result<()> {
        let (journal, now_ns) = (&self.journal, self.node.clock.now_ns());
        if let Some((version, retry_ns)) = self.unwritten {
            return if now_ns < retry_ns { Ok(()) } else { self.commit_or_keep(version) };
        }
        let is_due = journal.is_urgent.swap(false, SeqCst)
            || journal.wanted_bytes.load(SeqCst) > 0
            || (self.has_unsynced() && now_ns >= self.next_sync_ns());
        // A window puts off the sync, and never the standbys.
        let is_to_ship = journal.has_entries.load(SeqCst) && journal.ships();
        if is_due || (is_to_ship && now_ns >= self.next_cut_ns()) {
            journal.has_entries.store(false, SeqCst);
            let version = self.cut(false);
            if is_due {
                self.commit_or_keep(version)?;
            }
        }
        match self.confirm_ns.take_if(|confirm_ns| *confirm_ns <= now_ns) {
            Some(_) => unless_out_of_space(self.log.append(&mut [0; BLOCK_HEADER_BYTES])),
            None => Ok(()),
        }
    }

    /// Reserving promises nothing on a file system that copies on write. A block that finds no room
    /// there is kept, and no entry is taken until it has been written.
    fn commit_or_keep(&mut self, version: Version) -> io::Result<()> {
        match self.commit(version) {
            Err(error) if is_out_of_space(&error) => {
                self.room.refuse_writes(&error, &self.log);
                self.set_closed(true);
                self.confirm_ns = None;
                self.unwritten = Some((version, self.node.clock.now_ns() + FULL_NS));
            }
            Err(error) => return Err(error),
            Ok(()) if self.unwritten.take().is_some() => self.set_closed(false),
            Ok(()) => {}
        }
        Ok(())
    }

    fn set_closed(&self, is_closed: bool) {
        self.journal.buffers.iter().for_each(|buffer| buffer.lock().is_closed = is_closed);
        // Entries may have come since the cut.
        self.journal.hurry();
    }

    /// Moves every thread's entries into the block, and returns the highest version so far.
    fn cut(&mut self, closes: bool) -> Version {
        self.cut_ns = self.node.clock.now_ns();
        let mut buffers: Vec<_> = self.journal.buffers.iter().map(|it| it.lock()).collect();
        let highest = buffers.iter().map(|buffer| buffer.last).max().unwrap_or_default();
        for (buffer, spare) in buffers.iter_mut().zip(&mut self.spares) {
            std::mem::swap(&mut buffer.entries, spare);
            self.charged_bytes += std::mem::take(&mut buffer.charged_bytes);
            (buffer.last, buffer.is_closed) = (highest, closes);
        }
        drop(buffers);
        let start = self.block.len();
        for spare in &mut self.spares {
            self.block.append(spare);
            spare.shrink_to(BUFFER_BYTES_MAX);
        }
        let is_shipped = self.journal.ship(highest, &self.block[start..]);
        self.shipped = if is_shipped { highest } else { Version(0) };
        if is_shipped {
            self.node.cluster.as_ref().inspect(|cluster| cluster.agent.wake_by_ref());
        }
        highest
    }

    /// Makes the block durable, and tells whoever waits.
    fn commit(&mut self, version: Version) -> io::Result<()> {
        if self.block.len() == BLOCK_HEADER_BYTES {
            return Ok(());
        }
        self.room.issued_bytes -= std::mem::take(&mut self.charged_bytes);
        // A sync that has failed may have dropped any unsynced page, so all are written again.
        self.journal.reserve.spend(self.block.len() as u64, || {
            let written = self.log.append(&mut self.block).and_then(|()| self.log.sync());
            written.inspect_err(|_| self.log.rewind())
        })?;
        self.block.truncate(BLOCK_HEADER_BYTES);
        self.block.shrink_to(BUFFER_BYTES_MAX);
        let (journal, now_ns) = (&self.journal, self.node.clock.now_ns());
        let mut files = journal.files.lock();
        files.extents.last_mut().expect("there is a log").len = self.log.synced();
        files.counts.syncs += 1;
        files.counts.sync_ns += now_ns.saturating_sub(self.cut_ns);
        if files.wanted_snapshot.is_some() {
            journal.snapshotter.unpark();
        }
        journal.synced.store(version.0, SeqCst);
        drop(files);
        if journal.is_loose() {
            journal.lenient_until_ns.store(self.cut_ns + journal.window_ns, SeqCst);
        }
        self.confirm_ns = Some(now_ns + VOUCH_AFTER_NS);
        self.node.announce_sync();
        Ok(())
    }

    /// How long a log may be before a snapshot is worth its cost.
    fn log_bytes_max(&self) -> u64 {
        self.journal.snapshot_log_bytes.max(self.node.memory.resident())
    }

    fn make_room(&mut self) {
        let can_rotate = self.node.clock.now_ns() >= self.rotation_ns;
        // Writes wait for a snapshot once its log is full, so the directory stays within its bound.
        let is_full = self.log.end() >= self.log_bytes_max();
        // Likewise for standbys, so that the tail does.
        let is_ahead = || {
            (is_full && self.journal.files.lock().is_pressing) || self.journal.tail().has_backlog()
        };
        self.room.make(&self.log, is_ahead, can_rotate);
    }

    /// Begins a new log and asks for a snapshot, once the files are large for what they hold or
    /// for the disk, are of an earlier format, or keep dead segments.
    fn rotate_if_due(&mut self) -> io::Result<()> {
        let (files, now_ns) = (self.journal.files.lock(), self.node.clock.now_ns());
        let has_shrunk = files.live_bytes_at_snapshot
            > 2 * self.node.memory.resident() + self.journal.snapshot_log_bytes;
        let is_large = has_shrunk || files.bytes(Kind::Log) >= self.log_bytes_max();
        let is_outdated = self.log.format() < FORMAT;
        let can_convert =
            is_outdated && self.journal.reserve.bytes() >= self.node.memory.resident();
        let frees_segments = self.node.spill.wants_snapshot.load(SeqCst);
        let is_due = std::mem::take(&mut self.room.wants_snapshot)
            || frees_segments
            || is_large
            || can_convert;
        if !is_due
            || !self.journal.is_kept
            || files.wanted_snapshot.is_some()
            || now_ns < self.rotation_ns
        {
            return Ok(());
        }
        drop(files);
        let (name, salt) =
            (Name::log(self.log.name().number + 1), self.node.random.lock().next_u64());
        let next = self.journal.reserve.spend(self.room.issued_bytes, || {
            if is_outdated {
                self.journal.mark(false)?;
            }
            let mut next = Writer::create(&*self.disk, name, salt, self.log.synced())?;
            self.room.extend(&next, 0)?;
            next.sync()?;
            self.disk.rename(&name.unfinished(), &name.to_string()).map(|()| next)
        });
        let next = match next {
            Ok(next) => next,
            Err(error) => {
                tracing::warn!("cannot begin {}: {error}", self.disk.path(&name.to_string()));
                drop(self.disk.remove(&name.unfinished()));
                self.rotation_ns = now_ns + ROTATION_RETRY_NS;
                return Ok(());
            }
        };
        self.disk.sync()?;
        // The new log says where the old one ends. This lies beyond, and is read only if the new
        // one has gone missing, so the log does without it if it cannot be written.
        let (mut old, mut block) =
            (std::mem::replace(&mut self.log, next), vec![0; BLOCK_HEADER_BYTES]);
        entry::put(Version(0), &End { log_len: 0 }, &mut block);
        drop(old.append(&mut block).and_then(|()| old.sync()).and_then(|()| old.trim()));
        self.confirm_ns = None;
        let mut files = self.journal.files.lock();
        files.extents.push(self.log.extent());
        files.live_bytes_at_snapshot = self.node.memory.resident();
        (files.wanted_snapshot, files.is_pressing) = (Some(name.number), true);
        self.journal.snapshotter.unpark();
        Ok(())
    }

    fn path(&self) -> String {
        self.disk.path(&self.log.name().to_string())
    }

    /// Gives the log up. After a failed sync, a later one that succeeds proves nothing.
    fn fail(&mut self, error: &io::Error) {
        tracing::error!("cannot write or sync {}: {error}; restart the server", self.path());
        let message = format!(
            "the server's disk has failed ({error}), so nothing was written; it refuses writes \
             until it is restarted"
        );
        *self.journal.trouble.lock() = Some(Failure::new(ErrorKind::Storage, message));
        self.journal.lenient_until_ns.store(0, SeqCst);
        self.cut(true);
        self.journal.has_failed.store(true, SeqCst);
        // The system may go on showing bytes that it never stored, and recovery must not read them.
        drop(self.log.trim());
        self.node.announce_sync();
        self.journal.snapshotter.unpark();
    }

    /// Syncs what is left, and refuses whatever comes later.
    pub(crate) fn close(mut self) {
        if self.journal.durability().has_failed {
            return;
        }
        if let Some((version, _)) = self.unwritten
            && let Err(error) = self.commit(version)
        {
            return self.fail(&error);
        }
        let version = self.cut(true);
        if self.journal.is_loose() {
            entry::put(version, &Promise { is_loose: false }, &mut self.block);
        }
        let vouch = |log: &mut Writer| {
            log.append(&mut [0; BLOCK_HEADER_BYTES])
                .and_then(|()| log.sync())
                .and_then(|()| log.trim())
        };
        let closed = self.commit(version).and_then(|()| unless_out_of_space(vouch(&mut self.log)));
        if let Err(error) = closed {
            self.fail(&error);
        }
        if let Err(error) = self.journal.mark(false) {
            tracing::error!("cannot record how long {} is: {error}", self.path());
        }
    }
}
