//! Functions on an ordered table, for the tests. Each can be pushed back at its pause.

#![no_std]

use core::future::poll_fn;
use core::hint::black_box;
use core::pin::pin;
use core::task::Poll;

use splinter_api::Range;
use splinter_api::prelude::*;

const TABLE: Table = Table::ordered("t");

/// Many times a first slice.
async fn pause(db: &Db) {
    for _ in 0..200 {
        let multiplier = black_box(6_364_136_223_846_793_005_u64);
        black_box((0..768).fold(1_u64, |state, round| state.wrapping_mul(multiplier) ^ round));
        db.yield_now().await;
    }
}

/// What to do, two numbers, and for a range whether it is reversed, its skip and its limit.
type Step = (String, i64, i64, bool, u64, u64);

/// Takes steps on keys that are `(n,)`, and returns what each read has found.
pub async fn script(db: &Db, steps: Vec<Step>) -> Result<Vec<Vec<(i64, i64)>>> {
    let mut found = Vec::new();
    for (verb, first, second, is_reversed, skip, limit) in steps {
        let [skip, limit] = [skip, limit].map(|it| it.try_into().unwrap_or(usize::MAX));
        let range = db.range(TABLE).from((first,)).before((second,)).skip(skip).limit(limit);
        let range = if is_reversed { range.rev() } else { range };
        match &*verb {
            "put" => db.put(TABLE, (first,), second.to_ne_bytes())?,
            "lease" => db.put_for(TABLE, (first,), [0; 8], Duration::from_millis(second as u64))?,
            "delete" => db.delete(TABLE, (first,))?,
            "get" => {
                let value = db.get(TABLE, (first,)).await?;
                found.push(value.iter().map(|it| Ok((first, *it.view()?))).collect::<Result<_>>()?);
            }
            "count" => found.push(vec![(range.count().await? as i64, 0)]),
            "rows" => {
                let pair = |row: &splinter_api::Row| Ok((row.key_as::<(i64,)>()?.0, *row.value().view()?));
                found.push(range.await?.iter().map(pair).collect::<Result<_>>()?);
            }
            _ => pause(db).await,
        }
    }
    Ok(found)
}

/// Inserts a key if there are fewer than three, and tells whether there were.
pub async fn join(db: &Db, key: i64) -> Result<bool> {
    let has_room = db.range(TABLE).count().await? < 3;
    pause(db).await;
    if has_room {
        db.put(TABLE, (key,), [0; 8])?;
    }
    Ok(has_room)
}

/// Deletes the first key `count` times, and returns the last that it found.
pub async fn take(db: &Db, count: u32) -> Result<Option<i64>> {
    let mut taken = None;
    for _ in 0..count {
        let Some(row) = db.range(TABLE).first().await? else { break };
        db.delete(TABLE, row.key())?;
        taken = Some(row.key_as::<(i64,)>()?.0);
    }
    pause(db).await;
    Ok(taken)
}

/// Asks for a count, and for the first `keys` keys, before it waits for either.
#[read_only]
pub async fn together(db: &Db, keys: u32) -> Result<(u64, usize)> {
    db.get(TABLE, "anchor").await?;
    pause(db).await;
    let mut count = pin!(db.range(TABLE).count());
    let early = poll_fn(|context| Poll::Ready(count.as_mut().poll(context))).await;
    let values = db.multiget(TABLE, (0..keys).map(|key| (key,))).await?;
    assert!(early.is_pending());
    Ok((count.await?, values.iter().flatten().count()))
}

/// The number of rows in the whole table, and the length of all their values.
#[read_only]
pub async fn measure(db: &Db, is_reversed: bool) -> Result<(usize, usize)> {
    db.get(Table::new("other"), "anchor").await?;
    pause(db).await;
    let all = db.range(Table::new("t"));
    let rows = if is_reversed { all.rev() } else { all }.await?;
    assert!(rows.is_sorted_by(|left, right| (left.key() < right.key()) != is_reversed));
    Ok((rows.len(), rows.iter().map(|row| row.value().len()).sum()))
}

/// Writes awkward keys, and returns the values of those in each of some awkward ranges.
pub async fn edges(db: &Db) -> Result<Vec<String>> {
    const LONE: Table = Table::ordered("lone");
    let mut found = Vec::new();
    let mut read = async |range: Range<'_>| -> Result<()> {
        let rows = range.await?;
        found.push(rows.iter().map(|row| row.value().as_str()).collect::<Result<_>>()?);
        Ok(())
    };
    if db.get(TABLE, ("a",)).await?.is_none() {
        [("ab", "3"), ("a\0", "2"), ("a", "1")].iter().try_for_each(|it| db.put(TABLE, (it.0,), it.1))?;
        [(1, "+"), (0, "0"), (-1, "-")].iter().try_for_each(|it| db.put(TABLE, (it.0,), it.1))?;
        let lone = [(&b"a\xff"[..], "p"), (b"a\xff\xff", "q"), (b"b", "r"), (b"\xff\xff", "s")];
        lone.iter().try_for_each(|it| db.put(LONE, it.0, it.1))?;
    }
    read(db.range(TABLE)).await?;
    pause(db).await;
    read(db.range(TABLE).prefix(("a",))).await?;
    read(db.range(TABLE).after(("a",)).through((0,)).rev()).await?;
    read(db.range(TABLE).from((1,)).through((-1,))).await?;
    read(db.range(TABLE).from((0,)).before((0,)).rev()).await?;
    read(db.range(LONE).prefix(b"a\xff")).await?;
    read(db.range(LONE).prefix(b"\xff").rev()).await?;
    read(db.range(LONE).after(b"a\xff").through("b")).await?;
    read(db.range(LONE).prefix("").before("")).await?;
    Ok(found)
}
