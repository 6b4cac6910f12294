//! YCSB's operations on records of several fields, and the transfer of the closed economy.
//!
//! A record is its fields in order, each after its length as a little-endian `u32`. An account is
//! its balance as decimal text.

#![no_std]

use core::ops::Range;

use splinter_api::prelude::*;

const PREFIX_LEN: usize = size_of::<u32>();

/// The generator of the bundled `chase`, by whose loop that of `slow_transfer` is timed.
const MULTIPLIER: u64 = 6_364_136_223_846_793_005;
const INCREMENT: u64 = 1_442_695_040_888_963_407;
const ROUNDS_PER_YIELD: u64 = 150;

/// Returns a record or an account, if it is there.
#[read_only]
pub async fn read(db: &Db, table: &str, key: &[u8]) -> Result<Option<ReadBuf>> {
    db.get(Table::new(table), key).await
}

/// Returns one field of a record, after its length, if the record is there.
#[read_only]
pub async fn read_field(db: &Db, table: &str, key: &[u8], field: u32) -> Result<Option<Bytes>> {
    let record = db.get(Table::new(table), key).await?;
    record.map(|record| Bytes::of(record, Some(field))).transpose()
}

/// Returns the keys of up to `count` records from `start` on, each with one field or all of them.
#[read_only]
pub async fn scan(
    db: &Db,
    table: &str,
    start: &[u8],
    count: usize,
    field: Option<u32>,
) -> Result<Vec<(String, Bytes)>> {
    let rows = db.range(Table::ordered(table)).from(start).limit(count).await?;
    rows.iter().map(|row| Ok((row.key_as()?, Bytes::of(row.value().clone(), field)?))).collect()
}

/// Writes a record, whether or not there is one.
pub async fn insert(db: &Db, table: &str, key: &[u8], record: &[u8]) -> Result<()> {
    db.put(Table::new(table), key, record)
}

/// Replaces one field of a record with `new`, or all of them if none is named.
pub async fn update(
    db: &Db,
    table: &str,
    key: &[u8],
    field: Option<u32>,
    new: &[u8],
) -> Result<()> {
    replace(db, Table::new(table), key, field, new).await.map(drop)
}

/// Does what `update` does, and returns what the field `wanted`, or the whole record, was before.
pub async fn read_modify_write(
    db: &Db,
    table: &str,
    key: &[u8],
    wanted: Option<u32>,
    field: Option<u32>,
    new: &[u8],
) -> Result<Bytes> {
    Bytes::of(replace(db, Table::new(table), key, field, new).await?, wanted)
}

/// Moves 1 from one account to another unless the payer has nothing, and returns whether it did.
pub async fn transfer(db: &Db, table: &str, payer: &[u8], payee: &[u8]) -> Result<bool> {
    if payer == payee {
        return Err("a transfer needs two different accounts".into());
    }
    let table = Table::new(table);
    let accounts = db.multiget(table, [payer, payee]).await?;
    let balance = |index: usize| -> Result<u64> {
        Ok(accounts[index].as_ref().ok_or("there is no such account")?.as_str()?.parse()?)
    };
    let (debited, credited) = (balance(0)?.checked_sub(1), balance(1)? + 1);
    let Some(debited) = debited else { return Ok(false) };
    db.update(table, payer, debited.to_string()).await?;
    db.update(table, payee, credited.to_string()).await?;
    Ok(true)
}

/// Does what `transfer` does, and steps a generator `rounds` times from 0 before it commits. It
/// also returns the generator's state.
pub async fn slow_transfer(
    db: &Db,
    table: &str,
    payer: &[u8],
    payee: &[u8],
    rounds: u64,
) -> Result<(bool, u64)> {
    let has_moved = transfer(db, table, payer, payee).await?;
    let (mut state, mut left) = (0_u64, rounds);
    while left > 0 {
        let batch = left.min(ROUNDS_PER_YIELD);
        let (multiplier, increment) = core::hint::black_box((MULTIPLIER, INCREMENT));
        state = (0..batch).fold(state, |it, _| it.wrapping_mul(multiplier).wrapping_add(increment));
        left -= batch;
        if left > 0 {
            db.yield_now().await;
        }
    }
    Ok((has_moved, state))
}

/// Part of a record, which goes into the result without a copy in between.
pub struct Bytes {
    record: ReadBuf,
    span: Range<usize>,
}

impl Bytes {
    fn of(record: ReadBuf, field: Option<u32>) -> Result<Self> {
        Ok(Self { span: span_of(&record, field)?, record })
    }
}

impl serde::Serialize for Bytes {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(&self.record[self.span.clone()])
    }
}

/// Keeps the time to live, and returns the old record.
async fn replace(
    db: &Db,
    table: Table<'_>,
    key: &[u8],
    field: Option<u32>,
    new: &[u8],
) -> Result<ReadBuf> {
    let old = db.get(table, key).await?.ok_or("there is no such record")?;
    let (span, ttl) = (span_of(&old, field)?, db.ttl(table, key).await?);
    let mut record = db.alloc(table, key, old.len() - span.len() + new.len())?;
    let (before, rest) = record.split_at_mut(span.start);
    let (within, after) = rest.split_at_mut(new.len());
    before.copy_from_slice(&old[..span.start]);
    within.copy_from_slice(new);
    after.copy_from_slice(&old[span.end..]);
    match ttl {
        Some(ttl) => record.put_for(ttl)?,
        None => record.put()?,
    }
    Ok(old)
}

/// Where a field lies, with its length. No field stands for the whole record.
fn span_of(record: &[u8], field: Option<u32>) -> Result<Range<usize>> {
    let Some(field) = field else { return Ok(0..record.len()) };
    let next = |span: Range<usize>, _| {
        let len = u32::from_le_bytes(*record[span.end..].first_chunk()?) as usize;
        Some(span.end..span.end + PREFIX_LEN + len).filter(|span| span.end <= record.len())
    };
    Ok((0..=field)
        .try_fold(0..0, next)
        .ok_or_else(|| format!("the record has no field {field}"))?)
}

#[cfg(test)]
mod tests {
    use splinter_api::testing::TestDb;

    use super::*;

    fn store_with(pairs: &[(&[u8], &[u8])]) -> TestDb {
        let store = TestDb::new();
        for (key, value) in pairs {
            store.call(async |db| insert(db, "t", key, value).await).unwrap();
        }
        store
    }

    fn value(store: &TestDb, key: &[u8]) -> Vec<u8> {
        store.call(async |db| read(db, "t", key).await).unwrap().unwrap().to_vec()
    }

    #[test]
    fn a_field_can_change_its_length_and_leaves_the_others_alone() {
        let store = store_with(&[(b"k", b"\x01\0\0\0a\x02\0\0\0bb\x01\0\0\0c")]);
        let new = b"\x03\0\0\0xyz";
        let old =
            store.call(async |db| read_modify_write(db, "t", b"k", Some(1), Some(1), new).await);
        let Bytes { record, span } = old.unwrap();
        assert_eq!(&record[span], b"\x02\0\0\0bb");
        assert_eq!(value(&store, b"k"), b"\x01\0\0\0a\x03\0\0\0xyz\x01\0\0\0c");
        store.call(async |db| update(db, "t", b"k", None, new).await).unwrap();
        assert_eq!(value(&store, b"k"), new);
    }

    #[test]
    fn an_update_of_an_absent_record_or_field_is_an_error() {
        let store = store_with(&[(b"k", b"\x01\0\0\0a\x09\0\0\0cut")]);
        let refusal = |key: &[u8], field| {
            let outcome = store.call(async |db| update(db, "t", key, Some(field), b"").await);
            outcome.unwrap_err().message().to_owned()
        };
        assert_eq!(refusal(b"other", 0), "there is no such record");
        assert_eq!(refusal(b"k", 1), "the record has no field 1");
        assert_eq!(refusal(b"k", 2), "the record has no field 2");
    }

    #[test]
    fn a_transfer_stops_at_an_empty_account_and_makes_no_money() {
        let store = store_with(&[(b"a", b"1"), (b"b", b"9")]);
        let pay = |payee: &[u8]| store.call(async |db| transfer(db, "t", b"a", payee).await);
        assert!(pay(b"a").is_err() && pay(b"absent").is_err());
        assert_eq!((pay(b"b"), pay(b"b")), (Ok(true), Ok(false)));
        assert_eq!([value(&store, b"a"), value(&store, b"b")], [&b"0"[..], b"10"]);
    }
}
