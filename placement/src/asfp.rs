//! `asfp`: the ASFP paper's threshold and trigger, to the letter. It uses no history.

use crate::{Call, Costs, Load, Pass, Policy, Verdict};

/// How many times the dispatch time a pass must spend in tasks before it can count as overloaded.
/// The paper says only "much more"; at twice, two thirds of the load could be shed.
const TASK_DOMINANCE: u64 = 2;

/// The longest that a task runs on past its offers to yield.
pub const LONG_TURN_NS: u64 = 4_000_000;

/// The longest that all the turns of a pass take together.
const LONG_PASS_NS: u64 = 128_000_000;

pub(crate) const IN_CLASS_S: Verdict =
    Verdict::Stays("it saves the server more requests than it costs (class S)");

pub(crate) struct Asfp;

impl Policy for Asfp {
    fn place(&self, call: &Call, costs: Costs, load: &Load) -> Verdict {
        if is_worth_keeping(call.compute_ns, call.records, costs) {
            IN_CLASS_S
        } else if load.pass.is_some_and(|pass| is_overloaded(pass, load.k)) {
            Verdict::Moves("it is in class C, and the overload trigger fired")
        } else {
            Verdict::Stays("the overload trigger did not fire, though it is in class C")
        }
    }

    fn follows_algorithm_1(&self) -> bool {
        true
    }
}

/// The pushback threshold, `c < nD − (D + I)`: whether a task saves the server more by staying
/// (class S) than it costs. Otherwise it is in class C.
pub(crate) fn is_worth_keeping(compute_ns: u64, records: u64, costs: Costs) -> bool {
    compute_ns < threshold_ns(records, costs)
}

/// `nD − (D + I)`, or 0: the compute at which a task enters class C.
#[inline]
pub fn threshold_ns(records: u64, Costs { request_ns, invocation_ns, .. }: Costs) -> u64 {
    (records * request_ns).saturating_sub(request_ns + invocation_ns)
}

/// The overload trigger. A pass takes at most B new calls, so with k below 1 it never fires.
pub fn is_overloaded(pass: Pass, k: f64) -> bool {
    pass.task_ns > TASK_DOMINANCE * pass.dispatch_ns
        && is_many(pass.old_tasks, pass.batch, k)
        && is_many(pass.new_tasks.min(pass.batch), pass.batch, k)
}

fn is_many(tasks: usize, batch: usize, k: f64) -> bool {
    tasks as f64 >= batch as f64 / k
}

/// How long a task that has been kept computes in its next turn, at least.
///
/// The paper does not say. While calls queue up, a task yields at its next offer, so that the pass
/// soon ends and the trigger is tested. Otherwise the trigger cannot fire, and a task runs on. Tasks
/// then end one by one, and a later pushback wastes little of their work.
pub fn turn_ns(old_tasks: usize, new_tasks: usize, batch: usize, k: f64) -> u64 {
    match is_many(new_tasks.min(batch), batch, k) {
        true => 0,
        false => LONG_TURN_NS.min(LONG_PASS_NS / old_tasks.max(1) as u64),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const COSTS: Costs =
        Costs { request_ns: 100, invocation_ns: 30, lookup_ns: 0, fetch_ns: 0, validation_ns: 0 };
    const JUST: Pass =
        Pass { batch: 32, task_ns: 201, dispatch_ns: 100, old_tasks: 16, new_tasks: 16 };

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
        assert!(is_overloaded(JUST, 2.0));
        assert!(!is_overloaded(Pass { task_ns: 200, ..JUST }, 2.0));
        assert!(!is_overloaded(Pass { old_tasks: 15, ..JUST }, 2.0));
        assert!(!is_overloaded(Pass { new_tasks: 15, ..JUST }, 2.0));
    }

    #[test]
    fn a_larger_k_or_a_smaller_batch_fires_the_trigger_on_shorter_queues() {
        let cases = [(32, 1.0, 32), (32, 2.0, 16), (32, 3.0, 11), (32, 1000.0, 1), (8, 2.0, 4)];
        for (batch, k, fewest) in cases {
            let with = |tasks| Pass { batch, old_tasks: tasks, new_tasks: tasks, ..JUST };
            assert!(is_overloaded(with(fewest), k) && !is_overloaded(with(fewest - 1), k), "{k}");
        }
        assert!(!is_overloaded(Pass { old_tasks: 10_000, new_tasks: 10_000, ..JUST }, 0.99));
    }

    #[test]
    fn kept_tasks_have_long_turns_only_while_few_calls_wait_and_a_pass_is_bounded() {
        assert_eq!([16, 15].map(|new| turn_ns(16, new, 32, 2.0)), [0, LONG_TURN_NS]);
        assert_eq!(turn_ns(4000, 0, 32, 2.0) * 4000, LONG_PASS_NS);
    }
}
