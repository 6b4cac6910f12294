//! A worker: the step machine that serves connections and runs calls.
//!
//! One step reads requests and answers the plain ones, starts up to B new calls and runs them
//! interleaved for a short first slice, gives older tasks about one slice, and sends replies. A
//! pass is as many steps as it takes for every older task to have had its slice. So nothing waits
//! behind a pass, however long that is, and overload is still judged pass by pass.

mod accounts;
mod batch;
mod connection;
mod datagrams;
mod explaining;
mod flows;
mod greeting;
mod habits;
mod links;
mod lookups;
mod mail;
mod moving;
mod once;
mod operations;
mod outlet;
mod parking;
mod pushback;
mod requests;
mod resp;
mod running;
mod scanning;
mod scheduler;
mod sweeping;
mod task;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use rand::SeedableRng;
use rand::rngs::SmallRng;
use splinter_net::Carrier;
use splinter_net::datagram::Port;
use splinter_placement::WorkerPressure;
use splinter_sandbox::Rules;
use splinter_txn::AccessSet;

pub(crate) use self::connection::{Handover, Peer};
use self::datagrams::DatagramPort;
pub(crate) use self::datagrams::PORT;
use self::flows::Flows;

pub(crate) use self::mail::{Mail, Mailbox};
pub(crate) use self::moving::PulledPage;
use self::moving::PulledPages;
use self::outlet::Outlet;
use self::parking::Parking;
use self::scanning::Scanner;
use self::scheduler::Scheduler;
use self::sweeping::Sweeper;
use crate::durable::Log;
use crate::node::{LANES, Node, Role, ThreadHandle};
use crate::profile::Cost;
use crate::store::Context;

/// How much CPU time a call may use without yielding, on a worker and on each slow lane.
const WORKER_PATIENCE_NS: u64 = 2_000_000;
const LANE_PATIENCE_NS: [u64; LANES] = [100_000_000, 700_000_000, u64::MAX];

/// How long a worker keeps polling after its last work. Waking costs a request about this much.
const SPIN_NS: u64 = 30_000;

/// How soon an idle worker looks again at something that waits for another thread.
const RECHECK_NS: u64 = 1_000_000;

pub(crate) struct Worker {
    node: Arc<Node>,
    /// Its index among the node's threads.
    index: usize,
    role: Role,
    rules: Rules,
    random: SmallRng,
    /// The last reading of the clock, and the time of day at the start of the step.
    now_ns: u64,
    unix_us: u64,
    carrier: Box<dyn Carrier>,
    datagram_port: Option<DatagramPort>,
    outlet: Outlet,
    flows: Flows,
    scheduler: Scheduler,
    pressure: WorkerPressure,
    parking: Parking,
    sweepers: Vec<Sweeper>,
    scanner: Option<Scanner>,
    pulled_pages: PulledPages,
    context: Context,
    /// For plain operations, which need one only while they are being served.
    accesses: AccessSet,
    /// The part of D that is not the carrier's.
    dispatch_cost: Cost,
    busy_at_ns: u64,
    /// When to look for connections that have stalled, if any might have.
    audit_ns: Option<u64>,
    is_idle: bool,
}

impl Worker {
    pub(crate) fn new(
        node: Arc<Node>,
        index: usize,
        carrier: Box<dyn Carrier>,
        port: Option<Box<dyn Port>>,
    ) -> Self {
        let role = node.role(index);
        let log = Log::new(node.journal.clone(), index, role != Role::Worker);
        let log = log.showing(node.threads[index].last_version.clone());
        let patience_ns =
            if let Role::Lane(lane) = role { LANE_PATIENCE_NS[lane] } else { WORKER_PATIENCE_NS };
        let random = SmallRng::from_rng(&mut *node.random.lock());
        let mut worker = Self {
            index,
            role,
            rules: Rules {
                limits: node.limits,
                clock: node.clock.clone(),
                patience_ns,
                is_background: matches!(role, Role::Lane(_)),
            },
            random,
            now_ns: 0,
            unix_us: 0,
            carrier,
            datagram_port: port.map(DatagramPort::new),
            outlet: Outlet::new(index),
            flows: Flows::default(),
            scheduler: Scheduler::default(),
            pressure: WorkerPressure::NONE,
            parking: Parking::default(),
            sweepers: Vec::new(),
            scanner: None,
            pulled_pages: PulledPages::default(),
            context: Context::new(log),
            accesses: AccessSet::new(node.hasher.clone()),
            dispatch_cost: Cost::default(),
            busy_at_ns: 0,
            audit_ns: None,
            is_idle: false,
            node,
        };
        worker.context.neighbours = Some(worker.node.clone());
        if index == 0 {
            // Recovered records may expire without anybody writing.
            let tenants: Vec<_> = worker.node.registry.read().tenants().cloned().collect();
            tenants.iter().for_each(|tenant| worker.adopt_sweeping(tenant));
        }
        worker
    }

    #[inline]
    fn thread(&self) -> &ThreadHandle {
        &self.node.threads[self.index]
    }

    /// Reads the clock, and returns the time since the last reading.
    #[inline]
    fn tick(&mut self) -> u64 {
        let before_ns = std::mem::replace(&mut self.now_ns, self.rules.clock.now_ns());
        self.now_ns.saturating_sub(before_ns)
    }

    /// Does a bounded amount of work. With none to do, it waits in its carrier.
    pub(crate) fn step(&mut self) {
        let poll_ns = self.poll();
        let began_ns = self.now_ns - poll_ns.min(self.now_ns);
        self.unix_us = self.rules.clock.unix_us();
        self.context.now_ms = self.unix_us / 1000;
        self.outlet.now_ns = self.now_ns;
        self.outlet.open_gate(self.context.log.gate());
        let is_draining = self.node.is_draining.load(Relaxed);
        if is_draining {
            self.thread().is_drained.store(false, SeqCst);
            self.fold_channels();
        }

        let had_news = self.read_mail() | self.receive_datagrams();
        let retried = self.retry_parked();
        let served = !is_draining && self.serve_connections(poll_ns);
        let task_ns = self.run_calls();
        let swept = self.sweep();
        let horizon_moved = self.flows.end_step();
        self.share_out();

        if self.outlet.end_step() {
            self.tick();
            self.outlet.release_if(self.context.log.is_lenient(self.now_ns));
            self.outlet.forward_held(&self.node);
        }
        self.flush();
        self.context.log.submit();
        self.audit();
        self.context.reclaim();

        let has_worked = retried || served || task_ns.is_some() || swept || horizon_moved;
        let had_news = had_news | std::mem::take(&mut self.outlet.has_resumed);
        let was_idle = self.is_idle;
        let has_helped = self.scan_slice(has_worked) | self.install_pulled_page(has_worked);
        self.is_idle = !(has_helped || has_worked || had_news);
        if is_draining {
            self.thread().is_drained.store(self.has_nothing_left(), SeqCst);
        }
        if !self.is_idle {
            let (busy_ns, task_ns) = (self.now_ns.saturating_sub(began_ns), task_ns.unwrap_or(0));
            self.thread().profile.busy_ns.add(busy_ns);
            let idle_ns = if was_idle { began_ns.saturating_sub(self.busy_at_ns) } else { 0 };
            self.pressure.record(idle_ns, busy_ns);
            self.account_step(task_ns, busy_ns.saturating_sub(task_ns));
            self.busy_at_ns = self.now_ns;
        }
    }

    fn has_nothing_left(&self) -> bool {
        self.flows.arrivals + self.flows.tasks == 0
            && self.parking.retry_ns().is_none()
            && self.outlet.is_empty()
    }

    /// Learns which connections are ready, and returns the time that this cost.
    fn poll(&mut self) -> u64 {
        self.tick();
        // A sync takes longer than any spin, and its thread may need this core.
        let spins = self.role == Role::Worker && !self.outlet.is_holding();
        let spin_ns = if spins { SPIN_NS } else { 0 };
        let may_sleep = self.is_idle
            && self.flows.arrivals == 0
            && !self.outlet.has_replies()
            && !self.datagram_port.as_ref().is_some_and(|datagram_port| datagram_port.is_readable)
            && self.now_ns >= self.busy_at_ns + spin_ns
            && self.will_be_told_of_sync();
        if self.poll_sparingly(may_sleep) {
            return 0;
        }
        if !may_sleep {
            self.poll_carrier(Some(Duration::ZERO));
            return self.tick();
        }
        self.context.collect_garbage();
        let wait =
            self.wake_ns().map(|wake_ns| Duration::from_nanos(wake_ns.saturating_sub(self.now_ns)));
        let node = self.node.clone();
        node.threads[self.index].mailbox.sleep(|| self.poll_carrier(wait));
        self.tick();
        0
    }

    /// Asks to be woken for the replies at the gate. Fails if some can leave already.
    fn will_be_told_of_sync(&self) -> bool {
        !self.outlet.is_holding() || {
            self.thread().awaits_sync.store(true, SeqCst);
            self.outlet.is_waiting_at(self.context.log.gate())
        }
    }

    /// When there will be something to do even if nothing arrives.
    fn wake_ns(&self) -> Option<u64> {
        // Requests that were left unread wait for room, which another worker may make.
        let is_waiting = !self.outlet.to_read.is_empty() || self.context.has_garbage();
        let again_ns = is_waiting.then_some(self.now_ns + RECHECK_NS);
        let sweep_ns = self.sweepers.last().map(Sweeper::wake_ns);
        let scan_ns = self.scanner.as_ref().map(|scanner| scanner.wake_ns(self.now_ns));
        let times = [
            again_ns,
            sweep_ns,
            scan_ns,
            self.pulled_pages.wake_ns(),
            self.datagram_port.as_ref().and_then(|it| it.wake_ns),
            self.parking.retry_ns(),
            self.audit_ns,
        ];
        times.into_iter().flatten().min()
    }

    fn read_mail(&mut self) -> bool {
        let mut mail = Vec::new();
        self.thread().mailbox.take(&mut mail);
        let had_mail = !mail.is_empty();
        for mail in mail {
            match mail {
                Mail::Connection(handover) => self.adopt(*handover),
                Mail::Replies(peer, replies) => self.outlet.deliver(&peer, replies, 1),
                Mail::Calls(calls) => {
                    self.thread().profile.stolen.add(calls.len() as u64);
                    calls.into_iter().for_each(|work| self.take_over(work));
                }
                Mail::Held(held) => self.outlet.adopt(held),
                Mail::Purge => self.purge(),
                Mail::Sweep(tenant) => self.begin_sweeping(tenant),
                Mail::Trim(trim) => trim(),
                Mail::Scan(scan) => self.scanner = Some(Scanner::new(scan)),
                Mail::PulledPage(page) => self.pulled_pages.waiting.push_back(page),
                Mail::Arrived => self.parking.hurry(),
                Mail::Wake => {}
            }
        }
        had_mail
    }

    /// Says whether this worker wants calls, and gives half of a backlog to one that does.
    ///
    /// The thief only raises a flag and the victim does the taking, so the queues need no locks,
    /// and a thief can sleep until there is something for it.
    fn share_out(&mut self) {
        /// A smaller backlog is gone before another worker has woken.
        const WORTH_SHARING_NS: u64 = 100_000;
        const SHARED_MAX: usize = 128;

        let calls = self.flows.arrivals + self.flows.tasks;
        let is_hungry = &self.thread().is_hungry;
        if is_hungry.load(Relaxed) != (calls == 0) {
            is_hungry.store(calls == 0, Relaxed);
        }
        let backlog_ns = self.flows.backlog_ns + calls as u64 * self.scheduler.invocation_cost.ns();
        if self.role != Role::Worker || calls < 2 || backlog_ns < WORTH_SHARING_NS {
            return;
        }
        let claim = |flag: &AtomicBool| flag.load(Relaxed) && flag.swap(false, Relaxed);
        if let Some(thief) = self.node.workers().iter().find(|thread| claim(&thread.is_hungry)) {
            thief.mailbox.send(Mail::Calls(self.flows.split(SHARED_MAX)));
        }
    }
}
