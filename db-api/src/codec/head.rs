//! The values of the first byte of a CBOR item.

// Major types, in the top three bits of an item's first byte.
pub(super) const UNSIGNED: u8 = 0 << 5;
pub(super) const NEGATIVE: u8 = 1 << 5;
pub(super) const BYTES: u8 = 2 << 5;
pub(super) const TEXT: u8 = 3 << 5;
pub(super) const ARRAY: u8 = 4 << 5;
pub(super) const MAP: u8 = 5 << 5;
const TAG: u8 = 6 << 5;
pub(super) const MAJOR_MASK: u8 = 7 << 5;

// Whole first bytes.
pub(super) const BIG_UNSIGNED: u8 = TAG | 2;
pub(super) const BIG_NEGATIVE: u8 = TAG | 3;
pub(super) const FALSE: u8 = 0xf4;
pub(super) const TRUE: u8 = 0xf5;
pub(super) const NULL: u8 = 0xf6;
pub(super) const FLOAT_16: u8 = 0xf9;
pub(super) const FLOAT_32: u8 = 0xfa;
pub(super) const FLOAT_64: u8 = 0xfb;
