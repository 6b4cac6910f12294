//! The commands that change tenants and tokens in a cluster, and other servers' requests.

use std::sync::atomic::Ordering::SeqCst;

use rand::Rng;
use serde::Serialize;
use splinter_wire::control::{self, Answer, Command};
use splinter_wire::{DEFAULT_TENANT, ErrorKind, Failure, Rights};

use super::context::{AgentContext, SECOND, unreachable};
use super::directory::{Assignment, Directory, Move};
use super::group::Order;
use super::messages::{Request, Scope};
use super::peers::Urgency;
use super::source;
use super::survey::{least_loaded, summary_in};
use super::waiting::until;
use crate::catalog::{Change, StoredToken, TenantHead};
use crate::control::{Caller, check_removal, check_token_request, new_token};
use crate::ownership::MoveStage;
use crate::registry::{
    Identity, check_name, check_room_for_token, no_tenant, no_token, tenant_exists,
};
use crate::stats;

/// Until a server is this old, a command waits for it to hear from etcd.
const STARTING_NS: u64 = 6 * SECOND;

/// How long a move waits for a target that may have just been started.
const TARGET_TIMEOUT_NS: u64 = 3 * SECOND;

/// Whether the cluster agent answers it on a cluster's server.
pub(crate) fn concerns_cluster(command: &Command) -> bool {
    use Command::*;
    matches!(
        command,
        AddTenant { .. }
            | ListTenants
            | RemoveTenant { .. }
            | SetQuota { .. }
            | AddToken { .. }
            | RevokeToken { .. }
            | ClusterStatus { .. }
            | MoveTenant { .. }
            | DrainServer { .. }
            | RemoveServer { .. }
            | Promote { .. }
            | Peer { .. }
    )
}

pub(super) fn assignment_of(directory: &Directory, name: &str) -> Result<Assignment, Failure> {
    directory.living(name).cloned().ok_or_else(|| no_tenant(name))
}

pub(super) fn no_server(name: &str) -> Failure {
    let message = format!("there is no server {name:?}; `splinter cluster status` shows the names");
    Failure::new(ErrorKind::NotFound, message)
}

pub(super) fn no_primary(group: &str) -> Failure {
    unreachable(format!("the group {group:?} has no primary that serves just now"))
}

fn said(answer: impl Serialize, attachment: Vec<u8>) -> (Answer, Vec<u8>) {
    (
        Answer::Peer { said: serde_json::to_value(answer).expect("an answer is plain data") },
        attachment,
    )
}

impl AgentContext {
    pub(super) async fn answer(&self, caller: Caller, command: Command) {
        let outcome = match command {
            Command::Peer { request } => self.answer_peer(request).await,
            command => {
                self.obey(&caller.identity, command).await.map(|answer| (answer, Vec::new()))
            }
        };
        match outcome {
            Ok((answer, attachment)) => caller.answer(Ok(answer), &attachment),
            Err(failure) => caller.answer(Err(failure), &[]),
        }
    }

    async fn answer_peer(&self, request: serde_json::Value) -> Result<(Answer, Vec<u8>), Failure> {
        let unknown = |error| {
            Failure::new(ErrorKind::Unsupported, format!("the request is unreadable: {error}"))
        };
        Ok(match serde_json::from_value(request).map_err(unknown)? {
            Request::Standing => said(self.standing(), Vec::new()),
            Request::Seize => said(self.obey_order(Order::Seize).await?, Vec::new()),
            _ if !self.cluster().is_serving() => return Err(no_primary(self.name())),
            Request::HandOver { to } => {
                said(self.obey_order(Order::HandOver(to)).await?, Vec::new())
            }
            Request::Report { revision, scope } => {
                said(self.report(revision, &scope).await, Vec::new())
            }
            Request::SetQuota { tenant, bytes } => {
                said(self.set_quota_here(&tenant, bytes).await?, Vec::new())
            }
            Request::Inspect { source_tenant, target } => {
                said(source::inspect(&self.node, &source_tenant, &target)?, Vec::new())
            }
            Request::Fetch { source_tenant, extension, revision } => {
                said((), source::artifact(&self.node, &source_tenant, &extension, revision)?)
            }
            Request::Seal { source_tenant, target, revision } => {
                let (inventory, sessions) = self.seal(source_tenant, target, revision).await?;
                said(inventory, sessions)
            }
        })
    }

    fn check_listed(&self) -> Result<(), Failure> {
        let directory = self.directory();
        let unlisted = || {
            unreachable(
                directory.obstacle().unwrap_or_else(|| "etcd does not list this server".into()),
            )
        };
        self.cluster().is_listed_in(&directory).then_some(()).ok_or_else(unlisted)
    }

    async fn obey(&self, identity: &Identity, command: Command) -> Result<Answer, Failure> {
        // It is how a group that etcd has lost comes to be listed.
        if let Command::Promote { server, force: force @ true } = &command {
            return self.promote(server, *force).await.map(|()| Answer::Done);
        }
        let wait_ns = STARTING_NS.saturating_sub(self.node.clock.now_ns());
        self.within(wait_ns, until(|| self.check_listed().is_ok())).await;
        self.check_listed()?;
        match command {
            Command::AddTenant { name } => {
                let (token, answer) =
                    new_token(&self.node, (0, &name), Rights::APPLICATION, String::new());
                return self.add_tenant(&name, vec![token]).await.map(|()| answer);
            }
            Command::ListTenants => {
                return Ok(Answer::Tenants { tenants: self.list_tenants().await });
            }
            Command::SetQuota { name, bytes } => {
                return Ok(Answer::Tenants { tenants: vec![self.set_quota(name, bytes).await?] });
            }
            Command::AddToken { rights, label } => {
                return self.add_token(identity, rights, label).await;
            }
            Command::ClusterStatus { tenant } => {
                return self.status(tenant).await.map(Answer::Cluster);
            }
            Command::RemoveTenant { name, force } => self.remove_tenant(&name, force).await?,
            Command::RevokeToken { id } => self.revoke_token(identity, &id).await?,
            Command::MoveTenant { name, server } => self.begin_move(&name, &server).await?,
            Command::DrainServer { server, drains } => self.set_draining(&server, drains).await?,
            Command::RemoveServer { server, force } => self.remove_server(&server, force).await?,
            Command::Promote { server, force } => self.promote(&server, force).await?,
            _ => unreachable!("the control thread answers the others"),
        }
        Ok(Answer::Done)
    }

    /// Makes the default tenant whenever the operator has asked for it and it is missing.
    pub(super) async fn provide_default(&self) {
        let wanted = &self.cluster().wants_default;
        loop {
            until(|| wanted.load(SeqCst)).await;
            if self.check_listed().is_ok() {
                // Another server may have made it first, and a client that still lacks it asks again.
                drop(self.add_tenant(DEFAULT_TENANT, Vec::new()).await);
            }
            wanted.store(false, SeqCst);
        }
    }

    async fn add_tenant(&self, name: &str, tokens: Vec<StoredToken>) -> Result<(), Failure> {
        check_name("tenant", name)?;
        self.within(
            SECOND,
            until(|| self.directory().tenants.get(name).is_none_or(|it| !it.is_removed)),
        )
        .await;
        let (reports, uid) = (self.reports(Scope::None).await, self.node.random.lock().next_u64());
        self.amend(|draft| match draft.directory.tenants.get(name) {
            Some(assignment) if assignment.is_removed => {
                let server = assignment.other().unwrap_or(&assignment.owner);
                Err(Failure::new(
                    ErrorKind::Exists,
                    format!("the group {server:?} has yet to drop the last tenant {name:?}"),
                ))
            }
            Some(_) => Err(tenant_exists(name)),
            None => {
                let owner = least_loaded(draft.directory, &reports)?;
                draft.rely_on_group(&owner);
                draft.set_assignment(
                    name,
                    Some(Assignment {
                        uid,
                        view: 1,
                        owner,
                        tokens: tokens.clone(),
                        is_new: true,
                        ..Assignment::default()
                    }),
                );
                Ok(())
            }
        })
        .await?;
        self.settle(Scope::One(name.into())).await;
        Ok(())
    }

    async fn remove_tenant(&self, name: &str, force: bool) -> Result<(), Failure> {
        let seen = assignment_of(&self.directory(), name)?;
        if !force {
            let reports =
                self.reports_of(vec![seen.owner.clone()], 0, Scope::One(name.into())).await;
            let unknown = format!(
                "the tenant {name:?} is moving or its server is down, so it may have data; use --force to destroy that"
            );
            let held = summary_in(&reports, &seen.owner, name).filter(|_| seen.moving.is_none());
            check_removal(held.ok_or(Failure::new(ErrorKind::NeedsForce, unknown))?)?;
        }
        self.amend(|draft| {
            let assignment = Some(assignment_of(draft.directory, name)?)
                .filter(|it| it.uid == seen.uid)
                .ok_or_else(|| no_tenant(name))?;
            draft.set_assignment(name, Some(Assignment { is_removed: true, ..assignment }));
            Ok(())
        })
        .await?;
        self.confirm(name, &seen, "the tenant is removed").await
    }

    /// Passes once those who may serve a tenant have acted on a change that takes access away.
    async fn confirm(
        &self,
        name: &str,
        assignment: &Assignment,
        change: &str,
    ) -> Result<(), Failure> {
        let reports = self.settle(Scope::One(name.into())).await;
        let is_behind = |server: &&str| {
            !reports.get(*server).is_some_and(|it| it.as_ref().is_ok_and(|it| it.is_settled))
        };
        let Some(server) =
            [&assignment.owner, assignment.destination()].into_iter().find(is_behind)
        else {
            return Ok(());
        };
        let message = format!(
            "{change} in etcd, but the group {server:?} has not confirmed it; it will when it hears from etcd"
        );
        Err(Failure::new(ErrorKind::OutcomeUnknown, message))
    }

    async fn set_quota(
        &self,
        tenant: String,
        bytes: Option<u64>,
    ) -> Result<control::Tenant, Failure> {
        let owner = assignment_of(&self.directory(), &tenant)?.owner;
        if owner == self.name() && self.cluster().is_serving() {
            return self.set_quota_here(&tenant, bytes).await;
        }
        let to = self.way_to(&owner, None, Urgency::Bulk)?;
        let answer = self.ask(&to, &Request::SetQuota { tenant, bytes }).await;
        answer.map(|(summary, _)| summary).map_err(|failure| match failure.kind {
            ErrorKind::Unreachable => Failure::new(ErrorKind::OutcomeUnknown, failure),
            _ => failure,
        })
    }

    async fn set_quota_here(
        &self,
        name: &str,
        quota_bytes: Option<u64>,
    ) -> Result<control::Tenant, Failure> {
        let moving = Failure::new(
            ErrorKind::Overloaded,
            format!("the tenant {name:?} is moving; try again afterwards"),
        );
        let (tenant, _) = self.local(name).ok_or(moving.clone())?;
        let changed = tenant.clone();
        self.change(name, move |_| {
            let head = changed.head();
            // Replayed over a later snapshot, the head of an arriving tenant would begin that again.
            let is_held = head.ownership.as_ref().is_some_and(|it| it.stage == MoveStage::Held)
                && !changed.is_removed();
            is_held
                .then(|| vec![Change::Tenant(TenantHead { quota_bytes, ..head })].into())
                .ok_or(moving)
        })
        .await?;
        Ok(stats::summary(&tenant))
    }

    async fn add_token(
        &self,
        identity: &Identity,
        rights: Rights,
        label: String,
    ) -> Result<Answer, Failure> {
        check_token_request(identity, rights, &label)?;
        let (name, uid) = (&*identity.tenant.name, identity.tenant.ownership().map(|it| it.uid));
        let (token, answer) = new_token(&self.node, (0, name), rights, label);
        self.amend(|draft| {
            let mut assignment = Some(assignment_of(draft.directory, name)?)
                .filter(|it| Some(it.uid) == uid)
                .ok_or_else(|| no_tenant(name))?;
            check_room_for_token(assignment.tokens.len())?;
            assignment
                .tokens
                .insert(assignment.tokens.partition_point(|it| it.id < token.id), token.clone());
            draft.set_assignment(name, Some(assignment));
            Ok(())
        })
        .await?;
        self.settle(Scope::One(name.into())).await;
        Ok(answer)
    }

    async fn revoke_token(&self, identity: &Identity, id: &str) -> Result<(), Failure> {
        let revoked = self.amend(|draft| {
            let is_theirs = |name: &&str| {
                identity.rights.allow(Rights::OPERATE) || *name == &*identity.tenant.name
            };
            let name = draft
                .directory
                .token(id)
                .map(|(name, _)| name)
                .filter(is_theirs)
                .ok_or_else(no_token)?;
            let mut assignment = assignment_of(draft.directory, name)?;
            assignment.tokens.retain(|token| token.id != id);
            draft.set_assignment(name, Some(assignment.clone()));
            Ok((name.to_owned(), assignment))
        });
        let (name, assignment) = revoked.await?;
        self.confirm(&name, &assignment, "the token is revoked").await
    }

    /// Takes an offer back. A source that seals meanwhile makes it again, which takes its log.
    async fn withdraw(&self, name: &str, assignment: Assignment) -> Result<(), Failure> {
        let reports =
            self.reports_of(vec![assignment.owner.clone()], 0, Scope::One(name.into())).await;
        reports[&assignment.owner].as_ref().map_err(Failure::clone)?;
        self.amend(|draft| {
            if draft.directory.living(name) != Some(&assignment)
                || summary_in(&reports, &assignment.owner, name).is_none()
            {
                let message = format!(
                    "the move of {name:?} to {:?} has come too far to be called off",
                    assignment.destination()
                );
                return Err(Failure::new(ErrorKind::Denied, message));
            }
            draft.set_assignment(name, Some(Assignment { moving: None, ..assignment.clone() }));
            Ok(())
        })
        .await
    }

    pub(super) async fn begin_move(&self, name: &str, target: &str) -> Result<(), Failure> {
        self.within(
            SECOND,
            until(|| self.directory().living(name).is_none_or(|assignment| !assignment.is_new)),
        )
        .await;
        let assignment = assignment_of(&self.directory(), name)?;
        if assignment.destination() == target {
            return Ok(());
        }
        if assignment.owner == target && self.node.files().is_some() {
            return self.withdraw(name, assignment).await;
        }
        self.check_is_no_server(target)?;
        let is_listed = || self.directory().groups.contains_key(target);
        self.within(TARGET_TIMEOUT_NS, until(is_listed)).await.ok_or_else(|| no_server(target))?;
        self.reports_of(vec![assignment.owner, target.into()], 0, Scope::None)
            .await
            .into_values()
            .try_for_each(|it| it.map(drop))?;
        self.amend(|draft| {
            let assignment = assignment_of(draft.directory, name)?;
            let refusal =
                match draft.directory.groups.get(target).ok_or_else(|| no_server(target))? {
                    _ if assignment.destination() == target => return Ok(()),
                    _ if assignment.moving.is_some() => format!(
                        "the tenant {name:?} is moving to {:?}; wait for that",
                        assignment.destination()
                    ),
                    _ if assignment.is_new => {
                        format!(
                            "the group {:?} has yet to make the tenant {name:?}",
                            assignment.owner
                        )
                    }
                    member if member.is_draining => {
                        format!("the group {target:?} is draining, and takes no tenants")
                    }
                    _ => {
                        draft.rely_on_group(target);
                        draft.set_assignment(
                            name,
                            Some(Assignment {
                                moving: Some(Move::OfferedTo(target.into())),
                                failure: None,
                                ..assignment
                            }),
                        );
                        return Ok(());
                    }
                };
            Err(Failure::new(ErrorKind::Denied, refusal))
        })
        .await
    }
}
