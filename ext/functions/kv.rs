//! The plain operations as functions, with an increment and a compare-and-swap, on any table.

#![no_std]

use splinter_api::prelude::*;

/// Returns the value of `key`, if it has one.
#[read_only]
pub async fn get(db: &Db, table: &str, key: &[u8]) -> Result<Option<ReadBuf>> {
    db.get(Table::new(table), key).await
}

/// Sets the value of `key`, and clears its time to live.
pub async fn put(db: &Db, table: &str, key: &[u8], value: &[u8]) -> Result<()> {
    db.put(Table::new(table), key, value)
}

/// Removes `key`, and returns whether it was there.
pub async fn delete(db: &Db, table: &str, key: &[u8]) -> Result<bool> {
    let table = Table::new(table);
    let present = db.get(table, key).await?.is_some();
    if present {
        db.delete(table, key)?;
    }
    Ok(present)
}

/// Returns the values of `keys` at one instant, in the same order.
#[read_only]
pub async fn multiget(db: &Db, table: &str, keys: Vec<&[u8]>) -> Result<Vec<Option<ReadBuf>>> {
    db.multiget(Table::new(table), keys).await
}

/// Adds `amount` to a number kept as decimal text, which starts at 0, and returns the sum.
///
/// It keeps the key's time to live.
pub async fn increment(db: &Db, table: &str, key: &[u8], amount: i64) -> Result<i64> {
    let table = Table::new(table);
    let old = match db.get(table, key).await? {
        Some(value) => decimal(&value).ok_or("the value is not a 64-bit decimal integer")?,
        None => 0,
    };
    let new = old.checked_add(amount).ok_or("the sum does not fit in 64 bits")?;
    db.update(table, key, new.to_string()).await?;
    Ok(new)
}

/// Replaces the value of `key` with `new` if it is `expected`, and returns whether it was.
///
/// `None` stands for no value, so this can also create a key or remove one. A replaced value
/// keeps its time to live.
pub async fn compare_and_swap(
    db: &Db,
    table: &str,
    key: &[u8],
    expected: Option<&[u8]>,
    new: Option<&[u8]>,
) -> Result<bool> {
    let table = Table::new(table);
    if db.get(table, key).await?.as_deref() != expected {
        return Ok(false);
    }
    match new {
        Some(value) => db.update(table, key, value).await?,
        None => db.delete(table, key)?,
    }
    Ok(true)
}

fn decimal(value: &[u8]) -> Option<i64> {
    str::from_utf8(value).ok()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use splinter_api::testing::TestDb;

    use super::*;

    fn value(store: &TestDb, key: &[u8]) -> Option<Vec<u8>> {
        store.call(async |db| get(db, "t", key).await).unwrap().map(|value| value.to_vec())
    }

    #[test]
    fn delete_says_whether_the_key_was_there() {
        let store = TestDb::new();
        store.call(async |db| put(db, "t", b"a", b"").await).unwrap();
        assert_eq!(value(&store, b"a"), Some(vec![]));
        assert_eq!(store.call(async |db| delete(db, "other", b"a").await), Ok(false));
        assert_eq!(store.call(async |db| delete(db, "t", b"a").await), Ok(true));
        assert_eq!(store.call(async |db| delete(db, "t", b"a").await), Ok(false));
    }

    #[test]
    fn multiget_keeps_order_gaps_and_repeats() {
        let store = TestDb::new();
        store.call(async |db| put(db, "t", b"a", b"1").await).unwrap();
        let values =
            store.call(async |db| multiget(db, "t", vec![b"a", b"b", b"a"]).await).unwrap();
        let values: Vec<_> = values.iter().map(Option::as_deref).collect();
        assert_eq!(values, [Some(&b"1"[..]), None, Some(b"1")]);
    }

    #[test]
    fn increment_refuses_overflow_and_other_text() {
        let store = TestDb::new();
        let add = |key: &[u8], amount| store.call(async |db| increment(db, "t", key, amount).await);
        assert_eq!((add(b"n", 5), add(b"n", -7)), (Ok(5), Ok(-2)));
        assert!(add(b"n", i64::MIN).unwrap_err().message().contains("does not fit"));
        assert_eq!(value(&store, b"n").unwrap(), b"-2");
        store.call(async |db| put(db, "t", b"word", b"ten").await).unwrap();
        assert!(add(b"word", 1).unwrap_err().message().contains("not a 64-bit decimal"));
    }

    #[test]
    fn increment_and_compare_and_swap_keep_the_deadline() {
        let (store, second) = (TestDb::new(), Duration::from_secs(1));
        store.call(async |db| db.put_for(Table::new("t"), "n", "1", 2 * second)).unwrap();
        store.advance(second);
        assert_eq!(store.call(async |db| increment(db, "t", b"n", 1).await), Ok(2));
        let swap = async |db: &Db| compare_and_swap(db, "t", b"n", Some(b"2"), Some(b"3")).await;
        assert_eq!(store.call(swap), Ok(true));
        store.advance(second);
        assert_eq!(value(&store, b"n"), None);
    }

    #[test]
    fn compare_and_swap_creates_replaces_and_removes_only_on_a_match() {
        let store = TestDb::new();
        let swap = |expected: Option<&[u8]>, new: Option<&[u8]>| {
            store.call(async |db| compare_and_swap(db, "t", b"a", expected, new).await).unwrap()
        };
        assert!(!swap(Some(b""), Some(b"1")), "an empty value is not an absent one");
        assert!(swap(None, Some(b"1")));
        assert!(!swap(None, Some(b"2")) && !swap(Some(b"2"), None));
        assert!(swap(Some(b"1"), Some(b"2")));
        assert_eq!(value(&store, b"a").unwrap(), b"2");
        assert!(swap(Some(b"2"), None));
        assert_eq!(value(&store, b"a"), None);
    }
}
