//! Making data last: the log, snapshots and recovery.
//!
//! ```text
//! workers ─append─▶ a buffer each ─cut─▶ log writer ─write, sync─▶ log ─▶ durable version ─▶ gates
//!    │                                                             └─length─▶ marker ─▶ `synced`
//!    └─scan, in slices─▶ snapshotter ─▶ snapshot, which replaces the older files
//! ```
//!
//! Versions are logical clocks. A cut takes all buffers at one instant and moves each clock up to
//! the highest, so every version up to that one is in the cut, and every later commit is above it.
//! One number therefore describes the durable prefix across all workers, with no shared counter.
//!
//! In a group each cut also joins the [tail], from which it is sent to the standbys during the sync.

mod head;
mod journal;
mod log;
mod marker;
mod marking;
mod need;
mod recovery;
mod repair;
mod room;
mod scan;
mod shipping;
mod snapshot;
mod spilling;
mod tail;
mod writer;

pub(crate) use self::head::describe;
pub(crate) use self::journal::{Durability, Journal, Unparker};
pub(crate) use self::log::{Context, Log, unknown_outcome};
pub(crate) use self::marker::Marker;
pub(crate) use self::recovery::{Recovered, load, recover};
pub use self::repair::Repair;
pub(crate) use self::scan::{Purpose, Scan, Scanned};
pub(crate) use self::shipping::Cuts;
pub(crate) use self::snapshot::Snapshotter;
pub(crate) use self::spilling::{RecoveryEvictor, Spilling, check_fits};
pub(crate) use self::tail::Position;
pub(crate) use self::writer::LogWriter;
