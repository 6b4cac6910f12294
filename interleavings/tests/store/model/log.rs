//! A log that only gives versions, as that of a server without a disk does.

use splinter_storage::entry::Body;
use splinter_wire::{Failure, Version};

#[expect(dead_code, reason = "this log refuses nothing")]
pub(crate) enum Unlogged {
    NotYet,
    Failed(Failure),
}

#[derive(Default)]
pub(crate) struct Log(Version);

impl Log {
    pub(crate) fn append(&mut self, seen: Version, _: &impl Body) -> Result<Version, Unlogged> {
        self.0 = Version(self.0.max(seen).0 + 1);
        Ok(self.0)
    }
}
