//! Reading an ordered table in the order of its keys.

use std::pin::Pin;

use splinter_api::FromKey;
use splinter_api::query::{Page, Query};
use splinter_wire::{ErrorKind, request};

use crate::outcome::Output;
use crate::{Client, Error, Result};

/// Some of an ordered table's keys, for [`Polled::range`](crate::Polled::range).
#[derive(Clone, Debug)]
#[must_use]
pub struct Selection {
    pub(crate) selection: splinter_api::selection::Selection,
}

impl Selection {
    /// Every key, in rising order.
    pub const ALL: Self = Self { selection: splinter_api::selection::Selection::ALL };

    splinter_api::range_methods!();
}

/// Refuses a bound that would sort wrongly.
pub(crate) fn check(selection: &splinter_api::selection::Selection) -> Result<()> {
    selection.check().map_err(|error| Error::new(ErrorKind::Invalid, error))
}

/// Some of an ordered table's records, from [`Client::range`]. Awaiting it gives their
/// [rows](Row), all as of one instant.
#[derive(Clone, Debug)]
#[must_use = "nothing is read until it is awaited"]
pub struct Range {
    pub(crate) client: Client,
    pub(crate) table: String,
    pub(crate) selection: splinter_api::selection::Selection,
}

impl Range {
    splinter_api::range_methods!();

    /// Has these keys in place of its own.
    #[doc(hidden)]
    pub fn selecting(self, Selection { selection }: Selection) -> Self {
        Self { selection, ..self }
    }

    /// Its first row, if it has one.
    pub async fn first(self) -> Result<Option<Row>> {
        Ok(self.limit(1).await?.pop())
    }

    /// How many rows it has, in logarithmic time.
    pub async fn count(self) -> Result<u64> {
        let (query, rows_of) = self.selection.counting();
        Ok(rows_of(decode(&self.read(&query, false).await?)?.skipped))
    }

    /// A cursor over its rows, for a range of any size.
    ///
    /// It reads a page at a time, so it is no snapshot. It shows each key that is there throughout
    /// exactly once, in order, and carries on through restarts and moves.
    pub fn scan(self) -> RangeScan {
        RangeScan { rest: Some(self), page: Vec::new().into_iter() }
    }

    async fn read(&self, query: &Query<'_>, is_paged: bool) -> Result<Vec<u8>> {
        check(&self.selection)?;
        let request =
            request::Range { table: self.table.as_bytes(), query: &query.encode(), is_paged };
        match self.client.request(&request).end().await.0? {
            Output::Rows(page) => Ok(page),
            _ => Err(Error::unexpected_reply()),
        }
    }
}

pub(crate) fn decode(page: &[u8]) -> Result<Page<'_>> {
    Page::decode(page).ok_or_else(Error::unexpected_reply)
}

fn rows(page: Page<'_>) -> Vec<Row> {
    let row =
        |(key, value): (&[u8], &[u8])| Row { bytes: [key, value].concat(), key_len: key.len() };
    page.rows.map(row).collect()
}

impl IntoFuture for Range {
    type Output = Result<Vec<Row>>;
    type IntoFuture = Pin<Box<dyn Future<Output = Self::Output> + Send>>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move { decode(&self.read(&self.selection.query, false).await?).map(rows) })
    }
}

/// A cursor over a range, from [`Range::scan`].
#[derive(Debug)]
pub struct RangeScan {
    /// What follows the page, if anything may.
    rest: Option<Range>,
    page: std::vec::IntoIter<Row>,
}

impl RangeScan {
    /// The next row. After an error, another call goes on from the same place.
    pub async fn next(&mut self) -> Result<Option<Row>> {
        while self.page.len() == 0
            && let Some(rest) = &mut self.rest
        {
            let bytes = rest.read(&rest.selection.query, true).await?;
            let page = decode(&bytes)?;
            self.rest.take_if(|rest| !rest.selection.query.advance(&page));
            self.page = rows(page).into_iter();
        }
        Ok(self.page.next())
    }
}

/// A record of a range.
#[derive(Clone, PartialEq, Eq)]
pub struct Row {
    bytes: Vec<u8>,
    key_len: usize,
}

impl Row {
    /// The stored bytes of its key, which serve as that key in any operation.
    pub fn key(&self) -> &[u8] {
        &self.bytes[..self.key_len]
    }

    /// Its key as the tuple, or the lone value, that it was written with.
    pub fn key_as<T: FromKey>(&self) -> Result<T> {
        splinter_api::key_as(self.key()).map_err(|error| Error::new(ErrorKind::BadResult, error))
    }

    /// Its value.
    pub fn value(&self) -> &[u8] {
        &self.bytes[self.key_len..]
    }
}

impl std::fmt::Debug for Row {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (key, value) = (self.key().escape_ascii(), self.value().escape_ascii());
        write!(formatter, "Row {{ key: b\"{key}\", value: b\"{value}\" }}")
    }
}
