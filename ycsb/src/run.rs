//! One measured run: starts the generators, merges what they saw, and checks the final state.

use std::sync::{OnceLock, mpsc};
use std::thread;
use std::time::Instant;

use serde::Serialize;

use crate::cpu::{Reading, ratio};
use crate::generator::{Generator, Share};
use crate::{Error, Plan, Result, Tally, Target, Workload};

/// The result of a run. What was not measured is `None`.
#[derive(Clone, Debug, Serialize)]
pub struct Run {
    /// The workload's name.
    pub workload: &'static str,
    /// The placement, or `split:P`.
    pub placement: String,
    /// The workload's parameters.
    pub params: serde_json::Value,
    /// Whether the time was virtual.
    pub simulated: bool,
    /// Whether answers and the final state were checked, and all were right.
    pub verified: bool,
    /// Why the run is not verified.
    pub failure: Option<String>,
    /// The first of the errors that were not wrong answers, such as a timeout.
    pub first_error: Option<String>,
    /// All the calls.
    #[serde(flatten)]
    pub total: Tally,
    /// The server process's CPU time for each call.
    pub server_cpu_ns_per_op: Option<f64>,
    /// This process's CPU time for each call, choosing and checking it included.
    pub client_cpu_ns_per_op: Option<f64>,
    /// The time for each call that the client threads were ready to run, but had no core.
    pub client_wait_ns_per_op: Option<f64>,
    /// How the server keeps data.
    pub durability: Option<String>,
    /// The server's overload parameter.
    pub overload_k: Option<f64>,
    /// The server's workers.
    pub workers: Option<usize>,
    /// The client threads.
    pub clients: usize,
    /// See [`Plan::in_flight`].
    pub in_flight: usize,
    /// See [`Plan::rate`].
    pub offered_rate: Option<f64>,
    /// See [`Plan::seed`].
    pub seed: u64,
    /// See [`Plan::repeat`].
    pub repeat: u32,
    /// The length of the measured window.
    pub seconds: f64,
    /// The length of the warm-up.
    pub warm_up_seconds: f64,
    /// The functions that were called.
    pub by_function: Vec<FunctionTally>,
}

/// The calls of one function.
#[derive(Clone, Debug, Serialize)]
pub struct FunctionTally {
    /// `extension.function`.
    pub function: &'static str,
    /// What became of them.
    #[serde(flatten)]
    pub tally: Tally,
}

/// Drives a workload that has been set up, and returns once no call is in flight.
///
/// A failed check is no error: it is in [`Run::failure`].
pub fn run<W: Workload>(workload: &mut W, target: &Target, plan: &Plan) -> Result<Run> {
    let (shares, [start, end]) = generate(workload, target, plan)?;
    let by_function = by_function(workload.functions(), &shares, plan);
    let mut total = Tally::new(plan.length);
    by_function.iter().for_each(|row| total.merge(&row.tally));
    let first_error = shares.iter().find_map(|share| share.first_error.clone());
    let wait_ns: Option<u64> = shares.iter().map(|share| share.core_wait_ns).sum();
    let answers: u64 = shares.iter().map(|share| share.right_answers).sum();
    let failure = verify(workload, target, shares)?;
    let per_op = |ns_per_s: Option<f64>| ratio(ns_per_s?, total.ops_per_s());
    let server = end.server.as_ref();
    Ok(Run {
        workload: workload.name(),
        placement: plan.policy.to_string(),
        params: workload.params(),
        simulated: false,
        verified: failure.is_none(),
        failure,
        first_error,
        server_cpu_ns_per_op: per_op(end.server_ns_per_s(&start)),
        client_cpu_ns_per_op: per_op(end.client_ns_per_s(&start)),
        client_wait_ns_per_op: wait_ns.and_then(|wait_ns| ratio(wait_ns as f64, answers as f64)),
        total,
        durability: server.map(|server| server.durability.clone()),
        overload_k: server.map(|server| server.overload_k),
        workers: server.map(|server| server.workers.len()),
        clients: plan.threads(),
        in_flight: plan.in_flight,
        offered_rate: plan.rate,
        seed: plan.seed,
        repeat: plan.repeat,
        seconds: plan.length.as_secs_f64(),
        warm_up_seconds: plan.warm_up.as_secs_f64(),
        by_function,
    })
}

/// What each client saw, and the CPU clocks at both ends of the window.
type Observations<L> = (Vec<Share<L>>, [Reading; 2]);

/// Each run has new connections, so that no placement inherits what a client learnt under another.
fn generate<W: Workload>(
    workload: &W,
    target: &Target,
    plan: &Plan,
) -> Result<Observations<W::Ledger>> {
    let observer = target.blocking()?;
    let origin = &OnceLock::new();
    // Nothing is sent: the channel closes once every thread has connected or failed to.
    let (connecting, all_connected) = mpsc::sync_channel::<()>(0);
    thread::scope(|scope| {
        let spawn = |(thread, connecting)| {
            scope.spawn(move || {
                let generator = Generator::new(workload, target.polled()?, plan, thread)?;
                drop(connecting);
                generator.run(*origin.wait())
            })
        };
        let threads: Vec<_> =
            std::iter::repeat_n(connecting, plan.threads()).enumerate().map(spawn).collect();
        all_connected.iter().for_each(drop);
        let start = *origin.get_or_init(Instant::now) + plan.warm_up;
        let readings = [start, start + plan.length].map(|time| Reading::take_at(time, &observer));
        let ends = threads.into_iter().map(|thread| thread.join().expect("a generator panicked"));
        let shares = ends.collect::<Result<_>>()?;
        let [start, end] = readings;
        Ok((shares, [start?, end?]))
    })
}

fn by_function<L>(names: &[&'static str], shares: &[Share<L>], plan: &Plan) -> Vec<FunctionTally> {
    let rows = names.iter().enumerate().map(|(index, &function)| {
        let mut tally = Tally::new(plan.length);
        shares.iter().for_each(|share| tally.merge(&share.tallies[index]));
        FunctionTally { function, tally }
    });
    rows.filter(|FunctionTally { tally, .. }| {
        tally.completed() + tally.errors + tally.ended_in_window > 0
    })
    .collect()
}

/// Why the run does not count as verified.
fn verify<W: Workload>(
    workload: &mut W,
    target: &Target,
    shares: Vec<Share<W::Ledger>>,
) -> Result<Option<String>> {
    let wrong_answer = shares.iter().find_map(|share| share.first_mismatch.clone());
    let is_unchecked = shares.iter().all(|share| share.right_answers == 0);
    let ledgers = shares.into_iter().map(|share| share.ledger).collect();
    let wrong_state = match workload.check_state(target, ledgers) {
        Ok(()) => None,
        Err(Error::Mismatch(what)) => Some(format!("in the final state, {what}")),
        Err(error) => return Err(error),
    };
    let unchecked = is_unchecked.then(|| "no call was answered, so none was checked".into());
    Ok(wrong_answer.or(wrong_state).or(unchecked))
}
