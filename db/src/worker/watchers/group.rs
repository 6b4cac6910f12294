//! Waiting calls of one function with the same arguments.
//!
//! What one of them does on a run, any other would. So they share the read set of the last that ran,
//! and a change to it wakes only the oldest. If that one waits again, so do all, on its new reads. If
//! it ends and the reads still differ, the next runs. Subscribers share its result too.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Waker;

use splinter_store::Watch;
use splinter_txn::NEVER;
use splinter_wire::reply::{Done, Returned};
use splinter_wire::request::{Digest, digest};
use splinter_wire::{Failure, Hints, Placement, Rights, Version};

use super::Subject;
use super::members::{Member, Members};
use super::timers::{Age, Timers};
use crate::session::Binding;
use crate::task::Head;
use crate::waiting::{Attempted, Charge, End, Kind, Waiting, WakeUp};
use crate::worker::io::Io;
use crate::worker::once::Caller;
use crate::worker::scheduler::Flows;

/// How long a woken call may keep the next from being woken. Subscribers gain nothing by a second
/// run, unless the first is stuck.
const TURN_NS: u64 = 20_000_000;
const SUBSCRIPTION_TURN_NS: u64 = 1_000_000_000;

/// How long a result is kept for subscribers who are about to ask again.
const LINGER_NS: u64 = 1_000_000_000;

/// How soon calls that were passed over are looked at again: this soon, or later if they are many.
const RETRY_NS: u64 = 2_000_000;
const RETRY_NS_PER_CALL: u64 = 2000;

/// A function that asks to be woken at a time that has passed is woken this much later.
const WAKE_AFTER_US_MIN: u64 = 1000;

/// A result goes to this many subscribers at one go, or to as many as get this many bytes.
const ANSWERS_MAX: usize = 256;
const ANSWER_BYTES_MAX: usize = 256 << 10;

/// What a group needs of its worker.
pub(super) struct Context<'a> {
    /// The group's own.
    pub(super) number: usize,
    pub(super) io: &'a mut Io,
    pub(super) flows: &'a mut Flows,
    pub(super) members: &'a mut Members,
    pub(super) timers: &'a mut Timers,
    pub(super) ready: &'a mut VecDeque<usize>,
    pub(super) serial: &'a mut u64,
}

impl Context<'_> {
    fn next_serial(&mut self) -> u64 {
        *self.serial += 1;
        *self.serial
    }

    /// When the time of day will be `time_us`.
    fn time_ns(&self, time_us: u64) -> u64 {
        let left_us = time_us.saturating_sub(self.io.thread.unix_us);
        self.io.thread.now_ns.saturating_add(left_us.saturating_mul(1000))
    }
}

/// The last result of a call that has subscribers.
struct Latest {
    result: Box<[u8]>,
    digest: Digest,
    shown: Version,
    /// Its run began after the subscribers up to this serial had joined. For those it is new enough,
    /// even if it has been overtaken.
    serial: u64,
    /// The subscribers that have another.
    behind: BTreeSet<Age>,
}

pub(super) struct Group {
    subject: Subject,
    arguments: Box<[u8]>,
    /// That of its first call.
    binding: Arc<Binding>,
    /// The generation of its tenant's extensions in which that was last found to be current.
    generation: Option<u64>,
    waker: Waker,
    /// How many calls it has.
    len: usize,
    /// Without one, a call must run.
    watch: Option<Watch>,
    wake_at_us: Option<u64>,
    latest: Option<Box<Latest>>,
    _charge: Option<Charge>,
    /// The serial of a subscriber who has had no result, until a run has begun after that. An earlier
    /// result would not do, since it may depend on the time.
    newcomer: Option<u64>,
    /// The serial of the wake-up that a call has.
    running: Option<u64>,
    timer_ns: Option<u64>,
    /// It is in the list of those that are to look at their reads.
    is_ready: bool,
    /// When a subscriber last left.
    left_ns: u64,
}

fn waiting(head: &Head) -> &Waiting {
    head.waiting.as_ref().expect("it has been admitted")
}

/// Whether its client is behind with reading. It is then passed over for a while.
fn is_congested(head: &Head) -> bool {
    head.binding.peer.is_congested.load(Relaxed)
}

fn is_gone(head: &Head) -> bool {
    head.is_unwanted() || head.binding.peer.is_ending.load(Relaxed)
}

fn refuse(head: &Head, failure: Failure, io: &mut Io) {
    Caller::of(&head.binding, head.route).refuse(io, failure, Version(0), Hints::NONE);
}

/// Passes a call on if its caller still wants it, and may have it.
fn if_wanted(head: Head, io: &mut Io) -> Option<Head> {
    if let Err(failure) = head.binding.identity.require(Rights::NONE) {
        refuse(&head, failure, io);
        return None;
    }
    (!is_gone(&head)).then_some(head)
}

impl Latest {
    fn is_news_to(&self, head: &Head) -> bool {
        waiting(head).kind != Kind::Subscription(Some(self.digest))
    }

    fn answer(&self, head: Head, io: &mut Io) {
        if let Some(head) = if_wanted(head, io) {
            io.send(head.recipient(), self.shown, &Returned { result: &self.result }, Hints::NONE);
        }
    }
}

impl Group {
    pub(super) fn new(
        subject: Subject,
        arguments: Box<[u8]>,
        binding: Arc<Binding>,
        waker: Waker,
    ) -> Self {
        Self {
            subject,
            arguments,
            binding,
            generation: None,
            waker,
            len: 0,
            watch: None,
            wake_at_us: None,
            latest: None,
            _charge: None,
            newcomer: None,
            running: None,
            timer_ns: None,
            is_ready: false,
            left_ns: 0,
        }
    }

    pub(super) fn identity(&self) -> (&Subject, &[u8]) {
        (&self.subject, &self.arguments)
    }

    pub(super) fn flow(&self) -> usize {
        self.binding.tenant().index
    }

    pub(super) fn is_over(&self, now_ns: u64) -> bool {
        let lingers = self.latest.is_some() && self.watch.is_some();
        self.len == 0 && self.running.is_none() && !(lingers && now_ns < self.left_ns + LINGER_NS)
    }

    pub(super) fn clear_timer(&mut self, number: usize, timers: &mut Timers) {
        timers.reset((number, None), self.timer_ns.take(), None);
    }

    fn set_timer(&mut self, due_ns: Option<u64>, cx: &mut Context<'_>) {
        cx.timers.reset((cx.number, None), std::mem::replace(&mut self.timer_ns, due_ns), due_ns);
    }

    /// Takes a call in, with what its last attempt has left.
    pub(super) fn join(
        &mut self,
        mut head: Head,
        attempt: Option<Attempted>,
        cx: &mut Context<'_>,
    ) {
        let wake_up = head.waiting.as_mut().and_then(|waiting| waiting.wake_up.take());
        // A call whose code has been replaced may come from another worker, with its serials.
        let here = Arc::as_ptr(&cx.io.thread.handle().mailbox);
        let serial =
            wake_up.as_ref().filter(|it| it.mailbox.as_ptr() == here).map_or(0, |it| it.serial);
        let (mut due_ns, is_new) = (None, attempt.is_none());
        if let Some(attempt) = attempt {
            if self.running == Some(serial) || matches!(self.subject, Subject::Alone(..)) {
                self.running = None;
            }
            self.newcomer.take_if(|newcomer| *newcomer < serial);
            due_ns = self.adopt(attempt, waiting(&head), serial, cx);
            self.look_soon(cx);
            if let Some(latest) = self.latest.as_ref().filter(|latest| latest.is_news_to(&head)) {
                self.left_ns = cx.io.thread.now_ns;
                return latest.answer(head, cx.io);
            }
        }
        let age = (waiting(&head).born_ns, cx.next_serial());
        if is_new && waiting(&head).kind == Kind::Subscription(None) {
            self.newcomer = Some(age.1);
        }
        match &mut self.latest {
            Some(latest) if !latest.is_news_to(&head) && self.watch.is_some() => {}
            latest => {
                let latest = latest.as_mut().filter(|latest| latest.is_news_to(&head));
                latest.into_iter().for_each(|latest| _ = latest.behind.insert(age));
                self.look_soon(cx);
            }
        }
        cx.timers.reset((cx.number, Some(age)), None, due_ns);
        cx.members.insert(cx.number, age, Member { head, due_ns });
        self.len += 1;
    }

    /// Makes an attempt's reads and result the group's. Returns when its own call's time is up.
    fn adopt(
        &mut self,
        Attempted { reads, end, wake_at_us, charge, .. }: Attempted,
        call: &Waiting,
        serial: u64,
        cx: &mut Context<'_>,
    ) -> Option<u64> {
        let (now_ns, unix_us) = (cx.io.thread.now_ns, cx.io.thread.unix_us);
        let oldest = cx.members.of(cx.number).next();
        let born_ns = oldest.map_or(call.born_ns, |(age, _)| age.0.min(call.born_ns));
        self.watch = Some(self.binding.tenant().store.watch(reads, born_ns, &self.waker));
        self.wake_at_us =
            wake_at_us.map(|it| if it > unix_us { it } else { unix_us + WAKE_AFTER_US_MIN });
        self._charge = Some(charge);
        match end {
            End::Waits(longest_us) if call.is_subscription() => {
                let left_us = call.due_ns(longest_us).saturating_sub(now_ns).div_ceil(1000);
                self.wake_at_us = self.wake_at_us.into_iter().chain([unix_us + left_us]).min();
                self.latest = None;
                None
            }
            End::Waits(longest_us) => Some(call.due_ns(longest_us)),
            End::Returned(result, shown) => {
                let (digest, behind) = (digest(&result), BTreeSet::new());
                let mut latest = Latest { result, digest, shown, serial, behind };
                latest.behind = match self.latest.take().filter(|old| old.digest == digest) {
                    Some(old) => old.behind,
                    None => {
                        let members = cx.members.of(cx.number);
                        members.filter(|it| latest.is_news_to(it.1)).map(|it| it.0).collect()
                    }
                };
                self.latest = Some(Box::new(latest));
                None
            }
        }
    }

    fn remove(&mut self, age: Age, cx: &mut Context<'_>) -> Option<Head> {
        let Member { head, due_ns } = cx.members.remove(cx.number, age)?;
        self.len -= 1;
        cx.timers.reset((cx.number, Some(age)), due_ns, None);
        self.latest.iter_mut().for_each(|latest| _ = latest.behind.remove(&age));
        self.left_ns = cx.io.thread.now_ns;
        Some(head)
    }

    pub(super) fn look_soon(&mut self, cx: &mut Context<'_>) {
        if !std::mem::replace(&mut self.is_ready, true) {
            cx.ready.push_back(cx.number);
        }
    }

    /// Goes on after the run with this serial, or after any.
    pub(super) fn end_run(&mut self, serial: Option<u64>, cx: &mut Context<'_>) {
        if self.running.take_if(|running| serial.is_none_or(|serial| serial == *running)).is_some()
        {
            self.look_soon(cx);
        }
    }

    /// A call's time is up, or else the group's.
    pub(super) fn handle_time(&mut self, member: Option<Age>, cx: &mut Context<'_>) {
        let Some(age) = member else {
            self.running = None;
            return self.look_soon(cx);
        };
        if let Some(head) = self.remove(age, cx).and_then(|head| if_wanted(head, cx.io)) {
            self.run(head, cx);
        }
    }

    /// Looks whether its reads still hold, and answers or wakes whom that calls for.
    pub(super) fn look(&mut self, cx: &mut Context<'_>) {
        self.is_ready = false;
        if self.running.is_some() {
            return;
        }
        let (store, thread) = (&self.binding.tenant().store, &cx.io.thread);
        let is_due = self.wake_at_us.is_some_and(|time_us| time_us <= thread.unix_us);
        let watch = self.watch.as_ref().filter(|_| !is_due && self.newcomer.is_none());
        let until_ms = watch
            .and_then(|watch| store.look_at(watch, thread.store.now_ms, &crossbeam_epoch::pin()));
        if self.answer_subscribers(until_ms.is_some(), cx) {
            return self.look_soon(cx);
        }
        let Some(until_ms) = until_ms else { return self.wake_oldest(cx) };
        let expiry_us = (until_ms != NEVER).then(|| until_ms * 1000);
        let due_us = self.wake_at_us.into_iter().chain(expiry_us).min();
        let has_passed_over = self.latest.as_ref().is_some_and(|it| !it.behind.is_empty());
        let retry_ns = has_passed_over.then(|| self.retry_ns(cx));
        self.set_timer(
            due_us.map(|due_us| cx.time_ns(due_us)).into_iter().chain(retry_ns).min(),
            cx,
        );
    }

    fn retry_ns(&self, cx: &Context<'_>) -> u64 {
        cx.io.thread.now_ns + RETRY_NS.max(self.len as u64 * RETRY_NS_PER_CALL)
    }

    /// Gives some subscribers the latest result, and tells whether more are to have it.
    fn answer_subscribers(&mut self, is_current: bool, cx: &mut Context<'_>) -> bool {
        let Some(latest) = &self.latest else { return false };
        let most = (ANSWER_BYTES_MAX / latest.result.len().max(1)).clamp(1, ANSWERS_MAX);
        let is_due = |age: &&Age| {
            (is_current || age.1 <= latest.serial)
                && !is_congested(cx.members.head(cx.number, **age))
        };
        let ages = Vec::from_iter(latest.behind.iter().filter(is_due).take(most).copied());
        for &age in &ages {
            let head = self.remove(age, cx).expect("it is a member");
            self.latest.as_ref().expect("it was there").answer(head, cx.io);
        }
        ages.len() == most
    }

    fn wake_oldest(&mut self, cx: &mut Context<'_>) {
        let oldest = loop {
            let able = cx.members.of(cx.number).find(|(_, head)| !is_congested(head));
            let Some((age, _)) = able else { break None };
            if let Some(head) = self.remove(age, cx).and_then(|head| if_wanted(head, cx.io)) {
                break Some(head);
            }
        };
        // Other groups need not wait for a call that cannot undo the change.
        if oldest.is_none() || self.binding.is_read_only {
            self.watch = None;
        }
        let Some(mut head) = oldest else { return self.set_timer(Some(self.retry_ns(cx)), cx) };
        let (serial, call) =
            (cx.next_serial(), head.waiting.as_mut().expect("it has been admitted"));
        if call.kind != Kind::OnClient {
            let mailbox = Arc::downgrade(&cx.io.thread.handle().mailbox);
            call.wake_up = Some(WakeUp { mailbox, group: cx.number, serial });
        }
        let turn_ns = if call.is_subscription() { SUBSCRIPTION_TURN_NS } else { TURN_NS };
        self.running = Some(serial);
        self.set_timer(Some(cx.io.thread.now_ns + turn_ns), cx);
        self.run(head, cx);
    }

    /// Has a call run again, here or on its client, in the version that is now installed.
    fn run(&self, mut head: Head, cx: &mut Context<'_>) {
        let (Context { io, flows, .. }, kind) = (cx, waiting(&head).kind);
        let profile = head.binding.tenant().profile(io.thread.index);
        profile.wakeups.add((kind != Kind::Subscription(None)).into());
        if kind == Kind::OnClient {
            let hints = Hints { now_us: io.thread.unix_us, ..Hints::NONE };
            return io.send(head.recipient(), Version(0), &Done { removed: 0 }, hints);
        }
        if !head.binding.is_current() {
            let renewed = head.binding.renewed().and_then(|binding| match kind {
                Kind::Subscription(_) => binding.check_read_only().map(|()| binding),
                _ => Ok(binding),
            });
            match renewed {
                Ok(binding) => head.binding = Arc::new(binding),
                Err(failure) => return refuse(&head, failure, io),
            }
            (head.placement, head.follows_algorithm_1) = (Placement::Server, false);
        }
        let expected_ns = head.binding.profile(io.thread.index).compute_ns.get();
        // The time that it has waited is no part of its latency.
        let head = Head { arrived_ns: io.thread.now_ns, client_ns: 0, expected_ns, ..head };
        flows.push_new(head, &self.arguments);
    }

    /// Ends the calls that nobody wants, and wakes all if their code has been replaced. Returns how
    /// many are left.
    pub(super) fn audit(&mut self, cx: &mut Context<'_>) -> usize {
        let generation = Some(self.binding.tenant().generation());
        let is_current = generation == self.generation || self.binding.is_current();
        self.generation = generation.filter(|_| is_current);
        let leaving = cx.members.of(cx.number).filter(|(_, head)| !is_current || is_gone(head));
        for age in Vec::from_iter(leaving.map(|(age, _)| age)) {
            if let Some(head) = self.remove(age, cx).and_then(|head| if_wanted(head, cx.io)) {
                self.run(head, cx);
            }
        }
        self.len
    }
}
