//! What it takes to run a real server and real clients on one thread, in virtual time (internal).
//!
//! The behaviour suite, the fault simulator and the many-core simulator all connect them with this
//! network. Its connections are [`Streams`], and its datagrams take a [`Path`].

mod datagrams;
mod eavesdropper;
mod intercept;
mod operator;
mod parser;
mod streams;
mod time;

pub use datagrams::{Path, PathConditions, PathTraffic};
pub use eavesdropper::{Eavesdropper, Heard};
pub use intercept::{Passing, intercept, sift};
pub use operator::Operator;
pub use parser::Parser;
pub use streams::{Conditions, End, EndId, Presence, Streams, Traffic};
pub use time::{MICROSECOND, MILLISECOND, NEVER, SECOND};
