//! A log that only gives versions, as that of a server without a disk does.

use splinter_log::entry::Body;
use splinter_wire::{Failure, Version};

#[expect(dead_code, reason = "this log is never short of room")]
pub(crate) enum Unlogged {
    NotYet,
    Failed(Failure),
    Fenced,
}

#[derive(Default)]
pub(crate) struct Log(Version);

impl Log {
    pub(crate) fn append_if(
        &mut self,
        seen: Version,
        _: &impl Body,
        is_open: impl FnOnce() -> bool,
    ) -> Result<Version, Unlogged> {
        if !is_open() {
            return Err(Unlogged::Fenced);
        }
        self.0 = Version(self.0.max(seen).0 + 1);
        Ok(self.0)
    }
}
