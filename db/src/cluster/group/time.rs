//! A group's time of day, by which its records expire.
//!
//! A server whose clock disagrees with its primary's keeps the primary's time, also once it has taken
//! over. Otherwise a failover would cut times to live short, or bring back what had expired.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use splinter_txn::Clock;

/// Clocks that are this close agree. A beat's delay is usually far less.
const TOLERANCE_US: u64 = 250_000;

/// The time of day at which the server's steady clock began, or 0 if its own time of day is good.
#[derive(Default)]
pub(crate) struct GroupTime(AtomicU64);

impl GroupTime {
    #[inline]
    pub(crate) fn unix_us(&self, clock: &Clock) -> Option<u64> {
        Some(self.0.load(Relaxed))
            .filter(|&start_us| start_us > 0)
            .map(|it| it + clock.now_ns() / 1000)
    }

    /// Takes the group's time as it is now.
    pub(super) fn follow(&self, unix_us: u64, clock: &Clock) {
        let agrees = unix_us.abs_diff(clock.unix_us()) <= TOLERANCE_US;
        let start_us = if agrees { 0 } else { unix_us.saturating_sub(clock.now_ns() / 1000) };
        self.0.store(start_us, Relaxed);
    }

    /// Goes back to the server's own clock, once that has been put right.
    pub(super) fn review(&self, clock: &Clock) {
        if self.unix_us(clock).is_some_and(|it| it.abs_diff(clock.unix_us()) <= TOLERANCE_US) {
            self.0.store(0, Relaxed);
        }
    }
}

/// Tells how much longer than the quickest each of one primary's beats has been on its way.
#[derive(Clone, Copy, Default)]
pub(super) struct Delays {
    /// When the last was sent, by the primary's steady clock, and could have arrived, by this one.
    last_ns: Option<(u64, u64)>,
}

impl Delays {
    pub(super) fn of(&mut self, sent_ns: u64, now_ns: u64) -> u64 {
        let due_ns = self.last_ns.map_or(now_ns, |(last_sent_ns, last_due_ns)| {
            // This clock may run faster than that one.
            now_ns.min(last_due_ns + sent_ns.saturating_sub(last_sent_ns) * 21 / 20)
        });
        self.last_ns = Some((sent_ns, due_ns));
        now_ns - due_ns
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_beat_that_is_read_late_is_known_for_one_and_a_slow_clock_is_no_delay() {
        let mut delays = Delays::default();
        let beats = [(500, 10), (600, 113), (700, 216), (800, 9000), (9500, 9010)];
        assert_eq!(beats.map(|(sent, now)| delays.of(sent, now)), [0, 0, 0, 8679, 0]);
    }
}
