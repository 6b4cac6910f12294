//! The back end of [`Db`](crate::Db) under plain cargo: a map in memory.

use alloc::collections::BTreeMap;
use alloc::rc::Rc;
use alloc::string::String;
use alloc::vec::Vec;
use core::cell::{Cell, RefCell};
use core::future::{Ready, ready};

type Address = (String, Vec<u8>);

#[derive(Default)]
pub(crate) struct Store {
    committed: RefCell<BTreeMap<Address, Record>>,
    buffered: RefCell<BTreeMap<Address, Option<Record>>>,
    pub(crate) now_us: Cell<u64>,
    pub(crate) seed: Cell<u64>,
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
}

impl Aligned {
    fn bytes(&self) -> &[u8] {
        &bytemuck::cast_slice(&self.words)[..self.len]
    }
}

#[derive(Clone)]
pub(crate) struct Value(Rc<Aligned>);

impl Value {
    pub(crate) fn bytes(&self) -> &[u8] {
        self.0.bytes()
    }
}

pub(crate) struct Draft {
    address: Address,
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
    fn find(&self, table: &str, key: &[u8]) -> Option<Record> {
        let address = (table.into(), key.into());
        match self.buffered.borrow().get(&address) {
            Some(write) => write.clone(),
            None => {
                let live = |record: &Record| record.expiry_ms > self.now_us.get() / 1000;
                self.committed.borrow().get(&address).cloned().filter(live)
            }
        }
    }

    fn expiry_ms(&self, table: &str, key: &[u8]) -> u64 {
        self.find(table, key).map_or(u64::MAX, |record| record.expiry_ms)
    }

    pub(crate) fn get(&self, table: &str, key: &[u8]) -> Ready<Option<Value>> {
        ready(self.find(table, key).map(|record| record.value))
    }

    pub(crate) fn ttl_ms(&self, table: &str, key: &[u8]) -> u64 {
        crate::abi::remaining_ms(self.now_us.get(), self.expiry_ms(table, key))
    }

    pub(crate) fn update(&self, table: &str, key: &[u8], value: &[u8]) -> bool {
        let mut draft = self.draft(table, key, value.len());
        draft.bytes_mut().copy_from_slice(value);
        self.buffer(draft, self.expiry_ms(table, key));
        true
    }

    pub(crate) fn ask(&self, table: &str, key: &[u8]) -> Ready<Option<Value>> {
        self.get(table, key)
    }

    pub(crate) fn put(&self, table: &str, key: &[u8], value: &[u8], ttl_ms: u64) {
        let mut draft = self.draft(table, key, value.len());
        draft.bytes_mut().copy_from_slice(value);
        self.put_draft(draft, ttl_ms);
    }

    pub(crate) fn delete(&self, table: &str, key: &[u8]) {
        self.buffered.borrow_mut().insert((table.into(), key.into()), None);
    }

    pub(crate) fn draft(&self, table: &str, key: &[u8], len: usize) -> Draft {
        let value = Aligned { words: alloc::vec![0; len.div_ceil(8)], len };
        Draft { address: (table.into(), key.into()), value }
    }

    pub(crate) fn put_draft(&self, draft: Draft, ttl_ms: u64) {
        self.buffer(draft, crate::abi::expiry_ms(self.now_us.get(), ttl_ms));
    }

    fn buffer(&self, draft: Draft, expiry_ms: u64) {
        let record = Record { value: Value(Rc::new(draft.value)), expiry_ms };
        self.buffered.borrow_mut().insert(draft.address, Some(record));
    }

    pub(crate) fn checkpoint(&self) -> Ready<()> {
        ready(())
    }

    pub(crate) fn now_us(&self) -> u64 {
        self.now_us.get()
    }

    pub(crate) fn seed(&self) -> u64 {
        self.seed.get()
    }

    pub(crate) fn commit(&self) {
        let mut committed = self.committed.borrow_mut();
        for (address, write) in self.buffered.take() {
            match write {
                Some(record) => committed.insert(address, record),
                None => committed.remove(&address),
            };
        }
    }

    pub(crate) fn roll_back(&self) {
        self.buffered.take();
    }
}
