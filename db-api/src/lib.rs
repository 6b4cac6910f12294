//! What the author of a Splinter function sees.
//!
//! An extension is a `no_std` crate, and every `pub async fn` at its root is a function. Each call
//! is one strictly serializable transaction, wherever it runs.
//!
//! ```
//! use splinter_api::prelude::*;
//!
//! const COUNTERS: Table = Table::new("counters");
//!
//! /// Adds `amount` to a counter kept as decimal text, and returns the new value.
//! pub async fn add(db: &Db, name: &str, amount: i64) -> Result<i64> {
//!     let old: i64 = match db.get(COUNTERS, name).await? {
//!         Some(value) => value.as_str()?.parse()?,
//!         None => 0,
//!     };
//!     let new = old.checked_add(amount).ok_or("counter overflow")?;
//!     db.update(COUNTERS, name, new.to_string()).await?;
//!     Ok(new)
//! }
//!
//! let store = splinter_api::testing::TestDb::new();
//! assert_eq!(store.call(async |db| add(db, "visits", 2).await), Ok(2));
//! assert_eq!(store.call(async |db| add(db, "visits", 3).await), Ok(5));
//! ```
//!
//! The trusted compiler sets `cfg(splinter_guest)`, and [`Db`] then talks to its host through the C
//! ABI. Built for WebAssembly, it does so through imports. Otherwise it is a map in memory, for tests.

#![no_std]

extern crate alloc;

#[doc(hidden)]
pub mod abi;
mod buf;
#[doc(hidden)]
pub mod codec;
mod db;
#[doc(hidden)]
pub mod describe;
mod error;
#[cfg(any(splinter_guest, target_family = "wasm"))]
#[doc(hidden)]
pub mod guest;
mod key;
#[cfg(not(any(splinter_guest, target_family = "wasm")))]
mod memory;
#[doc(hidden)]
pub mod module_abi;
#[doc(hidden)]
pub mod query;
mod range;
#[doc(hidden)]
pub mod selection;
#[cfg(not(any(splinter_guest, target_family = "wasm")))]
pub mod testing;
#[doc(hidden)]
pub mod tuple;

#[cfg(any(splinter_guest, target_family = "wasm"))]
use guest::store as backend;
#[cfg(not(any(splinter_guest, target_family = "wasm")))]
use memory as backend;

pub use buf::{ReadBuf, WriteBuf};
pub use db::{Db, Table};
pub use error::{Error, Result};
#[doc(hidden)]
pub use key::{Form, FromPart, key_as};
pub use key::{FromKey, Key, KeyPart};
pub use range::{Range, Row};
pub use splinter_api_macros::{read_only, server_only};

/// Everything that a typical function needs.
pub mod prelude {
    pub use alloc::borrow::ToOwned;
    pub use alloc::boxed::Box;
    pub use alloc::collections::{BTreeMap, BTreeSet, BinaryHeap, VecDeque};
    pub use alloc::string::{String, ToString};
    pub use alloc::vec::Vec;
    pub use alloc::{format, vec};
    pub use core::time::Duration;

    pub use crate::{Db, Error, Key, ReadBuf, Result, Table, WriteBuf, read_only, server_only};
}
