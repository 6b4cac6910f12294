//! Whether a side has time to spare. Its queue counts only in so far as it has none.
//!
//! Pressure steers calls, and calls make pressure. If it fell to nothing at a few percent of
//! idleness, a client would swing all its calls from side to side, and each would idle in turn.

/// The time over which idleness is averaged, as a power of two: 4 ms.
const MEMORY_SHIFT: u32 = 22;

/// A worker's, which is gone when it idles a fifth as long as it works.
pub type WorkerPressure = Pressure<20>;
/// A client's. That idles sooner, since each of its calls also waits for records.
pub type ClientPressure = Pressure<40>;

/// The recent idleness of a side that is under no pressure at `SPARE_PERCENT` of its busy time.
#[derive(Clone, Copy, Debug)]
pub struct Pressure<const SPARE_PERCENT: u64> {
    idle_ns: u64,
}

impl<const SPARE_PERCENT: u64> Pressure<SPARE_PERCENT> {
    /// No more than twice this is remembered, so overload after a lull shows within milliseconds.
    const SPARE_NS: u64 = (1 << MEMORY_SHIFT) * SPARE_PERCENT / 100;

    /// That of a side which has long been idle.
    pub const NONE: Self = Self { idle_ns: 2 * Self::SPARE_NS };
    /// That of one which has long been busy.
    pub const FULL: Self = Self { idle_ns: 0 };

    /// Counts an idle time, and the work that followed it.
    #[inline]
    pub fn record(&mut self, idle_ns: u64, busy_ns: u64) {
        let idle_ns = (self.idle_ns + idle_ns).min(2 * Self::SPARE_NS);
        self.idle_ns = idle_ns - ((idle_ns * busy_ns.min(1 << MEMORY_SHIFT)) >> MEMORY_SHIFT);
    }

    /// From 0, with time to spare, to 1.
    #[inline]
    pub fn share(&self) -> f64 {
        Self::SPARE_NS.saturating_sub(self.idle_ns) as f64 / Self::SPARE_NS as f64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pressure_falls_with_idleness_until_it_is_gone() {
        for start in [WorkerPressure::NONE, WorkerPressure::FULL] {
            for (idle_ns, percent) in [(0, 100.0), (4_000, 50.0), (8_200, 0.0), (900_000, 0.0)] {
                let mut pressure = start;
                (0..1000).for_each(|_| pressure.record(idle_ns, 40_000));
                assert!((100.0 * pressure.share() - percent).abs() < 1.0, "{idle_ns}");
            }
        }
    }
}
