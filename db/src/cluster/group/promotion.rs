//! The operator's commands for a group: promoting one of its servers, and removing one.

use splinter_wire::{ErrorKind, Failure};

use super::Standing;
use super::primary::Beginning;
use super::roster::Roster;
use crate::cluster::Cluster;
use crate::cluster::commands::no_server;
use crate::cluster::context::{AgentContext, MILLISECOND, SECOND, unreachable};
use crate::cluster::messages::Request;
use crate::cluster::peers::{Destination, Urgency};
use crate::cluster::waiting::until;

const ANSWER_NS: u64 = SECOND;
const PROMOTION_NS: u64 = 5 * SECOND;

/// A server that seizes its group skips this many epochs, which it may not have heard of.
const UNHEARD_EPOCHS: u64 = 1 << 16;

/// What the operator wants of the task that plays the server's part.
#[derive(Clone, PartialEq, Eq)]
pub(in crate::cluster) enum Order {
    HandOver(String),
    /// Become the primary, though another may have more.
    Seize,
}

fn denied(message: String) -> Failure {
    Failure::new(ErrorKind::Denied, message)
}

impl Cluster {
    /// Orders a hand-over to any standby, if this is a primary that has one. Tells whether it did.
    pub(crate) fn begin_leaving(&self) -> bool {
        let roster = self.roster_in(&self.directory.read());
        let standby = roster.iter().flat_map(Roster::in_sync).find(|name| *name != self.node);
        let Some(standby) = standby.filter(|_| self.why_unready().is_none()) else { return false };
        *self.order.lock() = Some(Order::HandOver(standby.into()));
        self.agent.wake_by_ref();
        true
    }
}

impl AgentContext {
    /// The group of a server, and its roster.
    pub(in crate::cluster) fn group_of(&self, server: &str) -> Option<(String, Roster)> {
        let directory = self.directory();
        let mut rosters = directory.groups.iter().map(|(name, it)| (name.clone(), it.roster(name)));
        rosters.find(|(_, roster)| roster.servers.contains_key(server))
    }

    /// Refuses a server's name where a group's is wanted.
    pub(in crate::cluster) fn check_is_no_server(&self, name: &str) -> Result<(), Failure> {
        let group = self.group_of(name).filter(|_| !self.directory().groups.contains_key(name));
        let Some((group, _)) = group else { return Ok(()) };
        let message = format!("tenants belong to groups, and {name:?} is a server of {group:?}");
        Err(Failure::new(ErrorKind::NotFound, message))
    }

    /// It asks twice, since the first connection may be from before the server's restart.
    async fn surely_standing_of(&self, place: (&str, &str)) -> Result<Standing, Failure> {
        match self.standing_of(place, ANSWER_NS).await {
            Err(_) => self.standing_of(place, 2 * ANSWER_NS).await,
            answer => answer,
        }
    }

    pub(in crate::cluster) async fn promote(
        &self,
        server: &str,
        force: bool,
    ) -> Result<(), Failure> {
        if force && server == self.cluster().node && self.group_of(server).is_none() {
            return self.obey_order(Order::Seize).await;
        }
        let (group, roster) = self.group_of(server).ok_or_else(|| no_server(server))?;
        let place = (&*group, &*roster.servers[server].address);
        if self.surely_standing_of(place).await?.is_serving {
            return Ok(());
        }
        let (asked, request) = if force {
            self.check_stopped(&group, &roster, |name| name != server && roster.is_in_sync(name))
                .await?;
            (server, Request::Seize)
        } else if roster.is_in_sync(server) {
            (&*roster.primary, Request::HandOver { to: server.into() })
        } else {
            return Err(Failure::new(
                ErrorKind::NeedsForce,
                format!(
                    "the server {server:?} is not in sync; wait for it, or if every server that is has \
                     been lost, use --force to give up the writes that it lacks"
                ),
            ));
        };
        let address = roster.servers.get(asked).ok_or_else(|| no_server(asked))?.address.clone();
        self.ask::<()>(
            &Destination { name: group.clone(), address, urgency: Urgency::Urgent },
            &request,
        )
        .await?;
        let is_done = async {
            while !self.surely_standing_of(place).await.is_ok_and(|it| it.is_serving) {
                self.sleep(5 * MILLISECOND).await;
            }
            until(|| self.group_of(server).is_some_and(|(_, it)| it.primary == server)).await;
        };
        let late =
            format!("the server {server:?} does not serve yet; see `splinter cluster status`");
        self.within(PROMOTION_NS, is_done)
            .await
            .ok_or(Failure::new(ErrorKind::OutcomeUnknown, late))
    }

    /// Passes the order on, and waits for it to be taken.
    pub(in crate::cluster) async fn obey_order(&self, order: Order) -> Result<(), Failure> {
        let (cluster, node) = (self.cluster(), &self.cluster().node);
        match &order {
            Order::HandOver(_) if !cluster.is_serving() || !cluster.lease.holds() => {
                return Err(unreachable(format!("the primary {node:?} is not serving; try again")));
            }
            // Without etcd its successor could not be listed, and nobody would serve.
            Order::HandOver(_) => self.catch_up_on_group().await?,
            Order::Seize if !self.node.is_following() || self.standing().position.epoch == 0 => {
                return Err(denied(format!("the server {node:?} is no standby with a whole copy")));
            }
            Order::Seize if self.standing().is_led => {
                return Err(denied(format!(
                    "the server {node:?} hears its primary; leave out --force"
                )));
            }
            Order::Seize => {}
        }
        *cluster.order.lock() = Some(order);
        cluster.agent.wake_by_ref();
        let taken = self.within(PROMOTION_NS, until(|| cluster.order.lock().is_none())).await;
        *cluster.order.lock() = None;
        taken.ok_or_else(|| {
            unreachable(self.directory().obstacle().unwrap_or("it took too long".into()))
        })
    }

    /// Has etcd list this server as the primary and the only one in sync, whatever it says now.
    pub(super) async fn seize(&self) -> Option<Beginning> {
        let cluster = self.cluster();
        let renewed = self.renew_incarnation(None).ok();
        let seized = self.amend(|draft| {
            let incarnation =
                renewed.filter(|_| cluster.trusts(draft.directory) && cluster.ban.get().is_none());
            let incarnation = incarnation.ok_or_else(|| unreachable("it is not in the cluster"))?;
            let mut roster = Roster::of(&cluster.node, &cluster.address, incarnation);
            let listed = cluster.roster_in(draft.directory).map_or(0, |it| it.epoch);
            roster.epoch = listed.max(cluster.reign().epoch) + UNHEARD_EPOCHS;
            cluster.write_roster(draft, roster.clone());
            Ok(roster)
        });
        let Ok(roster) = seized.await else {
            self.sleep(100 * MILLISECOND).await;
            return None;
        };
        Some(Beginning { roster, is_failover: true, may_lack_writes: true })
    }

    /// Passes if none of the servers that `picks` picks answers.
    pub(in crate::cluster) async fn check_stopped(
        &self,
        group: &str,
        roster: &Roster,
        picks: impl Fn(&str) -> bool,
    ) -> Result<(), Failure> {
        for (name, seat) in roster.servers.iter().filter(|(name, _)| picks(name)) {
            // A server of an earlier release answers that it does not know the request.
            let answer = self.surely_standing_of((group, &seat.address)).await;
            if !answer.as_ref().is_err_and(|failure| failure.kind == ErrorKind::Unreachable) {
                let rescue = format!(
                    "it has a copy of the group, so either run `splinter cluster promote {name} --force` or "
                );
                let is_last = answer.is_ok_and(|it| it.position.epoch > 0 && !it.is_led)
                    && !roster.is_in_sync(name);
                let rescue = if is_last { &rescue } else { "" };
                return Err(denied(format!(
                    "the server {name:?} is running; {rescue}stop it first"
                )));
            }
        }
        Ok(())
    }

    /// Takes a server out of a group that has another in sync. Tells whether it is such a one.
    pub(in crate::cluster) async fn remove_standby(&self, server: &str) -> Result<bool, Failure> {
        let has_other = |roster: &Roster| roster.in_sync().any(|name| name != server);
        let Some((group, roster)) = self.group_of(server).filter(|(_, it)| has_other(it)) else {
            return Ok(false);
        };
        self.check_stopped(&group, &roster, |name| name == server).await?;
        self.amend(|draft| {
            let mut record =
                draft.directory.groups.get(&group).cloned().ok_or_else(|| no_server(server))?;
            let roster = record.roster.as_mut().filter(|roster| has_other(roster));
            roster
                .ok_or_else(|| unreachable("the group has changed; try again"))?
                .servers
                .remove(server);
            draft.set_group(&group, Some(record));
            Ok(true)
        })
        .await
    }
}
