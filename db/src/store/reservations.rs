//! The way out for work that keeps losing: it takes a turn, and reserves keys as it reads them.
//!
//! One ticket at a time has its turn in a tenant, oldest first. While it does, nobody else can
//! write what it has read, so it cannot conflict. Only work that runs on the server gets a ticket.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use hashbrown::HashSet;
use parking_lot::Mutex;

/// When the work arrived, and a number that tells apart work that arrived together.
type Place = (u64, u64);

#[derive(Default)]
pub(super) struct Reservations {
    /// Whether any key is reserved. While none is, this is all that a writer looks at.
    any: AtomicBool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    issued: u64,
    waiting: BTreeSet<Place>,
    turn: Option<Place>,
    /// The hashes of the reserved keys, in whatever table. A false match only delays a writer.
    hashes: HashSet<u64>,
}

impl Reservations {
    pub(super) fn ticket(self: &Arc<Self>, arrived_ns: u64) -> Ticket {
        let mut state = self.state.lock();
        state.issued += 1;
        let place = (arrived_ns, state.issued);
        state.waiting.insert(place);
        Ticket { reservations: self.clone(), place }
    }

    pub(super) fn void_ticket(self: &Arc<Self>) -> Ticket {
        Ticket { reservations: self.clone(), place: (0, 0) }
    }

    /// Whether any of these keys is reserved. The caller holds their latches, so a reservation
    /// that comes later will wait for its writes and see them.
    #[inline]
    pub(super) fn cover_any(&self, mut hashes: impl Iterator<Item = u64>) -> bool {
        self.any.load(SeqCst) && {
            let state = self.state.lock();
            hashes.any(|hash| state.hashes.contains(&hash))
        }
    }
}

/// A place in the queue. Dropping it ends its turn and its reservations.
pub(crate) struct Ticket {
    pub(super) reservations: Arc<Reservations>,
    place: Place,
}

/// Proof that a ticket has its turn.
#[derive(Clone, Copy)]
pub(crate) struct Turn<'a>(&'a Reservations);

impl Ticket {
    /// The turn, if it has come. It lasts as long as the ticket.
    pub(crate) fn turn(&self) -> Option<Turn<'_>> {
        let mut state = self.reservations.state.lock();
        if state.turn.is_none() && state.waiting.first() == Some(&self.place) {
            state.turn = state.waiting.pop_first();
        }
        (state.turn == Some(self.place)).then_some(Turn(&self.reservations))
    }
}

impl Turn<'_> {
    pub(super) fn reserve(self, hash: u64) {
        self.0.state.lock().hashes.insert(hash);
        self.0.any.store(true, SeqCst);
        std::sync::atomic::fence(SeqCst);
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let mut state = self.reservations.state.lock();
        state.waiting.remove(&self.place);
        if state.turn.take_if(|turn| *turn == self.place).is_some() {
            state.hashes = HashSet::new();
            self.reservations.any.store(false, SeqCst);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn turns_go_to_the_oldest_one_at_a_time_and_end_with_their_reservations() {
        let reservations = Arc::new(Reservations::default());
        let (young, old) = (reservations.ticket(20), reservations.ticket(10));
        assert!(young.turn().is_none());
        old.turn().unwrap().reserve(7);
        let oldest = reservations.ticket(5);
        assert!(oldest.turn().is_none(), "a turn is not taken away");
        assert!(reservations.cover_any([6, 7].into_iter()));
        assert!(!reservations.cover_any([6].into_iter()));
        drop(old);
        assert!(!reservations.cover_any([7].into_iter()));
        assert!(young.turn().is_none() && oldest.turn().is_some());
    }
}
