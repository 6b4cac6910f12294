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
//! Who may serve it is decided by [ownership](crate::ownership::LocalOwnership) alone, which is in each server's own
//! log: a target serves only once the source has told it that it has durably stopped. So a directory
//! that is late, or no etcd at all, never makes two owners.
//!
//! An owner is a [group] of servers with one log. To the rest of the cluster its primary is the group.

mod actions;
mod admission;
mod agent;
mod commands;
mod context;
mod directory;
mod draining;
pub(crate) mod etcd;
mod gateway;
mod group;
mod handshake;
mod joining;
mod links;
mod messages;
mod peers;
mod pulling;
mod reconcile;
mod source;
mod state;
mod survey;
mod target;
mod waiting;

pub(crate) use self::admission::{Addresses, Admission};
pub(crate) use self::agent::ClusterAgent;
pub(crate) use self::commands::concerns_cluster;
pub use self::gateway::EtcdOptions;
pub(crate) use self::gateway::Gateway;
pub(crate) use self::group::{FOR_LOG, GROUP_SERVERS_MAX, Lease, Replica};
pub(crate) use self::handshake::{admit_peer, challenge};
pub use self::links::ClusterLinks;
pub(crate) use self::source::sealed_tenant;
pub(crate) use self::state::Cluster;
