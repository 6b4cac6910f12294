//! A worker's connections by slot, and the lists of those that are ready to be read or flushed.

use std::collections::VecDeque;
use std::ops::{Index, IndexMut};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use slab::Slab;

use super::connection::Connection;
use crate::mail::Handover;
use crate::session::Peer;
use crate::task::Arrival;

pub(in crate::worker) struct ConnectionTable {
    /// The index of the thread that it belongs to.
    pub(in crate::worker) owner: usize,
    pub(super) slots: Slab<Connection>,
    /// The connections that may have requests, and those that have replies.
    to_read: VecDeque<usize>,
    pub(super) to_flush: Vec<usize>,
    /// A connection that had to wait can go on, so the worker must not sleep.
    has_resumed: bool,
}

impl ConnectionTable {
    pub(super) fn new(owner: usize) -> Self {
        let (slots, to_read, to_flush) = Default::default();
        Self { owner, slots, to_read, to_flush, has_resumed: false }
    }

    /// Adds a connection in the vacant slot, which may have requests and replies already.
    pub(super) fn insert(&mut self, handover: Handover) -> &mut Connection {
        let slot =
            self.slots.insert(Connection::new(handover, self.owner, self.slots.vacant_key()));
        self.read_soon(slot);
        self.flush_soon(slot);
        &mut self.slots[slot]
    }

    pub(super) fn remove(&mut self, slot: usize) -> Connection {
        let connection = self.slots.remove(slot);
        connection.peer.is_closed.store(true, Relaxed);
        if connection.is_to_read {
            self.to_read.retain(|&other| other != slot);
        }
        if connection.is_to_flush {
            self.to_flush.retain(|&other| other != slot);
        }
        connection
    }

    pub(in crate::worker) fn iter(&self) -> impl Iterator<Item = (usize, &Connection)> {
        self.slots.iter()
    }

    /// A peer's connection, if this thread serves it. It may have closed, and another have its slot.
    #[inline(always)]
    pub(in crate::worker) fn of(&mut self, peer: &Arc<Peer>) -> Option<&mut Connection> {
        let is_own = peer.owner == self.owner;
        self.slots.get_mut(peer.slot).filter(|it| is_own && Arc::ptr_eq(&it.peer, peer))
    }

    #[inline]
    pub(in crate::worker) fn read_soon(&mut self, slot: usize) {
        if !std::mem::replace(&mut self.slots[slot].is_to_read, true) {
            self.to_read.push_back(slot);
        }
    }

    #[inline]
    pub(in crate::worker) fn flush_soon(&mut self, slot: usize) {
        if !std::mem::replace(&mut self.slots[slot].is_to_flush, true) {
            self.to_flush.push(slot);
        }
    }

    /// Has a connection's replies sent before those of the others.
    pub(in crate::worker) fn flush_first(&mut self, peer: &Peer) {
        let place = self.to_flush.iter().rposition(|&slot| slot == peer.slot);
        place.filter(|_| peer.owner == self.owner).inspect(|&place| self.to_flush.swap(0, place));
    }

    /// How many connections may have requests.
    #[inline]
    pub(in crate::worker) fn readable_count(&self) -> usize {
        self.to_read.len()
    }

    #[inline]
    pub(in crate::worker) fn has_requests(&self) -> bool {
        !self.to_read.is_empty()
    }

    #[inline]
    pub(in crate::worker) fn has_replies(&self) -> bool {
        !self.to_flush.is_empty()
    }

    /// Takes the connection that has waited longest to be read off the list.
    #[inline]
    pub(in crate::worker) fn next_readable(&mut self) -> Option<usize> {
        self.to_read.pop_front().inspect(|&slot| self.slots[slot].is_to_read = false)
    }

    /// Has a connection read again that was not being read, and keeps the worker awake for it.
    pub(super) fn resume(&mut self, slot: usize) {
        self.has_resumed = true;
        self.read_soon(slot);
    }

    /// The same for a connection with ordered requests, which may have been waiting for a reply.
    #[inline]
    pub(in crate::worker) fn resume_if_ordered(&mut self, peer: &Arc<Peer>) {
        if peer.protocol.is_ordered && self.of(peer).is_some_and(|it| !it.is_to_read) {
            self.resume(peer.slot);
        }
    }

    /// Whether a connection has been resumed since this was last asked.
    pub(in crate::worker) fn take_resumed(&mut self) -> bool {
        std::mem::take(&mut self.has_resumed)
    }

    /// Notes that `count` replies have been written to a connection's outbox.
    #[inline(always)]
    pub(in crate::worker) fn note_written(&mut self, peer: &Peer, count: usize, is_urgent: bool) {
        let connection = &mut self.slots[peer.slot];
        connection.since_flush.replies += count;
        connection.since_flush.is_urgent |= is_urgent;
        if connection.stream.unsent_bytes() > peer.protocol.congested_bytes {
            peer.is_congested.store(true, Relaxed);
        }
        if !connection.is_to_flush {
            self.flush_soon(peer.slot);
        }
    }

    /// Keeps a call with its connection, which is congested, until that has caught up.
    pub(in crate::worker) fn hold_back(&mut self, call: Arrival) {
        let slot = call.head.binding.peer.slot;
        self.slots[slot].hold_back(call);
        self.flush_soon(slot);
    }

    /// Leaves every reply to TCP, which delivers it even after the process has gone.
    pub(in crate::worker) fn fold_channels(&mut self) {
        let with_channels = self.iter().filter(|(_, it)| it.stream.channel.is_some());
        for slot in with_channels.map(|(slot, _)| slot).collect::<Vec<_>>() {
            self.slots[slot].stream.fold_channel();
            self.flush_soon(slot);
        }
    }
}

impl Index<usize> for ConnectionTable {
    type Output = Connection;

    #[inline]
    fn index(&self, slot: usize) -> &Connection {
        &self.slots[slot]
    }
}

impl IndexMut<usize> for ConnectionTable {
    #[inline]
    fn index_mut(&mut self, slot: usize) -> &mut Connection {
        &mut self.slots[slot]
    }
}
