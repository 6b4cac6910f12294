//! What one client knows about the order of its writes, and so which values must be gone.
//!
//! Calls in flight together have no order. But if write A had ended when write B was sent, then A's
//! value must not be seen by a call that is sent after B has ended, nor in the final state.
//!
//! ```text
//! ├─ A ─┤
//!         ├─ B ─┤              B's floor is the oldest call in flight when it is sent
//!             ├─ read ─┤       may see A
//!                 ├─ read ─┤   must not
//! ```
//!
//! A field therefore needs one number, the highest floor of its writes. B's floor takes force once
//! every call that overlapped B has ended, so a read need not remember anything.

use std::collections::{BTreeSet, VecDeque};

use serde::{Deserialize, Serialize};

/// Which write made a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Stamp {
    pub(super) writer: u64,
    /// The number of the call among all of that client's.
    pub(super) serial: u64,
}

impl Stamp {
    /// Of the value that a record was loaded or inserted with. Clients are numbered from 1.
    pub(super) const FIRST: Self = Self { writer: 0, serial: 0 };
}

/// A call's place in a history.
#[derive(Clone, Copy, Debug)]
pub(super) struct Ticket {
    pub(super) stamp: Stamp,
    /// Every call with a lower serial had ended when this one began.
    floor: u64,
}

/// One client's calls. A *cell* is whatever a write replaces whole: a field, or a record.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct History {
    pub(super) writer: u64,
    /// Every writer with a lower number had finished before this one began.
    first_peer: u64,
    /// The serial of the oldest call in flight, or else of the next.
    oldest: u64,
    /// Whether each call from the oldest on has ended.
    ended: VecDeque<bool>,
    /// Acknowledged writes whose floors are not yet in force.
    pending: VecDeque<Pending>,
    /// By cell; 0 if it has not been written.
    #[serde(with = "super::packed")]
    floors: Vec<u64>,
    /// Writes that got no answer, and so may take effect at any time.
    in_doubt: BTreeSet<u64>,
}

#[derive(Debug, Serialize, Deserialize)]
struct Pending {
    cell: usize,
    floor: u64,
    /// The first call that was sent after the write had ended.
    successor: u64,
}

impl History {
    /// A history with room for `cells`, which grows if it has to.
    pub(super) fn new(writer: u64, first_peer: u64, cells: usize) -> Self {
        let (ended, pending, in_doubt) = Default::default();
        Self { writer, first_peer, oldest: 1, ended, pending, floors: vec![0; cells], in_doubt }
    }

    #[inline]
    fn next_serial(&self) -> u64 {
        self.oldest + self.ended.len() as u64
    }

    /// Enters a call that is about to be sent.
    #[inline]
    pub(super) fn begin(&mut self) -> Ticket {
        let stamp = Stamp { writer: self.writer, serial: self.next_serial() };
        self.ended.push_back(false);
        Ticket { stamp, floor: self.oldest }
    }

    /// Enters that a call has written a cell. [`History::end`] must follow.
    #[inline]
    pub(super) fn wrote(&mut self, ticket: Ticket, cell: usize) {
        self.pending.push_back(Pending {
            cell,
            floor: ticket.floor,
            successor: self.next_serial(),
        });
    }

    /// Enters that a call may have written. [`History::end`] must follow.
    pub(super) fn may_have_written(&mut self, ticket: Ticket) {
        self.in_doubt.insert(ticket.stamp.serial);
    }

    /// Enters the end of a call, once what it read has been judged.
    #[inline]
    pub(super) fn end(&mut self, ticket: Ticket) {
        self.ended[(ticket.stamp.serial - self.oldest) as usize] = true;
        while self.ended.pop_front_if(|ended| *ended).is_some() {
            self.oldest += 1;
        }
        while let Some(write) = self.pending.pop_front_if(|write| write.successor <= self.oldest) {
            if write.cell >= self.floors.len() {
                self.floors.resize(write.cell + 1, 0);
            }
            self.floors[write.cell] = self.floors[write.cell].max(write.floor);
        }
    }

    /// Whether this client is known to have written a cell.
    #[inline]
    pub(super) fn has_written(&self, cell: usize) -> bool {
        self.floor(cell) > 0
    }

    #[inline]
    fn floor(&self, cell: usize) -> u64 {
        self.floors.get(cell).copied().unwrap_or(0)
    }

    /// Passes if a call that is in flight, or any later one, may find this stamp in a cell.
    #[inline]
    pub(super) fn judge(&self, cell: usize, stamp: Stamp) -> Result<(), &'static str> {
        let is_stale = if stamp.writer == self.writer {
            if stamp.serial >= self.next_serial() {
                return Err("a value that its writer has not sent");
            }
            stamp.serial < self.floor(cell) && !self.in_doubt.contains(&stamp.serial)
        } else {
            stamp.writer < self.first_peer && self.has_written(cell)
        };
        if is_stale { Err(STALE) } else { Ok(()) }
    }
}

pub(super) const STALE: &str = "a value that an acknowledged write had replaced";

#[cfg(test)]
mod tests {
    use super::*;

    fn history() -> History {
        History::new(5, 4, 1)
    }

    fn finish(history: &mut History, write: Ticket, cell: usize) -> Stamp {
        history.wrote(write, cell);
        history.end(write);
        write.stamp
    }

    fn write(history: &mut History, cell: usize) -> Stamp {
        let ticket = history.begin();
        finish(history, ticket, cell)
    }

    #[test]
    fn a_write_replaces_all_that_came_before_it_in_its_cell_and_nothing_else() {
        let mut history = history();
        let [old, elsewhere, new] = [7, 8, 7].map(|cell| write(&mut history, cell));
        let [earlier_run, peer] = [3, 4].map(|writer| Stamp { writer, serial: 1 });
        let unsent = Stamp { serial: new.serial + 1, ..new };
        let verdicts = [Stamp::FIRST, earlier_run, old, unsent, peer, new];
        let verdicts = verdicts.map(|stamp| history.judge(7, stamp).is_ok());
        assert_eq!(verdicts, [false, false, false, false, true, true]);
        assert!(history.judge(8, elsewhere).is_ok() && history.judge(9, Stamp::FIRST).is_ok());
    }

    #[test]
    fn either_of_two_overlapping_writes_may_be_the_last() {
        let mut history = history();
        let writes = [history.begin(), history.begin()];
        let stamps = writes.map(|write| finish(&mut history, write, 0));
        assert_eq!(stamps.map(|stamp| history.judge(0, stamp)), [Ok(()); 2]);
    }

    #[test]
    fn a_read_may_see_the_old_value_only_if_it_overlapped_the_write() {
        let mut history = history();
        let old = write(&mut history, 0);
        let (new, overlapping) = (history.begin(), history.begin());
        finish(&mut history, new, 0);
        let _later = history.begin();
        assert_eq!(history.judge(0, old), Ok(()));
        history.end(overlapping);
        assert_eq!(history.judge(0, old), Err(STALE));
    }

    #[test]
    fn a_write_in_doubt_may_land_late_or_never() {
        let mut history = history();
        let unanswered = history.begin();
        history.may_have_written(unanswered);
        history.end(unanswered);
        assert_eq!(history.judge(0, Stamp::FIRST), Ok(()));
        write(&mut history, 0);
        assert_eq!(history.judge(0, unanswered.stamp), Ok(()));
    }

    #[test]
    fn a_saved_history_judges_as_before_and_is_small() {
        let mut history = History::new(1, 1, 100_000);
        let [old, new] = [(); 2].map(|()| write(&mut history, 99_999));
        let json = serde_json::to_string(&history).unwrap();
        let history: History = serde_json::from_str(&json).unwrap();
        assert_eq!([old, new].map(|stamp| history.judge(99_999, stamp)), [Err(STALE), Ok(())]);
        assert!(json.len() < 20_000, "{} bytes", json.len());
    }
}
