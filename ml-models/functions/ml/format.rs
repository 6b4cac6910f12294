//! The layout of a model's record. Its writer and its reader both compile this file.
//!
//! A record is a run of little-endian 8-byte words, each a `u64` or an `f64`.
//!
//! ```text
//! header    mark | version | fingerprint | kind | features | trees
//! medians   a word for each feature, which stands in for a missing value
//! lr        bias, then (mean, weight) for each feature
//! or trees  the index of each tree's root, then the nodes, each (number, link)
//! ```
//!
//! A leaf has the link 0, and its number is a probability. A split's number is a threshold, and its
//! link holds a feature in the high half and its right child's index in the low half. A value above
//! the threshold goes right; any other goes to the next node.

use super::types::Kind;

pub(crate) const MARK: u64 = u64::from_le_bytes(*b"SPLINTML");
pub(crate) const VERSION: u64 = 1;
pub(crate) const LEAF_LINK: u64 = 0;
pub(crate) const FEATURE_SHIFT: u32 = 32;

pub(crate) fn kind_code(kind: Kind) -> u64 {
    match kind {
        Kind::Lr => 1,
        Kind::Tree => 2,
        Kind::Forest => 3,
    }
}
