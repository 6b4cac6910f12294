//! Telling the server which calls are over, so that it forgets their answers or drops their work.

use splinter_wire::request::{ACK_EXCEPTIONS_MAX, Ack, WAITING_MAX};
use splinter_wire::{CallId, Hints, Items, Outbox, Route};

/// An acknowledgement visits every pending operation, so it waits for as many answers as there are
/// of those, and at least this many. It does not wait beyond this size or this time.
const ANSWERS_MIN: usize = 256;
const ANSWER_BYTES_MAX: usize = 1 << 20;
const DELAY_NS: u64 = 1_000_000_000;

pub(super) struct Acks {
    /// The highest call that has had a reply or has been given up.
    highest: CallId,
    /// What the server may be keeping.
    answers: usize,
    answer_bytes: usize,
    due_ns: u64,
}

impl Acks {
    pub(super) const fn new() -> Self {
        Self { highest: CallId(0), answers: 0, answer_bytes: 0, due_ns: u64::MAX }
    }

    #[inline]
    pub(super) fn note_answer(&mut self, call: CallId, bytes: usize, now_ns: u64) {
        self.highest = self.highest.max(call);
        (self.answers, self.answer_bytes) = (self.answers + 1, self.answer_bytes + bytes);
        self.due_ns = self.due_ns.min(now_ns + DELAY_NS);
    }

    /// The server should hear at once of a call that nobody waits for.
    pub(super) fn note_given_up(&mut self, call: CallId) {
        (self.highest, self.due_ns) = (self.highest.max(call), 0);
    }

    /// The last acknowledgement may have been lost with its connection.
    pub(super) fn repeat(&mut self) {
        if self.highest > CallId(0) {
            self.due_ns = 0;
        }
    }

    pub(super) fn due_ns(&self) -> u64 {
        self.due_ns
    }

    /// Whether to acknowledge now, with this many operations pending.
    #[inline]
    pub(super) fn is_due(&self, pending: usize, now_ns: u64) -> bool {
        self.answers >= ANSWERS_MIN.max(pending)
            || self.answer_bytes >= ANSWER_BYTES_MAX
            || now_ns >= self.due_ns
    }

    /// Acknowledges every call that is over, which is all but the `pending`, of which some are `waiting`.
    pub(super) fn send(
        &mut self,
        pending: impl Iterator<Item = CallId>,
        waiting: usize,
        outbox: &mut Outbox,
    ) {
        let (highest, most) = (self.highest, ACK_EXCEPTIONS_MAX + waiting.min(WAITING_MAX));
        let mut except: Vec<_> = pending.filter(|call| *call <= highest).collect();
        except.sort_unstable();
        let below = except.get(most).copied().unwrap_or(CallId(highest.0 + 1));
        let except = Items(except.iter().copied().take(most));
        outbox.push(Route::default(), &Ack { below, except }, Hints::NONE);
        *self = Self { highest, ..Self::new() };
    }
}

#[cfg(test)]
mod tests {
    use splinter_wire::{Request, each_envelope};

    use super::*;

    #[test]
    fn an_acknowledgement_leaves_out_the_calls_that_are_pending() {
        let (mut acks, mut outbox, mut sent) = (Acks::new(), Outbox::default(), Vec::new());
        acks.note_answer(CallId(5), 1, 0);
        assert!(!acks.is_due(3, DELAY_NS - 1) && acks.is_due(3, DELAY_NS));
        acks.send([4, 7, 2].map(CallId).into_iter(), 0, &mut outbox);
        each_envelope(outbox.pending(), |envelope| {
            let Ok((Request::Ack(ack), _)) = Request::decode(&envelope) else { panic!() };
            sent.push((ack.below.0, ack.except.flatten().map(|call| call.0).collect::<Vec<_>>()));
        });
        assert_eq!(sent, [(6, vec![2, 4])]);
        assert!(!acks.is_due(3, 2 * DELAY_NS));
    }
}
