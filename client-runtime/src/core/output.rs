//! What a reply means to the caller of its operation.

use splinter_wire::control::Answer;
use splinter_wire::{ErrorKind, Failure, Reply};

use crate::outcome::{Bytes, Output};
use crate::{Error, Result};

/// The server's last word on a call.
#[inline(always)]
pub(super) fn call_output(reply: Reply<'_>) -> Result<Output> {
    match reply {
        Reply::Returned(returned) => Ok(Output::Returned(Bytes::from_slice(returned.result))),
        Reply::Failure(failure) => Err(Error::refusal(failure)),
        _ => Err(Error::unexpected_reply()),
    }
}

/// The error for a failure that does not say what became of a request sent `sends` times.
#[cold]
pub(super) fn inconclusive(failure: &Failure, sends: u8) -> Option<Error> {
    match failure.kind {
        ErrorKind::OutcomeUnknown => Some(Error::new(ErrorKind::Storage, &failure.message)),
        // The session ended before the server had looked for an answer to the earlier copy.
        ErrorKind::Unauthenticated | ErrorKind::Moved if sends > 1 => {
            Some(Error::refusal(failure.clone()))
        }
        _ => None,
    }
}

#[inline(always)]
pub(super) fn plain_output(reply: Reply<'_>) -> Result<Output> {
    let owned = |value: Option<&[u8]>| value.map(<[u8]>::to_vec);
    let output = match reply {
        Reply::Failure(failure) => return Err(Error::refusal(failure)),
        Reply::Done(done) => Some(Output::Done { removed: done.removed }),
        Reply::Value(reply) => Some(Output::Value(owned(reply.value))),
        Reply::Values(reply) => reply
            .values
            .map(|value| value.ok().map(owned))
            .collect::<Option<_>>()
            .map(Output::Values),
        Reply::Page(page) => {
            let pairs =
                page.pairs.map(|pair| pair.ok().map(|pair| (pair.key.into(), pair.value.into())));
            pairs
                .collect::<Option<_>>()
                .map(|pairs| Output::Page { next: page.next.map(|next| (next, page.order)), pairs })
        }
        Reply::Rows(rows) => Some(Output::Rows(rows.page.into())),
        Reply::Control(reply) => Answer::from_json(reply.answer)
            .ok()
            .map(|answer| Output::Answer(answer.into(), reply.attachment.to_vec())),
        _ => None,
    };
    output.ok_or_else(Error::unexpected_reply)
}
