//! The Redis protocol in front of Splinter's own, with no I/O.
//!
//! ```text
//! bytes ─▶ Parser ─words─▶ Adapter ─one request for each command─▶ worker
//! bytes ◀──────in order─── Adapter ◀────replies, in any order────────┘
//! ```
//!
//! So a Redis client is subject to the same rights, limits, fairness and durability as any other. A
//! command that no plain request can express travels as [`Words`], and the worker serves it as an
//! [`Operation`]. The commands between `MULTI` and `EXEC` travel together, and are served as a
//! [`Transaction`]. This crate is internal to Splinter, and its API may change in any release.

mod adapter;
mod arguments;
mod call;
mod command;
mod connection;
mod decimal;
mod expiry;
mod glob;
mod info;
mod keys;
mod local;
mod options;
mod parser;
mod table;
mod transaction;
mod unknown;
mod writer;

pub use adapter::{Adapter, Words};
pub use call::{Notation, encode_arguments, write_result};
pub use command::{Call, Operation, Scan};
pub use connection::ServerInfo;
pub use expiry::{Expiry, Guards, Unit};
pub use glob::matches;
pub use info::Info;
pub use keys::{KeyCommand, Keyspace};
pub use parser::{Parser, Unreadable};
pub use transaction::{Exec, Transaction, put_watched};
pub use writer::{Protocol, Writer};

/// The table that is database 0.
pub const TABLE: &[u8] = b"default";

/// The release of Redis whose answers the commands follow. Clients choose their features by it.
const REDIS_VERSION: &str = "7.0.0";
