//! The target's part in a move, up to the moment at which it serves.
//!
//! All that takes long is done before the source is asked to seal, since clients wait from then on.

use std::sync::Arc;

use rand::Rng;
use splinter_artifact::Artifact;
use splinter_sandbox::Library;
use splinter_wire::{ErrorKind, Failure, HistoryId, Malformed, Version};

use super::actions::token_changes;
use super::context::MILLISECOND;
use super::context::{AgentContext, unreachable};
use super::directory::{Assignment, Move};
use super::messages::{Inventory, Request, SourceTenant};
use super::peers::Urgency;
use crate::catalog::Amendment;
use crate::catalog::{Attachment, Change, RevisionHead, TenantHead};
use crate::extension::Extension;
use crate::ledger::Ledgers;
use crate::ownership::MovePeer;
use crate::ownership::{LocalOwnership, MoveStage};
use crate::revisions::heads;
use crate::tenant::Tenant;

/// A move, as its target sees it.
struct IncomingMove<'a> {
    context: &'a AgentContext,
    source_tenant: SourceTenant,
    source: MovePeer,
}

impl AgentContext {
    /// Takes a tenant over, or calls its move off if that cannot be and the source still serves.
    pub(super) async fn receive(
        &self,
        name: &str,
        assignment: Assignment,
        revision: i64,
    ) -> Result<(), Failure> {
        let (source, _) = assignment.parties().expect("it is moving");
        let view = assignment.view - u64::from(assignment.owner == self.name());
        let source_tenant = SourceTenant { tenant: name.into(), uid: assignment.uid, view };
        let incoming =
            IncomingMove { context: self, source_tenant, source: self.move_peer(source)? };
        let inventory = match incoming
            .ask::<Inventory>(Request::Inspect {
                source_tenant: incoming.source_tenant.clone(),
                target: self.name().into(),
            })
            .await
        {
            Err(failure) if failure.kind == ErrorKind::NotFound => {
                return self.call_off(name, &assignment, failure).await;
            }
            inspected => inspected?.0,
        };
        if self.local(name).is_none()
            && let Err(failure) = incoming.expect(&inventory).await
        {
            let is_final = failure.kind != ErrorKind::Unreachable && inventory.seal.is_none();
            return if is_final {
                self.call_off(name, &assignment, failure).await
            } else {
                Err(failure)
            };
        }
        if inventory.seal.is_none() {
            // What an earlier try has left undone is best fetched while the source still serves.
            incoming.match_extensions(&*incoming.tenant()?, &inventory).await?;
        }
        incoming.take_over(assignment, revision).await
    }

    fn move_peer(&self, name: &str) -> Result<MovePeer, Failure> {
        let member = self.directory().groups.get(name).cloned();
        let member = member
            .ok_or_else(|| unreachable(format!("the group {name:?} is not in the cluster")))?;
        Ok(MovePeer { name: name.into(), id: member.id, address: member.address })
    }

    async fn call_off(
        &self,
        name: &str,
        assignment: &Assignment,
        failure: Failure,
    ) -> Result<(), Failure> {
        if !matches!(assignment.moving, Some(Move::OfferedTo(_))) {
            return Err(failure);
        }
        let why = format!("the move to {:?} was called off: {failure}", self.name());
        tracing::warn!(tenant = name, "{why}");
        self.amend(|draft| {
            if draft.directory.tenants.get(name) == Some(assignment) {
                draft.set_assignment(
                    name,
                    Some(Assignment {
                        moving: None,
                        failure: Some(why.clone()),
                        ..assignment.clone()
                    }),
                );
            }
            Ok(())
        })
        .await
    }
}

impl IncomingMove<'_> {
    async fn ask<T: serde::de::DeserializeOwned>(
        &self,
        request: Request,
    ) -> Result<(T, Vec<u8>), Failure> {
        let urgency =
            if matches!(request, Request::Fetch { .. }) { Urgency::Bulk } else { Urgency::Urgent };
        self.context.ask(&self.context.way_to(&self.source.name, None, urgency)?, &request).await
    }

    fn ownership(&self, stage: MoveStage) -> Option<LocalOwnership> {
        Some(LocalOwnership {
            uid: self.source_tenant.uid,
            view: self.source_tenant.view + 1,
            stage,
        })
    }

    fn tenant(&self) -> Result<Arc<Tenant>, Failure> {
        self.context.node.registry.read().tenant(&self.source_tenant.tenant)
    }

    async fn fetch(&self, name: &str, revision: Option<u64>) -> Result<Vec<u8>, Failure> {
        let (source_tenant, extension) = (self.source_tenant.clone(), name.into());
        let ((), bytes) = self.ask(Request::Fetch { source_tenant, extension, revision }).await?;
        Ok(bytes)
    }

    /// Loads the revision that was the installed one when the inventory was made.
    async fn load(&self, name: &str, inventory: &Inventory) -> Result<Arc<Extension>, Failure> {
        let installed = inventory.revisions.get(name).and_then(|ids| ids.last());
        let bytes = self.fetch(name, installed.map(|id| id.number)).await?;
        let cannot_run = |error: &dyn std::fmt::Display| {
            let message = format!("the target cannot run the extension {name:?}: {error}");
            Failure::new(ErrorKind::Unsupported, message)
        };
        let artifact = Artifact::parse(bytes).map_err(|error| cannot_run(&error))?;
        let library = Library::load(artifact).map_err(|error| cannot_run(&error))?;
        // The tenant may be waiting for it.
        library.compile_next();
        while !library.is_ready().map_err(|error| cannot_run(&error))? {
            self.context.sleep(10 * MILLISECOND).await;
        }
        Ok(Arc::new(Extension::new(library, self.context.node.threads.len())))
    }

    /// Installs an extension after its earlier revisions, in place of any that are here.
    async fn install(
        &self,
        extension: Arc<Extension>,
        inventory: &Inventory,
    ) -> Result<(), Failure> {
        let name = &extension.manifest().name.clone();
        let mut earlier = inventory.revisions.get(name).map_or(Vec::new(), |ids| heads(ids));
        let installed = earlier.pop().unwrap_or_default();
        for head in earlier {
            let artifact = Attachment::Artifact(self.fetch(name, Some(head.number)).await?.into());
            self.add_revision(name, head, artifact).await?;
        }
        self.add_revision(name, installed, Attachment::Extension(extension)).await
    }

    async fn add_revision(
        &self,
        name: &str,
        revision: RevisionHead,
        attachment: Attachment,
    ) -> Result<(), Failure> {
        let change =
            Change::Extension { tenant: self.tenant()?.id().0, name: name.into(), revision };
        let amendment = Amendment { attachment, ..vec![change].into() };
        self.context.change(&self.source_tenant.tenant, |_| Ok(amendment)).await
    }

    /// Makes sure that the tenant can run here, and logs that it is coming.
    async fn expect(&self, inventory: &Inventory) -> Result<(), Failure> {
        let bytes = inventory.used_bytes;
        if inventory.seal.is_none() && !self.context.node.memory.has_room_for(bytes as i64) {
            let message = format!(
                "the tenant's {bytes} bytes would take the target past its limit (max-memory-bytes)"
            );
            return Err(Failure::new(ErrorKind::Quota, message));
        }
        if inventory.seal.is_none() {
            self.context.node.spill.check_room(inventory.unspillable_bytes as i64)?;
        }
        let mut extensions = Vec::new();
        for (name, _) in &inventory.extensions {
            extensions.push(self.load(name, inventory).await?);
        }
        let (name, history, ownership) = (
            self.source_tenant.tenant.clone(),
            HistoryId(inventory.history),
            self.ownership(MoveStage::Expected),
        );
        self.context
            .change(&self.source_tenant.tenant, move |node| {
                let head = TenantHead::new(node.registry.read().unused_id(), &name, history);
                Ok(vec![Change::Tenant(TenantHead { ownership, ..head })].into())
            })
            .await?;
        for extension in extensions {
            self.install(extension, inventory).await?;
        }
        Ok(())
    }

    async fn take_over(&self, mut assignment: Assignment, revision: i64) -> Result<(), Failure> {
        let (context, tenant, target) =
            (self.context, self.tenant()?, self.context.move_peer(self.context.name())?);
        if context.node.journal.as_ref().is_some_and(|journal| journal.refuses_writes()) {
            return Err(Failure::new(ErrorKind::Storage, "the target cannot write to its disk"));
        }
        let seal = Request::Seal {
            source_tenant: self.source_tenant.clone(),
            target: target.clone(),
            revision,
        };
        let (inventory, sessions) = self.ask::<Inventory>(seal).await?;
        let (sealed_for, floor) = inventory.seal.ok_or(Malformed)?;
        let mut changes = self.match_extensions(&tenant, &inventory).await?;
        let ids = inventory.revoked_tokens;
        assignment.tokens.retain(|token| !ids.contains(&token.id));
        changes.extend(token_changes(&context.node, &tenant, &assignment));
        changes.push(Change::Revoked { tenant: tenant.id().0, ids });
        changes.extend(Change::ordering(tenant.id(), inventory.ordered_tables));
        let (from, bytes) = (self.source.clone(), inventory.used_bytes);
        let ownership = self.ownership(MoveStage::Arriving { from, floor, bytes });
        let mut head = TenantHead {
            history: inventory.history,
            quota_bytes: inventory.quota_bytes,
            ownership,
            ..tenant.head()
        };
        // What cannot be read must not reach the log.
        Ledgers::default().load_all(tenant.id(), &sessions)?;
        let mut attachment = Attachment::Sessions(sessions.into());
        if sealed_for != target.id {
            // This server has lost its memory since, and with that whatever it had served.
            (head.history, attachment) = (context.node.random.lock().next_u64(), Attachment::None);
        }
        // A new history empties the ledgers, and the store must open last.
        changes.push(Change::Tenant(TenantHead {
            ownership: self.ownership(MoveStage::Expected),
            ..head.clone()
        }));
        changes.extend([Change::Sessions { tenant: head.id }, Change::Tenant(head)]);
        context
            .change(&tenant.name, move |_| {
                Ok(Amendment { changes, attachment, after: Version(floor) })
            })
            .await?;
        context.cluster().service.lock().moves += 1;
        tracing::info!(tenant = &*tenant.name, "serving, and pulling from {:?}", self.source.name);
        Ok(())
    }

    /// Installs what has changed since the tenant was inspected, and gives the removals.
    async fn match_extensions(
        &self,
        tenant: &Tenant,
        inventory: &Inventory,
    ) -> Result<Vec<Change>, Failure> {
        for (name, hash) in &inventory.extensions {
            let is_loaded = tenant
                .extension(name)
                .is_ok_and(|it| it.library.artifact().hash().to_string() == *hash);
            let ids = tenant.revisions(name).unwrap_or_default().ids();
            if !is_loaded || inventory.revisions.get(name).is_some_and(|listed| *listed != ids) {
                self.install(self.load(name, inventory).await?, inventory).await?;
            }
        }
        let names = tenant.all_revisions().into_keys();
        let gone =
            names.filter(|name| inventory.extensions.iter().all(|(listed, _)| listed != name));
        Ok(gone.map(|name| Change::RemoveExtension { tenant: tenant.id().0, name }).collect())
    }
}
