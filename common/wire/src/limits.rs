//! The limits on requests and calls. The server sets them, and its clients apply the same ones.

use std::fmt;
use std::ops::{Index, IndexMut, RangeInclusive};

use crate::{ErrorKind, Failure, Items, List, Malformed, Put, Reader, Take};

const KIB: u64 = 1 << 10;
const MIB: u64 = 1 << 20;

/// One of the limits. On the wire they are a list in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Limit {
    /// The length of a key.
    KeyBytes,
    /// The length of a value.
    ValueBytes,
    /// The length of a call's encoded arguments.
    ArgumentBytes,
    /// The length of a call's encoded result.
    ResultBytes,
    /// The size of one transaction's read and write sets.
    TransactionBytes,
    /// The size of a call's heap.
    HeapBytes,
    /// The size of a call's stack.
    StackBytes,
    /// The compute time of one attempt.
    CpuMs,
    /// The length of an extension's source.
    SourceBytes,
    /// The calls that a connection may have at the server at once.
    CallsInFlight,
}

impl Limit {
    /// Every limit.
    pub const ALL: [Self; 10] = [
        Self::KeyBytes,
        Self::ValueBytes,
        Self::ArgumentBytes,
        Self::ResultBytes,
        Self::TransactionBytes,
        Self::HeapBytes,
        Self::StackBytes,
        Self::CpuMs,
        Self::SourceBytes,
        Self::CallsInFlight,
    ];

    /// The setting's name, its default, and the values that it can take.
    pub const fn setting(self) -> (&'static str, u64, RangeInclusive<u64>) {
        match self {
            Self::KeyBytes => ("max-key-bytes", 4 * KIB, 16..=u16::MAX as u64),
            Self::ValueBytes => ("max-value-bytes", 16 * MIB, 16..=512 * MIB),
            Self::ArgumentBytes => ("max-argument-bytes", 16 * MIB, 16..=512 * MIB),
            Self::ResultBytes => ("max-result-bytes", 16 * MIB, 16..=512 * MIB),
            Self::TransactionBytes => ("max-transaction-bytes", 64 * MIB, KIB..=1024 * MIB),
            Self::HeapBytes => ("max-heap-bytes", 64 * MIB, 64 * KIB..=16384 * MIB),
            Self::StackBytes => ("max-stack-bytes", 256 * KIB, 32 * KIB..=8 * MIB),
            Self::CpuMs => ("max-cpu-ms", 5000, 10..=3_600_000),
            Self::SourceBytes => ("max-source-bytes", 4 * MIB, KIB..=4 * MIB),
            Self::CallsInFlight => ("max-calls-in-flight", 4096, 1..=1 << 20),
        }
    }

    /// What is limited, in words.
    pub const fn subject(self) -> &'static str {
        match self {
            Self::KeyBytes => "a key",
            Self::ValueBytes => "a value",
            Self::ArgumentBytes => "the arguments",
            Self::ResultBytes => "the result",
            Self::TransactionBytes => "the records read and written",
            Self::HeapBytes => "the heap",
            Self::StackBytes => "the stack",
            Self::CpuMs => "the CPU time",
            Self::SourceBytes => "the source",
            Self::CallsInFlight => "the calls in flight",
        }
    }
}

/// A value for each [`Limit`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits([u64; Limit::ALL.len()]);

impl Limits {
    /// Passes if `size` is within the limit.
    #[inline]
    pub fn check(&self, limit: Limit, size: usize) -> Result<(), Limit> {
        if size as u64 <= self[limit] { Ok(()) } else { Err(limit) }
    }

    /// The same, with the limit's [refusal](Limits::refusal) as the error.
    #[inline(always)]
    pub fn require(&self, limit: Limit, size: usize) -> Result<(), Failure> {
        self.check(limit, size).map_err(|limit| self.refusal(limit))
    }

    /// The refusal for going past `limit`.
    #[cold]
    pub fn refusal(&self, limit: Limit) -> Failure {
        let (subject, name, value) = (limit.subject(), limit.setting().0, self[limit]);
        let message = match limit {
            Limit::CpuMs => format!("{subject} went past the limit of {value} ms ({name})"),
            Limit::CallsInFlight => format!("{subject} went past the limit of {value} ({name})"),
            _ => format!("{subject} went past the limit of {} ({name})", Size(value)),
        };
        Failure::new(ErrorKind::Limit, message)
    }

    /// The refusal for a range that goes past the limit on a transaction.
    #[cold]
    pub fn long_range(&self) -> Failure {
        let refusal = self.refusal(Limit::TransactionBytes);
        Failure::new(ErrorKind::Limit, format!("{refusal}; read a range in parts, with `limit`"))
    }

    /// The longest frame that an authenticated peer may send.
    pub fn frame_bytes(&self) -> usize {
        let sizes = [Limit::ValueBytes, Limit::ArgumentBytes, Limit::ResultBytes];
        let largest = sizes.iter().fold(self[Limit::TransactionBytes], |a, &b| a.max(self[b]));
        // An artifact holds its source, escaped as JSON, beside its library.
        (largest.max(4 * self[Limit::SourceBytes]) + MIB) as usize
    }
}

impl Default for Limits {
    fn default() -> Self {
        Self(Limit::ALL.map(|limit| limit.setting().1))
    }
}

impl Index<Limit> for Limits {
    type Output = u64;

    #[inline]
    fn index(&self, limit: Limit) -> &u64 {
        &self.0[limit as usize]
    }
}

impl IndexMut<Limit> for Limits {
    fn index_mut(&mut self, limit: Limit) -> &mut u64 {
        &mut self.0[limit as usize]
    }
}

impl Put for Limits {
    fn put(&self, out: &mut Vec<u8>) {
        Items(self.0.into_iter()).put(out);
    }
}

impl Take<'_> for Limits {
    /// Limits that this release does not know are skipped, and missing ones keep their defaults.
    fn take(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        let mut limits = Self::default();
        for (limit, value) in Limit::ALL.into_iter().zip(reader.field::<List<'_, u64>>()?) {
            let range = limit.setting().2;
            limits[limit] = value?.clamp(*range.start(), *range.end());
        }
        Ok(limits)
    }
}

/// Reads a number of bytes, which may end in `KiB`, `MiB`, `GiB` or `TiB`.
pub fn parse_size(text: &str) -> Option<u64> {
    let text = text.trim().to_ascii_lowercase();
    let (digits, unit) = text.split_at(text.bytes().take_while(u8::is_ascii_digit).count());
    let power = ["", "kib", "mib", "gib", "tib"].iter().position(|known| *known == unit.trim())?;
    digits.parse::<u64>().ok()?.checked_mul(1 << (10 * power))
}

/// A number of bytes, in the largest unit that shows it exactly.
struct Size(u64);

impl fmt::Display for Size {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            bytes if bytes % MIB == 0 => write!(formatter, "{} MiB", bytes / MIB),
            bytes if bytes % KIB == 0 => write!(formatter, "{} KiB", bytes / KIB),
            bytes => write!(formatter, "{bytes} bytes"),
        }
    }
}
