//! A group's time of day, by which its records expire.
//!
//! A server whose clock disagrees with its primary's keeps the primary's time, also once it has taken
//! over. Otherwise a failover would cut times to live short, or bring back what had expired. It
//! stores the difference, for when all the group's servers restart and none can be asked.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use serde::{Deserialize, Serialize};
use splinter_txn::Clock;

use super::Standing;
use super::roster::Roster;
use crate::cluster::context::AgentContext;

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
    fn follow(&self, unix_us: u64, clock: &Clock) {
        let agrees = unix_us.abs_diff(clock.unix_us()) <= TOLERANCE_US;
        let start_us = if agrees { 0 } else { unix_us.saturating_sub(clock.now_ns() / 1000) };
        self.0.store(start_us, Relaxed);
    }

    /// Goes back to the server's own clock, once that has been put right.
    fn review(&self, clock: &Clock) {
        if self.unix_us(clock).is_some_and(|it| it.abs_diff(clock.unix_us()) <= TOLERANCE_US) {
            self.0.store(0, Relaxed);
        }
    }
}

impl AgentContext {
    /// Takes the group's time as it is now.
    pub(super) fn follow_time(&self, unix_us: u64) {
        self.cluster().time.follow(unix_us, &self.node.clock);
        self.review_time();
    }

    /// Allows for changes to the server's own clock.
    pub(super) fn review_time(&self) {
        let (cluster, clock) = (self.cluster(), &self.node.clock);
        cluster.time.review(clock);
        let lead_us =
            cluster.time.unix_us(clock).map_or(0, |it| it as i64 - clock.unix_us() as i64);
        let mut replica = cluster.replica.lock();
        if lead_us.abs_diff(replica.lead_us()) > TOLERANCE_US {
            // If this fails it is tried again at the next beat.
            drop(replica.set_lead_us(lead_us));
        }
    }

    /// Finds the group's time after a restart, with no primary to ask.
    pub(super) fn recall_time(&self, roster: &Roster, others: &[(String, Standing)]) {
        let own = self.clock_reading();
        let readings = Vec::from_iter(others.iter().map(|(_, it)| it.clock));
        let recalled_us = || own.recall(&readings, readings.len() + 1 == roster.servers.len());
        self.follow_time(others.iter().find_map(|(_, it)| it.unix_us).unwrap_or_else(recalled_us));
    }

    pub(super) fn clock_reading(&self) -> ClockReading {
        let lead_us = self.cluster().replica.lock().lead_us();
        ClockReading { unix_us: self.node.clock.unix_us(), lead_us }
    }
}

/// A server's own time of day, and how far the group's was last ahead of it.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct ClockReading {
    unix_us: u64,
    lead_us: i64,
}

impl ClockReading {
    /// The group's time. The stored lead no longer applies if this clock has been put right meanwhile,
    /// which shows in its agreeing with a clock that was right, or with all the others.
    fn recall(self, others: &[Self], are_all: bool) -> u64 {
        let agrees = |other: &Self| other.unix_us.abs_diff(self.unix_us) <= TOLERANCE_US;
        let is_right =
            others.iter().any(|it| agrees(it) && it.lead_us.unsigned_abs() <= TOLERANCE_US)
                || (are_all && others.iter().all(agrees));
        self.unix_us.saturating_add_signed(if is_right { 0 } else { self.lead_us })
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
    fn a_stored_lead_applies_until_the_clock_is_seen_to_have_been_put_right() {
        const HOUR: u64 = 3_600_000_000;
        let reading =
            |(hours, lead)| ClockReading { unix_us: hours * HOUR, lead_us: lead * HOUR as i64 };
        let recall = |own, other: (u64, i64), are_all| {
            reading(own).recall(&[reading(other)], are_all) / HOUR
        };
        assert_eq!(recall((9, 1), (10, 0), true), 10, "it is still slow");
        assert_eq!(recall((9, 1), (9, 1), false), 10, "so is the other, and a third is silent");
        assert_eq!(recall((10, 1), (10, 0), false), 10, "it was put right while it was down");
        assert_eq!(
            recall((9, 1), (9, 1), true),
            9,
            "the group's time came from a server that has left"
        );
    }

    #[test]
    fn a_beat_that_is_read_late_is_known_for_one_and_a_slow_clock_is_no_delay() {
        let mut delays = Delays::default();
        let beats = [(500, 10), (600, 113), (700, 216), (800, 9000), (9500, 9010)];
        assert_eq!(beats.map(|(sent, now)| delays.of(sent, now)), [0, 0, 0, 8679, 0]);
    }
}
