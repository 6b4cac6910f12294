//! Any value that a function can take or return, for a caller that has no Rust type for it.

use std::fmt;

use serde::de::{self, Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde::ser::{Serialize, SerializeTuple, Serializer};

use crate::Shape;

/// The data model of the calls' encoding. Structs are maps, and so are variants with content.
#[derive(Clone, Debug, PartialEq, serde::Serialize)]
#[serde(untagged)]
#[expect(missing_docs, reason = "each variant is named for what it holds")]
pub enum Value {
    Null,
    Bool(bool),
    Unsigned(u128),
    Signed(i128),
    Float32(f32),
    Float64(f64),
    Text(String),
    #[serde(serialize_with = "as_bytes")]
    Bytes(Vec<u8>),
    List(Vec<Value>),
    #[serde(serialize_with = "as_map")]
    Map(Vec<(Value, Value)>),
}

fn as_bytes<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_bytes(bytes)
}

fn as_map<S: Serializer>(entries: &[(Value, Value)], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(entries.iter().map(|(key, value)| (key, value)))
}

/// A call's arguments. They go as a tuple, because a list would be one argument.
#[derive(Debug, PartialEq)]
pub struct Arguments(pub(crate) Vec<Value>);

impl FromIterator<Value> for Arguments {
    fn from_iter<I: IntoIterator<Item = Value>>(values: I) -> Self {
        Self(Vec::from_iter(values))
    }
}

impl Serialize for Arguments {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut tuple = serializer.serialize_tuple(self.0.len())?;
        self.0.iter().try_for_each(|argument| tuple.serialize_element(argument))?;
        tuple.end()
    }
}

impl Value {
    /// A value without parts, as it would be typed: with no quotes.
    pub fn plain_text(&self) -> Option<String> {
        Some(match self {
            Self::Bool(value) => value.to_string(),
            Self::Unsigned(number) => number.to_string(),
            Self::Signed(number) => number.to_string(),
            // The debug form has an exponent where the other would have hundreds of zeros.
            Self::Float32(number) => format!("{number:?}"),
            Self::Float64(number) => format!("{number:?}"),
            Self::Text(text) => text.clone(),
            Self::Bytes(bytes) => str::from_utf8(bytes).ok()?.into(),
            Self::Null | Self::List(_) | Self::Map(_) => return None,
        })
    }

    /// Restores what the encoding blurs: it writes any sequence of `u8` as bytes, a pair of them
    /// included, and an empty vector of bytes as an empty list.
    pub fn conformed(self, shape: &Shape) -> Self {
        match (self, shape) {
            (value, Shape::Option { some }) => value.conformed(some),
            (Self::List(items), Shape::Bytes) if items.is_empty() => Self::Bytes(Vec::new()),
            (Self::Bytes(bytes), Shape::List { .. } | Shape::Tuple { .. }) => {
                Self::List(bytes.into_iter().map(|byte| Self::Unsigned(byte.into())).collect())
            }
            (Self::List(items), Shape::List { item }) => {
                Self::List(items.into_iter().map(|value| value.conformed(item)).collect())
            }
            (Self::List(values), Shape::Tuple { items }) if values.len() == items.len() => {
                let pairs = values.into_iter().zip(items);
                Self::List(pairs.map(|(value, shape)| value.conformed(shape)).collect())
            }
            (Self::Map(entries), shape) => {
                Self::Map(entries.into_iter().map(|entry| conformed_entry(entry, shape)).collect())
            }
            (value, _) => value,
        }
    }
}

fn conformed_entry((key, value): (Value, Value), shape: &Shape) -> (Value, Value) {
    let (keys, values) = entry_shapes(&key, shape);
    (key.conformed(keys), value.conformed(values))
}

/// The shapes of the key and of the value of one entry of a map, a struct or a variant.
pub fn entry_shapes<'a>(key: &Value, shape: &'a Shape) -> (&'a Shape, &'a Shape) {
    let inner = match (key, shape) {
        (_, Shape::Map { key, value }) => return (key, value),
        (Value::Text(name), Shape::Struct { fields }) => {
            fields.iter().find(|field| field.name == *name).map(|field| &field.shape)
        }
        (Value::Text(name), Shape::Enum { variants }) => {
            variants.iter().find(|it| it.name == *name).and_then(|it| it.content.as_ref())
        }
        _ => None,
    };
    (&Shape::Opaque, inner.unwrap_or(&Shape::Opaque))
}

// Serde's derived code for untagged enums cannot read 128-bit integers.
impl<'de> Deserialize<'de> for Value {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(AnyValue)
    }
}

struct AnyValue;

macro_rules! visit {
    ($($method:ident($type:ty) => $variant:ident,)*) => {$(
        fn $method<E: de::Error>(self, value: $type) -> Result<Value, E> {
            Ok(Value::$variant(value.into()))
        }
    )*};
}

impl<'de> Visitor<'de> for AnyValue {
    type Value = Value;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("any value")
    }

    visit! {
        visit_bool(bool) => Bool,
        visit_u64(u64) => Unsigned,
        visit_u128(u128) => Unsigned,
        visit_i64(i64) => Signed,
        visit_i128(i128) => Signed,
        visit_f32(f32) => Float32,
        visit_f64(f64) => Float64,
        visit_str(&str) => Text,
        visit_bytes(&[u8]) => Bytes,
    }

    fn visit_unit<E: de::Error>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        let items = std::iter::from_fn(|| items.next_element().transpose());
        items.collect::<Result<_, _>>().map(Value::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Value, A::Error> {
        let entries = std::iter::from_fn(|| entries.next_entry().transpose());
        entries.collect::<Result<_, _>>().map(Value::Map)
    }
}
