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
//! `docs/benchmarks.md` gives the method: what is counted, timed and checked.

mod arrivals;
mod bank;
mod chase;
mod cpu;
mod error;
mod generator;
mod neighbours;
mod plan;
mod run;
mod tally;
mod tao;
mod target;
mod tenants;
mod workload;

pub use bank::Bank;
pub use chase::{Chase, ChaseOptions};
pub use error::{Error, Result};
pub use neighbours::{Case, Neighbour, NeighbourTally, Neighbourhood};
pub use plan::{Plan, Policy};
pub use run::{FunctionTally, Run, run};
pub use tally::Tally;
pub use tao::{Mix, SUGGEST_FRIENDS, SocialGraph};
pub use target::Target;
pub use tenants::TenantChase;
pub use workload::{Random, Workload};
