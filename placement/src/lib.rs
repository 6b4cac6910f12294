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
mod measurements;
mod policy;
mod pressure;

use splinter_wire::Placement;

pub use asfp::{LONG_TURN_NS, is_overloaded, threshold_ns, turn_ns};
pub use habit::{Habit, PAUSED_NS_MIN, Sample};
pub use measurements::{Call, ClientView, Costs, Load, Pass};
pub use policy::{Policy, Verdict};
pub use pressure::{ClientPressure, Pressure, WorkerPressure};

/// The policy of a placement, unless that is fixed.
#[inline]
pub fn policy(placement: Placement) -> Option<&'static dyn Policy> {
    match placement {
        Placement::Auto => Some(&auto::Auto),
        Placement::Asfp => Some(&asfp::Asfp),
        _ => None,
    }
}
