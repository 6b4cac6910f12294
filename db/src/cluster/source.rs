//! The source's part in a move: showing a tenant to its target, and sealing it.

use std::sync::Arc;

use splinter_wire::request::Sealed;
use splinter_wire::{ErrorKind, Failure, Version};

use super::commands::no_primary;
use super::context::{AgentContext, SECOND, unreachable};
use super::directory::Move;
use super::messages::{Inventory, SourceTenant};
use super::waiting::until;
use crate::catalog::Amendment;
use crate::catalog::{Change, TenantHead};
use crate::node::Node;
use crate::ownership::{LocalOwnership, MoveStage};
use crate::ownership::{MovePeer, whereabouts};
use crate::tenant::Tenant;

/// The whole copy of a tenant that is here, served or sealed.
fn copy_of(
    node: &Node,
    Sealed { tenant, uid, view }: Sealed<'_>,
) -> Result<(Arc<Tenant>, MoveStage), Failure> {
    let found = node.registry.read().tenant(tenant).ok().and_then(|it| Some((it.ownership()?, it)));
    let found = found.filter(|(it, _)| (it.uid, it.view) == (uid, view) && !it.is_partial());
    // Afterwards, since a standby may have only part of a tenant.
    if let Some(cluster) = node.cluster.as_ref().filter(|cluster| !cluster.is_serving()) {
        return Err(no_primary(&cluster.name));
    }
    let lost = || {
        Failure::new(ErrorKind::NotFound, format!("the source no longer has the tenant {tenant:?}"))
    };
    found.map(|(ownership, tenant)| (tenant, ownership.stage)).ok_or_else(lost)
}

/// A tenant whose records can be pulled.
pub(crate) fn sealed_tenant(node: &Node, sealed: Sealed<'_>) -> Result<Arc<Tenant>, Failure> {
    match copy_of(node, sealed)? {
        (tenant, MoveStage::Sealed { .. }) => Ok(tenant),
        _ => Err(Failure::new(ErrorKind::Invalid, "the source has not sealed the tenant")),
    }
}

pub(super) fn inspect(
    node: &Node,
    source_tenant: &SourceTenant,
    target: &str,
) -> Result<Inventory, Failure> {
    let (tenant, stage) = copy_of(node, source_tenant.sealed())?;
    let seal = match stage {
        MoveStage::Sealed { to, floor } if to.name == target => Some((to.id, floor)),
        MoveStage::Sealed { to, .. } => {
            return Err(Failure::new(
                ErrorKind::NotFound,
                whereabouts(&source_tenant.tenant, &to.name, &to.address),
            ));
        }
        _ => None,
    };
    let (guard, head) = (&crossbeam_epoch::pin(), tenant.head());
    let mut tables: Vec<_> = tenant
        .store
        .tables(guard)
        .map(|(name, it)| (name.to_vec(), it.len(guard) as u64))
        .collect();
    tables.sort_unstable();
    let extensions = tenant.extensions().into_iter();
    let unloadable = tenant.unloadable().into_keys().map(|name| (name, String::new()));
    Ok(Inventory {
        history: head.history,
        quota_bytes: head.quota_bytes,
        used_bytes: tenant.store.quota.used(),
        unspillable_bytes: tenant.store.unspillable_bytes(guard),
        extensions: extensions
            .map(|it| (it.manifest().name.clone(), it.library.artifact().hash().to_string()))
            .chain(unloadable)
            .collect(),
        revisions: tenant.all_revisions().into_iter().map(|(name, it)| (name, it.ids())).collect(),
        revoked_tokens: node.registry.read().revoked.of(head.id),
        tables,
        ordered_tables: tenant.store.ordered_tables(),
        order: node.key_order(),
        seal,
    })
}

pub(super) fn artifact(
    node: &Node,
    source_tenant: &SourceTenant,
    extension: &str,
    revision: Option<u64>,
) -> Result<Vec<u8>, Failure> {
    let (tenant, _) = copy_of(node, source_tenant.sealed())?;
    let revisions = tenant.revisions(extension).unwrap_or_default();
    let found = revision.map_or(revisions.oldest_first().last(), |number| revisions.get(number));
    // It has been removed since it was listed, which is no reason to call the move off.
    let found = found.ok_or_else(|| unreachable(tenant.no_extension(extension)))?;
    Ok(found.artifact.bytes().into())
}

/// Runs on the control thread, so that no other change to the tenant is on its way.
fn fence(node: &Node, source_tenant: &SourceTenant, to: MovePeer) -> Result<Amendment, Failure> {
    let (tenant, MoveStage::Held) = copy_of(node, source_tenant.sealed())? else {
        return Ok(Vec::new().into());
    };
    if node.journal.as_ref().is_some_and(|journal| journal.refuses_writes()) {
        return Err(Failure::new(ErrorKind::Storage, "the source cannot write to its disk"));
    }
    tenant.store.fence(whereabouts(&tenant.name, &to.name, &to.address));
    let floor = node.version_above_all(tenant.store.floor()).0;
    let ownership = Some(LocalOwnership {
        uid: source_tenant.uid,
        view: source_tenant.view,
        stage: MoveStage::Sealed { to, floor },
    });
    // Once this is durable, so is every commit that got past the fence.
    let changes = vec![Change::Tenant(TenantHead { ownership, ..tenant.head() })];
    Ok(Amendment { after: Version(floor), ..changes.into() })
}

impl AgentContext {
    /// Gives what the target needs to serve, with the sessions.
    pub(super) async fn seal(
        &self,
        source_tenant: SourceTenant,
        target: MovePeer,
        revision: i64,
    ) -> Result<(Inventory, Vec<u8>), Failure> {
        if inspect(&self.node, &source_tenant, &target.name)?.seal.is_none() {
            self.within(
                SECOND,
                until(|| {
                    self.directory().revision_of_assignment(&source_tenant.tenant) >= revision
                }),
            )
            .await;
            self.check_offer(&source_tenant, &target, revision)?;
            let (asked, to) = (source_tenant.clone(), target.clone());
            self.change(&source_tenant.tenant, move |node| fence(node, &asked, to)).await?;
            tracing::info!(tenant = source_tenant.tenant, "sealed for {:?}", target.name);
        }
        let (inventory, mut sessions) =
            (inspect(&self.node, &source_tenant, &target.name)?, Vec::new());
        sealed_tenant(&self.node, source_tenant.sealed())?
            .ledgers
            .all()
            .iter()
            .for_each(|it| it.describe(&mut sessions));
        Ok((inventory, sessions))
    }

    fn check_offer(
        &self,
        source_tenant: &SourceTenant,
        target: &MovePeer,
        revision: i64,
    ) -> Result<(), Failure> {
        let (directory, offer) = (self.directory(), Some(Move::OfferedTo(target.name.clone())));
        let is_offered = directory
            .living(&source_tenant.tenant)
            .is_some_and(|it| it.uid == source_tenant.uid && it.moving == offer);
        if is_offered
            && directory.revision_of_assignment(&source_tenant.tenant) == revision
            && self.cluster().acts_in(&directory)
        {
            return Ok(());
        }
        let cause = directory.obstacle().map_or(String::new(), |why| format!(": {why}"));
        Err(unreachable(format!(
            "the source and the target have not heard the same from etcd{cause}"
        )))
    }
}
