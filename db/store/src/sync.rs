//! What the store's threads synchronise with. Under `cfg(loom)` these are models of the same things.

pub(crate) use splinter_txn::sync::atomic;

#[cfg(not(loom))]
pub(crate) use {crossbeam_epoch as epoch, crossbeam_utils::Backoff, parking_lot::Mutex};

#[cfg(loom)]
pub(crate) use crate::model::{epoch, waiting::Backoff, waiting::Mutex};
