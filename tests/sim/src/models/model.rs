//! What a model is, and the checks that several share.

use std::collections::BTreeMap;

use splinter_workloads::Random;

use crate::history::{Effect, Operation, Request};
use crate::violation::{Verdict, require};

/// What `survey` returns for an absent key.
pub(super) const ABSENT: u32 = u32::MAX;

/// The words under each key at the end of a run. An absent key has none.
pub type State = BTreeMap<u32, Vec<u32>>;

pub(crate) trait Model {
    /// The keys that are there at the start, each with its one word.
    fn set_up(&self) -> Vec<(u32, u32)>;

    /// The next request of a client that may just have had the outcome of `last`.
    fn next(&mut self, last: Option<&Request>, random: &mut Random) -> Request;

    /// Every key that it may have written.
    fn keys(&self) -> Vec<u32>;

    /// The call that shows all that its other calls depend on, if it has one.
    fn survey(&self) -> Option<Request> {
        None
    }

    /// The call that ends all waits, if its requests wait.
    fn closing(&self) -> Option<Request> {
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
pub(super) fn check_effects(operation: &Operation, times: usize) -> Verdict {
    require!(Once, times <= 1, "this took effect {times} times: {operation}");
    match operation.effect() {
        Effect::Done(_) => {
            require!(Durable, times == 1, "this is lost: {operation}");
        }
        Effect::Refused => {
            require!(Atomic, times == 0, "this took effect despite its error: {operation}");
        }
        Effect::Open => {}
    }
    Ok(())
}

/// The answers to calls of `survey`.
pub(super) fn surveys(history: &[Operation]) -> impl Iterator<Item = (&Operation, &[u32])> {
    let calls = history.iter().filter(|it| matches!(it.request, Request::Call("survey", _)));
    calls.filter_map(|operation| Some((operation, operation.answer()?)))
}
