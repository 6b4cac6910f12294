//! Deterministic simulation: the real server and real clients on one thread, under faults.
//!
//! ```text
//! seed ─▶ plan ─▶ model ────▶ clients ◀─▶ tap ◀─▶ network ◀─▶ server ◀─▶ disk
//!           └───▶ faults          └─▶ history ─▶ checks
//! ```
//!
//! Every choice comes from the seed and all time is virtual, so a seed replays its run exactly.
//! `docs/simulation.md` says what is injected and what is checked.
//!
//! [`cluster`] runs servers that move a tenant, or fail over, under faults.

mod client;
pub mod cluster;
mod extension;
pub mod history;
mod host;
pub mod models;
mod plan;
mod recorder;
mod tally;
mod tap;
mod violation;
mod workload;
mod world;

pub use extension::EXTENSION;
pub use plan::{Fault, Plan};
pub use recorder::{Recorded, Recorder};
pub use tally::{Count, Tally};
pub use violation::{Rule, Violation};
pub use world::{Run, simulate};
