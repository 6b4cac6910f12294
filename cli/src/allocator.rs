//! The program's allocator, and the two things that it must be told.

use std::ffi::{c_int, c_long};

use rlimit::{INFINITY, Resource};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// The option for how many KiB mimalloc maps at a time, which its bindings do not name.
const ARENA_RESERVE: c_int = 23;

unsafe extern "C" {
    safe fn mi_collect(force: bool);
    safe fn mi_option_set(option: c_int, value: c_long);
}

/// The runtime allocates before `main`, so this runs as the program is loaded.
#[used]
#[unsafe(link_section = ".init_array")]
static AT_LOAD: extern "C" fn() = respect_limits;

/// Under `ulimit -d` or `ulimit -v`, has the allocator map little at a time. Its usual gibibyte
/// would count against the limit, and leave nothing for records. So would the 64 MiB that the C
/// library's own allocator maps for each thread.
extern "C" fn respect_limits() {
    let is_limited = |resource: Resource| resource.get_soft().is_ok_and(|soft| soft != INFINITY);
    if is_limited(Resource::DATA) || is_limited(Resource::AS) {
        mi_option_set(ARENA_RESERVE, 32 << 10);
        #[cfg(target_env = "gnu")]
        // SAFETY: this takes no pointers.
        unsafe {
            libc::mallopt(libc::M_ARENA_MAX, 1)
        };
    }
}

/// Gives free memory back to the system, that of the calling thread included.
pub(crate) fn trim() {
    mi_collect(true);
}
