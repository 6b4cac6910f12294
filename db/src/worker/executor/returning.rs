//! A call that is not queued yet, but is expected.
//!
//! While a call runs without yielding, the worker reads nothing. So two callers can take turns, fill
//! the worker, and never be seen together. If requests have waited for such a call, its caller's next
//! call is likely to wait for them in turn, and the next batch counts it as queued.

/// A call that has ended, and that kept other requests waiting.
#[derive(Clone, Copy)]
pub(super) struct Returning {
    pub(super) flow: usize,
    /// How long it ran without yielding.
    pub(super) time_ns: u64,
    pub(super) ended_ns: u64,
}

impl Returning {
    /// Whether a call that begins now can have been waiting for it.
    pub(super) fn is_recent(&self, now_ns: u64) -> bool {
        now_ns < self.ended_ns + self.time_ns
    }

    /// What it adds to the queue of a tenant that has `own_ns` of work. Tenants share the worker
    /// equally, so another's call counts for no more than that.
    pub(super) fn adds_ns(self, flow: usize, own_ns: u64) -> u64 {
        if flow == self.flow { self.time_ns } else { self.time_ns.min(own_ns) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_counts_in_full_only_for_its_own_tenant_and_only_for_as_long_as_it_ran() {
        let returning = Returning { flow: 1, time_ns: 1500, ended_ns: 9000 };
        let added = [(1, 50), (2, 50), (2, 4000)].map(|(flow, own)| returning.adds_ns(flow, own));
        assert_eq!(added, [1500, 50, 1500]);
        assert!(returning.is_recent(10_499) && !returning.is_recent(10_500));
    }
}
