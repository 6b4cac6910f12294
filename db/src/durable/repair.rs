//! Letting a server start on a data directory that has lost the end of its log.

use splinter_log::entry::{self, Promise, Restored};
use splinter_log::repair::{Loss, SetAside};
use splinter_log::{Disk, Error};
use splinter_txn::KeyHasher;
use splinter_wire::Version;

use super::Recovered;
use crate::catalog::{Attachment, Change, Changes, TenantHead};
use crate::membership::Excluded;
use crate::ownership::MoveStage;

/// What a repair would do.
#[derive(Debug)]
pub struct Repair {
    /// What is lost.
    pub loss: Loss,
    /// The names of the tenants that are left.
    pub tenants: Vec<String>,
    /// The ids of the tokens that it revokes: all, if a revocation may be among what is lost.
    pub revoked_tokens: Vec<String>,
    /// The server's name in a cluster, if it must leave that. It may have forgotten that it gave a
    /// tenant away, and would be a second owner.
    pub leaves_cluster_as: Option<String>,
    /// Other servers of its group may have all that it has lost.
    pub has_replicas: bool,
    /// The tenants that were still arriving from another server, and so may lack records.
    pub incomplete_tenants: Vec<String>,
    /// Those that were about to move here, of which no record is left.
    expected_tenants: Vec<u64>,
}

impl Repair {
    /// Reads a data directory, and changes nothing. Gives none if a server can start on it.
    pub fn plan(disk: &dyn Disk) -> Result<Option<Self>, Error> {
        let nothing = || {
            Recovered::nothing(
                KeyHasher::new(rand::random()),
                std::sync::Arc::new(splinter_log::Void),
            )
        };
        let Some((loss, left)) = Loss::find(disk, nothing, Recovered::apply)? else {
            return Ok(None);
        };
        // A group's other servers would take what a repair logs for their primary's.
        let is_unsure = loss.may_include_catalog || left.reign.is_shared;
        // One that was removed stays so, or it would serve again.
        let membership =
            left.membership.filter(|it| is_unsure && it.ousted != Some(Excluded::Removed));
        let stage = |head: &TenantHead| {
            head.ownership.as_ref().filter(|_| membership.is_some()).map(|it| it.stage.clone())
        };
        let heads = left.tenants.into_values().map(|tenant| tenant.head);
        let (expected, kept): (Vec<_>, _) =
            heads.partition(|head| stage(head) == Some(MoveStage::Expected));
        let arriving =
            kept.iter().filter(|it| matches!(stage(it), Some(MoveStage::Arriving { .. })));
        Ok(Some(Self {
            incomplete_tenants: arriving.map(|head| head.name.clone()).collect(),
            tenants: kept.into_iter().map(|head| head.name).collect(),
            expected_tenants: expected.iter().map(|head| head.id).collect(),
            revoked_tokens: left.tokens.into_keys().filter(|_| is_unsure).collect(),
            leaves_cluster_as: membership.map(|membership| membership.name),
            has_replicas: left.reign.is_shared,
            loss,
        }))
    }

    /// Gives up what is lost.
    pub fn apply(&self, disk: &dyn Disk) -> Result<SetAside, Error> {
        let (version, mut entries) = (Version(self.loss.kept.version.0 + 1), Vec::new());
        let revoke = |id: &String| Change::RevokeToken { id: id.clone() };
        let mut changes: Vec<_> = self.revoked_tokens.iter().map(revoke).collect();
        changes.extend(self.expected_tenants.iter().map(|&tenant| Change::RemoveTenant { tenant }));
        entry::put(version, &Changes::new(&changes, Attachment::None).entry(), &mut entries);
        // Clients have seen versions and answers that are gone, so each tenant needs a new history.
        entry::put(version, &Promise { is_loose: true }, &mut entries);
        if self.leaves_cluster_as.is_some() {
            entry::put(version, &Restored {}, &mut entries);
        }
        self.loss.accept(disk, &entries, rand::random())
    }
}
