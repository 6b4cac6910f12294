//! Proof that the caller has the right `write`, which a function cannot ask about.
//!
//! The caller puts a record under a random key with a plain put, and passes the key. So a token that
//! can only invoke cannot take over an account, and one that can write gains nothing.

use splinter_api::Error;
use splinter_api::prelude::*;

use super::record::PERMITS_TABLE;
use super::types::CODE_NO_PERMIT;

const TABLE: Table = Table::new(PERMITS_TABLE);

/// Uses a permit up, and fails if it is not there.
pub(crate) async fn spend(db: &Db, permit: Option<&str>) -> Result<()> {
    match permit {
        Some(key) if db.get(TABLE, key).await?.is_some() => db.delete(TABLE, key),
        _ => Err(missing()),
    }
}

pub(crate) fn missing() -> Error {
    let message = format!(
        "replacing or removing a user takes a permit: put a record in {PERMITS_TABLE}, and pass its key"
    );
    Error::with_code(CODE_NO_PERMIT, message)
}
