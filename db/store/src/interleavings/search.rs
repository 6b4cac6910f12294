//! The search over schedules.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use loom::thread::{Builder, JoinHandle};
use splinter_txn::sync::memory;

use crate::model::epoch;

const STACK_WORDS: usize = 1 << 14;

/// Runs a scenario under every schedule with at most this many preemptions, and returns its
/// outcomes. A test names them all, so it also fails if the race that it is about never happens.
pub(crate) fn outcomes<T: Ord + Send + 'static>(
    preemptions: usize,
    scenario: impl Fn() -> T + Copy + Send + Sync + 'static,
) -> Vec<T> {
    let mut search = loom::model::Builder::new();
    search.preemption_bound.get_or_insert(preemptions);
    search.max_branches = 20_000;
    let all = Arc::new(Mutex::new(BTreeSet::new()));
    let found = all.clone();
    search.check(move || {
        epoch::begin();
        // The stack of loom's first thread is too small.
        let outcome = spawn(scenario).join().unwrap();
        epoch::end();
        memory::end();
        found.lock().unwrap().insert(outcome);
    });
    std::mem::take(&mut *all.lock().unwrap()).into_iter().collect()
}

pub(crate) fn spawn<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
    Builder::new().stack_size(STACK_WORDS).spawn(work).unwrap()
}
