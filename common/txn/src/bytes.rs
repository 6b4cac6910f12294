//! Comparing and copying keys and names, which are mostly too short to be worth a call to libc.

use smallvec::SmallVec;

/// Whether two byte strings are equal.
#[inline(always)]
pub fn same(left: &[u8], right: &[u8]) -> bool {
    /// Compares the first and the last `N` bytes, which overlap in a short string.
    #[inline(always)]
    fn ends<const N: usize>(left: &[u8], right: &[u8]) -> bool {
        (left.first_chunk::<N>() == right.first_chunk())
            & (left.last_chunk::<N>() == right.last_chunk())
    }
    left.len() == right.len()
        && match left.len() {
            4..8 => ends::<4>(left, right),
            8..=16 => ends::<8>(left, right),
            17..=32 => ends::<16>(left, right),
            2..4 => ends::<2>(left, right),
            1 => left[0] == right[0],
            _ => left == right,
        }
}

/// Adds `bytes` to the end of `out`.
#[inline(always)]
pub(crate) fn append(out: &mut Vec<u8>, bytes: &[u8]) {
    #[inline(always)]
    fn ends<const N: usize>(out: &mut Vec<u8>, bytes: &[u8]) {
        let end = out.len() + bytes.len();
        out.extend_from_slice(&bytes[..N]);
        out.truncate(end - N);
        out.extend_from_slice(&bytes[bytes.len() - N..][..N]);
    }
    match bytes.len() {
        4..8 => ends::<4>(out, bytes),
        8..=16 => ends::<8>(out, bytes),
        _ => out.extend_from_slice(bytes),
    }
}

/// As `extend_from_slice`, which would also shift what follows, though nothing does.
#[inline(always)]
pub fn extend<const N: usize>(bytes: &mut SmallVec<[u8; N]>, more: &[u8]) {
    let len = bytes.len();
    bytes.reserve_exact(more.len());
    // SAFETY: there is room, and the new part is written before it counts.
    unsafe {
        bytes.as_mut_ptr().add(len).copy_from_nonoverlapping(more.as_ptr(), more.len());
        bytes.set_len(len + more.len());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bytes_of_any_length_are_appended_whole() {
        for len in 0..40 {
            let mut out = vec![0];
            append(&mut out, &(1..=len).collect::<Vec<u8>>());
            assert_eq!(out, (0..=len).collect::<Vec<u8>>());
        }
    }

    #[test]
    fn a_difference_in_any_byte_or_in_length_is_seen() {
        for len in 0..40 {
            let zeroes = vec![0; len];
            assert!(same(&zeroes, &zeroes.clone()) && !same(&zeroes, &vec![0; len + 1]));
            for place in 0..len {
                let mut other = zeroes.clone();
                other[place] = 1;
                assert!(!same(&zeroes, &other), "byte {place} of {len}");
            }
        }
    }
}
