//! The optional fields at the end of any message.
//!
//! Each is a tag and a value: an integer if the tag is even, bytes if it is odd. A reader skips
//! the tags that it does not know, so a hint may change a call's cost but never its meaning.

use crate::{Malformed, Put, Reader, Take};

const ABORTS: u64 = 2;
const COMPUTE_NS: u64 = 4;
const NOW_US: u64 = 6;

/// The hints that this release knows. Zero stands for one that is absent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Hints {
    /// How many attempts of this call have ended in a conflict.
    pub aborts: u64,
    /// On a pushback, the compute that the call is expected to take; from a client, what it took.
    pub compute_ns: u64,
    /// The server's time, in microseconds since the Unix epoch.
    pub now_us: u64,
}

impl Hints {
    /// No hints.
    pub const NONE: Self = Self { aborts: 0, compute_ns: 0, now_us: 0 };
}

impl Put for Hints {
    #[inline]
    fn put(&self, out: &mut Vec<u8>) {
        for (tag, value) in
            [(ABORTS, self.aborts), (COMPUTE_NS, self.compute_ns), (NOW_US, self.now_us)]
        {
            if value != 0 {
                tag.put(out);
                value.put(out);
            }
        }
    }
}

impl Take<'_> for Hints {
    #[inline]
    fn take(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        let mut hints = Self::NONE;
        while !reader.0.is_empty() {
            match reader.field()? {
                ABORTS => hints.aborts = reader.field()?,
                COMPUTE_NS => hints.compute_ns = reader.field()?,
                NOW_US => hints.now_us = reader.field()?,
                tag if tag % 2 == 0 => _ = reader.field::<u64>()?,
                _ => _ = reader.field::<&[u8]>()?,
            }
        }
        Ok(hints)
    }
}
