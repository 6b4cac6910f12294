//! One measured run: starts the client threads, merges what they saw, and checks the final state.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, OnceLock, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use crate::client_thread::{ClientThread, Share};
use crate::timeline::Timeline;
use crate::trace::Tracer;
use crate::usage::{Reading, ratio};
use crate::{Benchmark, Error, FunctionTally, Plan, Process, Result, Run, Tally, Target};

const PROGRESS_INTERVAL: Duration = Duration::from_millis(250);

/// Is told, a few times a second, the time since the warm-up began and the right answers so far.
pub type Progress<'a> = &'a mut dyn FnMut(Duration, u64);

/// Drives a workload that has been set up, and returns once no call is in flight.
///
/// A failed check is no error: it is in [`Run::failure`].
pub fn run<W: Benchmark>(workload: &mut W, target: &Target, plan: &Plan) -> Result<Run> {
    run_with_progress(workload, target, plan, &mut |_, _| {})
}

/// As [`run`], and tells how far it has come.
pub fn run_with_progress<W: Benchmark>(
    workload: &mut W,
    target: &Target,
    plan: &Plan,
    progress: Progress,
) -> Result<Run> {
    let (mut run, trackers) = drive(workload, target, plan, Process::ONLY, || Ok(()), progress)?;
    let wrong_state = check_state(workload, target, trackers)?;
    run.params = workload.params();
    run.failure = run.failure.or(wrong_state);
    run.verified = run.failure.is_none() && workload.has_checks();
    Ok(run)
}

/// Makes a run that starts when `wait_to_start` returns, and checks its answers only.
pub(crate) fn drive<W: Benchmark>(
    workload: &W,
    target: &Target,
    plan: &Plan,
    process: Process,
    wait_to_start: impl FnOnce() -> Result<()>,
    progress: Progress,
) -> Result<(Run, Vec<W::Tracker>)> {
    let trackers = Mutex::new(BTreeMap::new());
    let client_thread = |thread, wait_for_origin: WaitForOrigin, answers: &_| {
        let client = ClientThread::new(workload, target, plan, process, thread)?;
        let (share, tracker) = client.run(wait_for_origin()?, answers)?;
        trackers.lock().expect("no thread panics with the lock").insert(thread, tracker);
        Ok(share)
    };
    let seen = observe(&client_thread, target, plan, Box::new(wait_to_start), progress)?;
    let run =
        summarize(workload.name(), workload.params(), workload.functions(), target, plan, seen)?;
    Ok((
        run,
        trackers.into_inner().expect("no thread panics with the lock").into_values().collect(),
    ))
}

fn summarize(
    workload: &str,
    params: serde_json::Value,
    functions: &[&'static str],
    target: &Target,
    plan: &Plan,
    (mut shares, [start, end]): Observations,
) -> Result<Run> {
    let (transport, off_channel) = (target.transport(), shares.iter().map(|it| it.off_channel));
    if let count @ 1.. = off_channel.sum::<u64>() {
        return Err(Error::Unfit(format!(
            "a client lost its {transport} channel and went on over TCP (operations that ended \
             there: {count}), so the figures would not be those of {transport}"
        )));
    }
    let by_function = by_function(functions, &shares, plan);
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
        workload: workload.into(),
        placement: plan.policy.to_string(),
        transport: target.transport().into(),
        label: None,
        params,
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
        capacity_share: None,
        application_percent: plan.application_percent,
        seed: plan.seed,
        repeat: plan.repeat,
        seconds: plan.length.as_secs_f64(),
        warm_up_seconds: plan.warm_up.as_secs_f64(),
        by_function,
        shift_ms: shares[0].has_shifted.then_some(plan.length.as_secs_f64() * 500.0),
        timeline,
        trace: Default::default(),
    };
    run.trace = Tracer::merge(shares.into_iter().filter_map(|share| share.tracer), &run).into();
    run.bottleneck = run.find_bottleneck();
    Ok(run)
}

/// What each client saw, and the CPU clocks at both ends of the window.
type Observations = (Vec<Share>, [Reading; 2]);

/// Says that a thread has connected, and returns the common start of all threads once there is one.
type WaitForOrigin<'a> = Box<dyn FnOnce() -> Result<Instant> + 'a>;

/// Runs the client threads. Each run has new connections, so that no placement inherits what a
/// client learnt under another.
fn observe(
    client_thread: &(dyn Fn(usize, WaitForOrigin, &AtomicU64) -> Result<Share> + Sync),
    target: &Target,
    plan: &Plan,
    wait_to_start: Box<dyn FnOnce() -> Result<()> + '_>,
    progress: Progress,
) -> Result<Observations> {
    let observer = target.blocking()?;
    let (origin, answers) = (&OnceLock::<Result<Instant>>::new(), &AtomicU64::new(0));
    // Nothing is sent: the channel closes once every thread has connected or failed to.
    let (connecting, all_connected) = mpsc::sync_channel::<()>(0);
    thread::scope(|scope| {
        let spawn = |(thread, connecting)| {
            let wait_for_origin = move || {
                drop(connecting);
                origin.wait().clone()
            };
            scope.spawn(move || client_thread(thread, Box::new(wait_for_origin), answers))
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
        let ends =
            threads.into_iter().map(|thread| thread.join().expect("a client thread panicked"));
        let shares = ends.collect::<Result<_>>()?;
        let [start, end] = readings;
        Ok((shares, [start?, end?]))
    })
}

fn by_function(names: &[&'static str], shares: &[Share], plan: &Plan) -> Vec<FunctionTally> {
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
pub(crate) fn check_state<W: Benchmark>(
    workload: &mut W,
    target: &Target,
    trackers: Vec<W::Tracker>,
) -> Result<Option<String>> {
    match workload.check_state(target, trackers) {
        Ok(()) => Ok(None),
        Err(Error::Mismatch(what)) => Ok(Some(format!("in the final state, {what}"))),
        Err(error) => Err(error),
    }
}
