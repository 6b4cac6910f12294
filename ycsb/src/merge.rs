//! Adds up the runs that several processes made in the same window.

use std::collections::BTreeSet;

use crate::usage::ratio;
use crate::{FunctionTally, Run};

impl Run {
    /// One run from those of processes that started together, of which there is at least one.
    ///
    /// Counters, rates and histograms add. All saw the same server, so its load is their mean, and
    /// the busiest client stands for the clients.
    pub fn merged(runs: &[&Self]) -> Self {
        let mut whole = runs[0].clone();
        runs[1..].iter().for_each(|run| whole.add(run));
        let rate = whole.total.ops_per_s();
        let weighted = |per_op: fn(&Self) -> Option<f64>| {
            let parts = runs.iter().map(|run| Some(per_op(run)? * run.total.ops_per_s()));
            ratio(parts.sum::<Option<f64>>()?, rate)
        };
        let count = runs.len() as f64;
        whole.client_cpu_ns_per_op = weighted(|run| run.client_cpu_ns_per_op);
        whole.client_wait_ns_per_op = weighted(|run| run.client_wait_ns_per_op);
        whole.server_cpu_ns_per_op = weighted(|run| run.server_cpu_ns_per_op).map(|it| it / count);
        whole.server_busy =
            runs.iter().map(|run| run.server_busy).sum::<Option<f64>>().map(|it| it / count);
        whole.client_busy = runs.iter().filter_map(|run| run.client_busy).reduce(f64::max);
        whole.application_busy =
            runs.iter().filter_map(|run| run.application_busy).reduce(f64::max);
        whole.bottleneck = whole.find_bottleneck();
        whole
    }

    fn add(&mut self, other: &Self) {
        self.verified &= other.verified;
        self.failure = self.failure.take().or_else(|| other.failure.clone());
        self.first_error = self.first_error.take().or_else(|| other.first_error.clone());
        self.total.merge(&other.total);
        self.changed_settings.extend(other.changed_settings.clone());
        self.server_settings.retain(|name, _| !other.changed_settings.contains_key(name));
        self.overload_k.take_if(|_| other.changed_settings.contains_key("overload-k"));
        if other.build != self.build {
            let builds =
                [&self.build, &other.build].into_iter().flatten().flat_map(|it| it.split('+'));
            self.build = Some(Vec::from_iter(BTreeSet::from_iter(builds)).join("+"));
        }
        self.processes += other.processes;
        self.clients += other.clients;
        self.in_flight += other.in_flight;
        self.offered_rate = self.offered_rate.zip(other.offered_rate).map(|(one, two)| one + two);
        self.timeline.iter_mut().zip(&other.timeline).for_each(|(own, other)| own.merge(other));
        for row @ FunctionTally { function, tally } in &other.by_function {
            match self.by_function.iter_mut().find(|own| own.function == *function) {
                Some(own) => own.tally.merge(tally),
                None => self.by_function.push(row.clone()),
            }
        }
    }
}
