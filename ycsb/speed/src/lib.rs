//! What the two programs here share, and their tests (internal).
//!
//! - `peers` measures Splinter beside Redis, Valkey and Tarantool, over loopback TCP.
//! - `micro` measures the server, the client and their parts, with no network.

pub mod board;
pub mod data;
pub mod jobs;
mod local;
mod report;
mod requests;

pub use local::{Local, Spent, drive};
pub use report::{Spread, table};
pub use requests::Requests;
