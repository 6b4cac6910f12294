//! A tenant: its store, its extensions, and how much of the server it is using.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};

use crossbeam_utils::CachePadded;
use parking_lot::{Mutex, RwLock};
use splinter_log::entry::TenantId;
use splinter_wire::{ErrorKind, Failure, HistoryId};

use crate::allowance::{Allowance, Share};
use crate::catalog::{Attachment, RevisionHead, TenantHead};
use crate::extension::Extension;
use crate::ledger::Ledgers;
use crate::log_limit::LogLimit;
use crate::ownership::LocalOwnership;
use crate::profile::TenantProfile;
use crate::revisions::Revisions;
use crate::slow::SlowCalls;
use crate::waiting::WaitingCounts;
use splinter_store::Store;

/// The memory that a tenant's connections may take together, with long frames that are arriving,
/// scripts, replies that wait for the log or for their clients, and the calls held back behind those. A
/// connection that wants more is closed, and a script fails.
const BUFFERED_BYTES_MAX: usize = 256 << 20;

pub(crate) struct Tenant {
    pub(crate) name: Box<str>,
    /// A small number by which workers find its queue. A later tenant may reuse it.
    pub(crate) index: usize,
    /// It changes only while the store is fenced.
    history: AtomicU64,
    pub(crate) store: Store,
    pub(crate) ledgers: Ledgers,
    /// Its own quota, if the operator has set one.
    pub(crate) quota_bytes: Mutex<Option<u64>>,
    /// None outside a cluster.
    pub(crate) ownership: Mutex<Option<LocalOwnership>>,
    pub(crate) sessions: Allowance,
    pub(crate) commands: Allowance,
    pub(crate) builds: Allowance,
    pub(crate) slow_lane_calls: Allowance,
    pub(crate) slow_lane_bytes: Allowance,
    buffered_bytes: Allowance,
    pub(crate) waiting: WaitingCounts,
    pub(crate) slow_calls: Mutex<SlowCalls>,
    pub(crate) panic_lines: Mutex<LogLimit>,
    /// One for each worker thread.
    profiles: Box<[CachePadded<TenantProfile>]>,
    extensions: RwLock<BTreeMap<Box<str>, Arc<Extension>>>,
    unloadable: Mutex<BTreeMap<String, Unloadable>>,
    /// Of each of those, as the files hold them.
    revisions: Mutex<BTreeMap<String, Revisions>>,
    /// Counts the changes to `extensions`, so that workers can cache what they find there.
    generation: AtomicU64,
    is_removed: AtomicBool,
}

/// A stored extension that this server cannot run. It is kept until it is replaced or removed,
/// since another server or a later start may be able to.
#[derive(Clone)]
pub(crate) struct Unloadable {
    pub(crate) artifact: Arc<[u8]>,
    /// What its calls are told.
    pub(crate) failure: Failure,
}

impl Tenant {
    pub(crate) fn take_buffer(&self, bytes: usize) -> Result<Share, Failure> {
        let message = "the tenant's connections have too much half sent or unread";
        let share = self.buffered_bytes.take(bytes, BUFFERED_BYTES_MAX);
        share.ok_or_else(|| Failure::new(ErrorKind::Overloaded, message))
    }

    pub(crate) fn new(
        head: &TenantHead,
        (index, threads): (usize, usize),
        store: Store,
        ledgers: Ledgers,
    ) -> Self {
        Self {
            name: head.name.as_str().into(),
            index,
            history: AtomicU64::new(head.history),
            store,
            ledgers,
            quota_bytes: Mutex::new(head.quota_bytes),
            ownership: Mutex::new(None),
            sessions: Allowance::default(),
            commands: Allowance::default(),
            builds: Allowance::default(),
            slow_lane_calls: Allowance::default(),
            slow_lane_bytes: Allowance::default(),
            buffered_bytes: Allowance::default(),
            waiting: WaitingCounts::default(),
            slow_calls: Mutex::default(),
            panic_lines: Mutex::default(),
            profiles: (0..threads).map(|_| CachePadded::default()).collect(),
            extensions: RwLock::default(),
            unloadable: Mutex::default(),
            revisions: Mutex::default(),
            generation: AtomicU64::new(0),
            is_removed: AtomicBool::new(false),
        }
    }

    pub(crate) fn id(&self) -> TenantId {
        self.store.tenant
    }

    #[inline]
    pub(crate) fn history(&self) -> HistoryId {
        HistoryId(self.history.load(Acquire))
    }

    /// Sessions' answers are complete only within the history in which they were given.
    pub(crate) fn set_history(&self, history: u64) {
        if self.history.swap(history, Release) != history {
            self.ledgers.forget_all();
        }
    }

    pub(crate) fn ownership(&self) -> Option<LocalOwnership> {
        self.ownership.lock().clone()
    }

    pub(crate) fn head(&self) -> TenantHead {
        let (quota_bytes, ownership) = (*self.quota_bytes.lock(), self.ownership());
        TenantHead {
            quota_bytes,
            ownership,
            ..TenantHead::new(self.id(), &self.name, self.history())
        }
    }

    #[inline]
    pub(crate) fn profile(&self, thread: usize) -> &TenantProfile {
        &self.profiles[thread]
    }

    pub(crate) fn profiles(&self) -> impl Iterator<Item = &TenantProfile> {
        self.profiles.iter().map(|profile| &**profile)
    }

    #[inline]
    pub(crate) fn generation(&self) -> u64 {
        self.generation.load(Acquire)
    }

    pub(crate) fn extension(&self, name: &str) -> Result<Arc<Extension>, Failure> {
        self.extensions.read().get(name).cloned().ok_or_else(|| {
            if let Some(unloadable) = self.unloadable.lock().get(name) {
                return unloadable.failure.clone();
            }
            self.no_extension(name)
        })
    }

    pub(crate) fn no_extension(&self, name: &str) -> Failure {
        let message = format!("no extension {name:?} is installed for the tenant {:?}", self.name);
        Failure::new(ErrorKind::NotFound, message)
    }

    pub(crate) fn revisions(&self, name: &str) -> Option<Revisions> {
        self.revisions.lock().get(name).cloned()
    }

    pub(crate) fn all_revisions(&self) -> BTreeMap<String, Revisions> {
        self.revisions.lock().clone()
    }

    pub(crate) fn add_revision(&self, name: &str, head: &RevisionHead, artifact: Attachment) {
        let mut all = self.revisions.lock();
        let revisions = all.entry(name.into()).or_default();
        let before_bytes = revisions.earlier_bytes();
        revisions.add(head, artifact);
        self.store.quota.insist(revisions.earlier_bytes() - before_bytes);
    }

    pub(crate) fn forget_revisions(&self, name: &str) {
        let forgotten = self.revisions.lock().remove(name);
        self.store.quota.refund(forgotten.map_or(0, |it| it.earlier_bytes()));
    }

    pub(crate) fn extensions(&self) -> Vec<Arc<Extension>> {
        self.extensions.read().values().cloned().collect()
    }

    /// The extensions that are installed and cannot run, by name.
    pub(crate) fn unloadable(&self) -> BTreeMap<String, Unloadable> {
        self.unloadable.lock().clone()
    }

    pub(crate) fn add_unloadable(&self, name: String, unloadable: Unloadable) {
        tracing::error!(tenant = &*self.name, "{}", unloadable.failure);
        self.store.quota.insist(unloadable.artifact.len() as i64);
        self.unloadable.lock().insert(name, unloadable);
    }

    /// Installs or removes an extension at one instant, and returns the one that it had.
    pub(crate) fn replace_extension(
        &self,
        name: &str,
        new: Option<Arc<Extension>>,
    ) -> Option<Arc<Extension>> {
        let mut extensions = self.extensions.write();
        // First, so that no session goes on with the old version once another has seen the new.
        self.generation.fetch_add(1, Release);
        self.store.quota.insist(new.as_ref().map_or(0, |new| new.footprint()));
        if let Some(unloadable) = self.unloadable.lock().remove(name) {
            self.store.quota.refund(unloadable.artifact.len() as i64);
        }
        let old = match new {
            Some(new) => extensions.insert(name.into(), new),
            None => extensions.remove(name),
        };
        old.inspect(|old| self.store.quota.refund(old.footprint()))
    }

    #[inline]
    pub(crate) fn is_removed(&self) -> bool {
        self.is_removed.load(Acquire)
    }

    pub(crate) fn mark_removed(&self) {
        self.is_removed.store(true, Release);
    }
}
