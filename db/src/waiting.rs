//! What a call has once it waits for a change: its age, and its place within its tenant's limits.

use std::sync::{Arc, Weak};

use splinter_store::ReadSet;
use splinter_wire::request::{Digest, patience_ns};
use splinter_wire::{CallId, ErrorKind, Failure, Version};

use crate::allowance::{Allowance, Share};
use crate::mail::{Mail, Mailbox};
use crate::session::Peer;
use crate::task::Head;
use crate::tenant::Tenant;

/// The most memory that a tenant's waiting calls may take, whatever its quota.
const TENANT_BYTES_MAX: usize = 256 << 20;

/// What a waiting call takes beside its arguments and its reads.
const CALL_BYTES: usize = 512;

/// A tenant's waiting calls.
#[derive(Default)]
pub(crate) struct WaitingCounts {
    pub(crate) all: Allowance,
    pub(crate) subscriptions: Allowance,
    pub(crate) bytes: Allowance,
}

/// Memory that counts against a tenant until this is dropped.
pub(crate) struct Charge {
    tenant: Arc<Tenant>,
    bytes: usize,
    _share: Share,
}

impl Charge {
    pub(crate) fn new(tenant: &Arc<Tenant>, bytes: usize) -> Result<Self, Failure> {
        let _share = tenant.waiting.bytes.take(bytes, TENANT_BYTES_MAX).ok_or_else(|| {
            let message = "the arguments and reads of the tenant's waiting calls take 256 MiB";
            Failure::new(ErrorKind::Overloaded, message)
        })?;
        tenant.store.quota.charge(bytes as i64)?;
        Ok(Self { tenant: tenant.clone(), bytes, _share })
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.tenant.store.quota.refund(self.bytes as i64);
    }
}

/// Why a call waits, and so what becomes of it when it is woken.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    /// It has called `wait` here, and runs again.
    OnServer,
    /// It has called `wait` on its client, which is told.
    OnClient,
    /// Its caller has the result with this digest, if any, and is answered with another.
    Subscription(Option<Digest>),
}

pub(crate) struct Waiting {
    pub(crate) kind: Kind,
    /// When it was submitted, which may be before the server started.
    pub(crate) born_ns: i64,
    /// The age from which it waits no more.
    pub(crate) patience_ns: u64,
    /// It is there while others wait for this call to have run.
    pub(crate) wake_up: Option<WakeUp>,
    _place: (Share, Option<Share>, Charge),
}

impl Waiting {
    /// Takes one of the tenant's `limit` places for a call.
    pub(crate) fn new(
        head: &Head,
        kind: Kind,
        arguments_len: usize,
        limit: usize,
    ) -> Result<Box<Self>, Failure> {
        let tenant = &head.binding.identity.tenant;
        let place = tenant.waiting.all.take(1, limit).ok_or_else(|| {
            let message = format!(
                "the tenant has its limit of {limit} waiting calls and subscriptions (max-tenant-waiting)"
            );
            Failure::new(ErrorKind::Overloaded, message)
        })?;
        let charge = Charge::new(tenant, CALL_BYTES + arguments_len)?;
        let timeout_ns = match (kind, head.timeout_ns) {
            (Kind::OnServer, 0) => head.binding.peer.protocol.timeout_ns,
            (Kind::OnServer, stated_ns) => stated_ns,
            (Kind::OnClient | Kind::Subscription(_), _) => u64::MAX,
        };
        let is_subscription = matches!(kind, Kind::Subscription(_));
        Ok(Box::new(Self {
            kind,
            born_ns: (head.arrived_ns as i64).saturating_sub_unsigned(head.client_ns),
            patience_ns: patience_ns(timeout_ns),
            wake_up: None,
            _place: (
                place,
                is_subscription.then(|| tenant.waiting.subscriptions.insist(1)),
                charge,
            ),
        }))
    }

    pub(crate) fn is_subscription(&self) -> bool {
        matches!(self.kind, Kind::Subscription(_))
    }

    /// Its age as its function is to take it.
    pub(crate) fn age_us(&self, now_ns: u64) -> u64 {
        let age_ns = (now_ns as i64).abs_diff(self.born_ns);
        if age_ns >= self.patience_ns { u64::MAX } else { age_ns / 1000 }
    }

    /// When a wait for this long is over.
    pub(crate) fn due_ns(&self, longest_us: u64) -> u64 {
        let age_ns = longest_us.saturating_mul(1000).min(self.patience_ns);
        self.born_ns.saturating_add_unsigned(age_ns).max(0) as u64
    }
}

/// A group's wake-up, which one of its calls has. Dropping it tells the group that the call has run,
/// or has failed, moved or been cancelled.
pub(crate) struct WakeUp {
    pub(crate) mailbox: Weak<Mailbox>,
    pub(crate) group: usize,
    pub(crate) serial: u64,
}

impl Drop for WakeUp {
    fn drop(&mut self) {
        if let Some(mailbox) = self.mailbox.upgrade() {
            mailbox.send(Mail::Watchers(News::Ran { group: self.group, serial: self.serial }));
        }
    }
}

/// What a worker's watchers are told.
pub(crate) enum News {
    /// A call is to wait here.
    Joins(Box<Joiner>),
    /// What this group has read may have changed.
    Written(usize),
    /// The call that had this wake-up is done with it.
    Ran { group: usize, serial: u64 },
    /// The same of a call that was woken on its client.
    RanOnClient(Arc<Peer>, CallId),
}

/// A call that is to wait.
pub(crate) struct Joiner {
    pub(crate) head: Head,
    pub(crate) arguments: Box<[u8]>,
    /// A subscription comes without one at first.
    pub(crate) attempt: Option<Attempted>,
}

/// What an attempt has left behind.
pub(crate) struct Attempted {
    pub(crate) reads: ReadSet,
    pub(crate) end: End,
    /// When it is to run again, since the Unix epoch.
    pub(crate) wake_at_us: Option<u64>,
    /// Another call with the same arguments would have done the same.
    pub(crate) speaks_for_others: bool,
    pub(crate) charge: Charge,
}

pub(crate) enum End {
    /// It waits until its call is this many microseconds old.
    Waits(u64),
    /// It is a subscription's, and has this result, which shows this version.
    Returned(Box<[u8]>, Version),
}
