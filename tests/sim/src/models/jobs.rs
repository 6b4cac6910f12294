//! Jobs, workers that wait for them without end, and subscribers to their progress.
//!
//! Long after the faults, a last call closes the queue and keeps the progress that it found. That ends
//! every wait. Whoever was still waiting must have had nothing to wake for.

use std::collections::BTreeMap;

use rand::RngExt;
use splinter_workloads::Random;

use super::model::{Model, State, check_effects};
use crate::history::{Effect, Operation, Request};
use crate::violation::{Verdict, require};

const QUEUED: u32 = 1_000_000;
const TAKEN: u32 = 1_100_000;
const CLOSED: u32 = 0;

/// What `take` returns after the close.
const TOO_LATE: u32 = u32::MAX;

pub(super) struct Jobs {
    pushes: u32,
    takes: u32,
    /// Above a half, jobs are left over at the end, and below it workers.
    push_chance: f64,
}

impl Jobs {
    pub(super) fn new(random: &mut Random) -> Self {
        Self { pushes: 0, takes: 0, push_chance: random.random_range(0.4..0.55) }
    }
}

fn calls<'a>(
    history: &'a [Operation],
    function: &'a str,
) -> impl Iterator<Item = (&'a Operation, u32)> {
    history.iter().filter_map(move |operation| match &operation.request {
        Request::Call(called, words) if *called == function => Some((operation, words[0])),
        _ => None,
    })
}

fn check_jobs(history: &[Operation], state: &State) -> Verdict {
    let mut jobs_of = BTreeMap::<u32, Vec<u32>>::new();
    for (push, job) in calls(history, "push") {
        let (queued, takers) = (state[&(QUEUED + job)].first(), &state[&(TAKEN + job)]);
        check_effects(push, queued.map_or(0, |&times| times as usize) + takers.len())?;
        takers.iter().for_each(|&taker| jobs_of.entry(taker).or_default().push(job));
    }
    for (take, taker) in calls(history, "take") {
        let jobs = jobs_of.remove(&taker).unwrap_or_default();
        match take.effect() {
            Effect::Done([] | [TOO_LATE]) => {
                require!(Atomic, jobs.is_empty(), "{jobs:?} went to nobody: {take}");
            }
            effect => {
                check_effects(take, jobs.len())?;
                let is_as_told = !matches!(effect, Effect::Done(told) if *told != jobs);
                require!(Atomic, is_as_told, "it took {jobs:?}: {take}");
            }
        }
        let has_slept = take.answer() == Some(&[TOO_LATE]) && state[&CLOSED][0] > 0;
        require!(Woken, !has_slept, "this waited while jobs were queued: {take}");
    }
    Ok(())
}

fn check_subscribers(history: &[Operation], state: &State) -> Verdict {
    let is_firm = history.iter().all(|operation| !operation.is_revocable);
    for operation in history {
        let (Request::Watch(seen), Some(now @ &[queued, taken, is_closed])) =
            (&operation.request, operation.answer())
        else {
            continue;
        };
        let latest = &state[&CLOSED];
        require!(Woken, is_closed == 0 || seen == latest, "it missed {latest:?}: {operation}");
        require!(Once, seen != now, "it had this result already: {operation}");
        let done_before = |function| {
            let is_it = |it: &Operation| {
                it.ended.order < operation.began.order
                    && it
                        .answer()
                        .is_some_and(|words| words.len() == usize::from(function == "take"))
            };
            calls(history, function).filter(|(it, _)| is_it(it)).count() as u32
        };
        let (mut pushed_min, mut taken_min) = (done_before("push"), done_before("take"));
        if let [queued, taken, _] = seen[..] {
            (pushed_min, taken_min) = (pushed_min.max(queued + taken), taken_min.max(taken));
        }
        let is_fresh = queued + taken >= pushed_min && taken >= taken_min;
        require!(Serializable, is_fresh || !is_firm, "this result is too old: {operation}");
    }
    Ok(())
}

impl Model for Jobs {
    fn set_up(&self) -> Vec<(u32, u32)> {
        Vec::new()
    }

    fn next(&mut self, _: Option<&Request>, random: &mut Random) -> Request {
        let (function, count) = match random.random_bool(self.push_chance) {
            _ if random.random_bool(0.25) => return Request::Watch(Vec::new()),
            true => ("push", &mut self.pushes),
            false => ("take", &mut self.takes),
        };
        *count += 1;
        Request::Call(function, vec![*count - 1])
    }

    fn keys(&self) -> Vec<u32> {
        let jobs = (0..self.pushes).flat_map(|job| [QUEUED + job, TAKEN + job]);
        jobs.chain([CLOSED]).collect()
    }

    fn closing(&self) -> Option<Request> {
        Some(Request::Call("close", Vec::new()))
    }

    fn always_writes(&self, request: &Request) -> bool {
        matches!(request, Request::Call("push", _))
    }

    fn check(&self, history: &[Operation], state: &State) -> Verdict {
        check_jobs(history, state)?;
        check_subscribers(history, state)
    }
}
