//! Workloads and the load generator for Splinter (internal).
//!
//! A [`Workload`] says what to call and what the answers must be. [`run`] drives one and measures
//! it, with a thread and a connection for each client core.
//!
//! ```text
//! the caller's thread: reads both sides' CPU clocks, merges, checks the final state
//!   ├─ generator ─▶ Polled ─┐
//!   └─ generator ─▶ Polled ─┴─▶ server
//! ```
//!
//! A run has three parts, with no pause between them: warm-up, the measured window, and a drain.
//! Every answer in all three is checked. Counters and latencies are those of the calls that were
//! sent within the window, however late they end, so a starved call cannot hide. Throughput counts
//! the calls that ended within it.

mod arrivals;
mod bank;
mod chase;
mod cpu;
mod error;
mod generator;
mod plan;
mod run;
mod tally;
mod tao;
mod target;
mod workload;

pub use bank::Bank;
pub use chase::{Chase, ChaseOptions};
pub use error::{Error, Result};
pub use plan::{Plan, Policy};
pub use run::{FunctionTally, Run, run};
pub use tally::Tally;
pub use tao::{Mix, SUGGEST_FRIENDS, SocialGraph};
pub use target::Target;
pub use workload::{Random, Workload};
