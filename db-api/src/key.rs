//! What can be a key.

use alloc::string::String;
use alloc::vec::Vec;

/// Bytes, text, or an integer.
///
/// An integer is stored big-endian at its own width, so `7_u32` and `7_u64` are different keys.
pub trait Key {
    /// The bytes under which the record is stored.
    fn key_bytes(&self) -> impl AsRef<[u8]>;
}

impl<K: Key + ?Sized> Key for &K {
    #[inline]
    fn key_bytes(&self) -> impl AsRef<[u8]> {
        (**self).key_bytes()
    }
}

impl<const N: usize> Key for [u8; N] {
    #[inline]
    fn key_bytes(&self) -> impl AsRef<[u8]> {
        self
    }
}

macro_rules! key_as_it_is {
    ($($type:ty),*) => {$(
        impl Key for $type {
            #[inline]
            fn key_bytes(&self) -> impl AsRef<[u8]> {
                self
            }
        }
    )*};
}
key_as_it_is!([u8], Vec<u8>, str, String, crate::ReadBuf);

macro_rules! key_big_endian {
    ($($type:ty),*) => {$(
        impl Key for $type {
            #[inline]
            fn key_bytes(&self) -> impl AsRef<[u8]> {
                self.to_be_bytes()
            }
        }
    )*};
}
key_big_endian!(u8, u16, u32, u64, u128, i8, i16, i32, i64, i128);
