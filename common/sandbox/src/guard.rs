//! Entering a guest, and ending it early: when it fails, overflows its stack or runs too long.
//!
//! Each thread has one [`Guard`], which it shares with its signal handlers and host functions.

use std::cell::{Cell, UnsafeCell};
use std::ptr;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize};

use splinter_api::abi::{HOST_OFFSET, REGION_BYTES, Range};
use splinter_wire::Limit;

use crate::Library;
use crate::arch::{self, Switch};
use crate::fault::Fault;
use crate::state::Running;

/// How long a background thread computes before it calls `sched_yield`. Otherwise the kernel would
/// let it keep a worker off a shared core for a whole tick.
const YIELD_INTERVAL_NS: i64 = 200_000;

/// How many times a background thread yields its core after the foreground has last worked.
const YIELDS_AFTER_WORK: u64 = 10;

/// What a thread shares with its own signal handlers and host functions.
pub(crate) struct Guard {
    switch: UnsafeCell<Switch>,
    region: Cell<usize>,
    stack_bytes: Cell<usize>,
    /// A host function ends the call if the stack pointer is below this. The watchdog raises it
    /// to the top of memory, so that one comparison checks for both.
    stack_limit: AtomicUsize,
    /// The running guest's code; the end is 0 while there is none.
    text_start: AtomicUsize,
    text_end: AtomicUsize,
    running: Cell<*mut Running<'static>>,
    fault: Cell<Option<Fault>>,
    /// Counts runs, so that the watchdog can tell them apart. A run lasts from entering a guest
    /// until it suspends or ends.
    run: AtomicU64,
    run_ns_max: AtomicU64,
    watched_run: AtomicU64,
    watched_since_ns: AtomicU64,
    watched_for_ns: AtomicU64,
    /// The thread's CPU clock at the last tick, and the time of the ticks that found a guest running.
    ticked_ns: AtomicU64,
    sampled_ns: AtomicU64,
    /// What [`in_background`] was given, or null.
    background: AtomicPtr<Background<'static>>,
    /// The foreground's work when it was last looked at, and how many more times to yield the core.
    foreground_ns: AtomicU64,
    yields_left: AtomicU64,
    yield_timer: Cell<libc::timer_t>,
    is_yield_timer_armed: AtomicBool,
}

thread_local! {
    // It is constant and has no destructor, so a signal handler may touch it.
    static GUARD: Guard = const { Guard::unprepared() };
}

/// Runs `action` with the calling thread's guard.
#[inline(always)]
pub(crate) fn with<T>(action: impl FnOnce(&Guard) -> T) -> T {
    // Only the address is taken inside `with`, which is not inlined around a large closure.
    // SAFETY: the guard has no destructor, so it lasts as long as the thread.
    action(unsafe { &*GUARD.with(ptr::from_ref) })
}

/// What a background thread watches while a call runs, even one that never yields.
pub struct Background<'a> {
    /// Once this is set, the call is [abandoned](crate::Step::Abandoned).
    pub is_unwanted: &'a AtomicBool,
    /// The time for which the foreground threads have worked. While it grows, this thread yields
    /// its core to them. A signal handler calls it, so it may only read atomics.
    pub foreground_ns: &'a dyn Fn() -> u64,
}

/// Runs `action`, which resumes a call, with the signal handlers looking at `background`.
pub fn in_background<T>(background: &Background<'_>, action: impl FnOnce() -> T) -> T {
    struct Reset;

    impl Drop for Reset {
        fn drop(&mut self) {
            with(|guard| guard.background.store(ptr::null_mut(), SeqCst));
        }
    }

    let _reset = Reset;
    with(|guard| guard.background.store(ptr::from_ref(background).cast_mut().cast(), SeqCst));
    action()
}

impl Guard {
    const fn unprepared() -> Self {
        Self {
            switch: UnsafeCell::new(Switch { host_stack: 0, guest_stack: 0 }),
            region: Cell::new(0),
            stack_bytes: Cell::new(0),
            stack_limit: AtomicUsize::new(0),
            text_start: AtomicUsize::new(0),
            text_end: AtomicUsize::new(0),
            running: Cell::new(ptr::null_mut()),
            fault: Cell::new(None),
            run: AtomicU64::new(0),
            run_ns_max: AtomicU64::new(0),
            watched_run: AtomicU64::new(0),
            watched_since_ns: AtomicU64::new(0),
            watched_for_ns: AtomicU64::new(0),
            ticked_ns: AtomicU64::new(0),
            sampled_ns: AtomicU64::new(0),
            background: AtomicPtr::new(ptr::null_mut()),
            foreground_ns: AtomicU64::new(0),
            yields_left: AtomicU64::new(0),
            yield_timer: Cell::new(ptr::null_mut()),
            is_yield_timer_armed: AtomicBool::new(false),
        }
    }

    /// The size of the thread's stack for guests, or 0 if it has none.
    #[inline]
    pub(crate) fn stack_bytes(&self) -> usize {
        self.stack_bytes.get()
    }

    /// Has guests run on the stack in the region at `region`. No guest may be running.
    pub(crate) fn attach(&self, region: usize, stack_bytes: usize, yield_timer: libc::timer_t) {
        self.region.set(region);
        self.ticked_ns.store(splinter_txn::thread_cpu_ns(), Relaxed);
        self.yield_timer.set(yield_timer);
        self.is_yield_timer_armed.store(false, Relaxed);
        // SAFETY: no guest is running on this thread.
        unsafe { (*self.switch.get()).guest_stack = region + HOST_OFFSET };
        self.stack_bytes.set(stack_bytes);
    }

    /// Records that the thread's stack for guests is gone.
    pub(crate) fn detach(&self) {
        self.stack_bytes.set(0);
    }

    /// Has this prepared thread yield its core at intervals while a guest runs.
    pub(crate) fn arm_yield_timer(&self) {
        if !self.is_yield_timer_armed.swap(true, Relaxed) {
            start_yield_timer(self.yield_timer.get());
        }
    }

    /// In a signal handler: starts the interval until the next yield, if a guest is still running.
    pub(crate) fn rearm_yield_timer(&self) {
        self.is_yield_timer_armed.store(false, Relaxed);
        if self.text_end.load(Relaxed) != 0 {
            self.arm_yield_timer();
        }
    }

    /// Runs the guest until it suspends or ends, for at most about `run_ns_max` of CPU time.
    ///
    /// # Safety
    ///
    /// The guard is prepared, and `task` and `arguments` are as [`Entry`](splinter_api::abi::Entry) demands.
    #[inline]
    pub(crate) unsafe fn enter(
        &self,
        library: &Library,
        (function, task, arguments): (u32, usize, Range),
        running: &mut Running<'_>,
        run_ns_max: u64,
    ) -> Result<usize, Fault> {
        self.running.set(ptr::from_mut(running).cast());
        self.run.store(self.run.load(Relaxed) + 1, Relaxed);
        self.run_ns_max.store(run_ns_max, Relaxed);
        self.stack_limit.store(self.region.get() + HOST_OFFSET - self.stack_bytes.get(), Relaxed);
        self.text_start.store(library.code.text.start, Relaxed);
        std::sync::atomic::compiler_fence(SeqCst);
        self.text_end.store(library.code.text.end, Relaxed);
        // SAFETY: the caller's promise. Host functions find `running`, which outlives this call.
        let task = unsafe {
            arch::enter(function, task, arguments, library.code.entry, self.switch.get())
        };
        self.text_end.store(0, Relaxed);
        self.fault.take().map_or(Ok(task), Err)
    }

    /// The CPU time that the watchdog saw the last run use.
    pub(crate) fn watched_ns(&self) -> u64 {
        let was_watched = self.watched_run.load(Relaxed) == self.run.load(Relaxed);
        if was_watched { self.watched_for_ns.load(Relaxed) } else { 0 }
    }

    /// The CPU time that the watchdog's ticks have attributed to guests since this was last called.
    ///
    /// Each tick gives all the time since the one before to the guest that it interrupts. Over many
    /// ticks that adds up to each call's CPU time, and no slice has to read the CPU clock.
    #[inline(always)]
    pub(crate) fn take_sampled_ns(&self) -> u64 {
        let sampled_ns = self.sampled_ns.load(Relaxed);
        self.sampled_ns.store(0, Relaxed);
        sampled_ns
    }

    fn background(&self) -> Option<&Background<'_>> {
        // SAFETY: the pointer is reset before what it points to goes out of scope.
        unsafe { self.background.load(SeqCst).as_ref() }
    }

    fn is_unwanted(&self) -> bool {
        self.background().is_some_and(|background| background.is_unwanted.load(Relaxed))
    }

    /// In a signal handler: whether the foreground has worked lately. Yielding costs this thread
    /// the rest of its time slice, and if the foreground is idle only other programs gain from
    /// that.
    pub(crate) fn should_yield_core(&self) -> bool {
        let foreground_ns = self.background().map_or(0, |it| (it.foreground_ns)());
        if self.foreground_ns.swap(foreground_ns, Relaxed) != foreground_ns {
            self.yields_left.store(YIELDS_AFTER_WORK, Relaxed);
        }
        self.yields_left.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1)).is_ok()
    }

    /// Ends the running call if it has too little stack left, or has been told to stop.
    ///
    /// # Safety
    ///
    /// As for [`Guard::escape`].
    #[inline(always)]
    pub(crate) unsafe fn check(&self) {
        let stack_limit = self.stack_limit.load(Relaxed);
        if arch::stack_pointer() < stack_limit {
            let fault =
                if stack_limit == usize::MAX { Fault::Overran } else { Limit::StackBytes.into() };
            // SAFETY: the caller's promise.
            unsafe { self.escape(fault) }
        }
    }

    /// The state of the running call.
    pub(crate) fn running(&self) -> *mut Running<'static> {
        self.running.get()
    }

    /// Ends the running call.
    ///
    /// # Safety
    ///
    /// A guest called this thread's host, and no frame since then has anything to drop.
    #[cold]
    pub(crate) unsafe fn escape(&self, fault: Fault) -> ! {
        self.fault.set(Some(fault));
        // SAFETY: `enter` saved this stack and is still waiting. What the guest's frames held is
        // owned by the call.
        unsafe { arch::escape((*self.switch.get()).host_stack) }
    }

    /// In a signal handler: ends the call if the signal interrupted the guest's own code.
    pub(crate) fn abandon(&self, context: &mut libc::ucontext_t, fault: Fault) -> bool {
        let text = self.text_start.load(Relaxed)..self.text_end.load(Relaxed);
        let in_guest = text.contains(&arch::program_counter(context));
        if in_guest {
            self.end_after_signal(context, fault);
        }
        in_guest
    }

    /// In a signal handler: ends the call if a fault at `address` is its stack overflowing.
    ///
    /// A guest can use the reserve up and then call its host, so the fault may be in host code.
    /// That code has not got past `check`, and so holds nothing.
    pub(crate) fn overflow(&self, context: &mut libc::ucontext_t, address: usize) -> bool {
        let is_ours =
            self.text_end.load(Relaxed) != 0 && address & !(REGION_BYTES - 1) == self.region.get();
        if is_ours {
            self.end_after_signal(context, Limit::StackBytes.into());
        }
        is_ours
    }

    fn end_after_signal(&self, context: &mut libc::ucontext_t, fault: Fault) {
        self.fault.set(Some(fault));
        // SAFETY: the thread is inside `enter`, so nothing else is using the switch.
        arch::escape_after_signal(context, unsafe { (*self.switch.get()).host_stack });
    }

    /// In a signal handler: the thread's CPU clock has reached `cpu_ns`.
    pub(crate) fn tick(&self, context: &mut libc::ucontext_t, cpu_ns: u64) {
        let since_ns = cpu_ns.saturating_sub(self.ticked_ns.swap(cpu_ns, Relaxed));
        if self.text_end.load(Relaxed) == 0 {
            return;
        }
        self.sampled_ns.fetch_add(since_ns, Relaxed);
        let run = self.run.load(Relaxed);
        if self.watched_run.swap(run, Relaxed) != run {
            self.watched_since_ns.store(cpu_ns, Relaxed);
        }
        let watched_ns = cpu_ns - self.watched_since_ns.load(Relaxed);
        self.watched_for_ns.store(watched_ns, Relaxed);
        let must_end = watched_ns >= self.run_ns_max.load(Relaxed) || self.is_unwanted();
        if must_end && !self.abandon(context, Fault::Overran) {
            self.stack_limit.store(usize::MAX, Relaxed);
            #[cfg(modules)]
            crate::module::interrupt();
        }
    }

    /// Whether the watchdog wants the running call to end.
    #[cfg(modules)]
    pub(crate) fn is_stopped(&self) -> bool {
        self.stack_limit.load(Relaxed) == usize::MAX
    }
}

/// Has the timer interrupt its thread once, after the time that a background thread may compute.
fn start_yield_timer(timer: libc::timer_t) {
    let (never, once) = (
        libc::timespec { tv_sec: 0, tv_nsec: 0 },
        libc::timespec { tv_sec: 0, tv_nsec: YIELD_INTERVAL_NS },
    );
    // SAFETY: the setting is a local, and a timer that is not valid is merely refused.
    unsafe {
        libc::timer_settime(
            timer,
            0,
            &libc::itimerspec { it_interval: never, it_value: once },
            ptr::null_mut(),
        )
    };
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_core_is_yielded_only_for_a_while_after_the_foreground_has_worked() {
        let work_ns = Cell::new(0);
        let background =
            Background { is_unwanted: &AtomicBool::new(false), foreground_ns: &|| work_ns.get() };
        let yields = || (0..100).filter(|_| with(Guard::should_yield_core)).count() as u64;
        in_background(&background, || {
            assert_eq!(yields(), 0);
            work_ns.set(1);
            assert_eq!([yields(), yields()], [YIELDS_AFTER_WORK, 0]);
        });
    }
}
