//! What a call must pass to be taken in.

use splinter_wire::{Limit, Rights};

use super::unanswered::Unanswered;
use crate::session::{Recipient, Session};
use crate::worker::io::Io;
use crate::worker::once::Caller;
use crate::worker::scheduler::Flows;

/// Fails unless the session may make calls. If this one has been answered before, it gives that answer
/// again, and says so.
#[inline(always)]
pub(super) fn refuse_or_repeat(
    io: &mut Io,
    session: &Session,
    to: Recipient<'_>,
) -> Result<bool, Unanswered> {
    session.identity.require(Rights::INVOKE)?;
    Ok((Caller { to, lease: session.lease.as_ref() }).is_repeat(io))
}

/// Passes if the arguments are within their limit, and the tenant has room for another call.
#[inline(always)]
pub(super) fn check_room(
    io: &Io,
    flows: &mut Flows,
    session: &Session,
    arguments: &[u8],
) -> Result<(), Unanswered> {
    io.thread.check(Limit::ArgumentBytes, arguments.len())?;
    if flows.has_room(session.identity.tenant.index) { Ok(()) } else { Err(Unanswered::Deferred) }
}
