//! The values that a parameter or a result can have, as far as its source shows them.

use serde::{Deserialize, Serialize};

/// A type as its encoding sees it: references, boxes and newtypes leave no trace.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Shape {
    /// `()`.
    Unit,
    /// `bool`.
    Bool,
    /// An integer.
    Integer {
        /// Whether it can be negative.
        signed: bool,
        /// Its width.
        bits: u8,
    },
    /// A floating-point number.
    Float {
        /// Its width.
        bits: u8,
    },
    /// `str`, `String` or `char`.
    Text,
    /// A slice, vector or array of `u8`, or a `ReadBuf`.
    Bytes,
    /// `Option`.
    Option {
        /// What it holds.
        some: Box<Shape>,
    },
    /// A slice, vector, array or set.
    List {
        /// What it holds.
        item: Box<Shape>,
    },
    /// A tuple or a tuple struct.
    Tuple {
        /// Its elements.
        items: Vec<Shape>,
    },
    /// A map.
    Map {
        /// Its keys.
        key: Box<Shape>,
        /// Its values.
        value: Box<Shape>,
    },
    /// A struct with named fields.
    Struct {
        /// Its fields.
        fields: Vec<Field>,
    },
    /// An enum in serde's default representation.
    Enum {
        /// Its variants.
        variants: Vec<Variant>,
    },
    /// A type that the source does not show: foreign, recursive, or with an encoding of its own.
    #[serde(other)]
    Opaque,
}

/// A field of a struct.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Field {
    /// Its name in the encoding.
    pub name: String,
    /// Its values.
    pub shape: Shape,
    /// Whether an encoded struct may leave it out.
    pub optional: bool,
}

/// A variant of an enum.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Variant {
    /// Its name in the encoding.
    pub name: String,
    /// What it carries, if anything.
    pub content: Option<Shape>,
}
