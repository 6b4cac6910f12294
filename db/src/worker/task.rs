//! A call at the server: first an arrival, which is small, and then a task, which can run.

use std::cell::Cell;
use std::sync::Arc;

use smallvec::SmallVec;
use splinter_sandbox::Call;
use splinter_wire::{Hints, Placement, Route};

use super::connection::Binding;
use super::explaining::LastVerdict;
use super::outlet::Recipient;
use crate::store::Ticket;
use crate::tenant::Share;

/// What a call is, whichever attempt at it is running.
pub(crate) struct Head {
    pub(super) binding: Arc<Binding>,
    /// Its tenant's index.
    pub(super) flow: u32,
    pub(super) route: Route,
    /// `Server` if the call may not move.
    pub(super) placement: Placement,
    pub(super) aborts: u64,
    pub(super) arrived_ns: u64,
    /// How long it had been with its client by then.
    pub(super) client_ns: u64,
    /// The compute that it is expected to need still, as its worker's backlog counts it.
    pub(super) expected_ns: u64,
    /// Its place on a slow lane.
    pub(super) lane_share: Option<Box<(Share, Share)>>,
    pub(super) last_verdict: Option<LastVerdict>,
}

impl Head {
    #[inline]
    pub(super) fn recipient(&self) -> Recipient<'_> {
        Recipient { peer: &self.binding.peer, route: self.route }
    }

    #[inline]
    pub(super) fn hints(&self) -> Hints {
        Hints { aborts: self.aborts, ..Hints::NONE }
    }

    #[inline]
    pub(super) fn flow(&self) -> usize {
        self.flow as usize
    }
}

/// A call that has not begun.
pub(crate) struct Arrival {
    pub(super) head: Head,
    pub(super) arguments: SmallVec<[u8; 32]>,
}

impl Arrival {
    #[inline]
    pub(super) fn bytes(&self) -> usize {
        size_of::<Self>() + self.arguments.len()
    }
}

/// What a task needs next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Need {
    /// To run for the first time in this attempt.
    Start,
    /// To have its wanted records looked up, and to go on.
    Resume,
    /// To have them looked up, and then to be placed like a task that has had its first slice.
    Pause,
    /// Another slice.
    Slice,
    /// To be committed and answered.
    Commit,
    /// To start again on this slow lane.
    Lane(usize),
}

pub(crate) struct Task {
    pub(super) head: Head,
    pub(super) call: Box<Call>,
    pub(super) need: Need,
    /// What it needs cannot be had yet, so it is to be parked.
    pub(super) is_blocked: bool,
    /// The compute at which its slice ends.
    pub(super) slice_end_ns: u64,
    /// The wait at which it pauses, or 0.
    pub(super) pause_at: u32,
    /// The longest that it has run at one go.
    pub(super) stretch_ns: u32,
    /// This attempt has outlasted its first slice.
    pub(super) is_long: bool,
    /// The pass in which it was admitted.
    pub(super) pass: u64,
    pub(super) ticket: Option<Box<Ticket>>,
    /// It has had its ticket's turn since this attempt began, so all its reads are reserved.
    pub(super) is_reserved: bool,
    /// When its first attempt began, and how much later its last did.
    pub(super) began_ns: u64,
    pub(super) retrying_ns: u64,
    /// What its policy last said against moving it.
    pub(super) why_kept: Cell<Option<&'static str>>,
}

impl Task {
    /// n: the records that it has accessed.
    #[inline]
    pub(super) fn records(&self) -> u64 {
        let accesses = self.call.accesses();
        (accesses.read_count() + accesses.write_count()) as u64
    }
}

/// A call in either form.
pub(crate) enum Work {
    Arrival(Arrival),
    Task(Task),
}
