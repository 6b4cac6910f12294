//! The way out for every reply: through the [gate](gate), to the thread that serves its connection.

mod gate;

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};

use splinter_wire::{Hints, Message, Outbox, Version};

use self::gate::Gate;
use super::connections::{ConnectionTable, UNCOUNTED_BYTES};
use super::thread::ThreadState;
use crate::mail::{HeldReplies, Mail};
use crate::node::Node;
use crate::session::{Peer, Recipient};

#[derive(Default)]
pub(super) struct Replies {
    gate: Gate,
    /// Replies that have passed the gate, for other threads' connections.
    foreign: Vec<(Arc<Peer>, Outbox)>,
    /// The reply that is being written ends a long call. It may be delayed briefly, to be sent with
    /// other replies.
    pub(super) may_delay: bool,
    /// When the step began.
    now_ns: u64,
}

impl Replies {
    /// Sends a reply once `shown` is durable.
    #[inline(always)]
    pub(super) fn send(
        &mut self,
        table: &mut ConnectionTable,
        to: Recipient<'_>,
        shown: Version,
        message: &impl Message,
        hints: Hints,
    ) {
        if self.gate.is_open_for(shown)
            && !to.peer.is_awaiting.load(Relaxed)
            && let Some(connection) = table.of(to.peer)
        {
            connection.stream.outbox.push(to.route, message, hints);
            return table.note_written(to.peer, 1, !self.may_delay);
        }
        self.send_slowly(table, to, shown, message, hints);
    }

    /// Sends a reply that must wait, is for another thread, or lets an ordered connection go on.
    #[inline(never)]
    fn send_slowly(
        &mut self,
        table: &mut ConnectionTable,
        to: Recipient<'_>,
        shown: Version,
        message: &impl Message,
        hints: Hints,
    ) {
        let push = |outbox: &mut Outbox| outbox.push(to.route, message, hints);
        match self.gate.is_open_for(shown) {
            true => self.write(table, to.peer, 1, push),
            false => self.gate.hold(to, shown, self.now_ns, push),
        }
        // The request has taken effect, so the next need not wait for the gate.
        if to.peer.is_awaiting.load(Relaxed) {
            to.peer.is_awaiting.store(false, Release);
            table.resume_if_ordered(to.peer);
        }
    }

    /// Adds `count` replies that have passed a gate already.
    pub(super) fn deliver(
        &mut self,
        table: &mut ConnectionTable,
        peer: &Arc<Peer>,
        replies: Outbox,
        count: usize,
    ) {
        self.write(table, peer, count, |outbox| outbox.append(replies));
        table.resume_if_ordered(peer);
    }

    /// Has a connection closed by the thread that serves it, because it has lost a session.
    pub(super) fn fence(&mut self, table: &mut ConnectionTable, peer: &Arc<Peer>) {
        peer.is_fenced.store(true, Relaxed);
        self.write(table, peer, 0, |_| {});
    }

    #[inline]
    fn write(
        &mut self,
        table: &mut ConnectionTable,
        peer: &Arc<Peer>,
        count: usize,
        write: impl FnOnce(&mut Outbox),
    ) {
        if peer.owner != table.owner {
            if !self.foreign.last().is_some_and(|(last, _)| Arc::ptr_eq(last, peer)) {
                self.foreign.push((peer.clone(), Outbox::default()));
            }
            write(&mut self.foreign.last_mut().expect("one was just added").1);
        } else if let Some(connection) = table.of(peer) {
            write(&mut connection.stream.outbox);
            table.note_written(peer, count, !self.may_delay);
        }
    }

    /// Lets through what the log has made durable since the last step.
    #[inline]
    pub(super) fn begin_step(&mut self, table: &mut ConnectionTable, thread: &ThreadState) {
        self.now_ns = thread.now_ns;
        // A pushback at the end of a pass comes after the last step's replies were sealed.
        self.seal(table);
        let durability = thread.store.log.durability();
        if !self.gate.knows(durability) {
            self.gate.advance(durability);
            self.release(table, false);
        }
    }

    #[inline]
    pub(super) fn end_step(&mut self, table: &mut ConnectionTable, thread: &mut ThreadState) {
        if !self.gate.is_holding() {
            return;
        }
        self.seal(table);
        thread.tick();
        if thread.store.log.is_lenient(thread.now_ns) {
            self.gate.advance(thread.store.log.durability());
            self.release(table, true);
        }
        // Other threads' replies wait at their own gates, since this one may now compute for seconds.
        for held in self.gate.take(|held| held.peer.owner != table.owner) {
            thread.node.threads[held.peer.owner].mailbox.send(Mail::Held(held));
        }
    }

    /// Takes over such replies, before this step has held any.
    pub(super) fn adopt(&mut self, table: &mut ConnectionTable, held: HeldReplies) {
        table.resume_if_ordered(&held.peer);
        self.gate.adopt(held);
        self.release(table, false);
    }

    #[inline]
    fn seal(&mut self, table: &mut ConnectionTable) {
        self.gate.seal(|peer, held_bytes| {
            // A flush counts them against the tenant.
            if held_bytes > UNCOUNTED_BYTES && table.of(peer).is_some() {
                table.flush_soon(peer.slot);
            }
        });
    }

    fn release(&mut self, table: &mut ConnectionTable, is_lenient: bool) {
        for held in self.gate.release(is_lenient) {
            self.count_wait(table, &held);
            let count = held.counts.iter().map(|(_, count)| *count as usize).sum();
            self.deliver(table, &held.peer, held.replies, count);
        }
    }

    /// Adds to tenants' statistics how long some replies have waited for the log, if they have.
    fn count_wait(&self, table: &mut ConnectionTable, held: &HeldReplies) {
        let Some(wait_ns @ 1..) = self.now_ns.checked_sub(held.since_ns) else { return };
        let Some(connection) = table.of(&held.peer) else { return };
        for &(id, count) in &held.counts {
            if let Some(session) = connection.sessions.get(id) {
                let profile = session.identity.tenant.profile(held.peer.owner);
                profile.synced_replies.add(count.into());
                profile.syncing_ns.add(u64::from(count) * wait_ns);
            }
        }
    }

    /// Frees the replies that wait for connections which have closed. The step must have ended.
    pub(super) fn drop_orphans(&mut self) {
        self.gate.take(|held| held.peer.is_closed.load(Relaxed));
    }

    /// Asks to be woken for the replies at the gate, if there are any. Fails if some can leave now.
    pub(super) fn ask_to_be_woken(&self, thread: &ThreadState) -> bool {
        !self.is_holding() || {
            thread.handle().awaits_sync.store(true, SeqCst);
            self.gate.knows(thread.store.log.durability())
        }
    }

    pub(super) fn is_holding(&self) -> bool {
        self.gate.is_holding()
    }

    pub(super) fn has_foreign(&self) -> bool {
        !self.foreign.is_empty()
    }

    /// Mails the replies for other threads' connections.
    pub(super) fn mail_foreign(&mut self, node: &Node) {
        for (peer, replies) in self.foreign.drain(..) {
            node.threads[peer.owner].mailbox.send(Mail::Replies(peer, replies));
        }
    }
}
