//! Plain gets, puts and deletes, which must be linearizable.
//!
//! A client often reads a key and then writes it, or writes it and reads it back. Every put has its
//! own word and a key is deleted only once, so each read names the write that it saw.

use std::collections::{BTreeMap, BTreeSet};

use rand::RngExt;
use splinter_workloads::Random;

use super::model::{Model, State};
use crate::history::{Effect, Operation, Request};
use crate::violation::{Verdict, require};
use crate::{Rule, Violation};

/// The word that every key starts with.
const FIRST_WORD: u32 = 0;

pub(super) struct Registers {
    keys: u32,
    last_word: u32,
    deleted: BTreeSet<u32>,
}

impl Registers {
    pub(super) fn new(random: &mut Random) -> Self {
        Self { keys: random.random_range(2..=12), last_word: FIRST_WORD, deleted: BTreeSet::new() }
    }
}

impl Model for Registers {
    fn set_up(&self) -> Vec<(u32, u32)> {
        (0..self.keys).map(|key| (key, FIRST_WORD)).collect()
    }

    fn next(&mut self, last: Option<&Request>, random: &mut Random) -> Request {
        let (key, reads) = match last.filter(|_| random.random_bool(0.6)) {
            Some(Request::Put(key, _) | Request::Delete(key)) => (*key, true),
            Some(Request::Get(key)) => (*key, false),
            _ => (random.random_range(0..self.keys), random.random()),
        };
        if reads {
            return Request::Get(key);
        }
        if random.random_bool(0.15) && self.deleted.insert(key) {
            return Request::Delete(key);
        }
        self.last_word += 1;
        Request::Put(key, self.last_word)
    }

    fn keys(&self) -> Vec<u32> {
        (0..self.keys).collect()
    }

    fn always_writes(&self, request: &Request) -> bool {
        matches!(request, Request::Put(..))
    }

    fn check(&self, history: &[Operation], state: &State) -> Verdict {
        state
            .iter()
            .try_for_each(|(key, last)| check_register(history, *key, last.first().copied()))
    }
}

/// What is known of when one write's value was the key's: it had come by `since`, and it had not
/// gone before `until`. Both are places in the order of moments.
#[derive(Clone, Copy)]
struct Lifetime {
    write_began: usize,
    since: usize,
    until: usize,
}

/// Checks that one key, which starts as 0 and ends as `last`, is a linearizable register.
///
/// It is so if no read ends before its write begins, and no two values each have to come before
/// the other (Gibbons and Korach).
pub fn check_register(history: &[Operation], key: u32, last: Option<u32>) -> Result<(), Violation> {
    const END: usize = usize::MAX;
    let first = Lifetime { write_began: 0, since: 0, until: 0 };
    let (mut lifetimes, mut reads) = (BTreeMap::from([(Some(FIRST_WORD), first)]), Vec::new());
    for operation in history {
        let (began, ended) = (operation.began.order, operation.ended.order);
        let effect = operation.effect();
        let value = match (&operation.request, effect) {
            (_, Effect::Refused) => continue,
            (&Request::Put(other, word), _) if other == key => Some(word),
            (&Request::Delete(other), _) if other == key => None,
            (&Request::Get(other), Effect::Done(words)) if other == key => {
                reads.push((words.first().copied(), began, ended));
                continue;
            }
            _ => continue,
        };
        let since = if effect == Effect::Open { END } else { ended };
        lifetimes.insert(value, Lifetime { write_began: began, since, until: began });
    }
    for (value, began, ended) in reads.into_iter().chain([(last, END, END)]) {
        let stray = || Rule::Atomic.broken(format!("no write that counts made {key} {value:?}"));
        let lifetime = lifetimes.get_mut(&value).ok_or_else(stray)?;
        let is_in_time = lifetime.write_began < ended;
        require!(Serializable, is_in_time, "{key} was read as {value:?} before that was written");
        (lifetime.since, lifetime.until) = (lifetime.since.min(ended), lifetime.until.max(began));
    }
    for (value, lifetime) in &lifetimes {
        for (rival, other) in lifetimes.range(..value) {
            let overlap = lifetime.since < other.until && other.since < lifetime.until;
            require!(Serializable, !overlap, "{key} was {value:?} both before and after {rival:?}");
        }
    }
    Ok(())
}
