//! Serde values to bytes.

use alloc::vec::Vec;

use serde::ser::{self, Serialize, Serializer};

use super::byte_probe::as_byte;
use super::error::Error;
use super::head::{
    ARRAY, BIG_NEGATIVE, BIG_UNSIGNED, BYTES, FALSE, FLOAT_32, FLOAT_64, MAJOR_MASK, MAP, NEGATIVE,
    NULL, TEXT, TRUE, UNSIGNED,
};

type Name = &'static str;

/// What the outermost value is to the encoder.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Root {
    /// A value like any other.
    Value,
    /// An argument list, if a tuple or `()` is written at this offset.
    ListAt(usize),
    /// It was an argument list.
    List,
}

pub(super) struct Encoder<'out> {
    out: &'out mut Vec<u8>,
    pub(super) root: Root,
}

#[inline]
fn head(out: &mut Vec<u8>, major: u8, value: u64) {
    if value < 24 {
        out.push(major | value as u8);
    } else if let Ok(value) = u8::try_from(value) {
        out.extend_from_slice(&[major | 24, value]);
    } else if let Ok(value) = u16::try_from(value) {
        tagged(out, major | 25, value.to_be_bytes());
    } else if let Ok(value) = u32::try_from(value) {
        tagged(out, major | 26, value.to_be_bytes());
    } else {
        tagged(out, major | 27, value.to_be_bytes());
    }
}

#[inline]
fn tagged<const N: usize>(out: &mut Vec<u8>, first: u8, rest: [u8; N]) {
    out.push(first);
    out.extend_from_slice(&rest);
}

impl<'out> Encoder<'out> {
    #[inline]
    pub(super) fn new(out: &'out mut Vec<u8>) -> Self {
        Self { out, root: Root::Value }
    }

    #[inline]
    pub(super) fn for_arguments(out: &'out mut Vec<u8>) -> Self {
        Self { root: Root::ListAt(out.len()), out }
    }

    /// Whether the tuple or unit about to be written is the argument list.
    #[inline]
    fn begins_list(&mut self) -> bool {
        let begins = self.root == Root::ListAt(self.out.len());
        if begins {
            self.root = Root::List;
        }
        begins
    }

    /// Writes a value whose wrapper leaves no bytes, and which is still no argument list.
    #[inline]
    fn wrapped<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), Error> {
        value.serialize(&mut Encoder::new(self.out))
    }

    #[inline]
    fn string(&mut self, major: u8, bytes: &[u8]) -> Result<(), Error> {
        head(self.out, major, bytes.len() as u64);
        self.out.extend_from_slice(bytes);
        Ok(())
    }

    fn wide(&mut self, major: u8, tag: u8, magnitude: u128) -> Result<(), Error> {
        if let Ok(magnitude) = u64::try_from(magnitude) {
            head(self.out, major, magnitude);
            return Ok(());
        }
        self.out.push(tag);
        self.string(BYTES, &magnitude.to_be_bytes()[magnitude.leading_zeros() as usize / 8..])
    }

    fn variant(&mut self, name: Name) -> Result<(), Error> {
        self.out.push(MAP | 1);
        self.string(TEXT, name.as_bytes())
    }

    #[inline]
    fn open<'a>(&'a mut self, major: u8, len: usize, all_bytes: bool) -> Items<'a, 'out> {
        let start = self.out.len();
        head(self.out, major, len as u64);
        Items { start, body: self.out.len(), announced: len, len: 0, all_bytes, encoder: self }
    }
}

macro_rules! widen {
    ($to:ident: $($method:ident($type:ty)),*) => {$(
        #[inline]
        fn $method(self, value: $type) -> Result<(), Error> {
            self.$to(value.into())
        }
    )*};
}

impl<'a, 'out> Serializer for &'a mut Encoder<'out> {
    type Ok = ();
    type Error = Error;
    type SerializeSeq = Items<'a, 'out>;
    type SerializeTuple = Items<'a, 'out>;
    type SerializeTupleStruct = Items<'a, 'out>;
    type SerializeTupleVariant = Items<'a, 'out>;
    type SerializeMap = Items<'a, 'out>;
    type SerializeStruct = Items<'a, 'out>;
    type SerializeStructVariant = Items<'a, 'out>;

    widen!(serialize_u64: serialize_u8(u8), serialize_u16(u16), serialize_u32(u32));
    widen!(serialize_i64: serialize_i8(i8), serialize_i16(i16), serialize_i32(i32));

    #[inline]
    fn serialize_bool(self, value: bool) -> Result<(), Error> {
        self.out.push(if value { TRUE } else { FALSE });
        Ok(())
    }

    #[inline]
    fn serialize_u64(self, value: u64) -> Result<(), Error> {
        head(self.out, UNSIGNED, value);
        Ok(())
    }

    #[inline]
    fn serialize_i64(self, value: i64) -> Result<(), Error> {
        let (major, magnitude) = if value < 0 { (NEGATIVE, !value) } else { (UNSIGNED, value) };
        head(self.out, major, magnitude as u64);
        Ok(())
    }

    fn serialize_u128(self, value: u128) -> Result<(), Error> {
        self.wide(UNSIGNED, BIG_UNSIGNED, value)
    }

    fn serialize_i128(self, value: i128) -> Result<(), Error> {
        match u128::try_from(value) {
            Ok(value) => self.serialize_u128(value),
            Err(_) => self.wide(NEGATIVE, BIG_NEGATIVE, !value as u128),
        }
    }

    #[inline]
    fn serialize_f32(self, value: f32) -> Result<(), Error> {
        tagged(self.out, FLOAT_32, value.to_be_bytes());
        Ok(())
    }

    #[inline]
    fn serialize_f64(self, value: f64) -> Result<(), Error> {
        tagged(self.out, FLOAT_64, value.to_be_bytes());
        Ok(())
    }

    fn serialize_char(self, value: char) -> Result<(), Error> {
        self.serialize_str(value.encode_utf8(&mut [0; 4]))
    }

    #[inline]
    fn serialize_str(self, value: &str) -> Result<(), Error> {
        self.string(TEXT, value.as_bytes())
    }

    #[inline]
    fn serialize_bytes(self, value: &[u8]) -> Result<(), Error> {
        self.string(BYTES, value)
    }

    #[inline]
    fn serialize_none(self) -> Result<(), Error> {
        self.out.push(NULL);
        Ok(())
    }

    #[inline]
    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result<(), Error> {
        self.wrapped(value)
    }

    #[inline]
    fn serialize_unit(self) -> Result<(), Error> {
        let byte = if self.begins_list() { ARRAY } else { NULL };
        self.out.push(byte);
        Ok(())
    }

    fn serialize_unit_struct(self, _: Name) -> Result<(), Error> {
        self.serialize_none()
    }

    fn serialize_unit_variant(self, _: Name, _: u32, variant: Name) -> Result<(), Error> {
        self.serialize_str(variant)
    }

    #[inline]
    fn serialize_newtype_struct<T>(self, _: Name, value: &T) -> Result<(), Error>
    where
        T: Serialize + ?Sized,
    {
        self.wrapped(value)
    }

    fn serialize_newtype_variant<T>(
        self,
        _: Name,
        _: u32,
        name: Name,
        value: &T,
    ) -> Result<(), Error>
    where
        T: Serialize + ?Sized,
    {
        self.variant(name)?;
        value.serialize(self)
    }

    #[inline]
    fn serialize_seq(self, len: Option<usize>) -> Result<Items<'a, 'out>, Error> {
        Ok(self.open(ARRAY, len.unwrap_or(0), true))
    }

    #[inline]
    fn serialize_tuple(self, len: usize) -> Result<Items<'a, 'out>, Error> {
        let may_be_bytes = !self.begins_list();
        Ok(self.open(ARRAY, len, may_be_bytes))
    }

    fn serialize_tuple_struct(self, _: Name, len: usize) -> Result<Items<'a, 'out>, Error> {
        Ok(self.open(ARRAY, len, false))
    }

    fn serialize_tuple_variant(
        self,
        _: Name,
        _: u32,
        variant: Name,
        len: usize,
    ) -> Result<Items<'a, 'out>, Error> {
        self.variant(variant)?;
        Ok(self.open(ARRAY, len, false))
    }

    fn serialize_map(self, len: Option<usize>) -> Result<Items<'a, 'out>, Error> {
        Ok(self.open(MAP, len.unwrap_or(0), false))
    }

    #[inline]
    fn serialize_struct(self, _: Name, len: usize) -> Result<Items<'a, 'out>, Error> {
        Ok(self.open(MAP, len, false))
    }

    fn serialize_struct_variant(
        self,
        _: Name,
        _: u32,
        variant: Name,
        len: usize,
    ) -> Result<Items<'a, 'out>, Error> {
        self.variant(variant)?;
        Ok(self.open(MAP, len, false))
    }
}

/// An array or a map that is being written.
pub(super) struct Items<'a, 'out> {
    encoder: &'a mut Encoder<'out>,
    /// Where the head begins, and where it ends.
    start: usize,
    body: usize,
    announced: usize,
    len: usize,
    /// Every element so far was a `u8`, and was written as a bare byte.
    all_bytes: bool,
}

impl Items<'_, '_> {
    #[inline]
    fn item<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), Error> {
        self.len += 1;
        if self.all_bytes {
            if let Some(byte) = as_byte(value) {
                self.encoder.out.push(byte);
                return Ok(());
            }
            self.all_bytes = false;
            if self.len > 1 {
                self.bytes_to_integers();
            }
        }
        value.serialize(&mut *self.encoder)
    }

    #[inline]
    fn field<T: Serialize + ?Sized>(&mut self, name: Name, value: &T) -> Result<(), Error> {
        self.encoder.string(TEXT, name.as_bytes())?;
        self.item(value)
    }

    #[cold]
    fn bytes_to_integers(&mut self) {
        let out = &mut *self.encoder.out;
        for byte in out.split_off(self.body) {
            head(out, UNSIGNED, byte.into());
        }
    }

    #[inline]
    fn close(mut self) -> Result<(), Error> {
        if self.len != self.announced {
            self.correct_head();
        }
        if self.all_bytes && self.len > 0 {
            self.encoder.out[self.start] ^= ARRAY ^ BYTES;
        }
        Ok(())
    }

    #[cold]
    fn correct_head(&mut self) {
        let out = &mut *self.encoder.out;
        let mut correct = Vec::new();
        head(&mut correct, out[self.start] & MAJOR_MASK, self.len as u64);
        out.splice(self.start..self.body, correct);
    }
}

macro_rules! items {
    ($($trait:ident::$method:ident($($name:ident)?) => $with:ident;)*) => {$(
        impl ser::$trait for Items<'_, '_> {
            type Ok = ();
            type Error = Error;

            #[inline]
            fn $method<T: Serialize + ?Sized>(
                &mut self, $($name: Name,)? value: &T,
            ) -> Result<(), Error> {
                self.$with($($name,)? value)
            }

            #[inline]
            fn end(self) -> Result<(), Error> {
                self.close()
            }
        }
    )*};
}

items! {
    SerializeSeq::serialize_element() => item;
    SerializeTuple::serialize_element() => item;
    SerializeTupleStruct::serialize_field() => item;
    SerializeTupleVariant::serialize_field() => item;
    SerializeStruct::serialize_field(name) => field;
    SerializeStructVariant::serialize_field(name) => field;
}

impl ser::SerializeMap for Items<'_, '_> {
    type Ok = ();
    type Error = Error;

    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Result<(), Error> {
        key.serialize(&mut *self.encoder)
    }

    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), Error> {
        self.item(value)
    }

    fn end(self) -> Result<(), Error> {
        self.close()
    }
}
