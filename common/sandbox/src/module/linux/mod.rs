//! Modules on Linux: the stack that they run on, and what signal handlers do for one that is running.

mod apart;
mod cache;
mod pages;

use std::cell::{Cell, OnceCell};
use std::ffi::{c_int, c_void};
use std::ptr;
use std::sync::OnceLock;

use splinter_api::abi::{self, Range};
use wasmtime::{Config, Engine};

pub(super) use self::apart::machine_code;
pub use self::apart::{compile_apart, compile_if_asked};
pub(super) use self::pages::Pages;
use super::{engine, run};
use crate::arch::{self, Switch};
use crate::fault::Fault;
use crate::guard;
use crate::signals::{self, Handler};
use crate::stack::Region;

/// The engine's own.
static TRAP_HANDLER: OnceLock<Handler> = OnceLock::new();

thread_local! {
    /// The memory of the instance that the thread is using. A signal handler may touch it.
    static PAGES: Cell<*const Pages> = const { Cell::new(ptr::null()) };
    /// The engine has one limit on the stack, which a thread's stack for native code may be too small for.
    static STACK: OnceCell<Region> = const { OnceCell::new() };
}

pub(super) fn create_engine(config: &mut Config) -> wasmtime::Result<Engine> {
    let (engine, handler) = signals::yield_to(|| Engine::new(config.native_unwind_info(false)));
    if let Some(handler) = handler {
        TRAP_HANDLER.get_or_init(|| handler);
    }
    engine
}

/// The [`abi::Entry`] of every module.
///
/// # Safety
///
/// Only the thread's guard calls it, for a library that has a module.
pub(crate) unsafe extern "C" fn resume(function: u32, task: usize, arguments: Range) -> usize {
    unsafe extern "C" fn on_stack(function: u32, task: usize, arguments: Range) -> usize {
        // SAFETY: the guard has the running call, and nothing is held when it is left.
        guard::with(|guard| unsafe {
            run(&mut *guard.running(), (function, task, arguments))
                .unwrap_or_else(|it| guard.escape(it))
        })
    }
    let start = STACK.with(|stack| match stack.get() {
        Some(region) => Ok(region.start),
        None => Region::new(2 * engine::STACK_BYTES)
            .map(|it| stack.get_or_init(|| it).start)
            .map_err(Fault::from),
    });
    // SAFETY: the stack is the thread's own and is not in use, and nothing here needs dropping.
    unsafe {
        let start = start.unwrap_or_else(|fault| guard::with(|guard| guard.escape(fault)));
        let mut switch = Switch { host_stack: 0, guest_stack: start + abi::HOST_OFFSET };
        arch::enter(function, task, arguments, on_stack, &mut switch)
    }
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
    if !PAGES.get().is_null() {
        engine::interrupt();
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
        let handler = TRAP_HANDLER.get().filter(|_| is_trap);
        handler.map(|handler| handler(signal, info, context)).is_some()
    }
}
