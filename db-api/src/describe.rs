//! Records in words, for errors and traces.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use crate::query::Page;
use crate::tuple::{self, Part};

/// A key as the tuple or the text that it is, or else in hexadecimal.
pub fn key(key: &[u8]) -> String {
    let hex = |bytes: &[u8]| {
        format!("0x{}", String::from_iter(bytes.iter().map(|it| format!("{it:02x}"))))
    };
    let part = |part: &Part<'_>| match part {
        Part::Bytes(bytes) => hex(bytes),
        Part::Text(text) => format!("{text:?}"),
        Part::Bool(value) => format!("{value}"),
        Part::Float(value) => format!("{value:?}"),
        Part::Signed(value) => format!("{value}"),
        Part::Unsigned(value) => format!("{value}"),
    };
    let text = core::str::from_utf8(key).ok().filter(|text| !text.contains(char::is_control));
    match (text, tuple::parts(key)) {
        (Some(text), _) => format!("{text:?}"),
        (None, Some(parts)) => format!("({})", Vec::from_iter(parts.iter().map(part)).join(", ")),
        (None, None) => hex(key),
    }
}

/// What an error about a record goes on to say to a caller who may read.
pub fn details(table: &[u8], stored_key: &[u8], why: &str) -> String {
    let (table, colon) = (String::from_utf8_lossy(table), if why.is_empty() { "" } else { ": " });
    format!(" (table {table:?}, key {}{colon}{why})", key(stored_key))
}

/// The key of the row of a page whose key or value is these very bytes.
pub fn key_in_page<'a>(page: &'a [u8], stored: &[u8]) -> Option<&'a [u8]> {
    let is_it = |bytes: &[u8]| core::ptr::eq(bytes, stored);
    Page::decode(page)?.rows.find(|(key, value)| is_it(key) || is_it(value)).map(|(key, _)| key)
}
