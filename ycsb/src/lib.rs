//! Workloads and the load generator for Splinter (internal).
//!
//! A [`Workload`] says what to call and what the answers must be, and a [`Generator`] keeps its
//! operations in flight. Benchmarks, the comparison with other stores, the fault tests and both
//! simulators all use those two.
//!
//! A [`Benchmark`] is a workload that also loads its data and checks the final state. [`run`]
//! measures one on a real server, and [`phases`] shares one among processes.
//!
//! ```text
//! the caller's thread: reads both sides' CPU clocks, merges, checks the final state
//!   ├─ client thread: Generator ─▶ Polled ─┐
//!   └─ client thread: Generator ─▶ Polled ─┴─▶ server
//! ```
//!
//! `docs/benchmarks.md` gives the method: what is counted, timed and checked.

mod aggregate;
mod application;
mod arrivals;
mod auth;
mod bank;
mod benchmark;
mod calls;
mod chase;
mod client_thread;
mod cold;
mod compute;
mod confined;
mod connection;
pub mod cores;
mod error;
mod fingerprint;
mod generator;
mod kv;
mod leaderboard;
mod merge;
mod mix;
mod ml;
mod neighbours;
pub mod phases;
mod plan;
mod queue;
mod result;
mod run;
mod server_process;
mod tally;
mod tao;
mod target;
mod tenants;
mod timeline;
mod trace;
mod usage;
mod workload;
pub mod ycsb;

pub use aggregate::Aggregate;
pub use auth::Logins;
pub use bank::Bank;
pub use benchmark::Benchmark;
pub use calls::{Calls, Code, Script};
pub use chase::{Chase, ChaseOptions, Heavy, Varied, YIELD_NS};
pub use cold::{LargeValues, Popularity};
pub use confined::Confined;
pub use connection::Connection;
pub use error::{Error, Result};
pub use generator::{Ended, Generator, Start};
pub use kv::KeyValue;
pub use leaderboard::{Leaderboard, LeaderboardOptions};
pub use mix::{Applications, Mix, Weights};
pub use ml::Classifiers;
pub use neighbours::{Case, Neighbour, NeighbourTally, Neighbourhood};
pub use phases::Process;
pub use plan::{Plan, Policy, USUAL_IN_FLIGHT};
pub use queue::Queue;
pub use result::{FunctionTally, Run};
pub use run::{Progress, run, run_with_progress};
pub use server_process::{ServerProcess, isolated};
pub use tally::Tally;
pub use tao::{SUGGEST_FRIENDS, SocialGraph, TaoMix};
pub use target::Target;
pub use tenants::{TenantChase, marked};
pub use timeline::Interval;
pub use trace::TracedCall;
pub use usage::Bottleneck;
pub use workload::{Random, Workload};
