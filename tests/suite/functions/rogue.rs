//! Functions that misbehave, and others that try the edges of what a function may do.

#![no_std]

use core::hint::black_box;
use core::pin::pin;
use core::task::{Context, Poll, Waker};

use splinter_api::prelude::*;

const TABLE: Table = Table::new("t");

/// The yields of an ordinary pause, which is many times a first slice.
const PAUSE: u32 = 200;

static PAGE: [u8; 64 << 10] = [7; 64 << 10];

fn scramble(rounds: u64) -> u64 {
    let multiplier = black_box(6_364_136_223_846_793_005_u64);
    (0..rounds).fold(1, |state, round| state.wrapping_mul(multiplier) ^ round)
}

/// Gives a call a read set and the time to be pushed back with it.
async fn read_and_pause(db: &Db, yields: u32) -> Result<()> {
    db.get(TABLE, "anchor").await?;
    for _ in 0..yields {
        black_box(scramble(768));
        db.yield_now().await;
    }
    Ok(())
}

/// What comes before every fault: a write that must not last.
async fn leave_trace(db: &Db, yields: u32) -> Result<()> {
    db.put(TABLE, "trace", "1")?;
    read_and_pause(db, yields).await
}

/// Calls `leaf` under `depth` frames of at least 64 bytes each.
#[inline(never)]
fn recurse(depth: u64, leaf: &mut dyn FnMut()) {
    let mut frame = [0_u8; 64];
    black_box(&mut frame);
    if depth == 0 {
        leaf()
    } else {
        recurse(depth - 1, leaf)
    }
    black_box(&mut frame);
}

/// Loops with no store call and no yield.
pub async fn spin_forever(db: &Db, yields: u32) -> Result<()> {
    leave_trace(db, yields).await?;
    loop {
        black_box(());
    }
}

/// Loops, and yields each time.
pub async fn yield_forever(db: &Db, yields: u32) -> Result<()> {
    leave_trace(db, yields).await?;
    loop {
        db.yield_now().await;
    }
}

/// Loops over a get.
pub async fn get_forever(db: &Db, yields: u32) -> Result<()> {
    leave_trace(db, yields).await?;
    loop {
        db.get(TABLE, "anchor").await?;
    }
}

/// Loops over a delete, so that it is mostly in the host's code and never yields.
pub async fn delete_forever(db: &Db, yields: u32) -> Result<()> {
    leave_trace(db, yields).await?;
    loop {
        db.delete(TABLE, "anchor")?;
    }
}

/// Recurses without end.
pub async fn recurse_forever(db: &Db, yields: u32) -> Result<()> {
    leave_trace(db, yields).await?;
    recurse(black_box(u64::MAX), &mut || {});
    Ok(())
}

/// Has a stack frame of 4 MiB.
pub async fn huge_frame(db: &Db, yields: u32) -> Result<()> {
    #[inline(never)]
    fn fill() {
        black_box(&mut [0_u8; 4 << 20]);
    }
    leave_trace(db, yields).await?;
    black_box(fill as fn())();
    Ok(())
}

/// Allocates without end.
pub async fn allocate_forever(db: &Db, yields: u32) -> Result<()> {
    leave_trace(db, yields).await?;
    let mut hoard = Vec::new();
    loop {
        hoard.push(black_box(vec![1_u8; 4096]));
    }
}

/// Returns 1 GiB, while holding very little.
pub async fn huge_reply(db: &Db, yields: u32) -> Result<Vec<&'static [u8]>> {
    leave_trace(db, yields).await?;
    Ok(vec![&PAGE[..]; 16 << 10])
}

/// Panics.
pub async fn give_up(db: &Db, yields: u32) -> Result<()> {
    leave_trace(db, yields).await?;
    panic!("the rogue gave up");
}

/// Allocates and begins a get under `depth` frames, and returns the value.
pub async fn descend(db: &Db, depth: u64) -> Result<Option<ReadBuf>> {
    let (mut get, mut polled) = (pin!(db.get(TABLE, "anchor")), Poll::Pending);
    recurse(depth, &mut || {
        black_box(Vec::<u8>::with_capacity(256 << 10));
        polled = get.as_mut().poll(&mut Context::from_waker(Waker::noop()));
    });
    match polled {
        Poll::Ready(value) => value,
        Poll::Pending => get.await,
    }
}

/// Counts itself in `runs`, and then computes with no yield.
pub async fn crunch(db: &Db, rounds: u64, _padding: &str) -> Result<u64> {
    let runs = db.get(TABLE, "runs").await?;
    let runs: i64 = runs.map_or(Ok(0), |runs| Result::<_>::Ok(runs.as_str()?.parse()?))?;
    db.put(TABLE, "runs", (runs + 1).to_string())?;
    Ok(scramble(rounds))
}

/// Pauses, and returns `len` bytes.
pub async fn dawdle(db: &Db, yields: u32, len: u32, _padding: &str) -> Result<Vec<u8>> {
    read_and_pause(db, yields).await?;
    Ok(vec![0; len as usize])
}

/// Writes 1, to expire after `ttl_ms`.
pub async fn lease(db: &Db, key: &str, ttl_ms: u64) -> Result<()> {
    read_and_pause(db, PAUSE).await?;
    db.put_for(TABLE, key, "1", Duration::from_millis(ttl_ms))
}

/// Only pauses.
pub async fn pause(db: &Db, yields: u32) -> Result<()> {
    read_and_pause(db, yields).await
}

/// Writes 2 and keeps the deadline, having read the key before its pause or not at all.
pub async fn update(db: &Db, key: &str, reads_first: bool) -> Result<()> {
    if reads_first {
        db.get(TABLE, key).await?;
    }
    read_and_pause(db, PAUSE).await?;
    db.update(TABLE, key, "2").await
}

/// Sets or clears a time to live.
pub async fn expire(db: &Db, key: &str, ttl_ms: Option<u64>) -> Result<bool> {
    read_and_pause(db, PAUSE).await?;
    db.expire(TABLE, key, ttl_ms.map(Duration::from_millis)).await
}

/// When a key expires, in milliseconds since the Unix epoch.
pub async fn deadline_ms(db: &Db, key: &str) -> Result<Option<u128>> {
    let ttl = db.ttl(TABLE, key).await?;
    read_and_pause(db, PAUSE).await?;
    Ok(ttl.map(|ttl| (db.now() + ttl).as_micros().div_ceil(1000)))
}

/// Writes `len` bytes to `new`, and deletes `old`.
pub async fn exchange(db: &Db, old: &str, new: &str, len: u32) -> Result<()> {
    read_and_pause(db, PAUSE).await?;
    db.put(TABLE, new, vec![b'0'; len as usize])?;
    db.delete(TABLE, old)
}

/// Pauses with a record that must stay on the server.
#[server_only]
pub async fn confide(db: &Db) -> Result<()> {
    black_box("a secret of the server");
    read_and_pause(db, PAUSE).await
}

/// Pauses with a record, and writes nothing.
#[read_only]
pub async fn look(db: &Db) -> Result<()> {
    read_and_pause(db, PAUSE).await
}

/// Writes, although it is marked as never doing so.
#[read_only]
pub async fn scribble(db: &Db) -> Result<()> {
    read_and_pause(db, PAUSE).await?;
    db.put(TABLE, "trace", "1")
}
