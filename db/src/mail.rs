//! How threads hand each other connections, calls and replies.
//!
//! A mailbox needs no bound of its own: all that passes through it has been counted against a
//! limit on connections, calls or commands.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Weak};
use std::task::Waker;

use futures_channel::oneshot;
use parking_lot::Mutex;
use smallvec::SmallVec;
use splinter_net::Stream;
use splinter_wire::{Failure, Outbox, SessionId, Version};

use crate::allowance::Share;
use crate::cluster::Addresses;
use crate::durable::Scan;
use crate::session::{ConnectionStage, Peer, Protocol, Sessions};
use crate::task::Work;
use crate::tenant::Tenant;
use crate::waiting::News;

pub(crate) enum Mail {
    Connection(Box<Handover>),
    /// Calls that this thread is to run.
    Calls(Vec<Work>),
    /// Replies that have passed the gate, for one of this thread's connections.
    Replies(Arc<Peer>, Outbox),
    /// Replies that have yet to pass it.
    Held(HeldReplies),
    /// An extension, a token or a tenant has been removed.
    Purge,
    /// The cluster has other servers now.
    Addresses(Addresses),
    /// A tenant that this worker is to sweep.
    Sweep(Weak<Tenant>),
    /// The thread is to give back the free memory that it keeps for itself, by calling this.
    Trim(fn()),
    /// The scan for a snapshot.
    Scan(Box<Scan>),
    /// Records for a tenant that is arriving, of which the puller has only so many under way.
    PulledPage(PulledPage),
    /// What the waiter with this number waits for may have happened.
    Woken(usize),
    Watchers(News),
    /// The log has been synced, or the server is draining.
    Wake,
}

/// A connection on its way to the thread that will serve it.
pub(crate) struct Handover {
    pub(crate) stream: Stream,
    pub(crate) protocol: Protocol,
    pub(crate) sessions: Sessions,
    /// Its places among the server's connections and among its worker's.
    pub(crate) shares: Vec<Share>,
}

impl Handover {
    pub(crate) fn new(stream: Stream, share: Share, protocol: Protocol) -> Self {
        let mut sessions = Sessions::default();
        sessions.is_other_user = stream.link().is_other_user();
        if !protocol.has_handshake {
            sessions.stage = ConnectionStage::Greeted;
        }
        Self { stream, protocol, sessions, shares: vec![share] }
    }
}

/// Replies of one step for one connection, which pass the gate together.
pub(crate) struct HeldReplies {
    pub(crate) peer: Arc<Peer>,
    pub(crate) replies: Outbox,
    /// How many there are, in runs of one session.
    pub(crate) counts: SmallVec<[(SessionId, u32); 2]>,
    /// The highest version that they show.
    pub(crate) shown: Version,
    pub(crate) since_ns: u64,
}

/// A page that has been pulled in the background.
pub(crate) struct PulledPage {
    pub(crate) tenant: Arc<Tenant>,
    pub(crate) table: Arc<[u8]>,
    pub(crate) records: Vec<u8>,
    /// Told the number of records, and the version of the entry that holds them.
    pub(crate) done: oneshot::Sender<Result<(u64, Version), Failure>>,
}

pub(crate) struct Mailbox {
    mail: Mutex<Vec<Mail>>,
    has_mail: AtomicBool,
    is_asleep: AtomicBool,
    waker: Waker,
}

impl Mailbox {
    pub(crate) fn new(waker: Waker) -> Self {
        Self {
            mail: Mutex::default(),
            has_mail: AtomicBool::new(false),
            is_asleep: AtomicBool::new(false),
            waker,
        }
    }

    pub(crate) fn send(&self, mail: Mail) {
        self.mail.lock().push(mail);
        self.has_mail.store(true, SeqCst);
        if self.is_asleep.load(SeqCst) && self.is_asleep.swap(false, SeqCst) {
            self.waker.wake_by_ref();
        }
    }

    pub(crate) fn has_mail(&self) -> bool {
        self.has_mail.load(SeqCst)
    }

    /// Moves the mail into `empty`.
    #[inline]
    pub(crate) fn take(&self, empty: &mut Vec<Mail>) {
        if self.has_mail.load(SeqCst) {
            self.has_mail.store(false, SeqCst);
            std::mem::swap(&mut *self.mail.lock(), empty);
        }
    }

    /// Takes out the mail for the thread's watchers alone.
    #[inline(always)]
    pub(crate) fn take_news(&self, take: impl FnMut(News)) {
        if self.has_mail.load(SeqCst) {
            let mut mail = self.mail.lock();
            let news = mail.extract_if(.., |mail| matches!(mail, Mail::Watchers(_)));
            news.filter_map(|it| if let Mail::Watchers(news) = it { Some(news) } else { None })
                .for_each(take);
        }
    }

    /// Runs `sleep`, which new mail will end, unless there is mail already.
    pub(crate) fn sleep(&self, sleep: impl FnOnce()) {
        self.is_asleep.store(true, SeqCst);
        if !self.has_mail.load(SeqCst) {
            sleep();
        }
        self.is_asleep.store(false, SeqCst);
    }
}
