//! Functions that wait, log and decode, for the tests.

#![no_std]

use core::hint::black_box;

use splinter_api::prelude::*;

const TABLE: Table = Table::new("t");
const JOBS: Table = Table::ordered("jobs");

/// Many times a first slice, so that the call can be pushed back.
async fn pause(db: &Db) {
    for _ in 0..200 {
        let multiplier = black_box(6_364_136_223_846_793_005_u64);
        black_box((0..768).fold(1_u64, |state, round| state.wrapping_mul(multiplier) ^ round));
        db.yield_now().await;
    }
}

/// Adds a job, which may expire.
pub async fn add(db: &Db, job: u64, ttl_ms: Option<u64>) -> Result<()> {
    match ttl_ms {
        Some(ttl_ms) => db.put_for(JOBS, (job,), "", Duration::from_millis(ttl_ms)),
        None => db.put(JOBS, (job,), ""),
    }
}

/// Takes the first job. The worker's number only makes its arguments differ from the others'.
pub async fn take(db: &Db, wait_ms: u64, pauses: bool, worker: u64) -> Result<Option<u64>> {
    let first = db.range(JOBS).first().await?;
    if pauses {
        pause(db).await;
    }
    let Some(row) = first else {
        db.wait(Duration::from_millis(wait_ms)).await;
        return Ok(None);
    };
    db.log(format_args!("worker {worker} has a job"));
    db.delete(JOBS, row.key())?;
    Ok(Some(row.key_as::<(u64,)>()?.0))
}

/// Waits until there are no jobs, and tells whether that is so.
#[read_only]
pub async fn drained(db: &Db, wait_ms: u64) -> Result<bool> {
    let is_empty = db.range(JOBS).count().await? == 0;
    pause(db).await;
    if !is_empty {
        db.wait(Duration::from_millis(wait_ms)).await;
    }
    Ok(is_empty)
}

/// Waits until a key's value is another than `old`, and returns it.
#[read_only]
pub async fn changed(db: &Db, key: &str, old: Option<&str>, wait_ms: u64) -> Result<Option<String>> {
    let new = db.get(TABLE, key).await?;
    pause(db).await;
    if new.as_deref() == old.map(str::as_bytes) {
        db.wait(Duration::from_millis(wait_ms)).await;
    }
    new.map(|new| Ok(new.as_str()?.into())).transpose()
}

/// Waits for the time in the key `due`, and returns how many microseconds late it is.
#[read_only]
pub async fn sleep(db: &Db, wait_ms: u64) -> Result<i64> {
    let due = Duration::from_micros(db.get_as(TABLE, "due").await?.unwrap_or(0));
    pause(db).await;
    if db.now() < due {
        db.wake_at(due + Duration::from_secs(1));
        db.wake_at(due);
        db.wait(Duration::from_millis(wait_ms)).await;
    }
    Ok(db.now().as_micros() as i64 - due.as_micros() as i64)
}

/// Sets that time.
pub async fn set_due(db: &Db, after_ms: u64) -> Result<()> {
    db.put_as(TABLE, "due", &(db.now().as_micros() as u64 + 1000 * after_ms))
}

/// Tells whether that time has come.
#[read_only]
pub async fn is_due(db: &Db) -> Result<bool> {
    let due = Duration::from_micros(db.get_as(TABLE, "due").await?.unwrap_or(0));
    if db.now() < due {
        db.wake_at(due);
    }
    Ok(db.now() >= due)
}

/// Waits for one of two keys, chosen by its seed, and returns that one's name.
#[read_only]
pub async fn either(db: &Db, wait_ms: u64) -> Result<String> {
    let key = if db.seed() & 1 == 0 { "even" } else { "odd" };
    if db.get(TABLE, key).await?.is_none() {
        db.wait(Duration::from_millis(wait_ms)).await;
    }
    Ok(key.into())
}

/// Writes, and then waits.
pub async fn hasty(db: &Db, wait_ms: u64) -> Result<()> {
    db.get(TABLE, "hasty").await?;
    pause(db).await;
    db.put(TABLE, "hasty", "1")?;
    db.wait(Duration::from_millis(wait_ms)).await;
    Ok(())
}

/// Returns a tenth of a key's number, and fails if that is negative.
#[read_only]
pub async fn tens(db: &Db, key: &str) -> Result<u64> {
    db.get(TABLE, key).await?.map_or(Ok(0), |it| Ok(it.as_str()?.parse::<u64>()? / 10))
}

/// Decodes a record as what it is not, in one of several ways.
pub async fn misread(db: &Db, way: &str) -> Result<u64> {
    let (table, key) = (Table::ordered("people"), ("secret name", 7));
    if way == "write" {
        return db.put_as(table, key, "secret value").map(|()| 0);
    }
    if way == "own page" {
        db.put(table, ("z", 0), "")?;
    }
    let row = db.range(table).first().await?.ok_or("nobody is there")?;
    match way {
        "get" => Ok(db.get_as(table, key).await?.unwrap_or(0)),
        "key" => Ok(row.key_as::<(u64,)>()?.0),
        "wrapped" => row.value().decode().map_err(|error| Error::new(format_args!("[{error}]"))),
        "panic" => Ok(row.value().decode().unwrap()),
        "handled" => row.value().decode().map_err(|_| "something else".into()),
        _ => row.value().decode(),
    }
}
