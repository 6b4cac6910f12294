//! A bcrypt hash and its text. The functions and their callers both compile this file.
//!
//! ```text
//! $2y$05$CCCCCCCCCCCCCCCCCCCCC.E5YPO9kmyuRGyh0XouQYb4YMJKvyOeW
//!  │  │  └ salt: 22 digits     └ digest: 31 digits
//!  │  └ cost: there are 2^cost rounds
//!  └ version: 2a, 2b and 2y are one algorithm
//! ```

use core::fmt::{self, Write};

use super::types::{COST_MAX, COST_MIN, SALT_BYTES};

/// bcrypt computes 24 bytes, and drops the last.
pub(crate) const DIGEST_BYTES: usize = 23;

const TEXT_LEN: usize = 60;
const SALT_DIGITS: usize = 22;
/// Base 64 in bcrypt's own order, which the compiler has no crate for.
const DIGITS: &[u8; 64] = b"./ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789";
/// The inverse of [`DIGITS`]. A search would take a time that depends on the stored digest.
const VALUES: [Option<u8>; 256] = {
    let (mut values, mut value) = ([None; 256], 0);
    while value < DIGITS.len() {
        values[DIGITS[value] as usize] = Some(value as u8);
        value += 1;
    }
    values
};

/// It has no `==`, which would not take constant time.
#[derive(Clone, Copy)]
pub(crate) struct Hash {
    /// The letter after `$2`.
    pub(crate) version: u8,
    pub(crate) cost: u32,
    pub(crate) salt: [u8; SALT_BYTES],
    pub(crate) digest: [u8; DIGEST_BYTES],
}

/// Why a hash cannot be used. No message repeats the text, which may be a password.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum HashError {
    OtherScheme,
    Length(usize),
    Damaged,
    /// Some old libraries left the unused bits of the salt's last digit set.
    SaltPadding,
    Cost(u32),
}

impl Hash {
    pub(crate) fn parse(text: &[u8]) -> Result<Self, HashError> {
        let &[b'$', b'2', version @ (b'a' | b'b' | b'y'), b'$', ref rest @ ..] = text else {
            return Err(HashError::OtherScheme);
        };
        if text.len() != TEXT_LEN {
            return Err(HashError::Length(text.len()));
        }
        let &[tens @ b'0'..=b'9', units @ b'0'..=b'9', b'$', ref digits @ ..] = rest else {
            return Err(HashError::Damaged);
        };
        let (salt, digest) = digits.split_at(SALT_DIGITS);
        // Other implementations match no password unless the bits left over are zero.
        let (salt, digest) = match (decode(salt), decode(digest)) {
            (Some((salt, 0)), Some((digest, 0))) => (salt, digest),
            (Some(_), Some((_, 0))) => return Err(HashError::SaltPadding),
            _ => return Err(HashError::Damaged),
        };
        let cost = u32::from((tens - b'0') * 10 + (units - b'0'));
        validate_cost(cost)?;
        Ok(Self { version, cost, salt, digest })
    }
}

pub(crate) fn validate_cost(cost: u32) -> Result<(), HashError> {
    if (COST_MIN..=COST_MAX).contains(&cost) { Ok(()) } else { Err(HashError::Cost(cost)) }
}

/// The caller passes just enough digits for `N` bytes, and also gets the bits left over.
fn decode<const N: usize>(digits: &[u8]) -> Option<([u8; N], u32)> {
    let mut bytes = [0; N];
    let (mut bits, mut bit_count, mut len) = (0, 0, 0);
    for &digit in digits {
        bits = bits << 6 | u32::from(VALUES[usize::from(digit)]?);
        bit_count += 6;
        if bit_count >= 8 {
            bit_count -= 8;
            bytes[len] = (bits >> bit_count) as u8;
            bits &= (1 << bit_count) - 1;
            len += 1;
        }
    }
    Some((bytes, bits))
}

fn encode(bytes: &[u8], out: &mut fmt::Formatter<'_>) -> fmt::Result {
    for chunk in bytes.chunks(3) {
        let mut group = [0; 4];
        group[..chunk.len()].copy_from_slice(chunk);
        let bits = u32::from_be_bytes(group) as usize;
        for shift in &[26, 20, 14, 8][..=chunk.len()] {
            out.write_char(DIGITS[bits >> shift & 63].into())?;
        }
    }
    Ok(())
}

impl fmt::Display for Hash {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "$2{}${:02}$", char::from(self.version), self.cost)?;
        encode(&self.salt, out)?;
        encode(&self.digest, out)
    }
}

impl fmt::Display for HashError {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::OtherScheme => write!(out, "the hash is not bcrypt ($2a$, $2b$ or $2y$)"),
            Self::Length(len) => write!(out, "the bcrypt hash has {len} bytes, and not {TEXT_LEN}"),
            Self::Damaged => write!(out, "the bcrypt hash has a character that cannot be there"),
            Self::SaltPadding => write!(out, "the bcrypt hash has stray padding bits in its salt"),
            Self::Cost(cost) => {
                write!(out, "the cost is {cost}, and must be from {COST_MIN} to {COST_MAX}")
            }
        }
    }
}
