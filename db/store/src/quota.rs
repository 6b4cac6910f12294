//! How much a tenant holds and how much it may, and the same for the whole server.
//!
//! A record counts as the memory that it would take, even while its value is on the disk.

use std::sync::Arc;

// The quota orders nothing, so these are not modelled under loom.
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering::Relaxed};

use crate::cold::Residence;
use crossbeam_utils::CachePadded;
use splinter_wire::{ErrorKind, Failure};

/// A count of bytes in use, and its limit.
#[derive(Default)]
pub struct Quota {
    used_bytes: CachePadded<AtomicU64>,
    /// The sums of a [`Residence`]. Commits keep them only if the store spills.
    saved_bytes: AtomicI64,
    spillable_bytes: AtomicI64,
    disk_bytes: AtomicI64,
    /// 0 stands for no limit.
    limit_bytes: AtomicU64,
    /// The server's, if this is a tenant's.
    whole: Option<Arc<Quota>>,
}

impl Quota {
    pub(crate) fn within(whole: Arc<Self>) -> Self {
        let mut quota = Self::default();
        quota.whole = Some(whole);
        quota
    }

    /// Takes a net change in size. Only growth can be refused, so a full tenant can still delete.
    #[inline(always)]
    pub fn charge(&self, change_bytes: i64) -> Result<(), Failure> {
        if change_bytes == 0 {
            return Ok(());
        }
        self.charge_own(change_bytes)?;
        let charged = self.whole.as_ref().map_or(Ok(()), |whole| whole.charge_own(change_bytes));
        charged.inspect_err(|_| _ = self.used_bytes.fetch_sub(change_bytes as u64, Relaxed))
    }

    #[inline(never)]
    fn charge_own(&self, change_bytes: i64) -> Result<(), Failure> {
        let limit = self.limit().filter(|_| change_bytes > 0).unwrap_or(u64::MAX);
        let within =
            |used: u64| Some(used.wrapping_add_signed(change_bytes)).filter(|&used| used <= limit);
        self.used_bytes.fetch_update(Relaxed, Relaxed, within).map(drop).map_err(|used| {
            let message = match self.whole {
                Some(_) => format!(
                    "the tenant holds {used} bytes, and {change_bytes} more would go past its \
                     memory quota of {limit}; delete something, or have the quota raised"
                ),
                None if self.on_disk() > 0 => format!(
                    "the server holds all the {limit} bytes that its memory and its disk may \
                     (max-memory-bytes, and three quarters of spill-bytes); delete something, or \
                     have a limit raised"
                ),
                None => format!(
                    "the server is at its memory limit of {limit} bytes (max-memory-bytes); delete \
                     something, or have the limit raised"
                ),
            };
            Failure::new(ErrorKind::Quota, message)
        })
    }

    /// Passes if a charge would now.
    pub fn check(&self, change_bytes: i64) -> Result<(), Failure> {
        self.charge(change_bytes.max(0)).map(|()| self.refund(change_bytes.max(0)))
    }

    /// Whether a charge would pass now.
    pub fn has_room_for(&self, change_bytes: i64) -> bool {
        self.fits(change_bytes) && self.whole.as_ref().is_none_or(|whole| whole.fits(change_bytes))
    }

    /// Whether a change fits the tenant's own limit, but not the server's.
    pub(crate) fn is_only_server_full(&self, change_bytes: i64) -> bool {
        self.fits(change_bytes) && !self.has_room_for(change_bytes)
    }

    fn fits(&self, change_bytes: i64) -> bool {
        change_bytes <= 0
            || self.limit().is_none_or(|limit| self.used() + change_bytes as u64 <= limit)
    }

    /// Takes a change whatever the limits, for what was accepted before.
    pub fn insist(&self, change_bytes: i64) {
        if change_bytes != 0 {
            self.used_bytes.fetch_add(change_bytes as u64, Relaxed);
            self.whole.as_ref().inspect(|whole| whole.insist(change_bytes));
        }
    }

    /// Takes back a charge for something that did not happen.
    pub fn refund(&self, change_bytes: i64) {
        self.insist(-change_bytes);
    }

    /// How many bytes are in use.
    pub fn used(&self) -> u64 {
        self.used_bytes.load(Relaxed)
    }

    /// How many of them are in memory.
    pub fn resident(&self) -> u64 {
        self.used().saturating_sub_signed(self.saved_bytes.load(Relaxed))
    }

    /// How many of those could leave it.
    pub(crate) fn spillable(&self) -> u64 {
        self.spillable_bytes.load(Relaxed).max(0) as u64
    }

    pub(crate) fn unspillable(&self) -> u64 {
        self.resident().saturating_sub(self.spillable())
    }

    /// The bytes of the keys and values that are on the disk. Some may be in memory too.
    pub fn on_disk(&self) -> u64 {
        self.disk_bytes.load(Relaxed).max(0) as u64
    }

    pub(crate) fn shift(&self, change: Residence) {
        for (sum, bytes) in [
            (&self.saved_bytes, change.saved_bytes),
            (&self.spillable_bytes, change.spillable_bytes),
            (&self.disk_bytes, change.disk_bytes),
        ] {
            if bytes != 0 {
                sum.fetch_add(bytes, Relaxed);
            }
        }
        self.whole.as_ref().inspect(|whole| whole.shift(change));
    }

    /// The limit in bytes, if there is one.
    #[inline]
    pub fn limit(&self) -> Option<u64> {
        Some(self.limit_bytes.load(Relaxed)).filter(|&limit| limit > 0)
    }

    /// Sets the limit; 0 stands for none.
    pub fn set_limit(&self, limit_bytes: u64) {
        self.limit_bytes.store(limit_bytes, Relaxed);
    }
}

impl Drop for Quota {
    fn drop(&mut self) {
        // In this order, so that what is on the disk never seems to be in memory.
        self.refund(self.used() as i64);
        self.shift(Residence {
            saved_bytes: -self.saved_bytes.load(Relaxed),
            spillable_bytes: -self.spillable_bytes.load(Relaxed),
            disk_bytes: -self.disk_bytes.load(Relaxed),
        });
    }
}
