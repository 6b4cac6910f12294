//! The C ABI between a compiled extension (the guest) and the process that runs it (the host).
//!
//! Only integers and byte ranges cross it. The guest imports no symbol and has no writable data,
//! so it finds its host through its stack: a call runs inside a region aligned to
//! [`REGION_BYTES`], and the [`Host`] table lies [`HOST_OFFSET`] bytes into that region.
//!
//! The host owns all that a call holds. A host function that meets a limit does not return: it
//! ends the call, and no guest code runs again.

/// The newest version of this ABI. A host runs every version up to its own, and an artifact records
/// the oldest that has all that its library uses.
pub const VERSION: u32 = 3;

/// Versions, each with a section that a library has only if it calls a host function of that version.
pub const VERSION_SECTIONS: [(u32, &str); 2] = [(3, ".splinter_abi_3"), (2, ".splinter_abi_2")];

/// The version that came with ordered tables.
pub const ORDERED_VERSION: u32 = 3;

/// Since version 3. Set in the length of a table's name if the table must be ordered.
pub const ORDERED: usize = 1 << (usize::BITS - 1);

/// The one symbol that a guest exports, an [`Entry`].
pub const ENTRY_SYMBOL: &str = "splinter_resume";

/// The size and alignment of the region that holds a call's stack.
pub const REGION_BYTES: usize = 16 << 20;

/// Where in the region the [`Host`] table lies. The stack grows down from below it.
pub const HOST_OFFSET: usize = REGION_BYTES - 4096;

/// The alignment of every stored value.
pub const VALUE_ALIGN: usize = 8;

/// The longest name of a table, in bytes.
pub const TABLE_NAME_BYTES_MAX: usize = 255;

/// Runs function number `function` until it must wait.
///
/// `task` is 0 at first and afterwards what the last run returned. The last run calls
/// [`Host::succeed`] and returns 0, or calls [`Host::fail`]. The arguments stay in place for the
/// whole call.
pub type Entry = unsafe extern "C" fn(function: u32, task: usize, arguments: Range) -> usize;

/// A range of bytes.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Range {
    /// The first byte; never null.
    pub start: *const u8,
    /// The number of bytes.
    pub len: usize,
}

impl Range {
    /// The range that `bytes` covers.
    #[inline]
    pub const fn of(bytes: &[u8]) -> Self {
        Self { start: bytes.as_ptr(), len: bytes.len() }
    }

    /// The bytes in the range.
    ///
    /// # Safety
    ///
    /// The range must be readable, and stay unchanged, for `'a`.
    #[inline]
    pub const unsafe fn bytes<'a>(self) -> &'a [u8] {
        // SAFETY: the caller's promise.
        unsafe { core::slice::from_raw_parts(self.start, self.len) }
    }
}

/// [`Host::get`]: the key has no value.
pub const ABSENT: u32 = 0;
/// [`Host::get`]: the value is in `value`, and stays there until the call ends.
pub const PRESENT: u32 = 1;
/// [`Host::get`]: this, or anything above it, is a handle for [`Host::redeem`].
pub const FIRST_HANDLE: u32 = 2;

/// What a call is told that takes a table with unordered records for an ordered one.
pub fn unordered_message(table: &str) -> alloc::string::String {
    alloc::format!(
        "the table {table:?} has records and is not ordered; `splinter table order` makes it so"
    )
}

/// What a call is told that waits after it has written.
pub const WAIT_AFTER_WRITE: &str = "`wait` came after a write, which it would have dropped";

/// A time in whole microseconds, rounded up.
pub fn time_us(time: core::time::Duration) -> u64 {
    u64::try_from(time.as_nanos().div_ceil(1000)).unwrap_or(u64::MAX)
}

/// A time to live that never ends.
pub const FOREVER: u64 = u64::MAX;

/// A time to live in whole milliseconds, rounded up.
pub fn ttl_ms(ttl: core::time::Duration) -> u64 {
    u64::try_from(ttl.as_nanos().div_ceil(1_000_000)).unwrap_or(FOREVER)
}

/// The first millisecond since the Unix epoch in which a record written at `now_us` is absent.
pub fn expiry_ms(now_us: u64, ttl_ms: u64) -> u64 {
    // Rounding up keeps a record for all of its time, and no time at all means absent at once.
    if ttl_ms == 0 { 0 } else { now_us.div_ceil(1000).saturating_add(ttl_ms) }
}

/// An expiry at or after this time means that the record does not expire.
const NEVER_MS: u64 = (1 << 48) - 1;

/// The time to live at `now_us` of a record with this expiry: the inverse of [`expiry_ms`].
pub fn remaining_ms(now_us: u64, expiry_ms: u64) -> u64 {
    if expiry_ms >= NEVER_MS { FOREVER } else { expiry_ms.saturating_sub(now_us.div_ceil(1000)) }
}

/// [`Host::fail`]: the payload is the message of the function's own error.
pub const FAILED: u32 = 1;
/// [`Host::fail`]: as [`FAILED`], and `code` is the application's code.
pub const FAILED_WITH_CODE: u32 = 2;
/// [`Host::fail`]: the payload says why the arguments do not fit the parameters.
pub const BAD_ARGUMENTS: u32 = 3;
/// [`Host::fail`]: the payload is a panic's message and place.
pub const PANICKED: u32 = 4;

/// What a guest can ask of its host. Later versions of the ABI only add to the end.
#[repr(C)]
pub struct Host {
    /// Looks a key up: [`ABSENT`], [`PRESENT`], or a handle, with which the guest should suspend.
    pub get: unsafe extern "C" fn(table: Range, key: Range, value: *mut Range) -> u32,
    /// Answers as `get` does, for a handle that `get` gave out.
    pub redeem: unsafe extern "C" fn(handle: u32, value: *mut Range) -> u32,
    /// Buffers a write.
    pub put: unsafe extern "C" fn(table: Range, key: Range, value: Range, ttl_ms: u64),
    /// Buffers a delete.
    pub delete: unsafe extern "C" fn(table: Range, key: Range),
    /// Makes a record with a zeroed value for the guest to fill, and returns its number.
    pub draft: unsafe extern "C" fn(table: Range, key: Range, len: usize, at: *mut *mut u8) -> u32,
    /// Buffers a write of a draft, which the guest then no longer touches.
    pub put_draft: unsafe extern "C" fn(draft: u32, ttl_ms: u64),
    /// Returns 1 if the slice is used up and the guest should suspend, else 0.
    pub checkpoint: unsafe extern "C" fn() -> u32,
    /// The attempt's time, in microseconds since the Unix epoch.
    pub now_us: unsafe extern "C" fn() -> u64,
    /// The attempt's seed.
    pub seed: unsafe extern "C" fn() -> u64,
    /// Allocates from the call's heap.
    pub allocate: unsafe extern "C" fn(size: usize, align: usize) -> *mut u8,
    /// Returns a block to the call's heap.
    pub release: unsafe extern "C" fn(block: *mut u8, size: usize, align: usize),
    /// Hands over the encoded result, which must stay in the call's heap.
    pub succeed: unsafe extern "C" fn(result: Range),
    /// Ends the call without a result.
    pub fail: unsafe extern "C" fn(status: u32, code: u32, payload: Range) -> !,
    /// C's `memmove`, which also serves as `memcpy`.
    pub copy: unsafe extern "C" fn(to: *mut u8, from: *const u8, len: usize) -> *mut u8,
    /// C's `memset`.
    pub fill: unsafe extern "C" fn(to: *mut u8, byte: i32, len: usize) -> *mut u8,
    /// C's `memcmp`.
    pub compare: unsafe extern "C" fn(left: *const u8, right: *const u8, len: usize) -> i32,
    /// Since version 2. The time to live of a key that the call has read or written, or [`FOREVER`].
    pub ttl_ms: unsafe extern "C" fn(table: Range, key: Range) -> u64,
    /// Since version 2. Buffers a write that keeps the key's expiry, and returns 1. If the call has
    /// neither read nor written the key, it writes nothing and returns 0.
    pub update: unsafe extern "C" fn(table: Range, key: Range, value: Range) -> u32,
    /// Since version 3. Answers a [query](crate::query) with [`PRESENT`] and a page that shows the
    /// call's own writes. With any other answer the guest should suspend, and then ask again.
    pub range: unsafe extern "C" fn(table: Range, query: Range, page: *mut Range) -> u32,
    /// Since version 3. Returns if the call is this old. Otherwise it ends the attempt.
    pub wait: unsafe extern "C" fn(longest_us: u64),
    /// Since version 3. Has the next `wait` end at this time since the Unix epoch, at the latest.
    pub wake_at: unsafe extern "C" fn(time_us: u64),
    /// Since version 3. Returns 1 if the call is traced, else 0.
    pub is_traced: unsafe extern "C" fn() -> u32,
    /// Since version 3. Adds a line to the trace.
    pub log: unsafe extern "C" fn(line: Range),
    /// Since version 3. Says that a key or a value which the host gave out cannot be decoded. If the
    /// call fails with a message that has `said`, a caller who may read is told the record and `why`.
    pub blame: unsafe extern "C" fn(stored: Range, said: Range, why: Range),
}
