//! Loads and runs functions. The server and the client use this same code.
//!
//! ```text
//! Call::resume ─▶ the thread's guarded stack ─▶ the function ─▶ host functions ─▶ AccessSet, Heap
//!      ▲                                             │ needs a record, or its slice is used up
//!      └──── the owner fills in what is wanted ◀─────┘
//! ```
//!
//! A function never reaches a store. A get only notes the key in the call's [`AccessSet`] and
//! suspends; the server then looks the key up, and a client fetches it. So the time spent inside
//! [`Call::resume`] is exactly the call's compute, and a lookup can take as long as it needs.
//! This crate is internal to Splinter, and its API may change in any release.

mod access;
mod arch;
mod bytes;
mod call;
mod clock;
mod guard;
mod hasher;
mod heap;
mod host;
mod library;
pub mod memory;
mod observed;
mod pages;
mod ranges;
mod record;
mod signals;
mod slab;

pub use access::{AccessSet, Entry, Update};
pub use arch::{TARGET, prefetch};
pub use bytes::{extend, same};
pub use call::{Attempt, Call, Rules, Step};
pub use clock::{Chore, Clock, VirtualTime, process_cpu_ns, thread_cpu_ns};
pub use hasher::KeyHasher;
pub use library::{Library, LoadError};
pub use observed::Observed;
pub use record::{NEVER, Record, RecordRef};
pub use splinter_api::abi::{TABLE_NAME_BYTES_MAX, expiry_ms};

/// A bit for each version of the function ABI that this release runs.
pub const ABIS: u64 = (2 << splinter_api::abi::VERSION) - 2;
