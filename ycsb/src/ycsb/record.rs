//! The bytes of a record, which can be checked without having been kept.
//!
//! ```text
//! record: field 0, field 1, ...
//! field:  length of the rest (u32) | stamp (writer: u64, serial: u64) | text
//! ```
//!
//! The stamp says which write made the field. The text and its length follow from the id in the
//! record's key, the field's number and the stamp. It is a slice of one pool of random text, so
//! writing a field is one copy and checking it one comparison.

use std::ops::Range;

use rand::{RngExt, SeedableRng};
use smallvec::SmallVec;

use super::history::Stamp;
use super::zipfian::{THETA, Zipfian};
use crate::Random;

const PREFIX_LEN: usize = size_of::<u32>();
/// The stamp counts towards a field's length, so no field is shorter.
pub(super) const STAMP_LEN: usize = 2 * size_of::<u64>();

/// How many places in the pool a text may start at. So few stay in the processor's cache.
const STARTS: usize = 1 << 14;

/// Fields. A record of YCSB's usual size needs no allocation.
pub(super) type Buffer = SmallVec<[u8; 2048]>;

/// The distribution of the fields' lengths.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Lengths {
    Constant,
    Uniform,
    /// The shorter, the more common.
    Zipfian,
}

/// How many fields a record has, and how long they are.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize)]
pub(super) struct Shape {
    pub(super) count: u32,
    pub(super) lengths: Lengths,
    pub(super) len_min: usize,
    pub(super) len_max: usize,
}

impl Shape {
    /// The most that a record can take.
    pub(super) fn record_len_max(self) -> usize {
        self.count as usize * (PREFIX_LEN + self.len_max.max(STAMP_LEN))
    }
}

/// Makes and checks the fields of one shape.
#[derive(Debug)]
pub(super) struct Fields {
    shape: Shape,
    pool: Vec<u8>,
    excess_len: Zipfian,
}

impl Fields {
    pub(super) fn new(shape: Shape) -> Self {
        // The pool must not depend on the run's seed: another process may have loaded the data.
        let mut random = Random::seed_from_u64(0);
        let pool = (0..STARTS + shape.len_max).map(|_| random.random_range(b' '..=b'~')).collect();
        let excess_len = Zipfian::new((shape.len_max - shape.len_min + 1) as u64, THETA);
        Self { shape, pool, excess_len }
    }

    /// One field, or all if none is named.
    #[inline]
    fn selected(&self, field: Option<u32>) -> Range<u32> {
        field.map_or(0..self.shape.count, |field| field..field + 1)
    }

    /// Appends one field of a record, or all of them.
    #[inline]
    pub(super) fn write(&self, id: u64, field: Option<u32>, stamp: Stamp, out: &mut Buffer) {
        for field in self.selected(field) {
            let text = self.text(id, field, stamp);
            out.extend_from_slice(&((STAMP_LEN + text.len()) as u32).to_le_bytes());
            out.extend_from_slice(&stamp.writer.to_le_bytes());
            out.extend_from_slice(&stamp.serial.to_le_bytes());
            out.extend_from_slice(text);
        }
    }

    /// Checks that `bytes` are one field of a record, or all of them, and has each stamp judged.
    /// An error completes a sentence that starts with the record's name.
    #[inline]
    pub(super) fn check(
        &self,
        id: u64,
        field: Option<u32>,
        mut bytes: &[u8],
        mut judge: impl FnMut(u32, Stamp) -> Result<(), &'static str>,
    ) -> Result<(), String> {
        for field in self.selected(field) {
            let fault = |what| format!("has in field {field} {what}");
            let stamp = self.take(id, field, &mut bytes);
            judge(field, stamp.ok_or_else(|| fault("bytes that nobody wrote there"))?)
                .map_err(fault)?;
        }
        if bytes.is_empty() { Ok(()) } else { Err("has bytes after its last field".into()) }
    }

    /// Takes a field off the front, if it is as its stamp says.
    #[inline]
    fn take(&self, id: u64, field: u32, bytes: &mut &[u8]) -> Option<Stamp> {
        let (len, rest) = bytes.split_first_chunk()?;
        let (body, rest) = rest.split_at_checked(u32::from_le_bytes(*len) as usize)?;
        let (writer, body) = body.split_first_chunk()?;
        let (serial, text) = body.split_first_chunk()?;
        let stamp =
            Stamp { writer: u64::from_le_bytes(*writer), serial: u64::from_le_bytes(*serial) };
        *bytes = rest;
        (text == self.text(id, field, stamp)).then_some(stamp)
    }

    #[inline]
    fn text(&self, id: u64, field: u32, stamp: Stamp) -> &[u8] {
        let bits =
            mix(mix(mix(id.rotate_left(16) ^ u64::from(field)) ^ stamp.writer) ^ stamp.serial);
        let Shape { lengths, len_min, len_max, .. } = self.shape;
        let len = match lengths {
            Lengths::Constant => len_max,
            Lengths::Uniform => len_min + (bits >> 32) as usize % (len_max - len_min + 1),
            Lengths::Zipfian => {
                len_min + self.excess_len.rank((bits >> 32) as f64 / (1_u64 << 32) as f64) as usize
            }
        };
        &self.pool[bits as usize % STARTS..][..len.saturating_sub(STAMP_LEN)]
    }
}

/// The last step of SplitMix64, after which each bit depends on all the others.
#[inline]
fn mix(bits: u64) -> u64 {
    let bits = (bits ^ bits >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ bits >> 31
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fields(lengths: Lengths) -> Fields {
        Fields::new(Shape { count: 3, lengths, len_min: 21, len_max: 40 })
    }

    #[test]
    fn any_changed_missing_or_extra_byte_and_another_records_bytes_are_noticed() {
        let (fields, mut record) = (fields(Lengths::Constant), Buffer::new());
        fields.write(7, None, Stamp { writer: 2, serial: 9 }, &mut record);
        assert_eq!(record.len(), 3 * (PREFIX_LEN + 40));
        let passes = |id, bytes: &[u8]| fields.check(id, None, bytes, |_, _| Ok(())).is_ok();
        assert!(passes(7, &record) && !passes(8, &record));
        assert!(!passes(7, &[&record[..], b"x"].concat()));
        for at in 0..record.len() {
            let mut changed = record.clone();
            changed[at] ^= 1;
            assert!(!passes(7, &changed) && !passes(7, &record[..at]), "byte {at}");
        }
    }

    #[test]
    fn lengths_cover_their_range_with_the_chosen_skew() {
        let zeta: f64 = (1..=20).map(|rank| f64::from(rank).powf(-THETA)).sum();
        for (lengths, shortest) in [(Lengths::Uniform, 0.05), (Lengths::Zipfian, 1.0 / zeta)] {
            let fields = fields(lengths);
            let lens: Vec<_> =
                (0..20_000).map(|it| fields.text(it, 0, Stamp::FIRST).len() + STAMP_LEN).collect();
            assert_eq!((lens.iter().min(), lens.iter().max()), (Some(&21), Some(&40)));
            let share = lens.iter().filter(|&&len| len == 21).count() as f64 / 20_000.0;
            assert!((share - shortest).abs() < 0.01, "{lengths:?}: {share}");
        }
    }
}
