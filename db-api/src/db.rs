//! The handle through which a function reaches its tenant's tables.

use alloc::vec::Vec;
use core::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::key::check_sorts;
use crate::selection::Selection;
use crate::{Key, Range, ReadBuf, Result, WriteBuf, abi, backend, codec};

/// How many keys a multiget asks for before it looks whether its slice is used up.
const KEYS_PER_CHECKPOINT: usize = 128;

/// The name of one of the tenant's tables. A table appears when it is first written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Table<'a> {
    name: &'a str,
    is_ordered: bool,
}

impl<'a> Table<'a> {
    /// Names a table of either kind, in a constant or at run time. A name has 1 to 255 bytes.
    pub const fn new(name: &'a str) -> Self {
        Self { name, is_ordered: false }
    }

    /// Names a table that keeps its keys in order, for [`Db::range`].
    ///
    /// The table gets that kind at its first write, and keeps it until it is dropped. If it has
    /// unordered records, a call that uses it fails.
    pub const fn ordered(name: &'a str) -> Self {
        Self { name, is_ordered: true }
    }

    /// The table's name.
    pub const fn name(self) -> &'a str {
        self.name
    }

    pub(crate) const fn is_ordered(self) -> bool {
        self.is_ordered
    }
}

/// One call's view of the store.
///
/// A call sees its own writes. They take effect together if it returns `Ok`, and not at all if it
/// fails. A call may be started again, on either side of the network, so it should have no
/// meaning beyond its writes and its result. Going past a limit ends the call at once.
pub struct Db {
    pub(crate) store: backend::Store,
}

impl Db {
    /// Passes if the table can take such a key.
    #[inline(always)]
    fn check<K: Key>(&self, table: Table<'_>, _: &K) -> Result<()> {
        if table.is_ordered {
            check_sorts(K::FORM)?;
        }
        self.store.check_kind(table)
    }

    /// Reads a value.
    #[inline]
    pub async fn get(&self, table: Table<'_>, key: impl Key) -> Result<Option<ReadBuf>> {
        self.check(table, &key)?;
        let lookup = self.store.get(table, key.key_bytes().as_ref());
        Ok(lookup.await.map(ReadBuf))
    }

    /// Reads several values, in the order of their keys. On a client this is one round trip.
    pub async fn multiget<K: Key>(
        &self,
        table: Table<'_>,
        keys: impl IntoIterator<Item = K>,
    ) -> Result<Vec<Option<ReadBuf>>> {
        let keys = keys.into_iter();
        let mut lookups = Vec::with_capacity(keys.size_hint().0.min(KEYS_PER_CHECKPOINT));
        for key in keys {
            self.check(table, &key)?;
            lookups.push(self.store.ask(table, key.key_bytes().as_ref()));
            if lookups.len() % KEYS_PER_CHECKPOINT == 0 {
                self.yield_now().await;
            }
        }
        let mut values = Vec::with_capacity(lookups.len());
        for lookup in &mut lookups {
            values.push(lookup.await.map(ReadBuf));
        }
        Ok(values)
    }

    /// All of an ordered table, to be narrowed and then awaited.
    ///
    /// ```
    /// # use splinter_api::prelude::*;
    /// const BOARD: Table = Table::ordered("board");
    ///
    /// # splinter_api::testing::TestDb::new().call(async |db| -> Result<()> {
    /// db.put(BOARD, ("chess", 1500, "ada"), "")?;
    /// db.put(BOARD, ("chess", 1720, "bo"), "")?;
    /// let best = db.range(BOARD).prefix(("chess",)).rev().limit(10).await?;
    /// assert_eq!(best[0].key_as::<(String, i64, String)>()?.2, "bo");
    /// assert_eq!(db.range(BOARD).prefix(("chess",)).after(("chess", 1500)).count().await?, 1);
    /// # Ok(()) }).unwrap();
    /// ```
    pub fn range<'a>(&'a self, table: Table<'a>) -> Range<'a> {
        Range { store: &self.store, table, selection: Selection::ALL }
    }

    /// Reads a value written by [`Db::put_as`].
    pub async fn get_as<T: DeserializeOwned>(
        &self,
        table: Table<'_>,
        key: impl Key,
    ) -> Result<Option<T>> {
        self.get(table, key).await?.map(|value| value.decode()).transpose()
    }

    /// Writes a value, and clears any time to live that the key had. [`Db::update`] keeps it.
    #[inline]
    pub fn put(&self, table: Table<'_>, key: impl Key, value: impl AsRef<[u8]>) -> Result<()> {
        self.check(table, &key)?;
        self.store.put(table, key.key_bytes().as_ref(), value.as_ref(), abi::FOREVER);
        Ok(())
    }

    /// Writes a value that expires `ttl` after [`Db::now`], rounded up to a millisecond.
    pub fn put_for(
        &self,
        table: Table<'_>,
        key: impl Key,
        value: impl AsRef<[u8]>,
        ttl: Duration,
    ) -> Result<()> {
        self.check(table, &key)?;
        self.store.put(table, key.key_bytes().as_ref(), value.as_ref(), abi::ttl_ms(ttl));
        Ok(())
    }

    /// Writes a serde value, in the encoding of arguments and results.
    pub fn put_as<T: Serialize + ?Sized>(
        &self,
        table: Table<'_>,
        key: impl Key,
        value: &T,
    ) -> Result<()> {
        self.put(table, key, codec::encode(value)?)
    }

    /// Writes a serde value with a time to live, as [`Db::put_for`] does.
    pub fn put_as_for<T: Serialize + ?Sized>(
        &self,
        table: Table<'_>,
        key: impl Key,
        value: &T,
        ttl: Duration,
    ) -> Result<()> {
        self.put_for(table, key, codec::encode(value)?, ttl)
    }

    /// Writes a value, and keeps the time at which the key expires. A new key does not expire.
    ///
    /// It reads the key, unless the call has already read or written it.
    #[inline]
    #[expect(clippy::manual_async_fn, reason = "an `async fn` copies its arguments once more")]
    pub fn update(
        &self,
        table: Table<'_>,
        key: impl Key,
        value: impl AsRef<[u8]>,
    ) -> impl Future<Output = Result<()>> {
        async move {
            self.check(table, &key)?;
            while !self.store.update(table, key.key_bytes().as_ref(), value.as_ref()) {
                let lookup = self.store.get(table, key.key_bytes().as_ref());
                lookup.await;
            }
            Ok(())
        }
    }

    /// How long after [`Db::now`] a key expires, in whole milliseconds. It is `None` if the key is
    /// absent or does not expire.
    pub async fn ttl(&self, table: Table<'_>, key: impl Key) -> Result<Option<Duration>> {
        self.check(table, &key)?;
        let key = key.key_bytes();
        self.store.get(table, key.as_ref()).await;
        let ttl_ms = self.store.ttl_ms(table, key.as_ref());
        Ok((ttl_ms != abi::FOREVER).then(|| Duration::from_millis(ttl_ms)))
    }

    /// Sets a key's time to live, or with `None` clears it. Returns whether the key is there.
    pub async fn expire(
        &self,
        table: Table<'_>,
        key: impl Key,
        ttl: Option<Duration>,
    ) -> Result<bool> {
        let Some(value) = self.get(table, &key).await? else { return Ok(false) };
        let ttl_ms = ttl.map_or(abi::FOREVER, abi::ttl_ms);
        self.store.put(table, key.key_bytes().as_ref(), &value, ttl_ms);
        Ok(true)
    }

    /// Makes a zeroed value of `len` bytes, to fill in place and then [`put`](WriteBuf::put).
    pub fn alloc(&self, table: Table<'_>, key: impl Key, len: usize) -> Result<WriteBuf<'_>> {
        self.check(table, &key)?;
        let draft = self.store.draft(table, key.key_bytes().as_ref(), len);
        Ok(WriteBuf { store: &self.store, draft })
    }

    /// Removes a key, if it is there.
    #[inline]
    pub fn delete(&self, table: Table<'_>, key: impl Key) -> Result<()> {
        self.check(table, &key)?;
        self.store.delete(table, key.key_bytes().as_ref());
        Ok(())
    }

    /// Lets other calls run if this one has used up its slice, and costs a clock reading if not.
    ///
    /// Await it every few microseconds of a long computation. A call can be moved to its client
    /// only where it awaits.
    #[inline]
    pub async fn yield_now(&self) {
        self.store.checkpoint().await;
    }

    /// Waits for something that the call has read to change, until the call is `longest` old.
    ///
    /// It returns at once if the call is that old, or if its caller's timeout is near. Otherwise it
    /// does not return: the call runs again from the start, when there is a change or the time is up.
    /// It fails the call if that has written.
    ///
    /// ```
    /// # use splinter_api::prelude::*;
    /// const JOBS: Table = Table::ordered("jobs");
    ///
    /// pub async fn take(db: &Db, seconds: u64) -> Result<Option<String>> {
    ///     let Some(row) = db.range(JOBS).first().await? else {
    ///         db.wait(Duration::from_secs(seconds)).await;
    ///         return Ok(None);
    ///     };
    ///     db.delete(JOBS, row.key())?;
    ///     Ok(Some(row.value().as_str()?.into()))
    /// }
    ///
    /// let store = splinter_api::testing::TestDb::new();
    /// let mut worker = store.start(async |db| take(db, 10).await);
    /// assert_eq!(worker.poll(), None);
    /// store.call(async |db| db.put(JOBS, (1,), "sweep")).unwrap();
    /// assert_eq!(worker.poll(), Some(Ok(Some("sweep".into()))));
    /// ```
    pub async fn wait(&self, longest: Duration) {
        self.store.wait(abi::time_us(longest)).await;
    }

    /// Has the call run again at `time` too, if it goes on to [`wait`](Db::wait) or has a subscriber.
    /// That is a time as [`Db::now`] gives. Of several, the earliest counts.
    pub fn wake_at(&self, time: Duration) {
        self.store.wake_at(abi::time_us(time));
    }

    /// Adds a line to the call's trace. If nobody traces the call, the line is not even formatted.
    #[inline]
    pub fn log(&self, line: core::fmt::Arguments<'_>) {
        self.store.log(line);
    }

    /// The server's time since the Unix epoch when this attempt began. It does not advance during
    /// the call, and calls do not commit in the order of their times.
    pub fn now(&self) -> Duration {
        Duration::from_micros(self.store.now_us())
    }

    /// A number drawn for this attempt, to seed a generator. It is not secret.
    pub fn seed(&self) -> u64 {
        self.store.seed()
    }
}

impl core::fmt::Debug for Db {
    fn fmt(&self, formatter: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        formatter.debug_struct("Db").finish_non_exhaustive()
    }
}
