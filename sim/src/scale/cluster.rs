//! A server and its clients, and the loop that steps whichever core is furthest behind.

use std::ops::Range;

use rand::rngs::SmallRng;
use rand::{Rng, RngExt, SeedableRng};
use splinter_server::machine::Machine;

use super::fabric::Fabric;
use super::generator::{EXTENSION, Generator};
use super::meter::Meter;
use super::{Costs, Error, Outcome, Point};
use crate::installer::Installer;
use crate::network::NEVER;
use crate::{MICROSECOND, MILLISECOND};

/// Each part of the set-up takes a few round trips, or a few for each read.
const SET_UP_TICKS_MAX: usize = 10_000;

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
    let (mut window, before_ns) = (Meter::window(point, warm_ns), cluster.fabric.busy_ns());
    cluster.drive(&mut window)?;
    let after_ns = cluster.fabric.busy_ns();
    let busy_ns = [0..point.workers, cluster.client_cores()].map(|cores| {
        let count = cores.len() as f64;
        cores.map(|core| after_ns[core] - before_ns[core]).sum::<u64>() as f64 / count
    });
    let starts_ns = cluster.generators.iter().flat_map(Generator::starts_ns);
    Ok(window.outcome(busy_ns, cluster.measured_costs(), starts_ns.fold(NEVER, u64::min)))
}

/// The cores are the workers, then the slow lanes and the door, and then the clients.
struct Cluster {
    point: Point,
    fabric: Fabric,
    generators: Vec<Generator>,
    machine: Machine,
    random: SmallRng,
}

impl Cluster {
    fn new(point: Point, costs: Costs) -> Result<Self, Error> {
        let (fabric, mut random) = (Fabric::new(costs), SmallRng::seed_from_u64(point.seed));
        costs.impose(&point, &fabric.time);
        let (clock, seed) = (fabric.clock.clone(), random.next_u64());
        let machine = Machine::with_carriers(&point.config()?, clock, seed, || fabric.add_core());
        Ok(Self { point, fabric, generators: Vec::new(), machine, random })
    }

    fn client_cores(&self) -> Range<usize> {
        let first = self.machine.worker_count();
        first..first + self.point.clients
    }

    fn set_up(&mut self) -> Result<(), Error> {
        for number in 0..self.point.clients {
            let ([near, far], random) =
                (self.fabric.connect(), SmallRng::from_rng(&mut self.random));
            self.machine.accept(far);
            let generator = Generator::new((self.point, number), self.fabric.clone(), near, random);
            self.generators.push(generator?);
        }
        self.settle(|| true)?;
        // This connection comes last, so that the clients' are spread evenly over the workers.
        let [near, far] = self.fabric.connect();
        self.machine.accept(far);
        let (mut installer, mut is_installed) = (Installer::new(near, EXTENSION), false);
        self.generators[0].submit_records();
        self.settle(|| {
            is_installed |= installer.step();
            is_installed
        })?;
        self.generators.iter_mut().for_each(Generator::submit_first_call);
        self.settle(|| true)
    }

    /// Steps everything until `is_done` and the clients have their answers. The cores take each
    /// tick side by side, and the next begins when the last of them is through.
    fn settle(&mut self, mut is_done: impl FnMut() -> bool) -> Result<(), Error> {
        let Fabric { time, clock, costs, .. } = &self.fabric;
        for _ in 0..SET_UP_TICKS_MAX {
            let mut is_settled = is_done();
            self.machine.step_all_but_disk();
            let (began_ns, mut ended_ns) = (clock.now_ns(), 0);
            for generator in &mut self.generators {
                time.set(began_ns);
                is_settled &= generator.settle()?;
                ended_ns = clock.now_ns().max(ended_ns);
            }
            time.set(ended_ns + costs.delay_ns);
            if is_settled {
                return Ok(());
            }
        }
        Err(Error::Failed("the set-up did not end".into()))
    }

    /// Gives each core its own clock, and returns when the clients begin. The server's other
    /// threads have nothing to do from now on.
    fn start(&mut self) -> u64 {
        let (now_ns, clients) = (self.fabric.clock.now_ns(), self.client_cores());
        (0..self.point.workers).for_each(|core| self.fabric.start(core, now_ns));
        (self.point.workers..clients.start).for_each(|core| self.fabric.start(core, NEVER));
        for core in clients {
            self.fabric.start(core, now_ns + LULL_NS + self.random.random_range(0..STAGGER_NS));
        }
        now_ns + LULL_NS
    }

    /// Steps the cores until the meter has had enough, and returns when that was.
    fn drive(&mut self, meter: &mut Meter) -> Result<u64, Error> {
        let first_client = self.client_cores().start;
        loop {
            let stuck = || Error::Failed("every core waits for another".into());
            let (core, now_ns) =
                (self.fabric.begin_step().ok_or_else(stuck)?, self.fabric.clock.now_ns());
            if meter.extend(now_ns) {
                return Ok(now_ns);
            }
            if let Some(client) = core.checked_sub(first_client) {
                self.generators[client].step(meter)?;
                self.fabric.end_step(core);
            } else {
                self.machine.step_worker(core);
                self.fabric.end_step(core);
                let addressees = (0..self.point.workers).filter(|it| self.machine.has_mail(*it));
                addressees.for_each(|worker| self.fabric.wake(worker));
            }
        }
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
