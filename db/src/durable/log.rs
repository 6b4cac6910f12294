//! One thread's end of the log: versions for its entries, and how far they are durable.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use crossbeam_utils::CachePadded;
use event_listener::EventListener;
use splinter_log::entry::{self, Body};
use splinter_log::{BLOCK_HEADER_BYTES, Entry};
use splinter_store::{CommitLog, Unlogged};
use splinter_wire::{ErrorKind, Failure, Version};

use super::journal::Buffer;
use super::{Durability, Journal};
use crate::catalog::Change;
use crate::profile::Gauge;

/// An entry may come to have a block of its own, and another that vouches for it.
const FRAMING_BYTES: u64 = 2 * BLOCK_HEADER_BYTES as u64;

/// A thread takes this fraction of the reserve at a time, so few appends touch a shared counter.
const PORTIONS: u64 = 128;

/// The answer in place of one that shows what a failed log may or may not hold.
pub(crate) fn unknown_outcome() -> Failure {
    let message = "the server's disk failed before the answer was durable; only a restart of the \
                   server will show what it kept";
    Failure::new(ErrorKind::OutcomeUnknown, message)
}

/// What a thread of the server needs to use any store.
pub(crate) type Context = splinter_store::Context<Log>;

/// Without a journal it only gives versions, and promises nothing beyond the life of the process.
#[derive(Default)]
pub(crate) struct Log {
    journal: Option<Arc<Journal>>,
    thread: usize,
    /// It has entries synced at once, because its thread may compute for long before it submits.
    is_eager: bool,
    has_unsubmitted: bool,
    /// Reserved disk space that this thread has taken and not used.
    room_bytes: u64,
    last_in_memory: Arc<CachePadded<Gauge>>,
}

impl Log {
    pub(crate) fn new(journal: Option<Arc<Journal>>, thread: usize, is_eager: bool) -> Self {
        Self { journal, thread, is_eager, ..Self::default() }
    }

    /// Has it keep the last version that it gave without a journal where others can see that.
    pub(crate) fn showing(self, last_in_memory: Arc<CachePadded<Gauge>>) -> Self {
        Self { last_in_memory, ..self }
    }

    /// Takes an entry that the disk has room for, and gives it a version above `seen`.
    #[inline]
    pub(crate) fn append(&mut self, seen: Version, body: &impl Body) -> Result<Version, Unlogged> {
        self.append_if(seen, body, || true)
    }

    /// The same for an entry that nobody waits for. It is synced along with others.
    #[inline]
    pub(crate) fn append_lazily(
        &mut self,
        seen: Version,
        body: &impl Body,
    ) -> Result<Version, Unlogged> {
        self.put(seen, body, || true)
    }

    #[inline(always)]
    fn put(
        &mut self,
        seen: Version,
        body: &impl Body,
        is_open: impl FnOnce() -> bool,
    ) -> Result<Version, Unlogged> {
        let Some(journal) = &self.journal else {
            let version = self.last_in_memory.get().max(seen.0) + 1;
            self.last_in_memory.set(version);
            return if is_open() { Ok(Version(version)) } else { Err(Unlogged::Fenced) };
        };
        // Nobody takes room from an entry that waits for it, or is encoded only to find none.
        if self.room_bytes == 0
            && journal.wanted_bytes.load(Relaxed) > 0
            && !journal.spare.is_open.load(Relaxed)
        {
            return Err(journal.refusal(0, journal.writer_stepped.listen()));
        }
        let mut buffer = journal.buffers[self.thread].lock();
        if !is_open() || buffer.is_following {
            return Err(Unlogged::Fenced);
        }
        let version = Version(buffer.last.max(seen).0 + 1);
        let write = |entries: &mut Vec<u8>| entry::put(version, body, entries);
        journal.write(&mut buffer, &mut self.room_bytes, version, write).map(|()| version)
    }

    /// Takes a primary's entries as they are. The last has this version.
    pub(crate) fn append_received(
        &mut self,
        version: Version,
        entries: &[u8],
    ) -> Result<(), Unlogged> {
        let journal = self.journal.as_ref().expect("a standby has a journal");
        let mut buffer = journal.buffers[self.thread].lock();
        journal.write(&mut buffer, &mut self.room_bytes, version, |out| out.extend(entries))?;
        self.has_unsubmitted = true;
        Ok(())
    }

    /// Gives back the room that it has not used.
    pub(crate) fn release_room(&mut self) {
        if let Some(journal) = &self.journal {
            journal.room_bytes.fetch_add(std::mem::take(&mut self.room_bytes), SeqCst);
        }
    }

    /// Has what was appended written. Doing so once a step is what groups commits.
    #[inline]
    pub(crate) fn submit(&mut self) {
        if std::mem::take(&mut self.has_unsubmitted)
            && let Some(journal) = &self.journal
        {
            journal.submit();
        }
    }

    #[inline]
    pub(crate) fn durability(&self) -> Durability {
        let all = Version(u64::MAX);
        let open = Durability { durable: all, replicated: all, has_failed: false };
        self.journal.as_deref().map_or(open, Journal::durability)
    }

    /// Whether the last sync is recent enough for replies not to wait for the next.
    #[inline]
    pub(crate) fn is_lenient(&self, now_ns: u64) -> bool {
        self.journal.as_ref().is_some_and(|journal| now_ns < journal.lenient_until_ns.load(SeqCst))
    }
}

impl CommitLog for Log {
    /// `is_open` is asked under the buffer's lock. So whoever closes a fence and then
    /// asks for the highest version has an answer that covers every commit which got through.
    #[inline(always)]
    fn append_if(
        &mut self,
        seen: Version,
        body: &impl Body,
        is_open: impl FnOnce() -> bool,
    ) -> Result<Version, Unlogged> {
        let version = self.put(seen, body, is_open)?;
        self.has_unsubmitted = true;
        if self.is_eager {
            self.submit();
        }
        Ok(version)
    }
}

impl Journal {
    /// Lets `write` add to a buffer, out of the room that its thread has or can get.
    #[inline(always)]
    fn write(
        &self,
        buffer: &mut Buffer,
        room_bytes: &mut u64,
        version: Version,
        write: impl FnOnce(&mut Vec<u8>),
    ) -> Result<(), Unlogged> {
        if buffer.is_closed {
            let stopped = || Failure::new(ErrorKind::Storage, "the server is stopping");
            return Err(Unlogged::Failed(self.trouble.lock().clone().unwrap_or_else(stopped)));
        }
        let start = buffer.entries.len();
        write(&mut buffer.entries);
        let bytes = (buffer.entries.len() - start) as u64 + FRAMING_BYTES;
        if bytes > *room_bytes {
            let room = self.trade_up(std::mem::take(room_bytes), bytes);
            let room = room.map_or_else(|| self.take_spare(&buffer.entries[start..], bytes), Ok);
            *room_bytes = room.inspect_err(|_| buffer.entries.truncate(start))?;
        }
        *room_bytes -= bytes;
        (buffer.last, buffer.charged_bytes) = (version, buffer.charged_bytes + bytes);
        Ok(())
    }

    /// Gives back room that is too little, and takes at least `bytes` if there is that much.
    fn trade_up(&self, given_bytes: u64, bytes: u64) -> Option<u64> {
        self.room_bytes.fetch_add(given_bytes, SeqCst);
        let most = bytes.max(self.ahead_bytes / PORTIONS);
        let take = |room: u64| (room >= bytes).then(|| room.saturating_sub(most));
        let taken = self.room_bytes.fetch_update(SeqCst, SeqCst, take).map(|room| room.min(most));
        let fits = |granted: u64| (bytes..2 * bytes).contains(&granted).then_some(0);
        taken.or_else(|_| self.granted_bytes.fetch_update(SeqCst, SeqCst, fits)).ok()
    }

    /// The answer to an entry of `bytes` that found no room. It is listening already, so whatever
    /// the writer does from here on wakes it.
    #[cold]
    fn refusal(&self, bytes: u64, listener: EventListener) -> Unlogged {
        if let Some(trouble) = self.trouble.lock().clone() {
            return Unlogged::Failed(trouble);
        }
        match self.wanted_bytes.fetch_max(bytes, SeqCst) {
            wanted if wanted < bytes => self.writer.unpark(),
            // The entry that it gave way to has just been given room.
            0 => _ = self.writer_stepped.notify(usize::MAX),
            _ => {}
        }
        Unlogged::NotYet(listener)
    }

    /// Gives an entry that found no room its `bytes` from the spare room, if it may have them.
    #[cold]
    fn take_spare(&self, entry: &[u8], bytes: u64) -> Result<u64, Unlogged> {
        let (spare, listener) = (&self.spare, self.writer_stepped.listen());
        if !spare.is_open.load(SeqCst) || !is_removal(entry) {
            return Err(self.refusal(bytes, listener));
        }
        if spare.bytes.fetch_update(SeqCst, SeqCst, |left| left.checked_sub(bytes)).is_ok() {
            return Ok(bytes);
        }
        if (1..=bytes).contains(&spare.refused_bytes.load(SeqCst)) {
            return Err(self.refusal(bytes, listener));
        }
        if spare.wanted_bytes.fetch_max(bytes, SeqCst) < bytes {
            self.writer.unpark();
        }
        Err(Unlogged::NotYet(listener))
    }
}

/// Whether an encoded entry only deletes records or a table, or takes something out of the catalog.
fn is_removal(encoded: &[u8]) -> bool {
    match entry::split(encoded).and_then(|entries| Entry::decode(entries[0].1)) {
        Ok(Entry::Commit(mut commit)) => {
            commit.writes.all(|write| write.is_ok_and(|write| write.row.value.is_none()))
        }
        Ok(Entry::Dropped(_)) => true,
        Ok(Entry::Catalog(catalog)) => serde_json::from_slice::<Vec<Change>>(catalog.changes)
            .is_ok_and(|changes| changes.iter().any(Change::is_removal)),
        _ => false,
    }
}
