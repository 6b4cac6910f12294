//! A worker: the step machine that serves connections and runs calls.
//!
//! ```text
//! connections ─requests─▶ intake ─calls─▶ scheduler ─batches─▶ executor
//!      ▲                    │               ▲    │                │
//!      │                    │         waiters, watchers           │ results, pushbacks
//!      └────── replies ◀────┴─────────────────────────────────────┘
//! ```
//!
//! Each part owns its state, and [`Worker::step`] only gives them their turns. A step reads
//! requests and answers the plain ones and the quick calls, starts up to B other calls and runs them
//! interleaved for a short first slice, gives older tasks about one slice, and sends replies.

mod accounts;
mod background;
mod client_calls;
mod connections;
mod executor;
#[cfg(test)]
mod fixture;
mod intake;
mod io;
mod once;
mod replies;
mod scheduler;
mod taken;
mod thread;
mod waiters;
mod watchers;

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use splinter_net::Carrier;
use splinter_net::datagram::Port;

use self::background::Background;
use self::connections::Connections;
pub(crate) use self::connections::PORT;
use self::executor::Executor;
use self::intake::Intake;
pub(crate) use self::intake::{Operation, Preview, PrivateRequests, Unanswered};
use self::io::Io;
use self::replies::Replies;
use self::scheduler::Scheduler;
use self::thread::{RECHECK_NS, ThreadState};
use self::watchers::Watchers;
use crate::mail::Mail;
use crate::node::Node;

/// How long a worker keeps polling after its last work. Waking costs a request about this much.
const SPIN_NS: u64 = 30_000;

pub(crate) struct Worker {
    io: Io,
    intake: Intake,
    scheduler: Scheduler,
    executor: Executor,
    watchers: Watchers,
    background: Background,
}

impl Worker {
    /// The worker of the node's thread with this index.
    pub(crate) fn new(
        node: Arc<Node>,
        index: usize,
        carrier: Box<dyn Carrier>,
        port: Option<Box<dyn Port>>,
        private: &'static dyn PrivateRequests,
    ) -> Self {
        let lease = node.cluster.as_ref().map(|cluster| cluster.lease.clone());
        let thread = ThreadState::new(node, index);
        if index == 0 {
            // Recovered records may expire without anybody writing.
            thread.node.registry.read().tenants().for_each(|tenant| thread.start_sweeping(tenant));
        }
        Self {
            intake: Intake::new(thread.node.hasher.clone(), private),
            scheduler: Scheduler::new(thread.handle().mailbox.clone()),
            executor: Executor::new(&thread),
            watchers: Watchers::default(),
            background: Background::default(),
            io: Io {
                connections: Connections::new(index, carrier, port, lease),
                replies: Replies::default(),
                thread,
            },
        }
    }

    /// Does a bounded amount of work. With none to do, it waits in its carrier.
    pub(crate) fn step(&mut self) {
        let poll_ns = self.poll();
        let began_ns = self.io.thread.now_ns.saturating_sub(poll_ns);
        self.io.begin_step();
        let is_draining = self.io.thread.node.is_draining.load(Relaxed);
        if is_draining {
            self.io.thread.handle().is_drained.store(false, SeqCst);
            self.io.connections.table.fold_channels();
        }
        let had_mail = self.read_mail();

        let Self { io, intake, scheduler, executor, watchers, background } = self;
        let had_datagrams = io.connections.receive_datagrams(&mut io.thread, &mut scheduler.flows);
        scheduler.audit_waiters(io.thread.now_ns);
        let mut has_worked = intake.serve_woken(io, scheduler);
        let read =
            (!is_draining).then(|| intake.read_connections(io, scheduler, executor, poll_ns));
        let (has_read, quick_ns) = read.unwrap_or_default();
        has_worked |= has_read;
        has_worked |= !is_draining && watchers.step(io, &mut scheduler.flows);
        let task_ns = executor.run_calls(io, scheduler);
        has_worked |= task_ns.is_some();
        has_worked |= background.sweeps.step(&mut io.thread, &mut scheduler.flows);
        has_worked |= scheduler.flows.end_step();
        scheduler.share_backlog(&io.thread);
        let has_resumed = io.end_step(&mut scheduler.flows);
        let has_helped = background.use_spare_time(&mut io.thread, has_worked);

        if is_draining {
            let is_drained = scheduler.is_empty() && io.has_sent_all();
            io.thread.handle().is_drained.store(is_drained, SeqCst);
        }
        let is_idle = !(has_worked || has_helped || had_mail || had_datagrams || has_resumed);
        let was_idle = std::mem::replace(&mut io.thread.is_idle, is_idle);
        if !is_idle {
            self.account_step(began_ns, task_ns.unwrap_or(0) + quick_ns, was_idle);
        }
    }

    /// Counts the time of a step that had work.
    fn account_step(&mut self, began_ns: u64, task_ns: u64, was_idle: bool) {
        let Self { io, scheduler, .. } = self;
        let busy_ns = io.thread.now_ns.saturating_sub(began_ns);
        let idle_ns = if was_idle { began_ns.saturating_sub(io.thread.busy_at_ns) } else { 0 };
        io.thread.profile().busy_ns.add(busy_ns);
        io.thread.busy_at_ns = io.thread.now_ns;
        scheduler.pressure.record(idle_ns, busy_ns);
        let other_ns = task_ns + std::mem::take(&mut io.thread.client_calls.store_ns);
        scheduler.add_step(task_ns, busy_ns.saturating_sub(other_ns), &io.thread);
    }

    /// Learns which connections are ready, and returns the time that this cost.
    fn poll(&mut self) -> u64 {
        self.io.thread.tick();
        let may_sleep = self.may_sleep();
        let wake_ns = may_sleep.then(|| self.wake_ns());
        let Io { thread, connections, .. } = &mut self.io;
        if connections.poll_sparingly(thread, may_sleep) {
            return 0;
        }
        let Some(wake_ns) = wake_ns else {
            connections.poll(Some(Duration::ZERO), thread.now_ns);
            return thread.tick();
        };
        let wait = wake_ns.map(|it| Duration::from_nanos(it.saturating_sub(thread.now_ns)));
        thread.store.collect_garbage();
        thread.handle().mailbox.sleep(|| connections.poll(wait, thread.now_ns));
        thread.tick();
        0
    }

    fn may_sleep(&self) -> bool {
        let Io { thread, connections, replies } = &self.io;
        // A sync takes longer than any spin, and its thread may need this core.
        let spin_ns = if thread.is_worker() && !replies.is_holding() { SPIN_NS } else { 0 };
        thread.is_idle
            && self.scheduler.flows.arrivals == 0
            && !self.io.has_replies_to_send()
            && !connections.has_datagrams()
            && thread.now_ns >= thread.busy_at_ns + spin_ns
            && replies.ask_to_be_woken(thread)
    }

    /// When there will be something to do even if nothing arrives.
    fn wake_ns(&self) -> Option<u64> {
        let Io { thread, connections, .. } = &self.io;
        // Requests that were left unread wait for room, which another worker may make.
        let must_recheck = connections.table.has_requests() || thread.store.has_garbage();
        let times = [
            must_recheck.then_some(thread.now_ns + RECHECK_NS),
            connections.wake_ns(),
            self.scheduler.wake_ns(),
            self.watchers.wake_ns().filter(|_| !thread.node.is_draining.load(Relaxed)),
            self.background.wake_ns(thread.now_ns),
        ];
        times.into_iter().flatten().min()
    }

    /// Gives each piece of mail to its part, and tells whether there was any.
    fn read_mail(&mut self) -> bool {
        let Self { io, scheduler, watchers, background, .. } = self;
        let mut mail = Vec::new();
        io.thread.handle().mailbox.take(&mut mail);
        let had_mail = !mail.is_empty();
        for mail in mail {
            let Io { thread, connections, replies } = io;
            match mail {
                Mail::Connection(handover) => connections.adopt(*handover, thread.now_ns),
                Mail::Replies(peer, outbox) => {
                    replies.deliver(&mut connections.table, &peer, outbox, 1)
                }
                Mail::Held(held) => replies.adopt(&mut connections.table, held),
                Mail::Calls(calls) => {
                    thread.profile().stolen.add(calls.len() as u64);
                    calls.into_iter().for_each(|work| scheduler.take_over(work));
                }
                Mail::Woken(waiter) => scheduler.wake(waiter),
                Mail::Purge => {
                    connections.purge(thread.now_ns);
                    scheduler.wake_abandoned();
                    watchers.audit_now();
                }
                Mail::Watchers(news) => watchers.hear(news),
                Mail::Sweep(tenant) => background.sweeps.add(tenant, thread.now_ns),
                Mail::Scan(scan) => background.scans.begin(*scan),
                Mail::PulledPage(page) => background.pulled_pages.add(page),
                Mail::Addresses(addresses) => io.tell_addresses(&addresses),
                Mail::Trim(trim) => trim(),
                Mail::Wake => {}
            }
        }
        had_mail
    }
}
