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
//! Native code runs only on Linux. Other systems run modules alone, through `portable`.
//! This crate is internal to Splinter, and its API may change in any release.

#![cfg_attr(not(target_os = "linux"), expect(dead_code, reason = "some is for native code"))]

mod blame;
mod call;
mod fault;
mod heap;
mod host;
mod library;
#[cfg(modules)]
mod module;
mod range;
mod state;
mod trace;

#[cfg(target_os = "linux")]
mod arch;
#[cfg(target_os = "linux")]
mod guard;
#[cfg(target_os = "linux")]
mod native;
#[cfg(not(target_os = "linux"))]
mod portable;
#[cfg(target_os = "linux")]
mod signals;
#[cfg(target_os = "linux")]
mod stack;

pub use arch::TARGET;
pub use call::{Call, Rules, Step};
#[cfg(target_os = "linux")]
pub use guard::{Background, in_background};
pub use library::{Library, LoadError};
#[cfg(all(modules, target_os = "linux"))]
pub use module::{compile_apart, compile_if_asked};
#[cfg(not(target_os = "linux"))]
use portable::{arch, guard, native, signals, stack};
pub use signals::claim_signals;
pub use state::{Attempt, ReadAtOnce};

/// A bit for each version of the function ABI that this release runs.
pub const ABIS: u64 = (2 << splinter_api::abi::VERSION) - 2;

/// Whether this build runs WebAssembly modules.
pub const HAS_MODULES: bool = cfg!(modules);

/// The background thread that compiles modules calls this before each, and holds no lock then. It ends when none is waiting.
pub static BEFORE_COMPILING: std::sync::OnceLock<fn()> = std::sync::OnceLock::new();

/// The most machine code that a server keeps for a module of this size.
pub fn machine_code_bytes_max(module_bytes: usize) -> usize {
    10 * module_bytes + (128 << 10)
}
