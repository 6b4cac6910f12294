//! What it takes to run a real server and real clients on one thread, in virtual time (internal).
//!
//! The fault simulator in `tests/sim` and the many-core simulator in `ycsb/scale` both connect them
//! through a [`Network`].

mod network;
mod operator;
mod parser;
mod time;

pub use network::{Conditions, End, EndId, Network, Presence, Traffic};
pub use operator::Operator;
pub use parser::Parser;
pub use time::{MICROSECOND, MILLISECOND, NEVER, SECOND};
