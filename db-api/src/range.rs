//! Reading an ordered table in the order of its keys.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::fmt;
use core::pin::Pin;

use crate::query::{Page, Query};
use crate::selection::Selection;
use crate::{FromKey, ReadBuf, Result, Table, backend};

/// Some of an ordered table's records, from [`Db::range`](crate::Db::range). Awaiting it gives
/// their [rows](Row).
///
/// It shows the call's own writes. The call conflicts only with changes to the part that it has
/// read, so with a limit it does not conflict with what is added beyond its last row.
#[derive(Clone)]
#[must_use = "nothing is read until it is awaited"]
pub struct Range<'a> {
    pub(crate) store: &'a backend::Store,
    pub(crate) table: Table<'a>,
    pub(crate) selection: Selection,
}

impl Range<'_> {
    crate::range_methods!();

    /// Its first row, if it has one.
    pub async fn first(self) -> Result<Option<Row>> {
        Ok(self.limit(1).rows().await?.pop())
    }

    /// How many rows it has, in logarithmic time.
    pub async fn count(self) -> Result<u64> {
        self.check()?;
        let (query, rows_of) = self.selection.counting();
        Ok(rows_of(decode(&self.read(&query).await).skipped))
    }

    async fn rows(mut self) -> Result<Vec<Row>> {
        self.check()?;
        let (mut rows, mut has_more) = (Vec::new(), self.selection.query.limit > 0);
        while has_more {
            let bytes = self.read(&self.selection.query).await;
            let page = decode(&bytes);
            has_more = self.selection.query.advance(&page);
            let part = |part| ReadBuf(bytes.part(part));
            rows.extend(page.rows.map(|(key, value)| Row { key: part(key), value: part(value) }));
        }
        Ok(rows)
    }

    fn check(&self) -> Result<()> {
        self.selection.check()?;
        self.store.check_kind(Table::ordered(self.table.name()))
    }

    async fn read(&self, query: &Query<'_>) -> backend::Value {
        self.store.range(self.table, &query.encode()).await
    }
}

fn decode(bytes: &backend::Value) -> Page<'_> {
    Page::decode(bytes.bytes()).expect("the host gives a page")
}

impl<'a> IntoFuture for Range<'a> {
    type Output = Result<Vec<Row>>;
    type IntoFuture = Pin<Box<dyn Future<Output = Self::Output> + 'a>>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.rows())
    }
}

impl fmt::Debug for Range<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Range").field(&self.table).field(&self.selection.query).finish()
    }
}

/// A record of a range.
#[derive(Clone, Debug)]
pub struct Row {
    key: ReadBuf,
    value: ReadBuf,
}

impl Row {
    /// The stored bytes of its key, which serve as that key in any operation.
    #[inline]
    pub fn key(&self) -> &[u8] {
        &self.key
    }

    /// Its key as the tuple, or the lone value, that it was written with.
    #[inline]
    pub fn key_as<T: FromKey>(&self) -> Result<T> {
        let name = core::any::type_name::<T>();
        T::from_key(&self.key).ok_or_else(|| self.key.undecodable("key", name, &""))
    }

    /// Its value.
    #[inline]
    pub fn value(&self) -> &ReadBuf {
        &self.value
    }
}
