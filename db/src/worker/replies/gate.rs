//! The gate, at which a reply waits until the log has made all that it shows durable.
//!
//! A reply names the highest version that it shows, by a value, an absence or an error. So no
//! client learns of something that a crash could undo.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use smallvec::SmallVec;
use splinter_wire::{Hints, Outbox, Version};

use crate::durable::{Durability, unknown_outcome};
use crate::mail::HeldReplies;
use crate::session::{CONGESTED_BYTES, Peer, Recipient};

#[derive(Default)]
pub(super) struct Gate {
    durability: Durability,
    held: Vec<HeldReplies>,
    /// How many of those are from earlier steps, and so take no more replies.
    sealed: usize,
}

impl Gate {
    /// Whether a reply that shows this version may pass.
    #[inline(always)]
    pub(super) fn is_open_for(&self, shown: Version) -> bool {
        shown <= self.durability.durable
    }

    #[inline]
    pub(super) fn is_holding(&self) -> bool {
        !self.held.is_empty()
    }

    /// Whether this news of the log would let nothing through.
    #[inline]
    pub(super) fn knows(&self, durability: Durability) -> bool {
        durability == self.durability && !durability.has_failed
    }

    /// Holds the one reply that `write` makes.
    pub(super) fn hold(
        &mut self,
        Recipient { peer, route }: Recipient<'_>,
        shown: Version,
        now_ns: u64,
        write: impl FnOnce(&mut Outbox),
    ) {
        if !self.held[self.sealed..].last().is_some_and(|last| Arc::ptr_eq(&last.peer, peer)) {
            let (peer, replies, counts) = (peer.clone(), Outbox::default(), SmallVec::new());
            self.held.push(HeldReplies { peer, replies, counts, shown, since_ns: now_ns });
        }
        let held = self.held.last_mut().expect("one was just added");
        write(&mut held.replies);
        held.shown = held.shown.max(shown);
        match held.counts.last_mut() {
            Some((session, count)) if *session == route.session => *count += 1,
            _ => held.counts.push((route.session, 1)),
        }
        if peer.held_bytes.load(Relaxed) + held.replies.pending().len() > CONGESTED_BYTES {
            peer.is_congested.store(true, Relaxed);
        }
    }

    /// Ends a step's groups of replies, and counts them against their connections. `counted` is
    /// told how much each of those now has at a gate. The methods below need this done first.
    #[inline]
    pub(super) fn seal(&mut self, mut counted: impl FnMut(&Arc<Peer>, usize)) {
        for HeldReplies { peer, replies, .. } in &self.held[self.sealed..] {
            let bytes = replies.pending().len();
            counted(peer, peer.held_bytes.fetch_add(bytes, Relaxed) + bytes);
        }
        self.sealed = self.held.len();
    }

    /// Takes over replies that another thread's gate has sealed.
    pub(super) fn adopt(&mut self, held: HeldReplies) {
        self.held.push(held);
        self.sealed = self.held.len();
    }

    /// Takes out the replies that `pick` picks, as they are.
    pub(super) fn take(&mut self, pick: impl Fn(&HeldReplies) -> bool) -> Vec<HeldReplies> {
        let taken = self.held.extract_if(.., |held| pick(held)).collect();
        self.sealed = self.held.len();
        taken
    }

    pub(super) fn advance(&mut self, durability: Durability) {
        self.durability = durability;
    }

    /// Lets through the replies that show nothing beyond what is durable, or beyond what is
    /// replicated if the log `is_lenient`. If it has failed, errors take the place of the rest.
    pub(super) fn release(&mut self, is_lenient: bool) -> Vec<HeldReplies> {
        let Durability { durable, replicated, has_failed } = self.durability;
        let open = if is_lenient { replicated } else { durable };
        let mut released = self.take(|held| held.shown <= open || has_failed);
        for HeldReplies { peer, replies, shown, .. } in &mut released {
            peer.held_bytes.fetch_sub(replies.pending().len(), Relaxed);
            if has_failed && *shown > durable {
                let (routes, failure) = (std::mem::take(replies).into_routes(), unknown_outcome());
                routes.into_iter().for_each(|route| replies.push(route, &failure, Hints::NONE));
            }
        }
        released
    }
}

#[cfg(test)]
mod tests {
    use splinter_wire::Route;
    use splinter_wire::reply::Done;

    use super::*;

    /// A gate with one reply for each of the versions 1 to 3, from three steps.
    fn gate_of(peer: &Arc<Peer>) -> Gate {
        let (mut gate, to) = (Gate::default(), Recipient { peer, route: Route::default() });
        for version in 1..=3 {
            let write = |out: &mut Outbox| out.push(to.route, &Done { removed: 0 }, Hints::NONE);
            gate.hold(to, Version(version), 0, write);
            gate.seal(|_, _| {});
        }
        gate
    }

    /// For each reply that leaves, its version and whether an error has taken its place.
    fn release(gate: &mut Gate, durable: u64, has_failed: bool) -> Vec<(u64, bool)> {
        let replicated = Version(u64::MAX);
        gate.advance(Durability { durable: Version(durable), replicated, has_failed });
        let is_error = |held: &mut HeldReplies| {
            String::from_utf8_lossy(held.replies.pending()).contains("disk failed")
        };
        gate.release(false).iter_mut().map(|held| (held.shown.0, is_error(held))).collect()
    }

    #[test]
    fn a_reply_leaves_when_its_version_is_durable_and_then_counts_no_more() {
        let peer = Arc::default();
        let mut gate = gate_of(&peer);
        assert_eq!(release(&mut gate, 0, false), []);
        assert_eq!(release(&mut gate, 2, false), [(1, false), (2, false)]);
        assert!(gate.is_open_for(Version(2)) && !gate.is_open_for(Version(3)));
        assert!(peer.held_bytes.load(Relaxed) > 0);
        assert_eq!(release(&mut gate, 3, false), [(3, false)]);
        assert_eq!(peer.held_bytes.load(Relaxed), 0);
    }

    #[test]
    fn when_the_log_fails_only_what_is_durable_is_answered_truly() {
        let mut gate = gate_of(&Arc::default());
        assert_eq!(release(&mut gate, 1, true), [(1, false), (2, true), (3, true)]);
    }
}
