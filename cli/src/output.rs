//! Printing. Nothing here panics on a closed pipe, or lets a user's text steer a terminal.

use std::fmt::Display;
use std::io::{self, Write};

use serde::Serialize;

/// The version of the JSON that the commands print.
const SCHEMA: u32 = 1;

/// Writes a line of the result.
pub(crate) fn line(text: impl Display) -> io::Result<()> {
    writeln!(io::stdout().lock(), "{text}")
}

/// Writes a line to standard error. A command does not fail for want of a reader there.
pub(crate) fn note(text: impl Display) {
    let _ = writeln!(io::stderr().lock(), "{text}");
}

/// Writes the fields of `body`, after `schema`, as one object on one line.
pub(crate) fn json(body: &impl Serialize) -> io::Result<()> {
    #[derive(Serialize)]
    struct Document<T> {
        schema: u32,
        #[serde(flatten)]
        body: T,
    }
    line(serde_json::to_string(&Document { schema: SCHEMA, body })?)
}

/// `text` with every control character escaped, but for line ends and tabs.
pub(crate) fn printable_lines(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            '\n' | '\t' => shown.push(character),
            _ if character.is_control() => shown.extend(character.escape_default()),
            _ => shown.push(character),
        }
    }
    shown
}
