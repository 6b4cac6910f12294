//! Learning what a session's calls of a function are like, and advising its client.

use splinter_placement::{Costs, Habit, PAUSED_NS_MIN, Sample, policy};
use splinter_wire::{Advice, CallId};

use super::Worker;
use super::connection::Binding;
use super::task::{Head, Task};
use crate::node::Role;
use crate::profile::Gauge;

/// Of the replies to calls that are too short to pause, one in this many carries advice.
const ADVICE_INTERVAL: u32 = 8;

/// One session's history with one function.
#[derive(Default)]
pub(super) struct History {
    /// The recent compute of a call on that client, by the client's own account.
    pub(super) client_ns: Gauge,
    habit: Gauge,
    bulk_ns: Gauge,
    /// The youngest call that has told against the habit.
    last_cheap_call: Gauge,
    /// The waits and records of the last call that the server saw whole.
    pub(super) waits: Gauge,
    records: Gauge,
    /// How long its calls compute without yielding.
    stretch_ns: Gauge,
    /// 1 while the client may still act on advice.
    is_advised: Gauge,
}

impl History {
    #[inline]
    fn habit(&self) -> Habit {
        Habit(self.habit.get() as u8)
    }
}

impl Worker {
    #[inline]
    pub(super) fn costs(&self, binding: &Binding) -> Costs {
        Costs {
            request_ns: binding.peer.request_ns.get(),
            invocation_ns: self.thread().profile.invocation_ns.get(),
            lookup_ns: self.scheduler.lookup_cost.ns(),
        }
    }

    /// Learns from a call that has ended here.
    #[inline]
    pub(super) fn learn_from(&self, task: &Task, records: u64) {
        let history = &task.head.binding.history;
        history.waits.set(task.call.waits());
        history.records.set(records);
        let Head { binding, route, .. } = &task.head;
        if self.update_habit(binding, route.call, task.call.compute_ns()) != Habit::default() {
            history.stretch_ns.blend(task.stretch_ns.into());
        }
    }

    /// Learns from a call that has ended on its client.
    pub(super) fn learn_from_client(&self, binding: &Binding, call: CallId, compute_ns: u64) {
        binding.history.client_ns.blend(compute_ns);
        self.update_habit(binding, call, compute_ns);
    }

    /// A call of this function with the usual accesses and, unless given, the usual compute.
    #[inline]
    fn sample(&self, binding: &Binding, compute_ns: Option<u64>) -> Sample {
        let History { waits, records, bulk_ns, .. } = &binding.history;
        let compute_ns = compute_ns.unwrap_or_else(|| binding.profile(self.index).compute_ns.get());
        let [bulk_ns, records, waits] = [bulk_ns, records, waits].map(Gauge::get);
        Sample { compute_ns, bulk_ns, records, waits, habit: binding.history.habit() }
    }

    #[inline]
    fn update_habit(&self, binding: &Binding, CallId(call): CallId, compute_ns: u64) -> Habit {
        let (history, sample) = (&binding.history, self.sample(binding, Some(compute_ns)));
        let is_latest = call > history.last_cheap_call.get();
        // Heavy calls that took turns end in a burst, long after the cheap ones that came with them.
        let habit = match (sample.favours_client(self.costs(binding)), is_latest) {
            (true, true) => sample.habit.strengthened(),
            (true, false) => sample.habit,
            (false, _) => {
                history.last_cheap_call.set(call.max(history.last_cheap_call.get()));
                sample.habit.weakened()
            }
        };
        history.habit.set(habit.0.into());
        history.bulk_ns.set(sample.next_bulk_ns());
        habit
    }

    #[inline]
    fn is_habitual(&self, head: &Head) -> bool {
        head.binding.history.habit().is_formed()
            && policy(head.placement).is_some_and(|policy| policy.uses_habits())
    }

    /// The wait after which a call is expected to compute for long, or 0. Stopping it there wastes
    /// nothing if it is pushed back, and is the last chance to do that if it never yields.
    #[inline]
    pub(super) fn pause_at(&self, head: &Head) -> u32 {
        let pauses = self.is_habitual(head)
            && !self.scheduler.is_alone
            && self.sample(&head.binding, None).is_worth_pausing(self.costs(&head.binding));
        if pauses { head.binding.history.waits.get() as u32 } else { 0 }
    }

    /// What the reply to a call should tell its client about starting the next ones.
    #[inline]
    pub(super) fn advice(&mut self, head: &Head) -> Option<Advice> {
        let history = &head.binding.history;
        if self.is_habitual(head) {
            let (usual, costs) = (self.sample(&head.binding, None), self.costs(&head.binding));
            if usual.is_worth_starting_on_client(costs) {
                return self.advise(head, usual, costs);
            }
        }
        history.is_advised.measured().map(|_| {
            history.is_advised.set(0);
            Advice::WITHDRAWN
        })
    }

    fn advise(&mut self, head: &Head, usual: Sample, costs: Costs) -> Option<Advice> {
        let Sample { compute_ns, records, waits, .. } = usual;
        let replies = &mut self.scheduler.habitual_replies;
        *replies = replies.wrapping_add(1);
        if compute_ns < PAUSED_NS_MIN && !replies.is_multiple_of(ADVICE_INTERVAL) {
            return None;
        }
        let history = &head.binding.history;
        history.is_advised.set(1);
        let each_ns = costs.request_ns + costs.invocation_ns;
        let server_ns = compute_ns + each_ns + records * costs.lookup_ns;
        let small = |number: u64| u32::try_from(number).unwrap_or(u32::MAX);
        let is_worker = self.role == Role::Worker;
        Some(Advice {
            server_ns: small(server_ns),
            client_ns: small(history.client_ns.measured().unwrap_or(compute_ns)),
            requests: small(waits + u64::from(records != 1)),
            // A request waits for half a stretch on average, and never for a slow lane.
            delay_ns: if is_worker { small(history.stretch_ns.get() / 2) } else { 0 },
            queue_ns: small(
                self.flows.queue_ns(head.flow(), server_ns as i64, each_ns) - server_ns,
            ),
            workers: if is_worker { self.node.workers().len() as u32 } else { 1 },
            pressure_percent: (50.0 * self.node.tuning.k() * self.pressure.share()) as u32,
        })
    }
}
