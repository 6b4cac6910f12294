//! How busy a worker or a client is, from 0 to 1. A policy weights each side's queue by this.
//!
//! Placement depends on pressure and also changes it, so pressure falls gradually with idle time.
//! If it fell to 0 at a few percent of idleness, a client would move all its calls back and forth,
//! and each side would idle in turn.

/// The time over which idleness is averaged, as a power of two: 4 ms.
const MEMORY_SHIFT: u32 = 22;

/// A worker's pressure, which is 0 once its idle time is 20% of its busy time.
pub type WorkerPressure = Pressure<20>;
/// A client's pressure, which is 0 at 40%. A client idles more, since each of its calls also waits
/// for records.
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

    /// `max(0, 4p − 3)`, where p is the pressure after a further `queue_ns` of work with no idle
    /// time. So p = 0.75 gives 0, p = 0.9 gives 0.6, and p = 1 gives 1.
    ///
    /// A queue that comes in bursts with idle time between is no reason to push back: the client is
    /// the bottleneck, and running calls would slow it further.
    #[inline]
    pub fn saturation(mut self, queue_ns: u64) -> f64 {
        self.record(0, queue_ns);
        (4.0 * self.share() - 3.0).max(0.0)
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

    #[test]
    fn a_worker_is_saturated_by_steady_work_or_by_one_long_queue() {
        assert_eq!(WorkerPressure::FULL.saturation(0), 1.0);
        assert_eq!(WorkerPressure::NONE.saturation(3_000_000), 0.0);
        assert_eq!(WorkerPressure::NONE.saturation(5_000_000), 1.0);
        let mut bursty = WorkerPressure::FULL;
        (0..100).for_each(|_| bursty.record(40_000, 400_000));
        assert!(bursty.share() > 0.5 && bursty.saturation(400_000) == 0.0);
    }
}
