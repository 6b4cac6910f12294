//! Taking a server out of a cluster: giving its tenants away, and forgetting it.

use splinter_wire::{ErrorKind, Failure};

use super::commands::no_server;
use super::context::{AgentContext, SECOND};
use super::directory::{Assignment, Group, Move};
use super::messages::Scope;
use super::survey::least_loaded;
use super::waiting::find;

/// How many tenants a refusal names.
const NAMES_MAX: usize = 8;

/// What is left of an assignment once a server that it involves is gone for good.
fn without(gone: &str, assignment: &Assignment) -> Option<Assignment> {
    let (is_owner, other) = (assignment.owner == gone, assignment.other()?);
    let left = Assignment {
        owner: if is_owner { other } else { &assignment.owner }.into(),
        moving: None,
        ..assignment.clone()
    };
    Some(match (assignment.moving.as_ref()?, is_owner) {
        // The source has all of it as it was when sealed, and serves that above the target's view.
        (Move::OfferedTo(_), false) => Assignment { view: assignment.view + 2, ..left },
        (Move::PullingFrom(_), true) => Assignment { view: assignment.view + 1, ..left },
        (Move::PulledFrom(_), false) => left,
        _ => Assignment { is_removed: true, ..left },
    })
}

impl AgentContext {
    pub(super) async fn set_draining(
        &self,
        server: &str,
        is_draining: bool,
    ) -> Result<(), Failure> {
        self.check_is_no_server(server)?;
        self.amend(|draft| {
            let servers = &draft.directory.groups;
            let member = servers.get(server).ok_or_else(|| no_server(server))?;
            if is_draining
                && servers.iter().all(|(name, other)| name == server || other.is_draining)
            {
                return Err(Failure::new(
                    ErrorKind::Denied,
                    "no other server could take its tenants",
                ));
            }
            draft.set_group(server, Some(Group { is_draining, ..member.clone() }));
            Ok(())
        })
        .await?;
        self.settle(Scope::None).await;
        Ok(())
    }

    /// The next tenant after `last` for a draining server to give away, unless one is on its way.
    fn next_to_leave(&self, last: &str) -> Option<(String, Assignment)> {
        let (directory, own) = (self.directory(), self.name());
        directory
            .groups
            .get(own)
            .filter(|it| it.is_draining && self.cluster().acts_in(&directory))?;
        let involved = || {
            directory
                .tenants
                .iter()
                .filter(|(_, assignment)| assignment.involves(own) && !assignment.is_removed)
        };
        let next =
            involved().find(|(name, _)| name.as_str() > last).or_else(|| involved().next())?;
        involved()
            .all(|(_, assignment)| assignment.moving.is_none())
            .then(|| (next.0.clone(), next.1.clone()))
    }

    pub(super) async fn drain_when_told(&self) {
        let (mut last, mut failures) = (String::new(), 0);
        loop {
            let (name, assignment) = find(|| self.next_to_leave(&last)).await;
            if assignment.failure.is_some() {
                self.sleep(SECOND).await;
            }
            match self.give_away(&name).await {
                Ok(()) => {
                    failures = 0;
                    self.note(&name, |note| note.trouble = None);
                    // The directory may have yet to show the move.
                    self.sleep(1).await;
                }
                Err(failure) => {
                    self.note_trouble(&name, &failure);
                    self.back_off(&mut failures).await;
                }
            }
            last = name;
        }
    }

    async fn give_away(&self, name: &str) -> Result<(), Failure> {
        let mut reports = self.reports(Scope::None).await;
        let bytes = self.local(name).map_or(0, |(tenant, _)| tenant.store.quota.used());
        reports.retain(|_, report| {
            report.as_ref().is_ok_and(|it| it.room_bytes.is_none_or(|room| room >= bytes))
        });
        if self.next_to_leave("").is_none()
            || self.directory().living(name).is_none_or(|it| it.owner != self.name())
        {
            return Ok(());
        }
        let target = least_loaded(&self.directory(), &reports)?;
        self.begin_move(name, &target).await
    }

    pub(super) async fn remove_server(&self, server: &str, force: bool) -> Result<(), Failure> {
        if self.remove_standby(server).await? {
            return Ok(());
        }
        let named =
            self.directory().groups.get(server).map(|it| (server.into(), it.roster(server)));
        let (server, roster) = &self.group_of(server).or(named).ok_or_else(|| no_server(server))?;
        self.check_stopped(server, roster, |_| true).await?;
        // One assignment at a time, since etcd limits the size of a swap.
        while self
            .amend(|draft| {
                let involved = || draft.directory.tenants.iter().filter(|(_, assignment)| assignment.involves(server));
                let names: Vec<_> = involved().filter(|(_, it)| !it.is_removed).take(NAMES_MAX).map(|(name, _)| &**name).collect();
                if !force && !names.is_empty() {
                    let names = names.join(", ");
                    let message = format!("the group {server:?} holds tenants, among them {names}; if it is stopped for good, use --force to give its data up");
                    return Err(Failure::new(ErrorKind::NeedsForce, message));
                }
                let next = involved().next();
                match next {
                    Some((name, assignment)) => draft.set_assignment(name, without(server, assignment)),
                    None => draft.remove_group(server),
                }
                Ok(next.is_some())
            })
            .await?
        {}
        self.settle(Scope::None).await;
        Ok(())
    }
}
