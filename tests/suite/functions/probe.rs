//! Functions for the tests. Most read, pause, and then go on, so that they can be overtaken or
//! pushed back in the middle. Numbers are kept as decimal text.

#![no_std]

use core::hint::black_box;

use splinter_api::prelude::*;

const TABLE: Table = Table::new("t");

/// The yields of an ordinary pause, which is many times a first slice.
const PAUSE: u32 = 200;

/// Computes for about a microsecond before each yield.
async fn pause(db: &Db, yields: u32) {
    for _ in 0..yields {
        let multiplier = black_box(6_364_136_223_846_793_005_u64);
        black_box((0..768).fold(1_u64, |state, round| state.wrapping_mul(multiplier) ^ round));
        db.yield_now().await;
    }
}

/// Gives a function that needs no record a read set to be pushed back with.
async fn read_and_pause(db: &Db) -> Result<()> {
    db.get(TABLE, "anchor").await?;
    pause(db, PAUSE).await;
    Ok(())
}

async fn number(db: &Db, key: &str) -> Result<Option<i64>> {
    db.get(TABLE, key).await?.map(|value| Ok(value.as_str()?.parse()?)).transpose()
}

/// Occupies a worker, so that another call is not alone there.
pub async fn company(db: &Db) -> Result<()> {
    pause(db, PAUSE).await;
    Ok(())
}

/// Computes without touching the store, and returns `yields`.
pub async fn spin(db: &Db, yields: u32) -> Result<u32> {
    pause(db, yields).await;
    Ok(yields)
}

/// Reads a number, and then computes like [`spin`].
pub async fn read_and_spin(db: &Db, yields: u32) -> Result<u32> {
    number(db, "a").await?;
    spin(db, yields).await
}

/// Adds to a number, and returns the sum.
pub async fn add(db: &Db, key: &str, amount: i64, yields: u32) -> Result<i64> {
    let sum = number(db, key).await?.unwrap_or(0) + amount;
    pause(db, yields).await;
    db.put(TABLE, key, sum.to_string())?;
    Ok(sum)
}

/// Adds 1 to each of two numbers, with a long pause between them.
pub async fn add_to_both(db: &Db, first: &str, second: &str) -> Result<()> {
    add(db, first, 1, 10 * PAUSE).await?;
    add(db, second, 1, 0).await.map(drop)
}

/// Removes a number, and returns it.
pub async fn take(db: &Db, key: &str) -> Result<i64> {
    let taken = number(db, key).await?;
    pause(db, PAUSE).await;
    db.delete(TABLE, key)?;
    Ok(taken.unwrap_or(0))
}

/// Copies a number to the key `copy`, as 0 if it is absent, and returns what it found.
pub async fn copy(db: &Db, key: &str, yields: u32) -> Result<Option<i64>> {
    let found = number(db, key).await?;
    pause(db, yields).await;
    db.put(TABLE, "copy", found.unwrap_or(0).to_string())?;
    Ok(found)
}

/// Reads a key of any table, pauses, and writes it back.
pub async fn rewrite(db: &Db, table: &str, key: &str, yields: u32) -> Result<()> {
    let found = db.get(Table::new(table), key).await?;
    pause(db, yields).await;
    found.map_or(Ok(()), |value| db.put(Table::new(table), key, value))
}

/// Reads a number, and then pauses.
pub async fn peek(db: &Db, key: &str) -> Result<Option<i64>> {
    let found = number(db, key).await?;
    pause(db, PAUSE).await;
    Ok(found)
}

/// Fails if a number is there.
pub async fn refuse_if_present(db: &Db, key: &str) -> Result<()> {
    number(db, key).await?.map_or(Ok(()), |_| Err("it is there".into()))
}

/// Inserts a key if it is absent, and tells whether it was.
pub async fn claim(db: &Db, key: &str, owner: i64) -> Result<bool> {
    let is_absent = db.get(TABLE, key).await?.is_none();
    pause(db, PAUSE).await;
    if is_absent {
        db.put(TABLE, key, owner.to_string())?;
    }
    Ok(is_absent)
}

/// Reads `a` before the pause and `b` after it.
pub async fn pair(db: &Db) -> Result<(Option<i64>, Option<i64>)> {
    let a = number(db, "a").await?;
    pause(db, PAUSE).await;
    Ok((a, number(db, "b").await?))
}

/// Moves the token from whichever of `a` and `b` has it to the other.
pub async fn move_token(db: &Db, yields: u32) -> Result<()> {
    let (from, to) = if number(db, "a").await?.is_some() { ("a", "b") } else { ("b", "a") };
    pause(db, yields).await;
    db.delete(TABLE, from)?;
    db.put(TABLE, to, "1")
}

/// Zeroes `key` if both `a` and `b` are set, and tells whether it did.
pub async fn zero_if_both(db: &Db, key: &str) -> Result<bool> {
    let both = [number(db, "a").await?, number(db, "b").await?] == [Some(1); 2];
    pause(db, PAUSE).await;
    if both {
        db.put(TABLE, key, "0")?;
    }
    Ok(both)
}

/// Returns what `key` holds at first, after a put, and after a delete.
pub async fn put_and_delete(db: &Db, key: &str, new: i64) -> Result<Vec<Option<i64>>> {
    let first = number(db, key).await?;
    db.put(TABLE, key, new.to_string())?;
    pause(db, PAUSE).await;
    let after_put = number(db, key).await?;
    db.delete(TABLE, key)?;
    Ok(vec![first, after_put, number(db, key).await?])
}

/// Overwrites `a`, deletes `b` and inserts `c`, and then fails.
pub async fn write_and_fail(db: &Db, panics: bool) -> Result<()> {
    db.put(TABLE, "a", "-1")?;
    db.delete(TABLE, "b")?;
    read_and_pause(db).await?;
    db.put(TABLE, "c", "-1")?;
    if panics {
        panic!("the probe gave up after {} writes", 3);
    }
    Err(Error::with_code(7, "the probe declines"))
}

/// Moves an amount from `a` to `b`.
pub async fn transfer(db: &Db, amount: i64, yields: u32) -> Result<()> {
    let (a, b) = (number(db, "a").await?, number(db, "b").await?);
    pause(db, yields).await;
    db.put(TABLE, "a", (a.ok_or("no a")? - amount).to_string())?;
    db.put(TABLE, "b", (b.ok_or("no b")? + amount).to_string())
}

/// Returns `a`, and fails unless `a` and `b` add up to 100.
pub async fn audit(db: &Db, panics: bool) -> Result<i64> {
    let (a, b) = pair(db).await?;
    let (a, b) = a.zip(b).ok_or("an account is missing")?;
    assert!(!panics || a + b == 100, "{a} + {b} is not 100");
    if a + b == 100 { Ok(a) } else { Err(format!("{a} + {b} is not 100").into()) }
}

/// Writes each table, key and value, and returns what each key held just before.
pub async fn swap(db: &Db, writes: Vec<(&str, &[u8], &[u8])>) -> Result<Vec<Option<ReadBuf>>> {
    read_and_pause(db).await?;
    let mut earlier = Vec::new();
    for (table, key, value) in writes {
        earlier.push(db.get(Table::new(table), key).await?);
        db.put(Table::new(table), key, value)?;
    }
    Ok(earlier)
}

/// Reads the records with keys below `count`, pauses, and returns a hash of all their bytes.
pub async fn digest(db: &Db, count: u32) -> Result<u64> {
    let mut records = Vec::new();
    for key in 0..count {
        records.push(db.get(TABLE, key).await?.ok_or("a record is missing")?);
    }
    pause(db, PAUSE).await;
    let mut hash = 0_u64;
    for chunk in records.iter().flat_map(|record| record.chunks(4096)) {
        hash = chunk.iter().fold(hash, |hash, &byte| hash.wrapping_mul(31) ^ u64::from(byte));
        db.yield_now().await;
    }
    Ok(hash)
}

/// Returns its arguments.
pub async fn echo(
    db: &Db,
    unsigned: u64,
    signed: i64,
    float: f64,
    empty: Vec<u8>,
    bytes: Vec<u8>,
) -> Result<(u64, i64, f64, Vec<u8>, Vec<u8>)> {
    read_and_pause(db).await?;
    Ok((unsigned, signed, float, empty, bytes))
}

/// Writes a key and a value, and returns a result, each of the given length.
pub async fn fill(db: &Db, key_len: u32, value_len: u32, result_len: u32) -> Result<Vec<u8>> {
    read_and_pause(db).await?;
    db.put(TABLE, vec![b'k'; key_len as usize], vec![b'v'; value_len as usize])?;
    Ok(vec![b'r'; result_len as usize])
}
