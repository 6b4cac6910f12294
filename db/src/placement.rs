//! The rules that decide which calls leave the server. They are plain functions of measurements.

/// B: the most new calls that a worker takes at once.
pub(crate) const BATCH: usize = 32;

/// How many times the dispatch time a pass must spend in tasks before it can count as overloaded.
/// The paper says only "much more"; at twice, two thirds of the load could be shed.
const TASK_DOMINANCE: u64 = 2;

/// What the server pays for a client's requests.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Costs {
    /// D: serving one request.
    pub(crate) request_ns: u64,
    /// I: the further cost of an invocation.
    pub(crate) invocation_ns: u64,
}

/// The pushback threshold, `c < nD − (D + I)`: whether a task saves the server more by staying
/// (class S) than it costs. Otherwise it is in class C.
pub(crate) fn is_worth_keeping(compute_ns: u64, records: u64, costs: Costs) -> bool {
    compute_ns + costs.request_ns + costs.invocation_ns < records * costs.request_ns
}

/// Whether a task has more compute left than it costs the server to part with it: each record is
/// copied out, and looked up again for the commit.
///
/// `auto` asks this, and takes n in the threshold to be the times that the task has waited for
/// records. A multiget saves a client one request however many records it reads, so counting them
/// all would keep any call that reads widely, whatever it then computes.
pub(crate) fn is_worth_shipping(left_ns: u64, records: u64, lookup_ns: u64) -> bool {
    left_ns > 2 * records * lookup_ns
}

/// What happened during one pass over the ready tasks.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Pass {
    /// The time spent running tasks.
    pub(crate) task_ns: u64,
    /// The time spent on everything else: reading, plain operations and sending.
    pub(crate) dispatch_ns: u64,
    /// The tasks from before the pass that are still unfinished.
    pub(crate) old_tasks: usize,
    /// The calls that arrived during it.
    pub(crate) new_tasks: usize,
}

/// The overload trigger of the ASFP paper. A pass counts at most B new tasks, so with k below 1
/// it never fires.
pub(crate) fn is_overloaded(pass: Pass, k: f64) -> bool {
    let is_many = |tasks: usize| tasks as f64 >= BATCH as f64 / k;
    pass.task_ns > TASK_DOMINANCE * pass.dispatch_ns
        && is_many(pass.old_tasks)
        && is_many(pass.new_tasks.min(BATCH))
}

/// Both sides' queues, as they bear on moving one call.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Queues {
    /// The worker's unfinished calls.
    pub(crate) calls: usize,
    /// S: the compute that they are expected to need.
    pub(crate) server_ns: u64,
    /// C: the client's backlog, with the pushbacks on their way to it.
    pub(crate) client_ns: u64,
    /// What this call would take on that client.
    pub(crate) call_on_client_ns: u64,
    pub(crate) round_trip_ns: u64,
}

/// The rule of `auto`: whether the client would be through with a call before the server is
/// through with its queue. At k = 2 the two queues are kept equally long.
pub(crate) fn should_shed(queues: Queues, k: f64) -> bool {
    let elsewhere_ns =
        queues.client_ns as f64 + queues.call_on_client_ns as f64 + queues.round_trip_ns as f64;
    queues.calls >= 2 && k / 2.0 * queues.server_ns as f64 > elsewhere_ns
}

/// Whether starting a call again would waste less than it has left. With no history it is new.
pub(crate) fn is_less_than_half_done(compute_ns: u64, expected_ns: Option<u64>) -> bool {
    expected_ns.is_none_or(|expected_ns| 2 * compute_ns < expected_ns)
}

#[cfg(test)]
mod tests {
    use super::*;

    const COSTS: Costs = Costs { request_ns: 100, invocation_ns: 30 };

    #[test]
    fn a_task_is_kept_strictly_below_the_threshold() {
        assert!(is_worth_keeping(269, 4, COSTS));
        assert!(!is_worth_keeping(270, 4, COSTS));
        assert!(is_worth_keeping(270, 5, COSTS));
    }

    #[test]
    fn a_task_with_at_most_one_record_is_never_worth_keeping() {
        let free_invocation = Costs { invocation_ns: 0, ..COSTS };
        assert!(!is_worth_keeping(0, 0, free_invocation));
        assert!(!is_worth_keeping(0, 1, free_invocation));
        assert!(is_worth_keeping(0, 2, free_invocation));
    }

    #[test]
    fn the_trigger_needs_each_of_its_three_conditions() {
        let just = Pass { task_ns: 201, dispatch_ns: 100, old_tasks: 16, new_tasks: 16 };
        assert!(is_overloaded(just, 2.0));
        assert!(!is_overloaded(Pass { task_ns: 200, ..just }, 2.0));
        assert!(!is_overloaded(Pass { old_tasks: 15, ..just }, 2.0));
        assert!(!is_overloaded(Pass { new_tasks: 15, ..just }, 2.0));
    }

    #[test]
    fn a_larger_k_fires_the_trigger_on_shorter_queues() {
        let with = |tasks| Pass { task_ns: 1, dispatch_ns: 0, old_tasks: tasks, new_tasks: tasks };
        for (k, fewest) in [(1.0, 32), (2.0, 16), (3.0, 11), (32.0, 1), (1000.0, 1)] {
            assert!(
                is_overloaded(with(fewest), k) && !is_overloaded(with(fewest - 1), k),
                "k = {k}"
            );
        }
        assert!(!is_overloaded(with(10_000), 0.99));
    }

    #[test]
    fn auto_sheds_only_while_the_client_would_finish_sooner() {
        let even = Queues {
            calls: 2,
            server_ns: 600,
            client_ns: 300,
            call_on_client_ns: 200,
            round_trip_ns: 100,
        };
        assert!(!should_shed(even, 2.0));
        assert!(should_shed(Queues { server_ns: 601, ..even }, 2.0));
        assert!(should_shed(even, 2.01));
        assert!(!should_shed(Queues { calls: 1, server_ns: u64::MAX, ..even }, 1e9));
    }

    #[test]
    fn a_task_is_shipped_only_if_it_has_more_left_than_that_costs() {
        assert!(is_worth_shipping(2001, 10, 100) && !is_worth_shipping(2000, 10, 100));
    }

    #[test]
    fn a_call_that_is_half_done_stays() {
        assert!(is_less_than_half_done(49, Some(100)) && !is_less_than_half_done(50, Some(100)));
        assert!(is_less_than_half_done(u64::MAX / 2, None));
    }
}
