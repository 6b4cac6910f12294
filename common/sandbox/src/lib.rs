//! Loads and runs functions. The server and the client use this same code.
//!
//! ```text
//! Call::resume ─▶ the thread's guarded stack ─▶ the function ─▶ host functions ─▶ AccessSet, Heap
//!      ▲                                             │ needs a record, or its slice is used up
//!      └──── the owner fills in what is wanted ◀─────┘
//! ```
//!
//! A function never reaches a store. A get only notes the key in the call's `AccessSet` and
//! suspends; the server then looks the key up, and a client fetches it. So the time spent inside
//! [`Call::resume`] is exactly the call's compute, and a lookup can take as long as it needs. Only a
//! record that its owner has at hand is given to it at once.
//!
//! Functions run only on Linux. Elsewhere no [`Library`] can be loaded, so no call can be started.
//! This crate is internal to Splinter, and its API may change in any release.

#![cfg_attr(not(target_os = "linux"), expect(dead_code, reason = "no host function is built"))]

#[cfg(target_os = "linux")]
mod arch;
mod blame;
mod call;
mod fault;
#[cfg(target_os = "linux")]
mod guard;
mod heap;
#[cfg(target_os = "linux")]
mod host;
#[cfg(target_os = "linux")]
mod library;
#[cfg(modules)]
mod module;
#[cfg(target_os = "linux")]
mod range;
#[cfg(target_os = "linux")]
mod signals;
#[cfg(target_os = "linux")]
mod stack;
mod state;
mod trace;
#[cfg(not(target_os = "linux"))]
mod unsupported;

#[cfg(target_os = "linux")]
pub use arch::TARGET;
pub use call::{Call, Rules, Step};
#[cfg(target_os = "linux")]
pub use guard::{Background, in_background};
#[cfg(target_os = "linux")]
pub use library::{Library, LoadError};
#[cfg(modules)]
pub use module::{compile_apart, compile_if_asked};
#[cfg(target_os = "linux")]
pub use signals::claim_signals;
pub use state::{Attempt, ReadAtOnce};
#[cfg(not(target_os = "linux"))]
pub use unsupported::{Library, LoadError, TARGET, claim_signals};
#[cfg(not(target_os = "linux"))]
use unsupported::{guard, signals, stack};

/// A bit for each version of the function ABI that this release runs.
pub const ABIS: u64 = (2 << splinter_api::abi::VERSION) - 2;

/// Whether this build runs WebAssembly modules.
pub const HAS_MODULES: bool = cfg!(modules);

/// The background thread that compiles modules calls this first. It ends when none is waiting.
pub static BEFORE_COMPILING: std::sync::OnceLock<fn()> = std::sync::OnceLock::new();

/// The most machine code that a server keeps for a module of this size.
pub fn machine_code_bytes_max(module_bytes: usize) -> usize {
    10 * module_bytes + (128 << 10)
}
