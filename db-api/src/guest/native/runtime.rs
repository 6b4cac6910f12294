//! What `core` and `alloc` expect of a platform: a heap, a panic handler and C's memory functions.

use core::alloc::{GlobalAlloc, Layout};
use core::fmt::{self, Write};
use core::panic::PanicInfo;

use super::{end, host};
use crate::abi;

struct CallHeap;

#[global_allocator]
static HEAP: CallHeap = CallHeap;

// SAFETY: the host returns a block of the size and alignment asked for, or ends the call.
unsafe impl GlobalAlloc for CallHeap {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: any layout may be asked for.
        unsafe { (host().allocate)(layout.size(), layout.align()) }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller promises that `alloc` gave out this block with this layout.
        unsafe { (host().release)(block, layout.size(), layout.align()) }
    }
}

/// Text on the stack that drops what does not fit, so that a panic needs no heap.
struct PanicMessage {
    bytes: [u8; 1024],
    len: usize,
}

impl Write for PanicMessage {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let room = &mut self.bytes[self.len..];
        let len = text.floor_char_boundary(room.len());
        room[..len].copy_from_slice(&text.as_bytes()[..len]);
        self.len += len;
        if len == text.len() { Ok(()) } else { Err(fmt::Error) }
    }
}

#[panic_handler]
fn panic(info: &PanicInfo<'_>) -> ! {
    let mut message = PanicMessage { bytes: [0; 1024], len: 0 };
    // The place goes first, so that a long message cannot crowd it out.
    if let Some(place) = info.location() {
        let _ = write!(message, "at {}:{}: ", place.file(), place.line());
    }
    let _ = write!(message, "{}", info.message());
    end(abi::PANICKED, 0, &message.bytes[..message.len])
}

// The host's versions of these are tuned for its processor. They keep no state, so a call can be
// abandoned inside them.

#[unsafe(no_mangle)]
unsafe extern "C" fn memcpy(to: *mut u8, from: *const u8, len: usize) -> *mut u8 {
    // SAFETY: the same contract as the caller's.
    unsafe { (host().copy)(to, from, len) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn memmove(to: *mut u8, from: *const u8, len: usize) -> *mut u8 {
    // SAFETY: the same contract as the caller's.
    unsafe { (host().copy)(to, from, len) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn memset(to: *mut u8, byte: i32, len: usize) -> *mut u8 {
    // SAFETY: the same contract as the caller's.
    unsafe { (host().fill)(to, byte, len) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn memcmp(left: *const u8, right: *const u8, len: usize) -> i32 {
    // SAFETY: the same contract as the caller's.
    unsafe { (host().compare)(left, right, len) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn bcmp(left: *const u8, right: *const u8, len: usize) -> i32 {
    // SAFETY: the same contract as the caller's.
    unsafe { (host().compare)(left, right, len) }
}
