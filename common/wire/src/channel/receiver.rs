//! Taking each packet's frames once, in whatever order they come, and scheduling their ACKs.

use super::packet::{ACK_DELAY_NS, ACK_RANGE, Ack};

/// With this much that nobody has read, further frames are left for their sender to send again.
const ARRIVED_BYTES_MAX: usize = 256 << 10;

/// An ACK is sent without delay once it covers this many packets.
const PACKETS_PER_ACK: u32 = 8;

#[derive(Default)]
pub(super) struct Receiver {
    ack: Ack,
    echo_ns: u64,
    /// The packets since the last ACK, and when the next is due.
    unanswered: u32,
    pub(super) due_ns: Option<u64>,
    pub(super) arrived: Vec<u8>,
}

impl Receiver {
    pub(super) fn start_at(&mut self, sequence: u64) {
        self.ack.next = sequence;
    }

    #[inline]
    pub(super) fn handle(&mut self, now_ns: u64, number: u64, sequence: u64, frames: &[u8]) {
        let ack = &mut self.ack;
        let is_new = !ack.covers(sequence);
        let is_expected = sequence == ack.next && ack.beyond == 0;
        if is_new
            && (sequence - ack.next >= ACK_RANGE as u64 || self.arrived.len() >= ARRIVED_BYTES_MAX)
        {
            (ack.is_full, self.due_ns) = (true, Some(now_ns));
            return;
        }
        if is_new {
            self.arrived.extend_from_slice(frames);
            ack.beyond |= 1 << (sequence - ack.next);
            let filled = ack.beyond.trailing_ones();
            ack.beyond = ack.beyond.unbounded_shr(filled);
            ack.next += u64::from(filled);
        }
        if number > ack.echo {
            (ack.echo, self.echo_ns) = (number, now_ns);
        }
        self.unanswered += 1;
        // Anything out of order means a loss, of which the sender should hear at once.
        let may_wait = is_expected && self.unanswered < PACKETS_PER_ACK;
        let due_ns = if may_wait { now_ns + ACK_DELAY_NS } else { now_ns };
        self.due_ns = Some(self.due_ns.map_or(due_ns, |earlier_ns| earlier_ns.min(due_ns)));
    }

    /// The ACK for a packet that leaves now.
    #[inline]
    pub(super) fn ack(&mut self, now_ns: u64) -> Ack {
        (self.unanswered, self.due_ns) = (0, None);
        let delay_ns = now_ns.saturating_sub(self.echo_ns).try_into().unwrap_or(u32::MAX);
        Ack { delay_ns, is_full: std::mem::take(&mut self.ack.is_full), ..self.ack }
    }
}
