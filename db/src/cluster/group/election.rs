//! A server's changes of part in its group: alone, a standby, or the primary.
//!
//! ```text
//! alone ─another joins─▶ primary ─deposed, or hands over─▶ standby ─elected─▶ primary
//! ```

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use splinter_wire::{Failure, Version};

use super::primary::{Beginning, Ending, Primary};
use super::roster::Roster;
use super::standby::Standby;
use crate::catalog::Amendment;
use crate::cluster::context::{AgentContext, unreachable};
use crate::cluster::waiting::{find, until};
use crate::durable::{Cuts, Journal};
use crate::membership::Reign;
use crate::settings::Key;

impl AgentContext {
    pub(super) fn journal(&self) -> &Arc<Journal> {
        self.node.journal.as_ref().expect("a group's server has one")
    }

    /// The setting, in which 0 leaves it to the size of the group.
    pub(super) fn min_copies_setting(&self) -> usize {
        self.node.setting(Key::MinCopies)
    }

    /// Its group's roster, if that lists this server as it is now.
    pub(super) fn listed_roster(&self) -> Option<Roster> {
        let (cluster, directory) = (self.cluster(), self.directory());
        cluster.is_listed_in(&directory).then(|| cluster.roster_in(&directory)).flatten()
    }

    pub(in crate::cluster) async fn play_part(&self) {
        if self.node.journal.is_none() {
            return;
        }
        loop {
            let beginning = match self.node.is_following() {
                true => Some(Standby::new(self).follow_until_elected().await),
                false => self.stay_alone().await,
            };
            let ending = match beginning {
                Some(beginning) => Primary::lead(self, beginning).await,
                None => Ending::Deposed,
            };
            match ending {
                Ending::Alone(epoch) => self.go_on_alone(epoch),
                Ending::HandedOver => self.become_standby().await,
                Ending::Deposed => {
                    self.stop_serving();
                    self.revoke_lease();
                    self.journal().set_replicated(Version(0));
                    self.become_standby().await;
                }
            }
        }
    }

    /// Ends when the group has another server: with a new epoch, unless that one is the primary.
    async fn stay_alone(&self) -> Option<Beginning> {
        let (cluster, mut failures) = (self.cluster(), 0);
        loop {
            let company = find(|| {
                let directory = self.directory();
                let roster = cluster.explicit_roster_in(&directory);
                let is_own = |roster: &Roster| {
                    roster.is_led_by(&cluster.node)
                        && !roster.has_outgrown(&cluster.node, cluster.reign())
                        && cluster
                            .replica
                            .lock()
                            .has_been(roster.servers[&cluster.node].incarnation)
                };
                if cluster.reign() == Reign::COPYING || roster.is_some_and(|it| !is_own(it)) {
                    return Some(None);
                }
                let has_company = roster.is_some_and(|roster| roster.servers.len() > 1);
                drop(directory);
                (has_company || self.min_copies_setting() > 1)
                    .then(|| self.listed_roster())
                    .flatten()
                    .map(Some)
            });
            match self.claim(&company.await?, |_| {}).await {
                Ok(roster) => {
                    return Some(Beginning { roster, is_failover: false, may_lack_writes: false });
                }
                Err(_) => self.back_off(&mut failures).await,
            }
        }
    }

    /// Has etcd list this server as the primary of the epoch after `seen`, and gives the new roster.
    pub(super) async fn claim(
        &self,
        seen: &Roster,
        change: impl Fn(&mut Roster),
    ) -> Result<Roster, Failure> {
        let cluster = self.cluster();
        self.amend(|draft| {
            let roster = cluster.roster_in(draft.directory).filter(|roster| {
                let may_lead =
                    cluster.is_listed_in(draft.directory) && roster.is_in_sync(&cluster.node);
                may_lead && roster.epoch == seen.epoch
            });
            let mut roster = roster.ok_or_else(|| unreachable("the group has changed"))?;
            roster.epoch = roster.epoch.max(cluster.reign().epoch) + 1;
            roster.primary.clone_from(&cluster.node);
            change(&mut roster);
            cluster.write_roster(draft, roster.clone());
            Ok(roster)
        })
        .await
    }

    /// Logs it, under the lock so that no snapshot misses it.
    pub(super) fn log_reign(&self, reign: Reign) -> Version {
        let mut held = self.cluster().reign.lock();
        *held = reign;
        self.journal().insist(Version(0), &reign.changes().entry())
    }

    fn go_on_alone(&self, epoch: u64) {
        let journal = self.journal();
        journal.set_cuts(Cuts::Private);
        self.log_reign(Reign { epoch, is_shared: false });
        self.need_log_after(None);
        self.cluster().service.lock().lacks_copies = false;
        tracing::info!("on its own in its group again");
    }

    /// Says what the standbys still need of the tail.
    pub(super) fn need_log_after(&self, version: Option<Version>) {
        let has_ended_backlog = self.journal().tail().keep_after(version);
        if has_ended_backlog {
            self.journal().writer.unpark();
        }
    }

    /// Opens or fences every tenant, as the server's part now demands.
    fn enforce_part(&self) {
        let tenants = Vec::from_iter(self.node.registry.read().tenants().cloned());
        tenants.iter().for_each(|tenant| self.node.enforce_ownership(tenant));
        self.cluster().agent.wake_by_ref();
    }

    pub(super) fn begin_serving(&self, is_failover: bool) {
        let tenants = Vec::from_iter(self.node.registry.read().tenants().cloned());
        tenants.iter().for_each(|tenant| tenant.ledgers.fence_all());
        {
            let mut service = self.cluster().service.lock();
            (service.is_serving, service.promotions) = (true, service.promotions + 1);
            service.is_proven = true;
            service.failovers += u64::from(is_failover);
        }
        self.enforce_part();
    }

    /// From here on nothing is read for a new request, and nothing is logged.
    pub(super) fn stop_serving(&self) {
        self.cluster().service.lock().is_serving = false;
        self.enforce_part();
        self.journal().set_following(true);
        self.journal().hurry();
        self.node.announce_removal();
        self.node.wake_control();
    }

    /// Waits until the memory holds just what the log does.
    async fn become_standby(&self) {
        self.grant_lease(u64::MAX);
        self.need_log_after(None);
        self.until_all_is_synced().await;
        let mut failures = 0;
        while self.change("", |_| Ok(Amendment::from(Vec::new()))).await.is_err() {
            self.back_off(&mut failures).await;
        }
        self.journal().set_cuts(Cuts::Received);
    }

    /// It never ends once the disk has failed, so the server then takes no further part.
    pub(super) async fn until_all_is_synced(&self) {
        let (journal, highest) = (self.journal(), self.journal().highest());
        if journal.synced() < highest {
            journal.hurry();
        }
        until(|| {
            self.cluster().awaits_sync.store(true, SeqCst);
            !journal.has_failed() && journal.synced() >= highest
        })
        .await;
    }
}
