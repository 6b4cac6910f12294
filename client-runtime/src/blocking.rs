//! The client for code that has no executor.

use std::time::Duration;

use pollster::block_on;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Key, Placement, Replace, Report, Result, Row, TableInfo};

/// The blocking twin of [`crate::Client`], which documents each operation.
///
/// Threads that use clones of one client at the same time share its connection and its frames.
#[derive(Clone, Debug)]
pub struct Client(crate::Client);

impl From<crate::Client> for Client {
    fn from(client: crate::Client) -> Self {
        Self(client)
    }
}

impl crate::Builder {
    /// Connects a client that needs no executor.
    pub fn connect_blocking(self, address: impl ToString) -> Result<Client> {
        block_on(self.connect(address)).map(Client::from)
    }
}

impl Client {
    /// Connects to `HOST:PORT` with the default choices. For others, use
    /// [`Builder::connect_blocking`](crate::Builder::connect_blocking).
    pub fn connect(address: impl ToString) -> Result<Self> {
        crate::Client::builder().connect_blocking(address)
    }

    /// The asynchronous handle on the same session.
    pub fn as_async(&self) -> &crate::Client {
        &self.0
    }

    /// What carries short messages at present: `tcp`, `udp` or `dpdk`.
    pub fn transport(&self) -> &'static str {
        self.0.transport()
    }

    /// Opens another session on the same connection.
    pub fn open_session(&self, tenant: &str, token: &str) -> Result<Self> {
        block_on(self.0.open_session(tenant, token)).map(Self)
    }

    /// A handle whose calls have another placement.
    #[must_use]
    pub fn with_placement(&self, placement: Placement) -> Self {
        Self(self.0.with_placement(placement))
    }

    /// A handle whose operations have another timeout.
    #[must_use]
    pub fn with_timeout(&self, timeout: Duration) -> Self {
        Self(self.0.with_timeout(timeout))
    }

    /// Calls `extension.function`.
    pub fn invoke<R: DeserializeOwned>(
        &self,
        function: &str,
        arguments: impl Serialize,
    ) -> Result<R> {
        block_on(self.0.invoke(function, arguments))
    }

    /// Calls `extension.function`, and also tells where it ran.
    pub fn invoke_with_report<R: DeserializeOwned>(
        &self,
        function: &str,
        arguments: impl Serialize,
    ) -> (Result<R>, Report) {
        block_on(self.0.invoke_with_report(function, arguments))
    }

    /// The results of a `#[read_only]` function, each when it comes. The iterator ends after an error.
    pub fn subscribe<R: DeserializeOwned>(
        &self,
        function: &str,
        arguments: impl Serialize,
    ) -> Subscription<R> {
        Subscription(self.0.subscribe(function, arguments))
    }

    /// Makes one round trip.
    pub fn ping(&self) -> Result<()> {
        block_on(self.0.ping())
    }

    /// Reads a value.
    pub fn get(&self, table: &str, key: impl Key) -> Result<Option<Vec<u8>>> {
        block_on(self.0.get(table, key))
    }

    /// Reads several values at one instant.
    pub fn multiget<K: Key>(&self, table: &str, keys: &[K]) -> Result<Vec<Option<Vec<u8>>>> {
        block_on(self.0.multiget(table, keys))
    }

    /// Writes a value.
    pub fn put(&self, table: &str, key: impl Key, value: impl AsRef<[u8]>) -> Result<()> {
        block_on(self.0.put(table, key, value))
    }

    /// Writes a value that expires.
    pub fn put_for(
        &self,
        table: &str,
        key: impl Key,
        value: impl AsRef<[u8]>,
        ttl: Duration,
    ) -> Result<()> {
        block_on(self.0.put_for(table, key, value, ttl))
    }

    /// Writes several values at one instant.
    pub fn multiput<K: Key, V: AsRef<[u8]>>(&self, table: &str, pairs: &[(K, V)]) -> Result<()> {
        block_on(self.0.multiput(table, pairs))
    }

    /// Removes a key, and tells whether it was there.
    pub fn delete(&self, table: &str, key: impl Key) -> Result<bool> {
        block_on(self.0.delete(table, key))
    }

    /// The keys and values of a table. The iterator ends after an error.
    pub fn scan(&self, table: &str) -> impl Iterator<Item = Result<(Vec<u8>, Vec<u8>)>> + use<> {
        let mut scan = Some(self.0.scan(table));
        std::iter::from_fn(move || {
            block_on(scan.as_mut()?.next()).inspect_err(|_| scan = None).transpose()
        })
    }

    /// All of an ordered table, to be narrowed and then read.
    pub fn range(&self, table: &str) -> Range {
        let crate::Range { client, table, selection } = self.0.range(table);
        Range { client, table, selection }
    }

    /// The tenant's tables, by name.
    pub fn tables(&self) -> Result<Vec<TableInfo>> {
        block_on(self.0.tables())
    }

    /// Makes a table ordered, and waits until its records are indexed.
    pub fn order_table(&self, table: &str) -> Result<()> {
        block_on(self.0.order_table(table))
    }

    /// Removes a table, and returns how many records it had. Without `force` it must have none.
    pub fn drop_table(&self, table: &str, force: bool) -> Result<u64> {
        block_on(self.0.drop_table(table, force))
    }

    /// Installs a compiled extension, and tells whether that changed anything.
    pub fn install(&self, artifact: &[u8], replace: Replace) -> Result<bool> {
        block_on(self.0.install(artifact, replace))
    }
}

/// The blocking twin of [`crate::Subscription`].
#[derive(Debug)]
#[must_use = "nothing is asked until it is iterated"]
pub struct Subscription<R>(crate::Subscription<R>);

impl<R: DeserializeOwned> Iterator for Subscription<R> {
    type Item = Result<R>;

    fn next(&mut self) -> Option<Result<R>> {
        block_on(self.0.next())
    }
}

/// The blocking twin of [`crate::Range`].
#[derive(Clone, Debug)]
#[must_use = "nothing is read until `rows`, `first`, `count` or `scan` is called"]
pub struct Range {
    client: crate::Client,
    table: String,
    selection: splinter_api::selection::Selection,
}

impl Range {
    splinter_api::range_methods!();

    /// Its rows, all as of one instant.
    pub fn rows(self) -> Result<Vec<Row>> {
        block_on(self.into_async().into_future())
    }

    /// Its first row, if it has one.
    pub fn first(self) -> Result<Option<Row>> {
        block_on(self.into_async().first())
    }

    /// How many rows it has.
    pub fn count(self) -> Result<u64> {
        block_on(self.into_async().count())
    }

    /// Its rows, read a page at a time. The iterator ends after an error.
    pub fn scan(self) -> impl Iterator<Item = Result<Row>> {
        let mut scan = Some(self.into_async().scan());
        std::iter::from_fn(move || {
            block_on(scan.as_mut()?.next()).inspect_err(|_| scan = None).transpose()
        })
    }

    fn into_async(self) -> crate::Range {
        let Self { client, table, selection } = self;
        crate::Range { client, table, selection }
    }
}
