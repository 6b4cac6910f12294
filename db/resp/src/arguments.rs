//! Reading a command's arguments as keywords and numbers.

use smallvec::SmallVec;

use crate::parser::integer;

pub(crate) type FewWords<'a> = SmallVec<[&'a [u8]; 8]>;

pub(crate) type Arguments<'a> = &'a [&'a [u8]];

#[inline(always)]
pub(crate) fn is(word: &[u8], name: &str) -> bool {
    word.eq_ignore_ascii_case(name.as_bytes())
}

pub(crate) fn wrong_arity(name: &str) -> String {
    format!("ERR wrong number of arguments for '{name}' command")
}

pub(crate) fn number(word: &[u8]) -> Result<i64, &'static str> {
    integer(word).ok_or("ERR value is not an integer or out of range")
}
