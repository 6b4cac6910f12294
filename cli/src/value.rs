//! Stored values as `get` and `scan` show them: as they are, or decoded.

use std::fmt::Display;

use anyhow::{Context, Result};
use serde::{Serialize, Serializer};
use splinter_api::codec;
use splinter_artifact::values::{JsonBytes, JsonValue, Value};

pub(crate) enum ShownValue {
    Bytes(Vec<u8>),
    Decoded(Value),
}

impl ShownValue {
    /// Decodes what a function wrote with `put_as`. The table and the key are for the error.
    pub(crate) fn decode(bytes: &[u8], table: &str, key: impl Display) -> Result<Self> {
        codec::decode(bytes).map(Self::Decoded).with_context(|| {
            format!("the value of {key} in the table {table:?} is not one that `put_as` writes")
        })
    }
}

impl Serialize for ShownValue {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Bytes(bytes) => JsonBytes(bytes).serialize(serializer),
            Self::Decoded(value) => JsonValue(value).serialize(serializer),
        }
    }
}
