//! A call's arguments: one array, decoded straight into the parameters.

use alloc::vec::Vec;

use serde::de::Visitor;
use serde::{Deserialize, Deserializer, Serialize};

use super::decoder::Decoder;
use super::encoder::{Encoder, Root};
use super::error::Error;
use super::head::ARRAY;

/// Appends an argument list: a tuple's elements, nothing for `()`, and any other value alone.
#[inline]
pub fn encode_arguments<T: Serialize + ?Sized>(value: &T, out: &mut Vec<u8>) -> Result<(), Error> {
    let start = out.len();
    let mut encoder = Encoder::for_arguments(out);
    value.serialize(&mut encoder)?;
    if encoder.root != Root::List {
        out.insert(start, ARRAY | 1);
    }
    Ok(())
}

/// Reads an argument list, one parameter at a time.
pub struct Arguments<'a> {
    decoder: Decoder<'a>,
    given: usize,
    taken: usize,
}

impl<'a> Arguments<'a> {
    /// Opens the list.
    #[inline]
    pub fn new(bytes: &'a [u8]) -> Result<Self, Error> {
        let mut decoder = Decoder::new(bytes);
        let given = decoder.array_len()?;
        Ok(Self { decoder, given, taken: 0 })
    }

    /// The argument for the parameter `name`. Past the end of the list only `None` is left.
    #[inline]
    pub fn next<T: Deserialize<'a>>(&mut self, name: &str) -> Result<T, Error> {
        self.taken += 1;
        let value = if self.taken <= self.given {
            T::deserialize(&mut self.decoder)
        } else {
            T::deserialize(Missing)
        };
        value.map_err(|error| Error::new(format_args!("argument `{name}`: {error}")))
    }

    /// Checks that no argument is left over.
    #[inline]
    pub fn end(self) -> Result<(), Error> {
        let Self { given, taken, .. } = self;
        if given > taken {
            return Err(Error::new(format_args!("too many arguments: {given} for {taken}")));
        }
        self.decoder.end()
    }
}

struct Missing;

impl<'a> Deserializer<'a> for Missing {
    type Error = Error;

    fn deserialize_any<V: Visitor<'a>>(self, _: V) -> Result<V::Value, Error> {
        Err(Error::new(format_args!("it is missing")))
    }

    fn deserialize_option<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_none()
    }

    serde::forward_to_deserialize_any! {
        <W: Visitor<'a>>
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf unit
        unit_struct newtype_struct seq tuple tuple_struct map struct enum identifier ignored_any
    }
}
