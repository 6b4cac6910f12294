//! Doing a server's [actions](Action) for one tenant, until none is left.

use std::sync::Arc;

use rand::Rng;
use splinter_wire::{ErrorKind, Failure, HistoryId};

use super::context::{AgentContext, MILLISECOND};
use super::directory::{Assignment, Directory};
use super::reconcile::{Action, Holding, action, claimed};
use super::waiting::{race, until};
use crate::catalog::Amendment;
use crate::catalog::{Change, StoredToken, TenantHead};
use crate::durable::unknown_outcome;
use crate::node::Node;
use crate::ownership::{LocalOwnership, MoveStage};
use crate::tenant::Tenant;

/// How often, and how far apart, it is looked whether a dropped copy has been freed.
const FREED_CHECKS_MAX: usize = 200;
const BURIAL_LOOK_NS: u64 = 10 * MILLISECOND;

/// A tenant's tokens as an assignment has them.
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

/// An assignment's tokens, without those that are known here to have been revoked.
fn unrevoked(node: &Node, tenant: &Tenant, assignment: &Assignment) -> Vec<StoredToken> {
    let revoked = node.registry.read().revoked.of(tenant.id().0);
    assignment.tokens.iter().filter(|token| !revoked.contains(&token.id)).cloned().collect()
}

pub(super) fn token_changes(node: &Node, tenant: &Tenant, assignment: &Assignment) -> Vec<Change> {
    mirror(tenant.id().0, &tokens_of(node, tenant), &unrevoked(node, tenant, assignment))
}

impl AgentContext {
    pub(super) fn action_in(&self, directory: &Directory, name: &str) -> Option<Action> {
        let (assignment, local) = (directory.tenants.get(name), self.local(name));
        let holding = local.as_ref().map(|(tenant, ownership)| Holding {
            ownership,
            has_assignments_tokens: assignment
                .is_none_or(|assignment| assignment.tokens == tokens_of(&self.node, tenant)),
            is_open: tenant.store.is_open(),
        });
        let is_durable = self.node.files().is_some();
        action(self.name(), is_durable, assignment, holding)
            .filter(|_| self.cluster().acts_in(directory))
    }

    pub(super) async fn do_actions(&self, name: &str) {
        let (mut failures, mut is_troubled) = (0, false);
        let look = || {
            let directory = self.directory();
            let assignment = directory.tenants.get(name).cloned().unwrap_or_default();
            Some((
                self.action_in(&directory, name)?,
                assignment,
                directory.revision_of_assignment(name),
            ))
        };
        while let Some((action, assignment, revision)) = look() {
            tracing::debug!(tenant = name, "{action:?}");
            let Err(failure) = self.perform(name, action, assignment, revision).await else {
                continue;
            };
            self.note_trouble(name, &failure);
            is_troubled = true;
            let has_changed = until(|| self.directory().revision_of_assignment(name) != revision);
            race(has_changed, self.back_off(&mut failures)).await;
        }
        if is_troubled {
            self.note(name, |note| note.trouble = None);
        }
    }

    async fn perform(
        &self,
        name: &str,
        action: Action,
        assignment: Assignment,
        revision: i64,
    ) -> Result<(), Failure> {
        match (action, self.local(name)) {
            (Action::Claim | Action::Release | Action::Erase, _) => {
                self.rewrite_assignment(name, action).await
            }
            (Action::Create, _) => self.create(name, assignment).await,
            (Action::Receive, _) => self.receive(name, assignment, revision).await,
            (Action::Stand(why), local) => {
                if let Some((tenant, _)) = local.filter(|(tenant, _)| tenant.store.is_open()) {
                    tenant.store.fence(why.into());
                    self.node.announce_removal();
                }
                Err(Failure::new(ErrorKind::Invalid, why))
            }
            (Action::Mirror, Some((tenant, _))) => {
                self.mirror_tokens(name, tenant, assignment).await
            }
            (Action::Reopen, Some((tenant, _))) => {
                self.change(name, move |node| Ok(reopen(node, &tenant, &assignment))).await
            }
            (Action::Unfence, Some((tenant, _))) => {
                self.change(name, move |node| unfence(node, &tenant)).await
            }
            (Action::Drop, Some((tenant, _))) => self.drop_copy(name, tenant).await,
            (_, None) => unreachable!("only this task removes the tenant"),
        }
    }

    /// Gives the tenant its assignment's tokens, and removes the revoked ones from the assignment.
    async fn mirror_tokens(
        &self,
        name: &str,
        tenant: Arc<Tenant>,
        assignment: Assignment,
    ) -> Result<(), Failure> {
        let (old, tokens) = (assignment.clone(), unrevoked(&self.node, &tenant, &assignment));
        self.change(name, move |node| Ok(token_changes(node, &tenant, &assignment).into())).await?;
        if tokens == old.tokens {
            return Ok(());
        }
        self.amend(|draft| {
            if draft.directory.tenants.get(name) == Some(&old) {
                draft.set_assignment(
                    name,
                    Some(Assignment { tokens: tokens.clone(), ..old.clone() }),
                );
            }
            Ok(())
        })
        .await
    }

    async fn rewrite_assignment(&self, name: &str, action: Action) -> Result<(), Failure> {
        self.amend(|draft| {
            if self.action_in(draft.directory, name) != Some(action) {
                return Ok(());
            }
            let old = draft.directory.tenants.get(name).cloned();
            let new = match (action, self.local(name)) {
                (Action::Claim, Some((tenant, ownership))) => {
                    let (uid, owner, tokens) =
                        (ownership.uid, self.name().into(), tokens_of(&self.node, &tenant));
                    let old =
                        old.unwrap_or(Assignment { uid, owner, tokens, ..Assignment::default() });
                    Some(claimed(self.name(), &old, &ownership))
                }
                (Action::Release, _) => old.map(|old| Assignment { moving: None, ..old }),
                _ => None,
            };
            draft.set_assignment(name, new);
            Ok(())
        })
        .await
    }

    async fn create(&self, name: &str, assignment: Assignment) -> Result<(), Failure> {
        let owned = name.to_owned();
        self.change(name, move |node| {
            let (id, history) =
                (node.registry.read().unused_id(), HistoryId(node.random.lock().next_u64()));
            let ownership = Some(LocalOwnership {
                uid: assignment.uid,
                view: assignment.view,
                stage: MoveStage::Held,
            });
            let mut changes = vec![Change::Tenant(TenantHead {
                ownership,
                ..TenantHead::new(id, &owned, history)
            })];
            changes.extend(mirror(id.0, &[], &assignment.tokens));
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
        for _ in (0..FREED_CHECKS_MAX).take_while(|_| remains.strong_count() > 0) {
            self.sleep(BURIAL_LOOK_NS).await;
        }
        self.change(name, |_| Ok(Vec::new().into())).await
    }
}

fn reopen(node: &Node, tenant: &Tenant, assignment: &Assignment) -> Amendment {
    let mut head = tenant.head();
    let old = head.ownership.replace(LocalOwnership {
        uid: assignment.uid,
        view: assignment.view,
        stage: MoveStage::Held,
    });
    // Clients may have seen what the target wrote, which is lost.
    if old.is_some_and(|old| !old.is_served()) {
        head.history = node.random.lock().next_u64();
    }
    let mut changes = token_changes(node, tenant, assignment);
    changes.push(Change::Tenant(head));
    changes.into()
}

/// No seal is on its way while the control thread runs this, but a failed log may hold one.
fn unfence(node: &Node, tenant: &Tenant) -> Result<Amendment, Failure> {
    if node.journal.as_ref().is_some_and(|journal| journal.has_failed()) {
        return Err(unknown_outcome());
    }
    node.apply_ownership(tenant, tenant.ownership());
    Ok(Vec::new().into())
}
