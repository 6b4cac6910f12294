//! Answering a request that could write, so that its call takes effect once and has one answer.

use splinter_store::{Committed, PendingReceipt, Refusal};
use splinter_wire::reply::{Done, Returned};
use splinter_wire::{CallId, ErrorKind, Failure, Hints, Route, Version};

use super::io::Io;
use crate::durable::Context;
use crate::ledger::{Claim, Duplicate, Kept, Lease, Outcome};
use crate::session::{Binding, Recipient};

/// What a request is told if its commit succeeds.
#[derive(Clone, Copy)]
pub(super) enum Answer<'a> {
    /// How many records it deleted.
    Done,
    /// The outcome of a call that ran here.
    Call(Result<&'a [u8], &'a Failure>),
}

/// What became of a request whose commit was not refused.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Ending {
    Answered,
    /// Its call had been answered before, or given up. Nothing was committed.
    Duplicate,
}

/// Who is to be answered, and the ledger that keeps the answer, if one does.
#[derive(Clone, Copy)]
pub(super) struct Caller<'a> {
    pub(super) to: Recipient<'a>,
    pub(super) lease: Option<&'a Lease>,
}

impl<'a> Caller<'a> {
    #[inline(always)]
    pub(super) fn of(binding: &'a Binding, route: Route) -> Self {
        Self { to: Recipient { peer: &binding.peer, route }, lease: binding.lease_to_write() }
    }

    /// Commits and answers a request, unless its call has an answer already.
    #[inline(always)]
    pub(super) fn commit_and_answer(
        self,
        io: &mut Io,
        answer: Answer<'_>,
        hints: &Hints,
        commit: impl FnOnce(&mut Context, Option<PendingReceipt<'_>>) -> Result<Committed, Refusal>,
    ) -> Result<Ending, Refusal> {
        let Ok(mut claim) = self.claim(io) else { return Ok(Ending::Duplicate) };
        let result = match answer {
            Answer::Call(Ok(result)) => Some(result),
            Answer::Call(Err(_)) | Answer::Done => None,
        };
        let receipt = claim.as_mut().map(|claim| {
            claim.check_budget()?;
            Ok::<_, Failure>(claim.receipt(result, &mut io.thread.store.log))
        });
        let Committed { version, removed, has_written } =
            commit(&mut io.thread.store, receipt.transpose()?)?;
        match answer {
            Answer::Done => io.send(self.to, version, &Done { removed }, *hints),
            Answer::Call(Ok(result)) => io.send(self.to, version, &Returned { result }, *hints),
            Answer::Call(Err(failure)) => io.send(self.to, version, failure, *hints),
        }
        if let Some(claim) = claim {
            let outcome = match answer {
                Answer::Done => Outcome::Done(removed),
                Answer::Call(Ok(result)) => claim.outcome_of(result, has_written),
                Answer::Call(Err(failure)) => Outcome::Failed(Box::new(failure.clone())),
            };
            claim.keep(Kept { outcome, shown: version, is_logged: has_written });
        }
        Ok(Ending::Answered)
    }

    /// Refuses a request, by something that holds as of `shown`. With a lease, the refusal is its
    /// call's one answer.
    #[cold]
    pub(super) fn refuse(self, io: &mut Io, failure: Failure, shown: Version, hints: Hints) {
        // If its tenant has moved, the call gets its answer from the next owner.
        let lease = self.lease.filter(|_| failure.kind != ErrorKind::Moved);
        let Ok(claim) = (Self { lease, ..self }).claim(io) else { return };
        io.send(self.to, shown, &failure, hints);
        if let Some(claim) = claim {
            keep_unlogged(claim, Outcome::Failed(Box::new(failure)), shown);
        }
    }

    /// Deals with a request whose call has been answered, and tells whether it has.
    #[inline]
    pub(super) fn is_repeat(self, io: &mut Io) -> bool {
        self.lease.is_some_and(|lease| lease.may_have_answer(self.to.route.call))
            && self.claim(io).is_err()
    }

    /// Claims the call, or else gives it the answer that it has.
    #[inline(always)]
    fn claim(self, io: &mut Io) -> Result<Option<Claim<'a>>, ()> {
        let claimed = self.lease.map(|lease| lease.claim(self.to.route.call)).transpose();
        claimed.map_err(|duplicate| match duplicate {
            Duplicate::Answered(kept) => answer_again(io, self.to, &kept),
            // Its client may not know, if an older request to resume arrived late.
            Duplicate::Fenced => io.replies.fence(&mut io.connections.table, self.to.peer),
            Duplicate::Unwanted => {}
        })
    }
}

#[cold]
fn answer_again(io: &mut Io, to: Recipient<'_>, Kept { outcome, shown, .. }: &Kept) {
    match outcome {
        &Outcome::Done(removed) => io.send(to, *shown, &Done { removed }, Hints::NONE),
        Outcome::Returned(result) => io.send(to, *shown, &Returned { result }, Hints::NONE),
        Outcome::Failed(failure) => io.send(to, *shown, &**failure, Hints::NONE),
        Outcome::Forgotten(_) => {}
    }
}

/// Notes that a call has ended on its client with no commit, so that no copy of it can write.
pub(super) fn note_finished(call: CallId, lease: &Lease) {
    if let Ok(claim) = lease.claim(call) {
        let outcome = claim.forgotten();
        keep_unlogged(claim, outcome, Version(0));
    }
}

/// Keeps an answer that came with no writes, if the budget allows.
fn keep_unlogged(mut claim: Claim<'_>, outcome: Outcome, shown: Version) {
    if claim.check_budget().is_ok() {
        claim.keep(Kept { outcome, shown, is_logged: false });
    }
}
