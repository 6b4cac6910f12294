//! Turns the words of a command into values, by the shapes of a function's parameters.
//!
//! JSON is read one level at a time, as raw text, so that a number is parsed only once its type is
//! known. Otherwise a 128-bit integer would pass through a float.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::{Arguments, BASE64_MARK, Value};
use crate::{Field, Parameter, Shape, Variant};

/// No function's decoder goes deeper, and the bound protects this one's stack.
const DEPTH_MAX: usize = 128;
const EXCERPT_BYTES_MAX: usize = 60;

/// A value, or why the text is none.
type Converted = Result<Value, String>;

/// One value for each parameter. An error names the parameter that is at fault.
pub fn convert(parameters: &[Parameter], words: &[&[u8]]) -> Result<Arguments, String> {
    convert_each(parameters, words, from_word)
}

/// The same for one JSON array of all the arguments.
pub fn convert_json(parameters: &[Parameter], json: &[u8]) -> Result<Arguments, String> {
    let items: Vec<&RawValue> = serde_json::from_slice(json)
        .map_err(|error| format!("the arguments must be one JSON array ({error})"))?;
    convert_each(parameters, &items, |raw, shape| Json { text: raw.get(), depth: 0 }.convert(shape))
}

/// The value of one parameter.
pub fn convert_word(name: &str, shape: &Shape, word: &[u8]) -> Result<Value, String> {
    from_word(word, shape).map_err(|why| format!("`{name}`: {why}"))
}

fn convert_each<T: Copy>(
    parameters: &[Parameter],
    given: &[T],
    convert: impl Fn(T, &Shape) -> Converted,
) -> Result<Arguments, String> {
    if given.len() > parameters.len() {
        return Err(format!("too many arguments: {} for {}", given.len(), parameters.len()));
    }
    let values =
        parameters.iter().enumerate().map(|(index, Parameter { name, shape, .. })| {
            match (given.get(index), shape) {
                (Some(&argument), _) => {
                    convert(argument, shape).map_err(|why| format!("argument `{name}`: {why}"))
                }
                (None, Shape::Option { .. }) => Ok(Value::Null),
                (None, _) => Err(format!("argument `{name}` is missing")),
            }
        });
    values.collect::<Result<_, _>>().map(Arguments)
}

/// Converts a whole argument, or a key of a JSON object. Neither has quotes around its text.
fn from_word(word: &[u8], shape: &Shape) -> Converted {
    let text = match shape {
        Shape::Option { some } if word == b"null" && !has_value_named_null(some) => {
            return Ok(Value::Null);
        }
        Shape::Option { some } => return from_word(word, some),
        Shape::Bytes => return Ok(Value::Bytes(word.into())),
        _ => str::from_utf8(word).map_err(|_| "it is not UTF-8 text")?,
    };
    match shape {
        Shape::Text => Ok(Value::Text(text.into())),
        // Redis clients send booleans so.
        Shape::Bool if matches!(text, "0" | "1") => Ok(Value::Bool(text == "1")),
        Shape::Bool | Shape::Integer { .. } | Shape::Float { .. } => scalar(text, shape),
        Shape::Enum { variants } if !text.trim_start().starts_with(['{', '"']) => {
            unit_variant(text, variants)
        }
        _ => match serde_json::from_str::<&RawValue>(text) {
            Ok(raw) => Json { text: raw.get(), depth: 0 }.convert(shape),
            Err(_) if *shape == Shape::Opaque => Ok(Value::Text(text.into())),
            Err(error) => Err(format!("{} ({error})", mismatch(&describe(shape), text))),
        },
    }
}

/// Whether the word `null` is a value of this shape, and so cannot stand for `None`.
fn has_value_named_null(shape: &Shape) -> bool {
    match shape {
        Shape::Text | Shape::Bytes => true,
        Shape::Option { some } => has_value_named_null(some),
        Shape::Enum { variants } => variants.iter().any(|variant| variant.name == "null"),
        _ => false,
    }
}

fn scalar(text: &str, shape: &Shape) -> Converted {
    // Parsing rounds a number that is too large to infinity, which only its name should give.
    let overflowed = |infinite: bool| infinite && text.contains(|it: char| it.is_ascii_digit());
    let value = match *shape {
        Shape::Bool => text.parse().ok().map(Value::Bool),
        Shape::Integer { signed: false, bits } => {
            text.parse().ok().filter(|&number| number <= unsigned_max(bits)).map(Value::Unsigned)
        }
        Shape::Integer { signed: true, bits } => {
            let range = !signed_max(bits)..=signed_max(bits);
            text.parse().ok().filter(|number| range.contains(number)).map(Value::Signed)
        }
        Shape::Float { bits: 32 } => {
            text.parse().ok().filter(|it: &f32| !overflowed(it.is_infinite())).map(Value::Float32)
        }
        Shape::Float { .. } => {
            text.parse().ok().filter(|it: &f64| !overflowed(it.is_infinite())).map(Value::Float64)
        }
        _ => None,
    };
    value.ok_or_else(|| mismatch(&describe(shape), text))
}

fn unsigned_max(bits: u8) -> u128 {
    !u128::MAX.unbounded_shl(bits.into())
}

fn signed_max(bits: u8) -> i128 {
    (unsigned_max(bits) >> 1).cast_signed()
}

fn variant<'a>(name: &str, variants: &'a [Variant]) -> Result<&'a Variant, String> {
    let found = variants.iter().find(|variant| variant.name == name);
    found.ok_or_else(|| mismatch(&one_of(variants), name))
}

fn unit_variant(name: &str, variants: &[Variant]) -> Converted {
    match variant(name, variants)?.content {
        None => Ok(Value::Text(name.into())),
        Some(_) => Err(format!("`{name}` carries a value: write {{\"{name}\": ...}}")),
    }
}

/// The text of one well-formed JSON value.
#[derive(Clone, Copy)]
struct Json<'a> {
    text: &'a str,
    depth: usize,
}

impl<'a> Json<'a> {
    fn convert(self, shape: &Shape) -> Converted {
        if self.depth > DEPTH_MAX {
            return Err(format!("it is nested more than {DEPTH_MAX} deep"));
        }
        let converted = match shape {
            Shape::Unit | Shape::Option { .. } if self.text == "null" => Some(Ok(Value::Null)),
            Shape::Unit => None,
            Shape::Option { some } => Some(self.convert(some)),
            // JSON has no NaN, and many of its writers put large integers in strings.
            Shape::Bool | Shape::Integer { .. } | Shape::Float { .. } => {
                Some(scalar(self.parse::<String>().as_deref().unwrap_or(self.text), shape))
            }
            Shape::Text => self.parse().map(Value::Text).map(Ok),
            Shape::Bytes => self.bytes().map(Value::Bytes).map(Ok),
            Shape::List { item } => {
                self.array().map(|items| list(items, std::iter::repeat(&**item)))
            }
            Shape::Tuple { items: shapes } => {
                self.array().filter(|it| it.len() == shapes.len()).map(|items| list(items, shapes))
            }
            Shape::Map { key, value } => self.map(key, value),
            Shape::Struct { fields } => self.object().map(|object| structure(object, fields)),
            Shape::Enum { variants } => self.enumeration(variants),
            Shape::Opaque => self.as_written(),
        };
        converted.unwrap_or_else(|| Err(mismatch(&describe(shape), self.text)))
    }

    fn parse<T: Deserialize<'a>>(self) -> Option<T> {
        serde_json::from_str(self.text).ok()
    }

    fn inner(self, raw: &'a RawValue) -> Self {
        Self { text: raw.get(), depth: self.depth + 1 }
    }

    fn array(self) -> Option<Vec<Self>> {
        Some(self.parse::<Vec<_>>()?.into_iter().map(|raw| self.inner(raw)).collect())
    }

    fn object(self) -> Option<BTreeMap<String, Self>> {
        let members = self.parse::<BTreeMap<_, _>>()?.into_iter();
        Some(members.map(|(name, raw)| (name, self.inner(raw))).collect())
    }

    /// The member of an object that has exactly one.
    fn only_member(self) -> Option<(String, Self)> {
        self.object().filter(|object| object.len() == 1)?.pop_first()
    }

    fn base64(self) -> Option<Vec<u8>> {
        let (_, digits) = self.only_member().filter(|(name, _)| name == BASE64_MARK)?;
        STANDARD.decode(digits.parse::<String>()?).ok()
    }

    fn bytes(self) -> Option<Vec<u8>> {
        self.parse().map(String::into_bytes).or_else(|| self.base64()).or_else(|| self.parse())
    }

    /// Reads an object or, for keys that no string can stand for, an array of pairs.
    fn map(self, keys: &Shape, values: &Shape) -> Option<Converted> {
        let entries: Result<_, _> = if let Some(object) = self.object() {
            let entry = |(key, value): (String, Self)| {
                let converted = from_word(key.as_bytes(), keys).map_err(at("a key"))?;
                Ok((converted, value.convert(values).map_err(at(format_args!("at {key:?}")))?))
            };
            object.into_iter().map(entry).collect()
        } else {
            let entry = |(key, value)| {
                let key = self.inner(key).convert(keys).map_err(at("a key"))?;
                Ok((key, self.inner(value).convert(values)?))
            };
            self.parse::<Vec<_>>()?.into_iter().map(entry).collect()
        };
        Some(entries.map(Value::Map))
    }

    fn enumeration(self, variants: &[Variant]) -> Option<Converted> {
        if let Some(name) = self.parse::<String>() {
            return Some(unit_variant(&name, variants));
        }
        let (name, content) = self.only_member()?;
        Some(variant(&name, variants).and_then(|variant| {
            let shape = variant.content.as_ref().unwrap_or(&Shape::Unit);
            let content = content.convert(shape).map_err(at(format_args!("variant `{name}`")))?;
            Ok(Value::Map(vec![(Value::Text(name), content)]))
        }))
    }

    /// With no shape to go by, the JSON's own types stand, and the function has the last word.
    fn as_written(self) -> Option<Converted> {
        let value = match self.text.as_bytes().first()? {
            b'n' => Value::Null,
            b't' | b'f' => Value::Bool(self.parse()?),
            b'"' => Value::Text(self.parse()?),
            b'[' => return Some(list(self.array()?, std::iter::repeat(&Shape::Opaque))),
            b'{' => match self.base64() {
                Some(bytes) => Value::Bytes(bytes),
                None => return self.map(&Shape::Text, &Shape::Opaque),
            },
            _ => (self.text.parse().map(Value::Unsigned).ok())
                .or_else(|| self.text.parse().map(Value::Signed).ok())
                .or_else(|| self.parse().map(Value::Float64))?,
        };
        Some(Ok(value))
    }
}

fn list<'s>(items: Vec<Json<'_>>, shapes: impl IntoIterator<Item = &'s Shape>) -> Converted {
    let items = items.into_iter().zip(shapes).enumerate();
    let values = items.map(|(index, (item, shape))| {
        item.convert(shape).map_err(at(format_args!("item {index}")))
    });
    values.collect::<Result<_, _>>().map(Value::List)
}

fn structure(mut object: BTreeMap<String, Json<'_>>, fields: &[Field]) -> Converted {
    // The function would skip an unknown field, and a mistyped optional one would go unnoticed.
    if let Some(name) = object.keys().find(|&name| fields.iter().all(|field| field.name != *name)) {
        return Err(format!("there is no field {name:?}; the fields are {}", field_names(fields)));
    }
    let mut entries = Vec::new();
    for Field { name, shape, optional } in fields {
        if let Some(member) = object.remove(name) {
            let value = member.convert(shape).map_err(at(format_args!("field `{name}`")))?;
            entries.push((Value::Text(name.clone()), value));
        } else if !optional {
            return Err(format!("field `{name}` is missing"));
        }
    }
    Ok(Value::Map(entries))
}

/// Adds to an error the part of the argument that it is in.
fn at(part: impl std::fmt::Display) -> impl FnOnce(String) -> String {
    move |why| format!("{part}: {why}")
}

fn mismatch(expected: &str, found: &str) -> String {
    let excerpt = &found[..found.floor_char_boundary(EXCERPT_BYTES_MAX)];
    let cut = if excerpt.len() < found.len() { "..." } else { "" };
    format!("expected {expected}, but found `{excerpt}{cut}`")
}

fn describe(shape: &Shape) -> String {
    match *shape {
        Shape::Unit => "null".into(),
        Shape::Bool => "true or false".into(),
        Shape::Integer { signed: false, bits } => {
            format!("a whole number from 0 to {}", unsigned_max(bits))
        }
        Shape::Integer { signed: true, bits } => {
            format!("a whole number from {} to {}", !signed_max(bits), signed_max(bits))
        }
        Shape::Float { bits } => format!("a number that fits an f{bits}"),
        Shape::Text => "a JSON string".into(),
        Shape::Bytes => format!("a JSON string, {{\"{BASE64_MARK}\": ...}} or an array of bytes"),
        Shape::Option { ref some } => format!("null or {}", describe(some)),
        Shape::List { .. } => "a JSON array".into(),
        Shape::Tuple { ref items } if items.len() == 1 => "a JSON array of 1 item".into(),
        Shape::Tuple { ref items } => format!("a JSON array of {} items", items.len()),
        Shape::Map { .. } => "a JSON object, or an array of [key, value] pairs".into(),
        Shape::Struct { ref fields } => format!("a JSON object with {}", field_names(fields)),
        Shape::Enum { ref variants } => one_of(variants),
        Shape::Opaque => "JSON".into(),
    }
}

fn field_names(fields: &[Field]) -> String {
    fields.iter().map(|field| field.name.as_str()).collect::<Vec<_>>().join(", ")
}

fn one_of(variants: &[Variant]) -> String {
    let names: Vec<_> = variants.iter().map(|variant| variant.name.as_str()).collect();
    format!("one of {}", names.join(", "))
}
