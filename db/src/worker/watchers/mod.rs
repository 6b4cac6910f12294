//! The calls that wait for something that they have read to change, and the subscriptions.
//!
//! ```text
//! executor, intake ─joiner─▶ group ─read set─▶ the store's watches
//!        ▲                    │ ▲                      │
//!        └── one call ◀───────┘ └─── a write, a time ──┘
//! ```
//!
//! Calls of one function with the same arguments form a [group](group). They have no task and no heap
//! here, and reserve nothing.

mod group;
mod members;
mod timers;

use std::collections::VecDeque;
use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::Arc;
use std::task::Wake;

use hashbrown::{DefaultHashBuilder, HashTable};
use slab::Slab;
use splinter_store::ReadSet;
use splinter_txn::AccessSet;
use splinter_wire::reply::Waiting as WaitingNotice;
use splinter_wire::{CallId, Failure, Route};

use self::group::{Context, Group};
use self::members::Members;
use self::timers::Timers;
use super::io::Io;
use super::scheduler::Flows;
use crate::mail::{Mail, Mailbox};
use crate::session::{Peer, Recipient};
use crate::settings::Key;
use crate::task::Head;
use crate::waiting::{Attempted, Charge, End, Joiner, Kind, News, Waiting};

/// How long the watchers have in one step, and how many things they do in it.
const STEP_NS: u64 = 50_000;
const STEP_EVENTS_MAX: usize = 256;

/// No event says that a caller has given up, so the calls are looked over: this often, or with many
/// of them, so seldom that it costs next to nothing.
const AUDIT_INTERVAL_NS: u64 = 250_000_000;
const AUDIT_INTERVAL_NS_PER_CALL: u64 = 100_000;

/// What a group takes beside its arguments, its reads and its result.
const GROUP_BYTES: usize = 512;

/// What the calls of a group have in common. The group keeps alive what the addresses are of.
#[derive(PartialEq, Eq, Hash)]
enum Subject {
    /// The extension's address, the function, and how long its calls wait, unless they subscribe.
    Call { extension: usize, function: u32, longest_us: Option<u64> },
    /// The connection's address, and the one call.
    Alone(usize, CallId),
}

impl Subject {
    fn of(Joiner { head, attempt, .. }: &Joiner, kind: Kind) -> Self {
        let (extension, function) =
            (Arc::as_ptr(&head.binding.extension).addr(), head.binding.function);
        match (kind, attempt) {
            (Kind::Subscription(_), _) => Self::Call { extension, function, longest_us: None },
            (_, Some(Attempted { end: End::Waits(longest_us), speaks_for_others: true, .. })) => {
                Self::Call { extension, function, longest_us: Some(*longest_us) }
            }
            _ => Self::alone(&head.binding.peer, head.route.call),
        }
    }

    fn alone(peer: &Arc<Peer>, call: CallId) -> Self {
        Self::Alone(Arc::as_ptr(peer).addr(), call)
    }
}

/// Tells a group of a write, by mail to its thread.
struct GroupWaker {
    group: usize,
    mailbox: Arc<Mailbox>,
}

impl Wake for GroupWaker {
    fn wake(self: Arc<Self>) {
        self.mailbox.send(Mail::Watchers(News::Written(self.group)));
    }
}

/// What an attempt with these reads leaves behind, charged to its tenant.
pub(super) fn attempted(
    head: &Head,
    (accesses, arguments): (&AccessSet, &[u8]),
    end: End,
    wake_at_us: Option<u64>,
) -> Result<Attempted, Failure> {
    let reads = ReadSet::of(accesses);
    let result_len = if let End::Returned(result, _) = &end { result.len() } else { 0 };
    let bytes = GROUP_BYTES + arguments.len() + reads.bytes() + result_len;
    let charge = Charge::new(&head.binding.identity.tenant, bytes)?;
    Ok(Attempted { reads, end, wake_at_us, speaks_for_others: false, charge })
}

/// Gives a call its place among its tenant's waiting calls, unless it has one.
pub(super) fn admit(
    head: &mut Head,
    kind: Kind,
    arguments: &[u8],
    io: &mut Io,
) -> Result<(), Failure> {
    if head.waiting.is_none() {
        let limit = io.thread.node.setting(Key::TenantWaiting);
        head.waiting = Some(Waiting::new(head, kind, arguments.len(), limit)?);
        if kind == Kind::OnServer && !head.binding.peer.protocol.is_ordered {
            let to = Recipient { peer: &head.binding.peer, route: Route::default() };
            io.tell(to, &WaitingNotice { call: head.route.call });
        }
    }
    Ok(())
}

/// Sends a call that has been admitted to the worker where it is to wait. That is its connection's,
/// but all subscribers to one call meet on one worker.
pub(super) fn send(joiner: Joiner, io: &Io) {
    let (node, binding) = (&io.thread.node, &joiner.head.binding);
    let worker = match joiner.head.waiting.as_ref().is_some_and(|it| it.is_subscription()) {
        true => {
            let hash = node.hasher.hash(&joiner.arguments) ^ u64::from(binding.function);
            (hash as usize ^ joiner.head.flow()) % node.workers().len()
        }
        false => binding.peer.owner,
    };
    node.threads[worker].mailbox.send(Mail::Watchers(News::Joins(Box::new(joiner))));
}

#[derive(Default)]
pub(super) struct Watchers {
    groups: Slab<Group>,
    /// Their numbers, by subject and arguments.
    index: HashTable<usize>,
    hasher: DefaultHashBuilder,
    members: Members,
    news: VecDeque<News>,
    /// The groups that are to look at their reads.
    ready: VecDeque<usize>,
    timers: Timers,
    /// Orders joinings and wake-ups.
    serial: u64,
    /// When the next audit begins, the groups that the present one has yet to visit, and the calls
    /// that it has counted.
    audit_ns: u64,
    unaudited: Vec<usize>,
    audited_calls: usize,
}

impl Watchers {
    pub(super) fn hear(&mut self, news: News) {
        self.news.push_back(news);
    }

    /// Has the calls looked over at once, since some may have lost their token, tenant or code.
    pub(super) fn audit_now(&mut self) {
        self.audit_ns = 0;
    }

    /// When there will be something to do even if nothing arrives.
    pub(super) fn wake_ns(&self) -> Option<u64> {
        let audit_ns = (!self.groups.is_empty()).then_some(self.audit_ns);
        audit_ns.into_iter().chain(self.timers.next_ns()).min()
    }

    /// Deals with what has happened, and tells whether anything has.
    #[inline]
    pub(super) fn step(&mut self, io: &mut Io, flows: &mut Flows) -> bool {
        io.thread.handle().mailbox.take_news(|news| self.news.push_back(news));
        !(self.groups.is_empty() && self.news.is_empty()) && self.work(io, flows)
    }

    #[inline(never)]
    fn work(&mut self, io: &mut Io, flows: &mut Flows) -> bool {
        if io.thread.now_ns >= self.audit_ns {
            self.unaudited = self.groups.iter().map(|(number, _)| number).collect();
            (self.audit_ns, self.audited_calls) = (u64::MAX, 0);
        }
        let (end_ns, mut events) = (io.thread.now_ns + STEP_NS, 0);
        // Each kind of event has its turn, so that none can starve another.
        while events < STEP_EVENTS_MAX && (events == 0 || io.thread.now_ns < end_ns) {
            let before = events;
            if let Some(news) = self.news.pop_front() {
                self.take(news, io, flows);
                events += 1;
            }
            if let Some((number, member)) = self.timers.take_due(io.thread.now_ns) {
                self.with_group(number, io, flows, |group, cx| group.handle_time(member, cx));
                events += 1;
            }
            if let Some(number) = self.ready.pop_front() {
                self.with_group(number, io, flows, Group::look);
                events += 1;
            }
            if self.audit_ns == u64::MAX {
                self.audit_next(io, flows);
                events += 1;
            }
            if events == before {
                break;
            }
        }
        events > 0
    }

    fn take(&mut self, news: News, io: &mut Io, flows: &mut Flows) {
        match news {
            News::Joins(joiner) => self.join(*joiner, io, flows),
            // The number may have been freed or reused since, which does no harm.
            News::Written(number) => self.with_group(number, io, flows, Group::look_soon),
            News::Ran { group, serial } => {
                self.with_group(group, io, flows, |group, cx| group.end_run(Some(serial), cx));
            }
            News::RanOnClient(peer, call) => {
                if let Some(number) = self.find(&Subject::alone(&peer, call), &[]) {
                    self.with_group(number, io, flows, |group, cx| group.end_run(None, cx));
                }
            }
        }
    }

    fn hash(hasher: &DefaultHashBuilder, subject: &Subject, arguments: &[u8]) -> u64 {
        let mut hasher = hasher.build_hasher();
        subject.hash(&mut hasher);
        hasher.write(arguments);
        hasher.finish()
    }

    fn find(&self, subject: &Subject, arguments: &[u8]) -> Option<usize> {
        let is_it = |&number: &usize| self.groups[number].identity() == (subject, arguments);
        self.index.find(Self::hash(&self.hasher, subject, arguments), is_it).copied()
    }

    fn join(&mut self, joiner: Joiner, io: &mut Io, flows: &mut Flows) {
        let kind = joiner.head.waiting.as_ref().expect("it has been admitted").kind;
        let (subject, Joiner { head, arguments, attempt }) = (Subject::of(&joiner, kind), joiner);
        let number = self.find(&subject, &arguments).unwrap_or_else(|| {
            let Self { groups, index, hasher, .. } = self;
            let (mailbox, group) = (io.thread.handle().mailbox.clone(), groups.vacant_key());
            let waker = Arc::new(GroupWaker { group, mailbox }).into();
            groups.insert(Group::new(subject, arguments, head.binding.clone(), waker));
            let hash = |&number: &usize| {
                let (subject, arguments) = groups[number].identity();
                Self::hash(hasher, subject, arguments)
            };
            *index.insert_unique(hash(&group), group, hash).get()
        });
        self.with_group(number, io, flows, |group, cx| group.join(head, attempt, cx));
    }

    /// Does something to a group, at its tenant's cost, and removes it if it is then over.
    fn with_group(
        &mut self,
        number: usize,
        io: &mut Io,
        flows: &mut Flows,
        change: impl FnOnce(&mut Group, &mut Context<'_>),
    ) {
        let Self { groups, index, hasher, members, ready, timers, serial, .. } = self;
        let Some(group) = groups.get_mut(number) else { return };
        change(group, &mut Context { number, io, flows, members, timers, ready, serial });
        flows.charge_aside(group.flow(), io.thread.tick());
        if group.is_over(io.thread.now_ns) {
            let (subject, arguments) = group.identity();
            let entry =
                index.find_entry(Self::hash(hasher, subject, arguments), |&it| it == number);
            entry.expect("every group is in the index").remove();
            groups.remove(number).clear_timer(number, timers);
        }
    }

    /// Visits the next group, or else ends the audit.
    fn audit_next(&mut self, io: &mut Io, flows: &mut Flows) {
        let Some(number) = self.unaudited.pop() else {
            let interval_ns = self.audited_calls as u64 * AUDIT_INTERVAL_NS_PER_CALL;
            return self.audit_ns = io.thread.now_ns + interval_ns.max(AUDIT_INTERVAL_NS);
        };
        let mut calls = 0;
        self.with_group(number, io, flows, |group, cx| calls = group.audit(cx));
        self.audited_calls += calls;
    }
}
