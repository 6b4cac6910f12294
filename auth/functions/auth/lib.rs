//! Users and their passwords, kept as standard bcrypt hashes.
//!
//! A function has no secret randomness, so whoever sets a password brings the salt. Replacing or
//! removing a user without their password takes a permit: the key of a record that the caller has
//! put in `auth.permits`.

#![no_std]

extern crate alloc;

mod bcrypt;
mod census;
mod hash;
mod name;
mod password;
mod permit;
mod record;
mod types;
mod users;

use splinter_api::Error;
use splinter_api::prelude::*;

use self::census::Census;
use self::hash::Hash;
use self::password::NewPassword;
use self::record::Record;
pub use self::types::*;

/// Whether this is the user's password. An unknown user is refused as slowly as a wrong password.
#[read_only]
pub async fn check(db: &Db, user: &str, password: &[u8]) -> Result<bool> {
    Ok(password::verify(db, user, password).await?.is_some())
}

/// Adds a user, with a salt of 16 random bytes. Returns false if the name is taken.
pub async fn add(
    db: &Db,
    user: &str,
    password: &[u8],
    salt: &[u8],
    cost: Option<u32>,
) -> Result<bool> {
    users::validate(user)?;
    let password = NewPassword::new(password, salt, cost)?;
    if users::read(db, user).await?.is_some() {
        return Ok(false);
    }
    users::write_one(db, user, None, Some(password.into_record(db).await)).await?;
    Ok(true)
}

/// Sets a new password if `current` is the user's. Returns whether it was.
pub async fn change(
    db: &Db,
    user: &str,
    current: &[u8],
    password: &[u8],
    salt: &[u8],
    cost: Option<u32>,
) -> Result<bool> {
    let password = NewPassword::new(password, salt, cost)?;
    let Some(old) = password::verify(db, user, current).await? else { return Ok(false) };
    users::write_one(db, user, Some(old), Some(password.into_record(db).await)).await?;
    Ok(true)
}

/// Sets a new password, given a permit. Returns whether there is such a user.
pub async fn reset(
    db: &Db,
    user: &str,
    password: &[u8],
    salt: &[u8],
    cost: Option<u32>,
    permit: Option<String>,
) -> Result<bool> {
    permit::spend(db, permit.as_deref()).await?;
    let password = NewPassword::new(password, salt, cost)?;
    let Some(old) = users::read(db, user).await? else { return Ok(false) };
    users::write_one(db, user, Record::parse(&old), Some(password.into_record(db).await)).await?;
    Ok(true)
}

/// Removes a user, given a permit. Returns whether there was one.
pub async fn remove(db: &Db, user: &str, permit: Option<String>) -> Result<bool> {
    permit::spend(db, permit.as_deref()).await?;
    let Some(old) = users::read(db, user).await? else { return Ok(false) };
    users::write_one(db, user, Record::parse(&old), None).await?;
    Ok(true)
}

/// Stores up to 1,000 ready-made hashes, by user. Stored ones are replaced, which takes a permit,
/// unless `existing` is `Keep`.
pub async fn import(
    db: &Db,
    hashes: BTreeMap<String, String>,
    existing: Option<Existing>,
    permit: Option<String>,
) -> Result<Imported> {
    if permit.is_some() {
        permit::spend(db, permit.as_deref()).await?;
    }
    if hashes.len() > BATCH_LEN_MAX {
        let message =
            format!("{} users are over one call's limit of {BATCH_LEN_MAX}", hashes.len());
        return Err(Error::with_code(CODE_TOO_LARGE, message));
    }
    hashes.keys().try_for_each(|user| users::validate(user))?;
    let stored = db.multiget(users::TABLE, hashes.keys().map(String::as_str)).await?;
    let (mut census, mut imported) = (Census::load(db).await?, Imported::default());
    for ((user, text), stored) in hashes.iter().zip(stored) {
        db.yield_now().await;
        let hash = Hash::parse(text.as_bytes())
            .map_err(|error| Error::with_code(CODE_BAD_HASH, format!("{user:?}: {error}")))?;
        let old = stored.as_deref().and_then(Record::parse);
        if old.is_some_and(|old| old.hash.to_string() == *text) {
            imported.unchanged += 1;
        } else if stored.is_some() && existing == Some(Existing::Keep) {
            imported.kept += 1;
        } else if stored.is_some() && permit.is_none() {
            return Err(permit::missing());
        } else {
            users::write(db, &mut census, user, old, Some(Record { hash, is_whole: false }))?;
            *if stored.is_some() { &mut imported.replaced } else { &mut imported.added } += 1;
        }
    }
    census.save(db)?;
    Ok(imported)
}

/// The number of users.
#[read_only]
pub async fn count(db: &Db) -> Result<u64> {
    Ok(Census::load(db).await?.users())
}
