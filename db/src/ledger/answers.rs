//! A session's kept answers, in the order of their calls.

use std::collections::{BTreeMap, VecDeque};

use smallvec::SmallVec;
use splinter_wire::{CallId, Failure, Version};

/// What a call was answered.
#[derive(Clone, Debug)]
pub(crate) enum Outcome {
    Done(u64),
    Returned(SmallVec<[u8; 16]>),
    Failed(Box<Failure>),
    /// A long result of a call that wrote nothing. It bars the call under this lease only.
    Forgotten(u64),
}

#[derive(Clone, Debug)]
pub(crate) struct Kept {
    pub(crate) outcome: Outcome,
    /// The highest version that the answer shows.
    pub(crate) shown: Version,
    /// An answer with no writes is not logged: after a crash its call may as well run again.
    pub(crate) is_logged: bool,
}

impl Kept {
    #[inline]
    pub(super) fn bytes(&self) -> usize {
        let beside = match &self.outcome {
            Outcome::Returned(result) => result.len(),
            Outcome::Failed(failure) => failure.message.len(),
            Outcome::Done(_) | Outcome::Forgotten(_) => 0,
        };
        2 * size_of::<(CallId, Self)>() + beside
    }
}

/// Calls mostly end in the order of their numbers, and those cost only a place in a queue.
#[derive(Default)]
pub(super) struct Answers {
    rising: VecDeque<(CallId, Kept)>,
    late: BTreeMap<CallId, Kept>,
}

impl Answers {
    pub(super) fn len(&self) -> usize {
        self.rising.len() + self.late.len()
    }

    fn place_of(&self, call: CallId) -> Option<usize> {
        self.rising.binary_search_by_key(&call, |(call, _)| *call).ok()
    }

    pub(super) fn get(&self, call: CallId) -> Option<&Kept> {
        self.place_of(call).map(|place| &self.rising[place].1).or_else(|| self.late.get(&call))
    }

    /// Adds an answer, and returns the one that the call had.
    #[inline]
    pub(super) fn insert(&mut self, call: CallId, kept: Kept) -> Option<Kept> {
        let is_highest = self.rising.back().is_none_or(|(last, _)| *last < call)
            && self.late.last_key_value().is_none_or(|(last, _)| *last < call);
        if is_highest {
            self.rising.push_back((call, kept));
            return None;
        }
        match self.place_of(call) {
            Some(place) => Some(std::mem::replace(&mut self.rising[place].1, kept)),
            None => self.late.insert(call, kept),
        }
    }

    /// Offers `stays` each answer below a call, and forgets those that it refuses.
    pub(super) fn retain_below(
        &mut self,
        below: CallId,
        mut stays: impl FnMut(CallId, &Kept) -> bool,
    ) {
        self.late.extract_if(..below, |call, kept| !stays(*call, kept)).for_each(drop);
        while let Some((call, kept)) = self.rising.pop_front_if(|(call, _)| *call < below) {
            if stays(call, &kept) {
                self.late.insert(call, kept);
            }
        }
        if self.rising.capacity() > 8 * self.rising.len().max(1024) {
            self.rising.shrink_to(2 * self.rising.len());
        }
    }

    /// The calls that the last [`Answers::retain_below`] let stay below this one, in order.
    pub(super) fn left_below(&self, below: CallId) -> impl Iterator<Item = CallId> + Clone {
        self.late.range(..below).map(|(call, _)| *call)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (CallId, &Kept)> {
        let late = self.late.iter().map(|(call, kept)| (*call, kept));
        late.chain(self.rising.iter().map(|(call, kept)| (*call, kept)))
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::SmallRng;
    use rand::{RngExt, SeedableRng};
    use splinter_wire::Version;

    use super::*;
    use crate::ledger::Outcome;

    #[test]
    fn answers_behave_as_a_map_in_whatever_order_they_come() {
        let (mut answers, mut model) = (Answers::default(), BTreeMap::new());
        let mut random = SmallRng::seed_from_u64(1);
        for step in 0..5000 {
            let (call, shown) = (CallId(step / 2 + random.random_range(0..8)), Version(step));
            if random.random_ratio(1, 20) {
                let stays = |call: CallId| (call.0 + step).is_multiple_of(3);
                answers.retain_below(call, |call, _| stays(call));
                model.retain(|other, _| *other >= call || stays(*other));
                assert!(answers.left_below(call).eq(model.range(..call).map(|(call, _)| *call)));
            }
            assert_eq!(answers.get(call).map(|kept| kept.shown), model.get(&call).copied());
            let earlier =
                answers.insert(call, Kept { outcome: Outcome::Done(0), shown, is_logged: true });
            assert_eq!(earlier.map(|kept| kept.shown), model.insert(call, shown));
            assert_eq!(answers.len(), model.len());
        }
    }
}
