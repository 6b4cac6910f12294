//! How much memory a tenant holds, and how much it may.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crossbeam_utils::CachePadded;
use splinter_wire::{ErrorKind, Failure};

#[derive(Default)]
pub(crate) struct Quota {
    used_bytes: CachePadded<AtomicU64>,
    /// 0 stands for no limit.
    limit_bytes: AtomicU64,
}

impl Quota {
    /// Takes a net change in size. Only growth can be refused, so a full tenant can still delete.
    #[inline]
    pub(crate) fn charge(&self, change_bytes: i64) -> Result<(), Failure> {
        if change_bytes == 0 {
            return Ok(());
        }
        let limit = self.limit().filter(|_| change_bytes > 0).unwrap_or(u64::MAX);
        let within =
            |used: u64| Some(used.wrapping_add_signed(change_bytes)).filter(|&used| used <= limit);
        self.used_bytes.fetch_update(Relaxed, Relaxed, within).map(drop).map_err(|used| {
            let message = format!(
                "the tenant holds {used} bytes, and {change_bytes} more would go past its memory \
                 quota of {limit}; delete something, or have the quota raised"
            );
            Failure::new(ErrorKind::Quota, message)
        })
    }

    pub(crate) fn has_room_for(&self, change_bytes: i64) -> bool {
        change_bytes <= 0
            || self.limit().is_none_or(|limit| self.used() + change_bytes as u64 <= limit)
    }

    /// Takes back a charge for something that did not happen.
    pub(crate) fn refund(&self, change_bytes: i64) {
        self.used_bytes.fetch_sub(change_bytes as u64, Relaxed);
    }

    pub(crate) fn used(&self) -> u64 {
        self.used_bytes.load(Relaxed)
    }

    pub(crate) fn limit(&self) -> Option<u64> {
        Some(self.limit_bytes.load(Relaxed)).filter(|&limit| limit > 0)
    }

    /// Sets the limit; 0 stands for none.
    pub(crate) fn set_limit(&self, limit_bytes: u64) {
        self.limit_bytes.store(limit_bytes, Relaxed);
    }
}
