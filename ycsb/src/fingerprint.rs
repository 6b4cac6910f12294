//! Tells one input from another, so that processes notice when they were given different ones.

/// A short digest of these words, the same on every platform. It is no defence against forgery.
pub(crate) fn of(words: impl IntoIterator<Item = u64>) -> String {
    let mix =
        |state: u64, word: u64| (state.rotate_left(23) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    format!("{:016x}", words.into_iter().fold(1, mix))
}
