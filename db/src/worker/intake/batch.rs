//! A batch of a connection's requests, whose cache misses have begun before the first is served.

use arrayvec::ArrayVec;
use crossbeam_epoch::Guard;
use splinter_store::{LastTable, Probe};
use splinter_wire::request::{Address, Close, Get, Invoke, Open, Resume};
use splinter_wire::{Envelope, Inbox, Message, Position, Request};

use super::private::{Preview, PrivateRequests};
use crate::session::{Session, Sessions};

/// How many requests are read at once.
const LEN_MAX: usize = 32;

/// How many keys of other requests than gets are prefetched.
const OTHERS_MAX: usize = 2 * LEN_MAX;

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
    /// If it is a get from a table that exists, its lookup has begun.
    pub(super) get: Option<(Get<'a>, Probe<'a>)>,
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
    guard: &'a Guard,
) {
    let (mut tables, mut others) = (LastTable::default(), ArrayVec::new());
    let (mut last, mut may_wait) = (None, false);
    while !batch.is_full()
        && !may_wait
        && let Ok(Some(envelope)) = inbox.next(&mut position)
        && !changes_sessions(envelope.kind)
    {
        let id = envelope.route.session;
        let session = match last {
            Some((last_id, session)) if last_id == id => session,
            _ => last.insert((id, sessions.get(id))).1,
        };
        let get = session.and_then(|session| {
            let store = &session.identity.tenant.store;
            match envelope.kind {
                Get::KIND => {
                    let (get, _) = envelope.decode::<Get<'_>>().ok()?;
                    let table = tables.find(store, get.table, guard)?;
                    return Some((get, store.probe_in(table, get.key, guard)));
                }
                Invoke::KIND => {}
                _ => {
                    let mut begin = |Address { table, key, .. }| {
                        Some(store.probe_in(tables.find(store, table, guard)?, key, guard))
                    };
                    match private.and_then(|private| private.preview(&envelope)) {
                        Some(Preview::Uses(address)) if !others.is_full() => {
                            others.extend(begin(address))
                        }
                        Some(Preview::Uses(_)) => {}
                        Some(Preview::Call) => may_wait = true,
                        None => begin_others(&envelope, &mut others, begin),
                    }
                }
            }
            None
        });
        batch.push(Item { envelope, after: position, session, get });
        if let Some(arrived) = batch.len().checked_sub(LAG + 1) {
            batch[arrived].advance();
        }
    }
    let advanced = batch.len().saturating_sub(LAG);
    batch[advanced..].iter_mut().for_each(Item::advance);
    others.iter_mut().for_each(|probe| probe.advance(LINES));
    let gets = batch[..advanced].iter().filter_map(|item| item.get.as_ref());
    gets.for_each(|(_, probe)| probe.advance_further(LINES));
}

impl Item<'_> {
    #[inline(always)]
    fn advance(&mut self) {
        if let Some((_, probe)) = &mut self.get {
            probe.advance(LINES);
        }
    }
}

/// Begins lookups of the keys that a request will touch, only to warm the cache.
fn begin_others<'a>(
    envelope: &Envelope<'a>,
    probes: &mut ArrayVec<Probe<'a>, OTHERS_MAX>,
    mut begin: impl FnMut(Address<'a>) -> Option<Probe<'a>>,
) {
    let room = probes.remaining_capacity();
    let mut add = |address| probes.extend(begin(address));
    match Request::decode(envelope).map(|(request, _)| request) {
        Ok(Request::Write(it)) => it.changes.flatten().take(room).for_each(|it| add(it.address)),
        Ok(Request::Fetch(it)) => it.wants.flatten().take(room).for_each(|it| add(it.address)),
        Ok(Request::Commit(it)) => it.reads.flatten().take(room).for_each(|it| add(it.address)),
        Ok(Request::MultiGet(it)) => {
            it.keys.flatten().take(room).for_each(|key| add(Address::new(it.table, key)))
        }
        _ => {}
    }
}
