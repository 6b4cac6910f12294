//! Deterministic simulation: the real server and real clients on one thread, under faults.
//!
//! ```text
//! seed ─▶ plan ─▶ workload ─▶ clients ◀─▶ tap ◀─▶ network ◀─▶ server ◀─▶ disk
//!           └───▶ faults          └─▶ history ─▶ checks
//! ```
//!
//! Every choice comes from the seed and all time is virtual, so a seed replays its run exactly.
//! `docs/simulation.md` says what is injected and what is checked.
//!
//! [`scale`] runs the same server and clients without faults, on many simulated cores, and
//! [`cluster`] runs three servers that move a tenant under faults.

mod causes;
mod clients;
pub mod cluster;
pub mod crew;
mod datagrams;
mod eavesdropper;
mod faults;
pub mod history;
mod host;
mod network;
mod operator;
mod plan;
pub mod scale;
mod scenario;
mod tally;
mod tap;
mod violation;
pub mod workloads;
mod world;

pub use plan::{Fault, Plan, Planted};
pub use scenario::{Run, simulate};
pub use tally::{Count, Tally};
pub use violation::{Rule, Violation};

/// The extension `sim`.
pub const EXTENSION: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/sim.splinter"));

const MICROSECOND: u64 = 1_000;
const MILLISECOND: u64 = 1_000_000;
const SECOND: u64 = 1_000_000_000;
