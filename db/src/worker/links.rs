//! The life of a connection on its worker: arriving, sending, stalling and closing.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use splinter_wire::{ErrorKind, Failure, Hints, Rights, Route};

use super::connection::{Connection, ConnectionStage, Conversation, Handover, Peer};
use super::task::Arrival;
use super::{Mail, PORT, Worker};
use crate::registry::ended_session;
use crate::tenant::Share;

/// How long a client has to authenticate.
const GREETING_NS: u64 = 10_000_000_000;

/// How long a client may leave a frame half sent, or replies unread, without any progress.
const STALL_NS: u64 = 30_000_000_000;

/// While more are about to follow, a connection's replies wait for up to this long. A send costs
/// several microseconds, as much as a dozen calls.
const FLUSH_INTERVAL_NS: u64 = 300_000;

/// A long call has shared its worker with this many, or more, for each that its reply waits for.
const TASKS_PER_WAITING_REPLY: usize = 8;

const AUDIT_INTERVAL_NS: u64 = 1_000_000_000;

/// A Redis client that has stopped sending may still be reading, or may be gone, and TCP does not
/// tell which. Its commands are served until one has taken this long, which ends the connection.
const HALF_CLOSED_NS: u64 = 1_000_000_000;
const HALF_CLOSED_AUDIT_INTERVAL_NS: u64 = 100_000_000;

/// The memory that a tenant's connections may take together, with long frames that are arriving,
/// replies that wait for the log or for their clients, and the calls held back behind those. A
/// connection that wants more is closed. Small amounts are covered by the limit on
/// connections.
const BUFFERED_BYTES_MAX: usize = 256 << 20;
pub(super) const UNCOUNTED_BYTES: usize = 256 << 10;

impl Worker {
    pub(super) fn poll_carrier(&mut self, wait: Option<Duration>) {
        let Self { carrier, outlet, datagram_port, audit_ns, now_ns, .. } = self;
        carrier.poll(wait, &mut |slot, readiness| {
            if let Some(datagram_port) = datagram_port.as_mut().filter(|_| slot == PORT) {
                datagram_port.is_readable = true;
            }
            let Some(connection) = outlet.connections.get_mut(slot) else { return };
            connection.stream.handle(readiness);
            if readiness.ending && connection.peer.is_resp {
                audit_by(audit_ns, *now_ns + HALF_CLOSED_AUDIT_INTERVAL_NS);
            }
            let (is_readable, has_unsent) =
                (connection.stream.is_readable(), connection.stream.has_unsent());
            if is_readable {
                outlet.read_soon(slot);
            }
            if has_unsent {
                outlet.flush_soon(slot);
            }
        });
    }

    pub(super) fn adopt(&mut self, handover: Handover) {
        let vacant = self.outlet.connections.vacant_entry();
        let slot = vacant.key();
        if let Err(error) = self.carrier.attach(slot, handover.stream.link()) {
            return tracing::warn!("cannot watch a connection: {error}");
        }
        let address = handover.stream.link().peer();
        let peer = Peer::new(self.index, slot, handover.conversation.is_resp, address);
        let connection = vacant.insert(Connection::new(handover, peer));
        (connection.is_to_read, connection.is_to_flush) = (true, true);
        if connection.conversation.stage != ConnectionStage::Trusted {
            connection.awaited_ns = Some(self.now_ns);
            self.audit_ns.get_or_insert(self.now_ns + AUDIT_INTERVAL_NS);
        }
        self.outlet.to_read.push_back(slot);
        self.outlet.to_flush.push(slot);
    }

    fn remove(&mut self, slot: usize) -> Connection {
        let connection = self.outlet.connections.remove(slot);
        self.carrier.detach(slot, connection.stream.link());
        connection.peer.is_closed.store(true, Relaxed);
        self.datagram_port.iter_mut().for_each(|datagram_port| datagram_port.forget(slot));
        if connection.is_to_read {
            self.outlet.to_read.retain(|&other| other != slot);
        }
        if connection.is_to_flush {
            self.outlet.to_flush.retain(|&other| other != slot);
        }
        connection
    }

    /// Closes a connection, after one try at sending what waits and the reason.
    pub(super) fn close(&mut self, slot: usize, reason: Option<Failure>) {
        let Connection { mut stream, peer, .. } = self.remove(slot);
        self.outlet.drop_held(&peer);
        stream.fold_channel();
        if let Some(reason) = reason {
            // The message may quote what the client sent.
            tracing::debug!(reason = reason.kind.name(), "closing a connection");
            stream.outbox.push(Route::default(), &reason, Hints::NONE);
        }
        drop(stream.flush());
    }

    /// Gives a connection that has authenticated to its tenant's worker, unless another has fewer.
    pub(super) fn hand_over(&mut self, slot: usize) {
        let Connection { stream, conversation, mut shares, .. } = self.remove(slot);
        let workers = self.node.workers();
        let tenant = conversation.tenant().map_or(0, |tenant| tenant.index);
        let from_home = workers.iter().cycle().skip(tenant % workers.len()).take(workers.len());
        let thread =
            from_home.min_by_key(|thread| thread.connections.used()).expect("there is a worker");
        shares.extend(thread.connections.take(1, usize::MAX));
        thread.mailbox.send(Mail::Connection(Box::new(Handover { stream, conversation, shares })));
    }

    /// Reads from a connection that has no whole frame. Tells whether anything came.
    pub(super) fn receive(&mut self, slot: usize) -> Result<bool, Option<Failure>> {
        let stream = &mut self.outlet.connections[slot].stream;
        if !stream.is_readable() {
            return Ok(false);
        }
        let (uses_link, received) =
            (stream.is_link_readable(), stream.receive().map_err(|_| None)?);
        if uses_link {
            self.charge_carrier(slot);
        }
        let connection = &mut self.outlet.connections[slot];
        let is_progress = received > 0 && !connection.stream.is_set_aside();
        if is_progress && connection.conversation.stage == ConnectionStage::Trusted {
            connection.awaited_ns = None;
        }
        Ok(received > 0)
    }

    /// Counts the time since the last tick as the carrier's, for D and for the tenant's share.
    fn charge_carrier(&mut self, slot: usize) {
        let time_ns = self.tick();
        self.charge_carrier_for(slot, time_ns);
    }

    pub(super) fn charge_carrier_for(&mut self, slot: usize, time_ns: u64) {
        let connection = &mut self.outlet.connections[slot];
        connection.carrier_ns += time_ns;
        let last = connection.last_read.map(|(flow, _)| flow);
        if let Some(flow) =
            last.or_else(|| connection.conversation.tenant().map(|tenant| tenant.index))
        {
            self.flows.charge_aside(flow, time_ns);
        }
    }

    /// Accounts for the start of a frame that is left when a connection's requests run out.
    pub(super) fn await_rest(&mut self, slot: usize) -> Result<(), Option<Failure>> {
        let connection = &mut self.outlet.connections[slot];
        let unread = connection.stream.unfinished_bytes();
        connection.arriving = None;
        if unread == 0 {
            return Ok(());
        }
        connection.awaited_ns.get_or_insert(self.now_ns);
        self.audit_ns.get_or_insert(self.now_ns + AUDIT_INTERVAL_NS);
        connection.arriving = buffer_share(&connection.conversation, unread)?;
        Ok(())
    }

    /// Sends what waits, on this worker's connections and to other workers. Returns the time taken.
    pub(super) fn flush(&mut self) -> u64 {
        self.outlet.send_mail(&self.node);
        if self.outlet.to_flush.is_empty() {
            return 0;
        }
        self.tick();
        let (began_ns, mut slots) = (self.now_ns, std::mem::take(&mut self.outlet.to_flush));
        let is_alone = slots.len() == 1;
        slots.retain(|&slot| {
            let waits = self.should_delay_flush(slot);
            if !waits {
                self.flush_connection(slot, is_alone);
            }
            waits
        });
        self.outlet.to_flush = slots;
        self.flush_port();
        self.now_ns.saturating_sub(began_ns)
    }

    /// Whether more replies for a connection are about to follow, and its others can still wait.
    ///
    /// They leave once they are half of what it has here, so the client works on one half while
    /// the server works on the other. Long calls' replies also wait while many more are running.
    fn should_delay_flush(&self, slot: usize) -> bool {
        let connection = &self.outlet.connections[slot];
        let queued = connection
            .last_read
            .map_or(0, |(flow, read_ns)| self.flows.arrivals_if_since(flow, read_ns));
        let is_less_than_half = connection.unsent_replies < queued
            || (connection.is_to_read && connection.stream.inbox.unread() > connection.read_bytes);
        let is_behind_many = !connection.is_pressing
            && (1..self.flows.tasks / TASKS_PER_WAITING_REPLY).contains(&connection.unsent_replies);
        (is_less_than_half || is_behind_many)
            && !self.is_idle
            && self.now_ns < connection.flushed_ns + FLUSH_INTERVAL_NS
    }

    fn flush_connection(&mut self, slot: usize, is_alone: bool) {
        let connection = &mut self.outlet.connections[slot];
        (connection.is_to_flush, connection.flushed_ns) = (false, self.now_ns);
        (connection.unsent_replies, connection.read_bytes) = (0, 0);
        connection.is_pressing = false;
        if connection.peer.is_fenced.load(Relaxed) {
            let message = "another connection has resumed a session of this one";
            return self.close(slot, Some(Failure::new(ErrorKind::Disconnected, message)));
        }
        let Ok(mut sent) = connection.stream.flush() else { return self.close(slot, None) };
        if let Some(datagram_port) = &mut self.datagram_port {
            let unsent = connection.stream.unsent_bytes();
            let counts = datagram_port.transmit(slot, connection, self.now_ns, is_alone);
            if connection.stream.channel.as_ref().is_some_and(|channel| channel.machine.is_dead()) {
                let message =
                    "the server closed the connection, whose datagram channel lets nothing through";
                return self.close(slot, Some(Failure::new(ErrorKind::Disconnected, message)));
            }
            // A channel that moves must not hide a link that is stuck.
            if !connection.stream.has_unsent() {
                sent += unsent - connection.stream.unsent_bytes();
            }
            self.thread().profile.datagrams_sent.add(counts.sent);
            self.thread().profile.datagrams_resent.add(counts.resent);
        }
        // A Redis adapter may have held commands back until now, or have said its last.
        if self.outlet.connections[slot].stream.is_readable() {
            self.outlet.resume(slot);
        }
        self.measure_carrier(slot);
        if let Err(reason) = self.account_unsent(slot, sent) {
            self.close(slot, Some(reason));
        }
    }

    /// Brings D up to date for a connection that has just been flushed.
    fn measure_carrier(&mut self, slot: usize) {
        self.charge_carrier(slot);
        let Connection { carrier_cost, carrier_ns, requests, peer, stream, .. } =
            &mut self.outlet.connections[slot];
        if *requests > 0 {
            carrier_cost.record(std::mem::take(carrier_ns), std::mem::take(requests));
            let request_ns = carrier_cost.ns() + self.dispatch_cost.ns();
            peer.request_ns.set(request_ns);
            let is_on_channel =
                stream.channel.as_ref().is_some_and(|channel| channel.machine.is_open());
            let profile = &self.thread().profile;
            if is_on_channel { &profile.channel_request_ns } else { &profile.request_ns }
                .set(request_ns);
        }
    }

    /// Accounts for what a flush has left, and lets a connection that has caught up go on.
    fn account_unsent(&mut self, slot: usize, sent: usize) -> Result<(), Failure> {
        let connection = &mut self.outlet.connections[slot];
        let unsent = connection.stream.unsent_bytes();
        if unsent == 0 || sent > 0 {
            connection.clogged_ns = None;
        }
        if unsent > 0 {
            connection.clogged_ns.get_or_insert(self.now_ns);
            self.audit_ns.get_or_insert(self.now_ns + AUDIT_INTERVAL_NS);
        }
        let is_congested = &connection.peer.is_congested;
        let gated = connection.peer.held_bytes.load(Relaxed);
        if unsent + gated <= connection.peer.congested_bytes() && is_congested.load(Relaxed) {
            is_congested.store(false, Relaxed);
            // There is work again, so the worker must not go to sleep.
            self.busy_at_ns = self.now_ns;
            if !std::mem::replace(&mut connection.is_to_read, true) {
                self.outlet.to_read.push_back(slot);
            }
            connection.held_back_bytes = 0;
            std::mem::take(&mut connection.held_back)
                .into_iter()
                .for_each(|call| self.flows.push_arrival(call));
        }
        connection.leaving = None;
        let bytes = connection.stream.output_bytes() + gated + connection.held_back_bytes;
        connection.leaving = buffer_share(&connection.conversation, bytes)?;
        Ok(())
    }

    /// Keeps a call from starting while its client, which this worker serves, is behind with
    /// reading. It then takes no room from its tenant's other clients.
    pub(super) fn hold_back(&mut self, call: Arrival) {
        let slot = call.head.binding.peer.slot;
        let connection = &mut self.outlet.connections[slot];
        connection.held_back_bytes += call.bytes();
        connection.held_back.push(call);
        self.outlet.flush_soon(slot);
    }

    /// Closes the connections whose clients have stalled, or seem to have left a command running.
    pub(super) fn audit(&mut self) {
        let now_ns = self.now_ns;
        if self.audit_ns.take_if(|audit_ns| *audit_ns <= now_ns).is_none() {
            return;
        }
        let (mut stalled, mut deserted) = (Vec::new(), Vec::new());
        for (slot, connection) in &self.outlet.connections {
            if connection.peer.is_resp && connection.stream.is_ending() {
                let is_overdue = |(_, read_ns)| now_ns >= read_ns + HALF_CLOSED_NS;
                if connection.peer.is_awaiting.load(Relaxed)
                    && connection.last_read.is_some_and(is_overdue)
                {
                    deserted.push(slot);
                    continue;
                }
                audit_by(&mut self.audit_ns, now_ns + HALF_CLOSED_AUDIT_INTERVAL_NS);
            }
            let Some(since_ns) =
                connection.awaited_ns.into_iter().chain(connection.clogged_ns).min()
            else {
                continue;
            };
            let allowed_ns = if connection.conversation.stage == ConnectionStage::Trusted {
                STALL_NS
            } else {
                GREETING_NS
            };
            if now_ns >= since_ns + allowed_ns {
                stalled.push((slot, allowed_ns / 1_000_000_000));
            } else {
                audit_by(&mut self.audit_ns, now_ns + AUDIT_INTERVAL_NS);
            }
        }
        deserted.into_iter().for_each(|slot| self.close(slot, None));
        for (slot, seconds) in stalled {
            let message =
                format!("the server closed the connection, which had stalled for {seconds} s");
            self.close(slot, Some(Failure::new(ErrorKind::Disconnected, message)));
        }
    }

    /// Lets go of removed code, and ends the sessions of revoked tokens and departed tenants.
    pub(super) fn purge(&mut self) {
        let slots: Vec<_> = self.outlet.connections.iter().map(|(slot, _)| slot).collect();
        for slot in slots {
            let (conversation, mut farewell) =
                (&mut self.outlet.connections[slot].conversation, None);
            conversation.end_sessions(|_, session| {
                session.refresh();
                let Err(failure) = session.identity.require(Rights::NONE) else { return false };
                farewell = (failure.kind == ErrorKind::Moved)
                    .then(|| Box::new(failure))
                    .or(farewell.take());
                true
            });
            conversation.farewell = farewell.or(conversation.farewell.take());
            self.lapse_if_unused(slot);
        }
    }

    /// Gives a connection that is left with no session as long as a new one to open another.
    #[inline]
    pub(super) fn lapse_if_unused(&mut self, slot: usize) {
        let Connection { conversation, awaited_ns, .. } = &mut self.outlet.connections[slot];
        if conversation.stage == ConnectionStage::Trusted && conversation.sessions.is_empty() {
            (conversation.stage, *awaited_ns) = (ConnectionStage::Lapsed, Some(self.now_ns));
            self.audit_ns.get_or_insert(self.now_ns + AUDIT_INTERVAL_NS);
        }
    }
}

/// Brings the next audit forward to `due_ns`, unless it is sooner.
fn audit_by(audit_ns: &mut Option<u64>, due_ns: u64) {
    *audit_ns = Some(audit_ns.map_or(due_ns, |set_ns| set_ns.min(due_ns)));
}

/// Counts a connection's buffer against its tenant.
fn buffer_share(conversation: &Conversation, bytes: usize) -> Result<Option<Share>, Failure> {
    if bytes <= UNCOUNTED_BYTES {
        return Ok(None);
    }
    let tenant = conversation.tenant().ok_or_else(ended_session)?;
    let message = "the tenant's connections have too much half sent or unread";
    let share = tenant.buffered_bytes.take(bytes, BUFFERED_BYTES_MAX);
    share.map(Some).ok_or_else(|| Failure::new(ErrorKind::Overloaded, message))
}
