//! A `Db` that counts what is asked of it, and passes each request to a store in memory.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::pin::pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use api::testing::TestDb;
use api::{Key, ReadBuf, Result, Table};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// What a call asked of the store.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Cost {
    /// Gets and multigets: the round trips of a client that has nothing yet.
    pub(crate) rounds: usize,
    pub(crate) reads: usize,
    pub(crate) writes: usize,
    /// Of the values read and written.
    pub(crate) bytes: usize,
    pub(crate) yields: usize,
}

/// Stands in for the API's `Db`.
#[derive(Default)]
pub struct Db {
    store: TestDb,
    cost: Cell<Cost>,
    /// The size of each record that `put` wrote and that is still there.
    sizes: RefCell<BTreeMap<(String, Vec<u8>), usize>>,
}

impl Db {
    /// Runs a call that must succeed.
    pub(crate) fn measure<T>(&self, call: impl Future<Output = Result<T>>) -> Cost {
        self.cost.take();
        let poll = pin!(call).poll(&mut Context::from_waker(Waker::noop()));
        assert!(matches!(poll, Poll::Ready(Ok(_))), "the call succeeds without waiting");
        self.cost.take()
    }

    pub(crate) fn record_sizes(&self, table: &str) -> Vec<usize> {
        let sizes = self.sizes.borrow();
        sizes.iter().filter(|((name, _), _)| name == table).map(|(_, &size)| size).collect()
    }

    fn count(&self, change: impl FnOnce(&mut Cost)) {
        let mut cost = self.cost.get();
        change(&mut cost);
        self.cost.set(cost);
    }

    pub(crate) async fn multiget<K: Key>(
        &self,
        table: Table<'_>,
        keys: impl IntoIterator<Item = K>,
    ) -> Result<Vec<Option<ReadBuf>>> {
        let values = self.store.call(async |db| db.multiget(table, keys).await)?;
        self.count(|cost| {
            cost.rounds += 1;
            cost.reads += values.len();
            cost.bytes += values.iter().flatten().map(|value| value.len()).sum::<usize>();
        });
        Ok(values)
    }

    pub(crate) async fn get(&self, table: Table<'_>, key: impl Key) -> Result<Option<ReadBuf>> {
        Ok(self.multiget(table, [key]).await?.remove(0))
    }

    pub(crate) async fn get_as<T: DeserializeOwned>(
        &self,
        table: Table<'_>,
        key: impl Key,
    ) -> Result<Option<T>> {
        self.get(table, key).await?.map(|value| value.decode()).transpose()
    }

    pub(crate) fn put(&self, table: Table<'_>, key: impl Key, value: Vec<u8>) -> Result<()> {
        self.count(|cost| {
            cost.writes += 1;
            cost.bytes += value.len();
        });
        self.sizes.borrow_mut().insert(address(table, &key), value.len());
        self.store.call(async |db| db.put(table, key, value))
    }

    pub(crate) fn put_as(
        &self,
        table: Table<'_>,
        key: impl Key,
        value: &impl Serialize,
    ) -> Result<()> {
        self.count(|cost| cost.writes += 1);
        self.store.call(async |db| db.put_as(table, key, value))
    }

    pub(crate) fn delete(&self, table: Table<'_>, key: impl Key) -> Result<()> {
        self.count(|cost| cost.writes += 1);
        self.sizes.borrow_mut().remove(&address(table, &key));
        self.store.call(async |db| db.delete(table, key))
    }

    pub(crate) async fn yield_now(&self) {
        self.count(|cost| cost.yields += 1);
    }

    pub(crate) fn now(&self) -> Duration {
        Duration::ZERO
    }

    pub(crate) fn seed(&self) -> u64 {
        1
    }
}

fn address(table: Table<'_>, key: &impl Key) -> (String, Vec<u8>) {
    (table.name().to_owned(), key.key_bytes().as_ref().to_vec())
}
