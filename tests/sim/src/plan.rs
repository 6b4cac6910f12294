//! What a seed chooses before its run begins.
//!
//! Each run has only some kinds of fault. With all at once, the harsh ones would keep the system
//! from the states in which the subtle ones matter.

use std::ops::RangeInclusive;

use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use splinter_client::Placement;
use splinter_server::Config;
use splinter_virtual::Conditions;
use splinter_virtual::{MICROSECOND, MILLISECOND, SECOND};
use splinter_workloads::Random;

use crate::models::Kind;
use splinter_virtual::PathConditions;

/// A kind of fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The server's process dies, and the system keeps what it wrote.
    Kill,
    /// Its machine dies, and any part of what was not synced is lost.
    PowerLoss,
    /// It is stopped cleanly, and started again.
    Restart,
    /// A connection breaks in mid-stream, and each end learns that in its own time.
    Reset,
    /// A client loses a connection, and what it had sent reaches the server much later.
    LateBytes,
    /// A connection drops everything for ever, and neither end is told.
    BlackHole,
    /// Nothing crosses the network for a while.
    Partition,
    /// A worker, the control, the log, the snapshotter, a client or the whole server stands still.
    Stall,
    /// The disk has little or no room for a while.
    FullDisk,
    /// Syncs fail, until an operator repairs the disk and restarts the server.
    FailedSync,
    /// A client takes an operation back.
    Cancel,
    /// Datagrams are lost for a while, one way or both, and TCP goes on working.
    DeadPath,
}

impl Fault {
    /// Those that a run can have without the datagram channel.
    const COMMON: [Self; 11] = [
        Self::Kill,
        Self::PowerLoss,
        Self::Restart,
        Self::Reset,
        Self::LateBytes,
        Self::BlackHole,
        Self::Partition,
        Self::Stall,
        Self::FullDisk,
        Self::FailedSync,
        Self::Cancel,
    ];

    /// The share of runs that have it. Those that excuse an unknown outcome are the rarer.
    fn prevalence(self) -> f64 {
        if matches!(self, Self::FailedSync | Self::Cancel) { 0.2 } else { 0.45 }
    }
}

/// The settings of one run.
#[derive(Clone, Debug)]
pub struct Plan {
    /// The source of every other choice.
    pub seed: u64,
    /// What the clients do.
    pub model: Kind,
    /// The kinds of fault that may strike.
    pub faults: Vec<Fault>,
    /// The server's `sync-window-ms`.
    pub sync_window_ms: u64,
    /// Whether the server offers the datagram channel, and clients ask for it.
    pub has_channel: bool,
    /// The server's `spill-bytes`. With any, its memory is so small that every value goes to the disk.
    pub spill_bytes: u64,
    /// The chance that submitting an operation brings on a fault.
    pub(crate) fault_rate: f64,
    pub(crate) operations: usize,
    pub(crate) clients: Vec<ClientPlan>,
    pub(crate) network: Conditions,
    pub(crate) datagrams: PathConditions,
    /// The bytes by which each value is padded. Clients keep copies of large ones.
    pub(crate) padding: u32,
    /// The bytes that are written aside with each operation, on average. A log is replaced only
    /// once it is longer than the data and the extension, which the workloads alone seldom make it.
    pub(crate) ballast_bytes: usize,
    pub(crate) yield_ns: u64,
    pub(crate) has_short_sessions: bool,
    pub(crate) ships_reads: bool,
    pub(crate) batch_size: usize,
    workers: u64,
    overload_k: f64,
    snapshot_log_bytes: u64,
}

#[derive(Clone, Debug)]
pub(crate) struct ClientPlan {
    /// How many operations it keeps in flight.
    pub(crate) depth: usize,
    pub(crate) placements: Vec<Placement>,
    /// How often a call yields after each read.
    pub(crate) yields: RangeInclusive<u32>,
    pub(crate) timeout_ns: u64,
    /// Otherwise it fetches the extension from the server.
    pub(crate) embeds_code: bool,
}

impl ClientPlan {
    /// It outwaits every fault, so an operation that hangs is seen to.
    pub(crate) fn patient() -> Self {
        let placements = Placement::ALL.to_vec();
        Self { depth: 1, placements, yields: 0..=4, timeout_ns: 86_400 * SECOND, embeds_code: true }
    }

    fn choose(random: &mut Random, may_be_hasty: bool) -> Self {
        let mut plan = Self::patient();
        (plan.depth, plan.embeds_code) = (random.random_range(1..=6), random.random_bool(0.8));
        if random.random_bool(0.3) {
            plan.placements = vec![pick(random, Placement::ALL)];
        }
        if may_be_hasty && random.random_bool(0.5) {
            plan.timeout_ns = pick(random, &[8 * MILLISECOND, 50 * MILLISECOND, 3 * SECOND]);
        }
        plan
    }
}

pub(crate) fn pick<T: Copy>(random: &mut Random, choices: &[T]) -> T {
    *choices.choose(random).expect("there is a choice")
}

impl Plan {
    /// The plan that a seed chooses.
    pub fn of(seed: u64) -> Self {
        let random = &mut Random::seed_from_u64(seed);
        let (client_count, has_timeouts) = (random.random_range(2..=4), random.random_bool(0.2));
        let mut plan = Self {
            seed,
            model: pick(random, &[&Kind::ALL[..], &[Kind::Append]].concat()),
            faults: Fault::COMMON
                .into_iter()
                .filter(|it| random.random_bool(it.prevalence()))
                .collect(),
            sync_window_ms: if random.random_bool(0.2) { pick(random, &[1, 2, 10]) } else { 0 },
            fault_rate: pick(random, &[0.03, 0.08, 0.2]),
            operations: random.random_range(60..=180),
            clients: (0..client_count).map(|_| ClientPlan::choose(random, has_timeouts)).collect(),
            network: Conditions {
                latency_ns_min: 0,
                latency_ns_max: pick(random, &[5, 40, 200]) * MICROSECOND,
                split_chance: pick(random, &[0.0, 0.1, 0.5]),
                buffer_bytes: pick(random, &[4 << 10, 256 << 10, 256 << 10]),
            },
            padding: pick(random, &[0, 0, 100, 100, 300, 2100]),
            ballast_bytes: pick(random, &[0, 4000, 8000, 8000]),
            yield_ns: pick(random, &[4, 8, 15]) * MICROSECOND,
            has_short_sessions: random.random_bool(0.1),
            spill_bytes: 0,
            ships_reads: true,
            batch_size: 32,
            workers: random.random_range(1..=4),
            overload_k: pick(random, &[2.0, 32.0, 1e15, 1e15]),
            snapshot_log_bytes: pick(random, &[4096, 4096, 4096, 16 << 10, 1 << 20]),
            has_channel: random.random_bool(0.5),
            datagrams: PathConditions {
                mtu: pick(random, &[576, 1500, 1500, 9000]),
                latency_ns_max: 0,
                loss_chance: pick(random, &[0.0, 0.01, 0.05, 0.2]),
                doubling_chance: pick(random, &[0.0, 0.02, 0.2]),
                straggling_chance: pick(random, &[0.0, 0.01, 0.05]),
            },
        };
        plan.datagrams.latency_ns_max = plan.network.latency_ns_max;
        if plan.has_channel && random.random_bool(0.6) {
            plan.faults.push(Fault::DeadPath);
        }
        plan.ships_reads = random.random_bool(0.8);
        plan.batch_size = pick(random, &[1, 2, 32, 32, 128]);
        if random.random_bool(0.15) {
            plan.overload();
        }
        if seed % 8 == 7 {
            plan.spill_bytes = pick(random, &[512 << 10, 2 << 20]);
            plan.padding = plan.padding.max(100);
        }
        plan
    }

    /// Has the server advise its clients to start calls. That takes dozens of heavy calls of one
    /// function from one session, and a worker that has had no time to spare for milliseconds.
    fn overload(&mut self) {
        (self.workers, self.operations) = (1, 2 * self.operations);
        (self.yield_ns, self.fault_rate) = (15 * MICROSECOND, self.fault_rate / 2.0);
        self.clients.truncate(2);
        for client in &mut self.clients {
            (client.depth, client.yields) = (client.depth + 3, 8..=12);
            client.placements = vec![Placement::Auto];
        }
    }

    /// Whether a client's operations can time out, or its session expire.
    pub fn has_deadlines(&self) -> bool {
        let is_hasty = |client: &ClientPlan| client.timeout_ns < ClientPlan::patient().timeout_ns;
        self.has_short_sessions || self.clients.iter().any(is_hasty)
    }

    pub(crate) fn config(&self) -> Config {
        let settings = [
            ("workers", self.workers.to_string()),
            ("overload-k", self.overload_k.to_string()),
            ("ship-reads", self.ships_reads.to_string()),
            ("batch-size", self.batch_size.to_string()),
            ("snapshot-log-bytes", self.snapshot_log_bytes.to_string()),
            ("sync-window-ms", self.sync_window_ms.to_string()),
            ("session-ttl-s", if self.has_short_sessions { 1 } else { 86_400 }.to_string()),
            ("mtu", self.datagrams.mtu.to_string()),
            // The default depends on the machine.
            ("max-memory-bytes", if self.spill_bytes > 0 { "1MiB" } else { "1GiB" }.into()),
            ("spill-bytes", self.spill_bytes.to_string()),
        ];
        let set = |config: Config, (key, value): &(&str, String)| config.set(key, value);
        settings.iter().try_fold(Config::new(), set).expect("the settings are valid")
    }
}
