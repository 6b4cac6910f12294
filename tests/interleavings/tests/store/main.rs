//! The store's own source, run by loom under every schedule with a few preemptions, and with the
//! stale values that its orderings allow.
//!
//! `build.rs` copies the source, `model` stands in for what it imports, and `checks` are the tests.
//! `LOOM_MAX_PREEMPTIONS` searches deeper.

mod checks;
mod model;

include!(concat!(env!("OUT_DIR"), "/root.rs"));

/// The part of `splinter-txn` that the store uses.
mod txn {
    include!(concat!(env!("OUT_DIR"), "/txn.rs"));

    pub(crate) use splinter_api::abi::TABLE_NAME_BYTES_MAX;

    pub(crate) use self::access::{AccessSet, Entry, Update};
    pub(crate) use self::bytes::same;
    pub(crate) use self::hasher::KeyHasher;
    pub(crate) use self::observed::Observed;
    pub(crate) use self::record::{NEVER, Record, RecordRef};

    pub(crate) fn prefetch<T>(_: *const T) {}
}
