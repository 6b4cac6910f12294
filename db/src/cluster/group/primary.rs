//! A primary: what its standbys' answers let it acknowledge, and keeping the roster true.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::atomic::Ordering::SeqCst;
use std::task::Poll;

use parking_lot::Mutex;
use rand::Rng;
use splinter_wire::Version;

use super::feeding::Feed;
use super::link::Said;
use super::roster::Roster;
use super::{BEAT_NS, GRANT_NS, LAG_NS, LEASE_NS, Order};
use crate::catalog::{Change, TenantHead};
use crate::cluster::context::AgentContext;
use crate::cluster::waiting::{find, race, until};
use crate::durable::Cuts;
use crate::membership::Reign;

/// How a server has come to be the primary.
pub(super) struct Beginning {
    pub(super) roster: Roster,
    pub(super) is_failover: bool,
    /// Clients may have seen more than its log holds.
    pub(super) may_lack_writes: bool,
}

pub(super) enum Ending {
    /// It has no other server left, in this epoch.
    Alone(u64),
    /// It has stopped serving, and all its replies were true.
    HandedOver,
    /// Another server may be serving already.
    Deposed,
}

pub(super) struct Primary<'a> {
    pub(super) context: &'a AgentContext,
    pub(super) epoch: u64,
    /// The version of the epoch's first entry.
    begun: Version,
    pub(super) state: Mutex<State>,
}

pub(super) struct State {
    /// As etcd last showed it in this epoch, and at which revision.
    pub(super) roster: Roster,
    revision: i64,
    pub(super) followers: BTreeMap<String, Follower>,
    /// Since when it has had no lease.
    lapsed_ns: Option<u64>,
    /// Its own disk has synced nothing for so long that a standby should take over.
    is_stuck: bool,
}

/// What the primary knows of another server of its group.
#[derive(Default)]
pub(super) struct Follower {
    pub(super) feed: Option<Feed>,
    pub(super) acked: Version,
    /// When the last beat that it has answered was sent, and when the first that it has not.
    pub(super) echo_ns: Option<u64>,
    pub(super) asked_ns: Option<u64>,
    /// Since when it has been behind and has acknowledged nothing.
    pub(super) stalled_ns: Option<u64>,
    pub(super) has_hung_up: bool,
    /// It is listed as in sync, but has come back with less than it had, or with another tail.
    pub(super) must_leave: bool,
    pub(super) joining: Option<Joining>,
}

/// A learner that the primary already waits for, so that it can be listed as in sync.
#[derive(Clone, Copy)]
pub(super) struct Joining {
    /// What may have been acknowledged without it.
    owed: Version,
    /// A swap from this revision would list it, and may still be on its way.
    proposed_at: Option<i64>,
}

impl Follower {
    pub(super) fn has_failed(&self, now_ns: u64) -> bool {
        let is_older =
            |since_ns: Option<u64>, time_ns| since_ns.is_some_and(|it| now_ns >= it + time_ns);
        self.has_hung_up
            || self.must_leave
            || is_older(self.asked_ns, GRANT_NS)
            || is_older(self.stalled_ns, LAG_NS)
    }
}

impl State {
    /// Whether nothing is acknowledged without this server.
    pub(super) fn waits_for(&self, name: &str) -> bool {
        self.roster.is_in_sync(name)
            || self.followers.get(name).is_some_and(|it| it.joining.is_some())
    }

    fn awaited(&self) -> impl Iterator<Item = &Follower> {
        self.followers.iter().filter(|(name, _)| self.waits_for(name)).map(|(_, it)| it)
    }

    fn take_roster(&mut self, roster: &Roster, revision: i64) {
        for (name, follower) in &mut self.followers {
            let incarnation = roster.servers.get(name).map(|seat| seat.incarnation);
            follower.feed.take_if(|feed| Some(feed.incarnation) != incarnation);
            match (self.roster.is_in_sync(name), roster.is_in_sync(name)) {
                (true, false) => *follower = Follower::default(),
                (_, true) => follower.joining = None,
                _ => follower.joining.iter_mut().for_each(|joining| joining.proposed_at = None),
            }
        }
        self.followers.retain(|name, _| roster.servers.contains_key(name));
        (self.roster, self.revision) = (roster.clone(), revision);
    }
}

impl<'a> Primary<'a> {
    pub(super) async fn lead(context: &'a AgentContext, beginning: Beginning) -> Ending {
        let Beginning { roster, is_failover, may_lack_writes } = beginning;
        let (journal, epoch) = (context.journal(), roster.epoch);
        if journal.is_following() {
            context.until_all_is_synced().await;
        }
        journal.set_cuts(Cuts::Shipped(epoch));
        let begun = context.log_reign(Reign { epoch, is_shared: true });
        journal.set_following(false);
        *context.cluster().order.lock() = None;
        tracing::info!("the primary of its group in epoch {epoch}");
        let state = State {
            roster,
            revision: 0,
            followers: BTreeMap::new(),
            lapsed_ns: None,
            is_stuck: false,
        };
        let primary = Self { context, epoch, begun, state: Mutex::new(state) };
        let never = |never: Infallible| match never {};
        let work = race(primary.feed_all(), race(primary.keep_roster(), primary.keep_time()));
        let serving = async {
            primary.open(is_failover, may_lack_writes).await;
            primary.serve().await
        };
        let ending = race(find(|| primary.why_deposed()), async { never(work.await) });
        let ending = race(async { Err(ending.await) }, async { Ok(serving.await) }).await;
        ending.unwrap_or_else(|why| {
            tracing::warn!("no longer the primary: {why}");
            Ending::Deposed
        })
    }

    fn why_deposed(&self) -> Option<&'static str> {
        let (cluster, directory) = (self.context.cluster(), self.context.directory());
        let is_superseded = |it: &Roster| {
            it.epoch > self.epoch || (it.epoch == self.epoch && !it.is_led_by(&cluster.node))
        };
        if cluster.ban.get().is_some()
            || cluster.explicit_roster_in(&directory).is_some_and(is_superseded)
        {
            return Some("etcd lists another");
        }
        let state = self.state.lock();
        let has_failed = self.context.journal().has_failed() || state.is_stuck;
        (has_failed && state.roster.in_sync().count() > 1).then_some("its disk has failed or hangs")
    }

    /// Serves once the standbys have all that it has inherited, since it may be the only one with that.
    async fn open(&self, is_failover: bool, may_lack_writes: bool) {
        let (context, cluster, mut failures) = (self.context, self.context.cluster(), 0);
        if cluster.is_serving() {
            cluster.service.lock().is_proven = true;
            return;
        }
        until(|| {
            cluster.awaits_sync.store(true, SeqCst);
            context.journal().durability().durable >= self.begun
        })
        .await;
        while may_lack_writes && self.renew_histories().await.is_err() {
            context.back_off(&mut failures).await;
        }
        // If this fails, the next start only renews them once more.
        drop(cluster.replica.lock().set_doubtful(false));
        if cluster.time.unix_us(&context.node.clock).is_some() {
            tracing::warn!(
                "this server's clock is not that of the last primary, whose time it keeps"
            );
        }
        context.begin_serving(is_failover);
    }

    async fn renew_histories(&self) -> Result<(), splinter_wire::Failure> {
        let renewed = self.context.change("", |node| {
            let heads = Vec::from_iter(node.registry.read().tenants().map(|tenant| tenant.head()));
            let renew = |head| TenantHead { history: node.random.lock().next_u64(), ..head };
            let seen = heads.into_iter().filter(TenantHead::may_have_been_seen);
            Ok(Vec::from_iter(seen.map(renew).map(Change::Tenant)).into())
        });
        renewed.await
    }

    /// Ends when it is alone, or has handed over.
    async fn serve(&self) -> Ending {
        let (context, cluster, journal) =
            (self.context, self.context.cluster(), self.context.journal());
        let successor = find(|| {
            let state = self.state.lock();
            if state.roster.servers.len() == 1 && context.min_copies_setting() <= 1 {
                return Some(None);
            }
            let Order::HandOver(name) = cluster.order.lock().take()? else { return None };
            state.roster.is_in_sync(&name).then_some(Some(name))
        });
        let Some(successor) = successor.await else { return Ending::Alone(self.epoch) };
        context.stop_serving();
        let (was_leased, highest) = (cluster.lease.holds(), journal.highest());
        if !was_leased {
            context.revoke_lease();
        }
        let is_durable = until(|| {
            cluster.awaits_sync.store(true, SeqCst);
            journal.durability().durable >= highest
        });
        if context.within(GRANT_NS, is_durable).await.is_none() {
            return Ending::Deposed;
        }
        let state = self.state.lock();
        let feed = state.followers.get(&successor).and_then(|follower| follower.feed.as_ref());
        feed.inspect(|feed| feed.link.send(Said::TakeOver));
        tracing::info!("handing over to {successor:?}");
        Ending::HandedOver
    }

    /// Feeds each standby that comes, and acts on what they have answered.
    async fn feed_all(&self) -> Infallible {
        let mut feeds = Vec::<Pin<Box<dyn Future<Output = ()> + Send + '_>>>::new();
        poll_fn(|polling| {
            self.follow_etcd();
            for stream in std::mem::take(&mut *self.context.cluster().standbys.lock()) {
                let link = self.context.peers.lock().adopt_for_log(stream, self.context.now_ns());
                feeds.extend(link.map(|link| Box::pin(self.feed(link)) as _));
            }
            feeds.retain_mut(|feed| feed.as_mut().poll(polling).is_pending());
            self.review_followers();
            self.publish();
            Poll::Pending
        })
        .await
    }

    fn follow_etcd(&self) {
        let (cluster, directory) = (self.context.cluster(), self.context.directory());
        let (state, revision) =
            (&mut *self.state.lock(), directory.revision_of_group(&cluster.name));
        let latest = cluster.explicit_roster_in(&directory).filter(|it| it.epoch == self.epoch);
        if let Some(latest) = latest.filter(|_| revision != state.revision) {
            state.take_roster(latest, revision);
        }
        for name in state.roster.servers.keys().filter(|name| **name != cluster.node) {
            if !state.followers.contains_key(name) {
                let asked_ns = Some(self.context.now_ns());
                state.followers.insert(name.clone(), Follower { asked_ns, ..Follower::default() });
            }
        }
    }

    /// Begins to wait for learners that are nearly there, which slows the writers until they are.
    fn review_followers(&self) {
        let (context, now_ns) = (self.context, self.context.now_ns());
        let (can_swap, end) =
            (context.directory().obstacle().is_none(), context.journal().tail().end());
        let State { roster, followers, .. } = &mut *self.state.lock();
        for (name, follower) in followers {
            let is_behind = follower.acked.0 < end.version;
            follower.stalled_ns = is_behind.then(|| follower.stalled_ns.unwrap_or(now_ns));
            let is_near = follower
                .feed
                .as_ref()
                .and_then(|it| it.near)
                .is_some_and(|it| follower.acked >= it);
            let is_fit = is_near && !follower.has_failed(now_ns) && follower.echo_ns.is_some();
            if follower.joining.is_some_and(|it| it.proposed_at.is_none() && !is_fit) {
                follower.joining = None;
            } else if is_fit && can_swap && follower.joining.is_none() && !roster.is_in_sync(name) {
                // What is owed is known only once the gates wait for it.
                follower.joining = Some(Joining { owed: Version(u64::MAX), proposed_at: None });
            }
        }
    }

    /// Tells the workers what may be acknowledged and until when, and the log what to keep.
    fn publish(&self) {
        let (context, journal, now_ns) =
            (self.context, self.context.journal(), self.context.now_ns());
        let state = &mut *self.state.lock();
        let mut replicated = state.awaited().map(|it| it.acked).min().unwrap_or(Version(u64::MAX));
        let min_copies = state.roster.min_copies(context.min_copies_setting());
        let lacks_copies = state.roster.in_sync().count() < min_copies;
        let lacked =
            std::mem::replace(&mut context.cluster().service.lock().lacks_copies, lacks_copies);
        if lacks_copies && !lacked {
            tracing::warn!("writes wait until {min_copies} servers are in sync");
        }
        if lacks_copies {
            replicated = replicated.min(journal.durability().durable);
        }
        let grant = |it: &Follower| it.echo_ns.map_or(0, |echo_ns| echo_ns + LEASE_NS);
        context.grant_lease(state.awaited().map(grant).min().unwrap_or(u64::MAX));
        if journal.set_replicated(replicated) {
            context.node.announce_sync();
        }
        for joining in state.followers.values_mut().filter_map(|it| it.joining.as_mut()) {
            if joining.owed == Version(u64::MAX) {
                joining.owed = journal.highest();
            }
        }
        let sent = state.followers.values().filter_map(|it| Some(it.feed.as_ref()?.sent));
        let needed = sent.fold(replicated, Version::min);
        context.need_log_after(Some(needed).filter(|it| it.0 < u64::MAX));
        // Clients that wait here in vain may find another primary.
        state.lapsed_ns =
            (!context.cluster().lease.is_granted()).then(|| state.lapsed_ns.unwrap_or(now_ns));
        if state.lapsed_ns.take_if(|since_ns| now_ns >= *since_ns + LAG_NS).is_some() {
            context.revoke_lease();
        }
    }

    /// Has the agent look at its times regularly, and ships the entries that nobody waits for.
    async fn keep_time(&self) -> Infallible {
        let (context, cluster, journal) =
            (self.context, self.context.cluster(), self.context.journal());
        let (mut last_synced, mut stuck_ns) = (journal.synced(), 0);
        loop {
            context.sleep(BEAT_NS).await;
            // Counted in beats, so that a pause of the whole server is not blamed on its disk.
            let is_still = std::mem::replace(&mut last_synced, journal.synced()) == last_synced;
            stuck_ns =
                if is_still && last_synced < journal.highest() { stuck_ns + BEAT_NS } else { 0 };
            self.state.lock().is_stuck = stuck_ns > 2 * LAG_NS;
            if stuck_ns > LAG_NS {
                journal.hurry();
            }
            context.review_time();
            if journal.highest().0 > journal.tail().end().version {
                journal.submit();
            }
            let slowest = self.state.lock().awaited().map(|it| it.acked).min();
            let lag_bytes = slowest.map_or(0, |acked| journal.tail().bytes_after(acked));
            cluster.service.lock().lag_bytes = lag_bytes;
        }
    }

    /// The roster that etcd should have, unless it has it.
    fn wanted(&self, state: &State) -> Option<Roster> {
        let (context, cluster, now_ns) =
            (self.context, self.context.cluster(), self.context.now_ns());
        let is_ready = |it: &Follower| {
            let has_all = it.joining.is_some_and(|joining| it.acked >= joining.owed);
            // After a crash before that, this server would take itself for alone.
            has_all && !it.has_failed(now_ns) && context.journal().synced() >= self.begun
        };
        let is_due = |(name, it): (&String, &Follower)| {
            is_ready(it) || (state.waits_for(name) && it.has_failed(now_ns))
        };
        // Only a primary whose lease holds knows that it is the latest.
        let is_forgotten =
            cluster.is_forgotten_in(&context.directory(), self.epoch) && cluster.lease.holds();
        if !is_forgotten && !state.followers.iter().any(is_due) {
            return None;
        }
        let (mut roster, followers) = (state.roster.clone(), state.followers.iter());
        for (name, follower) in followers.clone() {
            if follower.must_leave || is_ready(follower) {
                roster.set_in_sync(name, !follower.must_leave);
            }
        }
        for (name, _) in followers.filter(|(_, it)| it.has_failed(now_ns)) {
            roster.do_without(name, context.min_copies_setting());
        }
        // Any swap makes sure that an earlier one, for a learner that has failed since, never lands.
        let is_proposed = |it: &Follower| it.joining.is_some_and(|it| it.proposed_at.is_some());
        (roster != state.roster || is_forgotten || state.followers.values().any(is_proposed))
            .then_some(roster)
    }

    async fn keep_roster(&self) -> Infallible {
        let (context, cluster, mut failures) = (self.context, self.context.cluster(), 0);
        loop {
            until(|| self.wanted(&self.state.lock()).is_some()).await;
            let swapped = context.amend(|draft| {
                let (state, revision) =
                    (&mut *self.state.lock(), draft.directory.revision_of_group(&cluster.name));
                let is_known = revision == state.revision
                    || cluster.is_forgotten_in(draft.directory, self.epoch);
                let Some(roster) = self.wanted(state).filter(|_| is_known) else { return Ok(None) };
                for (name, follower) in &mut state.followers {
                    if let Some(joining) =
                        follower.joining.as_mut().filter(|_| roster.is_in_sync(name))
                    {
                        joining.proposed_at = Some(revision);
                    }
                }
                let names = Vec::from_iter(roster.in_sync()).join(", ");
                cluster.write_roster(draft, roster);
                Ok(Some(names))
            });
            match swapped.await {
                Ok(Some(names)) => {
                    tracing::info!("in sync: {names}");
                    failures = 0;
                    context.let_others_run().await;
                }
                _ => context.back_off(&mut failures).await,
            }
        }
    }
}
