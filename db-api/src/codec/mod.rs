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
mod error;
mod head;

use alloc::vec::Vec;

pub use arguments::{Arguments, encode_arguments};
use decoder::Decoder;
#[doc(hidden)]
pub use decoder::{Leaf, next_leaf};
use encoder::Encoder;
pub use error::Error;
use serde::{Deserialize, Serialize};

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
