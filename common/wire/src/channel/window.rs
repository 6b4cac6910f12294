//! How many packets may be on their way, and how long an ACK may take.

use super::packet::{ACK_DELAY_NS, ACK_RANGE};

const PACKETS_MIN: usize = 4;
const PACKETS_AT_FIRST: usize = 32;

/// What is assumed until a round trip has been measured.
const ROUND_TRIP_AT_FIRST_NS: u64 = 10_000_000;

/// A sleep that may end before the kernel's next tick makes it program the hardware timer, which in
/// a virtual machine costs more than a datagram.
const TIMER_NS: u64 = 4_000_000;

/// Backing off goes no further than this, unless a round trip is longer.
const TIMEOUT_MAX_NS: u64 = 500_000_000;

/// A longer sample has measured a pause of one end, and not the path.
const SAMPLE_MAX_NS: u64 = 1_000_000_000;

/// It doubles in each round trip until the first loss, then grows by one, and halves on a loss.
pub(super) struct Window {
    pub(super) packets: usize,
    threshold: usize,
    /// The ACKs towards its next growth.
    credit: usize,
    /// The window has already shrunk for any loss of a transmission below this number.
    shrunk_at: u64,
}

impl Window {
    pub(super) fn new() -> Self {
        Self { packets: PACKETS_AT_FIRST, threshold: ACK_RANGE, credit: 0, shrunk_at: 0 }
    }

    #[inline]
    pub(super) fn grow(&mut self) {
        self.credit += 1;
        if self.packets < self.threshold || self.credit >= self.packets {
            (self.packets, self.credit) = ((self.packets + 1).min(ACK_RANGE), 0);
        }
    }

    /// Transmission `lost` has been lost, and the next will be `next`.
    pub(super) fn shrink(&mut self, lost: u64, next: u64) {
        if lost >= self.shrunk_at {
            self.threshold = (self.packets / 2).max(PACKETS_MIN);
            (self.packets, self.credit, self.shrunk_at) = (self.threshold, 0, next);
        }
    }

    pub(super) fn collapse(&mut self) {
        self.packets = PACKETS_MIN;
    }
}

/// A smoothed round trip and its variation, with the gains that TCP uses.
#[derive(Default)]
pub(super) struct RoundTrip {
    smoothed_ns: Option<u64>,
    variation_ns: u64,
}

impl RoundTrip {
    #[inline]
    pub(super) fn record(&mut self, sample_ns: u64) {
        if sample_ns > SAMPLE_MAX_NS {
            return;
        }
        let smoothed_ns = self.smoothed_ns.unwrap_or_else(|| {
            self.variation_ns = sample_ns;
            sample_ns
        });
        self.variation_ns = (3 * self.variation_ns + smoothed_ns.abs_diff(sample_ns)) / 4;
        self.smoothed_ns = Some((7 * smoothed_ns + sample_ns) / 8);
    }

    /// After this long, a packet that a later one has overtaken is lost.
    pub(super) fn overtaken_ns(&self) -> u64 {
        self.smoothed_ns.unwrap_or(ROUND_TRIP_AT_FIRST_NS) * 9 / 8 + self.variation_ns
    }

    /// How long to wait for any ACK, after this many timeouts.
    #[inline]
    pub(super) fn timeout_ns(&self, timeouts: u32) -> u64 {
        let smoothed_ns = self.smoothed_ns.unwrap_or(ROUND_TRIP_AT_FIRST_NS);
        let first_ns = smoothed_ns + 4 * self.variation_ns + ACK_DELAY_NS + TIMER_NS;
        first_ns.saturating_mul(1 << timeouts.min(16)).min(TIMEOUT_MAX_NS.max(first_ns))
    }
}
