//! What all of a server's threads know of its cluster.

use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::task::Waker;

use parking_lot::{Condvar, Mutex, RwLock};
use splinter_wire::control::Command;

use super::directory::Directory;
use super::links::ClusterLinks;
use crate::control::Caller;
use crate::membership::Membership;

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
    pub(super) name: String,
    pub(super) address: String,
    pub(super) membership: Mutex<Option<Membership>>,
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
    pub(crate) fn new(given: &ClusterLinks, membership: Option<Membership>, agent: Waker) -> Self {
        Self {
            name: given.name.clone(),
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

    /// Whether it also lists this server.
    pub(super) fn is_listed_in(&self, directory: &Directory) -> bool {
        let id = self.membership.lock().as_ref().map(|membership| membership.id);
        let listed = directory.servers.get(&self.name).filter(|it| it.address == self.address);
        self.trusts(directory) && self.ban.get().is_none() && listed.map(|member| member.id) == id
    }

    /// Gives the cluster agent a command to answer.
    pub(crate) fn submit(&self, caller: Caller, command: Command) {
        self.commands.lock().push((caller, command));
        self.agent.wake_by_ref();
    }

    pub(crate) fn discard_commands(&self) {
        self.commands.lock().clear();
    }
}
