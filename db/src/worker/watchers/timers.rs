//! The times at which groups, and single calls of theirs, have something to do.

use std::collections::BTreeSet;

/// A call's place in its group: when it was submitted, and when it joined.
pub(super) type Age = (i64, u64);

/// A group's number, and one of its calls unless the time is the group's own.
pub(super) type Owner = (usize, Option<Age>);

#[derive(Default)]
pub(super) struct Timers(BTreeSet<(u64, Owner)>);

impl Timers {
    /// Moves a timer from one time to another. With none it is not set.
    pub(super) fn reset(&mut self, owner: Owner, old_ns: Option<u64>, new_ns: Option<u64>) {
        if let Some(old_ns) = old_ns {
            self.0.remove(&(old_ns, owner));
        }
        self.0.extend(new_ns.map(|new_ns| (new_ns, owner)));
    }

    pub(super) fn next_ns(&self) -> Option<u64> {
        self.0.first().map(|(due_ns, _)| *due_ns)
    }

    pub(super) fn take_due(&mut self, now_ns: u64) -> Option<Owner> {
        self.next_ns().filter(|&due_ns| due_ns <= now_ns)?;
        self.0.pop_first().map(|(_, owner)| owner)
    }
}
