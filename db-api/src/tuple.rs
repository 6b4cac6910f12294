//! The bytes of a tuple key, which sort as the tuple does.
//!
//! | part | tag | then |
//! | --- | --- | --- |
//! | bytes; text | `80`; `81` | the bytes, with `00` as `01 01` and `01` as `01 02`; then `00` |
//! | false; true | `82`; `83` | |
//! | float | `84` | the 8 bytes of an `f64`, big-endian, changed to sort as `total_cmp` does |
//! | negative integer | `9f` − n | its last n bytes, big-endian, where all before them are `ff` |
//! | other integer | `a0` + n | its last n bytes, big-endian, where all before them are `00` |
//!
//! No part is the start of another, so a tuple's bytes begin exactly the keys that its parts begin.
//! No text begins with any of the tags, so a tool can tell a tuple from a key that is text.

use alloc::borrow::Cow;
use alloc::string::String;
use alloc::vec::Vec;

const BYTES: u8 = 0x80;
const TEXT: u8 = 0x81;
const FALSE: u8 = 0x82;
const TRUE: u8 = 0x83;
const FLOAT: u8 = 0x84;
const LEAST: u8 = MINUS_ONE - 16;
const MINUS_ONE: u8 = 0x9f;
const ZERO: u8 = 0xa0;
const GREATEST: u8 = ZERO + 16;

const END: u8 = 0;
const ESCAPE: u8 = 1;

const SIGN: u64 = 1 << 63;

/// One part of a tuple.
#[derive(Clone, Debug, PartialEq)]
pub enum Part<'a> {
    /// Any bytes.
    Bytes(Cow<'a, [u8]>),
    /// Text.
    Text(Cow<'a, str>),
    /// A boolean.
    Bool(bool),
    /// A float.
    Float(f64),
    /// An integer, which need not be negative when it is written.
    Signed(i128),
    /// An integer that is not negative.
    Unsigned(u128),
}

impl<'a> Part<'a> {
    /// Appends it to a key.
    #[inline(always)]
    pub fn put(&self, key: &mut Vec<u8>) {
        match *self {
            Self::Bytes(ref bytes) => put_string(BYTES, bytes, key),
            Self::Text(ref text) => put_string(TEXT, text.as_bytes(), key),
            Self::Bool(value) => key.push(if value { TRUE } else { FALSE }),
            Self::Float(value) => {
                let bits = value.to_bits();
                key.push(FLOAT);
                key.extend((if bits & SIGN == 0 { bits | SIGN } else { !bits }).to_be_bytes());
            }
            Self::Signed(value) => put_integer(value as u128, value < 0, key),
            Self::Unsigned(value) => put_integer(value, false, key),
        }
    }

    /// Takes the next part off a key, unless that does not begin with one.
    pub fn take(key: &mut &'a [u8]) -> Option<Self> {
        let (&tag, rest) = key.split_first()?;
        *key = rest;
        Some(match tag {
            BYTES => Self::Bytes(take_string(key)?),
            TEXT => Self::Text(match take_string(key)? {
                Cow::Borrowed(bytes) => core::str::from_utf8(bytes).ok()?.into(),
                Cow::Owned(bytes) => String::from_utf8(bytes).ok()?.into(),
            }),
            FALSE | TRUE => Self::Bool(tag == TRUE),
            FLOAT => {
                let bits = take_integer(0, 8, key)? as u64;
                Self::Float(f64::from_bits(if bits & SIGN == 0 { !bits } else { bits ^ SIGN }))
            }
            LEAST..=MINUS_ONE => Self::Signed(take_integer(!0, MINUS_ONE - tag, key)? as i128),
            ZERO..=GREATEST => Self::Unsigned(take_integer(0, tag - ZERO, key)?),
            _ => return None,
        })
    }
}

/// The parts of a key, if it is exactly what a tuple gives.
pub fn parts(key: &[u8]) -> Option<Vec<Part<'_>>> {
    let (mut parts, mut rest, mut again) = (Vec::new(), key, Vec::new());
    while parts.is_empty() || !rest.is_empty() {
        parts.push(Part::take(&mut rest)?);
    }
    parts.iter().for_each(|part| part.put(&mut again));
    (again == key).then_some(parts)
}

fn put_string(tag: u8, bytes: &[u8], key: &mut Vec<u8>) {
    key.push(tag);
    if bytes.iter().fold(u8::MAX, |least, &byte| least.min(byte)) > ESCAPE {
        key.extend_from_slice(bytes);
    } else {
        let escaped = |byte: u8| {
            if byte > ESCAPE { [None, Some(byte)] } else { [Some(ESCAPE), Some(byte + 1)] }
        };
        key.extend(bytes.iter().flat_map(|&byte| escaped(byte)).flatten());
    }
    key.push(END);
}

fn take_string<'a>(key: &mut &'a [u8]) -> Option<Cow<'a, [u8]>> {
    let (string, rest) = key.split_at(key.iter().position(|&byte| byte == END)?);
    *key = &rest[1..];
    if !string.contains(&ESCAPE) {
        return Some(string.into());
    }
    let (mut bytes, mut escaped) = (Vec::with_capacity(string.len()), string.iter());
    while let Some(&byte) = escaped.next() {
        bytes.push(if byte == ESCAPE { escaped.next()? - 1 } else { byte });
    }
    Some(bytes.into())
}

#[inline]
fn put_integer(bits: u128, is_negative: bool, key: &mut Vec<u8>) {
    let magnitude = if is_negative { !bits } else { bits };
    let len = 16 - (magnitude.leading_zeros() / 8) as u8;
    key.push(if is_negative { MINUS_ONE - len } else { ZERO + len });
    // A copy of a fixed length needs no call.
    let end = key.len() + usize::from(len);
    key.extend_from_slice(&bits.unbounded_shl(128 - 8 * u32::from(len)).to_be_bytes());
    key.truncate(end);
}

fn take_integer(fill: u128, len: u8, key: &mut &[u8]) -> Option<u128> {
    let bytes = key.split_off(..usize::from(len))?;
    Some(bytes.iter().fold(fill, |bits, &byte| bits << 8 | u128::from(byte)))
}
