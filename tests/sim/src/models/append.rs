//! Transactions that read lists and append unique elements, checked in the manner of Elle.
//!
//! A final list gives the order of its key's writes, and a read shows where in that order it fell.
//! With real time that makes a graph, which has a cycle exactly if the history is not strictly
//! serializable. Keys go out of use and new ones come, so many reads find nothing.

use std::collections::BTreeMap;

use rand::RngExt;
use splinter_workloads::Random;

use super::graph::Graph;
use super::model::{Model, State, check_effects};
use crate::history::{Effect, Operation, Request};
use crate::violation::{Verdict, require};
use crate::{Rule, Violation};

pub(super) struct Append {
    /// The keys in use are this many from `first_key` on.
    width: u32,
    first_key: u32,
    /// The chance that a request moves them on by one.
    drift: f64,
    last_element: u32,
}

impl Append {
    pub(super) fn new(random: &mut Random) -> Self {
        let (width, drift) = (random.random_range(3..=8), random.random_range(0.05..0.6));
        Self { width, first_key: 0, drift, last_element: 0 }
    }
}

/// The keys of a request, each with the element that is appended to it, or 0.
fn steps(request: &Request) -> Vec<[u32; 2]> {
    match request {
        Request::Call(_, words) => words.as_chunks().0.to_vec(),
        Request::Get(key) => vec![[*key, 0]],
        _ => unreachable!("lists are only read and appended to"),
    }
}

fn appends(request: &Request) -> impl Iterator<Item = [u32; 2]> {
    steps(request).into_iter().filter(|[_, element]| *element != 0)
}

/// The list that each step read.
fn lists_in<'a>(request: &Request, mut words: &'a [u32]) -> Vec<&'a [u32]> {
    if matches!(request, Request::Get(_)) {
        return vec![words];
    }
    let next = || words.split_off_first().and_then(|len| words.split_off(..*len as usize));
    std::iter::from_fn(next).collect()
}

impl Model for Append {
    fn set_up(&self) -> Vec<(u32, u32)> {
        Vec::new()
    }

    fn next(&mut self, _: Option<&Request>, random: &mut Random) -> Request {
        self.first_key += u32::from(random.random_bool(self.drift));
        if random.random_bool(0.15) {
            return Request::Get(self.first_key + random.random_range(0..self.width));
        }
        let (count, mut words) = (random.random_range(1..=3), Vec::new());
        for offset in rand::seq::index::sample(random, self.width as usize, count) {
            self.last_element += 1;
            let element = if random.random_bool(0.55) { self.last_element } else { 0 };
            words.extend([self.first_key + offset as u32, element]);
        }
        Request::Call(if random.random_bool(0.05) { "append_and_fail" } else { "append" }, words)
    }

    fn keys(&self) -> Vec<u32> {
        (0..self.first_key + self.width).collect()
    }

    fn always_writes(&self, request: &Request) -> bool {
        appends(request).next().is_some()
    }

    fn may_fail(&self, request: &Request) -> bool {
        matches!(request, Request::Call("append_and_fail", _))
    }

    fn check(&self, history: &[Operation], state: &State) -> Verdict {
        check_lists(history, state)
    }
}

/// Checks that a history of appends is strictly serializable, and ends in `state`.
pub fn check_lists(history: &[Operation], state: &State) -> Result<(), Violation> {
    let writers = find_writers(history, state)?;
    let mut graph = Graph::of(history);
    for pair in writers.values().flat_map(|writers| writers.windows(2)) {
        graph.order(pair[0], pair[1], "appended before");
    }
    for (id, operation) in history.iter().enumerate() {
        let Effect::Done(words) = operation.effect() else { continue };
        let (steps, lists) = (steps(&operation.request), lists_in(&operation.request, words));
        require!(Atomic, steps.len() == lists.len(), "this is another's answer: {operation}");
        for ([key, _], list) in steps.into_iter().zip(lists) {
            let (last, writers) = (&state[&key], &writers[&key]);
            require!(
                Serializable,
                last.starts_with(list),
                "{key} ends as {last:?}, but {operation}"
            );
            if let Some(&writer) = writers[..list.len()].last() {
                graph.order(writer, id, "was seen by");
            }
            if let Some(&writer) = writers.get(list.len()) {
                graph.order(id, writer, "did not see");
            }
        }
    }
    graph.check()
}

/// The operation behind each element of each final list, once each is found to be there as often
/// as its client was led to believe.
fn find_writers(history: &[Operation], state: &State) -> Verdict<BTreeMap<u32, Vec<usize>>> {
    let mut writer_of = BTreeMap::new();
    for (id, operation) in history.iter().enumerate() {
        let mut first_times = None;
        for [key, element] in appends(&operation.request) {
            writer_of.insert((key, element), id);
            let times = state[&key].iter().filter(|other| **other == element).count();
            check_effects(operation, times)?;
            let is_whole = *first_times.get_or_insert(times) == times;
            require!(Atomic, is_whole, "only part of this took effect: {operation}");
        }
    }
    let writer = |key, element| {
        let stray = || Rule::Atomic.broken(format!("nobody appended {element} to {key}"));
        writer_of.get(&(key, element)).copied().ok_or_else(stray)
    };
    let of_list = |(&key, list): (&u32, &Vec<u32>)| {
        Ok((key, list.iter().map(|&element| writer(key, element)).collect::<Verdict<_>>()?))
    };
    state.iter().map(of_list).collect()
}
