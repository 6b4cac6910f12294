//! Becoming a member of a cluster, and staying one when etcd has forgotten.

use std::time::{Duration, Instant};

use rand::{Rng, RngExt};
use splinter_wire::{DEFAULT_TENANT, ErrorKind, Failure};

use super::Cluster;
use super::context::{AgentContext, unreachable};
use super::directory::{ClusterInfo, Directory, Group};
use super::group::{GROUP_SERVERS_MAX, Roster};
use super::state::JoinStatus;
use super::waiting::until;
use crate::catalog::{Change, TenantHead};
use crate::membership::{Excluded, Membership, Reign};
use crate::node::Node;
use crate::ownership::{LocalOwnership, MoveStage};
use crate::stats;
use crate::tenant::Tenant;

/// How long a starting server waits for etcd. A member then serves without it.
const NEWCOMER_TIMEOUT: Duration = Duration::from_secs(5);
const MEMBER_TIMEOUT: Duration = Duration::from_secs(1);

/// How a server comes to be listed in its group.
#[derive(Clone, Copy, PartialEq, Eq)]
enum WayIn {
    /// It founds the group, or has all that is left of it.
    First,
    /// It is listed with this incarnation, and keeps its place.
    Again(u64),
    /// It is new, or has lost what it had.
    AsLearner,
}

impl WayIn {
    fn incarnation(self) -> Option<u64> {
        if let Self::Again(incarnation) = self { Some(incarnation) } else { None }
    }
}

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
                tracing::info!("in the cluster as {:?}, at {}", cluster.node, cluster.address);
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
        let cluster = self.cluster();
        let twin =
            cluster.roster_in(&directory).filter(|_| was_listed)?.servers.remove(&cluster.node);
        let twin = twin.filter(|twin| twin.address != cluster.address)?;
        let why = match cluster.replica.lock().has_been(twin.incarnation) {
            true => format!(
                "a copy of this server's data directory has been started at {}",
                twin.address
            ),
            false => format!(
                "a copy of this server, or another of its name, has been started at {}",
                twin.address
            ),
        };
        Some((Excluded::Copied, why))
    }

    /// Stops serving at once, and says so when a restart can no longer undo that.
    async fn retire(&self, ousted: Excluded, why: String) {
        self.cluster().ban.get_or_init(|| why.clone());
        self.fence_all(&why);
        if !self.cluster().lease.holds() {
            self.revoke_lease();
        }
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
        // A server of a larger group does not serve before it has heard from etcd anyway.
        let own = self.cluster().membership().filter(|_| !self.cluster().reign().is_shared);
        let Some(own) = own.filter(|own| own.ousted != ousted) else {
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
                    is_durable: self.node.files().is_some(),
                };
                draft.set_charter(info.clone());
                info
            });
            match self.way_in(&info, draft.directory) {
                // Its primary lists a group only in an etcd that has the cluster.
                Err(failure) if !cluster.reign().is_shared => Err(failure),
                way => Ok(way.map(|way| (info, way))),
            }
        });
        let (info, way) = info.await??;
        if way == WayIn::First && cluster.membership().is_none() {
            self.enrol(info.clone()).await?;
        }
        let listed = self.directory().groups.get(self.name()).cloned();
        let has_roster = cluster.has_group
            || way == WayIn::AsLearner
            || listed.is_some_and(|it| it.roster.is_some());
        if has_roster {
            self.renew_incarnation(way.incarnation())?;
        }
        let id = self.amend(|draft| {
            self.why_ousted(was_listed).map_or(Ok(()), |(_, why)| Err(refusal(why)))?;
            let info = draft.directory.info.as_ref().unwrap_or(&info);
            let listed = draft.directory.groups.get(self.name());
            if self.way_in(info, draft.directory)? != way
                || (!has_roster && listed.is_some_and(|it| it.roster.is_some()))
            {
                return Err(unreachable("the group has changed"));
            }
            let mut group = self.with_own_seat(listed, way);
            group.roster.take_if(|_| !has_roster);
            let id = group.id;
            draft.set_group(self.name(), Some(group));
            Ok(id)
        });
        let id = id.await?;
        if cluster.membership().is_none_or(|own| own.id != id) {
            // Its copy will bring the same.
            let ClusterInfo { cluster: number, secret, .. } = info;
            cluster.set_reign(Reign::COPYING);
            cluster.set_membership(Membership {
                cluster: number,
                secret,
                name: self.name().into(),
                id,
                ousted: None,
            });
        }
        // Without the `ClusterInfo`, which etcd may have lost again, this would loop with no pause.
        self.sleep(1).await;
        Ok(())
    }

    fn check_welcome(&self, info: &ClusterInfo) -> Result<(), Failure> {
        let own = self.cluster().membership();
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
        if info.is_durable != self.node.files().is_some() {
            return unlike(if info.is_durable { "a data directory" } else { "--in-memory" });
        }
        Ok(())
    }

    fn way_in(&self, info: &ClusterInfo, directory: &Directory) -> Result<WayIn, Failure> {
        self.check_welcome(info)?;
        let cluster @ Cluster { name, node, address, .. } = self.cluster();
        let (own, is_shared) = (cluster.membership(), cluster.reign().is_shared);
        let has_name = |(other, it): &(&String, &Group)| {
            *other != name && it.roster(other).servers.contains_key(node)
        };
        if let Some((other, _)) = directory.groups.iter().find(has_name) {
            return Err(refusal(format!(
                "the group {other:?} has a server {node:?}; choose another name"
            )));
        }
        let forced = format!(
            "if no other has its data, run `splinter cluster promote {node} --force` against this one"
        );
        let Some(group) = directory.groups.get(name) else {
            let lost = format!(
                "etcd has lost the group {name:?}; its primary will list it again, or {forced}"
            );
            return if is_shared { Err(unreachable(lost)) } else { Ok(WayIn::First) };
        };
        let (roster, is_own) = (group.roster(name), own.is_some_and(|own| own.id == group.id));
        let seat = roster.servers.get(node);
        if let Some(seat) =
            seat.filter(|seat| is_own && cluster.replica.lock().has_been(seat.incarnation))
            && !roster.has_outgrown(node, cluster.reign())
        {
            return Ok(WayIn::Again(seat.incarnation));
        }
        if roster.in_sync().any(|other| other != node) {
            return self.check_learner(info, group, is_own).map(|()| WayIn::AsLearner);
        }
        match seat {
            // Whoever had the name is known to be gone only if this server has taken its address.
            Some(seat) if !info.is_durable && seat.address == *address && !is_shared => {
                Ok(WayIn::First)
            }
            _ if is_own => Err(unreachable(format!(
                "this server's data directory is older than its last run; {forced}"
            ))),
            _ => Err(refusal(format!(
                "the cluster has a server {node:?} with other data, at {}; choose another name or, if that \
                 one is gone for good, run `splinter cluster remove {node}`",
                group.address
            ))),
        }
    }

    /// Passes if this server can copy the group, in place of whatever it has.
    fn check_learner(
        &self,
        info: &ClusterInfo,
        group: &Group,
        is_own: bool,
    ) -> Result<(), Failure> {
        let (cluster @ Cluster { name, node, .. }, roster) =
            (self.cluster(), group.roster(self.name()));
        let tenants = Vec::from_iter(self.node.registry.read().tenants().cloned());
        let is_spare = is_own || (!info.is_durable && cluster.reign().is_shared);
        let why = if !is_spare && !tenants.iter().all(|it| is_unused_default(&self.node, it)) {
            format!(
                "the group {name:?} has other data than this server; join it with an empty data directory"
            )
        } else if !info.is_durable && (group.roster.is_none() || !cluster.has_group) {
            format!(
                "a server in memory can have standbys only with --group; give every one --group {name}"
            )
        } else if roster.servers.len() >= GROUP_SERVERS_MAX && !roster.servers.contains_key(node) {
            format!("a group can have at most {GROUP_SERVERS_MAX} servers")
        } else {
            return Ok(());
        };
        Err(refusal(why))
    }

    /// Makes this run's incarnation durable, unless it is, and gives it.
    pub(super) fn renew_incarnation(&self, listed: Option<u64>) -> Result<u64, Failure> {
        let (mut replica, new) =
            (self.cluster().replica.lock(), self.node.random.lock().next_u64());
        let unwritten = |error| {
            Failure::new(ErrorKind::Storage, format!("cannot write the file `replica`: {error}"))
        };
        replica.renew(listed, new.max(1)).map_err(unwritten).map(|()| replica.incarnation())
    }

    /// The group as it is once this server has joined it in that way.
    fn with_own_seat(&self, listed: Option<&Group>, way: WayIn) -> Group {
        let cluster @ Cluster { name, node, address, .. } = self.cluster();
        let own = Roster::of(node, address, cluster.replica.lock().incarnation());
        let mut roster = listed.map_or_else(|| own.clone(), |group| group.roster(name));
        let (before, mut seat) = (roster.servers.get(node), own.servers[node].clone());
        if way == WayIn::First {
            (roster.primary, roster.epoch) =
                (node.clone(), roster.epoch.max(cluster.reign().epoch));
        } else {
            seat.is_in_sync = way != WayIn::AsLearner && before.is_some_and(|it| it.is_in_sync);
            seat.has_been_in_sync = before.is_some_and(|it| it.has_been_in_sync);
        }
        roster.servers.insert(node.clone(), seat);
        let listed_id = listed.filter(|_| way != WayIn::First).map(|group| group.id);
        Group {
            id: listed_id.or(cluster.membership().map(|own| own.id)).expect("it has been enrolled"),
            address: roster.servers.get(&roster.primary).map_or(address, |it| &it.address).clone(),
            is_draining: listed.is_some_and(|group| group.is_draining),
            roster: Some(roster),
        }
    }

    /// Logs the membership, and takes the tenants that the server has had alone into ownership.
    async fn enrol(&self, ClusterInfo { cluster, secret, .. }: ClusterInfo) -> Result<(), Failure> {
        let (node, name) = (&self.node, self.name().to_owned());
        // The file with the server's own name comes first, or the log would pass for the group's namesake's.
        match self.cluster().has_group {
            true => _ = self.renew_incarnation(None)?,
            false => self.cluster().replica.lock().begin_alone(),
        }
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
