//! The values and limits that the functions and their callers share. Both compile this file.

use serde::{Deserialize, Serialize};

/// The lowest cost that bcrypt defines.
pub const COST_MIN: u32 = 4;
/// The cost of a new hash, unless another is asked for.
pub const COST_DEFAULT: u32 = 10;
/// The highest cost. A change makes two hashes, which at this cost fit the default CPU limit.
pub const COST_MAX: u32 = 14;
/// The most of a password that bcrypt reads.
pub const PASSWORD_BYTES_MAX: usize = 72;
/// The longest name of a user, as in `htpasswd`.
pub const USER_BYTES_MAX: usize = 255;
/// The length of a salt.
pub const SALT_BYTES: usize = 16;
/// The most users that one call imports.
pub const BATCH_LEN_MAX: usize = 1_000;

/// The error code for a name that a user cannot have.
pub const CODE_BAD_USER: u32 = 1;
/// The error code for a new password that is empty, too long, or has a NUL byte.
pub const CODE_BAD_PASSWORD: u32 = 2;
/// The error code for a hash, a salt or a cost that cannot be used.
pub const CODE_BAD_HASH: u32 = 3;
/// The error code for a batch that is past its limit.
pub const CODE_TOO_LARGE: u32 = 4;
/// The error code for a stored record that is damaged or in another format.
pub const CODE_UNREADABLE: u32 = 5;
/// The error code for replacing or removing a user without a permit.
pub const CODE_NO_PERMIT: u32 = 6;

/// What an import does with a user who is there already, with another hash.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Existing {
    /// The imported hash takes the place of the stored one.
    #[default]
    Replace,
    /// The stored hash stays.
    Keep,
}

/// What an import did, in users.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Imported {
    /// They were not there.
    pub added: u64,
    /// They had another hash, and now have the imported one.
    pub replaced: u64,
    /// They had another hash, and still have it.
    pub kept: u64,
    /// They had the same hash.
    pub unchanged: u64,
}
