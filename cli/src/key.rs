//! Keys as they are typed and shown: text, hexadecimal, or the integers and tuples that functions use.

use std::ffi::OsStr;

use clap::ValueEnum;
use serde::Serialize;
use splinter_console::Usage;
use splinter_console::text::{JsonBytes, escaped};

use crate::tuple::{self, Tuple};

/// How a key is written. An integer is stored big-endian at its own width.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(crate) enum KeyType {
    Text,
    Hex,
    Tuple,
    U8,
    U16,
    U32,
    U64,
    U128,
    I8,
    I16,
    I32,
    I64,
    I128,
}

/// A stored key in the form that the user asked for.
#[derive(Serialize)]
#[serde(untagged)]
pub(crate) enum ShownKey<'a> {
    Bytes(JsonBytes<'a>),
    Hex(String),
    Unsigned(u128),
    Signed(i128),
    Tuple(Tuple<'a>),
    /// It is not the integer or the tuple that was asked for.
    Misfit(JsonBytes<'a>),
}

impl KeyType {
    /// The bytes of the key that `typed` names.
    pub(crate) fn parse(self, typed: &OsStr) -> Result<Vec<u8>, Usage> {
        let text = typed.to_string_lossy();
        macro_rules! integer {
            ($type:ty) => {
                text.parse::<$type>().map(|number| number.to_be_bytes().into()).map_err(|_| {
                    format!("a whole number from {} to {}", <$type>::MIN, <$type>::MAX)
                })
            };
        }
        let key = match self {
            Self::Text => Ok(typed.as_encoded_bytes().into()),
            Self::Hex => hex::decode(&*text).map_err(|_| "pairs of hexadecimal digits".into()),
            Self::Tuple => tuple::parse(&text).ok_or(r#"a tuple such as ("chess", 1500)"#.into()),
            Self::U8 => integer!(u8),
            Self::U16 => integer!(u16),
            Self::U32 => integer!(u32),
            Self::U64 => integer!(u64),
            Self::U128 => integer!(u128),
            Self::I8 => integer!(i8),
            Self::I16 => integer!(i16),
            Self::I32 => integer!(i32),
            Self::I64 => integer!(i64),
            Self::I128 => integer!(i128),
        };
        key.map_err(|expected| Usage(format!("cannot read the key {text:?}: expected {expected}")))
    }

    /// A stored key, as this type.
    pub(crate) fn show(self, key: &[u8]) -> ShownKey<'_> {
        macro_rules! integer {
            ($variant:ident, $type:ty) => {
                key.try_into().map_or(ShownKey::Misfit(JsonBytes(key)), |bytes| {
                    ShownKey::$variant(<$type>::from_be_bytes(bytes).into())
                })
            };
        }
        match self {
            Self::Text => ShownKey::Bytes(JsonBytes(key)),
            Self::Hex => ShownKey::Hex(hex::encode(key)),
            Self::Tuple => Tuple::of(key).map_or(ShownKey::Misfit(JsonBytes(key)), ShownKey::Tuple),
            Self::U8 => integer!(Unsigned, u8),
            Self::U16 => integer!(Unsigned, u16),
            Self::U32 => integer!(Unsigned, u32),
            Self::U64 => integer!(Unsigned, u64),
            Self::U128 => integer!(Unsigned, u128),
            Self::I8 => integer!(Signed, i8),
            Self::I16 => integer!(Signed, i16),
            Self::I32 => integer!(Signed, i32),
            Self::I64 => integer!(Signed, i64),
            Self::I128 => integer!(Signed, i128),
        }
    }
}

impl std::fmt::Display for ShownKey<'_> {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Bytes(key) => formatter.write_str(&escaped(key.0)),
            Self::Hex(digits) => formatter.write_str(digits),
            Self::Unsigned(number) => number.fmt(formatter),
            Self::Signed(number) => number.fmt(formatter),
            Self::Tuple(tuple) => tuple.fmt(formatter),
            // The quotes tell the text `"7"` from the integer 7.
            Self::Misfit(key) => write!(formatter, "\"{}\"", escaped(key.0)),
        }
    }
}
