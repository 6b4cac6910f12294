//! How threads hand each other connections, calls and replies.
//!
//! A mailbox needs no bound of its own: all that passes through it has been counted against a
//! limit on connections, calls or commands.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Weak};
use std::task::Waker;

use parking_lot::Mutex;
use splinter_wire::Outbox;

use super::connection::{Handover, Peer};
use super::moving::PulledPage;
use super::outlet::Held;
use super::task::Work;
use crate::durable::Scan;
use crate::tenant::Tenant;

pub(crate) enum Mail {
    Connection(Box<Handover>),
    /// Calls that this thread is to run.
    Calls(Vec<Work>),
    /// Replies that have passed the gate, for one of this thread's connections.
    Replies(Arc<Peer>, Outbox),
    /// Replies that have yet to pass it.
    Held(Held),
    /// An extension, a token or a tenant has been removed.
    Purge,
    /// A tenant that this worker is to sweep.
    Sweep(Weak<Tenant>),
    /// The thread is to give back the free memory that it keeps for itself, by calling this.
    Trim(fn()),
    /// The scan for a snapshot.
    Scan(Box<Scan>),
    /// Records for a tenant that is arriving, of which the puller has only so many under way.
    PulledPage(PulledPage),
    /// Records have come that parked work was waiting for.
    Arrived,
    /// The log has been synced, or the server is draining.
    Wake,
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

    /// Runs `sleep`, which new mail will end, unless there is mail already.
    pub(super) fn sleep(&self, sleep: impl FnOnce()) {
        self.is_asleep.store(true, SeqCst);
        if !self.has_mail.load(SeqCst) {
            sleep();
        }
        self.is_asleep.store(false, SeqCst);
    }
}
