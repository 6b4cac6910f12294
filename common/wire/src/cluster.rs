//! A cluster, as commands report it.

use serde::{Deserialize, Serialize};

/// What one server knows of its cluster, and what the others have told it just now.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ClusterStatus {
    /// Why it cannot follow etcd, if so. The rest may then be out of date.
    pub etcd_trouble: Option<String>,
    /// The servers, by name.
    pub servers: Vec<ServerStatus>,
    /// The tenants, by name.
    pub tenants: Vec<TenantStatus>,
}

/// One server of a cluster.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ServerStatus {
    /// Its name.
    pub name: String,
    /// Where clients and other servers reach it.
    pub address: String,
    /// Why it did not answer, if it did not.
    pub trouble: Option<String>,
    /// Whether it is giving its tenants away, and takes no others.
    pub is_draining: bool,
    /// The tenants that it owns.
    pub tenants: u64,
    /// The memory that it holds for tenants, if it answered.
    pub used_bytes: Option<u64>,
}

/// Where a tenant is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TenantStatus {
    /// Its name.
    pub name: String,
    /// The server that owns it.
    pub server: String,
    /// 1 at first, and one more after each move.
    pub view: u64,
    /// The move that is under way.
    pub moving: Option<MoveStatus>,
    /// Why that move is stalled, or why the last move was cancelled.
    pub trouble: Option<String>,
}

/// A move that is under way.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MoveStatus {
    /// The source.
    pub from: String,
    /// The target.
    pub to: String,
    /// How many records the target has pulled in the background.
    pub pulled_records: u64,
    /// How many there are, once the source has said.
    pub records: Option<u64>,
}
