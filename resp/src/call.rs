//! `FCALL`: words to a function's arguments, and its result to a reply, by its signature.

use ciborium_ll::{Decoder, Header, simple, tag};
use splinter_artifact::{Shape, Signature};
use splinter_wire::{ErrorKind, Failure};

use crate::Writer;

/// JSON is parsed on a worker, where a long one would keep other tenants waiting.
const JSON_BYTES_MAX: usize = 256 << 10;

const DEPTH_MAX: usize = 128;

fn is_raw(shape: &Shape) -> bool {
    match shape {
        Shape::Option { some } => is_raw(some),
        _ => matches!(shape, Shape::Text | Shape::Bytes),
    }
}

/// The encoded argument list that some words stand for.
pub fn encode_arguments(signature: &Signature, words: &[&[u8]]) -> Result<Vec<u8>, Failure> {
    let parsed = signature.parameters.iter().zip(words).filter(|(it, _)| !is_raw(&it.shape));
    if parsed.map(|(_, word)| word.len()).sum::<usize>() > JSON_BYTES_MAX {
        let message = format!(
            "arguments other than text and bytes have at most {} KiB together",
            JSON_BYTES_MAX >> 10
        );
        return Err(Failure::new(ErrorKind::Limit, message));
    }
    let misfit = |why: String| {
        Failure::new(ErrorKind::BadArguments, format!("{why}; the function is {signature}"))
    };
    let arguments = splinter_values::convert(&signature.parameters, words).map_err(misfit)?;
    let mut encoded = Vec::new();
    splinter_api::codec::encode_arguments(&arguments, &mut encoded)
        .map_err(|error| misfit(error.to_string()))?;
    Ok(encoded)
}

/// Writes an encoded result as a reply. Fails once that is past `bytes_max`, or nested too deep.
pub fn write_result(
    (encoded, shape): (&[u8], &Shape),
    bytes_max: usize,
    reply: &mut Writer<'_>,
) -> Option<()> {
    if *shape == Shape::Unit {
        reply.status("OK");
        return Some(());
    }
    Translator { rest: encoded, bytes_max, reply }.item(shape, 0)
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
