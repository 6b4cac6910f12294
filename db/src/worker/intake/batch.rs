//! A batch of a connection's requests, whose cache misses have begun before the first is served.

use std::ops::Range;
use std::sync::Arc;

use arrayvec::ArrayVec;
use crossbeam_epoch::Guard;
use splinter_store::{LastTable, Prefetched, Probe, Store};
use splinter_wire::request::{Address, Close, Get, Invoke, Open, Resume};
use splinter_wire::{Envelope, Inbox, Message, Placement, Position, Request};

use super::private::{Preview, PrivateRequests};
use crate::session::{Binding, Session, Sessions};
use crate::worker::executor::is_quick;
use crate::worker::thread::ThreadState;

/// How many requests are read at once.
const LEN_MAX: usize = 32;

/// How many keys of other requests than gets are prefetched.
const PREFETCHES_MAX: usize = 4 * LEN_MAX;

/// About how many bytes of arguments are translated ahead, which may turn out to be in vain.
const TRANSLATED_BYTES_MAX: usize = 16 << 10;

/// A bucket has arrived once this many more requests have been read. Prefetches are spread out
/// so, because a burst of them would stall on the processor's few page walkers.
const LAG: usize = 8;

/// How many cache lines of a record are prefetched.
const LINES: usize = 3;

pub(super) struct Item<'a> {
    pub(super) envelope: Envelope<'a>,
    /// The place of the next request.
    pub(super) after: Position,
    pub(super) session: Option<&'a Session>,
    pub(super) prepared: Prepared<'a>,
}

/// What has been done for a request already.
pub(super) enum Prepared<'a> {
    /// It is a get from a table that exists, and its lookup has begun.
    Get(Get<'a>, Probe<'a>),
    /// It calls a function that its session has called before.
    Call(Call<'a>),
    Nothing,
}

pub(super) struct Call<'a> {
    /// It is taken when the call is served.
    pub(super) binding: Option<Arc<Binding>>,
    pub(super) asked: Placement,
    pub(super) age_ns: u64,
    arguments: Arguments<'a>,
    /// The places of its likely keys among the prefetches, if it is quick.
    prefetched: Option<Range<u8>>,
}

enum Arguments<'a> {
    Sent(&'a [u8]),
    Translated(Range<u32>),
}

/// What the requests of a batch share.
pub(super) struct Shared<'a> {
    tables: LastTable<'a>,
    /// The lookups that have begun for other requests than gets.
    prefetches: ArrayVec<Prefetched<'a>, PREFETCHES_MAX>,
    /// The arguments of the calls that came as private requests.
    translated: &'a mut Vec<u8>,
    guard: &'a Guard,
}

pub(super) type Batch<'a> = ArrayVec<Item<'a>, LEN_MAX>;

/// Whether a request opens or closes a session. None is in a batch, which borrows the sessions.
#[inline]
pub(super) fn changes_sessions(kind: u8) -> bool {
    [Open::KIND, Resume::KIND, Close::KIND].contains(&kind)
}

/// Fills an empty batch with the requests from `position` on, as far as they are whole.
#[inline]
pub(super) fn read<'a>(
    batch: &mut Batch<'a>,
    inbox: &'a Inbox,
    mut position: Position,
    sessions: &'a Sessions,
    private: Option<&dyn PrivateRequests>,
    thread: &ThreadState,
    shared: &mut Shared<'a>,
) {
    let (mut last, mut is_last, guard) = (None, false, shared.guard);
    while !batch.is_full()
        && !is_last
        && let Ok(Some(mut envelope)) = inbox.next(&mut position)
        && !changes_sessions(envelope.kind)
    {
        let id = envelope.route.session;
        let session = match last {
            Some((last_id, session)) if last_id == id => session,
            _ => last.insert((id, sessions.get(id))).1,
        };
        let prepared = session.and_then(
            #[inline(always)]
            |session| {
                let store = &session.identity.tenant.store;
                match envelope.kind {
                    Get::KIND => {
                        let (get, _) = envelope.decode::<Get<'_>>().ok()?;
                        let table = shared.tables.find(store, get.table, guard)?;
                        return Some(Prepared::Get(get, store.probe_in(table, get.key, guard)));
                    }
                    Invoke::KIND => {
                        return shared
                            .prepare_invoke(session, &envelope, thread)
                            .map(Prepared::Call);
                    }
                    _ => {}
                }
                match private.and_then(|private| Some((private.preview(&envelope)?, private))) {
                    Some((Preview::Uses(address), _)) => shared.prefetch(store, address),
                    Some((Preview::Call(function), private)) => {
                        let call =
                            shared.translate(private, session, function, &mut envelope, thread);
                        // Unless it is quick, the requests behind it must wait and are not worth reading.
                        is_last = call.as_ref().is_none_or(|call| call.prefetched.is_none())
                            || shared.translated.len() > TRANSLATED_BYTES_MAX;
                        return call.map(Prepared::Call);
                    }
                    None => shared.prefetch_for(store, &envelope),
                }
                None
            },
        );
        let prepared = prepared.unwrap_or(Prepared::Nothing);
        batch.push(Item { envelope, after: position, session, prepared });
        if let Some(arrived) = batch.len().checked_sub(LAG + 1) {
            batch[arrived].advance();
        }
    }
    let advanced = batch.len().saturating_sub(LAG);
    batch[advanced..].iter_mut().for_each(Item::advance);
    shared.finish_prefetches();
    for item in &batch[..advanced] {
        if let Prepared::Get(_, probe) = &item.prepared {
            probe.advance_further(LINES);
        }
    }
}

impl Item<'_> {
    #[inline(always)]
    fn advance(&mut self) {
        if let Prepared::Get(_, probe) = &mut self.prepared {
            probe.advance(LINES);
        }
    }
}

impl<'a> Shared<'a> {
    #[inline(always)]
    pub(super) fn new(translated: &'a mut Vec<u8>, guard: &'a Guard) -> Self {
        translated.clear();
        Self { tables: LastTable::default(), prefetches: ArrayVec::new(), translated, guard }
    }

    #[inline(always)]
    pub(super) fn arguments<'b>(&'b self, call: &Call<'b>) -> &'b [u8] {
        match &call.arguments {
            Arguments::Sent(arguments) => arguments,
            Arguments::Translated(at) => &self.translated[at.start as usize..at.end as usize],
        }
    }

    /// The lookups that have begun for a call, if it is quick.
    #[inline(always)]
    pub(super) fn prefetched(&self, call: &Call<'_>) -> Option<&[Prefetched<'a>]> {
        call.prefetched.as_ref().map(|at| &self.prefetches[at.start.into()..at.end.into()])
    }

    /// A call that is being retried or explained is left to go the long way.
    #[inline(always)]
    fn prepare_invoke(
        &mut self,
        session: &'a Session,
        envelope: &Envelope<'a>,
        thread: &ThreadState,
    ) -> Option<Call<'a>> {
        let (Invoke { placement: asked, function, arguments }, hints) = envelope.decode().ok()?;
        let is_plain = hints.aborts == 0 && !hints.explain && !hints.trace;
        let binding = is_plain.then(|| session.bound(function))??;
        let prefetched = is_quick(&binding, asked, thread).then(
            #[inline(always)]
            || self.prefetch_likely(session, &binding, arguments),
        );
        let (binding, arguments) = (Some(binding), Arguments::Sent(arguments));
        Some(Call { binding, asked, age_ns: hints.age_ns, arguments, prefetched })
    }

    #[inline(never)]
    fn translate(
        &mut self,
        private: &dyn PrivateRequests,
        session: &'a Session,
        function: &[u8],
        envelope: &mut Envelope<'a>,
        thread: &ThreadState,
    ) -> Option<Call<'a>> {
        let binding =
            (envelope.body.len() <= TRANSLATED_BYTES_MAX).then(|| session.bound(function))??;
        let (start, asked) = (self.translated.len(), Placement::Server);
        envelope.route = private.translate(envelope, binding.signature(), self.translated)?;
        let translated = std::mem::take(self.translated);
        let prefetched = is_quick(&binding, asked, thread)
            .then(|| self.prefetch_likely(session, &binding, &translated[start..]));
        let arguments = Arguments::Translated(start as u32..translated.len() as u32);
        *self.translated = translated;
        Some(Call { binding: Some(binding), asked, age_ns: 0, arguments, prefetched })
    }

    #[inline(always)]
    fn prefetch(&mut self, store: &'a Store, Address { table, key, .. }: Address<'_>) {
        if !self.prefetches.is_full()
            && let Some(prefetched) = self.tables.prefetch(store, table, key, self.guard)
        {
            self.prefetches.push(prefetched);
            if let Some(arrived) = self.prefetches.len().checked_sub(LAG + 1) {
                self.prefetches[arrived].probe.advance(LINES);
            }
        }
    }

    /// Prefetches a call's likely keys, and returns their places.
    #[inline(always)]
    fn prefetch_likely(
        &mut self,
        session: &'a Session,
        binding: &Binding,
        arguments: &[u8],
    ) -> Range<u8> {
        let (store, start) = (&session.identity.tenant.store, self.prefetches.len() as u8);
        binding.likely_keys.each(
            arguments,
            #[inline(always)]
            |address| self.prefetch(store, address),
        );
        start..self.prefetches.len() as u8
    }

    /// Prefetches the keys that a plain request will touch.
    #[inline(never)]
    fn prefetch_for(&mut self, store: &'a Store, envelope: &Envelope<'_>) {
        let room = self.prefetches.remaining_capacity();
        let mut add = |address| self.prefetch(store, address);
        match Request::decode(envelope).map(|(request, _)| request) {
            Ok(Request::Write(it)) => {
                it.changes.flatten().take(room).for_each(|it| add(it.address))
            }
            Ok(Request::Fetch(it)) => it.wants.flatten().take(room).for_each(|it| add(it.address)),
            Ok(Request::Commit(it)) => it.reads.flatten().take(room).for_each(|it| add(it.address)),
            Ok(Request::MultiGet(it)) => {
                it.keys.flatten().take(room).for_each(|key| add(Address::new(it.table, key)))
            }
            _ => {}
        }
    }

    #[inline(always)]
    fn finish_prefetches(&mut self) {
        let advanced = self.prefetches.len().saturating_sub(LAG);
        self.prefetches[advanced..].iter_mut().for_each(|it| it.probe.advance(LINES));
        self.prefetches[..advanced].iter().for_each(|it| it.probe.advance_further(LINES));
    }
}
