//! Servers' reports: what each holds, and whether it has acted on a change.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use splinter_wire::control::{self, ClusterStatus, MoveStatus, ServerStatus, TenantStatus};
use splinter_wire::{ErrorKind, Failure};

use super::context::{AgentContext, MILLISECOND};
use super::directory::{Assignment, Directory};
use super::group::Seat;
use super::messages::{Report, Request, Scope};
use super::peers::Urgency;
use super::reconcile::Action;
use super::waiting::{all, until};
use crate::registry::no_tenant;
use crate::stats;

/// How long a server takes at most to act before it reports, and how long it is waited for.
const SETTLING_NS: u64 = 1500 * MILLISECOND;
const REPORT_NS: u64 = 2000 * MILLISECOND;

pub(super) type Reports = BTreeMap<String, Result<Report, Failure>>;

/// What a server has said of a tenant that it serves.
pub(super) fn summary_in<'a>(
    reports: &'a Reports,
    server: &str,
    tenant: &str,
) -> Option<&'a control::Tenant> {
    let served = &reports.get(server)?.as_ref().ok()?.served;
    served.binary_search_by(|it| it.name.as_str().cmp(tenant)).ok().map(|place| &served[place])
}

fn tenant_counts(directory: &Directory) -> BTreeMap<&str, u64> {
    let mut counts = BTreeMap::new();
    for assignment in directory.tenants.values().filter(|assignment| !assignment.is_removed) {
        *counts.entry(assignment.destination()).or_default() += 1;
    }
    counts
}

/// Of the servers that answered and take tenants, the one whose shares of the tenants and of the
/// memory add up to least. Memory counts for little while the cluster holds little.
pub(super) fn least_loaded(directory: &Directory, reports: &Reports) -> Result<String, Failure> {
    const BYTES_MIN: f64 = (64 << 20) as f64;

    let (counts, mut loads) = (tenant_counts(directory), Vec::new());
    for (name, _) in directory.groups.iter().filter(|(_, member)| !member.is_draining) {
        if let Some(Ok(report)) = reports.get(name) {
            loads.push((
                name,
                counts.get(&**name).copied().unwrap_or(0) as f64,
                report.used_bytes as f64,
            ));
        }
    }
    let (tenants, bytes) =
        loads.iter().fold((1.0, BYTES_MIN), |sum, it| (sum.0 + it.1, sum.1 + it.2));
    let share = |load: &(&String, f64, f64)| load.1 / tenants + load.2 / bytes;
    let least = loads
        .iter()
        .min_by(|left, right| share(left).partial_cmp(&share(right)).unwrap_or(Ordering::Equal));
    let none = || {
        Failure::new(
            ErrorKind::Unreachable,
            "every server that could take a tenant is down, full or draining",
        )
    };
    least.map(|(name, ..)| name.to_string()).ok_or_else(none)
}

impl AgentContext {
    pub(super) async fn report(&self, revision: i64, scope: &Scope) -> Report {
        let is_settled = || {
            let directory = self.directory();
            let action =
                if let Scope::One(name) = scope { self.action_in(&directory, name) } else { None };
            let is_done = self.cluster().acts_in(&directory)
                && matches!(action, None | Some(Action::Receive));
            revision == 0 || (directory.revision >= revision && is_done)
        };
        let is_settled = self.within(SETTLING_NS, until(is_settled)).await.is_some();
        let (tenants, notes): (Vec<_>, _) = match scope {
            Scope::None => Default::default(),
            Scope::One(name) => (
                self.node.registry.read().tenant(name).into_iter().collect(),
                self.notes
                    .lock()
                    .get(name)
                    .map(|note| (name.clone(), note.clone()))
                    .into_iter()
                    .collect(),
            ),
            Scope::All => {
                (self.node.registry.read().tenants().cloned().collect(), self.notes.lock().clone())
            }
        };
        let served =
            tenants.iter().filter(|it| it.store.is_open()).map(|it| stats::summary(it)).collect();
        let used_bytes = self.node.memory.used();
        let room_bytes = self.node.memory.limit().map(|limit| limit.saturating_sub(used_bytes));
        Report { used_bytes, room_bytes, is_settled, served, notes }
    }

    async fn report_of(
        &self,
        server: &str,
        revision: i64,
        scope: &Scope,
    ) -> Result<Report, Failure> {
        if server == self.name() && self.cluster().is_serving() {
            return Ok(self.report(revision, scope).await);
        }
        let (to, request) = (
            self.way_to(server, None, Urgency::Bulk)?,
            Request::Report { revision, scope: scope.clone() },
        );
        let answer = self.within(REPORT_NS, self.ask(&to, &request)).await;
        Ok(answer.ok_or_else(|| to.unreachable("it is silent"))??.0)
    }

    pub(super) async fn reports_of(
        &self,
        servers: Vec<String>,
        revision: i64,
        scope: Scope,
    ) -> Reports {
        let reports =
            all(servers.iter().map(|server| self.report_of(server, revision, &scope)).collect())
                .await;
        servers.into_iter().zip(reports).collect()
    }

    fn servers(&self) -> Vec<String> {
        self.directory().groups.keys().cloned().collect()
    }

    pub(super) async fn reports(&self, scope: Scope) -> Reports {
        self.reports_of(self.servers(), 0, scope).await
    }

    /// Gives every server time to act on all that is known here, so that a client which is
    /// answered can go to any of them.
    pub(super) async fn settle(&self, scope: Scope) -> Reports {
        let revision = self.directory().last_change;
        self.reports_of(self.servers(), revision, scope).await
    }

    pub(super) async fn list_tenants(&self) -> Vec<control::Tenant> {
        let reports = self.reports(Scope::All).await;
        let describe = |(name, assignment): (&String, &Assignment)| {
            let absent = control::Tenant {
                name: name.clone(),
                is_unreachable: true,
                ..control::Tenant::default()
            };
            let found = [&*assignment.owner]
                .into_iter()
                .chain(assignment.other())
                .find_map(|it| summary_in(&reports, it, name));
            control::Tenant {
                server: Some(assignment.owner.clone()),
                ..found.cloned().unwrap_or(absent)
            }
        };
        self.directory()
            .tenants
            .iter()
            .filter(|(_, assignment)| !assignment.is_removed)
            .map(describe)
            .collect()
    }

    /// A group with no roster may be a server of an earlier release, which only reports.
    async fn status_of_group(
        &self,
        (name, report): (&String, &Result<Report, Failure>),
    ) -> Vec<ServerStatus> {
        let Some(group) = self.directory().groups.get(name).cloned() else { return Vec::new() };
        let tenants = tenant_counts(&self.directory()).get(&**name).copied().unwrap_or(0);
        let roster = group.roster(name);
        let status = async |(server, seat): (&String, &Seat)| {
            let (used_bytes, lag_bytes, trouble, hindrance) = match report {
                Ok(report) if group.roster.is_none() => {
                    (Some(report.used_bytes), Some(0), None, None)
                }
                Err(failure) if group.roster.is_none() => {
                    (None, None, Some(failure.to_string()), None)
                }
                _ => match self.standing_of((name, &seat.address), REPORT_NS).await {
                    Ok(it) => (Some(it.used_bytes), it.lag_bytes, None, it.hindrance),
                    Err(failure) => (None, None, Some(failure.to_string()), None),
                },
            };
            ServerStatus {
                name: server.clone(),
                group: name.clone(),
                role: roster.role_of(server),
                epoch: roster.epoch,
                lag_bytes,
                address: seat.address.clone(),
                trouble,
                hindrance,
                is_draining: group.is_draining,
                tenants,
                used_bytes,
            }
        };
        all(roster.servers.iter().map(status).collect()).await
    }

    /// For one tenant, only its own servers are asked and shown.
    pub(super) async fn status(&self, tenant: Option<String>) -> Result<ClusterStatus, Failure> {
        let reports = match &tenant {
            Some(name) => {
                let assignment =
                    self.directory().living(name).cloned().ok_or_else(|| no_tenant(name))?;
                let servers = [&*assignment.owner]
                    .into_iter()
                    .chain(assignment.other())
                    .map(String::from)
                    .collect();
                self.reports_of(servers, 0, Scope::One(name.clone())).await
            }
            None => self.reports(Scope::All).await,
        };
        let mut status =
            all(reports.iter().map(|it| self.status_of_group(it)).collect()).await.concat();
        status.sort_by(|left, right| left.name.cmp(&right.name));
        let directory = self.directory();
        let shown = |(name, assignment): &(&String, &Assignment)| {
            !assignment.is_removed && tenant.as_ref().is_none_or(|it| it == *name)
        };
        let tenants = directory
            .tenants
            .iter()
            .filter(shown)
            .map(|(name, assignment)| tenant_status(name, assignment, &reports));
        Ok(ClusterStatus {
            etcd_trouble: directory.obstacle(),
            servers: status,
            tenants: tenants.collect(),
        })
    }
}

fn tenant_status(name: &str, assignment: &Assignment, reports: &Reports) -> TenantStatus {
    let note_of = |server: &str| reports.get(server)?.as_ref().ok()?.notes.get(name);
    let trouble_of = |server: &str| match reports.get(server)? {
        Ok(_) => note_of(server)?.trouble.clone(),
        Err(failure) => Some(failure.to_string()),
    };
    let moving = assignment.parties().map(|(from, to)| {
        let note = note_of(to).cloned().unwrap_or_default();
        MoveStatus {
            from: from.into(),
            to: to.into(),
            pulled_records: note.pulled_records,
            records: note.records,
        }
    });
    let trouble = assignment
        .failure
        .clone()
        .or_else(|| trouble_of(&assignment.owner))
        .or_else(|| trouble_of(assignment.other()?));
    let of_others =
        || reports.keys().find_map(|it| Some(format!("{it}: {}", note_of(it)?.trouble.as_ref()?)));
    let trouble = trouble.or_else(of_others);
    TenantStatus {
        name: name.into(),
        server: assignment.owner.clone(),
        view: assignment.view,
        moving,
        trouble,
    }
}
