//! `FCALL` and `FCALL_JSON`: words to a function's arguments, and its result to a reply, by its signature.

use ciborium_ll::{Decoder, Header, simple, tag};
use splinter_artifact::values::Value;
use splinter_artifact::{Parameter, Shape, Signature};
use splinter_wire::{ErrorKind, Failure, Limit, Limits};

use crate::Writer;
use crate::parser::integer;

/// JSON is parsed on a worker, where a long one would keep other tenants waiting.
const JSON_BYTES_MAX: usize = 256 << 10;

/// A result becomes JSON by way of a tree of values, which is many times its encoded size.
const JSON_RESULT_BYTES_MAX: usize = 1 << 20;

const DEPTH_MAX: usize = 128;

/// What a result's reply may have beyond the limit on results.
const FRAMING_BYTES: usize = 64;

/// How a call's arguments and result are written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Notation {
    /// A word for each argument, and a result in the protocol's own types.
    Words = 0,
    /// One JSON array, and a string of JSON.
    Json = 1,
}

impl Notation {
    /// A request's step with this in its high byte, where the end of the call finds it.
    pub fn added_to_step(self, step: u16) -> u16 {
        step | (self as u16) << 8
    }

    /// The one that was added to a step.
    pub fn of_step(step: u16) -> Self {
        if step >> 8 == Self::Json as u16 { Self::Json } else { Self::Words }
    }
}

fn is_raw(shape: &Shape) -> bool {
    match shape {
        Shape::Option { some } => is_raw(some),
        _ => matches!(shape, Shape::Text | Shape::Bytes),
    }
}

/// The same as [`encode_arguments`] for text, bytes and small integers, which most arguments are,
/// without building their values. If it cannot, it appends nothing.
#[inline]
fn encode_plain(parameters: &[Parameter], words: &[&[u8]], out: &mut Vec<u8>) -> Option<()> {
    /// The first byte of an item of this major type, and the number that follows it.
    #[inline(always)]
    fn head(major: u8, number: u64, out: &mut Vec<u8>) {
        match u8::try_from(number) {
            Ok(small @ ..24) => out.push(major << 5 | small),
            _ => {
                let len = (number.ilog2() as usize / 8 + 1).next_power_of_two();
                out.push(major << 5 | (24 + len.ilog2() as u8));
                out.extend_from_slice(&number.to_be_bytes()[8 - len..]);
            }
        }
    }
    (parameters.len() == words.len()).then_some(())?;
    let start = out.len();
    head(4, words.len() as u64, out);
    let encoded = parameters.iter().zip(words).try_for_each(|(parameter, word)| {
        let major = match parameter.shape {
            Shape::Bytes => 2,
            Shape::Text if word.is_ascii() => 3,
            Shape::Integer { signed, bits } => {
                let number = integer(word).filter(|&number| signed || number >= 0)?;
                let magnitude = if number < 0 { !number } else { number }.cast_unsigned();
                let fits = magnitude.unbounded_shr(u32::from(bits) - u32::from(signed)) == 0;
                return fits.then(|| head((number < 0).into(), magnitude, out));
            }
            _ => return None,
        };
        head(major, word.len() as u64, out);
        out.extend_from_slice(word);
        Some(())
    });
    if encoded.is_none() {
        out.truncate(start);
    }
    encoded
}

/// Appends the encoded argument list that some words stand for.
pub fn encode_arguments(
    signature: &Signature,
    words: &[&[u8]],
    notation: Notation,
    out: &mut Vec<u8>,
) -> Result<(), Failure> {
    if notation == Notation::Words && encode_plain(&signature.parameters, words, out).is_some() {
        return Ok(());
    }
    let (parsed_bytes, what) = match notation {
        Notation::Words => {
            let parsed = signature.parameters.iter().zip(words).filter(|it| !is_raw(&it.0.shape));
            (parsed.map(|(_, word)| word.len()).sum(), "arguments other than text and bytes")
        }
        Notation::Json => (words[0].len(), "the arguments of FCALL_JSON"),
    };
    if parsed_bytes > JSON_BYTES_MAX {
        let message = format!("{what} have at most {} KiB together", JSON_BYTES_MAX >> 10);
        return Err(Failure::new(ErrorKind::Limit, message));
    }
    let misfit = |why: String| {
        Failure::new(ErrorKind::BadArguments, format!("{why}; the function is {signature}"))
    };
    let arguments = match notation {
        Notation::Words => splinter_artifact::values::convert(&signature.parameters, words),
        Notation::Json => splinter_artifact::values::convert_json(&signature.parameters, words[0]),
    };
    let arguments = arguments.map_err(misfit)?;
    // Each word gains a few bytes at most, unless it is JSON.
    out.reserve(words.iter().map(|word| word.len() + 10).sum());
    splinter_api::codec::encode_arguments(&arguments, out)
        .map_err(|error| misfit(error.to_string()))
}

/// Writes an encoded result as a reply. Fails if that is past the limit, or nested too deep.
pub fn write_result(
    encoded: &[u8],
    shape: &Shape,
    notation: Notation,
    limits: &Limits,
    reply: &mut Writer<'_>,
) -> Result<(), Failure> {
    let bytes_max = limits[Limit::ResultBytes] as usize + FRAMING_BYTES;
    let written = match notation {
        Notation::Json if encoded.len() > JSON_RESULT_BYTES_MAX => {
            let most = JSON_RESULT_BYTES_MAX >> 20;
            let message = format!("a result of FCALL_JSON has at most {most} MiB; use FCALL");
            return Err(Failure::new(ErrorKind::Limit, message));
        }
        Notation::Json => to_json(encoded, shape).map(|json| reply.bulk(json)),
        Notation::Words if *shape == Shape::Unit => {
            reply.status("OK");
            Some(())
        }
        Notation::Words => Translator { rest: encoded, bytes_max, reply }.item(shape, 0),
    };
    if reply.out.len() > bytes_max {
        return Err(limits.refusal(Limit::ResultBytes));
    }
    written.ok_or_else(|| Failure::new(ErrorKind::Limit, "the result is nested more than 128 deep"))
}

fn to_json(encoded: &[u8], shape: &Shape) -> Option<String> {
    let value: Value = splinter_api::codec::decode(encoded).ok()?;
    Some(value.conformed(shape).to_json())
}

/// Goes from one encoding to the other without building the value.
struct Translator<'a, 'r, 'w> {
    rest: &'a [u8],
    bytes_max: usize,
    reply: &'r mut Writer<'w>,
}

impl<'a> Translator<'a, '_, '_> {
    fn header(&mut self) -> Option<Header> {
        Decoder::from(&mut self.rest).pull().ok()
    }

    fn bytes(&mut self, len: usize) -> Option<&'a [u8]> {
        self.rest.split_off(..len)
    }

    fn check_length(&self) -> Option<()> {
        (self.reply.out.len() <= self.bytes_max).then_some(())
    }

    fn item(&mut self, mut shape: &Shape, depth: usize) -> Option<()> {
        (depth <= DEPTH_MAX).then_some(())?;
        while let Shape::Option { some } = shape {
            shape = some;
        }
        let is_single = self.rest.first() == Some(&0xfa);
        match (self.header()?, shape) {
            (Header::Positive(number), _) => self.integer(false, number.into()),
            (Header::Negative(number), _) => self.integer(true, number.into()),
            (Header::Tag(kind @ (tag::BIGPOS | tag::BIGNEG)), _) => {
                let Header::Bytes(Some(len @ ..=16)) = self.header()? else { return None };
                let number = self.bytes(len)?.iter().fold(0, |sum, &it| sum << 8 | u128::from(it));
                self.integer(kind == tag::BIGNEG, number);
            }
            (Header::Float(number), _) if is_single => self.reply.float(number as f32),
            (Header::Float(number), _) => self.reply.float(number),
            (Header::Simple(simple::NULL), _) => self.reply.value(None),
            (Header::Simple(truth), _) => self.reply.boolean(truth == simple::TRUE),
            // The encoding writes any sequence of `u8` as bytes, and no bytes as an empty list.
            (Header::Bytes(Some(len)), Shape::List { .. } | Shape::Tuple { .. }) => {
                self.reply.array(len);
                for &byte in self.bytes(len)? {
                    self.reply.integer(byte.into());
                    self.check_length()?;
                }
            }
            (Header::Array(Some(0)), Shape::Bytes) => self.reply.bulk(""),
            (Header::Bytes(Some(len)) | Header::Text(Some(len)), _) => {
                let bytes = self.bytes(len)?;
                self.reply.bulk(bytes);
            }
            (Header::Array(Some(len)), _) => {
                self.reply.array(len);
                (0..len).try_for_each(|index| self.item(item_shape(shape, index), depth + 1))?;
            }
            (Header::Map(Some(len @ ..0x4000_0000)), _) => {
                self.reply.map(len);
                (0..len).try_for_each(|_| self.entry(shape, depth + 1))?;
            }
            _ => return None,
        }
        self.check_length()
    }

    fn entry(&mut self, shape: &Shape, depth: usize) -> Option<()> {
        if let Shape::Map { key, value } = shape {
            self.item(key, depth)?;
            return self.item(value, depth);
        }
        let before = self.rest;
        let name = match self.header()? {
            Header::Text(Some(len)) => self.bytes(len)?,
            _ => &[],
        };
        self.rest = before;
        self.item(&Shape::Opaque, depth)?;
        self.item(member_shape(shape, name).unwrap_or(&Shape::Opaque), depth)
    }

    /// A negative number is encoded as its complement.
    fn integer(&mut self, is_negative: bool, number: u128) {
        match (i64::try_from(number), is_negative) {
            (Ok(number), false) => self.reply.integer(number),
            (Ok(number), true) => self.reply.integer(!number),
            (Err(_), false) => self.reply.big_integer(&number.to_string()),
            (Err(_), true) => self.reply.big_integer(&(!number.cast_signed()).to_string()),
        }
    }
}

fn item_shape(shape: &Shape, index: usize) -> &Shape {
    match shape {
        Shape::List { item } => item,
        Shape::Tuple { items } => items.get(index).unwrap_or(&Shape::Opaque),
        _ => &Shape::Opaque,
    }
}

fn member_shape<'a>(shape: &'a Shape, name: &[u8]) -> Option<&'a Shape> {
    match shape {
        Shape::Struct { fields } => {
            Some(&fields.iter().find(|it| it.name.as_bytes() == name)?.shape)
        }
        Shape::Enum { variants } => {
            variants.iter().find(|it| it.name.as_bytes() == name)?.content.as_ref()
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use splinter_artifact::values::convert;

    use super::*;

    #[test]
    fn plain_words_are_encoded_as_their_values_would_be() {
        let integers = [8, 16, 32, 64, 128]
            .map(|bits| [true, false].map(|signed| Shape::Integer { signed, bits }));
        let shapes = [integers.as_flattened(), &[Shape::Text, Shape::Bytes, Shape::Bool]].concat();
        let edges =
            [0, 24, 1 << 7, 1 << 8, 1 << 15, 1 << 16, 1 << 31, 1 << 32, 1 << 63, 1_i128 << 64];
        let numbers = edges.iter().flat_map(|edge| [edge - 1, *edge, -edge, -edge - 1]);
        let texts = [0, 23, 24, 255, 256, 65_536].map(|len| vec![b'x'; len]);
        let odd = [&b"+1"[..], b"01", b"-0", b"\xff", "é".as_bytes(), b"true"].map(Vec::from);
        let words: Vec<_> =
            numbers.map(|it| it.to_string().into_bytes()).chain(texts).chain(odd).collect();
        let mut plain_cases = 0;
        for (shape, word) in shapes.iter().flat_map(|shape| words.iter().map(move |it| (shape, it)))
        {
            let parameter = |shape: &Shape| Parameter {
                name: "p".into(),
                shape: shape.clone(),
                type_text: String::new(),
            };
            let (parameters, words) = ([&Shape::Text, shape].map(parameter), [&b"first"[..], word]);
            let (mut plain, mut general) = (vec![7], vec![7]);
            if encode_plain(&parameters, &words, &mut plain).is_some() {
                let values = convert(&parameters, &words).unwrap();
                splinter_api::codec::encode_arguments(&values, &mut general).unwrap();
                plain_cases += 1;
            }
            assert!(plain == general, "{} as {shape:?}", word.escape_ascii());
        }
        assert!(plain_cases > 250, "{plain_cases}");
    }
}
