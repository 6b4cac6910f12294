//! Sums the records that another record lists, as in Listing 1 of the Splinter paper (OSDI 2018).
//!
//! | table | key | value |
//! | --- | --- | --- |
//! | `lists` | `u64` | keys of `values`, 8 bytes each |
//! | `values` | `u64` | a `u64`, and then anything |
//!
//! Every integer is big-endian.

#![no_std]

use splinter_api::prelude::*;

/// The error code for a list that does not exist.
pub const NO_SUCH_LIST: u32 = 1;
/// The error code for a listed key that has no record.
pub const NO_SUCH_VALUE: u32 = 2;

const LISTS: Table = Table::new("lists");
const VALUES: Table = Table::new("values");

/// A microsecond or less.
const MULTIPLICATIONS_PER_YIELD: u32 = 1024;

/// Adds up the first field of each record that `list` names.
#[read_only]
pub async fn sum(db: &Db, list: u64) -> Result<u64> {
    let Some(listed) = db.get(LISTS, list).await? else {
        return Err(Error::with_code(NO_SUCH_LIST, format_args!("there is no list {list}")));
    };
    let (keys, []) = listed.as_chunks::<8>() else {
        return Err(format!("list {list} is not a whole number of 8-byte keys").into());
    };
    let mut sum: u64 = 0;
    for (key, record) in keys.iter().zip(db.multiget(VALUES, keys).await?) {
        let field = first_field(u64::from_be_bytes(*key), record)?;
        sum = sum.checked_add(field).ok_or("the sum does not fit in 64 bits")?;
    }
    Ok(sum)
}

/// Raises what `sum` gives to a power modulo 2⁶⁴, the slow way: this is work for benchmarks.
///
/// The sum is first made odd, since an even one would soon come to 0.
#[read_only]
pub async fn power(db: &Db, list: u64, exponent: u32) -> Result<u64> {
    let base = sum(db, list).await? | 1;
    let (mut power, mut left) = (1_u64, exponent);
    while left > 0 {
        let batch = left.min(MULTIPLICATIONS_PER_YIELD);
        // If the optimiser knew that the factors are equal, it would take short cuts.
        power = (0..batch).fold(power, |power, _| power.wrapping_mul(core::hint::black_box(base)));
        left -= batch;
        if left > 0 {
            db.yield_now().await;
        }
    }
    Ok(power)
}

/// Makes `list` name the records with these keys.
pub async fn put_list(db: &Db, list: u64, keys: &[u64]) -> Result<()> {
    let mut record = db.alloc(LISTS, list, size_of_val(keys))?;
    for (slot, key) in record.as_chunks_mut().0.iter_mut().zip(keys) {
        *slot = key.to_be_bytes();
    }
    record.put()
}

/// Stores a record whose first field is `value`, followed by `rest` if that is given.
pub async fn put_value(db: &Db, key: u64, value: u64, rest: Option<&[u8]>) -> Result<()> {
    db.put(VALUES, key, [&value.to_be_bytes(), rest.unwrap_or_default()].concat())
}

fn first_field(key: u64, record: Option<ReadBuf>) -> Result<u64> {
    let absent = || Error::with_code(NO_SUCH_VALUE, format_args!("there is no value {key}"));
    match record.ok_or_else(absent)?.first_chunk() {
        Some(field) => Ok(u64::from_be_bytes(*field)),
        None => Err(format!("value {key} is shorter than 8 bytes").into()),
    }
}

#[cfg(test)]
mod tests {
    use splinter_api::testing::TestDb;

    use super::*;

    fn sum_of(keys: &[u64]) -> Result<u64> {
        TestDb::new().call(async |db| {
            put_value(db, 1, 10, None).await?;
            put_value(db, 2, 300, Some(b"other fields")).await?;
            put_value(db, 3, u64::MAX, None).await?;
            db.put(VALUES, 4_u64, b"short")?;
            put_list(db, 7, keys).await?;
            sum(db, 7).await
        })
    }

    #[test]
    fn each_listed_record_counts_as_often_as_it_is_listed() {
        assert_eq!(sum_of(&[1, 2, 1]), Ok(320));
        assert_eq!(sum_of(&[]), Ok(0));
    }

    #[test]
    fn what_is_missing_has_a_code() {
        assert_eq!(sum_of(&[1, 9]), Err(Error::with_code(NO_SUCH_VALUE, "there is no value 9")));
        let no_list = TestDb::new().call(async |db| sum(db, 7).await);
        assert_eq!(no_list.unwrap_err().code(), Some(NO_SUCH_LIST));
    }

    #[test]
    fn overflow_and_malformed_records_are_errors() {
        assert_eq!(sum_of(&[1, 3]), Err(Error::new("the sum does not fit in 64 bits")));
        assert_eq!(sum_of(&[4]), Err(Error::new("value 4 is shorter than 8 bytes")));
        let ragged = TestDb::new().call(async |db| {
            db.put(LISTS, 7_u64, [0; 9])?;
            sum(db, 7).await
        });
        assert!(ragged.unwrap_err().message().contains("8-byte keys"));
    }
}
