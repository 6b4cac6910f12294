//! What can be a key, or a part of one.

use alloc::string::String;
use alloc::vec::Vec;

use crate::tuple::Part;
use crate::{Error, ReadBuf, Result};

/// Bytes, text, an integer, or a tuple of up to eight [parts](KeyPart).
///
/// A lone integer is stored big-endian at its own width, so `7_u32` and `7_u64` are different keys.
/// Tuples sort part by part, and in them an integer goes by its value alone.
pub trait Key {
    #[doc(hidden)]
    const FORM: Form = Form::Lone;

    /// The bytes under which the record is stored.
    fn key_bytes(&self) -> impl AsRef<[u8]>;
}

/// How a type of key sorts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// As its bytes do.
    Lone,
    /// Wrongly, since its bytes put negative numbers last.
    LoneSigned,
    /// Part by part.
    Tuple,
}

/// An integer, a float, text, bytes or a boolean, as a part of a tuple key.
pub trait KeyPart {
    #[doc(hidden)]
    fn part(&self) -> Part<'_>;
}

/// What a stored key can be read as: a tuple of owned parts, or a lone `String`, `Vec<u8>` or integer.
pub trait FromKey: Sized {
    #[doc(hidden)]
    fn from_key(key: &[u8]) -> Option<Self>;
}

/// What a part of a tuple can be read as.
pub trait FromPart: Sized {
    /// The part, if it fits this type.
    fn from_part(part: Part<'_>) -> Option<Self>;
}

/// Reads a stored key as a `T`.
#[inline]
pub fn key_as<T: FromKey>(key: &[u8]) -> Result<T> {
    #[cold]
    fn misfit(key: &[u8], name: &str) -> Error {
        Error::new(format_args!("the key b\"{}\" is not a `{name}`", key.escape_ascii()))
    }
    T::from_key(key).ok_or_else(|| misfit(key, core::any::type_name::<T>()))
}

/// Refuses a type of key that would sort wrongly.
#[inline]
pub(crate) fn check_sorts(form: Form) -> Result<()> {
    match form {
        Form::LoneSigned => Err(Error::new(
            "a lone signed integer does not sort by its value; make it a tuple, such as `(n,)`",
        )),
        Form::Lone | Form::Tuple => Ok(()),
    }
}

impl<K: Key + ?Sized> Key for &K {
    const FORM: Form = K::FORM;

    #[inline]
    fn key_bytes(&self) -> impl AsRef<[u8]> {
        (**self).key_bytes()
    }
}

impl<P: KeyPart + ?Sized> KeyPart for &P {
    #[inline]
    fn part(&self) -> Part<'_> {
        (**self).part()
    }
}

macro_rules! strings {
    ($($variant:ident($borrowed:ty): $type:ty $([$len:ident])?),*) => {$(
        impl$(<const $len: usize>)? Key for $type {
            #[inline]
            fn key_bytes(&self) -> impl AsRef<[u8]> {
                self
            }
        }

        impl$(<const $len: usize>)? KeyPart for $type {
            #[inline]
            fn part(&self) -> Part<'_> {
                Part::$variant(AsRef::<$borrowed>::as_ref(self).into())
            }
        }
    )*};
}
strings! {
    Bytes([u8]): [u8], Bytes([u8]): [u8; N] [N], Bytes([u8]): Vec<u8>, Bytes([u8]): ReadBuf,
    Text(str): str, Text(str): String
}

impl FromKey for Vec<u8> {
    fn from_key(key: &[u8]) -> Option<Self> {
        Some(key.into())
    }
}

impl FromPart for Vec<u8> {
    fn from_part(part: Part<'_>) -> Option<Self> {
        if let Part::Bytes(bytes) = part { Some(bytes.into()) } else { None }
    }
}

impl<const N: usize> FromKey for [u8; N] {
    fn from_key(key: &[u8]) -> Option<Self> {
        key.try_into().ok()
    }
}

impl<const N: usize> FromPart for [u8; N] {
    fn from_part(part: Part<'_>) -> Option<Self> {
        if let Part::Bytes(bytes) = part { Self::from_key(&bytes) } else { None }
    }
}

impl FromKey for String {
    fn from_key(key: &[u8]) -> Option<Self> {
        core::str::from_utf8(key).ok().map(Self::from)
    }
}

impl FromPart for String {
    fn from_part(part: Part<'_>) -> Option<Self> {
        if let Part::Text(text) = part { Some(text.into()) } else { None }
    }
}

macro_rules! lone_integers {
    ($form:ident: $($type:ty),*) => {$(
        impl Key for $type {
            const FORM: Form = Form::$form;

            #[inline]
            fn key_bytes(&self) -> impl AsRef<[u8]> {
                self.to_be_bytes()
            }
        }

        impl FromKey for $type {
            fn from_key(key: &[u8]) -> Option<Self> {
                key.try_into().ok().map(Self::from_be_bytes)
            }
        }
    )*};
}
lone_integers!(Lone: u8, u16, u32, u64, u128);
lone_integers!(LoneSigned: i8, i16, i32, i64, i128);

macro_rules! integer_parts {
    ($variant:ident: $($type:ty),*) => {$(
        impl KeyPart for $type {
            #[inline]
            fn part(&self) -> Part<'_> {
                Part::$variant(*self as _)
            }
        }

        impl FromPart for $type {
            fn from_part(part: Part<'_>) -> Option<Self> {
                match part {
                    Part::Signed(value) => value.try_into().ok(),
                    Part::Unsigned(value) => value.try_into().ok(),
                    _ => None,
                }
            }
        }
    )*};
}
integer_parts!(Unsigned: u8, u16, u32, u64, u128, usize);
integer_parts!(Signed: i8, i16, i32, i64, i128, isize);

macro_rules! float_parts {
    ($($type:ty),*) => {$(
        impl KeyPart for $type {
            #[inline]
            fn part(&self) -> Part<'_> {
                Part::Float((*self).into())
            }
        }

        impl FromPart for $type {
            fn from_part(part: Part<'_>) -> Option<Self> {
                let Part::Float(value) = part else { return None };
                Some(value as Self).filter(|&it| f64::from(it) == value || value.is_nan())
            }
        }
    )*};
}
float_parts!(f32, f64);

impl KeyPart for bool {
    #[inline]
    fn part(&self) -> Part<'_> {
        Part::Bool(*self)
    }
}

impl FromPart for bool {
    fn from_part(part: Part<'_>) -> Option<Self> {
        if let Part::Bool(value) = part { Some(value) } else { None }
    }
}

/// Most tuples fit in this, and so take one allocation.
const TUPLE_BYTES: usize = 64;

macro_rules! tuples {
    ($(($($part:ident $place:tt),+))*) => {$(
        impl<$($part: KeyPart),+> Key for ($($part,)+) {
            const FORM: Form = Form::Tuple;

            #[inline]
            fn key_bytes(&self) -> impl AsRef<[u8]> {
                let mut key = Vec::with_capacity(TUPLE_BYTES);
                $(self.$place.part().put(&mut key);)+
                key
            }
        }

        impl<$($part: FromPart),+> FromKey for ($($part,)+) {
            fn from_key(mut key: &[u8]) -> Option<Self> {
                let tuple = ($($part::from_part(Part::take(&mut key)?)?,)+);
                key.is_empty().then_some(tuple)
            }
        }
    )*};
}
tuples! {
    (A 0)
    (A 0, B 1)
    (A 0, B 1, C 2)
    (A 0, B 1, C 2, D 3)
    (A 0, B 1, C 2, D 3, E 4)
    (A 0, B 1, C 2, D 3, E 4, F 5)
    (A 0, B 1, C 2, D 3, E 4, F 5, G 6)
    (A 0, B 1, C 2, D 3, E 4, F 5, G 6, H 7)
}
