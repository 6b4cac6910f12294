//! The operations that have not ended, and the completions of those that have.

use std::collections::VecDeque;

use hashbrown::HashMap;
use splinter_wire::{CallId, ErrorKind, Route};

use super::pending::{Pending, SubmitOptions, Work};
use crate::outcome::Output;
use crate::{Completion, Error, Report, Result};

/// Callers wait for their own operations, so these are reached only by dropping futures or by
/// submitting without polling.
const PENDING_MAX: usize = 1 << 20;
const WAITING_BYTES_MAX: usize = 1 << 30;

const SPARE_MAX: usize = 4096;

/// Looking for expired operations visits them all, so it is done no more often than this.
const EXPIRY_INTERVAL_NS: u64 = 1_000_000;

pub(super) struct Operations<T> {
    pending: HashMap<CallId, Box<Pending<T>>>,
    /// How many of them fill at most half of that map. A fuller one would grow at some random later time.
    room: usize,
    /// The boxes of operations that have ended. An operation is too large to move at each step.
    spare: Vec<Box<Pending<T>>>,
    /// The size of the plain operations among the pending.
    pub(super) request_bytes: usize,
    /// The id that the last operation to be admitted was given.
    pub(super) last_call: CallId,
    /// No deadline comes before this.
    pub(super) expiry_ns: u64,
    /// Why no operation is admitted any more, if so.
    pub(super) broken: Option<Error>,
    pub(super) completions: VecDeque<Completion<T>>,
}

impl<T> Operations<T> {
    pub(super) fn new() -> Self {
        Self {
            pending: HashMap::new(),
            room: 0,
            spare: Vec::new(),
            request_bytes: 0,
            last_call: CallId(0),
            expiry_ns: u64::MAX,
            broken: None,
            completions: VecDeque::new(),
        }
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.pending.len()
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.pending.is_empty()
    }

    #[inline]
    pub(super) fn contains(&self, call: CallId) -> bool {
        self.pending.contains_key(&call)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Pending<T>> {
        self.pending.values().map(|pending| &**pending)
    }

    /// Gives an operation its id and its deadline, or ends it at once. The caller keeps it or ends it.
    #[inline(always)]
    pub(super) fn admit(
        &mut self,
        options: SubmitOptions,
        tag: Option<T>,
        work: Work,
        unsent_bytes: usize,
        now_ns: u64,
    ) -> Option<Box<Pending<T>>> {
        if let Some(error) = &self.broken {
            self.refuse(tag, error.clone());
            return None;
        }
        if self.len() >= PENDING_MAX || unsent_bytes.max(self.request_bytes) > WAITING_BYTES_MAX {
            self.refuse(tag, Error::new(ErrorKind::Overloaded, "too much is waiting to be sent"));
            return None;
        }
        if self.len() >= self.room {
            self.pending.reserve(self.len() + 8);
            self.room = self.pending.capacity() / 2;
        }
        self.last_call.0 += 1;
        let deadline_ns = now_ns.saturating_add(options.timeout_ns());
        self.expiry_ns = self.expiry_ns.min(deadline_ns);
        let route = Route { session: options.session, call: self.last_call, step: 0 };
        let mut pending = self.spare.pop().unwrap_or_default();
        *pending = Pending { tag, route, sends: 0, sent_ns: now_ns, deadline_ns, work };
        Some(pending)
    }

    #[inline]
    pub(super) fn keep(&mut self, pending: Box<Pending<T>>) {
        self.pending.insert(pending.route.call, pending);
    }

    #[inline]
    pub(super) fn take(&mut self, call: CallId) -> Option<Box<Pending<T>>> {
        self.pending.remove(&call)
    }

    /// Takes out the operations that `pick` picks, oldest first.
    pub(super) fn take_all(
        &mut self,
        pick: impl Fn(&Pending<T>) -> bool,
    ) -> std::vec::IntoIter<Box<Pending<T>>> {
        let mut picked: Vec<_> =
            self.pending.extract_if(|_, it| pick(it)).map(|(_, it)| it).collect();
        // The map's order is random, and a seeded run must be repeatable.
        picked.sort_unstable_by_key(|pending| pending.route.call);
        picked.into_iter()
    }

    /// Takes out the operations that are out of time, oldest first.
    pub(super) fn take_expired(&mut self, now_ns: u64) -> std::vec::IntoIter<Box<Pending<T>>> {
        let expired = self.take_all(|pending| pending.deadline_ns <= now_ns);
        let soonest_ns = self.iter().map(|pending| pending.deadline_ns).min();
        self.expiry_ns = soonest_ns.unwrap_or(u64::MAX).max(now_ns + EXPIRY_INTERVAL_NS);
        expired
    }

    /// Ends an operation that has been answered.
    #[inline(always)]
    pub(super) fn finish(
        &mut self,
        mut pending: Box<Pending<T>>,
        report: Report,
        output: Result<Output>,
    ) {
        self.complete(pending.tag.take(), report, output);
        if self.spare.len() < SPARE_MAX {
            pending.work = Work::Open;
            self.spare.push(pending);
        }
    }

    /// Ends an operation with an error and no report.
    pub(super) fn refuse(&mut self, tag: Option<T>, error: Error) {
        self.complete(tag, Report::default(), Err(error));
    }

    #[inline(always)]
    pub(super) fn complete(&mut self, tag: Option<T>, report: Report, output: Result<Output>) {
        if let Some(tag) = tag {
            self.completions.push_back(Completion { tag, report, output });
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use splinter_wire::{Placement, SessionId};

    use super::*;

    fn add(operations: &mut Operations<u64>, timeout_ms: u64, unsent_bytes: usize) {
        let timeout = Some(Duration::from_millis(timeout_ms));
        let options =
            SubmitOptions { session: SessionId(1), placement: Placement::Server, timeout };
        if let Some(pending) =
            operations.admit(options, Some(timeout_ms), Work::Open, unsent_bytes, 0)
        {
            operations.keep(pending);
        }
    }

    #[test]
    fn operations_expire_at_their_deadlines_and_oldest_first() {
        let mut operations = Operations::new();
        [20, 10, 30].into_iter().for_each(|timeout_ms| add(&mut operations, timeout_ms, 0));
        assert_eq!(operations.expiry_ns, 10_000_000);
        let tags: Vec<_> = operations.take_expired(20_000_000).flat_map(|it| it.tag).collect();
        assert_eq!((tags, operations.expiry_ns), (vec![20, 10], 30_000_000));
    }

    #[test]
    fn an_operation_is_refused_while_too_much_is_unsent() {
        let mut operations = Operations::new();
        add(&mut operations, 1, WAITING_BYTES_MAX + 1);
        let refused = operations.completions.pop_front().unwrap().output.err().unwrap();
        assert_eq!((refused.kind(), operations.len()), (ErrorKind::Overloaded, 0));
    }
}
