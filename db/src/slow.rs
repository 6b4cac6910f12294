//! The log of one tenant's slow calls. It holds no arguments, keys or values.

use std::collections::VecDeque;

use splinter_wire::control::SlowCall;

const KEPT_MAX: usize = 16;

/// Under overload every call is slow, so a tenant gets a line in the log only this often.
const LINE_INTERVAL_NS: u64 = 1_000_000_000;

#[derive(Default)]
pub(crate) struct SlowCalls {
    pub(crate) count: u64,
    /// The newest is first.
    pub(crate) latest: VecDeque<SlowCall>,
    /// How many there had been at the last line, and when there may be another.
    logged: u64,
    quiet_until_ns: u64,
}

impl SlowCalls {
    pub(crate) fn add(&mut self, tenant: &str, call: SlowCall, now_ns: u64) {
        self.count += 1;
        if now_ns >= self.quiet_until_ns {
            tracing::warn!(
                tenant,
                function = call.function,
                queued_us = call.queued_ns / 1000,
                running_us = call.running_ns / 1000,
                retrying_us = call.retrying_ns / 1000,
                aborts = call.aborts,
                records = call.records,
                unlogged = self.count - self.logged - 1,
                "slow call"
            );
            (self.logged, self.quiet_until_ns) = (self.count, now_ns + LINE_INTERVAL_NS);
        }
        self.latest.truncate(KEPT_MAX - 1);
        self.latest.push_front(call);
    }
}
