//! Values that are read and written in place.

use core::any::type_name;
use core::fmt;
use core::ops::{Deref, DerefMut};
use core::time::Duration;

use bytemuck::{AnyBitPattern, Pod};
use serde::{Deserialize, Serialize, Serializer};

use crate::{Error, Result, abi, backend, codec};

/// A stored value, read without a copy. Later writes do not change it.
#[derive(Clone)]
pub struct ReadBuf(pub(crate) backend::Value);

impl ReadBuf {
    /// The value as text.
    pub fn as_str(&self) -> Result<&str> {
        Ok(core::str::from_utf8(self)?)
    }

    /// Decodes a value written by [`Db::put_as`](crate::Db::put_as). The result may borrow from
    /// the buffer.
    pub fn decode<'a, T: Deserialize<'a>>(&'a self) -> Result<T> {
        codec::decode(self).map_err(|why| self.undecodable("value", type_name::<T>(), &why))
    }

    /// The error for bytes that are not of a type. Only a caller who may read learns more.
    #[cold]
    pub(crate) fn undecodable(&self, what: &str, name: &str, why: &dyn fmt::Display) -> Error {
        self.0.blame(Error::new(format_args!("a stored {what} is not a `{name}`")), why)
    }

    /// The value as one plain struct, which must be exactly as long as the value.
    pub fn view<T: AnyBitPattern>(&self) -> Result<&T> {
        const { assert!(align_of::<T>() <= abi::VALUE_ALIGN, "values are aligned to 8 bytes") };
        bytemuck::try_from_bytes(self).map_err(|_| misfit::<T>(self.len()))
    }

    /// The value as a slice of plain structs, which must leave no byte over.
    pub fn view_slice<T: AnyBitPattern>(&self) -> Result<&[T]> {
        const { assert!(align_of::<T>() <= abi::VALUE_ALIGN, "values are aligned to 8 bytes") };
        bytemuck::try_cast_slice(self).map_err(|_| misfit::<T>(self.len()))
    }
}

#[cold]
fn misfit<T>(len: usize) -> Error {
    let (name, size) = (type_name::<T>(), size_of::<T>());
    Error::new(format_args!("a value of {len} bytes does not fit `{name}`, which takes {size}"))
}

impl Deref for ReadBuf {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        self.0.bytes()
    }
}

impl AsRef<[u8]> for ReadBuf {
    #[inline]
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl Serialize for ReadBuf {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(self)
    }
}

impl fmt::Debug for ReadBuf {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "b\"{}\"", self.escape_ascii())
    }
}

/// A zeroed value to fill in place, from [`Db::alloc`](crate::Db::alloc). It becomes the record
/// without a copy.
#[must_use = "nothing is written until `put` is called"]
pub struct WriteBuf<'db> {
    pub(crate) store: &'db backend::Store,
    pub(crate) draft: backend::Draft,
}

impl WriteBuf<'_> {
    /// The value as a slice of plain structs, which must leave no byte over.
    pub fn view_slice_mut<T: Pod>(&mut self) -> Result<&mut [T]> {
        const { assert!(align_of::<T>() <= abi::VALUE_ALIGN, "values are aligned to 8 bytes") };
        let len = self.len();
        bytemuck::try_cast_slice_mut(self).map_err(|_| misfit::<T>(len))
    }

    /// Writes the value, as [`Db::put`](crate::Db::put) does.
    pub fn put(self) -> Result<()> {
        self.store.put_draft(self.draft, abi::FOREVER);
        Ok(())
    }

    /// Writes the value with a time to live, as [`Db::put_for`](crate::Db::put_for) does.
    pub fn put_for(self, ttl: Duration) -> Result<()> {
        self.store.put_draft(self.draft, abi::ttl_ms(ttl));
        Ok(())
    }
}

impl Deref for WriteBuf<'_> {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        self.draft.bytes()
    }
}

impl DerefMut for WriteBuf<'_> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        self.draft.bytes_mut()
    }
}

impl fmt::Debug for WriteBuf<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "b\"{}\"", self.escape_ascii())
    }
}
