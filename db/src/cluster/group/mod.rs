//! Groups: servers that have copies of the same tenants, one of which serves them.
//!
//! ```text
//!            etcd: the roster, with the epoch, the primary, and who is in sync
//!              ▲ swaps                                   ▲ a swap, to take over
//! cuts ─▶ primary ──blocks, beats──────────────────▶ standby ─▶ its log, its stores
//! gate ◀─    │    ◀─acknowledgements, leases────────
//! ```
//!
//! Two rules make a failover safe. The primary acknowledges nothing until every server that the roster
//! has in sync has it, and sends nothing unless each of them has lately granted it a [`Lease`]. And only
//! such a server takes over, after it has stopped following and has waited out its own grant.

mod applying;
mod election;
mod feeding;
mod lease;
mod link;
mod primary;
mod promotion;
mod replica;
mod roster;
mod standby;
mod standing;
mod time;

pub(crate) use self::lease::Lease;
pub(crate) use self::link::FOR_LOG;
pub(super) use self::link::LogLink;
pub(super) use self::promotion::Order;
pub(crate) use self::replica::Replica;
pub(crate) use self::roster::GROUP_SERVERS_MAX;
pub(super) use self::roster::{Roster, Seat};
pub(super) use self::standing::{Service, Standing};
pub(crate) use self::time::GroupTime;
use super::context::{MILLISECOND, SECOND};

/// How often a primary asks its standbys for a lease.
const BEAT_NS: u64 = 100 * MILLISECOND;

/// For how long after that a standby does not take over.
const GRANT_NS: u64 = SECOND;

/// For how long the primary relies on that. The rest is for clocks that run at different speeds.
const LEASE_NS: u64 = 800 * MILLISECOND;

/// A standby that takes no more of the log for this long is given up.
const LAG_NS: u64 = 3 * SECOND;
