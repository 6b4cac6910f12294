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
//! This crate is internal to Splinter, and its API may change in any release.

mod arch;
mod blame;
mod call;
mod fault;
mod guard;
mod heap;
mod host;
mod library;
mod range;
mod signals;
mod stack;
mod state;
mod trace;

pub use arch::TARGET;
pub use call::{Call, Rules, Step};
pub use guard::{Background, in_background};
pub use library::{Library, LoadError};
pub use state::{Attempt, ReadAtOnce};

/// A bit for each version of the function ABI that this release runs.
pub const ABIS: u64 = (2 << splinter_api::abi::VERSION) - 2;
