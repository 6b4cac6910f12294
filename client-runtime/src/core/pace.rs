//! How fast this client really gets through calls, beside its application and whatever else runs.

/// The past counts for half once this much time has been added up.
const MEMORY_NS: u64 = 8_000_000;

/// A client that has had nothing to run for this long may have more time by now, and counts as half
/// as slow. Forgetting all at once would bring a slow one a burst of calls.
const FADES_AFTER_NS: u64 = 100_000_000;

/// About what a slice takes beside its compute, with the request that ends it. That is no sign of
/// other work, and without it a client that runs only short calls would seem slow.
const SLICE_OVERHEAD_NS: u64 = 1_000;

const PERCENT_MAX: u64 = 1_000_000;

/// The time that has passed while calls were ready to run, against their compute.
#[derive(Default)]
pub(super) struct Pace {
    passed_ns: u64,
    compute_ns: u64,
    percent: Option<u32>,
    /// When time was last counted, and whether calls have been ready since.
    counted_ns: u64,
    is_busy: bool,
}

impl Pace {
    /// A call has become ready.
    #[inline]
    pub(super) fn begin(&mut self, now_ns: u64) {
        if !self.is_busy {
            if self.is_stale(now_ns) {
                *self = Self { percent: self.percent(now_ns), ..Self::default() };
            }
            (self.is_busy, self.counted_ns) = (true, now_ns);
        }
    }

    /// A slice has ended. Afterwards other calls may be ready or running.
    #[inline]
    pub(super) fn count(&mut self, now_ns: u64, compute_ns: u64, is_busy: bool) {
        self.passed_ns += now_ns.saturating_sub(self.counted_ns);
        self.compute_ns += compute_ns + SLICE_OVERHEAD_NS;
        (self.counted_ns, self.is_busy) = (now_ns, is_busy);
        // The first few slices, which include loading the code, say little.
        if self.passed_ns >= MEMORY_NS / 8 {
            let percent = 100 * self.passed_ns / self.compute_ns.max(1);
            self.percent = Some(percent.clamp(1, PERCENT_MAX) as u32);
        }
        if self.passed_ns >= MEMORY_NS {
            let parts = 2 * self.passed_ns / MEMORY_NS;
            (self.passed_ns, self.compute_ns) = (self.passed_ns / parts, self.compute_ns / parts);
        }
    }

    /// The calls that were ready have been given up.
    pub(super) fn end(&mut self) {
        self.is_busy = false;
    }

    #[inline]
    fn is_stale(&self, now_ns: u64) -> bool {
        !self.is_busy && now_ns >= self.counted_ns + FADES_AFTER_NS
    }

    /// How long compute takes here, in percent of its CPU time. Several threads bring it below 100.
    #[inline]
    pub(super) fn percent(&self, now_ns: u64) -> Option<u32> {
        if !self.is_stale(now_ns) {
            return self.percent;
        }
        let halvings = ((now_ns - self.counted_ns) / FADES_AFTER_NS).min(31);
        self.percent.map(|percent| percent >> halvings).filter(|&percent| percent > 100)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pace_follows_the_share_of_time_that_calls_get_and_fades_in_a_lull() {
        let (mut pace, mut now_ns) = (Pace::default(), 0);
        for (compute_ns, percent) in [(100_000, 100), (400_000, 25), (10_000, 1000)] {
            for _ in 0..1000 {
                // Time in which nothing is ready does not count.
                pace.begin(now_ns + 900_000);
                now_ns += 1_000_000;
                pace.count(now_ns, compute_ns - SLICE_OVERHEAD_NS, false);
            }
            assert!(pace.percent(now_ns).unwrap().abs_diff(percent) <= 1, "{percent}");
        }
        let after = |lulls| pace.percent(now_ns + lulls * FADES_AFTER_NS).map(|it| it.div_ceil(10));
        assert_eq!([1, 2, 4, 1000].map(after), [Some(50), Some(25), None, None]);
    }
}
