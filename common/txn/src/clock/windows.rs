//! The clocks of Windows.

use std::sync::LazyLock;
use std::time::Instant;

use windows_sys::Win32::Foundation::FILETIME;
use windows_sys::Win32::System::Threading::{
    GetCurrentProcess, GetCurrentThread, GetProcessTimes, GetThreadTimes,
};

/// The CPU time that the calling thread has used.
pub fn thread_cpu_ns() -> u64 {
    let [mut began, mut ended, mut kernel, mut user] = [FILETIME::default(); 4];
    // SAFETY: a thread's handle for itself is always valid, and the four times are writable.
    unsafe { GetThreadTimes(GetCurrentThread(), &mut began, &mut ended, &mut kernel, &mut user) };
    in_ns(kernel) + in_ns(user)
}

/// The CPU time that the process has used.
pub fn process_cpu_ns() -> u64 {
    let [mut began, mut ended, mut kernel, mut user] = [FILETIME::default(); 4];
    // SAFETY: a process's handle for itself is always valid, and the four times are writable.
    unsafe { GetProcessTimes(GetCurrentProcess(), &mut began, &mut ended, &mut kernel, &mut user) };
    in_ns(kernel) + in_ns(user)
}

/// The time since this was first called. An `Instant` here is the performance counter, which goes on
/// while the machine is suspended.
pub(super) fn boot_ns() -> u64 {
    static FIRST: LazyLock<Instant> = LazyLock::new(Instant::now);
    FIRST.elapsed().as_nanos() as u64
}

fn in_ns(time: FILETIME) -> u64 {
    (u64::from(time.dwHighDateTime) << 32 | u64::from(time.dwLowDateTime)) * 100
}
