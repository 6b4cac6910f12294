//! A well-behaved tenant's latency beside tenants that loop forever or flood.
//!
//! Each tenant has a connection and a thread. The threads may share one core, so the neighbours'
//! run at idle priority and the measured one never spins: it takes the core the moment it wakes,
//! and they have the core while it sleeps.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{self, SyncSender};
use std::time::{Duration, Instant};
use std::{io, thread};

use rand::SeedableRng;
use serde::Serialize;
use splinter_client::{Completion, ErrorKind, Polled};

use crate::compute::FUNCTION;
use crate::{
    Benchmark, Chase, ChaseOptions, Error, Generator, Plan, Random, Result, Run, Start, Target,
    Workload, run,
};

/// The gets in a cheap call.
const READS: u32 = 1;
/// How many endless calls a tenant keeps in flight.
const LOOPS_IN_FLIGHT: usize = 16;
/// The most that it has if it starts them at a rate.
const PACED_LOOPS_MAX: usize = 4096;
/// How often a neighbour with no answers looks whether the run is over.
const STOP_CHECK: Duration = Duration::from_millis(50);
/// How often one with a rate looks whether a call is due.
const PACING: Duration = Duration::from_millis(1);

/// A way to misbehave.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(into = "&str")]
pub enum Neighbour {
    /// Its calls loop forever, and offer to yield about once a microsecond.
    Yielding,
    /// Its calls loop forever, and never yield.
    Spinning,
    /// It keeps a full window of cheap calls in flight.
    Flooding,
}

impl From<Neighbour> for &str {
    fn from(neighbour: Neighbour) -> Self {
        match neighbour {
            Neighbour::Yielding => "yielding",
            Neighbour::Spinning => "spinning",
            Neighbour::Flooding => "flooding",
        }
    }
}

/// The company in which the well-behaved tenant is measured.
#[derive(Clone, Copy, Debug)]
pub struct Case {
    /// Its name in results.
    pub name: &'static str,
    /// One tenant for each.
    pub neighbours: &'static [Neighbour],
}

impl Case {
    /// The control, each neighbour, and all of them together.
    pub const ALL: [Self; 5] = {
        use Neighbour::{Flooding, Spinning, Yielding};
        [
            Self { name: "alone", neighbours: &[] },
            Self { name: "yielding", neighbours: &[Yielding] },
            Self { name: "spinning", neighbours: &[Spinning] },
            Self { name: "flooding", neighbours: &[Flooding] },
            Self { name: "all", neighbours: &[Yielding, Spinning, Flooding] },
        ]
    };
}

/// What a neighbour got, from before the warm-up until after the final check.
#[derive(Clone, Debug, Serialize)]
pub struct NeighbourTally {
    /// How it misbehaved.
    pub neighbour: Neighbour,
    /// The calls that it kept in flight.
    pub in_flight: usize,
    /// For how long.
    pub seconds: f64,
    /// The calls that it sent.
    pub started: u64,
    /// Calls that gave the right answer.
    pub answered: u64,
    /// Calls that the server ended at a limit.
    pub stopped: u64,
    /// Calls that the server had no room for.
    pub refused: u64,
    /// Calls that the client gave up waiting for.
    pub timed_out: u64,
}

/// The sizes that all cases share.
#[derive(Clone, Copy, Debug)]
pub struct Neighbourhood {
    /// The records of each tenant.
    pub keys: u64,
    /// The calls that the flooding tenant keeps in flight.
    pub flood_in_flight: usize,
    /// The endless calls that a tenant starts each second, if it is not to keep a few in flight.
    pub loops_per_s: Option<f64>,
}

impl Neighbourhood {
    /// Sets the tenants up, and runs the well-behaved one by `plan` beside the others.
    ///
    /// The server must be open and unused. Endless calls may outlast this by the CPU limit.
    pub fn run(
        &self,
        case: Case,
        target: &Target,
        plan: &Plan,
    ) -> Result<(Run, Vec<NeighbourTally>)> {
        let (mut chase, measured) = self.move_in("well-behaved", target)?;
        let others = case.neighbours.iter().map(|&it| Ok((it, self.move_in(it.into(), target)?)));
        let others = others.collect::<Result<Vec<_>>>()?;
        let is_over = &AtomicBool::new(false);
        // Nothing is sent: the channel closes once every neighbour is at work or has failed.
        let (starting, all_started) = mpsc::sync_channel::<()>(0);
        let (run, tallies) = thread::scope(|scope| {
            let mut threads = Vec::new();
            for (neighbour, (chase, tenant)) in &others {
                let starting = starting.clone();
                threads.push(scope.spawn(move || {
                    let client =
                        NeighbourClient::new(*neighbour, self, chase, tenant.polled()?, plan);
                    client.run(starting, is_over)
                }));
            }
            drop(starting);
            all_started.iter().for_each(drop);
            // On a thread of its own, a panic cannot leave the neighbours running for ever.
            let run =
                scope.spawn(|| run(&mut chase, &measured, &Plan { spins: false, ..*plan })).join();
            is_over.store(true, Relaxed);
            let ends = threads.into_iter().map(|it| it.join().expect("a neighbour panicked"));
            (run.expect("a run panicked"), ends.collect::<Result<Vec<_>>>())
        });
        let (mut run, tallies) = (run?, tallies?);
        run.workload = "neighbours".into();
        run.params["case"] = case.name.into();
        run.params["neighbours"] = serde_json::json!(tallies);
        if !tallies.is_empty() {
            // The clocks are whole processes', and mostly count the neighbours' work.
            (run.server_cpu_ns_per_op, run.client_cpu_ns_per_op) = (None, None);
        }
        Ok((run, tallies))
    }

    fn move_in(&self, name: &str, target: &Target) -> Result<(Chase, Target)> {
        let options = ChaseOptions::new(self.keys, READS, 0);
        target.add_tenant(name)?;
        let (mut chase, tenant) = (Chase::new(options), target.tenant(name)?);
        chase.set_up(&tenant)?;
        Ok((chase, tenant))
    }
}

/// A neighbour's calls, which stay on the server.
struct Misbehaving<'a> {
    neighbour: Neighbour,
    chase: &'a Chase,
}

impl Workload for Misbehaving<'_> {
    type Operation = <Chase as Workload>::Operation;
    type Tracker = ();

    fn next(&self, (): &mut (), random: &mut Random) -> Self::Operation {
        self.chase.next(&mut None, random)
    }

    fn submit(&self, call @ (start, _): &Self::Operation, tag: u64, client: &mut Polled) {
        match self.neighbour {
            Neighbour::Flooding => self.chase.submit(call, tag, client),
            looping => {
                client.invoke(
                    tag,
                    FUNCTION,
                    (start, READS, u64::MAX, looping == Neighbour::Yielding),
                );
            }
        }
    }

    /// An answer to an endless call fails the cheap call's check, as it should.
    fn check_answer(&self, (): &mut (), call: &Self::Operation, end: &Completion) -> Result<()> {
        self.chase.check_answer(&mut None, call, end)
    }
}

/// A neighbour's client.
struct NeighbourClient<'a> {
    workload: Misbehaving<'a>,
    generator: Generator<Misbehaving<'a>>,
    random: Random,
    calls_per_s: Option<f64>,
    origin: Instant,
    tally: NeighbourTally,
}

impl<'a> NeighbourClient<'a> {
    fn new(
        neighbour: Neighbour,
        sizes: &Neighbourhood,
        chase: &'a Chase,
        client: Polled,
        plan: &Plan,
    ) -> Self {
        let floods = neighbour == Neighbour::Flooding;
        let (in_flight, calls_per_s) = match sizes.loops_per_s {
            _ if floods => (sizes.flood_in_flight, None),
            None => (LOOPS_IN_FLIGHT, None),
            rate => (PACED_LOOPS_MAX, rate),
        };
        let (seconds, started, answered, stopped, refused, timed_out) = Default::default();
        let tally = NeighbourTally {
            neighbour,
            in_flight,
            seconds,
            started,
            answered,
            stopped,
            refused,
            timed_out,
        };
        let (random, origin) = (Random::seed_from_u64(plan.seed), Instant::now());
        let (workload, generator) =
            (Misbehaving { neighbour, chase }, Generator::new(vec![client], (), in_flight));
        Self { workload, generator, random, calls_per_s, origin, tally }
    }

    /// Drops `starting` once its calls are on their way.
    fn run(mut self, starting: SyncSender<()>, is_over: &AtomicBool) -> Result<NeighbourTally> {
        self.step(Duration::ZERO)?;
        while self.tally.neighbour == Neighbour::Flooding && self.tally.answered == 0 {
            if self.tally.timed_out > 0 {
                return Err(Error::Unfit("the flooding tenant got no answer at all".into()));
            }
            self.step(STOP_CHECK)?;
        }
        give_way().map_err(|error| {
            Error::Unfit(format!("cannot lower the priority of a neighbour's thread: {error}"))
        })?;
        drop(starting);
        while !is_over.load(Relaxed) {
            self.step(STOP_CHECK)?;
        }
        Ok(NeighbourTally { seconds: self.origin.elapsed().as_secs_f64(), ..self.tally })
    }

    fn step(&mut self, wait: Duration) -> Result<()> {
        let due = self.calls_per_s.map(|rate| (rate * self.origin.elapsed().as_secs_f64()).ceil());
        let wait = if due.is_some() { wait.min(PACING) } else { wait };
        while self.generator.has_room() && due.is_none_or(|due| self.tally.started < due as u64) {
            self.tally.started += 1;
            self.generator.submit_next(&self.workload, &mut self.random, Start::default());
        }
        match self.generator.in_flight() {
            0 => thread::sleep(wait),
            _ => self.generator.poll(Some(wait)),
        }
        self.generator.ended(&self.workload).try_for_each(|ended| self.tally.count(ended.verdict))
    }
}

impl NeighbourTally {
    fn count(&mut self, verdict: Result<()>) -> Result<()> {
        match verdict {
            Ok(()) => self.answered += 1,
            Err(Error::Client(error)) => match error.kind() {
                ErrorKind::Limit => self.stopped += 1,
                ErrorKind::Overloaded => self.refused += 1,
                ErrorKind::Timeout | ErrorKind::OutcomeUnknown => self.timed_out += 1,
                _ => return Err(error.into()),
            },
            Err(error) => return Err(error),
        }
        Ok(())
    }
}

/// Lets this thread run only while no ordinary thread wants its core.
fn give_way() -> io::Result<()> {
    // SAFETY: the parameters are integers, and idle priority takes zeros. They outlive the call.
    let status = unsafe {
        libc::pthread_setschedparam(libc::pthread_self(), libc::SCHED_IDLE, &std::mem::zeroed())
    };
    if status == 0 { Ok(()) } else { Err(io::Error::from_raw_os_error(status)) }
}
