//! A server and its clients, and the loop that steps whichever core is furthest behind.

use std::ops::Range;

use rand::{Rng, RngExt, SeedableRng};
use splinter_server::machine::Machine;
use splinter_virtual::NEVER;
use splinter_virtual::Operator;
use splinter_virtual::{MICROSECOND, MILLISECOND};
use splinter_workloads::Random;

use crate::client::{Client, EXTENSION};
use crate::cores::Cores;
use crate::meter::Meter;
use crate::{Costs, Error, Outcome, Point};

/// Installing takes a few round trips.
const INSTALL_TICKS_MAX: usize = 100;

/// The clients start within this time, so that they are not in step with each other.
const STAGGER_NS: u64 = 100 * MICROSECOND;

/// The workers have found themselves idle by then, as those of a real server have before a run.
const LULL_NS: u64 = MILLISECOND;

/// Simulates a point, and checks every answer. The same point and costs give the same outcome.
pub fn run(point: &Point, costs: &Costs) -> Result<Outcome, Error> {
    point.check()?;
    costs.check()?;
    let mut cluster = Cluster::new(*point, *costs)?;
    cluster.set_up()?;
    let started_ns = cluster.start();
    let warm_ns = cluster.drive(&mut Meter::warm_up(point, started_ns))?;
    let (mut window, before_ns) = (Meter::window(point, warm_ns), cluster.cores.busy_ns());
    cluster.drive(&mut window)?;
    let after_ns = cluster.cores.busy_ns();
    let busy_ns = [0..point.workers, cluster.client_cores()].map(|cores| {
        let count = cores.len() as f64;
        cores.map(|core| after_ns[core] - before_ns[core]).sum::<u64>() as f64 / count
    });
    let starts_ns = cluster.clients.iter().flat_map(Client::starts_ns);
    Ok(window.outcome(busy_ns, cluster.measured_costs(), starts_ns.fold(NEVER, u64::min)))
}

/// The cores are the workers, then the slow lanes and the greeter, and then the clients.
struct Cluster {
    point: Point,
    cores: Cores,
    clients: Vec<Client>,
    machine: Machine,
    random: Random,
}

impl Cluster {
    fn new(point: Point, costs: Costs) -> Result<Self, Error> {
        let (cores, mut random) = (Cores::new(costs), Random::seed_from_u64(point.seed));
        costs.impose(&point, &cores.time);
        let (clock, seed) = (cores.clock.clone(), random.next_u64());
        let machine = Machine::with_carriers(&point.config()?, clock, seed, || cores.add_core());
        Ok(Self { point, cores, clients: Vec::new(), machine, random })
    }

    fn client_cores(&self) -> Range<usize> {
        let first = self.machine.worker_count();
        first..first + self.point.clients
    }

    /// Connects the clients one after another, and has the first write the records. As in `splinter
    /// bench`, they make no call before the load begins, and so have seen no idle server answer one.
    fn set_up(&mut self) -> Result<(), Error> {
        self.install()?;
        let now_ns = self.cores.clock.now_ns();
        (0..self.machine.worker_count()).for_each(|core| self.cores.start(core, now_ns));
        for (number, core) in self.client_cores().enumerate() {
            let ([near, far], random) = (self.cores.connect(), Random::from_rng(&mut self.random));
            self.machine.accept(far);
            self.wake_for_mail();
            let client = Client::new((self.point, number), self.cores.clone(), near, random);
            self.clients.push(client?);
            self.settle(core)?;
        }
        self.clients[0].submit_records();
        self.settle(self.client_cores().start)
    }

    /// Installs the extension, while the server's cores still share one clock.
    fn install(&mut self) -> Result<(), Error> {
        let [near, far] = self.cores.connect();
        self.machine.accept(far);
        let mut installer = Operator::installing(near, "", EXTENSION);
        for _ in 0..INSTALL_TICKS_MAX {
            self.machine.step_all_but_disk();
            self.cores.time.advance(self.cores.costs.delay_ns);
            if let Some(outcome) = installer.step() {
                return outcome.map(drop).map_err(Error::Failed);
            }
        }
        Err(Error::Failed("the extension was not installed".into()))
    }

    /// Runs the server and one client, until that has its session and its answers.
    fn settle(&mut self, core: usize) -> Result<(), Error> {
        self.cores.start(core, self.cores.clock.now_ns());
        let mut is_settled = false;
        while !is_settled {
            if let Some(client) = self.step_server_or_pick_client()? {
                is_settled = self.clients[client].settle()?;
                self.cores.end_step(core);
            }
        }
        self.cores.start(core, NEVER);
        Ok(())
    }

    /// Has the clients begin their load after a lull, and returns when that ends.
    fn start(&mut self) -> u64 {
        let start_ns = self.cores.clock.now_ns() + LULL_NS;
        for core in self.client_cores() {
            self.cores.start(core, start_ns + self.random.random_range(0..STAGGER_NS));
        }
        start_ns
    }

    /// Steps the cores until the meter has had enough, and returns when that was.
    fn drive(&mut self, meter: &mut Meter) -> Result<u64, Error> {
        loop {
            let Some(client) = self.step_server_or_pick_client()? else { continue };
            let now_ns = self.cores.clock.now_ns();
            if meter.extend(now_ns) {
                return Ok(now_ns);
            }
            self.clients[client].step(meter)?;
            self.cores.end_step(self.client_cores().start + client);
        }
    }

    /// Turns to the core that is due first. If it is a client's, the caller must step that.
    fn step_server_or_pick_client(&mut self) -> Result<Option<usize>, Error> {
        let stuck = || Error::Failed("every core waits for another".into());
        let core = self.cores.begin_step().ok_or_else(stuck)?;
        let client = core.checked_sub(self.machine.worker_count());
        if client.is_none() {
            self.machine.step_worker(core);
            self.cores.end_step(core);
            // It hands out code, and is charged nothing.
            self.machine.step_control();
            self.wake_for_mail();
        }
        Ok(client)
    }

    fn wake_for_mail(&self) {
        let addressees = (0..self.machine.worker_count()).filter(|it| self.machine.has_mail(*it));
        addressees.for_each(|core| self.cores.wake(core));
    }

    /// The mean D and I of the workers that have measured them.
    fn measured_costs(&self) -> [Option<u64>; 2] {
        [0, 1].map(|which| {
            let of_worker = |worker| self.machine.measured_costs(worker)[which];
            let costs_ns: Vec<_> = (0..self.point.workers).filter_map(of_worker).collect();
            costs_ns.iter().sum::<u64>().checked_div(costs_ns.len() as u64)
        })
    }
}
