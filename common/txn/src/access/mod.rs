//! A transaction's read and write sets: one entry for each key that it has touched.

mod ordered;

use hashbrown::HashTable;
use splinter_wire::request::{Address, Change, Stamp, TableKind};

use self::ordered::Ordered;
pub use self::ordered::RangeCheck;
use crate::bytes::append;
use crate::{KeyHasher, NEVER, Observed, Record, RecordRef, prefetch, same};

/// Up to this many entries, a search through them all beats an index.
const UNINDEXED_MAX: usize = 12;

/// What an entry costs beside its key, its table's name and its values. It is more than the entry
/// takes in a message, so a set within its limit fits in a frame.
const ENTRY_BYTES: usize = 64;

/// A set that has held more entries than this gives its memory back when it is cleared.
const KEPT_ENTRIES_MAX: usize = 256;

/// What a transaction will do to a key.
#[derive(Default)]
pub enum Update {
    /// Leave it.
    #[default]
    Nothing,
    /// Give it this record.
    Put(Record),
    /// Remove it.
    Delete,
}

impl Update {
    /// The record that it puts, if it puts one.
    #[inline]
    pub fn record(&self) -> Option<RecordRef<'_>> {
        if let Self::Put(record) = self { Some(record.get()) } else { None }
    }
}

/// One key that a transaction has touched.
pub struct Entry {
    /// The key's hash.
    pub hash: u64,
    /// The number of its table within the set.
    pub table: u32,
    key_start: u32,
    key_len: u32,
    /// The function has read its own write, so that record must outlive the next one.
    shown: bool,
    observed: Observed,
    update: Update,
}

impl Entry {
    /// What was read.
    #[inline(always)]
    pub fn observed(&self) -> &Observed {
        &self.observed
    }

    /// What is to be written.
    #[inline]
    pub fn update(&self) -> &Update {
        &self.update
    }

    /// When the key expires as the transaction sees it, unless it has neither read nor written it.
    #[inline]
    pub fn expiry_ms(&self) -> Option<u64> {
        match (&self.update, &self.observed) {
            (Update::Put(record), _) => Some(record.get().expiry_ms()),
            (Update::Delete, _) => Some(NEVER),
            (Update::Nothing, Observed::Nothing | Observed::Wanted) => None,
            (Update::Nothing, read) => Some(read.record().map_or(NEVER, RecordRef::expiry_ms)),
        }
    }

    /// Whether it is a range read, whose key is a query.
    #[inline]
    pub fn is_range(&self) -> bool {
        matches!(self.observed, Observed::WantedPage | Observed::Page(_))
    }

    /// Whether the key is to be put or deleted.
    #[inline]
    pub fn is_written(&self) -> bool {
        !matches!(self.update, Update::Nothing)
    }
}

/// The keys that a transaction has read and written.
pub struct AccessSet {
    hasher: KeyHasher,
    entries: Vec<Entry>,
    /// The keys and the tables' names, end to end.
    text: Vec<u8>,
    tables: Vec<std::ops::Range<usize>>,
    entry_index: HashTable<u32>,
    table_index: HashTable<u32>,
    /// Own writes that were read and then replaced, and pages that show own writes.
    replaced: Vec<Record>,
    ordered: Ordered,
    /// No entry before this one is wanted.
    settled: usize,
    /// No entry before this one is lent.
    held: usize,
    wants: usize,
    reads: usize,
    writes: usize,
    bytes: usize,
}

impl AccessSet {
    /// An empty set.
    pub fn new(hasher: KeyHasher) -> Self {
        Self {
            hasher,
            // A prefetch of what is not mapped walks the page tables every time.
            entries: Vec::with_capacity(5),
            text: Vec::with_capacity(64),
            tables: Vec::with_capacity(2),
            entry_index: HashTable::new(),
            table_index: HashTable::new(),
            replaced: Vec::new(),
            ordered: Ordered::default(),
            settled: 0,
            held: 0,
            wants: 0,
            reads: 0,
            writes: 0,
            bytes: 0,
        }
    }

    /// Forgets everything.
    #[inline]
    pub fn clear(&mut self) {
        if self.tables.is_empty() {
            return;
        }
        if self.entries.len() > KEPT_ENTRIES_MAX || self.text.len() > KEPT_ENTRIES_MAX * 64 {
            *self = Self::new(self.hasher.clone());
            return;
        }
        self.entries.clear();
        self.text.clear();
        self.tables.clear();
        if !self.entry_index.is_empty() || self.uses_order() || !self.replaced.is_empty() {
            self.clear_rest();
        }
        (self.settled, self.held, self.bytes) = (0, 0, 0);
        (self.wants, self.reads, self.writes) = (0, 0, 0);
    }

    /// Takes everything out.
    pub fn take(&mut self) -> Self {
        std::mem::replace(self, Self::new(self.hasher.clone()))
    }

    /// Forgets what most transactions do without.
    #[inline(never)]
    fn clear_rest(&mut self) {
        self.entry_index.clear();
        self.table_index.clear();
        self.replaced.clear();
        self.ordered.clear();
    }

    /// Starts to load the last record read, and the place of the next entry.
    #[inline(always)]
    pub fn warm(&self) {
        prefetch(self.entries.as_ptr_range().end);
        prefetch(self.text.as_ptr());
        prefetch(self.tables.as_ptr());
        if let Some(record) = self.entries.last().and_then(|entry| entry.observed.record()) {
            prefetch(record.address() as *const u8);
        }
    }

    /// The entries, in the order in which their keys were first touched.
    #[inline]
    pub fn entries(&self) -> &[Entry] {
        &self.entries
    }

    /// An entry's key.
    #[inline]
    pub fn key(&self, entry: &Entry) -> &[u8] {
        &self.text[entry.key_start as usize..][..entry.key_len as usize]
    }

    /// The name of table number `table`.
    #[inline]
    pub fn table_name(&self, table: u32) -> &[u8] {
        &self.text[self.tables[table as usize].clone()]
    }

    /// How many tables have been touched.
    #[inline]
    pub fn table_count(&self) -> usize {
        self.tables.len()
    }

    /// How many keys and ranges have been read from the store.
    #[inline]
    pub fn read_count(&self) -> usize {
        self.reads
    }

    /// How many keys are to be written.
    #[inline]
    pub fn write_count(&self) -> usize {
        self.writes
    }

    /// The size that counts against the limit on a transaction.
    #[inline]
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// The number of the entry for a key, which is added if it is new.
    #[inline(always)]
    pub fn touch(&mut self, table_name: &[u8], key: &[u8]) -> usize {
        let table = self.table_number(table_name);
        self.touch_in(table, table_name, key, self.hasher.hash(key))
    }

    #[inline(always)]
    fn touch_in(&mut self, table: u32, table_name: &[u8], key: &[u8], hash: u64) -> usize {
        let is_same = |entry: &Entry| entry.table == table && same(self.key(entry), key);
        let is_it = |entry: &Entry| entry.hash == hash && is_same(entry);
        let found = if self.entries.len() <= UNINDEXED_MAX {
            self.entries.iter().position(is_it)
        } else {
            let is_it = |&number: &u32| is_it(&self.entries[number as usize]);
            self.entry_index.find(index_hash(hash, table), is_it).map(|&number| number as usize)
        };
        found.unwrap_or_else(|| {
            self.bytes += ENTRY_BYTES + table_name.len() + key.len();
            self.add_entry(table, hash, key)
        })
    }

    #[inline(always)]
    fn add_entry(&mut self, table: u32, hash: u64, key: &[u8]) -> usize {
        let (key_start, key_len) = (self.text.len() as u32, key.len() as u32);
        let (observed, update) = (Observed::Nothing, Update::Nothing);
        append(&mut self.text, key);
        self.entries.push(Entry {
            hash,
            table,
            key_start,
            key_len,
            shown: false,
            observed,
            update,
        });
        let entries = &self.entries;
        extend_index(&mut self.entry_index, entries.len(), |&number| {
            index_hash(entries[number as usize].hash, entries[number as usize].table)
        });
        entries.len() - 1
    }

    #[inline(always)]
    fn table_number(&mut self, name: &[u8]) -> u32 {
        match self.tables.len() as u32 {
            0 => {
                self.tables.push(0..name.len());
                append(&mut self.text, name);
                0
            }
            len if same(self.table_name(len - 1), name) => len - 1,
            _ => self.find_table(name).unwrap_or_else(|| self.add_table(name)),
        }
    }

    fn find_table(&self, name: &[u8]) -> Option<u32> {
        let is_it = |&table: &u32| same(self.table_name(table), name);
        if self.tables.len() <= UNINDEXED_MAX {
            return (0..self.tables.len() as u32).find(is_it);
        }
        self.table_index.find(self.hasher.hash(name), is_it).copied()
    }

    #[inline(never)]
    fn add_table(&mut self, name: &[u8]) -> u32 {
        self.tables.push(self.text.len()..self.text.len() + name.len());
        append(&mut self.text, name);
        extend_index(&mut self.table_index, self.tables.len(), |&table| {
            self.hasher.hash(&self.text[self.tables[table as usize].clone()])
        });
        self.tables.len() as u32 - 1
    }

    /// Asks for an entry's record, unless it has been read or written already.
    #[inline]
    pub fn want(&mut self, number: usize) {
        let entry = &self.entries[number];
        if matches!((&entry.observed, &entry.update), (Observed::Nothing, Update::Nothing)) {
            self.begin_want(number, Observed::Wanted);
        }
    }

    #[inline(always)]
    fn begin_want(&mut self, number: usize, wanted: Observed) {
        // What it replaces holds nothing.
        std::mem::forget(std::mem::replace(&mut self.entries[number].observed, wanted));
        self.settled = if self.wants == 0 { number } else { self.settled.min(number) };
        self.wants += 1;
    }

    /// The entries that wait for a record or a page, with their numbers.
    #[inline]
    pub fn wanted(&self) -> impl Iterator<Item = (usize, &Entry)> + Clone {
        let unsettled = (self.settled..).zip(&self.entries[self.settled..]);
        unsettled.filter(|(_, entry)| entry.observed.is_wanted())
    }

    /// The numbers between which all wanted entries lie. The first of them is wanted.
    #[inline]
    pub fn unsettled(&self) -> std::ops::Range<usize> {
        if self.wants == 0 { 0..0 } else { self.settled..self.entries.len() }
    }

    /// Records what a read found. Only the first read of a key counts.
    #[inline(always)]
    pub fn observe(&mut self, number: usize, observed: Observed) {
        let entry = &mut self.entries[number];
        if !matches!(entry.observed, Observed::Nothing | Observed::Wanted | Observed::WantedPage) {
            return;
        }
        self.bytes += observed.record().map_or(0, |record| record.value().len());
        self.reads += 1;
        self.wants -= usize::from(entry.observed.is_wanted());
        self.held = self.held.min(number);
        // What it replaces holds nothing.
        std::mem::forget(std::mem::replace(&mut entry.observed, observed));
        if self.wants == 0 {
            self.settled = self.entries.len();
            return;
        }
        let is_settled = |entry: &Entry| !entry.observed.is_wanted();
        while self.entries.get(self.settled).is_some_and(is_settled) {
            self.settled += 1;
        }
    }

    /// Buffers a put or a delete, in place of any earlier one of that key.
    #[inline]
    pub fn write(&mut self, number: usize, update: Update) {
        if let Update::Put(record) = &update {
            self.bytes += record.get().value().len();
        }
        let entry = &mut self.entries[number];
        match (std::mem::replace(&mut entry.update, update), std::mem::take(&mut entry.shown)) {
            (Update::Nothing, _) => self.writes += 1,
            (Update::Put(earlier), true) => {
                self.bytes += ENTRY_BYTES + entry.key_len as usize;
                self.replaced.push(earlier);
            }
            (Update::Put(earlier), false) => self.bytes -= earlier.get().value().len(),
            (Update::Delete, _) => {}
        }
    }

    /// The value that an entry's own write gives it, if it has one. It stays until `clear`.
    #[inline]
    pub fn own_write(&mut self, number: usize) -> Option<Option<&[u8]>> {
        let entry = &mut self.entries[number];
        match &entry.update {
            Update::Nothing => None,
            Update::Delete => Some(None),
            Update::Put(record) => {
                entry.shown = true;
                Some(Some(record.get().value()))
            }
        }
    }

    /// Takes an entry's write out, to install it. The call that made it must not run again.
    #[inline]
    pub fn take_update(&mut self, number: usize) -> Update {
        std::mem::take(&mut self.entries[number].update)
    }

    /// Drops every write, so that committing only checks the reads. The call that made them must
    /// not run again.
    pub fn drop_writes(&mut self) {
        if std::mem::take(&mut self.writes) > 0 {
            self.entries.iter_mut().for_each(|entry| entry.update = Update::Nothing);
        }
    }

    /// Takes a count on every record that is only lent, so that the set can be kept.
    pub fn hold(&mut self) {
        for entry in &mut self.entries[self.held..] {
            if let Observed::Lent(lent) = &entry.observed {
                entry.observed = Observed::Held(lent.record().hold());
            }
        }
        self.held = self.entries.len();
    }

    /// An entry's table and key.
    #[inline]
    pub fn address(&self, entry: &Entry) -> Address<'_> {
        let kind = match self.is_ordered(entry.table) {
            true if entry.is_range() => TableKind::Range,
            true => TableKind::Ordered,
            false => TableKind::Any,
        };
        Address { kind, table: self.table_name(entry.table), key: self.key(entry) }
    }

    /// The read set without its values, for a commit.
    pub fn stamps(&self) -> impl Iterator<Item = Stamp<'_>> + Clone {
        let keys = self.entries.iter().filter_map(|entry| {
            let (version, present) = entry.observed.stamp()?;
            Some(Stamp { address: self.address(entry), version, present })
        });
        keys.chain(self.range_stamps())
    }

    /// The write set, for a commit.
    pub fn changes(&self) -> impl Iterator<Item = Change<'_>> + Clone {
        self.entries.iter().filter_map(|entry| self.change(entry))
    }

    /// An entry's write, if it has one.
    #[inline]
    fn change<'a>(&'a self, entry: &'a Entry) -> Option<Change<'a>> {
        let record = match &entry.update {
            Update::Nothing => return None,
            Update::Put(record) => Some(record.get()),
            Update::Delete => None,
        };
        let time_ms = record.map(RecordRef::expiry_ms).filter(|&expiry| expiry != NEVER);
        Some(Change { address: self.address(entry), value: record.map(RecordRef::value), time_ms })
    }
}

/// Keeps one key in many tables from piling up in one place of the index.
#[inline]
fn index_hash(key_hash: u64, table: u32) -> u64 {
    key_hash ^ u64::from(table).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

/// Brings the index of a list of `len` items up to date, once the list is long enough to need it.
#[inline(always)]
fn extend_index(index: &mut HashTable<u32>, len: usize, hash: impl Fn(&u32) -> u64) {
    #[inline(never)]
    fn extend(index: &mut HashTable<u32>, len: usize, hash: impl Fn(&u32) -> u64) {
        for number in index.len() as u32..len as u32 {
            index.insert_unique(hash(&number), number, &hash);
        }
    }
    if len > UNINDEXED_MAX {
        extend(index, len, hash);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn empty() -> AccessSet {
        AccessSet::new(KeyHasher::new([1, 2]))
    }

    #[test]
    fn each_table_and_key_has_one_entry_with_or_without_the_index() {
        let mut set = empty();
        let pairs = || (0..40_u8).flat_map(|table| (0..40).map(move |len| (table, vec![0; len])));
        for _ in 0..2 {
            for (expected, (table, key)) in pairs().enumerate() {
                assert_eq!(set.touch(&[table], &key), expected);
                assert_eq!(set.touch(&[0], &[]), 0);
            }
        }
    }

    #[test]
    fn rewriting_a_key_costs_nothing_unless_the_earlier_value_was_read() {
        let mut set = empty();
        let entry = set.touch(b"t", b"k");
        let put = |set: &mut AccessSet| {
            set.write(entry, Update::Put(Record::new(b"k", &[0; 100], NEVER)));
            set.bytes()
        };
        let once = put(&mut set);
        assert_eq!(put(&mut set), once);
        assert_eq!(set.own_write(entry), Some(Some(&[0; 100][..])));
        assert!(put(&mut set) > once + 100);
        assert_eq!(set.write_count(), 1);
    }
}
