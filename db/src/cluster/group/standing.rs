//! Whether a server serves, and what it tells others of its place in its group.

use serde::{Deserialize, Serialize};
use splinter_net::Stream;
use splinter_wire::control::{GroupStats, ServerRole};
use splinter_wire::{Failure, STANDBY};

use super::GROUP_SERVERS_MAX;
use super::time::ClockReading;
use crate::cluster::Cluster;
use crate::cluster::context::AgentContext;
use crate::cluster::messages::Request;
use crate::cluster::peers::{Destination, Urgency};
use crate::durable::Position;
use crate::membership::Reign;

/// What the server's part in its group has come to. Only the cluster agent changes it.
#[derive(Default)]
pub(in crate::cluster) struct Service {
    pub(in crate::cluster) is_serving: bool,
    /// It has been in sync since the process started, so it has the group's log and its time.
    pub(super) is_proven: bool,
    /// How often it has begun to serve after an election.
    pub(super) promotions: u64,
    /// Those in which it took over from a primary that had failed.
    pub(super) failovers: u64,
    /// The tenants that have moved here.
    pub(in crate::cluster) moves: u64,
    /// As a standby it has lately heard its primary, until then.
    pub(super) is_led_until_ns: u64,
    /// That one's last beat said that it is in sync. etcd's word may be late.
    pub(super) is_told_in_sync: bool,
    /// How far it is behind, or as a primary how far its slowest standby is.
    pub(super) lag_bytes: u64,
    /// As a primary, it has fewer servers in sync than `min-copies`.
    pub(super) lacks_copies: bool,
    /// Why it last could not follow its primary.
    pub(super) follow_failure: Option<Failure>,
}

/// What one server says of itself to another.
#[derive(Serialize, Deserialize)]
pub(in crate::cluster) struct Standing {
    pub(super) position: Position,
    /// It is the primary and has its lease, or it hears the primary.
    pub(super) is_led: bool,
    pub(super) is_serving: bool,
    pub(super) is_doubtful: bool,
    /// Its disk has failed, so it will not take over.
    pub(super) has_failed: bool,
    /// The group's time, if it has that.
    pub(super) unix_us: Option<u64>,
    pub(super) clock: ClockReading,
    /// It is not known without a primary.
    pub(in crate::cluster) lag_bytes: Option<u64>,
    pub(in crate::cluster) hindrance: Option<String>,
    pub(in crate::cluster) used_bytes: u64,
}

impl Cluster {
    pub(in crate::cluster) fn is_serving(&self) -> bool {
        self.service.lock().is_serving
    }

    /// How often it has been promoted, or else why it serves nothing.
    pub(crate) fn service(&self) -> Result<u64, String> {
        match (self.ban.get(), &*self.service.lock()) {
            (Some(why), _) => Err(why.clone()),
            (None, service) if service.is_serving => Ok(service.promotions),
            (None, _) => Err(format!("{STANDBY} in the group {:?}", self.name)),
        }
    }

    pub(in crate::cluster) fn hears_primary(&self, now_ns: u64) -> bool {
        now_ns < self.service.lock().is_led_until_ns
    }

    /// Whether, as a standby, it has all that has been acknowledged.
    pub(crate) fn is_current(&self, now_ns: u64) -> bool {
        self.hears_primary(now_ns) && self.service.lock().is_told_in_sync
    }

    pub(crate) fn why_unready(&self) -> Option<&'static str> {
        match self.service() {
            Err(_) if self.ban.get().is_some() => Some("no longer in its cluster"),
            Err(_) => Some("not the primary"),
            Ok(_) if !self.lease.is_granted() => Some("out of touch with its standbys"),
            Ok(_) => {
                self.service.lock().lacks_copies.then_some("in sync with fewer than min-copies")
            }
        }
    }

    /// Whether it has been in sync with other servers since it started.
    pub(crate) fn is_proven(&self) -> bool {
        self.service.lock().is_proven && !self.replica.lock().is_doubtful()
    }

    pub(crate) fn reign(&self) -> Reign {
        *self.reign.lock()
    }

    pub(crate) fn set_reign(&self, reign: Reign) {
        *self.reign.lock() = reign;
    }

    /// Gives the cluster agent a connection on which a standby wants the log.
    pub(crate) fn admit_standby(&self, stream: Stream) {
        let mut waiting = self.standbys.lock();
        if waiting.len() == 2 * GROUP_SERVERS_MAX {
            waiting.remove(0);
        }
        waiting.push(stream);
        self.agent.wake_by_ref();
    }

    pub(crate) fn stats(&self) -> GroupStats {
        let roster = self.roster_in(&self.directory.read());
        let (epoch, service) = (self.reign().epoch, self.service.lock());
        let role = match &roster {
            _ if service.is_serving => ServerRole::Primary,
            Some(roster) if roster.is_in_sync(&self.node) => ServerRole::Standby,
            _ => ServerRole::Learner,
        };
        GroupStats {
            name: self.name.clone(),
            role,
            epoch,
            copies: roster.map(|roster| roster.in_sync().count() as u64),
            lag_bytes: service.lag_bytes,
            failovers: service.failovers,
            moves: service.moves,
        }
    }
}

impl AgentContext {
    pub(in crate::cluster) fn standing(&self) -> Standing {
        let (cluster, journal) = (self.cluster(), self.node.journal.as_ref());
        let (is_serving, lag_bytes) = (cluster.service().is_ok(), cluster.service.lock().lag_bytes);
        let is_proven = cluster.service.lock().is_proven;
        let is_doubtful = cluster.replica.lock().is_doubtful();
        let hears_primary = cluster.hears_primary(self.now_ns());
        let hindrance = match (is_serving, hears_primary) {
            (true, _) => {
                cluster.why_unready().map(|why| format!("requests wait, since it is {why}"))
            }
            (false, true) => None,
            (false, false) => Some(match &cluster.service.lock().follow_failure {
                Some(failure) => format!("it cannot follow its primary: {failure}"),
                None => "it hears no primary".into(),
            }),
        };
        Standing {
            position: journal.map(|journal| journal.tail().end()).unwrap_or_default(),
            is_led: (is_serving && cluster.lease.is_granted()) || hears_primary,
            is_serving,
            is_doubtful,
            has_failed: journal.is_some_and(|journal| journal.has_failed()),
            unix_us: is_proven.then(|| self.node.unix_us()),
            clock: self.clock_reading(),
            lag_bytes: if is_serving { Some(0) } else { hears_primary.then_some(lag_bytes) },
            hindrance,
            used_bytes: self.node.memory.used(),
        }
    }

    /// Asks the server of `group` that is at `address`, which may be this one.
    pub(in crate::cluster) async fn standing_of(
        &self,
        (group, address): (&str, &str),
        time_ns: u64,
    ) -> Result<Standing, Failure> {
        if (group, address) == (self.name(), &self.cluster().address) {
            return Ok(self.standing());
        }
        let to =
            Destination { name: group.into(), address: address.into(), urgency: Urgency::Urgent };
        let answer = self.within(time_ns, self.ask(&to, &Request::Standing)).await;
        let Some(answer) = answer else {
            self.peers.lock().hang_up(&to);
            return Err(to.unreachable("it is silent"));
        };
        Ok(answer?.0)
    }
}
