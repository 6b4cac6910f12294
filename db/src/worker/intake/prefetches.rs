//! The lookups that are begun for a batch's requests, so that their cache misses overlap.

use std::ops::Range;

use arrayvec::ArrayVec;
use crossbeam_epoch::Guard;
use splinter_store::{LastTable, Prefetched, Probe, Store};
use splinter_wire::request::{self, Address, Change, Get, Write};
use splinter_wire::{Envelope, List, Message, Reader, Request};

use crate::session::Binding;

/// How many keys are prefetched, beside those of gets.
const KEYS_MAX: usize = 128;

/// A longer key is not prefetched. Its length has not been checked against any limit yet.
const KEY_BYTES_MAX: usize = 256;

/// A bucket has arrived once this many more lookups have begun. Prefetches are spread out so, because
/// a burst of them would stall on the processor's few page walkers.
pub(super) const LAG: usize = 8;

/// How many cache lines of a record are prefetched.
pub(super) const LINES: usize = 3;

pub(super) struct Prefetches<'a> {
    tables: LastTable<'a>,
    keys: ArrayVec<Prefetched<'a>, KEYS_MAX>,
    guard: &'a Guard,
}

impl<'a> Prefetches<'a> {
    #[inline(always)]
    pub(super) fn new(guard: &'a Guard) -> Self {
        Self { tables: LastTable::default(), keys: ArrayVec::new(), guard }
    }

    /// Begins a get's lookup, if its table exists. The caller keeps it, and advances it.
    #[inline(always)]
    pub(super) fn begin_get(&mut self, store: &'a Store, get: Get<'_>) -> Option<Probe<'a>> {
        Some(store.probe_in(self.tables.find(store, get.table, self.guard)?, get.key, self.guard))
    }

    #[inline(always)]
    pub(super) fn add(&mut self, store: &'a Store, Address { table, key, .. }: Address<'_>) {
        if !self.keys.is_full()
            && key.len() <= KEY_BYTES_MAX
            && let Some(prefetched) = self.tables.prefetch(store, table, key, self.guard)
        {
            self.keys.push(prefetched);
            if let Some(arrived) = self.keys.len().checked_sub(LAG + 1) {
                self.keys[arrived].probe.advance(LINES);
            }
        }
    }

    /// Adds the likely keys of a call with these arguments, and returns their places.
    #[inline(always)]
    pub(super) fn add_call(
        &mut self,
        store: &'a Store,
        binding: &Binding,
        arguments: &[u8],
    ) -> Range<usize> {
        let start = self.keys.len();
        binding.extension.library.warm();
        binding.likely_keys.each(
            arguments,
            #[inline(always)]
            |address| self.add(store, address),
        );
        start..self.keys.len()
    }

    /// Adds the keys that a plain request will touch.
    #[inline(never)]
    pub(super) fn add_request(&mut self, store: &'a Store, envelope: &Envelope<'_>) {
        let room = self.keys.remaining_capacity();
        let mut add = |address| self.add(store, address);
        if envelope.kind == Write::<u64>::KIND
            && let Ok(Write { changes }) =
                Reader(envelope.body).field::<Write<List<'_, Change<'_>>>>()
        {
            return changes.flatten().take(room).for_each(|it| add(it.address));
        }
        if envelope.kind == request::Range::KIND {
            return;
        }
        match Request::decode(envelope).map(|(request, _)| request) {
            Ok(Request::Fetch(it)) => it.wants.flatten().take(room).for_each(|it| add(it.address)),
            Ok(Request::Commit(it)) => it.reads.flatten().take(room).for_each(|it| add(it.address)),
            Ok(Request::MultiGet(it)) => {
                it.keys.flatten().take(room).for_each(|key| add(Address::new(it.table, key)))
            }
            _ => {}
        }
    }

    /// Starts to load the records that are not on their way yet.
    #[inline(always)]
    pub(super) fn finish(&mut self) {
        let advanced = self.keys.len().saturating_sub(LAG);
        self.keys[advanced..].iter_mut().for_each(|it| it.probe.advance(LINES));
        self.keys[..advanced].iter().for_each(|it| it.probe.advance_further(LINES));
    }

    #[inline(always)]
    pub(super) fn at(&self, places: Range<usize>) -> &[Prefetched<'a>] {
        &self.keys[places]
    }
}
