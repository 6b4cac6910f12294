//! The log of one tenant's slow calls. It holds no arguments, keys or values.

use std::collections::VecDeque;

use splinter_wire::control::SlowCall;

use crate::log_limit::LogLimit;

const KEPT_MAX: usize = 16;

#[derive(Default)]
pub(crate) struct SlowCalls {
    pub(crate) count: u64,
    /// The newest is first.
    pub(crate) latest: VecDeque<SlowCall>,
    /// Under overload every call is slow.
    lines: LogLimit,
}

impl SlowCalls {
    pub(crate) fn add(&mut self, tenant: &str, call: SlowCall, now_ns: u64) {
        self.count += 1;
        if let Some(unlogged) = self.lines.admit(now_ns) {
            tracing::warn!(
                tenant,
                function = call.function,
                queued_us = call.queued_ns / 1000,
                running_us = call.running_ns / 1000,
                retrying_us = call.retrying_ns / 1000,
                aborts = call.aborts,
                records = call.records,
                unlogged,
                "slow call"
            );
        }
        self.latest.truncate(KEPT_MAX - 1);
        self.latest.push_front(call);
    }
}
