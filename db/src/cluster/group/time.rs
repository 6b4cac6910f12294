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
