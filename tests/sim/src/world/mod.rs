//! Everything in a run, and the loop that steps it.
//!
//! In a tick, a random subset of the parts steps once each, in a random order. While nothing
//! happens the ticks grow longer, so a timeout of seconds costs a few dozen of them.

mod agenda;
mod causes;
mod faults;
mod scenario;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rand::seq::SliceRandom;
use rand::{Rng, RngExt, SeedableRng};
use splinter_client::{Place, Placement};
use splinter_txn::{Clock, VirtualTime};
use splinter_virtual::{MICROSECOND, MILLISECOND, SECOND, Streams};
use splinter_workloads::Random;

use self::agenda::Agenda;
pub use self::scenario::{Run, simulate};
use crate::client::{self, ChannelState};
use crate::history::{Operation, Request};
use crate::host::{Host, Part};
use crate::plan::{ClientPlan, pick};
use crate::tap::PathTap;
use crate::violation::{Verdict, require};
use crate::{Count, Plan, Recorded, Recorder, Tally};
use splinter_virtual::Path;

const TICK_NS: u64 = 10 * MICROSECOND;
const TICK_NS_MAX: u64 = 500 * MILLISECOND;

/// Work can pass between parts for this many ticks with nothing to show for it.
const QUIET_TICKS_MIN: u32 = 4;

/// Once there are no faults, whatever is awaited must come within this time and these ticks. The
/// client's probe takes 10 seconds, and so does the retry of a snapshot.
const WAIT_NS_MAX: u64 = 60 * SECOND;
const TICKS_MAX: usize = 500_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Actor {
    Server(Part),
    Client(usize),
}

/// An actor, and its share of the processor.
struct Thread {
    actor: Actor,
    /// The chance that it steps in a busy tick.
    pace: f64,
    stalled_until_ns: u64,
}

/// What is known of a client beside its operations.
struct Client {
    /// A polled client reads its clock once between polls, and timeouts count from that reading.
    reading_ns: Option<u64>,
    channel: ChannelState,
}

struct World {
    plan: Plan,
    random: Random,
    tally: Tally,
    network: Streams,
    path: Path,
    path_tap: PathTap,
    host: Host,
    recorder: Recorder,
    clients: Vec<Client>,
    threads: Vec<Thread>,
    agenda: Agenda,
    cancelled: BTreeSet<usize>,
    deadlines_ns: BTreeMap<usize, u64>,
    /// The faults as they struck, each with its time.
    trace: Vec<(u64, String)>,
    time: Arc<VirtualTime>,
    clock: Clock,
    quiet_ticks: u32,
}

impl World {
    /// A world with an empty disk, in which nothing runs yet.
    fn new(plan: Plan) -> Self {
        // The plan has drawn on the seed itself.
        let mut random = Random::seed_from_u64(!plan.seed);
        let (time, tally) = (Arc::new(VirtualTime::default()), Tally::default());
        time.charge_per_yield(plan.yield_ns);
        let clock = Clock::showing(time.clone());
        let mut fork = || Random::from_rng(&mut random);
        let network = Streams::new(plan.network, fork(), clock.clone());
        let path = Path::new(plan.datagrams, fork(), clock.clone());
        let path_tap = PathTap::new(path.clone(), tally.clone());
        let host =
            Host::new(&plan, (network.clone(), clock.clone(), tally.clone()), &path_tap, fork());
        let recorder = Recorder::new(plan.model, plan.padding, clock.clone(), &mut random);
        Self {
            plan,
            recorder,
            random,
            tally,
            network,
            path,
            path_tap,
            host,
            clients: Vec::new(),
            threads: Vec::new(),
            agenda: Agenda::default(),
            cancelled: BTreeSet::new(),
            deadlines_ns: BTreeMap::new(),
            trace: Vec::new(),
            time,
            clock,
            quiet_ticks: 0,
        }
    }

    fn now_ns(&self) -> u64 {
        self.clock.now_ns()
    }

    fn add_thread(&mut self, actor: Actor) {
        let pace = pick(&mut self.random, &[0.25, 0.6, 0.9, 1.0]);
        self.threads.push(Thread { actor, pace, stalled_until_ns: 0 });
    }

    /// Connects a client, and returns its number once its session is open.
    fn add_client(&mut self, plan: ClientPlan) -> Verdict<usize> {
        let surroundings = (self.network.clone(), self.clock.clone(), self.tally.clone());
        let path = self.plan.has_channel.then_some(&self.path_tap);
        let polled = client::connect(&plan, surroundings, path, self.random.next_u64());
        let number = self.recorder.add_planned(polled, plan);
        self.clients.push(Client { reading_ns: None, channel: ChannelState::NeverOpen });
        self.add_thread(Actor::Client(number));
        let is_open = |world: &mut Self| world.recorder.polled(number).is_open() == Ok(true);
        self.run_until("a session to open", is_open).map(|()| number)
    }

    /// Notes when an operation that has just been submitted will time out.
    fn note_deadline(&mut self, id: usize) {
        let Operation { client, began, .. } = self.recorder.history[id];
        let reading_ns = *self.clients[client].reading_ns.get_or_insert(began.time_ns);
        self.deadlines_ns.insert(id, reading_ns + self.recorder.plan_of(client).timeout_ns);
        self.quiet_ticks = 0;
    }

    /// Counts what an operation exercised, and tells whether it succeeded.
    fn count(&self, Recorded { id, placement, report }: Recorded) -> bool {
        let (operation, tally) = (&self.recorder.history[id], &self.tally);
        tally.add(Count::Conflicts, report.aborts);
        if matches!(operation.request, Request::Call(..)) && operation.answer().is_some() {
            tally.note(match report.place {
                Place::Client => Count::OnClient,
                Place::PushedBack => Count::PushedBack,
                _ => Count::OnServer,
            });
            let is_pushed_back = report.place == Place::PushedBack;
            let is_advised = report.place == Place::Client && placement == Placement::Auto;
            tally.note_if(Count::Advised, is_advised);
            tally.note_if(Count::AdvisedAfterStop, is_advised && operation.ended.stops > 0);
            tally.note_if(Count::PushedBackBare, is_pushed_back && !self.plan.ships_reads);
            tally.note_if(Count::PushedBackSingly, is_pushed_back && self.plan.batch_size == 1);
        }
        operation.answer().is_some()
    }

    /// The recorder, which knows how often the server has stopped by now.
    fn recorder(&mut self) -> (&mut Recorder, &mut Random) {
        self.recorder.stops = self.host.stops.len();
        (&mut self.recorder, &mut self.random)
    }

    fn step_client(&mut self, number: usize) {
        let ended = self.recorder().0.poll(number, None);
        let answers = ended.into_iter().map(|it| self.count(it)).filter(|it| *it).count();
        let (client, polled) = (&mut self.clients[number], self.recorder.polled(number));
        client.reading_ns = None;
        if client.channel.update(polled, answers > 0 && self.path.is_dead(), &self.tally) {
            self.plan_revival();
        }
    }

    fn signs_of_life(&self) -> [u64; 4] {
        let moves = self.network.traffic().moves + self.path.traffic().moves;
        [self.now_ns(), moves, self.host.syncs(), self.recorder.moments as u64]
    }

    fn tick(&mut self) -> Verdict {
        let has_struck = self.handle_due_events()?;
        let (before, now_ns) = (self.signs_of_life(), self.now_ns());
        self.threads.shuffle(&mut self.random);
        for place in 0..self.threads.len() {
            let Thread { actor, pace, stalled_until_ns } = self.threads[place];
            let may_step = self.quiet_ticks > 1 || self.random.random_bool(pace);
            if may_step && stalled_until_ns <= now_ns {
                match actor {
                    Actor::Server(part) => self.host.step(part),
                    Actor::Client(client) => self.step_client(client),
                }
            }
        }
        self.plan_restart();
        let is_quiet = !has_struck && self.signs_of_life() == before;
        self.quiet_ticks = if is_quiet { self.quiet_ticks + 1 } else { 0 };
        self.time.advance(self.tick_ns());
        Ok(())
    }

    fn tick_ns(&self) -> u64 {
        let Some(doublings) = self.quiet_ticks.checked_sub(QUIET_TICKS_MIN) else { return TICK_NS };
        let wake_ns = self.network.wake_ns().min(self.path.wake_ns()).min(self.agenda.wake_ns());
        let tick_ns = (TICK_NS << doublings.min(20)).min(TICK_NS_MAX);
        tick_ns.min(wake_ns.saturating_sub(self.now_ns()))
    }

    /// Ticks until `is_done`. Its time limit counts from the last event or end of an operation.
    fn run_until(&mut self, awaited: &str, mut is_done: impl FnMut(&mut Self) -> bool) -> Verdict {
        let (mut ticks, mut order, mut since_ns) = (0, self.recorder.moments, self.now_ns());
        while !is_done(self) {
            if order != self.recorder.moments || !self.agenda.is_empty() {
                (order, since_ns) = (self.recorder.moments, self.now_ns());
            }
            let is_in_time = self.now_ns() < since_ns + WAIT_NS_MAX && ticks < TICKS_MAX;
            require!(
                Live,
                is_in_time,
                "waited in vain for {awaited}{}",
                self.recorder.list_pending()
            );
            ticks += 1;
            self.tick()?;
        }
        Ok(())
    }

    fn is_idle(&self) -> bool {
        self.recorder.in_flight() == 0
    }

    /// Ticks until nothing has happened for this long.
    fn settle(&mut self, quiet_ns: u64) -> Verdict {
        let mut busy_ns = self.now_ns();
        self.run_until("quiet", |world| {
            if world.quiet_ticks == 0 {
                busy_ns = world.now_ns();
            }
            world.now_ns() > busy_ns + quiet_ns && world.quiet_ticks > 2 * QUIET_TICKS_MIN
        })
    }
}
