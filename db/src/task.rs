//! A call at the server: first an arrival, which is small, and then a task, which can run.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use smallvec::SmallVec;
use splinter_placement::{Costs, Verdict};
use splinter_sandbox::Call;
use splinter_store::{Fetches, Intent, NotYet, Ticket, Turn};
use splinter_wire::{Hints, Placement, Route};

use crate::allowance::Share;
use crate::script::Script;
use crate::session::{Binding, Recipient};
use crate::waiting::Waiting;

/// What a call is, whichever attempt at it is running.
pub(crate) struct Head {
    pub(crate) binding: Arc<Binding>,
    /// Its tenant's index.
    pub(crate) flow: u32,
    pub(crate) route: Route,
    /// `Server` if the call may not move.
    pub(crate) placement: Placement,
    /// Its policy has it scheduled as the ASFP paper does.
    pub(crate) follows_algorithm_1: bool,
    pub(crate) aborts: u64,
    pub(crate) arrived_ns: u64,
    /// How long it had been with its client by then.
    pub(crate) client_ns: u64,
    /// Its caller's timeout, or 0 for the usual one.
    pub(crate) timeout_ns: u64,
    /// The compute that it is expected to need still, as its worker's backlog counts it.
    pub(crate) expected_ns: u64,
    /// It is there once the call has gone to a slow lane, or has waited for the disk.
    pub(crate) held: Option<Box<Held>>,
    /// It is there if its caller has asked why it ran where it did, or what it did.
    pub(crate) inquiry: Option<Box<Inquiry>>,
    /// It is there once the call has waited for a change, and for a subscription.
    pub(crate) waiting: Option<Box<Waiting>>,
    /// It is there if the call is one of several in a transaction.
    pub(crate) script: Option<Box<Script>>,
}

/// What a call keeps through all its attempts.
#[derive(Default)]
pub(crate) struct Held {
    /// Its place on a slow lane.
    pub(crate) lane_share: Option<(Share, Share)>,
    pub(crate) fetches: Fetches,
}

/// What a caller is to be told about its call.
pub(crate) struct Inquiry {
    /// Why it ran where it did, in words or in JSON.
    pub(crate) wants_words: bool,
    pub(crate) wants_json: bool,
    pub(crate) wants_trace: bool,
    pub(crate) is_dry_run: bool,
    /// What its policy last said.
    pub(crate) verdict: Cell<Verdict>,
    /// The costs, and the queues S and C, on which it said that, if it has been asked.
    pub(crate) grounds: Cell<Option<(Costs, [u64; 2])>>,
}

impl Head {
    #[inline]
    pub(crate) fn recipient(&self) -> Recipient<'_> {
        Recipient { peer: &self.binding.peer, route: self.route }
    }

    #[inline]
    pub(crate) fn hints(&self) -> Hints {
        Hints { aborts: self.aborts, ..Hints::NONE }
    }

    #[inline]
    pub(crate) fn flow(&self) -> usize {
        self.flow as usize
    }

    #[inline]
    pub(crate) fn may_write(&self) -> bool {
        !self.binding.is_read_only || self.script.is_some()
    }

    /// Whether nobody waits for the answer, or the caller has lost the right to call.
    #[inline]
    pub(crate) fn is_unwanted(&self) -> bool {
        let binding = &self.binding;
        binding.peer.is_closed.load(Relaxed)
            || !binding.identity.is_valid()
            || binding.lease.as_ref().is_some_and(|lease| lease.is_over(self.route.call))
    }
}

/// A call that has not begun.
pub(crate) struct Arrival {
    pub(crate) head: Head,
    pub(crate) arguments: SmallVec<[u8; 32]>,
}

impl Arrival {
    #[inline]
    pub(crate) fn bytes(&self) -> usize {
        size_of::<Self>() + self.arguments.len()
    }
}

/// Where a task stands.
///
/// ```text
/// Starting ─▶ Running ─▶ Ended ─▶ answered, or Starting again after a conflict
///   │  ▲       │  ▲  ├─▶ Overran ─▶ Starting again, on a slow lane
///   ▼  │       ▼  │  └─▶ Watching ─▶ an arrival again, after a change
///  Queued     Paused, SliceOver, Blocked
/// ```
#[derive(Debug)]
pub(crate) enum State {
    /// An attempt is about to begin.
    Starting,
    /// The attempt is to begin anew after this, which mostly is its ticket's turn.
    Queued(NotYet),
    /// It goes on once the records that it wants have been looked up.
    Running,
    /// It has reached the wait after which it is expected to compute for long. Its records are
    /// looked up, and it is then placed like a task that has had its first slice.
    Paused,
    SliceOver,
    /// A record that it wants cannot be read yet.
    Blocked(NotYet),
    /// Its function has returned. It is to be committed and answered.
    Ended,
    /// Its function has called `wait`.
    Watching,
    /// It runs for too long without yielding, and is to start again on this slow lane.
    Overran(usize),
}

/// A task's place in the queues for keys that others want too.
pub(crate) struct Escalation {
    pub(crate) ticket: Ticket,
    /// It has had the turn since this attempt began, so all its reads are reserved.
    pub(crate) covers_all_reads: bool,
}

pub(crate) struct Task {
    pub(crate) head: Head,
    pub(crate) call: Box<Call>,
    pub(crate) state: State,
    pub(crate) escalation: Option<Box<Escalation>>,
    /// The compute at which its slice ends.
    pub(crate) slice_end_ns: u64,
    /// Under Algorithm 1, the compute up to which it ignores offers to yield even in class C.
    pub(crate) turn_end_ns: u64,
    /// The wait at which it pauses, or 0.
    pub(crate) pause_at: u32,
    /// The longest that it has run at one go.
    pub(crate) stretch_ns: u32,
    /// How many rounds have gone to prefetching its writes.
    pub(crate) warmings: u8,
    /// This attempt has outlasted its first slice.
    pub(crate) is_long: bool,
    /// When its first attempt began, and how much later its last did.
    pub(crate) began_ns: u64,
    pub(crate) retrying_ns: u64,
    /// What its policy last said against moving it.
    pub(crate) why_kept: Cell<Option<&'static str>>,
}

impl Task {
    #[inline(always)]
    pub(crate) fn new(head: Head, call: Box<Call>) -> Self {
        Self {
            head,
            call,
            state: State::Starting,
            escalation: None,
            slice_end_ns: 0,
            turn_end_ns: 0,
            pause_at: 0,
            stretch_ns: 0,
            warmings: 0,
            is_long: false,
            began_ns: u64::MAX,
            retrying_ns: 0,
            why_kept: Cell::new(None),
        }
    }

    /// n: the records that it has accessed. A page of a range is one, since a client fetches it at once.
    #[inline]
    pub(crate) fn records(&self) -> u64 {
        let accesses = self.call.accesses();
        (accesses.read_count() + accesses.write_count()) as u64
    }

    /// Whether it has yielded, and has turns as Algorithm 1 gives them.
    #[inline]
    pub(crate) fn takes_turns(&self) -> bool {
        self.is_long && self.head.follows_algorithm_1
    }

    /// Whether its turn is longer than a slice, and has not ended.
    #[inline]
    pub(crate) fn is_in_mid_turn(&self) -> bool {
        self.call.compute_ns() < self.turn_end_ns
    }

    /// Gives it a ticket, unless it has one.
    #[cold]
    pub(crate) fn escalate(&mut self) {
        // It can no longer move, and others will wait for it.
        (self.head.follows_algorithm_1, self.turn_end_ns) = (false, 0);
        let intent = if self.head.may_write() { Intent::Write } else { Intent::Read };
        let Head { binding, arrived_ns, .. } = &self.head;
        self.escalation.get_or_insert_with(|| {
            let ticket = binding.tenant().store.ticket(*arrived_ns, intent);
            Box::new(Escalation { ticket, covers_all_reads: false })
        });
    }

    /// Whether it has reserved keys for its whole attempt, so that writers are waiting for it.
    pub(crate) fn holds_reservations(&self) -> bool {
        self.escalation.as_ref().is_some_and(|escalation| escalation.covers_all_reads)
    }
}

impl Escalation {
    /// The turn of a task that may have been escalated.
    #[inline(always)]
    pub(crate) fn turn(escalation: &Option<Box<Self>>) -> Option<Turn<'_>> {
        escalation.as_ref().and_then(|escalation| escalation.ticket.turn())
    }
}

/// A call in either form.
pub(crate) enum Work {
    Arrival(Arrival),
    Task(Task),
}
