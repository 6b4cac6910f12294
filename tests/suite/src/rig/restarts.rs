//! Ending a rig's server, in each of the ways that one can end, and starting the next.

use rand::SeedableRng;
use rand::rngs::SmallRng;
use splinter_log::Disk;
use splinter_log::backup::Backup;
use splinter_log::memory::MemoryDisk;
use splinter_server::machine::Machine;
use splinter_wire::Reply;
use splinter_wire::control::{Answer, Command};

use super::{Rig, SEED};
use crate::PROBE;

/// How a server ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    /// It syncs what it has logged.
    Clean,
    /// Its process dies. What it has written to files stays.
    Crash,
    /// Any part of what it has not synced is lost too.
    PowerLoss,
}

impl Stop {
    /// Every way to end.
    pub const ALL: [Self; 3] = [Self::Clean, Self::Crash, Self::PowerLoss];
}

impl Rig {
    /// Ends the server and starts another, whose disk is not stalled. With no disk, the new one
    /// has the probe and nothing else.
    pub fn restart(&mut self, stop: Stop) {
        let machine = self.machine.take().expect("a server is running");
        if stop == Stop::Clean {
            machine.close()
        } else {
            drop(machine)
        }
        if let Some(disk) = self.disk.as_ref().filter(|_| stop == Stop::PowerLoss) {
            disk.lose_power(&mut SmallRng::seed_from_u64(SEED + self.starts));
        }
        self.start();
    }

    pub(super) fn start(&mut self) {
        // A server draws histories and session keys from its seed, so no two may share one.
        let (clock, seed) = (self.clock.clone(), SEED + self.starts);
        (self.starts, self.is_disk_stalled) = (self.starts + 1, false);
        self.machine = Some(match self.disk.clone() {
            Some(disk) => Machine::open(&self.config, clock, seed, disk).unwrap(),
            None => Machine::new(&self.config, clock, seed),
        });
        if self.starts == 1 || self.disk.is_none() {
            let were_paused = std::mem::replace(&mut self.are_clients_paused, true);
            self.install(PROBE);
            self.are_clients_paused = were_paused;
        }
    }

    /// The server's disk.
    pub fn disk(&self) -> MemoryDisk {
        self.disk.clone().expect("the rig is on a disk")
    }

    /// Takes a backup.
    pub fn back_up(&mut self) -> Vec<u8> {
        let (mut operator, mut backup, mut id) = (self.open_raw(), Vec::new(), None);
        loop {
            operator.command(&Command::Backup { id, offset: backup.len() as u64 }, &[]);
            let received = self.receive(&mut operator);
            match (received.answer(), received.reply()) {
                (_, Reply::Control(reply)) if reply.attachment.is_empty() => return backup,
                (Answer::Backup { id: given, .. }, Reply::Control(reply)) => {
                    id = Some(given);
                    backup.extend(reply.attachment);
                }
                other => panic!("{other:?} is no piece of a backup"),
            }
        }
    }

    /// Replaces the server by one whose new disk has been filled from a backup.
    pub fn restore(&mut self, backup: Vec<u8>) {
        let (shelf, disk) =
            (MemoryDisk::with_files([("it".into(), backup)]), MemoryDisk::default());
        let backup = Backup::open(shelf.open("it").unwrap(), "it").unwrap();
        backup.restore(|| Ok(disk.clone())).unwrap();
        self.disk = Some(disk);
        self.restart(Stop::Crash);
    }
}
