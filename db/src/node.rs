//! What all of a server's threads share.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::task::Waker;

use crossbeam_channel::Sender;
use crossbeam_utils::CachePadded;
use parking_lot::{Mutex, RwLock};
use rand::rngs::StdRng;
use rand::{Rng, RngExt};
use splinter_net::{Link, Stream};
use splinter_sandbox::{Clock, KeyHasher};
use splinter_wire::{DEFAULT_TENANT, ErrorKind, Failure, Hints, HistoryId, Limits, Route};

use crate::Config;
use crate::control::Job;
use crate::profile::WorkerProfile;
use crate::registry::Registry;
use crate::settings::{Key, Settings};
use crate::tenant::{Allowance, Tenant};
use crate::worker::{Handover, Mail, Mailbox};

/// The slow lanes: one for calls that compute for a while without yielding, and one for the rest,
/// so that an endless loop does not keep the first kind waiting.
pub(crate) const LANES: usize = 2;

/// The longest frame that is read from a connection before it has authenticated.
const GREETING_BYTES_MAX: usize = 4096;

/// What a thread that runs a [`Worker`](crate::worker::Worker) is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    /// Serves connections and runs calls.
    Worker,
    /// Runs calls that do not yield.
    Lane(usize),
    /// Greets new connections, and hands each to a worker once it has authenticated.
    Door,
}

/// How other threads reach one of those threads, and what they can see of it.
pub(crate) struct Post {
    pub(crate) mailbox: Mailbox,
    /// It has no calls, and would take some over.
    pub(crate) is_hungry: AtomicBool,
    pub(crate) connections: Allowance,
    pub(crate) profile: CachePadded<WorkerProfile>,
}

pub(crate) struct Node {
    pub(crate) clock: Clock,
    pub(crate) limits: Limits,
    pub(crate) hasher: KeyHasher,
    pub(crate) registry: RwLock<Registry>,
    pub(crate) settings: Mutex<Settings>,
    pub(crate) random: Mutex<StdRng>,
    pub(crate) connections: Allowance,
    /// The workers', then the lanes', then the door's.
    pub(crate) posts: Box<[CachePadded<Post>]>,
    pub(crate) commands: Sender<Job>,
    /// A copy of the setting, as bits, for workers to read without the lock.
    overload_k: AtomicU64,
}

impl Node {
    /// How many threads with a post a server has.
    pub(crate) fn post_count(config: &Config) -> usize {
        config.settings.get(Key::Workers) as usize + LANES + 1
    }

    /// A node with the default tenant, and a post for each waker.
    pub(crate) fn new(
        config: &Config,
        clock: Clock,
        mut random: StdRng,
        wakers: impl Iterator<Item = Waker>,
        commands: Sender<Job>,
    ) -> Arc<Self> {
        let post = |waker| Post {
            mailbox: Mailbox::new(waker),
            is_hungry: AtomicBool::new(true),
            connections: Allowance::default(),
            profile: CachePadded::default(),
        };
        let node = Self {
            clock,
            limits: config.settings.limits(),
            hasher: KeyHasher::new(random.random()),
            registry: RwLock::new(Registry::new(config.admin_token)),
            settings: Mutex::new(config.settings.clone()),
            random: Mutex::new(random),
            connections: Allowance::default(),
            posts: wakers.map(post).map(CachePadded::new).collect(),
            commands,
            overload_k: AtomicU64::new(0),
        };
        node.add_tenant(DEFAULT_TENANT).expect("the registry is empty");
        node.apply_settings();
        Arc::new(node)
    }

    pub(crate) fn workers(&self) -> &[CachePadded<Post>] {
        &self.posts[..self.posts.len() - LANES - 1]
    }

    pub(crate) fn lane(&self, lane: usize) -> &Post {
        &self.posts[self.workers().len() + lane]
    }

    fn door(&self) -> &Post {
        &self.posts[self.posts.len() - 1]
    }

    pub(crate) fn role(&self, post: usize) -> Role {
        match post.checked_sub(self.workers().len()) {
            None => Role::Worker,
            Some(LANES) => Role::Door,
            Some(lane) => Role::Lane(lane),
        }
    }

    #[inline]
    pub(crate) fn overload_k(&self) -> f64 {
        f64::from_bits(self.overload_k.load(Relaxed))
    }

    pub(crate) fn setting(&self, key: Key) -> usize {
        self.settings.lock().get(key) as usize
    }

    /// Puts the settings that can change into force.
    pub(crate) fn apply_settings(&self) {
        self.overload_k.store(self.settings.lock().get(Key::OverloadK).to_bits(), Relaxed);
        self.registry.read().tenants().for_each(|tenant| self.apply_quota(tenant));
    }

    pub(crate) fn apply_quota(&self, tenant: &Tenant) {
        let default = self.setting(Key::TenantMemoryBytes) as u64;
        tenant.store.quota.set_limit(tenant.quota_bytes.lock().unwrap_or(default));
    }

    pub(crate) fn add_tenant(&self, name: &str) -> Result<Arc<Tenant>, Failure> {
        let history = HistoryId(self.random.lock().next_u64());
        self.registry.write().add_tenant(name, |index| {
            let tenant = Tenant::new(name, index, history, self.hasher.clone());
            self.apply_quota(&tenant);
            tenant
        })
    }

    /// Sends a new connection to the door, or turns it away if there are too many.
    pub(crate) fn admit(&self, link: Box<dyn Link>) {
        let (mut stream, limit) =
            (Stream::new(link, GREETING_BYTES_MAX), self.setting(Key::Connections));
        if let Some(share) = self.connections.take(1, limit) {
            return self
                .door()
                .mailbox
                .send(Mail::Connection(Box::new(Handover::new(stream, share))));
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

    /// Has every worker let go of the code, tokens and tenants that have been removed.
    pub(crate) fn announce_removal(&self) {
        self.workers().iter().for_each(|post| post.mailbox.send(Mail::Purge));
    }
}
