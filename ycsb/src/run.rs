//! One measured run: starts the generators, merges what they saw, and checks the final state.

mod watched;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{OnceLock, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use self::watched::Watched;
use crate::generator::{Generator, Share};
use crate::timeline::Timeline;
use crate::usage::{Bottleneck, Reading, ratio};
use crate::{Error, Interval, Plan, Process, Result, Tally, Target, Workload};

const PROGRESS_INTERVAL: Duration = Duration::from_millis(250);

/// The result of a run. What was not measured is `None`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Run {
    /// The workload's name.
    pub workload: String,
    /// The placement, or `split:P`.
    pub placement: String,
    /// What carried the calls: `tcp`, `udp` or `dpdk`.
    pub transport: String,
    /// The workload's parameters.
    pub params: serde_json::Value,
    /// Whether the time was virtual.
    pub simulated: bool,
    /// Whether answers and the final state were checked, and all were right.
    pub verified: bool,
    /// What a failed check found.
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
    /// The share of the window in which the server's workers neither spun nor slept.
    pub server_busy: Option<f64>,
    /// The share of it in which the busiest client thread ran or was ready to.
    pub client_busy: Option<f64>,
    /// The share of the client threads' time that the application's own work took, if it had any.
    pub application_busy: Option<f64>,
    /// The side that limited the rate, if either did.
    pub bottleneck: Option<Bottleneck>,
    /// How the server keeps data.
    pub durability: Option<String>,
    /// The server's overload parameter, unless it changed.
    pub overload_k: Option<f64>,
    /// Its other settings, but for `workers` and those that changed.
    #[serde(default)]
    pub server_settings: BTreeMap<String, serde_json::Value>,
    /// The settings that changed within the window, each with its first and last value.
    #[serde(default)]
    pub changed_settings: BTreeMap<String, [serde_json::Value; 2]>,
    /// What tells the server's executable from others.
    pub server_build: Option<String>,
    /// The same for the one that made the load.
    pub build: Option<String>,
    /// The host of a server that was not started for the run.
    pub server_host: Option<String>,
    /// Whether such a server was reached by TLS.
    pub tls: Option<bool>,
    /// D, the server's cost of one request, as its workers had it at the end of the window.
    pub request_ns: Option<f64>,
    /// I, its further cost of an invocation, likewise.
    pub invocation_ns: Option<f64>,
    /// The server's workers.
    pub workers: Option<usize>,
    /// The processes whose load this is.
    pub processes: usize,
    /// Their client threads.
    pub clients: usize,
    /// The connections of each.
    pub connections: usize,
    /// See [`Plan::in_flight`].
    pub in_flight: usize,
    /// See [`Plan::rate`].
    pub offered_rate: Option<f64>,
    /// See [`Plan::application_percent`].
    #[serde(default)]
    pub application_percent: f64,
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
    /// When the workload changed, from the start of the window.
    pub shift_ms: Option<f64>,
    /// See [`Plan::timeline`].
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub timeline: Vec<Interval>,
}

/// The calls of one function.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FunctionTally {
    /// `extension.function`.
    pub function: String,
    /// What became of them.
    #[serde(flatten)]
    pub tally: Tally,
}

impl Run {
    /// Whether an open loop ended fewer calls than chance in the arrivals can explain.
    pub fn fell_behind(&self) -> bool {
        let offered = self.offered_rate.unwrap_or(0.0) * self.seconds;
        (self.total.ended_in_window as f64) < 0.98 * offered - 4.0 * offered.sqrt()
    }
}

/// Is told, a few times a second, the time since the warm-up began and the right answers so far.
pub type Progress<'a> = &'a mut dyn FnMut(Duration, u64);

/// Drives a workload that has been set up, and returns once no call is in flight.
///
/// A failed check is no error: it is in [`Run::failure`].
pub fn run<W: Workload>(workload: &mut W, target: &Target, plan: &Plan) -> Result<Run> {
    run_with_progress(workload, target, plan, &mut |_, _| {})
}

/// As [`run`], and tells how far it has come.
pub fn run_with_progress<W: Workload>(
    workload: &mut W,
    target: &Target,
    plan: &Plan,
    progress: Progress,
) -> Result<Run> {
    let (mut run, ledgers) = drive(workload, target, plan, Process::ONLY, || Ok(()), progress)?;
    let wrong_state = check_state(workload, target, ledgers)?;
    run.params = workload.params();
    run.failure = run.failure.or(wrong_state);
    run.verified = run.failure.is_none();
    Ok(run)
}

/// Makes a run that starts when `wait_to_start` returns, and checks its answers only.
pub(crate) fn drive<W: Workload>(
    workload: &W,
    target: &Target,
    plan: &Plan,
    process: Process,
    wait_to_start: impl FnOnce() -> Result<()>,
    progress: Progress,
) -> Result<(Run, Vec<W::Ledger>)> {
    let watched = Watched::new(workload, target.transport());
    let (mut shares, [start, end]) =
        generate(&watched, target, plan, process, wait_to_start, progress)?;
    watched.check()?;
    let by_function = by_function(workload.functions(), &shares, plan);
    let mut total = Tally::new(plan.length);
    by_function.iter().for_each(|row| total.merge(&row.tally));
    let timelines = shares.iter_mut().filter_map(|share| share.timeline.take());
    let timeline = timelines.reduce(Timeline::merged).map(|it| it.intervals()).unwrap_or_default();
    let application_busy: Option<f64> = shares.iter().map(|share| share.application_busy).sum();
    let wait_ns: Option<u64> = shares.iter().map(|share| share.core_wait_ns).sum();
    let answers: u64 = shares.iter().map(|share| share.right_answers).sum();
    let wrong_answer = shares.iter().find_map(|share| share.first_mismatch.clone());
    let unchecked = (answers == 0).then(|| "no call was answered, so none was checked".into());
    let per_op = |ns_per_s: Option<f64>| ratio(ns_per_s?, total.ops_per_s());
    let (server, changed_settings) = (end.server.as_ref(), end.changed_settings(&start));
    // A client that polls a device is always running, however little it has to do.
    let busy =
        shares.iter().filter_map(|share| share.busy).filter(|_| target.transport() != "dpdk");
    let mut run = Run {
        workload: workload.name().into(),
        placement: plan.policy.to_string(),
        transport: target.transport().into(),
        params: workload.params(),
        simulated: false,
        verified: false,
        failure: wrong_answer.or(unchecked),
        first_error: shares.iter().find_map(|share| share.first_error.clone()),
        server_cpu_ns_per_op: per_op(end.server_ns_per_s(&start)),
        client_cpu_ns_per_op: per_op(end.client_ns_per_s(&start)),
        client_wait_ns_per_op: wait_ns.and_then(|wait_ns| ratio(wait_ns as f64, answers as f64)),
        server_busy: end.server_busy(&start),
        client_busy: busy.reduce(f64::max),
        application_busy: application_busy.map(|sum| sum / shares.len() as f64),
        bottleneck: None,
        total,
        durability: server.map(|server| server.durability.clone()),
        overload_k: server
            .map(|server| server.overload_k)
            .filter(|_| !changed_settings.contains_key("overload-k")),
        server_settings: end.steady_settings(&start),
        changed_settings,
        server_build: server.and_then(|server| server.build.clone()),
        build: None,
        server_host: None,
        tls: None,
        request_ns: end.request_ns(target.transport()),
        invocation_ns: end.mean_of_workers(|worker| worker.invocation_ns),
        workers: server.map(|server| server.workers.len()),
        processes: 1,
        clients: plan.threads(),
        connections: plan.connections_of(0),
        in_flight: plan.in_flight,
        offered_rate: plan.rate,
        application_percent: plan.application_percent,
        seed: plan.seed,
        repeat: plan.repeat,
        seconds: plan.length.as_secs_f64(),
        warm_up_seconds: plan.warm_up.as_secs_f64(),
        by_function,
        shift_ms: shares[0].has_shifted.then_some(plan.length.as_secs_f64() * 500.0),
        timeline,
    };
    run.bottleneck = Bottleneck::of(&run);
    Ok((run, shares.into_iter().map(|share| share.ledger).collect()))
}

/// What each client saw, and the CPU clocks at both ends of the window.
type Observations<L> = (Vec<Share<L>>, [Reading; 2]);

/// Each run has new connections, so that no placement inherits what a client learnt under another.
fn generate<W: Workload>(
    workload: &W,
    target: &Target,
    plan: &Plan,
    process: Process,
    wait_to_start: impl FnOnce() -> Result<()>,
    progress: Progress,
) -> Result<Observations<W::Ledger>> {
    let observer = target.blocking()?;
    let (origin, answers) = (&OnceLock::<Result<Instant>>::new(), &AtomicU64::new(0));
    // Nothing is sent: the channel closes once every thread has connected or failed to.
    let (connecting, all_connected) = mpsc::sync_channel::<()>(0);
    thread::scope(|scope| {
        let spawn = |(thread, connecting)| {
            scope.spawn(move || {
                let connections = plan.connections_of(thread);
                let clients = (0..connections).map(|_| target.polled()).collect::<Result<_>>()?;
                let generator = Generator::new(workload, clients, plan, process, thread)?;
                drop(connecting);
                generator.run(origin.wait().clone()?, answers)
            })
        };
        let threads: Vec<_> =
            std::iter::repeat_n(connecting, plan.threads()).enumerate().map(spawn).collect();
        all_connected.iter().for_each(drop);
        let origin = origin.get_or_init(|| wait_to_start().map(|()| Instant::now())).clone()?;
        let readings = [plan.warm_up, plan.warm_up + plan.length].map(|time| {
            // Threads that all end early have failed, and their error need not wait.
            while let Some(rest) = time.checked_sub(origin.elapsed())
                && !threads.iter().all(|thread| thread.is_finished())
            {
                progress(origin.elapsed(), answers.load(Relaxed));
                thread::sleep(rest.min(PROGRESS_INTERVAL));
            }
            Reading::take(&observer)
        });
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
        FunctionTally { function: function.into(), tally }
    });
    rows.filter(|FunctionTally { tally, .. }| {
        tally.completed() + tally.errors + tally.ended_in_window > 0
    })
    .collect()
}

/// What is wrong with the final state.
pub(crate) fn check_state<W: Workload>(
    workload: &mut W,
    target: &Target,
    ledgers: Vec<W::Ledger>,
) -> Result<Option<String>> {
    match workload.check_state(target, ledgers) {
        Ok(()) => Ok(None),
        Err(Error::Mismatch(what)) => Ok(Some(format!("in the final state, {what}"))),
        Err(error) => Err(error),
    }
}
