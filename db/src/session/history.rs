//! What one session's calls of one function have been like.

use splinter_placement::{Costs, Habit, Sample};
use splinter_wire::CallId;

use crate::profile::Gauge;

#[derive(Default)]
pub(crate) struct History {
    /// The recent compute of a call on that client, by the client's own account.
    pub(crate) client_ns: Gauge,
    habit: Gauge,
    bulk_ns: Gauge,
    /// The youngest call that has told against the habit.
    last_cheap_call: Gauge,
    /// The waits and records of the last call that the server saw whole.
    pub(crate) waits: Gauge,
    pub(crate) records: Gauge,
    /// How long its calls compute without yielding.
    pub(crate) stretch_ns: Gauge,
    /// 1 while the client may still act on advice.
    pub(crate) is_advised: Gauge,
}

impl History {
    #[inline]
    pub(crate) fn habit(&self) -> Habit {
        Habit(self.habit.get() as u8)
    }

    /// A call with this compute and the usual accesses.
    #[inline]
    pub(crate) fn sample(&self, compute_ns: u64) -> Sample {
        let [bulk_ns, records, waits] = [&self.bulk_ns, &self.records, &self.waits].map(Gauge::get);
        Sample { compute_ns, bulk_ns, records, waits, habit: self.habit() }
    }

    /// Strengthens or weakens the habit by a call that has ended, and returns the habit.
    #[inline]
    pub(crate) fn learn(&self, CallId(call): CallId, compute_ns: u64, costs: Costs) -> Habit {
        let sample = self.sample(compute_ns);
        let is_latest = call > self.last_cheap_call.get();
        // Heavy calls that took turns end in a burst, long after the cheap ones that came with them.
        let habit = match (sample.favours_client(costs), is_latest) {
            (true, true) => sample.habit.strengthened(),
            (true, false) => sample.habit,
            (false, _) => {
                self.last_cheap_call.set(call.max(self.last_cheap_call.get()));
                sample.habit.weakened()
            }
        };
        self.habit.set(habit.0.into());
        self.bulk_ns.set(sample.next_bulk_ns());
        habit
    }
}
