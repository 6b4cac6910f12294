//! The faults of a cluster's run: whom they strike, when, and for how long.

use rand::RngExt;
use rand::seq::{IndexedRandom, IteratorRandom};
use splinter_virtual::NEVER;
use splinter_virtual::{MICROSECOND, MILLISECOND, SECOND};
use splinter_workloads::Random;

use super::World;
use super::servers::NAMES;
use crate::host::Stop;
use crate::plan::pick;
use crate::violation::Verdict;

/// After this many the moves must get through.
const STRIKES_MAX: usize = 14;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Fault {
    Stop(Stop),
    Pause,
    /// One of its threads stands still.
    Stall,
    CutOff,
    /// One connection to it breaks.
    Reset,
    /// It alone is cut off from etcd.
    NoEtcd,
    EtcdDown,
    EtcdLost,
}

const ALL: [Fault; 10] = [
    Fault::Stop(Stop::Kill),
    Fault::Stop(Stop::PowerLoss),
    Fault::Stop(Stop::Clean),
    Fault::Pause,
    Fault::Stall,
    Fault::CutOff,
    Fault::Reset,
    Fault::NoEtcd,
    Fault::EtcdDown,
    Fault::EtcdLost,
];

type Stages = [Option<&'static str>; 3];

pub(super) struct Faults {
    kinds: Vec<Fault>,
    /// The chance that a new phase brings one on.
    chance: f64,
    pub(super) are_on: bool,
    pub(super) has_forgotten: bool,
    /// When the last one ends.
    pub(super) last_ns: u64,
    stages: Stages,
    strikes: usize,
    strikes_ns: Vec<u64>,
    pub(super) starts_ns: [u64; NAMES.len()],
}

impl Faults {
    pub(super) fn choose(random: &mut Random) -> Self {
        let is_chosen =
            |fault: &Fault| random.random_bool(if *fault == Fault::EtcdLost { 0.15 } else { 0.5 });
        let kinds = ALL.into_iter().filter(is_chosen).collect();
        let (are_on, has_forgotten, last_ns, stages, strikes, strikes_ns) = Default::default();
        let chance = pick(random, &[0.15, 0.4, 0.8]);
        Self {
            kinds,
            chance,
            are_on,
            has_forgotten,
            last_ns,
            stages,
            strikes,
            strikes_ns,
            starts_ns: [NEVER; _],
        }
    }

    pub(super) fn wake_ns(&self) -> u64 {
        self.strikes_ns.iter().chain(&self.starts_ns).copied().min().unwrap_or(NEVER)
    }
}

/// The phase of the move under way, with its source and its target.
fn phase(stages: &Stages) -> Option<(&'static str, [usize; 2])> {
    let at = |stage| stages.iter().position(|it| *it == Some(stage));
    let phases = [
        ("prepared", "held", "expected"),
        ("sealed", "sealed", "expected"),
        ("pulling", "sealed", "arriving"),
        ("pulled", "sealed", "held"),
    ];
    phases.into_iter().find_map(|(phase, source, target)| Some((phase, [at(source)?, at(target)?])))
}

impl World {
    /// Plans faults, strikes, and starts servers again. Tells whether anything happened.
    pub(super) fn schedule_faults(&mut self) -> Verdict<bool> {
        let (now_ns, stages) = (self.now_ns(), [0, 1, 2].map(|server| self.servers.stage(server)));
        let mut is_eventful = std::mem::replace(&mut self.faults.stages, stages) != stages;
        if is_eventful {
            self.trace.push((now_ns, format!("{stages:?}")));
            self.count("moves", phase(&stages).is_some_and(|(phase, _)| phase == "pulled").into());
            self.plan_strike(self.faults.chance);
        }
        while self.faults.strikes_ns.extract_if(.., |due_ns| *due_ns <= now_ns).next().is_some() {
            self.strike();
            is_eventful = true;
        }
        if self.start_servers()? {
            self.plan_strike(0.2);
            is_eventful = true;
        }
        Ok(is_eventful)
    }

    /// Starts those whose time has come, and tells whether there were any.
    pub(super) fn start_servers(&mut self) -> Verdict<bool> {
        let (now_ns, before) = (self.now_ns(), self.trace.len());
        for server in self.servers.numbers() {
            if self.faults.starts_ns[server] <= now_ns {
                self.trace.push((now_ns, format!("{} starts", NAMES[server])));
                self.faults.starts_ns[server] = NEVER;
                self.servers.start(server)?;
            }
        }
        Ok(self.trace.len() > before)
    }

    /// Breaks a connection on each way to a server. Each end notices at once, or else then.
    pub(super) fn reset(&mut self, server: usize, end_ns: u64) {
        let notice_ns = [(); 2].map(|()| pick(&mut self.random, &[0, end_ns]));
        self.servers.all[server].networks.iter().for_each(|network| _ = network.sever(notice_ns));
    }

    fn plan_strike(&mut self, chance: f64) {
        if self.faults.are_on
            && self.faults.strikes < STRIKES_MAX
            && self.random.random_bool(chance)
        {
            let most_ns = pick(&mut self.random, &[1, 100 * MICROSECOND, MILLISECOND]);
            let due_ns = self.now_ns() + self.random.random_range(0..most_ns);
            self.faults.strikes += 1;
            self.faults.strikes_ns.push(due_ns);
        }
    }

    fn strike(&mut self) {
        let Some(&fault) = self.faults.kinds.choose(&mut self.random) else { return };
        let most_ns =
            pick(&mut self.random, &[MILLISECOND, 5 * MILLISECOND, 200 * MILLISECOND, 15 * SECOND]);
        let (end_ns, side) =
            (self.now_ns() + self.random.random_range(0..most_ns), self.random.random_range(0..2));
        let moving = phase(&self.faults.stages);
        let server = moving.map_or_else(
            || self.random.random_range(self.servers.numbers()),
            |(_, parties)| parties[side],
        );
        let whom = if matches!(fault, Fault::EtcdDown | Fault::EtcdLost) {
            ""
        } else {
            [" of the source", " of the target"][side]
        };
        self.count(
            moving.map_or("faults between moves".into(), |(phase, _)| {
                format!("{phase}: {fault:?}{whom}")
            }),
            1,
        );
        self.trace.push((
            self.now_ns(),
            format!("{fault:?} at {}, until {} us", NAMES[server], end_ns / 1000),
        ));
        self.faults.last_ns = self.faults.last_ns.max(end_ns);
        self.plan_strike(0.25);
        match fault {
            Fault::Stop(how) => {
                self.servers.stop(server, how);
                self.faults.starts_ns[server] = end_ns;
            }
            Fault::Pause => self.servers.all[server].stall = (end_ns, None),
            Fault::Stall => {
                self.servers.all[server].stall =
                    (end_ns, self.servers.parts(server).choose(&mut self.random))
            }
            Fault::CutOff => self.servers.cut_off(server, end_ns),
            Fault::Reset => self.reset(server, end_ns),
            Fault::NoEtcd => self.etcd.cut(server, end_ns),
            Fault::EtcdDown | Fault::EtcdLost => {
                self.servers.numbers().for_each(|server| self.etcd.cut(server, end_ns))
            }
        }
        if fault == Fault::EtcdLost {
            self.etcd.forget();
            self.faults.has_forgotten = true;
        }
    }

    /// Ends every fault, and leaves the servers running.
    pub(super) fn heal(&mut self) -> Verdict {
        self.trace.push((self.now_ns(), "the faults stop".into()));
        (self.faults.are_on, self.faults.strikes_ns, self.faults.starts_ns) =
            (false, Vec::new(), [NEVER; _]);
        self.etcd.heal();
        self.servers.heal()
    }
}
