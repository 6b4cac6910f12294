//! DPDK's environment abstraction layer, which starts once in a process and is never stopped.

use std::ffi::{CString, c_int};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::{io, ptr, thread};

use crate::{Error, shim};

/// How many threads may have a cache of buffers. Every pool is sized for that many caches.
pub(crate) const CACHED_THREADS_MAX: u32 = 32;

/// Starts EAL, unless it was started with the same arguments. No arguments match any.
pub(crate) fn start(arguments: &str) -> Result<(), Error> {
    static OUTCOME: OnceLock<(String, c_int)> = OnceLock::new();
    let words: Vec<_> = arguments.split_whitespace().collect();
    let arguments = words.join(" ");
    // A later --log-level overrides this one.
    let words = ["splinter", "--log-level=*:warning"].into_iter().chain(words).map(CString::new);
    let words = words
        .collect::<Result<_, _>>()
        .map_err(|cause| Error::Eal { arguments: arguments.clone(), cause: cause.into() })?;
    let (first, result) = OUTCOME.get_or_init(|| (arguments.clone(), start_aside(words)));
    if *result < 0 {
        let cause = io::Error::from_raw_os_error(-result);
        Err(Error::Eal { arguments: first.clone(), cause })
    } else if arguments.is_empty() || arguments == *first {
        Ok(())
    } else {
        Err(Error::OtherArguments(first.clone()))
    }
}

/// EAL pins the thread that starts it, and threads inherit that, so it gets one that ends at once.
fn start_aside(words: Vec<CString>) -> c_int {
    let start = move || {
        let count = words.len() as c_int;
        let words = words.into_iter().map(CString::into_raw).chain([ptr::null_mut()]);
        // SAFETY: these are `count` C strings, which are leaked because EAL may keep them.
        unsafe { shim::splinter_eal_start(count, words.collect::<Vec<_>>().leak().as_mut_ptr()) }
    };
    thread::spawn(start).join().expect("starting EAL does not panic")
}

/// Gives this thread its own cache of buffers, if one is left. Without one, every buffer costs
/// atomic operations on its pool. The thread's affinity does not change.
#[inline]
pub(crate) fn register_thread() {
    thread_local!(static REGISTRATION: Option<Registration> = Registration::new());
    let _ = REGISTRATION.try_with(|_| ());
}

static REGISTERED: AtomicU32 = AtomicU32::new(0);

struct Registration;

impl Registration {
    fn new() -> Option<Self> {
        let has_room = REGISTERED.fetch_add(1, Relaxed) < CACHED_THREADS_MAX;
        // SAFETY: only ports register threads, so EAL has started.
        if has_room && unsafe { shim::rte_thread_register() } == 0 {
            return Some(Self);
        }
        REGISTERED.fetch_sub(1, Relaxed);
        None
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        // SAFETY: this thread registered. Its caches pass to the next thread that does.
        unsafe { shim::rte_thread_unregister() };
        REGISTERED.fetch_sub(1, Relaxed);
    }
}
