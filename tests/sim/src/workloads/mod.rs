//! What the clients do. Each workload sets up, makes requests, and checks its own history.

mod append;
mod bank;
mod graph;
mod registers;
mod ring;

use std::collections::BTreeMap;

use rand::rngs::SmallRng;

pub use self::append::check_lists;
pub use self::registers::check_register;
use crate::history::{Fate, Operation, Request};
use crate::violation::{Verdict, require};

/// What `survey` returns for an absent key.
const ABSENT: u32 = u32::MAX;

/// The words under each key at the end of a run. An absent key has none.
pub type State = BTreeMap<u32, Vec<u32>>;

/// A workload, by name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Transfers that keep a total.
    Bank,
    /// A ring of keys that must stay one ring.
    Ring,
    /// Transactions that read lists and append to them.
    Append,
    /// Plain gets, puts and deletes.
    Registers,
}

impl Kind {
    /// Every workload.
    pub const ALL: [Self; 4] = [Self::Bank, Self::Ring, Self::Append, Self::Registers];

    pub(crate) fn build(self, random: &mut SmallRng) -> Box<dyn Workload> {
        match self {
            Self::Bank => Box::new(bank::Bank::new(random)),
            Self::Ring => Box::new(ring::Ring::new(random)),
            Self::Append => Box::new(append::Append::new(random)),
            Self::Registers => Box::new(registers::Registers::new(random)),
        }
    }
}

pub(crate) trait Workload {
    /// The keys that are there at the start, each with its one word.
    fn set_up(&self) -> Vec<(u32, u32)>;

    /// The next request of a client that may just have had an outcome.
    fn next(&mut self, last: Option<&Operation>, random: &mut SmallRng) -> Request;

    /// Every key that it may have written.
    fn keys(&self) -> Vec<u32>;

    /// The call that shows all that its other calls depend on, if it has one.
    fn survey(&self) -> Option<Request> {
        None
    }

    /// Whether a request has written something if it succeeds.
    fn always_writes(&self, request: &Request) -> bool;

    /// Whether a request's function may return an error in a sound store.
    fn may_fail(&self, _: &Request) -> bool {
        false
    }

    fn check(&self, history: &[Operation], state: &State) -> Verdict;
}

/// Checks how often a write is found to have taken effect against what its client was told.
fn check_effects(operation: &Operation, times: usize) -> Verdict {
    require!(Once, times <= 1, "this took effect {times} times: {operation}");
    match operation.fate() {
        Fate::Done(_) => {
            require!(Durable, times == 1, "this is lost: {operation}");
        }
        Fate::Refused => {
            require!(Atomic, times == 0, "this took effect despite its error: {operation}");
        }
        Fate::Open => {}
    }
    Ok(())
}

/// The answers to calls of `survey`.
fn surveys(history: &[Operation]) -> impl Iterator<Item = (&Operation, &[u32])> {
    let calls = history.iter().filter(|it| matches!(it.request, Request::Call("survey", _)));
    calls.filter_map(|operation| Some((operation, operation.answer()?)))
}
