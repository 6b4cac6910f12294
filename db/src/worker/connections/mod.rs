//! A worker's connections: polling them, receiving, flushing, and closing those that stall.

mod connection;
mod datagrams;
mod table;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use splinter_net::Carrier;
use splinter_net::datagram::Port;
use splinter_wire::{ErrorKind, Failure, Hints, Inbox, Position, Route};

pub(super) use self::connection::UNCOUNTED_BYTES;
use self::connection::{
    AUDIT_INTERVAL_NS, Connection, HALF_CLOSED_AUDIT_INTERVAL_NS, Health, SinceFlush,
};
use self::datagrams::DatagramPort;
pub(crate) use self::datagrams::PORT;
pub(super) use self::table::ConnectionTable;
use super::scheduler::Flows;
use super::thread::ThreadState;
use crate::cluster::Lease;
use crate::mail::{Handover, Mail};
use crate::node::Node;
use crate::session::{ConnectionStage, Sessions};

/// A worker that polls a port lets others have its core once it has been idle for the first of
/// these. After the second it polls only between naps.
const YIELD_AFTER_NS: u64 = 100_000;
const NAP_AFTER_NS: u64 = 1_000_000_000;
const NAP: Duration = Duration::from_millis(1);

/// A connection is to be closed. This is the reason to give, if the client can still be told.
pub(super) type Closing = Option<Failure>;

pub(super) struct Connections {
    pub(super) table: ConnectionTable,
    carrier: Box<dyn Carrier>,
    pub(super) port: Option<DatagramPort>,
    /// When to look for connections that have stalled, if any might have.
    audit_ns: Option<u64>,
    /// A connection has closed that has many replies at the gate.
    pub(super) has_orphaned_replies: bool,
    /// In a cluster, the server's lease and the term in which tenants' connections were served.
    lease: Option<(Arc<Lease>, u64)>,
    /// Some of those have replies that wait for the lease.
    is_withholding: bool,
}

/// Brings the next audit forward to `due_ns`, unless it is sooner.
fn audit_by(audit_ns: &mut Option<u64>, due_ns: u64) {
    *audit_ns = Some(audit_ns.map_or(due_ns, |set_ns| set_ns.min(due_ns)));
}

impl Connections {
    pub(super) fn new(
        owner: usize,
        carrier: Box<dyn Carrier>,
        port: Option<Box<dyn Port>>,
        lease: Option<Arc<Lease>>,
    ) -> Self {
        let (table, port) = (ConnectionTable::new(owner), port.map(DatagramPort::new));
        let (lease, (audit_ns, has_orphaned_replies, is_withholding)) =
            (lease.map(|lease| (lease, 0)), Default::default());
        Self { table, carrier, port, audit_ns, has_orphaned_replies, lease, is_withholding }
    }

    /// Whether what has been read for a connection might be stale, because another server serves.
    #[inline]
    fn must_withhold(&self, connection: &Connection) -> bool {
        let has_lapsed = |(lease, term): &(Arc<Lease>, u64)| !lease.holds_in(*term);
        connection.sessions.has_had_tenant && self.lease.as_ref().is_some_and(has_lapsed)
    }

    /// Sends what was withheld once the lease holds again, or closes the connections if it never will.
    #[inline]
    pub(super) fn follow_lease(&mut self) {
        let Some((lease, term)) = &self.lease else { return };
        let (latest, was_revoked) = (lease.term(), lease.term() != *term);
        let is_back = self.is_withholding && lease.holds_in(*term);
        if !was_revoked && !is_back {
            return;
        }
        let of_tenants = self.table.iter().filter(|(_, it)| it.sessions.has_had_tenant);
        for slot in Vec::from_iter(of_tenants.map(|(slot, _)| slot)) {
            if was_revoked { self.close(slot, None) } else { self.table.flush_soon(slot) }
        }
        self.has_orphaned_replies |= was_revoked;
        self.is_withholding = false;
        self.lease.iter_mut().filter(|_| was_revoked).for_each(|(_, term)| *term = latest);
    }

    /// When there will be something to do even if nothing arrives.
    pub(super) fn wake_ns(&self) -> Option<u64> {
        self.audit_ns.into_iter().chain(self.port.as_ref().and_then(|port| port.wake_ns)).min()
    }

    pub(super) fn has_datagrams(&self) -> bool {
        self.port.as_ref().is_some_and(|port| port.is_readable)
    }

    /// Asks the carrier which connections are ready, and waits for up to `wait` if none is.
    pub(super) fn poll(&mut self, wait: Option<Duration>, now_ns: u64) {
        let Self { table, carrier, port, audit_ns, .. } = self;
        carrier.poll(wait, &mut |slot, readiness| {
            if let Some(port) = port.as_mut().filter(|_| slot == PORT) {
                port.is_readable = true;
            }
            let Some(Connection { stream, peer, .. }) = table.slots.get_mut(slot) else { return };
            stream.handle(readiness);
            if readiness.ending {
                peer.is_ending.store(true, Relaxed);
            }
            if readiness.ending && peer.protocol.is_ordered {
                audit_by(audit_ns, now_ns + HALF_CLOSED_AUDIT_INTERVAL_NS);
            }
            let (is_readable, has_unsent) = (stream.is_readable(), stream.has_unsent());
            if is_readable {
                table.read_soon(slot);
            }
            if has_unsent {
                table.flush_soon(slot);
            }
        });
    }

    /// Asks the carrier whether anything has come that is not yet read.
    #[cold]
    pub(super) fn finds_requests(&mut self, now_ns: u64) -> bool {
        self.poll(Some(Duration::ZERO), now_ns);
        self.table.has_requests() || self.has_datagrams()
    }

    /// Stands in for [`Connections::poll`] if the worker has a port that must be polled all the
    /// time, and tells whether it has.
    #[inline]
    pub(super) fn poll_sparingly(&mut self, thread: &mut ThreadState, is_idle: bool) -> bool {
        let Some(port) = self.port.as_mut().filter(|port| port.is_polled) else { return false };
        let idle_ns = thread.now_ns.saturating_sub(thread.busy_at_ns);
        if is_idle && idle_ns >= NAP_AFTER_NS {
            thread.store.collect_garbage();
            self.poll(Some(NAP), thread.now_ns);
        } else if port.is_carriers_turn(thread.now_ns) || !thread.clock.is_real() {
            self.poll(Some(Duration::ZERO), thread.now_ns);
        } else if is_idle && idle_ns >= YIELD_AFTER_NS {
            thread.store.collect_garbage();
            std::thread::yield_now();
        } else {
            return true;
        }
        thread.tick();
        true
    }

    /// Gives the channels their datagrams and their time. Tells whether a genuine datagram came.
    #[inline]
    pub(super) fn receive_datagrams(
        &mut self,
        thread: &mut ThreadState,
        flows: &mut Flows,
    ) -> bool {
        self.port.as_mut().is_some_and(|port| port.receive(&mut self.table, thread, flows))
    }

    pub(super) fn adopt(&mut self, handover: Handover, now_ns: u64) {
        if let Err(error) =
            self.carrier.attach(self.table.slots.vacant_key(), handover.stream.link())
        {
            return tracing::warn!("cannot watch a connection: {error}");
        }
        let connection = self.table.insert(handover);
        if !connection.is_trusted() {
            connection.awaited_ns = Some(now_ns);
            self.audit_soon(now_ns);
        }
    }

    fn remove(&mut self, slot: usize) -> Connection {
        let connection = self.table.remove(slot);
        self.carrier.detach(slot, connection.stream.link());
        self.port.iter_mut().for_each(|port| port.forget(slot));
        connection
    }

    /// Closes a connection, after one try at sending what waits and the reason.
    pub(super) fn close(&mut self, slot: usize, reason: Closing) {
        let is_withheld = self.must_withhold(&self.table[slot]);
        let Connection { mut stream, peer, .. } = self.remove(slot);
        self.has_orphaned_replies |= peer.held_bytes.load(Relaxed) > UNCOUNTED_BYTES;
        if is_withheld {
            return;
        }
        stream.fold_channel();
        if let Some(reason) = reason {
            // The message may quote what the client sent.
            tracing::debug!(reason = reason.kind.name(), "closing a connection");
            stream.outbox.push(Route::default(), &reason, Hints::NONE);
        }
        drop(stream.flush());
    }

    /// Gives a connection that has authenticated to its tenant's worker, unless another has fewer.
    pub(super) fn hand_over(&mut self, slot: usize, node: &Node) {
        let Connection { stream, sessions, mut shares, peer, .. } = self.remove(slot);
        if let Some(cluster) = node.cluster.as_ref().filter(|_| sessions.is_standby) {
            return cluster.admit_standby(stream);
        }
        let (workers, tenant) = (node.workers(), sessions.tenant().map_or(0, |it| it.index));
        let from_home = workers.iter().cycle().skip(tenant % workers.len()).take(workers.len());
        let worker = from_home.min_by_key(|it| it.connections.used()).expect("there is a worker");
        shares.extend(worker.connections.take(1, usize::MAX));
        let handover = Handover { stream, protocol: peer.protocol, sessions, shares };
        worker.mailbox.send(Mail::Connection(Box::new(handover)));
    }

    /// Reads from a connection's socket, unless its inbox has a whole frame. Tells whether anything came.
    pub(super) fn receive(
        &mut self,
        slot: usize,
        thread: &mut ThreadState,
        flows: &mut Flows,
    ) -> Result<bool, Closing> {
        let connection = &mut self.table[slot];
        let inbox = &connection.stream.inbox;
        if !matches!(inbox.next(&mut inbox.position()), Ok(None))
            || !connection.stream.is_readable()
        {
            return Ok(false);
        }
        let uses_link = connection.stream.is_link_readable();
        let received = connection.stream.receive().map_err(|_| None)?;
        if uses_link {
            connection.charge_carrier(thread.tick(), flows);
        }
        if received > 0 && !connection.stream.is_set_aside() && connection.is_trusted() {
            connection.awaited_ns = None;
        }
        Ok(received > 0)
    }

    /// Takes a connection's inbox and sessions out, since requests borrow from them while they are
    /// served. [`Connections::end_reading`] puts them back.
    #[inline]
    pub(super) fn begin_reading(&mut self, slot: usize) -> (Inbox, Sessions) {
        let Connection { stream, sessions, .. } = &mut self.table[slot];
        (std::mem::replace(&mut stream.inbox, Inbox::new(0)), std::mem::take(sessions))
    }

    /// Puts them back, without the requests before `position`, which have been served.
    #[inline]
    pub(super) fn end_reading(
        &mut self,
        slot: usize,
        (mut inbox, sessions): (Inbox, Sessions),
        position: Position,
        requests: usize,
        now_ns: u64,
    ) {
        let (connection, unread) = (&mut self.table[slot], inbox.unread());
        inbox.consume(position);
        connection.since_flush.read_bytes += unread - inbox.unread();
        connection.requests += requests;
        (connection.stream.inbox, connection.sessions) = (inbox, sessions);
        if connection.lapse_if_unused(now_ns) {
            self.audit_soon(now_ns);
        }
    }

    /// Lets a connection that has just opened a session send long frames, and take its time.
    pub(super) fn trust(&mut self, slot: usize, frame_bytes: usize) {
        let connection = &mut self.table[slot];
        if connection.sessions.stage == ConnectionStage::Trusted {
            connection.stream.inbox.allow(frame_bytes);
            connection.awaited_ns = None;
        }
    }

    /// Accounts for the start of a frame that is left when a connection's requests run out.
    pub(super) fn await_rest(&mut self, slot: usize, now_ns: u64) -> Result<(), Closing> {
        let connection = &mut self.table[slot];
        if connection.account_arriving()? {
            connection.awaited_ns.get_or_insert(now_ns);
            self.audit_soon(now_ns);
        }
        Ok(())
    }

    /// Writes the replies that wait to their sockets. Returns the time taken.
    pub(super) fn flush(&mut self, thread: &mut ThreadState, flows: &mut Flows) -> u64 {
        if !self.table.has_replies() {
            return 0;
        }
        thread.tick();
        let (began_ns, mut slots) = (thread.now_ns, std::mem::take(&mut self.table.to_flush));
        let is_alone = slots.len() == 1;
        slots.retain(|&slot| {
            let waits =
                !thread.is_idle && self.table[slot].should_delay_flush(flows, thread.now_ns);
            if !waits && let Err(reason) = self.flush_one(slot, is_alone, thread, flows) {
                self.close(slot, reason);
            }
            waits
        });
        self.table.to_flush = slots;
        self.port.iter_mut().for_each(|port| port.flush(&mut self.table, thread, flows));
        thread.now_ns.saturating_sub(began_ns)
    }

    fn flush_one(
        &mut self,
        slot: usize,
        is_alone: bool,
        thread: &mut ThreadState,
        flows: &mut Flows,
    ) -> Result<(), Closing> {
        let is_withheld = self.must_withhold(&self.table[slot]);
        let connection = &mut self.table[slot];
        connection.is_to_flush = false;
        if is_withheld {
            self.is_withholding = true;
            if connection.stream.unsent_bytes() > connection.peer.protocol.congested_bytes {
                connection.peer.is_congested.store(true, Relaxed);
            }
            return Ok(connection.account_leaving()?);
        }
        connection.since_flush = SinceFlush { flushed_ns: thread.now_ns, ..SinceFlush::default() };
        if connection.peer.is_fenced.load(Relaxed) {
            let message = "another connection has resumed a session of this one";
            return Err(Some(Failure::new(ErrorKind::Disconnected, message)));
        }
        let mut sent = connection.stream.flush().map_err(|_| None)?;
        if let Some(port) = &mut self.port {
            sent += port.transmit(slot, connection, is_alone, thread)?;
        }
        connection.charge_carrier(thread.tick(), flows);
        if let Some(request_ns) = connection.measure_request_cost(thread.dispatch_cost.ns()) {
            let channel = connection.stream.channel.as_ref();
            match channel.is_some_and(|channel| channel.machine.is_open()) {
                true => thread.profile().channel_request_ns.set(request_ns),
                false => thread.profile().request_ns.set(request_ns),
            }
        }
        let has_unsent = connection.stream.unsent_bytes() > 0;
        let clogged_ns = connection.clogged_ns.filter(|_| sent == 0).unwrap_or(thread.now_ns);
        connection.clogged_ns = has_unsent.then_some(clogged_ns);
        // A link that translates may have held requests back until now, or have said its last.
        let has_more = connection.peer.protocol.is_ordered
            && !connection.is_to_read
            && connection.stream.is_readable();
        let has_caught_up = connection.end_congestion(flows);
        connection.account_leaving()?;
        if has_more || has_caught_up {
            self.table.resume(slot);
        }
        if has_unsent {
            self.audit_soon(thread.now_ns);
        }
        Ok(())
    }

    fn audit_soon(&mut self, now_ns: u64) {
        audit_by(&mut self.audit_ns, now_ns + AUDIT_INTERVAL_NS);
    }

    /// Closes the connections whose clients have stalled, if it is time to look.
    #[inline]
    pub(super) fn close_stalled(&mut self, now_ns: u64) {
        if self.audit_ns.take_if(|audit_ns| *audit_ns <= now_ns).is_none() {
            return;
        }
        let mut dead = Vec::new();
        for (slot, connection) in self.table.iter() {
            match connection.health(now_ns) {
                Health::Fine => {}
                Health::Doubtful(rest_ns) => audit_by(&mut self.audit_ns, now_ns + rest_ns),
                Health::Dead(reason) => dead.push((slot, reason)),
            }
        }
        dead.into_iter().for_each(|(slot, reason)| self.close(slot, reason));
    }

    /// Lets go of removed code, and ends the sessions of revoked tokens and departed tenants.
    pub(super) fn purge(&mut self, now_ns: u64) {
        for (_, connection) in &mut self.table.slots {
            connection.sessions.purge();
            if connection.lapse_if_unused(now_ns) {
                audit_by(&mut self.audit_ns, now_ns + AUDIT_INTERVAL_NS);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use splinter_wire::request::Get;

    use crate::worker::fixture::Fixture;

    const SECOND: u64 = 1_000_000_000;

    #[test]
    fn half_a_frame_closes_its_connection_after_thirty_seconds_and_silence_does_not() {
        let mut fixture = Fixture::new();
        let now_ns = fixture.worker.io.thread.now_ns;
        fixture.worker.io.connections.close_stalled(now_ns + 3600 * SECOND);
        fixture.send_half(&Get { table: b"t", key: b"k" });
        fixture.read_requests();
        let connections = &mut fixture.worker.io.connections;
        connections.close_stalled(now_ns + 29 * SECOND);
        assert_eq!(connections.table.iter().count(), 1);
        connections.close_stalled(now_ns + 31 * SECOND);
        assert_eq!(connections.table.iter().count(), 0);
        assert!(fixture.replies()[0].contains("stalled for 30 s"));
    }
}
