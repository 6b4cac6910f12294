//! What all of a server's threads share.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, fence};
use std::task::Waker;

use crossbeam_channel::Sender;
use crossbeam_utils::CachePadded;
use parking_lot::{Mutex, RwLock};
use rand::rngs::StdRng;
use splinter_net::{Link, Stream};
use splinter_txn::{Clock, KeyHasher};
use splinter_wire::{ErrorKind, Failure, Hints, Limits, Route, Version};

use crate::Config;
use crate::allowance::Allowance;
use crate::catalog::TenantHead;
use crate::cluster::Cluster;
use crate::control::Job;
use crate::durable::{Journal, Recovered};
use crate::ledger::Ledgers;
use crate::mail::{Handover, Mail, Mailbox};
use crate::ownership::LocalOwnership;
use crate::profile::{Gauge, WorkerProfile};
use crate::registry::Registry;
use crate::role::{LANES, Role};
use crate::session::Protocol;
use crate::settings::{Key, Settings};
use crate::tenant::Tenant;
use crate::tuning::Tuning;
use splinter_log::entry::TenantId;
use splinter_store::{Quota, Spill, Store, Stores};

/// The longest frame that is read from a connection before it has authenticated.
const GREETING_BYTES_MAX: usize = 4096;

/// How other threads reach a thread that runs a worker, and what they can see of it.
pub(crate) struct ThreadHandle {
    pub(crate) mailbox: Arc<Mailbox>,
    /// It has no calls, and would take some over.
    pub(crate) wants_calls: AtomicBool,
    /// It has replies at its gate, and may be asleep.
    pub(crate) awaits_sync: AtomicBool,
    /// The server is draining, and this thread has nothing left to do.
    pub(crate) is_drained: AtomicBool,
    pub(crate) connections: Allowance,
    pub(crate) profile: CachePadded<WorkerProfile>,
    /// The last version that it has given, if there is no journal.
    pub(crate) last_version: Arc<CachePadded<Gauge>>,
}

pub(crate) struct Node {
    pub(crate) clock: Clock,
    pub(crate) limits: Limits,
    pub(crate) hasher: KeyHasher,
    /// What all tenants hold together.
    pub(crate) memory: Arc<Quota>,
    pub(crate) spill: Arc<Spill>,
    /// None if data is kept in memory only, unless standbys may follow it.
    pub(crate) journal: Option<Arc<Journal>>,
    pub(crate) registry: RwLock<Registry>,
    pub(crate) settings: Mutex<Settings>,
    pub(crate) random: Mutex<StdRng>,
    pub(crate) connections: Allowance,
    /// The workers', then the lanes', then the greeter's.
    pub(crate) threads: Box<[CachePadded<ThreadHandle>]>,
    pub(crate) commands: Sender<Job>,
    /// The network and the address of each worker's datagram port, if they have any.
    pub(crate) ports: Vec<(&'static str, SocketAddr)>,
    pub(crate) unanswered_commands: Allowance,
    pub(crate) control_awaits_sync: AtomicBool,
    /// No more requests are read.
    pub(crate) is_draining: AtomicBool,
    pub(crate) tuning: Tuning,
    pub(crate) cluster: Option<Cluster>,
}

impl Node {
    /// How many threads with a mailbox a server has.
    pub(crate) fn thread_count(settings: &Settings) -> usize {
        settings.get(Key::Workers) as usize + LANES + 1
    }

    /// A node with no tenants, and a thread handle for each waker.
    pub(crate) fn new(
        config: &Config,
        clock: Clock,
        random: StdRng,
        recovered: &Recovered,
        journal: Option<Journal>,
        wakers: impl Iterator<Item = Waker>,
        commands: Sender<Job>,
    ) -> Self {
        let thread = |waker| ThreadHandle {
            mailbox: Arc::new(Mailbox::new(waker)),
            wants_calls: AtomicBool::new(true),
            awaits_sync: AtomicBool::new(false),
            is_drained: AtomicBool::new(false),
            connections: Allowance::default(),
            profile: CachePadded::default(),
            last_version: Arc::default(),
        };
        Self {
            clock,
            limits: config.settings.limits(),
            hasher: recovered.hasher.clone(),
            memory: recovered.memory.clone(),
            spill: recovered.spill.clone(),
            journal: journal.map(Arc::new),
            registry: RwLock::new(Registry::new(config.admin_token)),
            settings: Mutex::new(config.settings.clone()),
            random: Mutex::new(random),
            connections: Allowance::default(),
            threads: wakers.map(thread).map(CachePadded::new).collect(),
            commands,
            ports: Vec::new(),
            unanswered_commands: Allowance::default(),
            control_awaits_sync: AtomicBool::new(false),
            is_draining: AtomicBool::new(false),
            tuning: Tuning::default(),
            cluster: None,
        }
    }

    /// The journal, if it has a data directory.
    pub(crate) fn files(&self) -> Option<&Journal> {
        self.journal.as_deref().filter(|journal| journal.is_kept)
    }

    /// Whether its log takes only a primary's entries.
    pub(crate) fn is_following(&self) -> bool {
        self.journal.as_ref().is_some_and(|journal| journal.is_following())
    }

    /// The time of day by which its records expire, in microseconds since the Unix epoch.
    #[inline]
    pub(crate) fn unix_us(&self) -> u64 {
        let inherited = self.cluster.as_ref().and_then(|it| it.time.unix_us(&self.clock));
        inherited.unwrap_or_else(|| self.clock.unix_us())
    }

    /// For how long all workers together have had work.
    pub(crate) fn busy_ns(&self) -> u64 {
        self.workers().iter().map(|worker| worker.profile.busy_ns.get()).sum()
    }

    pub(crate) fn workers(&self) -> &[CachePadded<ThreadHandle>] {
        &self.threads[..self.threads.len() - LANES - 1]
    }

    pub(crate) fn lane(&self, lane: usize) -> &ThreadHandle {
        &self.threads[self.workers().len() + lane]
    }

    fn greeter(&self) -> &ThreadHandle {
        &self.threads[self.threads.len() - 1]
    }

    pub(crate) fn role(&self, thread: usize) -> Role {
        match thread.checked_sub(self.workers().len()) {
            None => Role::Worker,
            Some(LANES) => Role::Greeter,
            Some(lane) => Role::Lane(lane),
        }
    }

    pub(crate) fn setting(&self, key: Key) -> usize {
        self.settings.lock().get(key) as usize
    }

    /// Puts the settings that can change into force.
    pub(crate) fn apply_settings(&self) {
        self.tuning.follow(&self.settings.lock());
        let [memory_bytes, disk_bytes] =
            [Key::MemoryBytes, Key::SpillBytes].map(|it| self.setting(it) as u64);
        self.spill.set_limits(memory_bytes, disk_bytes);
        self.registry.read().tenants().for_each(|tenant| self.apply_quota(tenant));
    }

    pub(crate) fn apply_quota(&self, tenant: &Tenant) {
        let default = self.setting(Key::TenantMemoryBytes) as u64;
        tenant.store.quota.set_limit(tenant.quota_bytes.lock().unwrap_or(default));
    }

    pub(crate) fn apply_ownership(&self, tenant: &Tenant, ownership: Option<LocalOwnership>) {
        if self.cluster.is_some() {
            // Under the lock, so that nobody finds the store ahead of its ownership.
            let mut held = tenant.ownership.lock();
            *held = ownership;
            self.enforce(tenant, held.as_ref());
        }
    }

    /// Opens or fences a tenant again, after a change in whether the server serves at all.
    pub(crate) fn enforce_ownership(&self, tenant: &Tenant) {
        self.enforce(tenant, tenant.ownership.lock().as_ref());
    }

    fn enforce(&self, tenant: &Tenant, ownership: Option<&LocalOwnership>) {
        let service = self.cluster.as_ref().expect("only a cluster has owners").service();
        LocalOwnership::enforce(ownership, &tenant.name, &tenant.store, service);
    }

    /// Names the order of keys in this process, which its hasher decides. It is never 0.
    pub(crate) fn key_order(&self) -> u64 {
        self.hasher.hash(b"order") | 1
    }

    /// A version above that of every entry which a log has taken so far for a store with this floor.
    pub(crate) fn version_above_all(&self, floor: Version) -> Version {
        /// Without a journal no lock is taken for an entry, so each thread may have given one more
        /// version than it shows.
        const MARGIN: u64 = 1 << 16;
        // The caller has just closed the store to commits. The gauges order nothing, so they could
        // otherwise be read before the other threads can see that.
        fence(SeqCst);

        let given = self.threads.iter().map(|thread| Version(thread.last_version.get()));
        let given = given.chain(self.journal.as_ref().map(|journal| journal.highest()));
        Version(given.fold(floor, Version::max).0 + MARGIN)
    }

    pub(crate) fn add_tenant(
        &self,
        head: &TenantHead,
        store: Store,
        ledgers: Ledgers,
    ) -> Arc<Tenant> {
        store.spill_to(&self.spill);
        self.registry.write().add_tenant(|index| {
            let tenant = Tenant::new(head, (index, self.threads.len()), store, ledgers);
            self.apply_quota(&tenant);
            self.apply_ownership(&tenant, head.ownership.clone());
            tenant
        })
    }

    /// Takes a new connection that speaks the wire protocol.
    pub(crate) fn admit(&self, link: Box<dyn Link>) {
        self.admit_stream(Stream::new(link, GREETING_BYTES_MAX), Protocol::WIRE);
    }

    /// Sends a new connection to the greeter, or turns it away if there are too many.
    pub(crate) fn admit_stream(&self, mut stream: Stream, protocol: Protocol) {
        let limit = self.setting(Key::Connections);
        if let Some(share) = self.connections.take(1, limit) {
            let handover = Handover::new(stream, share, protocol);
            return self.greeter().mailbox.send(Mail::Connection(Box::new(handover)));
        }
        let message = format!("the server has its limit of {limit} connections (max-connections)");
        stream.outbox.push(
            Route::default(),
            &Failure::new(ErrorKind::Overloaded, message),
            Hints::NONE,
        );
        // The connection closes whether or not this can be sent.
        drop(stream.flush());
    }

    /// Wakes the threads that wait for the log, which has been synced or has failed.
    pub(crate) fn announce_sync(&self) {
        let claim = |flag: &AtomicBool| flag.load(SeqCst) && flag.swap(false, SeqCst);
        for thread in self.threads.iter().filter(|thread| claim(&thread.awaits_sync)) {
            thread.mailbox.send(Mail::Wake);
        }
        if claim(&self.control_awaits_sync) {
            self.wake_control();
        }
        self.cluster
            .as_ref()
            .filter(|it| claim(&it.awaits_sync))
            .inspect(|it| it.agent.wake_by_ref());
    }

    /// Mail may hold connections, which must close when the server stops.
    pub(crate) fn discard_mail(&self) {
        self.threads.iter().for_each(|thread| thread.mailbox.take(&mut Vec::new()));
        self.cluster.as_ref().inspect(|cluster| cluster.discard_commands());
    }

    pub(crate) fn wake_control(&self) {
        // If the queue is full, the control thread is awake already.
        drop(self.commands.try_send(Job::Wake));
    }

    /// Has every worker let go of the code, tokens and tenants that have been removed.
    pub(crate) fn announce_removal(&self) {
        self.workers().iter().for_each(|thread| thread.mailbox.send(Mail::Purge));
    }
}

impl Stores for Node {
    fn each(&self, visit: &mut dyn FnMut(&Store)) {
        let tenants: Vec<_> = self.registry.read().tenants().cloned().collect();
        tenants.iter().for_each(|tenant| visit(&tenant.store));
    }

    fn with(&self, tenant: TenantId, visit: &mut dyn FnMut(&Store)) {
        let tenant = self.registry.read().tenant_by_id(tenant.0).cloned();
        tenant.inspect(|tenant| visit(&tenant.store));
    }
}
