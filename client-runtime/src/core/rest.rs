//! The time in which this client could run calls, but has only some that wait for the server.

use splinter_placement::ClientPressure;

/// About what it takes to find and read what ends a rest. A client that has just looked is not idle.
const WAKING_NS: u64 = 5_000;

pub(super) struct Rest {
    pressure: ClientPressure,
    counted_ns: u64,
    since_ns: Option<u64>,
}

impl Rest {
    pub(super) const NEVER: Self =
        Self { pressure: ClientPressure::FULL, counted_ns: 0, since_ns: None };

    #[inline]
    pub(super) fn begin(&mut self, now_ns: u64) {
        self.since_ns.get_or_insert(now_ns + WAKING_NS);
    }

    /// The client is at work, whether or not it was resting.
    #[inline]
    pub(super) fn end(&mut self, now_ns: u64) {
        let since_ns = self.since_ns.take().unwrap_or(now_ns).min(now_ns);
        self.pressure.record(0, since_ns.saturating_sub(self.counted_ns));
        self.pressure.record(now_ns - since_ns, 0);
        self.counted_ns = now_ns;
    }

    #[inline]
    pub(super) fn pressure(&self) -> f64 {
        self.pressure.share()
    }
}
