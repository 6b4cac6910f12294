//! Changing the catalog: log first, apply once that is durable, and then answer.
//!
//! So nobody sees a tenant, a token, an extension or a setting that a crash could take back. One
//! change is on its way at a time, which keeps true whatever was checked when it was proposed.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use splinter_log::entry::{self, TenantId};
use splinter_wire::{ErrorKind, Failure, Version};

use super::job::{AgentChange, Caller, Head};
use super::step::Proposal;
use crate::catalog::{Amendment, Attachment, Change, Changes, RevisionHead, TenantHead};
use crate::durable::{Log, describe, unknown_outcome};
use crate::extension::Extension;
use crate::ledger::Ledgers;
use crate::membership::Reign;
use crate::node::Node;
use crate::settings::Key;
use crate::tenant::Tenant;
use splinter_store::{Store, Unlogged};

/// Is told whether an amendment has been applied.
type Continuation = Box<dyn FnOnce(&Node, Result<(), Failure>) + Send>;

pub(super) struct Pending {
    amendment: Amendment,
    continuation: Continuation,
    logged: Option<Version>,
}

impl Pending {
    pub(super) fn new(caller: Caller, Proposal { amendment, answer }: Proposal) -> Self {
        let continuation: Continuation =
            Box::new(|node, outcome| caller.answer(outcome.map(|()| answer(node)), &[]));
        Self { amendment, continuation, logged: None }
    }

    /// None if the request is over, with nothing to log.
    pub(super) fn of_agent(node: &Node, AgentChange { make, done }: AgentChange) -> Option<Self> {
        // The cluster agent may have stopped.
        let continuation: Continuation = Box::new(|_, outcome| drop(done.send(outcome)));
        match make() {
            Ok(amendment) if !amendment.changes.is_empty() => {
                Some(Self { amendment, continuation, logged: None })
            }
            outcome => {
                continuation(node, outcome.map(drop));
                None
            }
        }
    }
}

/// Logs and applies changes to the catalog.
pub(super) struct CatalogWriter {
    node: Arc<Node>,
    pub(super) log: Log,
    /// The one change that is on its way to the disk.
    pub(super) pending: Option<Pending>,
    /// What has been removed. It is kept until nobody else holds it, so that unloading code and
    /// freeing tables happen on this thread.
    removed_extensions: Vec<Arc<Extension>>,
    removed_tenants: Vec<Arc<Tenant>>,
}

impl CatalogWriter {
    pub(super) fn new(node: Arc<Node>) -> Self {
        let log = Log::new(node.journal.clone(), node.threads.len(), true);
        Self {
            node,
            log,
            pending: None,
            removed_extensions: Vec::new(),
            removed_tenants: Vec::new(),
        }
    }

    /// Frees what has been removed and is no longer used. Tells whether anything is left.
    pub(super) fn free_removed(&mut self) -> bool {
        let tenants = self.removed_tenants.len();
        self.removed_extensions.retain(|extension| Arc::strong_count(extension) > 1);
        self.removed_tenants.retain(|tenant| Arc::strong_count(tenant) > 1);
        if let Some(journal) =
            self.node.journal.as_ref().filter(|_| self.removed_tenants.len() < tenants)
        {
            // The files may now be large for what they hold.
            journal.writer.unpark();
        }
        !self.removed_extensions.is_empty() || !self.removed_tenants.is_empty()
    }

    /// Takes the pending change as far as it can go. Tells whether it waits for room in the log,
    /// in which case it is to be asked again shortly.
    pub(super) fn advance(&mut self) -> bool {
        let Some(mut pending) = self.pending.take() else { return false };
        let version = match pending.logged.map_or_else(|| self.append(&pending.amendment), Ok) {
            Ok(version) => *pending.logged.insert(version),
            Err(Unlogged::NotYet(_)) => {
                self.pending = Some(pending);
                return true;
            }
            Err(Unlogged::Fenced) => {
                let message =
                    "this server is a standby, and only its group's primary takes changes";
                (pending.continuation)(&self.node, Err(Failure::new(ErrorKind::Denied, message)));
                return false;
            }
            Err(Unlogged::Failed(failure)) => {
                (pending.continuation)(&self.node, Err(failure));
                return false;
            }
        };
        self.node.control_awaits_sync.store(true, SeqCst);
        let durability = self.log.durability();
        // A deposed primary applies what its log has, like any standby.
        let is_kept = durability.durable >= version
            || self
                .node
                .journal
                .as_ref()
                .is_some_and(|it| it.is_following() && it.synced() >= version);
        // Once the mark is past it, a log that loses its end cannot take it back unnoticed.
        let is_safe = match &self.node.journal {
            Some(journal) if is_kept => journal.mark_change(),
            Some(_) => durability.has_failed.then_some(false),
            None => Some(true),
        };
        let Some(is_safe) = is_safe else {
            self.pending = Some(pending);
            return false;
        };
        let Pending { amendment, continuation, .. } = pending;
        if is_kept {
            self.apply(amendment);
        }
        let outcome = match is_safe.then_some(()).ok_or_else(unknown_outcome) {
            Ok(()) if durability.durable < version => {
                let message =
                    "the server ceased to be the primary before its standbys had the change";
                Err(Failure::new(ErrorKind::OutcomeUnknown, message))
            }
            outcome => outcome,
        };
        self.count_step();
        continuation(&self.node, outcome);
        false
    }

    fn count_step(&self) {
        self.node
            .journal
            .as_ref()
            .inspect(|journal| _ = journal.catalog_steps.fetch_add(1, SeqCst));
    }

    fn append(
        &mut self,
        Amendment { changes, attachment, after }: &Amendment,
    ) -> Result<Version, Unlogged> {
        if self.node.is_following() {
            return Err(Unlogged::Fenced);
        }
        self.count_step();
        let logged = self.log.append(*after, &Changes::new(changes, attachment.clone()).entry());
        match (&logged, &self.node.journal) {
            (Ok(_), Some(journal)) => journal.hurry(),
            (Ok(_), None) => {}
            (Err(_), _) => self.count_step(),
        }
        logged
    }

    /// The catalog and the sessions, with every change that the log has up to its last cut.
    pub(super) fn describe(&self) -> Head {
        let journal = self.node.journal.as_ref().expect("a primary has a journal");
        let (version, mut blocks) = (Version(journal.tail().end().version), Vec::new());
        let mut block = Vec::new();
        entry::put(version, &Changes::new(&[Change::Reset], Attachment::None).entry(), &mut block);
        let Ok(tenants) = describe(&self.node, &mut block, |block| {
            blocks.push(std::mem::take(block));
            Ok::<_, Infallible>(())
        });
        // It may be waiting for that very standby.
        if let Some(Pending { amendment, logged: Some(logged), .. }) = &self.pending
            && *logged <= version
        {
            let changes = Changes::new(&amendment.changes, amendment.attachment.clone());
            entry::put(version, &changes.entry(), &mut block);
        }
        blocks.push(block);
        Head { version, blocks, tenants }
    }

    pub(super) fn apply(&mut self, Amendment { changes, attachment, .. }: Amendment) {
        let node = self.node.clone();
        for change in changes {
            match change {
                Change::Tenant(head) => self.set_tenant(&head),
                Change::RemoveTenant { tenant } => self.remove_tenant(tenant),
                Change::Reset => self.reset(),
                Change::Reign(reign) => node.cluster.iter().for_each(|it| it.set_reign(reign)),
                Change::Token(token) => node.registry.write().add_token(token),
                Change::RevokeToken { id } => {
                    node.registry.write().revoke_token(&id);
                    tracing::info!(token = id, "revoked");
                    node.announce_removal();
                }
                Change::Revoked { tenant, ids } => node.registry.write().revoked.add(tenant, ids),
                Change::Extension { tenant, name, revision } => {
                    self.set_extension(tenant, &name, Some((&revision, &attachment)));
                }
                Change::Sessions { tenant } => {
                    if let (Some(found), Attachment::Sessions(entries)) =
                        (node.registry.read().tenant_by_id(tenant), &attachment)
                    {
                        found.ledgers.load_all(found.id(), entries).expect("they were checked");
                    }
                }
                Change::Ordered { tenant, tables } => {
                    let found = node.registry.read().tenant_by_id(tenant).cloned();
                    found.inspect(|it| tables.iter().for_each(|table| it.store.load_order(table)));
                }
                Change::Membership(membership) => {
                    node.cluster
                        .as_ref()
                        .expect("only a cluster agent proposes it")
                        .set_membership(membership);
                }
                Change::RemoveExtension { tenant, name } => self.set_extension(tenant, &name, None),
                Change::Setting { key, value } => self.set(&key, value.as_deref()),
            }
        }
    }

    fn set(&self, key: &str, value: Option<&str>) {
        // It was checked when it was proposed, but perhaps by a primary of another release.
        if let Err(error) =
            Key::named(key).and_then(|key| self.node.settings.lock().command(key, value))
        {
            tracing::warn!("ignoring a setting of the primary: {error}");
        }
        self.node.apply_settings();
    }

    fn remove_tenant(&mut self, id: u64) {
        let removed = self.node.registry.write().remove_tenant(id);
        removed.as_ref().inspect(|it| tracing::info!(tenant = &*it.name, "removed"));
        self.removed_tenants.extend(removed);
        self.node.announce_removal();
    }

    fn reset(&mut self) {
        let node = self.node.clone();
        node.cluster.iter().for_each(|cluster| cluster.set_reign(Reign::COPYING));
        let ids = Vec::from_iter(node.registry.read().tenants().map(|tenant| tenant.id().0));
        ids.into_iter().for_each(|id| self.remove_tenant(id));
        let keys = Vec::from_iter(node.settings.lock().stored().map(|(key, _)| key));
        keys.into_iter().for_each(|key| self.set(key, None));
    }

    fn set_tenant(&self, head: &TenantHead) {
        let (node, known) = (&self.node, self.node.registry.read().tenant_by_id(head.id).cloned());
        if let Some(tenant) = known {
            *tenant.quota_bytes.lock() = head.quota_bytes;
            node.apply_quota(&tenant);
            tenant.set_history(head.history);
            if tenant.ownership() != head.ownership {
                node.apply_ownership(&tenant, head.ownership.clone());
                node.announce_removal();
            }
            return;
        }
        let store = Store::new(TenantId(head.id), node.hasher.clone(), node.memory.clone());
        node.add_tenant(head, store, Ledgers::default());
        tracing::info!(tenant = head.name, "added");
    }

    fn set_extension(
        &mut self,
        tenant: u64,
        name: &str,
        revision: Option<(&RevisionHead, &Attachment)>,
    ) {
        let tenant = self.node.registry.read().tenant_by_id(tenant).cloned();
        let tenant = tenant.expect("it was there when the change was proposed");
        match revision {
            Some((head, artifact)) => tenant.add_revision(name, head, artifact.clone()),
            None => tenant.forget_revisions(name),
        }
        // A move brings the earlier revisions first, and those are not loaded.
        let new = match revision {
            Some((_, Attachment::Extension(new))) => Some(new.clone()),
            _ => None,
        };
        if let Some(new) = &new {
            let hash = new.library.artifact().hash().to_string();
            tracing::info!(tenant = &*tenant.name, extension = name, hash, "installed");
        }
        if let Some(old) = tenant.replace_extension(name, new) {
            self.removed_extensions.push(old);
            self.node.announce_removal();
        }
        if let Some((_, Attachment::Unloadable(unloadable))) = revision {
            tenant.add_unloadable(name.into(), unloadable.clone());
        }
    }
}
