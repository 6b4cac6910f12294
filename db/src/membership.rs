//! A server's place in a cluster, as its files keep it.

use serde::{Deserialize, Serialize};

/// Which cluster a server is in, and as whom. Its files keep this.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Membership {
    pub(crate) cluster: u64,
    /// By which the servers know each other.
    pub(crate) secret: [u8; 32],
    pub(crate) name: String,
    /// Tells this server's data from that of any other which has had its name.
    pub(crate) id: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) ousted: Option<Excluded>,
}

/// Why a server has stopped serving. Its files keep this, since etcd may be down when it restarts.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Excluded {
    /// It never starts again.
    Removed,
    /// A copy of its data directory took its place. It serves again once etcd lists it.
    Copied,
}

impl Excluded {
    pub(crate) const REMOVAL: &str =
        "this server was removed from the cluster; start a new one, with an empty data directory";
}

impl std::fmt::Debug for Membership {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("Membership").field("name", &self.name).finish_non_exhaustive()
    }
}
