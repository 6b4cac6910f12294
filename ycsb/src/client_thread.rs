//! One client thread of a measured run: a generator in real time, and the counts of what it did.
//!
//! The clock is read once after each poll. That reading ends the calls that the poll completed and
//! starts those that replace them, so the generator's own time counts as latency and none is lost.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use rand::SeedableRng;
use splinter_client::{Completion, ErrorKind};

use crate::application::Application;
use crate::arrivals::Arrivals;
use crate::timeline::Timeline;
use crate::trace::{TracedCall, Tracer};
use crate::usage::ThreadClocks;
use crate::{
    Benchmark, Ended, Error, Generator, Plan, Process, Random, Result, Start, Tally, Target,
};

/// A poll's wait is rounded up to a millisecond and a sleep overshoots, so an open loop spins for
/// this long before a call is due.
const SPIN_NS: u64 = 1_200_000;

/// After its window, an open loop sends overdue calls for as long again, and at least this long.
const CATCH_UP_NS: u64 = 1_000_000_000;

/// How often a thread adds its answers to the count that the progress line shows.
const PUBLISH_INTERVAL_NS: u64 = 50_000_000;

/// What one client saw.
pub(crate) struct Share {
    /// One for each of the workload's functions.
    pub(crate) tallies: Vec<Tally>,
    pub(crate) right_answers: u64,
    /// The operations that ended over TCP, in a run that was to use a datagram channel. A client
    /// whose channel fails goes on over TCP and reports no error.
    pub(crate) off_channel: u64,
    /// How long the thread waited for its core, from the warm-up to the last answer.
    pub(crate) core_wait_ns: Option<u64>,
    /// The share of the window in which it ran or wanted to.
    pub(crate) busy: Option<f64>,
    /// The share of its time, from the warm-up to the last answer, that the application took.
    pub(crate) application_busy: Option<f64>,
    pub(crate) has_shifted: bool,
    pub(crate) timeline: Option<Timeline>,
    pub(crate) tracer: Option<Tracer>,
    pub(crate) first_mismatch: Option<String>,
    pub(crate) first_error: Option<String>,
}

pub(crate) struct ClientThread<'a, W: Benchmark> {
    workload: &'a W,
    generator: Generator<W>,
    random: Random,
    arrivals: Option<Arrivals>,
    spins: bool,
    uses_channel: bool,
    application: Option<Application>,
    window_ns: Range<u64>,
    share: Share,
}

impl<'a, W: Benchmark> ClientThread<'a, W> {
    /// Connects thread number `thread` of a run.
    pub(crate) fn new(
        workload: &'a W,
        target: &Target,
        plan: &Plan,
        process: Process,
        thread: usize,
    ) -> Result<Self> {
        let clients = (0..plan.connections_of(thread)).map(|_| target.polled());
        let mut clients = clients.collect::<Result<Vec<_>>>()?;
        let mut tracker = workload.new_tracker();
        clients
            .iter_mut()
            .try_for_each(|client| workload.open_sessions(&mut tracker, client, target))?;
        let stream = [process.series, process.index, plan.repeat, thread as u32];
        let stream = stream.into_iter().fold(0, |stream, part| stream << 16 ^ u64::from(part));
        let seed = plan.seed ^ stream.wrapping_mul(0xd134_2543_de82_ef95);
        let mut random = Random::seed_from_u64(seed);
        // Arrivals have a source of their own, so that the calls are the same at every rate.
        let gaps = Random::from_rng(&mut random);
        let generator = Generator::new(clients, tracker, plan.in_flight_of(thread));
        let window_ns = nanoseconds(plan.warm_up)..nanoseconds(plan.warm_up + plan.length);
        let percent = plan.application_percent;
        Ok(Self {
            workload,
            generator: generator.with_policy(plan.policy, 0.0),
            random,
            arrivals: plan.rate.map(|rate| Arrivals::new(rate / plan.threads() as f64, gaps)),
            spins: plan.spins,
            uses_channel: target.transport() != "tcp",
            application: (percent > 0.0).then(|| Application::new(percent)),
            window_ns: window_ns.clone(),
            share: Share {
                tallies: vec![Tally::new(plan.length); workload.functions().len()],
                right_answers: 0,
                off_channel: 0,
                core_wait_ns: None,
                busy: None,
                application_busy: None,
                has_shifted: false,
                timeline: plan.timeline.map(|interval| Timeline::new(window_ns, interval)),
                tracer: plan.traces.then(|| Tracer::new(Random::seed_from_u64(!seed))),
                first_mismatch: None,
                first_error: None,
            },
        })
    }

    /// Warms up from `origin` on, measures, and waits for the last call. Meanwhile it adds its
    /// right answers to `answers`.
    pub(crate) fn run(
        mut self,
        origin: Instant,
        answers: &AtomicU64,
    ) -> Result<(Share, W::Tracker)> {
        let first = ThreadClocks::read();
        self.load_until(self.window_ns.start, origin, answers)?;
        let start = ThreadClocks::read();
        // A thread that is kept off its core for the whole window still has calls to check.
        self.submit_due(nanoseconds(origin.elapsed()));
        self.load_until(self.window_ns.start.midpoint(self.window_ns.end), origin, answers)?;
        self.share.has_shifted = self.workload.shift(&mut self.generator.tracker);
        self.load_until(self.window_ns.end, origin, answers)?;
        self.share.busy = ThreadClocks::read().busy(&start).filter(|_| self.application.is_none());
        // The calls that an open loop has left unsent are its slowest, and must be timed too.
        let (end_ns, mut now_ns) = (self.window_ns.end, nanoseconds(origin.elapsed()));
        let last_ns = now_ns + CATCH_UP_NS.max(end_ns - self.window_ns.start);
        loop {
            if self.arrivals.is_some() && now_ns < last_ns {
                self.submit_due(now_ns);
            }
            if self.generator.in_flight() == 0 {
                break;
            }
            self.poll(None);
            now_ns = nanoseconds(origin.elapsed());
            self.collect(now_ns)?;
        }
        self.share.core_wait_ns = ThreadClocks::read().core_wait_ns(&first);
        self.share.application_busy = self.application.and_then(|it| it.busy());
        Ok((self.share, self.generator.tracker))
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
                self.generator.connection().flush();
                application.work();
                self.generator.poll(Some(Duration::ZERO));
            }
            (None, Some(wait)) if self.generator.in_flight() == 0 => std::thread::sleep(wait),
            (None, wait) => self.generator.poll(wait),
        }
    }

    #[inline]
    fn collect(&mut self, now_ns: u64) -> Result<()> {
        let is_off_channel = self.uses_channel && self.generator.connection().transport() == "tcp";
        for ended in self.generator.ended(self.workload) {
            self.share.off_channel += u64::from(is_off_channel);
            let function = self.workload.function_of(&ended.operation);
            if let Some(tracer) = &mut self.share.tracer {
                let Ended { start, completion, verdict, .. } = &ended;
                tracer.note_end(ended.tag, || {
                    let (name, at_ns) =
                        (self.workload.functions()[function], start.sent_ns - self.window_ns.start);
                    verdict.is_ok().then(|| {
                        TracedCall::new(name, at_ns, now_ns - start.due_ns, completion.report)
                    })
                });
            }
            self.share.count(function, ended, now_ns, &self.window_ns)?;
        }
        if let Some(tracer) = &mut self.share.tracer {
            tracer.take_decisions(self.generator.connection());
        }
        Ok(())
    }

    #[inline]
    fn submit_due(&mut self, now_ns: u64) {
        let latest_ns = now_ns.min(self.window_ns.end - 1);
        while self.generator.has_room() {
            let due_ns = self.arrivals.as_mut().map_or(Some(now_ns), |it| it.take_due(latest_ns));
            let Some(due_ns) = due_ns else { break };
            let due_ns = if self.spins { due_ns } else { now_ns.min(due_ns + SPIN_NS) };
            let start = Start { due_ns, sent_ns: now_ns };
            let (generator, random) = (&mut self.generator, &mut self.random);
            match self.share.tracer.as_mut().filter(|_| now_ns >= self.window_ns.start) {
                Some(tracer) => generator
                    .submit_traced(self.workload, (random, start), |tag| tracer.chooses(tag)),
                None => _ = generator.submit_next(self.workload, random, start),
            }
        }
    }

    /// How long nothing needs to be sent, or `None` if that depends on an answer.
    fn time_to_spare(&self, now_ns: u64) -> Option<Duration> {
        let arrivals = self.arrivals.as_ref().filter(|_| self.generator.has_room())?;
        let spin_ns = if self.spins { SPIN_NS } else { 0 };
        let wake_ns = arrivals.next_ns().saturating_sub(spin_ns).min(self.window_ns.end);
        Some(Duration::from_nanos(wake_ns.saturating_sub(now_ns)))
    }
}

impl Share {
    #[inline]
    fn count<O>(
        &mut self,
        function: usize,
        ended: Ended<O, Completion>,
        now_ns: u64,
        window_ns: &Range<u64>,
    ) -> Result<()> {
        let (tally, is_measured) =
            (&mut self.tallies[function], ended.start.sent_ns >= window_ns.start);
        if is_measured {
            tally.aborts += ended.aborts;
        }
        if let Err(error) = ended.verdict {
            tally.errors += u64::from(is_measured);
            return self.note(error);
        }
        let (place, latency_ns) = (ended.completion.report.place, now_ns - ended.start.due_ns);
        self.right_answers += 1;
        tally.ended_in_window += u64::from(window_ns.contains(&now_ns));
        if let Some(timeline) = &mut self.timeline {
            timeline.record(now_ns, place, latency_ns);
        }
        if is_measured {
            tally.record(place, latency_ns);
        }
        Ok(())
    }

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
