//! Everything that is particular to x86-64.

use std::arch::{asm, naked_asm};
use std::ffi::c_int;

use splinter_api::abi::{Entry, Range};

use super::Switch;

/// The target of the libraries that this process can load.
pub const TARGET: &str = "x86_64-unknown-linux-gnu";

/// The signal of `ud2`, the instruction with which a guest aborts.
pub(crate) const TRAP: c_int = libc::SIGILL;

/// The unit in which memory is protected.
pub(crate) const PAGE_BYTES_MAX: usize = 4 << 10;

/// Calls `entry` with the first three arguments, on the guest's stack.
///
/// Returns what `entry` returns, or 0 after an [`escape`].
#[unsafe(naked)]
pub(crate) unsafe extern "C" fn enter(
    function: u32,
    task: usize,
    arguments: Range,
    entry: Entry,
    switch: *mut Switch,
) -> usize {
    naked_asm!(
        "push rbp; push rbx; push r12; push r13; push r14; push r15",
        "mov [r9], rsp",
        "mov rbx, rsp",
        "mov rsp, [r9 + 8]",
        "call r8",
        "mov rsp, rbx",
        "pop r15; pop r14; pop r13; pop r12; pop rbx; pop rbp",
        "ret",
    )
}

/// Returns from the [`enter`] that saved `host_stack`, skipping every frame above it.
#[unsafe(naked)]
pub(crate) unsafe extern "C" fn escape(host_stack: usize) -> ! {
    naked_asm!(
        "mov rsp, rdi",
        "xor eax, eax",
        "pop r15; pop r14; pop r13; pop r12; pop rbx; pop rbp",
        "ret",
    )
}

#[inline(always)]
pub(crate) fn stack_pointer() -> usize {
    let pointer;
    // SAFETY: this only reads a register.
    unsafe { asm!("mov {}, rsp", out(reg) pointer, options(nomem, nostack, preserves_flags)) };
    pointer
}

/// Where a signal interrupted its thread.
pub(crate) fn program_counter(context: &libc::ucontext_t) -> usize {
    context.uc_mcontext.gregs[libc::REG_RIP as usize] as usize
}

/// Makes an interrupted thread [`escape`] once its signal handler has returned.
pub(crate) fn escape_after_signal(context: &mut libc::ucontext_t, host_stack: usize) {
    let registers = &mut context.uc_mcontext.gregs;
    registers[libc::REG_RIP as usize] = escape as *const () as i64;
    registers[libc::REG_RDI as usize] = host_stack as i64;
    // Another signal may come before the first instruction, and the guest's stack may be full.
    registers[libc::REG_RSP as usize] = host_stack as i64;
}
