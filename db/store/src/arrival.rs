//! A store that serves while its records are still being pulled from another server.
//!
//! A key that is present needs nothing from the source. An absent one may only not have come yet,
//! unless it is settled: the source has said that it lacks the key, or it was deleted here. So a
//! pulled record is installed only if its key is neither present nor settled, and an absent key is
//! read or deleted only once it is settled. A put needs no pull, and so can replace a record that the
//! source cannot read.

use std::task::Waker;

use event_listener::Event;
use hashbrown::{HashMap, HashSet};
use splinter_wire::Failure;

use crate::commit::Refusal;
use crate::not_yet::NotYet;
use crate::quota::Quota;
use crate::sync::Mutex;
use crate::sync::atomic::Ordering::{Relaxed, SeqCst};
use crate::sync::atomic::{AtomicBool, AtomicU64};

/// With this many keys waiting to be pulled, others are wanted only when they are tried again.
const WANTED_MAX: usize = 1 << 16;

/// What is remembered of keys that the source lacks. Reads must not use a tenant's quota up.
const LACKING_BYTES_MAX: usize = 8 << 20;

/// How many keys are remembered whose values the source cannot read.
const UNREADABLE_MAX: usize = 1024;

/// What a settled key takes beside its own bytes.
const MARK_BYTES: usize = 64;

/// A table's name and a key, in one allocation.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TableKey(Box<[u8]>);

impl TableKey {
    fn new(table: &[u8], key: &[u8]) -> Self {
        Self([&(table.len() as u16).to_le_bytes(), table, key].concat().into())
    }

    fn footprint(&self) -> usize {
        MARK_BYTES + self.0.len()
    }

    /// The table and the key.
    pub fn parts(&self) -> (&[u8], &[u8]) {
        let (len, rest) = self.0.split_first_chunk().expect("it was put there");
        rest.split_at(u16::from_le_bytes(*len).into())
    }
}

/// What a store knows of the keys that it does not hold, while it is arriving.
#[derive(Default)]
pub struct ArrivingKeys {
    is_under_way: AtomicBool,
    /// About how much has yet to arrive.
    awaited_bytes: AtomicU64,
    keys: Mutex<Option<Keys>>,
    /// Some wanted keys have been pulled, or the arrival is over.
    progress: Event,
}

#[derive(Default)]
struct Keys {
    /// The keys that were deleted here, and what they count against the quota.
    deleted: HashSet<TableKey>,
    deleted_bytes: usize,
    /// Keys that the source lacks. One that is forgotten is only asked for again.
    lacking: HashSet<TableKey>,
    lacking_bytes: usize,
    /// Keys whose values it cannot read, each with its reason. Each reader has it asked again.
    unreadable: HashMap<TableKey, Failure>,
    wanted: HashSet<TableKey>,
    /// The wanted keys that nobody is pulling yet, and who would.
    unasked: Vec<TableKey>,
    puller: Option<Waker>,
}

impl ArrivingKeys {
    pub(crate) fn begin(&self, awaited_bytes: u64) {
        self.keys.lock().get_or_insert_default();
        self.awaited_bytes.store(awaited_bytes, Relaxed);
        self.is_under_way.store(true, SeqCst);
    }

    pub(crate) fn end(&self, quota: &Quota) {
        if let Some(keys) = self.keys.lock().take() {
            quota.refund(keys.deleted_bytes as i64);
        }
        self.is_under_way.store(false, SeqCst);
        self.progress.notify(usize::MAX);
    }

    #[inline]
    pub(crate) fn is_under_way(&self) -> bool {
        self.is_under_way.load(SeqCst)
    }

    /// The answer to work that needs more of the tenant than has come.
    #[cold]
    pub fn not_yet(&self) -> NotYet {
        let listener = self.progress.listen();
        if !self.is_under_way() {
            self.progress.notify(usize::MAX);
        }
        NotYet::Until(listener)
    }

    /// Has all work that waits for the move try again. A write may fit once memory has been freed
    /// or a limit raised, and a key may have been written here, and no event tells of those.
    pub fn retry_waiters(&self) {
        self.progress.notify(usize::MAX);
    }

    /// Whether a write that grows by this much fits beside the records that have yet to come.
    #[cold]
    pub(crate) fn will_fit(&self, growth_bytes: i64, quota: &Quota) -> bool {
        growth_bytes <= 0
            || quota.has_room_for(growth_bytes + self.awaited_bytes.load(Relaxed) as i64)
    }

    pub(crate) fn note_received(&self, bytes: u64) {
        self.awaited_bytes.update(Relaxed, Relaxed, |awaited| awaited.saturating_sub(bytes));
    }

    /// Passes if a key that the store does not hold is settled. Otherwise it has the key pulled.
    pub(crate) fn settle(&self, table: &[u8], key: &[u8]) -> Result<(), Refusal> {
        let mut keys = self.keys.lock();
        let Some(keys) = &mut *keys else { return Ok(()) };
        let place = TableKey::new(table, key);
        if keys.deleted.contains(&place) || keys.lacking.contains(&place) {
            return Ok(());
        }
        let failure = keys.unreadable.get(&place).cloned();
        if keys.wanted.len() < WANTED_MAX && keys.wanted.insert(place.clone()) {
            keys.unasked.push(place);
            keys.puller.take().into_iter().for_each(Waker::wake);
        }
        // Under the lock, so the pull cannot end before this listens.
        Err(failure.map_or_else(|| NotYet::Until(self.progress.listen()).into(), Refusal::from))
    }

    /// Whether the source's record of a key still counts.
    pub(crate) fn awaits(&self, table: &[u8], key: &[u8]) -> bool {
        self.keys.lock().as_ref().is_some_and(|keys| {
            keys.deleted.is_empty() || !keys.deleted.contains(&TableKey::new(table, key))
        })
    }

    /// Notes that the source's record of a key no longer counts.
    #[cold]
    pub(crate) fn note_deleted(&self, table: &[u8], key: &[u8], quota: &Quota) {
        let (mut keys, place) = (self.keys.lock(), TableKey::new(table, key));
        let (Some(keys), bytes) = (&mut *keys, place.footprint()) else { return };
        if keys.deleted.insert(place) {
            keys.deleted_bytes += bytes;
            quota.insist(bytes as i64);
        }
    }

    /// Notes that the source has no record of a key.
    pub fn note_lacking(&self, place: &TableKey) {
        let Some(Keys { lacking, lacking_bytes, .. }) = &mut *self.keys.lock() else {
            return;
        };
        if *lacking_bytes > LACKING_BYTES_MAX {
            (*lacking, *lacking_bytes) = Default::default();
        }
        *lacking_bytes += place.footprint();
        lacking.insert(place.clone());
    }

    /// Notes that the source cannot read the value of a key.
    pub fn note_unreadable(&self, place: &TableKey, failure: Failure) {
        let Some(Keys { unreadable, .. }) = &mut *self.keys.lock() else { return };
        if unreadable.len() >= UNREADABLE_MAX {
            unreadable.clear();
        }
        unreadable.insert(place.clone(), failure);
    }

    /// The keys that were deleted here, which a snapshot must keep.
    pub fn deleted(&self) -> Vec<TableKey> {
        let mut places: Vec<_> =
            self.keys.lock().iter().flat_map(|it| &it.deleted).cloned().collect();
        places.sort_unstable();
        places
    }

    /// Takes up to `most` wanted keys to be pulled. If there are none, `puller` is told of the next.
    pub fn take_wanted(&self, most: usize, puller: &Waker) -> Vec<TableKey> {
        let mut keys = self.keys.lock();
        let Some(Keys { unasked, puller: waiting, .. }) = &mut *keys else {
            return Vec::new();
        };
        *waiting = unasked.is_empty().then(|| puller.clone());
        unasked.drain(..most.min(unasked.len())).collect()
    }

    /// Ends the pulling of some keys. Those that are not resolved by now can be wanted again, so
    /// all that waits is woken.
    pub fn forget_wanted(&self, places: &[TableKey]) {
        let mut keys = self.keys.lock();
        let Some(Keys { wanted, .. }) = &mut *keys else { return };
        places.iter().for_each(|place| _ = wanted.remove(place));
        self.progress.notify(usize::MAX);
    }
}
