//! A whole server with no threads, stepped by its owner over any clock, links and disk.
//!
//! It is for tests and simulation, and its API may change in any release.

use std::sync::Arc;

use rand::SeedableRng;
use rand::rngs::StdRng;
use splinter_log::Disk;
use splinter_net::memory::MemoryCarrier;
use splinter_net::{Carrier, Link};
use splinter_txn::Clock;

use crate::assembly::Assembly;
use crate::cluster::ClusterAgent;
pub use crate::cluster::ClusterLinks;
pub use crate::cluster::etcd::{Etcd, Item, News, Swap, Swapped};
use crate::durable::{Marker, Spilling};
use crate::ownership::MoveStage;
use crate::{Config, StartError};

/// The step machines of one server. Dropping it is a crash.
pub struct Machine(Assembly, Option<Marker>);

impl Machine {
    /// A server that keeps its data in memory.
    pub fn new(config: &Config, clock: Clock, seed: u64) -> Self {
        Self::start(config, clock, seed, (None, None)).expect("only a disk can fail")
    }

    /// The same, with a carrier from `carrier` for each worker in turn.
    pub fn with_carriers(
        config: &Config,
        clock: Clock,
        seed: u64,
        carrier: impl Fn() -> Box<dyn Carrier>,
    ) -> Self {
        let sources = (clock, StdRng::seed_from_u64(seed));
        let assembly = Assembly::new(config.clone(), sources, (None, None), || Ok(carrier()));
        Self(assembly.expect("only a disk can fail"), None)
    }

    /// A server that recovers from `disk`, and keeps its data there.
    pub fn open(
        config: &Config,
        clock: Clock,
        seed: u64,
        disk: impl Disk + 'static,
    ) -> Result<Self, StartError> {
        Self::start(config, clock, seed, (Some(Arc::new(disk)), None))
    }

    /// The same in a cluster, where it may also do without a disk.
    pub fn join(
        config: &Config,
        (clock, seed): (Clock, u64),
        disk: Option<Arc<dyn Disk>>,
        cluster_links: ClusterLinks,
    ) -> Result<Self, StartError> {
        Self::start(config, clock, seed, (disk, Some(cluster_links)))
    }

    fn start(
        config: &Config,
        clock: Clock,
        seed: u64,
        parts: (Option<Arc<dyn Disk>>, Option<ClusterLinks>),
    ) -> Result<Self, StartError> {
        let sources = (clock, StdRng::seed_from_u64(seed));
        let assembly = Assembly::new(config.clone(), sources, parts, || {
            Ok(Box::new(MemoryCarrier::default()))
        })?;
        let marker = assembly.disk.is_some().then(|| Marker::new(assembly.node.clone()));
        Ok(Self(assembly, marker))
    }

    /// Gives the server a new connection.
    pub fn accept(&mut self, link: Box<dyn Link>) {
        self.0.node.admit(link);
    }

    /// Gives it one that speaks the Redis protocol.
    pub fn accept_resp(&mut self, link: Box<dyn Link>) {
        crate::resp::admit(&self.0.node, link, 1);
    }

    /// Steps every part once.
    pub fn step(&mut self) {
        self.step_all_but_disk();
        self.step_log();
        self.step_snapshot();
        self.step_spiller();
        while self.step_reader() {}
    }

    /// Steps each worker and the control machine, while the disk stands still.
    pub fn step_all_but_disk(&mut self) {
        (0..self.worker_count()).for_each(|worker| self.step_worker(worker));
        self.step_control();
    }

    /// How many workers there are, counting the slow lanes and then the greeter.
    pub fn worker_count(&self) -> usize {
        self.0.workers.len()
    }

    /// Steps one of them.
    pub fn step_worker(&mut self, worker: usize) {
        self.0.workers[worker].step();
    }

    /// What steps each of them, to be run on threads of the owner's.
    pub fn steppers(&mut self) -> impl Iterator<Item = impl FnMut() + Send> {
        self.0.workers.iter_mut().map(|worker| move || worker.step())
    }

    /// Whether another has sent it something, for which it would be woken.
    pub fn has_mail(&self, worker: usize) -> bool {
        self.0.node.threads[worker].mailbox.has_mail()
    }

    /// D and I in nanoseconds, once that worker has measured them.
    pub fn measured_costs(&self, worker: usize) -> [Option<u64>; 2] {
        let profile = &self.0.node.threads[worker].profile;
        [profile.request_ns.measured(), profile.invocation_ns.measured()]
    }

    /// Does whatever control work is waiting.
    pub fn step_control(&mut self) {
        let Assembly { node, control, commands, builds, .. } = &mut self.0;
        builds.try_iter().for_each(|build| build.run(node));
        commands.try_iter().for_each(|job| control.handle(job));
        control.tend();
    }

    /// Does whatever work there is in its cluster.
    pub fn step_agent(&mut self) {
        self.0.agent.iter_mut().for_each(ClusterAgent::step);
    }

    /// Whether it would serve a tenant of this name.
    pub fn serves(&self, tenant: &str) -> bool {
        let node = &self.0.node;
        let is_open =
            node.registry.read().tenant(tenant).is_ok_and(|tenant| tenant.store.is_open());
        is_open && node.cluster.as_ref().is_none_or(|cluster| cluster.lease.holds())
    }

    /// Whether it has been in sync with other servers since it started.
    pub fn is_proven(&self) -> bool {
        self.0.node.cluster.as_ref().is_some_and(|cluster| cluster.is_proven())
    }

    /// Its epoch in its group, the last version that it may acknowledge, and the last that it has.
    pub fn marks(&self) -> Option<[u64; 3]> {
        let (cluster, journal) = (self.0.node.cluster.as_ref()?, self.0.node.journal.as_ref()?);
        Some([cluster.reign().epoch, journal.durability().durable.0, journal.highest().0])
    }

    /// The time of day by which its records expire.
    pub fn unix_us(&self) -> u64 {
        self.0.node.unix_us()
    }

    /// How far a move of the tenant has come here, if it has any of it.
    pub fn stage_of(&self, tenant: &str) -> Option<&'static str> {
        Some(match self.0.node.registry.read().tenant(tenant).ok()?.ownership()?.stage {
            MoveStage::Held => "held",
            MoveStage::Sealed { .. } => "sealed",
            MoveStage::Expected => "expected",
            MoveStage::Arriving { .. } => "arriving",
        })
    }

    /// Writes and syncs what has been logged, and moves the mark if that is due.
    pub fn step_log(&mut self) {
        self.0.disk.as_mut().map(|(writer, _)| writer.step());
        self.1.as_mut().map(Marker::step);
    }

    /// Goes on with a snapshot, if one is being taken.
    pub fn step_snapshot(&mut self) {
        self.0.disk.as_mut().map(|(_, snapshotter)| snapshotter.step());
    }

    /// Evicts and compacts, if the server spills.
    pub fn step_spiller(&mut self) {
        self.0.spilling.as_mut().map(Spilling::step);
    }

    /// What it holds on its disk, if it spills.
    pub fn spill_stats(&self) -> Option<splinter_wire::control::SpillStats> {
        self.0.node.spill.stats()
    }

    /// Reads one cold value from the disk, and tells whether any was wanted.
    pub fn step_reader(&mut self) -> bool {
        self.0.node.spill.reads.read_next()
    }

    /// Stops without a crash: all that was logged is synced.
    pub fn close(mut self) {
        if let Some((writer, mut snapshotter)) = self.0.disk.take() {
            snapshotter.give_up();
            writer.close();
        }
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        self.0.node.discard_mail();
    }
}

impl std::fmt::Debug for Machine {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("Machine").finish_non_exhaustive()
    }
}
