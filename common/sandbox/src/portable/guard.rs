//! Entering a module, and ending one that runs too long, with a thread in place of a timer's signal.

use std::cell::Cell;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::time::Duration;
use std::{io, process, thread};

use splinter_api::abi::Range;
use splinter_txn::thread_cpu_ns;

use crate::Library;
use crate::fault::Fault;
use crate::state::Running;

const TICK: Duration = Duration::from_millis(10);

static TICKS: AtomicU64 = AtomicU64::new(0);

/// How many modules are running.
static RUNNING: AtomicU32 = AtomicU32::new(0);

/// The process whose thread ticks for them, or 0. A fork has no such thread, and must find no lock held.
static TICKER: AtomicU32 = AtomicU32::new(0);

/// What a thread knows of the run of a module that it is in, or was last in.
#[derive(Default)]
pub(crate) struct Guard {
    /// The thread's CPU time at which the run must end.
    deadline_ns: Cell<u64>,
    /// The last tick at which that time had not come.
    tick: Cell<u64>,
    run_ns: Cell<u64>,
}

/// Runs `action` with the calling thread's guard.
pub(crate) fn with<T>(action: impl FnOnce(&Guard) -> T) -> T {
    thread_local!(static GUARD: Guard = Guard::default());
    GUARD.with(action)
}

impl Guard {
    pub(crate) fn arm_yield_timer(&self) {}

    /// Runs the module until it suspends or ends, for at most about `run_ns_max` of CPU time.
    ///
    /// # Safety
    ///
    /// The arguments are readable until the call ends.
    #[cfg_attr(not(modules), expect(unused_variables))]
    pub(crate) unsafe fn enter(
        &self,
        _: &Library,
        position: (u32, usize, Range),
        running: &mut Running<'_>,
        run_ns_max: u64,
    ) -> Result<usize, Fault> {
        let began_ns = thread_cpu_ns();
        self.deadline_ns.set(began_ns.saturating_add(run_ns_max));
        let ran = watching(|| {
            cfg_select! {
                modules => crate::module::resume(running, position),
                _ => unreachable!("no library can be loaded"),
            }
        });
        self.run_ns.set(thread_cpu_ns() - began_ns);
        // With no thread to watch it, the server takes the call.
        ran.unwrap_or(Err(Fault::Overran))
    }

    /// The CPU time of the last run.
    pub(crate) fn watched_ns(&self) -> u64 {
        self.run_ns.get()
    }

    /// The same, since this is asked once after each run.
    pub(crate) fn take_sampled_ns(&self) -> u64 {
        self.run_ns.get()
    }

    /// Whether the running call must end. It reads the clock only once for each tick.
    pub(crate) fn is_stopped(&self) -> bool {
        let tick = TICKS.load(Relaxed);
        if tick != self.tick.get() && thread_cpu_ns() < self.deadline_ns.get() {
            self.tick.set(tick);
        }
        tick != self.tick.get()
    }
}

/// Runs `action` while a thread ticks.
fn watching<T>(action: impl FnOnce() -> T) -> io::Result<T> {
    RUNNING.fetch_add(1, SeqCst);
    let result = start_ticking().map(|()| action());
    RUNNING.fetch_sub(1, SeqCst);
    result
}

fn start_ticking() -> io::Result<()> {
    if TICKER.swap(process::id(), SeqCst) == process::id() {
        return Ok(());
    }
    let spawned = thread::Builder::new().name("splinter-watch".into()).spawn(tick_while_watched);
    spawned.map(drop).inspect_err(|_| TICKER.store(0, SeqCst))
}

fn tick_while_watched() {
    loop {
        thread::sleep(TICK);
        if RUNNING.load(SeqCst) == 0 {
            TICKER.store(0, SeqCst);
            // A module that has begun meanwhile may rely on this thread, or have started another.
            if RUNNING.load(SeqCst) == 0 || TICKER.swap(process::id(), SeqCst) != 0 {
                return;
            }
        }
        TICKS.fetch_add(1, Relaxed);
        #[cfg(modules)]
        crate::module::interrupt();
    }
}
