//! A server's place in a cluster, as its files keep it.

use serde::{Deserialize, Serialize};

use crate::catalog::{Attachment, Change, Changes};

/// Which cluster a server is in, and as whom. Its files keep this.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Membership {
    pub(crate) cluster: u64,
    /// By which the servers know each other.
    pub(crate) secret: [u8; 32],
    /// That of its group, whose servers all have the same membership.
    pub(crate) name: String,
    /// Tells this group's data from that of any other which has had its name.
    pub(crate) id: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) ousted: Option<Excluded>,
}

/// The time for which one server is its group's primary. The log's entries from here on are that one's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Reign {
    pub(crate) epoch: u64,
    /// The group may have other servers, so none serves after a restart until it has been elected.
    pub(crate) is_shared: bool,
}

impl Reign {
    /// That of a log with only part of a copy.
    pub(crate) const COPYING: Self = Self { epoch: 0, is_shared: true };

    pub(crate) fn changes(self) -> Changes {
        Changes::new(&[Change::Reign(self)], Attachment::None)
    }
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
