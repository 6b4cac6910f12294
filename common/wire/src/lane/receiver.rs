//! Taking each packet's frames once, in whatever order they come, and owing receipts for them.

use super::packet::Receipt;
use super::{RECEIPT_DELAY_NS, SPAN};

/// With this much that nobody has read, further frames are left for their sender to send again.
const ARRIVED_BYTES_MAX: usize = 256 << 10;

/// A receipt does not wait for company once it covers this many packets.
const PACKETS_PER_RECEIPT: u32 = 8;

#[derive(Default)]
pub(super) struct Receiver {
    receipt: Receipt,
    echo_ns: u64,
    /// The packets since the last receipt, and when the next is due.
    unanswered: u32,
    pub(super) due_ns: Option<u64>,
    pub(super) arrived: Vec<u8>,
}

impl Receiver {
    pub(super) fn start_at(&mut self, sequence: u64) {
        self.receipt.next = sequence;
    }

    #[inline]
    pub(super) fn handle(&mut self, now_ns: u64, number: u64, sequence: u64, frames: &[u8]) {
        let receipt = &mut self.receipt;
        let is_new = !receipt.covers(sequence);
        let is_expected = sequence == receipt.next && receipt.beyond == 0;
        if is_new
            && (sequence - receipt.next >= SPAN as u64 || self.arrived.len() >= ARRIVED_BYTES_MAX)
        {
            (receipt.is_full, self.due_ns) = (true, Some(now_ns));
            return;
        }
        if is_new {
            self.arrived.extend_from_slice(frames);
            receipt.beyond |= 1 << (sequence - receipt.next);
            let filled = receipt.beyond.trailing_ones();
            receipt.beyond = receipt.beyond.unbounded_shr(filled);
            receipt.next += u64::from(filled);
        }
        if number > receipt.echo {
            (receipt.echo, self.echo_ns) = (number, now_ns);
        }
        self.unanswered += 1;
        // Anything out of order means a loss, of which the sender should hear at once.
        let may_wait = is_expected && self.unanswered < PACKETS_PER_RECEIPT;
        let due_ns = if may_wait { now_ns + RECEIPT_DELAY_NS } else { now_ns };
        self.due_ns = Some(self.due_ns.map_or(due_ns, |earlier_ns| earlier_ns.min(due_ns)));
    }

    /// The receipt for a packet that leaves now.
    #[inline]
    pub(super) fn receipt(&mut self, now_ns: u64) -> Receipt {
        (self.unanswered, self.due_ns) = (0, None);
        let delay_ns = now_ns.saturating_sub(self.echo_ns).try_into().unwrap_or(u32::MAX);
        Receipt { delay_ns, is_full: std::mem::take(&mut self.receipt.is_full), ..self.receipt }
    }
}
