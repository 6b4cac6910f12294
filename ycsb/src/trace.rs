//! A uniform sample of a run's calls, each with the decision that placed it.
//!
//! The number of calls is not known in advance. So each call draws a random rank, and the sample is
//! the calls with the lowest ranks. Only a call that would enter it asks for its decision.

use std::collections::{BTreeMap, HashMap};

use rand::Rng;
use serde::Serialize;
use splinter_client::control::{Decision, Placed};
use splinter_client::{Place, Polled, Report};
use splinter_placement::{Costs, threshold_ns};

use crate::{Random, Run};

/// How many calls of a run are traced, at most.
pub(crate) const TRACED_CALLS_MAX: usize = 2000;

/// One call of a trace.
#[derive(Clone, Debug, Serialize)]
pub struct TracedCall {
    function: &'static str,
    /// When it was sent, from the start of the window.
    at_ms: f64,
    #[serde(flatten)]
    decision: Decision,
    /// `n·D − (D + I)`, or 0.
    threshold_ns: Option<u64>,
    aborts: u64,
    latency_ns: u64,
}

impl TracedCall {
    /// It has the place that its client reported, until its decision is known.
    pub(crate) fn new(function: &'static str, at_ns: u64, latency_ns: u64, report: Report) -> Self {
        let verdict = match report.place {
            Place::Server => Placed::Kept,
            Place::PushedBack => Placed::PushedBack,
            _ => Placed::StartedOnClient,
        };
        let reason = "the server gave no reason".into();
        let decision = Decision { verdict, reason, ..Decision::default() };
        let (at_ms, aborts) = (at_ns as f64 / 1e6, report.aborts);
        Self { function, at_ms, decision, threshold_ns: None, aborts, latency_ns }
    }

    /// Adds the threshold. A client does not know D, I or k, so a call that it started has the run's.
    fn complete(&mut self, run: &Run) {
        let Decision { n, d_ns, i_ns, k, verdict, .. } = &mut self.decision;
        if *verdict == Placed::StartedOnClient {
            [*d_ns, *i_ns] = [run.request_ns, run.invocation_ns].map(|it| it.map(|ns| ns as u64));
            *k = run.overload_k;
        }
        self.threshold_ns = n.zip(*d_ns).map(|(n, request_ns)| {
            threshold_ns(
                n,
                Costs { request_ns, invocation_ns: i_ns.unwrap_or(0), ..Costs::default() },
            )
        });
    }
}

/// One client thread's part of the sample.
pub(crate) struct Tracer {
    random: Random,
    /// The rank of each traced call in flight, by its tag.
    in_flight: HashMap<u64, u64>,
    /// Those that have ended since the last poll, with their tags and ranks. One that failed is `None`.
    ended: Vec<(u64, u64, Option<TracedCall>)>,
    sample: BTreeMap<u64, TracedCall>,
}

impl Tracer {
    pub(crate) fn new(random: Random) -> Self {
        Self { random, in_flight: HashMap::new(), ended: Vec::new(), sample: BTreeMap::new() }
    }

    /// Draws whether to trace the call that will have this tag.
    pub(crate) fn chooses(&mut self, tag: u64) -> bool {
        let rank = self.random.next_u64();
        let is_full = self.sample.len() == TRACED_CALLS_MAX;
        let enters = !is_full || self.sample.last_key_value().is_some_and(|(last, _)| rank < *last);
        enters && self.in_flight.insert(tag, rank).is_none()
    }

    /// Notes the end of a call, which `describe` is asked about only if it is traced.
    pub(crate) fn note_end(&mut self, tag: u64, describe: impl FnOnce() -> Option<TracedCall>) {
        if let Some(rank) = self.in_flight.remove(&tag) {
            self.ended.push((tag, rank, describe()));
        }
    }

    /// Takes the decisions about those calls from their client, before their tags are used again.
    pub(crate) fn take_decisions(&mut self, client: &mut Polled) {
        for (tag, rank, call) in self.ended.drain(..) {
            let decision = client.take_decision(tag);
            let Some(call) = call else { continue };
            self.sample
                .insert(rank, TracedCall { decision: decision.unwrap_or(call.decision), ..call });
            if self.sample.len() > TRACED_CALLS_MAX {
                self.sample.pop_last();
            }
        }
    }

    /// The sample of all the threads of a run, in the order in which its calls were sent.
    pub(crate) fn merge(tracers: impl Iterator<Item = Self>, run: &Run) -> Vec<TracedCall> {
        let ranked: BTreeMap<_, _> = tracers.flat_map(|tracer| tracer.sample).collect();
        let mut calls: Vec<_> = ranked.into_values().take(TRACED_CALLS_MAX).collect();
        calls.sort_by(|one, other| one.at_ms.total_cmp(&other.at_ms));
        calls.iter_mut().for_each(|call| call.complete(run));
        calls
    }
}
