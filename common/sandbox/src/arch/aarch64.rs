//! Everything that is particular to aarch64.

use std::arch::{asm, naked_asm};
use std::ffi::c_int;

use splinter_api::abi::{Entry, Range};

use super::Switch;

/// The target of the libraries that this process can load.
pub const TARGET: &str = "aarch64-unknown-linux-gnu";

/// The signal of `brk`, the instruction with which a guest aborts.
pub(crate) const TRAP: c_int = libc::SIGTRAP;

/// The largest unit in which memory is protected. A kernel has pages of 4, 16 or 64 KiB.
pub(crate) const PAGE_BYTES_MAX: usize = 64 << 10;

/// The bits of the processor's state which say that it has just made an indirect branch.
const BRANCH_TYPE: u64 = 0b11 << 10;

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
        // All that a callee must preserve, which here includes eight floating-point registers.
        "stp x29, x30, [sp, #-160]!",
        "stp x19, x20, [sp, #16]",
        "stp x21, x22, [sp, #32]",
        "stp x23, x24, [sp, #48]",
        "stp x25, x26, [sp, #64]",
        "stp x27, x28, [sp, #80]",
        "stp d8, d9, [sp, #96]",
        "stp d10, d11, [sp, #112]",
        "stp d12, d13, [sp, #128]",
        "stp d14, d15, [sp, #144]",
        "mov x29, sp",
        "str x29, [x5]",
        "ldr x9, [x5, #8]",
        "mov sp, x9",
        "blr x4",
        // A guest that returns has preserved the rest itself.
        "mov sp, x29",
        "ldp x29, x30, [sp], #160",
        "ret",
    )
}

/// Returns from the [`enter`] that saved `host_stack`, skipping every frame above it.
#[unsafe(naked)]
pub(crate) unsafe extern "C" fn escape(host_stack: usize) -> ! {
    naked_asm!(
        "mov sp, x0",
        "mov x0, #0",
        "ldp x19, x20, [sp, #16]",
        "ldp x21, x22, [sp, #32]",
        "ldp x23, x24, [sp, #48]",
        "ldp x25, x26, [sp, #64]",
        "ldp x27, x28, [sp, #80]",
        "ldp d8, d9, [sp, #96]",
        "ldp d10, d11, [sp, #112]",
        "ldp d12, d13, [sp, #128]",
        "ldp d14, d15, [sp, #144]",
        "ldp x29, x30, [sp], #160",
        "ret",
    )
}

#[inline(always)]
pub(crate) fn stack_pointer() -> usize {
    let pointer;
    // SAFETY: this only reads a register.
    unsafe { asm!("mov {}, sp", out(reg) pointer, options(nomem, nostack, preserves_flags)) };
    pointer
}

/// Where a signal interrupted its thread.
pub(crate) fn program_counter(context: &libc::ucontext_t) -> usize {
    context.uc_mcontext.pc as usize
}

/// Makes an interrupted thread [`escape`] once its signal handler has returned.
pub(crate) fn escape_after_signal(context: &mut libc::ucontext_t, host_stack: usize) {
    let registers = &mut context.uc_mcontext;
    registers.pc = escape as *const () as u64;
    registers.regs[0] = host_stack as u64;
    // Another signal may come before the first instruction, and the guest's stack may be full.
    registers.sp = host_stack as u64;
    // In a program with branch protection, `escape` would be refused as that branch's target.
    registers.pstate &= !BRANCH_TYPE;
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A guest that overwrites what a callee must preserve, and escapes. Its task is the switch.
    #[unsafe(naked)]
    unsafe extern "C" fn spoil(_: u32, _: usize, _: Range) -> usize {
        naked_asm!(
            ".irp n, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30",
            "mov x\\n, #0",
            ".endr",
            ".irp n, 8, 9, 10, 11, 12, 13, 14, 15",
            "fmov d\\n, xzr",
            ".endr",
            "ldr x0, [x1]",
            "b {escape}",
            escape = sym escape,
        )
    }

    #[test]
    fn an_escape_restores_the_registers_that_a_callee_must_preserve() {
        let mut stack = [0_u128; 16];
        let mut switch = Switch { host_stack: 0, guest_stack: stack.as_mut_ptr_range().end.addr() };
        let numbers: [u64; 17] = std::array::from_fn(|index| index as u64 + 1);
        let mut kept = numbers;
        // SAFETY: it is a call of `enter` by the C convention, with a stack that `spoil` never uses.
        unsafe {
            asm!(
                "bl {enter}",
                enter = sym enter,
                in("x1") &raw mut switch, in("x4") spoil as Entry, in("x5") &raw mut switch,
                inout("x20") kept[0], inout("x21") kept[1], inout("x22") kept[2],
                inout("x23") kept[3], inout("x24") kept[4], inout("x25") kept[5],
                inout("x26") kept[6], inout("x27") kept[7], inout("x28") kept[8],
                inout("d8") kept[9], inout("d9") kept[10], inout("d10") kept[11],
                inout("d11") kept[12], inout("d12") kept[13], inout("d13") kept[14],
                inout("d14") kept[15], inout("d15") kept[16],
                clobber_abi("C"),
            );
        }
        assert_eq!(kept, numbers);
    }
}
