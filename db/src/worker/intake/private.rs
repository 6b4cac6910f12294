//! Requests that are no part of the wire protocol, which a port's own links may send.

use splinter_artifact::Signature;
use splinter_wire::request::Address;
use splinter_wire::{Envelope, Route};

use super::operations::Operation;
use super::unanswered::Unanswered;

/// Serves the private requests of the connections whose protocol has any.
pub(crate) trait PrivateRequests: Sync {
    /// What is known of a request before it is served. None unless it is a private one.
    fn preview<'a>(&self, envelope: &Envelope<'a>) -> Option<Preview<'a>>;

    /// Appends the encoded arguments of a call, and returns its route. None if they are wrong.
    fn translate(&self, call: &Envelope<'_>, to: &Signature, out: &mut Vec<u8>) -> Option<Route>;

    fn serve(
        &self,
        operation: &mut Operation<'_>,
        envelope: &Envelope<'_>,
    ) -> Result<(), Unanswered>;
}

pub(crate) enum Preview<'a> {
    /// It is likely to use this record, which is worth prefetching.
    Uses(Address<'a>),
    /// It calls the function of this name.
    Call(&'a [u8]),
}
