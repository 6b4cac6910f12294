//! The errors that several of the functions return.

use splinter_api::prelude::*;

use super::types::{CODE_TOO_LARGE, CODE_UNREADABLE};

pub(super) fn check_limit(what: &str, size: usize, limit: usize) -> Result<()> {
    if size <= limit {
        return Ok(());
    }
    Err(Error::with_code(CODE_TOO_LARGE, format_args!("{what} is {size}; the limit is {limit}")))
}

#[cold]
pub(super) fn damaged() -> Error {
    Error::with_code(CODE_UNREADABLE, "a `tao.*` table holds a record that tao did not write")
}
