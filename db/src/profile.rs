//! What the server measures while it runs: the costs D and I, and each function's history.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;
use splinter_wire::control::{LATENCY_BUCKETS, latency_bucket};

/// A number that one thread writes and any may read, so that counting needs no locked instruction.
#[derive(Debug, Default)]
pub(crate) struct Gauge(AtomicU64);

impl Gauge {
    #[inline]
    pub(crate) fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }

    /// The value, unless it is still 0.
    #[inline]
    pub(crate) fn measured(&self) -> Option<u64> {
        Some(self.get()).filter(|&value| value > 0)
    }

    #[inline]
    pub(crate) fn set(&self, value: u64) {
        self.0.store(value, Relaxed);
    }

    #[inline]
    pub(crate) fn add(&self, amount: u64) {
        self.set(self.get().wrapping_add(amount));
    }

    /// Moves a mean a sixteenth of the way towards a new sample.
    #[inline]
    pub(crate) fn blend(&self, sample: u64) {
        let sample = sample.max(1);
        self.set(self.measured().map_or(sample, |mean| (15 * mean + sample + 8) / 16));
    }
}

/// The recent cost of one item, from the times that batches of them took.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Cost {
    time_ns: f32,
    items: f32,
    each_ns: f32,
}

impl Cost {
    /// How much of the past is kept with each batch.
    const MEMORY: f32 = 15.0 / 16.0;

    /// A batch counts for at most this many times the estimate, because now and then it includes
    /// time in which the thread was not running. A lasting change still shows within a few dozen.
    const OUTLIER: f32 = 4.0;

    #[inline]
    pub(crate) fn record(&mut self, time_ns: u64, items: usize) {
        if items == 0 {
            return;
        }
        let (mut time_ns, items) = (time_ns as i64 as f32, items as u32 as f32);
        if self.time_ns > self.items {
            // The fixed costs of a batch weigh more in a small one, which is no outlier.
            let usual_items = self.items * (1.0 - Self::MEMORY);
            time_ns = time_ns.min(Self::OUTLIER * items.max(usual_items) * self.each_ns);
        }
        self.time_ns = self.time_ns * Self::MEMORY + time_ns;
        self.items = self.items * Self::MEMORY + items;
        self.each_ns = self.time_ns / self.items;
    }

    /// The estimate, or 0 before the first batch.
    #[inline]
    pub(crate) fn ns(self) -> u64 {
        ((self.each_ns + 0.5) as u32).into()
    }
}

/// What one worker has seen of one function.
#[derive(Debug, Default)]
pub(crate) struct FunctionProfile {
    /// The recent compute of a call, wherever it ran.
    pub(crate) compute_ns: Gauge,
    /// The same for calls that outlasted their first slice. A function's cost often depends on its
    /// arguments, and a call that has yielded is known to be one of the long ones.
    pub(crate) long_compute_ns: Gauge,
    /// The compute of all calls that have ended, and the records that they accessed.
    pub(crate) total_compute_ns: Gauge,
    pub(crate) records: Gauge,
    pub(crate) on_server: Gauge,
    pub(crate) on_client: Gauge,
    pub(crate) pushed_back: Gauge,
    pub(crate) aborts: Gauge,
    pub(crate) errors: Gauge,
    pub(crate) escalated: Gauge,
    pub(crate) slow_lane: Gauge,
}

impl FunctionProfile {
    #[inline]
    pub(crate) fn count_compute(&self, compute_ns: u64, is_long: bool) {
        self.total_compute_ns.add(compute_ns);
        self.compute_ns.blend(compute_ns);
        if is_long {
            self.long_compute_ns.blend(compute_ns);
        }
    }
}

/// What one thread has done for one tenant.
#[derive(Debug, Default)]
#[repr(C)]
pub(crate) struct TenantProfile {
    pub(crate) requests: Gauge,
    pub(crate) serving_ns: Gauge,
    pub(crate) queued_ns: Gauge,
    pub(crate) running_ns: Gauge,
    pub(crate) retrying_ns: Gauge,
    pub(crate) synced_replies: Gauge,
    pub(crate) syncing_ns: Gauge,
    pub(crate) latencies: [Gauge; LATENCY_BUCKETS],
    pub(crate) on_client: Gauge,
    pub(crate) client_ns: Gauge,
    pub(crate) wakeups: Gauge,
    /// How many heavy calls stayed on the server for each reason.
    pub(crate) kept: Mutex<Vec<(&'static str, u64)>>,
}

impl TenantProfile {
    #[inline]
    pub(crate) fn count_latency(&self, time_ns: u64) {
        self.latencies[latency_bucket(time_ns)].add(1);
    }

    pub(crate) fn count_kept(&self, why: &'static str) {
        let mut kept = self.kept.lock();
        match kept.iter_mut().find(|(known, _)| *known == why) {
            Some((_, calls)) => *calls += 1,
            None => kept.push((why, 1)),
        }
    }
}

/// What one worker has done.
#[derive(Debug, Default)]
pub(crate) struct WorkerProfile {
    pub(crate) requests: Gauge,
    pub(crate) calls: Gauge,
    pub(crate) pushed_back: Gauge,
    pub(crate) stolen: Gauge,
    pub(crate) passes: Gauge,
    pub(crate) overloaded_passes: Gauge,
    pub(crate) busy_ns: Gauge,
    /// D, for the connection that it last answered over TCP, and for the last over a channel.
    pub(crate) request_ns: Gauge,
    pub(crate) channel_request_ns: Gauge,
    pub(crate) datagrams_received: Gauge,
    pub(crate) datagrams_refused: Gauge,
    pub(crate) datagrams_sent: Gauge,
    pub(crate) datagrams_resent: Gauge,
    /// I.
    pub(crate) invocation_ns: Gauge,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cost_shrugs_off_a_stall_but_follows_a_change_in_batching() {
        let mut cost = Cost::default();
        (0..100).for_each(|_| cost.record(6400, 64));
        assert_eq!(cost.ns(), 100);
        cost.record(4_000_000, 64);
        assert!(cost.ns() < 125);
        (0..200).for_each(|_| cost.record(7000, 1));
        assert!((6900..=7000).contains(&cost.ns()));
    }
}
