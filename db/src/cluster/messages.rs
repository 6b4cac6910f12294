//! What one server asks of another's cluster agent, and is told. Both travel as JSON in a command.

use serde::{Deserialize, Serialize};
use splinter_wire::control;
use splinter_wire::request::Sealed;

use crate::ownership::MovePeer;
use crate::revisions::RevisionId;

/// A tenant, as its source holds it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct SourceTenant {
    pub(super) tenant: String,
    pub(super) uid: u64,
    pub(super) view: u64,
}

impl SourceTenant {
    pub(super) fn sealed(&self) -> Sealed<'_> {
        Sealed { tenant: &self.tenant, uid: self.uid, view: self.view }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "request", rename_all = "snake_case")]
pub(super) enum Request {
    /// Answered by a [`Report`], once the server has acted on `revision` or has had time to.
    Report { revision: i64, scope: Scope },
    /// Answered by a [`Standing`](super::group::Standing). Of the rest, a standby takes only `Seize`.
    Standing,
    /// Has a primary hand over to a standby. Answered by nothing, once it has begun to.
    HandOver { to: String },
    /// Has a standby make itself the primary. Answered by nothing.
    Seize,
    /// Answered by a [`control::Tenant`].
    SetQuota { tenant: String, bytes: Option<u64> },
    /// Answered by an [`Inventory`].
    Inspect {
        #[serde(rename = "lot")]
        source_tenant: SourceTenant,
        target: String,
    },
    /// Answered by nothing, with the artifact attached.
    Fetch {
        #[serde(rename = "lot")]
        source_tenant: SourceTenant,
        extension: String,
        /// Without one, the installed revision.
        #[serde(default)]
        revision: Option<u64>,
    },
    /// Ends the source's service for good. Answered by an [`Inventory`] once that is durable, with
    /// the sessions attached. `revision` is that of the assignment, so that both have the same tokens.
    Seal {
        #[serde(rename = "lot")]
        source_tenant: SourceTenant,
        target: MovePeer,
        revision: i64,
    },
}

/// Which tenants a report is on.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Scope {
    None,
    One(String),
    All,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Report {
    pub(super) used_bytes: u64,
    /// What its limit allows beyond that, if it has one.
    pub(super) room_bytes: Option<u64>,
    /// It has acted on the revision.
    pub(super) is_settled: bool,
    /// The tenants that it serves.
    pub(super) served: Vec<control::Tenant>,
    pub(super) notes: std::collections::BTreeMap<String, Note>,
}

/// How a server's work on one tenant is going.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Note {
    pub(super) pulled_records: u64,
    pub(super) records: Option<u64>,
    pub(super) trouble: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Inventory {
    pub(super) history: u64,
    pub(super) quota_bytes: Option<u64>,
    pub(super) used_bytes: u64,
    /// About how much of that a server which spills would keep in memory.
    #[serde(default)]
    pub(super) unspillable_bytes: u64,
    /// Each with the hash of its artifact, or with none if the source cannot load it.
    pub(super) extensions: Vec<(String, String)>,
    /// Those of each extension, oldest first.
    #[serde(default)]
    pub(super) revisions: std::collections::BTreeMap<String, Vec<RevisionId>>,
    #[serde(default)]
    pub(super) revoked_tokens: Vec<String>,
    /// Each with the number of its records.
    pub(super) tables: Vec<(Vec<u8>, u64)>,
    #[serde(default)]
    pub(super) ordered_tables: Vec<Vec<u8>>,
    /// Names the order of the keys, which holds until the source restarts.
    pub(super) order: u64,
    /// If it has been sealed: the id of the server that it was sealed for, and its version floor.
    pub(super) seal: Option<(u64, u64)>,
}
