//! The way out for every reply: through the gate, to the thread that serves its connection.
//!
//! A reply names the highest version that it shows, by a value, an absence or an error. It waits
//! at the gate until the log has made that version durable, so no client learns of something that
//! a crash could undo.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, Release};

use slab::Slab;
use smallvec::SmallVec;
use splinter_wire::{Hints, Message, Outbox, Route, SessionId, Version};

use super::Mail;
use super::connection::{CONGESTED_BYTES, Connection, Peer};
use super::links::UNCOUNTED_BYTES;
use crate::durable::{Gate, unknown_outcome};
use crate::node::Node;

/// Where a reply goes.
#[derive(Clone, Copy)]
pub(super) struct Recipient<'a> {
    pub(super) peer: &'a Arc<Peer>,
    pub(super) route: Route,
}

/// Replies of one step for one connection, which pass the gate together.
pub(crate) struct Held {
    peer: Arc<Peer>,
    replies: Outbox,
    /// How many there are, in runs of one session.
    counts: SmallVec<[(SessionId, u32); 2]>,
    shown: Version,
    since_ns: u64,
}

pub(super) struct Outlet {
    owner: usize,
    pub(super) connections: Slab<Connection>,
    /// The connections that may have requests, and those that have replies.
    pub(super) to_read: VecDeque<usize>,
    pub(super) to_flush: Vec<usize>,
    /// A reply has let a connection go on, so the worker must not sleep.
    pub(super) has_resumed: bool,
    /// When the step began.
    pub(super) now_ns: u64,
    /// Replies for other threads' connections.
    foreign: Vec<(Arc<Peer>, Outbox)>,
    /// The reply that is being written ends a long call. It may be delayed briefly, to be sent with
    /// other replies.
    pub(super) is_patient: bool,
    gate: Gate,
    held: Vec<Held>,
    /// How many of those are from earlier steps, and so take no more replies.
    sealed: usize,
}

impl Outlet {
    pub(super) fn new(owner: usize) -> Self {
        let (to_flush, foreign, held) = Default::default();
        let gate = Gate { durable: Version(0), has_failed: false };
        Self {
            owner,
            connections: Slab::new(),
            to_read: VecDeque::new(),
            to_flush,
            has_resumed: false,
            now_ns: 0,
            foreign,
            is_patient: false,
            gate,
            held,
            sealed: 0,
        }
    }

    /// Sends a reply that shows nothing of the store.
    #[inline]
    pub(super) fn tell(&mut self, to: Recipient<'_>, message: &impl Message) {
        self.send(to, Version(0), message, Hints::NONE);
    }

    /// Sends a reply once `shown` is durable.
    #[inline(always)]
    pub(super) fn send(
        &mut self,
        to: Recipient<'_>,
        shown: Version,
        message: &impl Message,
        hints: Hints,
    ) {
        if shown <= self.gate.durable
            && !to.peer.is_awaiting.load(Relaxed)
            && let Some(connection) = own(&mut self.connections, self.owner, to.peer)
        {
            connection.stream.outbox.push(to.route, message, hints);
            return self.note_written(to.peer, 1);
        }
        self.send_aside(to, shown, message, hints);
    }

    #[inline(never)]
    fn send_aside(&mut self, to: Recipient<'_>, shown: Version, it: &impl Message, hints: Hints) {
        let push = |outbox: &mut Outbox| outbox.push(to.route, it, hints);
        match shown > self.gate.durable {
            true => self.hold(to, shown, push),
            false => self.write(to.peer, 1, push),
        }
        // The request has taken effect, so the next need not wait for the gate.
        if to.peer.is_awaiting.load(Relaxed) {
            to.peer.is_awaiting.store(false, Release);
            self.resume_if_own(to.peer);
        }
    }

    /// Has a Redis adapter's connection read again, which may have been waiting for a reply.
    pub(super) fn resume(&mut self, slot: usize) {
        if self.connections[slot].peer.is_resp {
            self.has_resumed |= !self.connections[slot].is_to_read;
            self.read_soon(slot);
        }
    }

    fn resume_if_own(&mut self, peer: &Arc<Peer>) {
        if own(&mut self.connections, self.owner, peer).is_some() {
            self.resume(peer.slot);
        }
    }

    fn hold(&mut self, to: Recipient<'_>, shown: Version, write: impl FnOnce(&mut Outbox)) {
        let Recipient { peer, route } = to;
        if !self.held[self.sealed..].last().is_some_and(|last| Arc::ptr_eq(&last.peer, peer)) {
            self.held.push(Held {
                peer: peer.clone(),
                replies: Outbox::default(),
                counts: SmallVec::new(),
                shown,
                since_ns: self.now_ns,
            });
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

    /// Has a connection closed by the thread that serves it, because it has lost a session.
    pub(super) fn dismiss(&mut self, peer: &Arc<Peer>) {
        peer.is_fenced.store(true, Relaxed);
        self.write(peer, 0, |_| {});
    }

    /// Leaves held replies to their connections' threads, since this one may be about to compute
    /// for seconds. The step must have ended.
    pub(super) fn forward_held(&mut self, node: &Node) {
        for held in self.held.extract_if(.., |held| held.peer.owner != self.owner) {
            node.threads[held.peer.owner].mailbox.send(Mail::Held(held));
        }
        self.sealed = self.held.len();
    }

    /// Takes over such replies, before this step has held any.
    pub(super) fn adopt(&mut self, held: Held) {
        self.resume_if_own(&held.peer);
        self.held.push(held);
        let Gate { durable, has_failed } = self.gate;
        self.release(|held| held.shown <= durable || has_failed);
    }

    /// Adds replies that have passed a gate already.
    pub(super) fn deliver(&mut self, peer: &Arc<Peer>, replies: Outbox, count: usize) {
        self.write(peer, count, |outbox| outbox.append(replies));
        self.resume_if_own(peer);
    }

    #[inline]
    fn write(&mut self, peer: &Arc<Peer>, count: usize, write: impl FnOnce(&mut Outbox)) {
        if peer.owner != self.owner {
            return write(last_for(&mut self.foreign, peer));
        }
        if let Some(connection) = own(&mut self.connections, self.owner, peer) {
            write(&mut connection.stream.outbox);
            self.note_written(peer, count);
        }
    }

    #[inline(always)]
    fn note_written(&mut self, peer: &Peer, count: usize) {
        let connection = &mut self.connections[peer.slot];
        connection.unsent_replies += count;
        connection.is_pressing |= !self.is_patient;
        if connection.stream.unsent_bytes() > peer.congested_bytes() {
            peer.is_congested.store(true, Relaxed);
        }
        if !connection.is_to_flush {
            self.flush_soon(peer.slot);
        }
    }

    #[inline]
    pub(super) fn read_soon(&mut self, slot: usize) {
        if !std::mem::replace(&mut self.connections[slot].is_to_read, true) {
            self.to_read.push_back(slot);
        }
    }

    #[inline]
    pub(super) fn flush_soon(&mut self, slot: usize) {
        if !std::mem::replace(&mut self.connections[slot].is_to_flush, true) {
            self.to_flush.push(slot);
        }
    }

    /// Lets through the replies that show nothing beyond what is durable. If nothing more ever
    /// will be, the rest give way to an error.
    #[inline]
    pub(super) fn open_gate(&mut self, gate: Gate) {
        // A pushback at the end of a pass comes after the last step's replies were counted.
        self.end_step();
        if !self.is_waiting_at(gate) {
            self.gate = gate;
            self.release(|held| held.shown <= gate.durable || gate.has_failed);
        }
    }

    /// Whether `gate` changes nothing.
    #[inline]
    pub(super) fn is_waiting_at(&self, gate: Gate) -> bool {
        gate == self.gate && !gate.has_failed
    }

    /// Counts what this step has held against its connections, and tells whether anything is held.
    #[inline]
    pub(super) fn end_step(&mut self) -> bool {
        for Held { peer, replies, .. } in &self.held[self.sealed..] {
            let bytes = replies.pending().len();
            // A flush counts them against the tenant.
            if peer.held_bytes.fetch_add(bytes, Relaxed) + bytes > UNCOUNTED_BYTES
                && let Some(connection) = own(&mut self.connections, self.owner, peer)
                && !std::mem::replace(&mut connection.is_to_flush, true)
            {
                self.to_flush.push(peer.slot);
            }
        }
        self.sealed = self.held.len();
        self.is_holding()
    }

    /// Frees the replies that wait here for a connection that has closed.
    pub(super) fn drop_held(&mut self, peer: &Arc<Peer>) {
        if peer.held_bytes.load(Relaxed) > UNCOUNTED_BYTES {
            let dropped = self.held.extract_if(..self.sealed, |it| Arc::ptr_eq(&it.peer, peer));
            self.sealed -= dropped.count();
        }
    }

    /// Lets every reply through, if replies need not wait for the log at present.
    pub(super) fn release_if(&mut self, is_lenient: bool) {
        if is_lenient && !self.gate.has_failed {
            self.release(|_| true);
        }
    }

    fn release(&mut self, may_leave: impl Fn(&Held) -> bool) {
        let mut held = std::mem::take(&mut self.held);
        for leaving in held.extract_if(.., |it| may_leave(it)) {
            self.count_wait(&leaving);
            let Held { peer, mut replies, counts, shown, .. } = leaving;
            peer.held_bytes.fetch_sub(replies.pending().len(), Relaxed);
            if self.gate.has_failed && shown > self.gate.durable {
                let (routes, failure) =
                    (std::mem::take(&mut replies).into_routes(), unknown_outcome());
                routes.into_iter().for_each(|route| replies.push(route, &failure, Hints::NONE));
            }
            self.deliver(&peer, replies, counts.iter().map(|(_, count)| *count as usize).sum());
        }
        (self.sealed, self.held) = (held.len(), held);
    }

    /// Tells the tenants of some replies how long those have waited for the log, if they have.
    fn count_wait(&mut self, Held { peer, counts, since_ns, .. }: &Held) {
        let Some(connection) = own(&mut self.connections, self.owner, peer) else { return };
        let Some(wait_ns @ 1..) = self.now_ns.checked_sub(*since_ns) else { return };
        for (id, count) in counts {
            if let Some(session) = connection.conversation.sessions.get(id) {
                let profile = session.identity.tenant.profile(self.owner);
                profile.synced_replies.add((*count).into());
                profile.syncing_ns.add(u64::from(*count) * wait_ns);
            }
        }
    }

    /// Whether every reply has left.
    pub(super) fn is_empty(&self) -> bool {
        let has_unsent = |(_, it): (_, &Connection)| it.stream.has_unsent();
        !self.is_holding() && !self.has_replies() && !self.connections.iter().any(has_unsent)
    }

    pub(super) fn is_holding(&self) -> bool {
        !self.held.is_empty()
    }

    pub(super) fn has_replies(&self) -> bool {
        !self.to_flush.is_empty() || !self.foreign.is_empty()
    }

    /// Mails the replies for other threads' connections.
    pub(super) fn send_mail(&mut self, node: &Node) {
        for (peer, replies) in self.foreign.drain(..) {
            node.threads[peer.owner].mailbox.send(Mail::Replies(peer, replies));
        }
    }
}

/// A peer's connection, if this thread serves it. It may have closed, and another have its slot.
#[inline(always)]
fn own<'a>(
    connections: &'a mut Slab<Connection>,
    owner: usize,
    peer: &Arc<Peer>,
) -> Option<&'a mut Connection> {
    connections.get_mut(peer.slot).filter(|it| peer.owner == owner && Arc::ptr_eq(&it.peer, peer))
}

/// The outbox for `peer` at the end of a list, which is added if the last is another's.
fn last_for<'a>(list: &'a mut Vec<(Arc<Peer>, Outbox)>, peer: &Arc<Peer>) -> &'a mut Outbox {
    if !list.last().is_some_and(|(last, _)| Arc::ptr_eq(last, peer)) {
        list.push((peer.clone(), Outbox::default()));
    }
    &mut list.last_mut().expect("one was just added").1
}
