//! A window cut into intervals, to show how a run changes while it goes on.

use std::ops::Range;
use std::time::Duration;

use hdrhistogram::Histogram;
use serde::{Deserialize, Serialize};
use splinter_client::Place;

/// Each client thread keeps a histogram for each interval, so these are coarser than a tally's.
const LATENCY_NS_MAX: u64 = 1 << 38;
const SIGNIFICANT_DIGITS: u8 = 2;

/// The calls that ended well within one interval, whenever they were sent.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Interval {
    /// When it began, from the start of the window.
    pub start_ms: f64,
    /// `on_server + on_client`.
    pub ended: u64,
    /// Calls that ended on the server.
    pub on_server: u64,
    /// Calls that ended on the client.
    pub on_client: u64,
    /// The part of `on_client` that began on the server.
    pub pushed_back: u64,
    /// `ended` over its length. The window's end may cut the last one short.
    pub ops_per_s: f64,
    /// The latency that 99% of the calls kept within.
    pub p99_us: Option<f64>,
    /// The longest time, of those that ended in it, for which some client had no answer at all.
    #[serde(default)]
    pub gap_us: f64,
}

impl Interval {
    /// The most that a window may be cut into.
    pub const COUNT_MAX: u32 = 5_000;

    /// Adds another process's calls. Percentiles do not add, so the sum has none.
    pub(crate) fn merge(&mut self, other: &Self) {
        self.ended += other.ended;
        self.on_server += other.on_server;
        self.on_client += other.on_client;
        self.pushed_back += other.pushed_back;
        self.ops_per_s += other.ops_per_s;
        self.p99_us = None;
        self.gap_us = self.gap_us.max(other.gap_us);
    }
}

/// What one client records.
#[derive(Clone)]
pub(crate) struct Timeline {
    window_ns: Range<u64>,
    interval_ns: u64,
    slots: Vec<Slot>,
    last_answer_ns: u64,
}

#[derive(Clone)]
struct Slot {
    on_server: u64,
    pushed_back: u64,
    gap_ns: u64,
    latencies_ns: Histogram<u32>,
}

impl Timeline {
    pub(crate) fn new(window_ns: Range<u64>, interval: Duration) -> Self {
        let interval_ns = interval.as_nanos() as u64;
        let count = (window_ns.end - window_ns.start).div_ceil(interval_ns);
        assert!(count <= Interval::COUNT_MAX.into(), "a timeline has too many intervals");
        let latencies_ns = Histogram::new_with_max(LATENCY_NS_MAX, SIGNIFICANT_DIGITS);
        let latencies_ns = latencies_ns.expect("the bounds are valid");
        let empty = Slot { on_server: 0, pushed_back: 0, gap_ns: 0, latencies_ns };
        Self {
            last_answer_ns: window_ns.start,
            window_ns,
            interval_ns,
            slots: vec![empty; count as usize],
        }
    }

    pub(crate) fn record(&mut self, now_ns: u64, place: Place, latency_ns: u64) {
        if self.window_ns.contains(&now_ns) {
            let slot =
                &mut self.slots[((now_ns - self.window_ns.start) / self.interval_ns) as usize];
            slot.on_server += u64::from(place == Place::Server);
            slot.pushed_back += u64::from(place == Place::PushedBack);
            slot.gap_ns = slot
                .gap_ns
                .max(now_ns.saturating_sub(std::mem::replace(&mut self.last_answer_ns, now_ns)));
            slot.latencies_ns.saturating_record(latency_ns);
        }
    }

    /// Adds another client's record of the same window.
    pub(crate) fn merged(mut self, other: Self) -> Self {
        for (own, other) in self.slots.iter_mut().zip(other.slots) {
            own.on_server += other.on_server;
            own.pushed_back += other.pushed_back;
            own.gap_ns = own.gap_ns.max(other.gap_ns);
            own.latencies_ns.add(other.latencies_ns).expect("all slots have the same bounds");
        }
        self
    }

    pub(crate) fn intervals(&self) -> Vec<Interval> {
        let length_ns = self.window_ns.end - self.window_ns.start;
        let interval = |(index, slot): (u64, &Slot)| {
            let (start_ns, ended) = (index * self.interval_ns, slot.latencies_ns.len());
            Interval {
                start_ms: start_ns as f64 / 1e6,
                ended,
                on_server: slot.on_server,
                on_client: ended - slot.on_server,
                pushed_back: slot.pushed_back,
                ops_per_s: ended as f64 * 1e9 / self.interval_ns.min(length_ns - start_ns) as f64,
                p99_us: (ended > 0).then(|| slot.latencies_ns.value_at_quantile(0.99) as f64 / 1e3),
                gap_us: slot.gap_ns as f64 / 1e3,
            }
        };
        (0..).zip(&self.slots).map(interval).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_call_counts_in_the_interval_in_which_it_ended() {
        let [mut one, mut other] =
            [(); 2].map(|()| Timeline::new(5_000_000..7_500_000, Duration::from_millis(1)));
        for now_ns in [4_999_999, 5_000_000, 7_499_999, 7_500_000] {
            one.record(now_ns, Place::Server, 100);
        }
        other.record(5_999_999, Place::PushedBack, 200);
        let intervals = one.merged(other).intervals();
        let seen = intervals.iter().map(|it| (it.start_ms, it.ended, it.ops_per_s, it.p99_us));
        let expected =
            [(0.0, 2, 2000.0, Some(0.2)), (1.0, 0, 0.0, None), (2.0, 1, 2000.0, Some(0.1))];
        assert_eq!(seen.collect::<Vec<_>>(), expected);
        let Interval { on_server, on_client, pushed_back, .. } = intervals[0];
        assert_eq!([on_server, on_client, pushed_back], [1, 1, 1]);
        assert_eq!(Vec::from_iter(intervals.iter().map(|it| it.gap_us)), [999.999, 0.0, 2499.999]);
    }
}
