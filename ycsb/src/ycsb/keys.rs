//! The names that YCSB gives to records.

use smallvec::SmallVec;

const FNV_BASIS: u64 = 0xcbf2_9ce4_8422_2325;
const FNV_PRIME: u64 = 1_099_511_628_211;

/// A record's key, which needs no allocation unless it is padded far.
pub(super) type Key = SmallVec<[u8; 32]>;

/// How a record's number becomes its key.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize)]
pub(super) struct KeyNames {
    pub(super) is_hashed: bool,
    /// Zeros in front bring the number up to this many digits.
    pub(super) digits_min: usize,
}

impl KeyNames {
    /// The number that a record's key spells out.
    #[inline]
    pub(super) fn id(self, number: u64) -> u64 {
        if self.is_hashed { hash(number) } else { number }
    }

    /// The same, from the key.
    pub(super) fn id_in(key: &[u8]) -> Option<u64> {
        str::from_utf8(key.strip_prefix(b"user")?).ok()?.parse().ok()
    }

    #[inline]
    pub(super) fn of(self, number: u64) -> Key {
        let mut buffer = itoa::Buffer::new();
        let digits = buffer.format(self.id(number));
        let mut key = Key::from_slice(b"user");
        key.resize(key.len() + self.digits_min.saturating_sub(digits.len()), b'0');
        key.extend_from_slice(digits.as_bytes());
        key
    }

    /// The key, for a message.
    pub(super) fn text_of(self, number: u64) -> String {
        String::from_utf8_lossy(&self.of(number)).into()
    }
}

/// FNV-1a of the number's little-endian bytes, and then its magnitude as a signed number.
#[inline]
pub(super) fn hash(number: u64) -> u64 {
    let step = |hash: u64, byte: u8| (hash ^ u64::from(byte)).wrapping_mul(FNV_PRIME);
    number.to_le_bytes().into_iter().fold(FNV_BASIS, step).cast_signed().unsigned_abs()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ycsb::real_input;

    fn name(is_hashed: bool, digits_min: usize, number: u64) -> String {
        KeyNames { is_hashed, digits_min }.text_of(number)
    }

    #[test]
    fn a_number_is_hashed_or_not_and_padded_but_never_cut() {
        assert_eq!(name(true, 1, 0), "user6284781860667377211");
        assert_eq!(name(true, 21, 0), "user006284781860667377211");
        let ordered = [0, 1, 3, 5].map(|digits_min| name(false, digits_min, 120));
        assert_eq!(ordered, ["user120", "user120", "user120", "user00120"]);
    }

    #[test]
    #[ignore = "needs the folder of real inputs in SPLINTER_TEST_DATA"]
    fn the_names_equal_those_recorded_from_ycsb() {
        let names: Vec<_> = (0..1000).map(|number| name(true, 1, number)).collect();
        assert_eq!(names, real_input("keys_first_1000.txt").lines().collect::<Vec<_>>());
    }
}
