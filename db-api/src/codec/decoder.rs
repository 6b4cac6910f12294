//! Bytes to serde values, borrowing text and bytes from the input.

use serde::de::value::{MapAccessDeserializer, SeqDeserializer};
use serde::de::{self, DeserializeSeed, Deserializer, IntoDeserializer, Visitor};

use super::error::Error;
use super::head::{
    ARRAY, BIG_NEGATIVE, BIG_UNSIGNED, BYTES, FALSE, FLOAT_16, FLOAT_32, FLOAT_64, MAJOR_MASK, MAP,
    NEGATIVE, NULL, TEXT, TRUE, UNSIGNED,
};

/// How deeply arrays and maps may nest, so that decoding cannot exhaust a stack.
const DEPTH_MAX: u8 = 128;

type Name = &'static str;

pub(super) struct Decoder<'a> {
    rest: &'a [u8],
    depth: u8,
}

/// An item, or the head of an array or a map.
enum Item<'a> {
    Unsigned(u64),
    Signed(i64),
    WideUnsigned(u128),
    WideSigned(i128),
    Float32(f32),
    Float64(f64),
    Bool(bool),
    Null,
    Bytes(&'a [u8]),
    Text(&'a str),
    Array(usize),
    Map(usize),
}

/// An item with no parts, as far as it can be a key.
#[derive(Clone, Copy)]
pub enum Leaf<'a> {
    /// Bytes or text.
    Bytes(&'a [u8]),
    /// An integer of up to 64 bits, big-endian.
    Integer([u8; 8]),
    /// Anything else.
    Other,
}

/// Takes the next such item off an encoded value, without checking it as a decoder would. It goes
/// into up to two arrays or maps to find one.
#[inline(always)]
pub fn next_leaf<'a>(rest: &mut &'a [u8]) -> Option<Leaf<'a>> {
    let mut decoder = Decoder::new(rest);
    for _ in 0..3 {
        let [first] = decoder.take()?;
        let number = decoder.number(first)?;
        let leaf = match first & MAJOR_MASK {
            ARRAY | MAP => continue,
            UNSIGNED => Leaf::Integer(number.to_be_bytes()),
            NEGATIVE => Leaf::Integer((!number).to_be_bytes()),
            BYTES | TEXT => Leaf::Bytes(decoder.rest.split_off(..usize::try_from(number).ok()?)?),
            _ => Leaf::Other,
        };
        *rest = decoder.rest;
        return Some(leaf);
    }
    None
}

#[cold]
fn malformed(what: &str) -> Error {
    Error::new(format_args!("the encoded value {what}"))
}

/// Widens a 16-bit float, which other encoders write whenever it is exact.
fn half_float(bits: u16) -> f32 {
    let sign = u32::from(bits & 0x8000) << 16;
    let (exponent, fraction) = (u32::from(bits >> 10 & 0x1f), bits & 0x3ff);
    let magnitude = match exponent {
        0 => (f32::from(fraction) / (1 << 24) as f32).to_bits(),
        0x1f => f32::INFINITY.to_bits() | u32::from(fraction) << 13,
        _ => (exponent + 127 - 15) << 23 | u32::from(fraction) << 13,
    };
    f32::from_bits(sign | magnitude)
}

impl<'a> Decoder<'a> {
    #[inline]
    pub(super) fn new(bytes: &'a [u8]) -> Self {
        Self { rest: bytes, depth: 0 }
    }

    #[inline]
    pub(super) fn end(self) -> Result<(), Error> {
        if self.rest.is_empty() { Ok(()) } else { Err(malformed("is followed by more bytes")) }
    }

    #[inline]
    pub(super) fn array_len(&mut self) -> Result<usize, Error> {
        let len = self.head_of(ARRAY).ok_or_else(|| malformed("is not an array"))?;
        self.len(len)
    }

    #[inline]
    fn take<const N: usize>(&mut self) -> Option<[u8; N]> {
        let (taken, rest) = self.rest.split_first_chunk()?;
        self.rest = rest;
        Some(*taken)
    }

    /// The number that follows the first byte of an item.
    #[inline]
    fn number(&mut self, first: u8) -> Option<u64> {
        Some(match first & !MAJOR_MASK {
            small @ 0..24 => small.into(),
            24 => u8::from_be_bytes(self.take()?).into(),
            25 => u16::from_be_bytes(self.take()?).into(),
            26 => u32::from_be_bytes(self.take()?).into(),
            27 => u64::from_be_bytes(self.take()?),
            _ => return None,
        })
    }

    /// Takes the next head if it is whole and of this major type: the path of plain arguments.
    #[inline]
    fn head_of(&mut self, major: u8) -> Option<u64> {
        let (&first, rest) = self.rest.split_first()?;
        if first & MAJOR_MASK != major {
            return None;
        }
        let mut ahead = Self::new(rest);
        let number = ahead.number(first)?;
        self.rest = ahead.rest;
        Some(number)
    }

    /// Checks a length against what is left, since every element takes at least a byte.
    #[inline]
    fn len(&self, len: u64) -> Result<usize, Error> {
        let fits = len <= self.rest.len() as u64;
        if fits { Ok(len as usize) } else { Err(malformed("is cut short")) }
    }

    #[inline]
    fn bytes(&mut self, len: u64) -> Result<&'a [u8], Error> {
        let (bytes, rest) = self.rest.split_at(self.len(len)?);
        self.rest = rest;
        Ok(bytes)
    }

    #[inline]
    fn text(&mut self, len: u64) -> Result<&'a str, Error> {
        core::str::from_utf8(self.bytes(len)?).map_err(|_| malformed("has text that is not UTF-8"))
    }

    fn bignum(&mut self) -> Result<u128, Error> {
        let len = self.head_of(BYTES).filter(|&len| len <= 16);
        let digits = self.bytes(len.ok_or_else(|| malformed("has an integer beyond 128 bits"))?)?;
        Ok(digits.iter().fold(0, |value, &digit| value << 8 | u128::from(digit)))
    }

    #[inline]
    fn item(&mut self) -> Result<Item<'a>, Error> {
        let [first] = self.take().ok_or_else(|| malformed("is cut short"))?;
        let number = self.number(first);
        let number = number.ok_or_else(|| malformed("is cut short or has no definite length"))?;
        Ok(match (first & MAJOR_MASK, first) {
            (UNSIGNED, _) => Item::Unsigned(number),
            (NEGATIVE, _) => match i64::try_from(number) {
                Ok(magnitude) => Item::Signed(!magnitude),
                Err(_) => Item::WideSigned(!i128::from(number)),
            },
            (BYTES, _) => Item::Bytes(self.bytes(number)?),
            (TEXT, _) => Item::Text(self.text(number)?),
            (ARRAY, _) => Item::Array(self.len(number)?),
            (MAP, _) => Item::Map(self.len(number)?),
            (_, BIG_UNSIGNED) => Item::WideUnsigned(self.bignum()?),
            (_, BIG_NEGATIVE) => match i128::try_from(self.bignum()?) {
                Ok(magnitude) => Item::WideSigned(!magnitude),
                Err(_) => return Err(malformed("has an integer beyond 128 bits")),
            },
            (_, FALSE | TRUE) => Item::Bool(first == TRUE),
            (_, NULL) => Item::Null,
            (_, FLOAT_16) => Item::Float32(half_float(number as u16)),
            (_, FLOAT_32) => Item::Float32(f32::from_bits(number as u32)),
            (_, FLOAT_64) => Item::Float64(f64::from_bits(number)),
            _ => return Err(malformed("has a tag or an unknown simple value")),
        })
    }

    /// Lets `visit` read `len` elements or entries, all of which it must take.
    fn nested<T>(
        &mut self,
        len: usize,
        visit: impl FnOnce(&mut Items<'_, 'a>) -> Result<T, Error>,
    ) -> Result<T, Error> {
        if self.depth == DEPTH_MAX {
            return Err(malformed("is nested more than 128 deep"));
        }
        self.depth += 1;
        let mut items = Items { decoder: self, left: len };
        let value = visit(&mut items)?;
        if items.left > 0 {
            let wanted = len - items.left;
            return Err(Error::new(format_args!("invalid length {len}, expected {wanted}")));
        }
        self.depth -= 1;
        Ok(value)
    }
}

macro_rules! forward {
    ($to:ident: $($method:ident($($ignored:ty),*)),*) => {$(
        #[inline]
        fn $method<V: Visitor<'a>>(self, $(_: $ignored,)* visitor: V) -> Result<V::Value, Error> {
            self.$to(visitor)
        }
    )*};
}

impl<'a> Deserializer<'a> for &mut Decoder<'a> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.item()? {
            Item::Unsigned(value) => visitor.visit_u64(value),
            Item::Signed(value) => visitor.visit_i64(value),
            Item::WideUnsigned(value) => visitor.visit_u128(value),
            Item::WideSigned(value) => visitor.visit_i128(value),
            Item::Float32(value) => visitor.visit_f32(value),
            Item::Float64(value) => visitor.visit_f64(value),
            Item::Bool(value) => visitor.visit_bool(value),
            Item::Null => visitor.visit_unit(),
            Item::Bytes(bytes) => visitor.visit_borrowed_bytes(bytes),
            Item::Text(text) => visitor.visit_borrowed_str(text),
            Item::Array(len) => self.nested(len, |items| visitor.visit_seq(items)),
            Item::Map(len) => self.nested(len, |items| visitor.visit_map(items)),
        }
    }

    #[inline]
    fn deserialize_u64<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.head_of(UNSIGNED) {
            Some(value) => visitor.visit_u64(value),
            None => self.deserialize_any(visitor),
        }
    }

    #[inline]
    fn deserialize_str<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.head_of(TEXT) {
            Some(len) => visitor.visit_borrowed_str(self.text(len)?),
            None => self.deserialize_any(visitor),
        }
    }

    #[inline]
    fn deserialize_bytes<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        if let Some(len) = self.head_of(BYTES) {
            return visitor.visit_borrowed_bytes(self.bytes(len)?);
        }
        // An empty sequence has no element to show that it is one of bytes.
        if let Some(rest) = self.rest.strip_prefix(&[ARRAY]) {
            self.rest = rest;
            return visitor.visit_borrowed_bytes(&[]);
        }
        self.deserialize_any(visitor)
    }

    fn deserialize_seq<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.head_of(BYTES) {
            Some(len) => SeqDeserializer::new(self.bytes(len)?.iter().copied().map(Byte))
                .deserialize_any(visitor),
            None => self.deserialize_any(visitor),
        }
    }

    #[inline]
    fn deserialize_option<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.rest.strip_prefix(&[NULL]) {
            Some(rest) => {
                self.rest = rest;
                visitor.visit_none()
            }
            None => visitor.visit_some(self),
        }
    }

    #[inline]
    fn deserialize_newtype_struct<V>(self, _: Name, visitor: V) -> Result<V::Value, Error>
    where
        V: Visitor<'a>,
    {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_enum<V>(self, _: Name, _: &[Name], visitor: V) -> Result<V::Value, Error>
    where
        V: Visitor<'a>,
    {
        if let Some(len) = self.head_of(TEXT) {
            return visitor.visit_enum(self.text(len)?.into_deserializer());
        }
        match self.head_of(MAP) {
            Some(len) => self.nested(self.len(len)?, |items| {
                visitor.visit_enum(MapAccessDeserializer::new(items))
            }),
            None => self.deserialize_any(visitor),
        }
    }

    forward!(deserialize_u64: deserialize_u8(), deserialize_u16(), deserialize_u32());
    forward!(deserialize_u64: deserialize_i8(), deserialize_i16(), deserialize_i32());
    forward!(deserialize_u64: deserialize_i64());
    forward!(deserialize_str: deserialize_string(), deserialize_identifier());
    forward!(deserialize_bytes: deserialize_byte_buf());
    forward!(deserialize_seq: deserialize_tuple(usize), deserialize_tuple_struct(Name, usize));

    serde::forward_to_deserialize_any! {
        <W: Visitor<'a>>
        bool i128 u128 f32 f64 char unit unit_struct map struct ignored_any
    }
}

/// An element of a byte string that is read as a sequence. Serde's own deserializer for a `u8`
/// would not let it become an `Option` or a newtype, as any other integer can.
struct Byte(u8);

impl<'a> Deserializer<'a> for Byte {
    type Error = Error;

    #[inline]
    fn deserialize_any<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_u8(self.0)
    }

    fn deserialize_option<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_some(self)
    }

    fn deserialize_newtype_struct<V>(self, _: Name, visitor: V) -> Result<V::Value, Error>
    where
        V: Visitor<'a>,
    {
        visitor.visit_newtype_struct(self)
    }

    serde::forward_to_deserialize_any! {
        <W: Visitor<'a>>
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf unit
        unit_struct seq tuple tuple_struct map struct enum identifier ignored_any
    }
}

impl IntoDeserializer<'_, Error> for Byte {
    type Deserializer = Self;

    #[inline]
    fn into_deserializer(self) -> Self {
        self
    }
}

/// The rest of an array or a map.
struct Items<'d, 'a> {
    decoder: &'d mut Decoder<'a>,
    left: usize,
}

impl<'a> de::SeqAccess<'a> for Items<'_, 'a> {
    type Error = Error;

    #[inline]
    fn next_element_seed<S>(&mut self, seed: S) -> Result<Option<S::Value>, Error>
    where
        S: DeserializeSeed<'a>,
    {
        if self.left == 0 {
            return Ok(None);
        }
        self.left -= 1;
        seed.deserialize(&mut *self.decoder).map(Some)
    }

    fn size_hint(&self) -> Option<usize> {
        Some(self.left)
    }
}

impl<'a> de::MapAccess<'a> for Items<'_, 'a> {
    type Error = Error;

    fn next_key_seed<S: DeserializeSeed<'a>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Error> {
        de::SeqAccess::next_element_seed(self, seed)
    }

    fn next_value_seed<S: DeserializeSeed<'a>>(&mut self, seed: S) -> Result<S::Value, Error> {
        seed.deserialize(&mut *self.decoder)
    }

    fn size_hint(&self) -> Option<usize> {
        Some(self.left)
    }
}
