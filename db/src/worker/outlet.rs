//! The way out for every reply: through the gate, to the thread that serves its connection.
//!
//! A reply names the highest version that it shows, by a value, an absence or an error. It waits
//! at the gate until the log has made that version durable, so no client learns of something that
//! a crash could undo.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use slab::Slab;
use splinter_wire::{Hints, Message, Outbox, Route, Version};

use super::Mail;
use super::connection::{CONGESTED_BYTES, Connection, Peer};
use crate::node::Node;

/// Where a reply goes.
#[derive(Clone, Copy)]
pub(super) struct Recipient<'a> {
    pub(super) peer: &'a Arc<Peer>,
    pub(super) route: Route,
}

pub(super) struct Outlet {
    owner: usize,
    pub(super) connections: Slab<Connection>,
    pub(super) to_flush: Vec<usize>,
    /// Replies for other threads' connections.
    foreign: Vec<(Arc<Peer>, Outbox)>,
    durable: Version,
    held: BTreeMap<Version, Vec<(Arc<Peer>, Outbox)>>,
}

impl Outlet {
    pub(super) fn new(owner: usize) -> Self {
        let (to_flush, foreign, held) = Default::default();
        Self { owner, connections: Slab::new(), to_flush, foreign, durable: Version(0), held }
    }

    /// Sends a reply that shows nothing of the store.
    #[inline]
    pub(super) fn tell(&mut self, to: Recipient<'_>, message: &impl Message) {
        self.send(to, Version(0), message, Hints::NONE);
    }

    /// Sends a reply once `shown` is durable.
    #[inline]
    pub(super) fn send(
        &mut self,
        to: Recipient<'_>,
        shown: Version,
        message: &impl Message,
        hints: Hints,
    ) {
        if shown > self.durable {
            return last_for(self.held.entry(shown).or_default(), to.peer)
                .push(to.route, message, hints);
        }
        self.write(to.peer, |outbox| outbox.push(to.route, message, hints));
    }

    /// Adds replies that have passed a gate already.
    pub(super) fn deliver(&mut self, peer: &Arc<Peer>, replies: Outbox) {
        self.write(peer, |outbox| outbox.append(replies));
    }

    #[inline]
    fn write(&mut self, peer: &Arc<Peer>, write: impl FnOnce(&mut Outbox)) {
        if peer.owner != self.owner {
            return write(last_for(&mut self.foreign, peer));
        }
        // The connection may have closed, and another may have its slot.
        let connection = self.connections.get_mut(peer.slot);
        let Some(connection) = connection.filter(|it| Arc::ptr_eq(&it.peer, peer)) else { return };
        write(&mut connection.stream.outbox);
        connection.unsent_replies += 1;
        if connection.stream.outbox.pending().len() > CONGESTED_BYTES {
            peer.is_congested.store(true, Relaxed);
        }
        if !std::mem::replace(&mut connection.is_to_flush, true) {
            self.to_flush.push(peer.slot);
        }
    }

    /// Lets through the replies that show nothing beyond `durable`.
    #[inline]
    pub(super) fn open_gate(&mut self, durable: Version) {
        self.durable = durable;
        while let Some(lowest) = self.held.first_entry().filter(|lowest| *lowest.key() <= durable) {
            for (peer, replies) in lowest.remove() {
                self.deliver(&peer, replies);
            }
        }
    }

    pub(super) fn is_holding(&self) -> bool {
        !self.held.is_empty()
    }

    pub(super) fn has_replies(&self) -> bool {
        !self.to_flush.is_empty() || !self.foreign.is_empty()
    }

    /// Mails the replies for other threads' connections.
    pub(super) fn post(&mut self, node: &Node) {
        for (peer, replies) in self.foreign.drain(..) {
            node.posts[peer.owner].mailbox.send(Mail::Replies(peer, replies));
        }
    }
}

/// The outbox for `peer` at the end of a list, which is added if the last is another's.
fn last_for<'a>(list: &'a mut Vec<(Arc<Peer>, Outbox)>, peer: &Arc<Peer>) -> &'a mut Outbox {
    if !list.last().is_some_and(|(last, _)| Arc::ptr_eq(last, peer)) {
        list.push((peer.clone(), Outbox::default()));
    }
    &mut list.last_mut().expect("one was just added").1
}
