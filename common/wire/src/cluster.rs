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
    /// Its group's name.
    #[serde(default)]
    pub group: String,
    /// As etcd lists it.
    #[serde(default)]
    pub role: ServerRole,
    /// It rises with each new primary of its group.
    #[serde(default)]
    pub epoch: u64,
    /// How much of the primary's log it has yet to acknowledge, if it answered.
    #[serde(default)]
    pub lag_bytes: Option<u64>,
    /// Where clients and other servers reach it.
    pub address: String,
    /// Why it did not answer, if it did not.
    pub trouble: Option<String>,
    /// What keeps it from doing its part in its group, though it answered.
    #[serde(default)]
    pub hindrance: Option<String>,
    /// Whether it is giving its tenants away, and takes no others.
    pub is_draining: bool,
    /// The tenants that its group owns.
    pub tenants: u64,
    /// The memory that it holds for tenants, if it answered.
    pub used_bytes: Option<u64>,
}

/// A server's part in its group.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ServerRole {
    /// It serves the group's tenants.
    #[default]
    Primary,
    /// It has all that has been acknowledged, and can take over.
    Standby,
    /// It has yet to catch up.
    Learner,
}

impl ServerRole {
    /// Every role.
    pub const ALL: [Self; 3] = [Self::Primary, Self::Standby, Self::Learner];

    /// Its name, as JSON has it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Primary => "primary",
            Self::Standby => "standby",
            Self::Learner => "learner",
        }
    }
}

/// What a server knows of its own place in its group.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct GroupStats {
    /// The group's name.
    pub name: String,
    /// It is the primary only while it serves.
    pub role: ServerRole,
    /// The epoch of the last entry in its log.
    pub epoch: u64,
    /// How many of the group's servers are in sync, if etcd has said.
    pub copies: Option<u64>,
    /// How far it is behind or, if it is the primary, how far its slowest standby is.
    pub lag_bytes: u64,
    /// How often it has taken over from a primary that had failed.
    pub failovers: u64,
    /// How many tenants have moved here while it was the primary.
    pub moves: u64,
}

/// Where a tenant is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TenantStatus {
    /// Its name.
    pub name: String,
    /// The group that owns it.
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
