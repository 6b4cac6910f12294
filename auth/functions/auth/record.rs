//! A user's record: the text of a hash, and a mark if it was made here. The functions and their
//! callers both compile this file.

use core::fmt;

use super::hash::Hash;

/// The table of records, by the user's name.
pub(crate) const USERS_TABLE: &str = "auth.users";
/// The table of permits, whose keys are all that counts.
pub(crate) const PERMITS_TABLE: &str = "auth.permits";

const WHOLE_MARK: &str = " whole";

#[derive(Clone, Copy)]
pub(crate) struct Record {
    pub(crate) hash: Hash,
    /// Whether the hash is known to cover the whole password. An imported one may have been made
    /// from the first 72 bytes of a longer one.
    pub(crate) is_whole: bool,
}

impl Record {
    pub(crate) fn parse(value: &[u8]) -> Option<Self> {
        let marked = value.strip_suffix(WHOLE_MARK.as_bytes());
        let hash = Hash::parse(marked.unwrap_or(value)).ok()?;
        Some(Self { hash, is_whole: marked.is_some() })
    }
}

impl fmt::Display for Record {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}{}", self.hash, if self.is_whole { WHOLE_MARK } else { "" })
    }
}
