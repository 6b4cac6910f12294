//! The servers' machines, their disks, and the networks between them and to their clients.

use std::io;
use std::sync::Arc;

use rand::{Rng, SeedableRng};
use splinter_log::memory::MemoryDisk;
use splinter_net::Link;
use splinter_server::Config;
use splinter_server::machine::{ClusterLinks, Machine};
use splinter_txn::Clock;
use splinter_virtual::{NEVER, Presence, Streams};
use splinter_workloads::Random;

use super::etcd::Model;
use crate::host::{Part, Stop};
use crate::plan::pick;
use crate::violation::Verdict;
use crate::{Plan, Rule};
use rand::RngExt;
use splinter_txn::VirtualTime;
use splinter_virtual::SECOND;
use std::ops::Range;

/// The tenant that moves.
pub(super) const TENANT: &str = "acme";

/// Each is its server's address too.
pub(super) const NAMES: [&str; 4] = ["a", "b", "c", "d"];

const HOUR_NS: u64 = 3600 * SECOND;

/// Which servers there are.
#[derive(Clone, Copy, Debug)]
pub(super) struct Layout {
    /// The group of each, which is named after its first.
    pub(super) groups: &'static [&'static str],
    pub(super) is_in_memory: bool,
    pub(super) has_skew: bool,
}

impl Layout {
    pub(super) const SHARDS: Self =
        Self { groups: &["a", "b", "c"], is_in_memory: false, has_skew: false };

    pub(super) fn with_groups(random: &mut Random) -> Self {
        let choices: [&[_]; 4] =
            [&["a", "a", "a"], &["a", "a", "a", "d"], &["a", "a", "c", "c"], &["a", "a"]];
        let (groups, is_in_memory) = (pick(random, &choices), random.random_bool(0.1));
        Self { groups, is_in_memory, has_skew: random.random_bool(0.5) }
    }
}

pub(super) struct Server {
    machine: Option<Machine>,
    pub(super) disk: MemoryDisk,
    /// The ways to it from each server, and last from clients.
    pub(super) networks: [Streams; 5],
    /// Its clock, which is ahead by so much and gains so many parts in a thousand.
    time: (Arc<VirtualTime>, u64, i64),
    /// Some of its parts, or with none named all, stand still until then.
    pub(super) stall: (u64, Option<Part>),
    /// What it had of the tenant when it last ran.
    stage: Option<&'static str>,
}

pub(super) struct Servers {
    pub(super) all: Vec<Server>,
    layout: Layout,
    has_window: bool,
    /// The true time.
    time: Arc<VirtualTime>,
    config: Config,
    clock: Clock,
    etcd: Model,
    random: Random,
}

impl Servers {
    pub(super) fn new(
        (plan, layout): (&Plan, Layout),
        time: &Arc<VirtualTime>,
        etcd: &Model,
        mut random: Random,
    ) -> Self {
        let clock = Clock::showing(time.clone());
        let server = |(name, group)| {
            let network =
                |()| Streams::new(plan.network, Random::from_rng(&mut random), clock.clone());
            let (disk, networks) = (MemoryDisk::default(), [(); _].map(network));
            let own = Arc::new(VirtualTime::default());
            own.charge_per_yield(plan.yield_ns);
            // A group takes its time from its first server.
            let time = match (layout.has_skew, name == group) {
                (false, _) => (time.clone(), 0, 0),
                (true, true) => (own, HOUR_NS, random.random_range(-20..=20)),
                (true, false) => {
                    (own, pick(&mut random, &[0, 2 * HOUR_NS]), random.random_range(-20..=20))
                }
            };
            Server { machine: None, disk, networks, time, stall: (0, None), stage: None }
        };
        let all = NAMES.iter().zip(layout.groups).map(server).collect();
        let mut plan = plan.clone();
        plan.spill_bytes *= u64::from(!layout.is_in_memory);
        let (config, has_window) = (plan.config(), plan.sync_window_ms > 0);
        Self {
            all,
            layout,
            has_window,
            time: time.clone(),
            config,
            clock,
            etcd: etcd.clone(),
            random,
        }
    }

    pub(super) fn numbers(&self) -> Range<usize> {
        0..self.all.len()
    }

    pub(super) fn group(&self, server: usize) -> &'static str {
        self.layout.groups[server]
    }

    pub(super) fn groups(&self) -> impl Iterator<Item = &'static str> {
        self.numbers().map(|server| NAMES[server]).filter(|name| self.layout.groups.contains(name))
    }

    /// The servers of this one's group.
    pub(super) fn peers(&self, server: usize) -> impl Iterator<Item = usize> {
        self.numbers().filter(move |other| self.group(*other) == self.group(server))
    }

    /// Whether a server that stops may lose what it has acknowledged.
    pub(super) fn are_forgetful(&self) -> bool {
        self.layout.is_in_memory || self.has_window
    }

    /// Whether it runs, and has made up for whatever it may have lost.
    pub(super) fn is_proven(&self, server: usize) -> bool {
        let is_alone = self.peers(server).count() == 1;
        self.all[server].machine.as_ref().is_some_and(|machine| is_alone || machine.is_proven())
    }

    pub(super) fn marks(&self, server: usize) -> Option<[u64; 3]> {
        self.all[server].machine.as_ref()?.marks()
    }

    /// Has each server's clock show what it does at the true time.
    pub(super) fn set_clocks(&self) {
        let now_ns = self.clock.now_ns();
        for (own, ahead_ns, gain) in
            self.all.iter().filter(|_| self.layout.has_skew).map(|it| &it.time)
        {
            own.set((ahead_ns + now_ns).saturating_add_signed(now_ns as i64 * gain / 1000));
        }
    }

    /// How far the time of day on a server is from that of the groups' first servers.
    pub(super) fn error_ns(&self, server: usize) -> u64 {
        let right_us = self.clock.unix_us() + u64::from(self.layout.has_skew) * HOUR_NS / 1000;
        self.all[server].machine.as_ref().map_or(0, |it| it.unix_us().abs_diff(right_us) * 1000)
    }

    /// How a server, or else a client, reaches the servers.
    pub(super) fn dialer(
        &self,
        from: Option<usize>,
    ) -> impl Fn(&str) -> io::Result<Box<dyn Link>> + Send + use<> {
        let network = |server: &Server| server.networks[from.unwrap_or(NAMES.len())].clone();
        let networks = Vec::from_iter(self.all.iter().map(network));
        move |address| {
            networks[NAMES.iter().position(|name| *name == address).expect("it is a server's")]
                .dial()
        }
    }

    pub(super) fn dial(&self, address: &str) -> io::Result<Box<dyn Link>> {
        self.dialer(None)(address)
    }

    pub(super) fn is_up(&self, server: usize) -> bool {
        self.all[server].machine.is_some()
    }

    pub(super) fn parts(&self, server: usize) -> impl Iterator<Item = Part> + use<> {
        let workers = (0..self.all[server].machine.as_ref().map_or(0, Machine::worker_count))
            .map(Part::Worker);
        workers
            .chain([Part::Listener, Part::Control, Part::Log, Part::Snapshotter, Part::Agent])
            .chain(Part::for_spilling(self.all[server].machine.as_ref()))
    }

    pub(super) fn start(&mut self, number: usize) -> Verdict {
        if self.is_up(number) {
            return Ok(());
        }
        let (name, dial) = (NAMES[number], Box::new(self.dialer(Some(number))));
        let cluster_links = ClusterLinks {
            name: name.into(),
            group: (self.layout.groups != Layout::SHARDS.groups
                && (name != self.group(number) || self.layout.is_in_memory))
                .then(|| self.group(number).into()),
            address: name.into(),
            etcd: self.etcd.connect(number),
            dial,
        };
        self.set_clocks();
        let server = &mut self.all[number];
        let sources = (Clock::showing(server.time.0.clone()), self.random.next_u64());
        let disk = (!self.layout.is_in_memory).then(|| Arc::new(server.disk.clone()) as _);
        let machine = Machine::join(&self.config, sources, disk, cluster_links);
        server.machine =
            Some(machine.map_err(|error| {
                Rule::Recovers.broken(format!("{name} did not start: {error}"))
            })?);
        server.networks.iter().for_each(|network| network.set_presence(Presence::Listening));
        Ok(())
    }

    pub(super) fn stop(&mut self, number: usize, how: Stop) {
        self.all[number].stage = self.stage(number);
        let server = &mut self.all[number];
        server.machine.take_if(|_| how == Stop::Clean).into_iter().for_each(Machine::close);
        let presence = if how == Stop::PowerLoss { Presence::Silent } else { Presence::Refusing };
        server.networks.iter().for_each(|network| network.set_presence(presence));
        // A dead process cleans nothing up.
        server.disk.halt_after(Some(0));
        server.machine = None;
        server.disk.halt_after(None);
        if how == Stop::PowerLoss {
            server.disk.lose_power(&mut self.random);
        }
    }

    pub(super) fn step(&mut self, server: usize, part: Part) {
        let Server { machine: Some(machine), networks, stall, time: (own, ..), .. } =
            &mut self.all[server]
        else {
            return;
        };
        if self.clock.now_ns() >= stall.0 || stall.1.is_some_and(|stalled| stalled != part) {
            let clock = Clock::showing(own.clone());
            let began_ns = clock.now_ns();
            part.step(machine, networks);
            if self.layout.has_skew && clock.now_ns() > began_ns {
                // The time that a function has computed for passes everywhere, and no clock goes back.
                self.time.advance((clock.now_ns() - began_ns) * 21 / 20 + 1);
                self.set_clocks();
            }
        }
    }

    pub(super) fn stage(&self, server: usize) -> Option<&'static str> {
        let Server { machine, stage, .. } = &self.all[server];
        machine.as_ref().map_or(*stage, |machine| machine.stage_of(TENANT))
    }

    /// The servers that would serve the tenant, paused and cut-off ones too.
    pub(super) fn owners(&self) -> Vec<usize> {
        self.numbers().filter(|server| self.serves(*server)).collect()
    }

    pub(super) fn serves(&self, server: usize) -> bool {
        self.all[server].machine.as_ref().is_some_and(|machine| machine.serves(TENANT))
    }

    fn networks(&self) -> impl Iterator<Item = &Streams> {
        self.all.iter().flat_map(|server| &server.networks)
    }

    /// Cuts a server off from all but its clients.
    pub(super) fn isolate(&self, server: usize, until_ns: u64) {
        let outwards = self.all.iter().map(|other| &other.networks[server]);
        let inwards = &self.all[server].networks[..NAMES.len()];
        outwards.chain(inwards).for_each(|network| network.partition(until_ns));
        self.etcd.cut(server, until_ns);
    }

    pub(super) fn cut_off(&self, server: usize, until_ns: u64) {
        self.isolate(server, until_ns);
        self.all[server].networks[NAMES.len()].partition(until_ns);
    }

    pub(super) fn heal(&mut self) -> Verdict {
        self.networks().for_each(Streams::heal);
        self.all.iter_mut().for_each(|server| server.stall.0 = 0);
        self.numbers().try_for_each(|server| self.start(server))
    }

    pub(super) fn activity(&self) -> u64 {
        self.networks()
            .map(|network| network.traffic().moves)
            .chain(self.all.iter().map(|server| server.disk.syncs()))
            .sum()
    }

    pub(super) fn wake_ns(&self) -> u64 {
        let stalls =
            self.all.iter().map(|server| server.stall.0).filter(|it| *it > self.clock.now_ns());
        self.networks().map(Streams::wake_ns).chain(stalls).min().unwrap_or(NEVER)
    }
}
