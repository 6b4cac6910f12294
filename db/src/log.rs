//! What a worker asks of the log: versions for its commits, and how far they are durable.

use splinter_sandbox::AccessSet;
use splinter_wire::{Failure, Version};

/// One worker's end of the log.
pub trait Log: Send {
    /// Takes a commit's writes, and gives them a version above `seen`.
    ///
    /// The writes are latched and not yet installed, so a refusal leaves nothing behind.
    fn append(
        &mut self,
        tenant: &str,
        seen: Version,
        accesses: &AccessSet,
    ) -> Result<Version, Failure>;

    /// Every commit up to this version, by any worker, will survive a crash.
    fn durable(&self) -> Version;
}

/// The log of a server that promises nothing beyond the life of its process.
#[derive(Debug, Default)]
pub(crate) struct MemoryOnly {
    last: Version,
}

impl Log for MemoryOnly {
    fn append(&mut self, _: &str, seen: Version, _: &AccessSet) -> Result<Version, Failure> {
        self.last = Version(self.last.max(seen).0 + 1);
        Ok(self.last)
    }

    fn durable(&self) -> Version {
        Version(u64::MAX)
    }
}
