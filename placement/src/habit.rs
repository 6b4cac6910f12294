//! Whether a function's calls are usually cheaper for the server if its client runs them.
//!
//! Nobody can tell a cheap call from a heavy one before it runs. So a function that has both kinds
//! forms no habit: its calls start on the server, where the cheap ones end at once.

use crate::Costs;

/// A call that favours the client adds 1 to the score, up to `SCORE_MAX`, and any other subtracts
/// `PENALTY`. So a habit forms quickly, but hardly ever if a tenth of the calls are cheap.
const SCORE_TO_FORM: u8 = 24;
const SCORE_MAX: u8 = 64;
const PENALTY: u8 = 32;

/// A call counts as cheap if its compute is this many times less than [`Sample::bulk_ns`].
const CHEAPER_FACTOR: u64 = 8;
/// That applies only if `bulk_ns` is at least this, which one interrupted call cannot cause.
const HEAVY_NS: u64 = 16_000;

/// `bulk_ns` is a moving average over about this much of a function's latest compute.
const BULK_MEMORY_NS: u64 = 1 << 21;

/// About what a request costs a client. A call that computes for less than its gets would cost there,
/// or than one get and the commit, makes more work by moving than the server could save.
const CLIENT_REQUEST_NS: u64 = 400;

/// A pushback saves too little of a call that is shorter than this.
pub const PAUSED_NS_MIN: u64 = 12_000;

/// Beside a call this long, a pushback or a round trip costs next to nothing.
pub(crate) const LONG_CALL_NS: u64 = 100_000;

/// A call that has ended, on either side.
#[derive(Clone, Copy, Debug)]
pub struct Sample {
    /// Its compute.
    pub compute_ns: u64,
    /// That of the calls which take the bulk of its function's time; see [`Sample::next_bulk_ns`].
    pub bulk_ns: u64,
    /// The records that it accessed.
    pub records: u64,
    /// How often it waited for records.
    pub waits: u64,
    /// The habit so far.
    pub habit: Habit,
}

impl Sample {
    /// Whether the server gains if a client runs it from the start, with a request for each wait.
    ///
    /// This is the test for class C, with all the measured costs of the two ways. The request that
    /// invokes the call and the one that commits it cancel out.
    #[inline]
    pub fn is_worth_starting_on_client(&self, costs: Costs) -> bool {
        let on_server_ns = self.compute_ns + costs.invocation_ns + self.records * costs.lookup_ns;
        // D rises and falls with the size of batches, and a habit should not come and go with it.
        let quarters = if self.habit.is_formed() { 3 } else { 4 };
        let requests_ns = self.waits.max(1) * costs.request_ns * quarters / 4;
        self.compute_ns >= CLIENT_REQUEST_NS * self.waits.max(2)
            && on_server_ns
                > requests_ns + self.records * costs.fetch_ns + self.validation_ns(costs)
    }

    /// Whether it gains if the call is pushed back as soon as it has its records.
    #[inline]
    fn is_worth_pausing(&self, costs: Costs) -> bool {
        self.compute_ns >= PAUSED_NS_MIN
            && self.compute_ns > costs.request_ns + self.validation_ns(costs)
    }

    /// Whether to stop such a call once it has its records, to ask whether to push it back. That
    /// takes it out of its batch, which is not worth it for a short call that its client can start.
    #[inline]
    pub fn should_pause(&self, costs: Costs) -> bool {
        self.is_worth_pausing(costs)
            && (self.compute_ns >= LONG_CALL_NS || !self.is_worth_starting_on_client(costs))
    }

    /// A call with a single read needs none.
    #[inline]
    fn validation_ns(&self, costs: Costs) -> u64 {
        if self.records > 1 { self.records * costs.validation_ns } else { 0 }
    }

    /// The mean compute, with each call weighted by its own. A burst of cheap calls hardly lowers
    /// that, and the bounds keep one interrupted call from raising it much.
    #[inline]
    pub fn next_bulk_ns(&self) -> u64 {
        let compute_ns = self.compute_ns.min(4 * self.bulk_ns.max(HEAVY_NS));
        let weight_ns = self.compute_ns.min(BULK_MEMORY_NS / 8);
        (self.bulk_ns * (BULK_MEMORY_NS - weight_ns) + compute_ns * weight_ns) / BULK_MEMORY_NS
    }

    /// Whether it strengthens the habit. Otherwise it weakens it.
    #[inline]
    pub fn favours_client(&self, costs: Costs) -> bool {
        let is_cheaper =
            self.bulk_ns >= HEAVY_NS && CHEAPER_FACTOR * self.compute_ns < self.bulk_ns;
        !is_cheaper && (self.is_worth_starting_on_client(costs) || self.is_worth_pausing(costs))
    }
}

/// What one session's recent calls of a function have been like.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Habit(pub u8);

impl Habit {
    /// The habit after a call that favours the client.
    #[inline]
    #[must_use]
    pub fn strengthened(self) -> Self {
        Self((self.0 + 1).min(SCORE_MAX))
    }

    /// The habit after any other.
    #[inline]
    #[must_use]
    pub fn weakened(self) -> Self {
        Self(self.0.saturating_sub(PENALTY))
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

    const COSTS: Costs = Costs {
        request_ns: 600,
        invocation_ns: 30,
        lookup_ns: 50,
        fetch_ns: 70,
        validation_ns: 45,
    };

    fn after(habit: Habit, bulk_ns: u64, computes: impl Iterator<Item = u64>) -> Vec<Habit> {
        let next = |habit: &mut Habit, compute_ns| {
            let sample = Sample { compute_ns, bulk_ns, records: 4, waits: 4, habit: *habit };
            let is_for = sample.favours_client(COSTS);
            *habit = if is_for { habit.strengthened() } else { habit.weakened() };
            Some(*habit)
        };
        computes.scan(habit, next).collect()
    }

    #[test]
    fn a_habit_forms_only_of_calls_that_compute_more_than_their_requests_and_commit_cost() {
        let first_formed = |compute_ns| {
            let habits = after(Habit::default(), compute_ns, std::iter::repeat_n(compute_ns, 100));
            habits.iter().position(|habit| habit.is_formed())
        };
        assert_eq!([2630, 2631].map(first_formed), [None, Some(23)]);
        let lasts = |compute_ns| after(Habit(SCORE_MAX), 0, [compute_ns; 2].into_iter())[1];
        assert_eq!([2030, 2031].map(|it| lasts(it).is_formed()), [false, true]);
    }

    #[test]
    fn the_bulk_outlasts_a_burst_of_cheap_calls_but_not_a_shift_and_ignores_one_long_call() {
        let after = |bulk_ns, compute_ns, calls| {
            let sample =
                |bulk_ns| Sample { compute_ns, bulk_ns, records: 0, waits: 0, habit: Habit(0) };
            (0..calls).fold(bulk_ns, |bulk_ns, _| sample(bulk_ns).next_bulk_ns())
        };
        let heavy_ns = after(0, 1_000_000, 40);
        assert!(after(heavy_ns, 2_000, 1024) > 10 * HEAVY_NS);
        assert!(after(heavy_ns, 2_000, 5000) < HEAVY_NS);
        assert!(after(5_000, 1 << 42, 1) < HEAVY_NS);
    }

    #[test]
    fn a_call_is_paused_if_it_is_long_or_only_a_pushback_can_move_it() {
        let pauses = |(compute_ns, waits)| {
            Sample { compute_ns, bulk_ns: 0, records: waits, waits, habit: Habit(SCORE_MAX) }
                .should_pause(COSTS)
        };
        let calls = [(100_000, 2), (20_000, 100), (20_000, 2), (11_000, 100)];
        assert_eq!(calls.map(pauses), [true, true, false, false]);
    }

    #[test]
    fn a_call_that_computes_less_than_its_requests_cost_a_client_stays_whatever_d_is() {
        let moves = |(compute_ns, waits)| {
            Sample { compute_ns, bulk_ns: 0, records: waits, waits, habit: Habit(0) }
                .is_worth_starting_on_client(Costs::default())
        };
        assert_eq!(
            [(799, 1), (800, 1), (1599, 4), (1600, 4)].map(moves),
            [false, true, false, true]
        );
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
