//! Whether a function's calls are habitually cheaper for the server if its client runs them.
//!
//! Nobody can tell a cheap call from a heavy one before it runs. So a function that has both kinds
//! forms no habit: its calls start on the server, where the cheap ones end at once.

use crate::Costs;

/// A call that favours the client adds one to the score, up to the most, and any other takes the
/// penalty off. So a habit forms quickly, but hardly ever if a tenth of the calls are cheap.
const SCORE_TO_FORM: u8 = 24;
const SCORE_MAX: u8 = 64;
const PENALTY: u8 = 32;

/// A call is cheap beside its function's others if it takes this many times less than their mean,
const CHEAPER_FACTOR: u64 = 8;
/// and that is long enough to hurt, and not to come from one interrupted call.
const HEAVY_NS: u64 = 16_000;

/// A pushback saves too little of a call that is shorter than this.
pub const PAUSED_NS_MIN: u64 = 12_000;

/// A call that has ended, on either side.
#[derive(Clone, Copy, Debug)]
pub struct Sample {
    /// Its compute.
    pub compute_ns: u64,
    /// The recent mean of its function's.
    pub mean_ns: u64,
    /// The records that it accessed.
    pub records: u64,
    /// How often it waited for records.
    pub waits: u64,
}

impl Sample {
    /// Whether the server gains if a client runs it from the start, with a request for each wait.
    #[inline]
    pub fn is_worth_starting_on_client(&self, costs: Costs) -> bool {
        self.outweighs(self.waits.max(1), costs)
    }

    /// Whether it gains if the call is pushed back as soon as it has its records.
    #[inline]
    pub fn is_worth_pausing(&self, costs: Costs) -> bool {
        self.compute_ns >= PAUSED_NS_MIN && self.outweighs(1, costs)
    }

    /// Class C with the commit charged, which a single read does without. The margin of a half is
    /// for the smaller batches that the server gets from a client that is busy.
    #[inline]
    fn outweighs(&self, requests: u64, costs: Costs) -> bool {
        let validated = if self.records > 1 { self.records } else { 0 };
        2 * self.compute_ns > 3 * (requests * costs.request_ns + 2 * validated * costs.lookup_ns)
    }

    #[inline]
    fn favours_client(&self, costs: Costs) -> bool {
        let is_cheaper =
            self.mean_ns >= HEAVY_NS && CHEAPER_FACTOR * self.compute_ns < self.mean_ns;
        !is_cheaper && (self.is_worth_starting_on_client(costs) || self.is_worth_pausing(costs))
    }
}

/// What one session's recent calls of a function have been like.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Habit(pub u8);

impl Habit {
    /// The habit after one more call.
    #[inline]
    #[must_use]
    pub fn after(self, sample: &Sample, costs: Costs) -> Self {
        Self(match sample.favours_client(costs) {
            true => (self.0 + 1).min(SCORE_MAX),
            false => self.0.saturating_sub(PENALTY),
        })
    }

    /// Whether the next call can be expected to favour the client.
    #[inline]
    pub fn is_formed(self) -> bool {
        self.0 >= SCORE_TO_FORM
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const COSTS: Costs = Costs { request_ns: 100, invocation_ns: 30, lookup_ns: 50 };

    fn after(habit: Habit, mean_ns: u64, computes: impl Iterator<Item = u64>) -> Vec<Habit> {
        let sample = |compute_ns| Sample { compute_ns, mean_ns, records: 4, waits: 4 };
        computes
            .scan(habit, |habit, it| {
                Some(*habit = habit.after(&sample(it), COSTS)).map(|()| *habit)
            })
            .collect()
    }

    #[test]
    fn a_habit_forms_only_of_calls_that_compute_more_than_their_requests_and_commit_cost() {
        let first_formed = |compute_ns| {
            let habits = after(Habit::default(), compute_ns, std::iter::repeat_n(compute_ns, 100));
            habits.iter().position(|habit| habit.is_formed())
        };
        assert_eq!([1200, 1201].map(first_formed), [None, Some(23)]);
    }

    #[test]
    fn a_habit_outlasts_one_cheap_call_and_not_two() {
        let habits = after(Habit(SCORE_MAX), 1000, [0, 0].into_iter());
        assert!(habits[0].is_formed() && !habits[1].is_formed());
    }

    #[test]
    fn a_function_with_some_much_cheaper_calls_forms_none_though_all_are_in_class_c() {
        let computes = (0..1000).map(|call| if call % 20 == 0 { 5_000 } else { 1_000_000 });
        assert!(!after(Habit::default(), 950_000, computes).iter().any(|habit| habit.is_formed()));
    }
}
