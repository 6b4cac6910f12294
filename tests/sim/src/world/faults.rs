//! When faults strike, what each does, and how it ends.
//!
//! Operations bring faults on, so faults fall where there is work to disturb.

use rand::RngExt;
use rand::seq::{IndexedRandom, IteratorRandom};
use splinter_virtual::NEVER;
use splinter_virtual::{MICROSECOND, MILLISECOND, SECOND};
use splinter_wire::channel::Side;

use super::agenda::{Agenda, Event};
use super::{Actor, World};
use crate::host::Stop;
use crate::plan::pick;
use crate::violation::Verdict;
use crate::{Count, Fault};

/// The chance that another fault strikes while one lasts.
const OVERLAP_CHANCE: f64 = 0.25;

const BOTH_SIDES: [Side; 2] = [Side::Client, Side::Server];

impl World {
    /// A time to come. Most are within a few round trips, and some are beyond every timeout.
    fn later_ns(&mut self) -> u64 {
        let most_ns = match self.random.random_range(0..20) {
            0..8 => 300 * MICROSECOND,
            8..16 => 3 * MILLISECOND,
            16..19 => 200 * MILLISECOND,
            _ => 25 * SECOND,
        };
        self.now_ns() + self.random.random_range(0..most_ns)
    }

    fn plan_fault(&mut self, chance: f64, by_ns: u64) {
        if self.random.random_bool(chance)
            && let Some(&fault) = self.plan.faults.choose(&mut self.random)
        {
            let now_ns = self.now_ns();
            self.agenda.add(self.random.random_range(now_ns..=by_ns), Event::Strike(fault));
        }
    }

    /// May plan a fault for the life of an operation that has just begun.
    pub(super) fn schedule_faults(&mut self) {
        self.plan_fault(self.plan.fault_rate, self.now_ns() + 400 * MICROSECOND);
    }

    /// Has a server that is down started again.
    pub(super) fn plan_restart(&mut self) {
        if !self.host.is_up() && !std::mem::replace(&mut self.agenda.is_start_due, true) {
            self.trace.push((self.now_ns(), "the server is down".into()));
            let start_ns = self.later_ns();
            self.agenda.add(start_ns, Event::Start);
        }
    }

    /// May have the datagram path come back soon, while a client that has left it still has work.
    pub(super) fn plan_revival(&mut self) {
        if self.random.random_bool(0.5) {
            let revival_ns = self.later_ns();
            self.agenda.add(revival_ns, Event::RevivePath);
        }
    }

    /// Tells whether any was due.
    pub(super) fn handle_due_events(&mut self) -> Verdict<bool> {
        let mut was_any_due = false;
        while let Some(event) = self.agenda.take_due(self.now_ns()) {
            was_any_due = true;
            self.trace.push((self.now_ns(), format!("{event:?}")));
            match event {
                Event::Strike(fault) => self.strike(fault),
                Event::Start => self.restart()?,
                Event::FreeDisk => self.host.set_full(false),
                Event::RepairDisk => self.repair_disk(),
                Event::RevivePath => self.path.revive(),
                Event::Wake => {}
            }
        }
        Ok(was_any_due)
    }

    fn restart(&mut self) -> Verdict {
        self.agenda.is_start_due = false;
        let crash = match self.plan.faults.choose(&mut self.random) {
            Some(Fault::Kill) => Some(Stop::Kill),
            Some(Fault::PowerLoss) => Some(Stop::PowerLoss),
            _ => None,
        };
        if let Some(crash) = crash.filter(|_| self.random.random_bool(0.6)) {
            self.host.doom(crash, self.random.random_range(0..8));
        }
        self.host.start()
    }

    fn repair_disk(&mut self) {
        self.host.fail_syncs(false);
        if self.host.is_tainted {
            self.host.stop(pick(&mut self.random, &[Stop::Clean, Stop::Kill, Stop::PowerLoss]));
        }
    }

    fn strike(&mut self, fault: Fault) {
        let mut end_ns = self.later_ns();
        if fault == Fault::DeadPath && self.random.random_bool(0.3) {
            // A client takes two seconds or more to give its channel up.
            end_ns += 6 * SECOND;
        }
        self.plan_fault(OVERLAP_CHANCE, end_ns);
        let mut ending = Event::Wake;
        match fault {
            Fault::Kill => return self.crash(Stop::Kill),
            Fault::PowerLoss => return self.crash(Stop::PowerLoss),
            Fault::Restart => return self.host.stop(Stop::Clean),
            Fault::Cancel => return self.cancel(),
            Fault::Reset => {
                let notice_ns = [end_ns, self.later_ns()];
                self.tally.note_if(Count::Resets, self.network.sever(notice_ns));
            }
            Fault::BlackHole => {
                return self.tally.note_if(Count::BlackHoles, self.network.sever([NEVER; 2]));
            }
            Fault::LateBytes => {
                let reset_ns = self.now_ns() + self.random.random_range(0..300 * MICROSECOND);
                self.tally.note_if(Count::Resets, self.network.delay_past_reset(reset_ns, end_ns));
            }
            Fault::Partition => {
                self.tally.note(Count::Partitions);
                self.network.partition(end_ns);
                self.path.kill(&BOTH_SIDES, end_ns);
            }
            Fault::DeadPath => {
                self.tally.note(Count::DeadPaths);
                let senders =
                    pick(&mut self.random, &[&BOTH_SIDES[..], &[Side::Client], &[Side::Server]]);
                self.path.kill(senders, end_ns);
            }
            Fault::Stall => self.stall(end_ns),
            Fault::FullDisk => {
                self.host.set_full(true);
                ending = Event::FreeDisk;
            }
            Fault::FailedSync => {
                self.tally.note(Count::FailedSyncs);
                self.host.fail_syncs(true);
                ending = Event::RepairDisk;
            }
        }
        self.agenda.add(end_ns, ending);
    }

    /// Crashes between two steps, in the next snapshot, or between two changes to the disk.
    fn crash(&mut self, how: Stop) {
        match self.random.random_range(0..4) {
            0 => self.host.stop(how),
            1 => self.host.ambush = Some(how),
            _ => self.host.doom(how, self.random.random_range(1..24)),
        }
    }

    fn stall(&mut self, until_ns: u64) {
        self.tally.note(Count::Stalls);
        let is_whole_server = self.random.random_bool(0.15);
        let chosen = self.threads.choose(&mut self.random).expect("there are threads").actor;
        for thread in &mut self.threads {
            if thread.actor == chosen
                || (is_whole_server && matches!(thread.actor, Actor::Server(_)))
            {
                thread.stalled_until_ns = until_ns;
            }
        }
    }

    fn cancel(&mut self) {
        let chosen = self.recorder.pending().choose(&mut self.random);
        if let Some(id) = chosen {
            self.cancelled.insert(id);
            self.recorder.cancel(id);
        }
    }

    /// Ends every fault, and leaves the server running.
    pub(super) fn heal(&mut self) -> Verdict {
        self.trace.push((self.now_ns(), "the faults stop".into()));
        self.agenda = Agenda::default();
        self.threads.iter_mut().for_each(|thread| thread.stalled_until_ns = 0);
        self.network.heal();
        self.path.revive();
        self.host.ambush = None;
        self.host.reprieve();
        self.host.set_full(false);
        self.repair_disk();
        self.host.start()
    }
}
