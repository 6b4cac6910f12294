//! The driver behind [`Client`](crate::Client): an I/O thread and compute threads around a core.
//!
//! A lone operation is sent by its caller, at once. While others are in flight a caller only
//! wakes the I/O thread, and whatever is submitted before that thread runs travels in one frame.

use std::sync::{Arc, Weak};
use std::task::Waker;
use std::thread::{self, Thread};
use std::time::Duration;

use arrayvec::ArrayVec;
use futures_channel::oneshot;
use parking_lot::{Mutex, MutexGuard};
use splinter_net::Descriptor;
use splinter_wire::{CallId, ErrorKind};

use crate::addresses::Addresses;
use crate::core::Core;
use crate::dialer::Transport;
use crate::outcome::Output;
use crate::{Builder, Completion, Error, Report, Result, forks};

/// How long a compute thread runs a call before it looks whether anyone still waits for it.
const SLICE_NS: u64 = 500_000;

/// After a slice this long, a compute thread sends the result itself.
const SEND_AFTER_NS: u64 = 20_000;

/// How often a busy compute thread looks whether the program has displaced the signal handlers.
const CLAIM_EVERY_NS: u64 = 1_000_000;

pub(crate) type Ending = (Result<Output>, Report);
pub(crate) type Tag = oneshot::Sender<Ending>;

struct State {
    core: Core<Tag>,
    /// When the I/O thread will wake by itself, while it sleeps and nobody has woken it.
    asleep_until_ns: Option<u64>,
    compute_threads: usize,
    /// They are parked, and not on a condition variable, which a fork would leave in disorder.
    idle_compute_threads: Vec<Thread>,
    is_stopping: bool,
}

struct Shared {
    state: Mutex<State>,
    io_waker: Waker,
    compute_threads_max: usize,
}

/// Every connection of the process. Only a thread that [keeps forks away](forks) takes the lock.
static CONNECTIONS: Mutex<Vec<Weak<Shared>>> = Mutex::new(Vec::new());

/// Forgets every connection, and gives `visit` its socket.
pub(crate) fn take_sockets(mut visit: impl FnMut(Descriptor<'_>)) {
    for shared in CONNECTIONS.lock().drain(..).filter_map(|it| it.upgrade()) {
        if let Some(state) = shared.state.try_lock() {
            state.core.connection().link_descriptor().map(&mut visit);
        }
    }
}

/// A connection and its threads, which stop when this is dropped, and how it was first made.
pub(crate) struct Driver(Arc<Shared>, Arc<Builder>, Addresses);

impl Driver {
    /// Connects on the new I/O thread, so that the caller's executor never blocks.
    pub(crate) async fn connect(builder: Arc<Builder>, addresses: Addresses) -> Result<Self> {
        let (sender, receiver) = oneshot::channel();
        let connect = move || match builder.dial(&addresses) {
            Ok((core, mut transport)) => {
                let shared =
                    Arc::new(Shared::new(core, transport.carrier.waker(), builder.compute_threads));
                let mut connections = CONNECTIONS.lock();
                connections.retain(|it| it.strong_count() > 0);
                connections.push(Arc::downgrade(&shared));
                drop(connections);
                // If nobody waits for it any more, dropping the driver stops this thread.
                drop(sender.send(Ok(Self(shared.clone(), builder, addresses))));
                shared.serve_connection(&mut transport);
            }
            Err(error) => drop(sender.send(Err(error))),
        };
        spawn("splinter-io", connect)
            .map_err(|error| Error::new(ErrorKind::Unreachable, format!("no thread: {error}")))?;
        receiver.await.unwrap_or_else(|_| Err(thread_failed()))
    }

    /// The driver for another session. In a cluster that is a new one, as tenants move apart.
    pub(crate) async fn for_session(self: &Arc<Self>) -> Result<Arc<Self>> {
        let addresses = {
            let core = &self.0.state.lock().core;
            core.connection().is_in_cluster().then(|| {
                self.2.beginning_with(core.connection().address().unwrap_or(self.2.current()))
            })
        };
        match addresses {
            Some(addresses) => Self::connect(self.1.clone(), addresses).await.map(Arc::new),
            None => Ok(self.clone()),
        }
    }

    pub(crate) fn first_address(&self) -> &str {
        self.2.current()
    }

    /// Submits an operation.
    pub(crate) fn begin(&self, submit: impl FnOnce(&mut Core<Tag>, Tag)) -> Awaited<'_> {
        let ((sender, receiver), mut call) = (oneshot::channel(), None);
        self.with_core(|core| {
            let before = core.last_call();
            submit(core, sender);
            // Whatever the core asks for on the operation's behalf comes after it.
            call = (core.last_call() > before).then_some(CallId(before.0 + 1));
        });
        Awaited { driver: self, call, receiver }
    }

    pub(crate) fn transport(&self) -> &'static str {
        self.0.state.lock().core.connection().transport()
    }

    pub(crate) fn with_core(&self, change: impl FnOnce(&mut Core<Tag>)) {
        let mut state = self.0.state.lock();
        state.core.tick();
        change(&mut state.core);
        let is_lone = state.core.under_way() <= 1;
        self.0.settle(&mut state, is_lone);
    }
}

/// An operation that has been submitted. Dropping this before its end cancels it.
pub(crate) struct Awaited<'a> {
    driver: &'a Driver,
    call: Option<CallId>,
    receiver: oneshot::Receiver<Ending>,
}

impl Awaited<'_> {
    pub(crate) async fn end(mut self) -> Ending {
        let ending = (&mut self.receiver).await;
        self.call = None;
        ending.unwrap_or_else(|_| (Err(thread_failed().hiding_outcome()), Report::default()))
    }
}

impl Drop for Awaited<'_> {
    fn drop(&mut self) {
        if let Some(call) = self.call {
            self.driver.with_core(|core| core.cancel(call));
        }
    }
}

fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> std::io::Result<()> {
    let spawned = thread::Builder::new().name(name.into()).spawn(|| {
        forks::begin_work();
        work();
    });
    spawned.map(drop)
}

fn thread_failed() -> Error {
    Error::new(ErrorKind::Other, "the client's thread has failed")
}

impl Drop for Driver {
    fn drop(&mut self) {
        let mut state = self.0.state.lock();
        state.is_stopping = true;
        state.idle_compute_threads.drain(..).for_each(|thread| thread.unpark());
        drop(state);
        self.0.io_waker.wake_by_ref();
    }
}

impl Shared {
    fn new(core: Core<Tag>, io_waker: Waker, compute_threads_max: usize) -> Self {
        let state = State {
            core,
            asleep_until_ns: None,
            compute_threads: 0,
            idle_compute_threads: Vec::new(),
            is_stopping: false,
        };
        Self { state: Mutex::new(state), io_waker, compute_threads_max }
    }

    /// Sees to what a change of the core calls for: sending, computing, and waking callers.
    fn settle(self: &Arc<Self>, state: &mut MutexGuard<'_, State>, send_now: bool) {
        if send_now {
            state.core.flush();
        }
        let may_sleep_on = send_now && state.core.polling_at_ns().is_none();
        let wake_ns = if may_sleep_on { state.core.wake_ns() } else { 0 };
        let must_wake = state.asleep_until_ns.take_if(|until_ns| wake_ns < *until_ns).is_some();
        self.start_computing(state);
        if must_wake || state.core.has_completions() {
            let completions: Vec<_> = std::iter::from_fn(|| state.core.poll_completion()).collect();
            MutexGuard::unlocked(state, || {
                if must_wake {
                    self.io_waker.wake_by_ref();
                }
                for Completion { tag, report, output } in completions {
                    // The caller may have dropped its future.
                    drop(tag.send((output, report)));
                }
            });
        }
    }

    fn start_computing(self: &Arc<Self>, state: &mut State) {
        if !state.core.has_jobs() {
            return;
        }
        if let Some(thread) = state.idle_compute_threads.pop() {
            thread.unpark();
        } else if state.compute_threads < self.compute_threads_max {
            let shared = self.clone();
            match spawn("splinter-compute", move || shared.compute()) {
                Ok(()) => state.compute_threads += 1,
                Err(error) => tracing::warn!("cannot start a thread to run functions: {error}"),
            }
        }
    }

    fn serve_connection(self: &Arc<Self>, transport: &mut Transport) {
        let mut state = self.state.lock();
        while !state.is_stopping {
            state.core.receive(false);
            state.core.tick();
            state.core.handle_time();
            if state.core.wants_link() {
                // Looking a name up can take a while.
                let address = state.core.connection().address().map(String::from);
                let link = MutexGuard::unlocked(&mut state, || {
                    forks::idle(|| transport.redial(address.as_deref()))
                });
                state.core.handle_dialed(link);
            }
            self.settle(&mut state, true);
            // Callers that were just woken may have submitted more, without waking this thread.
            state.core.flush();
            let is_busy = state.core.connection().is_readable() || state.core.has_completions();
            let wait = if is_busy { Some(Duration::ZERO) } else { state.core.time_to_wake() };
            state.asleep_until_ns = (!is_busy).then(|| state.core.wake_ns());
            let (polling_at_ns, mut news) = (state.core.polling_at_ns(), ArrayVec::<_, 2>::new());
            state.asleep_until_ns = state.asleep_until_ns.filter(|_| polling_at_ns.is_none());
            // Fairly, since a thread that polls would otherwise keep callers from the lock.
            MutexGuard::unlocked_fair(&mut state, || {
                let mut note = |it, readiness| _ = news.try_push((it, readiness));
                forks::idle(|| transport.wait(wait, polling_at_ns, &mut note));
            });
            state.asleep_until_ns = None;
            news.into_iter().for_each(|(it, readiness)| state.core.handle_readiness(it, readiness));
        }
    }

    fn compute(self: &Arc<Self>) {
        let mut state = self.state.lock();
        let (mut rules, mut claim_at_ns) = (state.core.rules().clone(), 0);
        while !state.is_stopping {
            let Some(mut job) = state.core.take_job() else {
                state.core.begin_rest();
                let this = thread::current();
                state.idle_compute_threads.push(this.clone());
                MutexGuard::unlocked(&mut state, || forks::idle(thread::park));
                // Parking may end for no reason.
                state.idle_compute_threads.retain(|idle| idle.id() != this.id());
                claim_at_ns = 0;
                continue;
            };
            state.core.end_rest();
            self.start_computing(&mut state);
            rules.limits = state.core.rules().limits;
            let (began_ns, step) = MutexGuard::unlocked(&mut state, || {
                forks::idle(|| ());
                let mut now_ns = rules.clock.now_ns();
                if now_ns >= claim_at_ns {
                    splinter_sandbox::claim_signals();
                    claim_at_ns = now_ns + CLAIM_EVERY_NS;
                }
                (now_ns, job.run(&rules, SLICE_NS, &mut now_ns))
            });
            // A system call for each cheap job would cost more than the jobs.
            let was_long = state.core.tick().saturating_sub(began_ns) > SEND_AFTER_NS;
            state.core.handle_ran(job, step);
            let send_now = was_long || !state.core.has_jobs();
            self.settle(&mut state, send_now);
        }
    }
}
