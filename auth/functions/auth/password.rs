//! Making a record from a new password, and holding a password against a record.

use core::hint::black_box;

use splinter_api::Error;
use splinter_api::prelude::*;

use super::bcrypt::Bcrypt;
use super::hash::{self, DIGEST_BYTES, Hash};
use super::record::Record;
use super::types::*;
use super::{census, users};

/// The version that `htpasswd` writes, and reads on every platform.
const VERSION: u8 = b'y';

/// What an unknown user's password is held against, by the same code as anyone's.
const STAND_IN: &[u8] = b"$2y$04$HcmQ1kTz7VbN0xLr5sWd9eJf3uYp8aGo2iKn6vBt4wXq.ZhDlCyMS";

/// A password that bcrypt covers whole, with a salt and a cost that it can use.
pub(crate) struct NewPassword<'a> {
    password: &'a [u8],
    salt: [u8; SALT_BYTES],
    cost: u32,
}

impl<'a> NewPassword<'a> {
    pub(crate) fn new(password: &'a [u8], salt: &[u8], cost: Option<u32>) -> Result<Self> {
        let refuse = |why| Err(Error::with_code(CODE_BAD_PASSWORD, why));
        if password.is_empty() {
            return refuse("a new password cannot be empty");
        } else if password.len() > PASSWORD_BYTES_MAX {
            return refuse("a new password cannot be longer than the 72 bytes that bcrypt reads");
        } else if password.contains(&0) {
            return refuse("a new password cannot have a NUL byte");
        }
        let salt = salt.try_into().map_err(|_| {
            let message = format!("the salt has {} bytes, and not {SALT_BYTES}", salt.len());
            Error::with_code(CODE_BAD_HASH, message)
        })?;
        let cost = cost.unwrap_or(COST_DEFAULT);
        hash::validate_cost(cost).map_err(|error| Error::with_code(CODE_BAD_HASH, error))?;
        Ok(Self { password, salt, cost })
    }

    pub(crate) async fn into_record(self, db: &Db) -> Record {
        let Self { password, salt, cost } = self;
        let mut bcrypt = Bcrypt::new(password, salt);
        bcrypt.run_to(db, cost).await;
        let hash = Hash { version: VERSION, cost, salt, digest: bcrypt.digest() };
        Record { hash, is_whole: true }
    }
}

/// The user's record, if `password` is theirs.
///
/// Every refusal reads two records and runs as many rounds as the costliest stored hash has. So
/// its time tells neither whether there is such a user, nor what cost their hash has.
pub(crate) async fn verify(db: &Db, user: &str, password: &[u8]) -> Result<Option<Record>> {
    let stored = users::read(db, user).await?;
    let ceiling = census::ceiling(db).await?;
    let record = users::decode(user, stored.as_deref().unwrap_or(STAND_IN))?;

    let mut bcrypt = Bcrypt::new(password, record.hash.salt);
    bcrypt.run_to(db, record.hash.cost).await;
    // bcrypt repeats its key with NULs between, so it takes "a\0a" for "a" and "\0" for "".
    let is_possible =
        !password.contains(&0) && (password.len() <= PASSWORD_BYTES_MAX || !record.is_whole);
    if equal_in_constant_time(&bcrypt.digest(), &record.hash.digest)
        & is_possible
        & stored.is_some()
    {
        return Ok(Some(record));
    }
    bcrypt.run_to(db, ceiling).await;
    Ok(None)
}

fn equal_in_constant_time(left: &[u8; DIGEST_BYTES], right: &[u8; DIGEST_BYTES]) -> bool {
    // The barrier keeps the optimiser from stopping at the first difference.
    left.iter().zip(right).fold(0, |bits, (left, right)| black_box(bits | (left ^ right))) == 0
}
