//! Sending one standby the log, after a copy of all the data if it needs one.

use std::convert::Infallible;

use futures_channel::oneshot;
use splinter_log::{BLOCK_HEADER_BYTES, entry};
use splinter_wire::reply::Done;
use splinter_wire::{Failure, Malformed, Version};

use super::link::{Ack, Beat, Follow, LogLink, Said};
use super::primary::{Follower, Primary};
use super::{BEAT_NS, GRANT_NS, LAG_NS};
use crate::catalog::{Attachment, Changes};
use crate::cluster::context::{stopping, unreachable};
use crate::cluster::waiting::{find, race, until};
use crate::control::{Head, Job};
use crate::durable::{Position, Purpose, Scan};
use crate::membership::Reign;

/// A follower's present link.
pub(super) struct Feed {
    pub(super) link: LogLink,
    pub(super) incarnation: u64,
    /// The log has been sent up to here.
    pub(super) sent: Version,
    /// Its acknowledgements count from here on, once that is known. Part of a copy is worth nothing.
    whole: Option<Version>,
    /// From here on it has little left to catch up with.
    pub(super) near: Option<Version>,
}

struct Feeder<'a> {
    primary: &'a Primary<'a>,
    link: LogLink,
    name: String,
}

impl Primary<'_> {
    pub(super) async fn feed(&self, link: LogLink) {
        let Ok((route, request)) = link.receive_request(self.context).await else { return };
        let feeder = Feeder { primary: self, link, name: request.node.clone() };
        // The standby may have heard from etcd sooner.
        self.context.within(2 * BEAT_NS, until(|| feeder.is_listed(&request))).await;
        let needs_copy = match feeder.admit(&request) {
            Ok(needs_copy) => needs_copy,
            Err(failure) => return feeder.link.answer(route, &failure),
        };
        feeder.link.answer(route, &Done { removed: 0 });
        let Err(failure) = feeder.run(Version(request.position.version), needs_copy).await;
        feeder.with(|follower| {
            tracing::warn!("the standby {:?} has stopped following: {failure}", feeder.name);
            (follower.feed, follower.has_hung_up) = (None, true);
        });
    }
}

/// The entries with another version, so that a standby's log has them in the order of their sending.
fn restamped(entries: &[u8], version: Version) -> Vec<u8> {
    let mut block = Vec::with_capacity(entries.len());
    for entry in entry::each(entries) {
        entry::put_encoded(version, entry.expect("this server wrote it").1, &mut block);
    }
    block
}

impl Feeder<'_> {
    fn is_listed(&self, request: &Follow) -> bool {
        let roster = &self.primary.state.lock().roster;
        roster.servers.get(&self.name).is_some_and(|seat| seat.incarnation == request.incarnation)
    }

    /// Makes this the follower's link, and tells whether it needs a copy.
    fn admit(&self, request: &Follow) -> Result<bool, Failure> {
        let Primary { context, epoch, state, .. } = self.primary;
        if request.epoch != *epoch || !self.is_listed(request) {
            return Err(unreachable("the two servers have not heard the same from etcd"));
        }
        let (state, tail) = (&mut *state.lock(), context.journal().tail());
        let (is_awaited, version) =
            (state.waits_for(&self.name), Version(request.position.version));
        let follower = state.followers.get_mut(&self.name).ok_or(Malformed)?;
        let (needs_copy, end) = (!tail.continues(request.position), Version(tail.end().version));
        if !is_awaited {
            *follower = Follower::default();
        } else if needs_copy || version < follower.acked || follower.must_leave {
            follower.must_leave = true;
            return Err(unreachable(
                "this server's log differs, so it must first be listed as a learner",
            ));
        }
        (follower.has_hung_up, follower.asked_ns) = (false, None);
        follower.feed = Some(Feed {
            link: self.link.clone(),
            incarnation: request.incarnation,
            sent: if needs_copy { end } else { version },
            whole: (!needs_copy).then_some(version),
            near: (!needs_copy).then_some(end),
        });
        Ok(needs_copy)
    }

    /// Acts on the follower, unless it has been dropped or has another link by now.
    fn with<T>(&self, act: impl FnOnce(&mut Follower) -> T) -> Option<T> {
        let followers = &mut self.primary.state.lock().followers;
        let is_own =
            |it: &&mut Follower| it.feed.as_ref().is_some_and(|feed| feed.link.is(&self.link));
        followers.get_mut(&self.name).filter(is_own).map(act)
    }

    fn with_feed(&self, change: impl FnOnce(&mut Feed)) {
        self.with(|follower| follower.feed.as_mut().map(change));
    }

    async fn run(&self, has: Version, needs_copy: bool) -> Result<Infallible, Failure> {
        // Its first word says that it is ready for more than replies.
        self.link.receive(self.primary.context, GRANT_NS).await?;
        let sending = async {
            let mut sent = if needs_copy { self.copy(has).await? } else { has };
            loop {
                sent = self.send_after(sent, None).await?;
            }
        };
        let replaced = async {
            until(|| self.with(|_| ()).is_none()).await;
            Err(unreachable("it has been replaced"))
        };
        race(race(replaced, self.listen()), race(self.beat(), sending)).await
    }

    async fn listen(&self) -> Result<Infallible, Failure> {
        loop {
            let said = self.link.receive(self.primary.context, LAG_NS).await?;
            let Said::Ack(Ack { version, echo_ns }) = said else { return Err(Malformed.into()) };
            self.with(|follower| {
                let whole = follower.feed.as_ref().and_then(|feed| feed.whole);
                if whole.is_some_and(|whole| version >= whole) && version > follower.acked {
                    (follower.acked, follower.stalled_ns) = (version, None);
                }
                if echo_ns > follower.echo_ns {
                    (follower.echo_ns, follower.asked_ns) = (echo_ns, None);
                }
            });
        }
    }

    async fn beat(&self) -> Result<Infallible, Failure> {
        let Primary { context, state, .. } = self.primary;
        loop {
            let (sent_ns, unix_us) = (context.now_ns(), context.node.unix_us());
            let is_in_sync =
                state.lock().roster.is_in_sync(&self.name) && context.cluster().is_serving();
            self.with(|follower| {
                follower.asked_ns.get_or_insert(sent_ns);
                let lag_bytes = context.journal().tail().bytes_after(follower.acked);
                self.link.send(Said::Beat(Beat { sent_ns, unix_us, lag_bytes, is_in_sync }));
            });
            context.sleep(BEAT_NS).await;
        }
    }

    async fn send(&self, end: Position, entries: &[u8]) -> Result<(), Failure> {
        let room = self.primary.context.within(LAG_NS, until(|| self.link.has_room())).await;
        room.ok_or_else(|| unreachable("it takes no more"))?;
        self.link.send(Said::Block(end, entries));
        Ok(())
    }

    /// Sends the block after `sent` once there is one, and gives its version. A copy is `whole` once it
    /// has that version.
    async fn send_after(&self, sent: Version, whole: Option<Version>) -> Result<Version, Failure> {
        let Primary { context, epoch, .. } = self.primary;
        let block = find(|| context.journal().tail().after(sent).transpose()).await;
        let block = block.map_err(|_| unreachable("it is too far behind"))?;
        let version = Version(block.end.version);
        match whole {
            None => self.send(block.end, &block.entries).await?,
            Some(whole) if version < whole => {
                self.send(Position { epoch: 0, ..block.end }, &block.entries).await?
            }
            Some(_) => {
                let (mut entries, reign) =
                    (block.entries.to_vec(), Reign { epoch: *epoch, is_shared: true });
                entry::put(version, &reign.changes().entry(), &mut entries);
                self.send(block.end, &entries).await?;
            }
        }
        self.with_feed(|feed| feed.sent = version);
        Ok(version)
    }

    /// Logs an entry that changes nothing, above `seen`.
    fn pad(&self, seen: Version) -> Version {
        self.primary.context.journal().insist(seen, &Changes::new(&[], Attachment::None).entry())
    }

    /// Sends all the data, and gives the version from which the log goes on.
    ///
    /// The log is sent meanwhile, but never past the point before which the next records were read.
    /// So whatever they miss comes after them, and the tail stays short however long this takes.
    async fn copy(&self, has: Version) -> Result<Version, Failure> {
        let (context, endless) = (self.primary.context, Some(Version(u64::MAX)));
        tracing::info!("sending a copy to {:?}", self.name);
        // The versions in a log never go down, not even those that it is about to give up.
        let above = self.pad(has);
        until(|| context.journal().tail().end().version >= above.0).await;
        let (done, head) = oneshot::channel();
        context.queue(Job::Describe(done)).await;
        let Head { version: mut sent, blocks, tenants } = head.await.map_err(stopping)?;
        let part = |version: Version| Position { epoch: 0, version: version.0 };
        for block in blocks {
            self.send(part(sent), &restamped(&block, sent)).await?;
        }
        let scanned = Scan::begin(&context.node, tenants, Purpose::Copy, |node| {
            node.cluster.iter().for_each(|cluster| cluster.agent.wake_by_ref());
        });
        while let Some((read_after, block)) = find(|| scanned.next()).await? {
            while sent < read_after {
                sent = self.send_after(sent, endless).await?;
            }
            self.send(part(sent), &restamped(&block[BLOCK_HEADER_BYTES..], sent)).await?;
            context.let_others_run().await;
        }
        // The records show nothing beyond this.
        let whole = self.pad(Version(0));
        while sent < whole {
            sent = self.send_after(sent, Some(whole)).await?;
        }
        self.with_feed(|feed| (feed.whole, feed.near) = (Some(sent), Some(sent)));
        Ok(sent)
    }
}
