//! What an access set holds once its transaction has used an ordered table.
//!
//! A range read is an entry whose key is a query, and whose record is the page that answers it. What
//! a commit must check of it is kept apart, since a client sends only that.

use smallvec::SmallVec;
use splinter_api::query::{Page, Query, ROW_BYTES};
use splinter_wire::Version;
use splinter_wire::request::{Address, Stamp, TableKind};

use super::{AccessSet, ENTRY_BYTES, KEPT_ENTRIES_MAX, UNINDEXED_MAX};
use crate::{NEVER, Observed, Record};

#[derive(Default)]
pub(super) struct Ordered {
    /// By their numbers, whether the tables must be ordered. It is empty if none must.
    tables: Vec<bool>,
    checks: Vec<Check>,
    /// The checks' queries, end to end.
    text: Vec<u8>,
    /// The numbers of the first `sorted_len` entries, less the ranges, by table and key.
    sorted: Vec<u32>,
    sorted_len: usize,
    /// The tables of the pages that show own writes, and their places among the replaced records.
    kept: Vec<(u32, usize)>,
}

struct Check {
    table: u32,
    query: std::ops::Range<usize>,
    version: Version,
    has_rows: bool,
}

/// What must hold of some keys for a range read to hold.
pub struct RangeCheck<'a> {
    /// The number of its table within the set.
    pub table: u32,
    /// Its bounds. They must have exactly as many keys as it skips.
    pub query: Query<'a>,
    /// If the records were read, and not only counted: none of them may be newer than this.
    pub newest: Option<Version>,
}

impl Ordered {
    pub(super) fn clear(&mut self) {
        let Self { tables, checks, text, sorted, sorted_len, kept } = self;
        if checks.len() > KEPT_ENTRIES_MAX || text.len() > KEPT_ENTRIES_MAX * 64 {
            (*tables, *checks, *text) = Default::default();
        }
        tables.clear();
        checks.clear();
        text.clear();
        sorted.clear();
        kept.clear();
        *sorted_len = 0;
    }
}

impl AccessSet {
    /// Whether any of its tables must be ordered.
    #[inline(always)]
    pub fn uses_order(&self) -> bool {
        !self.ordered.tables.is_empty()
    }

    /// Whether table number `table` must be.
    #[inline]
    pub fn is_ordered(&self, table: u32) -> bool {
        self.ordered.tables.get(table as usize) == Some(&true)
    }

    /// As [`AccessSet::touch`], for a table that must be ordered.
    #[inline(never)]
    pub fn touch_ordered(&mut self, table_name: &[u8], key: &[u8]) -> usize {
        let table = self.require_order(table_name);
        self.touch_in(table, table_name, key, self.hasher.hash(key))
    }

    /// The number of the entry for an address. A range is wanted until it has its page.
    #[inline(always)]
    pub fn touch_at(&mut self, Address { kind, table, key }: Address<'_>) -> usize {
        match kind {
            TableKind::Any => self.touch(table, key),
            TableKind::Ordered => self.touch_ordered(table, key),
            TableKind::Range => self.want_range(table, key),
        }
    }

    #[inline(always)]
    fn require_order(&mut self, table_name: &[u8]) -> u32 {
        let table = self.table_number(table_name);
        while self.ordered.tables.len() <= table as usize {
            self.ordered.tables.push(false);
        }
        self.ordered.tables[table as usize] = true;
        table
    }

    /// The number of the entry for an encoded query, which is wanted if it is new.
    pub fn want_range(&mut self, table_name: &[u8], query: &[u8]) -> usize {
        let table = self.require_order(table_name);
        // Its hash tells it from a key that has the same bytes.
        let number = self.touch_in(table, table_name, query, !self.hasher.hash(query));
        if matches!(self.entries[number].observed, Observed::Nothing) {
            self.begin_want(number, Observed::WantedPage);
        }
        number
    }

    /// Whether a key has a record beneath the transaction's own write. It is wanted if not known.
    pub fn was_present(&mut self, number: usize) -> Option<bool> {
        if matches!(self.entries[number].observed, Observed::Nothing) {
            self.begin_want(number, Observed::Wanted);
        }
        self.entries[number].observed.stamp().map(|(_, is_present)| is_present)
    }

    /// Records the answer to a range read: a record with the page as its value.
    pub fn observe_range(&mut self, number: usize, answer: Record) {
        let entry = &self.entries[number];
        let (version, table) = (answer.get().version(), entry.table);
        let query = Query::decode(&self.text[entry.key_start as usize..][..entry.key_len as usize]);
        let (Some(query), Some(page), Observed::WantedPage) =
            (query, Page::decode(answer.get().value()), &entry.observed)
        else {
            return;
        };
        let name_len = self.tables[table as usize].len();
        let mut check = |query: Query<'_>, skip: u64, has_rows: bool| {
            let Ordered { checks, text, .. } = &mut self.ordered;
            let start = text.len();
            Query { skip, limit: 0, ..query }.put(text);
            checks.push(Check { table, query: start..text.len(), version, has_rows });
            self.bytes += ENTRY_BYTES + name_len + text.len() - start;
        };
        // The checks cover only what the read has passed: the skipped keys, and then the rows.
        let (mut skipped, mut read) = (query.borrowed(), query.borrowed());
        match page.rows.clone().next() {
            None => check(skipped, page.skipped, false),
            Some((first, _)) => {
                if page.skipped > 0 {
                    skipped.end_at(query.edge_before(first));
                    read.begin_at(query.edge_before(first));
                    check(skipped, page.skipped, false);
                }
                page.stop.into_iter().for_each(|stop| read.end_at(query.edge_after(stop)));
                check(read, page.rows.len() as u64, true);
            }
        }
        self.bytes += answer.get().value().len() + page.rows.len() * ROW_BYTES;
        self.observe(number, Observed::Page(answer));
    }

    /// Records a read that a client has made, from one of its [stamps](AccessSet::stamps).
    #[inline(always)]
    pub fn observe_stamp(&mut self, Stamp { address, version, present }: Stamp<'_>) {
        if address.kind != TableKind::Range {
            let entry = self.touch_at(address);
            return self.observe(entry, Observed::of_stamp(version, present));
        }
        let (table, start) = (self.require_order(address.table), self.ordered.text.len());
        self.ordered.text.extend_from_slice(address.key);
        let query = start..self.ordered.text.len();
        self.ordered.checks.push(Check { table, query, version, has_rows: present });
        // Checking rows may mean looking at each.
        let rows = Query::decode(address.key).filter(|_| present).map_or(0, |query| query.skip);
        let rows_bytes = rows.min(u32::MAX.into()) as usize * ROW_BYTES;
        self.bytes += ENTRY_BYTES + address.table.len() + address.key.len() + rows_bytes;
        self.reads += 1;
    }

    /// Whether it has read a range.
    pub fn has_ranges(&self) -> bool {
        !self.ordered.checks.is_empty()
    }

    /// For each check of its ranges, the number of the table and the version that the read showed.
    #[inline]
    pub fn ranges(&self) -> impl Iterator<Item = (u32, Version)> {
        self.ordered.checks.iter().map(|check| (check.table, check.version))
    }

    /// One of those checks.
    pub fn range_check(&self, number: usize) -> RangeCheck<'_> {
        let Check { table, query, version, has_rows } = &self.ordered.checks[number];
        let query = Query::decode(&self.ordered.text[query.clone()]).expect("it was checked");
        RangeCheck { table: *table, query, newest: has_rows.then_some(*version) }
    }

    pub(super) fn range_stamps(&self) -> impl Iterator<Item = Stamp<'_>> + Clone {
        self.ordered.checks.iter().map(|Check { table, query, version, has_rows }| {
            let (table, key) = (self.table_name(*table), &self.ordered.text[query.clone()]);
            let address = Address { kind: TableKind::Range, table, key };
            Stamp { address, version: *version, present: *has_rows }
        })
    }

    /// The highest version that its range reads show.
    #[inline]
    pub fn highest_in_ranges(&self) -> Version {
        self.ranges().map(|(_, version)| version).max().unwrap_or_default()
    }

    /// The numbers of the entries that it writes within a query's bounds, in that query's order.
    pub fn writes_within(&mut self, table_name: &[u8], query: &Query<'_>) -> SmallVec<[usize; 4]> {
        let mut writes = SmallVec::new();
        if self.writes == 0 {
            return writes;
        }
        let table = self.table_number(table_name);
        if self.entries.len() <= UNINDEXED_MAX {
            for (number, entry) in self.entries.iter().enumerate() {
                if entry.is_written() && entry.table == table && query.contains(self.key(entry)) {
                    writes.push(number);
                }
            }
            writes.sort_unstable_by_key(|&number| self.place(number as u32));
        } else {
            self.sort_new_entries();
            let sorted = &self.ordered.sorted;
            let start = sorted.partition_point(|&number| self.place(number) < (table, &query.low));
            let is_within =
                |&&it: &&u32| self.place(it).0 == table && query.contains(self.place(it).1);
            let within =
                sorted[start..].iter().take_while(is_within).map(|&number| number as usize);
            writes.extend(within.filter(|&number| self.entries[number].is_written()));
        }
        if query.is_reversed {
            writes.reverse();
        }
        writes
    }

    /// What entries are sorted by.
    fn place(&self, number: u32) -> (u32, &[u8]) {
        let entry = &self.entries[number as usize];
        (entry.table, self.key(entry))
    }

    fn sort_new_entries(&mut self) {
        let mut new = Vec::from_iter(self.ordered.sorted_len as u32..self.entries.len() as u32);
        new.retain(|&number| !self.entries[number as usize].is_range());
        new.sort_unstable_by_key(|&number| self.place(number));
        // It merges from the end, so that each old number is moved once.
        let mut sorted = std::mem::take(&mut self.ordered.sorted);
        let mut end = sorted.len();
        sorted.resize(end + new.len(), 0);
        for (before, &number) in new.iter().enumerate().rev() {
            let start = sorted[..end].partition_point(|&old| self.place(old) < self.place(number));
            sorted.copy_within(start..end, start + before + 1);
            (sorted[start + before], end) = (number, start);
        }
        (self.ordered.sorted, self.ordered.sorted_len) = (sorted, self.entries.len());
    }

    /// Keeps a copy of a page, aligned as a value is, until the set is cleared.
    pub fn keep(&mut self, table_name: &[u8], page: &[u8]) -> &[u8] {
        self.bytes += ENTRY_BYTES + page.len();
        let table = self.table_number(table_name);
        self.ordered.kept.push((table, self.replaced.len()));
        self.replaced.push(Record::new(&[], page, NEVER));
        self.replaced[self.replaced.len() - 1].get().value()
    }

    /// Those pages, each with the number of its table.
    pub fn kept_pages(&self) -> impl Iterator<Item = (u32, &[u8])> {
        self.ordered.kept.iter().map(|&(table, place)| (table, self.replaced[place].get().value()))
    }
}
