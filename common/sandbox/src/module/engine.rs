//! The process's one engine, and what its signal handlers do for a module that is running.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::ptr;
use std::sync::OnceLock;

use wasmtime::{Config, Engine, WasmFeatures};

use super::pages::Pages;
use crate::arch;
use crate::signals::{self, Handler};

/// The stack for a module's compiled code. What it keeps in its own memory comes on top.
pub(super) const STACK_BYTES: usize = 512 << 10;

/// With the engine's own handler for traps.
static ENGINE: OnceLock<(Result<Engine, String>, Option<Handler>)> = OnceLock::new();

thread_local! {
    /// The memory of the instance that the thread is using. A signal handler may touch it.
    static PAGES: Cell<*const Pages> = const { Cell::new(ptr::null()) };
}

pub(super) fn engine() -> Result<&'static Engine, String> {
    let create =
        || Engine::new(&config()).map_err(|error| format!("there is no engine: {error:#}"));
    ENGINE.get_or_init(|| signals::yield_to(create)).0.as_ref().map_err(Clone::clone)
}

/// Only what gives the same result on every processor is allowed.
fn config() -> Config {
    let allowed = WasmFeatures::WASM2.difference(WasmFeatures::GC_TYPES) | WasmFeatures::TAIL_CALL;
    let mut config = Config::new();
    config
        .wasm_features(WasmFeatures::all(), false)
        .wasm_features(allowed, true)
        .cranelift_nan_canonicalization(true)
        .cranelift_debug_verifier(false)
        .epoch_interruption(true)
        .max_wasm_stack(STACK_BYTES)
        .memory_may_move(false)
        // An image would keep a file open for each module.
        .memory_init_cow(false)
        .wasm_backtrace_max_frames(None)
        .native_unwind_info(false);
    config
}

/// Runs `action`, which may write to the memory that has these pages.
#[inline]
pub(super) fn watching<T>(pages: *const Pages, action: impl FnOnce() -> T) -> T {
    PAGES.set(pages);
    let result = action();
    PAGES.set(ptr::null());
    result
}

/// In a signal handler: has every running module ask its guard whether to go on.
pub(crate) fn interrupt() {
    if let Some((Ok(engine), _)) = ENGINE.get().filter(|_| !PAGES.get().is_null()) {
        engine.increment_epoch();
    }
}

/// In a signal handler: deals with a fault if it is a module's first write to a page, or its trap.
///
/// # Safety
///
/// The arguments are the handler's.
pub(crate) unsafe fn take_fault(
    signal: c_int,
    info: *mut libc::siginfo_t,
    context: *mut c_void,
) -> bool {
    // SAFETY: the caller's promise, and the pages outlive `watching`.
    unsafe {
        let Some(pages) = PAGES.get().as_ref().filter(|_| (*info).si_code > 0) else {
            return false;
        };
        if signal == libc::SIGSEGV && pages.open((*info).si_addr().addr()) {
            return true;
        }
        // Passing it on would give it to a crash reporter first, if one came after the engine.
        let is_trap = pages.code.contains(&arch::program_counter(&*context.cast()));
        let handler = ENGINE.get().and_then(|it| it.1).filter(|_| is_trap);
        handler.map(|handler| handler(signal, info, context)).is_some()
    }
}
