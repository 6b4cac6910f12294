//! What is particular to WebAssembly: importing the host's functions, and copying what they give.

mod heap;

use alloc::boxed::Box;
use alloc::rc::Rc;
use alloc::string::ToString;
use alloc::vec::Vec;
use alloc::{format, vec};
use core::fmt;
use core::panic::Location;

use super::store::{Store, name};
use crate::abi::{self, Range};
use crate::{Error, Table, module_abi};

mod imports {
    type Bytes = *const u8;

    #[link(wasm_import_module = "splinter")]
    unsafe extern "C" {
        pub(super) fn take(to: *mut u8, len: usize) -> u32;
        pub(super) fn get(table: Bytes, _: usize, key: Bytes, _: usize) -> i32;
        pub(super) fn redeem(handle: i32) -> i32;
        pub(super) fn range(table: Bytes, _: usize, query: Bytes, _: usize) -> i32;
        pub(super) fn put(
            table: Bytes,
            _: usize,
            key: Bytes,
            _: usize,
            value: Bytes,
            _: usize,
            ttl_ms: u64,
        );
        pub(super) fn update(
            table: Bytes,
            _: usize,
            key: Bytes,
            _: usize,
            value: Bytes,
            _: usize,
        ) -> u32;
        pub(super) fn delete(table: Bytes, _: usize, key: Bytes, _: usize);
        pub(super) fn ttl_ms(table: Bytes, _: usize, key: Bytes, _: usize) -> u64;
        pub(super) fn checkpoint() -> u32;
        pub(super) fn now_us() -> u64;
        pub(super) fn seed() -> u64;
        pub(super) fn wait(longest_us: u64);
        pub(super) fn wake_at(time_us: u64);
        pub(super) fn is_traced() -> u32;
        pub(super) fn log(line: Bytes, _: usize);
        pub(super) fn blame(
            taken: u32,
            offset: usize,
            len: usize,
            said: Bytes,
            _: usize,
            why: Bytes,
            _: usize,
        );
        pub(super) fn succeed(result: Bytes, _: usize);
        pub(super) fn fail(status: u32, code: u32, payload: Bytes, _: usize) -> !;
    }
}

/// The imports in the form of [`abi::Host`], so that one store serves both tiers.
pub(super) struct Host {
    pub(super) get: unsafe fn(Range, Range, &mut Value) -> u32,
    pub(super) redeem: unsafe fn(u32, &mut Value) -> u32,
    pub(super) range: unsafe fn(Range, Range, &mut Value) -> u32,
    pub(super) put: unsafe fn(Range, Range, Range, u64),
    pub(super) update: unsafe fn(Range, Range, Range) -> u32,
    pub(super) delete: unsafe fn(Range, Range),
    pub(super) ttl_ms: unsafe fn(Range, Range) -> u64,
    pub(super) log: unsafe fn(Range),
    pub(super) succeed: unsafe fn(Range),
    pub(super) checkpoint: unsafe extern "C" fn() -> u32,
    pub(super) now_us: unsafe extern "C" fn() -> u64,
    pub(super) seed: unsafe extern "C" fn() -> u64,
    pub(super) wait: unsafe extern "C" fn(u64),
    pub(super) wake_at: unsafe extern "C" fn(u64),
    pub(super) is_traced: unsafe extern "C" fn() -> u32,
}

#[inline(always)]
pub(super) fn host() -> &'static Host {
    use imports::*;
    // SAFETY: the host checks every range, and these functions write to none.
    &const {
        unsafe {
            Host {
                get: |table, key, value| {
                    value.fill(get(table.start, table.len, key.start, key.len))
                },
                redeem: |handle, value| value.fill(redeem(handle.cast_signed().wrapping_neg())),
                range: |table, query, page| {
                    page.fill(range(table.start, table.len, query.start, query.len))
                },
                put: |table, key, value, ttl_ms| {
                    put(table.start, table.len, key.start, key.len, value.start, value.len, ttl_ms)
                },
                update: |table, key, value| {
                    update(table.start, table.len, key.start, key.len, value.start, value.len)
                },
                delete: |table, key| delete(table.start, table.len, key.start, key.len),
                ttl_ms: |table, key| ttl_ms(table.start, table.len, key.start, key.len),
                log: |line| log(line.start, line.len),
                succeed: |result| succeed(result.start, result.len),
                checkpoint,
                now_us,
                seed,
                wait,
                wake_at,
                is_traced,
            }
        }
    }
}

pub(super) use {host as host_of_version_2, host as host_of_version_3};

/// Ends the call with a failure.
pub(super) fn end(status: u32, code: u32, payload: &[u8]) -> ! {
    // SAFETY: the host only reads the slice.
    unsafe { imports::fail(status, code, payload.as_ptr(), payload.len()) }
}

/// Ends the call as a panic does in native code.
pub fn panicked(place: Option<&Location<'_>>, message: &str) -> ! {
    let place = place.map(|it| format!("at {}:{}: ", it.file(), it.line()));
    let text = place.unwrap_or_default() + &message[..message.floor_char_boundary(1024)];
    end(abi::PANICKED, 0, &text.as_bytes()[..text.floor_char_boundary(1024)])
}

/// Copies the arguments of a call that has just begun. They stay in place until it ends.
#[inline]
pub fn take_arguments(len: usize) -> Range {
    let start = Box::leak(Box::<[u64]>::new_uninit_slice(len.div_ceil(8))).as_mut_ptr().cast();
    // SAFETY: the block has room for them.
    unsafe { imports::take(start, len) };
    Range { start, len }
}

/// A copy of a value or of a page, or a part of one.
#[derive(Clone)]
pub(crate) struct Value {
    range: Range,
    /// What holds the bytes, and the number that the host gave the copy.
    whole: Option<(Rc<[core::mem::MaybeUninit<u64>]>, u32)>,
}

impl Value {
    pub(super) const EMPTY: Self = Self { range: Range::of(&[]), whole: None };

    /// Where the host puts another.
    #[inline(always)]
    pub(super) fn slot(&mut self) -> &mut Self {
        self
    }

    /// Takes what the host has just answered with, and gives the answer as the C ABI has it.
    #[inline]
    fn fill(&mut self, answer: i32) -> u32 {
        let len = match answer {
            0.. => answer as usize,
            module_abi::ABSENT => return abi::ABSENT,
            handle => return handle.unsigned_abs(),
        };
        let mut words = Rc::new_uninit_slice(len.div_ceil(8));
        let start = Rc::get_mut(&mut words).expect("it is new").as_mut_ptr().cast();
        // SAFETY: the block has room for it.
        let number = unsafe { imports::take(start, len) };
        *self = Self { range: Range { start, len }, whole: Some((words, number)) };
        abi::PRESENT
    }

    #[inline]
    pub(crate) fn bytes(&self) -> &[u8] {
        // SAFETY: the host has filled them, and `whole` keeps them.
        unsafe { self.range.bytes() }
    }

    /// Some of its own bytes, as a value.
    #[inline]
    pub(crate) fn part(&self, part: &[u8]) -> Self {
        Self { range: Range::of(part), whole: self.whole.clone() }
    }

    /// Tells the host what is behind an error about this value.
    pub(crate) fn blame(&self, error: Error, why: &dyn fmt::Display) -> Error {
        if let Some((words, number)) = &self.whole {
            let offset = self.range.start.addr().wrapping_sub(words.as_ptr().addr());
            let (said, why, len) = (error.message(), why.to_string(), self.range.len);
            // SAFETY: the host only reads the two texts.
            unsafe {
                imports::blame(
                    *number,
                    offset,
                    len,
                    said.as_ptr(),
                    said.len(),
                    why.as_ptr(),
                    why.len(),
                )
            };
        }
        error
    }
}

/// A value that the host has yet to be told of, with where it goes.
pub(crate) struct Draft {
    /// The table's name and the key.
    address: Vec<u8>,
    /// The length of the name as the host takes it.
    table_len: usize,
    words: Vec<u64>,
    len: usize,
}

impl Draft {
    #[inline]
    pub(crate) fn bytes(&self) -> &[u8] {
        &bytemuck::cast_slice(&self.words)[..self.len]
    }

    #[inline]
    pub(crate) fn bytes_mut(&mut self) -> &mut [u8] {
        &mut bytemuck::cast_slice_mut(&mut self.words)[..self.len]
    }
}

impl Store {
    pub(crate) fn draft(&self, table: Table<'_>, key: &[u8], len: usize) -> Draft {
        let address = [table.name().as_bytes(), key].concat();
        Draft { address, table_len: name(table).len, words: vec![0; len.div_ceil(8)], len }
    }

    pub(crate) fn put_draft(&self, draft: Draft, ttl_ms: u64) {
        let (table, key) = draft.address.split_at(draft.table_len & !abi::ORDERED);
        let table = Range { start: table.as_ptr(), len: draft.table_len };
        // SAFETY: the ranges are live slices.
        unsafe { (host().put)(table, Range::of(key), Range::of(draft.bytes()), ttl_ms) };
    }
}
