//! One client's share of the load.
//!
//! The clock is read once after each poll. That reading ends the calls that the poll completed and
//! starts those that replace them, so the generator's own time counts as latency and none is lost.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use rand::SeedableRng;
use splinter_client::{Completion, ErrorKind, Placement, Polled};

use crate::application::Application;
use crate::arrivals::Arrivals;
use crate::connections::Connections;
use crate::timeline::Timeline;
use crate::usage::ThreadClocks;
use crate::{Error, Plan, Policy, Process, Random, Result, Tally, Workload};

/// A poll's wait is rounded up to a millisecond and a sleep overshoots, so an open loop spins for
/// this long before a call is due.
const SPIN_NS: u64 = 1_200_000;

/// After its window, an open loop sends overdue calls for as long again, and at least this long.
const CATCH_UP_NS: u64 = 1_000_000_000;

/// How often a thread adds its answers to the count that the progress line shows.
const PUBLISH_INTERVAL_NS: u64 = 50_000_000;

/// An operation in flight.
struct Flight<O> {
    operation: O,
    start_ns: u64,
    is_measured: bool,
    placement: Placement,
}

/// What one client saw.
pub(crate) struct Share<L> {
    pub(crate) ledger: L,
    /// One for each of the workload's functions.
    pub(crate) tallies: Vec<Tally>,
    pub(crate) right_answers: u64,
    /// How long the thread waited for its core, from the warm-up to the last answer.
    pub(crate) core_wait_ns: Option<u64>,
    /// The share of the window in which it ran or wanted to.
    pub(crate) busy: Option<f64>,
    /// The share of its time, from the warm-up to the last answer, that the application took.
    pub(crate) application_busy: Option<f64>,
    pub(crate) has_shifted: bool,
    pub(crate) timeline: Option<Timeline>,
    pub(crate) first_mismatch: Option<String>,
    pub(crate) first_error: Option<String>,
}

pub(crate) struct Generator<'a, W: Workload> {
    workload: &'a W,
    connections: Connections,
    random: Random,
    policy: Policy,
    split_credit: f64,
    arrivals: Option<Arrivals>,
    spins: bool,
    application: Option<Application>,
    window_ns: Range<u64>,
    /// Indexed by tag.
    flights: Vec<Option<Flight<W::Operation>>>,
    free_tags: Vec<usize>,
    share: Share<W::Ledger>,
}

impl<'a, W: Workload> Generator<'a, W> {
    pub(crate) fn new(
        workload: &'a W,
        mut clients: Vec<Polled>,
        plan: &Plan,
        process: Process,
        thread: usize,
    ) -> Result<Self> {
        let mut ledger = workload.new_ledger();
        clients.iter_mut().try_for_each(|client| workload.open_sessions(&mut ledger, client))?;
        let stream = [process.series, process.index, plan.repeat, thread as u32];
        let stream = stream.into_iter().fold(0, |stream, part| stream << 16 ^ u64::from(part));
        let seed = plan.seed ^ stream.wrapping_mul(0xd134_2543_de82_ef95);
        let mut random = Random::seed_from_u64(seed);
        // Arrivals have a source of their own, so that the calls are the same at every rate.
        let gaps = Random::from_rng(&mut random);
        let in_flight = plan.in_flight_of(thread);
        let window_ns = nanoseconds(plan.warm_up)..nanoseconds(plan.warm_up + plan.length);
        let percent = plan.application_percent;
        Ok(Self {
            workload,
            connections: Connections::new(clients),
            random,
            policy: plan.policy,
            split_credit: 0.0,
            arrivals: plan.rate.map(|rate| Arrivals::new(rate / plan.threads() as f64, gaps)),
            spins: plan.spins,
            application: (percent > 0.0).then(|| Application::new(percent)),
            window_ns: window_ns.clone(),
            flights: (0..in_flight).map(|_| None).collect(),
            free_tags: (0..in_flight).collect(),
            share: Share {
                ledger,
                tallies: vec![Tally::new(plan.length); workload.functions().len()],
                right_answers: 0,
                core_wait_ns: None,
                busy: None,
                application_busy: None,
                has_shifted: false,
                timeline: plan.timeline.map(|interval| Timeline::new(window_ns, interval)),
                first_mismatch: None,
                first_error: None,
            },
        })
    }

    /// Warms up from `origin` on, measures, and waits for the last call. Meanwhile it adds its
    /// right answers to `answers`.
    pub(crate) fn run(mut self, origin: Instant, answers: &AtomicU64) -> Result<Share<W::Ledger>> {
        let first = ThreadClocks::read();
        self.load_until(self.window_ns.start, origin, answers)?;
        let start = ThreadClocks::read();
        // A thread that is kept off its core for the whole window still has calls to check.
        self.submit_due(nanoseconds(origin.elapsed()));
        self.load_until(self.window_ns.start.midpoint(self.window_ns.end), origin, answers)?;
        self.share.has_shifted = self.workload.shift(&mut self.share.ledger);
        self.load_until(self.window_ns.end, origin, answers)?;
        self.share.busy = ThreadClocks::read().busy(&start).filter(|_| self.application.is_none());
        // The calls that an open loop has left unsent are its slowest, and must be timed too.
        let (end_ns, mut now_ns) = (self.window_ns.end, nanoseconds(origin.elapsed()));
        let last_ns = now_ns + CATCH_UP_NS.max(end_ns - self.window_ns.start);
        loop {
            if self.arrivals.is_some() && now_ns < last_ns {
                self.submit_due(now_ns);
            }
            if self.connections.is_idle() {
                break;
            }
            self.poll(None);
            now_ns = nanoseconds(origin.elapsed());
            self.collect(now_ns)?;
        }
        self.share.core_wait_ns = ThreadClocks::read().core_wait_ns(&first);
        self.share.application_busy = self.application.and_then(|it| it.busy());
        Ok(self.share)
    }

    fn load_until(&mut self, end_ns: u64, origin: Instant, answers: &AtomicU64) -> Result<()> {
        let mut now_ns = nanoseconds(origin.elapsed());
        while now_ns < end_ns {
            let (until_ns, before) =
                (end_ns.min(now_ns + PUBLISH_INTERVAL_NS), self.share.right_answers);
            while now_ns < until_ns {
                self.submit_due(now_ns);
                self.poll(self.time_to_spare(now_ns));
                now_ns = nanoseconds(origin.elapsed());
                self.collect(now_ns)?;
            }
            answers.fetch_add(self.share.right_answers - before, Relaxed);
        }
        Ok(())
    }

    #[inline]
    fn poll(&mut self, wait: Option<Duration>) {
        match (&mut self.application, wait) {
            // The application's share would grow during a wait, and then hold the answers up.
            (Some(application), _) => {
                self.connections.flush();
                application.work();
                self.connections.poll(Some(Duration::ZERO));
            }
            (None, Some(wait)) if self.connections.is_idle() => std::thread::sleep(wait),
            (None, wait) => self.connections.poll(wait),
        }
    }

    #[inline]
    fn collect(&mut self, now_ns: u64) -> Result<()> {
        // If the whole window were replaced in one go, the two sides would take turns to idle.
        for _ in 0..self.flights.len().div_ceil(2) {
            let Some(completion) = self.connections.next_completion() else { break };
            self.finish(&completion, now_ns)?;
        }
        Ok(())
    }

    #[inline]
    fn submit_due(&mut self, now_ns: u64) {
        let (is_measured, latest_ns) =
            (now_ns >= self.window_ns.start, now_ns.min(self.window_ns.end - 1));
        while let Some(&tag) = self.free_tags.last() {
            let due_ns = self.arrivals.as_mut().map_or(Some(now_ns), |it| it.take_due(latest_ns));
            let Some(due_ns) = due_ns else { break };
            let start_ns = if self.spins { due_ns } else { now_ns.min(due_ns + SPIN_NS) };
            self.free_tags.pop();
            let operation = self.workload.next(&mut self.share.ledger, &mut self.random);
            let placement = self.policy.place(&mut self.split_credit);
            let client = self.connections.of(tag);
            client.set_placement(placement);
            self.workload.submit(&operation, tag as u64, client);
            self.flights[tag] = Some(Flight { operation, start_ns, is_measured, placement });
        }
    }

    /// How long nothing needs to be sent, or `None` if that depends on an answer.
    fn time_to_spare(&self, now_ns: u64) -> Option<Duration> {
        let arrivals = self.arrivals.as_ref().filter(|_| !self.free_tags.is_empty())?;
        let spin_ns = if self.spins { SPIN_NS } else { 0 };
        let wake_ns = arrivals.next_ns().saturating_sub(spin_ns).min(self.window_ns.end);
        Some(Duration::from_nanos(wake_ns.saturating_sub(now_ns)))
    }

    #[inline]
    fn finish(&mut self, completion: &Completion, now_ns: u64) -> Result<()> {
        let (tag, share) = (completion.tag as usize, &mut self.share);
        let flight = self.flights[tag].as_mut().expect("an operation ends once");
        let tally = &mut share.tallies[self.workload.function_of(&flight.operation)];
        if flight.is_measured {
            tally.aborts += completion.report.aborts;
        }
        let (ledger, operation) = (&mut share.ledger, &mut flight.operation);
        let client = self.connections.of(tag);
        client.set_placement(flight.placement);
        if self.workload.follow_up(ledger, operation, completion, client) {
            return Ok(());
        }
        let verdict = self.workload.check_answer(ledger, operation, completion);
        let Flight { start_ns, is_measured, .. } = *flight;
        self.flights[tag] = None;
        self.free_tags.push(tag);
        if let Err(error) = verdict {
            tally.errors += u64::from(is_measured);
            return share.note(error);
        }
        share.right_answers += 1;
        tally.ended_in_window += u64::from(self.window_ns.contains(&now_ns));
        if let Some(timeline) = &mut share.timeline {
            timeline.record(now_ns, completion.report.place, now_ns - start_ns);
        }
        if is_measured {
            tally.record(completion.report.place, now_ns - start_ns);
        }
        Ok(())
    }
}

impl<L> Share<L> {
    /// Remembers a failed call, and gives the run up if no later call can succeed.
    #[cold]
    fn note(&mut self, error: Error) -> Result<()> {
        let first = match &error {
            Error::Mismatch(_) => &mut self.first_mismatch,
            Error::Client(cause)
                if !matches!(cause.kind(), ErrorKind::Disconnected | ErrorKind::Unreachable) =>
            {
                &mut self.first_error
            }
            _ => return Err(error),
        };
        first.get_or_insert_with(|| error.to_string());
        Ok(())
    }
}

fn nanoseconds(time: Duration) -> u64 {
    time.as_nanos() as u64
}
