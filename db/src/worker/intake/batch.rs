//! A batch of a connection's requests, whose cache misses have begun before the first is served.

use std::ops::Range;

use arrayvec::ArrayVec;
use crossbeam_epoch::Guard;
use splinter_store::Probe;
use splinter_wire::request::{Close, Get, Invoke, Open, Resume};
use splinter_wire::{Envelope, Hints, Inbox, Message, Placement, Position};

use super::prefetches::{LAG, LINES, Prefetches};
use super::private::{Preview, PrivateRequests};
use crate::session::{Session, Sessions};
use crate::worker::executor::is_quick;
use crate::worker::taken::Taken;
use crate::worker::thread::ThreadState;

/// How many requests are read at once.
pub(super) const LEN_MAX: usize = 32;

/// About how many bytes of arguments are translated ahead, which may turn out to be in vain.
const TRANSLATED_BYTES_MAX: usize = 16 << 10;

pub(super) struct Batch<'a> {
    pub(super) items: ArrayVec<Item<'a>, LEN_MAX>,
    /// One for each item that is a prepared call, in the same order.
    pub(super) calls: ArrayVec<Call<'a>, LEN_MAX>,
    pub(super) prefetches: Prefetches<'a>,
    /// The arguments of the calls that came as private requests.
    pub(super) translated: &'a mut Vec<u8>,
    /// Its tenant has room for calls. If not, preparing them at every try would be wasted.
    has_room: bool,
    /// The requests behind its last one must wait, so they are not worth reading yet.
    is_over: bool,
}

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
    Call,
    Nothing,
}

pub(super) struct Call<'a> {
    pub(super) taken: Taken,
    pub(super) arguments: Arguments<'a>,
    /// The places of its likely keys among the prefetches, if it is quick.
    pub(super) prefetched: Option<Range<usize>>,
}

pub(super) enum Arguments<'a> {
    Sent(&'a [u8]),
    Translated(Range<usize>),
}

impl<'a> Arguments<'a> {
    #[inline(always)]
    pub(super) fn bytes(&self, translated: &'a [u8]) -> &'a [u8] {
        match self {
            Self::Sent(arguments) => arguments,
            Self::Translated(place) => &translated[place.clone()],
        }
    }
}

/// Whether a request opens or closes a session. None is in a batch, which borrows the sessions.
#[inline]
pub(super) fn changes_sessions(kind: u8) -> bool {
    [Open::KIND, Resume::KIND, Close::KIND].contains(&kind)
}

impl<'a> Batch<'a> {
    #[inline(always)]
    pub(super) fn new(translated: &'a mut Vec<u8>, has_room: bool, guard: &'a Guard) -> Self {
        translated.clear();
        let prefetches = Prefetches::new(guard);
        Self {
            items: ArrayVec::new(),
            calls: ArrayVec::new(),
            prefetches,
            translated,
            has_room,
            is_over: false,
        }
    }

    /// Fills an empty batch with the requests from `position` on, as far as they are whole.
    // Inlined, this loop would compete for registers with the one that serves the batch.
    #[inline(never)]
    pub(super) fn read(
        &mut self,
        inbox: &'a Inbox,
        mut position: Position,
        sessions: &'a Sessions,
        private: Option<&dyn PrivateRequests>,
        thread: &ThreadState,
    ) {
        let mut last = None;
        while !self.items.is_full()
            && !self.is_over
            && let Ok(Some(envelope)) = inbox.next(&mut position)
            && !changes_sessions(envelope.kind)
        {
            let id = envelope.route.session;
            let session = match last {
                Some((last_id, session)) if last_id == id => session,
                _ => last.insert((id, sessions.get(id))).1,
            };
            let item = |prepared| Item { envelope, after: position, session, prepared };
            if let (Some(session), Get::KIND) = (session, envelope.kind)
                && let Some(get) = self.prepare_get(session, &envelope)
            {
                self.items.push(item(get));
            } else {
                let call = session.and_then(|session| match envelope.kind {
                    Invoke::KIND => self.prepare_invoke(session, &envelope, thread),
                    _ => self.prepare_other(session, envelope, private, thread),
                });
                self.items.push(item(call.map_or(Prepared::Nothing, |()| Prepared::Call)));
            }
            if let Some(arrived) = self.items.len().checked_sub(LAG + 1) {
                self.items[arrived].advance();
            }
        }
        let advanced = self.items.len().saturating_sub(LAG);
        self.items[advanced..].iter_mut().for_each(Item::advance);
        self.prefetches.finish();
        for item in &self.items[..advanced] {
            if let Prepared::Get(_, probe) = &item.prepared {
                probe.advance_further(LINES);
            }
        }
    }

    #[inline(always)]
    fn prepare_get(
        &mut self,
        session: &'a Session,
        envelope: &Envelope<'a>,
    ) -> Option<Prepared<'a>> {
        let (get, _) = envelope.decode().ok()?;
        Some(Prepared::Get(get, self.prefetches.begin_get(&session.identity.tenant.store, get)?))
    }

    /// A call that is being retried or explained is left to go the long way.
    #[inline(never)]
    fn prepare_invoke(
        &mut self,
        session: &'a Session,
        envelope: &Envelope<'a>,
        thread: &ThreadState,
    ) -> Option<()> {
        let (Invoke { placement: asked, function, arguments }, hints) = envelope.decode().ok()?;
        (self.has_room && hints.aborts == 0 && !hints.explain && !hints.trace).then_some(())?;
        let binding = session.bound(function)?;
        let taken = Taken::new(binding, envelope.route, asked, &hints);
        self.add_call(session, taken, Arguments::Sent(arguments), thread);
        Some(())
    }

    /// Passes if the request is now a prepared call.
    #[inline(never)]
    fn prepare_other(
        &mut self,
        session: &'a Session,
        envelope: Envelope<'a>,
        private: Option<&dyn PrivateRequests>,
        thread: &ThreadState,
    ) -> Option<()> {
        let store = &session.identity.tenant.store;
        match private.and_then(|private| Some((private.preview(&envelope)?, private))) {
            None => self.prefetches.add_request(store, &envelope),
            Some((Preview::Uses(address), _)) => self.prefetches.add(store, address),
            Some((Preview::Call(function), private)) => {
                self.is_over = true;
                (self.has_room && envelope.body.len() <= TRANSLATED_BYTES_MAX).then_some(())?;
                let (binding, start) = (session.bound(function)?, self.translated.len());
                let route = private.translate(&envelope, binding.signature(), self.translated)?;
                let taken = Taken::new(binding, route, Placement::Server, &Hints::NONE);
                let arguments = Arguments::Translated(start..self.translated.len());
                let is_quick = self.add_call(session, taken, arguments, thread);
                self.is_over = !is_quick || self.translated.len() > TRANSLATED_BYTES_MAX;
                return Some(());
            }
        }
        None
    }

    /// Tells whether the call is quick.
    #[inline(always)]
    fn add_call(
        &mut self,
        session: &'a Session,
        taken: Taken,
        arguments: Arguments<'a>,
        thread: &ThreadState,
    ) -> bool {
        let (store, is_quick) = (&session.identity.tenant.store, is_quick(&taken, thread));
        let prefetched = match is_quick {
            true => Some(self.prefetches.add_call(
                store,
                &taken.binding,
                arguments.bytes(self.translated),
            )),
            false => None,
        };
        self.calls.push(Call { taken, arguments, prefetched });
        is_quick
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
