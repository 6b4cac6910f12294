//! What a run can be found to have done wrong.

use std::panic::{AssertUnwindSafe, catch_unwind};

/// A promise that the simulator checks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    /// What was acknowledged is not lost.
    Durable,
    /// Nothing takes effect twice.
    Once,
    /// An operation takes effect whole, and not at all if its error says so.
    Atomic,
    /// Operations appear to run one at a time, in an order that agrees with real time.
    Serializable,
    /// Every error and every unknown outcome has a fault that accounts for it.
    Explained,
    /// The server starts from whatever a crash leaves.
    Recovers,
    /// Once the faults stop, every operation ends and writes are taken.
    Live,
    /// No call sleeps through a change to what it has read, and no subscriber misses the last result.
    Woken,
    /// No two servers would serve a tenant at one time.
    OneOwner,
    /// A group keeps its time of day through a failover.
    Timely,
    /// Nothing panics.
    NoPanic,
}

/// A broken promise.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{rule:?}: {detail}")]
pub struct Violation {
    /// Which.
    pub rule: Rule,
    /// What shows it.
    pub detail: String,
}

pub(crate) type Verdict<T = ()> = Result<T, Violation>;

impl Rule {
    pub(crate) fn broken(self, detail: impl Into<String>) -> Violation {
        Violation { rule: self, detail: detail.into() }
    }
}

pub(crate) fn without_panic(play: impl FnOnce() -> Verdict) -> Verdict {
    catch_unwind(AssertUnwindSafe(play)).unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        Err(Rule::NoPanic.broken(text.or(panic.downcast_ref().copied()).unwrap_or("a panic")))
    })
}

/// Returns a violation of a rule unless a condition holds.
macro_rules! require {
    ($rule:ident, $condition:expr, $($detail:tt)*) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::Rule::$rule.broken(format!($($detail)*)));
        }
    };
}
pub(crate) use require;
