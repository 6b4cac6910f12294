//! The encoding of arguments, results and typed values: CBOR (RFC 8949) with definite lengths.
//!
//! | serde | CBOR |
//! | --- | --- |
//! | integers | by value, whatever their width; bignums beyond 64 bits |
//! | `f32`, `f64` | floats of that width, bit for bit; half floats are read too |
//! | `()`, `None` | null; `Some(x)` is `x` |
//! | sequences and tuples | arrays, but byte strings when every element is a `u8` |
//! | structs and maps | maps; fields by name |
//! | enums | the variant's name, or a map from that name to its content |
//!
//! Serde hands `Vec<u8>` and `&[u8]` over as sequences, yet reads `&[u8]` only from bytes. The
//! CBOR crates follow it, so a byte slice could not be an argument; hence this implementation.
//!
//! That has one cost. Inside an untagged or internally tagged enum, or a flattened field, serde
//! buffers the value and will not read a byte string as a sequence: use `&[u8]` there, not `Vec<u8>`.

mod arguments;
mod byte_probe;
mod decoder;
mod encoder;

use alloc::boxed::Box;
use alloc::string::ToString;
use alloc::vec::Vec;
use core::fmt;

pub use arguments::{Arguments, encode_arguments};
use decoder::Decoder;
use encoder::Encoder;
use serde::{Deserialize, Serialize};

// Major types, in the top three bits of an item's first byte.
const UNSIGNED: u8 = 0 << 5;
const NEGATIVE: u8 = 1 << 5;
const BYTES: u8 = 2 << 5;
const TEXT: u8 = 3 << 5;
const ARRAY: u8 = 4 << 5;
const MAP: u8 = 5 << 5;
const TAG: u8 = 6 << 5;
const MAJOR_MASK: u8 = 7 << 5;

// Whole first bytes.
const BIG_UNSIGNED: u8 = TAG | 2;
const BIG_NEGATIVE: u8 = TAG | 3;
const FALSE: u8 = 0xf4;
const TRUE: u8 = 0xf5;
const NULL: u8 = 0xf6;
const FLOAT_16: u8 = 0xf9;
const FLOAT_32: u8 = 0xfa;
const FLOAT_64: u8 = 0xfb;

/// Encodes a value.
#[inline]
pub fn encode<T: Serialize + ?Sized>(value: &T) -> Result<Vec<u8>, Error> {
    // Most results fit, and a call's heap hands out this much as cheaply as less.
    let mut bytes = Vec::with_capacity(256);
    value.serialize(&mut Encoder::new(&mut bytes))?;
    Ok(bytes)
}

/// Decodes a value that fills `bytes`.
#[inline]
pub fn decode<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T, Error> {
    let mut decoder = Decoder::new(bytes);
    let value = T::deserialize(&mut decoder)?;
    decoder.end()?;
    Ok(value)
}

/// Why a value could not be encoded or decoded.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error(Box<str>);

impl Error {
    #[cold]
    fn new(message: fmt::Arguments<'_>) -> Self {
        Self(message.to_string().into())
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl core::error::Error for Error {}

impl serde::ser::Error for Error {
    fn custom<T: fmt::Display>(message: T) -> Self {
        Self::new(format_args!("{message}"))
    }
}

impl serde::de::Error for Error {
    fn custom<T: fmt::Display>(message: T) -> Self {
        Self::new(format_args!("{message}"))
    }
}
