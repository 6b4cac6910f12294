//! Waking calls when something that they have read changes.
//!
//! Watches that expect the same of the same keys stand in one queue, and a write there wakes only the
//! first. If that finds its reads as they were, then so would the rest. Otherwise its call runs, and
//! its watch then ends or looks again. A watch that ends passes its wake-up to the next. So a job that
//! one worker takes wakes few others, while a change that lasts reaches them all.
//!
//! A watch joins its queues before it first looks, and a commit asks for them while it holds its
//! latches. So one of the two sees the other.

mod read_set;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::Waker;

use splinter_txn::{KeyHasher, NEVER};
use splinter_wire::Version;

pub use self::read_set::ReadSet;
use self::read_set::{Condition, Keys};
use crate::reservations::KeyId;
use crate::store::Store;
use crate::sync::Mutex;
use crate::sync::atomic::{AtomicU64, Ordering::SeqCst, fence};
use crate::sync::epoch::Guard;

/// A commit looks its keys up one by one for at least this many steps.
const WORK_MIN: usize = 16;

/// A watch's place in a queue: by the version that it read, its call's age, and a number of its own.
/// If a read holds, so do those of later versions.
type Place = (Version, i64, u64);

#[derive(Default)]
pub(crate) struct Watches {
    /// A bit for each watched table, by its hash. While that is clear, a writer looks no further.
    tables: AtomicU64,
    state: Mutex<State>,
}

/// A queue's table, the hash of what all its keys begin with, and its condition. None comes first.
type QueueKey = (KeyId, u64, Option<Arc<Condition>>);

#[derive(Default)]
struct State {
    /// Numbers the queues and the watches.
    issued: u64,
    queues: BTreeMap<QueueKey, Queue>,
    /// By their queues' numbers, and their places there.
    wakers: Wakers,
    /// For each table and each length of a prefix, how many queues of ranges have it.
    prefix_lens: BTreeMap<(KeyId, usize), usize>,
    /// For each bit of the tables, how many queues have it.
    queues_by_bit: BTreeMap<u64, usize>,
}

type Wakers = BTreeMap<(u64, Place), Waker>;

struct Queue {
    number: u64,
    /// The watch that has been woken, and has yet to find its reads unchanged or to end.
    woken: Option<u64>,
    /// There has been a write since that one last began to look.
    is_written: bool,
}

impl Queue {
    /// The number of its first watch, and that one's waker.
    fn first<'a>(&self, wakers: &'a Wakers) -> Option<(u64, &'a Waker)> {
        let (&(queue, place), waker) =
            wakers.range((self.number, (Version(0), i64::MIN, 0))..).next()?;
        (queue == self.number).then_some((place.2, waker))
    }

    fn note_write(&mut self, wakers: &Wakers) {
        self.is_written = true;
        if self.woken.is_none() {
            self.wake_first(wakers);
        }
    }

    fn wake_first(&mut self, wakers: &Wakers) {
        let first = self.first(wakers).inspect(|(_, waker)| waker.wake_by_ref());
        self.woken = first.map(|(number, _)| number);
    }
}

fn bit_of(table: KeyId) -> u64 {
    1 << (table.0 % 64)
}

/// Adds to a count, and removes it at zero.
fn count<K: Ord + Copy>(counts: &mut BTreeMap<K, usize>, key: K, change: isize) {
    let count = counts.entry(key).or_default();
    *count = count.strict_add_signed(change);
    if *count == 0 {
        counts.remove(&key);
    }
}

impl State {
    /// Finds the queues that hold a key by its prefixes. Returns how much work that was.
    fn note_write(&mut self, table: KeyId, key: &[u8], hasher: &KeyHasher) -> usize {
        let lens = self.prefix_lens.range((table, 0)..(table, key.len())).map(|(&(_, len), _)| len);
        let mut work = 0;
        for prefix in lens.chain([key.len()]).map(|len| &key[..len]) {
            let hash = hasher.hash(prefix);
            let queues = self.queues.range_mut((table, hash, None)..);
            for ((.., condition), queue) in
                queues.take_while(|(it, _)| (it.0, it.1) == (table, hash))
            {
                if condition.as_ref().is_some_and(|it| it.keys.contain(key)) {
                    queue.note_write(&self.wakers);
                }
                work += 1;
            }
            work += 1 + prefix.len() / 256;
        }
        work
    }

    /// The same for many keys, by one pass over all queues.
    #[cold]
    fn note_many_writes(&mut self, mut keys: Vec<(KeyId, &[u8])>) {
        keys.sort_unstable();
        for ((table, _, condition), queue) in &mut self.queues {
            let Some(Condition { keys: watched, .. }) = condition.as_deref() else { continue };
            let first = keys.get(keys.partition_point(|&key| key < (*table, watched.least())));
            if first.is_some_and(|(written, key)| written == table && watched.contain(key)) {
                queue.note_write(&self.wakers);
            }
        }
    }

    /// Counts a queue that has come or gone.
    fn count_queue(&mut self, (table, _, condition): &QueueKey, change: isize) {
        count(&mut self.queues_by_bit, bit_of(*table), change);
        if let Some(Condition { keys: keys @ Keys::Range(..), .. }) = condition.as_deref() {
            count(&mut self.prefix_lens, (*table, keys.prefix().len()), change);
        }
    }

    /// Returns the queue's own key, whose condition all its watches share.
    fn join(&mut self, key: QueueKey, place: Place, waker: &Waker) -> QueueKey {
        if !self.queues.contains_key(&key) {
            self.issued += 1;
            self.queues
                .insert(key.clone(), Queue { number: self.issued, woken: None, is_written: false });
            self.count_queue(&key, 1);
        }
        let (key, queue) = self.queues.get_key_value(&key).expect("it is there now");
        self.wakers.insert((queue.number, place), waker.clone());
        key.clone()
    }

    fn leave(&mut self, key: &QueueKey, place: Place) {
        let queue = self.queues.get_mut(key).expect("the watch is in it");
        self.wakers.remove(&(queue.number, place));
        if queue.first(&self.wakers).is_none() {
            self.queues.remove(key);
            self.count_queue(key, -1);
        } else if queue.woken == Some(place.2) {
            queue.wake_first(&self.wakers);
        }
    }
}

impl Watches {
    /// The bits of the watched tables.
    #[inline(always)]
    pub(crate) fn tables(&self) -> u64 {
        self.tables.load(SeqCst)
    }

    fn publish(&self, state: &State) {
        self.tables.store(state.queues_by_bit.keys().sum(), SeqCst);
    }

    /// Wakes the watches of a table that may have been dropped.
    pub(crate) fn note_drop(&self, table: KeyId) {
        let State { queues, wakers, .. } = &mut *self.state.lock();
        let queues = queues.range_mut((table, 0, None)..).take_while(|(key, _)| key.0 == table);
        queues.for_each(|(_, queue)| queue.note_write(wakers));
    }
}

/// A read set that is being watched. Dropping it passes on any wake-up that it has had.
pub struct Watch {
    watches: Arc<Watches>,
    born_ns: i64,
    number: u64,
    /// Its queues, each with the version that it has read there.
    reads: Box<[(QueueKey, Version)]>,
}

impl Watch {
    /// Does something to each queue in which this is the watch that has been woken.
    fn where_woken(&self, change: impl Fn(&mut Queue, &Wakers)) {
        let State { queues, wakers, .. } = &mut *self.watches.state.lock();
        for (key, _) in &self.reads {
            let queue = queues.get_mut(key).expect("the watch is in it");
            if queue.woken == Some(self.number) {
                change(queue, wakers);
            }
        }
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        let mut state = self.watches.state.lock();
        for (key, version) in &self.reads {
            state.leave(key, (*version, self.born_ns, self.number));
        }
        self.watches.publish(&state);
    }
}

impl Store {
    /// Has `waker` woken when it is worth asking whether the reads [still hold](Store::look_at). That
    /// must be asked once to begin with. Of two calls, the one with the lower `born_ns` is woken first.
    pub fn watch(&self, reads: ReadSet, born_ns: i64, waker: &Waker) -> Watch {
        let mut state = self.watches.state.lock();
        state.issued += 1;
        let number = state.issued;
        let reads = reads.0.into_iter().map(|(condition, version)| {
            let (table, hash) =
                (self.table_id(&condition.table), self.hasher.hash(condition.keys.prefix()));
            let key = (table, hash, Some(Arc::new(condition)));
            (state.join(key, (version, born_ns, number), waker), version)
        });
        let reads = reads.collect();
        self.watches.publish(&state);
        fence(SeqCst);
        Watch { watches: self.watches.clone(), born_ns, number, reads }
    }

    /// If a watch's reads still hold, it sleeps on, and this is when the first of them may expire.
    pub fn look_at(&self, watch: &Watch, now_ms: u64, guard: &Guard) -> Option<u64> {
        watch.where_woken(|queue, _| queue.is_written = false);
        let until_ms =
            watch.reads.iter().try_fold(NEVER, |until_ms, ((.., condition), version)| {
                Some(until_ms.min(self.holds_until_ms(
                    condition.as_ref()?,
                    *version,
                    now_ms,
                    guard,
                )?))
            })?;
        watch.where_woken(|queue, wakers| {
            queue.woken = None;
            if queue.is_written || queue.first(wakers).is_some_and(|(it, _)| it != watch.number) {
                queue.wake_first(wakers);
            }
        });
        Some(until_ms)
    }

    /// Wakes the watches of keys that have been written, in the tables that have `watched` bits.
    pub(crate) fn note_writes<'a>(
        &self,
        watched: u64,
        keys: impl Iterator<Item = (&'a [u8], &'a [u8])>,
    ) {
        let keys = keys.map(|(table, key)| (self.table_id(table), key));
        let mut keys = keys.filter(|(table, _)| watched & bit_of(*table) != 0).peekable();
        if keys.peek().is_none() {
            return;
        }
        // Each key may meet every queue, so the rest of a large commit is dealt with at one go.
        let (mut state, mut work) = (self.watches.state.lock(), 0);
        while let Some((table, key)) = keys.next_if(|_| work <= state.queues.len() + WORK_MIN) {
            work += state.note_write(table, key, &self.hasher);
        }
        if keys.peek().is_some() {
            state.note_many_writes(keys.collect());
        }
    }
}
