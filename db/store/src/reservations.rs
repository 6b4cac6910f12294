//! The way out for work that keeps losing: it waits for its turn at the keys that it uses, and
//! reserves them, so that nobody else can write them until it has committed.
//!
//! Each key has a queue, oldest first. Work whose keys differ does not wait for each other, nor
//! does work that only reads a key. A ticket waits for an older one in a key's queue, and for one
//! that has reserved the key and is running. It does not wait for a younger one that is itself
//! waiting, so there is no deadlock. If it then writes that key, the younger one must start again.
//!
//! A range is reserved as a key that stands for its table, together with its bounds. So tickets that
//! read ranges of a table queue there, and only a write within the bounds waits for them.
//!
//! Only work that runs on the server gets a ticket.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::task::Waker;

use splinter_api::query::Query;

use crate::not_yet::NotYet;
use crate::sync::Mutex;
use crate::sync::atomic::{AtomicBool, Ordering::SeqCst};

/// The hash of a table's name and a key. A false match only delays someone.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct KeyId(pub(crate) u64);

/// A key that is to be written.
#[derive(Clone, Copy)]
pub(crate) struct Written<'a> {
    pub(crate) id: KeyId,
    pub(crate) table: KeyId,
    pub(crate) key: &'a [u8],
}

/// When the work arrived, and a number that tells apart work that arrived together.
type Age = (u64, u64);

/// What a ticket is expected to do with a key.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Intent {
    /// Only to read it, as others may at the same time.
    Read,
    /// To write it.
    Write,
}

#[derive(Default)]
pub(crate) struct Reservations {
    /// Whether any key is reserved. While none is, this is all that a writer looks at.
    any: AtomicBool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    issued: u64,
    holders: BTreeMap<Age, Holder>,
    queued: BTreeMap<(KeyId, Age), Intent>,
    /// Those of the queued that have been granted.
    reserved: BTreeSet<(KeyId, Age)>,
    /// For those of them that stand for tables, the least bounds around all that has been read.
    bounds: BTreeMap<(KeyId, Age), Query<'static>>,
    /// The tickets that are to be woken once what they wait for is out of the way.
    sleepers: BTreeMap<(Wait, Age), Waker>,
}

#[derive(Default)]
struct Holder {
    /// The keys in whose queues it is.
    keys: Vec<KeyId>,
    has_turn: bool,
    awaited: Option<Wait>,
    /// An older ticket has written a key that this one had reserved.
    is_overruled: bool,
    /// The time of its turn's first read, by which all its reads judge expiry.
    now_ms: Option<u64>,
    /// Its place among the sleepers, if it has been one.
    slept_for: Option<Wait>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Wait {
    ToReserve(KeyId),
    ToWrite(KeyId),
}

fn all_at<K: Copy>(key: K) -> RangeInclusive<(K, Age)> {
    (key, (0, 0))..=(key, (u64::MAX, u64::MAX))
}

impl State {
    fn holder(&mut self, age: Age) -> &mut Holder {
        self.holders.get_mut(&age).expect("its ticket is alive")
    }

    /// Puts a ticket in a key's queue, and returns its intent there.
    fn enqueue(&mut self, key: KeyId, age: Age, intent: Intent) -> &mut Intent {
        if !self.queued.contains_key(&(key, age)) {
            self.holder(age).keys.push(key);
        }
        self.queued.entry((key, age)).or_insert(intent)
    }

    /// The keys whose reservations by others than `own` stand in the way of a write.
    fn obstacles(
        &self,
        written: Written<'_>,
        own: Option<Age>,
    ) -> impl Iterator<Item = KeyId> + use<> {
        let mut others =
            self.bounds.range(all_at(written.table)).filter(|(it, _)| Some(it.1) != own);
        let is_covered = others.any(|(_, bounds)| bounds.contains(written.key));
        std::iter::once(written.id).chain(is_covered.then_some(written.table))
    }

    fn others_reserving(&self, key: KeyId, age: Age) -> impl Iterator<Item = Age> {
        self.reserved.range(all_at(key)).map(|&(_, other)| other).filter(move |&other| other != age)
    }

    fn must_wait(&self, age: Age, wait: Wait) -> bool {
        let prevails = |other: Age| other < age || self.holders[&other].awaited.is_none();
        match wait {
            Wait::ToWrite(key) => self.others_reserving(key, age).any(prevails),
            Wait::ToReserve(key) => {
                let own = self.queued[&(key, age)];
                let clashes = |intent: Intent| own == Intent::Write || intent == Intent::Write;
                self.queued.range((key, (0, 0))..(key, age)).any(|(_, &intent)| clashes(intent))
                    || self
                        .others_reserving(key, age)
                        .any(|other| prevails(other) && clashes(self.queued[&(key, other)]))
            }
        }
    }

    /// Fails at the first of these that the ticket must wait for, and remembers that one.
    fn pass(&mut self, age: Age, waits: impl IntoIterator<Item = Wait>) -> Result<(), NotYet> {
        let Some(wait) = waits.into_iter().find(|&wait| self.must_wait(age, wait)) else {
            return Ok(());
        };
        self.holder(age).awaited = Some(wait);
        // Older tickets do not wait for one that is itself waiting.
        let reserved =
            self.holders[&age].keys.iter().filter(|&&key| self.reserved.contains(&(key, age)));
        self.wake_at(&reserved.copied().collect::<Vec<_>>());
        Err(NotYet::Turn)
    }

    /// Wakes the tickets that wait at these keys and need not any longer.
    fn wake_at(&mut self, keys: &[KeyId]) {
        for wait in keys.iter().flat_map(|&key| [Wait::ToReserve(key), Wait::ToWrite(key)]) {
            // Whatever holds a ticket up also holds up the younger ones that wait for the same.
            while let Some((&(_, age), _)) = self.sleepers.range(all_at(wait)).next()
                && !self.must_wait(age, wait)
            {
                self.sleepers.remove(&(wait, age)).into_iter().for_each(Waker::wake);
            }
        }
    }

    fn stop_sleeping(&mut self, age: Age) {
        if let Some(wait) = self.holder(age).slept_for.take() {
            self.sleepers.remove(&(wait, age));
        }
    }

    /// Gives a ticket its turn, if that has come, by reserving every key at which it is queued.
    /// Tells whether the turn is new.
    fn take_turn(&mut self, age: Age) -> Result<bool, NotYet> {
        if self.holder(age).has_turn {
            return Ok(false);
        }
        // What it last waited for is the likeliest obstacle.
        self.pass_awaited(age)?;
        let keys = self.holder(age).keys.clone();
        self.pass(age, keys.iter().copied().map(Wait::ToReserve))?;
        self.reserved.extend(keys.into_iter().map(|key| (key, age)));
        self.holder(age).has_turn = true;
        Ok(true)
    }

    fn pass_awaited(&mut self, age: Age) -> Result<(), NotYet> {
        let awaited = self.holder(age).awaited.take();
        self.pass(age, awaited)
    }

    /// Takes a ticket out of every queue.
    fn reset(&mut self, age: Age) {
        self.stop_sleeping(age);
        let keys = std::mem::take(self.holder(age)).keys;
        for &key in &keys {
            self.queued.remove(&(key, age));
            self.reserved.remove(&(key, age));
            self.bounds.remove(&(key, age));
        }
        self.wake_at(&keys);
    }
}

impl Reservations {
    /// A ticket that has this intent for the keys which it has not been told to expect.
    pub(crate) fn ticket(self: &Arc<Self>, arrived_ns: u64, intent: Intent) -> Ticket {
        let mut state = self.state.lock();
        state.issued += 1;
        let age = (arrived_ns, state.issued);
        state.holders.insert(age, Holder::default());
        Ticket { reservations: self.clone(), age, intent }
    }

    /// Whether any of these keys is reserved.
    #[inline(always)]
    pub(crate) fn cover_any<'a>(&self, keys: impl Iterator<Item = Written<'a>>) -> bool {
        self.any.load(SeqCst) && {
            let state = self.state.lock();
            let mut keys = keys.flat_map(|written| state.obstacles(written, None));
            keys.any(|key| state.reserved.range(all_at(key)).next().is_some())
        }
    }

    /// Passes if these keys may be written now. The caller holds their latches, so a reservation
    /// that comes later will wait for its writes and see them.
    #[inline(always)]
    pub(crate) fn admit<'a>(
        &self,
        keys: impl Iterator<Item = Written<'a>>,
        turn: Option<Turn<'_>>,
    ) -> Result<(), NotYet> {
        match turn {
            Some(turn) if self.any.load(SeqCst) => turn.admit(&keys.collect::<Vec<_>>()),
            None if self.cover_any(keys) => Err(NotYet::Turn),
            _ => Ok(()),
        }
    }

    /// Makes a change that may undo any read, and has every ticket with a turn start again.
    pub(crate) fn overrule_all(&self, change: impl FnOnce()) {
        let mut state = self.state.lock();
        state.holders.values_mut().for_each(|holder| holder.is_overruled |= holder.has_turn);
        change();
    }

    /// Makes a change of what is reserved known to writers, before any of it is read.
    fn publish(&self, state: &State) {
        self.any.store(!state.reserved.is_empty(), SeqCst);
        crate::sync::atomic::fence(SeqCst);
    }
}

/// A place in the queues. Dropping it ends its turn and its reservations.
pub struct Ticket {
    pub(crate) reservations: Arc<Reservations>,
    age: Age,
    intent: Intent,
}

/// Proof that a ticket has its turn.
#[derive(Clone, Copy)]
pub struct Turn<'a>(&'a Ticket);

impl Ticket {
    /// Ends any turn, and queues for another at these keys.
    pub(crate) fn queue_at(&self, keys: impl Iterator<Item = (KeyId, Intent)>) {
        let mut state = self.reservations.state.lock();
        state.reset(self.age);
        keys.for_each(|(key, intent)| _ = state.enqueue(key, self.age, intent));
        self.reservations.publish(&state);
    }

    /// The turn, if it has come. It begins by reserving every key at which the ticket is queued.
    pub fn turn(&self) -> Option<Turn<'_>> {
        self.take_turn(&mut self.reservations.state.lock()).ok().map(|()| Turn(self))
    }

    /// The turn, unless it has yet to come or the ticket has since had to wait for a further key.
    /// In that case `waker` is woken when it is worth asking again.
    pub fn poll_turn(&self, waker: &Waker) -> Option<Turn<'_>> {
        let mut state = self.reservations.state.lock();
        state.stop_sleeping(self.age);
        let passed = self.take_turn(&mut state).and_then(|()| state.pass_awaited(self.age));
        if let Some(wait) = state.holder(self.age).awaited.filter(|_| passed.is_err()) {
            state.holder(self.age).slept_for = Some(wait);
            state.sleepers.insert((wait, self.age), waker.clone());
        }
        passed.ok().map(|()| Turn(self))
    }

    fn take_turn(&self, state: &mut State) -> Result<(), NotYet> {
        if state.take_turn(self.age)? {
            self.reservations.publish(state);
        }
        Ok(())
    }
}

impl Turn<'_> {
    /// Reserves a key that is about to be read.
    pub(crate) fn reserve(self, key: KeyId) -> Result<(), NotYet> {
        let &Ticket { ref reservations, age, intent } = self.0;
        let mut state = reservations.state.lock();
        if !state.reserved.contains(&(key, age)) {
            state.enqueue(key, age, intent);
            state.pass(age, [Wait::ToReserve(key)])?;
            state.reserved.insert((key, age));
            reservations.publish(&state);
        }
        Ok(())
    }

    /// The time that its reads are to go by. They are not validated, so no record may expire between two.
    pub(crate) fn time_ms(self, now_ms: u64) -> u64 {
        *self.0.reservations.state.lock().holder(self.0.age).now_ms.get_or_insert(now_ms)
    }

    /// Keeps writers out of a query's bounds, in a table that it has reserved. The caller holds the
    /// latch of the table's index, if there is one.
    pub(crate) fn cover(self, table: KeyId, Query { low, high, .. }: &Query<'_>) {
        let mut state = self.0.reservations.state.lock();
        let (mut low, mut high) = (low.to_vec(), high.as_deref().map(<[u8]>::to_vec));
        if let Some(old) = state.bounds.get(&(table, self.0.age)) {
            low = low.min(old.low.to_vec());
            high = high.zip(old.high.as_deref()).map(|(new, old)| new.max(old.to_vec()));
        }
        let bounds = Query { low: low.into(), high: high.map(Into::into), ..Query::ALL };
        state.bounds.insert((table, self.0.age), bounds);
    }

    #[cold]
    fn admit(self, written: &[Written<'_>]) -> Result<(), NotYet> {
        let (mut state, age) = (self.0.reservations.state.lock(), self.0.age);
        let keys: Vec<_> = written.iter().flat_map(|&it| state.obstacles(it, Some(age))).collect();
        if let Err(not_yet) = state.pass(age, keys.iter().copied().map(Wait::ToWrite)) {
            // Younger readers would otherwise keep these keys reserved for ever.
            keys.iter().for_each(|&key| *state.enqueue(key, age, Intent::Write) = Intent::Write);
            return Err(not_yet);
        }
        let others = keys.iter().flat_map(|&key| state.others_reserving(key, age));
        for other in others.collect::<Vec<_>>() {
            state.holder(other).is_overruled = true;
        }
        Ok(())
    }

    /// Whether something that it reserved has been written since it last asked.
    pub(crate) fn was_overruled(self) -> bool {
        std::mem::take(&mut self.0.reservations.state.lock().holder(self.0.age).is_overruled)
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let mut state = self.reservations.state.lock();
        state.reset(self.age);
        state.holders.remove(&self.age);
        self.reservations.publish(&state);
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::Intent::{Read, Write};
    use super::*;

    const A: KeyId = KeyId(1);
    const B: KeyId = KeyId(2);
    const C: KeyId = KeyId(3);

    fn written<const N: usize>(ids: [KeyId; N]) -> impl Iterator<Item = Written<'static>> {
        ids.into_iter().map(|id| Written { id, table: KeyId(0), key: &[] })
    }

    fn queued(all: &Arc<Reservations>, arrived_ns: u64, keys: &[(KeyId, Intent)]) -> Ticket {
        let ticket = all.ticket(arrived_ns, Write);
        ticket.queue_at(keys.iter().copied());
        ticket
    }

    #[test]
    fn turns_at_a_key_go_to_the_oldest_one_at_a_time_and_end_with_their_reservations() {
        let all = Arc::default();
        let [young, old] = [20, 10].map(|arrived_ns| queued(&all, arrived_ns, &[(A, Write)]));
        assert!(young.turn().is_none() && old.turn().is_some());
        let oldest = queued(&all, 5, &[(A, Write)]);
        assert!(oldest.turn().is_none(), "a turn is not taken away");
        assert!(all.cover_any(written([B, A])) && !all.cover_any(written([B])));
        drop(old);
        assert!(!all.cover_any(written([A])));
        assert!(young.turn().is_none() && oldest.turn().is_some());
    }

    #[derive(Default)]
    struct Flag(AtomicBool);

    impl std::task::Wake for Flag {
        fn wake(self: Arc<Self>) {
            self.0.store(true, SeqCst);
        }
    }

    /// Has a ticket wait, and gives the means to ask whether it has been woken.
    fn wait(ticket: &Ticket) -> impl Fn() -> bool + use<> {
        let flag = Arc::new(Flag::default());
        assert!(ticket.poll_turn(&flag.clone().into()).is_none());
        move || flag.0.load(SeqCst)
    }

    #[test]
    fn the_end_of_a_turn_wakes_only_the_next_ticket_at_its_keys() {
        let all = Arc::default();
        let [first, second, third] = [1, 2, 3].map(|age| queued(&all, age, &[(A, Write)]));
        let [holder, elsewhere] = [4, 5].map(|age| queued(&all, age, &[(B, Write)]));
        assert!(first.turn().is_some() && holder.turn().is_some());
        let woken = [&second, &third, &elsewhere].map(wait);
        drop(first);
        assert_eq!(woken.each_ref().map(|is_woken| is_woken()), [true, false, false]);
        drop(second);
        assert_eq!(woken.each_ref().map(|is_woken| is_woken()), [true, true, false]);
    }

    #[test]
    fn an_older_ticket_is_woken_when_the_younger_one_in_its_way_has_to_wait() {
        let all = Arc::default();
        let (old, young) = (queued(&all, 1, &[(A, Write)]), queued(&all, 2, &[(B, Write)]));
        let (olds, youngs) = (old.turn().unwrap(), young.turn().unwrap());
        assert_eq!(olds.reserve(B), Err(NotYet::Turn));
        let is_woken = wait(&old);
        assert!(!is_woken());
        assert_eq!(youngs.reserve(A), Err(NotYet::Turn));
        assert!(is_woken());
    }

    #[test]
    fn tickets_that_share_only_what_they_read_have_their_turns_together() {
        let all = Arc::default();
        let first = queued(&all, 1, &[(A, Write), (C, Read)]);
        let second = queued(&all, 2, &[(B, Write), (C, Read)]);
        assert!(first.turn().is_some() && second.turn().is_some());
        let writer = all.ticket(3, Write);
        assert_eq!(all.admit(written([C]), writer.turn()), Err(NotYet::Turn));
        let late_reader = queued(&all, 4, &[(C, Read)]);
        drop((first, second));
        assert!(late_reader.turn().is_none(), "it would starve the writer");
        assert_eq!(all.admit(written([C]), writer.poll_turn(Waker::noop())), Ok(()));
    }

    #[test]
    fn of_two_that_want_each_others_keys_the_older_goes_on_and_the_younger_is_overruled() {
        let all = Arc::default();
        let (old, young) = (queued(&all, 1, &[(A, Write)]), queued(&all, 2, &[(B, Write)]));
        let (olds, youngs) = (old.turn().unwrap(), young.turn().unwrap());
        assert_eq!(olds.reserve(B), Err(NotYet::Turn), "the younger is still running");
        assert!(old.poll_turn(Waker::noop()).is_none());
        assert_eq!(youngs.reserve(A), Err(NotYet::Turn));
        assert!(young.poll_turn(Waker::noop()).is_none());
        assert_eq!(old.poll_turn(Waker::noop()).unwrap().reserve(B), Ok(()));
        assert_eq!(all.admit(written([A, B]), Some(olds)), Ok(()));
        assert!(youngs.was_overruled() && !olds.was_overruled());
    }

    #[test]
    fn the_end_of_a_turn_wakes_every_writer_and_one_reserver_and_leaves_them_nothing_to_scan() {
        let all = Arc::default();
        let holder = queued(&all, 0, &[(A, Write)]);
        assert!(holder.turn().is_some());
        let reservers = Vec::from_iter((1..=3).map(|age| queued(&all, age, &[(A, Write)])));
        let writers = Vec::from_iter((4..1000).map(|age| all.ticket(age, Write)));
        assert!(writers.iter().all(|it| all.admit(written([A]), it.turn()).is_err()));
        let are_woken = Vec::from_iter(reservers.iter().chain(&writers).map(wait));
        drop(holder);
        let asleep = are_woken.iter().enumerate().filter(|(_, is_woken)| !is_woken());
        assert_eq!(Vec::from_iter(asleep.map(|(place, _)| place)), [1, 2]);
        assert_eq!(all.state.lock().sleepers.len(), 2);
    }
}
