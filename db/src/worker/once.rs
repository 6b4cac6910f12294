//! Answering a request that could write, so that its call takes effect once and has one answer.

use splinter_wire::reply::{Done, Returned};
use splinter_wire::request::{ACK_EXCEPTIONS_MAX, Ack, Commit, Invoke, Write};
use splinter_wire::{CallId, ErrorKind, Failure, Hints, List, Message, Version};

use super::Worker;
use super::connection::Conversation;
use super::outlet::Recipient;
use super::task::Head;
use crate::ledger::{Claim, Duplicate, Kept, Lease, Outcome, Over};
use crate::store::{Committed, PendingReceipt, Refusal};

/// What a request is told if its commit succeeds.
#[derive(Clone, Copy)]
pub(super) enum Verdict<'a> {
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

impl Worker {
    /// Commits and answers a request, unless its call has an answer already.
    #[inline(always)]
    pub(super) fn conclude(
        &mut self,
        (to, lease): (Recipient<'_>, Option<&Lease>),
        (verdict, hints): (Verdict<'_>, &Hints),
        commit: impl FnOnce(&mut Self, Option<PendingReceipt<'_>>) -> Result<Committed, Refusal>,
    ) -> Result<Ending, Refusal> {
        let Ok(mut claim) = self.claim(to, lease) else { return Ok(Ending::Duplicate) };
        let result = match verdict {
            Verdict::Call(Ok(result)) => Some(result),
            Verdict::Call(Err(_)) | Verdict::Done => None,
        };
        let receipt = claim.as_mut().map(|claim| {
            claim.check_budget().map_err(|failure| Refusal::Failed(failure, Version(0)))?;
            let (session, call, after) = claim.terms(&mut self.context.log);
            Ok(PendingReceipt { session, call, after, result })
        });
        let Committed { version, removed, has_written } = commit(self, receipt.transpose()?)?;
        match verdict {
            Verdict::Done => self.outlet.send(to, version, &Done { removed }, *hints),
            Verdict::Call(Ok(result)) => {
                self.outlet.send(to, version, &Returned { result }, *hints)
            }
            Verdict::Call(Err(failure)) => self.outlet.send(to, version, failure, *hints),
        }
        if let Some(claim) = claim {
            let outcome = match verdict {
                Verdict::Done => Outcome::Done(removed),
                Verdict::Call(Ok(result)) => claim.outcome_of(result, has_written),
                Verdict::Call(Err(failure)) => Outcome::Failed(Box::new(failure.clone())),
            };
            claim.keep(Kept { outcome, shown: version, is_logged: has_written });
        }
        Ok(Ending::Answered)
    }

    /// Refuses a request, by something that holds as of `shown`. With a lease, the refusal is its
    /// call's one answer.
    #[cold]
    fn refuse(
        &mut self,
        (to, lease): (Recipient<'_>, Option<&Lease>),
        failure: Failure,
        (shown, hints): (Version, Hints),
    ) {
        // The call gets its answer from the next owner.
        let lease = lease.filter(|_| failure.kind != ErrorKind::Moved);
        let Ok(claim) = self.claim(to, lease) else { return };
        self.outlet.send(to, shown, &failure, hints);
        if let Some(claim) = claim {
            keep_unlogged(claim, Outcome::Failed(Box::new(failure)), shown);
        }
    }

    /// Refuses a request of this kind.
    pub(super) fn refuse_request(
        &mut self,
        conversation: &Conversation,
        to: Recipient<'_>,
        kind: u8,
        (failure, shown): (Failure, Version),
    ) {
        let could_write =
            [Invoke::KIND, Write::<u64>::KIND, Commit::<u64, u64>::KIND].contains(&kind);
        let session = conversation.sessions.get(&to.route.session).filter(|_| could_write);
        let lease = session.and_then(|session| session.lease.as_ref());
        self.refuse((to, lease), failure, (shown, Hints::NONE));
    }

    /// Refuses a call that has been taken in.
    pub(super) fn refuse_call(&mut self, head: &Head, failure: Failure, shown: Version) {
        self.refuse(
            (head.recipient(), head.binding.lease_to_write()),
            failure,
            (shown, head.hints()),
        );
    }

    /// Deals with a request whose call has been answered, and tells whether it has.
    #[inline]
    pub(super) fn is_repeat(&mut self, to: Recipient<'_>, lease: Option<&Lease>) -> bool {
        lease.is_some_and(|it| it.may_have_answer(to.route.call)) && self.claim(to, lease).is_err()
    }

    /// Claims a request's call, or else gives it the answer that the call has.
    #[inline(always)]
    fn claim<'a>(
        &mut self,
        to: Recipient<'_>,
        lease: Option<&'a Lease>,
    ) -> Result<Option<Claim<'a>>, ()> {
        lease.map(|lease| lease.claim(to.route.call)).transpose().map_err(|duplicate| {
            match duplicate {
                Duplicate::Answered(kept) => self.answer_again(to, &kept),
                // Its client may not know, if an older request to resume arrived late.
                Duplicate::Fenced => self.outlet.dismiss(to.peer),
                Duplicate::Unwanted => {}
            }
        })
    }

    #[cold]
    fn answer_again(&mut self, to: Recipient<'_>, Kept { outcome, shown, .. }: &Kept) {
        let (outlet, hints) = (&mut self.outlet, Hints::NONE);
        match outcome {
            &Outcome::Done(removed) => outlet.send(to, *shown, &Done { removed }, hints),
            Outcome::Returned(result) => outlet.send(to, *shown, &Returned { result }, hints),
            Outcome::Failed(failure) => outlet.send(to, *shown, &**failure, hints),
            Outcome::Forgotten(_) => {}
        }
    }

    /// Takes a client's word on which of its connection's calls are over.
    pub(super) fn acknowledge(
        &mut self,
        conversation: &Conversation,
        ack: Ack<List<'_, CallId>>,
    ) -> Result<(), Failure> {
        let except = ack.except.take(ACK_EXCEPTIONS_MAX + 1).collect::<Result<Vec<_>, _>>()?;
        if except.len() > ACK_EXCEPTIONS_MAX || !except.is_sorted() {
            let message = format!("an Ack excepts at most {ACK_EXCEPTIONS_MAX} calls, in order");
            return Err(Failure::new(ErrorKind::Invalid, message));
        }
        let over = Over { below: ack.below, except: except.into() };
        let mut excepted = 0;
        for lease in conversation.sessions.values().filter_map(|session| session.lease.as_ref()) {
            excepted += lease.acknowledge(&over, &mut self.context.log);
            // Otherwise each session could add the whole list to the cost of one message.
            if excepted > ACK_EXCEPTIONS_MAX {
                let message = "the sessions of one connection must not share call numbers";
                return Err(Failure::new(ErrorKind::Invalid, message));
            }
        }
        Ok(())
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
