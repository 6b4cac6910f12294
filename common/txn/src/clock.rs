//! The clock that is injected into workers, clients and calls.

#[cfg_attr(unix, path = "clock/unix.rs")]
#[cfg_attr(windows, path = "clock/windows.rs")]
mod system;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{SystemTime, UNIX_EPOCH};

use parking_lot::Mutex;

use system::boot_ns;
pub use system::{process_cpu_ns, thread_cpu_ns};

/// A reading of the counter is trusted if it is within this much of the last one that was checked
/// against the system's clock.
const TRUSTED_NS: u64 = 100_000_000;

/// Real or virtual time. It is an enum and no trait, because it is read at every task switch.
#[derive(Clone, Debug)]
pub struct Clock(Source);

#[derive(Clone, Debug)]
enum Source {
    Real(Arc<RealTime>),
    Virtual(Arc<VirtualTime>),
}

/// The processor's counter, corrected whenever it falls behind the system's clock. On many machines
/// it starts again from zero after a suspend.
#[derive(Debug)]
struct RealTime {
    counter: quanta::Clock,
    /// What is added to the counter's nanoseconds, with wrapping.
    offset_ns: AtomicU64,
    /// The time at the last check.
    checked_ns: AtomicU64,
    /// The system's clock just after that check.
    system_ns: Mutex<u64>,
}

impl RealTime {
    fn new(counter: quanta::Clock) -> Self {
        let offset_ns = counter.delta_as_nanos(0, counter.raw()).wrapping_neg().into();
        Self { counter, offset_ns, checked_ns: 0.into(), system_ns: Mutex::new(boot_ns()) }
    }

    #[inline(always)]
    fn unchecked_ns(&self) -> u64 {
        self.counter
            .delta_as_nanos(0, self.counter.raw())
            .wrapping_add(self.offset_ns.load(Relaxed))
    }

    #[inline]
    fn now_ns(&self) -> u64 {
        let now_ns = self.unchecked_ns();
        // A reading from before the last check wraps around, so one comparison covers both sides.
        if now_ns.wrapping_sub(self.checked_ns.load(Relaxed)) < TRUSTED_NS {
            return now_ns;
        }
        self.check()
    }

    #[cold]
    fn check(&self) -> u64 {
        let mut system_ns = self.system_ns.lock();
        // The system's clock is read before the counter here and after it below, so that a pause
        // between two readings cannot make the counter seem late.
        let (checked_ns, passed_ns) = (self.checked_ns.load(Relaxed), boot_ns() - *system_ns);
        let counted_ns = self.unchecked_ns();
        let late_ns = (checked_ns + passed_ns).wrapping_sub(counted_ns).cast_signed();
        let mut now_ns = counted_ns.cast_signed().max(checked_ns.cast_signed()).cast_unsigned();
        if late_ns > TRUSTED_NS.cast_signed() {
            // No reading so far has been as late as this.
            now_ns = checked_ns + passed_ns.max(TRUSTED_NS);
            self.offset_ns.fetch_add(now_ns.wrapping_sub(counted_ns), Relaxed);
        }
        self.checked_ns.store(now_ns, Relaxed);
        *system_ns = boot_ns();
        now_ns
    }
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
pub enum ChargedWork {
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
    pub fn charge_per(&self, chore: ChargedWork, time_ns: u64) {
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
        Self(Source::Real(Arc::new(RealTime::new(quanta::Clock::new()))))
    }

    /// A clock that shows `time`.
    pub fn showing(time: Arc<VirtualTime>) -> Self {
        Self(Source::Virtual(time))
    }

    /// Whether time passes by itself.
    #[inline]
    pub fn is_real(&self) -> bool {
        matches!(self.0, Source::Real(_))
    }

    /// Nanoseconds since the clock was made. Clones agree with each other.
    #[inline]
    pub fn now_ns(&self) -> u64 {
        match &self.0 {
            Source::Real(time) => time.now_ns(),
            Source::Virtual(time) => time.now_ns.load(Relaxed),
        }
    }

    /// Microseconds since the Unix epoch.
    pub fn unix_us(&self) -> u64 {
        match &self.0 {
            Source::Real(_) => {
                let since = SystemTime::now().duration_since(UNIX_EPOCH);
                since.map_or(0, |time| time.as_micros() as u64)
            }
            Source::Virtual(_) => VirtualTime::START_US + self.now_ns() / 1000,
        }
    }

    /// Lets virtual time pass for chores that have been done, and returns how much. Real time has
    /// passed by itself.
    #[inline]
    pub fn charge(&self, chore: ChargedWork, count: usize) -> u64 {
        let Source::Virtual(time) = &self.0 else { return 0 };
        let time_ns = time.chore_ns[chore as usize].load(Relaxed) * count as u64;
        time.advance(time_ns);
        time_ns
    }

    /// The time at a function's checkpoint, which is where virtual time charges for compute.
    #[inline]
    pub fn checkpoint_ns(&self) -> u64 {
        if let Source::Virtual(time) = &self.0 {
            time.advance(time.checkpoint_ns.load(Relaxed));
        }
        self.now_ns()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: u64 = 1_000_000_000;

    #[test]
    fn time_goes_on_when_the_counter_starts_again_from_zero() {
        // After the restart the counter is below its first reading, or soon above it.
        for started_ns in [1000 * SECOND, 1] {
            let (counter, mock) = quanta::Clock::mock();
            mock.increment(started_ns);
            let clock = Clock(Source::Real(Arc::new(RealTime::new(counter))));
            let clone = clock.clone();
            for _ in 0..3 {
                mock.increment(500 * SECOND);
                clock.now_ns();
                mock.increment(TRUSTED_NS - 1);
                let before_ns = clock.now_ns();
                mock.decrement(mock.value() - 2);
                let after_ns = clone.now_ns();
                assert!((before_ns..before_ns + 400 * SECOND).contains(&after_ns), "{after_ns}");
                mock.increment(5);
                assert_eq!([clock.now_ns(), clone.now_ns()], [after_ns + 5; 2]);
            }
        }
    }
}
