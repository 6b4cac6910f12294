//! Counting what is in use against a limit.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// A count of something in use, which is taken in shares under a limit.
#[derive(Clone, Debug, Default)]
pub(crate) struct Allowance(Arc<AtomicUsize>);

/// Part of an [`Allowance`], given back when this is dropped.
#[derive(Debug)]
pub(crate) struct Share(Arc<AtomicUsize>, usize);

impl Allowance {
    /// Takes `amount`, unless `limit` has been reached already.
    pub(crate) fn take(&self, amount: usize, limit: usize) -> Option<Share> {
        let taken =
            self.0.fetch_update(Relaxed, Relaxed, |used| (used < limit).then_some(used + amount));
        taken.ok().map(|_| Share(self.0.clone(), amount))
    }

    /// Takes `amount` whatever is in use.
    pub(crate) fn insist(&self, amount: usize) -> Share {
        self.0.fetch_add(amount, Relaxed);
        Share(self.0.clone(), amount)
    }

    pub(crate) fn used(&self) -> usize {
        self.0.load(Relaxed)
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.0.fetch_sub(self.1, Relaxed);
    }
}
