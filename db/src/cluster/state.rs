//! What all of a server's threads know of its cluster.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};
use std::task::Waker;

use parking_lot::{Condvar, Mutex, RwLock};
use splinter_net::Stream;
use splinter_wire::control::Command;

use super::directory::{Directory, Draft, Group};
use super::group::{GroupTime, Lease, Order, Replica, Roster, Service};
use super::links::ClusterLinks;
use crate::control::Caller;
use crate::membership::{Membership, Reign};
use crate::node::Node;
use crate::settings::Key;

#[derive(Default)]
pub(super) enum JoinStatus {
    #[default]
    Waiting,
    Listed,
    /// What no waiting will change.
    Refused(String),
}

/// What a server's threads share of the cluster. No request reads it once its session is open.
pub(crate) struct Cluster {
    /// Its group's name, and its own.
    pub(super) name: String,
    pub(super) node: String,
    /// It was started with a group, which etcd must then show.
    pub(super) has_group: bool,
    pub(super) address: String,
    pub(super) membership: Mutex<Option<Membership>>,
    pub(super) reign: Mutex<Reign>,
    pub(super) replica: Mutex<Replica>,
    pub(super) service: Mutex<Service>,
    pub(crate) lease: Arc<Lease>,
    pub(crate) time: GroupTime,
    /// Standbys' new connections, for the cluster agent.
    pub(super) standbys: Mutex<Vec<Stream>>,
    pub(super) order: Mutex<Option<Order>>,
    /// Only the cluster agent writes it.
    pub(super) directory: RwLock<Directory>,
    pub(super) join_status: Mutex<JoinStatus>,
    pub(super) join_status_changed: Condvar,
    /// Commands for the cluster agent. Each has its place among its tenant's, which bounds them.
    pub(super) commands: Mutex<Vec<(Caller, Command)>>,
    /// Why it serves nothing until it is restarted, if so.
    pub(crate) ban: OnceLock<String>,
    pub(super) wants_default: AtomicBool,
    pub(crate) awaits_sync: AtomicBool,
    pub(crate) agent: Waker,
}

impl Cluster {
    pub(crate) fn new(
        given: &ClusterLinks,
        (membership, reign, replica): (Option<Membership>, Reign, Replica),
        node: &Node,
        agent: Waker,
    ) -> Self {
        let mut service = Service::default();
        service.is_serving = !reign.is_shared && node.setting(Key::MinCopies) <= 1;
        Self {
            name: given.group_name().into(),
            node: given.name.clone(),
            has_group: given.group.is_some(),
            reign: Mutex::new(reign),
            replica: Mutex::new(replica),
            service: Mutex::new(service),
            lease: Arc::new(Lease::new(node.clock.clone())),
            time: GroupTime::default(),
            standbys: Mutex::default(),
            order: Mutex::default(),
            address: given.address.clone(),
            membership: Mutex::new(membership),
            directory: RwLock::default(),
            join_status: Mutex::default(),
            join_status_changed: Condvar::new(),
            commands: Mutex::default(),
            ban: OnceLock::new(),
            wants_default: AtomicBool::new(false),
            awaits_sync: AtomicBool::new(false),
            agent,
        }
    }

    pub(crate) fn membership(&self) -> Option<Membership> {
        self.membership.lock().clone()
    }

    pub(crate) fn set_membership(&self, membership: Membership) {
        *self.membership.lock() = Some(membership);
    }

    /// Whether the directory is that of this server's cluster, and all of it could be read.
    pub(super) fn trusts(&self, directory: &Directory) -> bool {
        let own = self.membership.lock().as_ref().map(|membership| membership.cluster);
        directory.is_whole() && own.is_some() && own == directory.info.as_ref().map(|it| it.cluster)
    }

    /// This server's group, if the directory has that very one.
    fn group_in<'d>(&self, directory: &'d Directory) -> Option<&'d Group> {
        let id = self.membership.lock().as_ref().map(|membership| membership.id);
        directory.groups.get(&self.name).filter(|it| Some(it.id) == id && self.trusts(directory))
    }

    pub(super) fn roster_in(&self, directory: &Directory) -> Option<Roster> {
        self.group_in(directory).map(|group| group.roster(&self.name))
    }

    pub(super) fn explicit_roster_in<'d>(&self, directory: &'d Directory) -> Option<&'d Roster> {
        self.group_in(directory)?.roster.as_ref()
    }

    /// Whether etcd has lost the group as of this epoch, or has yet to show it here.
    pub(super) fn is_forgotten_in(&self, directory: &Directory, epoch: u64) -> bool {
        let is_earlier = |group: &Group| group.roster.as_ref().is_none_or(|it| it.epoch < epoch);
        let is_absent = self.trusts(directory) && !directory.groups.contains_key(&self.name);
        is_absent || self.group_in(directory).is_some_and(is_earlier)
    }

    /// Whether the directory lists this server, as it is now.
    pub(super) fn is_listed_in(&self, directory: &Directory) -> bool {
        let is_listed = |group: &Group| {
            let Some(roster) = &group.roster else {
                return !self.has_group && !self.reign().is_shared && group.address == self.address;
            };
            let (replica, seat) = (self.replica.lock(), roster.servers.get(&self.node));
            let seat = seat.filter(|seat| seat.address == self.address && replica.is_renewed());
            seat.is_some_and(|seat| seat.incarnation == replica.incarnation())
        };
        self.ban.get().is_none() && self.group_in(directory).is_some_and(is_listed)
    }

    /// Whether this server is the one to act for its group.
    pub(super) fn acts_in(&self, directory: &Directory) -> bool {
        let leads = || self.explicit_roster_in(directory).is_none_or(|it| it.is_led_by(&self.node));
        self.is_serving() && self.is_listed_in(directory) && leads()
    }

    /// Drafts the group with this roster.
    pub(super) fn write_roster(&self, draft: &mut Draft<'_>, roster: Roster) {
        let listed = draft.directory.groups.get(&self.name);
        let id = self.membership().map(|own| own.id).expect("only a member has a roster");
        let address = roster.servers[&roster.primary].address.clone();
        let is_draining = listed.is_some_and(|group| group.is_draining);
        draft.rewrite_group(
            &self.name,
            Some(Group { id, address, is_draining, roster: Some(roster) }),
        );
    }

    /// Gives the cluster agent a command to answer.
    pub(crate) fn submit(&self, caller: Caller, command: Command) {
        self.commands.lock().push((caller, command));
        self.agent.wake_by_ref();
    }

    pub(crate) fn discard_commands(&self) {
        self.commands.lock().clear();
        self.standbys.lock().clear();
    }
}
