//! The host's side of the ABI: the functions that a guest calls.
//!
//! They run on the guest's stack. Each checks for headroom first, and none may hold anything that
//! needs dropping when it ends a call.

use splinter_api::abi::{self, Range};
use splinter_api::query::Query;
use splinter_txn::{Observed, Record, RecordRef, Update};
use splinter_wire::Limit;

use crate::blame::Blame;
use crate::fault::Fault;
#[cfg(target_os = "linux")]
use crate::guard;
use crate::state::{Running, table_name};

/// What keeping track of a draft costs.
const DRAFT_BYTES: usize = 64;

#[cfg(target_os = "linux")]
pub(crate) const HOST: abi::Host = abi::Host {
    get,
    redeem,
    put,
    delete,
    draft,
    put_draft,
    checkpoint,
    now_us,
    seed,
    allocate,
    release,
    succeed,
    fail,
    copy,
    fill,
    compare,
    ttl_ms,
    update,
    range,
    wait,
    wake_at,
    is_traced,
    log,
    blame,
};

/// Does a host function's work for the running call, and ends the call if that fails.
///
/// # Safety
///
/// A guest called the host function, which holds nothing that needs dropping.
#[cfg(target_os = "linux")]
#[inline(always)]
unsafe fn serve<T: Copy>(work: impl FnOnce(&mut Running<'_>) -> Result<T, Fault>) -> T {
    // SAFETY: the caller's promise. `work` has dropped all that it held by the time it returns.
    guard::with(|guard| unsafe {
        guard.check();
        match work(&mut *guard.running()) {
            Ok(value) => value,
            Err(fault) => guard.escape(fault),
        }
    })
}

#[inline]
fn answer(found: Option<&[u8]>, value: &mut Range) -> u32 {
    let Some(bytes) = found else { return abi::ABSENT };
    *value = Range::of(bytes);
    abi::PRESENT
}

#[inline]
fn answer_read(observed: &Observed, entry: usize, value: &mut Range) -> u32 {
    match observed {
        Observed::Wanted => abi::FIRST_HANDLE + entry as u32,
        _ => answer(observed.record().map(RecordRef::value), value),
    }
}

/// Defines host functions. The guest, which only the trusted compiler makes, vouches for the
/// ranges and pointers that it passes. For a module, its imports do.
macro_rules! host_functions {
    ($(fn $name:ident($call:pat_param $(, $argument:ident: $type:ty)*) -> $output:ty $body:block)*) => {
        /// The work of each, which fails where the function ends the call.
        #[expect(unsafe_op_in_unsafe_fn, reason = "the caller vouches for every range")]
        pub(crate) mod work {
            use super::*;
            $(
                #[inline(always)]
                pub(crate) unsafe fn $name($call: &mut Running<'_> $(, $argument: $type)*) -> Result<$output, Fault> $body
            )*
        }
        $(
            #[cfg(target_os = "linux")]
            unsafe extern "C" fn $name($($argument: $type),*) -> $output {
                // SAFETY: only a guest calls this, and its arguments are plain data.
                unsafe { serve(|call| work::$name(call $(, $argument)*)) }
            }
        )*
    };
}

host_functions! {
    fn get(call, table: Range, key: Range, value: *mut Range) -> u32 {
        let entry = call.entry(table, key.bytes())?;
        let accesses = &mut call.state.accesses;
        if let Some(own) = accesses.own_write(entry) {
            return Ok(answer(own, &mut *value));
        }
        if let Some(read) = &mut call.read_at_once
            && matches!(accesses.entries()[entry].observed(), Observed::Nothing)
            && let Some(observed) = read(accesses, entry)
        {
            let status = answer_read(&observed, entry, &mut *value);
            accesses.observe(entry, observed);
            call.unawaited += 1;
            return Ok(status);
        }
        accesses.want(entry);
        Ok(answer_read(accesses.entries()[entry].observed(), entry, &mut *value))
    }

    fn redeem(call, handle: u32, value: *mut Range) -> u32 {
        let entry = handle.wrapping_sub(abi::FIRST_HANDLE) as usize;
        let read = call.state.accesses.entries().get(entry).ok_or(Fault::BrokeAbi)?;
        Ok(answer_read(read.observed(), entry, &mut *value))
    }

    fn range(call, table: Range, query: Range, page: *mut Range) -> u32 {
        let (table, encoded) = (table_name(table)?, query.bytes());
        let query = Query::decode(encoded).ok_or(Fault::BrokeAbi)?;
        call.limits.check(Limit::KeyBytes, query.key_len())?;
        let found = crate::range::read(&mut call.state.accesses, table, (query, encoded));
        let status = found.map_or(abi::FIRST_HANDLE, |found| answer(Some(found), &mut *page));
        if let Some(last) = call.state.accesses.entries().len().checked_sub(1) {
            call.trace_use(last);
        }
        call.check_size().map(|()| status).map_err(|_| Fault::LongRange)
    }

    fn put(call, table: Range, key: Range, value: Range, ttl_ms: u64) -> () {
        let entry = call.entry_to_write(table, key.bytes(), value.len)?;
        let record = Record::new(key.bytes(), value.bytes(), call.expiry_ms(ttl_ms));
        call.write(entry, Update::Put(record))
    }

    fn update(call, table: Range, key: Range, value: Range) -> u32 {
        let entry = call.entry_to_write(table, key.bytes(), value.len)?;
        let Some(expiry_ms) = call.state.accesses.entries()[entry].expiry_ms() else {
            return Ok(0);
        };
        let record = Record::new(key.bytes(), value.bytes(), expiry_ms);
        call.write(entry, Update::Put(record)).map(|()| 1)
    }

    fn ttl_ms(call, table: Range, key: Range) -> u64 {
        let entry = call.entry(table, key.bytes())?;
        let expiry_ms = call.state.accesses.entries()[entry].expiry_ms();
        Ok(abi::remaining_ms(call.state.attempt.now_us, expiry_ms.ok_or(Fault::BrokeAbi)?))
    }

    fn delete(call, table: Range, key: Range) -> () {
        let entry = call.entry_to_write(table, key.bytes(), 0)?;
        call.write(entry, Update::Delete)
    }

    fn draft(call, table: Range, key: Range, len: usize, start: *mut *mut u8) -> u32 {
        let entry = call.entry_to_write(table, key.bytes(), len)?;
        call.state.draft_bytes += DRAFT_BYTES + key.len + len;
        call.check_size()?;
        let mut record = Record::zeroed(key.bytes(), len);
        *start = record.value_start();
        call.state.drafts.push(Some((entry, record)));
        Ok(call.state.drafts.len() as u32 - 1)
    }

    fn put_draft(call, draft: u32, ttl_ms: u64) -> () {
        let draft = call.state.drafts.get_mut(draft as usize).and_then(Option::take);
        let (entry, record) = draft.ok_or(Fault::BrokeAbi)?;
        let record = record.expiring(call.expiry_ms(ttl_ms));
        call.state.draft_bytes -= record.get().key().len() + record.get().value().len();
        call.write(entry, Update::Put(record))
    }

    fn checkpoint(call) -> u32 {
        call.yielded = match call.unawaited.checked_sub(1) {
            None => call.clock.checkpoint_ns() >= call.deadline_ns,
            Some(unawaited) => {
                call.unawaited = unawaited;
                call.state.count_wait();
                // A call's first wait mostly comes at its very start, and is not worth the clock.
                call.state.waits > 1 && call.clock.now_ns() >= call.deadline_ns
            }
        };
        Ok(call.yielded.into())
    }

    fn now_us(call) -> u64 {
        Ok(call.state.attempt.now_us)
    }

    fn seed(call) -> u64 {
        call.state.has_used_seed = true;
        Ok(call.state.attempt.seed)
    }

    fn wait(call, longest_us: u64) -> () {
        let (writes, extras) = (call.state.accesses.write_count(), call.state.extras());
        if writes > extras.earlier_writes {
            return Err(Fault::WaitedAfterWrite);
        }
        extras.longest_us = (extras.age_us < longest_us).then_some(longest_us);
        extras.longest_us.map_or(Ok(()), |_| Err(Fault::Waits))
    }

    fn wake_at(call, time_us: u64) -> () {
        let wake_at_us = &mut call.state.extras().wake_at_us;
        *wake_at_us = Some(wake_at_us.map_or(time_us, |earlier_us| earlier_us.min(time_us)));
        Ok(())
    }

    fn is_traced(call) -> u32 {
        Ok(call.state.tracer().is_some().into())
    }

    fn log(call, line: Range) -> () {
        if let Some(tracer) = call.state.tracer() {
            tracer.note_line(line.bytes(), call.clock);
        }
        Ok(())
    }

    fn blame(call, stored: Range, said: Range, why: Range) -> () {
        call.state.extras().blame = Some(Blame::new(stored, said.bytes(), why.bytes()));
        Ok(())
    }

    fn allocate(call, size: usize, align: usize) -> *mut u8 {
        let limit = call.limits[Limit::HeapBytes] as usize;
        call.state.heap.allocate(size, align, limit).ok_or(Limit::HeapBytes.into())
    }

    fn release(call, block: *mut u8, size: usize, align: usize) -> () {
        call.state.heap.release(block, size, align);
        Ok(())
    }

    fn succeed(call, result: Range) -> () {
        call.payload = result;
        Ok(call.limits.check(Limit::ResultBytes, result.len)?)
    }

    fn copy(_, to: *mut u8, from: *const u8, len: usize) -> *mut u8 {
        Ok(libc::memmove(to.cast(), from.cast(), len).cast())
    }

    fn fill(_, to: *mut u8, byte: i32, len: usize) -> *mut u8 {
        Ok(libc::memset(to.cast(), byte, len).cast())
    }

    fn compare(_, left: *const u8, right: *const u8, len: usize) -> i32 {
        Ok(libc::memcmp(left.cast(), right.cast(), len))
    }
}

#[cfg(target_os = "linux")]
unsafe extern "C" fn fail(status: u32, code: u32, payload: Range) -> ! {
    // SAFETY: only a guest calls this, and its arguments are plain data.
    unsafe {
        serve::<()>(|call| {
            call.payload = payload;
            Err(Fault::Failed { status, code })
        });
    }
    unreachable!("a failure ends the call")
}
