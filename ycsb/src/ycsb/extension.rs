//! The extension `ycsb`, and how bytes are passed to it.

/// Of the workload, and of its extension.
pub(super) const NAME: &str = "ycsb";
pub(super) const EXTENSION: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/ycsb.splinter"));

/// Bytes that are encoded with one copy; serde hands a plain slice over a byte at a time.
pub(super) struct Bytes<'a>(pub(super) &'a [u8]);

impl serde::Serialize for Bytes<'_> {
    #[inline]
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(self.0)
    }
}
