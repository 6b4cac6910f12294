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
use crate::violation::Verdict;
use crate::{Plan, Rule};

/// The tenant that moves.
pub(super) const TENANT: &str = "acme";

/// Each is its server's address too.
pub(super) const NAMES: [&str; 3] = ["a", "b", "c"];

pub(super) struct Server {
    machine: Option<Machine>,
    pub(super) disk: MemoryDisk,
    /// The ways to it from each server, and last from clients.
    pub(super) networks: [Streams; 4],
    /// Some of its parts, or with none named all, stand still until then.
    pub(super) stall: (u64, Option<Part>),
    /// What it had of the tenant when it last ran.
    stage: Option<&'static str>,
}

pub(super) struct Servers {
    pub(super) all: [Server; 3],
    config: Config,
    clock: Clock,
    etcd: Model,
    random: Random,
}

impl Servers {
    pub(super) fn new(plan: &Plan, clock: &Clock, etcd: &Model, mut random: Random) -> Self {
        let mut network =
            |()| Streams::new(plan.network, Random::from_rng(&mut random), clock.clone());
        let all = NAMES.map(|_| {
            let (disk, networks) = (MemoryDisk::default(), [(); 4].map(&mut network));
            Server { machine: None, disk, networks, stall: (0, None), stage: None }
        });
        Self { all, config: plan.config(), clock: clock.clone(), etcd: etcd.clone(), random }
    }

    /// How a server, or else a client, reaches the servers.
    pub(super) fn dialer(
        &self,
        from: Option<usize>,
    ) -> impl Fn(&str) -> io::Result<Box<dyn Link>> + Send + use<> {
        let networks =
            self.all.each_ref().map(|server| server.networks[from.unwrap_or(NAMES.len())].clone());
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
        workers.chain([Part::Listener, Part::Control, Part::Log, Part::Snapshotter, Part::Agent])
    }

    pub(super) fn start(&mut self, number: usize) -> Verdict {
        if self.is_up(number) {
            return Ok(());
        }
        let (name, dial) = (NAMES[number], Box::new(self.dialer(Some(number))));
        let cluster_links = ClusterLinks {
            name: name.into(),
            address: name.into(),
            etcd: self.etcd.connect(number),
            dial,
        };
        let (server, sources) =
            (&mut self.all[number], (self.clock.clone(), self.random.next_u64()));
        let machine = Machine::join(
            &self.config,
            sources,
            Some(Arc::new(server.disk.clone())),
            cluster_links,
        );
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
        let Server { machine: Some(machine), networks, stall, .. } = &mut self.all[server] else {
            return;
        };
        if self.clock.now_ns() >= stall.0 || stall.1.is_some_and(|stalled| stalled != part) {
            part.step(machine, networks);
        }
    }

    pub(super) fn stage(&self, server: usize) -> Option<&'static str> {
        let Server { machine, stage, .. } = &self.all[server];
        machine.as_ref().map_or(*stage, |machine| machine.stage_of(TENANT))
    }

    /// The servers that would serve the tenant, paused and cut-off ones too.
    pub(super) fn owners(&self) -> Vec<usize> {
        (0..NAMES.len())
            .filter(|it| self.all[*it].machine.as_ref().is_some_and(|it| it.serves(TENANT)))
            .collect()
    }

    fn networks(&self) -> impl Iterator<Item = &Streams> {
        self.all.iter().flat_map(|server| &server.networks)
    }

    pub(super) fn cut_off(&self, server: usize, until_ns: u64) {
        let outwards = self.all.iter().map(|other| &other.networks[server]);
        outwards.chain(&self.all[server].networks).for_each(|network| network.partition(until_ns));
        self.etcd.cut(server, until_ns);
    }

    pub(super) fn heal(&mut self) -> Verdict {
        self.networks().for_each(Streams::heal);
        self.all.iter_mut().for_each(|server| server.stall.0 = 0);
        (0..NAMES.len()).try_for_each(|server| self.start(server))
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
