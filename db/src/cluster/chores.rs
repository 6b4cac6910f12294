//! Doing a server's [duties](Duty) for one tenant, until none is left.

use std::sync::Arc;

use rand::Rng;
use splinter_wire::{ErrorKind, Failure, HistoryId};

use super::desk::{Desk, MILLISECOND};
use super::directory::{Deed, Directory};
use super::duty::{Duty, Holding, claimed, duty};
use super::waiting::{race, until};
use super::{Custody, Stage};
use crate::catalog::{Change, StoredToken, TenantHead};
use crate::control::Amendment;
use crate::durable::unknown_outcome;
use crate::node::Node;
use crate::tenant::Tenant;

/// How often, and how far apart, it is looked whether a dropped copy has been freed.
const BURIAL_LOOKS: usize = 200;
const BURIAL_LOOK_NS: u64 = 10 * MILLISECOND;

/// A tenant's tokens as a deed has them.
fn tokens_of(node: &Node, tenant: &Tenant) -> Vec<StoredToken> {
    node.registry
        .read()
        .tokens(tenant)
        .map(|token| StoredToken { tenant: 0, ..token.clone() })
        .collect()
}

/// The changes that give the tenant with this id the `wanted` tokens.
fn mirror(tenant: u64, held: &[StoredToken], wanted: &[StoredToken]) -> Vec<Change> {
    let revoked = held.iter().filter(|token| !wanted.contains(token));
    let added = wanted.iter().filter(|token| !held.contains(token));
    let revoked = revoked.map(|token| Change::RevokeToken { id: token.id.clone() });
    revoked
        .chain(added.map(|token| Change::Token(StoredToken { tenant, ..token.clone() })))
        .collect()
}

/// A deed's tokens, without those that are known here to have been revoked.
fn unrevoked(node: &Node, tenant: &Tenant, deed: &Deed) -> Vec<StoredToken> {
    let revoked = node.registry.read().revoked.of(tenant.id().0);
    deed.tokens.iter().filter(|token| !revoked.contains(&token.id)).cloned().collect()
}

pub(super) fn token_changes(node: &Node, tenant: &Tenant, deed: &Deed) -> Vec<Change> {
    mirror(tenant.id().0, &tokens_of(node, tenant), &unrevoked(node, tenant, deed))
}

impl Desk {
    pub(super) fn duty_in(&self, directory: &Directory, name: &str) -> Option<Duty> {
        let (deed, local) = (directory.tenants.get(name), self.local(name));
        let holding = local.as_ref().map(|(tenant, custody)| Holding {
            custody,
            has_deeds_tokens: deed.is_none_or(|deed| deed.tokens == tokens_of(&self.node, tenant)),
            is_open: tenant.store.is_open(),
        });
        let is_durable = self.node.journal.is_some();
        duty(self.name(), is_durable, deed, holding)
            .filter(|_| self.cluster().is_listed_in(directory))
    }

    pub(super) async fn do_duties(&self, name: &str) {
        let (mut failures, mut is_troubled) = (0, false);
        let look = || {
            let directory = self.directory();
            let deed = directory.tenants.get(name).cloned().unwrap_or_default();
            Some((self.duty_in(&directory, name)?, deed, directory.revision_of_deed(name)))
        };
        while let Some((duty, deed, revision)) = look() {
            tracing::debug!(tenant = name, "{duty:?}");
            let Err(failure) = self.perform(name, duty, deed, revision).await else { continue };
            self.note_trouble(name, &failure);
            is_troubled = true;
            let has_changed = until(|| self.directory().revision_of_deed(name) != revision);
            race(has_changed, self.back_off(&mut failures)).await;
        }
        if is_troubled {
            self.note(name, |note| note.trouble = None);
        }
    }

    async fn perform(
        &self,
        name: &str,
        duty: Duty,
        deed: Deed,
        revision: i64,
    ) -> Result<(), Failure> {
        match (duty, self.local(name)) {
            (Duty::Claim | Duty::Release | Duty::Erase, _) => self.rewrite_deed(name, duty).await,
            (Duty::Create, _) => self.create(name, deed).await,
            (Duty::Receive, _) => self.receive(name, deed, revision).await,
            (Duty::Stand(why), local) => {
                if let Some((tenant, _)) = local.filter(|(tenant, _)| tenant.store.is_open()) {
                    tenant.store.fence(why.into());
                    self.node.announce_removal();
                }
                Err(Failure::new(ErrorKind::Invalid, why))
            }
            (Duty::Mirror, Some((tenant, _))) => self.mirror_tokens(name, tenant, deed).await,
            (Duty::Reopen, Some((tenant, _))) => {
                self.change(name, move |node| Ok(reopen(node, &tenant, &deed))).await
            }
            (Duty::Unfence, Some((tenant, _))) => {
                self.change(name, move |node| unfence(node, &tenant)).await
            }
            (Duty::Drop, Some((tenant, _))) => self.drop_copy(name, tenant).await,
            (_, None) => unreachable!("only this task removes the tenant"),
        }
    }

    /// Gives the tenant its deed's tokens, and takes those that had been revoked out of the deed.
    async fn mirror_tokens(
        &self,
        name: &str,
        tenant: Arc<Tenant>,
        deed: Deed,
    ) -> Result<(), Failure> {
        let (old, tokens) = (deed.clone(), unrevoked(&self.node, &tenant, &deed));
        self.change(name, move |node| Ok(token_changes(node, &tenant, &deed).into())).await?;
        if tokens == old.tokens {
            return Ok(());
        }
        self.amend(|draft| {
            if draft.directory.tenants.get(name) == Some(&old) {
                draft.set_deed(name, Some(Deed { tokens: tokens.clone(), ..old.clone() }));
            }
            Ok(())
        })
        .await
    }

    async fn rewrite_deed(&self, name: &str, duty: Duty) -> Result<(), Failure> {
        self.amend(|draft| {
            if self.duty_in(draft.directory, name) != Some(duty) {
                return Ok(());
            }
            let old = draft.directory.tenants.get(name).cloned();
            let new = match (duty, self.local(name)) {
                (Duty::Claim, Some((tenant, custody))) => {
                    let (uid, owner, tokens) =
                        (custody.uid, self.name().into(), tokens_of(&self.node, &tenant));
                    let old = old.unwrap_or(Deed { uid, owner, tokens, ..Deed::default() });
                    Some(claimed(self.name(), &old, &custody))
                }
                (Duty::Release, _) => old.map(|old| Deed { moving: None, ..old }),
                _ => None,
            };
            draft.set_deed(name, new);
            Ok(())
        })
        .await
    }

    async fn create(&self, name: &str, deed: Deed) -> Result<(), Failure> {
        let owned = name.to_owned();
        self.change(name, move |node| {
            let (id, history) =
                (node.registry.read().unused_id(), HistoryId(node.random.lock().next_u64()));
            let custody = Some(Custody { uid: deed.uid, view: deed.view, stage: Stage::Held });
            let mut changes = vec![Change::Tenant(TenantHead {
                custody,
                ..TenantHead::new(id, &owned, history)
            })];
            changes.extend(mirror(id.0, &[], &deed.tokens));
            Ok(changes.into())
        })
        .await
    }

    /// Waits for the memory too, so that freeing it does not hold up a move that comes next.
    async fn drop_copy(&self, name: &str, tenant: Arc<Tenant>) -> Result<(), Failure> {
        let (removal, remains) =
            (Change::RemoveTenant { tenant: tenant.id().0 }, Arc::downgrade(&tenant));
        drop(tenant);
        self.change(name, |_| Ok(vec![removal].into())).await?;
        for _ in (0..BURIAL_LOOKS).take_while(|_| remains.strong_count() > 0) {
            self.sleep(BURIAL_LOOK_NS).await;
        }
        self.change(name, |_| Ok(Vec::new().into())).await
    }
}

fn reopen(node: &Node, tenant: &Tenant, deed: &Deed) -> Amendment {
    let mut head = tenant.head();
    let old = head.custody.replace(Custody { uid: deed.uid, view: deed.view, stage: Stage::Held });
    // Clients may have seen what the target wrote, which is lost.
    if old.is_some_and(|old| !old.is_served()) {
        head.history = node.random.lock().next_u64();
    }
    let mut changes = token_changes(node, tenant, deed);
    changes.push(Change::Tenant(head));
    changes.into()
}

/// No seal is on its way while the control thread runs this, but a failed log may hold one.
fn unfence(node: &Node, tenant: &Tenant) -> Result<Amendment, Failure> {
    if node.journal.as_ref().is_some_and(|journal| journal.has_failed()) {
        return Err(unknown_outcome());
    }
    node.apply_custody(tenant, tenant.custody());
    Ok(Vec::new().into())
}
