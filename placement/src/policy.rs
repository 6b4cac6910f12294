//! The interface that every placement policy implements.

use crate::{Call, ClientView, Costs, Load};

/// A way of placing calls.
pub trait Policy: Sync {
    /// The server's half. It is asked about a call that is free to move: when that outlasts its
    /// first slice or is abandoned for not yielding, and at the end of each pass, youngest first.
    fn place(&self, call: &Call, costs: Costs, load: &Load) -> Verdict;

    /// Whether the server acts on a function's [`Habit`](crate::Habit): it advises the client of
    /// it, and asks about a long call as soon as that has its records.
    fn uses_habits(&self) -> bool {
        false
    }

    /// Whether its calls are scheduled as in the ASFP paper's Algorithm 1: they begin only between
    /// two passes, and yield at their first offer once they are in class C.
    fn follows_algorithm_1(&self) -> bool {
        false
    }

    /// The client's half. It is asked about each call of a function that it has advice on.
    fn starts_on_client(&self, _view: &ClientView) -> bool {
        false
    }
}

/// What becomes of a call on the server, and why, in words that can follow "because".
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// It goes on where it is.
    Stays(&'static str),
    /// It is pushed back.
    Moves(&'static str),
}
