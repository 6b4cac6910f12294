//! The log writer: the step machine that cuts, writes and syncs, and keeps disk space reserved.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use rand::Rng;
use splinter_storage::entry::{self, End, Promise};
use splinter_storage::{BLOCK_HEADER_BYTES, Disk, Extent, Kind, Name, Writer};
use splinter_wire::{ErrorKind, Failure, Version};

use super::Journal;
use crate::node::Node;

/// After this long without another block, an empty one says that the last was synced. Damage to
/// that one can then no longer pass for a torn write.
const VOUCH_AFTER_NS: u64 = 10_000_000;

/// How long writes are refused after the disk had no room, before it is asked again.
const FULL_NS: u64 = 100_000_000;

/// How often a disk that was full is asked again while nobody writes.
const SHORT_NS: u64 = 1_000_000_000;

/// How long room is set aside for a long entry, whose caller may have gone.
const GRANT_NS: u64 = 1_000_000_000;

/// How soon to try again after a new log could not be begun.
const ROTATION_RETRY_NS: u64 = 5_000_000_000;

/// A buffer that has grown beyond this is given back.
const BUFFER_BYTES_MAX: usize = 16 << 20;

pub(crate) struct LogWriter {
    node: Arc<Node>,
    journal: Arc<Journal>,
    disk: Arc<dyn Disk>,
    log: Writer,
    block: Vec<u8>,
    /// What takes the place of each thread's entries at a cut.
    spares: Vec<Vec<u8>>,
    /// The reserved space that has been made room: untaken, taken, or charged for entries that
    /// are not yet written.
    issued_bytes: u64,
    cut_ns: u64,
    vouch_ns: Option<u64>,
    full_until_ns: Option<u64>,
    /// When to look again whether a disk that was full has room for the whole reserve.
    short_until_ns: Option<u64>,
    grant_until_ns: Option<u64>,
    rotation_ns: u64,
}

impl LogWriter {
    pub(crate) fn new(node: Arc<Node>, disk: Arc<dyn Disk>, log: Writer) -> Self {
        let journal = node.journal.clone().expect("a server with a disk has a journal");
        let mut writer = Self {
            spares: vec![Vec::new(); journal.buffers.len()],
            node,
            journal,
            disk,
            log,
            block: Vec::new(),
            issued_bytes: 0,
            cut_ns: 0,
            vouch_ns: None,
            full_until_ns: None,
            short_until_ns: None,
            grant_until_ns: None,
            rotation_ns: 0,
        };
        writer.make_room();
        writer
    }

    /// Syncs at most once. Returns when to step it again, even if its bell does not ring.
    pub(crate) fn step(&mut self) -> Option<u64> {
        if self.journal.gate().has_failed {
            return None;
        }
        if let Err(error) = self.write_what_is_due().and_then(|()| self.rotate_if_due()) {
            self.fail(&error);
            return None;
        }
        self.make_room();
        let sync_ns = self.journal.has_entries.load(SeqCst).then(|| self.next_sync_ns());
        [sync_ns, self.vouch_ns, self.full_until_ns, self.grant_until_ns, self.short_until_ns]
            .into_iter()
            .flatten()
            .min()
    }

    /// Syncing twice in a window leaves each sync half of it to finish in.
    fn next_sync_ns(&self) -> u64 {
        let lenient_until_ns = self.journal.lenient_until_ns.load(SeqCst);
        lenient_until_ns.saturating_sub(self.journal.window_ns / 2)
    }

    fn write_what_is_due(&mut self) -> io::Result<()> {
        let (journal, now_ns) = (&self.journal, self.node.clock.now_ns());
        let is_due = journal.is_urgent.swap(false, SeqCst)
            || journal.wanted_bytes.load(SeqCst) > 0
            || (journal.has_entries.load(SeqCst) && now_ns >= self.next_sync_ns());
        if is_due {
            journal.has_entries.store(false, SeqCst);
            let version = self.cut(false);
            self.commit(version)?;
        }
        match self.vouch_ns.take_if(|vouch_ns| *vouch_ns <= now_ns) {
            Some(_) => self.log.append(&mut [0; BLOCK_HEADER_BYTES]),
            None => Ok(()),
        }
    }

    /// Moves every thread's entries into the block, and returns the highest version so far.
    fn cut(&mut self, closes: bool) -> Version {
        self.cut_ns = self.node.clock.now_ns();
        let mut buffers: Vec<_> = self.journal.buffers.iter().map(|it| it.lock()).collect();
        let highest = buffers.iter().map(|buffer| buffer.last).max().unwrap_or_default();
        for (buffer, spare) in buffers.iter_mut().zip(&mut self.spares) {
            std::mem::swap(&mut buffer.entries, spare);
            self.issued_bytes -= std::mem::take(&mut buffer.charged_bytes);
            (buffer.last, buffer.is_closed) = (highest, closes);
        }
        drop(buffers);
        self.block.resize(BLOCK_HEADER_BYTES, 0);
        self.block.shrink_to(BUFFER_BYTES_MAX);
        for spare in &mut self.spares {
            self.block.append(spare);
            spare.shrink_to(BUFFER_BYTES_MAX);
        }
        highest
    }

    /// Makes the block durable, and tells whoever waits.
    fn commit(&mut self, version: Version) -> io::Result<()> {
        if self.block.len() == BLOCK_HEADER_BYTES {
            return Ok(());
        }
        self.log.append(&mut self.block)?;
        self.log.sync()?;
        let (journal, now_ns) = (&self.journal, self.node.clock.now_ns());
        let mut files = journal.files.lock();
        files.extents.last_mut().expect("there is a log").len = self.log.synced();
        files.counts.syncs += 1;
        files.counts.sync_ns += now_ns.saturating_sub(self.cut_ns);
        if files.wanted_snapshot.is_some() {
            journal.snapshotter.ring();
        }
        journal.durable.store(version.0, SeqCst);
        drop(files);
        if journal.is_loose() {
            journal.lenient_until_ns.store(self.cut_ns + journal.window_ns, SeqCst);
        }
        self.vouch_ns = Some(now_ns + VOUCH_AFTER_NS);
        self.node.announce_sync();
        Ok(())
    }

    /// How long a log may be before a snapshot is worth its cost.
    fn log_bytes_max(&self) -> u64 {
        self.journal.snapshot_log_bytes.max(self.node.memory.used())
    }

    /// Reserves disk space ahead of the log, and lets the threads have it.
    fn make_room(&mut self) {
        let (journal, now_ns) = (self.journal.clone(), self.node.clock.now_ns());
        if self.full_until_ns.take_if(|until_ns| *until_ns <= now_ns).is_some() {
            *self.journal.trouble.lock() = None;
        }
        let Journal { room_bytes, granted_bytes, wanted_bytes, ahead_bytes, .. } = &*journal;
        if self.grant_until_ns.take_if(|until_ns| *until_ns <= now_ns).is_some() {
            room_bytes.fetch_add(granted_bytes.swap(0, SeqCst), SeqCst);
        }
        let (wanted, room) = (wanted_bytes.load(SeqCst), room_bytes.load(SeqCst));
        let is_low = self.short_until_ns.map_or(room < ahead_bytes / 2, |it| it <= now_ns);
        self.short_until_ns.iter_mut().filter(|_| is_low).for_each(|it| *it = now_ns + SHORT_NS);
        if !(is_low || wanted > 0) || self.is_ahead_of_snapshot() {
            return;
        }
        let is_long = wanted > ahead_bytes / 4;
        let least = wanted.saturating_sub(if is_long { granted_bytes.load(SeqCst) } else { room });
        let grant = if is_long { least } else { 0 };
        // One more block may be due for entries that have been written.
        let reserve = |more| {
            self.log.reserve(self.issued_bytes + more + BLOCK_HEADER_BYTES as u64).map(|()| more)
        };
        let plenty = reserve(grant + ahead_bytes.saturating_sub(room));
        if plenty.is_ok() && self.short_until_ns.take().is_some() {
            journal.files.lock().counts.trouble = None;
            tracing::info!("the disk has room again");
        }
        match plenty.or_else(|_| reserve(least)) {
            Ok(more) => {
                self.issued_bytes += more;
                granted_bytes.fetch_add(grant, SeqCst);
                room_bytes.fetch_add(more - grant, SeqCst);
                if grant > 0 {
                    self.grant_until_ns = Some(self.node.clock.now_ns() + GRANT_NS);
                }
            }
            Err(error) => self.refuse_writes(&error, now_ns),
        }
        wanted_bytes.store(0, SeqCst);
    }

    /// Whether writes must wait for a snapshot, so that the directory stays within its bound.
    fn is_ahead_of_snapshot(&self) -> bool {
        self.journal.files.lock().is_pressing && self.log.end() >= self.log_bytes_max()
    }

    fn refuse_writes(&mut self, error: &io::Error, now_ns: u64) {
        let message = format!(
            "the server's disk has no room for its log ({error}), so nothing was written; \
             writes go on once the operator frees some"
        );
        if self.short_until_ns.replace(now_ns + SHORT_NS).is_none() {
            self.journal.files.lock().counts.trouble = Some(message.clone());
            tracing::error!("refusing writes: {} cannot grow: {error}", self.path());
        }
        *self.journal.trouble.lock() = Some(Failure::new(ErrorKind::Storage, message));
        self.full_until_ns = Some(now_ns + FULL_NS);
    }

    /// Begins a new log and asks for a snapshot, once the files are large for what they hold.
    fn rotate_if_due(&mut self) -> io::Result<()> {
        let (files, now_ns) = (self.journal.files.lock(), self.node.clock.now_ns());
        let has_shrunk = files.live_bytes_at_snapshot
            > 2 * self.node.memory.used() + self.journal.snapshot_log_bytes;
        let is_large = has_shrunk || files.bytes(Kind::Log) >= self.log_bytes_max();
        if !is_large || files.wanted_snapshot.is_some() || now_ns < self.rotation_ns {
            return Ok(());
        }
        drop(files);
        let (name, salt) =
            (Name::log(self.log.name().number + 1), self.node.random.lock().next_u64());
        let next = Writer::create(&*self.disk, name, salt, self.log.synced()).and_then(|next| {
            next.reserve(self.issued_bytes + BLOCK_HEADER_BYTES as u64).map(|()| next)
        });
        let mut next = match next {
            Ok(next) => next,
            Err(error) => {
                tracing::warn!("cannot begin {}: {error}", self.disk.path(&name.to_string()));
                drop(self.disk.remove(&name.unfinished()));
                self.rotation_ns = now_ns + ROTATION_RETRY_NS;
                return Ok(());
            }
        };
        next.publish(&*self.disk)?;
        // The new log says where the old one ends. This lies beyond, and is read only if the new
        // one has gone missing, so the log does without it if it cannot be written.
        let (mut old, mut block) =
            (std::mem::replace(&mut self.log, next), vec![0; BLOCK_HEADER_BYTES]);
        entry::put(Version(0), &End { log_len: 0 }, &mut block);
        drop(old.append(&mut block).and_then(|()| old.sync()).and_then(|()| old.trim()));
        self.vouch_ns = None;
        let mut files = self.journal.files.lock();
        files.extents.push(Extent { name, len: self.log.synced() });
        (files.wanted_snapshot, files.is_pressing) = (Some(name.number), true);
        self.journal.snapshotter.ring();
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
        self.journal.snapshotter.ring();
    }

    /// Syncs what is left, and refuses whatever comes later.
    pub(crate) fn close(mut self) {
        if self.journal.gate().has_failed {
            return;
        }
        let mut version = self.cut(true);
        if self.journal.is_loose() {
            version.0 += 1;
            entry::put(version, &Promise { is_loose: false }, &mut self.block);
        }
        let vouch = |log: &mut Writer| {
            log.append(&mut [0; BLOCK_HEADER_BYTES])
                .and_then(|()| log.sync())
                .and_then(|()| log.trim())
        };
        if let Err(error) = self.commit(version).and_then(|()| vouch(&mut self.log)) {
            self.fail(&error);
        }
    }
}
