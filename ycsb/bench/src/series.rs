//! The runs that a command makes, and their order.
//!
//! A *round* has one run for each combination of the listed settings. Every other round goes
//! backwards, so that a drift in the machine's speed favours none.

use std::time::Duration;

use splinter_client::Placement;
use splinter_workloads::{Plan, Policy};

use crate::options::{LoadArgs, OPEN_LOOP_IN_FLIGHT, Rate, Transport};

/// The shares of its capacity that `--rate auto` offers each placement.
pub(crate) const CAPACITY_SHARES: [f64; 6] = [0.1, 0.3, 0.5, 0.7, 0.85, 0.95];

const PLACEMENTS: [Placement; 4] =
    [Placement::Server, Placement::Client, Placement::Asfp, Placement::Auto];

/// Fewer rounds could hardly tell one k from another.
const ROUNDS_FOR_K: u32 = 5;

/// One run.
#[derive(Clone, Copy)]
pub(crate) struct Step {
    /// Which of the workload's variants it has.
    pub(crate) variant: usize,
    pub(crate) transport: Transport,
    /// The k to set first, if k is swept.
    pub(crate) k: Option<f64>,
    pub(crate) capacity_share: Option<f64>,
    pub(crate) plan: Plan,
}

/// Each step once for each value, with the earlier steps' differences changing more slowly.
fn times<T: Copy>(steps: Vec<Step>, values: &[T], set: impl Fn(&mut Step, T)) -> Vec<Step> {
    let with = |mut step, value| {
        set(&mut step, value);
        step
    };
    match values {
        [] => steps,
        _ => steps.iter().flat_map(|&step| values.iter().map(move |&it| with(step, it))).collect(),
    }
}

impl LoadArgs {
    pub(crate) fn sweeps_k(&self) -> bool {
        self.overload_k.len() > 1
    }

    pub(crate) fn finds_capacity(&self) -> bool {
        self.rate == [Rate::Auto]
    }

    pub(crate) fn rounds(&self) -> u32 {
        self.repeats.unwrap_or(if self.sweeps_k() { ROUNDS_FOR_K } else { 1 })
    }

    pub(crate) fn policies(&self) -> Vec<Policy> {
        // k changes nothing under the first two.
        let usual = &PLACEMENTS[if self.sweeps_k() { 2 } else { 0 }..];
        match self.placement.is_empty() {
            true => usual.iter().copied().map(Policy::Placed).collect(),
            false => self.placement.clone(),
        }
    }

    /// The first round. With `--rate auto` it is the closed loops that find the capacities.
    pub(crate) fn round(
        &self,
        variants: usize,
        clients: usize,
        usual_in_flight: usize,
    ) -> Vec<Step> {
        let rates: Vec<_> = self.rate.iter().filter_map(|rate| rate.per_second()).collect();
        let plan = Plan {
            warm_up: Duration::from_secs_f64(self.warm_up.unwrap_or((self.seconds / 5.0).min(2.0))),
            in_flight: if rates.is_empty() { usual_in_flight } else { OPEN_LOOP_IN_FLIGHT },
            clients,
            connections: self.connections,
            seed: self.seed,
            timeline: self.timeline_ms.map(Duration::from_millis),
            application_percent: self.client_busy,
            traces: self.trace.is_some(),
            ..Plan::new(self.policies()[0], Duration::from_secs_f64(self.seconds))
        };
        let first = |variant| Step {
            variant,
            transport: Transport::Tcp,
            k: None,
            capacity_share: None,
            plan,
        };
        let steps = (0..variants).map(first).collect();
        let steps = times(steps, &self.in_flight, |step, it| step.plan.in_flight = it);
        let steps = times(steps, &rates, |step, it| step.plan.rate = Some(it));
        let steps = times(steps, &self.policies(), |step, it| step.plan.policy = it);
        let steps = times(steps, &self.transports, |step, it| step.transport = it);
        times(steps, if self.sweeps_k() { &self.overload_k } else { &[] }, |step, it| {
            step.k = Some(it)
        })
    }

    /// All the rounds.
    pub(crate) fn repeated(&self, round: &[Step]) -> Vec<Step> {
        let mut steps = Vec::new();
        for repeat in 0..self.rounds() {
            let start = steps.len();
            steps.extend(round.iter().map(|&it| Step { plan: Plan { repeat, ..it.plan }, ..it }));
            if repeat % 2 == 1 {
                steps[start..].reverse();
            }
        }
        steps
    }

    /// What tells a step from the others of its round, but for its variant.
    pub(crate) fn name_of(&self, Step { plan, transport, k, .. }: &Step) -> String {
        let mut name = plan.policy.to_string();
        if self.transports != [Transport::Tcp] {
            name += &format!(" on {}", transport.name());
        }
        name.extend(k.map(|k| format!(", k = {k}")));
        name.extend((self.in_flight.len() > 1).then(|| format!(", {} in flight", plan.in_flight)));
        let rate = plan.rate.filter(|_| self.rate.len() > 1 || self.finds_capacity());
        name.extend(rate.map(|rate| format!(", offered {rate}/s")));
        name
    }
}

/// A round of the closed loops, and then of open loops that lead up to the capacity which each has shown.
pub(crate) fn up_to_capacity(closed: &[(Step, f64)]) -> Vec<Step> {
    let at = |share: f64, &(step, capacity): &(Step, f64)| {
        let rate = format!("{:.2e}", share * capacity.max(1.0)).parse().expect("it is a number");
        Step { plan: Plan { rate: Some(rate), ..step.plan }, capacity_share: Some(share), ..step }
    };
    let open = CAPACITY_SHARES.iter().flat_map(|&share| closed.iter().map(move |it| at(share, it)));
    closed.iter().map(|it| it.0).chain(open).collect()
}
