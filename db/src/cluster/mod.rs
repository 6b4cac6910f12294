//! Several servers: tenants are sharded through etcd, and move while they are served.
//!
//! ```text
//! etcd ─watch─▶ directory ─▶ greeter: who owns a tenant?
//!   ▲               │
//!   └─swaps──── agent ─changes─▶ control ─▶ log: this server's ownership of each tenant
//!               │  └─pulled pages─▶ workers
//!               └─requests, pulls─▶ other servers
//! ```
//!
//! etcd holds an [assignment](directory::Assignment) for each tenant, which says who should serve it.
//! Who may serve it is decided by [ownership](LocalOwnership) alone, which is in each server's own
//! log: a target serves only once the source has told it that it has durably stopped. So a directory
//! that is late, or no etcd at all, never makes two owners.

mod actions;
mod admission;
mod agent;
mod commands;
mod context;
mod directory;
mod draining;
pub(crate) mod etcd;
mod gateway;
mod handshake;
mod joining;
mod messages;
mod ownership;
mod peers;
mod pulling;
mod reconcile;
mod source;
mod survey;
mod target;
mod waiting;

use std::io;
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::task::Waker;

use parking_lot::{Condvar, Mutex, RwLock};
use serde::{Deserialize, Serialize};
use splinter_net::Link;
use splinter_wire::control::Command;

pub(crate) use self::admission::Admission;
pub(crate) use self::agent::ClusterAgent;
pub(crate) use self::commands::concerns_cluster;
use self::directory::Directory;
use self::etcd::Etcd;
pub use self::gateway::EtcdOptions;
pub(crate) use self::gateway::Gateway;
pub(crate) use self::handshake::{admit_peer, challenge};
use self::joining::JoinStatus;
pub(crate) use self::ownership::{LocalOwnership, MoveStage};
pub(crate) use self::source::sealed_tenant;
use crate::control::Caller;

/// Which cluster a server is in, and as whom. Its files keep this.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Membership {
    cluster: u64,
    /// By which the servers know each other.
    secret: [u8; 32],
    pub(crate) name: String,
    /// Tells this server's data from that of any other which has had its name.
    id: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) ousted: Option<Ousted>,
}

/// Why a server has stopped serving. Its files keep this, since etcd may be down when it restarts.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Ousted {
    /// It never starts again.
    Removed,
    /// A copy of its data directory took its place. It serves again once etcd lists it.
    Copied,
}

impl Ousted {
    pub(crate) const REMOVAL: &str =
        "this server was removed from the cluster; start a new one, with an empty data directory";
}

impl std::fmt::Debug for Membership {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("Membership").field("name", &self.name).finish_non_exhaustive()
    }
}

/// Begins a link to another server's address, and does not wait.
type Dial = Box<dyn FnMut(&str) -> io::Result<Box<dyn Link>> + Send>;

/// A server's name in a cluster, and its ways to etcd and to the others.
pub struct ClusterLinks {
    /// Its name.
    pub name: String,
    /// Where the others reach it.
    pub address: String,
    /// Its etcd.
    pub etcd: Box<dyn Etcd>,
    /// How it reaches the others.
    pub dial: Dial,
}

/// What a server's threads share of the cluster. No request reads it once its session is open.
pub(crate) struct Cluster {
    name: String,
    address: String,
    membership: Mutex<Option<Membership>>,
    /// Only the cluster agent writes it.
    directory: RwLock<Directory>,
    join_status: Mutex<JoinStatus>,
    standing_changed: Condvar,
    /// Commands for the cluster agent. Each has its place among its tenant's, which bounds them.
    commands: Mutex<Vec<(Caller, Command)>>,
    /// Why it serves nothing until it is restarted, if so.
    pub(crate) ban: OnceLock<String>,
    wants_default: AtomicBool,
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
            standing_changed: Condvar::new(),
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
    fn trusts(&self, directory: &Directory) -> bool {
        let own = self.membership.lock().as_ref().map(|membership| membership.cluster);
        directory.is_whole() && own.is_some() && own == directory.info.as_ref().map(|it| it.cluster)
    }

    /// Whether it also lists this server.
    fn is_listed_in(&self, directory: &Directory) -> bool {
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
