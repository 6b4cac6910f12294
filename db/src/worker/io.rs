//! The parts of a worker that anything needs which answers a request.

use splinter_wire::{Hints, Message, Version};

use super::connections::Connections;
use super::replies::Replies;
use super::scheduler::Flows;
use super::thread::ThreadState;
use crate::cluster::Addresses;
use crate::session::Peer;
use crate::session::Recipient;
use splinter_wire::reply::Map;
use splinter_wire::{Items, Route};
use std::sync::Arc;

pub(crate) struct Io {
    pub(crate) thread: ThreadState,
    pub(super) connections: Connections,
    pub(super) replies: Replies,
}

impl Io {
    /// Sends a reply once `shown`, the highest version that it shows, is durable.
    #[inline(always)]
    pub(crate) fn send(
        &mut self,
        to: Recipient<'_>,
        shown: Version,
        message: &impl Message,
        hints: Hints,
    ) {
        self.replies.send(&mut self.connections.table, to, shown, message, hints);
    }

    /// Sends a reply that shows nothing of the store.
    #[inline]
    pub(super) fn tell(&mut self, to: Recipient<'_>, message: &impl Message) {
        self.send(to, Version(0), message, Hints::NONE);
    }

    /// Tells a client of its tenant's owner and view, and of the cluster's servers.
    pub(super) fn tell_map(
        &mut self,
        peer: &Arc<Peer>,
        (owner, view): (Option<&str>, u64),
        Addresses { servers, has_standbys }: &Addresses,
    ) {
        let map = Map { owner, view, servers: Items(servers.iter().map(String::as_str)) };
        let hints = Hints { has_standbys: *has_standbys, ..Hints::NONE };
        self.send(Recipient { peer, route: Route::default() }, Version(0), &map, hints);
    }

    /// Tells every client that servers have come or gone, so that it can find a later primary.
    pub(super) fn tell_addresses(&mut self, addresses: &Addresses) {
        let clients = self.connections.table.iter().map(|(_, it)| it);
        let clients =
            clients.filter(|it| it.sessions.has_had_tenant && it.peer.protocol.has_handshake);
        for peer in Vec::from_iter(clients.map(|it| it.peer.clone())) {
            self.tell_map(&peer, (None, 0), addresses);
        }
    }

    /// Sends the replies that have passed the gate, to clients and to the threads that serve their
    /// connections. Returns the time taken.
    pub(super) fn flush(&mut self, flows: &mut Flows) -> u64 {
        self.replies.mail_foreign(&self.thread.node);
        self.connections.flush(&mut self.thread, flows)
    }

    #[inline]
    pub(super) fn begin_step(&mut self) {
        self.thread.read_time_of_day();
        self.replies.begin_step(&mut self.connections.table, &self.thread);
    }

    /// Sends the step's replies, and then has its commits written to the log. Tells whether a
    /// connection that had to wait can go on.
    #[inline]
    pub(super) fn end_step(&mut self, flows: &mut Flows) -> bool {
        self.connections.follow_lease();
        self.replies.end_step(&mut self.connections.table, &mut self.thread);
        self.flush(flows);
        self.thread.store.log.submit();
        self.connections.close_stalled(self.thread.now_ns);
        if std::mem::take(&mut self.connections.has_orphaned_replies) {
            self.replies.drop_orphans();
        }
        self.thread.store.reclaim();
        self.connections.table.take_resumed()
    }

    pub(super) fn has_replies_to_send(&self) -> bool {
        self.replies.has_foreign() || self.connections.table.has_replies()
    }

    /// Whether every reply has left.
    pub(super) fn has_sent_all(&self) -> bool {
        !self.replies.is_holding()
            && !self.has_replies_to_send()
            && !self.connections.table.iter().any(|(_, it)| it.stream.has_unsent())
    }
}
