//! The table of users. Every write goes through a census, which keeps the two in step.

use splinter_api::prelude::*;
use splinter_api::{Error, ReadBuf};

use super::census::Census;
use super::name;
use super::record::{Record, USERS_TABLE};
use super::types::{CODE_BAD_USER, CODE_UNREADABLE};

pub(crate) const TABLE: Table = Table::new(USERS_TABLE);

pub(crate) fn validate(user: &str) -> Result<()> {
    name::validate(user).map_err(|why| Error::with_code(CODE_BAD_USER, why))
}

/// A name that nobody can have, which may be too long for a key, is read as the empty one.
pub(crate) async fn read(db: &Db, user: &str) -> Result<Option<ReadBuf>> {
    db.get(TABLE, name::validate(user).map_or("", |()| user)).await
}

pub(crate) fn decode(user: &str, value: &[u8]) -> Result<Record> {
    Record::parse(value).ok_or_else(|| {
        let message = format!("the record of {user:?} is damaged; reset or remove that user");
        Error::with_code(CODE_UNREADABLE, message)
    })
}

/// Puts `new` in the place of `old`, which is what the table holds for the user.
pub(crate) fn write(
    db: &Db,
    census: &mut Census,
    user: &str,
    old: Option<Record>,
    new: Option<Record>,
) -> Result<()> {
    census.replace(old.map(|old| old.hash.cost), new.map(|new| new.hash.cost));
    match new {
        Some(new) => db.put(TABLE, user, new.to_string()),
        None => db.delete(TABLE, user),
    }
}

/// As [`write`], for a call that changes one user. Every such call writes the census, so it is
/// read only here, after the hashing, when there is little time left for a conflict.
pub(crate) async fn write_one(
    db: &Db,
    user: &str,
    old: Option<Record>,
    new: Option<Record>,
) -> Result<()> {
    let mut census = Census::load(db).await?;
    write(db, &mut census, user, old, new)?;
    census.save(db)
}
