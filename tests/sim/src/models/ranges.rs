//! Calls and plain operations on an ordered table, checked against a `BTreeMap`.
//!
//! Each request stays within one group of neighbouring keys, and each group gets only a few. So a
//! search can try every order of them. A call that may write leaves its answer in a receipt, which
//! no other call reads: only the validation of its ranges keeps it from a phantom.

use std::collections::{BTreeMap, BTreeSet};

use rand::RngExt;
use splinter_workloads::Random;

use super::model::{Model, State, check_effects};
use crate::Violation;
use crate::history::{Effect, ORDERED_KEYS, Operation, Request, Span};
use crate::plan::pick;
use crate::violation::{Verdict, require};

const GROUP_KEYS: u32 = 6;

/// The search takes time that is exponential in this.
const GROUP_REQUESTS_MAX: u32 = 16;

/// What a step of a call does. `functions/sim.rs` goes by these numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    /// Reads its key.
    Get,
    /// Reads the rows of its span.
    Rows,
    /// Counts them.
    Count,
    /// Reads them and deletes them.
    Take,
    /// Counts them, and writes its key if there are fewer than three.
    Join,
    /// Writes its key.
    Put,
    /// Writes its key, which expires in a millisecond.
    Lease,
    /// Deletes its key.
    Delete,
}

impl Verb {
    const ALL: [Self; 8] = {
        use Verb::*;
        [Get, Rows, Count, Take, Join, Put, Lease, Delete]
    };

    /// The words of a step.
    pub fn step(self, key: u32, [low, high, is_reversed, skip, limit]: Span) -> Step {
        [self as u32, key, low, high, is_reversed, skip, limit]
    }
}

/// A verb, a key and a span.
type Step = [u32; 7];

/// For each key that is present, its word and whether it expires.
type Rows = BTreeMap<u32, (u32, bool)>;

pub(super) struct Ranges {
    /// So many groups have rows at the start. With none, the first write makes the table.
    filled_groups: u32,
    group: u32,
    requests_left: u32,
    /// Each write has a word of its own, which for a call is also the key of its receipt.
    last_word: u32,
}

fn first_key_of(group: u32) -> u32 {
    ORDERED_KEYS.start + group * GROUP_KEYS
}

impl Ranges {
    pub(super) fn new(random: &mut Random) -> Self {
        Self { filled_groups: pick(random, &[0, 5, 50]), group: 0, requests_left: 0, last_word: 0 }
    }

    fn key(&self, random: &mut Random) -> u32 {
        first_key_of(self.group) + random.random_range(0..GROUP_KEYS)
    }

    fn span(&self, random: &mut Random) -> Span {
        let [below, above] = [(); 2].map(|()| pick(random, &[0, 0, 0, 1, 2, 3]));
        let (low, high) = (first_key_of(self.group) + below, first_key_of(self.group + 1) - above);
        let (skip, limit) = (pick(random, &[0, 0, 0, 1, 2]), pick(random, &[1, 2, 9, 9]));
        [low, high, random.random_range(0..2), skip, limit]
    }

    fn steps(&self, verbs: &[Verb], random: &mut Random) -> Vec<u32> {
        let count = random.random_range(1..=4);
        let step = |_| pick(random, verbs).step(self.key(random), self.span(random));
        (0..count).flat_map(step).collect()
    }
}

impl Model for Ranges {
    fn set_up(&self) -> Vec<(u32, u32)> {
        (first_key_of(0)..first_key_of(self.filled_groups)).step_by(2).map(|key| (key, 0)).collect()
    }

    fn next(&mut self, _: Option<&Request>, random: &mut Random) -> Request {
        if self.requests_left == 0 {
            self.group += random.random_range(1..=3);
            self.requests_left = random.random_range(GROUP_REQUESTS_MAX / 2..=GROUP_REQUESTS_MAX);
        }
        self.requests_left -= 1;
        self.last_word += 1;
        match random.random_range(0..20) {
            0 => Request::Get(self.key(random)),
            1 => Request::Delete(self.key(random)),
            // A plain put would make a missing table unordered.
            2..4 if self.filled_groups > 0 => Request::Put(self.key(random), self.last_word),
            4..6 => Request::Range(self.span(random)),
            6..9 => Request::Call("look", self.steps(&Verb::ALL[..=Verb::Count as usize], random)),
            _ => Request::Call(
                "edit",
                [self.steps(&Verb::ALL, random), vec![self.last_word]].concat(),
            ),
        }
    }

    fn keys(&self) -> Vec<u32> {
        let end = first_key_of(self.filled_groups.max(self.group + 1));
        (1..=self.last_word).chain(first_key_of(0)..end).collect()
    }

    fn always_writes(&self, request: &Request) -> bool {
        matches!(request, Request::Put(..) | Request::Call("edit", _))
    }

    fn check(&self, history: &[Operation], state: &State) -> Verdict {
        check_ranges(history, &self.set_up(), state)
    }
}

/// An operation that has, or may have, a place in its group's order.
struct Candidate<'a> {
    operation: &'a Operation,
    steps: Vec<Step>,
    /// What it writes.
    word: u32,
    /// There is none for a plain write that may have had no effect.
    answer: Option<&'a [u32]>,
    /// It took effect before this moment.
    ended: usize,
}

impl<'a> Candidate<'a> {
    fn of(operation: &'a Operation, state: &'a State) -> Verdict<Option<Self>> {
        let plain = |verb: Verb, key| vec![verb.step(key, Span::default())];
        let (steps, word) = match operation.request {
            Request::Call(_, ref words) => {
                let (steps, receipt) = words.as_chunks();
                (steps.to_vec(), receipt.first().copied().unwrap_or(0))
            }
            Request::Get(key) => (plain(Verb::Get, key), 0),
            Request::Put(key, word) => (plain(Verb::Put, key), word),
            Request::Delete(key) => (plain(Verb::Delete, key), 0),
            Request::Range(span) => (vec![Verb::Rows.step(span[0], span)], 0),
            Request::Order | Request::Watch(_) => unreachable!("the model makes neither"),
        };
        let (mut answer, ended) = match operation.effect() {
            Effect::Done(words) => (Some(words), operation.ended.order),
            Effect::Refused | Effect::Open => (None, usize::MAX),
        };
        if matches!(operation.request, Request::Call("edit", _)) {
            let receipt = state[&word].split_first();
            check_effects(operation, receipt.map_or(0, |(times, _)| *times as usize))?;
            let kept = receipt.map(|(_, answer)| answer);
            require!(
                Atomic,
                answer.is_none() || answer == kept,
                "{kept:?} was kept of {operation}"
            );
            answer = kept;
        }
        let is_plain_write = matches!(operation.request, Request::Put(..) | Request::Delete(_));
        let counts = answer.is_some() || (is_plain_write && operation.effect() == Effect::Open);
        Ok(counts.then_some(Self { operation, steps, word, answer, ended }))
    }

    /// The rows that it leaves, if it would have given its answer from these.
    fn apply(&self, rows: &Rows) -> Option<Rows> {
        let (mut rows, mut seen) = (rows.clone(), Vec::new());
        for &[verb, key, low, high, is_reversed, skip, limit] in &self.steps {
            let mut found = Vec::from_iter(rows.range(low..high).map(|(key, it)| [*key, it.0]));
            if is_reversed != 0 {
                found.reverse();
            }
            let found = Vec::from_iter(found.into_iter().skip(skip as usize).take(limit as usize));
            let verb = Verb::ALL[verb as usize];
            match verb {
                Verb::Get => seen.extend(rows.get(&key).map(|it| it.0)),
                Verb::Rows | Verb::Take => seen.extend(found.as_flattened()),
                Verb::Count | Verb::Join => seen.push(found.len() as u32),
                Verb::Put | Verb::Lease | Verb::Delete => {}
            }
            match verb {
                Verb::Take => found.iter().for_each(|[key, _]| _ = rows.remove(key)),
                Verb::Join if found.len() < 3 => _ = rows.insert(key, (self.word, false)),
                Verb::Put | Verb::Lease => _ = rows.insert(key, (self.word, verb == Verb::Lease)),
                Verb::Delete => _ = rows.remove(&key),
                Verb::Get | Verb::Rows | Verb::Count | Verb::Join => {}
            }
        }
        self.answer.is_none_or(|answer| answer == seen).then_some(rows)
    }
}

#[derive(Default)]
struct Group<'a> {
    first: Rows,
    candidates: Vec<Candidate<'a>>,
    last: Rows,
}

impl Group<'_> {
    /// Whether some order that agrees with real time gives every answer, and the last rows. A lease
    /// may expire at any point of it, and has by the end.
    fn is_serializable(&self) -> bool {
        // Each point of the search has a bit for each candidate that is still to come, and the rows.
        let mut points = vec![((1_u32 << self.candidates.len()) - 1, self.first.clone())];
        let mut visited = BTreeSet::new();
        while let Some((left, rows)) = points.pop() {
            if !visited.insert((left, rows.clone())) {
                continue;
            }
            let to_come = || (0..).zip(&self.candidates).filter(|(bit, _)| left >> bit & 1 == 1);
            if rows == self.last && to_come().all(|(_, it)| it.answer.is_none()) {
                return true;
            }
            for (lease, _) in rows.iter().filter(|(_, (_, expires))| *expires) {
                let mut rows = rows.clone();
                rows.remove(lease);
                points.push((left, rows));
            }
            let first_end = to_come().map(|(_, it)| it.ended).min();
            let next = to_come().filter(|(_, it)| Some(it.operation.began.order) < first_end);
            points.extend(next.filter_map(|(bit, it)| Some((left ^ 1 << bit, it.apply(&rows)?))));
        }
        false
    }
}

/// Checks that a history on the ordered table is strictly serializable, given the keys that it
/// starts with, and ends in `state`.
pub fn check_ranges(
    history: &[Operation],
    first: &[(u32, u32)],
    state: &State,
) -> Result<(), Violation> {
    let mut groups = BTreeMap::<u32, Group<'_>>::new();
    let group_of = |key: u32| (key - ORDERED_KEYS.start) / GROUP_KEYS;
    for &(key, word) in first {
        groups.entry(group_of(key)).or_default().first.insert(key, (word, false));
    }
    for (&key, words) in state.range(ORDERED_KEYS) {
        let row = words.first().map(|&word| (key, (word, false)));
        groups.entry(group_of(key)).or_default().last.extend(row);
    }
    for operation in history {
        if let Some(candidate) = Candidate::of(operation, state)? {
            groups.entry(group_of(candidate.steps[0][1])).or_default().candidates.push(candidate);
        }
    }
    for group @ Group { first, candidates, last } in groups.values() {
        require!(
            Serializable,
            group.is_serializable(),
            "no order of these leads from {first:?} to {last:?}:{}",
            String::from_iter(candidates.iter().map(|it| format!("\n  {}", it.operation)))
        );
    }
    Ok(())
}
