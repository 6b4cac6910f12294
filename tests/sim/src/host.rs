//! The server's machine: its process, which stops and starts, and its disk, which remains.

use rand::{Rng, RngExt};
use splinter_log::memory::MemoryDisk;
use splinter_log::{Disk, Kind, Name};
use splinter_server::Config;
use splinter_server::machine::Machine;
use splinter_txn::Clock;
use splinter_virtual::{Presence, Streams};
use splinter_workloads::Random;

use crate::tap::PathTap;
use crate::violation::{Verdict, require};
use crate::{Count, Plan, Tally};
use splinter_virtual::Path;
use splinter_wire::channel::Side;

/// How a server stops.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stop {
    Clean,
    Kill,
    PowerLoss,
}

/// What steps by itself, as a thread would.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Part {
    Listener,
    Worker(usize),
    Control,
    Log,
    Snapshotter,
    /// These two only if the server spills.
    Spiller,
    Reader,
    /// Only in a cluster.
    Agent,
}

impl Part {
    pub(crate) fn for_spilling(machine: Option<&Machine>) -> impl Iterator<Item = Self> + use<> {
        machine
            .and_then(Machine::spill_stats)
            .into_iter()
            .flat_map(|_| [Self::Spiller, Self::Reader])
    }

    pub(crate) fn step(self, machine: &mut Machine, networks: &[Streams]) {
        match self {
            Self::Listener => {
                networks.iter().flat_map(Streams::accept).for_each(|link| machine.accept(link))
            }
            Self::Worker(worker) => machine.step_worker(worker),
            Self::Control => machine.step_control(),
            Self::Log => machine.step_log(),
            Self::Snapshotter => machine.step_snapshot(),
            Self::Spiller => machine.step_spiller(),
            Self::Reader => _ = machine.step_reader(),
            Self::Agent => machine.step_agent(),
        }
    }
}

pub(crate) struct Host {
    machine: Option<Machine>,
    config: Config,
    has_window: bool,
    disk: MemoryDisk,
    network: Streams,
    clock: Clock,
    tally: Tally,
    random: Random,
    /// The crash that comes when the disk halts.
    doom: Option<Stop>,
    /// The crash that waits for a snapshot to begin.
    pub(crate) ambush: Option<Stop>,
    is_full: bool,
    fails_to_sync: bool,
    /// Whether syncs have failed at some time in the life of this process.
    pub(crate) is_tainted: bool,
    /// When the last such process stopped.
    pub(crate) tainted_until_ns: Option<u64>,
    pub(crate) has_been_full: bool,
    /// For each stop so far, whether it may have lost what was not synced.
    pub(crate) stops: Vec<bool>,
}

impl Host {
    pub(crate) fn new(
        plan: &Plan,
        (network, clock, tally): (Streams, Clock, Tally),
        path: &PathTap,
        random: Random,
    ) -> Self {
        let mut config = plan.config();
        if plan.has_channel {
            config = config.datagrams(path.datagrams(Side::Server), Path::SERVER_ADDRESS);
        }
        Self {
            machine: None,
            config,
            has_window: plan.sync_window_ms > 0,
            disk: MemoryDisk::default(),
            network,
            clock,
            tally,
            random,
            doom: None,
            ambush: None,
            is_full: false,
            fails_to_sync: false,
            is_tainted: false,
            tainted_until_ns: None,
            has_been_full: false,
            stops: Vec::new(),
        }
    }

    pub(crate) fn is_up(&self) -> bool {
        self.machine.is_some()
    }

    /// The parts of the running server.
    pub(crate) fn parts(&self) -> impl Iterator<Item = Part> + use<> {
        let workers = (0..self.machine.as_ref().map_or(0, Machine::worker_count)).map(Part::Worker);
        workers
            .chain([Part::Listener, Part::Control, Part::Log, Part::Snapshotter])
            .chain(Part::for_spilling(self.machine.as_ref()))
    }

    /// Steps one part, if the server is running. It may crash in that step.
    pub(crate) fn step(&mut self, part: Part) {
        let Some(machine) = &mut self.machine else { return };
        let compacted = |machine: &Machine| machine.spill_stats().map(|it| it.compacted_bytes);
        let before = (part == Part::Spiller).then(|| compacted(machine));
        match part {
            Part::Reader => self.tally.note_if(Count::ColdReads, machine.step_reader()),
            _ => part.step(machine, std::slice::from_ref(&self.network)),
        }
        self.tally.note_if(Count::Compactions, before.is_some_and(|it| it != compacted(machine)));
        if let Some(crash) = self.due_crash() {
            self.tally.note_if(Count::CrashesInSpiller, part == Part::Spiller);
            self.stop(crash);
        } else if let Some(crash) = self.ambush
            && part == Part::Snapshotter
            && self.is_in_snapshot()
        {
            let changes = self.random.random_range(1..14);
            self.ambush = None;
            self.doom(crash, changes);
        }
    }

    fn due_crash(&self) -> Option<Stop> {
        self.doom.filter(|_| self.disk.has_halted())
    }

    /// Starts the server unless it is running. Only a fault may keep it from starting.
    pub(crate) fn start(&mut self) -> Verdict {
        if self.is_up() {
            return Ok(());
        }
        let found = splinter_log::replay(&self.disk, |_, _| Ok(()));
        self.tally.note_if(Count::TornTails, found.is_ok_and(|it| it.torn_tail.is_some()));
        let (clock, seed) = (self.clock.clone(), self.random.next_u64());
        let opened = Machine::open(&self.config, clock, seed, self.disk.clone());
        if let Some(crash) = self.due_crash() {
            self.tally.note(Count::CrashesInRecovery);
            self.stop(crash);
            return Ok(());
        }
        match opened {
            Ok(machine) => {
                (self.machine, self.is_tainted) = (Some(machine), self.fails_to_sync);
                self.network.set_presence(Presence::Listening);
            }
            Err(error) => {
                // With a window the server must log that it has one before it answers.
                let has_cause = self.fails_to_sync || (self.is_full && self.has_window);
                require!(Recovers, has_cause, "the server did not start: {error}");
                self.stops.push(true);
            }
        }
        Ok(())
    }

    /// Stops the server now. A machine can lose power even while no server is running.
    pub(crate) fn stop(&mut self, mut how: Stop) {
        let was_up = self.is_up();
        if how == Stop::Clean {
            let Some(machine) = self.machine.take() else { return };
            machine.close();
            how = self.due_crash().unwrap_or(how);
        }
        let presence = if how == Stop::PowerLoss { Presence::Silent } else { Presence::Refusing };
        self.network.set_presence(presence);
        // A dead process cleans nothing up.
        self.disk.halt_after(Some(0));
        self.machine = None;
        self.reprieve();
        let is_crash = how != Stop::Clean;
        self.tally.note_if(Count::CrashesInSnapshot, was_up && is_crash && self.is_in_snapshot());
        self.tally.note(match how {
            Stop::Clean => Count::CleanStops,
            Stop::Kill => Count::Kills,
            Stop::PowerLoss => Count::PowerLosses,
        });
        if how == Stop::PowerLoss {
            self.disk.lose_power(&mut self.random);
        }
        self.stops.push(is_crash || self.is_tainted);
        if std::mem::take(&mut self.is_tainted) {
            self.tainted_until_ns = Some(self.clock.now_ns());
        }
    }

    /// Has the server crash just after it has made this many more changes to the disk.
    pub(crate) fn doom(&mut self, crash: Stop, changes: u64) {
        self.doom = Some(crash);
        self.disk.halt_after(Some(changes));
    }

    /// Calls such a crash off.
    pub(crate) fn reprieve(&mut self) {
        self.doom = None;
        self.disk.halt_after(None);
    }

    pub(crate) fn set_full(&mut self, is_full: bool) {
        let room_bytes = self.random.random_range(0..3000);
        self.disk.set_capacity(is_full.then(|| self.disk.used() + room_bytes));
        self.is_full = is_full;
        self.has_been_full |= is_full;
    }

    pub(crate) fn fail_syncs(&mut self, fails: bool) {
        self.disk.fail_syncs(fails);
        self.fails_to_sync = fails;
        self.is_tainted |= fails && self.is_up();
    }

    fn names(&self) -> Vec<String> {
        self.disk.list().expect("a disk in memory can be listed")
    }

    /// Whether a snapshot is half written, or the files that it supersedes are still there.
    fn is_in_snapshot(&self) -> bool {
        let names = self.names();
        let whole: Vec<_> = names.iter().filter_map(|name| Name::parse(name)).collect();
        let is_begun = |name: &Name| names.contains(&Name::snapshot(name.number).unfinished());
        whole.iter().any(|name| is_begun(name) || name.number < self.snapshot_number())
    }

    /// Rises by one with each snapshot.
    pub(crate) fn snapshot_number(&self) -> u64 {
        let names = self.names().into_iter().filter_map(|name| Name::parse(&name));
        names.filter(|it| it.kind == Kind::Snapshot).map(|it| it.number).max().unwrap_or(1)
    }

    pub(crate) fn syncs(&self) -> u64 {
        self.disk.syncs()
    }
}
