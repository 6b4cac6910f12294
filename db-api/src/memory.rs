//! The back end of [`Db`](crate::Db) under plain cargo: a map in memory.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::rc::Rc;
use alloc::string::{String, ToString};
use alloc::vec::Vec;
use core::cell::{Cell, RefCell};
use core::fmt;
use core::future::{Ready, poll_fn, ready};
use core::task::Poll;

use crate::query::{Page, Query};
use crate::{Error, Result, Table, abi, describe};

type Address = (String, Vec<u8>);

#[derive(Default)]
pub(crate) struct Store {
    committed: RefCell<BTreeMap<Address, Record>>,
    buffered: RefCell<BTreeMap<Address, Option<Record>>>,
    /// The tables that are ordered, and those that the running call takes to be.
    pub(crate) ordered: RefCell<BTreeSet<String>>,
    claimed: RefCell<BTreeSet<String>>,
    pub(crate) now_us: Cell<u64>,
    pub(crate) seed: Cell<u64>,
    pub(crate) attempt: RefCell<Attempt>,
    pub(crate) log: RefCell<Vec<String>>,
}

/// What the running attempt would wait for.
#[derive(Default)]
pub(crate) struct Attempt {
    /// How old its call is.
    pub(crate) age_us: u64,
    /// Its reads, each with what it found.
    pub(crate) reads: Vec<(Read, Option<Value>)>,
    pub(crate) wake_at_us: Option<u64>,
    /// The age up to which it waits, once it has come to that.
    pub(crate) longest_us: Option<u64>,
}

/// A table, and a key or a query.
pub(crate) enum Read {
    Key(Address),
    Range(Address),
}

#[derive(Clone)]
struct Record {
    value: Value,
    expiry_ms: u64,
}

/// Bytes kept in words, to be aligned as stored values are.
struct Aligned {
    words: Vec<u64>,
    len: usize,
    address: Address,
    is_page: bool,
}

impl Aligned {
    fn bytes(&self) -> &[u8] {
        &bytemuck::cast_slice(&self.words)[..self.len]
    }
}

/// Some of those bytes.
#[derive(Clone)]
pub(crate) struct Value(Rc<Aligned>, core::ops::Range<usize>);

impl From<Aligned> for Value {
    fn from(whole: Aligned) -> Self {
        let len = whole.len;
        Self(Rc::new(whole), 0..len)
    }
}

impl Value {
    pub(crate) fn bytes(&self) -> &[u8] {
        &self.0.bytes()[self.1.clone()]
    }

    /// Some of its own bytes, as a value.
    pub(crate) fn part(&self, part: &[u8]) -> Self {
        let start = part.as_ptr().addr() - self.0.bytes().as_ptr().addr();
        Self(self.0.clone(), start..start + part.len())
    }

    /// Adds what a caller who may read is told to an error about this value.
    pub(crate) fn blame(&self, error: Error, why: &dyn fmt::Display) -> Error {
        let Aligned { address: (table, key), is_page, .. } = &*self.0;
        let row = is_page.then(|| describe::key_in_page(self.0.bytes(), self.bytes())).flatten();
        let details = describe::details(table.as_bytes(), row.unwrap_or(key), &why.to_string());
        Error::new(format_args!("{error}{details}"))
    }
}

pub(crate) struct Draft {
    value: Aligned,
}

impl Draft {
    pub(crate) fn bytes(&self) -> &[u8] {
        self.value.bytes()
    }

    pub(crate) fn bytes_mut(&mut self) -> &mut [u8] {
        &mut bytemuck::cast_slice_mut(&mut self.value.words)[..self.value.len]
    }
}

impl Store {
    /// The table's name. Notes that the call takes it to be ordered, if it does.
    fn touch(&self, table: Table<'_>) -> String {
        self.claimed.borrow_mut().extend(table.is_ordered().then(|| table.name().into()));
        table.name().into()
    }

    fn is_live(&self, record: &Record) -> bool {
        record.expiry_ms > self.now_us.get() / 1000
    }

    fn find(&self, table: Table<'_>, key: &[u8]) -> Option<Record> {
        let address = (self.touch(table), key.into());
        match self.buffered.borrow().get(&address) {
            Some(write) => write.clone(),
            None => self.committed.borrow().get(&address).filter(|it| self.is_live(it)).cloned(),
        }
    }

    pub(crate) fn check_kind(&self, table: Table<'_>) -> Result<()> {
        if !table.is_ordered() || self.ordered.borrow().contains(table.name()) {
            return Ok(());
        }
        let (name, committed) = (table.name(), self.committed.borrow());
        let mut records = committed.range((name.into(), Vec::new())..);
        match records.find(|((table, _), record)| table != name || self.is_live(record)) {
            Some(((table, _), _)) if table == name => Err(Error::new(abi::unordered_message(name))),
            _ => Ok(()),
        }
    }

    pub(crate) fn range(&self, table: Table<'_>, query: &[u8]) -> Ready<Value> {
        let (read, page) =
            (Read::Range((table.name().into(), query.into())), self.page(table, query));
        self.attempt.borrow_mut().reads.push((read, Some(page.clone())));
        ready(page)
    }

    /// Whether a read would now find something else.
    pub(crate) fn has_changed(&self, (read, old): &(Read, Option<Value>)) -> bool {
        match (read, old) {
            (Read::Range((table, query)), Some(old)) => {
                self.page(Table::new(table), query).bytes() != old.bytes()
            }
            (Read::Key((table, key)) | Read::Range((table, key)), old) => {
                let new = self.find(Table::new(table), key).map(|it| Rc::as_ptr(&it.value.0));
                new != old.as_ref().map(|old| Rc::as_ptr(&old.0))
            }
        }
    }

    fn page(&self, table: Table<'_>, query: &[u8]) -> Value {
        let (table, query) =
            (Table::ordered(table.name()), Query::decode(query).expect("it is one"));
        let (committed, buffered) = (self.committed.borrow(), self.buffered.borrow());
        let start = (self.touch(table), query.low.to_vec());
        let is_within = |(name, key): &&Address| name == table.name() && query.contains(key);
        let old = committed.range(&start..).map(|(address, _)| address).take_while(is_within);
        let new = buffered.range(&start..).map(|(address, _)| address).take_while(is_within);
        let keys: BTreeSet<_> = old.chain(new).map(|(_, key)| key).collect();
        let row = |key| Some((key, self.find(table, key)?.value));
        let mut rows: Vec<_> = keys.into_iter().map(Vec::as_slice).filter_map(row).collect();
        if query.is_reversed {
            rows.reverse();
        }
        let skipped = query.skip.min(rows.len() as u64);
        let rows = rows[skipped as usize..].iter().zip(0..query.limit);
        let page = Page::encode(skipped, None, rows.map(|((key, value), _)| (*key, value.bytes())));
        let mut draft = self.draft(table, &[], page.len());
        draft.bytes_mut().copy_from_slice(&page);
        Aligned { is_page: true, ..draft.value }.into()
    }

    fn expiry_ms(&self, table: Table<'_>, key: &[u8]) -> u64 {
        self.find(table, key).map_or(u64::MAX, |record| record.expiry_ms)
    }

    pub(crate) fn get(&self, table: Table<'_>, key: &[u8]) -> Ready<Option<Value>> {
        let value = self.find(table, key).map(|record| record.value);
        let read = Read::Key((table.name().into(), key.into()));
        self.attempt.borrow_mut().reads.push((read, value.clone()));
        ready(value)
    }

    pub(crate) fn ttl_ms(&self, table: Table<'_>, key: &[u8]) -> u64 {
        abi::remaining_ms(self.now_us.get(), self.expiry_ms(table, key))
    }

    pub(crate) fn update(&self, table: Table<'_>, key: &[u8], value: &[u8]) -> bool {
        let mut draft = self.draft(table, key, value.len());
        draft.bytes_mut().copy_from_slice(value);
        self.buffer(draft, self.expiry_ms(table, key));
        true
    }

    pub(crate) fn ask(&self, table: Table<'_>, key: &[u8]) -> Ready<Option<Value>> {
        self.get(table, key)
    }

    pub(crate) fn put(&self, table: Table<'_>, key: &[u8], value: &[u8], ttl_ms: u64) {
        let mut draft = self.draft(table, key, value.len());
        draft.bytes_mut().copy_from_slice(value);
        self.put_draft(draft, ttl_ms);
    }

    pub(crate) fn delete(&self, table: Table<'_>, key: &[u8]) {
        self.buffered.borrow_mut().insert((self.touch(table), key.into()), None);
    }

    pub(crate) fn draft(&self, table: Table<'_>, key: &[u8], len: usize) -> Draft {
        let (words, address) = (alloc::vec![0; len.div_ceil(8)], (self.touch(table), key.into()));
        Draft { value: Aligned { words, len, address, is_page: false } }
    }

    pub(crate) fn put_draft(&self, draft: Draft, ttl_ms: u64) {
        self.buffer(draft, abi::expiry_ms(self.now_us.get(), ttl_ms));
    }

    fn buffer(&self, draft: Draft, expiry_ms: u64) {
        let address = draft.value.address.clone();
        let record = Record { value: draft.value.into(), expiry_ms };
        self.buffered.borrow_mut().insert(address, Some(record));
    }

    pub(crate) fn checkpoint(&self) -> Ready<()> {
        ready(())
    }

    /// It never ends if the call is to wait. The attempt is then dropped.
    pub(crate) fn wait(&self, longest_us: u64) -> impl Future<Output = ()> {
        assert!(self.buffered.borrow().is_empty(), "{}", abi::WAIT_AFTER_WRITE);
        let mut attempt = self.attempt.borrow_mut();
        let waits = attempt.age_us < longest_us;
        attempt.longest_us = waits.then_some(longest_us);
        poll_fn(move |_| if waits { Poll::Pending } else { Poll::Ready(()) })
    }

    pub(crate) fn wake_at(&self, time_us: u64) {
        let wake_at_us = &mut self.attempt.borrow_mut().wake_at_us;
        *wake_at_us = Some(wake_at_us.map_or(time_us, |earlier_us| earlier_us.min(time_us)));
    }

    pub(crate) fn log(&self, line: fmt::Arguments<'_>) {
        let line = line.to_string();
        self.log.borrow_mut().push(line);
    }

    pub(crate) fn now_us(&self) -> u64 {
        self.now_us.get()
    }

    pub(crate) fn seed(&self) -> u64 {
        self.seed.get()
    }

    pub(crate) fn commit(&self) {
        let mut committed = self.committed.borrow_mut();
        let claimed = self.claimed.take();
        for (address, write) in self.buffered.take() {
            let orders = write.is_some() && claimed.contains(&address.0);
            self.ordered.borrow_mut().extend(orders.then(|| address.0.clone()));
            match write {
                Some(record) => committed.insert(address, record),
                None => committed.remove(&address),
            };
        }
    }

    pub(crate) fn roll_back(&self) {
        self.buffered.take();
        self.claimed.take();
    }
}
