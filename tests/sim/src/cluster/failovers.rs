//! The faults of a run with groups. They strike at any time, and often just as a role changes.
//!
//! Data is destroyed only while every server of its group is in sync, since no design survives the loss
//! of all copies.

use std::collections::BTreeMap;

use rand::RngExt;
use rand::seq::{IndexedRandom, IteratorRandom};
use splinter_log::memory::MemoryDisk;
use splinter_virtual::{MICROSECOND, MILLISECOND, NEVER, SECOND};
use splinter_workloads::Random;

use super::World;
use super::servers::NAMES;
use crate::host::Stop;
use crate::plan::pick;
use crate::violation::{Verdict, require};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Fault {
    Stop(Stop),
    /// It comes back with an empty disk.
    Wipe,
    /// It comes back with its disk as it was at an earlier fault.
    OldDisk,
    /// Every server of the group loses power.
    Blackout,
    Pause,
    /// One of its threads stands still.
    Stall,
    CutOff,
    /// It hears no other server and no etcd, and its clients hear it.
    Isolate,
    /// What it says to one other server is held back.
    OneWay,
    Reset,
    NoEtcd,
    EtcdDown,
}

const ALL: [Fault; 14] = [
    Fault::Stop(Stop::Kill),
    Fault::Stop(Stop::PowerLoss),
    Fault::Stop(Stop::Clean),
    Fault::Wipe,
    Fault::OldDisk,
    Fault::Blackout,
    Fault::Pause,
    Fault::Stall,
    Fault::CutOff,
    Fault::Isolate,
    Fault::OneWay,
    Fault::Reset,
    Fault::NoEtcd,
    Fault::EtcdDown,
];

pub(super) struct Failovers {
    kinds: Vec<Fault>,
    strikes_left: usize,
    /// When the clients are next given work for a fault, and when that then strikes.
    strike_ns: u64,
    blow_ns: u64,
    /// The servers that etcd has in sync, with their groups' epochs.
    in_sync: Vec<(usize, u64)>,
    /// The groups' entries in etcd, as last seen, and its revision then.
    rosters: (i64, Vec<String>),
    /// Each server's disk as it once was.
    old_disks: BTreeMap<usize, MemoryDisk>,
    has_put_back: bool,
    /// The server that last lost data, with its incarnation then.
    victim: Option<(usize, u64)>,
}

impl Failovers {
    pub(super) fn choose(random: &mut Random) -> Self {
        let mut kinds = Vec::from_iter(ALL.into_iter().filter(|_| random.random_bool(0.4)));
        kinds.push(pick(random, &ALL));
        let (rosters, old_disks, victim) = Default::default();
        Self {
            kinds,
            strikes_left: random.random_range(2..=7),
            strike_ns: 0,
            blow_ns: NEVER,
            in_sync: Vec::new(),
            rosters,
            old_disks,
            has_put_back: false,
            victim,
        }
    }

    pub(super) fn wake_ns(&self) -> u64 {
        if self.blow_ns == NEVER && self.strikes_left > 0 { self.strike_ns } else { self.blow_ns }
    }

    pub(super) fn are_over(&self) -> bool {
        self.wake_ns() == NEVER
    }
}

impl World {
    fn failovers(&mut self) -> &mut Failovers {
        self.failovers.as_mut().expect("the run has groups")
    }

    fn incarnation(&self, server: usize) -> u64 {
        let roster = self.etcd.roster(self.servers.group(server));
        roster["servers"][NAMES[server]]["incarnation"].as_u64().unwrap_or(0)
    }

    /// A server with its group's epoch, if it is in sync.
    fn epoch_in_sync(&self, server: usize) -> Option<(usize, u64)> {
        let roster = self.etcd.roster(self.servers.group(server));
        let is_in_sync = roster["servers"][NAMES[server]]["is_in_sync"] == true;
        Some((server, roster["epoch"].as_u64().filter(|_| is_in_sync)?))
    }

    /// The owner has its group's time, and acknowledges only what any successor has.
    fn check_invariants(&self) -> Verdict {
        let failovers = self.failovers.as_ref().expect("the run has groups");
        let Some(owner) = self.servers.owners().pop() else { return Ok(()) };
        let (name, error_s) = (NAMES[owner], self.servers.error_ns(owner) / SECOND);
        require!(Timely, error_s < 60, "the time on {name} is off by {error_s} s");
        let Some([epoch, acknowledged, _]) = self.servers.marks(owner) else { return Ok(()) };
        for server in
            self.servers.peers(owner).filter(|it| failovers.in_sync.contains(&(*it, epoch)))
        {
            let has = self.servers.marks(server).map_or(u64::MAX, |[.., has]| has);
            let is_excused = || {
                (!self.servers.is_proven(server)
                    && (failovers.has_put_back || self.servers.are_forgetful()))
                    || failovers.victim == Some((server, self.incarnation(server)))
            };
            require!(
                Durable,
                has >= acknowledged || is_excused(),
                "{name} acknowledges {acknowledged}, and {} is in sync with {has}",
                NAMES[server]
            );
        }
        Ok(())
    }

    /// Whether each group has all its servers in sync, as etcd says and is going to say.
    pub(super) fn is_all_in_sync(&self) -> bool {
        let victim = self.failovers.as_ref().and_then(|it| it.victim);
        let is_in_sync = |server: usize| {
            let roster = self.etcd.roster(self.servers.group(server));
            roster.is_null() || roster["servers"][NAMES[server]]["is_in_sync"] == true
        };
        let has_returned = |(server, incarnation)| self.incarnation(server) != incarnation;
        self.etcd.is_idle()
            && self.servers.numbers().all(is_in_sync)
            && self.servers.numbers().all(|server| self.servers.is_proven(server))
            && victim.is_none_or(has_returned)
    }

    /// Strikes and starts servers again. Tells whether anything happened.
    pub(super) fn schedule_failovers(&mut self) -> Verdict<bool> {
        let (now_ns, mut is_eventful) = (self.now_ns(), self.start_servers()?);
        if self.failovers().rosters.0 != self.etcd.revision() {
            let rosters = Vec::from_iter(self.servers.groups().map(|it| self.etcd.summary(it)));
            self.failovers().rosters.0 = self.etcd.revision();
            self.failovers().in_sync =
                self.servers.numbers().filter_map(|it| self.epoch_in_sync(it)).collect();
            if std::mem::replace(&mut self.failovers().rosters.1, rosters.clone()) != rosters {
                self.trace.push((now_ns, rosters.join("; ")));
                is_eventful = true;
            }
        }
        self.check_invariants()?;
        if is_eventful && self.random.random_bool(0.25) {
            let most_ns = pick(&mut self.random, &[100 * MICROSECOND, 3 * MILLISECOND]);
            let soon_ns = now_ns + self.random.random_range(0..most_ns);
            self.failovers().strike_ns = self.failovers().strike_ns.min(soon_ns);
        }
        if self.faults.are_on
            && self.failovers().blow_ns == NEVER
            && self.failovers().wake_ns() <= now_ns
        {
            self.failovers().strikes_left -= 1;
            let most_ns = pick(&mut self.random, &[5 * MILLISECOND, SECOND, 3 * SECOND]);
            self.failovers().strike_ns = now_ns + self.random.random_range(0..most_ns);
            // Calls are in flight when it strikes, and others come during it.
            self.trace.push((now_ns, "a fault is near".into()));
            self.failovers().blow_ns = now_ns + self.random.random_range(0..MILLISECOND);
            is_eventful = true;
        }
        if self.failovers().blow_ns <= now_ns {
            self.failovers().blow_ns = NEVER;
            self.strike_group();
            is_eventful = true;
        }
        Ok(is_eventful)
    }

    fn strike_group(&mut self) {
        let kinds = self.failovers().kinds.clone();
        let mut fault = *kinds.choose(&mut self.random).expect("there is one");
        let most_ns = pick(&mut self.random, &[5 * MILLISECOND, 2 * SECOND, 4 * SECOND]);
        // A disk may hang for longer before it counts as failed.
        let most_ns = if fault == Fault::Stall { 3 * most_ns } else { most_ns };
        let end_ns = self.now_ns() + self.random.random_range(0..most_ns);
        let primary = self.servers.owners().pop().filter(|_| self.random.random_bool(0.6));
        let server = primary
            .or_else(|| self.servers.numbers().choose(&mut self.random))
            .expect("there is one");
        let is_stop = matches!(fault, Fault::Stop(_) | Fault::Blackout);
        let destroys = matches!(fault, Fault::Wipe | Fault::OldDisk)
            || (is_stop && self.servers.are_forgetful());
        let (incarnation, has_copies) =
            (self.incarnation(server), self.servers.peers(server).count() > 1);
        if destroys && (fault == Fault::Blackout || !has_copies || !self.is_all_in_sync()) {
            fault = Fault::Pause;
        } else if destroys {
            self.failovers().victim = Some((server, incarnation));
        }
        let whom = if self.servers.serves(server) { "the primary" } else { "another" };
        self.count(format!("{fault:?} of {whom}"), 1);
        self.trace.push((
            self.now_ns(),
            format!("{fault:?} at {}, until {} us", NAMES[server], end_ns / 1000),
        ));
        self.faults.last_ns = self.faults.last_ns.max(end_ns);
        match fault {
            Fault::Stop(how) => self.stop_until(server, how, end_ns),
            Fault::Wipe | Fault::OldDisk => {
                self.stop_until(server, Stop::PowerLoss, end_ns);
                let old =
                    self.failovers().old_disks.remove(&server).filter(|_| fault == Fault::OldDisk);
                self.failovers().has_put_back |= old.is_some();
                self.count("disks put back", old.is_some().into());
                self.servers.all[server].disk = old.unwrap_or_default();
            }
            Fault::Blackout => {
                for server in Vec::from_iter(self.servers.peers(server)) {
                    let start_ns = self.random.random_range(self.now_ns()..=end_ns);
                    self.stop_until(server, Stop::PowerLoss, start_ns);
                }
            }
            Fault::Pause => self.servers.all[server].stall = (end_ns, None),
            Fault::Stall => {
                self.servers.all[server].stall =
                    (end_ns, self.servers.parts(server).choose(&mut self.random));
            }
            Fault::CutOff => self.servers.cut_off(server, end_ns),
            Fault::Isolate => {
                self.servers.isolate(server, end_ns);
                // That client may find the next primary, while the others stay.
                self.servers.all[server].networks[NAMES.len()].sever([0; 2]);
            }
            Fault::OneWay => {
                let from =
                    self.servers.peers(server).choose(&mut self.random).expect("it is its own");
                self.servers.all[server].networks[from].hold_replies(end_ns);
            }
            Fault::Reset => self.reset(server, end_ns),
            Fault::NoEtcd => self.etcd.cut(server, end_ns),
            Fault::EtcdDown => {
                self.servers.numbers().for_each(|server| self.etcd.cut(server, end_ns))
            }
        }
        for server in self.servers.numbers() {
            let disk = MemoryDisk::with_files(self.servers.all[server].disk.files());
            self.failovers().old_disks.entry(server).or_insert(disk);
        }
    }

    fn stop_until(&mut self, server: usize, how: Stop, start_ns: u64) {
        self.servers.stop(server, how);
        self.faults.starts_ns[server] = start_ns;
    }
}
