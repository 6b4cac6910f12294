//! The second version of an extension that is replaced while it runs.

#![no_std]

use splinter_api::prelude::*;

const TABLE: Table = Table::new("t");
const EDITION: &str = "second";

/// Writes this version's name before and after a pause, and returns it.
pub async fn sign(db: &Db) -> Result<String> {
    db.get(TABLE, "before").await?;
    db.put(TABLE, "before", EDITION)?;
    for _ in 0..200 {
        (0..1000).for_each(|round| _ = core::hint::black_box(round));
        db.yield_now().await;
    }
    db.put(TABLE, "after", EDITION)?;
    Ok(EDITION.into())
}

/// Returns the edition.
#[read_only]
pub async fn name(_: &Db) -> Result<&'static str> {
    Ok(EDITION)
}
