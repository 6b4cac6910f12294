//! Work that cannot go on yet. Each piece sleeps until the thing that it waits for wakes it.
//!
//! A waiter costs nothing while it sleeps, and waiting reserves nothing. Work has a ticket only if
//! it competes with others for keys.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Wake, Waker};

use slab::Slab;
use splinter_store::{NotYet, Ticket};

use crate::mail::{Mail, Mailbox};

/// No event says that a caller has given up, so the waiters are looked over this often.
const AUDIT_INTERVAL_NS: u64 = 100_000_000;

/// Work that can wait.
pub(super) trait Waiting {
    /// Its ticket, which it must have to wait for a turn.
    fn ticket(&self) -> Option<&Ticket>;

    /// Whether it is to end without what it waits for.
    fn is_abandoned(&self) -> bool;
}

struct Waiter<T> {
    work: T,
    not_yet: NotYet,
    waker: Waker,
}

/// Wakes a waiter, by mail to its thread.
struct MailWaker {
    number: usize,
    mailbox: Arc<Mailbox>,
}

impl Wake for MailWaker {
    fn wake(self: Arc<Self>) {
        self.mailbox.send(Mail::Woken(self.number));
    }
}

pub(super) struct Waiters<T> {
    waiting: Slab<Waiter<T>>,
    mailbox: Arc<Mailbox>,
    audit_ns: u64,
}

impl<T: Waiting> Waiters<T> {
    /// Waiters whose [`Mail::Woken`] goes to this mailbox.
    pub(super) fn new(mailbox: Arc<Mailbox>) -> Self {
        Self { waiting: Slab::new(), mailbox, audit_ns: 0 }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    pub(super) fn add(&mut self, work: T, not_yet: NotYet) {
        let waker = MailWaker { number: self.waiting.vacant_key(), mailbox: self.mailbox.clone() };
        let mut waiter = Waiter { work, not_yet, waker: Arc::new(waker).into() };
        if waiter.may_go_on() {
            waiter.waker.wake_by_ref();
        }
        self.waiting.insert(waiter);
    }

    /// Takes out a waiter that has been woken, if it can go on. Otherwise it will be woken again.
    pub(super) fn take_woken(&mut self, number: usize) -> Option<T> {
        // The number may have been freed or reused since, which does no harm.
        self.waiting.get_mut(number)?.may_go_on().then(|| self.waiting.remove(number).work)
    }

    pub(super) fn take_abandoned(&mut self) -> Vec<T> {
        let abandoned = self.waiting.iter().filter(|(_, waiter)| waiter.work.is_abandoned());
        let numbers: Vec<_> = abandoned.map(|(number, _)| number).collect();
        numbers.into_iter().map(|number| self.waiting.remove(number).work).collect()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &T> {
        self.waiting.iter().map(|(_, waiter)| &waiter.work)
    }

    /// When the waiters are next to be looked over, if there are any.
    pub(super) fn audit_ns(&self) -> Option<u64> {
        (!self.is_empty()).then_some(self.audit_ns)
    }

    /// Whether that time has come. If so, the next is set.
    #[inline]
    pub(super) fn begin_audit(&mut self, now_ns: u64) -> bool {
        let is_due = self.audit_ns().is_some_and(|audit_ns| audit_ns <= now_ns);
        if is_due {
            self.audit_ns = now_ns + AUDIT_INTERVAL_NS;
        }
        is_due
    }
}

impl<T: Waiting> Waiter<T> {
    /// Whether the wait is over. If it is not, the waker is registered with what it waits for.
    fn may_go_on(&mut self) -> bool {
        let is_over = match &mut self.not_yet {
            NotYet::Turn => true,
            NotYet::Until(event) => {
                Pin::new(event).poll(&mut Context::from_waker(&self.waker)).is_ready()
            }
            NotYet::Disk(fetches) => fetches.poll(&self.waker),
        };
        if !is_over {
            return false;
        }
        // A listener must not be polled again. A ticket that it has may still have to wait.
        self.not_yet = NotYet::Turn;
        self.work.ticket().is_none_or(|ticket| ticket.poll_turn(&self.waker).is_some())
    }
}

#[cfg(test)]
mod tests {
    use event_listener::Event;

    use super::*;

    /// Work that is only a number. The odd ones have been abandoned.
    impl Waiting for u32 {
        fn ticket(&self) -> Option<&Ticket> {
            None
        }

        fn is_abandoned(&self) -> bool {
            self % 2 == 1
        }
    }

    fn waiters() -> Waiters<u32> {
        Waiters::new(Arc::new(Mailbox::new(Waker::noop().clone())))
    }

    fn woken(waiters: &mut Waiters<u32>) -> Vec<u32> {
        let mut mail = Vec::new();
        waiters.mailbox.take(&mut mail);
        let numbers = mail.into_iter().map(|mail| match mail {
            Mail::Woken(number) => number,
            _ => panic!("only waiters send mail here"),
        });
        numbers.filter_map(|number| waiters.take_woken(number)).collect()
    }

    #[test]
    fn an_event_wakes_its_own_waiters_and_no_others() {
        let (mut waiters, events) = (waiters(), [Event::new(), Event::new()]);
        for work in 0..4 {
            waiters.add(work, NotYet::Until(events[work as usize / 2].listen()));
        }
        assert!(!waiters.mailbox.has_mail());
        events[1].notify(usize::MAX);
        assert_eq!(woken(&mut waiters), [2, 3]);
        assert_eq!(waiters.take_woken(0), None, "a stray wake-up lets nothing go on");
        events[0].notify(usize::MAX);
        assert_eq!(woken(&mut waiters), [0, 1]);
        assert_eq!(waiters.audit_ns(), None);
    }

    #[test]
    fn an_event_that_comes_before_its_waiter_is_added_is_not_lost() {
        let (mut waiters, event) = (waiters(), Event::new());
        let listener = event.listen();
        event.notify(usize::MAX);
        waiters.add(0, NotYet::Until(listener));
        assert_eq!(woken(&mut waiters), [0]);
    }

    #[test]
    fn abandoned_work_leaves_without_its_event() {
        let (mut waiters, event) = (waiters(), Event::new());
        (0..4).for_each(|work| waiters.add(work, NotYet::Until(event.listen())));
        assert!(waiters.begin_audit(1) && !waiters.begin_audit(2));
        assert_eq!(waiters.take_abandoned(), [1, 3]);
        assert_eq!(event.total_listeners(), 2);
    }
}
