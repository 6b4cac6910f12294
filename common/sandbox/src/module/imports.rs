//! The functions that a module imports. Each checks its pointers, and does what native code's does.

use splinter_api::abi::{self, Range};
use splinter_api::module_abi::{ABSENT, IMPORTS, ORDERED};
use splinter_api::query::Query;
use splinter_wire::{ErrorKind, Limit};
use wasmtime::{Caller, Engine, Linker};

use super::instance::{AttemptState, Exchange};
use crate::call::MESSAGE_BYTES_MAX;
use crate::fault::Fault;
use crate::guard::{self, Guard};
use crate::host::work;
use crate::state::Running;

/// Only so many of a call's copies can be named to `blame`.
const TAKEN_MAX: usize = 1 << 14;

const BAD_POINTER: Fault =
    Fault::Misbehaved(ErrorKind::Panic, "gave its host bytes outside its memory");

/// What an import has while it runs.
struct Guest<'a> {
    call: &'a mut Running<'static>,
    memory: &'a mut [u8],
    attempt: &'a mut AttemptState,
}

impl Guest<'_> {
    #[inline]
    fn slice(&mut self, start: u32, len: u32) -> Result<&mut [u8], Fault> {
        self.memory.get_mut(start as usize..start as usize + len as usize).ok_or(BAD_POINTER)
    }

    /// They stay as they are until the import returns.
    #[inline]
    fn bytes(&self, start: u32, len: u32) -> Result<Range, Fault> {
        let bytes = self.memory.get(start as usize..start as usize + len as usize);
        bytes.map(Range::of).ok_or(BAD_POINTER)
    }

    #[inline]
    fn table(&self, start: u32, len: u32) -> Result<Range, Fault> {
        let name = self.bytes(start, len & !ORDERED)?;
        if name.len > abi::TABLE_NAME_BYTES_MAX {
            return Err(Fault::BadTableName);
        }
        // SAFETY: it lies in the memory.
        let bytes = unsafe { name.bytes() };
        if !bytes.is_ascii() && str::from_utf8(bytes).is_err() {
            return Err(Fault::Misbehaved(
                ErrorKind::Invalid,
                "named a table with bytes that are not UTF-8",
            ));
        }
        Ok(Range {
            len: if len & ORDERED == 0 { name.len } else { name.len | abi::ORDERED },
            ..name
        })
    }

    /// Has a read put its bytes on offer, and gives its answer as a module takes it.
    #[inline]
    fn read(
        &mut self,
        read: impl FnOnce(&mut Running<'_>, *mut Range) -> Result<u32, Fault>,
    ) -> Result<i32, Fault> {
        self.attempt.offered = Range::of(&[]);
        match read(self.call, &mut self.attempt.offered)? {
            abi::ABSENT => Ok(ABSENT),
            abi::PRESENT => i32::try_from(self.attempt.offered.len).map_err(|_| Fault::LongRange),
            handle => Ok(-handle.cast_signed()),
        }
    }
}

/// Copies a result or a message to the call's heap, where it outlasts the instance.
pub(super) fn keep_payload(call: &mut Running<'_>, bytes: &[u8]) -> Result<(), Fault> {
    let start = call.state.heap.allocate(bytes.len(), 1, usize::MAX).ok_or(Limit::HeapBytes)?;
    // SAFETY: the block is new, and of this length.
    unsafe { start.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
    call.payload = Range { start, len: bytes.len() };
    Ok(())
}

macro_rules! imports {
    ($(fn $name:ident($guest:ident $(, $argument:ident: $type:ty)*) -> $output:ty $body:block)*) => {
        pub(super) fn linker(engine: &Engine) -> Linker<Exchange> {
            let mut linker = Linker::new(engine);
            $(
                let import = |mut caller: Caller<'_, Exchange> $(, $argument: $type)*| {
                    if guard::with(Guard::is_stopped) {
                        return Err(caller.data_mut().end(Fault::Overran));
                    }
                    let memory = caller.data().memory.expect("a module has no start function");
                    let (memory, exchange) = memory.data_and_store_mut(&mut caller);
                    // SAFETY: the call is set while its module runs, and every range has been checked.
                    let done = unsafe {
                        let guest = Guest { call: &mut *exchange.call, memory, attempt: &mut exchange.attempt };
                        (|$guest: &mut Guest<'_>| -> Result<$output, Fault> { $body })(&mut { guest })
                    };
                    done.map_err(|fault| exchange.end(fault))
                };
                linker.func_wrap(IMPORTS, stringify!($name), import).expect("each has its own name");
            )*
            linker
        }
    };
}

imports! {
    fn take(guest, to: u32, len: u32) -> u32 {
        let offered = std::mem::replace(&mut guest.attempt.offered, Range::of(&[]));
        guest.slice(to, len)?.copy_from_slice(offered.bytes().get(..len as usize).ok_or(Fault::BrokeAbi)?);
        let number = guest.attempt.taken.len();
        if number < TAKEN_MAX {
            guest.attempt.taken.push(offered);
        }
        Ok(number as u32)
    }

    fn get(guest, table: u32, table_len: u32, key: u32, key_len: u32) -> i32 {
        let (table, key) = (guest.table(table, table_len)?, guest.bytes(key, key_len)?);
        guest.read(|call, value| work::get(call, table, key, value))
    }

    fn redeem(guest, handle: i32) -> i32 {
        guest.read(|call, value| work::redeem(call, handle.wrapping_neg().cast_unsigned(), value))
    }

    fn range(guest, table: u32, table_len: u32, query: u32, query_len: u32) -> i32 {
        let (table, query) = (guest.table(table, table_len)?, guest.bytes(query, query_len)?);
        // A query for no rows is a count, and so must skip all keys.
        if Query::decode(query.bytes()).is_some_and(|it| it.limit == 0 && it.skip != u64::MAX) {
            return Err(Fault::BrokeAbi);
        }
        guest.read(|call, page| work::range(call, table, query, page))
    }

    fn put(guest, table: u32, table_len: u32, key: u32, key_len: u32, value: u32, value_len: u32, ttl_ms: u64) -> () {
        let (table, key) = (guest.table(table, table_len)?, guest.bytes(key, key_len)?);
        work::put(guest.call, table, key, guest.bytes(value, value_len)?, ttl_ms)
    }

    fn update(guest, table: u32, table_len: u32, key: u32, key_len: u32, value: u32, value_len: u32) -> u32 {
        let (table, key) = (guest.table(table, table_len)?, guest.bytes(key, key_len)?);
        work::update(guest.call, table, key, guest.bytes(value, value_len)?)
    }

    fn delete(guest, table: u32, table_len: u32, key: u32, key_len: u32) -> () {
        work::delete(guest.call, guest.table(table, table_len)?, guest.bytes(key, key_len)?)
    }

    fn ttl_ms(guest, table: u32, table_len: u32, key: u32, key_len: u32) -> u64 {
        work::ttl_ms(guest.call, guest.table(table, table_len)?, guest.bytes(key, key_len)?)
    }

    fn checkpoint(guest) -> u32 {
        work::checkpoint(guest.call)
    }

    fn now_us(guest) -> u64 {
        work::now_us(guest.call)
    }

    fn seed(guest) -> u64 {
        work::seed(guest.call)
    }

    fn wait(guest, longest_us: u64) -> () {
        work::wait(guest.call, longest_us)
    }

    fn wake_at(guest, time_us: u64) -> () {
        work::wake_at(guest.call, time_us)
    }

    fn is_traced(guest) -> u32 {
        work::is_traced(guest.call)
    }

    fn log(guest, line: u32, len: u32) -> () {
        work::log(guest.call, guest.bytes(line, len)?)
    }

    fn blame(guest, taken: u32, offset: u32, len: u32, said: u32, said_len: u32, why: u32, why_len: u32) -> () {
        let (said, why) = (guest.bytes(said, said_len)?, guest.bytes(why, why_len)?);
        let part = offset as usize..offset as usize + len as usize;
        let stored = guest.attempt.taken.get(taken as usize).and_then(|it| it.bytes().get(part));
        stored.map_or(Ok(()), |stored| work::blame(guest.call, Range::of(stored), said, why))
    }

    fn succeed(guest, result: u32, len: u32) -> () {
        let result = guest.bytes(result, len)?;
        guest.call.limits.check(Limit::ResultBytes, result.len)?;
        if std::mem::replace(&mut guest.attempt.has_succeeded, true) {
            return Err(Fault::BrokeAbi);
        }
        keep_payload(guest.call, result.bytes())
    }

    fn fail(guest, status: u32, code: u32, message: u32, len: u32) -> () {
        let message = guest.bytes(message, len)?.bytes();
        keep_payload(guest.call, &message[..message.len().min(MESSAGE_BYTES_MAX)])?;
        Err(Fault::Failed { status, code })
    }
}
