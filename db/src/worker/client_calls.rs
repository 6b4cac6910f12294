//! What the calls that run on clients cost a worker: their fetches and their commits.

use crate::profile::Cost;

/// A delay also breaks up the clients' batches, so it counts for more than its length. In simulation
/// 1 leaves too many calls on the server, and 2 makes the two sides idle in turn.
const DELAY_WEIGHT: f32 = 1.5;

#[derive(Default)]
pub(super) struct ClientCalls {
    /// Sending one record, and validating one read.
    pub(super) fetch_cost: Cost,
    pub(super) validation_cost: Cost,
    /// Their time in the store during this step, which is no part of D.
    pub(super) store_ns: u64,
    /// Their requests in this step, and in a usual step that has requests of any kind.
    requests: u32,
    usual_requests: f32,
}

impl ClientCalls {
    #[inline]
    pub(super) fn count_request(&mut self, store_ns: u64) {
        self.store_ns += store_ns;
        self.requests += 1;
    }

    /// The worker has served the requests that it has read in this step.
    #[inline]
    pub(super) fn end_reading(&mut self) {
        let requests = std::mem::take(&mut self.requests) as f32;
        self.usual_requests += (requests - self.usual_requests) / 16.0;
    }

    /// How long a call of `time_ns` here would hold up other calls on clients, all added up. One
    /// request is left out, since it is the call's own if that runs on its client.
    pub(super) fn delay_by(&self, time_ns: u64) -> u64 {
        ((self.usual_requests - 1.0).max(0.0) * DELAY_WEIGHT * time_ns as f32) as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_call_holds_up_as_many_requests_as_usually_wait_beside_its_own() {
        let mut calls = ClientCalls::default();
        for (requests, delay_ns) in [(1, 0), (41, 6_000), (0, 0)] {
            for _ in 0..200 {
                (0..requests).for_each(|_| calls.count_request(0));
                calls.end_reading();
            }
            assert!(calls.delay_by(100).abs_diff(delay_ns) <= 1, "{requests}");
        }
    }
}
