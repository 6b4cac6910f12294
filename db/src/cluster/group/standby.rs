//! A standby: following the primary, and standing for election when that falls silent.

use std::convert::Infallible;
use std::sync::atomic::Ordering::SeqCst;

use parking_lot::Mutex;
use splinter_wire::{Failure, Malformed, request};

use super::applying::Applier;
use super::link::{Ack, Beat, Follow, LogLink, Said};
use super::primary::Beginning;
use super::roster::Roster;
use super::time::Delays;
use super::{BEAT_NS, GRANT_NS, Order, Standing};
use crate::cluster::context::{AgentContext, MILLISECOND, SECOND, unreachable};
use crate::cluster::peers::{Destination, Urgency};
use crate::cluster::waiting::{all, find, race, until};
use crate::durable::Log;

/// How long the other servers have to say where they stand.
const CANVASS_NS: u64 = 150 * MILLISECOND;

/// How long a standby leaves the election to a better one, or to a primary that others hear.
const DEFERENCE_NS: u64 = 2 * SECOND;

/// After this long without a beat, clients are kept waiting instead of being sent to the primary.
const DOUBT_NS: u64 = 3 * BEAT_NS;

const RETRY_NS: u64 = 50 * MILLISECOND;

pub(super) struct Standby<'a> {
    context: &'a AgentContext,
    state: Mutex<State>,
}

#[derive(Clone, Copy)]
struct State {
    /// It does not stand for election before this.
    granted_until_ns: u64,
    /// The last beat on the present link.
    echo_ns: Option<u64>,
    /// The primary of this epoch has asked it to take over.
    chosen_in: Option<u64>,
    /// It has been listed as a learner, so only a primary that has seen its log can list it as in sync.
    was_learner: bool,
    delays: Delays,
}

impl<'a> Standby<'a> {
    pub(super) fn new(context: &'a AgentContext) -> Self {
        let state = State {
            // It may have granted a lease just before it was restarted.
            granted_until_ns: context.now_ns() + GRANT_NS,
            echo_ns: None,
            chosen_in: None,
            was_learner: false,
            delays: Delays::default(),
        };
        Self { context, state: Mutex::new(state) }
    }

    fn is_ordered_to_seize(&self) -> bool {
        *self.context.cluster().order.lock() == Some(Order::Seize)
    }

    pub(super) async fn follow_until_elected(&self) -> Beginning {
        let (context, mut epoch) = (self.context, None);
        loop {
            // A standby whose disk hangs would only hold the primary up again.
            context.until_all_is_synced().await;
            let seize = || self.is_ordered_to_seize().then_some(None);
            let Some(roster) = find(|| seize().or_else(|| context.listed_roster().map(Some))).await
            else {
                let granted_until_ns = self.state.lock().granted_until_ns;
                until(|| context.has_come(granted_until_ns)).await;
                match context.seize().await {
                    Some(beginning) => return beginning,
                    None => continue,
                }
            };
            self.state.lock().was_learner |= !roster.is_in_sync(&context.cluster().node);
            if epoch.replace(roster.epoch).is_some_and(|before| before != roster.epoch) {
                // A new primary has as long to be heard as any.
                let state = &mut *self.state.lock();
                (state.granted_until_ns, state.delays) =
                    (context.now_ns() + GRANT_NS, Delays::default());
            }
            if roster.primary != context.cluster().node
                && let Err(failure) = self.follow(&roster).await
                && context
                    .cluster()
                    .service
                    .lock()
                    .follow_failure
                    .replace(failure.clone())
                    .is_none()
            {
                tracing::warn!("cannot follow the primary {:?}: {failure}", roster.primary);
            }
            context.cluster().service.lock().is_led_until_ns = 0;
            if let Some(beginning) = self.stand(&roster).await {
                return beginning;
            }
            let due_ns = self.state.lock().granted_until_ns.saturating_sub(context.now_ns());
            let rest_ns = Some(due_ns).filter(|it| (1..RETRY_NS).contains(it)).unwrap_or(RETRY_NS);
            context.within(rest_ns, self.until_superseded(&roster)).await;
        }
    }

    /// Ends once there is no point in following the primary of this roster.
    async fn until_superseded(&self, roster: &Roster) {
        until(|| {
            let (cluster, directory) = (self.context.cluster(), self.context.directory());
            let latest = cluster.explicit_roster_in(&directory);
            let is_over = latest.is_some_and(|latest| latest.epoch > roster.epoch);
            is_over || cluster.ban.get().is_some() || self.is_ordered_to_seize()
        })
        .await;
    }

    async fn follow(&self, roster: &Roster) -> Result<(), Failure> {
        let Some(link) = self.connect(roster).await? else { return Ok(()) };
        tracing::info!("following {:?} in epoch {}", roster.primary, roster.epoch);
        self.state.lock().echo_ns = None;
        self.context.cluster().service.lock().follow_failure = None;
        race(self.receive(&link, roster), async { match self.acknowledge(&link).await {} }).await
    }

    /// It gives no link if the roster is superseded meanwhile.
    async fn connect(&self, roster: &Roster) -> Result<Option<LogLink>, Failure> {
        let (context, cluster) = (self.context, self.context.cluster());
        let position = context.journal().tail().end();
        if roster.epoch < position.epoch {
            return Err(unreachable("etcd lists an earlier epoch than this server has seen"));
        }
        let primary = roster.servers.get(&roster.primary).filter(|seat| seat.is_in_sync);
        let address = primary.ok_or_else(|| unreachable("it has lost its data"))?.address.clone();
        let to = Destination { name: cluster.name.clone(), address, urgency: Urgency::Log };
        let (node, incarnation) = (cluster.node.clone(), cluster.replica.lock().incarnation());
        let request = Follow { node, incarnation, epoch: roster.epoch, position };
        let command = &serde_json::to_vec(&request).expect("a request is plain data");
        let answer = context.send(&to, &request::Control { command, attachment: &[] });
        let answer = race(async { Some(answer.await) }, async {
            self.until_superseded(roster).await;
            None
        });
        // The election is not kept waiting for a primary that is silent.
        let due_ns = self.state.lock().granted_until_ns.checked_sub(context.now_ns());
        let answer =
            context.within(due_ns.map_or(GRANT_NS, |it| it.max(2 * BEAT_NS)), answer).await;
        let link = context.peers.lock().take_for_log(&to, context.now_ns());
        let answer = answer.ok_or_else(|| to.unreachable("it is silent"))?.transpose()?;
        answer
            .map(|_| link.ok_or_else(|| to.unreachable("it has closed the connection")))
            .transpose()
    }

    /// It must not be dropped before its end, since it may be in the middle of a block.
    async fn receive(&self, link: &LogLink, roster: &Roster) -> Result<(), Failure> {
        let (context, mut applier) = (self.context, Applier::new(self.context));
        loop {
            let superseded = async {
                self.until_superseded(roster).await;
                None
            };
            let said = race(superseded, async { Some(link.receive(context, GRANT_NS).await) });
            match said.await.transpose()? {
                None => return Ok(()),
                Some(Said::Block(end, entries)) => {
                    applier.take(end, &entries).await?;
                    context.let_others_run().await;
                }
                Some(Said::Beat(beat)) => self.hear(beat),
                Some(Said::TakeOver) => {
                    self.prove();
                    let state = &mut *self.state.lock();
                    (state.granted_until_ns, state.chosen_in) = (0, Some(roster.epoch));
                    return Ok(());
                }
                Some(Said::Ack(_)) => return Err(Malformed.into()),
            }
        }
    }

    fn hear(&self, Beat { sent_ns, unix_us, lag_bytes, is_in_sync }: Beat) {
        let (cluster, now_ns) = (self.context.cluster(), self.context.now_ns());
        let delay_us = self.state.lock().delays.of(sent_ns, now_ns) / 1000;
        self.context.follow_time(unix_us + delay_us);
        if is_in_sync {
            self.prove();
        }
        let (state, service) = (&mut *self.state.lock(), &mut *cluster.service.lock());
        (state.granted_until_ns, state.echo_ns) = (now_ns + GRANT_NS, Some(sent_ns));
        (service.is_led_until_ns, service.lag_bytes) = (now_ns + DOUBT_NS, lag_bytes);
        service.is_told_in_sync = is_in_sync;
    }

    /// Notes that it has all that a serving primary has acknowledged.
    fn prove(&self) {
        self.context.cluster().service.lock().is_proven = true;
        // If this fails it is tried again at the next beat.
        drop(self.context.cluster().replica.lock().set_doubtful(false));
    }

    async fn acknowledge(&self, link: &LogLink) -> Infallible {
        let (context, journal, mut last) = (self.context, self.context.journal(), None);
        let log = Log::new(Some(journal.clone()), 0, false);
        let ack = || {
            context.cluster().awaits_sync.store(true, SeqCst);
            let is_lenient = log.is_lenient(context.now_ns());
            let version = if is_lenient { journal.highest() } else { journal.synced() };
            Ack { version, echo_ns: self.state.lock().echo_ns }
        };
        loop {
            let news = context.within(BEAT_NS, find(|| Some(ack()).filter(|it| Some(*it) != last)));
            let ack = news.await.unwrap_or_else(ack);
            link.send(Said::Ack(*last.insert(ack)));
        }
    }

    /// Becomes the primary, if it may and no other server should.
    async fn stand(&self, seen: &Roster) -> Option<Beginning> {
        let (context, cluster, state) = (self.context, self.context.cluster(), *self.state.lock());
        let waited_ns = context.now_ns().checked_sub(state.granted_until_ns)?;
        let position = context.journal().tail().end();
        let roster = context.listed_roster().filter(|roster| {
            let is_whole = (1..=roster.epoch).contains(&position.epoch);
            roster.epoch == seen.epoch && roster.is_in_sync(&cluster.node) && is_whole
        });
        let roster = roster.filter(|_| !context.journal().has_failed())?;
        if state.chosen_in == Some(roster.epoch) {
            let roster = context.claim(&roster, |_| {}).await.ok()?;
            return Some(Beginning { roster, is_failover: false, may_lack_writes: false });
        }
        let others = self.canvass(&roster).await;
        if state.was_learner {
            self.prove();
        }
        let is_doubtful = cluster.replica.lock().is_doubtful();
        let is_proven = cluster.service.lock().is_proven;
        // Whoever is ahead of the new primary must copy it afresh, so the longest log goes first.
        let is_rival = |other: &Standing| {
            other.position > position && (is_doubtful || !is_proven || !other.has_failed)
        };
        let is_behind = others.iter().any(|(_, other)| is_rival(other));
        let is_led = others.iter().any(|(_, other)| other.is_led);
        if (is_behind && !is_proven) || ((is_behind || is_led) && waited_ns < DEFERENCE_NS) {
            return None;
        }
        // Its disk may have been put back to an earlier moment of its last run, which only another can
        // tell. If a crash may have shortened its log, it needs the word of one that has all, or of all.
        let may_lack_writes = is_doubtful && others.iter().all(|(_, it)| it.is_doubtful);
        let witnesses = if may_lack_writes { usize::MAX } else { usize::from(!is_proven) };
        if others.len() < witnesses.min(roster.in_sync().count() - 1) {
            return None;
        }
        if !is_proven {
            context.recall_time(&roster, &others);
        }
        let has_answered =
            |name: &str| name == cluster.node || others.iter().any(|it| it.0 == name);
        let silent = Vec::from_iter(roster.in_sync().filter(|name| !has_answered(name)));
        let setting = context.min_copies_setting();
        let change =
            |new: &mut Roster| silent.iter().for_each(|name| new.do_without(name, setting));
        let is_failover = roster.primary != cluster.node;
        let roster = context.claim(&roster, change).await.ok()?;
        Some(Beginning { roster, is_failover, may_lack_writes })
    }

    /// Where the other servers that are in sync stand, as far as they answer.
    async fn canvass(&self, roster: &Roster) -> Vec<(String, Standing)> {
        let (context, cluster) = (self.context, self.context.cluster());
        let ask = async |name: &str| {
            let place = (&*cluster.name, &*roster.servers[name].address);
            let standing = context.standing_of(place, CANVASS_NS).await.ok()?;
            // One that has been emptied knows nothing, whatever etcd has said of it so far.
            (standing.position.epoch > 0).then(|| (name.into(), standing))
        };
        let others = roster.in_sync().filter(|name| *name != cluster.node);
        all(others.map(ask).collect()).await.into_iter().flatten().collect()
    }
}
