//! The guest's side of the ABI: what the generated shim calls, and what `core` and `alloc` need.
//!
//! A shim is one exported function:
//!
//! ```ignore
//! #[unsafe(no_mangle)]
//! pub unsafe extern "C" fn splinter_resume(function: u32, task: usize, bytes: Range) -> usize {
//!     match function {
//!         0 => unsafe {
//!             guest::resume(task, bytes, async |db, mut arguments| {
//!                 let name = guest::argument(&mut arguments, "name");
//!                 guest::no_more(arguments);
//!                 guest::finish(extension::greet(db, name).await)
//!             })
//!         },
//!         _ => guest::unknown_function(),
//!     }
//! }
//! ```

pub(crate) mod store;
#[cfg_attr(target_family = "wasm", path = "module/mod.rs")]
#[cfg_attr(not(target_family = "wasm"), path = "native/mod.rs")]
mod tier;

use alloc::boxed::Box;
use alloc::string::ToString;
use core::pin::Pin;
use core::task::{Context, Waker};

use serde::{Deserialize, Serialize};

use self::tier::{end, host};
#[cfg(target_family = "wasm")]
pub use self::tier::{panicked, take_arguments};
use crate::abi::{self, Range};
use crate::codec::{self, Arguments};
use crate::{Db, Error};

/// Starts or continues the future that `start` makes; see [`abi::Entry`].
///
/// # Safety
///
/// `task` is 0 or what this same instantiation returned last in this call, and `arguments` stays
/// in place until the call ends.
#[inline]
pub unsafe fn resume<F: Future<Output = ()>>(
    task: usize,
    arguments: Range,
    start: impl FnOnce(&'static Db, Arguments<'static>) -> F,
) -> usize {
    let future: *mut F = if task == 0 {
        // SAFETY: the caller's promise. Nothing outlives the call, as a guest has no statics.
        let arguments = Arguments::new(unsafe { arguments.bytes() });
        let arguments = arguments.unwrap_or_else(|error| refuse(&error));
        let db = Box::leak(Box::new(Db { store: store::Store::new() }));
        Box::into_raw(Box::new(start(db, arguments)))
    } else {
        core::ptr::with_exposed_provenance_mut(task)
    };
    // SAFETY: the future lies in the call's heap, and is never moved or freed by the guest.
    let pinned = unsafe { Pin::new_unchecked(&mut *future) };
    let pending = pinned.poll(&mut Context::from_waker(Waker::noop())).is_pending();
    if pending { future.expose_provenance() } else { 0 }
}

/// Decodes the next argument, or ends the call.
#[inline]
pub fn argument<'a, T: Deserialize<'a>>(arguments: &mut Arguments<'a>, name: &str) -> T {
    arguments.next(name).unwrap_or_else(|error| refuse(&error))
}

/// Ends the call if arguments are left over.
#[inline]
pub fn no_more(arguments: Arguments<'_>) {
    arguments.end().unwrap_or_else(|error| refuse(&error));
}

#[cold]
fn refuse(error: &codec::Error) -> ! {
    end(abi::BAD_ARGUMENTS, 0, error.to_string().as_bytes())
}

/// Ends the call with what its function returned.
#[inline]
pub fn finish<T: Serialize, E: Into<Error>>(result: Result<T, E>) {
    match result.map_err(Into::into).and_then(|value| Ok(codec::encode(&value)?)) {
        // SAFETY: the leaked bytes stay in the call's heap.
        Ok(encoded) => unsafe { (host().succeed)(Range::of(encoded.leak())) },
        Err(error) => fail(&error),
    }
}

#[cold]
fn fail(error: &Error) -> ! {
    match error.code() {
        Some(code) => end(abi::FAILED_WITH_CODE, code, error.message().as_bytes()),
        None => end(abi::FAILED, 0, error.message().as_bytes()),
    }
}

/// Ends a call of a function number that the extension does not have.
#[cold]
pub fn unknown_function() -> ! {
    end(abi::BAD_ARGUMENTS, 0, b"the library has no such function")
}
