//! What the store's threads synchronise with. Under `cfg(loom)` these are models of the same things.

pub(crate) use splinter_txn::sync::atomic;

#[cfg(not(loom))]
pub(crate) use {
    crossbeam_epoch as epoch,
    crossbeam_utils::Backoff,
    parking_lot::{Mutex, MutexGuard, RwLock, RwLockReadGuard, RwLockWriteGuard},
};

#[cfg(loom)]
pub(crate) use {
    crate::model::epoch,
    crate::model::waiting::{Backoff, Mutex, RwLock},
    loom::sync::{MutexGuard, RwLockReadGuard, RwLockWriteGuard},
};
