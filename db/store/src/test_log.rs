//! A log for tests. It only gives versions, as that of a server without a disk does.

use splinter_log::entry::Body;
use splinter_wire::Version;

use crate::context::{CommitLog, Unlogged};

#[derive(Default)]
pub(crate) struct Log(Version);

impl CommitLog for Log {
    fn append_if(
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
