//! Changing the catalog: log first, apply once that is durable, and then answer.
//!
//! So nobody sees a tenant, a token, an extension or a setting that a crash could take back. One
//! change is on its way at a time, which keeps true whatever was checked when it was proposed.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use splinter_storage::entry::TenantId;
use splinter_wire::control::Answer;
use splinter_wire::{Failure, Version};

use super::{Caller, Control, Step};
use crate::catalog::{Change, Changes, TenantHead};
use crate::durable::{Unlogged, unknown_outcome};
use crate::extension::Extension;
use crate::ledger::Ledgers;
use crate::node::Node;
use crate::settings::Key;
use crate::store::Store;

/// Changes that have been checked, and take effect together.
pub(super) struct Proposal {
    pub(super) changes: Vec<Change>,
    /// What one of them installs.
    pub(super) extension: Option<Arc<Extension>>,
    /// Makes the answer, once they have been applied.
    pub(super) answer: Box<dyn FnOnce(&Node) -> Answer + Send>,
}

impl Proposal {
    pub(super) fn of(
        changes: Vec<Change>,
        answer: impl FnOnce(&Node) -> Answer + Send + 'static,
    ) -> Step {
        Step::Change(Self { changes, extension: None, answer: Box::new(answer) })
    }
}

pub(super) struct Pending {
    caller: Caller,
    proposal: Proposal,
    logged: Option<Version>,
}

impl Pending {
    pub(super) fn new(caller: Caller, proposal: Proposal) -> Self {
        Self { caller, proposal, logged: None }
    }
}

impl Control {
    /// Takes the pending change as far as it can go. Tells whether it waits for room in the log,
    /// which unlike a sync wakes nobody.
    pub(super) fn advance_change(&mut self) -> bool {
        let Some(mut pending) = self.pending.take() else { return false };
        let version = match pending.logged.map_or_else(|| self.append(&pending.proposal), Ok) {
            Ok(version) => *pending.logged.insert(version),
            Err(Unlogged::NotYet) => {
                self.pending = Some(pending);
                return true;
            }
            Err(Unlogged::Failed(failure)) => {
                pending.caller.answer(&self.node, Err(failure), &[]);
                return false;
            }
        };
        self.node.control_awaits_sync.store(true, SeqCst);
        let gate = self.log.gate();
        if gate.durable < version && !gate.has_failed {
            self.pending = Some(pending);
            return false;
        }
        let Pending { caller, proposal, .. } = pending;
        let outcome: Result<_, Failure> =
            if gate.durable < version { Err(unknown_outcome()) } else { Ok(self.apply(proposal)) };
        self.count_step();
        caller.answer(&self.node, outcome, &[]);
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
        Proposal { changes, extension, .. }: &Proposal,
    ) -> Result<Version, Unlogged> {
        self.count_step();
        let logged = self.log.append(Version(0), &Changes::new(changes, extension.clone()).entry());
        match (&logged, &self.node.journal) {
            (Ok(_), Some(journal)) => journal.hurry(),
            (Ok(_), None) => {}
            (Err(_), _) => self.count_step(),
        }
        logged
    }

    fn apply(&mut self, Proposal { changes, mut extension, answer }: Proposal) -> Answer {
        let node = self.node.clone();
        for change in changes {
            match change {
                Change::Tenant(head) => self.set_tenant(&head),
                Change::RemoveTenant { tenant } => {
                    let removed = node.registry.write().remove_tenant(tenant);
                    removed.as_ref().inspect(|it| tracing::info!(tenant = &*it.name, "removed"));
                    self.removed_tenants.extend(removed);
                    node.announce_removal();
                }
                Change::Token(token) => node.registry.write().add_token(token),
                Change::RevokeToken { id } => {
                    node.registry.write().revoke_token(&id);
                    tracing::info!(token = id, "revoked");
                    node.announce_removal();
                }
                Change::Extension { tenant, name } => {
                    self.set_extension(tenant, &name, extension.take())
                }
                Change::RemoveExtension { tenant, name } => self.set_extension(tenant, &name, None),
                Change::Setting { key, value } => {
                    let set = |key| node.settings.lock().command(key, value.as_deref());
                    Key::named(&key).and_then(set).expect("it was checked when it was proposed");
                    node.apply_settings();
                }
            }
        }
        answer(&node)
    }

    fn set_tenant(&self, head: &TenantHead) {
        let (node, known) = (&self.node, self.node.registry.read().tenant_by_id(head.id).cloned());
        if let Some(tenant) = known {
            *tenant.quota_bytes.lock() = head.quota_bytes;
            return node.apply_quota(&tenant);
        }
        let store = Store::new(TenantId(head.id), node.hasher.clone(), node.memory.clone());
        node.add_tenant(head, store, Ledgers::default());
        tracing::info!(tenant = head.name, "added");
    }

    fn set_extension(&mut self, tenant: u64, name: &str, new: Option<Arc<Extension>>) {
        let tenant = self.node.registry.read().tenant_by_id(tenant).cloned();
        let tenant = tenant.expect("it was there when the change was proposed");
        if let Some(new) = &new {
            let hash = new.library.artifact().hash().to_string();
            tracing::info!(tenant = &*tenant.name, extension = name, hash, "installed");
        }
        if let Some(old) = tenant.replace_extension(name, new) {
            self.removed_extensions.push(old);
            self.node.announce_removal();
        }
    }
}
