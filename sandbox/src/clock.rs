//! The clock that is injected into workers, clients and calls.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{SystemTime, UNIX_EPOCH};

/// Real or virtual time. It is an enum and no trait, because it is read at every task switch.
#[derive(Clone, Debug)]
pub struct Clock(Source);

#[derive(Clone, Debug)]
enum Source {
    Real { counter: quanta::Clock, start: u64 },
    Virtual(Arc<VirtualTime>),
}

/// Time that passes only when it is told to, or when a function is charged for computing.
#[derive(Debug, Default)]
pub struct VirtualTime {
    now_ns: AtomicU64,
    checkpoint_ns: AtomicU64,
    chore_ns: [AtomicU64; 4],
}

/// Work of a server for which virtual time can charge.
#[derive(Clone, Copy, Debug)]
pub enum Chore {
    /// Dispatching a request of any kind and answering it, without the carrier's part.
    Request,
    /// What a call that runs on the server takes beyond that, its compute and its lookups.
    Invocation,
    /// Looking one record up, for a call or a plain read.
    Lookup,
    /// Checking one read of a client's commit, whose record was looked up shortly before.
    Validation,
}

impl VirtualTime {
    /// Where virtual time starts, in microseconds since the Unix epoch.
    const START_US: u64 = 1_700_000_000_000_000;

    /// Moves time forward.
    pub fn advance(&self, time_ns: u64) {
        self.now_ns.fetch_add(time_ns, Relaxed);
    }

    /// Shows another time, which may be earlier: that of the core whose turn it is.
    pub fn set(&self, now_ns: u64) {
        self.now_ns.store(now_ns, Relaxed);
    }

    /// Sets how much time a chore takes.
    pub fn charge_per(&self, chore: Chore, time_ns: u64) {
        self.chore_ns[chore as usize].store(time_ns, Relaxed);
    }

    /// Sets how much time passes whenever a function awaits `yield_now`.
    pub fn charge_per_yield(&self, time_ns: u64) {
        self.checkpoint_ns.store(time_ns, Relaxed);
    }
}

impl Clock {
    /// The processor's counter, where it is reliable, and otherwise the system's clock.
    pub fn real() -> Self {
        let counter = quanta::Clock::new();
        Self(Source::Real { start: counter.raw(), counter })
    }

    /// A clock that shows `time`.
    pub fn showing(time: Arc<VirtualTime>) -> Self {
        Self(Source::Virtual(time))
    }

    /// Whether time passes by itself.
    #[inline]
    pub fn is_real(&self) -> bool {
        matches!(self.0, Source::Real { .. })
    }

    /// Nanoseconds since the clock was made. Clones agree with each other.
    #[inline]
    pub fn now_ns(&self) -> u64 {
        match &self.0 {
            Source::Real { counter, start } => counter.delta_as_nanos(*start, counter.raw()),
            Source::Virtual(time) => time.now_ns.load(Relaxed),
        }
    }

    /// Microseconds since the Unix epoch.
    pub fn unix_us(&self) -> u64 {
        match &self.0 {
            Source::Real { .. } => {
                let since = SystemTime::now().duration_since(UNIX_EPOCH);
                since.map_or(0, |time| time.as_micros() as u64)
            }
            Source::Virtual(_) => VirtualTime::START_US + self.now_ns() / 1000,
        }
    }

    /// Lets virtual time pass for chores that have been done. Real time has passed by itself.
    #[inline]
    pub fn charge(&self, chore: Chore, count: usize) {
        if let Source::Virtual(time) = &self.0 {
            time.advance(time.chore_ns[chore as usize].load(Relaxed) * count as u64);
        }
    }

    /// The time at a function's checkpoint, which is where virtual time charges for compute.
    #[inline]
    pub(crate) fn checkpoint_ns(&self) -> u64 {
        if let Source::Virtual(time) = &self.0 {
            time.advance(time.checkpoint_ns.load(Relaxed));
        }
        self.now_ns()
    }
}

/// The CPU time that the calling thread has used. Safe to call in a signal handler.
pub fn thread_cpu_ns() -> u64 {
    cpu_ns(libc::CLOCK_THREAD_CPUTIME_ID)
}

/// The CPU time that the process has used.
pub fn process_cpu_ns() -> u64 {
    cpu_ns(libc::CLOCK_PROCESS_CPUTIME_ID)
}

fn cpu_ns(clock: libc::clockid_t) -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is writable, and Linux has both clocks.
    unsafe { libc::clock_gettime(clock, &mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}
