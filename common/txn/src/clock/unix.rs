//! The clocks of Linux and macOS.

/// The CPU time that the calling thread has used. Safe to call in a signal handler.
pub fn thread_cpu_ns() -> u64 {
    read_ns(libc::CLOCK_THREAD_CPUTIME_ID)
}

/// The CPU time that the process has used.
pub fn process_cpu_ns() -> u64 {
    read_ns(libc::CLOCK_PROCESS_CPUTIME_ID)
}

/// The time since the machine started, which includes any for which it was suspended.
pub(super) fn boot_ns() -> u64 {
    read_ns(cfg_select! {
        target_vendor = "apple" => libc::CLOCK_MONOTONIC_RAW,
        _ => libc::CLOCK_BOOTTIME,
    })
}

fn read_ns(clock: libc::clockid_t) -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is writable, and the system has all of these clocks.
    unsafe { libc::clock_gettime(clock, &mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}
