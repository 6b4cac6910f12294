//! Reading a range of an ordered table, at one instant.

use splinter_api::abi::unordered_message;
use splinter_api::query::{Page, Query, ROW_BYTES};
use splinter_txn::{AccessSet, Entry, Record, RecordRef, prefetch};
use splinter_wire::{ErrorKind, Failure, Put, Version};

use crate::commit::Refusal;
use crate::context::{CommitLog, Context};
use crate::not_yet::NotYet;
use crate::read::{LastTable, Probe};
use crate::reservations::Turn;
use crate::store::Store;
use crate::sync::epoch::Guard;
use crate::table::Table;
use crate::tree::{Reading, Unsound};

/// A call is given a range in pages of about this size, so that other work can run between them.
pub const PAGE_BYTES: usize = 256 << 10;

/// A read deletes the expired records of this many leaves, and then lets other work run.
const EXPIRY_ROUNDS_MAX: usize = 16;

/// The writes among this many of a transaction's last entries are prefetched.
const WARMED_ENTRIES_MAX: usize = 8;

/// How many rows ahead a record is prefetched.
const LEAD: usize = 16;

/// A query, and what it is for.
pub struct RangeRead<'a> {
    /// The query.
    pub query: Query<'a>,
    /// The answer ends with the row that takes it past this size.
    pub bytes_max: usize,
    /// Its call will mostly wait for the log anyway. So the answer has the version of the whole table,
    /// by which a commit can tell at a glance that nothing has changed.
    pub may_write: bool,
}

impl<'a> From<Query<'a>> for RangeRead<'a> {
    /// A page, for a reader.
    fn from(query: Query<'a>) -> Self {
        Self { query, bytes_max: PAGE_BYTES, may_write: false }
    }
}

/// The answer to a query, or the start of it.
#[derive(Default)]
pub struct Selected<'g> {
    /// The highest version that it shows, by a record or by the lack of one.
    pub version: Version,
    /// Whether it ends early, because it has grown too large.
    pub is_cut: bool,
    skipped: u64,
    rows: Vec<RecordRef<'g>>,
    /// What they take in a page.
    rows_len: usize,
    /// There may be keys beyond its last row.
    has_stop: bool,
}

impl Selected<'_> {
    #[inline(always)]
    fn stop(&self) -> Option<&[u8]> {
        self.rows.last().filter(|_| self.has_stop).map(|last| last.key())
    }

    /// The length of its bytes, as a [`Page`].
    #[inline]
    pub fn bytes(&self) -> usize {
        Page::head_len(self.stop()) + self.rows_len
    }

    #[inline]
    fn write(&self, zeroes: &mut [u8]) {
        let rows = self.rows.iter().map(|row| (row.key(), row.value()));
        Page::write(self.skipped, self.stop(), rows, zeroes);
    }

    /// Those bytes as a record with its version, which is how a read set holds them.
    pub fn to_record(&self) -> Record {
        let len = self.bytes();
        let mut record = Record::zeroed(&[], len);
        // SAFETY: the value has that length, and nobody has read it.
        self.write(unsafe { std::slice::from_raw_parts_mut(record.value_start(), len) });
        record.get().stamp(self.version);
        record
    }

    /// Measures its rows, and ends it with the one that takes it past `bytes_max`.
    fn cut(&mut self, bytes_max: usize) {
        let warm = |row: &RecordRef<'_>| prefetch(row.address() as *const u8);
        self.rows.iter().take(LEAD).for_each(warm);
        let (mut bytes, mut rows_len) = (0, 0);
        let last = (0..self.rows.len()).position(|place| {
            self.rows.get(place + LEAD).into_iter().for_each(warm);
            let len = self.rows[place].key().len() + self.rows[place].value_len();
            bytes += ROW_BYTES + len;
            rows_len += Page::row_len(len);
            bytes > bytes_max
        });
        self.rows_len = rows_len;
        if let Some(last) = last {
            self.rows.truncate(last + 1);
            (self.is_cut, self.has_stop) = (true, true);
        }
    }
}

impl Put for &Selected<'_> {
    /// Writes it as the bytes of its page.
    #[inline]
    fn put(&self, out: &mut Vec<u8>) {
        let len = self.bytes();
        (len as u64).put(out);
        let start = out.len();
        out.resize(start + len, 0);
        self.write(&mut out[start..]);
    }
}

impl Store {
    /// Answers a query. With a turn, what it has passed stays as it is until the turn is over.
    pub fn range<'g>(
        &'g self,
        name: &[u8],
        RangeRead { query, bytes_max, may_write }: RangeRead<'_>,
        turn: Option<Turn<'_>>,
        context: &mut Context<impl CommitLog>,
        guard: &'g Guard,
    ) -> Result<Selected<'g>, Refusal> {
        if self.is_arriving() {
            return Err(Refusal::NotYet(self.arrival.not_yet()));
        }
        turn.map(|turn| turn.reserve(self.table_id(name))).transpose().map_err(Refusal::NotYet)?;
        let now_ms = turn.map_or(context.now_ms, |turn| turn.time_ms(context.now_ms));
        let limit = query.limit.min((bytes_max / ROW_BYTES + 1) as u64);
        let query = Query { limit, ..query };
        let reserve = |passed: &Query<'_>| turn.map(|turn| turn.cover(self.table_id(name), passed));
        for _ in 0..EXPIRY_ROUNDS_MAX {
            let Some(table) = self.ordered_table(name, guard)? else {
                reserve(&query);
                // A writer adds the table before it looks for reservations.
                let map = self.tables.current(guard);
                match map.get(name) {
                    None => return Ok(Selected { version: map.dropped, ..Selected::default() }),
                    Some(_) => continue,
                }
            };
            let index = table.index().expect("it is ordered");
            table.await_index(index).map_err(Refusal::NotYet)?;
            let tree = index.tree.read();
            if table.dropped_at().is_some() {
                continue;
            }
            let Reading { skipped, rows, highest, unsound } =
                tree.read(&query, Unsound { expired_by_ms: now_ms, newer_than: None }, !may_write);
            // SAFETY: a record is retired only after it has left the tree, so it outlives the guard.
            let pin = |record: RecordRef<'_>| unsafe { RecordRef::<'g>::at(record.address()) };
            if !unsound.is_empty() {
                let expired: Vec<_> = unsound.into_iter().map(pin).collect();
                drop(tree);
                _ = self.expire(name, &expired, turn, context, guard).map_err(Refusal::NotYet)?;
                continue;
            }
            let rows: Vec<_> = rows.into_iter().map(pin).collect();
            let has_stop = rows.len() as u64 == limit;
            if turn.is_some() {
                let (mut passed, stop) = (query.borrowed(), rows.last().filter(|_| has_stop));
                stop.into_iter().for_each(|stop| passed.end_at(query.edge_after(stop.key())));
                reserve(&passed);
            }
            drop(tree);
            let mut selected =
                Selected { version: highest, is_cut: false, skipped, rows, rows_len: 0, has_stop };
            selected.cut(bytes_max);
            self.use_rows((table, &mut selected.rows), &mut context.retired, guard)?;
            return Ok(selected);
        }
        Err(Refusal::NotYet(NotYet::soon()))
    }

    /// A table that must be ordered, unless it is missing. One that is unordered and empty is removed.
    pub(crate) fn ordered_table<'g>(
        &'g self,
        name: &[u8],
        guard: &'g Guard,
    ) -> Result<Option<&'g Table>, Refusal> {
        loop {
            match self.table(name, guard) {
                Some(table) if table.is_ordered() => return Ok(Some(table)),
                // The source may have unordered records in it.
                _ if self.is_arriving() => return Err(Refusal::NotYet(self.arrival.not_yet())),
                None => return Ok(None),
                // It may have been ordered since it was asked.
                Some(table) if table.has_records(guard) && !table.is_ordered() => {
                    let message = unordered_message(&String::from_utf8_lossy(name));
                    let failure = Failure::new(ErrorKind::Invalid, message);
                    return Err(Refusal::Failed(failure, Version(0)));
                }
                Some(table) => {
                    table.shrink_fully(&self.hasher, guard);
                    self.tables.remove_if_empty(table, &self.quota, guard);
                }
            }
        }
    }

    /// Whether each table that a transaction takes to be ordered plainly is so, or is missing.
    pub fn has_kinds_of(&self, accesses: &AccessSet, guard: &Guard) -> bool {
        let mut tables = (0..accesses.table_count() as u32).filter(|&it| accesses.is_ordered(it));
        tables.all(|number| match self.table(accesses.table_name(number), guard) {
            Some(table) => table.is_ordered(),
            None => !self.is_arriving(),
        })
    }

    /// Starts to load what a transaction's writes will need: at first their buckets and leaves, and
    /// then their old records. Ranges are checked best just after they are read, so that comes before.
    pub fn warm_writes(&self, accesses: &AccessSet, is_first: bool, guard: &Guard) {
        let (mut tables, entries) = (LastTable::default(), accesses.entries());
        let unread = |entry: &&Entry| entry.is_written() && entry.observed().record().is_none();
        for entry in entries.iter().rev().take(WARMED_ENTRIES_MAX).filter(unread) {
            let table = tables.find(self, accesses.table_name(entry.table), guard);
            let mut probe = Probe::begin(table, entry.hash, guard);
            match table.map(|table| (table.segment(entry.hash, guard), table.index())) {
                Some((segment, index)) if is_first => {
                    segment.warm_counts();
                    index.inspect(|index| index.tree.read().warm(accesses.key(entry)));
                }
                _ => probe.advance(1),
            }
        }
    }

    /// Passes if a table is ordered, or missing.
    pub fn check_ordered(&self, name: &[u8], guard: &Guard) -> Result<(), Refusal> {
        self.ordered_table(name, guard).map(drop)
    }
}
