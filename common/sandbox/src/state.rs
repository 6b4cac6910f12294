//! The state of a call that host functions read and change.

use splinter_api::abi::{self, Range};
use splinter_txn::{AccessSet, Clock, Observed, Record, Update};
use splinter_wire::{Failure, Limit, Limits};

use crate::blame::Blame;
use crate::fault::Fault;
use crate::heap::Heap;
use crate::trace::Tracer;

/// All that a function may depend on beside its arguments and the records it reads.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Attempt {
    /// The server's time, in microseconds since the Unix epoch.
    pub now_us: u64,
    /// A random number.
    pub seed: u64,
}

/// What a call has only if it waits, is traced, fails to decode something or is suspended in a module.
#[derive(Default)]
pub(crate) struct Extras {
    /// A wait for no longer than this returns at once.
    pub(crate) age_us: u64,
    /// The keys that earlier functions of its transaction have written.
    pub(crate) earlier_writes: usize,
    /// The age up to which it waits, if it does.
    pub(crate) longest_us: Option<u64>,
    pub(crate) wake_at_us: Option<u64>,
    pub(crate) tracer: Option<Tracer>,
    pub(crate) blame: Option<Blame>,
    /// Its failure without the details of that.
    pub(crate) bare_failure: Option<Failure>,
    #[cfg(modules)]
    pub(crate) suspended: Option<crate::module::Suspended>,
}

/// What the host holds for a call.
pub(crate) struct CallState {
    pub(crate) accesses: AccessSet,
    pub(crate) heap: Heap,
    /// Records that the guest is filling, each with its entry.
    pub(crate) drafts: Vec<Option<(usize, Record)>>,
    pub(crate) draft_bytes: usize,
    pub(crate) attempt: Attempt,
    pub(crate) extras: Option<Box<Extras>>,
    pub(crate) has_used_seed: bool,
    pub(crate) read_only: bool,
    pub(crate) waits: u64,
    pub(crate) entries_at_wait: usize,
}

impl CallState {
    pub(crate) fn extras(&mut self) -> &mut Extras {
        self.extras.get_or_insert_default()
    }

    #[inline(always)]
    pub(crate) fn tracer(&mut self) -> Option<&mut Tracer> {
        self.extras.as_mut()?.tracer.as_mut()
    }

    /// Counts a wait for records, unless it is for the same ones as the last.
    #[inline]
    pub(crate) fn count_wait(&mut self) {
        let entries = self.accesses.entries().len();
        self.waits += u64::from(std::mem::replace(&mut self.entries_at_wait, entries) != entries);
    }
}

/// Reads the record of an entry that a call has just asked for, if that takes next to no time. It
/// runs on the function's stack, and as part of its compute.
pub type ReadAtOnce<'a> = &'a mut dyn FnMut(&AccessSet, usize) -> Option<Observed>;

/// A call while its guest runs.
pub(crate) struct Running<'a> {
    pub(crate) state: &'a mut CallState,
    pub(crate) limits: &'a Limits,
    pub(crate) clock: &'a Clock,
    pub(crate) deadline_ns: u64,
    pub(crate) read_at_once: Option<ReadAtOnce<'a>>,
    /// How many records it has been given so and has not yet awaited. Awaiting one is a checkpoint.
    pub(crate) unawaited: u32,
    /// The guest was told that its slice is used up.
    pub(crate) yielded: bool,
    /// What the guest passed to `succeed` or `fail`.
    pub(crate) payload: Range,
    /// What the entry of a module needs beside all this.
    #[cfg(modules)]
    pub(crate) module: (&'a crate::Library, &'a crate::Rules),
}

/// The name of a table that may be marked as ordered.
///
/// # Safety
///
/// But for that mark, the range is readable for `'a`.
pub(crate) unsafe fn table_name<'a>(table: Range) -> Result<&'a [u8], Fault> {
    match table.len & !abi::ORDERED {
        // SAFETY: the caller's promise.
        len @ 1..=abi::TABLE_NAME_BYTES_MAX => Ok(unsafe { Range { len, ..table }.bytes() }),
        _ => Err(Fault::BadTableName),
    }
}

impl Running<'_> {
    /// # Safety
    ///
    /// As for [`table_name`].
    #[inline(always)]
    pub(crate) unsafe fn entry(&mut self, table: Range, key: &[u8]) -> Result<usize, Fault> {
        self.limits.check(Limit::KeyBytes, key.len())?;
        let accesses = &mut self.state.accesses;
        // SAFETY: the caller's promise.
        let entry = unsafe {
            match table.len {
                1..=abi::TABLE_NAME_BYTES_MAX => accesses.touch(table.bytes(), key),
                _ => accesses.touch_ordered(table_name(table)?, key),
            }
        };
        self.check_size()?;
        self.trace_use(entry);
        Ok(entry)
    }

    #[inline(always)]
    pub(crate) fn trace_use(&mut self, entry: usize) {
        if let Some(tracer) = self.state.tracer() {
            tracer.note_use(entry, self.clock);
        }
    }

    /// # Safety
    ///
    /// As for [`table_name`].
    #[inline(always)]
    pub(crate) unsafe fn entry_to_write(
        &mut self,
        table: Range,
        key: &[u8],
        len: usize,
    ) -> Result<usize, Fault> {
        if self.state.read_only {
            return Err(Fault::WroteThoughReadOnly);
        }
        self.limits.check(Limit::ValueBytes, len)?;
        // SAFETY: the caller's promise.
        unsafe { self.entry(table, key) }
    }

    #[inline]
    pub(crate) fn write(&mut self, entry: usize, update: Update) -> Result<(), Fault> {
        self.state.accesses.write(entry, update);
        if let Some(tracer) = self.state.tracer() {
            tracer.note_write(entry, self.clock);
        }
        self.check_size()
    }

    #[inline]
    pub(crate) fn check_size(&self) -> Result<(), Fault> {
        let bytes = self.state.accesses.bytes() + self.state.draft_bytes;
        Ok(self.limits.check(Limit::TransactionBytes, bytes)?)
    }

    #[inline]
    pub(crate) fn expiry_ms(&self, ttl_ms: u64) -> u64 {
        abi::expiry_ms(self.state.attempt.now_us, ttl_ms)
    }
}
