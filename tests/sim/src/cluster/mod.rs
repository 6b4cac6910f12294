//! Real servers, a model of etcd, and a tenant that moves, or whose primary changes, under load and faults.
//!
//! A fault often strikes just as a move passes from one phase to the next, since those are brief.

mod etcd;
mod failovers;
mod faults;
mod groups;
mod servers;

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use rand::seq::SliceRandom;
use rand::{Rng, RngExt, SeedableRng};
use splinter_client::Place;
use splinter_net::memory::MemoryCarrier;
use splinter_txn::{Clock, VirtualTime};
use splinter_virtual::Operator;
use splinter_virtual::{MICROSECOND, MILLISECOND, SECOND};
use splinter_wire::NO_TENANT;
use splinter_wire::control::{Answer, Command};
use splinter_workloads::Random;

use self::etcd::Model;
use self::failovers::Failovers;
use self::faults::Faults;
use self::servers::{Layout, NAMES, Servers, TENANT};
use crate::Recorder;
use crate::history::{Operation, Request};
use crate::host::{Part, Stop};
use crate::models::{Kind, State};
use crate::plan::pick;
use crate::recorder::WAKING_NS_MAX;
use crate::violation::{Verdict, require, without_panic};
use crate::{EXTENSION, Plan, Rule, Violation};

/// The bytes by which each value is padded.
const PADDING: u32 = 100;

/// How many operations may follow each change of phase, fault and restart.
const OPERATIONS_PER_EVENT: usize = 20;

const TICK_NS: u64 = 15 * MICROSECOND;
const TICK_NS_MAX: u64 = 100 * MILLISECOND;
const QUIET_TICKS_MIN: u32 = 6;

/// Once there are no faults, whatever is awaited must come within this time and these ticks.
const WAIT_NS_MAX: u64 = 120 * SECOND;
const TICKS_MAX: usize = 1_000_000;

/// What came of a run.
#[derive(Debug)]
pub struct Run {
    /// The first broken promise, if there is one.
    pub verdict: Result<(), Violation>,
    /// What the clients asked and were told.
    pub history: Vec<Operation>,
    /// The phases of the moves and the faults, each with its time in nanoseconds.
    pub trace: Vec<(u64, String)>,
    /// How often each thing happened.
    pub counts: BTreeMap<String, u64>,
}

/// Runs what a seed chooses for three groups of one, to its end or to the first broken promise.
pub fn simulate(seed: u64) -> Run {
    run(seed, false)
}

/// The same for groups with standbys.
pub fn simulate_groups(seed: u64) -> Run {
    run(seed, true)
}

fn run(seed: u64, has_groups: bool) -> Run {
    LazyLock::force(&crate::extension::LIBRARY);
    let mut world = World::new(seed, has_groups);
    let verdict = without_panic(|| world.play());
    let history = world.recorder.map(|(recorder, _)| recorder.history).unwrap_or_default();
    Run { verdict, history, trace: world.trace, counts: world.counts }
}

#[derive(Clone, Copy)]
enum Actor {
    Server(usize, Part),
    Client(usize),
}

struct World {
    plan: Plan,
    random: Random,
    time: Arc<VirtualTime>,
    clock: Clock,
    etcd: Model,
    servers: Servers,
    /// With its own source of choices. There is none until the servers have been set up.
    recorder: Option<(Recorder, Random)>,
    /// Each with the chance that it steps in a busy tick.
    actors: Vec<(Actor, f64)>,
    faults: Faults,
    /// With groups, these choose the faults.
    failovers: Option<Failovers>,
    /// The number of records that no workload reads, which make pulling take a while.
    ballast: u32,
    quiet_ticks: u32,
    trace: Vec<(u64, String)>,
    counts: BTreeMap<String, u64>,
}

impl World {
    fn new(seed: u64, has_groups: bool) -> Self {
        let (mut plan, mut random) = (Plan::of(seed), Random::seed_from_u64(!seed));
        // Only a group loses nothing to one crash within a window.
        let layout = if has_groups { Layout::with_groups(&mut random) } else { Layout::SHARDS };
        (plan.sync_window_ms, plan.has_short_sessions) =
            (u64::from(has_groups) * plan.sync_window_ms * 20, false);
        let failovers = has_groups.then(|| Failovers::choose(&mut random));
        let time = Arc::new(VirtualTime::default());
        time.charge_per_yield(plan.yield_ns);
        let clock = Clock::showing(time.clone());
        let etcd = Model::new(clock.clone(), Random::from_rng(&mut random));
        let servers = Servers::new((&plan, layout), &time, &etcd, Random::from_rng(&mut random));
        let (faults, (recorder, actors, trace, counts)) =
            (Faults::choose(&mut random), Default::default());
        Self {
            plan,
            random,
            time,
            clock,
            etcd,
            servers,
            recorder,
            actors,
            faults,
            failovers,
            ballast: 0,
            quiet_ticks: 0,
            trace,
            counts,
        }
    }

    fn now_ns(&self) -> u64 {
        self.clock.now_ns()
    }

    fn recorder(&mut self) -> &mut Recorder {
        &mut self.recorder.as_mut().expect("it has been set up").0
    }

    /// Gives each client that has room another operation.
    fn feed(&mut self) {
        let (recorder, random) = self.recorder.as_mut().expect("it has been set up");
        (0..recorder.client_count()).for_each(|client| _ = recorder.feed(client, random));
    }

    fn count(&mut self, what: impl Into<String>, times: u64) {
        *self.counts.entry(what.into()).or_default() += times;
    }

    fn play(&mut self) -> Verdict {
        self.set_up()?;
        if self.failovers.is_some() { self.work_in_groups() } else { self.work() }?;
        self.heal()?;
        if !self.recorder().closing_requests().is_empty() {
            self.run_until("the move to end", |world| world.is_at_rest())?;
            let end_ns = self.now_ns() + WAKING_NS_MAX;
            self.run_until("time to pass", |world| world.now_ns() >= end_ns)?;
            self.ask_aside(Recorder::closing_requests)?;
        }
        self.run_until("every operation to end", |world| world.recorder().in_flight() == 0)?;
        self.run_until("the move to end", |world| world.is_at_rest())?;
        // No record may expire between the two audits.
        self.settle()?;
        let state = self.audit()?;
        let (has_forgotten, recorder) = (self.faults.has_forgotten, self.recorder());
        // A server whose etcd has lost an assignment may say that there is no such tenant.
        if has_forgotten { recorder.check_effects(&state) } else { recorder.check(&state) }?;
        for (place, what) in [
            (Place::Server, "calls that ended on the server"),
            (Place::Client, "calls that ran on a client"),
            (Place::PushedBack, "calls that were pushed back"),
        ] {
            let calls = self.recorder().calls_at(place);
            self.count(what, calls);
        }

        if self.failovers.is_some() {
            self.check_standby(&state)?;
        }
        if self.servers.are_forgetful() {
            return Ok(());
        }
        self.servers.numbers().for_each(|server| self.servers.stop(server, Stop::PowerLoss));
        self.heal()?;
        let later = self.audit()?;
        require!(Durable, later == state, "a last power loss turned {state:?} into {later:?}");
        self.visit_ballast(false)
    }

    /// Whether etcd and the servers agree on one owner, and nobody else has a copy.
    fn is_at_rest(&self) -> bool {
        let assignment = self.etcd.assignment(TENANT);
        let is_right = |server| {
            self.servers.stage(server)
                == (assignment["owner"] == self.servers.group(server)).then_some("held")
        };
        self.servers.numbers().all(is_right)
            && assignment["moving"].is_null()
            && (self.failovers.is_none()
                || (self.is_all_in_sync() && self.servers.owners().len() == 1))
    }

    fn add_actor(&mut self, actor: Actor) {
        self.actors.push((actor, pick(&mut self.random, &[0.25, 0.6, 0.9, 1.0])));
    }

    fn set_up(&mut self) -> Verdict {
        for server in self.servers.numbers() {
            self.servers.start(server)?;
            self.servers.parts(server).for_each(|part| self.add_actor(Actor::Server(server, part)));
            if self.failovers.is_some() {
                self.run_until("a server to join", |world| {
                    world.etcd.lists(world.servers.group(server))
                })?;
            }
        }
        if self.failovers.is_some() {
            self.settle()?;
            self.run_until("the groups to form", |world| world.is_all_in_sync())?;
        }
        self.settle()?;
        let link = self.servers.dial(NAMES[0]).expect("it is up");
        self.command(Operator::new(link, NO_TENANT, &Command::AddTenant { name: TENANT.into() }))?;
        let link = self.servers.dial(NAMES[self.servers.owners()[0]]).expect("it is up");
        self.command(Operator::installing(link, TENANT, EXTENSION))?;

        let clients: Vec<_> = (0..self.plan.clients.len()).map(|_| self.connect()).collect();
        (0..clients.len()).for_each(|client| self.add_actor(Actor::Client(client)));
        let kind = pick(&mut self.random, &Kind::ALL);
        let mut random = Random::seed_from_u64(self.random.next_u64());
        let mut recorder = Recorder::new(kind, PADDING, self.clock.clone(), &mut random);
        let clients = Vec::from_iter(clients.into_iter().map(|it| recorder.add_client(it, 0..=4)));
        self.recorder = Some((recorder, random));
        let are_open = |world: &mut Self| {
            clients.iter().all(|&it| world.recorder().polled(it).is_open() == Ok(true))
        };
        self.run_until("the sessions to open", are_open)?;
        self.ballast = pick(&mut self.random, &[0, 40, 400]);
        self.visit_ballast(true)?;
        self.ask_aside(Recorder::set_up_requests)?;
        self.settle()
    }

    fn any_server(&mut self) -> &'static str {
        pick(&mut self.random, &NAMES[self.servers.numbers()])
    }

    fn connect(&mut self) -> splinter_client::Polled {
        let (first, dial) = (self.any_server(), self.servers.dialer(None));
        let builder = splinter_client::Builder::default()
            .tenant(TENANT)
            .compute_threads(1)
            .timeout(Duration::from_secs(86_400));
        let builder = if self.random.random_bool(0.8) { builder.embed(EXTENSION) } else { builder };
        let (carrier, seed) = (Box::new(MemoryCarrier::default()), self.random.next_u64());
        let polled = builder.polled_roaming(
            move |address| dial(address.unwrap_or(first)),
            carrier,
            self.clock.clone(),
            seed,
        );
        polled.expect("the servers are up")
    }

    /// Writes the ballast, or else checks that it is all there.
    fn visit_ballast(&mut self, writes: bool) -> Verdict {
        let (mut polled, mut lost) = (self.connect(), 0);
        self.run_until("a session to open", |_| {
            polled.poll(Some(Duration::ZERO));
            polled.is_open() == Ok(true)
        })?;
        let value = |key: u64| [key as u8; 300];
        for key in 0..self.ballast.into() {
            let table = ["ballast", "z"][key as usize % 2];
            if writes {
                polled.put(key, table, key, value(key))
            } else {
                polled.get(key, table, key)
            }
        }
        self.run_until("the ballast", |_| {
            polled.poll(Some(Duration::ZERO));
            while let Some(it) = polled.next_completion() {
                lost += u32::from(if writes {
                    it.status().is_err()
                } else {
                    it.value() != Ok(Some(&value(it.tag)))
                });
            }
            polled.in_flight() == 0
        })?;
        require!(Durable, lost == 0, "{lost} records of the ballast are lost");
        Ok(())
    }

    fn command(&mut self, mut operator: Operator) -> Verdict<Answer> {
        let mut outcome = None;
        self.run_until("the answer to a command", |_| {
            outcome = operator.step();
            outcome.is_some()
        })?;
        outcome
            .expect("it has come")
            .map_err(|why| Rule::Live.broken(format!("with no fault in the way, {why}")))
    }

    /// Keeps the clients busy, and has an operator ask for one move after another.
    fn work(&mut self) -> Verdict {
        let (mut operator, mut due_ns) = (None::<(Operator, u64)>, 0);
        let views = 1 + self.random.random_range(2..=4);
        self.faults.are_on = true;
        self.run_until("the clients and the moves to get on", |world| {
            let (now_ns, operations) = (world.now_ns(), world.recorder().history.len());
            // Without a bound, clients that are served would keep time from passing a long fault.
            if operations < OPERATIONS_PER_EVENT * world.trace.len() {
                world.feed();
            }
            if operator
                .take_if(|(it, until_ns)| it.step().is_some() || *until_ns < now_ns)
                .is_some()
            {
                due_ns = now_ns
                    + pick(&mut world.random, &[MILLISECOND, 3 * MILLISECOND, 50 * MILLISECOND]);
            }
            if operator.is_none() && due_ns <= now_ns {
                let [asked, target] = [(); 2].map(|()| world.any_server());
                let command = Command::MoveTenant { name: TENANT.into(), server: target.into() };
                let link = world.servers.dial(asked).ok();
                operator = link
                    .map(|link| (Operator::new(link, NO_TENANT, &command), now_ns + 3 * SECOND));
            }
            world.etcd.assignment(TENANT)["view"].as_u64() >= Some(views)
        })
    }

    fn audit(&mut self) -> Verdict<State> {
        self.ask_aside(Recorder::audit_requests)
    }

    /// Makes requests that must succeed, and that stay out of the history.
    fn ask_aside(&mut self, requests: fn(&Recorder) -> Vec<Request>) -> Verdict<State> {
        let (recorder, random) = self.recorder.as_mut().expect("it has been set up");
        let first = recorder.submit_aside(0, requests(recorder), random);
        self.run_until("answers with no fault in the way", |world| {
            world.recorder().in_flight() == 0
        })?;
        self.recorder().take_aside(first)
    }

    fn signs_of_life(&self) -> [u64; 4] {
        let ended = self.recorder.as_ref().map_or(0, |(it, _)| it.history.len() - it.in_flight());
        [self.now_ns(), self.servers.activity(), self.etcd.activity(), ended as u64]
    }

    fn tick(&mut self) -> Verdict {
        let before = self.signs_of_life();
        self.etcd.step();
        self.actors.shuffle(&mut self.random);
        for place in 0..self.actors.len() {
            match self.actors[place] {
                (_, pace) if self.quiet_ticks < 2 && !self.random.random_bool(pace) => {}
                (Actor::Server(server, part), _) => self.servers.step(server, part),
                (Actor::Client(client), _) => {
                    drop(self.recorder().poll(client, Some(Duration::ZERO)))
                }
            }
        }
        let owners = self.servers.owners();
        require!(OneOwner, owners.len() <= 1, "the servers {owners:?} would all serve the tenant");
        let has_struck = if self.failovers.is_some() {
            self.schedule_failovers()
        } else {
            self.schedule_faults()
        }?;
        self.quiet_ticks =
            if has_struck || self.signs_of_life() != before { 0 } else { self.quiet_ticks + 1 };
        let tick_ns = self.quiet_ticks.checked_sub(QUIET_TICKS_MIN).map_or(TICK_NS, |doublings| {
            let wake_ns =
                self.servers.wake_ns().min(self.etcd.wake_ns()).min(self.faults.wake_ns());
            let wake_ns = self
                .failovers
                .iter()
                .filter(|_| self.faults.are_on)
                .fold(wake_ns, |ns, it| ns.min(it.wake_ns()));
            (TICK_NS << doublings.min(20))
                .min(TICK_NS_MAX)
                .min(wake_ns.saturating_sub(self.now_ns()))
        });
        self.time.advance(tick_ns);
        self.servers.set_clocks();
        Ok(())
    }

    /// Ticks until `is_done`. Its time limit counts from the last fault.
    fn run_until(&mut self, awaited: &str, mut is_done: impl FnMut(&mut Self) -> bool) -> Verdict {
        let began_ns = self.now_ns();
        for _ in 0..TICKS_MAX {
            if is_done(self) {
                return Ok(());
            }
            if self.now_ns() > began_ns.max(self.faults.last_ns) + WAIT_NS_MAX {
                break;
            }
            self.tick()?;
        }
        let pending: String = self.recorder.iter().map(|(it, _)| it.list_pending()).collect();
        Err(Rule::Live.broken(format!(
            "waited in vain for {awaited}, with the assignment {}{pending}",
            self.etcd.assignment(TENANT)
        )))
    }

    fn settle(&mut self) -> Verdict {
        // A group is never quiet.
        let end_ns =
            self.failovers.as_ref().map_or(u64::MAX, |_| self.now_ns() + 300 * MILLISECOND);
        self.run_until("quiet", |it| {
            it.quiet_ticks > 4 * QUIET_TICKS_MIN || it.now_ns() >= end_ns
        })?;
        self.quiet_ticks = 0;
        Ok(())
    }
}
