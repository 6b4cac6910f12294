//! The source's part in a move: showing a tenant to its target, and sealing it.

use std::sync::Arc;

use splinter_wire::request::Sealed;
use splinter_wire::{ErrorKind, Failure, Version};

use super::custody::{Party, whereabouts};
use super::desk::{Desk, SECOND, unreachable};
use super::directory::Move;
use super::messages::{Inventory, Lot};
use super::waiting::until;
use super::{Custody, Stage};
use crate::catalog::{Change, TenantHead};
use crate::control::Amendment;
use crate::node::Node;
use crate::tenant::Tenant;

/// Without a log no lock orders commits against the fence, so each thread may have given one more
/// version than it shows.
const FLOOR_MARGIN: u64 = 1 << 16;

/// The whole copy of a tenant that is here, served or sealed.
fn copy_of(
    node: &Node,
    Sealed { tenant, uid, view }: Sealed<'_>,
) -> Result<(Arc<Tenant>, Stage), Failure> {
    let found = node.registry.read().tenant(tenant).ok().and_then(|it| Some((it.custody()?, it)));
    let found = found.filter(|(it, _)| (it.uid, it.view) == (uid, view) && !it.is_partial());
    let lost = || {
        Failure::new(ErrorKind::NotFound, format!("the source no longer has the tenant {tenant:?}"))
    };
    found.map(|(custody, tenant)| (tenant, custody.stage)).ok_or_else(lost)
}

/// A tenant whose records can be pulled.
pub(crate) fn sealed_tenant(node: &Node, sealed: Sealed<'_>) -> Result<Arc<Tenant>, Failure> {
    match copy_of(node, sealed)? {
        (tenant, Stage::Sealed { .. }) => Ok(tenant),
        _ => Err(Failure::new(ErrorKind::Invalid, "the source has not sealed the tenant")),
    }
}

pub(super) fn inspect(node: &Node, lot: &Lot, target: &str) -> Result<Inventory, Failure> {
    let (tenant, stage) = copy_of(node, lot.sealed())?;
    let seal = match stage {
        Stage::Sealed { to, floor } if to.name == target => Some((to.id, floor)),
        Stage::Sealed { to, .. } => {
            return Err(Failure::new(
                ErrorKind::NotFound,
                whereabouts(&lot.tenant, &to.name, &to.address),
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
        extensions: extensions
            .map(|it| (it.manifest().name.clone(), it.library.artifact().hash().to_string()))
            .chain(unloadable)
            .collect(),
        revoked_tokens: node.registry.read().revoked.of(head.id),
        tables,
        order: node.key_order(),
        seal,
    })
}

pub(super) fn artifact(node: &Node, lot: &Lot, extension: &str) -> Result<Vec<u8>, Failure> {
    let (tenant, _) = copy_of(node, lot.sealed())?;
    if let Some(unloadable) = tenant.unloadable().get(extension) {
        return Ok(unloadable.artifact.to_vec());
    }
    // It has been removed since it was listed, which is no reason to call the move off.
    let extension = tenant.extension(extension).map_err(unreachable)?;
    Ok(extension.library.artifact().bytes().into())
}

/// Runs on the control thread, so that no other change to the tenant is on its way.
fn fence(node: &Node, lot: &Lot, to: Party) -> Result<Amendment, Failure> {
    let (tenant, Stage::Held) = copy_of(node, lot.sealed())? else { return Ok(Vec::new().into()) };
    if node.journal.as_ref().is_some_and(|journal| journal.refuses_writes()) {
        return Err(Failure::new(ErrorKind::Storage, "the source cannot write to its disk"));
    }
    tenant.store.fence(whereabouts(&tenant.name, &to.name, &to.address));
    let given = node.posts.iter().map(|post| Version(post.last_version.get()));
    let given = given.chain(node.journal.as_ref().map(|journal| journal.highest()));
    let floor = given.fold(tenant.store.floor(), Version::max).0 + FLOOR_MARGIN;
    let custody =
        Some(Custody { uid: lot.uid, view: lot.view, stage: Stage::Sealed { to, floor } });
    // Once this is durable, so is every commit that got past the fence.
    let changes = vec![Change::Tenant(TenantHead { custody, ..tenant.head() })];
    Ok(Amendment { after: Version(floor), ..changes.into() })
}

impl Desk {
    /// Gives what the target needs to serve, with the sessions.
    pub(super) async fn seal(
        &self,
        lot: Lot,
        target: Party,
        revision: i64,
    ) -> Result<(Inventory, Vec<u8>), Failure> {
        if inspect(&self.node, &lot, &target.name)?.seal.is_none() {
            self.within(
                SECOND,
                until(|| self.directory().revision_of_deed(&lot.tenant) >= revision),
            )
            .await;
            self.check_offer(&lot, &target, revision)?;
            let (asked, to) = (lot.clone(), target.clone());
            self.change(&lot.tenant, move |node| fence(node, &asked, to)).await?;
            tracing::info!(tenant = lot.tenant, "sealed for {:?}", target.name);
        }
        let (inventory, mut sessions) = (inspect(&self.node, &lot, &target.name)?, Vec::new());
        sealed_tenant(&self.node, lot.sealed())?
            .ledgers
            .all()
            .iter()
            .for_each(|it| it.describe(&mut sessions));
        Ok((inventory, sessions))
    }

    fn check_offer(&self, lot: &Lot, target: &Party, revision: i64) -> Result<(), Failure> {
        let (directory, offer) = (self.directory(), Some(Move::OfferedTo(target.name.clone())));
        let is_offered =
            directory.living(&lot.tenant).is_some_and(|it| it.uid == lot.uid && it.moving == offer);
        if is_offered
            && directory.revision_of_deed(&lot.tenant) == revision
            && self.cluster().is_listed_in(&directory)
        {
            return Ok(());
        }
        let cause = directory.obstacle().map_or(String::new(), |why| format!(": {why}"));
        Err(unreachable(format!(
            "the source and the target have not heard the same from etcd{cause}"
        )))
    }
}
