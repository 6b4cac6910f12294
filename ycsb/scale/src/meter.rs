//! The warm-up and the window of a run, and what is counted in the window.
//!
//! Each lasts for a least time and a least number of calls, so that cheap calls take little real
//! time and heavy ones still settle.

use serde::{Deserialize, Serialize};
use splinter_client::Place;
use splinter_virtual::MILLISECOND;

use crate::Point;

/// A worker that was idle takes about 10 ms to report its full pressure.
const WARM_UP_NS_MIN: u64 = 10 * MILLISECOND;
const WINDOW_NS_MIN: u64 = 5 * MILLISECOND;

/// A round is a call for each that is in flight. Calls that share a worker tend to end together,
/// and a window of whole rounds begins and ends at the same place in such a wave.
const WARM_UP_ROUNDS_MIN: u64 = 3;
const WINDOW_ROUNDS_MIN: u64 = 6;

/// With few calls in flight a round counts as this many for each client, since it takes some dozens
/// to form a habit.
const CLIENT_ROUND_CALLS_MIN: usize = 32;

/// What came of a simulated run, counting the calls that ended within its window.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Outcome {
    /// Always true: the time was virtual.
    pub simulated: bool,
    /// The rate at which calls ended.
    pub ops_per_s: f64,
    /// Their median latency.
    pub p50_us: f64,
    /// Its 99th percentile.
    pub p99_us: f64,
    /// The longest latency, or the age of the oldest call still in flight: a starved call is in no
    /// percentile.
    pub longest_us: f64,
    /// Calls that ended on the server.
    pub on_server: u64,
    /// Calls that ended on a client.
    pub on_client: u64,
    /// The part of `on_client` that began on the server.
    pub pushed_back: u64,
    /// The share of the window in which the workers worked, on average.
    pub server_busy: f64,
    /// The same for the clients.
    pub client_busy: f64,
    /// D, as the workers had measured it at the end, on average.
    pub request_ns: Option<u64>,
    /// The same for I.
    pub invocation_ns: Option<u64>,
}

/// The calls of a warm-up or a window.
pub(crate) struct Meter {
    began_ns: u64,
    ended_ns: u64,
    time_ns_min: u64,
    /// It may end only when its calls reach this number, which is whole rounds.
    calls_min: u64,
    round_calls: u64,
    on_client: u64,
    pushed_back: u64,
    latencies_ns: Vec<u64>,
}

impl Meter {
    pub(crate) fn warm_up(point: &Point, now_ns: u64) -> Self {
        Self::new(point, now_ns, WARM_UP_NS_MIN, WARM_UP_ROUNDS_MIN)
    }

    pub(crate) fn window(point: &Point, now_ns: u64) -> Self {
        Self::new(point, now_ns, WINDOW_NS_MIN, WINDOW_ROUNDS_MIN)
    }

    fn new(point: &Point, now_ns: u64, time_ns: u64, rounds: u64) -> Self {
        let round_calls = point.in_flight.max(CLIENT_ROUND_CALLS_MIN * point.clients) as u64;
        Self {
            began_ns: now_ns,
            ended_ns: now_ns,
            time_ns_min: u64::from(point.length) * time_ns,
            calls_min: u64::from(point.length) * rounds * round_calls,
            round_calls,
            on_client: 0,
            pushed_back: 0,
            latencies_ns: Vec::new(),
        }
    }

    pub(crate) fn record(&mut self, place: Place, start_ns: u64, end_ns: u64) {
        self.on_client += u64::from(place != Place::Server);
        self.pushed_back += u64::from(place == Place::PushedBack);
        self.latencies_ns.push(end_ns - start_ns);
    }

    /// Lets it last until now, and tells whether that is long enough.
    pub(crate) fn extend(&mut self, now_ns: u64) -> bool {
        self.ended_ns = now_ns;
        let has_calls = self.latencies_ns.len() as u64 >= self.calls_min;
        let has_time = now_ns >= self.began_ns + self.time_ns_min;
        if has_calls && !has_time {
            self.calls_min += self.round_calls;
        }
        has_calls && has_time
    }

    /// Takes the mean time that a worker and a client worked, D and I, and when the oldest call
    /// that is still in flight began.
    pub(crate) fn outcome(
        mut self,
        busy_ns: [f64; 2],
        costs_ns: [Option<u64>; 2],
        oldest_start_ns: u64,
    ) -> Outcome {
        let oldest_ns = self.ended_ns.saturating_sub(oldest_start_ns);
        let (calls, window_ns) = (self.latencies_ns.len(), (self.ended_ns - self.began_ns) as f64);
        let [p50_us, p99_us] = [50, 99].map(|percent| {
            *self.latencies_ns.select_nth_unstable(calls * percent / 100).1 as f64 / 1e3
        });
        let [server_busy, client_busy] = busy_ns.map(|busy_ns| (busy_ns / window_ns).min(1.0));
        let [request_ns, invocation_ns] = costs_ns;
        Outcome {
            simulated: true,
            ops_per_s: calls as f64 * 1e9 / window_ns,
            p50_us,
            p99_us,
            longest_us: self.latencies_ns.into_iter().fold(oldest_ns, u64::max) as f64 / 1e3,
            on_server: calls as u64 - self.on_client,
            on_client: self.on_client,
            pushed_back: self.pushed_back,
            server_busy,
            client_busy,
            request_ns,
            invocation_ns,
        }
    }
}
