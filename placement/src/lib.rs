//! The policies that decide where calls run (internal).
//!
//! A policy is plain functions of measurements, in two halves. The server and the client measure,
//! ask the policy that a call names, and do as it says.
//!
//! ```text
//! client: starts_on_client? ─no─▶ server: a first slice ─▶ place? ─stays─▶ a pass ─▶ place? ...
//!            ▲                                               │ moves
//!            └────────── advice, on the replies ─────────────┴─▶ pushback
//! ```

#![forbid(unsafe_code)]

mod asfp;
mod auto;
mod habit;
mod pressure;
mod terms;

use splinter_wire::Placement;

pub use asfp::is_overloaded;
pub use habit::{Habit, PAUSED_NS_MIN, Sample};
pub use pressure::{ClientPressure, Pressure, WorkerPressure};
pub use terms::{Call, Costs, Load, Outlook, Pass};

/// A way of placing calls.
pub trait Policy: Sync {
    /// The server's half. It is asked about a call that is free to move: when that outlasts its
    /// first slice or is abandoned for not yielding, and at the end of each pass, youngest first.
    fn place(&self, call: &Call, costs: Costs, load: &Load) -> Verdict;

    /// Whether the server acts on a function's [`Habit`]: it advises the client of it, and asks
    /// about a long call as soon as that has its records.
    fn uses_habits(&self) -> bool {
        false
    }

    /// The client's half. It is asked about each call of a function that it has advice on.
    fn starts_on_client(&self, _outlook: &Outlook) -> bool {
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

/// The policy of a placement, unless that is fixed.
#[inline]
pub fn policy(placement: Placement) -> Option<&'static dyn Policy> {
    match placement {
        Placement::Auto => Some(&auto::Auto),
        Placement::Asfp => Some(&asfp::Asfp),
        _ => None,
    }
}
