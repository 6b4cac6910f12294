//! The signals that end a call: a stack overflow, a trap, and the watchdog's tick.
//!
//! The watchdog is a timer on each thread's own CPU clock, so it costs an idle thread nothing and
//! never blames a call for time in which the thread did not run. The handlers pass on whatever is
//! not theirs, because the client library lives in other people's processes.

use std::ffi::{c_int, c_void};
use std::io;
use std::mem::zeroed;
use std::ptr;
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use splinter_txn::thread_cpu_ns;

use crate::arch::TRAP;
use crate::fault::Fault;
use crate::guard;

/// It is ignored by default, and debuggers let it pass.
const TICK: c_int = libc::SIGURG;

/// How much CPU time lies between ticks. The kernel rounds this up to its own tick, 1 to 10 ms.
const TICK_NS: i64 = 2_000_000;

/// The most CPU time that a guest can use before the watchdog's first tick and after its last.
pub(crate) const UNWATCHED_NS_MAX: u64 = 20_000_000;

const SIGNAL_STACK_BYTES: usize = 64 << 10;

#[cfg(not(modules))]
const SIGNALS: [c_int; 3] = [libc::SIGSEGV, TRAP, TICK];
#[cfg(modules)]
const SIGNALS: [c_int; 5] = [libc::SIGSEGV, TRAP, TICK, libc::SIGFPE, libc::SIGILL];

pub(crate) type Handler = unsafe extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);

/// Our handler, once for each that it may displace. One that had displaced ours passes signals on to
/// the copy that it found there, so a signal goes down the chain and never round it.
const HANDLERS: [Handler; 6] =
    [handle::<0>, handle::<1>, handle::<2>, handle::<3>, handle::<4>, handle::<5>];

/// For each signal, the handler that each copy of ours has displaced.
static EARLIER: [[OnceLock<libc::sigaction>; HANDLERS.len()]; SIGNALS.len()] =
    [const { [const { OnceLock::new() }; _] }; _];

/// What one of our timers is for.
#[derive(Clone, Copy)]
enum Purpose {
    Watchdog,
    Yield,
}

/// Marks a tick as coming from one of our timers.
fn cookie(purpose: Purpose) -> *mut c_void {
    (&raw const EARLIER[purpose as usize]).cast_mut().cast()
}

/// Another handler is being installed, and must not be displaced until it has been noted.
static IS_YIELDED: AtomicBool = AtomicBool::new(false);

fn is_ours(action: &libc::sigaction) -> bool {
    HANDLERS.iter().any(|&ours| ours as usize == action.sa_sigaction)
}

/// Lets `install` put a handler for faults in place of ours, and then takes the place back. Gives
/// that handler too, unless none was installed.
#[cfg(modules)]
pub(crate) fn yield_to<T>(install: impl FnOnce() -> T) -> (T, Option<Handler>) {
    claim_signals();
    IS_YIELDED.store(true, SeqCst);
    let installed = install();
    // SAFETY: a zeroed `sigaction` is valid, and its flags name its handler's signature.
    let handler = unsafe {
        let mut action: libc::sigaction = zeroed();
        libc::sigaction(libc::SIGSEGV, ptr::null(), &mut action);
        (!is_ours(&action) && action.sa_flags & libc::SA_SIGINFO != 0)
            .then(|| std::mem::transmute::<usize, Handler>(action.sa_sigaction))
    };
    IS_YIELDED.store(false, SeqCst);
    claim_signals();
    (installed, handler)
}

/// Puts our handlers first, unless they are. A crash reporter such as Python's `faulthandler` may be
/// turned on or off at any time, and would end the process for a function's stack overflow.
pub fn claim_signals() {
    for (signal, displaced) in SIGNALS.into_iter().zip(&EARLIER) {
        // SAFETY: a zeroed `sigaction` is valid, and a `Handler` has the signature for `SA_SIGINFO`.
        unsafe {
            let mut action: libc::sigaction = zeroed();
            libc::sigaction(signal, ptr::null(), &mut action);
            if is_ours(&action) || IS_YIELDED.load(SeqCst) {
                continue;
            }
            let fits = |earlier: &OnceLock<libc::sigaction>| {
                earlier.get_or_init(|| action).sa_sigaction == action.sa_sigaction
            };
            let Some(copy) = displaced.iter().position(fits) else { continue };
            action.sa_sigaction = HANDLERS[copy] as usize;
            action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK | libc::SA_RESTART;
            libc::sigaddset(&mut action.sa_mask, TICK);
            libc::sigaction(signal, &action, ptr::null_mut());
        }
    }
}

unsafe extern "C" fn handle<const COPY: usize>(
    signal: c_int,
    info: *mut libc::siginfo_t,
    context: *mut c_void,
) {
    // SAFETY: these are the handler's own arguments.
    unsafe {
        if !take(signal, info, context) {
            pass_on(COPY, signal, info, context);
        }
    }
}

/// Acts on a signal, if it is ours.
unsafe fn take(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) -> bool {
    #[cfg(modules)]
    // SAFETY: these are a handler's arguments.
    if signal != TICK && unsafe { crate::module::take_fault(signal, info, context) } {
        return true;
    }
    // SAFETY: the kernel passes both, and which fields are set follows from the signal.
    guard::with(|guard| unsafe {
        let (info, context) = (&*info, &mut *context.cast::<libc::ucontext_t>());
        let is_from = |purpose| {
            info.si_code == libc::SI_TIMER && info.si_value().sival_ptr == cookie(purpose)
        };
        match signal {
            TICK if is_from(Purpose::Watchdog) => {
                guard.tick(context, thread_cpu_ns());
                true
            }
            TICK if is_from(Purpose::Yield) => {
                if guard.should_yield_core() {
                    libc::sched_yield();
                }
                // Only now, or the timer would run out while the thread waits for its core.
                guard.rearm_yield_timer();
                true
            }
            libc::SIGSEGV if info.si_code > 0 => guard.overflow(context, info.si_addr().addr()),
            TRAP if info.si_code > 0 => guard.abandon(context, Fault::Trapped),
            _ => false,
        }
    })
}

unsafe fn pass_on(copy: usize, signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    type Plain = unsafe extern "C" fn(c_int);
    let index = SIGNALS.iter().position(|&ours| ours == signal);
    let Some(earlier) = index.and_then(|index| EARLIER[index][copy].get()) else { return };
    // SAFETY: the earlier handler was installed with the signature that its flags name.
    unsafe {
        match earlier.sa_sigaction {
            libc::SIG_DFL | libc::SIG_IGN if signal == TICK => {}
            libc::SIG_DFL | libc::SIG_IGN => {
                libc::sigaction(signal, earlier, ptr::null_mut());
                libc::raise(signal);
            }
            handler if earlier.sa_flags & libc::SA_SIGINFO != 0 => {
                std::mem::transmute::<usize, Handler>(handler)(signal, info, context);
            }
            handler => std::mem::transmute::<usize, Plain>(handler)(signal),
        }
    }
}

/// One thread's timers, and the stack on which its handlers run.
pub(crate) struct ThreadSignals {
    watchdog: Timer,
    pub(crate) yield_timer: Timer,
    stack: Vec<u8>,
}

impl ThreadSignals {
    pub(crate) fn new() -> io::Result<Self> {
        claim_signals();
        let watchdog = Timer::new(libc::CLOCK_THREAD_CPUTIME_ID, Purpose::Watchdog)?;
        let yield_timer = Timer::new(libc::CLOCK_MONOTONIC, Purpose::Yield)?;
        let mut signals = Self { watchdog, yield_timer, stack: Vec::new() };
        let period = libc::timespec { tv_sec: 0, tv_nsec: TICK_NS };
        let setting = libc::itimerspec { it_interval: period, it_value: period };
        // SAFETY: each structure is valid when zeroed or is filled in, and the new signal stack
        // lives until `drop` has taken it out of use.
        unsafe {
            if signal_stack().ss_flags & libc::SS_DISABLE != 0 {
                signals.stack = vec![0; SIGNAL_STACK_BYTES];
                let ss_sp = signals.stack.as_mut_ptr().cast();
                let stack = libc::stack_t { ss_sp, ss_flags: 0, ss_size: SIGNAL_STACK_BYTES };
                succeeded(libc::sigaltstack(&stack, ptr::null_mut()))?;
            }
            let mut ours: libc::sigset_t = zeroed();
            SIGNALS.into_iter().for_each(|signal| _ = libc::sigaddset(&mut ours, signal));
            libc::pthread_sigmask(libc::SIG_UNBLOCK, &ours, ptr::null_mut());
            succeeded(libc::timer_settime(signals.watchdog.0, 0, &setting, ptr::null_mut()))?;
        }
        Ok(signals)
    }
}

impl Drop for ThreadSignals {
    fn drop(&mut self) {
        let off = libc::stack_t { ss_sp: ptr::null_mut(), ss_flags: libc::SS_DISABLE, ss_size: 0 };
        // SAFETY: the signal stack is turned off only if it is ours.
        unsafe {
            if signal_stack().ss_sp == self.stack.as_mut_ptr().cast() {
                libc::sigaltstack(&off, ptr::null_mut());
            }
        }
    }
}

/// A timer that signals the thread that made it.
pub(crate) struct Timer(pub(crate) libc::timer_t);

impl Timer {
    fn new(clock: libc::clockid_t, purpose: Purpose) -> io::Result<Self> {
        let mut timer = ptr::null_mut();
        // SAFETY: a zeroed `sigevent` is valid, and both pointers are to locals.
        unsafe {
            let mut event: libc::sigevent = zeroed();
            event.sigev_notify = libc::SIGEV_THREAD_ID;
            event.sigev_notify_thread_id = libc::gettid();
            event.sigev_signo = TICK;
            event.sigev_value.sival_ptr = cookie(purpose);
            succeeded(libc::timer_create(clock, &mut event, &mut timer))?;
        }
        Ok(Self(timer))
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        // SAFETY: the timer is ours.
        unsafe { libc::timer_delete(self.0) };
    }
}

fn signal_stack() -> libc::stack_t {
    let mut stack = libc::stack_t { ss_sp: ptr::null_mut(), ss_flags: 0, ss_size: 0 };
    // SAFETY: this only reads the thread's setting.
    unsafe { libc::sigaltstack(ptr::null(), &mut stack) };
    stack
}

fn succeeded(status: c_int) -> io::Result<()> {
    if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}
