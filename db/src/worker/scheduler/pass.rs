//! One tenant's pass, in which each of its tasks has one turn.
//!
//! For most tasks a turn is a slice, and new calls begin whenever they come. Calls that follow the
//! ASFP paper's Algorithm 1 begin only at the start of a pass, at most B of them, and the length of
//! their turns comes from [`turn_ns`](splinter_placement::turn_ns).

use crate::task::Task;

/// A worker's time so far.
#[derive(Clone, Copy, Default)]
pub(super) struct Times {
    pub(super) task_ns: u64,
    pub(super) dispatch_ns: u64,
}

#[derive(Default)]
pub(super) struct CurrentPass {
    /// The worker's time when it began.
    pub(super) began: Times,
    /// How many tasks have yet to begin their turn.
    turns_left: usize,
    /// How many more calls that follow Algorithm 1 may begin.
    room: usize,
    /// Some have begun in this step. The turns wait for the next, since their length depends on how
    /// many calls have arrived meanwhile.
    has_just_admitted: bool,
    /// A task has run on past its offers to yield.
    has_had_long_turn: bool,
}

impl CurrentPass {
    #[inline]
    pub(super) fn new(began: Times, tasks: usize, room: usize) -> Self {
        Self { began, turns_left: tasks, room, ..Self::default() }
    }

    /// Whether a call that follows Algorithm 1 may begin.
    #[inline]
    pub(super) fn has_room(&self) -> bool {
        self.room > 0
    }

    /// Counts such a call, for which it has room.
    #[inline]
    pub(super) fn admit(&mut self) {
        (self.room, self.has_just_admitted) = (self.room - 1, true);
    }

    /// Begins a step. Had its tasks yielded at every offer, a pass with long turns would have ended
    /// many times by now. So once the worker `is_overloaded`, the present turn is its last.
    pub(super) fn begin_step(&mut self, is_overloaded: bool) {
        if std::mem::take(&mut self.has_just_admitted) {
            self.room = 0;
        }
        if self.has_had_long_turn && is_overloaded {
            self.turns_left = 0;
        }
    }

    /// Whether it is over, where `next` is the first task in the queue.
    pub(super) fn has_ended(&self, next: &Task) -> bool {
        self.turns_left == 0 && !next.is_in_mid_turn()
    }

    /// Whether that task may run now. Under Algorithm 1 none has a second turn in a pass.
    pub(super) fn is_due(&self, next: &Task) -> bool {
        !(next.takes_turns() && (self.has_just_admitted || self.has_ended(next)))
    }

    /// Counts a task that is about to run. If that begins its turn, the turn lasts `turn_ns`.
    pub(super) fn run(&mut self, task: &mut Task, turn_ns: u64) {
        self.room = 0;
        if task.is_in_mid_turn() {
            return;
        }
        self.turns_left = self.turns_left.saturating_sub(1);
        if task.takes_turns() {
            task.turn_end_ns = task.call.compute_ns() + turn_ns;
            self.has_had_long_turn |= turn_ns > 0;
        }
    }

    /// Counts a task that has joined the queue, and has a turn in this pass.
    pub(super) fn add_turn(&mut self) {
        self.turns_left += 1;
    }

    /// Tasks have been taken out of the queue, and this many are left.
    pub(super) fn limit_turns(&mut self, tasks: usize) {
        self.turns_left = self.turns_left.min(tasks);
    }
}
