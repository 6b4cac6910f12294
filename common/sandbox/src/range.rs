//! A range read as a call sees it: a page of the store, with the call's own writes laid over it.
//!
//! What it asks of the store depends only on the query, those writes and earlier answers. So a call
//! that is pushed back asks the same again, and finds it in the read set that came with it.

use std::cmp::Ordering;

use splinter_api::query::{Page, Query};
use splinter_txn::{AccessSet, Observed, RecordRef};

/// Beyond this many deletes, reads are rounded up. A call that keeps deleting the first row then
/// asks for the same page again, and not for a longer one each time.
const EXACT_DELETES_MAX: u64 = 16;

/// The page that answers `query`, which `encoded` holds. With none, the set wants what is missing.
pub(crate) fn read<'a>(
    accesses: &'a mut AccessSet,
    table: &[u8],
    (query, encoded): (Query<'_>, &[u8]),
) -> Option<&'a [u8]> {
    let writes = accesses.writes_within(table, &query);
    if writes.is_empty() {
        let entry = accesses.want_range(table, encoded);
        return stored_page(accesses, entry);
    }
    let page = match query.limit {
        0 => count(accesses, table, encoded, &writes),
        _ => merge(accesses, table, &query, &writes),
    };
    Some(accesses.keep(table, &page?))
}

fn stored_page(accesses: &AccessSet, entry: usize) -> Option<&[u8]> {
    match accesses.entries()[entry].observed() {
        Observed::Page(answer) => Some(answer.get().value()),
        _ => None,
    }
}

/// The value that a write leaves, if it leaves one.
fn value_of(accesses: &AccessSet, write: usize) -> Option<&[u8]> {
    accesses.entries()[write].update().record().map(RecordRef::value)
}

/// By how much these writes change the number of keys. It wants all that it cannot yet tell.
fn growth(accesses: &mut AccessSet, writes: &[usize]) -> Option<i64> {
    let mut growth = Some(0);
    for &write in writes {
        let is_present = i64::from(value_of(accesses, write).is_some());
        growth = growth
            .zip(accesses.was_present(write))
            .map(|(sum, was)| sum + is_present - i64::from(was));
    }
    growth
}

fn count(
    accesses: &mut AccessSet,
    table: &[u8],
    query: &[u8],
    writes: &[usize],
) -> Option<Vec<u8>> {
    let (growth, entry) = (growth(accesses, writes), accesses.want_range(table, query));
    let stored = Page::decode(stored_page(accesses, entry)?)?.skipped;
    Some(Page::encode(stored.saturating_add_signed(growth?), None, std::iter::empty()))
}

fn merge(
    accesses: &mut AccessSet,
    table: &[u8],
    query: &Query<'_>,
    writes: &[usize],
) -> Option<Vec<u8>> {
    // Each write moves a row by one place at most, so the store can safely skip this many.
    let skip = query.skip.saturating_sub(writes.len() as u64);
    let deletes = writes.iter().filter(|&&it| value_of(accesses, it).is_none()).count() as u64;
    let spare = if deletes > EXACT_DELETES_MAX { deletes.next_power_of_two() } else { deletes };
    let limit = query.limit.saturating_add(query.skip - skip + spare);
    let entry = accesses.want_range(table, &Query { skip, limit, ..query.borrowed() }.encode());

    let order = |left: &[u8], right: &[u8]| {
        if query.is_reversed { right.cmp(left) } else { left.cmp(right) }
    };
    let key_of = |accesses: &AccessSet, write: usize, other: &[u8]| {
        order(accesses.key(&accesses.entries()[write]), other)
    };
    // The writes among the keys that the store has skipped only change how many those were.
    let passed = match Page::decode(stored_page(accesses, entry)?)?.rows.next() {
        _ if skip == 0 => 0,
        Some((first, _)) => writes.partition_point(|&it| key_of(accesses, it, first).is_lt()),
        None => return Some(Page::encode(0, None, std::iter::empty())),
    };
    let mut skipped = skip.saturating_add_signed(growth(accesses, &writes[..passed])?);

    let accesses = &*accesses;
    let Page { stop, rows: stored, .. } = Page::decode(stored_page(accesses, entry)?)?;
    let is_covered = |&&it: &&usize| stop.is_none_or(|stop| key_of(accesses, it, stop).is_le());
    let own = writes[passed..].iter().take_while(is_covered);
    let own = own.map(|&it| (accesses.key(&accesses.entries()[it]), value_of(accesses, it)));
    let (mut stored, mut own, mut rows) = (stored.peekable(), own.peekable(), Vec::new());
    while (rows.len() as u64) < query.limit {
        let stored_comes = match (stored.peek(), own.peek()) {
            (Some((stored, _)), Some((own, _))) => order(stored, own),
            (Some(_), None) => Ordering::Less,
            (None, Some(_)) => Ordering::Greater,
            (None, None) => break,
        };
        let old = stored.next_if(|_| stored_comes.is_le()).map(|(key, value)| (key, Some(value)));
        match own.next_if(|_| stored_comes.is_ge()).or(old) {
            Some((_, Some(_))) if skipped < query.skip => skipped += 1,
            Some((key, Some(value))) => rows.push((key, value)),
            _ => {}
        }
    }
    Some(Page::encode(skipped, stop, rows.into_iter()))
}
