//! A range read and its answer, as bytes. Guests, hosts and the wire all use these forms.
//!
//! ```text
//! query = skip: u64  limit: u64  flags: u8  low's length: u32  low  high
//! page  = skipped: u64  rows: u32  stop's length: u32  stop  row…
//! row   = key's length: u32  value's length: u32  value  key
//! ```
//!
//! Integers are little-endian. Zeroes pad a stop and a row to a multiple of eight bytes, so that
//! values are aligned as stored ones are.

use alloc::borrow::Cow;
use alloc::vec::Vec;

use crate::abi::VALUE_ALIGN;

const IS_REVERSED: u8 = 1;
const HAS_HIGH: u8 = 2;

/// In place of the length of a stop that a page does not have.
const NO_STOP: u32 = u32::MAX;

/// What a row counts against the limit on a transaction, beside its key and its value. It is enough
/// for that limit to be met before the one on a call's heap.
pub const ROW_BYTES: usize = 128;

/// Asks for some of the keys from `low` up to, but not including, `high`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Query<'a> {
    /// The least key.
    pub low: Cow<'a, [u8]>,
    /// The least key beyond them, if they have an end.
    pub high: Option<Cow<'a, [u8]>>,
    /// Whether to begin at the greatest.
    pub is_reversed: bool,
    /// How many to pass over.
    pub skip: u64,
    /// The most to give after those.
    pub limit: u64,
}

/// The least key above `key`.
pub fn successor(key: &[u8]) -> Vec<u8> {
    [key, &[0]].concat()
}

impl<'a> Query<'a> {
    /// Every key.
    pub const ALL: Self =
        Self { low: Cow::Borrowed(&[]), high: None, is_reversed: false, skip: 0, limit: u64::MAX };

    /// The query that skips all its keys, and so counts them.
    #[must_use]
    pub fn counting(self) -> Self {
        Self { skip: u64::MAX, limit: 0, ..self }
    }

    /// The same query, with no copy of its bounds.
    #[inline]
    pub fn borrowed(&self) -> Query<'_> {
        Query { low: Cow::Borrowed(&self.low), high: self.high.as_deref().map(Cow::from), ..*self }
    }

    /// Whether its bounds leave room for no key.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.high.as_deref().is_some_and(|high| *high <= *self.low)
    }

    /// Whether a key is within its bounds.
    #[inline]
    pub fn contains(&self, key: &[u8]) -> bool {
        *self.low <= *key && self.high.as_deref().is_none_or(|high| key < high)
    }

    /// The bound that a read passes just before it comes to `key`.
    pub fn edge_before<'k>(&self, key: &'k [u8]) -> Cow<'k, [u8]> {
        if self.is_reversed { successor(key).into() } else { key.into() }
    }

    /// The bound that a read passes just after it.
    pub fn edge_after<'k>(&self, key: &'k [u8]) -> Cow<'k, [u8]> {
        if self.is_reversed { key.into() } else { successor(key).into() }
    }

    /// Leaves out what a read meets before `edge`.
    pub fn begin_at(&mut self, edge: Cow<'a, [u8]>) {
        if self.is_reversed { self.high = Some(edge) } else { self.low = edge }
    }

    /// Leaves out what a read meets after `edge`.
    pub fn end_at(&mut self, edge: Cow<'a, [u8]>) {
        if self.is_reversed { self.low = edge } else { self.high = Some(edge) }
    }

    /// Makes it ask for what follows a page of its answer, and tells whether anything may.
    pub fn advance(&mut self, page: &Page<'_>) -> bool {
        self.skip = self.skip.saturating_sub(page.skipped);
        self.limit = self.limit.saturating_sub(page.rows.len() as u64);
        let Some(stop) = page.stop.filter(|_| self.limit > 0) else { return false };
        self.begin_at(self.edge_after(stop).into_owned().into());
        true
    }

    /// Appends its bytes.
    #[inline]
    pub fn put(&self, out: &mut Vec<u8>) {
        let high = self.high.as_deref().unwrap_or_default();
        out.reserve(21 + self.low.len() + high.len());
        out.extend_from_slice(&self.skip.to_le_bytes());
        out.extend_from_slice(&self.limit.to_le_bytes());
        out.push(
            u8::from(self.is_reversed) * IS_REVERSED + u8::from(self.high.is_some()) * HAS_HIGH,
        );
        out.extend_from_slice(&(self.low.len() as u32).to_le_bytes());
        out.extend_from_slice(&self.low);
        if !high.is_empty() {
            out.extend_from_slice(high);
        }
    }

    /// Its bytes.
    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        self.put(&mut bytes);
        bytes
    }

    /// Reads those bytes.
    #[inline]
    pub fn decode(mut bytes: &'a [u8]) -> Option<Self> {
        let bytes = &mut bytes;
        let (skip, limit) = (u64::from_le_bytes(take(bytes)?), u64::from_le_bytes(take(bytes)?));
        let ([flags], low_len) = (take(bytes)?, u32::from_le_bytes(take(bytes)?));
        let (low, high) = bytes.split_at_checked(low_len as usize)?;
        let high = (flags & HAS_HIGH != 0).then_some(high.into());
        Some(Self { low: low.into(), high, is_reversed: flags & IS_REVERSED != 0, skip, limit })
    }

    /// The length of the longest key from which its bounds may have been made.
    #[inline]
    pub fn key_len(&self) -> usize {
        self.low.len().max(self.high.as_deref().map_or(0, <[u8]>::len)).saturating_sub(1)
    }
}

/// The answer to a query, or the start of it.
#[derive(Clone, Debug)]
pub struct Page<'a> {
    /// How many keys were passed over.
    pub skipped: u64,
    /// The last key that was looked at, unless the read came to the end of its bounds.
    pub stop: Option<&'a [u8]>,
    /// The keys and values that follow the skipped ones.
    pub rows: Rows<'a>,
}

impl<'a> Page<'a> {
    /// The length of a page's bytes before its rows.
    #[inline]
    pub fn head_len(stop: Option<&[u8]>) -> usize {
        16 + padded(stop.map_or(0, <[u8]>::len))
    }

    /// The length of a row whose key and value together have so many bytes.
    #[inline]
    pub fn row_len(bytes: usize) -> usize {
        8 + padded(bytes)
    }

    /// Writes a page over as many zeroes as its head and rows take.
    #[inline]
    pub fn write<'r>(
        skipped: u64,
        stop: Option<&[u8]>,
        rows: impl Iterator<Item = (&'r [u8], &'r [u8])>,
        page: &mut [u8],
    ) {
        let (stop_len, stop) =
            (stop.map_or(NO_STOP, |it| it.len() as u32), stop.unwrap_or_default());
        let ((head, mut rest), mut count) = (page.split_at_mut(16 + padded(stop.len())), 0);
        for (key, value) in rows {
            let row = rest
                .split_off_mut(..Self::row_len(key.len() + value.len()))
                .expect("it was counted");
            row[..8]
                .copy_from_slice(&(key.len() as u64 | (value.len() as u64) << 32).to_le_bytes());
            copy(value, &mut row[8..]);
            copy(key, &mut row[8 + value.len()..]);
            count += 1;
        }
        head[..8].copy_from_slice(&skipped.to_le_bytes());
        head[8..16].copy_from_slice(&(count | u64::from(stop_len) << 32).to_le_bytes());
        copy(stop, &mut head[16..]);
    }

    /// The bytes of a page.
    pub fn encode<'r>(
        skipped: u64,
        stop: Option<&[u8]>,
        rows: impl Iterator<Item = (&'r [u8], &'r [u8])> + Clone,
    ) -> Vec<u8> {
        let lens = rows.clone().map(|(key, value)| Self::row_len(key.len() + value.len()));
        let mut page = alloc::vec![0; Self::head_len(stop) + lens.sum::<usize>()];
        Self::write(skipped, stop, rows, &mut page);
        page
    }

    /// Reads those bytes. The rows end early if they are cut short.
    #[inline]
    pub fn decode(mut bytes: &'a [u8]) -> Option<Self> {
        let skipped = u64::from_le_bytes(take(&mut bytes)?);
        let count = u32::from_le_bytes(take(&mut bytes)?) as usize;
        let stop = match u32::from_le_bytes(take(&mut bytes)?) {
            NO_STOP => None,
            len => Some(take_padded(&mut bytes, len as usize)?),
        };
        let rows = Rows { count, bytes };
        (count <= bytes.len() / VALUE_ALIGN).then_some(Self { skipped, stop, rows })
    }
}

/// A page's keys and values.
#[derive(Clone, Debug)]
pub struct Rows<'a> {
    count: usize,
    bytes: &'a [u8],
}

impl<'a> Iterator for Rows<'a> {
    type Item = (&'a [u8], &'a [u8]);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        self.count = self.count.checked_sub(1)?;
        let key_len = u32::from_le_bytes(take(&mut self.bytes)?) as usize;
        let value_len = u32::from_le_bytes(take(&mut self.bytes)?) as usize;
        let row = take_padded(&mut self.bytes, key_len.checked_add(value_len)?)?;
        let (value, key) = row.split_at(value_len);
        Some((key, value))
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.count, Some(self.count))
    }
}

impl ExactSizeIterator for Rows<'_> {}

#[inline]
fn padded(len: usize) -> usize {
    len.next_multiple_of(VALUE_ALIGN)
}

/// Copies bytes to the start of `to`. Most keys are too short to be worth a call.
#[inline(always)]
fn copy(from: &[u8], to: &mut [u8]) {
    let to = &mut to[..from.len()];
    match from.len() {
        0 => {}
        len @ 16..=32 => [0, len - 16]
            .into_iter()
            .for_each(|at| to[at..][..16].copy_from_slice(&from[at..][..16])),
        _ => to.copy_from_slice(from),
    }
}

#[inline]
fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
    bytes.split_off(..N)?.try_into().ok()
}

#[inline]
fn take_padded<'a>(bytes: &mut &'a [u8], len: usize) -> Option<&'a [u8]> {
    Some(&bytes.split_off(..len.checked_next_multiple_of(VALUE_ALIGN)?)?[..len])
}
