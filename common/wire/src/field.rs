//! How the fields of a message are written.
//!
//! Integers are LEB128. Bytes and text follow their length. An optional value follows a byte that
//! is 0 or 1. A list follows its length in bytes as a `u32`, so it can be written in one pass.

use std::fmt;
use std::marker::PhantomData;

/// The bytes of a message do not have the fields that its kind calls for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a message is malformed")]
pub struct Malformed;

/// A field that can be written.
pub trait Put {
    /// Appends the field.
    fn put(&self, out: &mut Vec<u8>);
}

/// A field that can be read, perhaps borrowing from the message.
pub trait Take<'a>: Sized {
    /// Reads the field.
    fn take(reader: &mut Reader<'a>) -> Result<Self, Malformed>;
}

/// The unread part of a message.
#[derive(Clone, Copy, Debug)]
pub struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    /// Reads the next field.
    #[inline(always)]
    pub fn field<T: Take<'a>>(&mut self) -> Result<T, Malformed> {
        T::take(self)
    }

    #[inline(always)]
    fn bytes(&mut self, len: usize) -> Result<&'a [u8], Malformed> {
        self.0.split_off(..len).ok_or(Malformed)
    }

    /// It takes and returns the reader, which can then stay in its caller's registers.
    #[cold]
    fn long_integer(mut self, first: u8) -> Result<(u64, Self), Malformed> {
        let mut value = u64::from(first & 0x7f);
        for shift in (7..64).step_by(7) {
            let [byte] = self.field()?;
            if shift == 63 && byte > 1 {
                break;
            }
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok((value, self));
            }
        }
        Err(Malformed)
    }
}

impl<const N: usize> Put for [u8; N] {
    #[inline(always)]
    fn put(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(self);
    }
}

impl<const N: usize> Take<'_> for [u8; N] {
    #[inline(always)]
    fn take(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        let (taken, rest) = reader.0.split_first_chunk().ok_or(Malformed)?;
        reader.0 = rest;
        Ok(*taken)
    }
}

impl Put for u64 {
    #[inline(always)]
    fn put(&self, out: &mut Vec<u8>) {
        let mut value = *self;
        while value >= 0x80 {
            out.push(value as u8 | 0x80);
            value >>= 7;
        }
        out.push(value as u8);
    }
}

impl Take<'_> for u64 {
    #[inline(always)]
    fn take(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        match reader.field::<[u8; 1]>()? {
            [small @ ..0x80] => Ok(small.into()),
            [first] => {
                let value;
                (value, *reader) = reader.long_integer(first)?;
                Ok(value)
            }
        }
    }
}

impl Put for u32 {
    #[inline(always)]
    fn put(&self, out: &mut Vec<u8>) {
        u64::from(*self).put(out);
    }
}

impl Take<'_> for u32 {
    #[inline(always)]
    fn take(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        reader.field::<u64>()?.try_into().map_err(|_| Malformed)
    }
}

impl Put for bool {
    #[inline(always)]
    fn put(&self, out: &mut Vec<u8>) {
        out.push((*self).into());
    }
}

impl Take<'_> for bool {
    #[inline(always)]
    fn take(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        match reader.field::<[u8; 1]>()? {
            [byte @ (0 | 1)] => Ok(byte == 1),
            _ => Err(Malformed),
        }
    }
}

impl Put for &[u8] {
    #[inline(always)]
    fn put(&self, out: &mut Vec<u8>) {
        (self.len() as u64).put(out);
        out.extend_from_slice(self);
    }
}

impl<'a> Take<'a> for &'a [u8] {
    #[inline(always)]
    fn take(reader: &mut Reader<'a>) -> Result<Self, Malformed> {
        let len = reader.field::<u32>()?;
        reader.bytes(len as usize)
    }
}

impl Put for &str {
    #[inline(always)]
    fn put(&self, out: &mut Vec<u8>) {
        self.as_bytes().put(out);
    }
}

impl<'a> Take<'a> for &'a str {
    #[inline(always)]
    fn take(reader: &mut Reader<'a>) -> Result<Self, Malformed> {
        std::str::from_utf8(reader.field()?).map_err(|_| Malformed)
    }
}

impl<T: Put> Put for Option<T> {
    #[inline(always)]
    fn put(&self, out: &mut Vec<u8>) {
        self.is_some().put(out);
        if let Some(value) = self {
            value.put(out);
        }
    }
}

impl<'a, T: Take<'a>> Take<'a> for Option<T> {
    #[inline(always)]
    fn take(reader: &mut Reader<'a>) -> Result<Self, Malformed> {
        if reader.field()? { reader.field().map(Some) } else { Ok(None) }
    }
}

/// A list to write, made of whatever an iterator gives.
#[derive(Clone, Debug)]
pub struct Items<I>(pub I);

impl<I: Iterator<Item: Put> + Clone> Put for Items<I> {
    #[inline]
    fn put(&self, out: &mut Vec<u8>) {
        let start = out.len();
        out.extend_from_slice(&[0; 4]);
        self.0.clone().for_each(|item| item.put(out));
        // A list too long for its length field is also past every limit on messages.
        let len = u32::try_from(out.len() - start - 4).unwrap_or(u32::MAX);
        out[start..start + 4].copy_from_slice(&len.to_le_bytes());
    }
}

/// A list that was read. Its items are decoded as it is iterated, so each may be malformed.
pub struct List<'a, T>(Reader<'a>, PhantomData<T>);

impl<T> Put for List<'_, T> {
    fn put(&self, out: &mut Vec<u8>) {
        (self.0.0.len() as u32).to_le_bytes().put(out);
        out.extend_from_slice(self.0.0);
    }
}

impl<'a, T> Take<'a> for List<'a, T> {
    #[inline]
    fn take(reader: &mut Reader<'a>) -> Result<Self, Malformed> {
        let len = u32::from_le_bytes(reader.field()?);
        Ok(Self(Reader(reader.bytes(len as usize)?), PhantomData))
    }
}

impl<'a, T: Take<'a>> Iterator for List<'a, T> {
    type Item = Result<T, Malformed>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        if self.0.0.is_empty() {
            return None;
        }
        Some(self.0.field().inspect_err(|_| self.0.0 = &[]))
    }
}

impl<T> Clone for List<'_, T> {
    fn clone(&self) -> Self {
        Self(self.0, PhantomData)
    }
}

impl<'a, T: Take<'a> + fmt::Debug> fmt::Debug for List<'a, T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_list().entries(self.clone()).finish()
    }
}

/// Defines structs whose fields are written in order. One with `= KIND` is a whole message.
///
/// A field after a `;` is a list. Its type is a parameter, so that the same struct is written
/// from [`Items`] and read as a [`List`].
macro_rules! fields {
    ($(
        $(#[$doc:meta])*
        $name:ident $(<$life:lifetime>)? $(= $kind:literal)? {
            $($(#[$field_doc:meta])* $field:ident: $type:ty,)*
            $(; $(#[$list_doc:meta])* $list:ident: $items:ident,)*
        }
    )*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub struct $name<$($life,)? $($items),*> {
            $($(#[$field_doc])* pub $field: $type,)*
            $($(#[$list_doc])* pub $list: $items,)*
        }

        impl<$($life,)? $($items: $crate::Put),*> $crate::Put for $name<$($life,)? $($items),*> {
            #[inline(always)]
            fn put(&self, _out: &mut Vec<u8>) {
                $(self.$field.put(_out);)*
                $(self.$list.put(_out);)*
            }
        }

        impl<'a, $($items: $crate::Take<'a>),*> $crate::Take<'a> for $name<$($life,)? $($items),*> {
            #[inline(always)]
            fn take(_reader: &mut $crate::Reader<'a>) -> Result<Self, $crate::Malformed> {
                Ok(Self { $($field: _reader.field()?,)* $($list: _reader.field()?,)* })
            }
        }

        $crate::field::fields!(@kind [$($kind)?] $name [$($life)?] [$($items)*]);
    )*};
    (@kind [] $($rest:tt)*) => {};
    (@kind [$kind:literal] $name:ident [$($life:lifetime)?] [$($items:ident)*]) => {
        impl<$($life,)? $($items: $crate::Put),*> $crate::Message for $name<$($life,)? $($items),*> {
            const KIND: u8 = $kind;
        }
    };
}
pub(crate) use fields;

/// Defines the enum of all messages that travel one way.
macro_rules! one_of {
    ($(#[$doc:meta])* $name:ident { $($variant:ident($type:ty),)* }) => {
        $(#[$doc])*
        #[derive(Clone, Debug)]
        pub enum $name<'a> {
            $(
                #[doc = concat!("See [`", stringify!($variant), "`].")]
                $variant($type),
            )*
            /// A kind that this release does not know.
            Unknown(u8),
        }

        impl<'a> $name<'a> {
            /// Decodes a message and its hints.
            #[inline]
            pub fn decode(
                envelope: &$crate::Envelope<'a>,
            ) -> Result<(Self, $crate::Hints), $crate::Malformed> {
                let mut reader = $crate::Reader(envelope.body);
                let message = match envelope.kind {
                    $(kind if kind == <$type as $crate::Message>::KIND => {
                        Self::$variant(reader.field()?)
                    })*
                    kind => return Ok((Self::Unknown(kind), $crate::Hints::NONE)),
                };
                Ok((message, reader.field()?))
            }
        }
    };
}
pub(crate) use one_of;
