//! What `BLPOP` does, as a function.

#![no_std]

use splinter_api::prelude::*;

/// Removes a table's first record and returns its value, and waits for one.
pub async fn pop(db: &Db, table: &str, seconds: u64) -> Result<Option<ReadBuf>> {
    let table = Table::ordered(table);
    let Some(row) = db.range(table).first().await? else {
        db.wait(Duration::from_secs(seconds)).await;
        return Ok(None);
    };
    db.delete(table, row.key())?;
    Ok(Some(row.value().clone()))
}
