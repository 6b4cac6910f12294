//! Splinter's messages, with no I/O.
//!
//! ```text
//! frame    = length: u32  session: u32  message…
//! message  = length: u32  kind: u8  step: u16  call: u64  fields  hints
//! ```
//!
//! A length counts the bytes after its header. Fixed-width integers are little-endian. Both ends
//! pack as many messages into a frame as are ready. `docs/wire.md` describes the conversation.
//! This crate is internal to Splinter, and its API may change in any release.

pub mod channel;
mod cluster;
pub mod control;
mod decision;
mod failure;
mod field;
mod frame;
mod hints;
mod limits;
pub mod reply;
pub mod request;
mod stats;
pub mod trace;
mod types;

pub use failure::{ErrorKind, Failure};
pub use field::{Items, List, Malformed, Put, Reader, Take};
pub use frame::{
    Envelope, FrameError, Inbox, Message, Outbox, Position, Route, each_envelope, first_frames,
};
pub use hints::{Advice, Hints};
pub use limits::{Limit, Limits, parse_size};
pub use reply::Reply;
pub use request::Request;
pub use types::{CallId, HistoryId, Placement, Rights, SessionId, Version};

/// How the message of a `Moved` begins if the server has the tenant but is not its primary.
pub const STANDBY: &str = "this server is a standby";

/// The version of the protocol that this release speaks.
pub const PROTOCOL: u32 = 1;

/// A client's capability: it runs WebAssembly extensions.
pub const RUNS_MODULES: u64 = 1;

/// A server's reason for keeping a call whose native code is not for the client's target or ABI.
pub const FOREIGN_CODE: &str = "the client cannot load this server's code";

/// The address at which a server listens unless told otherwise.
pub const DEFAULT_ADDRESS: &str = "127.0.0.1:7450";

/// In place of a tenant's name: in a cluster, the operator stays on the server that was reached,
/// in no tenant. Otherwise it is the same as no name.
pub const NO_TENANT: &str = "*";

/// The tenant that every server starts with.
pub const DEFAULT_TENANT: &str = "default";
