//! A group's servers, as etcd lists them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use splinter_wire::control::ServerRole;

use crate::membership::Reign;

pub(crate) const GROUP_SERVERS_MAX: usize = 9;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(in crate::cluster) struct Roster {
    /// One more each time that a server becomes the primary.
    pub(in crate::cluster) epoch: u64,
    pub(in crate::cluster) primary: String,
    pub(in crate::cluster) servers: BTreeMap<String, Seat>,
}

/// One server's place in its group.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(in crate::cluster) struct Seat {
    pub(in crate::cluster) address: String,
    /// It is new at each start, so that an old copy of the server's disk is known for one.
    pub(in crate::cluster) incarnation: u64,
    /// It has all that has been acknowledged. Only the primary makes this true.
    pub(in crate::cluster) is_in_sync: bool,
    pub(in crate::cluster) has_been_in_sync: bool,
}

impl Roster {
    /// That of a group of one.
    pub(in crate::cluster) fn of(name: &str, address: &str, incarnation: u64) -> Self {
        let address = address.into();
        let seat = Seat { address, incarnation, is_in_sync: true, has_been_in_sync: true };
        Self { epoch: 0, primary: name.into(), servers: [(name.into(), seat)].into() }
    }

    pub(in crate::cluster) fn is_in_sync(&self, name: &str) -> bool {
        self.servers.get(name).is_some_and(|seat| seat.is_in_sync)
    }

    /// Whether this server is the primary, and has not been replaced by another of its name.
    pub(in crate::cluster) fn is_led_by(&self, name: &str) -> bool {
        self.primary == name && self.is_in_sync(name)
    }

    pub(in crate::cluster) fn in_sync(&self) -> impl Iterator<Item = &str> {
        self.servers.iter().filter(|(_, seat)| seat.is_in_sync).map(|(name, _)| &**name)
    }

    /// Whether a server's log, which ends in `reign`, is from before it had the standbys that are listed.
    /// A primary lists none as in sync until its log says that it may have some.
    pub(in crate::cluster) fn has_outgrown(&self, name: &str, reign: Reign) -> bool {
        !reign.is_shared && self.in_sync().any(|other| other != name)
    }

    pub(in crate::cluster) fn role_of(&self, name: &str) -> ServerRole {
        match self.is_in_sync(name) {
            true if self.primary == name => ServerRole::Primary,
            true => ServerRole::Standby,
            false => ServerRole::Learner,
        }
    }

    /// A server counts once it has been in sync, so that a growing group does not wait for a copy.
    pub(super) fn min_copies(&self, setting: usize) -> usize {
        let servers = self.servers.values().filter(|seat| seat.has_been_in_sync).count();
        if setting > 0 { setting } else { 1 + usize::from(servers >= 3) }
    }

    pub(super) fn set_in_sync(&mut self, name: &str, is_in_sync: bool) {
        if let Some(seat) = self.servers.get_mut(name) {
            seat.is_in_sync = is_in_sync;
            seat.has_been_in_sync |= is_in_sync;
        }
    }

    /// Takes a server that does not answer out of sync, if enough others are left. If not, nothing is
    /// acknowledged without it anyway, and it stays one that can take over.
    pub(super) fn do_without(&mut self, name: &str, min_copies_setting: usize) {
        if self.in_sync().count() > self.min_copies(min_copies_setting) {
            self.set_in_sync(name, false);
        }
    }
}
