//! The writes of the mix, kept where concurrency cannot blur what they must answer.
//!
//! Each write borrows a *cell*: one association and one object that no other call touches until it
//! has ended. Several cells share a list, so writes still conflict. Their types are not that of
//! friendship, so no query's answer changes.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use rand::RngExt;
use serde::{Deserialize, Serialize};
use splinter_client::{Completion, Polled};

use super::answers::{OBJECT_TYPE, expect_object, expect_page, object_data};
use super::mix::Kind;
use super::model::Entry;
use crate::error::expect;
use crate::{Error, Process, Random, Result, Target};

const TYPES: [u32; 2] = [1, 2];
const CELLS_PER_LIST: u64 = 16;

/// A client makes new cells until this many are idle. With more, few deletes would find anything.
const IDLE_CELLS_MIN: usize = 64;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Cell {
    /// The association's `id2`, which no other cell has.
    number: u64,
    /// An index into `TYPES`.
    side: usize,
    /// The association's time, while it exists.
    time: Option<u64>,
    object: Object,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Object {
    id: u64,
    /// What its data is made from, while it exists.
    stamp: Option<u64>,
}

impl Cell {
    fn id1(&self) -> u64 {
        self.number / CELLS_PER_LIST
    }
}

/// A write, and its cell as it was before.
#[derive(Clone, Copy, Debug)]
pub(super) struct Write {
    pub(super) kind: Kind,
    cell: Cell,
    /// The new time or data.
    stamp: u64,
}

/// What a client's writes have left.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Tracker {
    idle: VecDeque<Cell>,
    /// Objects whose cell has gone on to a newer one.
    retired: Vec<Object>,
    /// The lists of cells that were dropped, since a write to them may or may not have happened.
    in_doubt: BTreeSet<u64>,
}

/// Makes cells, and keeps the trackers that were handed in.
#[derive(Debug)]
pub(super) struct Cells {
    made: AtomicU64,
    process: Process,
    /// The id of no object, for a cell that has not added one yet.
    absent_id: u64,
    books: Tracker,
}

impl Cells {
    pub(super) fn new(absent_id: u64, process: Process) -> Self {
        Self { made: AtomicU64::new(0), process, absent_id, books: Tracker::default() }
    }

    /// Starts again, as a process that has written nothing.
    pub(super) fn restart(&mut self, process: Process) {
        *self = Self::new(self.absent_id, process);
    }

    pub(super) fn draw(&self, kind: Kind, tracker: &mut Tracker, random: &mut Random) -> Write {
        if tracker.idle.len() < IDLE_CELLS_MIN {
            let object = Object { id: self.absent_id, stamp: None };
            let number = self.process.unique(self.made.fetch_add(1, Relaxed));
            tracker.idle.push_front(Cell { number, side: 0, time: None, object });
        }
        let cell = tracker.idle.pop_front().expect("a cell is idle");
        // Equal times are listed in the order of adding, which no client knows, and every run draws
        // the same numbers. So a time ends in its cell's place in the list.
        let stamp = random.random::<u64>() / CELLS_PER_LIST * CELLS_PER_LIST;
        Write { kind, cell, stamp: stamp + cell.number % CELLS_PER_LIST }
    }

    pub(super) fn check_state(&mut self, target: &Target, trackers: Vec<Tracker>) -> Result<()> {
        for tracker in trackers {
            self.books.idle.extend(tracker.idle);
            self.books.retired.extend(tracker.retired);
            self.books.in_doubt.extend(tracker.in_doubt);
        }
        let current = self.books.idle.iter().map(|cell| cell.object);
        target.pipeline(
            &current.chain(self.books.retired.iter().copied()).collect::<Vec<_>>(),
            |object, tag, client| client.invoke(tag, Kind::ObjGet.function(), (object.id,)),
            |Object { id, stamp }, end| expect_object(format_args!("object {id}"), end, *stamp),
        )?;
        target.pipeline(
            &self.books.lists(),
            |((id1, atype), _), tag, client| {
                client.invoke(tag, Kind::AssocRange.function(), (id1, atype, 0, u64::MAX));
            },
            |((id1, atype), entries), end| {
                expect_page(format_args!("the list of node {id1} and type {atype}"), end, entries)
            },
        )
    }
}

impl Tracker {
    /// Every list whose content is known, by `id1` and type, newest first.
    fn lists(&self) -> Vec<((u64, u32), Vec<Entry>)> {
        let mut lists = BTreeMap::<_, Vec<Entry>>::new();
        for cell in self.idle.iter().filter(|cell| !self.in_doubt.contains(&cell.id1())) {
            for (side, atype) in TYPES.into_iter().enumerate() {
                let entry = cell.time.filter(|_| side == cell.side).map(|time| (cell.number, time));
                lists.entry((cell.id1(), atype)).or_default().extend(entry);
            }
        }
        lists.values_mut().for_each(|list| list.sort_by_key(|entry| std::cmp::Reverse(entry.1)));
        lists.into_iter().collect()
    }
}

impl Write {
    pub(super) fn submit(&self, tag: u64, client: &mut Polled) {
        let Cell { number: id2, side, object, .. } = self.cell;
        let (function, id1, atype) = (self.kind.function(), self.cell.id1(), TYPES[side]);
        let data = &object_data(self.stamp)[..];
        match self.kind {
            Kind::AssocAdd => client.invoke(tag, function, (id1, atype, id2, self.stamp)),
            Kind::AssocDelete => client.invoke(tag, function, (id1, atype, id2)),
            Kind::AssocChangeType => {
                client.invoke(tag, function, (id1, atype, id2, TYPES[1 - side]));
            }
            Kind::ObjAdd => client.invoke(tag, function, (OBJECT_TYPE, data)),
            Kind::ObjUpdate => client.invoke(tag, function, (object.id, data)),
            Kind::ObjDelete => client.invoke(tag, function, (object.id,)),
            kind => unreachable!("{kind:?} is no write"),
        }
    }

    /// Checks the answer and gives the cell back.
    pub(super) fn check(&self, tracker: &mut Tracker, completion: &Completion) -> Result<()> {
        let after = self.cell_after(completion).inspect_err(|error| match error {
            Error::Client(error) if !error.may_have_taken_effect() => {
                tracker.idle.push_back(self.cell);
            }
            _ => drop(tracker.in_doubt.insert(self.cell.id1())),
        })?;
        if self.kind == Kind::ObjAdd {
            tracker.retired.push(self.cell.object);
        }
        tracker.idle.push_back(after);
        Ok(())
    }

    fn cell_after(&self, completion: &Completion) -> Result<Cell> {
        let Self { kind, cell, stamp } = *self;
        let what = format_args!("{} on {cell:?}", kind.function());
        let with_object = |id, stamp| Cell { object: Object { id, stamp }, ..cell };
        let (has_assoc, has_object) = (cell.time.is_some(), cell.object.stamp.is_some());
        let (answer, after) = match kind {
            Kind::AssocAdd => (!has_assoc, Cell { time: Some(stamp), ..cell }),
            Kind::AssocDelete => (has_assoc, Cell { time: None, ..cell }),
            Kind::AssocChangeType => (has_assoc, Cell { side: 1 - cell.side, ..cell }),
            Kind::ObjUpdate => {
                (has_object, with_object(cell.object.id, has_object.then_some(stamp)))
            }
            Kind::ObjDelete => (has_object, with_object(cell.object.id, None)),
            Kind::ObjAdd => {
                let id = completion.result().map_err(|error| Error::of_call(what, error))?;
                return Ok(with_object(id, Some(stamp)));
            }
            kind => unreachable!("{kind:?} is no write"),
        };
        expect(what, completion.result(), answer).map(|()| after)
    }
}
