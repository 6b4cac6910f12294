//! Virtual time is counted in nanoseconds.

/// A microsecond.
pub const MICROSECOND: u64 = 1_000;

/// A millisecond.
pub const MILLISECOND: u64 = 1_000_000;

/// A second.
pub const SECOND: u64 = 1_000_000_000;

/// A time that does not come.
pub const NEVER: u64 = u64::MAX;
