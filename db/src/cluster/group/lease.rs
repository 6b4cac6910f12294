//! Until when a server may send what it has read, because no other can have taken its tenants.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use splinter_txn::Clock;

use crate::cluster::context::{AgentContext, MILLISECOND, SECOND};
use crate::cluster::waiting::until;
use crate::mail::Mail;

/// A server that has stood still for this long may have been removed as one that is stopped.
const PAUSE_NS: u64 = 1500 * MILLISECOND;
const WAKING_NS: u64 = 250 * MILLISECOND;

/// How long etcd then has to say so.
const ASKING_NS: u64 = SECOND;

/// Workers look at it after they have read, just before they send.
pub(crate) struct Lease {
    clock: Clock,
    /// What its standbys have granted.
    granted_until_ns: AtomicU64,
    /// The same from having seen itself run.
    awake_until_ns: AtomicU64,
    /// What was read in an earlier term is never sent.
    term: AtomicU64,
}

impl Lease {
    pub(in crate::cluster) fn new(clock: Clock) -> Self {
        Self { clock, granted_until_ns: u64::MAX.into(), awake_until_ns: 0.into(), term: 0.into() }
    }

    #[inline]
    pub(crate) fn term(&self) -> u64 {
        self.term.load(SeqCst)
    }

    /// The term comes last, so that a later one's lease is not taken for this one's.
    #[inline]
    pub(crate) fn holds_in(&self, term: u64) -> bool {
        self.holds() && self.term() == term
    }

    #[inline]
    pub(crate) fn holds(&self) -> bool {
        let now_ns = self.clock.now_ns();
        now_ns < self.granted_until_ns.load(SeqCst) && now_ns < self.awake_until_ns.load(SeqCst)
    }

    pub(super) fn is_granted(&self) -> bool {
        self.clock.now_ns() < self.granted_until_ns.load(SeqCst)
    }
}

impl AgentContext {
    fn wake_workers(&self) {
        self.node.threads.iter().for_each(|thread| thread.mailbox.send(Mail::Wake));
    }

    fn extend(&self, limit_ns: &AtomicU64, until_ns: u64) {
        let (before_ns, now_ns) = (limit_ns.swap(until_ns, SeqCst), self.now_ns());
        if before_ns <= now_ns && before_ns < until_ns {
            self.wake_workers();
        }
    }

    pub(super) fn grant_lease(&self, until_ns: u64) {
        self.extend(&self.cluster().lease.granted_until_ns, until_ns);
    }

    /// Has every tenant's connection closed, with nothing more sent on it.
    pub(in crate::cluster) fn revoke_lease(&self) {
        self.cluster().lease.term.fetch_add(1, SeqCst);
        self.wake_workers();
    }

    /// Has the server ask etcd before it serves, at its start and after each pause.
    pub(in crate::cluster) async fn watch_for_pauses(&self) {
        let awake_until_ns = &self.cluster().lease.awake_until_ns;
        loop {
            let mut seen_ns = self.now_ns();
            self.within(ASKING_NS, self.hear_from_etcd()).await;
            while let now_ns = self.now_ns()
                && now_ns < seen_ns + PAUSE_NS
            {
                seen_ns = now_ns;
                self.extend(awake_until_ns, seen_ns + PAUSE_NS);
                self.sleep(WAKING_NS).await;
            }
        }
    }

    /// Ends once the server has acted on what etcd says of it now, or etcd is known to be down.
    async fn hear_from_etcd(&self) {
        let (cluster, is_down) = (self.cluster(), || self.directory().trouble.is_some());
        until(|| self.directory().revision > 0 || is_down()).await;
        drop(self.catch_up_on_group().await);
        until(|| {
            let has_place = cluster.is_listed_in(&self.directory()) || !cluster.is_serving();
            has_place || is_down() || cluster.ban.get().is_some()
        })
        .await;
    }
}
