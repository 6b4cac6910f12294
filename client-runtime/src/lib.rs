//! The smart client for Splinter.
//!
//! ```no_run
//! # async fn example() -> splinter_client::Result<()> {
//! let client = splinter_client::Client::connect("127.0.0.1:7450").await?;
//! let total: i64 = client.invoke("counter.add", ("visits", 1)).await?;
//! # Ok(())
//! # }
//! ```
//!
//! When the server is overloaded it pushes heavy calls back, and the client finishes them with the
//! same compiled code. The caller sees no difference but the time taken.
//!
//! ```text
//! callers ──▶ core ◀── the I/O thread ◀──▶ server
//!               ▲
//!               └──── compute threads, started when a call first runs here
//! ```
//!
//! A client that loses its connection makes another, and sends again what was in flight. The server
//! recognises what it has seen, so each operation takes effect once. Where that cannot be known, the
//! error is [`ErrorKind::OutcomeUnknown`].
//!
//! [`Client`] works under any executor, tokio included, and [`blocking::Client`] needs none.
//! [`Polled`] has no threads at all: its owner drives the same core.
//!
//! Functions run only on a client that has its server's target, and so never on macOS or Windows.
//! Any other client's calls stay on the server, whatever their placement.
//!
//! A thread that runs functions gets a CPU timer that raises `SIGURG`, and the process gets
//! handlers for that, `SIGSEGV` and `SIGILL` (on aarch64, `SIGTRAP`). They pass on every signal that is not theirs.

mod addresses;
pub mod blocking;
mod builder;
mod client;
mod core;
mod dialer;
mod error;
#[doc(hidden)]
pub mod forks;
mod import;
mod outcome;
mod polled;
mod range;
mod requests;
mod subscription;
mod threads;

pub use builder::Builder;
pub use client::{Client, Scan};
pub use error::{Error, Result};
pub use outcome::{Completion, Place, Report};
pub use polled::{Polled, Session};
pub use range::{Range, RangeScan, Row, Selection};
pub use splinter_api::{FromKey, Key, KeyPart};
pub use splinter_net::datagram::Datagrams;
#[doc(hidden)]
pub use splinter_wire::control;
pub use splinter_wire::control::{Replace, TableStats as TableInfo};
pub use splinter_wire::{ErrorKind, Placement};
pub use subscription::Subscription;
