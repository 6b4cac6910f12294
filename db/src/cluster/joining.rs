//! Becoming a member of a cluster, and staying one when etcd has forgotten.

use std::time::{Duration, Instant};

use rand::{Rng, RngExt};
use splinter_wire::{DEFAULT_TENANT, ErrorKind, Failure};

use super::Cluster;
use super::context::AgentContext;
use super::directory::{ClusterInfo, Directory, Member};
use super::state::JoinStatus;
use super::waiting::until;
use crate::catalog::{Change, TenantHead};
use crate::membership::{Excluded, Membership};
use crate::node::Node;
use crate::ownership::{LocalOwnership, MoveStage};
use crate::stats;
use crate::tenant::Tenant;

/// How long a starting server waits for etcd. A member then serves without it.
const NEWCOMER_TIMEOUT: Duration = Duration::from_secs(5);
const MEMBER_TIMEOUT: Duration = Duration::from_secs(1);

fn refusal(message: String) -> Failure {
    Failure::new(ErrorKind::Denied, message)
}

impl Cluster {
    /// Waits for a starting server to be listed. Fails if it should not run.
    pub(crate) fn await_listing(&self) -> Result<(), String> {
        let wait_max = if self.membership().is_some() { MEMBER_TIMEOUT } else { NEWCOMER_TIMEOUT };
        let (mut join_status, end) = (self.join_status.lock(), Instant::now() + wait_max);
        self.join_status_changed.wait_while_until(
            &mut join_status,
            |it| matches!(it, JoinStatus::Waiting),
            end,
        );
        match &*join_status {
            JoinStatus::Refused(why) => Err(why.clone()),
            JoinStatus::Waiting if self.membership().is_none() => Err(self
                .directory
                .read()
                .obstacle()
                .unwrap_or_else(|| "etcd takes no change".into())),
            _ => Ok(()),
        }
    }

    fn announce(&self, join_status: JoinStatus) {
        *self.join_status.lock() = join_status;
        self.join_status_changed.notify_all();
    }
}

/// The default tenant of a server that has been alone, if nobody has used it.
fn is_unused_default(node: &Node, tenant: &Tenant) -> bool {
    let held = stats::summary(tenant);
    let has_tokens = node.registry.read().tokens(tenant).next().is_some();
    &*tenant.name == DEFAULT_TENANT && held.records + held.extensions == 0 && !has_tokens
}

impl AgentContext {
    pub(super) async fn stay_member(&self) {
        let (cluster, mut failures, mut last, mut was_listed) = (self.cluster(), 0, None, false);
        let is_listed = || cluster.is_listed_in(&self.directory());
        loop {
            until(|| self.directory().obstacle().is_none()).await;
            if let Some((ousted, why)) = self.why_ousted(was_listed) {
                return self.retire(ousted, why).await;
            }
            if is_listed() {
                // If this fails, the next start waits for etcd too.
                drop(self.log_ousted(None).await);
                tracing::info!("in the cluster as {:?}, at {}", cluster.name, cluster.address);
                cluster.announce(JoinStatus::Listed);
                was_listed = true;
                until(|| !is_listed()).await;
            } else if let Err(failure) = self.join(was_listed).await {
                if !matches!(failure.kind, ErrorKind::Unreachable | ErrorKind::OutcomeUnknown) {
                    cluster.announce(JoinStatus::Refused(failure.to_string()));
                }
                if last.replace(failure.clone()).as_ref() != Some(&failure) {
                    tracing::warn!("cannot join the cluster: {failure}");
                }
                self.back_off(&mut failures).await;
            }
        }
    }

    /// Why this server must serve no more, if the cluster has gone on without it.
    fn why_ousted(&self, was_listed: bool) -> Option<(Excluded, String)> {
        let (own, directory) = (self.cluster().membership()?, self.directory());
        if self.cluster().trusts(&directory) && directory.has_removed(own.id) {
            return Some((Excluded::Removed, Excluded::REMOVAL.into()));
        }
        let twin = directory.servers.get(&own.name).filter(|it| was_listed && it.id == own.id);
        let twin = twin.filter(|twin| twin.address != self.cluster().address)?;
        let why =
            format!("a copy of this server's data directory has been started at {}", twin.address);
        Some((Excluded::Copied, why))
    }

    /// Stops serving at once, and says so when a restart can no longer undo that.
    async fn retire(&self, ousted: Excluded, why: String) {
        self.cluster().ban.get_or_init(|| why.clone());
        self.fence_all(&why);
        let (mut logged, mut failures) = (self.log_ousted(Some(ousted)).await, 0);
        tracing::error!("serving no tenant from now on: {why}");
        self.cluster().announce(JoinStatus::Refused(why));
        if let Err(failure) = &logged {
            tracing::error!("cannot record that in the data directory yet: {failure}");
        }
        while logged.is_err() {
            self.back_off(&mut failures).await;
            logged = self.log_ousted(Some(ousted)).await;
        }
    }

    async fn log_ousted(&self, ousted: Option<Excluded>) -> Result<(), Failure> {
        let Some(own) = self.cluster().membership().filter(|own| own.ousted != ousted) else {
            return Ok(());
        };
        let change = Change::Membership(Membership { ousted, ..own });
        self.change(DEFAULT_TENANT, |_| Ok(vec![change].into())).await
    }

    /// Keeps a starting server from serving if it had been ousted. Once etcd lists it, its actions
    /// take the fences away.
    pub(super) fn stay_ousted(&self) {
        if self.cluster().membership().is_some_and(|own| own.ousted.is_some()) {
            let why = "a copy of this server's data directory had taken its place, and etcd has \
                       not listed it since";
            tracing::warn!("serving no tenant for now: {why}");
            self.fence_all(why);
        }
    }

    fn fence_all(&self, why: &str) {
        self.node.registry.read().tenants().for_each(|tenant| {
            // Under this lock, so that no change of ownership that is under way opens it again.
            let _ownership = tenant.ownership.lock();
            tenant.store.fence(why.into());
        });
        self.node.announce_removal();
    }

    async fn join(&self, was_listed: bool) -> Result<(), Failure> {
        let (cluster, is_open) = (self.cluster(), self.node.registry.read().is_open());
        let info = self.amend(|draft| {
            let info = draft.directory.info.clone().unwrap_or_else(|| {
                let own = cluster.membership().map(|it| (it.cluster, it.secret));
                let (cluster, secret) = own.unwrap_or_else(|| self.node.random.lock().random());
                let info = ClusterInfo {
                    cluster,
                    secret,
                    is_open,
                    is_durable: self.node.journal.is_some(),
                };
                draft.set_charter(info.clone());
                info
            });
            self.check_welcome(&info, draft.directory).map(|()| info)
        });
        let info = info.await?;
        if cluster.membership().is_none() {
            self.enrol(info.clone()).await?;
        }
        let id = cluster.membership().expect("it has just been made").id;
        self.amend(|draft| {
            self.why_ousted(was_listed).map_or(Ok(()), |(_, why)| Err(refusal(why)))?;
            self.check_welcome(draft.directory.info.as_ref().unwrap_or(&info), draft.directory)?;
            let is_draining =
                draft.directory.servers.get(self.name()).is_some_and(|it| it.is_draining);
            draft.set_server(
                self.name(),
                Some(Member { id, address: cluster.address.clone(), is_draining }),
            );
            Ok(())
        })
        .await?;
        // Without the `ClusterInfo`, which etcd may have lost again, this would loop with no pause.
        self.sleep(1).await;
        Ok(())
    }

    fn check_welcome(&self, info: &ClusterInfo, directory: &Directory) -> Result<(), Failure> {
        let (Cluster { name, address, .. }, own) = (self.cluster(), self.cluster().membership());
        if own.as_ref().is_some_and(|own| own.cluster != info.cluster) {
            return Err(refusal(
                "this server's data is of another cluster than the one in this etcd".into(),
            ));
        }
        let unlike =
            |what| Err(refusal(format!("the cluster's servers have {what}, and so must this one")));
        if info.is_open != self.node.registry.read().is_open() {
            return unlike(if info.is_open { "no admin token" } else { "an admin token" });
        }
        if info.is_durable != self.node.journal.is_some() {
            return unlike(if info.is_durable { "a data directory" } else { "--in-memory" });
        }
        // Whoever had the name is known to be gone only if this server has taken its address.
        let is_heir = |other: &Member| !info.is_durable && other.address == *address;
        match directory.servers.get(name) {
            Some(other) if Some(other.id) != own.map(|own| own.id) && !is_heir(other) => {
                Err(refusal(format!(
                    "the cluster has a server {name:?} with other data, at {}; choose another name or, if that \
                 one is gone for good, run `splinter cluster remove {name}`",
                    other.address
                )))
            }
            _ => Ok(()),
        }
    }

    /// Logs the membership, and takes the tenants that the server has had alone into ownership.
    async fn enrol(&self, ClusterInfo { cluster, secret, .. }: ClusterInfo) -> Result<(), Failure> {
        let (node, name) = (&self.node, self.name().to_owned());
        let id = node.random.lock().next_u64();
        let membership = Membership { cluster, secret, name, id, ousted: None };
        let mut changes = vec![Change::Membership(membership)];
        let tenants: Vec<_> = node.registry.read().tenants().cloned().collect();
        for tenant in tenants {
            if is_unused_default(node, &tenant) {
                changes.push(Change::RemoveTenant { tenant: tenant.id().0 });
                continue;
            }
            if self.directory().tenants.contains_key(&*tenant.name) {
                let name = &tenant.name;
                return Err(refusal(format!(
                    "this server and the cluster both have a tenant {name:?}; remove one"
                )));
            }
            let ownership = LocalOwnership {
                uid: node.random.lock().next_u64(),
                view: 1,
                stage: MoveStage::Held,
            };
            changes
                .push(Change::Tenant(TenantHead { ownership: Some(ownership), ..tenant.head() }));
        }
        self.change(DEFAULT_TENANT, |_| Ok(changes.into())).await
    }
}
