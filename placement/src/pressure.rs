//! Whether a side has time to spare. Its queue counts only in so far as it has none.

/// The time over which idleness is averaged, as a power of two: 4 ms.
const MEMORY_SHIFT: u32 = 22;

/// A side that idles for this much of that time, a twentieth, is under no pressure. No more than
/// twice as much is remembered, so that overload after a lull shows within a few milliseconds.
const SPARE_NS: u64 = (1 << MEMORY_SHIFT) / 20;

/// The recent idleness of a worker or a client.
#[derive(Clone, Copy, Debug)]
pub struct Pressure {
    idle_ns: u64,
}

impl Pressure {
    /// That of a side which has long been idle.
    pub const NONE: Self = Self { idle_ns: 2 * SPARE_NS };
    /// That of one which has long been busy.
    pub const FULL: Self = Self { idle_ns: 0 };

    /// Counts an idle time, and the work that followed it.
    #[inline]
    pub fn record(&mut self, idle_ns: u64, busy_ns: u64) {
        let idle_ns = (self.idle_ns + idle_ns).min(2 * SPARE_NS);
        self.idle_ns = idle_ns - ((idle_ns * busy_ns.min(1 << MEMORY_SHIFT)) >> MEMORY_SHIFT);
    }

    /// From 0, with time to spare, to 1.
    #[inline]
    pub fn share(&self) -> f64 {
        SPARE_NS.saturating_sub(self.idle_ns) as f64 / SPARE_NS as f64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pressure_falls_with_idleness_and_is_gone_at_a_twentieth() {
        for start in [Pressure::NONE, Pressure::FULL] {
            for (idle_ns, percent) in [(0, 100.0), (1_000, 50.0), (2_100, 0.0), (900_000, 0.0)] {
                let mut pressure = start;
                (0..1000).for_each(|_| pressure.record(idle_ns, 40_000));
                assert!((100.0 * pressure.share() - percent).abs() < 1.0, "{idle_ns}");
            }
        }
    }
}
