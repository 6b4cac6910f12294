//! A native module for Redis and Valkey. `CHASE key reads` follows links as the bundled function
//! `chase.run` does: each value begins with the next key, of eight bytes.

use std::ffi::{CStr, c_char, c_int, c_longlong, c_void};
use std::sync::OnceLock;

/// A context, a string or an open key.
type Handle = *mut c_void;
type Handler = unsafe extern "C" fn(Handle, *const Handle, c_int) -> c_int;
type Finder = unsafe extern "C" fn(*const c_char, *mut *const c_void) -> c_int;

const OK: c_int = 0;
const FAILED: c_int = 1;
const READ: c_int = 1;
const API_VERSION: c_int = 1;

/// Declares the server's functions, which a module must look up by name.
macro_rules! api {
    ($($field:ident = $name:literal($($parameter:ty),*) $(-> $output:ty)?;)*) => {
        struct Api {
            $($field: unsafe extern "C" fn($($parameter),*) $(-> $output)?,)*
        }

        impl Api {
            unsafe fn find(finder: Finder) -> Option<Self> {
                let find = |name: &CStr| {
                    let mut function = std::ptr::null();
                    // SAFETY: the server's own finder, with a name and a place for the result.
                    (unsafe { finder(name.as_ptr(), &mut function) } == OK).then_some(function)
                };
                // SAFETY: each has the signature that the modules API gives for its name.
                Some(unsafe {
                    Self {$(
                        $field: std::mem::transmute::<
                            *const c_void,
                            unsafe extern "C" fn($($parameter),*) $(-> $output)?,
                        >(find($name)?),
                    )*}
                })
            }
        }
    };
}

api! {
    describe = c"RedisModule_SetModuleAttribs"(Handle, *const c_char, c_int, c_int);
    add_command = c"RedisModule_CreateCommand"
        (Handle, *const c_char, Handler, *const c_char, c_int, c_int, c_int) -> c_int;
    open_key = c"RedisModule_OpenKey"(Handle, Handle, c_int) -> Handle;
    close_key = c"RedisModule_CloseKey"(Handle);
    value_of = c"RedisModule_StringDMA"(Handle, *mut usize, c_int) -> *const [u8; 8];
    new_string = c"RedisModule_CreateString"(Handle, *const [u8; 8], usize) -> Handle;
    free_string = c"RedisModule_FreeString"(Handle, Handle);
    parse = c"RedisModule_StringToLongLong"(Handle, *mut c_longlong) -> c_int;
    reply = c"RedisModule_ReplyWithStringBuffer"(Handle, *const [u8; 8], usize) -> c_int;
    refuse = c"RedisModule_ReplyWithError"(Handle, *const c_char) -> c_int;
}

static API: OnceLock<Api> = OnceLock::new();

/// The start of a key's value, read in place.
unsafe fn link(api: &Api, context: Handle, name: Handle) -> Option<[u8; 8]> {
    // SAFETY: the context and the name are live, and the value is read before its key is closed.
    unsafe {
        let (key, mut len) =
            (Some((api.open_key)(context, name, READ)).filter(|it| !it.is_null())?, 0);
        let value = (api.value_of)(key, &mut len, READ);
        let link = (!value.is_null() && len >= 8).then(|| *value);
        (api.close_key)(key);
        link
    }
}

unsafe extern "C" fn chase(context: Handle, arguments: *const Handle, count: c_int) -> c_int {
    let (api, mut reads) = (API.get().expect("the module is loaded"), 0);
    // SAFETY: the server passes `count` strings, and each string made here is freed once.
    unsafe {
        if count != 3 || (api.parse)(*arguments.add(2), &mut reads) != OK || reads < 1 {
            return (api.refuse)(context, c"ERR write CHASE key reads".as_ptr());
        }
        let last = link(api, context, *arguments.add(1)).and_then(|first| {
            (1..reads).try_fold(first, |key, _| {
                let name = (api.new_string)(context, &key, key.len());
                let next = link(api, context, name);
                (api.free_string)(context, name);
                next
            })
        });
        match last {
            Some(last) => (api.reply)(context, &last, last.len()),
            None => (api.refuse)(context, c"ERR the chain is broken".as_ptr()),
        }
    }
}

/// Registers the command.
///
/// # Safety
///
/// Only the server calls it, with a context whose first word finds the API's functions.
#[unsafe(export_name = "RedisModule_OnLoad")]
pub unsafe extern "C" fn on_load(context: Handle, _: *const Handle, _: c_int) -> c_int {
    // SAFETY: the caller's promise.
    unsafe {
        let Some(api) = Api::find(*context.cast()) else { return FAILED };
        let (api, name) = (API.get_or_init(|| api), c"chase".as_ptr());
        (api.describe)(context, name, 1, API_VERSION);
        (api.add_command)(context, name, chase, c"readonly fast".as_ptr(), 1, 1, 1)
    }
}
