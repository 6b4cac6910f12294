//! Everything in a run, and the loop that steps it.
//!
//! In a tick, a random subset of the parts steps once each, in a random order. While nothing
//! happens the ticks grow longer, so a timeout of seconds costs a few dozen of them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rand::rngs::SmallRng;
use rand::seq::SliceRandom;
use rand::{Rng, RngExt, SeedableRng};
use splinter_client::{Completion, Place};
use splinter_txn::{Clock, VirtualTime};

use crate::clients::{BALLAST_TAG, Client, outcome_of};
use crate::datagrams::Path;
use crate::faults::Agenda;
use crate::history::{Moment, Operation, Outcome, Request};
use crate::host::{Host, Part};
use crate::network::Network;
use crate::plan::{ClientPlan, pick};
use crate::violation::{Verdict, require};
use crate::{Count, MICROSECOND, MILLISECOND, Plan, SECOND, Tally};

const TICK_NS: u64 = 10 * MICROSECOND;
const TICK_NS_MAX: u64 = 500 * MILLISECOND;

/// Work can pass between parts for this many ticks with nothing to show for it.
const QUIET_TICKS_MIN: u32 = 4;

/// Once there are no faults, whatever is awaited must come within this time and these ticks. The
/// client's probe takes 10 seconds, and so does the retry of a snapshot.
const PATIENCE_NS: u64 = 60 * SECOND;
const TICKS_MAX: usize = 500_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Actor {
    Server(Part),
    Client(usize),
}

/// An actor, and its share of the processor.
pub(crate) struct Thread {
    pub(crate) actor: Actor,
    /// The chance that it steps in a busy tick.
    pace: f64,
    pub(crate) stalled_until_ns: u64,
}

pub(crate) struct World {
    pub(crate) plan: Plan,
    pub(crate) random: SmallRng,
    pub(crate) tally: Tally,
    pub(crate) network: Network,
    pub(crate) path: Path,
    pub(crate) host: Host,
    pub(crate) clients: Vec<Client>,
    pub(crate) threads: Vec<Thread>,
    pub(crate) agenda: Agenda,
    pub(crate) history: Vec<Operation>,
    pub(crate) cancelled: BTreeSet<usize>,
    pub(crate) deadlines_ns: BTreeMap<usize, u64>,
    /// The faults as they struck, each with its time.
    pub(crate) trace: Vec<(u64, String)>,
    time: Arc<VirtualTime>,
    clock: Clock,
    last_order: usize,
    quiet_ticks: u32,
}

impl World {
    /// A world with an empty disk, in which nothing runs yet.
    pub(crate) fn new(plan: Plan) -> Self {
        // The plan has drawn on the seed itself.
        let mut random = SmallRng::seed_from_u64(!plan.seed);
        let (time, tally) = (Arc::new(VirtualTime::default()), Tally::default());
        time.charge_per_yield(plan.yield_ns);
        let clock = Clock::showing(time.clone());
        let mut fork = || SmallRng::from_rng(&mut random);
        let network = Network::new(plan.wiring, fork(), clock.clone(), tally.clone());
        let conditions = (plan.weather, plan.wiring.latency_ns_max);
        let path = Path::new(conditions, fork(), clock.clone(), tally.clone());
        let host = Host::new(&plan, (network.clone(), clock.clone(), tally.clone()), &path, fork());
        Self {
            plan,
            random,
            tally,
            network,
            path,
            host,
            clients: Vec::new(),
            threads: Vec::new(),
            agenda: Agenda::default(),
            history: Vec::new(),
            cancelled: BTreeSet::new(),
            deadlines_ns: BTreeMap::new(),
            trace: Vec::new(),
            time,
            clock,
            last_order: 0,
            quiet_ticks: 0,
        }
    }

    pub(crate) fn now_ns(&self) -> u64 {
        self.clock.now_ns()
    }

    pub(crate) fn add_thread(&mut self, actor: Actor) {
        let pace = pick(&mut self.random, &[0.25, 0.6, 0.9, 1.0]);
        self.threads.push(Thread { actor, pace, stalled_until_ns: 0 });
    }

    /// Connects a client, and returns its number once its session is open.
    pub(crate) fn add_client(&mut self, plan: ClientPlan) -> Verdict<usize> {
        let cluster_links = (self.network.clone(), self.clock.clone(), self.tally.clone());
        let (number, seed) = (self.clients.len(), self.random.next_u64());
        let path = self.plan.has_channel.then_some(&self.path);
        self.clients.push(Client::connect(plan, self.plan.planted, cluster_links, path, seed));
        self.add_thread(Actor::Client(number));
        let is_open = |world: &mut Self| world.clients[number].polled.is_open() == Ok(true);
        self.run_until("a session to open", is_open).map(|()| number)
    }

    fn moment(&mut self) -> Moment {
        self.last_order += 1;
        Moment { order: self.last_order, time_ns: self.now_ns(), stops: self.host.stops.len() }
    }

    pub(crate) fn submit(&mut self, client: usize, request: Request) {
        let (id, began) = (self.history.len(), self.moment());
        self.clients[client].submit(id, &request, self.plan.padding, &mut self.random);
        let reading_ns = *self.clients[client].reading_ns.get_or_insert(began.time_ns);
        self.deadlines_ns.insert(id, reading_ns + self.clients[client].plan.timeout_ns);
        let (outcome, ended) = (Outcome::Pending, began);
        self.history.push(Operation {
            client,
            request,
            outcome,
            began,
            ended,
            is_revocable: false,
        });
        self.quiet_ticks = 0;
    }

    fn record(&mut self, client: usize, completion: &Completion) {
        let (id, ended) = (completion.tag as usize, self.moment());
        assert!(self.clients[client].in_flight.remove(&id), "operation {id} ended twice");
        self.clients[client].last = Some(id);
        let operation = &mut self.history[id];
        (operation.outcome, operation.ended) = (outcome_of(&operation.request, completion), ended);
        self.tally.add(Count::Conflicts, completion.report.aborts);
        if matches!(operation.request, Request::Call(..)) && operation.answer().is_some() {
            self.tally.note(match completion.report.place {
                Place::Client => Count::OnClient,
                Place::PushedBack => Count::PushedBack,
                _ => Count::OnServer,
            });
            let [is_started_here, is_pushed_back] =
                [Place::Client, Place::PushedBack].map(|it| completion.report.place == it);
            let is_advised = is_started_here && self.clients[client].adaptive.contains(&id);
            self.tally.note_if(Count::Advised, is_advised);
            self.tally.note_if(Count::AdvisedAfterStop, is_advised && ended.stops > 0);
            self.tally.note_if(Count::PushedBackBare, is_pushed_back && !self.plan.ships_reads);
            self.tally
                .note_if(Count::PushedBackSingly, is_pushed_back && self.plan.batch_size == 1);
        }
    }

    fn step(&mut self, actor: Actor) {
        match actor {
            Actor::Server(part) => self.host.step(part),
            Actor::Client(client) => {
                self.clients[client].polled.poll(None);
                self.clients[client].reading_ns = None;
                let mut is_answered = false;
                while let Some(completion) = self.clients[client].polled.next_completion() {
                    if completion.tag != BALLAST_TAG {
                        self.record(client, &completion);
                        is_answered |= self.history[completion.tag as usize].answer().is_some();
                    }
                }
                if self.clients[client]
                    .watch_channel(is_answered && self.path.is_dead(), &self.tally)
                {
                    self.plan_revival();
                }
            }
        }
    }

    fn signs_of_life(&self) -> [u64; 4] {
        let moves = self.network.moves() + self.path.moves();
        [self.now_ns(), moves, self.host.syncs(), self.last_order as u64]
    }

    fn tick(&mut self) -> Verdict {
        let has_struck = self.handle_due_events()?;
        let (before, now_ns) = (self.signs_of_life(), self.now_ns());
        self.threads.shuffle(&mut self.random);
        for place in 0..self.threads.len() {
            let Thread { actor, pace, stalled_until_ns } = self.threads[place];
            let may_step = self.quiet_ticks > 1 || self.random.random_bool(pace);
            if may_step && stalled_until_ns <= now_ns {
                self.step(actor);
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

    /// Ticks until `is_done`. Its patience counts from the last event or end of an operation.
    pub(crate) fn run_until(
        &mut self,
        awaited: &str,
        mut is_done: impl FnMut(&mut Self) -> bool,
    ) -> Verdict {
        let (mut ticks, mut order, mut since_ns) = (0, self.last_order, self.now_ns());
        while !is_done(self) {
            if order != self.last_order || !self.agenda.is_empty() {
                (order, since_ns) = (self.last_order, self.now_ns());
            }
            let is_in_time = self.now_ns() < since_ns + PATIENCE_NS && ticks < TICKS_MAX;
            require!(Live, is_in_time, "waited in vain for {awaited}{}", self.list_pending());
            ticks += 1;
            self.tick()?;
        }
        Ok(())
    }

    fn list_pending(&self) -> String {
        let pending = self.history.iter().filter(|it| it.outcome == Outcome::Pending);
        pending.map(|operation| format!("\n  {operation}")).collect()
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.clients.iter().all(|client| client.polled.in_flight() == 0)
    }

    /// Ticks until nothing has happened for this long.
    pub(crate) fn settle(&mut self, quiet_ns: u64) -> Verdict {
        let mut busy_ns = self.now_ns();
        self.run_until("quiet", |world| {
            if world.quiet_ticks == 0 {
                busy_ns = world.now_ns();
            }
            world.now_ns() > busy_ns + quiet_ns && world.quiet_ticks > 2 * QUIET_TICKS_MIN
        })
    }
}
