//! The back end of [`Db`](crate::Db) inside a compiled extension.

use alloc::string::ToString;
use core::fmt;
use core::marker::PhantomData;
use core::pin::Pin;
use core::task::{Context, Poll};

pub(crate) use super::tier::{Draft, Value};
use super::tier::{host, host_of_version_2, host_of_version_3};
use crate::abi::{self, Range};
use crate::{Result, Table};

/// The host's store. The marker keeps it `!Send`, as the back end for tests is.
pub(crate) struct Store(PhantomData<*const ()>);

/// A read that the host has been told of.
pub(crate) struct Lookup {
    status: u32,
    value: Value,
    /// It has not been polled.
    is_new: bool,
    /// The guest has not suspended since it asked, so a handle cannot have been honoured yet.
    is_awaited_at_once: bool,
}

impl Future for Lookup {
    type Output = Option<Value>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<Self::Output> {
        let is_new = core::mem::take(&mut self.is_new);
        if self.status < abi::FIRST_HANDLE {
            // The answer was at hand, so the host has had no chance to end the slice.
            if is_new && slice_is_used_up() {
                return Poll::Pending;
            }
        } else if !(is_new && self.is_awaited_at_once) {
            // SAFETY: the handle is the host's own, and `value` is writable.
            self.status = unsafe { (host().redeem)(self.status, self.value.slot()) };
        }
        match self.status {
            abi::ABSENT => Poll::Ready(None),
            abi::PRESENT => Poll::Ready(Some(self.value.clone())),
            _ => Poll::Pending,
        }
    }
}

impl Store {
    pub(crate) fn new() -> Self {
        Self(PhantomData)
    }

    #[inline]
    pub(crate) fn get(&self, table: Table<'_>, key: &[u8]) -> Lookup {
        Lookup { is_awaited_at_once: true, ..self.ask(table, key) }
    }

    /// As `get`, for a lookup that will be awaited later.
    #[inline]
    pub(crate) fn ask(&self, table: Table<'_>, key: &[u8]) -> Lookup {
        let mut value = Value::EMPTY;
        // SAFETY: the ranges are live slices, and `value` is writable.
        let status = unsafe { (host().get)(name(table), Range::of(key), value.slot()) };
        Lookup { status, value, is_new: true, is_awaited_at_once: false }
    }

    /// The page that answers a query.
    pub(crate) async fn range(&self, table: Table<'_>, query: &[u8]) -> Value {
        let (mut page, mut has_waited) = (Value::EMPTY, false);
        // SAFETY: the ranges are live slices, and `page` is writable.
        while unsafe { (host_of_version_3().range)(name(table), Range::of(query), page.slot()) }
            != abi::PRESENT
        {
            suspend_if(true).await;
            has_waited = true;
        }
        suspend_if(!has_waited && slice_is_used_up()).await;
        page
    }

    /// The host ends a call that is wrong about a table's kind.
    #[inline(always)]
    pub(crate) fn check_kind(&self, _: Table<'_>) -> Result<()> {
        Ok(())
    }

    #[inline]
    pub(crate) fn put(&self, table: Table<'_>, key: &[u8], value: &[u8], ttl_ms: u64) {
        // SAFETY: the ranges are live slices.
        unsafe { (host().put)(name(table), Range::of(key), Range::of(value), ttl_ms) }
    }

    /// Writes and keeps the expiry, unless the key must be read first.
    #[inline]
    pub(crate) fn update(&self, table: Table<'_>, key: &[u8], value: &[u8]) -> bool {
        // SAFETY: the ranges are live slices.
        unsafe { (host_of_version_2().update)(name(table), Range::of(key), Range::of(value)) != 0 }
    }

    /// The time to live of a key that has been read.
    pub(crate) fn ttl_ms(&self, table: Table<'_>, key: &[u8]) -> u64 {
        // SAFETY: the ranges are live slices.
        unsafe { (host_of_version_2().ttl_ms)(name(table), Range::of(key)) }
    }

    #[inline]
    pub(crate) fn delete(&self, table: Table<'_>, key: &[u8]) {
        // SAFETY: the ranges are live slices.
        unsafe { (host().delete)(name(table), Range::of(key)) }
    }

    #[inline]
    pub(crate) fn checkpoint(&self) -> impl Future<Output = ()> {
        suspend_if(slice_is_used_up())
    }

    pub(crate) fn wait(&self, longest_us: u64) -> impl Future<Output = ()> {
        // SAFETY: the function has no precondition.
        unsafe { (host_of_version_3().wait)(longest_us) };
        core::future::ready(())
    }

    pub(crate) fn wake_at(&self, time_us: u64) {
        // SAFETY: the function has no precondition.
        unsafe { (host_of_version_3().wake_at)(time_us) }
    }

    #[inline]
    pub(crate) fn log(&self, line: fmt::Arguments<'_>) {
        // SAFETY: the first has no precondition, and the second is given a live slice.
        unsafe {
            if (host_of_version_3().is_traced)() != 0 {
                (host().log)(Range::of(line.to_string().as_bytes()));
            }
        }
    }

    pub(crate) fn now_us(&self) -> u64 {
        // SAFETY: the function has no precondition.
        unsafe { (host().now_us)() }
    }

    pub(crate) fn seed(&self) -> u64 {
        // SAFETY: the function has no precondition.
        unsafe { (host().seed)() }
    }
}

#[inline]
pub(super) fn name(table: Table<'_>) -> Range {
    let Range { start, len } = Range::of(table.name().as_bytes());
    Range { start, len: if table.is_ordered() { len | abi::ORDERED } else { len } }
}

#[inline]
fn suspend_if(mut must: bool) -> impl Future<Output = ()> {
    core::future::poll_fn(move |_| match core::mem::take(&mut must) {
        true => Poll::Pending,
        false => Poll::Ready(()),
    })
}

#[inline]
fn slice_is_used_up() -> bool {
    // SAFETY: the function has no precondition.
    unsafe { (host().checkpoint)() != 0 }
}
