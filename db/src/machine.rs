//! A whole server with no threads, stepped by its owner over any clock, links and log.
//!
//! It is for tests and simulation, and its API may change in any release.

use crossbeam_channel::Receiver;
use rand::SeedableRng;
use rand::rngs::StdRng;
use splinter_net::memory::MemoryCarrier;
use splinter_net::{Carrier, Link};
use splinter_sandbox::Clock;

use crate::Config;
use crate::control::{self, Build, Control, Job};
pub use crate::log::Log;
use crate::log::MemoryOnly;
use crate::node::Node;
use crate::worker::Worker;

/// The step machines of one server.
pub struct Machine {
    workers: Vec<Worker>,
    control: Control,
    commands: Receiver<Job>,
    builds: Receiver<Build>,
}

impl Machine {
    /// A server that keeps its data in memory.
    pub fn new(config: &Config, clock: Clock, seed: u64) -> Self {
        Self::with_log(config, clock, seed, || Box::new(MemoryOnly::default()))
    }

    /// A server each of whose workers gets its log from `log`.
    pub fn with_log(
        config: &Config,
        clock: Clock,
        seed: u64,
        mut log: impl FnMut() -> Box<dyn Log>,
    ) -> Self {
        let carriers: Vec<_> =
            (0..Node::post_count(config)).map(|_| MemoryCarrier::default()).collect();
        let (sender, commands) = crossbeam_channel::bounded(control::QUEUE_MAX);
        let wakers = carriers.iter().map(Carrier::waker);
        let node = Node::new(config, clock, StdRng::seed_from_u64(seed), wakers, sender);
        let worker = |(index, carrier)| Worker::new(node.clone(), index, Box::new(carrier), log());
        let workers = carriers.into_iter().enumerate().map(worker).collect();
        let (control, builds) = Control::new(node);
        Self { workers, control, commands, builds }
    }

    /// Gives the server a new connection.
    pub fn accept(&mut self, link: Box<dyn Link>) {
        self.control.node().admit(link);
    }

    /// Steps each worker once, and does whatever control work is waiting.
    pub fn step(&mut self) {
        self.workers.iter_mut().for_each(Worker::step);
        self.builds.try_iter().for_each(|build| build.run(self.control.node()));
        self.commands.try_iter().for_each(|job| self.control.handle(job));
        self.control.bury();
    }
}

impl std::fmt::Debug for Machine {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("Machine").finish_non_exhaustive()
    }
}
