//! The bundled `chase`, with compute that virtual time charges for and no processor does.

#![no_std]

use core::future::poll_fn;
use core::pin::pin;
use core::task::Poll;

use splinter_api::prelude::*;

const CHASE: Table = Table::new("chase");

/// Follows `reads` links from `start`, computes for `grains`, and returns the key reached plus the
/// grains. If `yielding`, it offers to yield between one grain and the next.
#[read_only]
pub async fn chase(db: &Db, start: u64, reads: u32, grains: u64, yielding: bool) -> Result<u64> {
    let mut state = start;
    for _ in 0..reads {
        let value = db.get(CHASE, state).await?.ok_or("a link leads nowhere")?;
        state = u64::from_be_bytes(*value.first_chunk().ok_or("a value is too short")?);
    }
    for left in (0..grains).rev() {
        if yielding && left > 0 {
            db.yield_now().await;
        } else {
            compute_without_yielding(db).await;
        }
        state += 1;
    }
    Ok(state)
}

/// Virtual time charges for an offer to yield, so this makes one and ignores the answer.
async fn compute_without_yielding(db: &Db) {
    poll_fn(|context| {
        let _ = pin!(db.yield_now()).poll(context);
        Poll::Ready(())
    })
    .await;
}
