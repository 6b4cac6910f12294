//! Taking a call in.

use std::sync::Arc;

use splinter_wire::{Failure, Limit, Rights};

use super::unanswered::Unanswered;
use crate::session::{Binding, Recipient, Session};
use crate::worker::io::Io;
use crate::worker::once::Caller;
use crate::worker::scheduler::Flows;

/// Passes if a call may be made now, and returns its binding unless it has been answered before.
#[inline(always)]
pub(super) fn admit(
    io: &mut Io,
    flows: &mut Flows,
    session: &Session,
    to: Recipient<'_>,
    arguments: &[u8],
    bind: impl FnOnce() -> Result<Arc<Binding>, Failure>,
) -> Result<Option<Arc<Binding>>, Unanswered> {
    session.identity.require(Rights::INVOKE)?;
    if (Caller { to, lease: session.lease.as_ref() }).is_repeat(io) {
        return Ok(None);
    }
    let binding = bind()?;
    io.thread.check(Limit::ArgumentBytes, arguments.len())?;
    match flows.has_room(session.identity.tenant.index) {
        true => Ok(Some(binding)),
        false => Err(Unanswered::Deferred),
    }
}
